//! Which variables keep one value or only count, and for how long. A variable's life lasts from its declaration to the next time that
//! the declaration runs.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::rounds;
use crate::addr::FileAddr;
use crate::checks::passages::{Extent, Passages, require_plain};
use crate::program::arguments::register_arguments;
use crate::program::die::DieId;
use crate::program::function::{Function, Scope};
use crate::program::loops::Loops;
use crate::program::names::{last_component, without_arguments};
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::source::Sources;
use crate::source::declaration::{Binding, Objection, Reader, Trend};
use crate::x86::{self, Reg};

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
    /// Each run of one of these loops is judged by itself. They are given by their instructions, and do not overlap.
    InLoops(Vec<(FxHashSet<FileAddr>, Trend)>),
}

pub struct Lives<'s, 'a> {
    passages: Passages<'s>,
    reader: Reader<'s>,
    by_variable: FxHashMap<DieId, Option<Rc<Steady<'a>>>>,
    runs_once: FxHashMap<(DieId, usize), bool>,
    may_recur: FxHashMap<(DieId, usize), bool>,
    
    loops: FxHashMap<DieId, Option<Loops<'a>>>,
}

fn plain_name(scope: Scope<'_>) -> String {
    last_component(&without_arguments(&scope.routine().name)).into()
}

impl<'s, 'a> Lives<'s, 'a> {
    pub fn new(sources: &'s Sources) -> Self {
        Self {
            passages: Passages::new(sources),
            reader: Reader::default(),
            by_variable: FxHashMap::default(),
            runs_once: FxHashMap::default(),
            may_recur: FxHashMap::default(),
            loops: FxHashMap::default(),
        }
    }

