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
    /// The others are for IR.
    OtherTypes,
    Instructions,
    Undef,
    FastMath,
    Promises,
}

impl NotCalled {
    pub fn words(self) -> &'static str {
        match self {
            Self::Private => "only its callers may call it",
            Self::Variadic => "it takes any number of arguments",
            Self::Signature => "no value can be made up for a parameter, or for its result",
            Self::OtherTypes => "it has vectors, or other types than integers, float, double and pointers",
            Self::Instructions => "it has an instruction or a callee whose undefined behaviour cannot be tested for",
            Self::Undef => "it has undef or poison",
            Self::FastMath => "it has fast-math flags, with which a pass may change values",
            Self::Promises => "it has an attribute or metadata that promises what cannot be tested",
        }
    }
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

/// Whose fault a wrong value in IR is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blame {
    /// The record is wrong however it is read.
    Pass,
    /// It is right at the IR's widths with the right sign, and not as DWARF reads it.
    Encoding,
    BackEnd,
}

impl Blame {
    pub fn name(self) -> &'static str {
        ["pass", "encoding", "back-end"][self as usize]
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Pass => "the pass: its record is wrong at the IR's own widths, with either sign",
            Self::Encoding => {
                "the salvaged expression's encoding: it is right at the IR's widths, and not in DWARF's arithmetic"
            }
            Self::BackEnd => "the back end: the record is right, and the location that is made of it is not",
        }
    }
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
        self.calls > 0 || (self.unreached_lines.len() as u64) < self.lines
    }

    /// Why some of its lines were not reached.
    pub fn obstacle(&self) -> String {
        let commonest = self.dropped.iter().max_by_key(|(_, count)| **count);
        match (self.not_called, commonest) {
            (Some(reason), _) => reason.words().into(),
            (None, Some((reason, _))) if self.calls == 0 => format!("no call was kept; mostly it {}", reason.words()),
            (None, Some((reason, _))) => format!("no input was found, or with it the call {}", reason.words()),
            (None, None) => "no input was found".into(),
        }
    }
}
