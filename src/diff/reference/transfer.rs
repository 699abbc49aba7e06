//! Decoding, once for each instruction, how it carries taint from its inputs to its outputs.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, MemorySize, Mnemonic, OpAccess, OpKind, Register, RflagsBits,
};
use smallvec::SmallVec;

use crate::engine::effects::Address;
use crate::x86::Reg;
use crate::x86::{general_register, repeats, writes};

/// The general registers by their DWARF numbers, then those below.
pub const SLOTS: usize = 64;
pub const FIRST_VECTOR: usize = 20;
/// The x87, MMX and mask registers share one taint.
pub const OTHERS: usize = 52;

#[derive(Clone, Copy)]
pub enum Operand {
    Register { slot: u8, offset: u8, size: u8 },
    Memory(Address, u16),
    Immediate(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Each byte keeps its taint, and those above become clean.
    Copy,
    /// `lea`.
    Locate,
    Add,
    /// `sub`, and `cmp` if there is no output.
    Subtract,
    And,
    /// `or` and `xor`.
    Merge,
    ShiftLeft,
    ShiftRight,
    /// Any tainted input taints all of each output.
    Mix,
    /// `movs` and `stos`.
    String {
        size: u8,
        copies: bool,
        repeats: bool,
    },
    /// Where it goes depends on its inputs.
    Branch,
}

pub struct Transfer {
    pub operation: Operation,
    pub inputs: SmallVec<[Operand; 3]>,
    pub outputs: SmallVec<[Operand; 2]>,
    pub reads_zero_flag: bool,
    pub reads_other_flags: bool,
    pub writes_flags: bool,
    pub rounds: bool,
    /// Whether its first input is an address, although it is not in a register or in memory.
    pub takes_address: bool,
    /// `push` and `pop`, which only save and restore.
    pub is_bookkeeping: bool,
}

/// `size` narrows a vector register to the part that a scalar operation uses.
fn register(register: Register, size: usize) -> Option<Operand> {
    let (slot, size) = match general_register(register) {
        Some(reg) => (reg.0.into(), register.size()),
        None if register.is_vector_register() => (FIRST_VECTOR + register.number(), size.min(16)),
        None if register.is_st() || register.is_mm() || register.is_k() => (OTHERS, 16),
        None => return None,
    };
    let offset = matches!(register, Register::AH | Register::BH | Register::CH | Register::DH).into();
    Some(Operand::Register { slot: slot as u8, offset, size: size as u8 })
}

/// The instruction's name without the `v` of AVX.
fn name_of(instruction: &Instruction) -> String {
    format!("{:?}", instruction.mnemonic()).to_lowercase().trim_start_matches('v').into()
}

impl Transfer {
    pub fn of(instruction: &Instruction, is_address: impl Fn(u64) -> bool) -> Self {
        let (name, memory_size) = (name_of(instruction), instruction.memory_size());
        let is_scalar = matches!(memory_size, MemorySize::Float32 | MemorySize::Float64)
            || ["ss", "sd"].iter().any(|end| name.ends_with(end) && !name.starts_with('p'))
            || name == "movq"
            || name == "movd";
        let is_narrow =
            memory_size == MemorySize::Float32 || name.ends_with("ss") && !name.starts_with("cvtsd") || name == "movd";
        let width = if !is_scalar {
            16
        } else if is_narrow {
            4
        } else {
            8
        };
        let memory = Address::of(instruction).map(|address| Operand::Memory(address, memory_size.size() as u16));
        let operand = |number: u32| match instruction.op_kind(number) {
            OpKind::Register => register(instruction.op_register(number), width),
            OpKind::Memory => memory,
            _ => instruction.try_immediate(number).ok().map(Operand::Immediate),
        };
        let is_arithmetic = ["add", "sub", "mul", "div", "sqrt", "fm", "fnm", "fadd", "fsub", "fdiv", "cvtsd2ss"]
            .iter()
            .any(|start| name.starts_with(start) && name.len() > 3);
        let mut transfer = Self {
            operation: Operation::Mix,
            inputs: SmallVec::new(),
            outputs: SmallVec::new(),
            reads_zero_flag: instruction.rflags_read() & RflagsBits::ZF != 0,
            reads_other_flags: instruction.rflags_read() & !(RflagsBits::ZF | RflagsBits::DF) != 0,
            writes_flags: instruction.rflags_modified() & RflagsBits::ZF != 0,
            rounds: is_arithmetic,
            takes_address: false,
            is_bookkeeping: instruction.is_stack_instruction(),
        };
        match shape(instruction, &name) {
            Some((operation, inputs, has_output)) => {
                let stack = |base, offset| Operand::Memory(Address::from_register(base, offset), 8);
                transfer.operation = operation;
                transfer.inputs.extend(inputs.iter().filter_map(|&number| operand(number)));
                // What a scalar move leaves of a vector register is never used.
                let whole = || register(instruction.op0_register(), 16).or(memory);
                transfer.outputs.extend(has_output.then(whole).flatten());
                match instruction.mnemonic() {
                    Mnemonic::Push => transfer.outputs.push(stack(Reg::RSP, -8)),
                    Mnemonic::Pop => transfer.inputs.push(stack(Reg::RSP, 0)),
                    Mnemonic::Leave => {
                        transfer.inputs.push(stack(Reg::RBP, 0));
                        transfer.outputs.extend(register(Register::RBP, 8));
                    }
                    _ => {}
                }
                transfer.takes_address = match (operation, transfer.inputs.first()) {
                    (Operation::Copy, Some(Operand::Immediate(value))) => is_address(*value),
                    (Operation::Locate, _) => {
                        instruction.is_ip_rel_memory_operand() || is_address(instruction.memory_displacement64())
                    }
                    _ => false,
                };
            }
            None => transfer.add_used(instruction, &name, width, memory),
        }
        transfer
    }

