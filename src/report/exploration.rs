//! How far `explore` has got with each function, and why no further.

use std::collections::BTreeMap;

use serde::Serialize;

/// Why a call was not judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Dropped {
    Undefined,
    OutOfBounds,
    Crashes,
    EndsProgram,
    TooLong,
    ReachesOutside,
    BuildsDisagree,
}

/// Why a function is not called by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NotCalled {
    Private,
    Variadic,
    Signature,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Explored {
    pub function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_called: Option<NotCalled>,
    /// The calls of its own that were judged.
    pub calls: u64,
    pub dropped: BTreeMap<Dropped, u64>,
    /// The lines on which the reference has a stop, and those of them that no judged call has run.
    pub lines: u64,
    pub unreached_lines: Vec<u32>,
}

impl Dropped {
    /// The words follow "it".
    pub fn words(self) -> &'static str {
        match self {
            Self::Undefined => "has undefined behaviour",
            Self::OutOfBounds => "leaves the bounds of an object",
            Self::Crashes => "crashes",
            Self::EndsProgram => "exits, aborts or panics",
            Self::TooLong => "runs too long, or takes too much memory",
            Self::ReachesOutside => "tries to reach a file, the network or another process",
            Self::BuildsDisagree => "behaves differently in the two builds",
        }
    }
}

impl Explored {
    pub fn is_reached(&self) -> bool {
        (self.unreached_lines.len() as u64) < self.lines
    }

    /// Why some of its lines were not reached.
    pub fn obstacle(&self) -> String {
        let commonest = self.dropped.iter().max_by_key(|(_, count)| **count);
        match (self.not_called, commonest) {
            (Some(NotCalled::Private), _) => "only its callers may call it, and none went there".into(),
            (Some(NotCalled::Variadic), _) => "it takes any number of arguments".into(),
            (Some(NotCalled::Signature), _) => "no value can be made up for a parameter, or for its result".into(),
            (None, Some((reason, _))) if self.calls == 0 => format!("no call was kept; mostly it {}", reason.words()),
            (None, Some((reason, _))) => format!("no input was found, or with it the call {}", reason.words()),
            (None, None) => "no input was found".into(),
        }
    }
}
