//! Steps of the program: on the processor through ptrace, or inside our own process by the fast engine. Both leave
//! the same state and report the same writes. Nothing here knows about debug info.

mod cpu_time;
pub mod effects;
pub mod fast;
mod pages;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};

use crate::machine::{Machine, RegisterBytes, load_by_reading, register_bytes};
use crate::tracee::memory::PAGE_SIZE;
use crate::tracee::registers::{Core, Extended, TRAP_FLAG};
use crate::tracee::{Error, Family, Launch, Pid, Stepped, Tracee};
use crate::x86::{Bank, MAX_INSTRUCTION_SIZE, Reg};
use cpu_time::CpuDebt;
use fast::{Emulator, Features, State};
use pages::Pages;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum EngineKind {
    /// Runs watched instructions inside dwcheck; what it cannot prove safe takes a real step
    #[default]
    Fast,
    /// Single-steps the processor: the reference, and hundreds of times slower
    Ptrace,
}

/// The memory that a step wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Written {
    /// Empty if there was no write. A masked or conditional store counts in full.
    Range(Range<u64>),
    /// A system call, a signal frame, or an instruction whose reach is not known.
    Anything,
}

impl Written {
    pub const NOTHING: Self = Self::Range(0..0);

    #[inline]
    pub fn may_touch(&self, range: &Range<u64>) -> bool {
        !matches!(self, Self::Range(own) if own.end <= range.start || range.end <= own.start)
    }
}

/// Tells the fast engine how far it may go in one move.
pub trait Bounds {
    /// This changes whenever an answer may have.
    fn version(&self) -> u32;

    /// Whether a move that began at `start` may go on to run the instruction at `pc`.
    fn runs_on(&mut self, start: u64, pc: u64) -> bool;
}

/// The instructions that one move has run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    pub steps: u32,
    pub last_pc: u64,
}

/// The current thread's state, which is ahead of the real thread's while the fast engine works on it.
#[derive(Default)]
struct Cpu {
    core: Core,
    /// Fetched on first use.
    extended: OnceCell<Option<Box<Extended>>>,
    core_is_ahead: bool,
    extended_is_ahead: bool,
}

impl Cpu {
    /// The whole state, which is then taken to have changed.
    #[inline]
    fn changed_extended(&mut self, tid: Pid) -> Option<(&mut Core, &mut Extended)> {
        self.extended.get_or_init(|| Extended::fetch(tid));
        let extended = self.extended.get_mut()?.as_deref_mut()?;
        self.extended_is_ahead = true;
        Some((&mut self.core, extended))
    }
}

/// The costs of things in emulated steps, by which the stepping loop decides when to run natively instead.
mod cost {
    /// Beyond its first, a block runs this many instructions for the cost of one.
    pub const STEPS_IN_ONE: u32 = 8;
    pub const DECODING: u64 = 100;
    pub const PAGE: u64 = 150;
    pub const REAL_STEP: u64 = 2_500;
    /// Stopping again at a breakpoint and filling the caches anew.
    pub const NATIVE_RUN: u64 = 10_000;
    /// Building the encoder's tables. A run that is over sooner takes real steps only.
    pub const WARM_UP: u64 = 40_000;
    /// Signals are noticed, and other threads run, only between turns.
    pub const TURN: u64 = 400_000;
}

pub struct Engine {
    /// The process whose turn it is.
    pub tracee: Tracee,
    pub family: Family,
    tid: Pid,
    cpu: Cpu,
    /// Only the fast engine caches memory.
    pages: Option<RefCell<Pages>>,
    emulator: Option<Emulator>,
    written: Written,
    stretch: Stretch,
    /// The work done so far, in emulated steps.
    clock: u64,
    /// The length of a turn when there are several threads.
    shared_turn: u64,
    turn_ends_at: u64,
    /// The same, unless a signal is waiting for the real step that delivers it.
    emulate_until: u64,
    real_steps: u64,
    emulated_steps: u64,
    cpu_debt: CpuDebt,
}

