//! The calls that are under way in each thread, with the routines that are inlined into them.
//!
//! A call is known by its canonical frame address, so neither `longjmp` nor an exception nor a second stack can make us
//! lose track. Only watched code is seen, so a call is found to have ended when its thread is next seen outside it.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;

use super::Step;
use super::sites::{Entered, Site, TrackedId};
use crate::engine::Engine;
use crate::machine::Snapshot;
use crate::program::cfi::CfaRule;
use crate::program::function::Scope;
use crate::table::{Table, index_type};
use crate::tracee::registers::Core;
use crate::x86::Reg;

index_type! {
    /// A frame address. Each later call at that address takes the slot over.
    pub(super) SlotId
}

/// One call of one function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// This differs from that of every other call in the run. It is 0 if the call's start was not seen.
    pub serial: u64,
    /// This counts the calls of the function, from 1.
    pub number: Option<u64>,
    /// Threads are counted as they start, from 1. Those of child processes are among them.
    pub thread: u32,
    /// The stack pointer before the call.
    pub frame: u64,
}

/// A routine that is under way: a call's own function, or one that is inlined into it.
#[derive(Clone, Copy)]
pub struct Activation<'a> {
    pub call: Call,
    pub routine: Scope<'a>,
}

impl Activation<'_> {
    pub fn is_inlined(&self) -> bool {
        self.routine != self.routine.function.root()
    }
}

/// A change to a thread's stack. Optimized code can enter and leave an inlined routine many times in one call, and a
/// switch of stacks leaves calls that are entered again later.
#[derive(Clone, Copy)]
pub enum Transition<'a> {
    Enter(Activation<'a>),
    Leave(Activation<'a>),
}

#[derive(Default)]
pub(super) struct Slot {
    pub call: Call,
    function: Option<TrackedId>,
    pub on_entry: Snapshot,
}

pub(super) struct CallStacks<'a> {
    slots: PrimaryMap<SlotId, Slot>,
    /// The key is made by [`frame_key`].
    by_frame: FxHashMap<u64, SlotId>,
    /// This slot stands for any call whose start was not seen.
    unseen: SlotId,
    pub current: SlotId,
    serials: u64,
    /// For each thread, the outermost activation comes first.
    threads: Vec<Vec<Activation<'a>>>,
    /// The call's serial and the routine at the last step of any thread.
    last: Option<(u64, Scope<'a>)>,
    pub transitions: Vec<Transition<'a>>,
}

impl Default for CallStacks<'_> {
    fn default() -> Self {
        let mut slots = PrimaryMap::new();
        let unseen = slots.push(Slot::default());
        Self {
            slots,
            by_frame: FxHashMap::default(),
            unseen,
            current: unseen,
            serials: 0,
            threads: Vec::new(),
            last: None,
            transitions: Vec::new(),
        }
    }
}

/// A forked child has its parent's addresses, which leave the top 17 bits free.
#[inline]
fn frame_key(thread: u32, frame: u64) -> u64 {
    frame ^ u64::from(thread).rotate_right(17)
}

impl<'a> CallStacks<'a> {
    pub fn switch_to(&mut self, thread: u32) {
        if self.slot().call.thread != thread {
            self.current = self.unseen;
            self.slots[self.unseen].call.thread = thread;
            self.last = None;
        }
    }

    /// Gives a new thread a copy of each of another's calls.
    pub fn fork(&mut self, parent: u32, child: u32) {
        let mut stack = self.stack_of(parent).clone();
        for activations in stack.chunk_by_mut(|left, right| left.call.serial == right.call.serial) {
            let original = activations[0].call;
            let mut call = Call { thread: child, ..original };
            if let Some(&id) = self.by_frame.get(&frame_key(parent, call.frame))
                && self.slots[id].call == original
            {
                self.serials += 1;
                call.serial = self.serials;
                let slot = Slot { call, function: self.slots[id].function, on_entry: self.slots[id].on_entry.clone() };
                self.by_frame.insert(frame_key(child, call.frame), self.slots.push(slot));
            }
            for activation in activations {
                activation.call = call;
            }
        }
        *self.stack_of(child) = stack;
    }

    /// Makes all of a thread's calls end at its next step, since it has executed a program.
    pub fn abandon(&mut self, thread: u32) {
        for activation in self.stack_of(thread) {
            activation.call.frame = 0;
        }
    }

