//! Running generated code: all of the fast engine's `unsafe`.
//!
//! Thunks are appended to a memfd that is mapped for execution only, so no page is ever both writable and executable.
//! A call is sound because a thunk can only be made from an [`Admitted`] instruction, and is only run when its
//! [`Precondition`] holds. It then touches nothing but its three arguments, cannot fault, and keeps the System V ABI.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;

use cranelift_entity::PrimaryMap;
use memmap2::{Mmap, MmapOptions};
use rustc_hash::FxHashMap;

use super::admit::{Admitted, MAX_OPERAND_SIZE, Precondition};
use super::thunk::assemble;
use crate::number::{Kind, Number, little_endian};
use crate::table::index_type;
use crate::tracee::registers::{Core, Extended};
use crate::x86::Reg;

/// Room for some 300,000 different instructions. Past that, new ones take real steps.
const CAPACITY: usize = 16 << 20;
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

/// Whole code at an offset of the mapping, and what it needs. A thunk never leaves the [`Thunks`] that wrote it.
#[derive(Clone, Copy)]
struct Thunk {
    offset: u32,
    precondition: Precondition,
}

pub(super) struct Thunks {
    thunks: PrimaryMap<ThunkId, Thunk>,
    file: File,
    code: Mmap,
    size: usize,
    by_bytes: FxHashMap<Vec<u8>, ThunkId>,
}

impl Thunks {
    /// Gives `None` where executable memfds are forbidden.
    pub fn new() -> Option<Self> {
        let file = crate::tracee::anonymous_file("dwcheck-thunks")?;
        file.set_len(CAPACITY as u64).ok()?;
        // SAFETY: only `add` changes the file, and only past every byte that has been run.
        let code = unsafe { MmapOptions::new().map_exec(&file) }.ok()?;
        Some(Self { thunks: PrimaryMap::new(), file, code, size: 0, by_bytes: FxHashMap::default() })
    }

    pub fn add(&mut self, admitted: &Admitted) -> Option<ThunkId> {
        let bytes = assemble(admitted)?;
        let precondition = admitted.precondition();
        // The same code can have another precondition, as when one register stands in for the stack pointer.
        if let Some(&id) = self.by_bytes.get(&bytes)
            && self.thunks[id].precondition == precondition
        {
            return Some(id);
        }
        let (offset, end) = (self.size as u32, self.size + bytes.len().next_multiple_of(ALIGNMENT));
        if end > CAPACITY {
            return None;
        }
        self.file.write_all_at(&bytes, offset.into()).ok()?;
        self.size = end;
        let id = self.thunks.push(Thunk { offset, precondition });
        self.by_bytes.insert(bytes, id);
        Some(id)
    }

    /// Gives `None`, with nothing changed, if the instruction could fault.
    #[inline(always)]
    pub fn call(
        &self,
        id: ThunkId,
        core: &mut Core,
        extended: Option<&mut Extended>,
        bounce: &mut Bounce,
    ) -> Option<()> {
        let thunk = *self.thunks.get(id)?;
        let is_trivial =
            matches!((thunk.precondition, &extended), (Precondition::None, _) | (Precondition::Vectors, Some(_)));
        if !is_trivial && !holds(thunk.precondition, core, extended.as_deref(), bounce) {
            return None;
        }
        type Entry = extern "sysv64" fn(&mut Core, Option<&mut Extended>, &mut Bounce);
        // SAFETY: `add` wrote a whole thunk at this offset of the mapping, and its precondition has just been checked.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(self.code.as_ptr().add(thunk.offset as usize)) };
        entry(core, extended, bounce);
        Some(())
    }
}

fn holds(precondition: Precondition, core: &Core, extended: Option<&Extended>, bounce: &Bounce) -> bool {
    const SSE_MASKS: u32 = 0x1f80;
    const X87_MASKS: u8 = 0x3f;
    const X87_EXCEPTION_PENDING: u8 = 0x80;
    match (precondition, extended) {
        (Precondition::Division { bits, is_signed, divisor, shift }, _) => {
            let divisor = divisor
                .map_or_else(|| little_endian(&bounce.0[..usize::from(bits / 8)]), |reg| (core[reg] >> shift).into());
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
