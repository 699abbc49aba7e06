//! LLVM's Dexter tests, read as data. Both of its formats come down to one [`Test`]: demands on what a stepping
//! debugger shows, and a route for it to take.

mod commands;
mod python;
mod script;
mod yaml;

use std::ops::RangeInclusive;
use std::path::PathBuf;

use cranelift_entity::PrimaryMap;

use super::Error;
use crate::expr::Expr;
use crate::source::Source;
use crate::table::index_type;

index_type!(
    /// The index of a node in its script.
    pub NodeId
);

pub type Lines = RangeInclusive<u32>;

/// A value or a type, as lldb prints it.
#[derive(Clone, Debug)]
pub enum Wanted {
    Text(String),
    /// A number, and its tolerance.
    Float(f64, f64),
    /// A name for an address, and an offset from that.
    Address(String, i64),
    /// Each of these must be seen at least once.
    Several(Vec<Wanted>),
    Children(Vec<(Expr, Wanted)>),
}

/// One frame of a stack that must be seen.
#[derive(Clone, Debug, Default)]
pub struct FrameState {
    pub path: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    /// Each expression with a property's name and its text.
    pub watches: Vec<(Expr, String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visiting {
    Exactly,
    AtLeast,
    Never,
}

#[derive(Clone, Debug)]
pub enum Demand {
    Watch {
        expr: Expr,
        is_type: bool,
        wanted: Wanted,
        is_ordered: bool,
    },
    /// The frames, innermost first, and how often they must be seen, unless once or more will do.
    Stack(Vec<FrameState>, Option<u64>),
    Visits(Visiting, Vec<u32>),
    Unreachable,
    /// Gives a name to an address, after skipping some visits.
    Declares {
        name: String,
        expr: Expr,
        skips: u64,
    },
}

#[derive(Clone, Debug)]
pub struct Check {
    /// Where and how it is written.
    pub line: u32,
    pub text: String,
    /// The lines that a command applies to. In a script, the nodes say where a check applies.
    pub lines: Lines,
    pub demand: Demand,
}

/// A breakpoint of the older format.
#[derive(Clone, Debug)]
pub struct Limit {
    pub lines: Lines,
    pub condition: Option<Expr>,
    pub hits: Option<u64>,
    /// Whether its last hit ends the run.
    pub finishes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    Finish,
    StepOut,
}

/// A script's `!where` or `!and`.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub parent: Option<NodeId>,
    pub is_where: bool,
    pub function: Option<String>,
    pub file: Option<PathBuf>,
    pub lines: Option<Lines>,
    pub condition: Option<Expr>,
    pub after_hits: u64,
    pub for_hits: Option<u64>,
    pub frame: Option<usize>,
    pub then: Option<Then>,
    pub checks: Vec<usize>,
}

#[derive(Clone, Debug)]
pub enum Route {
    /// The route goes through every line, unless there are limits that do not only finish.
    Commands(Vec<Limit>),
    /// Each node comes after its parent.
    Script(PrimaryMap<NodeId, Node>),
}

#[derive(Clone, Debug)]
pub struct Test {
    pub file: PathBuf,
    pub checks: Vec<Check>,
    pub route: Route,
    pub arguments: Option<Vec<String>>,
}

/// A line, and what is wrong there.
type Mistake = (u32, String);

fn parse_expr(text: &str) -> Result<Expr, String> {
    Expr::parse(text).map_err(|error| error.to_string())
}

impl Test {
    /// Gives `None` for a file that is no Dexter test.
    pub fn read(source: &Source) -> Result<Option<Self>, Error> {
        let is_script = source.contains("!where");
        if !is_script && !source.contains("DexExpect") && !source.contains("DexUnreachable(") {
            return Ok(None);
        }
        let lines: Vec<String> = (1..).map_while(|line| source.line(line)).collect();
        let script = if is_script { script::read(&source.path, &lines) } else { Ok(None) };
        let test = script
            .and_then(|script| script.map_or_else(|| commands::read(&source.path, &lines), |test| Ok(Some(test))));
        test.map_err(|(line, message)| Error::Directive { path: source.path.clone(), line, message })
    }
}
