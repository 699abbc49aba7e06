//! Generating the code for one admitted instruction: load the registers that it uses, run it, store those that it wrote.
//!
//! Generated functions take the integer state, the extended state and their way to memory, and keep them in [`CORE`],
//! [`EXTENDED`] and [`MEMORY`]. Between two instructions of the program, all its state is in those.

use std::mem::offset_of;

use iced_x86::{
    Code, ConditionCode, Encoder, EncodingKind, IcedError, Instruction, InstructionInfoFactory, MemoryOperand,
    Mnemonic, OpKind, Register,
};

use super::admit::{Admitted, Precondition, STATUS_FLAGS};
use crate::tracee::registers::{Core, Extended};
use crate::x86::{Reg, general_register, has_memory_operand, writes};

pub(super) const CORE: Register = Register::R9;
const EXTENDED: Register = Register::R10;
/// A thunk has its bounce buffer here, and a block its table of pages.
pub(super) const MEMORY: Register = Register::R11;
/// The registers that stand in for the program's. Those with a high byte come first, as `bh` needs one.
const SCRATCH: [Register; 6] =
    [Register::RCX, Register::RDX, Register::RAX, Register::RSI, Register::RDI, Register::R8];

/// Writes one function.
pub(super) struct Emitter {
    encoder: Encoder,
    /// Whether the processor's status flags are the program's at this point.
    pub holds_flags: bool,
}

/// A conditional jump whose target is still to be written. This is the offset of its end.
pub(super) struct OpenJump(usize);

pub(super) fn at(base: Register, offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset as i64)
}

fn home_of(reg: Reg) -> MemoryOperand {
    at(CORE, offset_of!(Core, general) + 8 * usize::from(reg.0))
}

impl Emitter {
    pub fn start() -> Option<Self> {
        let mut code = Self { encoder: Encoder::new(64), holds_flags: false };
        for (kept, argument) in [(CORE, Register::RDI), (EXTENDED, Register::RSI), (MEMORY, Register::RDX)] {
            code.copy(kept, argument)?;
        }
        Some(code)
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.encoder.take_buffer()
    }

    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) -> Option<()> {
        self.encoder.encode(&instruction.ok()?, 0).ok().map(drop)
    }

    pub fn bare(&mut self, code: Code) -> Option<()> {
        self.emit(Ok(Instruction::with(code)))
    }

    pub fn copy(&mut self, to: Register, from: Register) -> Option<()> {
        self.emit(Instruction::with2(Code::Mov_r64_rm64, to, from))
    }

    /// Loads one of the program's registers.
    pub fn get(&mut self, to: Register, reg: Reg) -> Option<()> {
        self.emit(Instruction::with2(Code::Mov_r64_rm64, to, home_of(reg)))
    }

    /// Stores one of the program's registers.
    pub fn set(&mut self, reg: Reg, from: Register) -> Option<()> {
        self.emit(Instruction::with2(Code::Mov_rm64_r64, home_of(reg), from))
    }

    fn with_bytes<T>(&mut self, change: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut bytes = self.encoder.take_buffer();
        let result = change(&mut bytes);
        self.encoder.set_buffer(bytes);
        result
    }

    /// The condition must not be [`ConditionCode::None`].
    pub fn jump_if(&mut self, condition: ConditionCode) -> OpenJump {
        let opcode = 0x80 + (condition as u8 - ConditionCode::o as u8);
        self.with_bytes(|bytes| {
            bytes.extend([0x0f, opcode, 0, 0, 0, 0]);
            OpenJump(bytes.len())
        })
    }

    /// Makes a jump lead to what is written next.
    pub fn land(&mut self, OpenJump(end): OpenJump) {
        self.with_bytes(|bytes| {
            let distance = (bytes.len() - end) as u32;
            bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        });
    }

    /// Changes `rax`.
    pub fn load_flags(&mut self) -> Option<()> {
        if std::mem::replace(&mut self.holds_flags, true) {
            return Some(());
        }
        // Adding 0x7f to the saved overflow flag sets the real one; `popf` would be far slower.
        self.emit(Instruction::with2(Code::Movzx_r32_rm16, Register::EAX, at(CORE, offset_of!(Core, status))))?;
        self.emit(Instruction::with2(Code::Add_AL_imm8, Register::AL, 0x7f))?;
        self.bare(Code::Sahf)
    }

    fn store_flags(&mut self) -> Option<()> {
        self.holds_flags = true;
        self.bare(Code::Lahf)?;
        self.emit(Instruction::with1(Code::Seto_rm8, Register::AL))?;
        self.emit(Instruction::with2(Code::Mov_rm16_r16, at(CORE, offset_of!(Core, status)), Register::AX))
    }

    /// Runs an instruction. The address of its memory operand, if it has one, is in [`Renamed::operand`].
    pub fn compute(&mut self, renamed: &Renamed) -> Option<()> {
        let Renamed { instruction, general, extended, .. } = renamed;
        let borrows_rbx = general.iter().any(|stand_in| stand_in.ours == Register::RBX);
        if borrows_rbx {
            self.emit(Instruction::with1(Code::Push_r64, Register::RBX))?;
        }
        extended.load(self)?;
        if depends_on_flags(instruction) {
            self.load_flags()?;
        }
        for stand_in in general {
            self.get(stand_in.ours, stand_in.theirs)?;
        }
        self.emit(Ok(*instruction))?;
        for stand_in in general.iter().filter(|stand_in| stand_in.is_written) {
            self.set(stand_in.theirs, stand_in.ours)?;
        }
        if instruction.rflags_modified() & STATUS_FLAGS != 0 || is_shift(instruction) {
            self.store_flags()?;
        }
        if borrows_rbx {
            self.emit(Instruction::with1(Code::Pop_r64, Register::RBX))?;
        }
        extended.store(self)
    }
}

