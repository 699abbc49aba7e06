//! The files with debug info that are mapped into one process.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::entry::Caller;
use crate::addr::{Bias, FileAddr};
use crate::arch::Reg;
use crate::machine::Machine;
use crate::program::Program;
use crate::program::elf::TlsBlock;

#[derive(Clone, Copy)]
pub struct Module<'a> {
    pub program: &'a Program<'a>,
    pub bias: Bias,
    /// Threads whose vector of blocks is of this generation or older may list an unloaded module's block as this one's.
    pub stale_generation: u64,
}

/// By return address and callee's entry.
type Callers<'a> = FxHashMap<(u64, u64), Option<Rc<Caller<'a>>>>;

#[derive(Default)]
pub struct Modules<'a> {
    /// Each with the addresses of its code.
    loaded: Vec<(Range<u64>, Module<'a>)>,

    pub(super) callers: RefCell<Callers<'a>>,
}

impl<'a> Modules<'a> {
    pub fn replace(&mut self, loaded: Vec<(Range<u64>, Module<'a>)>) {
        *self = Self { loaded, ..Self::default() };
    }

    pub fn loaded(&self) -> &[(Range<u64>, Module<'a>)] {
        &self.loaded
    }

    pub fn programs(&self) -> impl Iterator<Item = &'a Program<'a>> {
        self.loaded.iter().map(|(_, module)| module.program)
    }

    pub fn at(&self, code: u64) -> Option<Module<'a>> {
        self.loaded.iter().find(|(range, _)| range.contains(&code)).map(|(_, module)| *module)
    }

    pub fn of(&self, program: &'a Program<'a>) -> Option<Module<'a>> {
        self.loaded.iter().map(|(_, module)| *module).find(|module| std::ptr::eq(module.program, program))
    }
}

/// The generation of a thread's vector of thread-local blocks, which glibc raises when it brings that up to date.
pub fn tls_generation(machine: &dyn Machine) -> u64 {
    let vector = machine.word(Reg::FS_BASE).and_then(|thread| machine.load(thread.wrapping_add(8), 8));
    vector.and_then(|vector| machine.load(vector as u64, 8)).unwrap_or(0) as u64
}

impl Module<'_> {
    pub(super) fn slot(self, machine: &dyn Machine, slot: FileAddr) -> Option<u64> {
        machine.load(self.bias.live(slot), 8).map(|value| value as u64)
    }

    /// Where this thread's copy of the module's thread-local storage starts, if it has one yet.
    pub(super) fn tls_block(self, machine: &dyn Machine) -> Option<u64> {
        let thread = machine.word(Reg::FS_BASE).filter(|pointer| *pointer != 0)?;
        let word = |base: u64, offset: u64| machine.load(base.wrapping_add(offset), 8).map(|value| value as u64);
        // glibc's vector of blocks: 16 bytes a module, its length just before it, and all ones until first use.
        let in_vector = |index: u64| {
            let vector = word(thread, 8)?;
            let is_listed =
                word(vector, 0)? > self.stale_generation && index > 0 && index <= word(vector, 16u64.wrapping_neg())?;
            word(vector, index.checked_mul(16)?).filter(|block| is_listed && ![0, u64::MAX].contains(block))
        };
        let at_distance = |distance: u64, offset: u64| Some(thread.wrapping_add(distance).wrapping_sub(offset));
        match self.program.elf.tls_block()? {
            TlsBlock::Below(distance) => Some(thread.wrapping_sub(distance)),
            TlsBlock::ModuleSlot(slot) => in_vector(self.slot(machine, slot)?),
            TlsBlock::OffsetSlot { slot, offset } => at_distance(self.slot(machine, slot)?, offset),
            TlsBlock::Descriptor { slot, offset } => match self.slot(machine, slot.plus(8))? {
                distance if (distance as i64) < 0 => at_distance(distance, offset),
                index_address => in_vector(word(index_address, 0)?),
            },
        }
    }
}

impl PartialEq for Module<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.program, other.program) && self.bias == other.bias
    }
}
