//! Recording the unoptimized run. Every instruction of the program's own code is followed, so that each value is known
//! to be set or not, and to depend on addresses or not.

mod activations;
mod forks;
mod layout;
mod library;
mod propagation;
mod shadow;
mod sharing;
mod transfer;

use std::rc::Rc;

use iced_x86::FlowControl;
use rustc_hash::FxHashMap;

use super::effects::{callee_symbol, live_instruction, output_effect, store_effect};
use super::identity::{Key, routine_key};
use super::objects::Globals;
use super::record::Record;
use crate::run::BySite;

use super::Error;
use crate::eval::modules::Modules;
use crate::program::Program;
use crate::program::die::DieId;
use crate::program::flow::Flow;
use crate::program::function::InstructionId;
use crate::run::{Interest, Observer, Step};
use crate::x86::Reg;
use activations::Thread;
use forks::Fork;
use layout::Layout;
use library::{Behaviour, LibraryCall, Results};
use propagation::{Propagation, Source};
use shadow::{Shadow, Taint, UNSTABLE};
use sharing::{RacyReads, Sharing};
use transfer::Transfer;

/// Memory is counted once in this many steps.
const COUNTING_INTERVAL: u64 = 1 << 16;

/// What one run hands to the next, which looks for what does not repeat.
#[derive(Clone, Default)]
pub struct Handover {
    results: Vec<u32>,
    racy_reads: RacyReads,
}

struct Plan {
    transfer: Transfer,
    routine: Key,
    /// `None` until the function's body has begun.
    position: std::cell::OnceCell<Option<usize>>,
    /// For a call.
    behaviour: Option<Behaviour>,
    effect: Option<Key>,
}

#[derive(Default)]
pub struct Recorder<'a> {
    record: Record,
    /// False in the second run, which needs only to tell what differs.
    keeps_values: bool,
    pub keeps_visits: bool,
    /// Whether the optimized build may fuse or reorder floating-point operations.
    rounds_loosely: bool,
    budget: usize,
    plans: BySite<Rc<Plan>>,
    layouts: Vec<Layout<'a>>,
    /// Each with the position of its function's opening line.
    layout_numbers: FxHashMap<DieId, (usize, Option<usize>)>,
    /// The branches that have gone by something unstable.
    forks: FxHashMap<InstructionId, Option<Rc<Fork>>>,
    flows: FxHashMap<DieId, Flow>,
    threads: Vec<Thread>,
    shadow: Shadow,
    sharing: Sharing,
    results: Results,
    globals: Globals<'a>,
    has_globals: bool,
    /// Counts calls, assignments and effects.
    time: u64,
    /// Set once following the run's memory would itself pass the budget.
    has_given_up: bool,
}

impl<'a> Recorder<'a> {
    /// `budget` is in bytes. With a handover, this is the second run.
    pub fn new(budget: usize, rounds_loosely: bool, handover: Option<Handover>) -> Self {
        let mut recorder = Self { keeps_values: handover.is_none(), rounds_loosely, budget, ..Self::default() };
        if let Some(Handover { results, racy_reads }) = handover {
            (recorder.results, recorder.sharing) = (Results::replaying(results), Sharing::knowing(racy_reads));
        }
        recorder
    }

    pub fn finish(mut self) -> (Record, Handover) {
        self.layouts.into_iter().for_each(|layout| layout.finish(&mut self.record));
        self.record.is_cut_short = self.has_given_up;
        (self.record, Handover { results: self.results.digests, racy_reads: self.sharing.into_racy_reads() })
    }

    #[cold]
    fn plan(&mut self, step: &Step<'_, 'a>) -> Rc<Plan> {
        if !std::mem::replace(&mut self.has_globals, true) {
            self.globals = Globals::of(step.frame.modules);
        }
        let (code, instruction) = (&step.site.code, live_instruction(&step.site.code));
        let symbol = callee_symbol(code);
        let is_call = matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
        let plan = Rc::new(Plan {
            transfer: Transfer::of(&instruction, |value| self.globals.is_in_image(value)),
            routine: routine_key(code.function.root().routine()),
            position: Default::default(),
            behaviour: is_call.then(|| symbol.map(Behaviour::of).unwrap_or_default()),
            effect: symbol.and_then(output_effect),
        });
        self.plans.insert(step.site.id, plan.clone());
        plan
    }

    fn keep_within_budget(&mut self) {
        let own = self.shadow.size() + self.sharing.size() + 4 * self.results.digests.capacity();
        self.has_given_up |= own > self.budget / 2;
        // A table that grows takes half as much again for a moment.
        self.record.shrink_to(self.budget.saturating_sub(own) / 2);
    }

