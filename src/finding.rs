//! What a run concludes. Every output format is drawn from a [`Report`], and decides nothing itself.

use serde::{Deserialize, Serialize};

use crate::addr::FileAddr;
use crate::eval::Marks;
use crate::eval::narrate::Narrated;
use crate::program::stops::Point;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
    Note,
}

macro_rules! rules {
    ($($variant:ident $id:literal $level:ident $meaning:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Rule {
            $(#[doc = $meaning] #[serde(rename = $id)] $variant,)*
        }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn id(self) -> &'static str {
                [$($id),*][self as usize]
            }

            pub fn level(self) -> Level {
                [$(Level::$level),*][self as usize]
            }

            pub fn meaning(self) -> &'static str {
                [$($meaning),*][self as usize]
            }
        }
    };
}

rules! {
    WrongValue "wrong-value" Error "The debug info gives a value that the source rules out";
    MissingValue "missing-value" Error "A value that is expected at a line is not there";
    WrongLocation "wrong-location" Error "A variable's location is not of the expected form";
    WrongSteps "wrong-steps" Error "The stops, or the values at them, are not in the order that a Dexter test expects";
    NeverChecked "never-checked" Error "An expectation was never compared with anything";
    UnexpectedPass "unexpected-pass" Error "An expectation that is marked as a known failure holds";
    MalformedLocation "malformed-location" Error "An expression breaks DWARF's rules or cannot be evaluated";
    WrongCallSiteValue "wrong-call-site-value" Error "A call site misdescribes an argument";
    WrongUnwind "wrong-unwind" Error "The call frame information disagrees with the real stack";
    InvalidBool "invalid-bool" Error "A truth value is neither 0 nor 1";
    ReversedRange "reversed-range" Error "A location's range ends before it starts";
    RangeOutsideFunction "range-outside-function" Error "A location's range is not within its function";
    RangeInsideInstruction "range-inside-instruction" Error "A location's range starts or ends inside an instruction";
    ContradictoryConstants "contradictory-constants" Error "A variable has two constant values at one address";
    CoverageRegression "coverage-regression" Error "Coverage has fallen by more than the threshold";
    MixedTypes "mixed-types" Warning "An operation has operands of different types";
    ExcessPieces "excess-pieces" Warning "A location's pieces are larger than its variable";
    SuspectValue "suspect-value" Warning "A value is probably wrong, but there is an innocent explanation";
    UnusableSource "unusable-source" Warning "A source file is missing, or is not the one that was compiled";
    ClobberedRegister "clobbered-register" Warning "A location relies on a register that a call may have changed";
    StaleStackOffset "stale-stack-offset" Warning "A location keeps its offset while the stack pointer moves";
    MissingSignExtension "missing-sign-extension" Warning "A narrow signed operand is used without its sign";
    WrongSignedness "wrong-signedness" Warning "An untyped operation takes a 64-bit operand with the wrong sign";
    WideConstant "wide-constant" Warning "A zero-extended value is compared with a sign-extended constant";
    Unchecked "unchecked" Note "Something could not be checked, for the reason given";
    LostVariable "lost-variable" Note "A variable that has a value in the reference is never shown";
    LessCoverage "less-coverage" Note "Coverage has fallen";
    UnwritableValue "unwritable-value" Note "A computed value could have been a location that can be assigned to";
    NoOp "no-op" Note "Part of an expression does nothing";
    MovedLine "moved-line" Note "A line has no code, so a later one stands for it";
}

impl Rule {
    /// Its section of the manual.
    pub fn page(self) -> &'static str {
        let mut sections = include_str!("../docs/rules.md").split("\n## ");
        sections
            .find_map(|section| section.strip_prefix(self.id())?.strip_prefix("\n\n"))
            .unwrap_or_default()
            .trim_end()
    }

    /// The rules that an evaluation's marks stand for, each with the flaw in words.
    pub fn of_marks(marks: Marks) -> impl Iterator<Item = (Self, &'static str)> {
        let all = [
            (
                Marks::WIDE_DEREF,
                Self::MalformedLocation,
                "DW_OP_deref_size may read at most 8 bytes (DWARF 5, 2.5.1.3)",
            ),
            (
                Marks::MIXED_TYPES,
                Self::MixedTypes,
                "an operation has operands of different types, which gdb may refuse (DWARF 5, 2.5.1.4)",
            ),
            (Marks::EXCESS_PIECES, Self::ExcessPieces, "its pieces are larger than the variable (DWARF 5, 2.6.1.2)"),
        ];
        all.into_iter().filter(move |(mark, ..)| marks.contains(*mark)).map(|(_, rule, flaw)| (rule, flaw))
    }
}

