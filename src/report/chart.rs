//! A function as a page draws it: its source, its instructions, and how each variable fared along them.

use std::path::PathBuf;

use serde::Serialize;

use crate::addr::FileAddr;
use crate::eval::narrate::Narrated;
use crate::program::function::Function;

/// Tells a function from all others, even those of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Home {
    pub module: PathBuf,
    pub entry: FileAddr,
}

impl Home {
    pub fn of(function: &Function<'_>) -> Self {
        Self { module: function.unit().program.path.clone(), entry: function.entry }
    }
}

/// A finding that has no function, or one that is not drawn, has a chart with only source.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Chart {
    pub function: Option<String>,
    /// The function's own file comes first.
    pub sources: Vec<Excerpt>,
    pub instructions: Vec<Instruction>,
    pub instructions_left_out: usize,
    pub tracks: Vec<Track>,
    /// None of these has a finding.
    pub tracks_left_out: usize,
}

impl Chart {
    pub fn title(&self) -> (Option<&str>, Option<&str>) {
        (self.function.as_deref(), self.sources.first().map(|excerpt| &*excerpt.path))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Excerpt {
    /// A place can have either of these: the name in the debug info, or the path that it was found by.
    pub name: String,
    pub path: String,
    pub lines: Vec<(u32, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Instruction {
    pub pc: FileAddr,
    pub text: String,
    /// The index of an excerpt, and a line. Code that is inlined from a file with no excerpt has the line of its call.
    pub line: Option<(usize, u32)>,
    /// Whether the instructions just before it are left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follows_gap: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Track {
    /// This is what was watched: the variable, or an expression that starts from it.
    pub subject: String,
    pub variable: String,
    pub function: String,
    pub has_findings: bool,
    pub spans: Vec<Span>,
    pub samples: Vec<Sample>,
}

/// Instructions at which one location is in force, or none.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Span {
    /// These are indexes into the chart's instructions.
    pub first: usize,
    pub last: usize,
    pub standing: Standing,
    pub readable: Option<String>,
    pub operations: Option<String>,
    /// This is from one of its stops: a wrong one, if there is any.
    pub narration: Vec<Narrated>,
}

/// Each says more against a span than those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Unavailable,
    Right,
    Unchecked,
    Suspect,
    Wrong,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sample {
    pub step: u64,
    pub standing: Standing,
    /// Values are text, since JSON's numbers are too narrow.
    pub actual: String,
    /// Only a value that differs has these. Any of them would have been right.
    pub expected: Vec<String>,
}
