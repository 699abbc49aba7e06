//! Running one instruction at a time. Only control flow, the stack and string moves are written out by hand.

use std::ops::Range;

use iced_x86::ConditionCode;

use super::ADDRESS_BITS;
use super::native::{Bounce, Generated};
use super::plan::{Action, Native, Source, StringMove};
use crate::engine::Cpu;
use crate::engine::pages::Pages;
use crate::tracee::memory::Memory;
use crate::tracee::registers::{Core, DIRECTION_FLAG, Extended};
use crate::x86::Reg;

const NO_WRITE: Range<u64> = 0..0;

/// What an instruction works on.
pub(in crate::engine) struct State<'s> {
    pub cpu: &'s mut Cpu,
    pub pages: &'s mut Pages,
    pub memory: &'s Memory,
}

/// A branch to any other address faults before it is taken.
pub(super) fn canonical(target: u64) -> Option<u64> {
    (target >> ADDRESS_BITS == 0).then_some(target)
}

#[inline(always)]
fn holds(condition: ConditionCode, status: u16) -> bool {
    let [overflow, carry, parity, zero, sign] = [0, 8, 10, 14, 15].map(|bit| status >> bit & 1 == 1);
    match condition {
        ConditionCode::None => true,
        ConditionCode::o => overflow,
        ConditionCode::no => !overflow,
        ConditionCode::b => carry,
        ConditionCode::ae => !carry,
        ConditionCode::e => zero,
        ConditionCode::ne => !zero,
        ConditionCode::be => carry || zero,
        ConditionCode::a => !carry && !zero,
        ConditionCode::s => sign,
        ConditionCode::ns => !sign,
        ConditionCode::p => parity,
        ConditionCode::np => !parity,
        ConditionCode::l => sign != overflow,
        ConditionCode::ge => sign == overflow,
        ConditionCode::le => zero || sign != overflow,
        ConditionCode::g => !zero && sign == overflow,
    }
}

impl State<'_> {
    #[inline(always)]
    fn load(&mut self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.pages.read(self.memory, address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    #[inline(always)]
    fn store(&mut self, address: u64, bytes: &[u8]) -> Option<Range<u64>> {
        self.pages.prepare_write(self.memory, address, bytes.len())?;
        self.pages.write(address, bytes);
        Some(address..address + bytes.len() as u64)
    }

    #[inline(always)]
    fn value(&mut self, source: &Source) -> Option<u64> {
        match source {
            Source::Constant(value) => Some(*value),
            Source::Register(reg) => Some(self.cpu.core[*reg]),
            Source::Memory(address) => self.load(address.resolve(&self.cpu.core)),
        }
    }

    #[inline(always)]
    fn push(&mut self, value: u64) -> Option<Range<u64>> {
        let written = self.store(self.cpu.core[Reg::RSP].wrapping_sub(8), &value.to_le_bytes())?;
        self.cpu.core[Reg::RSP] = written.start;
        Some(written)
    }

    fn extended(&mut self) -> Option<(&mut Core, &mut Extended)> {
        self.cpu.changed_extended(self.memory.tid())
    }

    /// Runs a hand-written action, and gives the next address and the memory written.
    #[inline(always)]
    pub(super) fn act(&mut self, action: &Action, after: u64) -> Option<(u64, Range<u64>)> {
        match action {
            Action::Branch { condition, target } => {
                return Some((if holds(*condition, self.cpu.core.status) { *target } else { after }, NO_WRITE));
            }
            Action::Jump(source) => return Some((canonical(self.value(source)?)?, NO_WRITE)),
            Action::Call(source) => return Some((canonical(self.value(source)?)?, self.push(after)?)),
            Action::Return => {
                let target = canonical(self.load(self.cpu.core[Reg::RSP])?)?;
                self.cpu.core[Reg::RSP] += 8;
                return Some((target, NO_WRITE));
            }
            Action::Push(source) => return self.value(source).and_then(|value| Some((after, self.push(value)?))),
            Action::Pop { into, from } => {
                let address = self.cpu.core[*from];
                let value = self.load(address)?;
                self.cpu.core[Reg::RSP] = address + 8;
                self.cpu.core[*into] = value;
            }
            Action::LoadAddress { into, address, mask } => {
                self.cpu.core[*into] = address.resolve(&self.cpu.core) & mask
            }
            Action::String(string) => return self.string(string, after),
            Action::ZeroUpper => self.extended()?.1.vectors[..16].iter_mut().for_each(|vector| vector[16..].fill(0)),
            Action::Nothing => {}
            Action::Native(_) | Action::RealStep => return None,
        }
        Some((after, NO_WRITE))
    }

    /// One iteration a step, as under the trap flag.
    fn string(&mut self, string: &StringMove, after: u64) -> Option<(u64, Range<u64>)> {
        let core = &self.cpu.core;
        if string.repeats && core[Reg::RCX] == 0 {
            return Some((after, NO_WRITE));
        }
        let (size, mut bytes) = (u64::from(string.size), core[Reg::RAX].to_le_bytes());
        let stride = if core.other_flags & DIRECTION_FLAG == 0 { size } else { size.wrapping_neg() };
        if string.copies {
            self.pages.read(self.memory, core[Reg::RSI], &mut bytes[..size as usize])?;
        }
        let written = self.store(self.cpu.core[Reg::RDI], &bytes[..size as usize])?;
        let core = &mut self.cpu.core;
        core[Reg::RDI] = core[Reg::RDI].wrapping_add(stride);
        core[Reg::RSI] = core[Reg::RSI].wrapping_add(if string.copies { stride } else { 0 });
        core[Reg::RCX] -= u64::from(string.repeats);
        Some((if string.repeats && core[Reg::RCX] != 0 { core[Reg::RIP] } else { after }, written))
    }

    /// Runs an instruction on the processor, with its memory operand in the bounce buffer.
    #[inline(always)]
    pub(super) fn run(&mut self, native: &Native, code: &Generated, bounce: &mut Bounce) -> Option<Range<u64>> {
        let Some(operand) = &native.operand else { return self.call(native, code, bounce).map(|()| NO_WRITE) };
        let (address, size) = (operand.address.resolve(&self.cpu.core), usize::from(operand.size));
        if address & u64::from(operand.alignment_mask) != 0 {
            return None;
        }
        // A store may be masked, and leave some bytes as they were.
        self.pages.read(self.memory, address, &mut bounce.0[..size])?;
        if !operand.is_written {
            return self.call(native, code, bounce).map(|()| NO_WRITE);
        }
        self.pages.prepare_write(self.memory, address, size)?;
        self.call(native, code, bounce)?;
        self.pages.write(address, &bounce.0[..size]);
        Some(address..address + size as u64)
    }

    #[inline(always)]
    fn call(&mut self, native: &Native, code: &Generated, bounce: &mut Bounce) -> Option<()> {
        if native.precondition.needs_extended() {
            let (core, extended) = self.extended()?;
            return code.call_thunk(native.thunk, core, Some(extended), bounce);
        }
        code.call_thunk(native.thunk, &mut self.cpu.core, None, bounce)
    }
}
