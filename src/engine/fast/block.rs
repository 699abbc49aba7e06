//! Translating a run of the program's instructions into one function.
//!
//! A block has one way in and many ways out. It reaches memory only through the table of recent pages, and leaves before
//! an instruction whose page is not there, so that it cannot fault.

use std::mem::offset_of;

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Register};

use super::admit::{Admitted, Precondition};
use super::emit::{CORE, Emitter, MEMORY, OpenJump, Renamed, at};
use super::plan::{Action, Operand, Source};
use crate::engine::effects::Address;
use crate::engine::pages::{PageTable, RECENT, Recent};
use crate::tracee::memory::PAGE_SIZE;
use crate::tracee::registers::{Core, ZERO};
use crate::x86::Reg;

/// One way out of a block. The function returns its index.
#[derive(Clone, Copy, Default)]
pub(super) struct Exit {
    /// The next instruction, unless the block has computed it and put it in place.
    pub next: Option<u64>,
    /// How many instructions have run by then.
    pub steps: u32,
    /// The last of those, and how many bytes it has stored at [`PageTable::last_store`].
    pub last_pc: u64,
    pub stored: u8,
}

/// The code of a whole block, which only a [`Translator`] can make.
pub(super) struct Translated {
    code: Vec<u8>,
    precondition: Precondition,
}

impl Translated {
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    pub fn precondition(&self) -> Precondition {
        self.precondition
    }
}

/// What comes after an instruction that has been translated.
pub(super) enum Onward {
    To(u64),
    /// The block ends with it.
    Out,
}

pub(super) struct Translator {
    code: Emitter,
    /// The exit that would be taken at this point.
    here: Exit,
    side_exits: Vec<(OpenJump, Exit)>,
    precondition: Precondition,
}

/// Whether an action can be part of a block. A division and x87 code need a look at the state before each instruction.
pub(super) fn can_translate(action: &Action) -> bool {
    match action {
        Action::Native(native) => {
            matches!(native.precondition, Precondition::None | Precondition::Vectors | Precondition::MaskedSse)
        }
        Action::String(_) | Action::ZeroUpper | Action::RealStep => false,
        _ => true,
    }
}

fn negated(condition: ConditionCode) -> ConditionCode {
    use ConditionCode::*;
    let pairs = [(o, no), (b, ae), (e, ne), (be, a), (s, ns), (p, np), (l, ge), (le, g)];
    let opposite = pairs.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]);
    opposite.into_iter().find(|(own, _)| *own == condition).map_or(None, |(_, other)| other)
}

impl Translator {
    pub fn start(pc: u64) -> Option<Self> {
        let here = Exit { next: Some(pc), ..Exit::default() };
        Some(Self { code: Emitter::start()?, here, side_exits: Vec::new(), precondition: Precondition::None })
    }

