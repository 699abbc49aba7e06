//! What the recorder has to do at an instruction of the reference.

use iced_x86::{ConditionCode, FlowControl, Instruction, InstructionInfoFactory, MemorySize, Mnemonic, OpKind};

use crate::addr::FileAddr;
use crate::diff::callees::{Callee, live_instruction};
use crate::engine::effects::Address;
use crate::eval::frame::Code;
use crate::program::flow::{Flow, Node};
use crate::x86::{self, Reg, general_register};

#[derive(Clone, Copy)]
pub enum Action {
    Nothing,
    Store(Store),
    /// It stores elements of this size from `rdi` on.
    StringStore {
        size: u64,
        repeats: bool,
    },
    /// It changes memory atomically, which is how threads share out work.
    Atomic {
        address: Address,
        size: u64,
    },
    Call(Callee),
    Return,
    /// It does something other than add to these registers, which tells of their bits if they hold addresses.
    Examine([Option<Reg>; 2]),
    /// It compares two words, or subtracts them.
    Compare {
        left: Reg,
        right: Operand,
        is_equality: bool,
    },
    /// It turns floating-point values into an integer or a branch.
    Round,
}

/// A store of this many bytes. If they are the low half of a register, that is given too.
#[derive(Clone, Copy)]
pub struct Store {
    pub address: Address,
    pub size: u64,
    pub truncated: Option<Reg>,
    /// Whether it leaves all registers as they were, so that its address can be worked out afterwards.
    pub keeps_registers: bool,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Reg),
    Memory(Address),
}

/// A general register of at least 32 bits. A narrower one often has an old address left in its upper bits.
fn wide_register(instruction: &Instruction, operand: u32) -> Option<Reg> {
    let register = instruction.op_register(operand);
    if register.size() >= 4 { general_register(register) } else { None }
}

/// Whether the instruction before a move has loaded all 64 bits of its source, so that the move cuts a word short.
fn follows_wide_write(code: &Code<'_>, instruction: &Instruction) -> bool {
    // A load from the frame is of one of these sizes.
    [4, 7].into_iter().any(|size| {
        let before = code.module.program.instruction_at(FileAddr(code.address.0.wrapping_sub(size)));
        before.next_ip() == code.address.0 && before.op0_register() == instruction.op1_register().full_register()
    })
}

/// The instruction that has last written a register, if only straight code leads from there to a node.
fn last_writer(flow: &Flow, node: Node, reg: Reg) -> Option<Node> {
    const MAX_DISTANCE: usize = 16;
    let start = node.index();
    let only_predecessor = |&node: &Node| {
        let mut predecessors = flow.predecessors(node);
        predecessors.next().filter(|before| predecessors.next().is_none() && !x86::is_call(flow.instruction(*before)))
    };
    let mut before = std::iter::successors(only_predecessor(&node), only_predecessor).take(MAX_DISTANCE);
    before.find(|node| node.index() < start && x86::written_registers(flow.instruction(*node)).contains(&reg))
}

/// Whether a register may hold an address that nothing has looked at yet. A product is no address, however much it looks
/// like one: dividing 65,536 by 3 gives one of the usual place of the program.
fn may_hold_address(flow: &Flow, node: Node, reg: Reg, has_low_addresses: bool) -> bool {
    use Mnemonic::*;
    let Some(node) = last_writer(flow, node, reg) else { return true };
    let writer = flow.instruction(node);
    let is_result = general_register(writer.op0_register()) == Some(reg);
    match writer.mnemonic() {
        Mul | Imul | Div | Idiv => false,
        Shl | Shr | Sar | Rol | Ror if writer.op0_register().size() >= 4 => false,
        Cdqe | Movsxd => has_low_addresses,
        Mov if writer.op1_register().is_gpr64() => {
            wide_register(writer, 1).is_none_or(|source| may_hold_address(flow, node, source, has_low_addresses))
        }
        _ => has_low_addresses || !(is_result && writer.op0_register().is_gpr32()),
    }
}

