//! `diff`: judging an optimized build by what an unoptimized run shows to be possible. `docs/diff.md` gives the rules.

mod effects;
mod identity;
mod objects;
mod optimized;
mod record;
mod reference;
mod sameness;
pub mod streams;
mod visits;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::checks::call_sites::CallSites;
use crate::checks::initializers::Initializers;
use crate::checks::locations::Locations;
use crate::checks::{self, Driver, Inputs, Subjects};
use crate::program::Program;
use crate::program::names::is_named;
use crate::query::Region;
use crate::report::{Finding, Purpose, Report, Shortfall, Unjudged, rules};
use crate::run::{self, Options};
use crate::tracee::{Exit, Input, Launch};
use optimized::{Judge, Observed};
use record::Record;
use reference::{Handover, Recorder};
use sameness::Outline;
use streams::Captured;
pub use visits::Visits;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{} is optimized, and cannot be the reference; name the optimized build first, and one built with -O0 -g after `diff`",
        .0.display()
    )]
    OptimizedReference(PathBuf),
    #[error("{} and {} are not the same program: {reason}", target.display(), reference.display())]
    NotTheSame { target: PathBuf, reference: PathBuf, reason: String },
    #[error(transparent)]
    Incomparable(Shortfall),
    #[error("cannot keep the program's output: {0}")]
    Capture(#[from] std::io::Error),
    #[error(transparent)]
    Run(#[from] run::Error),
    #[error(transparent)]
    Check(#[from] checks::Error),
}

/// Why a comparison judged nothing.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("nothing was judged, because in the reference {0}")]
    InReference(Shortfall),
    #[error("nothing was judged, because the two builds behave differently: {0}")]
    BuildsDiverge(String),
    #[error("nothing was ruled out, because following the program's memory takes over {0} MB; raise --memory")]
    OutOfMemory(usize),
}

/// What all the runs of a comparison share.
#[derive(Clone, Copy)]
pub struct Setup<'s> {
    pub options: &'s Options<'s>,
    pub arguments: &'s [OsString],
    pub input: &'s Input,
    /// What the program is told that it is called.
    pub name: &'s Path,
    /// In bytes.
    pub budget: usize,
    pub checks_initializers: bool,
}

impl Setup<'_> {
    fn launch(&self, program: &Program<'_>, captured: &Captured) -> Result<Launch, Error> {
        Ok(Launch {
            program: program.path.clone(),
            name: Some(PathBuf::from(self.name)),
            arguments: self.arguments.into(),
            input: self.input.clone(),
            output: captured.output(),
            ..Launch::default()
        })
    }
}

struct Recording {
    record: Record,
    /// `None` once the second run has been made.
    handover: Option<Handover>,
    rounds_loosely: bool,
    exit: Option<Exit>,
    captured: Captured,
    shortfalls: Vec<Shortfall>,
    build_without_variables: Option<PathBuf>,
}

/// An unoptimized build. It is run when the first build is judged, and once more when the first alarm is raised.
pub struct Reference<'s, 'a> {
    program: &'a Program<'a>,
    outline: Outline,
    setup: Setup<'s>,
    recording: Option<Recording>,
    keeps_visits: bool,
}

pub struct Comparison {
    pub report: Report,
    /// The optimized build's, if it was run.
    pub output: Option<Captured>,
}

impl<'s, 'a> Reference<'s, 'a> {
    pub fn new(program: &'a Program<'a>, setup: Setup<'s>) -> Result<Self, Error> {
        sameness::require_unoptimized(program)?;
        Ok(Self { program, outline: Outline::of(program), setup, recording: None, keeps_visits: false })
    }

    fn record(&self, rounds_loosely: bool, handover: Option<Handover>) -> Result<Recording, Error> {
        let captured = Captured::new()?;
        let launch = Launch { is_perturbed: handover.is_some(), ..self.setup.launch(self.program, &captured)? };
        let mut recorder = Recorder::new(self.setup.budget, rounds_loosely, handover);
        recorder.keeps_visits = self.keeps_visits;
        let outcome = run::run(self.program, launch, self.setup.options, &mut recorder)?;
        let report = Report::of_run(outcome);
        let exit = report.program_exit();
        let (record, handover) = recorder.finish();
        let shortfalls = report.shortfalls.into_iter().map(|it| Shortfall::other(Obstacle::InReference(it))).collect();
        let build_without_variables = report.build_without_variables;
        Ok(Recording {
            record,
            handover: Some(handover),
            rounds_loosely,
            exit,
            captured,
            shortfalls,
            build_without_variables,
        })
    }