impl Engine {
    pub fn start(launch: Launch, kind: EngineKind) -> Result<Self, Error> {
        Self::with_features(launch, (kind == EngineKind::Fast).then(Features::detect))
    }

    /// Emulates only instructions with these features; with none given, nothing.
    pub fn with_features(launch: Launch, features: Option<Features>) -> Result<Self, Error> {
        let shared_turn = if launch.is_randomised { cost::TURN / 7 } else { cost::TURN };
        let (family, tracee) = Family::start(launch)?;
        let emulator = features.and_then(Emulator::new);
        Ok(Self {
            tid: tracee.pid(),
            tracee,
            family,
            cpu: Cpu::default(),
            pages: emulator.as_ref().map(|_| RefCell::default()),
            emulator,
            written: Written::Anything,
            stretch: Stretch::default(),
            emulated_steps: 0,
            clock: 0,
            shared_turn,
            turn_ends_at: 0,
            emulate_until: 0,
            real_steps: 0,
            cpu_debt: CpuDebt::default(),
        })
    }

    /// Moves on to the next thread that is to be stepped, and gives its number if it is to be observed. The outer
    /// `None` is the end of the program.
    pub fn next_turn(&mut self) -> Result<Option<Option<u32>>, Error> {
        self.write_back()?;
        if self.turn_is_over() && self.cpu_debt.take_due(self.emulated_steps, self.tid) {
            self.tracee.spin(self.tid, self.pc(), cpu_time::SPIN)?;
        }
        while let Some((tid, number)) = self.family.next_turn(&mut self.tracee)? {
            self.tid = tid;
            self.written = Written::Anything;
            self.turn_ends_at =
                self.clock + if self.tracee.has_other_threads() { self.shared_turn } else { cost::TURN };
            if self.reload(true)? {
                return Ok(Some(number));
            }
        }
        Ok(None)
    }

    /// Lets the current thread run natively. It must not be on a breakpoint.
    pub fn release(&mut self) {
        self.tracee.release(self.tid);
    }

    #[inline]
    pub fn pc(&self) -> u64 {
        self.cpu.core[Reg::RIP]
    }

    pub fn core(&self) -> &Core {
        &self.cpu.core
    }

    pub fn extended(&self) -> Option<&Extended> {
        self.cpu.extended.get_or_init(|| Extended::fetch(self.tid)).as_deref()
    }

    /// What the last move has run.
    #[inline]
    pub fn stretch(&self) -> Stretch {
        self.stretch
    }

    /// What the last instruction wrote.
    pub fn written(&self) -> &Written {
        &self.written
    }

    #[inline]
    pub fn clock(&self) -> u64 {
        self.clock
    }

    /// How much stepping through unwatched code costs no more than running it natively.
    pub fn patience(&self) -> u64 {
        if self.emulator.is_some() { cost::NATIVE_RUN } else { 0 }
    }

    #[inline]
    pub fn turn_is_over(&self) -> bool {
        self.clock > self.turn_ends_at + cost::DECODING
    }

    pub fn real_steps(&self) -> u64 {
        self.real_steps
    }

    /// Whether the next move may be made inside our process.
    #[inline(always)]
    pub fn may_emulate(&self) -> bool {
        (cost::WARM_UP..self.emulate_until).contains(&self.clock)
    }

    /// Runs one instruction inside our process, or as many as `bounds` allow and a block has; or else changes nothing.
    #[inline(always)]
    pub fn emulate(&mut self, bounds: Option<&mut impl Bounds>) -> Option<()> {
        let (emulator, pages) = (self.emulator.as_mut()?, self.pages.as_mut()?.get_mut());
        let mut state = State { cpu: &mut self.cpu, pages, memory: &self.tracee.memory };
        let (stretch, written) = emulator.advance(&mut state, bounds)?;
        self.clock += u64::from(1 + stretch.steps / cost::STEPS_IN_ONE) + std::mem::take(&mut pages.work);
        self.emulated_steps += u64::from(stretch.steps);
        (self.stretch, self.written, self.cpu.core_is_ahead) = (stretch, Written::Range(written), true);
        Some(())
    }