    /// Adds an instruction that [`can_translate`]. One whose action is native comes with its admission.
    pub fn add(&mut self, instruction: &Instruction, action: &Action, admitted: Option<&Admitted>) -> Option<Onward> {
        use Register::{R8, RAX, RDI, RSI};
        let after = instruction.next_ip();
        let mut done = Exit { next: Some(after), steps: self.here.steps + 1, last_pc: instruction.ip(), stored: 0 };
        match action {
            Action::Native(native) => done.stored = self.compute(admitted?, native.operand.as_ref())?,
            Action::Branch { condition: ConditionCode::None, target } => done.next = Some(*target),
            Action::Branch { condition, target } => {
                self.code.load_flags()?;
                // A branch that goes back closes a loop, and is mostly taken.
                let (leaves_if, away, onward) =
                    if *target < after { (negated(*condition), after, *target) } else { (*condition, *target, after) };
                self.side_exits.push((self.code.jump_if(leaves_if), Exit { next: Some(away), ..done }));
                done.next = Some(onward);
            }
            Action::Jump(source) => {
                self.load_target(source)?;
                self.code.set(Reg::RIP, R8)?;
                done.next = None;
            }
            Action::Call(source) => {
                self.load_target(source)?;
                self.push(&Source::Constant(after))?;
                self.code.set(Reg::RIP, R8)?;
                done = Exit { next: None, stored: 8, ..done };
            }
            Action::Return => {
                self.load_target(&Source::Memory(Address::in_register(Reg::RSP)))?;
                self.code.set(Reg::RIP, R8)?;
                self.set_stack_pointer_above(Reg::RSP)?;
                done.next = None;
            }
            Action::Push(source) => {
                self.push(source)?;
                done.stored = 8;
            }
            Action::Pop { into, from } => {
                self.load(RAX, &Source::Memory(Address::in_register(*from)))?;
                self.set_stack_pointer_above(*from)?;
                self.code.set(*into, RAX)?;
            }
            Action::LoadAddress { into, address, mask } => {
                self.resolve(RSI, address)?;
                if *mask == u64::MAX {
                    self.code.set(*into, RSI)?;
                } else {
                    self.code.emit(Instruction::with2(Code::Mov_r32_rm32, Register::EDI, Register::ESI))?;
                    self.code.set(*into, RDI)?;
                }
            }
            Action::Nothing => {}
            Action::String(_) | Action::ZeroUpper | Action::RealStep => return None,
        }
        self.here = done;
        Some(done.next.map_or(Onward::Out, Onward::To))
    }

    pub fn finish(mut self) -> Option<(Translated, Vec<Exit>)> {
        let mut exits = Vec::new();
        let side_exits = self.side_exits.into_iter().map(|(jump, exit)| (Some(jump), exit));
        for (jump, exit) in std::iter::once((None, self.here)).chain(side_exits) {
            if let Some(jump) = jump {
                self.code.land(jump);
            }
            self.code.emit(Instruction::with2(Code::Mov_r32_imm32, Register::EAX, exits.len() as u32))?;
            self.code.bare(Code::Retnq)?;
            exits.push(exit);
        }
        Some((Translated { code: self.code.finish(), precondition: self.precondition }, exits))
    }

    /// Leaves before the instruction that is being translated, unless the last test gave zero.
    fn leave_unless_zero(&mut self) {
        self.code.holds_flags = false;
        self.side_exits.push((self.code.jump_if(ConditionCode::ne), self.here));
    }

    /// Gives the number of bytes that it stores.
    fn compute(&mut self, admitted: &Admitted, operand: Option<&Operand>) -> Option<u8> {
        match admitted.precondition() {
            Precondition::None => {}
            Precondition::Vectors if self.precondition == Precondition::MaskedSse => {}
            needed @ (Precondition::Vectors | Precondition::MaskedSse) => self.precondition = needed,
            Precondition::Division { .. } | Precondition::MaskedX87 => return None,
        }
        let (renamed, mut stored) = (Renamed::of(admitted)?, 0);
        if admitted.access().is_some() {
            let operand = operand?;
            self.locate(renamed.operand, operand)?;
            if operand.is_written {
                stored = operand.size;
            }
        }
        self.code.compute(&renamed)?;
        Some(stored)
    }

    /// Changes `rcx`, and no flags.
    fn resolve(&mut self, into: Register, address: &Address) -> Option<()> {
        let code = &mut self.code;
        let plus_rcx = |scale| MemoryOperand::with_base_index_scale(into, Register::RCX, scale);
        let has = |reg: Reg| usize::from(reg.0) != ZERO;
        if has(address.base) {
            code.get(into, address.base)?;
            let displacement = MemoryOperand::with_base_displ(into, address.displacement as i64);
            code.emit(Instruction::with2(Code::Lea_r64_m, into, displacement))?;
        } else {
            code.emit(Instruction::with2(Code::Mov_r64_imm64, into, address.displacement))?;
        }
        if has(address.index) {
            code.get(Register::RCX, address.index)?;
            code.emit(Instruction::with2(Code::Lea_r64_m, into, plus_rcx(1 << address.shift)))?;
        }
        if address.is_thread_local {
            code.emit(Instruction::with2(Code::Mov_r64_rm64, Register::RCX, at(CORE, offset_of!(Core, fs_base))))?;
            code.emit(Instruction::with2(Code::Lea_r64_m, into, plus_rcx(1)))?;
        }
        Some(())
    }

