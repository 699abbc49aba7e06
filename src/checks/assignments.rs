//! Judging a variable by the statement that has just set it. The statement's value is computed before it runs, and
//! remembered, so it may read memory, and its operands may change. Only unoptimized code shows when a statement runs.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::evidence::evidence;
use super::initializers::rounds_floats;
use super::passages::{Passages, require_plain};
use super::{Check, Context, Error, Flow, GO_ON, Need, NewModule, NewSite};
use crate::addr::FileAddr;
use crate::eval::format::{Style, number_text};
use crate::eval::modules::Modules;
use crate::expr::Expr;
use crate::expr::bind::{Binder, Bound};
use crate::number::Number;
use crate::program::function::{Function, InstructionId};
use crate::program::stops::Point;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::query::reading::Reading;
use crate::report::{Finding, Key, Place, Witness, rules};
use crate::run::{Interest, PerCall, Step};

#[derive(Default)]
pub struct Assignments<'a> {
    plans: FxHashMap<InstructionId, AssignmentPlan<'a>>,
    pending: PerCall<Option<(Rc<Assignment<'a>>, Number)>>,
}

/// A line that holds one statement, which gives a local the value of an expression without effects.
struct Assignment<'a> {
    variable: &'a Variable<'a>,
    value: Bound<'a>,
    text: String,
    line: u32,
    /// The instruction that follows it.
    end: FileAddr,
    is_witnessed: Cell<bool>,
}

#[derive(Clone, Default)]
pub struct AssignmentPlan<'a> {
    /// The stop here, if it is the first after an assignment.
    after: Option<Point<'a>>,
    starts: Option<Rc<Assignment<'a>>>,
}

