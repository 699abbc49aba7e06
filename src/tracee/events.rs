//! The one decoder of wait statuses: what each stop means, and the state that it leaves its thread in.

use std::time::Instant;

use nix::errno::Errno;
use nix::sys::ptrace;

use super::procfs::Disposition;
use super::sys::{self, Resume};
use super::transfers::Transfer;
use super::world::Pending;
use super::{Error, Event, Exit, Pid, SYSCALL_SIZE, State, Tracee, procfs, unless_killed};

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
/// `ERESTARTSYS` to `ERESTART_RESTARTBLOCK`, which the kernel acts on before the program sees them.
const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
const RESTART_UNLESS_HANDLED: i64 = -514;
const INTERRUPTED: i64 = -libc::EINTR as i64;

impl Tracee {
    /// Takes in one event. Gives false if there was none and `blocks` is false.
    pub(super) fn collect(&mut self, blocks: bool) -> Result<bool, Error> {
        let Some((tid, status)) = self.kin.mail.next(|tid| self.owns(tid), blocks)? else { return Ok(false) };
        if !libc::WIFSTOPPED(status) {
            self.on_end(tid, status);
            return Ok(true);
        }
        let Some(thread) = self.thread(tid) else { return Ok(true) };
        let was = std::mem::replace(&mut thread.state, State::Held);
        match (libc::WSTOPSIG(status), status >> 16) {
            (SYSCALL_STOP, _) => self.on_syscall(tid)?,
            (_, libc::PTRACE_EVENT_EXEC) => self.on_exec(tid)?,
            (_, libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE) => self.on_birth(tid)?,
            (_, libc::PTRACE_EVENT_EXIT) => self.on_exiting(tid)?,
            (signal, _) => self.on_signal(tid, signal, was == State::Running(Resume::Step))?,
        }
        Ok(true)
    }

    fn on_exiting(&mut self, tid: Pid) -> Result<(), Error> {
        if tid == self.pid {
            let code = procfs::mappings(tid).into_iter().filter(|mapping| mapping.is_executable);
            self.files_at_exit = code.map(|mapping| mapping.path).collect();
        }
        if let Some(thread) = self.thread(tid) {
            thread.is_in_kernel = true;
        }
        self.resume(tid, Resume::Freely)
    }

    fn on_end(&mut self, tid: Pid, status: i32) {
        self.threads.retain(|thread| thread.tid != tid);
        if tid == self.pid {
            let exit = if libc::WIFSIGNALED(status) {
                Exit::Signal(libc::WTERMSIG(status))
            } else {
                Exit::Code(libc::WEXITSTATUS(status))
            };
            self.exit = Some(exit);
            self.events.push(Event::Ended { process: self.id, exit, files: std::mem::take(&mut self.files_at_exit) });
        }
    }

    fn on_syscall(&mut self, tid: Pid) -> Result<(), Error> {
        let regs = unless_killed(ptrace::getregs(tid))?;
        let (Some(mut regs), Some(thread)) = (regs, self.thread(tid)) else { return Ok(()) };
        thread.is_in_kernel = !thread.is_in_kernel;
        let is_contested = thread.is_in_kernel && updates_futex(&regs);
        thread.futexes = if is_contested { [Some(regs.rdi), Some(regs.r8)] } else { [None; 2] };
        if thread.is_in_kernel {
            thread.quiet_syscalls = thread.quiet_syscalls.saturating_add(1);
            if thread.is_stopping {
                // Our pending SIGSTOP would make the call fail with EINTR, so it is put off until that is taken.
                (regs.rax, regs.orig_rax, regs.rip) = (regs.orig_rax, u64::MAX, regs.rip - SYSCALL_SIZE);
                unless_killed(ptrace::setregs(tid, regs))?;
            } else {
                self.pass_gate(tid, &mut regs)?;
            }
            return self.resume(tid, Resume::ToSyscall);
        }
        self.pass_gate(tid, &mut regs)?;
        let Some(thread) = self.thread(tid) else { return Ok(()) };
        let mut goes_on = false;
        if regs.orig_rax != u64::MAX
            && let Some(transfer) = thread.transfer.take()
        {
            goes_on = regs.rax == transfer.part_size;
            regs = transfer.after_part(regs.rax);
            unless_killed(ptrace::setregs(tid, regs))?;
        }
        if goes_on && self.resume_transfer(tid, &regs)? {
            return Ok(());
        }
        // What becomes of an interrupted call is settled when its signal is delivered.
        let has_failed = RESTART_CODES.contains(&(regs.rax as i64)) || regs.rax as i64 == INTERRUPTED;
        let is_cut_short = Transfer::resume(&regs, &self.memory).is_some() && procfs::has_deliverable_signal(tid);
        let is_interrupted = regs.orig_rax != u64::MAX && (has_failed || is_cut_short);
        if let Some(thread) = self.thread(tid)
            && thread.is_stepped
            && thread.transfer.is_none()
            && !is_interrupted
        {
            thread.state = State::Ready;
        }
        self.news.mappings_may_differ |= changes_mappings(regs.orig_rax as i64);
        Ok(())
    }

