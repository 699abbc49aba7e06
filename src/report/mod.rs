//! What a job concludes. Every output format is drawn from a [`Report`], and decides nothing itself.

pub mod baseline;
pub mod chart;
mod collector;
mod comparison;
mod dexter;
mod exploration;
mod finding;
mod groups;
mod outcome;
mod rule;
pub mod rules;
mod unchecked;
mod union;
mod witness;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

pub use collector::{Collector, FindingId, Key, Stop};
pub use comparison::{Change, Fixed, Readings, ReadingsByVariable};
pub use dexter::{DebuggerStop, DexterResult, Metric, Printed, StopFrame, ValueTree, Watched};
pub use exploration::{Blame, Dropped, Explored, NotCalled};
pub use finding::{Evidence, Finding, LossKey, Operand, Place};
pub use outcome::{Conclusion, Outcome, Purpose, Shortfall, Unjudged};
pub use rule::{Level, Rule};
pub use unchecked::{Gaps, Unchecked, UncheckedVariable};
pub use union::Union;
pub use witness::{Witness, Witnesses};

use crate::run::{self, Ending};
use crate::tracee::Exit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verdict {
    Pass,
    Fail,
    Xfail,
    Xpass,
    Unsupported,
}

/// The verdict on one written expectation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    pub file: String,
    pub line: u32,
    pub result: Verdict,
    pub expectation: String,
    /// The indexes of its findings in the report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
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
    /// The variable's debug records in LLVM in those two builds, if they differ.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub records_before: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub records_after: Vec<String>,
    /// What `salvage` suggests for the wrong record, over that record's operands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

/// How many of a project's tests were judged to their ends, and how many were not.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TestRuns {
    pub judged: usize,
    pub not_judged: usize,
    /// This stands for the list of all the command's tests, which every shard must agree on.
    pub digest: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// The watched instructions that were run.
    pub steps: u64,
    /// The readings, or for `lint` the expressions, that were judged.
    pub checked: u64,
    pub unchecked: u64,
    /// The stops and calls whose lines and frames a comparison has judged.
    pub stops: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.checked += other.checked;
        self.unchecked += other.unchecked;
        self.stops += other.stops;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// In a suite, the source and the compiler that it is about.
    pub case: Option<String>,
    pub purpose: Purpose,
    pub findings: Vec<Finding>,
    pub tests: Vec<TestResult>,
    pub culprits: Vec<Culprit>,
    pub dexter_results: Vec<DexterResult>,
    /// These are drawn only for a page.
    pub charts: Vec<Arc<chart::Chart>>,
    pub functions_not_drawn: usize,
    /// The compilers that the debug info names, with their options.
    pub producers: BTreeSet<String>,
    pub counts: Counts,
    /// Only a comparison says why its readings were not checked.
    pub gaps: Gaps,
    pub witnesses: Witnesses,
    /// These two are counted only for a comparison with an earlier build.
    pub readings: ReadingsByVariable,
    pub readings_before: Option<ReadingsByVariable>,
    pub fixed: Vec<Fixed>,
    /// The variables and lines that a comparison has seen the target show.
    pub shown: FxHashSet<LossKey>,
    /// Only a project has these.
    pub test_runs: Option<TestRuns>,
    /// Whether the job has looked at only a part of the program, so that a finding that it lacks may not be fixed.
    pub is_partial: bool,
    /// The functions of a source that was explored.
    pub explored: Vec<Explored>,
    /// A variable that has passed, and that other inputs may show to be wrong.
    pub worth_exploring: Option<String>,
    /// The expressions that `var` was asked for.
    pub subjects: Vec<String>,
    /// How the program's run ended, or `None` if it was not run.
    pub ending: Option<Ending>,
    /// How many watched children went on running after the program, and were let go.
    pub survivors: usize,
    /// A build whose debug info has line tables only. Whatever was counted in it, no variable was judged.
    pub build_without_variables: Option<PathBuf>,
    /// This is empty if the job was finished.
    pub shortfalls: Vec<Shortfall>,
}

fn add_readings(sum: &mut ReadingsByVariable, more: ReadingsByVariable) {
    for (variable, readings) in more {
        *sum.entry(variable).or_default() += readings;
    }
}

impl Report {
    /// Starts the report on a run.
    pub fn of_run(summary: run::Summary) -> Self {
        let mut shortfalls = Vec::new();
        if let Ending::Cutoff(cutoff) = summary.ending {
            shortfalls.push(Shortfall::Cutoff(cutoff));
        }
        shortfalls.extend(summary.damage.into_iter().map(Shortfall::Damage));
        Self {
            counts: Counts { steps: summary.steps, ..Counts::default() },
            ending: Some(summary.ending),
            survivors: summary.survivors,
            build_without_variables: summary.target_without_variables,
            shortfalls,
            ..Self::default()
        }
    }

