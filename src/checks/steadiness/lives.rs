//! Which variables keep one value or only count, and for how long. A variable's life lasts from its declaration to the next time that
//! the declaration runs.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::rounds::Rounds;
use crate::addr::FileAddr;
use crate::checks::passages::{Extent, Passages, require_plain};
use crate::program::arguments::register_arguments;
use crate::program::die::DieId;
use crate::program::function::{Function, Scope};
use crate::program::lines::SourceLine;
use crate::program::names::{last_component, without_arguments};
use crate::program::variable::Variable;
use crate::source::declaration::{Binding, Trend};
use crate::x86::Reg;

/// A variable whose readings must agree with each other, or with what the caller passed.
pub struct Steady<'a> {
    pub variable: &'a Variable<'a>,
    pub life: Life<'a>,
    /// A life may start whenever one of these instructions runs.
    pub restarts: Vec<FileAddr>,
    /// Whether it belongs to a coroutine, so that a life can last through several calls.
    pub outlives_call: bool,
    /// The register that it is surely passed in.
    pub passed_in: Option<Reg>,
}

/// The part of a life in which a variable is judged.
pub enum Life<'a> {
    /// It is a parameter that may be assigned, so only its first reading in a call is.
    FirstStop,
    Whole(Extent<'a>, Trend),
    /// A rotated loop starts its next round before it jumps back, so the life is followed only while its lines go down.
    Downwards(Extent<'a>, Trend),
    /// Each run of one of these loops is judged by itself. They do not overlap.
    InLoops(Vec<LoopPart>),
}

pub struct LoopPart {
    pub body: Rc<FxHashSet<FileAddr>>,
    pub trend: Trend,
}

#[derive(Default)]
pub struct Lives<'a> {
    by_variable: FxHashMap<DieId, Option<Rc<Steady<'a>>>>,
    runs_once: FxHashMap<(DieId, usize), bool>,
    may_recur: FxHashMap<(DieId, usize), bool>,
    rounds: FxHashMap<DieId, Rc<Rounds<'a>>>,
    /// The key is a variable's declaration, which its inlined copies share.
    bindings: FxHashMap<DieId, Option<Binding>>,
}

fn plain_name(scope: Scope<'_>) -> String {
    last_component(&without_arguments(&scope.routine().name)).into()
}

impl<'a> Lives<'a> {
    /// `scope` is the one that declares the variable.
    pub fn get(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        passages: &mut Passages<'_>,
    ) -> Option<Rc<Steady<'a>>> {
        if let Some(known) = self.by_variable.get(&variable.die.id()) {
            return known.clone();
        }
        let steady = Inquiry { known: self, passages }.find(variable, scope).map(Rc::new);
        self.by_variable.insert(variable.die.id(), steady.clone());
        steady
    }
}

/// The work on one variable.
struct Inquiry<'i, 's, 'a> {
    known: &'i mut Lives<'a>,
    passages: &'i mut Passages<'s>,
}

