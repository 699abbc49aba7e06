//! What a Dexter test comes to: its score or its metrics, and the stops that a debugger would make.

/// How Dexter would sum up the test in a file.
#[derive(Clone, Debug)]
pub enum DexterResult {
    Score { file: String, score: f64 },
    Metrics { file: String, metrics: Vec<(&'static str, Metric)> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Count(u64),
    /// This is a sum of fractions.
    Sum(f64),
    Share {
        part: u64,
        whole: u64,
    },
}

/// What Dexter gets from lldb for an expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Printed {
    Text(String),
    NotEvaluable,
    OptimizedOut,
    Irretrievable,
}

/// A value with its members, its elements or what it points to.
#[derive(Clone, Debug)]
pub struct ValueTree {
    pub name: String,
    pub type_name: String,
    pub printed: Printed,
    pub children: Vec<ValueTree>,
}

pub struct StopFrame {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub column: u32,
}

/// What one of a test's checks looks at in a stop.
pub struct Watched {
    pub check: usize,
    pub depth: usize,
    /// The name of the debugger's scope, if the values are all that it has.
    pub scope: Option<String>,
    pub values: Vec<ValueTree>,
}

pub struct DebuggerStop {
    /// The innermost frame comes first.
    pub frames: Vec<StopFrame>,
    pub watched: Vec<Watched>,
}
