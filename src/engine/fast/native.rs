//! Running generated code: all of the fast engine's `unsafe`.
//!
//! Thunks are appended to a memfd that is mapped for execution only, so no page is ever both writable and executable.
//! A call is sound because a thunk can only be made from an [`Admitted`] instruction, and is only run when its
//! [`Precondition`] holds. It then touches nothing but its three arguments, cannot fault, and keeps the System V ABI.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;

use memmap2::{Mmap, MmapOptions};
use rustc_hash::FxHashMap;

use super::admit::{Admitted, MAX_OPERAND_SIZE};
use super::thunk::{Precondition, assemble};
use crate::arch::Reg;
use crate::number::{Kind, Number, little_endian};
use crate::tracee::registers::{Core, Extended};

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

/// Valid only with the [`Thunks`] that made it; an emulator has one.
#[derive(Clone, Copy)]
pub(super) struct Thunk {
    offset: u32,
    precondition: Precondition,
}

impl Thunk {
    #[inline(always)]
    pub fn needs_extended(self) -> bool {
        !matches!(self.precondition, Precondition::None | Precondition::Division { .. })
    }
}

pub(super) struct Thunks {
    file: File,
    code: Mmap,
    size: usize,
    by_bytes: FxHashMap<Vec<u8>, u32>,
}

impl Thunks {
    /// `None` where executable memfds are forbidden.
    pub fn new() -> Option<Self> {
        let file = crate::tracee::anonymous_file("dwcheck-thunks")?;
        file.set_len(CAPACITY as u64).ok()?;
        // SAFETY: only `add` changes the file, and only past every byte that has been run.
        let code = unsafe { MmapOptions::new().map_exec(&file) }.ok()?;
        Some(Self { file, code, size: 0, by_bytes: FxHashMap::default() })
    }

    pub fn add(&mut self, admitted: &Admitted) -> Option<Thunk> {
        let (bytes, precondition) = assemble(admitted)?;
        if let Some(&offset) = self.by_bytes.get(&bytes) {
            return Some(Thunk { offset, precondition });
        }
        let (offset, end) = (self.size as u32, self.size + bytes.len().next_multiple_of(ALIGNMENT));
        (end <= CAPACITY).then_some(())?;
        self.file.write_all_at(&bytes, offset.into()).ok()?;
        self.size = end;
        self.by_bytes.insert(bytes, offset);
        Some(Thunk { offset, precondition })
    }

    /// `None`, with nothing changed, if the instruction could fault.
    #[inline(always)]
    pub fn call(
        &self,
        thunk: Thunk,
        core: &mut Core,
        extended: Option<&mut Extended>,
        bounce: &mut Bounce,
    ) -> Option<()> {
        if !matches!((thunk.precondition, &extended), (Precondition::None, _) | (Precondition::Vectors, Some(_))) {
            holds(thunk.precondition, core, extended.as_deref(), bounce).then_some(())?;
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
