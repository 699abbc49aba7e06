//! The one rule for how a job ends, and the reasons why it may have told us nothing.

use std::path::PathBuf;
use std::sync::Arc;

use crate::run::Cutoff;
use crate::source::Unusable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Clean,
    /// There is a finding of level `error`.
    Failed,
    /// The job ran to its end and compared nothing, which is never a pass.
    NothingJudged,
    Incomplete,
}

/// An outcome, with the reasons for an exit status of 2 in words.
pub struct Conclusion {
    pub outcome: Outcome,
    pub reasons: Vec<String>,
}

impl Conclusion {
    /// `unjudged` is the reason why nothing was judged, if nothing was.
    pub fn of(shortfalls: &[Shortfall], errors: usize, unjudged: Option<Unjudged>) -> Self {
        let (outcome, reasons) = if !shortfalls.is_empty() {
            (Outcome::Incomplete, shortfalls.iter().map(Shortfall::to_string).collect())
        } else if errors > 0 {
            (Outcome::Failed, Vec::new())
        } else if let Some(reason) = unjudged {
            (Outcome::NothingJudged, vec![reason.to_string()])
        } else {
            (Outcome::Clean, Vec::new())
        };
        Self { outcome, reasons }
    }
}

impl Outcome {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Clean => 0,
            Self::Failed => 1,
            Self::NothingJudged | Self::Incomplete => 2,
        }
    }
}

/// Why a job was not finished.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Shortfall {
    #[error(transparent)]
    Cutoff(Cutoff),
    /// Some debug info could not be read, for this reason.
    #[error("{0}")]
    Damage(String),
    #[error("{0}, and it may hold expectations; or name the files to check")]
    MissingSource(Unusable),
    #[error("{} was not written, since the run is incomplete", .0.display())]
    BaselineNotWritten(PathBuf),
    /// A reason that belongs to one job, and has its type there.
    #[error(transparent)]
    Other(Arc<dyn std::error::Error + Send + Sync>),
}

impl Shortfall {
    /// Whether it makes a job on a project incomplete, and not just one test: the user has set a limit, or some debug
    /// info cannot be read.
    pub fn spoils_all_tests(&self) -> bool {
        matches!(self, Self::Cutoff(Cutoff::StepLimit(_) | Cutoff::Timeout(_)) | Self::Damage(_))
    }

    pub fn other(reason: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Other(Arc::new(reason))
    }
}

/// What a job is for.
#[derive(Clone, Debug)]
pub enum Purpose {
    /// It may end with nothing judged, as `var` does on a variable that it can only show.
    Show,
    /// It must judge something. If it does not, this is why.
    Judge(Unjudged),
}

impl Default for Purpose {
    fn default() -> Self {
        Self::Judge(Unjudged::NothingCompared)
    }
}

/// Why a job judged nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unjudged {
    #[error("nothing could be checked")]
    NothingCompared,
    #[error("nothing was judged: the debug info of {} describes no variables; build it with -g, not -g1", .0.display())]
    NoVariables(PathBuf),
    #[error(
        "nothing was checked: no source has a `// dwcheck:` comment, and the source says nothing certain of any variable"
    )]
    NoExpectations,
    #[error(
        "nothing was checked: no source has a `// dwcheck:` comment, and the variables with usable initializers are \
         optimized out"
    )]
    InitializedAreOptimizedOut,
    #[error("nothing was compared: the run reached no local variable that has a value")]
    NoLocalsReached,
    #[error("no value was judged: the reference cannot speak for any that is shown")]
    ReferenceIsSilent,
    #[error("nothing was checked in any test")]
    NoTest,
    #[error("nothing was judged: no function could be called, or no call that was kept has shown a variable")]
    NoCall,
    #[error("no program was compared")]
    NoProgram,
    #[error("nothing was checked: no variable has a location")]
    NoLocations,
    #[error("the true values are not known: the run never stopped where it is a local that holds one number")]
    NotAScalarLocal,
    #[error(
        "the true values are not known: no relation has its operands there, and no line is run equally often in both \
         builds"
    )]
    NoMatchingLine,
    #[error(
        "the true values are not known: no relation has its operands there; give --expect, or --reference with an \
         unoptimized build"
    )]
    NoRelation,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_no_pass_and_a_shortfall_outweighs_an_error() {
        let damage = [Shortfall::Damage("a unit".into())];
        let status = |shortfalls, errors, unjudged| Conclusion::of(shortfalls, errors, unjudged).outcome.exit_status();
        assert_eq!(status(&[], 0, None), 0);
        assert_eq!(status(&[], 1, Some(Unjudged::NoTest)), 1);
        assert_eq!(status(&[], 0, Some(Unjudged::NoTest)), 2);
        assert_eq!(status(&damage, 1, None), 2);
    }
}
