//! Running a Dexter test with no debugger. Its demands are on the sequence of lldb's stops, and not on single lines, so
//! those stops are picked out of the run, and what they show is tallied.

mod lldb;
mod route;
mod scoring;
mod stepping;
mod tally;

use std::path::Path;

use rustc_hash::FxHashMap;

use super::BySite;
use super::watchlist::{CodeKey, code_key};
use crate::error::Error;
use crate::eval::modules::Modules;
use crate::eval::stack::Level;
use crate::expect::dexter::{Demand, Route, Test};
use crate::finding::{Finding, Measure, Place, Report, TestResult, Verdict};
use crate::program::Program;
use crate::program::function::Scope;
use crate::program::stops::Point;
use crate::run::{self, Interest, Observer, Options, Step};
use crate::source::Sources;
use crate::tracee::{Exit, Launch};
use lldb::Stop;
use route::{Guide, Mark};
use stepping::{Motion, Stepper};
use tally::{Addresses, Tally};

/// Of a range that is open at its end.
const MAX_LINES: usize = 1 << 20;
const MAX_FRAMES: usize = 1000;

struct Tour<'t, 'a> {
    test: &'t Test,
    sources: &'t Sources,
    guide: Guide<'t>,
    stepper: Stepper<'a>,
    marks: FxHashMap<CodeKey, (Point<'a>, Vec<Mark>)>,
    by_site: BySite<Option<(Point<'a>, Vec<Mark>)>>,
    tallies: Vec<Tally>,
    addresses: Addresses,
    /// The step at which the test ended the run.
    ended_at: Option<u64>,
}

pub fn run<'a>(
    program: &'a Program<'a>,
    mut launch: Launch,
    options: &Options<'_>,
    sources: &Sources,
    test: &Test,
) -> Result<Report, Error> {
    let is_script = matches!(test.route, Route::Script(_));
    launch.arguments = test.arguments.as_ref().map_or(launch.arguments, |words| words.iter().map(Into::into).collect());
    let mut tour = Tour {
        test,
        sources,
        guide: Guide::new(test, Path::new(test.file.file_name().unwrap_or_default())),
        stepper: Stepper::default(),
        marks: FxHashMap::default(),
        by_site: BySite::default(),
        tallies: test.checks.iter().map(|_| Tally::default()).collect(),
        addresses: Addresses::default(),
        ended_at: None,
    };
    tour.addresses.are_bound_by_use = is_script;
    let mut report = match (run::run(program, launch, options, &mut tour), tour.ended_at) {
        (_, Some(steps)) => Report { steps, program_exit: Some(Exit::Signal(libc::SIGKILL)), ..Report::default() },
        (outcome, None) => Report::of_run(&outcome?, options),
    };
    let file = test.file.display().to_string();
    report.measure = Some(match is_script {
        true => Measure::Metrics(file.clone(), scoring::metrics(&test.checks, &tour.tallies)),
        false => Measure::Score(file.clone(), scoring::score(&test.checks, &tour.tallies)),
    });
    for (check, tally) in test.checks.iter().zip(tour.tallies) {
        let whole = scoring::shortcoming(check, &tally, is_script).filter(|_| report.program_exit.is_some()).map(
            |(rule, what)| {
                let place = Place { file: Some(file.clone()), line: Some(check.line), ..Place::default() };
                let mut finding = Finding::new(rule, format!("`{}` {what}", check.text), place);
                finding.evidence.expectation = Some(check.text.clone());
                finding
            },
        );
        let (first, missing) = (report.findings.len(), tally.not_evaluable + tally.optimized_out + tally.irretrievable);
        let compared = if matches!(check.demand, Demand::Watch { .. }) { tally.right + tally.wrong } else { 1 };
        (report.checked, report.unchecked) = (report.checked + compared, report.unchecked + missing);
        report.findings.extend(tally.findings.into_iter().chain(whole));
        let findings: Vec<usize> = (first..report.findings.len()).collect();
        let result = match report.program_exit {
            _ if !findings.is_empty() => Verdict::Fail,
            Some(_) => Verdict::Pass,
            None => Verdict::Unsupported,
        };
        report.tests.push(TestResult {
            file: file.clone(),
            line: check.line,
            result,
            expectation: check.text.clone(),
            findings,
        });
    }
    Ok(report)
}

impl<'a> Tour<'_, 'a> {
    fn mark(&mut self, point: Point<'a>, mark: Mark) {
        // With several breakpoints at one address, lldb shows the innermost frame that any of them is for.
        let here = point.function().point_at(point.address);
        let frame =
            here.frames().find(|frame| frame.scope.routine_scope() == point.scope.routine_scope()).unwrap_or(here);
        self.marks.entry(code_key(point.function(), point.address)).or_insert((frame, Vec::new())).1.push(mark);
    }