    /// Compares the two builds, and if they behave alike, gives the reference's values line by line.
    pub fn visits<'t>(&mut self, target: &'t Program<'t>, inputs: Inputs<'_>) -> Result<Visits<'_>, Error> {
        self.keeps_visits = true;
        if let Some(shortfall) = self.judge(target, inputs)?.report.shortfalls.into_iter().next() {
            return Err(Error::Incomparable(shortfall));
        }
        Ok(Visits(&self.recording.as_ref().expect("judging leaves a recording").record))
    }

    pub fn judge<'t>(&mut self, target: &'t Program<'t>, inputs: Inputs<'_>) -> Result<Comparison, Error> {
        if let Some(reason) = self.outline.difference(&Outline::of(target)) {
            return Err(Error::NotTheSame {
                target: target.path.clone(),
                reference: self.program.path.clone(),
                reason,
            });
        }
        let mut recording = match self.recording.take() {
            Some(recording) => recording,
            None => self.record(sameness::rounds_loosely(target, inputs.build_command), None)?,
        };
        let comparison = self.compare(&mut recording, target, inputs);
        self.recording = Some(recording);
        comparison
    }

    fn compare<'t>(
        &self,
        recording: &mut Recording,
        target: &'t Program<'t>,
        inputs: Inputs<'_>,
    ) -> Result<Comparison, Error> {
        if recording.exit.is_none() {
            return Ok(Comparison {
                report: Report { shortfalls: recording.shortfalls.clone(), ..Report::default() },
                output: None,
            });
        }
        let captured = Captured::new()?;
        let mut judge = Judge::new(&recording.record, inputs, self.setup.budget);
        let mut driver = Driver::new(inputs, Subjects::Locals);
        driver.add(Locations);
        driver.add(CallSites::Used);
        if self.setup.checks_initializers {
            driver.add(Initializers::of_subjects(inputs.sources));
        }
        driver.add(&mut judge);
        let mut report = driver.run(target, self.setup.launch(target, &captured)?, self.setup.options)?;
        let observed = judge.conclude(&mut report);
        let has_readings = report.counts.unchecked > 0;
        report.purpose =
            Purpose::Judge(if has_readings { Unjudged::ReferenceIsSilent } else { Unjudged::NoLocalsReached });
        if report.build_without_variables.is_none() {
            report.build_without_variables.clone_from(&recording.build_without_variables);
        }
        let mut difference = match (report.program_exit(), recording.exit) {
            (Some(own), Some(other)) if own != other => Some(format!("the target {own}, and the reference {other}")),
            (Some(_), _) => captured.difference(&recording.captured)?,
            (None, _) => None,
        };
        let is_in_doubt = !observed.alarms.all.is_empty() || stray_store(&recording.record, &observed).is_some();
        // Coming last, the second run also sees any clock that has moved on since the first.
        if let Some(handover) =
            recording.handover.take_if(|_| is_in_doubt && report.program_exit().is_some() && difference.is_none())
        {
            let second = self.record(recording.rounds_loosely, Some(handover))?;
            recording.record.weaken_by(&second.record);
            recording.shortfalls.extend(second.shortfalls);
        }
        difference = difference
            .or_else(|| stray_store(&recording.record, &observed).filter(|_| report.program_exit().is_some()));
        report.shortfalls.extend(difference.map(|how| Shortfall::other(Obstacle::BuildsDiverge(how))));
        report.shortfalls.extend(recording.shortfalls.iter().cloned());
        if report.shortfalls.iter().any(|reason| !matches!(reason, Shortfall::Damage(_))) {
            report.findings.clear();
            report.counts.unchecked += std::mem::take(&mut report.counts.checked);
        } else {
            conclude(&mut report, &recording.record, observed, inputs.region, self.setup.budget);
        }
        Ok(Comparison { report, output: Some(captured) })
    }
}

/// Stores to volatile variables are behaviour too, and many test programs have no other.
fn stray_store(record: &Record, observed: &Observed) -> Option<String> {
    let differs = |(name, own): &(&String, &record::Stores)| {
        !own.is_open && observed.volatiles.get(*name).is_some_and(|other| other.digest != own.digest)
    };
    let names = record.volatiles.iter().filter(differs).map(|(name, _)| name);
    let name = names.min().filter(|_| !record.has_diverged && !record.is_cut_short)?;
    Some(format!("they store different values to the volatile `{name}`"))
}

fn conclude(report: &mut Report, record: &Record, observed: Observed, region: &Region, budget: usize) {
    let (findings, withdrawn) = observed.alarms.into_findings(record);
    let withdrawn = withdrawn.min(report.counts.checked);
    report.counts.checked -= withdrawn;
    report.counts.unchecked += withdrawn;
    // Where the initializer is contradicted too, that finding names a cause.
    let subject = |finding: &Finding| (finding.place.function.clone(), finding.place.variable.clone());
    let known: Vec<_> = report.findings.iter().filter(|it| it.rule == rules::WRONG_VALUE).map(subject).collect();
    report.findings.retain(|finding| finding.rule != rules::UNCHECKED);
    report.findings.extend(findings.into_iter().filter(|finding| !known.contains(&subject(finding))));

    let dropped = record.leaves.iter().filter(|leaf| leaf.is_dropped).count();
    let megabytes = budget >> 20;
    if record.is_cut_short {
        report.shortfalls.push(Shortfall::other(Obstacle::OutOfMemory(megabytes)));
    } else if dropped > 0 {
        let message = format!(
            "the values of {dropped} of the variables did not fit into {megabytes} MB, so those were not judged; raise --memory"
        );
        report.findings.push(Finding::new(rules::UNCHECKED, message, Default::default()));
    }

    let is_wanted = |function: &Option<String>| {
        region.function.as_ref().is_none_or(|name| function.as_ref().is_some_and(|own| is_named(own, name)))
    };
    let lost = record
        .variables
        .iter()
        .filter(|(key, variable)| !observed.shown.contains(key) && is_wanted(&variable.place.function));
    let mut lost: Vec<_> = lost.map(|(_, variable)| variable).filter(|_| region.line.is_none()).collect();
    lost.sort_by_key(|it| (std::cmp::Reverse(it.stops), &it.place.file, it.place.line, &it.place.variable));
    report.findings.extend(lost.into_iter().map(|variable| {
        let message = format!(
            "`{}` has a value in the reference, and is never shown",
            variable.place.variable.as_deref().unwrap_or_default()
        );
        Finding { count: variable.stops, ..Finding::new(rules::LOST_VARIABLE, message, variable.place.clone()) }
    }));
}