    /// Lets the gate act on a system call that a thread is entering or leaving.
    fn pass_gate(&mut self, tid: Pid, regs: &mut libc::user_regs_struct) -> Result<(), Error> {
        let thread = self.threads.iter_mut().find(|thread| thread.tid == tid);
        let Some(thread) = thread.filter(|thread| thread.number.is_some()) else { return Ok(()) };
        let before = *regs;
        let stepped = std::mem::replace(&mut self.memory.tid, tid);
        if !thread.is_in_kernel {
            match (thread.pending.take().map(|pending| *pending), &mut self.gate) {
                (Some(Pending::Restore(entered)), _) => *regs = libc::user_regs_struct { rax: regs.rax, ..entered },
                (Some(Pending::Finish(call)), Some(gate)) => gate.leave(call, regs, &self.memory),
                _ => {}
            }
        } else if self.kin.twin_trees.as_ref().is_some_and(|trees| trees.redirect(regs, &self.memory)) {
            thread.pending = Some(Box::new(Pending::Restore(before)));
        } else if let Some(gate) = &mut self.gate {
            thread.pending = gate.enter(regs, thread.number.unwrap_or(0), &self.memory).map(Box::new);
        }
        self.memory.tid = stepped;
        if *regs != before {
            unless_killed(ptrace::setregs(tid, *regs))?;
        }
        Ok(())
    }

    /// Sets a thread up to move the rest of a transfer. Gives false if it has not just returned from one with bytes left.
    fn resume_transfer(&mut self, tid: Pid, returned: &libc::user_regs_struct) -> Result<bool, Error> {
        let Some((transfer, next)) = Transfer::resume(returned, &self.memory) else { return Ok(false) };
        if let Some(thread) = self.thread(tid) {
            thread.transfer = Some(transfer);
        }
        unless_killed(ptrace::setregs(tid, next)).map(|_| true)
    }

    /// Untraced, only a signal with a handler interrupts a call. Traced, ignored ones do too, and so do ours.
    fn hide_interruption(&mut self, tid: Pid, signal: i32, was_stepping: bool) -> Result<(), Error> {
        let Some(mut regs) = unless_killed(ptrace::getregs(tid))? else { return Ok(()) };
        // The rest of a transfer has not begun, so this signal finds the program where the last one did.
        if let Some(transfer) = self.thread(tid).and_then(|thread| thread.transfer.take()) {
            regs = transfer.returned;
            unless_killed(ptrace::setregs(tid, regs))?;
        }
        if regs.orig_rax == u64::MAX {
            return Ok(());
        }
        if regs.rax as i64 == INTERRUPTED {
            unless_killed(ptrace::setregs(tid, libc::user_regs_struct { rax: RESTART_UNLESS_HANDLED as u64, ..regs }))?;
        } else if !was_stepping && procfs::disposition(tid, signal) == Disposition::Harmless {
            self.resume_transfer(tid, &regs)?;
        }
        Ok(())
    }

