//! Wrapping an admitted instruction in a function: load the registers that it uses, run it, store those that it wrote.
//!
//! The function takes the integer state in `rdi`, the extended state in `rsi` and the bounce buffer in `rdx`.

use std::mem::offset_of;

use iced_x86::{
    Code, Encoder, EncodingKind, IcedError, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, OpKind,
    Register,
};

use super::admit::{Admitted, Precondition};
use crate::tracee::registers::{Core, Extended};
use crate::x86::{Reg, general_register, has_memory_operand, writes};

/// The registers that a thunk may borrow, those that need no REX prefix first: `ah` cannot be used with one.
const SPARE: [Register; 9] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::RBX,
    Register::RBP,
    Register::R8,
    Register::R9,
    Register::R10,
];

struct Assembler(Encoder);

impl Assembler {
    fn emit(&mut self, instruction: Result<Instruction, IcedError>) -> Option<()> {
        self.0.encode(&instruction.ok()?, 0).ok().map(drop)
    }

    fn load(&mut self, code: Code, register: Register, base: Register, offset: usize) -> Option<()> {
        self.emit(Instruction::with2(code, register, at(base, offset)))
    }

    fn store(&mut self, code: Code, register: Register, base: Register, offset: usize) -> Option<()> {
        self.emit(Instruction::with2(code, at(base, offset), register))
    }

    fn on(&mut self, code: Code, base: Register, offset: usize) -> Option<()> {
        self.emit(Instruction::with1(code, at(base, offset)))
    }

    fn bare(&mut self, code: Code) -> Option<()> {
        self.emit(Ok(Instruction::with(code)))
    }
}

fn at(base: Register, offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset as i64)
}

/// Each register that an instruction uses, whole, and whether it is written.
fn used_registers(instruction: &Instruction) -> Vec<(Register, bool)> {
    let mut used: Vec<(Register, bool)> = Vec::new();
    for found in InstructionInfoFactory::new().info(instruction).used_registers() {
        let register = found.register().full_register();
        match used.iter_mut().find(|(known, _)| *known == register) {
            Some((_, is_written)) => *is_written |= writes(found.access()),
            None => used.push((register, writes(found.access()))),
        }
    }
    used
}

fn with_operand_at(mut instruction: Instruction, base: Register) -> Instruction {
    if has_memory_operand(&instruction) {
        instruction.set_memory_base(base);
        instruction.set_memory_index(Register::None);
        instruction.set_memory_index_scale(1);
        instruction.set_memory_displacement64(0);
        instruction.set_memory_displ_size(if base == Register::None { 8 } else { 0 });
    }
    instruction.set_segment_prefix(Register::None);
    instruction.set_has_lock_prefix(false);
    instruction.set_has_rep_prefix(false);
    instruction.set_has_repne_prefix(false);
    instruction
}

/// The part of `full` that has the size of `like`.
fn resized(full: Register, like: Register) -> Register {
    let number = full.number() as u32;
    match like.size() {
        1 if number < 4 => Register::AL + number,
        1 => Register::SPL + (number - 4),
        2 => Register::AX + number,
        4 => Register::EAX + number,
        _ => full,
    }
}

/// Gives `None` if no registers are left to borrow, or the instruction cannot be encoded with them.
pub(super) fn assemble(admitted: &Admitted) -> Option<Vec<u8>> {
    let used = used_registers(&with_operand_at(*admitted.instruction(), Register::None));
    let mut spare = SPARE.into_iter().filter(|spare| used.iter().all(|(register, _)| register != spare));
    // Taken in this order, neither of these two is the other's argument register.
    let state = spare.clone().find(|register| *register != Register::RDX)?;
    let buffer = spare
        .clone()
        .filter(|register| *register != state && *register != Register::RDI)
        .min_by_key(|register| *register != Register::RDX)?;
    let stand_in = spare.find(|register| ![state, buffer].contains(register))?;
    let real = |register: Register| if register == Register::RSP { stand_in } else { register };

    let mut instruction = with_operand_at(*admitted.instruction(), buffer);
    for number in
        (0..instruction.op_count()).filter(|&number| admitted.instruction().op_kind(number) == OpKind::Register)
    {
        if instruction.op_register(number).full_register() == Register::RSP {
            instruction.set_op_register(number, resized(stand_in, instruction.op_register(number)));
        }
    }
    // An instruction that used our stack pointer without naming it would have been a stack instruction.
    if used_registers(&instruction).iter().any(|(register, _)| *register == Register::RSP) {
        return None;
    }

    let (general, vectors): (Vec<_>, Vec<_>) =
        used.iter().copied().filter(|(register, _)| !register.is_st()).partition(|(register, _)| register.is_gpr());
    let precondition = admitted.precondition();
    let extended = ExtendedMoves { encoding: instruction.encoding(), vectors, precondition };
    let in_use = general.iter().map(|(register, _)| real(*register)).chain([state, buffer]);
    let mut saved: Vec<Register> =
        in_use.filter(|register| general_register(*register).is_some_and(Reg::is_callee_saved)).collect();
    if precondition.needs_extended() {
        saved.push(Register::RSI);
    }
    let slot = |register| general_register(register).map(|reg| offset_of!(Core, general) + 8 * usize::from(reg.0));
    // The decoder lists no flags for a count that moves nothing, yet a whole turn through the carry changes overflow.
    let is_shift = matches!(
        instruction.mnemonic(),
        Mnemonic::Rcl
            | Mnemonic::Rcr
            | Mnemonic::Rol
            | Mnemonic::Ror
            | Mnemonic::Shl
            | Mnemonic::Sal
            | Mnemonic::Shr
            | Mnemonic::Sar
            | Mnemonic::Shld
            | Mnemonic::Shrd
    );
    let uses_flags = is_shift || instruction.rflags_read() | instruction.rflags_modified() != 0;

    let mut code = Assembler(Encoder::new(64));
    saved.iter().try_for_each(|register| code.emit(Instruction::with1(Code::Push_r64, *register)))?;
    extended.load(&mut code)?;
    for (to, from) in [(state, Register::RDI), (buffer, Register::RDX)].into_iter().filter(|(to, from)| to != from) {
        code.emit(Instruction::with2(Code::Mov_r64_rm64, to, from))?;
    }
    if uses_flags {
        // Adding 0x7f to the saved overflow flag sets the real one; `popf` would be far slower.
        code.load(Code::Movzx_r32_rm16, Register::EAX, state, offset_of!(Core, status))?;
        code.emit(Instruction::with2(Code::Add_AL_imm8, Register::AL, 0x7f))?;
        code.bare(Code::Sahf)?;
    }
    general
        .iter()
        .try_for_each(|(register, _)| code.load(Code::Mov_r64_rm64, real(*register), state, slot(*register)?))?;
    code.emit(Ok(instruction))?;
    for (register, _) in general.iter().filter(|(_, is_written)| *is_written) {
        code.store(Code::Mov_rm64_r64, real(*register), state, slot(*register)?)?;
    }
    if uses_flags {
        code.bare(Code::Lahf)?;
        code.emit(Instruction::with1(Code::Seto_rm8, Register::AL))?;
        code.store(Code::Mov_rm16_r16, Register::AX, state, offset_of!(Core, status))?;
    }
    saved.iter().rev().try_for_each(|register| code.emit(Instruction::with1(Code::Pop_r64, *register)))?;
    extended.store(&mut code)?;
    code.bare(Code::Retnq)?;
    Some(code.0.take_buffer())
}

