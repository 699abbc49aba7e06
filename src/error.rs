//! Why a job could not be done. Each layer has its own errors, and this gathers those that end a command.

use crate::report::baseline;
use crate::syntax::SyntaxError;
use crate::{checks, compiler, coverage, diff, expect, explore, files, program, query, run};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Baseline(#[from] baseline::Error),
    #[error(transparent)]
    Check(#[from] checks::Error),
    #[error(transparent)]
    Compiler(#[from] compiler::Error),
    #[error(transparent)]
    Coverage(#[from] coverage::Error),
    #[error(transparent)]
    Diff(#[from] diff::Error),
    #[error(transparent)]
    Expect(#[from] expect::Error),
    #[error(transparent)]
    Explore(#[from] explore::Error),
    #[error(transparent)]
    File(#[from] files::Error),
    #[error(transparent)]
    Program(#[from] program::Error),
    #[error(transparent)]
    Query(#[from] query::Error),
    #[error(transparent)]
    Run(#[from] run::Error),
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    /// A request that one job or command refuses. The reason has its type there.
    #[error(transparent)]
    Refused(Box<dyn std::error::Error + Send + Sync>),
    #[error("the job was interrupted")]
    Interrupted,
    #[error("cannot write the report: {0}")]
    Output(#[from] std::io::Error),
}

impl Error {
    pub(crate) fn refused(reason: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Refused(Box::new(reason))
    }

    /// Whether a program lacks a function, a line or a variable that the user has named.
    pub(crate) fn is_unknown_name(&self) -> bool {
        matches!(
            self,
            Self::Query(_)
                | Self::Check(checks::Error::Query(_))
                | Self::Diff(diff::Error::Check(checks::Error::Query(_)))
        )
    }

    /// Whether the reader of our output, such as `head`, has gone.
    pub(crate) fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Output(cause) | Self::Check(checks::Error::Output(cause)) if cause.kind() == std::io::ErrorKind::BrokenPipe)
    }
}
