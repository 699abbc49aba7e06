//! LLVM's Dexter tests, read as data. Both of its formats come down to one [`Test`]: demands on what a stepping
//! debugger shows, and a route for it to take.

mod commands;
mod fill;
mod labels;
mod layout;
mod python;
mod script;
mod yaml;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use cranelift_entity::PrimaryMap;

use super::Error;
use super::update::Filling;
use crate::expr::Expr;
use crate::report::DebuggerStop;
use crate::source::Source;
use crate::table::index_type;
use fill::Filler;
pub use labels::Whereabouts;
use script::Script;

index_type!(
    /// The index of a node in its script.
    pub NodeId
);

pub type Lines = RangeInclusive<u32>;

/// What a check looks at in an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    Value,
    Type,
}

impl Aspect {
    fn tag(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::Type => "type",
        }
    }
}

/// A value or a type, as lldb prints it.
#[derive(Clone, Debug)]
pub enum Wanted {
    /// Nothing matches this.
    Blank,
    Text(String),
    /// A number, and its tolerance.
    Float(f64, f64),
    /// A name for an address, and an offset from that.
    Address(String, i64),
    /// Each of these must be seen at least once.
    Several(Vec<Wanted>),
    /// Each has the name that lldb gives it: a member's, `[0]` or `*p`.
    Children(Vec<(String, Wanted)>),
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
        aspect: Aspect,
        wanted: Wanted,
        is_ordered: bool,
    },
    /// This stands for a watch on each variable of one of the debugger's scopes, until those are filled in.
    Everything {
        scope: String,
        aspect: Aspect,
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
    /// Whether what it expects is left to be filled in.
    pub is_blank: bool,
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
    script: Option<Script>,
}

/// A line, and what is wrong there.
type Mistake = (u32, String);

fn parse_expr(text: &str) -> Result<Expr, String> {
    Expr::parse(text).map_err(|error| error.to_string())
}

/// A script whose blanks have been filled.
pub struct Filled {
    pub filling: Filling,
    /// These blanks never had a value, and stay.
    pub unfilled: usize,
}

fn refusal(file: &Path, (line, message): Mistake) -> Error {
    Error::Directive { path: file.into(), line, message }
}

impl Test {
    /// Gives `None` for a file that is no Dexter test.
    pub fn read(source: &Source, whereabouts: Whereabouts<'_>) -> Result<Option<Self>, Error> {
        let is_script = source.contains("!where");
        if !is_script && !source.contains("DexExpect") && !source.contains("DexUnreachable(") {
            return Ok(None);
        }
        let lines: Vec<String> = (1..).map_while(|line| source.line(line)).collect();
        let script = if is_script { script::read(source, &lines, whereabouts) } else { Ok(None) };
        let test = if let Ok(None) = script { commands::read(&source.path, &lines) } else { script };
        test.map_err(|mistake| refusal(&source.path, mistake))
    }

    pub fn is_script(&self) -> bool {
        self.script.is_some()
    }

    pub fn has_blanks(&self) -> bool {
        self.checks.iter().any(|check| check.is_blank)
    }

    /// The text is empty for a test of the older format.
    pub fn script_text(&self) -> String {
        let Some(script) = &self.script else { return String::new() };
        layout::lines(&script.yaml).iter().flat_map(|line| [line, script.line_end]).collect()
    }

    /// Makes the test want, in its blanks, what the stops of a run have shown.
    pub fn fill(&mut self, stops: &[DebuggerStop]) -> Result<Option<Filled>, Error> {
        let Some(mut script) = self.script.clone() else { return Ok(None) };
        let mut filler = Filler::new(&self.checks, stops);
        script.yaml = filler.body(&script.yaml);
        let Filler { filled, unfilled, .. } = filler;
        let (span, md5, line_end) = (script.span.clone(), script.md5, script.line_end);
        *self = script.into_test(&self.file).map_err(|mistake| refusal(&self.file, mistake))?;
        let text = format!("{}...{line_end}", self.script_text());
        Ok(Some(Filled {
            filling: Filling { file: self.file.clone(), md5, span, text, expectations: filled },
            unfilled,
        }))
    }
}
