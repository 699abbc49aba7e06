//! Whose turn it is. Ready threads are stepped one at a time, and between rounds all others run natively.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::procfs::{self, Disposition};
use super::sys::{self, Resume};
use super::{Error, Pid, State, Thread, Tracee, unless_killed};

/// Native threads run for as long as the last round of stepping took, and at most this long.
const NATIVE_SLICE: Duration = Duration::from_millis(2);
/// Each thread gets this on top. Otherwise many would be stopped again before they had moved, and pile up.
const TIME_TO_RESUME: Duration = Duration::from_micros(200);
/// After this many system calls with no thread being stepped, a thread is no longer stopped at each.
const QUIET_SYSCALLS: u32 = 200;
const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// A `SIGCONT` throws a pending `SIGSTOP` away, so ours is sent again after this long.
const STOP_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stepped {
    /// The thread is at its next instruction.
    Done,
    /// The same, after an instruction that has read something from outside into these registers, as `rdtsc` does.
    AfterInput([Option<crate::x86::Reg>; 2]),
    /// The thread is at the first instruction of a signal handler, and the step may not have been taken.
    InHandler,
    /// The thread is in the kernel or has ended; its turn is over.
    Away,
}

fn runs_user_code(thread: &Thread) -> bool {
    matches!(thread.state, State::Running(_)) && !thread.is_in_kernel
}

impl Tracee {
    pub(super) fn resume(&mut self, tid: Pid, how: Resume) -> Result<(), Error> {
        if how == Resume::Step {
            self.pinning.before_step(tid)
        } else {
            self.pinning.release()
        }
        let Some(thread) = self.thread(tid) else { return Ok(()) };
        thread.state = State::Running(how);
        unless_killed(sys::resume(tid, how, std::mem::take(&mut thread.signal))).map(drop)
    }

    /// Whether [`Self::next_turn`] has anything to do.
    pub(super) fn has_work(&self) -> bool {
        let is_waiting = |thread: &Thread| matches!(thread.state, State::Held | State::Ready);
        self.exit.is_none() && (self.threads.iter().any(is_waiting) || self.kin.mail.has(|tid| self.owns(tid)))
    }

    /// The next thread to step, with its number, and with all others kept out of user code. Gives `None` if no thread
    /// is ready now.
    pub(super) fn next_turn(&mut self) -> Result<Option<(Pid, Option<u32>)>, Error> {
        while self.exit.is_none() {
            match self.round.pop_front() {
                Some(tid) => {
                    if let Some(&mut Thread { state: State::Ready, number, .. }) = self.thread(tid) {
                        self.memory.tid = tid;
                        return Ok(Some((tid, number)));
                    }
                }
                None => {
                    self.run_natively()?;
                    if !self.any_ready() {
                        break;
                    }
                    self.stop_native_threads()?;
                    self.round_started = Instant::now();
                    for thread in &mut self.threads {
                        thread.quiet_syscalls = 0;
                    }
                    self.round.extend(
                        self.threads.iter().filter(|thread| thread.state == State::Ready).map(|thread| thread.tid),
                    );
                }
            }
        }
        Ok(None)
    }

    /// Ends a thread's turn, and lets it run until it meets a breakpoint.
    pub fn release(&mut self, tid: Pid) {
        if let Some(thread) = self.thread(tid) {
            thread.state = State::Held;
            thread.is_stepped = false;
        }
    }

    /// Each process holds one reference to what they share.
    fn is_alone(&self) -> bool {
        !self.has_other_threads() && Rc::strong_count(&self.kin) == 1
    }

    fn any_ready(&self) -> bool {
        self.threads.iter().any(|thread| thread.state == State::Ready)
    }

