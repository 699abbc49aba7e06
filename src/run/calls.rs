//! Telling the calls of a function apart. A call is known by its canonical frame address, so neither `longjmp` nor an
//! exception nor a second stack can make us lose track, and nothing has to be done when it returns.

use rustc_hash::FxHashMap;

use super::sites::Entered;
use crate::arch::Reg;
use crate::engine::Engine;
use crate::eval::frame::Frame;
use crate::machine::Snapshot;
use crate::program::cfi::CfaRule;
use crate::tracee::registers::Core;

/// One call of one function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// Differs from that of every other call in the run. 0 if the call's start was not seen.
    pub serial: u64,
    /// Counts the calls of this function, from 1.
    pub number: Option<u64>,
    /// Counts threads as they start, from 1.
    pub thread: u32,
    /// The stack pointer before the call.
    pub frame: u64,
}

#[derive(Default)]
pub(super) struct Activation {
    pub call: Call,
    function: usize,
    pub on_entry: Snapshot,
}

pub(super) struct Calls {
    /// The first stands for any call whose start was not seen.
    activations: Vec<Activation>,
    by_frame: FxHashMap<u64, usize>,
    current: usize,
    serials: u64,
}

impl Default for Calls {
    fn default() -> Self {
        Self { activations: vec![Activation::default()], by_frame: FxHashMap::default(), current: 0, serials: 0 }
    }
}

impl Calls {
    #[inline]
    pub fn enter(&mut self, engine: &Engine, function: usize, thread: u32, entered: Entered<'_>) {
        let frame = engine.core()[Reg::RSP].wrapping_add(8);
        self.current = *self.by_frame.entry(frame).or_insert_with(|| {
            self.activations.push(Activation::default());
            self.activations.len() - 1
        });
        self.serials += 1;
        let activation = &mut self.activations[self.current];
        (activation.call, activation.function) =
            (Call { serial: self.serials, number: entered.number, thread, frame }, function);
        activation.on_entry.capture(engine, entered.registers);
    }

    /// The call that a frame belongs to. `function` is `None` if its entries are not followed.
    #[inline(always)]
    pub fn current(&mut self, core: &Core, frame: &Frame<'_, '_>, function: Option<usize>, thread: u32) -> &Activation {
        let cfa = match frame.code().and_then(|code| code.unwind).map(|row| &row.cfa) {
            Some(&CfaRule::Register { reg, offset }) if reg.0 < Reg::RIP.0 => core[reg].wrapping_add_signed(offset),
            _ => frame.cfa().unwrap_or(0),
        };
        let activation = &self.activations[self.current];
        if activation.call.frame != cfa || Some(activation.function) != function {
            self.current = function.and_then(|function| self.find(cfa, core[Reg::RSP], function, thread)).unwrap_or(0);
            self.activations[0].call.thread = thread;
        }
        &self.activations[self.current]
    }

    #[inline(never)]
    fn find(&self, cfa: u64, stack_pointer: u64, function: usize, thread: u32) -> Option<usize> {
        let is_candidate = |index: &usize| {
            self.activations[*index].function == function && self.activations[*index].call.thread == thread
        };
        self.by_frame.get(&cfa).copied().filter(is_candidate).or_else(|| {
            // Without sound call frame information, the nearest call above the stack pointer is the best guess.
            let above = |index: &usize| self.activations[*index].call.frame > stack_pointer;
            let all = 1..self.activations.len();
            Some(self.current).filter(|index| is_candidate(index) && above(index)).or_else(|| {
                all.filter(is_candidate).filter(above).min_by_key(|index| self.activations[*index].call.frame)
            })
        })
    }
}
