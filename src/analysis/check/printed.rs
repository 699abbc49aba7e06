//! Comparing values by the text that dwcheck prints for them.

use crate::syntax::without_whitespace;

/// The parts of some text, with every second one inside a string.
fn parts(text: &str) -> impl Iterator<Item = (bool, &str)> {
    let mut is_escaped = false;
    let is_quote = move |c| {
        let is_quote = c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_quote
    };
    text.split(is_quote).enumerate().map(|(at, part)| (at % 2 == 1, part))
}

/// White space outside strings does not count, nor does the escape that keeps a string from ending a comment.
pub(super) fn is_same_text(left: &str, right: &str) -> bool {
    let squeezed = |(is_string, part): (bool, &str)| {
        if is_string { part.replace("\\x2f", "/") } else { without_whitespace(part) }
    };
    parts(left).map(squeezed).eq(parts(right).map(squeezed))
}

/// Turns `0x4006 "hi"` into `"hi"`.
pub(super) fn without_string_addresses(text: &str) -> String {
    fn before_address(part: &str) -> Option<&str> {
        part.strip_suffix(' ')?.trim_end_matches(|c: char| c.is_ascii_hexdigit()).strip_suffix("0x")
    }
    parts(text)
        .map(|(is_string, part)| before_address(part).filter(|_| !is_string).unwrap_or(part))
        .collect::<Vec<_>>()
        .join("\"")
}

/// Whether there is a pointer in it, other than a null one.
pub(super) fn has_address(text: &str) -> bool {
    parts(text).any(|(is_string, part)| !is_string && part.split("0x").skip(1).any(|digits| !digits.starts_with('0')))
}
