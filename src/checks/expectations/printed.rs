//! Values that are written out as dwcheck prints them, such as `{x = 1, y = 2}` or `"hi"`.

use super::weigh::Untold;
use crate::eval::format::{Coverage, MAX_SHOWN, Style, write_value_within};
use crate::eval::frame::Frame;
use crate::eval::object::Object;
use crate::syntax::without_whitespace;

/// The most scalars, and characters of a string, that are written into a blank.
const MAX_WRITTEN: usize = 1 << 20;

#[derive(PartialEq, Eq)]
pub(super) enum Match {
    Same,
    /// The written text is the shortened form, which ends in `...`.
    SameAsFarAsWritten,
    Different,
}

fn print<'a>(frame: &Frame<'_, 'a>, object: &Object<'a>, style: Style, limit: usize) -> (String, Coverage) {
    let mut text = String::new();
    let coverage = write_value_within(&mut text, frame, &Ok(object.clone()), style, limit);
    (text, coverage)
}

/// Compares all of a value with written text: in either style, and a string with or without its address.
pub(super) fn compare<'a>(frame: &Frame<'_, 'a>, object: &Object<'a>, written: &str) -> Match {
    // A value with more parts than the text has characters cannot be the same.
    for limit in [MAX_SHOWN.max(written.len()), MAX_SHOWN] {
        for style in [Style::Machine, Style::Human] {
            let (text, coverage) = print(frame, object, style, limit);
            if is_same_text(&text, written) || is_same_text(&without_string_addresses(&text), written) {
                return if coverage.is_cut { Match::SameAsFarAsWritten } else { Match::Same };
            }
        }
    }
    Match::Different
}

/// The whole of a value, as it is written into a blank.
pub(super) fn for_blank<'a>(frame: &Frame<'_, 'a>, object: &Object<'a>) -> Result<String, Untold> {
    let (text, coverage) = print(frame, object, Style::Machine, MAX_WRITTEN);
    let text = without_string_addresses(&text);
    if coverage.is_cut {
        Err(Untold::TooLarge)
    } else if has_address(&text) {
        Err(Untold::Address)
    } else {
        Ok(text)
    }
}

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
fn is_same_text(left: &str, right: &str) -> bool {
    let squeezed = |(is_string, part): (bool, &str)| {
        if is_string { part.replace("\\x2f", "/") } else { without_whitespace(part) }
    };
    parts(left).map(squeezed).eq(parts(right).map(squeezed))
}

/// Turns `0x4006 "hi"` into `"hi"`.
fn without_string_addresses(text: &str) -> String {
    fn before_address(part: &str) -> Option<&str> {
        part.strip_suffix(' ')?.trim_end_matches(|c: char| c.is_ascii_hexdigit()).strip_suffix("0x")
    }
    parts(text)
        .map(|(is_string, part)| if is_string { part } else { before_address(part).unwrap_or(part) })
        .collect::<Vec<_>>()
        .join("\"")
}

/// Whether there is a pointer in it, other than a null one.
fn has_address(text: &str) -> bool {
    parts(text).any(|(is_string, part)| !is_string && part.split("0x").skip(1).any(|digits| !digits.starts_with('0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn white_space_and_addresses_count_only_outside_strings() {
        assert!(is_same_text(r#"{s = "a b"}"#, r#"{ s="a b" }"#) && !is_same_text(r#""a b""#, r#""ab""#));
        assert_eq!(without_string_addresses(r#"{p = 0x4006 "0x1 ", q = 0x0}"#), r#"{p = "0x1 ", q = 0x0}"#);
        assert!(has_address("{p = 0x4006}") && !has_address(r#"{p = 0x0, s = "0x1"}"#));
    }
}