    /// Sets the held threads running and takes in what has happened. If a thread is ready, they run for a slice at most.
    fn run_natively(&mut self) -> Result<(), Error> {
        let held = self.threads.iter().filter(|thread| thread.state == State::Held).count() as u32;
        let slice = self.round_started.elapsed().min(NATIVE_SLICE) + TIME_TO_RESUME * held;
        let deadline = self.any_ready().then(|| Instant::now() + slice);
        while self.exit.is_none() && (deadline.is_some() || !self.any_ready()) {
            while let Some(held) = self.threads.iter().position(|thread| thread.state == State::Held) {
                self.resume_held(held)?;
            }
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                break;
            }
            // Without a ready thread the family does the waiting, since another process may need us first.
            if deadline.is_none() && !self.kin.mail.has(|tid| self.owns(tid)) {
                break;
            }
            if self.exit.is_none() && !self.collect(false)? {
                if !self.threads.iter().any(runs_user_code) {
                    break;
                }
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(())
    }

    fn resume_held(&mut self, index: usize) -> Result<(), Error> {
        let Thread { tid, is_stepped, signal, quiet_syscalls, .. } = self.threads[index];
        self.memory.restore_lifted();
        self.news.mappings_may_differ |= !is_stepped;
        if signal != 0
            && (is_stepped || signal == libc::SIGTRAP)
            && procfs::disposition(tid, signal) == Disposition::Caught
        {
            return self.enter_handler(tid).map(drop);
        }
        // Knowing which threads are in the kernel spares them from being stopped there, which restarts their calls.
        let is_crowded = self.has_other_threads() && quiet_syscalls < QUIET_SYSCALLS;
        let has_gate = self.gate.is_some() || self.kin.twin_trees.is_some();
        let is_followed = (self.is_watched && (has_gate || is_crowded)) || self.threads[index].transfer.is_some();
        self.resume(tid, if is_stepped || is_followed { Resume::ToSyscall } else { Resume::Freely })
    }

    fn stop_native_threads(&mut self) -> Result<(), Error> {
        let mut asked = Instant::now();
        while self.exit.is_none() && self.threads.iter().any(runs_user_code) {
            let asks_again = asked.elapsed() > STOP_PATIENCE;
            for thread in
                self.threads.iter_mut().filter(|thread| runs_user_code(thread) && (asks_again || !thread.is_stopping))
            {
                thread.is_stopping = true;
                asked = Instant::now();
                sys::stop_thread(thread.tid);
            }
            if !self.collect(false)? {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// Waits while a thread is running and `is_busy`, and gives its state if it is still there.
    fn wait_for(&mut self, tid: Pid, is_busy: impl Fn(&Self, &Thread) -> bool) -> Result<Option<State>, Error> {
        loop {
            match self.threads.iter().find(|thread| thread.tid == tid) {
                Some(thread) if matches!(thread.state, State::Running(_)) && is_busy(self, thread) => {
                    self.collect(true)?
                }
                thread => return Ok(thread.map(|thread| thread.state)),
            };
        }
    }

    fn enter_handler(&mut self, tid: Pid) -> Result<Stepped, Error> {
        let is_trap = self.thread(tid).is_some_and(|thread| thread.signal == libc::SIGTRAP);
        self.resume(tid, Resume::Step)?;
        if self.wait_for(tid, |_, _| true)? != Some(State::Ready) {
            return Ok(Stepped::Away);
        }
        // A trap of ours while SIGTRAP is blocked would make the kernel drop the program's handler for it.
        if is_trap {
            unless_killed(sys::unblock_signal(tid, libc::SIGTRAP))?;
        }
        Ok(Stepped::InHandler)
    }

    /// Makes a ready thread use up CPU time at `pc`, and leaves its state as it was. A signal ends that early.
    pub fn spin(&mut self, tid: Pid, pc: u64, duration: Duration) -> Result<(), Error> {
        const JUMP_TO_ITSELF: [u8; 2] = [0xeb, 0xfe];
        if self.thread(tid).is_none_or(|thread| thread.state != State::Ready) {
            return Ok(());
        }
        let Some(code) = self.memory.swap_code(pc, JUMP_TO_ITSELF) else { return Ok(()) };
        self.resume(tid, Resume::Freely)?;
        std::thread::sleep(duration);
        self.collect(false)?;
        self.stop_native_threads()?;
        self.memory.swap_code(pc, code);
        if let Some(thread) = self.thread(tid)
            && thread.signal == 0
        {
            thread.state = State::Ready;
        }
        Ok(())
    }

    /// Runs the instruction at `pc` on the processor. A system call runs without the trap flag, which it could see.
    pub fn step(&mut self, tid: Pid, pc: u64, is_syscall: bool) -> Result<Stepped, Error> {
        self.memory.lift(pc);
        loop {
            self.resume(tid, if is_syscall { Resume::ToSyscall } else { Resume::Step })?;
            // A call may block until another thread or process has run.
            let state = self.wait_for(tid, |tracee, thread| !thread.is_in_kernel || tracee.is_alone())?;
            let signal = self.thread(tid).map_or(0, |thread| thread.signal);
            match state {
                Some(State::Ready) => return Ok(Stepped::Done),
                Some(State::Held) if signal == 0 => {}
                Some(State::Held) if signal == libc::SIGSTOP => return Ok(Stepped::Away),
                Some(State::Held) => match procfs::disposition(tid, signal) {
                    Disposition::Caught => return self.enter_handler(tid),
                    Disposition::Harmless => {
                        if let Some(thread) = self.thread(tid) {
                            thread.signal = 0;
                        }
                    }
                    Disposition::Fatal => return Ok(Stepped::Away),
                },
                _ => return Ok(Stepped::Away),
            }
        }
    }
}
