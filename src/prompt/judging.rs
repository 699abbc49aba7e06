//! The commands that judge values. Each calls the job of `var`, `check`, `diff` or `salvage` on a replay of the run that
//! is on the screen, and a finding is met again in ours by its instruction and how often that has been reached.
//!
//! Only a run that has ended can be replayed. So the program first runs on to its end, and the prompt then comes back
//! to its step in a replay.

use super::{Next, Prompt, refuse, say};
use crate::error::Error;
use crate::expect::Expectation;
use crate::jobs::oracle::Oracle;
use crate::jobs::var::Selection;
use crate::jobs::{self, Settings, Workspace};
use crate::limits::Limits;
use crate::program::stops::Point;
use crate::query::Region;
use crate::render::counted;
use crate::render::salvage::range_text;
use crate::render::terminal::complain;
use crate::replay::Goal;
use crate::replay::moment::Live;
use crate::report::{Level, Report};
use crate::run::Options;
use crate::tracee::Output;
use crate::tracee::world::World;

fn complain_of_shortfalls(report: &Report) {
    for shortfall in &report.shortfalls {
        complain(&shortfall.to_string());
    }
}

/// A command that waits for the run's end, and where it was given.
pub(super) struct Postponed<'a> {
    pub line: String,
    /// This is `None` if the program had not been started.
    pub place: Option<Bookmark<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Bookmark<'a> {
    pub step: u64,
    pub point: Point<'a>,
    pub depth: usize,
}

impl Prompt<'_, '_> {
    /// Whether the program has still to end, or to start, before it can be judged.
    pub(super) fn needs_whole_run(&self) -> bool {
        match &self.world {
            None => true,
            Some(World::Recorded(log)) => log.unreplayable().is_none(),
            Some(_) => false,
        }
    }

    pub(super) fn finish_run_for(&mut self, line: &str, live: Live<'_>) -> Result<Next, Error> {
        let place = self.replay.point.map(|point| Bookmark { step: self.replay.history.now, point, depth: self.depth });
        self.postponed = Some(Postponed { line: line.into(), place });
        say("The program runs to its end first, so that this very run is judged.")?;
        Ok(if live.is_some() { Next::Resume } else { Next::Start(Goal::Continue) })
    }

    /// The workspace for a silent run with the program's present arguments and input.
    fn workspace(&self) -> Result<Workspace<'_>, Error> {
        let log = self.world.as_ref().and_then(World::log);
        if let Some(reason) = log.and_then(|log| log.unreplayable()) {
            say(format!("The program {reason}, so another run of it is judged, with all its effects."))?;
        }
        let limits = Limits { interrupt: Some(&self.interrupts.cancels), ..Limits::default() };
        let settings = Settings {
            run: Options { limits, ..self.settings.run },
            arguments: &self.arguments,
            input: self.open_program_input()?,
            output: Output::Discarded,
            world: log.map_or(World::Real, World::after),
            ..self.settings.clone()
        };
        Ok(Workspace::new(self.target, &settings))
    }

    fn judge_expectation(&self, (expectation, function): &(Expectation, Option<String>)) -> Result<Report, Error> {
        let mut selection = Selection::default();
        selection.request.region = Region::of_function(function.clone());
        selection.add(expectation.subject.clone(), [expectation.clone()]);
        Oracle::Given(&selection).judge(&self.workspace()?, self.programs[0], &selection.request.region)
    }

    /// The reference judges if there is one. The source does so only while the user has expected nothing.
    fn judge_whole_run(&self) -> Result<Vec<Report>, Error> {
        let (workspace, program) = (self.workspace()?, self.programs[0]);
        let mut reports = Vec::new();
        if let Some(build) = self.reference {
            let mut oracle = Oracle::Reference(Box::new(workspace.reference(build, program.loader)?));
            reports.push(oracle.judge(&workspace, program, &Region::default())?);
        } else if self.expectations.is_empty() {
            reports.push(Oracle::Source.judge(&workspace, program, &Region::default())?);
        }
        for expectation in &self.expectations {
            reports.push(self.judge_expectation(expectation)?);
        }
        Ok(reports)
    }

    pub(super) fn expect(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let expectation = Expectation::parse(rest)?;
        let mut function = None;
        if let Ok(level) = self.level(live)
            && expectation.subject.names().iter().any(|name| level.point.local(name).is_some())
        {
            function = Some(level.point.scope.routine().name.clone());
        }
        let added = (expectation, function);
        let report = self.judge_expectation(&added)?;
        self.expectations.push(added);
        self.is_judged = false;
        complain_of_shortfalls(&report);
        for finding in &report.findings {
            say(format!("{}: {}", finding.rule.name, finding.message))?;
        }
        say(format!("{} checked, {} unchecked", counted(report.counts.checked, "reading"), report.counts.unchecked))
    }

    pub(super) fn next_finding(&mut self, live: Live<'_>) -> Result<Next, Error> {
        if !self.is_judged {
            let reports = self.judge_whole_run()?;
            for report in &reports {
                complain_of_shortfalls(report);
            }
            let checked: u64 = reports.iter().map(|report| report.counts.checked).sum();
            let findings = reports.into_iter().flat_map(|report| report.findings);
            self.replay.findings =
                findings.filter(|finding| finding.level < Level::Note && finding.place.hit.is_some()).collect();
            match (self.replay.findings.len(), checked) {
                (0, 0) => return refuse("nothing could be judged; use `expect`, or start with --reference"),
                (0, _) => return say(format!("No value is wrong in {}.", counted(checked, "reading"))),
                (found, _) => say(format!("The whole run has {}.", counted(found, "finding")))?,
            };
            self.is_judged = true;
        }
        self.repeats = 0;
        if self.replay.point.is_none() {
            return Ok(Next::Start(Goal::Finding));
        } else if !self.replay.has_finding_ahead() {
            say("No finding first shows after this step, so this goes back to the first.")?;
            self.replay.history.seek(self.replay.history.first);
            self.replay.point = Some(self.replay.history.spot().point);
        }
        self.move_towards(Goal::Finding, true, live)
    }

    pub(super) fn salvage(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (level, (subject, _)) = (self.level(live)?, self.bind(rest, live)?);
        let expectations = self.expectations.iter().map(|(expectation, _)| expectation);
        let own: Vec<Expectation> = expectations.filter(|known| known.subject.text == subject.text).cloned().collect();
        let mut selection = Selection::default();
        selection.request.region = Region::of_function(Some(level.point.scope.routine().name.clone()));
        selection.add(subject, own);
        let (report, all) = jobs::salvage::suggest(&self.workspace()?, self.programs[0], self.reference, &selection)?;
        complain_of_shortfalls(&report);
        let address = level.point.address;
        let mut ranges = all.iter().flat_map(|salvaged| &salvaged.ranges);
        match ranges.find(|range| (range.low_pc..range.high_pc).contains(&address)) {
            Some(range) => say(range_text(range).trim_end()),
            None if report.counts.checked > 0 => {
                say(format!("Nothing about `{rest}` is known to need mending at {address}."))
            }
            None => {
                refuse(format!("the true values of `{rest}` are not known; use `expect`, or start with --reference"))
            }
        }
    }
}
