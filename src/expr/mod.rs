//! The C-like language of `var` and of expectations: parsed once, bound once for each address, then evaluated against
//! frames. It reads the program and never changes or calls it.

pub mod ast;
pub mod bind;
pub mod evaluate;
mod literal;
mod lookup;
mod operators;
pub mod parse;

use ast::Ast;
use parse::{Dialect, Parser};

use crate::program::unit::Language;
use crate::syntax::{Scanner, SyntaxError};

/// Something parsed in both dialects, since the language is known only where it is bound. At least one succeeded.
#[derive(Clone, Debug)]
pub struct Bilingual<T> {
    pub text: String,
    c: Result<T, SyntaxError>,
    rust: Result<T, SyntaxError>,
}

impl<T> Bilingual<T> {
    pub fn parse_with(
        text: &str,
        parse: impl Fn(&mut Parser<'_, '_>) -> Result<T, SyntaxError>,
    ) -> Result<Self, SyntaxError> {
        let parse = |dialect| {
            let mut scanner = Scanner::new(text);
            let parsed = parse(&mut Parser { scanner: &mut scanner, dialect })?;
            scanner.finish("an operator").map(|()| parsed)
        };
        match (parse(Dialect::C), parse(Dialect::Rust)) {
            // The dialect that got further is the one that was meant.
            (Err(c), Err(rust)) => Err(if rust.span.start > c.span.start { rust } else { c }),
            (c, rust) => Ok(Self { text: text.trim().into(), c, rust }),
        }
    }

    /// The language's own reading if there is one: C's casts and Rust's are each understood in the other.
    pub fn in_language(&self, language: Language) -> &T {
        let readings = if language == Language::Rust { [&self.rust, &self.c] } else { [&self.c, &self.rust] };
        readings.into_iter().flatten().next().expect("one dialect was parsed")
    }
}

pub type Expr = Bilingual<Ast>;

impl Expr {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        Self::parse_with(text, |parser| parser.expression())
    }

    /// The names of variables and enumerators in it, in order.
    pub fn names(&self) -> Vec<&str> {
        self.in_language(Language::C).names()
    }

    pub fn has_recurrence(&self) -> bool {
        self.in_language(Language::C).nodes().any(|node| matches!(node, Ast::Recurrence { .. }))
    }

    /// Parses a part of what a scanner is reading, so that a mistake is shown in the whole.
    pub fn parse_within(scanner: &Scanner<'_>, part: &str) -> Result<Self, SyntaxError> {
        Self::parse(part).map_err(|error| scanner.error_at(&part[error.span], error.message))
    }
}
