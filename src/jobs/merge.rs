//! `merge`: one report from the JSON reports of a job's shards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::hunt::Totals;
use super::suite::{Case, Finished};
use crate::catalog::rule_named;
use crate::error::Error;
use crate::files;
use crate::report::{
    Change, Counts, Evidence, Finding, Fixed, Level, Place, Purpose, Report, Shortfall, TestResult, TestRuns,
    Unchecked, UncheckedVariable, Union, rules,
};

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("line {line} of {} is not from dwcheck's `--format json`: {source}", path.display())]
    NotAReport { path: PathBuf, line: usize, source: serde_json::Error },
    #[error("{} has a finding of the unknown rule `{rule}`; upgrade dwcheck", path.display())]
    UnknownRule { path: PathBuf, rule: String },
    #[error("{} does not end with a summary, so its job did not finish", .0.display())]
    CutShort(PathBuf),
    #[error("{} is from another kind of job than the reports before it", .0.display())]
    OtherKind(PathBuf),
    #[error("{} is shard {shard} of {shards}, which does not fit the reports before it", path.display())]
    OtherShard { path: PathBuf, shard: u64, shards: u64 },
    #[error("{} is from `stats`, which has no shards; give that the whole tree", .0.display())]
    Statistics(PathBuf),
    #[error("the command ran other tests for {} than for the shards before it, so some tests are in no shard", .0.display())]
    OtherTests(PathBuf),
    #[error("shard {shard} of {shards} is missing")]
    MissingShard { shard: u64, shards: u64 },
    #[error("the job of {} was incomplete", .0.display())]
    Incomplete(PathBuf),
    #[error("{0}")]
    InShard(String),
}

pub enum Merged {
    /// The job is known if the reports are of shards.
    Report(Box<Report>, Option<Job>),
    /// These are the cases of `dwcheck test`, and what is missing of the whole.
    Suite(Vec<Finished>, Vec<Shortfall>),
    Hunt(Totals),
}

#[derive(Deserialize)]
struct Line {
    target: Option<PathBuf>,
    compiler: Option<String>,
    #[serde(flatten)]
    record: Record,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum Record {
    Shard(Shard),
    Statistics {},
    Finding(Box<StoredFinding>),
    Fixed(Fixed),
    Comparison {},
    Readings(Change),
    Unchecked {
        reason: Unchecked,
        count: u64,
    },
    LeastChecked(UncheckedVariable),
    Test(TestResult),
    Tests(TestRuns),
    Case(Summary),
    Group {
        name: String,
        seeds: Vec<u64>,
    },
    Summary(Summary),
    #[serde(other)]
    Other,
}

/// The commands that take `--shard`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Job {
    Diff,
    Check,
    Lint,
    Test,
    Hunt,
}

/// The first record of a shard's report.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shard {
    pub job: Job,
    pub shard: u64,
    pub shards: u64,
}

#[derive(Deserialize)]
struct StoredFinding {
    rule: String,
    level: Level,
    message: String,
    count: u64,
    #[serde(default)]
    known: bool,
    #[serde(flatten)]
    place: Place,
    #[serde(flatten)]
    evidence: Evidence,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Summary {
    #[serde(flatten)]
    counts: Counts,
    errors: usize,
    warnings: usize,
    complete: bool,
    reasons: Vec<String>,
    seconds: f64,
    /// Only a hunt has these.
    programs_per_hour: Option<u64>,
    clean: usize,
    wrong: usize,
    untold: usize,
}

/// What one file holds.
#[derive(Default)]
struct Part {
    shard: Option<Shard>,
    report: Report,
    cases: BTreeMap<(PathBuf, String), (Report, Duration)>,
    groups: Vec<(String, Vec<u64>)>,
    summary: Option<Summary>,
}

impl Part {
    fn read(path: &Path) -> Result<Self, Error> {
        let (bytes, mut part) = (files::read(path)?, Self::default());
        for (index, text) in
            files::text_of(path, &bytes)?.lines().enumerate().filter(|(_, text)| !text.trim().is_empty())
        {
            let unreadable =
                |source| Error::refused(Refusal::NotAReport { path: path.into(), line: index + 1, source });
            part.add(path, serde_json::from_str(text).map_err(unreadable)?)?;
        }
        Ok(part)
    }

