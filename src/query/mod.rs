//! What to look at in a program, and the one way to read and compare a value there. Nothing here makes a finding.

pub mod compare;
pub mod reading;
mod region;
mod subject;
mod watchlist;

use std::path::PathBuf;

pub use region::Region;
pub use subject::{Subject, bind_outwards};
pub use watchlist::{Request, SubjectId, Watchlist};

use crate::program::Program;
use crate::program::function::Scope;
use crate::program::stops::{LineError, Point};
use crate::syntax::did_you_mean;

/// A scheduler may move a variable's assignments this far past each other, or ahead of an effect.
pub const SLACK: usize = 4;

/// Something was asked for that the program does not have. A `hint` is ready to follow the message.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("no function with debug info is named `{name}`{hint}")]
    UnknownFunction { name: String, hint: String },
    #[error("no variable is named `{name}`{hint}")]
    UnknownVariable { name: String, hint: String },
    #[error("no variable or function is named `{name}`{hint}")]
    UnknownName { name: String, hint: String },
    #[error("no variable named `{name}` is in scope {place}{hint}")]
    NotInScope { name: String, place: String, hint: String },
    #[error("the names in `{0}` are never in scope together")]
    NeverTogether(String),
    #[error("in `{expression}`: {reason}")]
    Invalid { expression: String, reason: String },
    #[error(transparent)]
    Line(#[from] LineError),
    #[error("{}:{line} is not in {function}", file.display())]
    LineOutsideFunction { file: PathBuf, line: u32, function: String },
    #[error("the debug info describes no local variables; build the program with -g, not -g1")]
    NoLocals,
}

impl Error {
    pub fn unknown_variable<'a>(name: &str, programs: &[&'a Program<'a>]) -> Self {
        let known = programs.iter().flat_map(|program| program.variable_names());
        Self::UnknownVariable { name: name.into(), hint: did_you_mean(name, known) }
    }

    /// The error for a name that means nothing at any of `points`, of which there must be one.
    pub fn not_in_scope(name: &str, points: &[Point<'_>]) -> Self {
        let first = points[0];
        let nearby = points.iter().flat_map(|point| point.scope.routine_scope().inwards()).flat_map(Scope::variables);
        let hint = did_you_mean(name, nearby.chain(first.function().unit().globals()).map(|variable| &variable.name));
        let place = first.line.map_or(format!("in {}", first.scope.routine().name), |line| format!("at {line}"));
        Self::NotInScope { name: name.into(), place, hint }
    }
}
