//! Stepping the threads of a run, each in its turn.

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use super::images::Images;
use super::interruptions::{Interruptions, Position};
use super::libraries::Libraries;
use super::sites::{Hook, Mark, MarkId};
use super::stack::CallStacks;
use super::{Cutoff, Edit, Ending, Error, Observer, Options, Step};
use crate::engine::fast::MAX_BLOCK_STEPS;
use crate::engine::{Engine, Written};
use crate::eval::frame::{self, Frame, Ledger};
use crate::eval::thread_locals::tls_generation;
use crate::program::Program;
use crate::program::lines::View;
use crate::tracee::{Event, ProcessId, Stepped, procfs};

pub(super) struct Stepper<'o, 'a> {
    pub engine: Engine,
    program: &'a Program<'a>,
    /// The real path of the build that the program stands in for, if that is another.
    stands_for: Option<PathBuf>,
    pub libraries: Libraries<'o, 'a>,
    images: Images<'a>,
    stacks: CallStacks<'a>,
    interruptions: Interruptions,
    /// For each thread, the instruction that it ran last, or 0 if it has run natively since.
    last_pcs: Vec<u64>,
    /// The writes since the last observation, and whether those are all.
    writes: Vec<Range<u64>>,
    are_writes_known: bool,
    ledger: Ledger,
    /// Whether the last instruction was a watched one that fell through or made a direct jump.
    has_come_straight: bool,
    has_started: bool,
    pub steps: u64,
    max_steps: u64,
    input_number_at: Option<u64>,
}

/// What became of an instruction that has a mark.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    Observed,
    /// It was counted as a step, and not shown.
    Skipped,
    /// It is part of a watched function, and the instructions after it are not known to be steps.
    Passed,
    Unwatched,
    AtStepLimit,
    EndedByObserver,
}

/// What a move has meant for the thread's turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    GoesOn,
    /// It goes on, at the first instruction of a signal handler.
    InHandler,
    IsOver,
}

impl<'o, 'a> Stepper<'o, 'a> {
    pub fn new(engine: Engine, program: &'a Program<'a>, stands_for: Option<PathBuf>, options: &Options<'o>) -> Self {
        Self {
            engine,
            program,
            stands_for: stands_for.and_then(|path| path.canonicalize().ok()).filter(|path| *path != program.real_path),
            libraries: Libraries::new(program, options),
            images: Images::default(),
            stacks: CallStacks::default(),
            interruptions: Interruptions::default(),
            last_pcs: Vec::new(),
            writes: Vec::new(),
            are_writes_known: false,
            ledger: Ledger::default(),
            has_come_straight: false,
            has_started: false,
            steps: 0,
            input_number_at: options.input_number_at,
            max_steps: options.limits.max_steps.unwrap_or(u64::MAX),
        }
    }

