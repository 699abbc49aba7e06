//! Judging a variable by how the source lets it change. One that is never assigned again reads the same all its life,
//! a parameter reads what the caller passed, and a counter never runs backwards.

mod lives;
mod rounds;

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use lives::{Life, Lives, Steady};

use super::evidence::evidence;
use super::{Check, Context, Error, Flow, GO_ON, Need, NewModule, NewSite, Search};
use crate::eval::format::{Style, number_text};
use crate::eval::readable::readable;
use crate::eval::shortcut::Shortcut;
use crate::expr::bind::Bound;
use crate::number::{Number, little_endian};
use crate::program::die::DieId;
use crate::program::function::{Function, InstructionId, Scope};
use crate::program::ops::Expression;
use crate::program::stops::Point;
use crate::program::types::Shape;
use crate::query::reading::{Reading, excuse};
use crate::query::{SLACK, Subject};
use crate::report::{Finding, Key, Place, Witness, rules};
use crate::run::{Interest, PerCall, Step};
use crate::source::Sources;
use crate::source::declaration::Trend;
use crate::x86::Reg;

/// A coroutine's state is passed in the first of these, or in the second if its result is returned in memory.
const COROUTINE: [Reg; 2] = [Reg::RDI, Reg::RSI];

pub struct Steadiness<'s, 'a> {
    search: Search,
    is_wanted: Box<dyn Fn(Scope<'a>) -> bool + 's>,
    lives: Lives<'a>,
    watched: FxHashSet<DieId>,
    /// The variables whose lives start again at an instruction.
    restarts: FxHashMap<InstructionId, Vec<Restart>>,
    /// The variables of which a life may now start unseen.
    spent: FxHashSet<DieId>,
    in_calls: PerCall<FxHashMap<DieId, Sighting<'a>>>,
    /// The latest life of each variable of a coroutine, with the registers that tell which coroutine has it.
    in_coroutines: FxHashMap<DieId, (Vec<Option<u128>>, Option<Sighting<'a>>)>,
}

/// The first reading of a life, or for a counter the furthest.
#[derive(Clone, Copy)]
struct Sighting<'a> {
    /// Which of the variable's loops it was made in.
    part: usize,
    /// The line of the latest reading since.
    last_line: u32,
    value: Number,
    point: Point<'a>,
    expression: &'a Expression<'a>,
}

#[derive(Clone, Copy)]
struct Restart {
    variable: DieId,
    outlives_call: bool,
}

pub struct SteadyPlan<'a> {
    is_optimized: bool,
    restarted: Vec<Restart>,
    probes: Vec<Probe<'a>>,
}

struct Probe<'a> {
    steady: Rc<Steady<'a>>,
    bound: Bound<'a>,
    point: Point<'a>,
    expression: &'a Expression<'a>,
    shortcut: Option<Shortcut>,
    part: usize,
    trend: Trend,
    is_witnessed: Cell<bool>,
}

impl<'a> Probe<'a> {
    #[inline]
    fn read(&self, step: &Step<'_, 'a>) -> Option<Number> {
        if let (Some(shortcut), Some(kind)) = (self.shortcut, self.bound.ty.scalar) {
            return Some(Number::new(kind, shortcut.read(step.machine(), kind.bits().div_ceil(8) as usize)?));
        }
        let frame = &step.frame.at_view(self.point.view);
        Reading::of(frame, || self.bound.number(frame)).without_recovered().value()
    }

    /// How many of its steps a counter has gone from one value to another, the way that the source lets it go.
    fn progress(&self, from: Number, to: Number) -> i128 {
        let ty = self.steady.variable.ty();
        let unused = 128 - ty.scalar.map_or(64, |kind| kind.bits());
        let distance = (to.bits().wrapping_sub(from.bits()) << unused) as i128 >> unused;
        let unit = if let Shape::Pointer { target, .. } = ty.shape() { target.get().size.unwrap_or(1) } else { 1 };
        let steps = |step: u32| distance / (i128::from(step) * i128::from(unit)).max(1);
        match self.trend {
            Trend::Steady => 0,
            Trend::Rising(step) => steps(step),
            Trend::Falling(step) => -steps(step),
        }
    }
}

/// What a reading is held against.
#[derive(Clone, Copy)]
enum Standard<'a> {
    Passed(Reg, Number),
    Earlier(Sighting<'a>),
}

fn on_entry(step: &Step<'_, '_>, reg: Reg) -> Option<u128> {
    Some(little_endian(&step.frame.on_entry?.register(reg)?))
}

fn coroutine_of(step: &Step<'_, '_>) -> Vec<Option<u128>> {
    COROUTINE.iter().map(|reg| on_entry(step, *reg)).collect()
}