    #[inline]
    fn note_volatile_store(&mut self, step: &Step<'_, 'a>, address: u64, size: usize) {
        if let Some(variable) = self.globals.volatile_at(address) {
            let is_open = !self.shadow.get(address, size).is_clean() || step.has_other_threads();
            self.record.volatiles.entry(variable.name.to_string()).or_default().add(step, address, variable, is_open);
        }
    }

    /// Carries taint through the instruction that is about to run.
    #[inline]
    fn propagate(&mut self, step: &Step<'_, 'a>, plan: &Plan, thread: usize) {
        let Thread { registers, stack, written, .. } = &mut self.threads[thread];
        let has_diverged = stack.last().is_some_and(|top| top.has_diverged);
        let mut propagation = Propagation {
            step,
            registers,
            shadow: &mut self.shadow,
            sharing: &mut self.sharing,
            globals: &self.globals,
            control: Taint::of(if has_diverged { UNSTABLE } else { 0 }),
            rounds_loosely: self.rounds_loosely,
        };
        let (layouts, globals) = (&self.layouts, &self.globals);
        let outcome = propagation
            .run(&plan.transfer, |left, right| activations::in_one_object(stack, layouts, globals, left, right));
        *written = outcome.written;
        if let Some((behaviour, top)) = plan.behaviour.zip(stack.last_mut()) {
            let core = step.core();
            let source = match behaviour {
                Behaviour::Copies => Some(Source::Memory(core[Reg::RSI])),
                Behaviour::Fills => Some(Source::Filler(propagation.registers.of(Reg::RSI))),
                _ => None,
            };
            *written = source.map_or(0..0, |source| propagation.write_block(core[Reg::RDI], source, core[Reg::RDX]));
            let before = *core.general.first_chunk().expect("there are 16 general registers");
            top.library_call =
                Some(LibraryCall { behaviour, registers: before, origins: registers.of_first_arguments() });
        }
        if outcome.branches_unstably && !has_diverged {
            self.diverge(step, thread);
        }
    }
}

impl<'a> Observer<'a> for Recorder<'a> {
    type Error = Error;

    /// An optimized part of the reference is one more library.
    fn watch(&mut self, program: &'a Program<'a>, _: &Modules<'a>, interest: &mut Interest<'a>) -> Result<(), Error> {
        let units = program.units().iter().filter(|unit| !unit.is_optimized());
        let functions = units.flat_map(|unit| unit.own_functions()).filter(|function| !function.is_optimized());
        functions.for_each(|function| interest.function(function));
        Ok(())
    }

    fn forget_sites(&mut self) {
        (self.plans, self.has_globals) = (BySite::default(), false);
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<std::ops::ControlFlow<()>, Error> {
        if step.number.is_multiple_of(COUNTING_INTERVAL) {
            self.keep_within_budget();
        }
        if self.has_given_up {
            return Ok(std::ops::ControlFlow::Continue(()));
        }
        let plan = self.plans.get(step.site.id).cloned().unwrap_or_else(|| self.plan(step));
        let thread = step.call.thread as usize;
        if self.threads.len() <= thread {
            self.threads.resize_with(thread + 1, Thread::default);
        }
        let (written, last_pc) = (std::mem::take(&mut self.threads[thread].written), self.threads[thread].last_pc);
        if !written.is_empty() {
            self.note_volatile_store(step, written.start, (written.end - written.start).min(16) as usize);
            self.absorb(step, thread, written, last_pc);
        }
        if self.threads[thread].stack.last().is_none_or(|top| top.call.serial != step.call.serial) {
            self.change_call(step, thread, plan.routine);
        }
        if step.previous_pc != last_pc {
            self.arrive(step, thread);
        }
        let fork = self.threads[thread].stack.last().and_then(|top| top.fork.as_ref());
        if fork.is_some_and(|fork| fork.join == Some(step.site.code.address)) {
            self.converge(thread);
        }
        if !step.site.is_in_prologue {
            if self.threads[thread].stack.last().is_some_and(|top| top.layout.is_none()) {
                self.begin_body(step, thread);
            }
            if let Some(top) = self.threads[thread].stack.last()
                && let Some(layout) = top.layout
                && let Some(position) =
                    *plan.position.get_or_init(|| self.layouts[layout].position(step.site.point, &mut self.record))
                && top.position != Some(position)
            {
                self.move_to(thread, position);
            }
        }
        self.propagate(step, &plan, thread);
        self.threads[thread].last_pc = step.core()[Reg::RIP];
        let written = &self.threads[thread].written;
        let stored = || self.globals.volatile_at(written.start).map(|variable| store_effect(&variable.name));
        if let Some(effect) = plan.effect.or_else(|| (!written.is_empty()).then(stored).flatten()) {
            self.note_effect(thread, effect);
        }
        Ok(std::ops::ControlFlow::Continue(()))
    }
}
