//! The C-like language of `var` and of expectations: parsed once, bound once for each address, then evaluated against
//! frames. It reads the program and never changes or calls it.

mod ast;
pub mod bind;
pub mod compile;
mod evaluate;
mod literal;
mod lookup;
mod operators;
mod parse;

use ast::Ast;
use parse::{Dialect, Parser};

use crate::program::unit::Language;
use crate::syntax::{Scanner, SyntaxError};

/// An expression, parsed in both dialects since the language is known only where it is bound. At least one succeeded.
#[derive(Clone, Debug)]
pub struct Expr {
    pub text: String,
    c: Option<Ast>,
    rust: Option<Ast>,
}

impl Expr {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        Self::parse_with_types(text, &[])
    }

    /// Only knowing that `T` is a type tells the cast `(T)-1` from a subtraction.
    fn parse_with_types(text: &str, types: &[String]) -> Result<Self, SyntaxError> {
        let parse = |dialect| {
            let mut scanner = Scanner::new(text);
            let parsed = Parser { scanner: &mut scanner, dialect, types }.expression()?;
            scanner.finish("an operator").map(|()| parsed)
        };
        match (parse(Dialect::C), parse(Dialect::Rust)) {
            // The dialect that got further is the one that was meant.
            (Err(c), Err(rust)) => Err(if rust.span.start > c.span.start { rust } else { c }),
            (c, rust) => Ok(Self { text: text.trim().into(), c: c.ok(), rust: rust.ok() }),
        }
    }

    /// Parses a part of what a scanner is reading, so that a mistake is shown in the whole.
    pub fn parse_within(scanner: &Scanner<'_>, part: &str) -> Result<Self, SyntaxError> {
        Self::parse(part).map_err(|error| scanner.error_at(&part[error.span], error.message))
    }

    /// The language's own reading if there is one: C's casts and Rust's are each understood in the other.
    fn in_language(&self, language: Language) -> &Ast {
        let readings = if language == Language::Rust { [&self.rust, &self.c] } else { [&self.c, &self.rust] };
        readings.into_iter().flatten().next().expect("one dialect was parsed")
    }

    /// The names in it, in order.
    pub fn names(&self) -> Vec<&str> {
        self.in_language(Language::C).names()
    }

    pub fn has_recurrence(&self) -> bool {
        self.in_language(Language::C).nodes().any(|node| matches!(node, Ast::Recurrence { .. }))
    }
}