    fn add_used(&mut self, instruction: &Instruction, name: &str, width: usize, memory: Option<Operand>) {
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        let is_operand = |wanted: Register| {
            (0..instruction.op_count())
                .any(|number| instruction.op_register(number).full_register() == wanted.full_register())
        };
        let only_addresses = |found: Register| {
            [instruction.memory_base(), instruction.memory_index()].contains(&found) && !is_operand(found)
        };
        // These merge into their destination, whose old bits no compiler uses.
        let overwrites =
            ["cvt", "sqrt", "round", "rsqrt", "rcp", "bsr", "bsf"].iter().any(|start| name.starts_with(start));
        let last = instruction.op_register(instruction.op_count().saturating_sub(1));
        for used in info.used_registers().iter().filter(|used| !only_addresses(used.register())) {
            let is_read = used.access() != OpAccess::Write && !(overwrites && used.register() != last);
            self.inputs.extend(register(used.register(), width).filter(|_| is_read));
            self.outputs.extend(register(used.register(), 16).filter(|_| writes(used.access())));
        }
        for used in info.used_memory() {
            self.inputs.extend(memory.filter(|_| used.access() != OpAccess::Write));
            self.outputs.extend(memory.filter(|_| writes(used.access())));
        }
        if instruction.cpuid_features().contains(&iced_x86::CpuidFeature::FPU) {
            self.inputs.extend(register(Register::ST0, 16));
            self.outputs.extend(register(Register::ST0, 16));
        }
    }
}

/// For the instructions that are followed closely: the operation, which operands it reads, and whether it writes the
/// first.
fn shape(instruction: &Instruction, name: &str) -> Option<(Operation, &'static [u32], bool)> {
    use Mnemonic::*;
    let is_twice =
        instruction.op0_kind() == OpKind::Register && instruction.op0_register() == instruction.op1_register();
    let is_by_constant = instruction.op1_kind() == OpKind::Immediate8;
    Some(match instruction.mnemonic() {
        _ if instruction.is_string_instruction() => {
            let copies = name.starts_with("movs");
            (copies || name.starts_with("stos")).then_some(())?;
            let size = instruction.memory_size().size() as u8;
            (Operation::String { size, copies, repeats: repeats(instruction) }, &[], false)
        }
        Ret | Nop | Endbr64 => (Operation::Copy, &[], false),
        _ if instruction.flow_control() != FlowControl::Next => (Operation::Branch, &[0], false),
        Xor | Sub if is_twice => (Operation::Mix, &[], true),
        Test if is_twice => (Operation::Subtract, &[0], false),
        Push => (Operation::Copy, &[0], false),
        Pop => (Operation::Copy, &[], true),
        Leave => (Operation::Copy, &[], false),
        Mov | Movzx => (Operation::Copy, &[1], true),
        Lea => (Operation::Locate, &[1], true),
        Add => (Operation::Add, &[0, 1], true),
        Inc | Dec => (Operation::Add, &[0], true),
        Sub => (Operation::Subtract, &[0, 1], true),
        Cmp => (Operation::Subtract, &[0, 1], false),
        And => (Operation::And, &[0, 1], true),
        Test => (Operation::And, &[0, 1], false),
        Or | Xor => (Operation::Merge, &[0, 1], true),
        Shl | Sal if is_by_constant => (Operation::ShiftLeft, &[0, 1], true),
        Shr | Sar if is_by_constant => (Operation::ShiftRight, &[0, 1], true),
        _ if name.starts_with("cmov") => (Operation::Merge, &[0, 1], true),
        _ if instruction.op_count() == 2
            && ["movap", "movup", "movdqa", "movdqu", "movss", "movsd", "movq", "movd"]
                .iter()
                .any(|start| name.starts_with(start) && name != "movddup") =>
        {
            (Operation::Copy, &[1], true)
        }
        _ => return None,
    })
}