impl<'s, 'a> Steadiness<'s, 'a> {
    pub fn new(search: Search) -> Self {
        Self {
            search,
            is_wanted: Box::new(|_| true),
            lives: Lives::default(),
            watched: FxHashSet::default(),
            restarts: FxHashMap::default(),
            spent: FxHashSet::default(),
            in_calls: PerCall::default(),
            in_coroutines: FxHashMap::default(),
        }
    }

    /// Leaves out the scopes that something else judges.
    pub fn only_in(self, is_wanted: impl Fn(Scope<'a>) -> bool + 's) -> Self {
        Self { is_wanted: Box::new(is_wanted), ..self }
    }

    fn watch_function(
        &mut self,
        function: &'a Function<'a>,
        interest: &mut Interest<'a>,
        context: &mut Context<'_, 'a>,
    ) {
        let (mut has_steady, mut addresses, region) = (false, FxHashSet::default(), context.inputs.region);
        for scope in function.scopes().filter(|scope| region.has_routine(*scope) && (self.is_wanted)(*scope)) {
            for variable in scope.variables() {
                if !context.is_open_to_judge(variable) {
                    continue;
                }
                let Some(steady) = self.lives.get(variable, scope, &mut context.passages) else { continue };
                has_steady = true;
                interest.on_followed_entry(steady.passed_in);
                if steady.outlives_call {
                    interest.on_followed_entry(COROUTINE);
                }
                for &address in &steady.restarts {
                    let restart = Restart { variable: variable.die.id(), outlives_call: steady.outlives_call };
                    self.restarts.entry(function.instruction_id(address)).or_default().push(restart);
                    addresses.insert(address);
                }
            }
        }
        if has_steady && self.search == Search::Program {
            addresses.extend(function.stop_addresses());
        }
        for address in addresses {
            interest.instruction(function, address);
        }
    }

    fn probe(
        &mut self,
        subject: &Subject<'a>,
        new: &NewSite<'_, 'a>,
        context: &mut Context<'_, 'a>,
    ) -> Option<Probe<'a>> {
        let (variable, point) = (subject.variable()?, subject.point);
        if !context.is_open_to_judge(variable) || !(self.is_wanted)(point.scope) {
            return None;
        }
        let steady = self.lives.get(variable, point.scope.declaring(variable)?, &mut context.passages)?;
        let expression = variable.location().at(point.address, point.view)?;
        let function = point.function();
        // Until the prologue ends, only a list says where things are.
        let is_opening = new.site.is_in_prologue || point.is_on_opening_line();
        if is_opening && !variable.location().is_list {
            return None;
        }
        let (part, trend) = match &steady.life {
            Life::FirstStop if point.address == function.prologue_end() => (0, Trend::Steady),
            Life::Whole(extent, trend) | Life::Downwards(extent, trend) if extent.contains(point) => (0, *trend),
            Life::InLoops(parts) => {
                let part = parts.iter().position(|part| part.body.contains(&point.address))?;
                (part, parts[part].trend)
            }
            _ => return None,
        };
        let bound = Bound::variable(variable);
        let shortcut = Shortcut::of(&new.site.code, point.view, expression, variable.ty().size.unwrap_or(u64::MAX));
        Some(Probe { steady, bound, point, expression, shortcut, part, trend, is_witnessed: Cell::new(false) })
    }

    /// Gives what a reading must agree with. The first of a life has nothing, and is remembered.
    fn standard(&mut self, step: &Step<'_, 'a>, probe: &Probe<'a>, now: Sighting<'a>) -> Option<Standard<'a>> {
        let (steady, id) = (&probe.steady, probe.steady.variable.die.id());
        if matches!(steady.life, Life::FirstStop) && self.in_calls.of(step).insert(id, now).is_some() {
            return None;
        }
        if let Some(reg) = steady.passed_in {
            return Some(Standard::Passed(reg, Number::new(steady.variable.ty().scalar?, on_entry(step, reg)?)));
        }
        let kept = if steady.outlives_call {
            let (_, kept) = self.in_coroutines.get_mut(&id).filter(|(owner, _)| *owner == coroutine_of(step))?;
            kept.get_or_insert(now)
        } else {
            self.in_calls.of(step).entry(id).or_insert(now)
        };
        let has_turned = matches!(steady.life, Life::Downwards(..)) && now.last_line <= kept.last_line;
        if kept.part != now.part || has_turned {
            *kept = now;
        }
        kept.last_line = now.last_line;
        let earlier = *kept;
        // A counter that has fallen back goes on from there, since it may be the earlier reading that was wrong.
        if !(-(SLACK as i128)..=0).contains(&probe.progress(earlier.value, now.value)) {
            *kept = now;
        }
        Some(Standard::Earlier(earlier))
    }

    fn judge(&mut self, step: &Step<'_, 'a>, probe: &Probe<'a>, context: &mut Context<'_, 'a>) {
        let Probe { point, expression, .. } = *probe;
        let (variable, Some(value)) = (probe.steady.variable, probe.read(step)) else { return };
        if step.may_have_bypassed(variable.location(), point.view) {
            return;
        }
        let now =
            Sighting { part: probe.part, last_line: point.line.map_or(0, |at| at.line), value, point, expression };
        let Some(standard) = self.standard(step, probe, now) else { return };
        let (is_right, witness) = match standard {
            Standard::Passed(_, passed) => (value.same_as(passed), Some(Witness::Argument)),
            // One place that agrees with itself may still be the wrong place.
            Standard::Earlier(first) if probe.trend == Trend::Steady => {
                let is_elsewhere = !std::ptr::eq(first.expression, expression);
                (value.same_as(first.value), is_elsewhere.then_some(Witness::EarlierValue))
            }
            // A counter can be wrong and still go the right way.
            Standard::Earlier(furthest) => (probe.progress(furthest.value, value) >= -(SLACK as i128), None),
        };
        if witness.is_some() || !is_right {
            context.collector.counts.checked += 1;
            if !probe.is_witnessed.replace(true) {
                context.collector.witnesses.add(&variable.name, witness.unwrap_or(Witness::EarlierValue));
            }
        }
        if !is_right && excuse(step, point.view, [variable.location()]).is_none() {
            let describe = || describe(step, probe, value, standard, context.inputs.sources);
            context.source_faults.meet(rules::WRONG_VALUE, Key::of_variable(variable), describe);
        }
    }
}

