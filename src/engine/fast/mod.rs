//! The fast engine. The process stays stopped, and each instruction runs on the real processor inside dwcheck, against
//! our copy of its registers and pages: at first one at a time, and in whole blocks once it has run often.
//!
//! An instruction either completes or changes nothing; whatever might fault is left to a real step.

mod admit;
mod block;
mod emit;
mod native;
mod plan;
mod single;

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};
use rustc_hash::FxHashMap;

pub use admit::Features;
pub(super) use single::State;

use super::{Bounds, MAX_INSTRUCTION_SIZE, Stretch, cost};
use crate::tracee::registers::{ALIGNMENT_CHECK_FLAG, TRAP_FLAG};
use crate::x86::Reg;
use block::{Exit, Onward, Translator};
use native::{BlockCode, Bounce, Generated};
use plan::Action;

/// The most instructions that one block runs.
pub const MAX_BLOCK_STEPS: u64 = 48;
/// Translating an instruction costs about as much as running it alone this often.
const HOT: u32 = 100;
/// A program that generates code without end must not make the plans grow without end.
const MAX_PLANS: usize = 1 << 18;
const RECENT_PLANS: usize = 1 << 14;
/// A program's own addresses have this many bits.
const ADDRESS_BITS: u32 = 47;

type InstructionBytes = [u8; MAX_INSTRUCTION_SIZE];

struct Plan {
    pc: u64,
    /// Of the pages, when the bytes were last seen to be there.
    code_version: u32,
    /// How often it has been run alone where a block could have begun.
    heat: u32,
    block: Option<Box<Block>>,
    action: Action,
    size: u8,
    bytes: InstructionBytes,
}

struct Block {
    code: BlockCode,
    exits: Vec<Exit>,
    /// Those of the pages and of the bounds, when it was last seen to fit both.
    versions: (u32, u32),
    parts: Vec<(u64, InstructionBytes)>,
    /// The instruction that the bounds have kept out of it, if that is why it ends.
    bound: Option<u64>,
}

pub(super) struct Emulator {
    features: Features,
    generated: Generated,
    bounce: Bounce,
    plans: Vec<Plan>,
    by_pc: FxHashMap<u64, u32>,
    /// In front of `by_pc`.
    recent: Box<[u32; RECENT_PLANS]>,
    /// The heat at which an instruction gets a block.
    pub hot: u32,
}

impl Emulator {
    /// `None` where generated code cannot be run.
    pub fn new(features: Features) -> Option<Self> {
        Some(Self {
            features,
            generated: Generated::new()?,
            bounce: Bounce::default(),
            plans: Vec::new(),
            by_pc: FxHashMap::default(),
            recent: vec![0; RECENT_PLANS].try_into().ok()?,
            hot: HOT,
        })
    }

    /// Runs one instruction, or with `bounds` perhaps several, and gives the memory that the last one wrote. `None` if it
    /// needs a real step.
    #[inline(always)]
    pub fn advance(
        &mut self,
        state: &mut State<'_>,
        bounds: Option<&mut impl Bounds>,
    ) -> Option<(Stretch, Range<u64>)> {
        let pc = state.cpu.core[Reg::RIP];
        if state.cpu.core.other_flags & (TRAP_FLAG | ALIGNMENT_CHECK_FLAG) != 0 || state.pages.is_full() {
            return None;
        }
        let index = self.plan_at(pc, state);
        if let Some(bounds) = bounds
            && let Some(done) = self.run_block(index, state, bounds)
        {
            return Some(done);
        }
        let written = self.run_alone(index, state)?;
        Some((Stretch { steps: 1, last_pc: pc }, written))
    }

    #[inline(never)]
    fn run_alone(&mut self, index: usize, state: &mut State<'_>) -> Option<Range<u64>> {
        let plan = &self.plans[index];
        let after = plan.pc.wrapping_add(plan.size.into());
        let (next, written) = match &plan.action {
            Action::Native(native) => (after, state.run(native, &self.generated, &mut self.bounce)?),
            action => state.act(action, after)?,
        };
        state.cpu.core[Reg::RIP] = next;
        Some(written)
    }

    /// Gives `None` if there is no block yet, or if it cannot run its first instruction.
    #[inline(always)]
    fn run_block(
        &mut self,
        index: usize,
        state: &mut State<'_>,
        bounds: &mut impl Bounds,
    ) -> Option<(Stretch, Range<u64>)> {
        let versions = (state.pages.code_version, bounds.version());
        let plan = &mut self.plans[index];
        if plan.block.is_none() && plan.heat < self.hot {
            plan.heat += 1;
            return None;
        } else if plan.block.as_ref().is_none_or(|block| block.versions != versions) {
            self.renew_block(index, state, bounds);
        }
        let block = self.plans[index].block.as_deref()?;
        let extended =
            if block.code.needs_extended() { Some(state.cpu.changed_extended(state.memory.tid())?) } else { None };
        let (core, extended) = match extended {
            Some((core, extended)) => (core, Some(extended)),
            None => (&mut state.cpu.core, None),
        };
        let table = state.pages.table();
        let exit = block.exits[self.generated.call_block(&block.code, core, extended, table)?];
        if exit.steps == 0 {
            return None;
        }
        if let Some(next) = exit.next {
            core[Reg::RIP] = next;
        }
        let start = if exit.stored == 0 { 0 } else { table.last_store };
        Some((Stretch { steps: exit.steps, last_pc: exit.last_pc }, start..start + u64::from(exit.stored)))
    }