    /// Runs until some thread is in watched code, and steps that one until another should run.
    pub fn take_turn<O: Observer<'a>>(&mut self, observer: &mut O) -> Result<ControlFlow<Ending>, O::Error> {
        let Some(thread) = self.engine.next_turn().map_err(Error::from)? else {
            return Ok(ControlFlow::Break(self.ending()));
        };
        self.follow_events(observer);
        let thread = if self.engine.tracee.news.has_new_image { self.on_new_image(observer)? } else { thread };
        let Some(thread) = thread else {
            self.engine.release();
            return Ok(ControlFlow::Continue(()));
        };
        if self.images.switch_to(self.engine.tracee.id) {
            observer.forget_sites();
        }
        self.stacks.switch_to(thread);
        let index = thread as usize;
        if self.last_pcs.len() <= index {
            self.last_pcs.resize(index + 1, 0);
        }
        let turn = self.step_thread(observer, thread, self.last_pcs[index])?;
        Ok(turn.map_continue(|last_pc| self.last_pcs[index] = last_pc))
    }

    fn follow_events<O: Observer<'a>>(&mut self, observer: &mut O) {
        for event in self.engine.family.events.drain(..) {
            match event {
                Event::Copied { parent, child } => self.images.share(parent, child),
                Event::Forked { parent, child } => {
                    self.stacks.fork(parent, child);
                    observer.fork(parent, child);
                }
                Event::Ended { process, .. } => self.images.leave(process),
            }
        }
    }

    /// Gives the number of the process's thread, unless the program that it has executed is not to be watched.
    fn on_new_image<O: Observer<'a>>(&mut self, observer: &mut O) -> Result<Option<u32>, O::Error> {
        let tracee = &mut self.engine.tracee;
        tracee.news.has_new_image = false;
        self.images.leave(tracee.id);
        let executable = procfs::executable(tracee.pid());
        if self.stands_for.as_ref() == Some(&executable) {
            tracee.execute_instead(&self.program.real_path).map_err(Error::from)?;
            return Ok(None);
        }
        // Whatever the first process becomes may load the user's libraries.
        if tracee.id != ProcessId::FIRST && !self.libraries.has_program(&executable) {
            tracee.leave_alone();
            return Ok(None);
        }
        let thread = tracee.watch().map_err(Error::from)?;
        self.stacks.abandon(thread);
        self.images.start(tracee.id);
        observer.forget_sites();
        self.libraries.on_new_image(tracee, &mut self.images.current, observer)?;
        Ok(Some(thread))
    }

    fn ending(&self) -> Ending {
        match self.engine.family.exit() {
            None => Ending::Cutoff(Cutoff::Stopped),
            Some(_) if self.engine.family.was_left_stopped => Ending::Cutoff(Cutoff::Stopped),
            Some(exit) if !self.has_started && self.steps == 0 => Ending::Cutoff(Cutoff::NeverStarted(exit)),
            Some(exit) => Ending::Exited(exit),
        }
    }

    /// Goes on with the last instruction that was stepped.
    fn step_thread<O: Observer<'a>>(
        &mut self,
        observer: &mut O,
        thread: u32,
        mut last_pc: u64,
    ) -> Result<ControlFlow<Ending, u64>, O::Error> {
        let patience = self.engine.patience();
        // A turn that ran out in unwatched code goes on there for a while; one that began at a breakpoint does not.
        let mut release_at = if last_pc == 0 { 0 } else { self.engine.clock() + patience };
        let mut visit = Visit::Unwatched;
        self.has_come_straight = false;
        self.writes.clear();
        self.are_writes_known = false;
        loop {
            let pc = self.engine.pc();
            if let Some(mark) = self.images.current.sites.mark_at(pc) {
                let follows_observation = visit == Visit::Observed && self.engine.stretch().steps == 1;
                visit = self.visit(observer, thread, mark, last_pc, follows_observation)?;
            } else if self.engine.clock() >= release_at && !self.engine.tracee.memory.has_breakpoint(pc) {
                self.engine.release();
                return Ok(ControlFlow::Continue(0));
            } else {
                visit = Visit::Unwatched;
            }
            let is_watched = match visit {
                Visit::Observed | Visit::Skipped | Visit::Passed => true,
                Visit::Unwatched => false,
                Visit::AtStepLimit => return Ok(ControlFlow::Break(Ending::Cutoff(Cutoff::StepLimit(self.steps)))),
                Visit::EndedByObserver => return Ok(ControlFlow::Break(Ending::ByObserver)),
            };
            let is_counted = matches!(visit, Visit::Observed | Visit::Skipped);
            let goes_singly =
                O::WANTS_ALL_WRITES || visit == Visit::Passed || self.max_steps - self.steps < MAX_BLOCK_STEPS;
            let bounds = if goes_singly { None } else { Some(&mut self.images.current.sites) };
            let is_emulated = self.engine.may_emulate() && self.engine.emulate(bounds).is_some();
            let turn = if is_emulated { Turn::GoesOn } else { self.step_really(thread, is_watched)? };
            let stretch = self.engine.stretch();
            if is_counted {
                self.steps += u64::from(stretch.steps - 1);
            }
            if O::WANTS_ALL_WRITES {
                self.note_write();
            }
            if is_watched {
                release_at = self.engine.clock() + patience;
            }
            self.has_come_straight &= is_counted && turn != Turn::InHandler;
            last_pc = if turn == Turn::InHandler { 0 } else { stretch.last_pc };
            if turn == Turn::IsOver || (turn == Turn::GoesOn && self.engine.turn_is_over()) {
                return Ok(ControlFlow::Continue(last_pc));
            }
        }
    }

    #[inline(never)]
    fn step_really(&mut self, thread: u32, is_watched: bool) -> Result<Turn, Error> {
        let position = Position::of(&self.engine);
        Ok(match self.engine.real_step()? {
            Stepped::Done => Turn::GoesOn,
            Stepped::AfterInput(registers) => {
                if is_watched {
                    for reg in registers.into_iter().flatten() {
                        let value = self.engine.core()[reg];
                        let value = self.engine.tracee.exchange(thread, value);
                        self.engine.set_register(reg, value);
                    }
                }
                Turn::GoesOn
            }
            Stepped::InHandler => {
                if let Some(restorer) =
                    self.interruptions.enter_handler(&self.engine, thread, is_watched.then_some(position))
                {
                    self.images.current.sites.add_hook(restorer, Hook::SignalReturn, &mut self.engine.tracee.memory);
                }
                Turn::InHandler
            }
            Stepped::Away => Turn::IsOver,
        })
    }

    #[inline]
    fn note_write(&mut self) {
        match self.engine.written() {
            Written::Range(range) if range.is_empty() => {}
            Written::Range(range) => self.writes.push(range.clone()),
            Written::Anything => self.are_writes_known = false,
        }
    }

    #[cold]
    fn run_hook<O: Observer<'a>>(&mut self, observer: &mut O, thread: u32, hook: Hook) -> Result<(), O::Error> {
        match hook {
            Hook::SignalReturn => {
                self.interruptions.leave_handler(&self.engine, thread);
                Ok(())
            }
            Hook::Loader => {
                self.libraries.generation = tls_generation(&self.engine);
                self.engine.tracee.memory.part_from_copies();
                if self.images.unshare(self.engine.tracee.id) {
                    observer.forget_sites();
                }
                self.libraries.on_loader_event(&mut self.engine.tracee, &mut self.images.current, observer)
            }
            Hook::ProgramEntry => {
                self.has_started = true;
                self.engine.clear_dead_stack().map_err(Error::from)?;
                self.are_writes_known = false;
                self.libraries.on_program_entry(&mut self.engine.tracee, &mut self.images.current, observer)
            }
        }
    }

    #[inline]
    fn visit<O: Observer<'a>>(
        &mut self,
        observer: &mut O,
        thread: u32,
        mut mark: MarkId,
        last_pc: u64,
        follows_observation: bool,
    ) -> Result<Visit, O::Error> {
        let pc = self.engine.pc();
        if let Some(hook) = self.images.current.sites.mark(mark).hook {
            self.run_hook(observer, thread, hook)?;
            // The hook may have changed what is watched.
            let Some(again) = self.images.current.sites.mark_at(pc) else { return Ok(Visit::Unwatched) };
            mark = again;
        }
        let Some(function) = self.images.current.sites.mark(mark).function else { return Ok(Visit::Unwatched) };
        // Each round of a `rep` instruction is a step to the processor, and one instruction to us.
        if (self.images.current.sites.mark(mark).repeats && last_pc == pc)
            || self.interruptions.resume(&self.engine, thread)
        {
            return Ok(Visit::Passed);
        }
        if self.images.current.sites.mark(mark).is_entry
            && let Some(entered) = self.images.current.sites.enter(function, last_pc, &mut self.engine.tracee.memory)
        {
            self.stacks.start_call(&self.engine, function, thread, entered);
        }
        let followed = self.images.current.sites.is_followed(function).then_some(function);
        let &Mark { is_skipped, leaves, is_entry, .. } = self.images.current.sites.mark(mark);
        let Some(site) = self.images.current.sites.observe(mark) else { return Ok(Visit::Passed) };
        if self.steps == self.max_steps {
            return Ok(Visit::AtStepLimit);
        }
        self.steps += 1;
        if std::mem::replace(&mut self.has_come_straight, !leaves) && is_skipped && !is_entry {
            return Ok(Visit::Skipped);
        }
        let frame = |on_entry| Frame {
            machine: &self.engine,
            modules: &self.images.current.modules,
            position: frame::Position::In(&site.code),
            view: View::LAST,
            on_entry,
            ledger: &self.ledger,
        };
        self.stacks.arrive(self.engine.core(), || frame(None).cfa().unwrap_or(0), site, followed, thread);
        let slot = self.stacks.slot();
        let flow = observer.observe(&Step {
            number: self.steps,
            site,
            call: slot.call,
            transitions: &self.stacks.transitions,
            frame: frame(Some(&slot.on_entry)),
            written: if follows_observation { self.engine.written() } else { &Written::Anything },
            all_written: if O::WANTS_ALL_WRITES && self.are_writes_known { Some(&self.writes) } else { None },
            previous_pc: last_pc,
            input_number_at: &self.input_number_at,
            slot: self.stacks.current,
            engine: &self.engine,
            on_entry: &slot.on_entry,
        })?;
        let mut visit = Visit::Observed;
        match observer.edit() {
            None => {}
            Some(Edit::Unwatch) => {
                self.images.current.sites.unwatch(mark, pc, &mut self.engine.tracee.memory);
                visit = Visit::Passed;
            }
            Some(Edit::Skip) => self.images.current.sites.skip(mark),
            Some(Edit::Fill { range, byte }) => self.engine.fill(range, byte),
            Some(Edit::Register(reg, value)) => self.engine.set_register(reg, value),
        }
        if O::WANTS_ALL_WRITES {
            self.writes.clear();
            self.are_writes_known = true;
        }
        Ok(if flow.is_break() { Visit::EndedByObserver } else { visit })
    }
}
