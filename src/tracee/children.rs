//! A process's births and its changes of program, and which of the processes that come of them are watched.

use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use rustc_hash::FxBuildHasher;

use super::memory::Memory;
use super::numbering::{Births, FIRST_THREAD, Origin};
use super::sys::{self, Resume};
use super::world::{Gate, Log, World};
use super::{Error, Event, Pid, State, Thread, Tracee, launch, procfs, unless_killed};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// A process that does not stop in this time is killed rather than let go.
const TIME_TO_STOP: Duration = Duration::from_secs(1);

impl Tracee {
    /// A child that shares the memory counts among the threads until it executes a program.
    pub(super) fn on_birth(&mut self, parent: Pid) -> Result<(), Error> {
        let details = unless_killed(ptrace::getevent(parent).and_then(|child| Ok((child, ptrace::getregs(parent)?))))?;
        let Some((child, regs)) = details else { return Ok(()) };
        let child = Pid::from_raw(child as i32);
        let stepped = std::mem::replace(&mut self.memory.tid, parent);
        let flags = match regs.orig_rax as i64 {
            libc::SYS_clone => regs.rdi as i32,
            libc::SYS_clone3 => self.memory.word(regs.rdi).unwrap_or(0) as i32,
            libc::SYS_vfork => libc::CLONE_VM,
            _ => 0,
        };
        self.memory.tid = stepped;
        let parent_number = self.thread(parent).and_then(|thread| thread.number);
        let number = parent_number.map(|parent| self.births.number(Origin::ChildOf(parent)));
        if matches!(self.kin.mail.next(|tid| tid == child, true)?, Some((_, status)) if libc::WIFSTOPPED(status)) {
            let mut thread = Thread::new(child, number);
            if !self.is_watched {
                (thread.state, thread.is_stepped) = (State::Held, false);
            }
            if flags & libc::CLONE_VM != 0 {
                self.threads.push(thread);
            } else {
                self.add_copy(thread)?;
            }
            if flags & libc::CLONE_THREAD == 0
                && let Some((parent, child)) = parent_number.zip(number)
            {
                self.events.push(Event::Forked { parent, child });
            }
        }
        if let Some(thread) = self.thread(parent) {
            thread.is_in_kernel = true;
        }
        self.resume(parent, Resume::ToSyscall)
    }

    fn add_copy(&mut self, thread: Thread) -> Result<(), Error> {
        let (pid, number) = (thread.tid, thread.number);
        let mut child = self.relative(thread);
        if let Some(number) = number {
            child.memory = self.memory.of_copy(pid, self.has_other_threads()).map_err(Error::Memory)?;
            child.gate = self.gate.as_mut().map(|gate| gate.fork(pid, number));
            self.events.push(Event::Copied { parent: self.id, child: child.id });
        }
        self.newborns.push(child);
        Ok(())
    }

    fn relative(&self, thread: Thread) -> Self {
        let ancestor = thread.number.unwrap_or(self.ancestor);
        let mut relative = Self::of_thread(thread, self.kin.clone(), self.births.clone());
        relative.ancestor = ancestor;
        relative
    }

    /// The new program is not watched until [`Self::watch`] says so.
    pub(super) fn on_exec(&mut self, tid: Pid) -> Result<(), Error> {
        let number = self.thread(tid).and_then(|thread| thread.number);
        let thread = Thread { is_in_kernel: true, ..Thread::new(tid, number) };
        let process = if tid == self.pid {
            self.threads = vec![thread];
            self.memory = Memory::unopened(tid);
            self.gate = None;
            self
        } else {
            self.threads.retain(|thread| thread.tid != tid);
            let child = self.relative(thread);
            self.newborns.push_mut(child)
        };
        process.news.has_new_image = true;
        process.resume(tid, Resume::ToSyscall)
    }

    /// Watches the program that the process has just executed, and gives the number of its thread.
    pub fn watch(&mut self) -> Result<u32, Error> {
        self.memory = launch::adopt_image(self.pid)?;
        let number = self.threads[0].number.unwrap_or_else(|| {
            let arguments = FxBuildHasher.hash_one(procfs::words(self.pid, "cmdline").get(1..));
            self.births.number(Origin::Executed { ancestor: self.ancestor, arguments })
        });
        (self.is_watched, self.ancestor, self.threads[0].number) = (true, number, Some(number));
        Ok(number)
    }

    /// Records what the program that the process has just executed gets from outside, its inherited input included.
    pub fn record(&mut self, log: Arc<Log>) -> Result<(), Error> {
        self.births = Rc::new(Births::new(log.numbering.clone()));
        self.threads[0].number = Some(FIRST_THREAD);
        self.watch()?;
        log.inherit(&procfs::descriptors(self.pid));
        self.enter_world(&World::Recorded(log));
        self.release(self.pid);
        Ok(())
    }

    pub(super) fn enter_world(&mut self, world: &World) {
        self.gate = Gate::new(world, self.pid);
        if self.gate.is_some() {
            launch::hide_vdso(&self.memory);
        }
    }

    /// Lets the program that the process has just executed run at full speed.
    pub fn leave_alone(&mut self) {
        (self.is_watched, self.threads[0].number) = (false, None);
        self.release(self.pid);
    }

    /// Replaces the program that the process has just executed by another, with the same arguments and environment.
    pub fn execute_instead(&mut self, program: &Path) -> Result<(), Error> {
        let memory = launch::adopt_image(self.pid)?;
        let Some(mut regs) = unless_killed(ptrace::getregs(self.pid))? else { return Ok(()) };
        // The count of arguments comes first, and then two lists that each end in a null pointer.
        let (count, arguments) = (memory.word(regs.rsp).unwrap_or(0), regs.rsp + 8);
        let path = memory.lend_text(regs.rsp, program.as_os_str().as_bytes());
        (regs.rax, regs.orig_rax) = (libc::SYS_execve as u64, u64::MAX);
        (regs.rdi, regs.rsi, regs.rdx) = (path, arguments, arguments + 8 * (count + 1));
        memory.swap_code(regs.rip, SYSCALL);
        unless_killed(ptrace::setregs(self.pid, regs))?;
        self.release(self.pid);
        Ok(())
    }

    /// Takes our breakpoints out and stops tracing. A replayed process would then have real effects, so it is left
    /// to be killed.
    pub(super) fn let_go(&mut self) -> Result<(), Error> {
        if self.gate.as_ref().is_some_and(Gate::is_replaying) {
            return Ok(());
        }
        let is_running = |thread: &Thread| matches!(thread.state, State::Running(_));
        let start = Instant::now();
        while self.exit.is_none() && self.threads.iter().any(is_running) {
            if start.elapsed() > TIME_TO_STOP {
                return Ok(());
            }
            for thread in self.threads.iter_mut().filter(|thread| is_running(thread) && !thread.is_stopping) {
                thread.is_stopping = true;
                sys::stop_thread(thread.tid);
            }
            if !self.collect(false)? {
                std::thread::yield_now();
            }
        }
        self.memory.remove_all_breakpoints();
        // This throws away any `SIGSTOP` of ours that is still on its way.
        if self.threads.iter().any(|thread| thread.is_stopping) {
            unless_killed(kill(self.pid, Signal::SIGCONT))?;
        }
        for thread in std::mem::take(&mut self.threads) {
            unless_killed(sys::resume(thread.tid, Resume::Detached, thread.signal))?;
        }
        Ok(())
    }
}