impl<'a> Inquiry<'_, '_, 'a> {
    fn find(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>) -> Option<Steady<'a>> {
        require_plain(variable, scope.routine().language).ok()?;
        if variable.location().entries.is_empty() || variable.is_static() {
            return None;
        }
        let binding = self.binding(variable, scope);
        if let Some(steady) = binding.as_ref().and_then(|binding| self.for_whole_life(variable, scope, binding)) {
            return Some(steady);
        }
        if scope.function.is_optimized() {
            return self.in_loops(variable, scope, &binding?);
        }
        let passed_in = Some(self.passed_in(variable, scope)?);
        Some(Steady { variable, life: Life::FirstStop, restarts: Vec::new(), outlives_call: false, passed_in })
    }

    fn binding(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>) -> Option<Binding> {
        let passage = self.passages.at(variable.declared_at, scope).ok()?;
        let read = || self.passages.reader.binding(&passage, &variable.name, variable.ty().has_qualifier("const")).ok();
        let mut binding = self.known.bindings.entry(variable.origin.id()).or_insert_with(read).clone()?;
        // A narrow counter wraps around too easily.
        let can_count = variable.ty().scalar.is_some_and(|kind| !kind.is_float() && kind.bits() >= 32);
        let is_usable = |trend: &Trend| can_count || *trend == Trend::Steady;
        binding.trend = binding.trend.filter(is_usable);
        binding.inner_loops.retain(|inner| is_usable(&inner.trend));
        // Nothing shows where a recursion that has become a loop passes its new arguments.
        if self.may_recur(scope.routine_scope()) { None } else { Some(binding) }
    }

    fn for_whole_life(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        binding: &Binding,
    ) -> Option<Steady<'a>> {
        let (trend, restarts) = (binding.trend?, self.restarts(variable, scope, binding)?);
        let extent = self.passages.extent(variable, scope, binding.lines.clone());
        let extent = if binding.is_async { extent.resumable() } else { extent };
        let goes_round =
            scope.function.is_optimized() && (binding.may_repeat || !self.runs_once(scope.routine_scope()));
        let life = if goes_round { Life::Downwards(extent, trend) } else { Life::Whole(extent, trend) };
        let passed_in = if trend == Trend::Steady { self.passed_in(variable, scope) } else { None };
        Some(Steady { variable, life, restarts, outlives_call: binding.is_async, passed_in })
    }

    fn in_loops(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>, binding: &Binding) -> Option<Steady<'a>> {
        // A place that is given for the whole scope need not be up to date.
        if binding.is_async || !variable.location().is_list {
            return None;
        }
        let (mut parts, mut restarts): (Vec<LoopPart>, Vec<FileAddr>) = (Vec::new(), Vec::new());
        for found in self.rounds(scope.function).loops.as_ref()? {
            if parts.iter().all(|outer| !outer.body.contains(&found.header))
                && let Some(trend) = found.trend_of(scope, &binding.inner_loops)
            {
                parts.push(LoopPart { body: found.body.clone(), trend });
                restarts.extend(&found.entrances);
            }
        }
        if parts.is_empty() {
            return None;
        }
        Some(Steady { variable, life: Life::InLoops(parts), restarts, outlives_call: false, passed_in: None })
    }

    fn rounds(&mut self, function: &'a Function<'a>) -> Rc<Rounds<'a>> {
        let new = || Rc::new(Rounds::of(function, &self.passages.flow(function)));
        self.known.rounds.entry(function.id()).or_insert_with(new).clone()
    }

    fn passed_in(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>) -> Option<Reg> {
        if !variable.is_parameter || scope != scope.function.root() {
            return None;
        }
        let passage = self.passages.at(variable.declared_at, scope).ok()?;
        if passage.may_name_calling_convention() {
            return None;
        }
        let arguments = register_arguments(scope.function);
        arguments.into_iter().find(|(parameter, _)| std::ptr::eq(*parameter, variable)).map(|(_, reg)| reg)
    }

    /// The instructions at which a variable's declaration may run again, if the code shows them all.
    fn restarts(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>, binding: &Binding) -> Option<Vec<FileAddr>> {
        if !binding.may_repeat && !binding.is_async && self.runs_once(scope.routine_scope()) {
            return Some(Vec::new());
        }
        let (function, declared) = (scope.function, variable.declared_at?);
        let rounds = self.rounds(function);
        let declaring = || -> Vec<FileAddr> {
            let declares = |at: SourceLine<'a>| binding.declared_on.contains(&at.line) && at.same_file(declared);
            rounds.points.iter().filter(|point| point.line.is_some_and(declares)).map(|point| point.address).collect()
        };
        if !function.is_optimized() {
            return Some(declaring()).filter(|found| !found.is_empty() && scope.routine_scope() == function.root());
        }
        if binding.is_async || rounds.is_copied(scope) {
            return None;
        }
        // A parameter's line has the function's own entry and exit, and spills of it at any time.
        let mut restarts = if variable.is_parameter { Vec::new() } else { declaring() };
        let outer_loops =
            rounds.loops.as_ref()?.iter().filter(|found| found.trend_of(scope, &binding.inner_loops).is_none());
        restarts.extend(outer_loops.map(|found| found.header));
        Some(restarts)
    }

    /// Whether a routine's body runs at most once in each call of the machine. An unrolled loop leaves no trace in the
    /// debug info, so it is the source that is asked.
    fn runs_once(&mut self, routine: Scope<'a>) -> bool {
        if let Some(&known) = self.known.runs_once.get(&routine.id()) {
            return known;
        }
        let is_called_once = routine.parent().is_none_or(|outer| {
            let call = self.passages.at(routine.routine().called_at, outer);
            call.is_ok_and(|call| self.passages.reader.calls_once(&call, &plain_name(routine)))
                && self.runs_once(outer.routine_scope())
        });
        let runs_once = is_called_once && !self.may_recur(routine);
        self.known.runs_once.insert(routine.id(), runs_once);
        runs_once
    }

    /// Optimizers turn recursion into a loop, even where it goes through other functions that they have inlined.
    fn may_recur(&mut self, routine: Scope<'a>) -> bool {
        if let Some(&known) = self.known.may_recur.get(&routine.id()) {
            return known;
        }
        let may_recur = routine.function.is_optimized() && self.leads_to_itself(routine);
        self.known.may_recur.insert(routine.id(), may_recur);
        may_recur
    }

    fn leads_to_itself(&mut self, routine: Scope<'a>) -> bool {
        let name = plain_name(routine);
        let rounds = self.rounds(routine.function);
        let real_calls = |name: &str, line: u32| rounds.calls_of(name, line);
        for inner in routine.inwards().filter(|scope| scope.is_routine()) {
            let passage = self.passages.at(inner.routine().declared_at, inner).ok();
            let leads_back =
                passage.and_then(|it| self.passages.reader.may_lead_to(&it, &plain_name(inner), &name, real_calls));
            if leads_back.unwrap_or(inner == routine) {
                return true;
            }
        }
        false
    }
}
