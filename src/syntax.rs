//! What every parser of users' text shares: a scanner, errors that know their place, and spelling hints.

use std::fmt;
use std::ops::Range;

use crate::number::{Kind, Number};

/// Far deeper than people or compilers nest, and shallow enough for the stack.
const MAX_DEPTH: usize = 200;

/// A mistake in some text, shown with a caret under it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub message: String,
    pub text: String,
    pub span: Range<usize>,
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |range: Range<usize>| self.text[range].chars().count();
        let indent = " ".repeat(width(0..self.span.start));
        let carets = "^".repeat(width(self.span.clone()).max(1));
        write!(f, "{}\n  {}\n  {indent}{carets}", self.message, self.text.replace(char::is_whitespace, " "))
    }
}

impl std::error::Error for SyntaxError {}

/// A position in some text. White space between tokens is skipped.
#[derive(Clone)]
pub struct Scanner<'t> {
    text: &'t str,
    /// Where the last token ended.
    position: usize,
    depth: usize,
}

pub fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

impl<'t> Scanner<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { text, position: 0, depth: 0 }
    }

    /// The text from the next token on.
    pub fn rest(&self) -> &'t str {
        self.text[self.position..].trim_start()
    }

    /// Where the next token starts.
    pub fn offset(&self) -> usize {
        self.text.len() - self.rest().len()
    }

    /// The text from `start` to the end of the last token.
    pub fn since(&self, start: usize) -> &'t str {
        &self.text[start.min(self.position)..self.position]
    }

    pub fn take(&mut self, bytes: usize) -> &'t str {
        let token = &self.rest()[..bytes];
        self.position = self.offset() + bytes;
        token
    }

    pub fn take_while(&mut self, accepts: impl Fn(char) -> bool) -> &'t str {
        self.take(self.rest().find(|c| !accepts(c)).unwrap_or(self.rest().len()))
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let Some(after) = self.rest().strip_prefix(token) else { return false };
        let splits_a_word = token.ends_with(is_word_char) && after.starts_with(is_word_char);
        if !splits_a_word {
            self.take(token.len());
        }
        !splits_a_word
    }

    pub fn require(&mut self, token: &str) -> Result<(), SyntaxError> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn word(&mut self) -> Option<&'t str> {
        self.rest().starts_with(|c: char| is_word_char(c) && !c.is_ascii_digit()).then(|| self.take_while(is_word_char))
    }

    /// The text between two quotes, with its escapes as written.
    pub fn quoted(&mut self, quote: char) -> Option<&'t str> {
        let inside = self.rest().strip_prefix(quote)?;
        let mut escaped = false;
        let size = inside.find(|c| {
            let closes = c == quote && !escaped;
            escaped = c == '\\' && !escaped;
            closes
        })?;
        self.take(size + 2);
        Some(&inside[..size])
    }

    /// An integer that fits in `bits`, as a signed or an unsigned number.
    pub fn integer(&mut self, bits: u32) -> Result<i128, SyntaxError> {
        let (missing, start) = (self.clone(), self.offset());
        let _ = self.eat("-") || self.eat("+");
        self.take_while(is_word_char);
        let text = self.since(start);
        let value = Number::parse(Kind::I128, text).ok_or_else(|| missing.expected("a number"))?.as_signed();
        if (-(1 << (bits - 1))..1 << bits).contains(&value) {
            return Ok(value);
        }
        Err(self.error_at(text, format!("{text} does not fit in {bits} bits")))
    }

    /// Runs a parser one level further in.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T, SyntaxError>) -> Result<T, SyntaxError> {
        let outer = self.depth;
        self.deepen()?;
        let result = parse(self);
        self.depth = outer;
        result
    }

    /// Counts one more level until the enclosing [`Scanner::nested`] ends, for chains that a loop builds.
    pub fn deepen(&mut self) -> Result<(), SyntaxError> {
        self.depth += 1;
        if self.depth <= MAX_DEPTH {
            return Ok(());
        }
        Err(self.error_at(&self.rest()[..0], format!("the expression is more than {MAX_DEPTH} levels deep")))
    }

    pub fn finish(&self, otherwise: &str) -> Result<(), SyntaxError> {
        if self.rest().is_empty() { Ok(()) } else { Err(self.expected(&format!("{otherwise}, or the end"))) }
    }

    pub fn expected(&self, what: &str) -> SyntaxError {
        let word = self.clone().take_while(is_word_char);
        let first = self.rest().chars().next().map_or(0, char::len_utf8);
        let found = &self.rest()[..word.len().max(first)];
        let described = if found.is_empty() { "the end".into() } else { format!("`{found}`") };
        self.error_at(found, format!("expected {what}, found {described}"))
    }

    /// An error under `part`, which must be a slice of the scanned text.
    pub fn error_at(&self, part: &str, message: String) -> SyntaxError {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        SyntaxError { message, text: self.text.into(), span: start..start + part.len() }
    }
}

/// Words to append to a message about an unknown name, or nothing if no known name is near it.
pub fn did_you_mean<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let limit = name.trim_start_matches("DW_OP_").chars().count().div_ceil(3);
    let distance = |known: S| (strsim::osa_distance(&name.to_lowercase(), &known.as_ref().to_lowercase()), known);
    let mut near = std::collections::BTreeSet::new();
    for (distance, known) in known.into_iter().map(distance) {
        if distance <= limit && ![name, ""].contains(&known.as_ref()) {
            near.insert((distance, format!("`{}`", known.as_ref())));
        }
    }
    let names: Vec<String> = near.into_iter().take(3).map(|(_, name)| name).collect();
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(" or ")) }
}

/// The characters of some text that are outside all brackets and quotes, with their offsets.
pub fn top_level(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0usize;
    let mut quote = None;
    let mut is_escaped = false;
    let mut previous = ' ';
    text.char_indices().filter(move |&(_, c)| {
        let was_outside = depth == 0 && quote.is_none();
        match (quote, c) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) if open == c => quote = None,
            (Some(_), _) => {}
            // In `1'000` it is no quote.
            (None, '\'') if previous.is_ascii_digit() => {}
            (None, '"' | '\'') => quote = Some(c),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        previous = c;
        was_outside
    })
}

/// The trimmed parts of some text between the separators that are outside all brackets and quotes.
pub fn split_top_level(text: &str, separator: char) -> Vec<&str> {
    let mut start = 0;
    let ends = top_level(text).filter(|(_, c)| *c == separator).map(|(at, _)| at).chain([text.len()]);
    let mut parts = Vec::new();
    for end in ends {
        parts.push(text[start..end].trim());
        start = end + separator.len_utf8();
    }
    parts
}

/// The variable that a path such as `*s.next` starts from.
pub fn first_name(path: &str) -> &str {
    path.split(|c: char| !is_word_char(c)).find(|part| !part.is_empty()).unwrap_or(path)
}

pub fn without_whitespace(text: &str) -> String {
    text.split_whitespace().collect()
}
