//! One fault, with where it was met and the evidence for it.

use std::hash::BuildHasher;
use std::sync::Arc;

use gimli::DwOp;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::chart::{Chart, Home};
use super::{Blame, Level, Rule, rules};
use crate::addr::FileAddr;
use crate::eval::narrate::Narrated;
use crate::eval::readable::readable;
use crate::program::ops::Expression;
use crate::program::stops::Point;
use crate::run::Step;
use crate::source::Sources;

/// A variable with its value and place, as evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    pub name: String,
    pub value: String,
    pub location: String,
}

/// One fault, however many times it was met. The details are those of the first time.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub level: Level,
    pub message: String,
    #[serde(flatten)]
    pub place: Place,
    #[serde(flatten)]
    pub evidence: Evidence,
    /// The number of stops at which it was met.
    pub count: u64,
    /// Whether a baseline or an `xfail` has lowered it to a note.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub known: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variable: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pc: Option<FileAddr>,
    /// The function whose code has that address.
    #[serde(skip)]
    pub home: Option<Home>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    /// How many times the run has been at this instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hit: Option<u64>,
    /// Which of its inputs the program was working on, if it keeps count.
    #[serde(skip)]
    pub input_number: Option<u64>,
    /// How many inlined frames lie inside the variable's.
    #[serde(skip)]
    pub inline_depth: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<u32>,
    /// The function whose calls are counted, when the code is inlined into it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined_into: Option<String>,
    /// The text of the line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Whether it was met in a child process.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub child: bool,
    /// Whether it is in a dependency of a cargo project, or in the standard library.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dependency: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// The command of a project's test that shows it, and how many others do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub other_tests: u64,
    /// The call of `explore` that shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// As written, from the variable's name on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expectation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actual: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operands: Vec<Operand>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readable: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub narration: Vec<Narrated>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The variable's debug records in LLVM, before and after the pass that is at fault.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub records_before: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub records_after: Vec<String>,
    /// For IR, the options of `opt`, and whose fault it is if that can be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blame: Option<Blame>,
    /// A short name for the cause. `hunt` groups findings by it, or else by the operators of the location.
    #[serde(skip)]
    pub cause_name: Option<&'static str>,
    #[serde(skip)]
    pub operators: Vec<DwOp>,
    /// Whether an expectation was never compared because its subject was always optimized out.
    #[serde(skip)]
    pub is_optimized_out: bool,
    /// The arguments with which `salvage` is known to have a remedy.
    #[serde(skip)]
    pub salvage_arguments: Option<Vec<String>>,
    /// This is drawn only for a page.
    #[serde(skip)]
    pub chart: Option<Arc<Chart>>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Finding {
    pub fn new(rule: Rule, message: String, place: Place) -> Self {
        Self { rule, level: rule.level, message, place, evidence: Evidence::default(), count: 1, known: false }
    }

    /// Whether it is a note of a kind that real programs have by the hundred. Those are listed in tables, and a baseline
    /// keeps them, so that only new ones are shown.
    pub fn is_common_loss(&self) -> bool {
        self.level == Level::Note && rules::COMMON_LOSSES.contains(&self.rule)
    }

    pub fn loss_key(&self) -> LossKey {
        self.place.loss_key(self.rule)
    }

    /// Whether another finding, from another run, is about the same thing.
    pub fn is_same_fault(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.place, &other.place);
        self.rule == other.rule
            && (&own.function, &own.variable) == (&theirs.function, &theirs.variable)
            && (own.variable.is_some() || own.line == theirs.line)
    }

    pub fn mark_known(&mut self) {
        self.known = true;
        self.level = Level::Note;
    }

    pub fn with(self, evidence: Evidence) -> Self {
        Self { evidence, ..self }
    }

    /// The variable that the finding's path, such as `s.len`, starts from.
    pub fn root_variable(&self) -> Option<&str> {
        self.place.variable.as_deref().map(crate::syntax::first_name)
    }
}

impl Evidence {
    pub fn of_location(expression: &Expression<'_>) -> Self {
        Self {
            location: Some(expression.to_string()),
            readable: Some(readable(expression)),
            operators: expression.all_ops().map(|op| op.opcode).collect(),
            ..Self::default()
        }
    }

    pub fn with_values(self, expected: String, actual: String) -> Self {
        Self { expected: Some(expected), actual: Some(actual), ..self }
    }
}

/// Stands for a variable or a line that a run may never show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LossKey(u64);

impl Place {
    pub fn loss_key(&self, rule: Rule) -> LossKey {
        LossKey(FxBuildHasher.hash_one((rule, self.file_name(), &self.function, &self.variable, self.line)))
    }

    /// Two builds, or two machines, may have one file in different folders.
    pub fn file_name(&self) -> Option<&str> {
        self.file.as_deref()?.rsplit('/').next()
    }

    pub fn at(point: Point<'_>) -> Self {
        let is_inlined = point.scope.routine_scope() != point.function().root();
        Self {
            function: Some(point.scope.routine().name.clone()),
            file: point.line.map(|at| at.file.name.clone()),
            line: point.line.map(|at| at.line),
            pc: Some(point.address),
            home: Some(Home::of(point.function())),
            inlined_into: is_inlined.then(|| point.function().name().into()),
            ..Self::default()
        }
    }

    /// A point's place, with its file under the name that it was found by and with the text of its line.
    pub fn in_source(point: Point<'_>, sources: &Sources) -> Self {
        let mut place = Self::at(point);
        if let Some(at) = point.line
            && let Some(source) = sources.get(at.file, point.function().unit().program)
        {
            place.file = Some(source.path.display().to_string());
            place.source = source.line(at.line);
        }
        place
    }

    /// A point's place at one moment of a run.
    pub fn in_run<'a>(step: &Step<'_, 'a>, point: Point<'a>, sources: &Sources) -> Self {
        Self {
            step: Some(step.number),
            call: step.call.number,
            hit: Some(step.site.hits.get()),
            input_number: step.input_number(),
            inline_depth: step.site.point.frames().count().saturating_sub(point.frames().count()),
            thread: Some(step.call.thread),
            child: step.is_in_child(),
            ..Self::in_source(point, sources)
        }
    }

    pub fn of_variable(self, name: &str) -> Self {
        Self { variable: Some(name.into()), ..self }
    }
}