    fn add(&mut self, path: &Path, Line { target, compiler, record }: Line) -> Result<(), Error> {
        let mut unused = Duration::ZERO;
        let (report, duration) = match target.zip(compiler) {
            Some(case) => {
                let (report, duration) = self.cases.entry(case).or_default();
                (report, duration)
            }
            None => (&mut self.report, &mut unused),
        };
        match record {
            Record::Shard(shard) => self.shard = Some(shard),
            Record::Statistics {} => return Err(Error::refused(Refusal::Statistics(path.into()))),
            Record::Finding(stored) => {
                let StoredFinding { rule, level, message, count, known, place, evidence } = *stored;
                let rule = rule_named(&rule)
                    .ok_or_else(|| Error::refused(Refusal::UnknownRule { path: path.into(), rule }))?;
                report.findings.push(Finding { rule, level, message, place, evidence, count, known });
            }
            Record::Fixed(fixed) => report.fixed.push(fixed),
            Record::Comparison {} => drop(report.readings_before.get_or_insert_default()),
            Record::Readings(Change { function, variable, before, after }) => {
                report.readings_before.get_or_insert_default().insert((function.clone(), variable.clone()), before);
                report.readings.insert((function, variable), after);
            }
            Record::Unchecked { reason, count } => report.gaps.by_reason.push((reason, count)),
            Record::LeastChecked(variable) => report.gaps.by_variable.push(variable),
            Record::Test(mut test) => {
                test.findings.retain(|index| *index < report.findings.len());
                report.tests.push(test);
            }
            Record::Tests(runs) => report.test_runs = Some(runs),
            Record::Case(summary) => {
                *duration = Duration::try_from_secs_f64(summary.seconds).unwrap_or_default();
                report.counts = summary.counts;
                report.shortfalls =
                    summary.reasons.into_iter().map(|reason| Shortfall::other(Refusal::InShard(reason))).collect();
            }
            Record::Group { name, seeds } => self.groups.push((name, seeds)),
            Record::Summary(summary) if self.summary.is_none() => self.summary = Some(summary),
            Record::Summary(_) => return Err(Error::refused(Refusal::OtherKind(path.into()))),
            Record::Other => {}
        }
        Ok(())
    }
}

/// The shards that have been seen. One that is missing would otherwise pass in silence.
#[derive(Default)]
struct Shards {
    count: Option<u64>,
    job: Option<Job>,
    digest: Option<u32>,
    seen: BTreeSet<u64>,
}

impl Shards {
    fn add(&mut self, path: &Path, Shard { job, shard, shards }: Shard, runs: Option<TestRuns>) -> Result<(), Error> {
        if *self.job.get_or_insert(job) != job {
            return Err(Error::refused(Refusal::OtherKind(path.into())));
        }
        if runs.is_some_and(|runs| *self.digest.get_or_insert(runs.digest) != runs.digest) {
            return Err(Error::refused(Refusal::OtherTests(path.into())));
        }
        if *self.count.get_or_insert(shards) != shards || !self.seen.insert(shard) {
            return Err(Error::refused(Refusal::OtherShard { path: path.into(), shard, shards }));
        }
        Ok(())
    }

    fn first_missing(&self) -> Option<Shortfall> {
        let shards = self.count?;
        let shard = (1..=shards).find(|shard| !self.seen.contains(shard))?;
        Some(Shortfall::other(Refusal::MissingShard { shard, shards }))
    }
}

pub fn run(paths: &[PathBuf]) -> Result<Merged, Error> {
    let (mut shards, mut shortfalls) = (Shards::default(), Vec::new());
    let (mut union, mut cases, mut totals) = (None::<Union>, Vec::new(), None::<Totals>);
    for path in paths {
        let mut part = Part::read(path)?;
        let summary = part.summary.take().ok_or_else(|| Error::refused(Refusal::CutShort(path.clone())))?;
        if let Some(shard) = part.shard {
            shards.add(path, shard, part.report.test_runs)?;
        }
        if !summary.complete && part.cases.is_empty() {
            shortfalls.push(Shortfall::other(Refusal::Incomplete(path.clone())));
        }
        if summary.programs_per_hour.is_some() {
            add_hunt(totals.get_or_insert_default(), part.groups, &summary);
        } else if !part.cases.is_empty() {
            for ((source, compiler), (report, duration)) in part.cases {
                cases.push(Finished::new(Case { source, compiler: compiler.parse()? }, report, duration));
            }
        } else if summary.counts != Counts::default() || !part.report.findings.is_empty() {
            union.get_or_insert_default().add(Report { counts: summary.counts, ..part.report });
        }
        if [union.is_some(), !cases.is_empty(), totals.is_some()].into_iter().filter(|is_there| *is_there).count() > 1 {
            return Err(Error::refused(Refusal::OtherKind(path.clone())));
        }
    }
    shortfalls.extend(shards.first_missing());
    if let Some(totals) = totals {
        return Ok(Merged::Hunt(Totals { shortfalls, ..totals }));
    } else if !cases.is_empty() {
        cases.sort_by(|left, right| left.case.source.cmp(&right.case.source));
        return Ok(Merged::Suite(cases, shortfalls));
    }
    let mut report = union.unwrap_or_default().finish();
    settle_fixed(&mut report);
    let is_partial = report.findings.iter().any(|finding| finding.rule == rules::TEST_NOT_JUDGED);
    Ok(Merged::Report(Box::new(Report { shortfalls, purpose: Purpose::default(), is_partial, ..report }), shards.job))
}

fn add_hunt(totals: &mut Totals, groups: Vec<(String, Vec<u64>)>, summary: &Summary) {
    for (name, seeds) in groups {
        let all = totals.groups.entry(name).or_default();
        all.extend(seeds);
        all.sort_unstable();
    }
    totals.counts += summary.counts;
    totals.errors += summary.errors;
    totals.warnings += summary.warnings;
    totals.clean += summary.clean;
    totals.wrong += summary.wrong;
    totals.untold += summary.untold;
    totals.programs_per_hour += summary.programs_per_hour.unwrap_or(0);
}

/// A fault that one shard no longer meets and another does is neither fixed nor new.
fn settle_fixed(report: &mut Report) {
    let mut fixed: Vec<Fixed> = Vec::new();
    for entry in std::mem::take(&mut report.fixed) {
        match report.findings.iter_mut().find(|finding| Fixed::of(finding) == entry) {
            Some(finding) => finding.mark_known(),
            None if !fixed.contains(&entry) => fixed.push(entry),
            None => {}
        }
    }
    report.fixed = fixed;
}
