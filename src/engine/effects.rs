//! What an instruction will do to memory, from its encoding alone.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, Register};

use super::Written;
use crate::tracee::registers::{Core, ZERO};
use crate::x86::{Reg, enters_kernel, general_register, repeats, writes};

/// A memory operand.
#[derive(Clone, Copy)]
pub struct Address {
    pub base: Reg,
    pub index: Reg,
    pub(super) shift: u8,
    pub(super) is_thread_local: bool,
    pub(super) displacement: u64,
}

impl Address {
    /// Gives `None` for 32-bit, vector and `gs` addressing.
    pub fn of(instruction: &Instruction) -> Option<Self> {
        if instruction.segment_prefix() == Register::GS {
            return None;
        }
        let part = |register: Register| match register {
            Register::None | Register::RIP => Some(Reg(ZERO as u16)),
            _ if register.is_gpr64() => general_register(register),
            _ => None,
        };
        Some(Self {
            base: part(instruction.memory_base())?,
            index: part(instruction.memory_index())?,
            shift: instruction.memory_index_scale().trailing_zeros() as u8,
            is_thread_local: instruction.segment_prefix() == Register::FS,
            displacement: instruction.memory_displacement64(),
        })
    }

    pub(super) fn in_register(base: Reg) -> Self {
        Self { base, index: Reg(ZERO as u16), shift: 0, is_thread_local: false, displacement: 0 }
    }

    pub(super) fn without_segment(self) -> Self {
        Self { is_thread_local: false, ..self }
    }

    #[inline(always)]
    pub fn resolve(&self, core: &Core) -> u64 {
        let segment = if self.is_thread_local { core.fs_base } else { 0 };
        core[self.base]
            .wrapping_add(core[self.index] << (self.shift & 3))
            .wrapping_add(self.displacement)
            .wrapping_add(segment)
    }
}

pub(super) fn written_by(instruction: &Instruction, core: &Core) -> Written {
    if enters_kernel(instruction) || instruction.is_invalid() {
        return Written::Anything;
    }
    let value = |register: Register, _, _| match register {
        Register::FS => Some(core.fs_base),
        Register::GS => Some(core.gs_base),
        _ if register.is_segment_register() => Some(0),
        _ => general_register(register).map(|reg| core[reg]),
    };
    let mut factory = InstructionInfoFactory::new();
    let stores: Vec<_> = factory.info(instruction).used_memory().iter().filter(|used| writes(used.access())).collect();
    let is_bit_string = instruction.op1_kind() == iced_x86::OpKind::Register
        && matches!(instruction.mnemonic(), Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc);
    match stores[..] {
        [] => Written::NOTHING,
        _ if repeats(instruction) && core[Reg::RCX] == 0 => Written::NOTHING,
        [store] if !is_bit_string => {
            let size = if repeats(instruction) { instruction.memory_size() } else { store.memory_size() }.size() as u64;
            match store.virtual_address(0, value) {
                Some(start) if size > 0 => Written::Range(start..start.saturating_add(size)),
                _ => Written::Anything,
            }
        }
        _ => Written::Anything,
    }
}