    /// Makes a block of code that has not run before, so that tests reach all of it that way.
    pub fn translate_at_once(&mut self) {
        if let Some(emulator) = &mut self.emulator {
            emulator.hot = 0;
        }
    }

    /// Runs one instruction on the processor.
    #[cold]
    pub fn real_step(&mut self) -> Result<Stepped, Error> {
        self.write_back()?;
        let pc = self.pc();
        let instruction = decode(pc, |address, bytes| self.tracee.memory.read(address, bytes)).0;
        let is_syscall = crate::x86::enters_kernel(&instruction);
        let (written, traps) =
            (effects::written_by(&instruction, &self.cpu.core), self.cpu.core.other_flags & TRAP_FLAG != 0);
        (self.clock, self.real_steps) = (self.clock + cost::REAL_STEP, self.real_steps + 1);
        self.stretch = Stretch { steps: 1, last_pc: pc };
        let stepped = self.tracee.step(self.tid, pc, is_syscall)?;
        self.written = if stepped == Stepped::Done { written } else { Written::Anything };
        if stepped == Stepped::Away
            || self.tracee.news.has_new_image
            || !self.reload(self.written == Written::Anything)?
        {
            return Ok(Stepped::Away);
        }
        if matches!(instruction.mnemonic(), Mnemonic::Pushf | Mnemonic::Pushfq) && stepped == Stepped::Done && !traps {
            self.hide_pushed_trap_flag();
        }
        Ok(match (stepped, crate::x86::input_registers(&instruction)) {
            (Stepped::Done, Some(registers)) => Stepped::AfterInput(registers),
            _ => stepped,
        })
    }

    pub fn set_register(&mut self, reg: Reg, value: u64) {
        self.cpu.core[reg] = value;
        self.cpu.core_is_ahead = true;
    }

    /// Sets some of the program's memory to one byte, as far as it is mapped.
    #[inline]
    pub fn fill(&mut self, range: Range<u64>, byte: u8) {
        let memory = &self.tracee.memory;
        match &mut self.pages {
            Some(pages) => pages.get_mut().fill(memory, range, byte),
            None => memory.write(&[(range.start, &vec![byte; (range.end - range.start) as usize])]),
        }
    }

    /// Zeroes what the dynamic loader has left below the stack pointer. It holds clock readings, which would show in
    /// variables that are not yet set, and make two runs differ.
    pub fn clear_dead_stack(&mut self) -> Result<(), Error> {
        const DEPTH: usize = 24 << 10;
        self.write_back()?;
        self.tracee.memory.write(&[(self.cpu.core[Reg::RSP].wrapping_sub(DEPTH as u64), &vec![0; DEPTH])]);
        self.reload(true).map(drop)
    }

    fn hide_pushed_trap_flag(&self) {
        let (address, mut byte) = (self.cpu.core[Reg::RSP] + 1, [0]);
        if self.tracee.memory.read(address, &mut byte).is_some() {
            self.tracee.memory.write(&[(address, &[byte[0] & !(TRAP_FLAG >> 8) as u8])]);
        }
    }