    fn stack_of(&mut self, thread: u32) -> &mut Vec<Activation<'a>> {
        if self.threads.len() <= thread as usize {
            self.threads.resize_with(thread as usize + 1, Vec::new);
        }
        &mut self.threads[thread as usize]
    }

    /// Starts a call, at its function's first instruction.
    #[inline]
    pub fn start_call(&mut self, engine: &Engine, function: TrackedId, thread: u32, entered: Entered<'_>) {
        let frame = engine.core()[Reg::RSP].wrapping_add(8);
        self.current =
            *self.by_frame.entry(frame_key(thread, frame)).or_insert_with(|| self.slots.push(Slot::default()));
        self.serials += 1;
        let slot = &mut self.slots[self.current];
        slot.call = Call { serial: self.serials, number: entered.number, thread, frame };
        slot.function = Some(function);
        slot.on_entry.capture(engine, entered.registers);
    }

    /// Finds the call that a step belongs to, and what has changed since the last. `function` is `None` if its entries
    /// are not followed.
    #[inline(always)]
    pub fn arrive(
        &mut self,
        core: &Core,
        evaluate_cfa: impl FnOnce() -> u64,
        site: &Site<'a>,
        function: Option<TrackedId>,
        thread: u32,
    ) {
        let cfa = match site.code.unwind.map(|row| &row.cfa) {
            Some(&CfaRule::Register { reg, offset }) if reg.is_general() => core[reg].wrapping_add_signed(offset),
            _ => evaluate_cfa(),
        };
        let slot = &self.slots[self.current];
        if slot.call.frame != cfa || slot.function != function {
            let found = function.and_then(|function| self.find(cfa, core[Reg::RSP], function, thread));
            self.current = found.unwrap_or(self.unseen);
            self.slots[self.unseen].call.thread = thread;
        }
        // Storing a length that is read back at once would stall the processor.
        if !self.transitions.is_empty() {
            self.transitions.clear();
        }
        let call = self.slots[self.current].call;
        if self.last != Some((call.serial, site.routine)) {
            self.last = Some((call.serial, site.routine));
            self.move_to(call, site.routine);
        }
    }

    #[inline(always)]
    pub fn slot(&self) -> &Slot {
        &self.slots[self.current]
    }

    #[inline(never)]
    fn find(&self, cfa: u64, stack_pointer: u64, function: TrackedId, thread: u32) -> Option<SlotId> {
        let fits = |slot: &Slot| slot.function == Some(function) && slot.call.thread == thread;
        if let Some(&id) = self.by_frame.get(&frame_key(thread, cfa))
            && fits(&self.slots[id])
        {
            return Some(id);
        }
        // Without sound call frame information, the nearest call above the stack pointer is the best guess.
        let is_above = |slot: &Slot| fits(slot) && slot.call.frame > stack_pointer;
        if is_above(self.slot()) {
            return Some(self.current);
        }
        self.slots.iter().filter(|(_, slot)| is_above(slot)).min_by_key(|(_, slot)| slot.call.frame).map(|(id, _)| id)
    }

    /// Makes a routine of a call the top of its thread's stack.
    #[inline(never)]
    fn move_to(&mut self, call: Call, routine: Scope<'a>) {
        let mut stack = std::mem::take(self.stack_of(call.thread));
        let is_over = |top: &mut Activation<'a>| {
            if top.call.serial == call.serial {
                !routine.outwards().any(|scope| scope == top.routine)
            } else {
                top.call.frame <= call.frame
            }
        };
        while let Some(left) = stack.pop_if(is_over) {
            self.transitions.push(Transition::Leave(left));
        }
        let kept = stack.last().filter(|top| top.call.serial == call.serial).map(|top| top.routine);
        let first_new = stack.len();
        for scope in routine.outwards().take_while(|scope| Some(*scope) != kept) {
            if scope.is_routine() {
                stack.insert(first_new, Activation { call, routine: scope });
            }
        }
        self.transitions.extend(stack[first_new..].iter().copied().map(Transition::Enter));
        self.threads[call.thread as usize] = stack;
    }
}

/// Some state for each call. A call finds its own at every step, and starts with the default.
pub struct PerCall<T>(Table<SlotId, (u64, T)>);

impl<T> Default for PerCall<T> {
    fn default() -> Self {
        Self(Table::default())
    }
}

impl<T: Default> PerCall<T> {
    #[inline]
    pub fn of(&mut self, step: &Step<'_, '_>) -> &mut T {
        self.of_retiring(step, drop)
    }

    /// The same, and hands `retire` the state of an ended call whose room is taken over.
    #[inline]
    pub fn of_retiring(&mut self, step: &Step<'_, '_>, retire: impl FnOnce(T)) -> &mut T {
        let (serial, state) = self.0.entry(step.slot).get_or_insert_with(|| (step.call.serial, T::default()));
        if *serial != step.call.serial {
            *serial = step.call.serial;
            retire(std::mem::take(state));
        }
        state
    }

    /// The state of the step's call, if it has asked for any.
    #[inline]
    pub fn get(&self, step: &Step<'_, '_>) -> Option<&T> {
        self.0.get(step.slot).filter(|(serial, _)| *serial == step.call.serial).map(|(_, state)| state)
    }

    /// The states that have not been retired.
    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.0.into_values().map(|(_, state)| state)
    }
}