/// The decoder lists no flags for a count that moves nothing, yet a whole turn through the carry changes overflow.
fn is_shift(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Rcl | Rcr | Rol | Ror | Shl | Sal | Shr | Sar | Shld | Shrd)
}

/// Whether it reads a status flag, or may leave some as they were while it changes others.
fn depends_on_flags(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let modified = instruction.rflags_modified() & STATUS_FLAGS;
    // The manuals leave one flag of a logical operation undefined, and every processor clears it.
    let sets_all = modified & !instruction.rflags_undefined() == STATUS_FLAGS
        || matches!(instruction.mnemonic(), And | Or | Xor | Test);
    is_shift(instruction) || instruction.rflags_read() != 0 || (modified != 0 && !sets_all)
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

/// The part of `full` that is like `like`.
fn resized(full: Register, like: Register) -> Option<Register> {
    let number = full.number() as u32;
    let is_high_byte = (Register::AH..=Register::BH).contains(&like);
    Some(match like.size() {
        1 if is_high_byte && number < 4 => Register::AH + number,
        1 if is_high_byte => return None,
        1 if number < 4 => Register::AL + number,
        1 => Register::SPL + (number - 4),
        2 => Register::AX + number,
        4 => Register::EAX + number,
        _ => full,
    })
}

struct StandIn {
    ours: Register,
    theirs: Reg,
    is_written: bool,
}

/// An admitted instruction in terms of the registers that generated code may change.
pub(super) struct Renamed {
    instruction: Instruction,
    general: Vec<StandIn>,
    extended: ExtendedMoves,
    /// This is never `rax`, `rcx` or `rdx`.
    pub operand: Register,
}

impl Renamed {
    /// Gives `None` if no registers are left to stand in.
    pub fn of(admitted: &Admitted) -> Option<Self> {
        let mut instruction = with_operand_at(*admitted.instruction(), Register::None);
        let used = used_registers(&instruction);
        let mut spare = SCRATCH.into_iter().filter(|spare| used.iter().all(|(register, _)| register != spare));
        let (mut general, mut vectors) = (Vec::new(), Vec::new());
        for &(register, is_written) in &used {
            let Some(theirs) = general_register(register) else {
                if !register.is_st() {
                    vectors.push((register, is_written));
                }
                continue;
            };
            let is_it = |number: &u32| {
                let original = admitted.instruction();
                original.op_kind(*number) == OpKind::Register
                    && original.op_register(*number).full_register() == register
            };
            let operands: Vec<u32> = (0..instruction.op_count()).filter(is_it).collect();
            let ours = match register {
                _ if SCRATCH.contains(&register) => register,
                // `cmpxchg16b` uses it without naming it.
                Register::RBX if operands.is_empty() => register,
                _ if operands.is_empty() => return None,
                _ => spare.next()?,
            };
            for number in operands {
                instruction.set_op_register(number, resized(ours, instruction.op_register(number))?);
            }
            general.push(StandIn { ours, theirs, is_written });
        }
        let operand = spare.find(|register| !SCRATCH[..3].contains(register))?;
        let instruction = with_operand_at(instruction, operand);
        let is_ours = |register: Register| register == operand || general.iter().any(|known| known.ours == register);
        if used_registers(&instruction).iter().any(|(register, _)| register.is_gpr() && !is_ours(*register)) {
            return None;
        }
        let extended =
            ExtendedMoves { encoding: instruction.encoding(), vectors, precondition: admitted.precondition() };
        Some(Self { instruction, general, extended, operand })
    }
}

/// A function that runs one instruction, with the bounce buffer for its memory operand.
pub(super) fn thunk(admitted: &Admitted) -> Option<Vec<u8>> {
    let (mut code, renamed) = (Emitter::start()?, Renamed::of(admitted)?);
    code.copy(renamed.operand, MEMORY)?;
    code.compute(&renamed)?;
    code.bare(Code::Retnq)?;
    Some(code.finish())
}

/// The code that moves an instruction's vector, mask and x87 state.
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

    fn load(&self, code: &mut Emitter) -> Option<()> {
        for (part, offset, load, _) in self.vectors.iter().map(|(register, _)| self.part(*register)) {
            code.emit(Instruction::with2(load, part, at(EXTENDED, offset)))?;
        }
        match self.precondition {
            Precondition::MaskedSse => {
                code.emit(Instruction::with1(Code::Ldmxcsr_m32, at(EXTENDED, offset_of!(Extended, mxcsr))))
            }
            Precondition::MaskedX87 => {
                code.emit(Instruction::with1(Code::Fxrstor64_m512byte, at(EXTENDED, offset_of!(Extended, x87))))
            }
            _ => Some(()),
        }
    }

    fn store(&self, code: &mut Emitter) -> Option<()> {
        for (register, _) in self.vectors.iter().filter(|(_, is_written)| *is_written) {
            let (part, offset, _, store) = self.part(*register);
            code.emit(Instruction::with2(store, at(EXTENDED, offset), part))?;
            // A VEX instruction clears its register beyond `ymm` too.
            if part.is_ymm() {
                for upper in (32..64).step_by(8) {
                    code.emit(Instruction::with2(Code::Mov_rm64_imm32, at(EXTENDED, offset + upper), 0))?;
                }
            }
        }
        match self.precondition {
            Precondition::MaskedSse => {
                code.emit(Instruction::with1(Code::Stmxcsr_m32, at(EXTENDED, offset_of!(Extended, mxcsr))))?
            }
            Precondition::MaskedX87 => {
                code.emit(Instruction::with1(Code::Fxsave64_m512byte, at(EXTENDED, offset_of!(Extended, x87))))?;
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
