//! What an observer is shown of the program at one instruction.

use super::Site;
use super::stack::{Call, SlotId, Transition};
use crate::engine::{Engine, Written};
use crate::eval::frame::Frame;
use crate::machine::{Machine, RegisterBytes, Snapshot};
use crate::program::lines::View;
use crate::program::location::Location;
use crate::tracee::ProcessId;
use crate::tracee::procfs::{self, Mapping};
use crate::tracee::registers::Core;
use crate::x86::Reg;

/// The program, about to run one watched instruction.
pub struct Step<'s, 'a> {
    /// Watched instructions are counted from 1.
    pub number: u64,
    pub site: &'s Site<'a>,
    pub call: Call,
    /// The routines that this thread has left and entered since its last step, in order.
    pub transitions: &'s [Transition<'a>],
    /// The way into the evaluator. It is at the instruction's last view.
    pub frame: Frame<'s, 'a>,
    /// What was written since the step before.
    pub written: &'s Written,
    /// The same with what unwatched code wrote, for an observer that wants it. `None` if that could be anything.
    pub all_written: Option<&'s [std::ops::Range<u64>]>,
    /// The instruction that this thread ran last, or 0 if it has been running natively.
    pub previous_pc: u64,
    pub(super) input_number_at: &'s Option<u64>,
    pub(super) slot: SlotId,
    pub(super) engine: &'s Engine,
    pub(super) on_entry: &'s Snapshot,
}

impl Step<'_, '_> {
    /// The frame's machine, for the hottest reads, which should not go through a table of methods.
    #[inline]
    pub fn machine(&self) -> &impl Machine {
        self.engine
    }

    #[inline]
    pub fn core(&self) -> &Core {
        self.engine.core()
    }

    /// Whether a location at a view may be meant only for the code that falls through to here, when a jump has come
    /// instead. GCC numbers the statements on both sides of a label alike.
    #[inline]
    pub fn may_have_bypassed(&self, location: &Location<'_>, view: View) -> bool {
        let at = |view| location.at(self.site.code.address, view).map(|found| std::ptr::from_ref(found).addr());
        self.has_come_by_jump() && at(view) != at(View::LAST)
    }

    /// Whether the instruction before this one can fall through to it, and has not.
    #[inline]
    pub fn has_come_by_jump(&self) -> bool {
        self.site.falls_from.is_some_and(|before| before != self.previous_pc)
    }

    /// The registers that were recorded when the call began.
    pub fn entry_registers(&self) -> &[(Reg, RegisterBytes)] {
        self.on_entry.registers()
    }

    pub fn input_number(&self) -> Option<u64> {
        Some(self.engine.load((*self.input_number_at)?, 8)? as u64)
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        procfs::mappings(self.engine.tracee.memory.tid())
    }

    pub fn heap_start(&self) -> Option<u64> {
        procfs::heap_start(self.engine.tracee.memory.tid())
    }

    pub fn has_other_threads(&self) -> bool {
        self.engine.tracee.has_other_threads()
    }

    pub fn is_in_child(&self) -> bool {
        self.engine.tracee.id != ProcessId::FIRST
    }

    /// Whether the run has had more than one process.
    pub fn has_other_processes(&self) -> bool {
        self.engine.tracee.has_relatives()
    }

    pub fn is_channel(&self, descriptor: i32) -> bool {
        procfs::is_channel(self.engine.tracee.memory.tid(), descriptor)
    }

    /// Whether reads are failing because the process has been killed. Such a failure says nothing about debug info.
    pub fn process_is_gone(&self) -> bool {
        self.engine.tracee.memory.is_gone()
    }
}