/// The part of a thunk that moves vector, mask and x87 state, at `rsi`.
struct ExtendedMoves {
    encoding: EncodingKind,
    vectors: Vec<(Register, bool)>,
    precondition: Precondition,
}

/// Rust code always runs with this, so there is nothing to save.
const DEFAULT_MXCSR: u32 = 0x1f80;

impl ExtendedMoves {
    /// The part of a register that the instruction can reach, its offset, and the codes that load and store it.
    fn part(&self, register: Register) -> (Register, usize, Code, Code) {
        let number = register.number() as u32;
        let offset = offset_of!(Extended, vectors) + 64 * register.number();
        match self.encoding {
            _ if register.is_k() => (
                register,
                offset_of!(Extended, masks) + 8 * register.number(),
                Code::VEX_Kmovq_kr_km64,
                Code::VEX_Kmovq_m64_kr,
            ),
            EncodingKind::Legacy => {
                (Register::XMM0 + number, offset, Code::Movups_xmm_xmmm128, Code::Movups_xmmm128_xmm)
            }
            EncodingKind::VEX => {
                (Register::YMM0 + number, offset, Code::VEX_Vmovups_ymm_ymmm256, Code::VEX_Vmovups_ymmm256_ymm)
            }
            _ => (register, offset, Code::EVEX_Vmovups_zmm_k1z_zmmm512, Code::EVEX_Vmovups_zmmm512_k1z_zmm),
        }
    }

    fn load(&self, code: &mut Assembler) -> Option<()> {
        for (part, offset, load, _) in self.vectors.iter().map(|(register, _)| self.part(*register)) {
            code.load(load, part, Register::RSI, offset)?;
        }
        match self.precondition {
            Precondition::MaskedSse => code.on(Code::Ldmxcsr_m32, Register::RSI, offset_of!(Extended, mxcsr)),
            Precondition::MaskedX87 => code.on(Code::Fxrstor64_m512byte, Register::RSI, offset_of!(Extended, x87)),
            _ => Some(()),
        }
    }

    fn store(&self, code: &mut Assembler) -> Option<()> {
        for (register, _) in self.vectors.iter().filter(|(_, is_written)| *is_written) {
            let (part, offset, _, store) = self.part(*register);
            code.store(store, part, Register::RSI, offset)?;
            // A VEX instruction clears its register beyond `ymm` too.
            if part.is_ymm() {
                for upper in (32..64).step_by(8) {
                    code.emit(Instruction::with2(Code::Mov_rm64_imm32, at(Register::RSI, offset + upper), 0))?;
                }
            }
        }
        match self.precondition {
            Precondition::MaskedSse => code.on(Code::Stmxcsr_m32, Register::RSI, offset_of!(Extended, mxcsr))?,
            Precondition::MaskedX87 => {
                code.on(Code::Fxsave64_m512byte, Register::RSI, offset_of!(Extended, x87))?;
                code.bare(Code::Fninit)?;
            }
            _ => {}
        }
        if matches!(self.precondition, Precondition::MaskedSse | Precondition::MaskedX87) {
            let scratch = MemoryOperand::with_base_displ(Register::RSP, -8);
            code.emit(Instruction::with2(Code::Mov_rm32_imm32, scratch, DEFAULT_MXCSR))?;
            code.emit(Instruction::with1(Code::Ldmxcsr_m32, scratch))?;
        }
        if self.encoding != EncodingKind::Legacy && !self.vectors.is_empty() {
            code.bare(Code::VEX_Vzeroupper)?;
        }
        Some(())
    }
}