    /// As in lldb, a line without code stands for the next that has some, within a function.
    fn mark_lines(
        &mut self,
        program: &'a Program<'a>,
        file: &Path,
        lines: impl Iterator<Item = u32>,
        mark: impl Fn(u32) -> Mark,
    ) {
        let statements = program.statements_of(file);
        for (line, moved) in lines.map_while(|line| Some((line, statements.first_line_from(line)?))).take(MAX_LINES) {
            let has_begun = |point: &Point<'a>| {
                moved == line || point.scope.routine().declared_at.is_none_or(|at| at.line <= line + 1)
            };
            statements.breakpoints(moved).into_iter().filter(has_begun).for_each(|point| self.mark(point, mark(line)));
        }
    }

    #[cold]
    fn stop(&mut self, step: &Step<'_, 'a>, point: Point<'a>, marks: &[Mark]) -> Result<(), Error> {
        let innermost = Level::innermost(point, step.site.code);
        let levels = innermost.outwards(&step.frame).take(MAX_FRAMES).collect();
        let stop = Stop { step, levels };
        let Some((checks, motion)) = self.guide.at(&stop, marks) else { return Ok(()) };
        for (check, depth) in checks {
            self.tallies[check].take_in(&self.test.checks[check], &stop, depth, &mut self.addresses, self.sources);
        }
        if motion == Motion::End {
            self.ended_at = Some(step.number);
            return Err(Error::Interrupted);
        }
        self.stepper.set_out(motion, point, step.call);
        self.stepper.enters(step.site.point).map_or(Ok(()), |inner| self.stop(step, inner, &[]))
    }
}

impl<'a> Observer<'a> for Tour<'_, 'a> {
    fn watch(&mut self, program: &'a Program<'a>, _: &Modules<'a>, interest: &mut Interest<'a>) -> Result<(), Error> {
        program.functions().into_iter().for_each(|function| interest.function(function));
        let (test, own) = (self.test, self.guide.file);
        let Route::Script(nodes) = &test.route else {
            self.mark_lines(program, own, 1.., Mark::Line);
            return Ok(());
        };
        for (number, node) in nodes.iter().enumerate().filter(|(_, node)| node.is_where) {
            let routines = node.function.iter().flat_map(|name| program.routines_named(name));
            routines.filter_map(Scope::first_statement).for_each(|point| self.mark(point, Mark::Node(number)));
            self.mark_lines(
                program,
                node.file.as_deref().unwrap_or(own),
                node.lines.clone().into_iter().flatten(),
                |_| Mark::Node(number),
            );
        }
        Ok(())
    }

    fn forget_sites(&mut self) {
        self.by_site = BySite::default();
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        let site = step.site;
        if self.by_site.get(site.id).is_none() {
            self.by_site.insert(site.id, self.marks.get(&code_key(site.code.function, site.code.address)).cloned());
        }
        let hit = self
            .by_site
            .get(site.id)
            .and_then(Option::as_ref)
            .filter(|(_, marks)| marks.iter().any(|mark| self.guide.is_set(mark)));
        let stop = hit.cloned().or_else(|| Some((self.stepper.arrives(step)?, Vec::new())));
        stop.map_or(Ok(()), |(point, marks)| self.stop(step, point, &marks))
    }
}
