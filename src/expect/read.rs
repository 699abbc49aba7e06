//! Finding expectations in source comments and in expectation files.

use std::ops::Range;
use std::path::Path;

use super::Error;
use super::{Anchor, Expectation, Origin, guality};
use crate::program::unit::Language;
use crate::source::{Source, language_of};
use crate::syntax::{Scanner, SyntaxError, split_top_level};

const MARKER: &str = "dwcheck";

fn located(path: &Path, line: u32, error: SyntaxError) -> Error {
    Error::Written { path: path.into(), line, source: error }
}

/// The expectations in a file that was named: a source with comments, or else an expectation file.
pub fn from_file(path: &Path) -> Result<Vec<Expectation>, Error> {
    let source = Source::read(path)?;
    match language_of(path) {
        Some(language) => from_comments(&source, language, path),
        None => {
            crate::files::text_of(path, &source.bytes)?;
            from_lines(&source)
        }
    }
}

/// Reads the expectations in `text`, which lies at `offset` in the source. They are separated by `;`.
fn read_all(source: &Source, line: u32, text: &str, offset: usize, anchor: &Anchor) -> Result<Vec<Expectation>, Error> {
    // In MIR a `;` starts a comment.
    let mut parts = if text.contains("DBG_VALUE") { vec![text.trim()] } else { split_top_level(text, ';') };
    let has_several = parts.len() > 1;
    parts.pop_if(|last| has_several && last.is_empty());
    let read = |part: &str| {
        let start = offset + part.as_ptr().addr() - text.as_ptr().addr();
        let origin = Origin { file: source.path.clone(), line, span: start..start + part.len(), md5: source.md5() };
        let parsed = Expectation::parse(part).map_err(|error| located(&source.path, line, error))?;
        Ok(Expectation { anchor: anchor.clone(), origin: Some(origin), ..parsed })
    };
    parts.into_iter().map(read).collect()
}

/// Lines of the form `FILE:LINE: EXPECTATION`, among blank ones and comments that start with `#` or `//`.
fn from_lines(source: &Source) -> Result<Vec<Expectation>, Error> {
    let mut found = Vec::new();
    for (line, span) in (1..).map_while(|line| Some((line, source.span_of_line(line)?))) {
        let whole = std::str::from_utf8(&source.bytes[span.clone()]).unwrap_or_default();
        let text = whole.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || text.starts_with('#') || text.starts_with("//") {
            continue;
        }
        let place = text.split_once(':').and_then(|(file, rest)| {
            let (number, rest) = rest.split_once(':')?;
            Some((Anchor::Line { file: file.trim().into(), line: number.trim().parse().ok()? }, rest))
        });
        let unplaced = || {
            located(
                &source.path,
                line,
                Scanner::new(text).error_at(text, "expected `FILE:LINE:` and an expectation".into()),
            )
        };
        let (anchor, rest) = place.ok_or_else(unplaced)?;
        found.extend(read_all(source, line, rest, span.start + rest.as_ptr().addr() - whole.as_ptr().addr(), &anchor)?);
    }
    Ok(found)
}

/// A quick test that spares most files a parse. It lets misspelt markers through.
fn may_have_marker(bytes: &[u8]) -> bool {
    let lowercase = bytes.to_ascii_lowercase();
    let has = |part: &[u8]| memchr::memmem::find(&lowercase, part).is_some();
    [&b"dwc"[..], b"dcw", b"dwh", b"dw-", b"dw_", b"dcheck:", b"wcheck"].into_iter().any(has)
}

/// `file` is the name that the program's debug info knows the source by.
pub fn from_comments(source: &Source, language: Language, file: &Path) -> Result<Vec<Expectation>, Error> {
    let mut found = if guality::has_directives(source) { guality::expectations(source, file)? } else { Vec::new() };
    if !may_have_marker(&source.bytes) {
        return Ok(found);
    }
    let comments = source.comments(language);
    for (first_line, comment) in &comments {
        let mut offset = comment.start;
        for (line, bytes) in (*first_line..).zip(source.bytes[comment.clone()].split_inclusive(|byte| *byte == b'\n')) {
            let whole = String::from_utf8_lossy(bytes);
            let text = whole.trim().trim_start_matches(['/', '*', '!']).trim_end_matches("*/").trim();
            if let Some(rest) = after_marker(text).map_err(|error| located(&source.path, line, error))? {
                let anchor = Anchor::Line { file: file.into(), line: line_of_code(source, line, &comments) };
                let start = offset + rest.as_ptr().addr() - whole.as_ptr().addr();
                found.extend(read_all(source, line, rest, start, &anchor)?);
            }
            offset += bytes.len();
        }
    }
    Ok(found)
}

/// What follows `dwcheck:`. A comment that was plainly meant to be an expectation is never passed over.
fn after_marker(text: &str) -> Result<Option<&str>, SyntaxError> {
    // It may follow another comment on its line.
    let text = text.find(&format!("// {MARKER}:")).map_or(text, |at| &text[at + 3..]);
    let mut scanner = Scanner::new(text);
    let word = scanner.take_while(|c| c.is_alphanumeric() || c == '-' || c == '_');
    let has_colon = scanner.eat(":");
    let distance = strsim::osa_distance(&word.to_lowercase(), MARKER);
    let is_near = distance <= 1 || word.strip_prefix(MARKER).is_some_and(|rest| rest.starts_with(['-', '_']));
    let rest = scanner.rest().trim_start_matches(';');
    match distance {
        0 if has_colon => Ok(Some(scanner.rest())),
        _ if is_near
            && (Expectation::parse(&rest.replacen("==", "=", 1)).is_ok() || (has_colon && rest.contains('='))) =>
        {
            Err(scanner.error_at(word, format!("expected `{MARKER}:` before an expectation")))
        }
        _ => Ok(None),
    }
}

/// A comment belongs to its own line, or if that has no code, to the next one that has.
fn line_of_code(source: &Source, line: u32, comments: &[(u32, Range<usize>)]) -> u32 {
    let is_code = |at: usize| {
        let next = comments.partition_point(|(_, comment)| comment.end <= at);
        source.bytes[at].is_ascii_graphic() && comments.get(next).is_none_or(|(_, comment)| !comment.contains(&at))
    };
    let mut lines = (line..).map_while(|line| Some((line, source.span_of_line(line)?)));
    lines.find(|(_, span)| span.clone().any(is_code)).map_or(line, |(line, _)| line)
}
