//! Questions about one instruction that its encoding answers.

use iced_x86::{CpuidFeature, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::Reg;
use crate::addr::FileAddr;

pub const MAX_INSTRUCTION_SIZE: usize = 15;

/// Where a direct jump or call goes.
pub fn branch_target(instruction: &Instruction) -> Option<FileAddr> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| FileAddr(instruction.near_branch64()))
}

/// Whether it calls a function, directly or through a pointer.
pub fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

pub fn is_return(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Return
}

pub fn pushed_register(instruction: &Instruction) -> Option<Reg> {
    if instruction.mnemonic() == Mnemonic::Push { general_register(instruction.op0_register()) } else { None }
}

pub fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// Whether it is a string instruction with a `rep` prefix.
pub fn repeats(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}

pub fn enters_kernel(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Syscall | Mnemonic::Sysenter => true,
        Mnemonic::Int => instruction.immediate8() == 0x80,
        _ => false,
    }
}

/// The registers into which it reads a clock or a random number, if it does.
pub fn input_registers(instruction: &Instruction) -> Option<[Option<Reg>; 2]> {
    match instruction.mnemonic() {
        Mnemonic::Rdtsc | Mnemonic::Rdtscp => Some([Some(Reg::RAX), Some(Reg::RDX)]),
        Mnemonic::Rdrand | Mnemonic::Rdseed => Some([general_register(instruction.op0_register()), None]),
        _ => None,
    }
}

pub fn uses_x87(instruction: &Instruction) -> bool {
    let is_x87 =
        |feature: &CpuidFeature| matches!(feature, CpuidFeature::FPU | CpuidFeature::FPU287 | CpuidFeature::FPU387);
    instruction.cpuid_features().iter().any(is_x87) || instruction.mnemonic() == Mnemonic::Wait
}

pub fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The DWARF register that a general register is part of.
pub fn general_register(register: Register) -> Option<Reg> {
    const BY_ENCODING: [u16; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let number = register.is_gpr().then(|| register.full_register().number())?;
    Some(Reg(BY_ENCODING.get(number).copied().unwrap_or(number as u16)))
}

/// The general, vector and mask registers that it may write.
pub fn written_registers(instruction: &Instruction) -> Vec<Reg> {
    let mut written = Vec::new();
    for used in InstructionInfoFactory::new().info(instruction).used_registers() {
        let register = used.register();
        if !writes(used.access()) {
            continue;
        } else if register.is_vector_register() {
            written.push(Reg::vector(register.number() as u16));
        } else if register.is_k() {
            written.push(Reg::mask(register.number() as u16));
        } else {
            written.extend(general_register(register));
        }
    }
    written
}

#[cfg(test)]
pub(super) fn decode(bytes: &[u8]) -> Instruction {
    iced_x86::Decoder::new(64, bytes, 0).decode()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_registers_include_the_implicit_ones() {
        let div_rcx = decode(&[0x48, 0xf7, 0xf1]);
        let mut written = written_registers(&div_rcx);
        written.sort();
        assert_eq!(written, [Reg::RAX, Reg::RDX]);
        let addsd_xmm3_xmm1 = decode(&[0xf2, 0x0f, 0x58, 0xd9]);
        assert_eq!(written_registers(&addsd_xmm3_xmm1), [Reg::vector(3)]);
    }
}
