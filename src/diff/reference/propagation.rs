//! Carrying taint through one instruction, before it runs.

use std::ops::Range;

use super::shadow::{POINTER, ROUNDED, Shadow, Taint, UNSTABLE};
use super::sharing::Sharing;
use super::transfer::{FIRST_VECTOR, OTHERS, Operand, Operation, SLOTS, Transfer};
use crate::diff::objects::Globals;
use crate::engine::effects::Address;
use crate::machine::Machine;
use crate::run::Step;
use crate::x86::Reg;

/// Below the stack pointer, and free for a function's use.
const RED_ZONE: u64 = 128;

/// One thread's.
pub struct Registers {
    slots: [Taint; SLOTS],
    /// Two addresses can be equal or not in every run, and still lie in either order.
    zero_flag: Taint,
    other_flags: Taint,
}

impl Default for Registers {
    fn default() -> Self {
        Self { slots: [Taint::CLEAN; SLOTS], zero_flag: Taint::CLEAN, other_flags: Taint::CLEAN }
    }
}

impl Registers {
    /// After code that we did not see, only its value tells what a scratch register that has changed holds.
    pub fn guess(&mut self, step: &Step<'_, '_>, before: &[u64; 16], globals: &Globals<'_>) {
        for reg in (0..Reg::RIP.0).map(Reg).filter(|reg| !reg.is_callee_saved()) {
            let (slot, value) = (usize::from(reg.0), step.core()[reg]);
            if value != before[slot] || reg == Reg::RAX || self.slots[slot].unset != 0 {
                self.slots[slot] = if globals.looks_like_address(value) { Taint::ADDRESS } else { Taint::CLEAN };
            }
        }
    }

    /// What a library's result may have been computed from.
    pub fn of_first_arguments(&self) -> u8 {
        (self.of(Reg::RDI) | self.of(Reg::RSI) | self.slots[FIRST_VECTOR].part(0, 4)).any_origins() & !POINTER
    }

    pub fn clear_vectors(&mut self) {
        self.slots[FIRST_VECTOR..].fill(Taint::CLEAN);
    }

    pub fn of(&self, reg: Reg) -> Taint {
        self.slots[usize::from(reg.0)]
    }

    pub fn add(&mut self, reg: Reg, taint: Taint) {
        self.slots[usize::from(reg.0)] |= taint.part(0, 8);
    }

    pub fn taint_float_result(&mut self, taint: Taint) {
        [FIRST_VECTOR, FIRST_VECTOR + 1, OTHERS].into_iter().for_each(|slot| self.slots[slot] |= taint);
    }

    /// The x87 stack is empty between calls.
    pub fn enter_function(&mut self, shadow: &mut Shadow, stack_pointer: u64) {
        self.slots[OTHERS] = Taint::CLEAN;
        shadow.fill(stack_pointer.wrapping_sub(RED_ZONE + 8), RED_ZONE + 8, Taint::UNSET);
    }
}

pub struct Propagation<'p, 's, 'a> {
    pub step: &'p Step<'s, 'a>,
    pub registers: &'p mut Registers,
    pub shadow: &'p mut Shadow,
    pub sharing: &'p mut Sharing,
    pub globals: &'p Globals<'a>,
    /// Added to whatever is stored, while the path that is taken may not be another run's.
    pub control: Taint,
    pub rounds_loosely: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub written: Range<u64>,
    pub branches_unstably: bool,
}

