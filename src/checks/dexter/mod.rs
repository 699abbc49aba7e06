//! Running a Dexter test with no debugger. Its demands are on the sequence of lldb's stops, and not on single lines, so
//! those stops are picked out of the run, and what they show is counted.

mod judge;
mod lldb;
mod matching;
mod route;
mod scoring;
mod sightings;
mod stepping;
mod survey;
mod wording;

use std::ops::ControlFlow;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::{Check, Context, Error, Flow, GO_ON, NewModule, NewSite};
use crate::eval::stack::StackFrame;
use crate::expect::dexter::{Route, Test};
use crate::program::Program;
use crate::program::function::{InstructionId, Scope};
use crate::program::stops::Point;
use crate::report::{Collector, Level, Rule};
use crate::run::{Ending, Step};
pub use judge::Judge;
use lldb::LldbStop;
use route::{Guide, Mark};
use stepping::{Motion, Stepper};
pub use survey::Survey;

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

/// What is done at each stop of a test.
pub trait Visitor {
    /// `checks` has the checks that apply, each with the depth of its frame.
    fn visit<'a>(
        &mut self,
        test: &Test,
        stop: &LldbStop<'_, 'a>,
        checks: &[(usize, usize)],
        context: &mut Context<'_, 'a>,
    ) -> Result<(), Error>;

    fn finish(&mut self, _test: &Test, _is_complete: bool, _collector: &mut Collector) {}
}

/// Takes a visitor along a test's route.
pub struct Walk<'t, 'a, V> {
    test: &'t Test,
    guide: Guide<'t>,
    stepper: Stepper<'a>,
    breakpoints: FxHashMap<InstructionId, Breakpoints<'a>>,
    visitor: V,
    has_begun: bool,
    is_over: bool,
}

impl<'t, 'a, V: Visitor> Walk<'t, 'a, V> {
    pub fn new(test: &'t Test, visitor: V) -> Self {
        Self {
            test,
            guide: Guide::new(test, Path::new(test.file.file_name().unwrap_or_default())),
            stepper: Stepper::default(),
            breakpoints: FxHashMap::default(),
            visitor,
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
        self.visitor.visit(self.test, &stop, &checks, context)?;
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

impl<'a, V: Visitor> Check<'a> for Walk<'_, 'a, V> {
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
        self.visitor.finish(self.test, self.is_over || ending.is_complete(), &mut context.collector);
    }
}
