//! The one stepping loop. It runs the program natively to the code that an [`Observer`] cares about, and hands the
//! observer each instruction there. Limits, signals, libraries and calls are its business alone.

mod calls;
mod libraries;
mod sites;
mod watchdog;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use calls::Call;
use calls::Calls;
use libraries::Libraries;
use sites::Sites;
pub use sites::{Interest, Site};
use watchdog::Watchdog;

use crate::arch::Reg;
use crate::engine::{Engine, EngineKind, Written};
use crate::error::Error;
use crate::eval::frame::{Frame, Ledger, Position};
use crate::eval::modules::Modules;
use crate::eval::thread_locals::tls_generation;
use crate::machine::{Machine, RegisterBytes, Snapshot};
use crate::program::Program;
use crate::program::lines::View;
use crate::program::location::Location;
use crate::tracee::procfs::{self, Mapping};
use crate::tracee::registers::Core;
use crate::tracee::{Exit, Launch, Stepped};

/// The program, about to run one watched instruction.
pub struct Step<'s, 'a> {
    /// Counts watched instructions, from 1.
    pub number: u64,
    pub site: &'s Site<'a>,
    pub call: Call,
    /// The way into the evaluator. It is at the instruction's last view.
    pub frame: Frame<'s, 'a>,
    /// What was written since the step before.
    pub written: &'s Written,
    /// The same with what unwatched code wrote, for an observer that wants it. `None` if that could be anything.
    pub all_written: Option<&'s [std::ops::Range<u64>]>,
    /// The instruction that this thread ran last, or 0 if it has been running natively.
    pub previous_pc: u64,
    engine: &'s Engine,
    on_entry: &'s Snapshot,
}

impl Step<'_, '_> {
    /// The frame's machine, for the hottest reads, which should not go through a table of methods.
    #[inline]
    pub fn machine(&self) -> &impl Machine {
        self.engine
    }

    #[inline]
    pub fn core(&self) -> &Core {
        self.engine.core()
    }

    /// Whether a location at a view may be meant only for the code that falls through to here, when a jump has come
    /// instead. GCC numbers the statements on both sides of a label alike.
    pub fn may_have_bypassed(&self, location: &Location<'_>, view: View) -> bool {
        let at = |view| location.at(self.site.code.address, view).map(|found| std::ptr::from_ref(found).addr());
        self.site.falls_from.is_some_and(|before| before != self.previous_pc) && at(view) != at(View::LAST)
    }

    /// Those that were recorded when the call began.
    pub fn entry_registers(&self) -> &[(Reg, RegisterBytes)] {
        self.on_entry.registers()
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        procfs::mappings(self.engine.tracee.memory.tid())
    }

    pub fn has_other_threads(&self) -> bool {
        self.engine.tracee.has_other_threads()
    }

    /// Whether reads are failing because the process has been killed. Such a failure says nothing about debug info.
    pub fn process_is_gone(&self) -> bool {
        self.engine.tracee.memory.is_gone()
    }
}

pub trait Observer<'a> {
    const WANTS_ALL_WRITES: bool = false;

    /// Adds what it wants to see of a module that has been loaded for the first time.
    fn watch(
        &mut self,
        program: &'a Program<'a>,
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) -> Result<(), Error>;

    /// A module has come or gone. Names may mean something else now, and sites are numbered anew.
    fn forget_sites(&mut self);

    /// No more modules can come, or the run has ended. This is the time to object to names that were not found.
    fn all_loaded(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<(), Error>;

    /// The program is about to run by itself, and may write where the observer does.
    fn pause(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Options<'o> {
    pub engine: EngineKind,
    pub max_steps: Option<u64>,
    pub timeout: Option<Duration>,
    /// System libraries to bring into scope, by the starts of their file names.
    pub libraries: &'o [String],
    /// Ends the run once it is set.
    pub interrupt: Option<&'o AtomicBool>,
    /// Called from another thread, a few times a second, with the time and the steps so far.
    pub progress: Option<&'o (dyn Fn(Duration, u64) + Sync)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(Exit),
    StepLimit,
    Timeout,
    Interrupted,
    /// The program stopped itself, and nothing continued it.
    Stopped,
}

pub struct Outcome {
    pub steps: u64,
    pub ending: Ending,
    /// Debug info that could not be read, and so was not observed.
    pub damage: Vec<String>,
}

pub fn run<'a>(
    program: &'a Program<'a>,
    launch: Launch,
    options: &Options<'_>,
    observer: &mut impl Observer<'a>,
) -> Result<Outcome, Error> {
    if !program.elf.is_runnable() {
        return Err(Error::NotRunnable(program.path.clone()));
    }
    let engine = Engine::start(launch, options.engine)?;
    let watchdog = Watchdog::new(options, engine.tracee.pid());
    let mut run = Run {
        engine,
        libraries: Libraries::new(program, options.libraries),
        sites: Sites::default(),
        calls: Calls::default(),
        interruptions: Vec::new(),
        last_pcs: Vec::new(),
        writes: Vec::new(),
        are_writes_known: false,
        ledger: Ledger::default(),
        steps: 0,
        max_steps: options.max_steps.unwrap_or(u64::MAX),
    };
    let ending = watchdog.guard(|| run.finish(observer, &watchdog))?;
    // Ctrl-C reaches the program too, and may end it before we look.
    let is_interrupted = options.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed));
    let ending = watchdog.verdict().or(is_interrupted.then_some(Ending::Interrupted)).unwrap_or(ending);
    if matches!(ending, Ending::Exited(_)) {
        run.libraries.settle(observer)?;
    }
    Ok(Outcome { steps: run.steps, ending, damage: run.libraries.damage() })
}