fn describe<'a>(
    step: &Step<'_, 'a>,
    probe: &Probe<'a>,
    actual: Number,
    standard: Standard<'a>,
    sources: &Sources,
) -> Finding {
    let variable = probe.steady.variable;
    let (name, text) = (&variable.name, |value| number_text(variable.ty(), value, Style::Machine));
    let mut evidence = evidence(&step.frame.at_view(probe.point.view), &probe.bound, &[]);
    let actual = text(actual);
    let message = match standard {
        Standard::Passed(reg, passed) => {
            evidence = evidence.with_values(text(passed), actual.clone());
            format!(
                "`{name}` reads {actual}, but the caller passed {} in {reg}, and nothing has assigned it",
                text(passed)
            )
        }
        Standard::Earlier(Sighting { value, point, expression, .. }) => {
            evidence.actual = Some(actual.clone());
            let (address, place) = (point.address, readable(expression));
            evidence.notes.push(format!("one of the two is wrong; the earlier was read at {address}, from {place}"));
            let line = point.line.map_or(0, |at| at.line);
            let change = match probe.trend {
                Trend::Steady => "nothing has assigned it since",
                Trend::Rising(_) => "it can only have gone up since",
                Trend::Falling(_) => "it can only have gone down since",
            };
            format!("`{name}` reads {actual}, but it read {} on line {line}, and {change}", text(value))
        }
    };
    Finding::new(rules::WRONG_VALUE, message, Place::in_run(step, probe.point, sources).of_variable(name))
        .with(evidence)
}

impl<'a> Check<'a> for Steadiness<'_, 'a> {
    type Plan = SteadyPlan<'a>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        for function in context.functions_to_judge(module.program) {
            self.watched.insert(function.id());
            self.watch_function(function, module.interest, context);
        }
        Ok(())
    }

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        if !self.watched.contains(&new.site.code.function.id()) {
            return Ok(None);
        }
        let subjects = self.search.subjects(new, context);
        let probes: Vec<_> = subjects.iter().filter_map(|subject| self.probe(subject, new, context)).collect();
        if self.search == Search::Program {
            new.subjects.extend(probes.iter().map(|probe| Subject::local(probe.steady.variable, probe.point)));
        }
        let restarted = self.restarts.get(&new.site.point.instruction_id()).cloned().unwrap_or_default();
        if probes.is_empty() && restarted.is_empty() {
            return Ok(None);
        }
        Ok(Some(SteadyPlan { is_optimized: new.site.code.function.is_optimized(), restarted, probes }))
    }

    fn observe(&mut self, step: &Step<'_, 'a>, plan: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        // Calls whose start was not seen cannot be told apart.
        if step.call.serial == 0 {
            return GO_ON;
        }
        for &Restart { variable, outlives_call } in &plan.restarted {
            if outlives_call {
                self.in_coroutines.insert(variable, (coroutine_of(step), None));
            } else {
                self.in_calls.of(step).remove(&variable);
            }
        }
        for probe in &plan.probes {
            if !self.spent.contains(&probe.steady.variable.die.id()) {
                self.judge(step, probe, context);
            }
        }
        GO_ON
    }

    /// Unoptimized code has one place for a variable, so later hits would tell nothing new.
    fn later_need(&self, plan: &Self::Plan) -> Need {
        if plan.is_optimized { Need::EveryHit } else { Need::Nothing }
    }

    fn leave(&mut self, plan: &Self::Plan) {
        self.spent.extend(plan.restarted.iter().map(|restart| restart.variable));
    }
}
