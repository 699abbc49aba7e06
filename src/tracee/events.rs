//! The one decoder of wait statuses: what each stop means, and the state that it leaves its thread in.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::ptrace;

use super::procfs::Disposition;
use super::sys::{self, Resume};
use super::transfers::Transfer;
use super::{
    Error, Exit, Pid, STOP_LIMIT, SYSCALL_SIZE, State, Thread, Tracee, kill_process, launch, procfs, unless_killed,
};

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
/// `ERESTARTSYS` to `ERESTART_RESTARTBLOCK`, which the kernel acts on before the program sees them.
const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
const RESTART_UNLESS_HANDLED: i64 = -514;
const INTERRUPTED: i64 = -libc::EINTR as i64;

impl Tracee {
    /// Takes in one event. Gives false if there was none and `blocks` is false.
    pub(super) fn collect(&mut self, blocks: bool) -> Result<bool, Error> {
        let Some((tid, status)) = sys::wait(None, blocks)? else { return Ok(false) };
        if !libc::WIFSTOPPED(status) {
            self.early_stops.retain(|early| *early != tid);
            self.threads.retain(|thread| thread.tid != tid);
            if tid == self.pid {
                let signal = libc::WIFSIGNALED(status).then(|| Exit::Signal(libc::WTERMSIG(status)));
                self.exit = Some(signal.unwrap_or(Exit::Code(libc::WEXITSTATUS(status))));
            }
            return Ok(true);
        }
        let Some(thread) = self.thread(tid) else {
            self.early_stops.push(tid);
            return Ok(true);
        };
        let was = std::mem::replace(&mut thread.state, State::Held);
        match (libc::WSTOPSIG(status), status >> 16) {
            (SYSCALL_STOP, _) => self.on_syscall(tid)?,
            (_, libc::PTRACE_EVENT_EXEC) => self.on_exec(tid)?,
            (_, libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE) => self.on_birth(tid)?,
            (signal, _) => self.on_signal(tid, signal, was == State::Running(Resume::Step))?,
        }
        Ok(true)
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
        let (Some(gate), Some(thread)) = (&mut self.gate, thread) else { return Ok(()) };
        let before = *regs;
        let stepped = std::mem::replace(&mut self.memory.tid, tid);
        if thread.is_in_kernel {
            thread.pending = gate.enter(regs, thread.number.unwrap_or(0), &self.memory).map(Box::new);
        } else if let Some(pending) = thread.pending.take() {
            gate.leave(*pending, regs, &self.memory);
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
            // A group stop. Nobody could continue the program while we wait for it, so it goes on.
            Err(Errno::EINVAL) => return Ok(()),
            info => unless_killed(info)?,
        };
        let (code, is_from_us) = (info.map(|info| info.si_code), info.is_some_and(|info| sys::is_from_us(&info)));
        let is_breakpoint =
            signal == libc::SIGTRAP && code == Some(libc::SI_KERNEL) && !was_stepping && self.rewind_breakpoint(tid)?;
        let is_step = signal == libc::SIGTRAP && was_stepping && matches!(code, Some(1..=libc::SIGTRAP));
        if !is_breakpoint && !is_step && (signal != libc::SIGSTOP || is_from_us) {
            self.hide_interruption(tid, signal, was_stepping)?;
        }
        let is_spared = self.is_spared_ctrl_c && signal == libc::SIGINT && code == Some(libc::SI_KERNEL);
        let Some(thread) = self.thread(tid) else { return Ok(()) };
        if is_breakpoint || is_step {
            thread.state = State::Ready;
            thread.is_stepped = true;
        } else if signal == libc::SIGSTOP {
            if !std::mem::take(&mut thread.is_stopping) && !is_from_us {
                self.stay_stopped(tid);
            }
        } else if !is_spared {
            thread.signal = signal;
        }
        Ok(())
    }

    /// Holds a program that has been told to stop until it is told to go on, or ends it if nobody does.
    fn stay_stopped(&mut self, tid: Pid) {
        let start = Instant::now();
        while procfs::awaits_continuation(tid) {
            if start.elapsed() > STOP_LIMIT {
                self.was_left_stopped = true;
                return kill_process(self.pid);
            }
            std::thread::sleep(Duration::from_millis(2));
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

    fn on_exec(&mut self, tid: Pid) -> Result<(), Error> {
        if tid != self.pid {
            self.threads.retain(|thread| thread.tid != tid);
            return unless_killed(sys::resume(tid, Resume::Detached, 0)).map(drop);
        }
        self.threads = vec![Thread { is_in_kernel: true, ..Thread::new(tid, Some(1)) }];
        self.memory = launch::adopt_image(tid)?;
        self.news.has_new_image = true;
        self.resume(tid, Resume::ToSyscall)
    }

    /// A child that shares our breakpoints must be traced; any other is cleaned of them and let go.
    fn on_birth(&mut self, parent: Pid) -> Result<(), Error> {
        let details = unless_killed(ptrace::getevent(parent).and_then(|child| Ok((child, ptrace::getregs(parent)?))))?;
        let Some((child, regs)) = details else { return Ok(()) };
        let child = Pid::from_raw(child as i32);
        self.memory.tid = parent;
        let flags = match regs.orig_rax as i64 {
            libc::SYS_clone => regs.rdi as i32,
            libc::SYS_clone3 => self.memory.word(regs.rdi).unwrap_or(0) as i32,
            libc::SYS_vfork => libc::CLONE_VM,
            _ => 0,
        };
        let is_stopped = self.early_stops.extract_if(.., |early| *early == child).count() > 0
            || matches!(sys::wait(Some(child), true), Ok(Some((_, status))) if libc::WIFSTOPPED(status));
        let is_thread = flags & libc::CLONE_THREAD != 0;
        if !is_thread {
            self.children.extend(procfs::identify(child).map(|(identity, _)| identity));
        }
        if is_stopped && flags & libc::CLONE_VM != 0 {
            self.threads_started += u32::from(is_thread);
            self.threads.push(Thread::new(child, is_thread.then_some(self.threads_started)));
        } else if is_stopped {
            self.memory.clean_copy(child).map_err(Error::Memory)?;
            unless_killed(sys::resume(child, Resume::Detached, 0))?;
        }
        if let Some(thread) = self.thread(parent) {
            thread.is_in_kernel = true;
        }
        self.resume(parent, Resume::ToSyscall)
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
