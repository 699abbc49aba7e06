//! The fast engine. The process stays stopped, and each instruction runs on the real processor inside dwcheck, against
//! our copy of its registers and pages. Only control flow, the stack and string moves are written out by hand.
//!
//! A step either completes or changes nothing; whatever might fault is left to a real step.

mod admit;
mod native;
mod plan;
mod thunk;

use std::ops::Range;

use iced_x86::ConditionCode;
use rustc_hash::FxHashMap;

pub use admit::Features;

use super::pages::Pages;
use super::{Cpu, MAX_INSTRUCTION_SIZE, cost};
use crate::tracee::memory::Memory;
use crate::tracee::registers::{ALIGNMENT_CHECK_FLAG, Core, DIRECTION_FLAG, Extended, TRAP_FLAG};
use crate::x86::Reg;
use native::{Bounce, Thunks};
use plan::{Action, Native, Source, StringMove};

/// A program that generates code without end must not make the plans grow without end.
const MAX_PLANS: usize = 1 << 18;
const UNLINKED: u32 = u32::MAX;

struct Plan {
    pc: u64,
    action: Action,
    size: u8,
    bytes: [u8; MAX_INSTRUCTION_SIZE],
    /// Of the pages, when the bytes were last seen to be there.
    code_version: u32,
    /// The plans that last followed this one: by falling through, and by a branch.
    successors: [u32; 2],
}

pub(super) struct Emulator {
    features: Features,
    thunks: Thunks,
    bounce: Bounce,
    plans: Vec<Plan>,
    by_pc: FxHashMap<u64, u32>,
    /// The last plan that ran, and which of its successors comes next.
    last: (u32, bool),
}

/// What an instruction works on.
struct State<'s> {
    cpu: &'s mut Cpu,
    pages: &'s mut Pages,
    memory: &'s Memory,
}

impl Emulator {
    /// `None` where generated code cannot be run.
    pub fn new(features: Features) -> Option<Self> {
        let thunks = Thunks::new()?;
        Some(Self {
            features,
            thunks,
            bounce: Bounce::default(),
            plans: Vec::new(),
            by_pc: FxHashMap::default(),
            last: (UNLINKED, false),
        })
    }

    /// Runs one instruction and gives the memory that it wrote. `None` if it needs a real step.
    #[inline(always)]
    pub fn step(&mut self, cpu: &mut Cpu, pages: &mut Pages, memory: &Memory, clock: &mut u64) -> Option<Range<u64>> {
        let pc = cpu.core[Reg::RIP];
        let guess =
            self.plans.get(self.last.0 as usize).map_or(UNLINKED, |last| last.successors[usize::from(self.last.1)]);
        let index = match self.plans.get(guess as usize) {
            Some(plan) if plan.pc == pc && plan.code_version == pages.code_version => guess,
            _ => self.find_plan(pc, pages, memory, clock),
        };
        if cpu.core.other_flags & (TRAP_FLAG | ALIGNMENT_CHECK_FLAG) != 0 || pages.is_full() {
            return None;
        }
        let plan = &self.plans[index as usize];
        let after = pc.wrapping_add(plan.size.into());
        let mut state = State { cpu, pages, memory };
        let (next, written) = match &plan.action {
            Action::Native(native) => (after, state.run(native, &self.thunks, &mut self.bounce)?),
            action => state.act(action, after)?,
        };
        (cpu.core[Reg::RIP], cpu.core_is_ahead) = (next, true);
        self.last = (index, next != after);
        *clock += 1 + std::mem::take(&mut pages.work);
        Some(written)
    }

    #[inline(never)]
    fn find_plan(&mut self, pc: u64, pages: &mut Pages, memory: &Memory, clock: &mut u64) -> u32 {
        let is_current = |plan: &Plan, pages: &mut Pages| {
            let (mut now, size) = ([0; MAX_INSTRUCTION_SIZE], usize::from(plan.size));
            plan.code_version == pages.code_version
                || (size > 0
                    && pages.read_code(memory, pc, &mut now[..size]).is_some()
                    && now[..size] == plan.bytes[..size])
        };
        let index = match self.by_pc.get(&pc) {
            Some(&index) if is_current(&self.plans[index as usize], pages) => index,
            _ => {
                if self.plans.len() == MAX_PLANS {
                    self.plans.clear();
                    self.by_pc.clear();
                }
                *clock += cost::DECODING;
                let (instruction, bytes) = super::decode(pc, |address, bytes| pages.read_code(memory, address, bytes));
                let action =
                    plan::choose(&instruction, &bytes, &self.features, &mut self.thunks).unwrap_or(Action::RealStep);
                let size = if instruction.is_invalid() { 0 } else { instruction.len() as u8 };
                let plan = Plan { pc, action, size, bytes, code_version: 0, successors: [UNLINKED; 2] };
                let index = *self.by_pc.entry(pc).or_insert(self.plans.len() as u32);
                if let Some(old) = self.plans.get_mut(index as usize) {
                    *old = plan
                } else {
                    self.plans.push(plan)
                }
                index
            }
        };
        self.plans[index as usize].code_version = pages.code_version;
        if let Some(last) = self.plans.get_mut(self.last.0 as usize) {
            last.successors[usize::from(self.last.1)] = index;
        }
        index
    }
}

const NO_WRITE: Range<u64> = 0..0;

/// A branch to any other address faults before it is taken.
fn canonical(target: u64) -> Option<u64> {
    (target >> 47 == 0).then_some(target)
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
        self.cpu.extended.get_or_init(|| Extended::fetch(self.memory.tid()));
        let extended = self.cpu.extended.get_mut()?.as_deref_mut()?;
        self.cpu.extended_is_ahead = true;
        Some((&mut self.cpu.core, extended))
    }

    /// Runs a hand-written action, and gives the next address and the memory written.
    #[inline(always)]
    fn act(&mut self, action: &Action, after: u64) -> Option<(u64, Range<u64>)> {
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
    fn run(&mut self, native: &Native, thunks: &Thunks, bounce: &mut Bounce) -> Option<Range<u64>> {
        let Some(operand) = &native.operand else { return self.call(native, thunks, bounce).map(|()| NO_WRITE) };
        let (address, size) = (operand.address.resolve(&self.cpu.core), usize::from(operand.size));
        if address & u64::from(operand.alignment_mask) != 0 {
            return None;
        }
        // A store may be masked, and leave some bytes as they were.
        self.pages.read(self.memory, address, &mut bounce.0[..size])?;
        if !operand.is_written {
            return self.call(native, thunks, bounce).map(|()| NO_WRITE);
        }
        self.pages.prepare_write(self.memory, address, size)?;
        self.call(native, thunks, bounce)?;
        self.pages.write(address, &bounce.0[..size]);
        Some(address..address + size as u64)
    }

    #[inline(always)]
    fn call(&mut self, native: &Native, thunks: &Thunks, bounce: &mut Bounce) -> Option<()> {
        if native.needs_extended {
            let (core, extended) = self.extended()?;
            return thunks.call(native.thunk, core, Some(extended), bounce);
        }
        thunks.call(native.thunk, &mut self.cpu.core, None, bounce)
    }
}