    fn on_signal(&mut self, tid: Pid, signal: i32, was_stepping: bool) -> Result<(), Error> {
        let info = match ptrace::getsiginfo(tid) {
            // This is a group stop. One that comes from the terminal stops dwcheck too, so the program goes on.
            Err(Errno::EINVAL) => {
                if self.stopped_since.is_some()
                    && let Some(thread) = self.thread(tid)
                {
                    thread.state = State::Suspended;
                }
                return Ok(());
            }
            info => unless_killed(info)?,
        };
        let (code, is_from_us) = (info.map(|info| info.si_code), info.is_some_and(|info| sys::is_from_us(&info)));
        let is_breakpoint =
            signal == libc::SIGTRAP && code == Some(libc::SI_KERNEL) && !was_stepping && self.rewind_breakpoint(tid)?;
        let is_step = signal == libc::SIGTRAP && was_stepping && matches!(code, Some(1..=libc::SIGTRAP));
        if !is_breakpoint && !is_step && (signal != libc::SIGSTOP || is_from_us) {
            self.hide_interruption(tid, signal, was_stepping)?;
        }
        if let (Some(gate), Some(sender)) = (&self.gate, info.as_ref().and_then(sys::sender_by_kill)) {
            gate.note_signal_from(sender);
        }
        if signal == libc::SIGCONT {
            self.go_on();
        }
        let is_spared = self.kin.is_spared_ctrl_c && signal == libc::SIGINT && code == Some(libc::SI_KERNEL);
        let Some(thread) = self.thread(tid) else { return Ok(()) };
        if is_breakpoint || is_step {
            thread.state = State::Ready;
            thread.is_stepped = true;
        } else if signal == libc::SIGSTOP {
            if !std::mem::take(&mut thread.is_stopping) && !is_from_us {
                thread.signal = signal;
                self.stopped_since = Some(Instant::now());
            }
        } else if !is_spared {
            thread.signal = signal;
        }
        Ok(())
    }

    /// A `SIGCONT` does not wake a thread that is in our stop, so it has to be looked for.
    pub(super) fn notice_continuation(&mut self) {
        if self.stopped_since.is_some() && !procfs::awaits_continuation(self.pid) {
            self.go_on();
        }
    }

    fn go_on(&mut self) {
        self.stopped_since = None;
        for thread in self.threads.iter_mut().filter(|thread| thread.state == State::Suspended) {
            thread.state = State::Held;
        }
    }

    fn rewind_breakpoint(&mut self, tid: Pid) -> Result<bool, Error> {
        let regs = unless_killed(ptrace::getregs(tid))?;
        let Some(mut regs) = regs.filter(|regs| self.memory.has_breakpoint(regs.rip.wrapping_sub(1))) else {
            return Ok(false);
        };
        regs.rip -= 1;
        unless_killed(ptrace::setregs(tid, regs)).map(|_| true)
    }
}

/// Whether this is a call in which the kernel itself changes a futex, with an atomic operation.
fn updates_futex(regs: &libc::user_regs_struct) -> bool {
    let operation = regs.rsi as i32 & libc::FUTEX_CMD_MASK;
    regs.orig_rax as i64 == libc::SYS_futex
        && operation >= libc::FUTEX_WAKE_OP
        && ![libc::FUTEX_WAIT_BITSET, libc::FUTEX_WAKE_BITSET].contains(&operation)
}

fn changes_mappings(syscall: i64) -> bool {
    use libc::{SYS_brk, SYS_execve, SYS_execveat, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap};
    use libc::{SYS_pkey_mprotect, SYS_remap_file_pages, SYS_shmat, SYS_shmdt};
    [
        SYS_brk,
        SYS_execve,
        SYS_execveat,
        SYS_mmap,
        SYS_mprotect,
        SYS_mremap,
        SYS_munmap,
        SYS_pkey_mprotect,
        SYS_remap_file_pages,
        SYS_shmat,
        SYS_shmdt,
    ]
    .contains(&syscall)
}
