//! Why a job could not be done. Each layer has its own errors; this gathers those that end a command.

use std::path::PathBuf;

use crate::program::stops::LineError;
use crate::syntax::SyntaxError;
use crate::{program, tracee};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Program(#[from] program::Error),
    #[error(transparent)]
    Tracee(#[from] tracee::Error),
    #[error(transparent)]
    Line(#[from] LineError),
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("{} is a library or an object file and cannot be run; name a program that uses it", .0.display())]
    NotRunnable(PathBuf),
    /// The request does not fit the program. The text names the cause and the cure.
    #[error("{0}")]
    Request(String),
    /// An error, with what probably lies behind it.
    #[error("{0}\nnote: {1}")]
    Because(Box<Error>, String),
    #[error("the job was interrupted")]
    Interrupted,
    #[error("cannot write the report: {0}")]
    Output(#[from] std::io::Error),
}

impl Error {
    pub fn because(self, reason: Option<String>) -> Self {
        reason.into_iter().fold(self, |error, reason| Self::Because(Box::new(error), reason))
    }
}
