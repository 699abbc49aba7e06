//! Finding a module's thread-local storage in a running thread, by the slots that the dynamic loader has filled.

use super::Failure;
use super::modules::{Module, Modules};
use crate::machine::Machine;
use crate::program::elf::Elf;
use crate::program::slots::{TlsSlot, TlsSlotKind};
use crate::x86::Reg;

pub(super) const NO_BLOCK_YET: Failure = Failure::Undefined("this thread has no thread-local storage for it yet");

/// How the C library lays out a thread's vector of blocks (its DTV), which is at the thread pointer's second word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsLayout {
    /// A module takes 16 bytes, and the length comes just before the vector. A vector of `stale_generation` or older
    /// may list the block of an unloaded module under a new one's index.
    Glibc {
        stale_generation: u64,
    },
    /// A module takes 8 bytes, and the first entry is the length.
    Musl,
    Unknown,
}

impl TlsLayout {
    pub fn of_loader(loader: &Elf<'_>) -> Self {
        if loader.mentions_symbol("__dls3") || loader.mentions_symbol("_dlstart") {
            Self::Musl
        } else if loader.mentions_symbol("_dl_allocate_tls") {
            Self::Glibc { stale_generation: 0 }
        } else {
            Self::Unknown
        }
    }

    fn block(self, machine: &dyn Machine, index: u64) -> Option<u64> {
        let vector = vector_of(machine)?;
        let generation_or_length = load_word(machine, vector)?;
        let (length, entry_size) = match self {
            Self::Glibc { stale_generation } if generation_or_length > stale_generation => {
                (load_word(machine, vector.wrapping_sub(16))?, 16)
            }
            Self::Musl => (generation_or_length, 8),
            _ => return None,
        };
        if !(1..=length).contains(&index) {
            return None;
        }
        let block = load_word(machine, vector.wrapping_add(index.checked_mul(entry_size)?))?;
        // glibc has all ones there until the block is first used.
        Some(block).filter(|block| ![0, u64::MAX].contains(block))
    }
}

fn load_word(machine: &dyn Machine, address: u64) -> Option<u64> {
    machine.load(address, 8).map(|value| value as u64)
}

fn thread_pointer(machine: &dyn Machine) -> Option<u64> {
    machine.word(Reg::FS_BASE).filter(|pointer| *pointer != 0)
}

fn vector_of(machine: &dyn Machine) -> Option<u64> {
    load_word(machine, thread_pointer(machine)?.wrapping_add(8))
}

/// The generation of a thread's vector of blocks, which glibc raises when it brings the vector up to date.
pub fn tls_generation(machine: &dyn Machine) -> u64 {
    vector_of(machine).and_then(|vector| load_word(machine, vector)).unwrap_or(0)
}

impl Module<'_> {
    /// The address of the thread-local that a slot is for, in whichever module the loader found it.
    fn follow(self, machine: &dyn Machine, slot: &TlsSlot<'_>) -> Option<u64> {
        let thread = thread_pointer(machine)?;
        let in_block = |index, offset| Some(self.tls_layout.block(machine, index)?.wrapping_add(offset));
        let first = self.slot(machine, slot.address)?;
        match slot.kind {
            TlsSlotKind::Distance => Some(thread.wrapping_add(first)),
            TlsSlotKind::ModuleIndex if slot.symbol.is_none() => in_block(first, slot.offset),
            TlsSlotKind::ModuleIndex => in_block(first, self.slot(machine, slot.address.plus(8))?),
            // A descriptor's second word is a distance below the thread pointer, or points to an index and an offset.
            TlsSlotKind::Descriptor => match self.slot(machine, slot.address.plus(8))? {
                distance if (distance as i64) < 0 => Some(thread.wrapping_add(distance)),
                pair => in_block(load_word(machine, pair)?, load_word(machine, pair.wrapping_add(8))?),
            },
        }
    }

    /// The copy of an exported thread-local that this module's code uses, which may be another module's.
    pub(super) fn exported_thread_local(self, machine: &dyn Machine, offset: u64) -> Option<u64> {
        let slot = self.program.elf.tls_slots().iter().find(|slot| slot.symbol.is_some() && slot.offset == offset)?;
        self.follow(machine, slot)
    }

    /// Where this thread's copy of the module's own block starts.
    pub(super) fn tls_block(self, machine: &dyn Machine, modules: &Modules<'_>) -> Result<u64, Failure> {
        let elf = &self.program.elf;
        if let Some(distance) = elf.tls_distance() {
            return Ok(thread_pointer(machine).ok_or(NO_BLOCK_YET)?.wrapping_sub(distance));
        }
        let is_preempted = |symbol: &str| {
            let mut others = modules.programs().filter(|other| other.real_path != self.program.real_path);
            others.any(|other| other.elf.exports_thread_local(symbol))
        };
        let Some(slot) = elf.tls_slots().iter().find(|slot| !slot.symbol.is_some_and(is_preempted)) else {
            return Err(Failure::Unsupported("a thread-local of a library whose code has no slot for its own block"));
        };
        Ok(self.follow(machine, slot).ok_or(NO_BLOCK_YET)?.wrapping_sub(slot.offset))
    }
}