    /// Starts the report of a job that only shows what it reads in a file.
    pub fn of_listing(damage: Vec<String>) -> Self {
        Self {
            purpose: Purpose::Show,
            shortfalls: damage.into_iter().map(Shortfall::Damage).collect(),
            ..Self::default()
        }
    }

    /// The report on a test that is not run.
    pub fn unsupported(file: &Path, directive: &str, reason: &str) -> Self {
        let mut report = Self::default();
        report.add_unsupported(file, directive, reason);
        report
    }

    pub fn add_unsupported(&mut self, file: &Path, directive: &str, reason: &str) {
        let file = file.display().to_string();
        let place = Place { file: Some(file.clone()), ..Place::default() };
        self.findings.push(Finding::new(rules::UNCHECKED, format!("the test was not run, because {reason}"), place));
        let expectation = directive.into();
        self.tests.push(TestResult { file, line: 1, result: Verdict::Unsupported, expectation, findings: Vec::new() });
    }

    /// Adds the findings and the counts of another part of one job, which has no tests.
    pub fn absorb(&mut self, part: Self) {
        self.findings.extend(part.findings);
        self.counts += part.counts;
        self.gaps.absorb(part.gaps);
        self.explored.extend(part.explored);
        let drawn: FxHashSet<_> = self.charts.iter().map(|chart| chart.title()).collect();
        let new: Vec<_> = part.charts.iter().filter(|chart| !drawn.contains(&chart.title())).cloned().collect();
        self.charts.extend(new);
        self.functions_not_drawn = self.functions_not_drawn.max(part.functions_not_drawn);
        self.producers.extend(part.producers);
        self.fixed.extend(part.fixed);
        self.shown.extend(part.shown);
        self.is_partial |= part.is_partial;
        add_readings(&mut self.readings, part.readings);
        if let Some(before) = part.readings_before {
            add_readings(self.readings_before.get_or_insert_default(), before);
        }
        if let Some(runs) = part.test_runs {
            let sum = self.test_runs.get_or_insert_default();
            sum.digest = runs.digest;
            sum.judged += runs.judged;
            sum.not_judged += runs.not_judged;
            self.ending = part.ending;
        }
        self.shortfalls.extend(part.shortfalls);
        self.build_without_variables = self.build_without_variables.take().or(part.build_without_variables);
    }

    pub fn program_exit(&self) -> Option<Exit> {
        if let Some(Ending::Exited(exit)) = self.ending { Some(exit) } else { None }
    }

    pub fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|finding| finding.level == level).count()
    }

    /// The reason why nothing was judged, if nothing was and something had to be.
    fn unjudged(&self) -> Option<Unjudged> {
        let Purpose::Judge(reason) = &self.purpose else { return None };
        let has_verdict = self.tests.iter().any(|test| test.result != Verdict::Unsupported)
            || self.findings.iter().any(|finding| finding.known && finding.rule.level == Level::Error);
        if has_verdict {
            None
        } else if let Some(path) = &self.build_without_variables {
            Some(Unjudged::NoVariables(path.clone()))
        } else {
            // Right lines and frames are enough only where no value was left to be judged.
            let lines_suffice = self.counts.stops > 0 && !self.gaps.may_hide_wrong_values();
            (self.counts.checked == 0 && !lines_suffice).then(|| reason.clone())
        }
    }

    pub fn conclusion(&self) -> Conclusion {
        Conclusion::of(&self.shortfalls, self.count(Level::Error), self.unjudged())
    }

    pub fn outcome(&self) -> Outcome {
        self.conclusion().outcome
    }

    /// Counts a failure as expected if none of its findings is still an error.
    fn settle_known_tests(&mut self) {
        for test in &mut self.tests {
            let has_error = test.findings.iter().any(|&index| self.findings[index].level == Level::Error);
            if matches!(test.result, Verdict::Fail | Verdict::Xpass) && !has_error {
                test.result = Verdict::Xfail;
            }
        }
    }

    /// Drops the findings of the `allowed` rules, and makes those of the `denied` ones errors.
    pub fn set_levels(&mut self, allowed: &[Rule], denied: &[Rule]) {
        for finding in &mut self.findings {
            if allowed.contains(&finding.rule) {
                finding.mark_known();
            } else if denied.contains(&finding.rule) && !finding.known {
                finding.level = Level::Error;
            }
        }
        self.fixed.retain(|fixed| allowed.iter().all(|rule| rule.name != fixed.rule));
        // Tests refer to findings by their indexes, so with tests an allowed finding stays, as a known one.
        if self.tests.is_empty() {
            self.findings.retain(|finding| !allowed.contains(&finding.rule));
        }
    }
}
