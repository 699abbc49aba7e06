//! The commands that judge values. Each calls the analysis of `var`, `check`, `diff` or `salvage` on a run of its own,
//! and a finding is met again in ours by its instruction and how often that has been reached.

use super::{Next, Prompt, refuse, say};
use crate::analysis::check::{Settings, whole_program};
use crate::analysis::diff::streams::Input;
use crate::analysis::diff::{Reference, Setup};
use crate::analysis::replay::Goal;
use crate::analysis::replay::moment::Live;
use crate::analysis::watchlist::{Region, Request};
use crate::analysis::{salvage, var};
use crate::cli::complain;
use crate::error::Error;
use crate::expect::Expectation;
use crate::expr::Expr;
use crate::finding::{Level, Report};
use crate::render::{counted, salvage::range_text};
use crate::run::Options;
use crate::tracee::{Launch, Output};

impl<'s, 'a> Prompt<'s, 'a> {
    fn judging(&self) -> (Settings<'s>, Options<'s>) {
        let (engine, libraries) = (self.settings.engine, &self.settings.library[..]);
        let options = Options { engine, libraries, interrupt: Some(&self.interrupts.cancels), ..Options::default() };
        (Settings::new(self.sources, &self.target.command, true), options)
    }

    fn silent_launch(&self) -> Result<Launch, Error> {
        Ok(Launch { input: Some(self.open_program_input()?), output: Output::Discarded, ..self.launch()? })
    }

    fn with_reference<T>(&self, work: impl FnOnce(Option<Reference<'_, 'a>>) -> Result<T, Error>) -> Result<T, Error> {
        let (options, input) = (&self.judging().1, &Input::Seekable(self.open_program_input()?, 0));
        let budget = self.settings.comparing.budget();
        let setup = Setup { options, arguments: &self.arguments, input, name: &self.target.program, budget };
        work(
            self.reference
                .map(|plain| Reference::new(self.programs[0].loader.open(&plain.program)?, setup))
                .transpose()?,
        )
    }

    fn judge(&self, (expectation, function): &(Expectation, Option<String>)) -> Result<Report, Error> {
        let (settings, options) = self.judging();
        let region = Region { function: function.clone(), line: None };
        let request = &Request { subjects: vec![expectation.subject.clone()], region, location: None };
        let job = var::Job {
            request,
            expectations: vec![vec![expectation.clone()]],
            settings,
            every_step: false,
            sink: None,
        };
        var::run(self.programs[0], self.silent_launch()?, &options, job)
    }

    pub(super) fn expect(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let expectation = Expectation::parse(rest)?;
        let is_local = |level: &crate::eval::stack::Level<'a>| {
            expectation.subject.names().iter().any(|name| level.point.local(name).is_some())
        };
        let function = self.level(live).ok().filter(is_local).map(|level| level.point.scope.routine().name.clone());
        let added = (expectation, function);
        let report = self.judge(&added)?;
        self.expectations.push(added);
        self.is_judged = false;
        report.shortfalls.iter().for_each(|reason| complain(reason));
        report
            .findings
            .iter()
            .try_for_each(|finding| say(format!("{}: {}", finding.rule.id(), finding.message)).map(drop))?;
        say(format!("{} checked, {} unchecked", counted(report.checked, "reading"), report.unchecked))
    }

    pub(super) fn next_finding(&mut self, live: Live<'_>) -> Result<Next, Error> {
        if !self.is_judged {
            let ((settings, options), everywhere) = (self.judging(), Region::default());
            let whole = self.with_reference(|reference| match reference {
                Some(mut reference) => Ok(Some(reference.judge(self.programs[0], settings, &everywhere)?.report)),
                None if !self.expectations.is_empty() => Ok(None),
                None => Ok(Some(
                    whole_program::run(self.programs[0], self.silent_launch()?, &options, settings, &everywhere, &[])?
                        .0,
                )),
            })?;
            let expected = self.expectations.iter().map(|expectation| self.judge(expectation));
            let reports = whole.into_iter().map(Ok).chain(expected).collect::<Result<Vec<_>, _>>()?;
            reports.iter().flat_map(|report| &report.shortfalls).for_each(|reason| complain(reason));
            let checked: u64 = reports.iter().map(|report| report.checked).sum();
            let findings = reports.into_iter().flat_map(|report| report.findings);
            self.replay.findings = findings.filter(|it| it.level < Level::Note && it.place.hit.is_some()).collect();
            match (self.replay.findings.len(), checked) {
                (0, 0) => return refuse("nothing could be judged; use `expect`, or start with --reference"),
                (0, _) => return say(format!("No value is wrong in {}.", counted(checked, "reading"))),
                (found, _) => say(format!("The whole run has {}.", counted(found, "finding")))?,
            };
            self.is_judged = true;
        }
        self.repeats = 0;
        if self.replay.point.is_none() {
            Ok(Next::Start(Goal::Finding))
        } else {
            self.set_out(Goal::Finding, true, live)
        }
    }

    pub(super) fn salvage(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let ((subject, level, _), (settings, options)): ((Expr, _, _), _) = (self.bind(rest, live)?, self.judging());
        let own =
            self.expectations.iter().map(|(expectation, _)| expectation).filter(|it| it.subject.text == subject.text);
        let expectations = vec![own.cloned().collect()];
        let region = Region { function: Some(level.point.scope.routine().name.clone()), line: None };
        let request = &Request { subjects: vec![subject], region, location: None };
        let (report, all) = self.with_reference(|mut reference| {
            let reference =
                reference.as_mut().map(|it| it.visits(self.programs[0], settings, &request.region)).transpose()?;
            salvage::run(
                self.programs[0],
                self.silent_launch()?,
                &options,
                salvage::Job { request, expectations, settings, reference },
            )
        })?;
        report.shortfalls.iter().for_each(|reason| complain(reason));
        let mut ranges = all.iter().flat_map(|salvaged| &salvaged.ranges);
        match ranges.find(|range| (range.low_pc..range.high_pc).contains(&level.point.address)) {
            Some(range) => say(range_text(range).trim_end()),
            None if report.checked > 0 => {
                say(format!("Nothing about `{rest}` is known to need mending at {}.", level.point.address))
            }
            None => {
                refuse(format!("the true values of `{rest}` are not known; use `expect`, or start with --reference"))
            }
        }
    }
}
