//! `diff`: judging an optimized build by what an unoptimized run shows to be possible. `docs/diff.md` gives the rules.
//!
//! `reference` records the history of each variable, and `target` follows the other build through those histories.

mod addresses;
mod callees;
mod history;
mod identity;
mod lost;
mod memory;
mod record;
mod reference;
mod runs;
mod sameness;
pub mod streams;
mod target;
mod values;
mod visits;
mod volatiles;

use std::path::PathBuf;

use rustc_hash::FxHashSet;

use crate::checks::call_sites::CallSites;
use crate::checks::initializers::Initializers;
use crate::checks::locations::Locations;
use crate::checks::steadiness::Steadiness;
use crate::checks::{self, Driver, Inputs, Search, Subjects};
use crate::program::Program;
use crate::program::function::{Routine, Scope};
use crate::report::{Finding, Gaps, Place, Purpose, Report, Shortfall, Unchecked, Unjudged, rules};
use crate::run::{self, Options};
use crate::tracee::{Exit, Launch, TwinTrees};

use runs::Recording;
use sameness::Outline;
use streams::Captured;
use target::{Judge, Observed, Traits};
pub use target::{WRONG_FRAME, WRONG_LINE, WRONG_RETURN_VALUE};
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
    BuildsDiverge(#[from] Divergence),
}

#[derive(Debug, thiserror::Error)]
enum Divergence {
    #[error("the target {target}, and the reference {reference}")]
    Exit { target: Exit, reference: Exit },
    #[error(transparent)]
    Output(streams::Difference),
    #[error("they store different values to the volatile `{0}`")]
    Volatile(String),
}

/// What all the runs of a comparison share.
#[derive(Clone)]
pub struct Setup<'s> {
    pub options: Options<'s>,
    /// Each run is started like this, but for its program and its output. If the world has a log, even the reference's
    /// first run is given that.
    pub launch: Launch,
    /// The most bytes that are kept of the reference's run.
    pub budget: usize,
    pub checks_initializers: bool,
}

/// An unoptimized build. It is run when the first target is judged, and its record serves all later ones.
pub struct Reference<'s, 'a> {
    program: &'a Program<'a>,
    outline: Outline,
    setup: Setup<'s>,
    recording: Option<Recording<'a>>,
    keeps_every_visit: bool,
    twin_trees: Option<TwinTrees>,
    /// Whether a build that is still to be judged may fuse or reorder floating-point operations.
    rounds_loosely: bool,
    counts_readings: bool,
}

/// The lines that some runs of a reference have come to.
#[derive(Default)]
pub struct LinesRun(FxHashSet<(identity::Key, u32)>);

impl LinesRun {
    pub fn has(&self, routine: &Routine<'_>, line: u32) -> bool {
        self.0.contains(&(identity::routine_key(routine), line))
    }
}

pub struct Comparison {
    pub report: Report,
    /// What the target wrote, if it was run.
    pub output: Option<Captured>,
}

impl<'s, 'a> Reference<'s, 'a> {
    pub fn new(program: &'a Program<'a>, twin_trees: Option<TwinTrees>, setup: Setup<'s>) -> Result<Self, Error> {
        sameness::require_unoptimized(program)?;
        Ok(Self {
            program,
            outline: Outline::of(program),
            setup,
            recording: None,
            keeps_every_visit: false,
            twin_trees,
            rounds_loosely: false,
            counts_readings: false,
        })
    }

    /// Says that an earlier build is to be judged first and then `target`, and that their readings are to be counted.
    pub fn count_readings_of<'t>(&mut self, target: &'t Program<'t>, build_command: &[String]) {
        self.counts_readings = true;
        self.rounds_loosely = sameness::rounds_loosely(target, build_command);
    }

    pub fn add_lines_run(&self, lines: &mut LinesRun) {
        let Some(Recording { record, .. }) = &self.recording else { return };
        for (key, routine) in &record.routine_ids {
            lines.0.extend(record.routines[*routine].unset.keys().map(|line| (*key, *line)));
        }
    }

    /// Compares the two builds, and if they behave alike, gives the reference's values line by line.
    pub fn visits<'t>(&mut self, target: &'t Program<'t>, inputs: Inputs<'_>) -> Result<Visits<'_>, Error> {
        self.keeps_every_visit = true;
        if let Some(shortfall) = self.judge(target, inputs)?.report.shortfalls.into_iter().next() {
            return Err(Error::Incomparable(shortfall));
        }
        Ok(Visits(&self.recording.as_ref().expect("judging leaves a recording").record))
    }

    pub fn judge<'t>(&mut self, target: &'t Program<'t>, inputs: Inputs<'_>) -> Result<Comparison, Error> {
        self.judge_twin(target, None, inputs)
    }

    /// The same for a build that lies in another tree than the one whose run is repeated.
    pub fn judge_twin<'t>(
        &mut self,
        target: &'t Program<'t>,
        twin_trees: Option<TwinTrees>,
        inputs: Inputs<'_>,
    ) -> Result<Comparison, Error> {
        let outline = Outline::of(target);
        if let Some(reason) = self.outline.difference(&outline) {
            return Err(Error::NotTheSame {
                target: target.path.clone(),
                reference: self.program.path.clone(),
                reason,
            });
        }
        let recording = match self.recording.take() {
            Some(recording) => recording,
            None => {
                let rounds_loosely = self.rounds_loosely || sameness::rounds_loosely(target, inputs.build_command);
                let setup = self.setup.in_tree(self.twin_trees.clone());
                Recording::make(self.program, &setup, rounds_loosely, self.keeps_every_visit)?
            }
        };
        let traits = Traits {
            rounds_loosely: recording.rounds_loosely,
            is_same_compiler: self.outline.has_gcc == outline.has_gcc,
            routines: &self.outline.routines,
            counts_readings: self.counts_readings,
        };
        compare(self.recording.insert(recording), traits, &self.setup.in_tree(twin_trees), target, inputs)
    }
}