    /// Brings the real thread and its memory up to date.
    fn write_back(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.cpu.core_is_ahead) {
            self.cpu.core.store(self.tid)?;
        }
        if let (true, Some(Some(extended))) =
            (std::mem::take(&mut self.cpu.extended_is_ahead), self.cpu.extended.get_mut())
        {
            extended.store(self.tid)?;
        }
        if let Some(pages) = &mut self.pages {
            pages.get_mut().write_back(&self.tracee.memory, !self.tracee.has_other_threads());
        }
        Ok(())
    }

    /// Forgets what may have changed while the real thread ran. False if it has been killed.
    fn reload(&mut self, after_anything: bool) -> Result<bool, Error> {
        if let Some(pages) = &mut self.pages {
            pages.get_mut().invalidate(after_anything, std::mem::take(&mut self.tracee.news.mappings_may_differ));
            pages.get_mut().contested = self.tracee.contested_words().map(|address| address / PAGE_SIZE).collect();
            self.emulate_until =
                if after_anything && self.tracee.has_queued_signal(self.tid) { 0 } else { self.turn_ends_at };
        }
        let Some(core) = Core::fetch(self.tid)? else { return Ok(false) };
        self.cpu = Cpu { core, ..Cpu::default() };
        Ok(true)
    }

    /// Changes the current thread's state, so that tests can start both engines from any.
    pub fn set_state(
        &mut self,
        core: &Core,
        change: impl FnOnce(&mut Extended),
        memory: &[(u64, &[u8])],
    ) -> Result<(), Error> {
        self.extended();
        if let Some(Some(extended)) = self.cpu.extended.get_mut() {
            change(extended);
        }
        (self.cpu.core, self.cpu.core_is_ahead, self.cpu.extended_is_ahead) = (core.clone(), true, true);
        self.write_back()?;
        self.tracee.memory.write(memory);
        self.turn_ends_at = self.clock + cost::TURN;
        self.reload(true).map(drop)
    }
}

/// The instruction at `pc` and its bytes. The next page is read only if it reaches there.
fn decode(pc: u64, mut read: impl FnMut(u64, &mut [u8]) -> Option<()>) -> (Instruction, [u8; MAX_INSTRUCTION_SIZE]) {
    let mut bytes = [0; MAX_INSTRUCTION_SIZE];
    let in_page = MAX_INSTRUCTION_SIZE.min((PAGE_SIZE - pc % PAGE_SIZE) as usize);
    let size = [MAX_INSTRUCTION_SIZE, in_page].into_iter().find(|&size| read(pc, &mut bytes[..size]).is_some());
    (Decoder::with_ip(64, &bytes[..size.unwrap_or(0)], pc, DecoderOptions::NONE).decode(), bytes)
}

impl Machine for Engine {
    #[inline(always)]
    fn word(&self, reg: Reg) -> Option<u64> {
        match reg.0 {
            ..=16 => Some(self.cpu.core[reg]),
            17..=32 => self.extended()?.vectors[usize::from(reg.0 - Reg::XMM0.0)]
                .first_chunk()
                .map(|low| u64::from_le_bytes(*low)),
            _ => self.register(reg)?.first_chunk().map(|low| u64::from_le_bytes(*low)),
        }
    }

    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        let core = &self.cpu.core;
        let word = |value: u64| register_bytes(&value.to_le_bytes());
        Some(match reg.bank()? {
            Bank::General(index) => word(core.general[index]),
            Bank::Flags => word(core.flags()),
            Bank::FsBase => word(core.fs_base),
            Bank::GsBase => word(core.gs_base),
            Bank::Vector(index) => self.extended()?.vectors[index],
            Bank::X87(index) => register_bytes(self.extended()?.x87_register(index)),
            Bank::Mmx(index) => register_bytes(self.extended()?.mmx_register(index)),
            Bank::Mask(index) => register_bytes(&self.extended()?.masks[index]),
            Bank::Mxcsr => word(self.extended()?.mxcsr.into()),
            Bank::Other => return None,
        })
    }

    #[inline]
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let memory = &self.tracee.memory;
        match &self.pages {
            Some(pages) => pages.borrow_mut().inspect(memory, address, buffer),
            None => memory.read(address, buffer),
        }
    }

    #[inline(always)]
    fn load(&self, address: u64, size: usize) -> Option<u128> {
        match self.pages.as_ref().and_then(|pages| pages.borrow().peek(address, size)) {
            None => load_by_reading(self, address, size),
            found => found,
        }
    }
}
