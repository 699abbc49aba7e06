//! A function as a page draws it: its source, its instructions, and how each variable fared along them.

use serde::Serialize;

use crate::addr::FileAddr;

#[derive(Clone, Debug, Serialize)]
pub struct Chart {
    pub function: String,
    pub file: Option<String>,
    pub source: Vec<(u32, String)>,
    pub instructions: Vec<Instruction>,
    /// Those of a very long function that are not shown.
    pub left_out: usize,
    pub tracks: Vec<Track>,
}

impl Chart {
    pub fn has(&self, place: &super::Place) -> bool {
        place.inlined_into.as_ref().or(place.function.as_ref()) == Some(&self.function)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Instruction {
    pub pc: FileAddr,
    pub text: String,
    /// In the chart's file; for inlined code from elsewhere, the line of the call.
    pub line: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Track {
    pub variable: String,
    pub function: String,
    pub spans: Vec<Span>,
    pub samples: Vec<Sample>,
}

/// Instructions at which one location is in force, or none.
#[derive(Clone, Debug, Serialize)]
pub struct Span {
    /// Indexes into the chart's instructions.
    pub first: usize,
    pub last: usize,
    pub verdict: Standing,
    pub readable: Option<String>,
    pub operations: Option<String>,
    /// At one of its stops: a wrong one, if there is any.
    pub narration: Vec<crate::eval::narrate::Narrated>,
    pub right: u64,
    pub differing: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Right,
    Wrong,
    Unavailable,
    Unchecked,
}

#[derive(Clone, Debug, Serialize)]
pub struct Sample {
    pub step: u64,
    /// Text, since JSON's numbers are too narrow.
    pub actual: Option<String>,
    pub expected: Option<String>,
}
