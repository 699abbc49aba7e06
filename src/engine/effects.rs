//! What an instruction that takes a real step will do to memory, from its encoding alone.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};

use super::Written;
use crate::arch::Reg;
use crate::tracee::registers::Core;

/// The DWARF register that a general register is part of.
pub(super) fn general_register(register: Register) -> Option<Reg> {
    const BY_ENCODING: [u16; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let number = register.is_gpr().then(|| register.full_register().number())?;
    Some(Reg(BY_ENCODING.get(number).copied().unwrap_or(number as u16)))
}

pub(super) fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

pub(super) fn repeats(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}

pub(super) fn enters_kernel(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Syscall | Mnemonic::Sysenter => true,
        Mnemonic::Int => instruction.immediate8() == 0x80,
        _ => false,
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
            let start = store.virtual_address(0, value).filter(|_| size > 0);
            start.map_or(Written::Anything, |start| Written::Range(start..start.saturating_add(size)))
        }
        _ => Written::Anything,
    }
}