impl Propagation<'_, '_, '_> {
    /// What a value picks up from the address that it is at.
    #[inline(always)]
    fn of_address(&self, address: Address) -> Taint {
        let slot = |reg: Reg| self.registers.slots[usize::from(reg.0) % SLOTS];
        let both = slot(address.base).without_address() | slot(address.index).without_address();
        if both.is_clean() {
            both
        } else {
            Taint::of(both.mixed().any_origins() | if both.unset == 0 { 0 } else { UNSTABLE })
        }
    }

    #[inline(always)]
    fn read(&mut self, operand: Operand) -> Taint {
        match operand {
            Operand::Immediate(_) => Taint::CLEAN,
            Operand::Register { slot, offset, size } => {
                self.registers.slots[usize::from(slot) % SLOTS].part(offset.into(), size.into())
            }
            Operand::Memory(place, size) => {
                let (address, size) = (place.resolve(self.step.core()), usize::from(size));
                let mut taint = self.shadow.get(address, size) | self.of_address(place).part(0, size);
                // The loader and the libraries write addresses too.
                for offset in [0, 8].into_iter().filter(|offset| offset + 8 <= size) {
                    let value = || self.step.machine().load(address.wrapping_add(offset as u64), 8);
                    let is_address =
                        |it: u64| self.globals.looks_like_address(it) && self.step.machine().load(it, 1).is_some();
                    if taint.part(offset, 8).is_clean() && value().is_some_and(|it| is_address(it as u64)) {
                        taint = taint.with_part(offset, 8, Taint::ADDRESS);
                    }
                }
                if self.sharing.note(self.step, address, size as u64, false) {
                    taint |= Taint::of(UNSTABLE).part(0, size);
                }
                taint
            }
        }
    }

    #[inline(always)]
    fn value(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Immediate(value) => value,
            Operand::Register { slot, offset, .. } => self.step.core()[Reg(slot.into())] >> (8 * offset),
            Operand::Memory(place, size) => {
                self.step.machine().load(place.resolve(self.step.core()), usize::from(size).min(8)).unwrap_or(0) as u64
            }
        }
    }

    #[inline(always)]
    fn write(&mut self, operand: Operand, taint: Taint, transfer: &Transfer, outcome: &mut Outcome) {
        match operand {
            Operand::Immediate(_) => {}
            Operand::Register { slot, .. } if u16::from(slot) == Reg::RSP.0 => {}
            Operand::Register { slot, offset, size } => {
                let slot = &mut self.registers.slots[usize::from(slot) % SLOTS];
                // Compilers use nothing that lies above a narrow value. A low address is whole in 32 bits.
                *slot = match size {
                    _ if offset > 0 => slot.with_part(offset.into(), size.into(), taint),
                    4 if transfer.takes_address => taint,
                    _ => taint.part(0, size.into()),
                };
            }
            Operand::Memory(place, size) => {
                let address = place.resolve(self.step.core());
                let added = if transfer.is_bookkeeping { Taint::CLEAN } else { self.control | self.of_address(place) };
                self.shadow.set(address, size.into(), taint | added);
                self.sharing.note(self.step, address, size.into(), true);
                outcome.written = address..address.wrapping_add(size.into());
            }
        }
    }

    /// `in_one_object` tells whether the distance between two addresses is the same in every build.
    #[inline(always)]
    pub fn run(&mut self, transfer: &Transfer, in_one_object: impl Fn(u64, u64) -> bool) -> Outcome {
        let mut outcome = Outcome::default();
        self.registers.slots[usize::from(Reg::RSP.0)] = Taint::ADDRESS;
        let flag = |is_read: bool, taint: Taint| if is_read { taint } else { Taint::CLEAN };
        let flags = flag(transfer.reads_zero_flag, self.registers.zero_flag)
            | flag(transfer.reads_other_flags, self.registers.other_flags);
        let mut zero_flag = None;
        let result = match (transfer.operation, &transfer.inputs[..]) {
            (Operation::Copy, _) if transfer.takes_address => Taint::ADDRESS,
            (Operation::Copy, &[input]) => self.read(input),
            (Operation::Locate, &[Operand::Memory(place, _)]) => {
                let [base, index] = [place.base, place.index].map(|reg| self.registers.of(reg));
                sum(if transfer.takes_address { base | Taint::ADDRESS } else { base }, index)
            }
            (Operation::Add, &[only]) => sum(self.read(only), Taint::CLEAN),
            (Operation::Add, &[left, right]) => sum(self.read(left), self.read(right)),
            (Operation::Subtract, &[only]) => self.read(only).without_address().mixed(),
            (Operation::Subtract, &[left, right]) => {
                self.grow_stack(transfer, left, right);
                let (own, other) = (self.read(left), self.read(right));
                let rest = (own.without_address() | other.without_address()).mixed();
                zero_flag = Some(rest);
                match (own.is_address(), other.is_address()) {
                    (true, true) if in_one_object(self.value(left), self.value(right)) => rest,
                    (true, false) if !transfer.outputs.is_empty() => rest | Taint::ADDRESS,
                    // Every address lies above null and the other small numbers.
                    (true, false) if self.value(right) < 0x10000 => rest,
                    (false, false) => rest,
                    _ => rest | Taint::of(UNSTABLE),
                }
            }
            (Operation::And, &[left, right]) => {
                let (own, other) = (self.read(left), self.read(right));
                let mut unset = own.unset | other.unset;
                if unset != 0 {
                    // A bit that is set and zero decides the result.
                    unset &= (own.unset | u128::from(self.value(left))) & (other.unset | u128::from(self.value(right)));
                }
                Taint { unset, ..Taint { unset: 0, ..own | other }.mixed() }
            }
            (Operation::Merge, &[left, right]) => {
                let (own, other) = (self.read(left), self.read(right));
                // A conditional move takes one of them as it is.
                if transfer.writes_flags {
                    Taint { unset: own.unset | other.unset, ..(own | other).mixed() }
                } else {
                    own | other | flags
                }
            }
            (operation @ (Operation::ShiftLeft | Operation::ShiftRight), &[input, Operand::Immediate(count)]) => {
                let (own, count) = (self.read(input), count % 64);
                Taint {
                    unset: if operation == Operation::ShiftLeft { own.unset << count } else { own.unset >> count },
                    ..own.mixed()
                }
            }
            (Operation::String { size, copies, repeats }, _) => return self.string(size.into(), copies, repeats),
            (Operation::Branch, inputs) => {
                let decides = inputs.iter().fold(flags, |all, &input| all | self.read(input).without_address());
                let ignored = if self.rounds_loosely { POINTER } else { POINTER | ROUNDED };
                outcome.branches_unstably = decides.unset != 0 || decides.any_origins() & !ignored != 0;
                return outcome;
            }
            (_, inputs) => {
                let rounding = Taint::of(if transfer.rounds && self.rounds_loosely { ROUNDED } else { 0 });
                inputs.iter().fold(flags | rounding, |all, &input| all | self.read(input)).mixed()
            }
        };
        for &output in &transfer.outputs {
            self.write(output, result, transfer, &mut outcome);
        }
        if transfer.writes_flags {
            self.registers.other_flags = result.without_address().mixed();
            self.registers.zero_flag = zero_flag.unwrap_or(self.registers.other_flags);
        }
        outcome
    }

    #[inline(always)]
    fn grow_stack(&mut self, transfer: &Transfer, left: Operand, right: Operand) {
        if matches!(left, Operand::Register { slot, .. } if u16::from(slot) == Reg::RSP.0)
            && !transfer.outputs.is_empty()
        {
            // GCC also releases stack by subtracting a negative size.
            let size = u64::from(i32::try_from(self.value(right) as i64).unwrap_or(0).max(0) as u32);
            self.shadow.fill(self.value(left).wrapping_sub(size), size, Taint::UNSET);
        }
    }

    fn string(&mut self, size: u64, copies: bool, repeats: bool) -> Outcome {
        let core = self.step.core();
        let length = size.saturating_mul(if repeats { core[Reg::RCX] } else { 1 });
        let source = if copies { Source::Memory(core[Reg::RSI]) } else { Source::Filler(self.registers.of(Reg::RAX)) };
        Outcome { written: self.write_block(core[Reg::RDI], source, length), branches_unstably: false }
    }

    /// A block that the program or a library is about to copy or fill.
    pub fn write_block(&mut self, to: u64, source: Source, length: u64) -> Range<u64> {
        // A wild length ends in a fault, not in that many bytes.
        let last = to.wrapping_add(length.saturating_sub(1));
        let length = if length < 1 << 16 || self.step.machine().load(last, 1).is_some() { length } else { 0 };
        match source {
            Source::Memory(from) => {
                let is_shared = self.sharing.note(self.step, from, length, false);
                self.shadow.copy(to, from, length, self.control | Taint::of(if is_shared { UNSTABLE } else { 0 }));
            }
            Source::Filler(taint) => self.shadow.fill(to, length, taint.part(0, 1).mixed() | self.control),
        }
        self.sharing.note(self.step, to, length, true);
        to..to.wrapping_add(length)
    }
}

pub enum Source {
    Memory(u64),
    Filler(Taint),
}

#[inline(always)]
fn sum(left: Taint, right: Taint) -> Taint {
    match left.is_address() != right.is_address() {
        true => (left.without_address() | right.without_address()).mixed() | Taint::ADDRESS,
        false => (left | right).mixed(),
    }
}
