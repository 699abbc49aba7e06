//! Running generated code: all of the fast engine's `unsafe`.
//!
//! Code is appended to a memfd that is mapped for execution only, so no page is ever both writable and executable.
//! A call is sound because code can only be made from [`Admitted`] instructions and the translator's own, and is only
//! run when its [`Precondition`] holds. It then touches nothing but its three arguments and the pages that a
//! [`PageTable`] lends, cannot fault, and keeps the System V ABI.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;

use cranelift_entity::PrimaryMap;
use memmap2::{Mmap, MmapOptions};
use rustc_hash::FxHashMap;

use super::admit::{Admitted, MAX_OPERAND_SIZE, Precondition};
use super::block::Translated;
use super::emit;
use crate::engine::pages::PageTable;
use crate::number::{Kind, Number, little_endian};
use crate::table::index_type;
use crate::tracee::registers::{Core, Extended};
use crate::x86::Reg;

/// Room for some million instructions. Past that, no more blocks are made, and new instructions take real steps.
const CAPACITY: usize = 96 << 20;
/// Blocks leave this much of it to the thunks.
const KEPT_FOR_THUNKS: usize = 16 << 20;
const ALIGNMENT: usize = 16;

/// Stands in for an instruction's memory operand.
#[repr(C, align(64))]
pub(super) struct Bounce(pub [u8; MAX_OPERAND_SIZE]);

impl Default for Bounce {
    fn default() -> Self {
        Self([0; MAX_OPERAND_SIZE])
    }
}

index_type!(pub(super) ThunkId);

/// A whole function at an offset of the mapping, and what it needs. It is only given to the [`Generated`] that wrote it.
#[derive(Clone, Copy)]
struct Function {
    offset: u32,
    precondition: Precondition,
}

pub(super) struct BlockCode(Function);

impl BlockCode {
    #[inline(always)]
    pub fn needs_extended(&self) -> bool {
        self.0.precondition.needs_extended()
    }
}

pub(super) struct Generated {
    thunks: PrimaryMap<ThunkId, Function>,
    thunks_by_bytes: FxHashMap<Vec<u8>, ThunkId>,
    file: File,
    code: Mmap,
    size: usize,
}

impl Generated {
    /// Gives `None` where executable memfds are forbidden.
    pub fn new() -> Option<Self> {
        let file = crate::tracee::anonymous_file("dwcheck-code")?;
        file.set_len(CAPACITY as u64).ok()?;
        // SAFETY: only `append` changes the file, and only past every byte that has been run.
        let code = unsafe { MmapOptions::new().map_exec(&file) }.ok()?;
        Some(Self { thunks: PrimaryMap::new(), thunks_by_bytes: FxHashMap::default(), file, code, size: 0 })
    }

    fn append(&mut self, bytes: &[u8], precondition: Precondition, capacity: usize) -> Option<Function> {
        let (offset, end) = (self.size as u32, self.size + bytes.len().next_multiple_of(ALIGNMENT));
        if end > capacity {
            return None;
        }
        self.file.write_all_at(bytes, offset.into()).ok()?;
        self.size = end;
        Some(Function { offset, precondition })
    }

    pub fn add_thunk(&mut self, admitted: &Admitted) -> Option<ThunkId> {
        let (bytes, precondition) = (emit::thunk(admitted)?, admitted.precondition());
        if let Some(&id) = self.thunks_by_bytes.get(&bytes)
            && self.thunks[id].precondition == precondition
        {
            return Some(id);
        }
        let thunk = self.append(&bytes, precondition, CAPACITY)?;
        let id = self.thunks.push(thunk);
        self.thunks_by_bytes.insert(bytes, id);
        Some(id)
    }

    pub fn add_block(&mut self, translated: &Translated) -> Option<BlockCode> {
        self.append(translated.code(), translated.precondition(), CAPACITY - KEPT_FOR_THUNKS).map(BlockCode)
    }

    /// Gives `None`, with nothing changed, if the instruction could fault.
    #[inline(always)]
    pub fn call_thunk(
        &self,
        id: ThunkId,
        core: &mut Core,
        extended: Option<&mut Extended>,
        bounce: &mut Bounce,
    ) -> Option<()> {
        let thunk = *self.thunks.get(id)?;
        if !holds(thunk.precondition, core, extended.as_deref(), &bounce.0) {
            return None;
        }
        type Entry = extern "sysv64" fn(&mut Core, Option<&mut Extended>, &mut Bounce);
        // SAFETY: a whole thunk is at this offset of the mapping, and its precondition has just been checked.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(self.code.as_ptr().add(thunk.offset as usize)) };
        entry(core, extended, bounce);
        Some(())
    }

    /// Gives the index of the exit that was taken; or `None`, with nothing changed, if an instruction could fault.
    #[inline(always)]
    pub fn call_block(
        &self,
        BlockCode(block): &BlockCode,
        core: &mut Core,
        extended: Option<&mut Extended>,
        table: &mut PageTable,
    ) -> Option<usize> {
        if block.precondition != Precondition::None && !holds(block.precondition, core, extended.as_deref(), &[]) {
            return None;
        }
        type Entry = extern "sysv64" fn(&mut Core, Option<&mut Extended>, &mut PageTable) -> u32;
        // SAFETY: a whole block is at this offset of the mapping, and its precondition has just been checked. No
        // instruction in it can change what that rests on. The table's pages are borrowed with the table.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(self.code.as_ptr().add(block.offset as usize)) };
        Some(entry(core, extended, table) as usize)
    }
}

#[inline]
fn holds(precondition: Precondition, core: &Core, extended: Option<&Extended>, operand: &[u8]) -> bool {
    const SSE_MASKS: u32 = 0x1f80;
    const X87_MASKS: u8 = 0x3f;
    const X87_EXCEPTION_PENDING: u8 = 0x80;
    match (precondition, extended) {
        (Precondition::None, _) | (Precondition::Vectors, Some(_)) => true,
        (Precondition::Division { bits, is_signed, divisor, shift }, _) => {
            let divisor = divisor
                .map_or_else(|| little_endian(&operand[..usize::from(bits / 8)]), |reg| (core[reg] >> shift).into());
            quotient_fits(core, Number::new(Kind::Int { bits, signed: is_signed }, divisor))
        }
        (Precondition::MaskedSse, Some(state)) => state.mxcsr & SSE_MASKS == SSE_MASKS && state.mxcsr >> 16 == 0,
        (Precondition::MaskedX87, Some(state)) => {
            state.x87[0] & X87_MASKS == X87_MASKS && state.x87[2] & X87_EXCEPTION_PENDING == 0
        }
        _ => false,
    }
}

fn quotient_fits(core: &Core, divisor: Number) -> bool {
    let (kind, bits) = (divisor.kind(), divisor.kind().bits());
    let high = Number::new(kind, if bits == 8 { core[Reg::RAX] >> 8 } else { core[Reg::RDX] }.into());
    if !kind.is_signed() {
        return high.bits() < divisor.bits();
    }
    let dividend = high.as_signed() << bits | Number::new(kind, core[Reg::RAX].into()).bits() as i128;
    dividend
        .checked_div(divisor.as_signed())
        .is_some_and(|quotient| Number::new(kind, quotient as u128).as_signed() == quotient)
}
