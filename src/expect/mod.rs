//! Expectations: one model and one grammar, whether they come from a comment, a file or `--expect`. Judging them is
//! `analysis::check`'s job.

pub mod dexter;
pub mod guality;
pub mod llvm;
mod parse;
pub mod pattern;
pub mod read;
pub mod selector;
pub mod update;

use std::ops::Range;
use std::path::PathBuf;

use crate::expr::Expr;
use llvm::DebugValue;
use pattern::Pattern;
use selector::Selector;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    Available,
    OptimizedOut,
    Writable,
}

/// One expected value.
#[derive(Clone, Debug)]
pub struct Value {
    /// As written. A value that prints exactly so matches, in any language.
    pub text: String,
    /// Unless the text is only a printed value, such as a struct's.
    pub expr: Option<Expr>,
}

impl Value {
    pub const OPTIMIZED_OUT: &str = "optimized-out";
}

#[derive(Clone, Debug)]
pub enum Form {
    /// Holds at every stop.
    Relation(Value),
    /// One value for each stop, in order.
    List(Vec<Value>),
    Llvm(DebugValue),
    Has(Pattern),
    Is(Property),
    /// As gdb's `ptype` prints it.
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
    /// Wherever the command watches its subject.
    Subject,
}

/// Where an expectation was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub file: PathBuf,
    pub line: u32,
    /// Its bytes in that file.
    pub span: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Expectation {
    pub subject: Expr,
    pub form: Form,
    /// From the subject on.
    pub text: String,
    /// Written `?=`: the value may be optimized out.
    pub is_optional: bool,
    /// From guality: judged as gdb would see it, at the first stop and without views.
    pub is_gdbs: bool,
    /// The compilers with which it is known to fail.
    pub xfail: Option<Selector>,
    /// The compilers that it is limited to.
    pub only: Option<Selector>,
    pub anchor: Anchor,
    /// `None` on the command line.
    pub origin: Option<Origin>,
}

impl Expectation {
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