impl Action {
    pub fn of(code: &Code<'_>, rounds_loosely: bool) -> Self {
        use Mnemonic::*;
        let instruction = live_instruction(code);
        if let Some(callee) = Callee::of(code) {
            return Self::Call(callee);
        }
        if let Some(store) = Self::store(&instruction) {
            return store;
        }
        let registers = [0, 1].map(|operand| wide_register(&instruction, operand));
        match instruction.mnemonic() {
            Ret => Self::Return,
            Mov if instruction.op1_register().is_gpr32() && follows_wide_write(code, &instruction) => {
                Self::Examine([registers[1], None])
            }
            Test | Xor if registers[0] == registers[1] => Self::Nothing,
            And if registers[0] == Some(Reg::RSP) => Self::Nothing,
            // GCC works on truth values with 32 bits, of which only the low 8 are set.
            Xor if instruction.op0_register().is_gpr32() => Self::Nothing,
            And if instruction.op0_register().is_gpr32() && instruction.try_immediate(1).unwrap_or(1) == 1 => {
                Self::Nothing
            }
            And | Test | Shl | Shr | Sar | Rol | Ror if registers[0].is_some() => Self::Examine([registers[0], None]),
            Xor | Imul if instruction.op_count() == 2 && registers[0].is_some() => Self::Examine(registers),
            Imul if instruction.op_count() == 3 => Self::Examine([registers[1], None]),
            Mul | Imul | Div | Idiv if instruction.op_count() == 1 => Self::Examine([Some(Reg::RAX), registers[0]]),
            Cmp | Sub => Self::comparison(code, &instruction).unwrap_or(Self::Nothing),
            Comiss | Comisd | Ucomiss | Ucomisd | Vcomiss | Vcomisd | Vucomiss | Vucomisd | Cvttss2si | Cvttsd2si
            | Vcvttss2si | Vcvttsd2si | Fcomip | Fucomip | Fistp | Fisttp
                if rounds_loosely =>
            {
                Self::Round
            }
            _ => Self::Nothing,
        }
    }

    fn store(instruction: &Instruction) -> Option<Self> {
        let stores =
            InstructionInfoFactory::new().info(instruction).used_memory().iter().any(|used| x86::writes(used.access()));
        if !stores || instruction.is_stack_instruction() {
            return None;
        }
        let size = instruction.memory_size().size() as u64;
        if instruction.is_string_instruction() {
            return Some(Self::StringStore { size, repeats: x86::repeats(instruction) });
        }
        let address = Address::of(instruction)?;
        if instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg {
            return Some(Self::Atomic { address, size });
        }
        let is_truncation = instruction.mnemonic() == Mnemonic::Mov && instruction.memory_size() == MemorySize::UInt32;
        let truncated = if is_truncation { wide_register(instruction, 1) } else { None };
        Some(Self::Store(Store {
            address,
            size,
            truncated,
            keeps_registers: x86::written_registers(instruction).is_empty(),
        }))
    }

    /// Leaves out the looks at registers that hold no address.
    pub fn without_idle_looks(self, flow: &Flow, node: Node, has_low_addresses: bool) -> Self {
        let wide = |reg: Option<Reg>| reg.filter(|reg| may_hold_address(flow, node, *reg, has_low_addresses));
        match self {
            Self::Examine(registers) => match registers.map(wide) {
                [None, None] => Self::Nothing,
                registers => Self::Examine(registers),
            },
            Self::Compare { left, .. } if wide(Some(left)).is_none() => Self::Nothing,
            Self::Store(store) => Self::Store(Store { truncated: wide(store.truncated), ..store }),
            other => other,
        }
    }

    fn comparison(code: &Code<'_>, instruction: &Instruction) -> Option<Self> {
        let word = |operand| match instruction.op_kind(operand) {
            OpKind::Register if instruction.op_register(operand).is_gpr64() => {
                wide_register(instruction, operand).map(Operand::Register)
            }
            OpKind::Memory if instruction.memory_size().size() == 8 => Address::of(instruction).map(Operand::Memory),
            _ => None,
        };
        let ((Operand::Register(left), right) | (right, Operand::Register(left))) = (word(0)?, word(1)?) else {
            return None;
        };
        let user = code.module.program.instruction_at(FileAddr(instruction.next_ip()));
        let is_equality = instruction.mnemonic() == Mnemonic::Cmp
            && matches!(user.condition_code(), ConditionCode::e | ConditionCode::ne);
        Some(Self::Compare { left, right, is_equality })
    }
}

/// Whether an instruction only feeds an assertion, such as Rust's on alignment. Both builds end alike, so neither fails it.
pub fn feeds_assertion(code: &Code<'_>, flow: &Flow) -> bool {
    const MAX_DISTANCE: usize = 6;
    let gives_up = |node: Node| {
        let callee = code.module.program.callee_symbol(flow.instruction(node));
        callee.is_some_and(|name| {
            ["abort", "__assert_fail"].contains(&name)
                || name.contains("panicking")
                || name.starts_with("__asan_report")
        })
    };
    let can_return =
        |way| flow.reach(vec![way], gives_up).ones().any(|index| x86::is_return(flow.instruction(Node::new(index))));
    let onwards = std::iter::successors(flow.node_at(code.address), |&node| flow.successors(node).next());
    let branch = onwards
        .take(MAX_DISTANCE)
        .find(|&node| flow.instruction(node).flow_control() == FlowControl::ConditionalBranch);
    branch.is_some_and(|branch| !flow.successors(branch).all(can_return))
}