impl<'a> Assignments<'a> {
    fn assignment_at(
        stop: Point<'a>,
        end: FileAddr,
        modules: &Modules<'a>,
        passages: &mut Passages<'_>,
    ) -> Option<Assignment<'a>> {
        let passage = passages.at(stop.line, stop.scope).ok()?;
        let statement = passages.reader.assignment(&passage)?;
        let local = |(name, line): &(String, u32)| {
            let is_meant =
                |local: &&Variable<'a>| local.name == *name && local.declared_at.is_some_and(|at| at.line == *line);
            stop.locals().find(is_meant)
        };
        let variable = local(&statement.target)?;
        require_plain(variable, passage.language).ok()?;
        let pinned: Vec<_> = statement.operands.iter().map(local).collect::<Option<_>>()?;
        let binder = Binder { pinned: &pinned, ..Binder::new(stop, modules) };
        let value = binder.expr_as(&Expr::parse(&statement.value).ok()?, variable.ty().scalar).ok()?;
        let value = binder.convert(value, variable.ty()).ok()?;
        let is_unsure = |node: &Bound<'a>| {
            // In C++ the operators and conversions of a class are calls.
            let may_be_overloaded = passage.language == Language::Cpp && node.ty.scalar.is_none();
            node.ty.can_change_unseen() || rounds_floats(node) || may_be_overloaded
        };
        let names_others = value.variables().iter().any(|(own, _)| !pinned.iter().any(|it| std::ptr::eq(*it, *own)));
        if names_others || value.nodes().into_iter().any(is_unsure) {
            return None;
        }
        Some(Assignment {
            variable,
            value,
            text: statement.value,
            line: passage.line,
            end,
            is_witnessed: Cell::new(false),
        })
    }

    /// Watches each assignment whose code is in one piece, at its start and at the stop that follows it.
    fn watch_function(
        &mut self,
        function: &'a Function<'a>,
        module: &mut NewModule<'_, 'a>,
        context: &mut Context<'_, 'a>,
    ) {
        let flow = context.passages.flow(function);
        let mut pieces: Vec<Point<'a>> = flow.nodes().map(|node| function.point_at(flow.address(node))).collect();
        let line_of = |point: &Point<'a>| point.line.map_or(0, |at| at.line);
        pieces.retain(|point| line_of(point) != 0);
        pieces.dedup_by_key(|point| line_of(point));
        let mut counts: FxHashMap<u32, usize> = FxHashMap::default();
        for piece in &pieces {
            *counts.entry(line_of(piece)).or_default() += 1;
        }
        for pair in pieces.windows(2) {
            let (start, after) = (pair[0], pair[1]);
            let is_alone = counts[&line_of(&start)] == 1 && start.address >= function.prologue_end();
            if !is_alone
                || !context.inputs.region.has_routine(start.scope)
                || start.scope.routine_scope() != function.root()
            {
                continue;
            }
            let Some(assignment) = Self::assignment_at(start, after.address, module.modules, &mut context.passages)
            else {
                continue;
            };
            // The statement's code must lead nowhere but to the next line's.
            let inside = |node| (start.address..after.address).contains(&flow.address(node));
            let mut exits = flow.nodes().filter(|node| inside(*node)).flat_map(|node| flow.successors(node));
            let is_straight = exits.all(|next| inside(next) || flow.address(next) == after.address);
            let is_in_scope = after.scope.declaring(assignment.variable).is_some();
            if is_straight && is_in_scope && context.is_open_to_judge(assignment.variable) {
                self.plan_at(start, module.interest).starts = Some(Rc::new(assignment));
                self.plan_at(after, module.interest).after = Some(after);
            }
        }
    }

    fn plan_at(&mut self, point: Point<'a>, interest: &mut Interest<'a>) -> &mut AssignmentPlan<'a> {
        interest.instruction(point.function(), point.address);
        self.plans.entry(point.instruction_id()).or_default()
    }

    fn judge(&mut self, step: &Step<'_, 'a>, point: Point<'a>, context: &mut Context<'_, 'a>) {
        let pending = self.pending.of(step).take().filter(|(assignment, _)| assignment.end == point.address);
        let Some((assignment, expected)) = pending else { return };
        let Assignment { variable, text, line, .. } = &*assignment;
        let (frame, bound) = (&step.frame, Bound::variable(variable));
        let Some(actual) = Reading::of(frame, || bound.number(frame)).value() else { return };
        context.collector.counts.checked += 1;
        if !assignment.is_witnessed.replace(true) {
            context.collector.witnesses.add(&variable.name, Witness::Assignment);
        }
        if actual.same_as(expected) || step.process_is_gone() {
            return;
        }
        let sources = context.inputs.sources;
        context.source_faults.meet(rules::WRONG_VALUE, Key::of_variable(variable), || {
            let [actual, expected] = [actual, expected].map(|value| number_text(variable.ty(), value, Style::Machine));
            let name = &variable.name;
            let message =
                format!("`{name}` reads {actual}, but line {line} has just set it to `{text}`, which was {expected}");
            let evidence = evidence(frame, &bound, &[]).with_values(expected, actual);
            Finding::new(rules::WRONG_VALUE, message, Place::in_run(step, point, sources).of_variable(name))
                .with(evidence)
        });
    }
}

impl<'a> Check<'a> for Assignments<'a> {
    type Plan = AssignmentPlan<'a>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        for function in context.functions_to_judge(module.program) {
            if !function.is_optimized() && function.root().routine().language != Language::Rust {
                self.watch_function(function, module, context);
            }
        }
        Ok(())
    }

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        Ok(self.plans.get(&new.site.point.instruction_id()).cloned())
    }

    fn observe(&mut self, step: &Step<'_, 'a>, plan: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        if let Some(point) = plan.after {
            self.judge(step, point, context);
        }
        // Another thread could write between this reading and the program's own.
        if let Some(assignment) = &plan.starts
            && step.call.serial != 0
            && !step.has_other_threads()
        {
            let (frame, value) = (&step.frame, &assignment.value);
            let expected = Reading::of(frame, || value.number(frame)).value();
            if let Some(expected) = expected
                && !value.overflows(frame)
            {
                *self.pending.of(step) = Some((assignment.clone(), expected));
            }
        }
        GO_ON
    }

    /// Unoptimized code has one place for a variable, so later hits would tell nothing new.
    fn later_need(&self, _: &Self::Plan) -> Need {
        Need::Nothing
    }
}