    /// Gives the address of our copy of an operand. Changes `rcx` and `rdx`.
    fn locate(&mut self, into: Register, operand: &Operand) -> Option<()> {
        use Register::{EDX, RCX, RDX};
        let (page_bits, entry_bits) = (PAGE_SIZE.ilog2(), size_of::<Recent>().ilog2());
        let entry = |field: usize| {
            MemoryOperand::with_base_index_scale_displ_size(
                MEMORY,
                RDX,
                1,
                (PageTable::ENTRIES_OFFSET + field) as i64,
                1,
            )
        };
        self.resolve(into, &operand.address)?;
        if operand.alignment_mask != 0 {
            self.code.emit(Instruction::with2(Code::Test_rm64_imm32, into, i32::from(operand.alignment_mask)))?;
            self.leave_unless_zero();
        }
        // The entry is that of the first byte's page, and its number is compared with that of the last byte's.
        self.code.copy(RDX, into)?;
        self.code.emit(Instruction::with2(Code::Shr_rm64_imm8, RDX, page_bits - entry_bits))?;
        self.code.emit(Instruction::with2(Code::And_rm32_imm32, EDX, (RECENT as u32 - 1) << entry_bits))?;
        self.code.emit(Instruction::with2(Code::Lea_r64_m, RCX, at(into, usize::from(operand.size) - 1)))?;
        self.code.emit(Instruction::with2(Code::Shr_rm64_imm8, RCX, page_bits))?;
        let number = if operand.is_written { offset_of!(Recent, writable) } else { offset_of!(Recent, readable) };
        self.code.emit(Instruction::with2(Code::Cmp_r64_rm64, RCX, entry(number)))?;
        self.leave_unless_zero();
        if operand.is_written {
            self.code.emit(Instruction::with2(
                Code::Mov_rm64_r64,
                at(MEMORY, offset_of!(PageTable, last_store)),
                into,
            ))?;
        }
        self.code.emit(Instruction::with2(Code::Add_r64_rm64, into, entry(offset_of!(Recent, shift))))
    }

    /// Changes `rcx`, `rdx` and `rsi`.
    fn load(&mut self, into: Register, source: &Source) -> Option<()> {
        match source {
            Source::Constant(value) => self.code.emit(Instruction::with2(Code::Mov_r64_imm64, into, *value)),
            Source::Register(reg) => self.code.get(into, *reg),
            Source::Memory(address) => {
                self.locate(Register::RSI, &Operand::word(*address, false))?;
                self.code.emit(Instruction::with2(Code::Mov_r64_rm64, into, at(Register::RSI, 0)))
            }
        }
    }

    /// Puts a branch's target into `r8`. One that is not canonical is left to fault in a real step.
    fn load_target(&mut self, source: &Source) -> Option<()> {
        self.load(Register::R8, source)?;
        self.code.copy(Register::RCX, Register::R8)?;
        self.code.emit(Instruction::with2(Code::Shr_rm64_imm8, Register::RCX, super::ADDRESS_BITS))?;
        self.leave_unless_zero();
        Some(())
    }

    fn push(&mut self, source: &Source) -> Option<()> {
        let top = Address { displacement: 8_u64.wrapping_neg(), ..Address::in_register(Reg::RSP) };
        self.load(Register::RAX, source)?;
        self.locate(Register::RSI, &Operand::word(top, true))?;
        self.code.emit(Instruction::with2(Code::Mov_rm64_r64, at(Register::RSI, 0), Register::RAX))?;
        self.resolve(Register::RSI, &top)?;
        self.code.set(Reg::RSP, Register::RSI)
    }

    fn set_stack_pointer_above(&mut self, reg: Reg) -> Option<()> {
        self.resolve(Register::RSI, &Address { displacement: 8, ..Address::in_register(reg) })?;
        self.code.set(Reg::RSP, Register::RSI)
    }
}
