//! Running a Dexter test with no debugger. Its demands are on the sequence of lldb's stops, and not on single lines, so
//! those stops are picked out of the run, and what they show is counted.

mod lldb;
mod route;
mod scoring;
mod sightings;
mod stepping;

use std::ops::ControlFlow;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::{Check, Context, Error, Flow, GO_ON, NewModule, NewSite};
use crate::eval::stack::StackFrame;
use crate::expect::dexter::{Demand, Route, Test};
use crate::program::Program;
use crate::program::function::{InstructionId, Scope};
use crate::program::stops::Point;
use crate::report::{Collector, DexterResult, Evidence, Finding, Level, Place, Rule, TestResult, Verdict};
use crate::run::{Ending, Step};
use lldb::LldbStop;
use route::{Guide, Mark};
use sightings::{Addresses, Sightings};
use stepping::{Motion, Stepper};

pub const WRONG_STEPS: Rule = Rule {
    name: "wrong-steps",
    level: Level::Error,
    summary: "The stops, or the values at them, are not in the order that a Dexter test expects",
    explanation: "\
        A Dexter test expects lines to be visited, or values to come, in some order, or a line never to be stopped \
        on, or some stack to be seen, and the stops that lldb would make say otherwise.",
};

/// A range of lines that is open at its end stops after this many.
const MAX_LINES: usize = 1 << 20;
const MAX_FRAMES: usize = 1000;

/// The breakpoints that could be set at one instruction, and the frame that lldb would show for them.
#[derive(Clone)]
pub struct Breakpoints<'a> {
    frame: Point<'a>,
    marks: Vec<Mark>,
}

pub struct DexterTest<'t, 'a> {
    test: &'t Test,
    guide: Guide<'t>,
    stepper: Stepper<'a>,
    breakpoints: FxHashMap<InstructionId, Breakpoints<'a>>,
    /// There is one for each of the test's checks.
    sightings: Vec<Sightings>,
    addresses: Addresses,
    has_begun: bool,
    is_over: bool,
}

impl<'t, 'a> DexterTest<'t, 'a> {
    pub fn new(test: &'t Test) -> Self {
        Self {
            test,
            guide: Guide::new(test, Path::new(test.file.file_name().unwrap_or_default())),
            stepper: Stepper::default(),
            breakpoints: FxHashMap::default(),
            sightings: test.checks.iter().map(|_| Sightings::default()).collect(),
            addresses: Addresses::new(matches!(test.route, Route::Script(_))),
            has_begun: false,
            is_over: false,
        }
    }

    fn mark(&mut self, point: Point<'a>, mark: Mark) {
        // With several breakpoints at one address, lldb shows the innermost frame that any of them is for.
        let here = point.function().point_at(point.address);
        let frame =
            here.frames().find(|frame| frame.scope.routine_scope() == point.scope.routine_scope()).unwrap_or(here);
        self.breakpoints
            .entry(point.instruction_id())
            .or_insert(Breakpoints { frame, marks: Vec::new() })
            .marks
            .push(mark);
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
        for line in lines.take(MAX_LINES) {
            let Some(moved) = statements.first_line_from(line) else { break };
            for point in statements.breakpoints(moved) {
                if moved == line || point.scope.routine().declared_at.is_none_or(|at| at.line <= line + 1) {
                    self.mark(point, mark(line));
                }
            }
        }
    }

    #[cold]
    fn stop(&mut self, step: &Step<'_, 'a>, point: Point<'a>, marks: &[Mark], context: &mut Context<'_, 'a>) -> Flow {
        let levels = StackFrame::innermost(point, step.site.code).outwards(&step.frame).take(MAX_FRAMES).collect();
        let stop = LldbStop { step, levels };
        let Some((checks, motion)) = self.guide.at(&stop, marks) else { return GO_ON };
        for (check, depth) in checks {
            self.sightings[check].add_stop(&self.test.checks[check], &stop, depth, &mut self.addresses, context);
        }
        if motion == Motion::End {
            self.is_over = true;
            context.open_tests -= 1;
            return if context.open_tests == 0 { Ok(ControlFlow::Break(())) } else { GO_ON };
        }
        self.stepper.start(motion, point, step.call);
        match self.stepper.enters(step.site.point) {
            Some(inlined) => self.stop(step, inlined, &[], context),
            None => GO_ON,
        }
    }
}

impl<'a> Check<'a> for DexterTest<'_, 'a> {
    /// Stepping can end at any instruction, so every site has a plan.
    type Plan = Option<Breakpoints<'a>>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        if !self.has_begun {
            self.has_begun = true;
            context.open_tests += 1;
        }
        let (program, own_file) = (module.program, self.guide.file);
        module.interest.program(program);
        let Route::Script(nodes) = &self.test.route else {
            self.mark_lines(program, own_file, 1.., Mark::Line);
            return Ok(());
        };
        for (id, node) in nodes.iter().filter(|(_, node)| node.is_where) {
            let routines = node.function.iter().flat_map(|name| program.routines_named(name));
            for point in routines.filter_map(Scope::first_statement) {
                self.mark(point, Mark::Node(id));
            }
            if let Some(lines) = node.lines.clone() {
                self.mark_lines(program, node.file.as_deref().unwrap_or(own_file), lines, |_| Mark::Node(id));
            }
        }
        Ok(())
    }

    fn plan(&mut self, site: &mut NewSite<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        Ok(Some(self.breakpoints.get(&site.site.point.instruction_id()).cloned()))
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>, plan: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        if self.is_over {
            GO_ON
        } else if let Some(here) = plan.as_ref().filter(|here| here.marks.iter().any(|mark| self.guide.is_set(mark))) {
            self.stop(step, here.frame, &here.marks, context)
        } else if let Some(point) = self.stepper.arrives(step) {
            self.stop(step, point, &[], context)
        } else {
            GO_ON
        }
    }

    fn finish(&mut self, ending: Ending, context: &mut Context<'_, 'a>) {
        let (checks, collector) = (&self.test.checks, &mut context.collector);
        let file = self.test.file.display().to_string();
        let is_script = matches!(self.test.route, Route::Script(_));
        let is_complete = self.is_over || ending.is_complete();
        collector.dexter_results.push(if is_script {
            DexterResult::Metrics { file: file.clone(), metrics: scoring::metrics(checks, &self.sightings) }
        } else {
            DexterResult::Score { file: file.clone(), score: scoring::score(checks, &self.sightings) }
        });
        for (check, sightings) in checks.iter().zip(&self.sightings) {
            let mut findings = sightings.findings.clone();
            if is_complete && let Some((rule, what)) = scoring::shortcoming(check, sightings, is_script) {
                let place = Place { file: Some(file.clone()), line: Some(check.line), ..Place::default() };
                let evidence = Evidence { expectation: Some(check.text.clone()), ..Evidence::default() };
                findings
                    .push(collector.push(Finding::new(rule, format!("`{}` {what}", check.text), place).with(evidence)));
            }
            let is_watch = matches!(check.demand, Demand::Watch { .. });
            collector.counts.checked += if is_watch { sightings.right + sightings.wrong } else { 1 };
            collector.counts.unchecked += sightings.not_evaluable + sightings.optimized_out + sightings.irretrievable;
            let result = match (findings.is_empty(), is_complete) {
                (false, _) => Verdict::Fail,
                (true, true) => Verdict::Pass,
                (true, false) => Verdict::Unsupported,
            };
            let (expectation, findings) = (check.text.clone(), Collector::indexes(&findings));
            collector.tests.push(TestResult { file: file.clone(), line: check.line, result, expectation, findings });
        }
    }
}