const SAVED_PC_IN_CONTEXT: u64 = std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64 + 8 * libc::REG_RIP as u64;

/// A watched instruction that was observed, and then not run because a signal came first.
struct Interruption {
    pc: u64,
    stack_pointer: u64,
    /// The stack pointer when the handler has returned.
    frame: u64,
    is_returning: bool,
}

struct Run<'o, 'a> {
    engine: Engine,
    libraries: Libraries<'o, 'a>,
    sites: Sites<'a>,
    calls: Calls,
    interruptions: Vec<Interruption>,
    /// By thread, the instruction that it ran last, if that was stepped.
    last_pcs: Vec<u64>,
    /// Since the last observation.
    writes: Vec<std::ops::Range<u64>>,
    are_writes_known: bool,
    ledger: Ledger,
    steps: u64,
    max_steps: u64,
}

impl<'a> Run<'_, 'a> {
    fn finish(&mut self, observer: &mut impl Observer<'a>, watchdog: &Watchdog<'_>) -> Result<Ending, Error> {
        while let Some(thread) = self.engine.next_turn()? {
            if std::mem::take(&mut self.engine.tracee.news.has_new_image) {
                self.sites.clear();
                self.interruptions.clear();
                self.libraries.on_new_image(&mut self.engine.tracee, &mut self.sites, observer)?;
            }
            let index = thread.unwrap_or(0) as usize;
            self.last_pcs.resize(self.last_pcs.len().max(index + 1), 0);
            let Some(last_pc) = self.turn(observer, thread, self.last_pcs[index])? else {
                return Ok(Ending::StepLimit);
            };
            self.last_pcs[index] = last_pc;
            watchdog.note_steps(self.steps);
            observer.pause()?;
        }
        Ok(self
            .engine
            .tracee
            .exit
            .filter(|_| !self.engine.tracee.was_left_stopped)
            .map_or(Ending::Stopped, Ending::Exited))
    }

    /// Steps one thread until another should run, and gives the last instruction stepped. `None` at the step limit.
    fn turn<O: Observer<'a>>(
        &mut self,
        observer: &mut O,
        thread: Option<u32>,
        mut last_pc: u64,
    ) -> Result<Option<u64>, Error> {
        let patience = self.engine.patience();
        // A turn that ran out in unwatched code goes on there for a while; one that began at a breakpoint does not.
        let mut release_at = if last_pc == 0 { 0 } else { self.engine.clock() + patience };
        let mut follows_observation = false;
        self.writes.clear();
        self.are_writes_known = false;
        loop {
            let pc = self.engine.pc();
            let mark = thread.and_then(|thread| Some((thread, self.sites.mark_at(pc)?)));
            let is_watched = match mark {
                Some((thread, mark)) => match self.visit(observer, thread, mark, last_pc, follows_observation)? {
                    Visit::OverLimit => return Ok(None),
                    visit => {
                        follows_observation = visit == Visit::Observed;
                        visit != Visit::Unwatched
                    }
                },
                None if self.engine.clock() >= release_at && !self.engine.tracee.memory.has_breakpoint(pc) => {
                    self.engine.release();
                    return Ok(Some(0));
                }
                None => {
                    follows_observation = false;
                    false
                }
            };
            let stack_pointer = self.engine.core()[Reg::RSP];
            let stepped = self.engine.step()?;
            match self.engine.written() {
                _ if !O::WANTS_ALL_WRITES => {}
                Written::Range(range) if range.is_empty() => {}
                Written::Range(range) => self.writes.push(range.clone()),
                Written::Anything => self.are_writes_known = false,
            }
            if is_watched {
                release_at = self.engine.clock() + patience;
            }
            last_pc = pc;
            match stepped {
                Stepped::Done if !self.engine.turn_is_over() => {}
                Stepped::InHandler => {
                    self.note_interruption(is_watched, pc, stack_pointer);
                    last_pc = 0;
                }
                _ => return Ok(Some(last_pc)),
            }
        }
    }

    /// Arranges not to observe an instruction again when its handler returns to it.
    fn note_interruption(&mut self, is_watched: bool, pc: u64, stack_pointer: u64) {
        let top = self.engine.core()[Reg::RSP];
        self.interruptions.retain(|earlier| earlier.frame != top + 8);
        if let Some(restorer) = self.engine.load(top, 8).filter(|_| is_watched) {
            self.sites.add_hook(restorer as u64, sites::Hook::SignalReturn, &mut self.engine.tracee.memory);
            self.interruptions.push(Interruption { pc, stack_pointer, frame: top + 8, is_returning: false });
        }
    }

    fn resumes_interruption(&mut self, pc: u64) -> bool {
        let stack_pointer = self.engine.core()[Reg::RSP];
        let is_it =
            |found: &mut Interruption| found.is_returning && (found.pc, found.stack_pointer) == (pc, stack_pointer);
        self.interruptions.extract_if(.., is_it).count() > 0
    }

    #[cold]
    fn run_hook(&mut self, observer: &mut impl Observer<'a>, hook: sites::Hook) -> Result<(), Error> {
        match hook {
            sites::Hook::SignalReturn => {
                let frame = self.engine.core()[Reg::RSP];
                // The handler may return past the instruction: after a system call, or because it has changed its
                // context.
                let resumes_at = self.engine.load(frame.wrapping_add(SAVED_PC_IN_CONTEXT), 8).map(|pc| pc as u64);
                self.interruptions.retain(|found| found.frame != frame || Some(found.pc) == resumes_at);
                self.interruptions.iter_mut().for_each(|found| found.is_returning |= found.frame == frame);
                Ok(())
            }
            sites::Hook::Loader => {
                self.libraries.generation = tls_generation(&self.engine);
                self.libraries.on_loader_event(&mut self.engine.tracee, &mut self.sites, observer)
            }
            sites::Hook::ProgramEntry => {
                self.engine.clear_dead_stack()?;
                self.are_writes_known = false;
                self.libraries.on_program_entry(&mut self.engine.tracee, &mut self.sites, observer)
            }
        }
    }

    #[inline]
    fn visit(
        &mut self,
        observer: &mut impl Observer<'a>,
        thread: u32,
        mut mark: usize,
        last_pc: u64,
        follows_observation: bool,
    ) -> Result<Visit, Error> {
        let pc = self.engine.pc();
        if let Some(hook) = self.sites.mark(mark).hook {
            self.run_hook(observer, hook)?;
            // The hook may have changed what is watched.
            let Some(again) = self.sites.mark_at(pc) else { return Ok(Visit::Unwatched) };
            mark = again;
        }
        let Some(tracked) = self.sites.mark(mark).function else { return Ok(Visit::Unwatched) };
        // Each round of a `rep` instruction is a step to the processor, and one instruction to us.
        if (self.sites.mark(mark).repeats && last_pc == pc)
            || (!self.interruptions.is_empty() && self.resumes_interruption(pc))
        {
            return Ok(Visit::Passed);
        }
        if self.sites.mark(mark).is_entry
            && let Some(entered) = self.sites.enter(tracked, last_pc, &mut self.engine.tracee.memory)
        {
            self.calls.enter(&self.engine, tracked, thread, entered);
        }
        let followed = Some(tracked).filter(|tracked| self.sites.is_followed(*tracked));
        let Some(site) = self.sites.observe(mark) else { return Ok(Visit::Passed) };
        if self.steps == self.max_steps {
            return Ok(Visit::OverLimit);
        }
        self.steps += 1;
        let position = Position::In(&site.code);
        let mut frame = Frame {
            machine: &self.engine,
            modules: &self.libraries.modules,
            position,
            view: View::LAST,
            on_entry: None,
            ledger: &self.ledger,
        };
        let activation = self.calls.current(self.engine.core(), &frame, followed, thread);
        frame.on_entry = Some(&activation.on_entry);
        let written = if follows_observation { self.engine.written() } else { &Written::Anything };
        observer.observe(&Step {
            number: self.steps,
            site,
            call: activation.call,
            frame,
            written,
            all_written: self.are_writes_known.then_some(&self.writes),
            previous_pc: last_pc,
            engine: &self.engine,
            on_entry: &activation.on_entry,
        })?;
        self.writes.clear();
        self.are_writes_known = true;
        Ok(Visit::Observed)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    Observed,
    /// Part of a watched function, but not shown to the observer.
    Passed,
    Unwatched,
    OverLimit,
}