    /// Makes a hot instruction's block, or sees whether the one that it has still fits the code and the bounds.
    #[inline(never)]
    fn renew_block(&mut self, index: usize, state: &mut State<'_>, bounds: &mut impl Bounds) {
        // Looking ahead must not empty the plans under our feet.
        if self.plans.len() + MAX_BLOCK_STEPS as usize >= MAX_PLANS || !block::can_translate(&self.plans[index].action)
        {
            (self.plans[index].block, self.plans[index].heat) = (None, 0);
            return;
        }
        let block = match self.plans[index].block.take() {
            Some(block) if self.fits(&block, state, bounds) => Some(block),
            Some(_) => None,
            None => self.translate(self.plans[index].pc, state, bounds),
        };
        let plan = &mut self.plans[index];
        (plan.block, plan.heat) = (block, 0);
        if let Some(block) = &mut plan.block {
            block.versions = (state.pages.code_version, bounds.version());
        }
    }

    fn fits(&mut self, block: &Block, state: &mut State<'_>, bounds: &mut impl Bounds) -> bool {
        let start = block.parts[0].0;
        for (number, (pc, bytes)) in block.parts.iter().enumerate() {
            let index = self.plan_at(*pc, state);
            if self.plans[index].bytes != *bytes || (number > 0 && !bounds.runs_on(start, *pc)) {
                return false;
            }
        }
        block.bound.is_none_or(|pc| !bounds.runs_on(start, pc))
    }

    fn translate(&mut self, start: u64, state: &mut State<'_>, bounds: &mut impl Bounds) -> Option<Box<Block>> {
        let mut translator = Translator::start(start)?;
        let (mut pc, mut parts, mut bound) = (start, Vec::new(), None);
        while parts.len() < MAX_BLOCK_STEPS as usize {
            let index = self.plan_at(pc, state);
            let plan = &mut self.plans[index];
            if !block::can_translate(&plan.action) {
                break;
            }
            // It has been as hot as the start, and needs no block of its own unless it stays so.
            plan.heat = 0;
            parts.push((pc, plan.bytes));
            let instruction = Decoder::with_ip(64, &plan.bytes, pc, DecoderOptions::NONE).decode();
            match translator.add(&instruction, &plan.action, admit::admit(&instruction, &self.features).as_ref())? {
                Onward::To(next) if bounds.runs_on(start, next) => pc = next,
                Onward::To(next) => {
                    bound = Some(next);
                    break;
                }
                Onward::Out => break,
            }
        }
        let (translated, exits) = translator.finish()?;
        let code = self.generated.add_block(&translated)?;
        Some(Box::new(Block { code, exits, versions: (0, 0), parts, bound }))
    }

    #[inline(always)]
    fn plan_at(&mut self, pc: u64, state: &mut State<'_>) -> usize {
        let slot = (pc ^ pc >> RECENT_PLANS.ilog2()) as usize % RECENT_PLANS;
        let is_current = |plan: &Plan| plan.pc == pc && plan.code_version == state.pages.code_version;
        if !self.plans.get(self.recent[slot] as usize).is_some_and(is_current) {
            self.recent[slot] = self.find_plan(pc, state);
        }
        self.recent[slot] as usize
    }

    #[inline(never)]
    fn find_plan(&mut self, pc: u64, State { pages, memory, .. }: &mut State<'_>) -> u32 {
        let mut is_current = |plan: &Plan| {
            let (mut now, size) = ([0; MAX_INSTRUCTION_SIZE], usize::from(plan.size));
            plan.code_version == pages.code_version
                || (size > 0
                    && pages.read_code(memory, pc, &mut now[..size]).is_some()
                    && now[..size] == plan.bytes[..size])
        };
        let index = match self.by_pc.get(&pc) {
            Some(&index) if is_current(&self.plans[index as usize]) => index,
            _ => {
                if self.plans.len() == MAX_PLANS {
                    self.plans.clear();
                    self.by_pc.clear();
                }
                pages.work += cost::DECODING;
                let (instruction, bytes) = super::decode(pc, |address, bytes| pages.read_code(memory, address, bytes));
                let action =
                    plan::choose(&instruction, &bytes, &self.features, &mut self.generated).unwrap_or(Action::RealStep);
                let size = if instruction.is_invalid() { 0 } else { instruction.len() as u8 };
                let plan = Plan { pc, action, size, bytes, code_version: 0, heat: 0, block: None };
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
        index
    }
}