fn compare<'t>(
    recording: &Recording<'_>,
    traits: Traits<'_>,
    setup: &Setup<'_>,
    target: &'t Program<'t>,
    inputs: Inputs<'_>,
) -> Result<Comparison, Error> {
    let in_reference =
        recording.shortfalls.iter().map(|shortfall| Shortfall::other(Obstacle::InReference(shortfall.clone())));
    if recording.behaviour.exit.is_none() {
        return Ok(Comparison {
            report: Report { shortfalls: in_reference.collect(), ..Report::default() },
            output: None,
        });
    }
    let output = Captured::new()?;
    let mut judge = Judge::new(&recording.record, inputs, traits);
    let mut driver = Driver::new(inputs, Subjects::Locals);
    driver.add_sampled(Locations);
    driver.add_sampled(CallSites);
    if setup.checks_initializers {
        driver.add(Initializers::new(Search::Subjects));
        // Where the reference cannot speak, the source still can.
        let is_distrusted = |scope: Scope<'_>| recording.record.is_distrusted(identity::routine_key(scope.routine()));
        driver.add_sampled(Steadiness::new(Search::Subjects).only_in(is_distrusted));
    }
    driver.add(&mut judge);
    let mut report = driver.run(target, setup.launch(target, &output, recording.world()), &setup.options)?;
    report.findings.retain(|finding| finding.rule != rules::UNCHECKED);
    let checked_by_source = report.counts.checked;
    let observed = judge.conclude(&mut report);
    // The readings that the source has judged are not told apart from the others, so they count only if they are all.
    if report.counts.checked == 0 {
        report.counts.checked = checked_by_source;
        report.counts.unchecked = report.counts.unchecked.saturating_sub(checked_by_source);
    }
    let has_readings = report.counts.unchecked > 0;
    report.purpose = Purpose::Judge(if has_readings { Unjudged::ReferenceIsSilent } else { Unjudged::NoLocalsReached });
    if report.build_without_variables.is_none() {
        report.build_without_variables.clone_from(&recording.build_without_variables);
    }
    if let Some(exit) = report.program_exit()
        && let Some(divergence) = first_divergence(recording, exit, &output, &observed)?
    {
        report.shortfalls.push(Shortfall::other(Obstacle::from(divergence)));
    }
    report.shortfalls.extend(in_reference);
    if report.shortfalls.iter().all(|shortfall| matches!(shortfall, Shortfall::Damage(_))) {
        add_notes(&mut report, recording, setup.budget);
        report.findings.extend(lost::findings(&recording.record, &observed, inputs));
        report.shown = lost::shown(&recording.record, &observed);
    } else {
        report.findings.clear();
        report.counts.unchecked += std::mem::take(&mut report.counts.checked);
        report.counts.stops = 0;
        report.gaps = Gaps::default();
        report.readings.clear();
    }
    Ok(Comparison { report, output: Some(output) })
}

/// What two runs of the reference do not share is no sign that the builds differ.
fn first_divergence(
    recording: &Recording<'_>,
    exit: Exit,
    output: &Captured,
    observed: &Observed,
) -> Result<Option<Divergence>, Error> {
    if let Some(reference) = recording.behaviour.exit.filter(|reference| *reference != exit)
        && recording.repeats_exit
    {
        return Ok(Some(Divergence::Exit { target: exit, reference }));
    }
    if recording.repeats_output
        && let Some(difference) = recording.behaviour.output_difference(output)?
    {
        return Ok(Some(Divergence::Output(difference)));
    }
    let differing = recording.record.volatiles.iter().filter(|(name, own)| {
        !own.may_vary && observed.volatiles.get(*name).is_some_and(|other| other.digest != own.digest)
    });
    Ok(differing.map(|(name, _)| name).min().map(|name| Divergence::Volatile(name.clone())))
}

fn add_notes(report: &mut Report, recording: &Recording<'_>, budget: usize) {
    let mut notes = Vec::new();
    if let Some(reason) = recording.unreplayable() {
        notes.push(format!(
            "the program {reason}, so it could not be replayed: it really ran several times, with all its effects"
        ));
    }
    if !recording.repeats_output {
        notes.push("the builds' output was not compared, since it differs between two runs of the reference".into());
    }
    if report.gaps.has(Unchecked::OverBudget) {
        notes.push(format!("the values of the busiest functions did not fit into {} MB, so those were judged only at first; raise --memory", budget >> 20));
    }
    report.findings.extend(notes.into_iter().map(|note| Finding::new(rules::UNCHECKED, note, Place::default())));
}