/// A variable with its value and place, as evidence.
#[derive(Clone, Debug, PartialEq, Serialize)]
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

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    /// How many times the run has been at this instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hit: Option<u64>,
    /// How many inlined frames lie inside the variable's.
    #[serde(skip)]
    pub inline_depth: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<u32>,
    /// The function whose calls are counted, when the code is inlined into it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined_into: Option<String>,
    /// The text of the line.
    #[serde(skip)]
    pub source: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Evidence {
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
}

impl Finding {
    pub fn new(rule: Rule, message: String, place: Place) -> Self {
        Self { rule, level: rule.level(), message, place, evidence: Evidence::default(), count: 1, known: false }
    }

    pub fn mark_known(&mut self) {
        (self.known, self.level) = (true, Level::Note);
    }
}

impl Place {
    pub fn at(point: Point<'_>) -> Self {
        let is_inlined = point.scope.routine_scope() != point.function().root();
        Self {
            function: Some(point.scope.routine().name.clone()),
            file: point.line.map(|at| at.file.name.clone()),
            line: point.line.map(|at| at.line),
            pc: Some(point.address),
            inlined_into: is_inlined.then(|| point.function().name().into()),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verdict {
    Pass,
    Fail,
    Xfail,
    Xpass,
    Unsupported,
}

/// The verdict on one written expectation.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TestResult {
    pub file: String,
    pub line: u32,
    pub result: Verdict,
    pub expectation: String,
    /// Indexes into the report's findings.
    #[serde(skip)]
    pub findings: Vec<usize>,
}

/// The part of a compiler that makes a finding appear.
#[derive(Clone, Debug, Serialize)]
pub struct Culprit {
    pub pass: String,
    /// The function whose variable is wrong.
    pub function: Option<String>,
    pub variable: Option<String>,
    /// What LLVM ran the pass on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// Two commands that differ in that pass alone.
    pub good: String,
    pub bad: String,
}

/// How Dexter would sum up the test in a file.
#[derive(Clone, Debug)]
pub enum Measure {
    Score(String, f64),
    Metrics(String, Vec<(&'static str, String)>),
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// In a suite, the source and the compiler that it is about.
    pub case: Option<String>,
    pub findings: Vec<Finding>,
    pub tests: Vec<TestResult>,
    pub culprits: Vec<Culprit>,
    pub measure: Option<Measure>,
    /// Only for a page.
    pub charts: Vec<crate::chart::Chart>,
    /// Whether no program was run, and whether text shows only the first few findings of each rule.
    pub is_static: bool,
    pub folds: bool,
    pub steps: u64,
    /// Readings that were compared with something, and those that could not be.
    pub checked: u64,
    pub unchecked: u64,
    pub program_exit: Option<crate::tracee::Exit>,
    /// Why the job was not finished; empty if it was.
    pub shortfalls: Vec<String>,
}

impl Report {
    /// For a test that is not run.
    pub fn unsupported(file: &std::path::Path, name: &str, reason: &str) -> Self {
        let file = file.display().to_string();
        let note = Finding::new(
            Rule::Unchecked,
            format!("the test was not run, because {reason}"),
            Place { file: Some(file.clone()), ..Place::default() },
        );
        let test =
            TestResult { file, line: 1, result: Verdict::Unsupported, expectation: name.into(), findings: Vec::new() };
        Self { findings: vec![note], tests: vec![test], is_static: true, ..Self::default() }
    }

    pub fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|finding| finding.level == level).count()
    }

    /// A failure all of whose findings are known was expected.
    pub fn settle_known_tests(&mut self) {
        for test in self.tests.iter_mut().filter(|test| matches!(test.result, Verdict::Fail | Verdict::Xpass)) {
            if test.findings.iter().all(|&index| self.findings[index].level != Level::Error) {
                test.result = Verdict::Xfail;
            }
        }
    }

    pub fn set_levels(&mut self, allowed: &[Rule], denied: &[Rule]) {
        self.findings
            .iter_mut()
            .filter(|it| denied.contains(&it.rule) && !it.known)
            .for_each(|it| it.level = Level::Error);
        // Tests refer to findings by their places.
        if self.tests.is_empty() {
            self.findings.retain(|finding| !allowed.contains(&finding.rule));
        }
        self.findings.iter_mut().filter(|finding| allowed.contains(&finding.rule)).for_each(Finding::mark_known);
    }

    pub fn exit_status(&self) -> u8 {
        if self.shortfalls.is_empty() { u8::from(self.count(Level::Error) > 0) } else { 2 }
    }
}