    /// `scope` is the one that declares the variable.
    pub fn get(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>) -> Option<Rc<Steady<'a>>> {
        if let Some(known) = self.by_variable.get(&variable.die.id()) {
            return known.clone();
        }
        let steady = self.find(variable, scope).inspect_err(|e| if std::env::var("WHY").is_ok() { eprintln!("WHY {} {}: {e}", scope.routine().name, variable.name) }).ok().map(Rc::new);
        self.by_variable.insert(variable.die.id(), steady.clone());
        steady
    }

    fn find(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>) -> Result<Steady<'a>, Objection> {
        require_plain(variable, scope.routine().language)?;
        if variable.location().entries.is_empty() || variable.is_static() {
            return Err("it has no place of its own in a call".into());
        }
        let passed_in = self.passed_in(variable, scope);
        let passage = self.passages.at(variable.declared_at, scope)?;
        let binding = self.reader.binding(&passage, &variable.name, variable.ty().has_qualifier("const"));
        // A narrow counter wraps around too easily.
        let can_count = variable.ty().scalar.is_some_and(|kind| !kind.is_float() && kind.bits() >= 32);
        let is_usable = |trend: &Trend| can_count || *trend == Trend::Steady;
        let steady = |life, restarts| Steady { variable, life, restarts, outlives_call: false, passed_in: None };
        if let Ok(binding) = &binding
            && let Some(trend) = binding.trend.filter(is_usable)
            && let Some(restarts) = self.restarts(variable, scope, binding)
        {
            let extent = self.passages.extent(variable, scope, binding.lines.clone());
            let extent = if binding.is_async { extent.resumable() } else { extent };
            // Once recursion has become a loop, only the first round has what the caller passed.
            let passed_in = if trend == Trend::Steady && self.runs_once(scope.routine_scope()) { passed_in } else { None };
            return Ok(Steady { passed_in, outlives_call: binding.is_async, ..steady(Life::Whole(extent, trend), restarts) });
        }
        if !scope.function.is_optimized() {
            return passed_in.map(|_| Steady { passed_in, ..steady(Life::FirstStop, Vec::new()) }).ok_or("it is assigned".into());
        }
        let mut binding = binding?;
        // A place that is given for the whole scope need not be up to date.
        if binding.is_async || !variable.location().is_list {
            return Err("its loops do not show how it changes".into());
        }
        binding.inner_loops.retain(|inner| is_usable(&inner.trend));
        if self.may_recur(scope.routine_scope()) {
            binding.inner_loops.clear();
        }
        let (mut parts, mut entrances): (Vec<(FxHashSet<FileAddr>, Trend)>, Vec<FileAddr>) = (Vec::new(), Vec::new());
        let loops = self.loops(scope.function).ok_or("its function has a loop with two ways in")?;
        for found in loops.all.iter().rev() {
            if parts.iter().all(|(outer, _)| !outer.contains(&found.header))
                && let Some(trend) = rounds::trend_in(scope, loops, found, &binding.inner_loops)
            {
                parts.push((loops.points_of(found).map(|point| point.address).collect(), trend));
                entrances.extend(&found.entrances);
            }
        }
        if parts.is_empty() {
            return Err("it is assigned in all its loops".into());
        }
        Ok(steady(Life::InLoops(parts), entrances))
    }

    /// Gives `None` for a function with a cycle that is no natural loop.
    fn loops(&mut self, function: &'a Function<'a>) -> Option<&Loops<'a>> {
        let find = || Some(Loops::of(function)).filter(Loops::are_all_natural);
        self.loops.entry(function.id()).or_insert_with(find).as_ref()
    }

    fn passed_in(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>) -> Option<Reg> {
        if !variable.is_parameter || scope != scope.function.root() {
            return None;
        }
        let passage = self.passages.at(variable.declared_at, scope).ok()?;
        if passage.language != Language::Rust && passage.may_name_calling_convention() {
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
        let function = scope.function;
        let flow = self.passages.flow(function);
        let declares = |address: &FileAddr| {
            let lines = function.line_at(*address).zip(variable.declared_at);
            lines.is_some_and(|(at, declared)| at.same_file(declared) && binding.declared_on.contains(&at.line))
        };
        let mut restarts: Vec<FileAddr> = flow.nodes().map(|node| flow.address(node)).filter(declares).collect();
        if !function.is_optimized() {
            return (scope.routine_scope() == function.root() && !restarts.is_empty()).then_some(restarts);
        }
        if binding.is_async || rounds::is_copied(scope, &flow) {
            return None;
        }
        // A parameter's line has the function's own entry and exit, and spills of it at any time.
        if variable.is_parameter {
            restarts.clear();
        }
        let inner_loops = if self.may_recur(scope.routine_scope()) { &[][..] } else { &binding.inner_loops };
        let loops = self.loops(function)?;
        let outer_loops = loops.all.iter().filter(|found| rounds::trend_in(scope, loops, found, inner_loops).is_none());
        restarts.extend(outer_loops.map(|found| found.header));
        Some(restarts)
    }

    /// Whether a routine's body runs at most once in each call of the machine. An unrolled loop leaves no trace in the
    /// debug info, so it is the source that is asked.
    fn runs_once(&mut self, routine: Scope<'a>) -> bool {
        if let Some(&known) = self.runs_once.get(&routine.id()) {
            return known;
        }
        let is_called_once = routine.parent().is_none_or(|outer| {
            let call = self.passages.at(routine.routine().called_at, outer);
            call.is_ok_and(|call| self.reader.calls_once(&call, &plain_name(routine)))
                && self.runs_once(outer.routine_scope())
        });
        let runs_once = is_called_once && !(routine.function.is_optimized() && self.may_recur(routine));
        self.runs_once.insert(routine.id(), runs_once);
        runs_once
    }

    /// Optimizers turn recursion into a loop, even where it goes through other functions that they have inlined.
    fn may_recur(&mut self, routine: Scope<'a>) -> bool {
        if let Some(&known) = self.may_recur.get(&routine.id()) {
            return known;
        }
        let may_recur = self.leads_to_itself(routine);
        self.may_recur.insert(routine.id(), may_recur);
        may_recur
    }

    fn leads_to_itself(&mut self, routine: Scope<'a>) -> bool {
        let name = plain_name(routine);
        let calls = self.real_calls(routine.function);
        let real_calls = |name: &str, line: u32| {
            calls.get(&line).map_or(0, |symbols| symbols.iter().filter(|symbol| **symbol == name).count())
        };
        for inner in routine.inwards().filter(|scope| scope.is_routine()) {
            let passage = self.passages.at(inner.routine().declared_at, inner).ok();
            let leads_back = passage.and_then(|it| self.reader.may_lead_to(&it, &plain_name(inner), &name, real_calls));
            if leads_back.unwrap_or(inner == routine) {
                return true;
            }
        }
        false
    }

    /// The symbols that a function calls on each line.
    fn real_calls(&mut self, function: &'a Function<'a>) -> FxHashMap<u32, Vec<&'a str>> {
        let flow = self.passages.flow(function);
        let mut calls: FxHashMap<u32, Vec<&'a str>> = FxHashMap::default();
        for node in flow.nodes().filter(|node| x86::is_call(flow.instruction(*node))) {
            let symbol = function.unit().program.callee_symbol(flow.instruction(node));
            if let Some((symbol, at)) = symbol.zip(function.line_at(flow.address(node))) {
                calls.entry(at.line).or_default().push(symbol);
            }
        }
        calls
    }
}
