//! Expectations: one model and one grammar, whether they come from a comment, a file or `--expect`. Judging them is
//! the job of `checks`.

pub mod dexter;
pub mod guality;
pub mod llvm;
pub mod options;
mod parse;
pub mod pattern;
pub mod read;
pub mod selector;
pub mod update;

use std::ops::Range;
use std::path::PathBuf;

use crate::expr::Expr;
use crate::source::{Source, Unusable};
use crate::syntax::{SyntaxError, is_word_char};
use llvm::DebugValue;
use pattern::Pattern;
use selector::Selector;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] crate::files::Error),
    /// A mistake in an expectation from the command line.
    #[error(transparent)]
    Given(#[from] SyntaxError),
    #[error("{}:{line}: {source}", path.display())]
    Written { path: PathBuf, line: u32, source: SyntaxError },
    /// A mistake in a directive of guality or Dexter.
    #[error("{}:{line}: {message}", path.display())]
    Directive { path: PathBuf, line: u32, message: String },
    #[error("{} has no expectations", .0.display())]
    NoneInFile(PathBuf),
    #[error("{} changed during the run, and was not updated", .0.display())]
    ChangedDuringRun(PathBuf),
    #[error("{0}, so it was not updated; build the program again")]
    ChangedSinceBuild(Unusable),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    Available,
    OptimizedOut,
    Writable,
}

/// One expected value.
#[derive(Clone, Debug)]
pub struct Value {
    /// The text as it was written. A value that prints exactly so matches, in any language.
    pub text: String,
    /// This is `None` if the text is only a printed value, such as a struct's.
    pub expr: Option<Expr>,
}

impl Value {
    pub const OPTIMIZED_OUT: &str = "optimized-out";
}

#[derive(Clone, Debug)]
pub enum Form {
    /// The relation holds at every stop.
    Relation(Value),
    /// One value for each stop, in order.
    List(Vec<Value>),
    Llvm(DebugValue),
    Has(Pattern),
    Is(Property),
    /// The type is spelled as gdb's `ptype` prints it.
    Type(String),
    /// Nothing follows the `=` yet.
    Blank,
}

/// Where an expectation applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Anchor {
    Line {
        file: PathBuf,
        line: u32,
    },
    Function(String),
    /// It applies wherever the command watches its subject.
    Subject,
}

impl Anchor {
    pub fn file(&self) -> Option<&std::path::Path> {
        if let Self::Line { file, .. } = self { Some(file) } else { None }
    }
}

/// Where an expectation was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub file: PathBuf,
    pub line: u32,
    /// Its bytes in that file.
    pub span: Range<usize>,
    /// The file's checksum when it was read.
    pub md5: u128,
}

#[derive(Clone, Debug)]
pub struct Expectation {
    pub subject: Expr,
    pub form: Form,
    /// The expectation's text, from the subject on.
    pub text: String,
    /// Whether it is written with `?=`, which lets the value be optimized out.
    pub is_optional: bool,
    /// Guality's expectations are judged as gdb would see them, at the first stop and without views.
    pub is_guality: bool,
    /// The compilers with which it is known to fail.
    pub xfail: Option<Selector>,
    /// The compilers that it is limited to.
    pub only: Option<Selector>,
    pub anchor: Anchor,
    /// This is `None` for an expectation from the command line.
    pub origin: Option<Origin>,
}

/// Whether a source is a test of guality or of Dexter.
pub fn is_peer_test(source: &Source) -> bool {
    let nowhere = dexter::Whereabouts { root: None, file_of_function: &|_| None };
    guality::has_directives(source)
        || guality::starts_gdb(source)
        || !matches!(dexter::Test::read(source, nowhere), Ok(None))
}

impl Expectation {
    /// A mistake in the expectation, with a caret under the first use of `word`, or else under all of it.
    pub fn mistake(&self, word: Option<&str>, message: String) -> Error {
        let text = &self.text;
        let is_whole = |(at, word): &(usize, &str)| {
            !text[..*at].ends_with(is_word_char) && !text[at + word.len()..].starts_with(is_word_char)
        };
        let found = word.and_then(|word| text.match_indices(word).find(is_whole));
        let span = found.map_or(0..text.len(), |(at, word)| at..at + word.len());
        let source = SyntaxError { message, text: text.clone(), span };
        match &self.origin {
            Some(origin) => Error::Written { path: origin.file.clone(), line: origin.line, source },
            None => Error::Given(source),
        }
    }

    /// The expressions that the subject is compared with.
    pub fn operands(&self) -> Vec<&Expr> {
        match &self.form {
            Form::Relation(value) => value.expr.iter().collect(),
            Form::List(values) => values.iter().filter_map(|value| value.expr.as_ref()).collect(),
            Form::Llvm(value) => value.expressions().collect(),
            _ => Vec::new(),
        }
    }

    pub fn has_recurrence(&self) -> bool {
        self.operands().into_iter().any(Expr::has_recurrence)
    }
}
