//! The system calls that nix cannot make for us: it has no name for a real-time signal, and no XSAVE register set.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::personality::{self, Persona};
use nix::unistd::Pid;

pub const NT_PRFPREG: usize = 2;
pub const NT_X86_XSTATE: usize = 0x202;

/// Stands for a refused `PTRACE_TRACEME` among the errors of `spawn`, where `exec` never gives it.
pub const TRACING_REFUSED: Errno = Errno::ENOTRECOVERABLE;

/// Makes the child stop under ptrace at its `exec`, with address randomisation on or off.
pub fn trace_child(command: &mut Command, is_randomised: bool) {
    let prepare = move || {
        // Some containers forbid this, and the run is still right without it.
        let _ = personality::get().and_then(|mut persona| {
            persona.set(Persona::ADDR_NO_RANDOMIZE, !is_randomised);
            personality::set(persona)
        });
        nix::sys::ptrace::traceme().map_err(|_| TRACING_REFUSED.into())
    };
    // SAFETY: between fork and exec the closure makes only system calls, and does not allocate.
    unsafe { command.pre_exec(prepare) };
}

/// The next status of `tid`, or of any tracee of the calling thread. `None` if there is none yet and `blocks` is false.
pub fn wait(tid: Option<Pid>, blocks: bool) -> nix::Result<Option<(Pid, i32)>> {
    let (mut status, flags) = (0, libc::__WALL | libc::__WNOTHREAD | if blocks { 0 } else { libc::WNOHANG });
    loop {
        // SAFETY: the kernel writes one `int` through the pointer.
        match Errno::result(unsafe { libc::waitpid(tid.map_or(-1, Pid::as_raw), &mut status, flags) }) {
            Err(Errno::EINTR) => {}
            result => return result.map(|found| (found != 0).then_some((Pid::from_raw(found), status))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    Step,
    /// To the next entry to or exit from a system call.
    ToSyscall,
    Freely,
    Detached,
}

pub fn resume(tid: Pid, how: Resume, signal: i32) -> nix::Result<()> {
    let request = match how {
        Resume::Step => libc::PTRACE_SINGLESTEP,
        Resume::ToSyscall => libc::PTRACE_SYSCALL,
        Resume::Freely => libc::PTRACE_CONT,
        Resume::Detached => libc::PTRACE_DETACH,
    };
    // SAFETY: these requests take no pointers.
    Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), 0usize, signal as usize) }).map(drop)
}

/// How many bytes wait in a pipe.
pub fn unread_bytes(pipe: BorrowedFd<'_>) -> nix::Result<i32> {
    let mut count = 0;
    // SAFETY: the kernel writes one `int` through the pointer.
    Errno::result(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut count) }).map(|_| count)
}

pub fn stop_thread(tid: Pid) {
    // SAFETY: the call takes no pointers. The ID cannot have been reused, since we have not reaped the thread.
    unsafe { libc::syscall(libc::SYS_tkill, tid.as_raw(), libc::SIGSTOP) };
}

pub fn is_from_us(info: &libc::siginfo_t) -> bool {
    // SAFETY: a signal from `tkill` has the sender's ID in this field.
    info.si_code == libc::SI_TKILL && unsafe { info.si_pid() } as u32 == std::process::id()
}

/// The process that has sent a signal with `kill`.
pub fn sender_by_kill(info: &libc::siginfo_t) -> Option<i32> {
    // SAFETY: a signal from `kill` has the sender's ID in this field.
    if info.si_code == libc::SI_USER { Some(unsafe { info.si_pid() }) } else { None }
}

/// Reads or writes a register set, and gives its size.
pub fn register_set(tid: Pid, set: usize, buffer: &mut [u8], writes: bool) -> nix::Result<usize> {
    let request = if writes { libc::PTRACE_SETREGSET } else { libc::PTRACE_GETREGSET };
    let mut span = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the kernel stays within the span, which is exactly `buffer`.
    Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), set, &raw mut span) }).map(|_| span.iov_len)
}

/// Whether a signal is queued for a thread or for its process.
pub fn has_queued_signal(tid: Pid) -> bool {
    [0, libc::PTRACE_PEEKSIGINFO_SHARED].into_iter().any(|flags| {
        let (request, mut info) =
            (libc::ptrace_peeksiginfo_args { off: 0, flags, nr: 1 }, MaybeUninit::<libc::siginfo_t>::uninit());
        // SAFETY: the kernel reads the request, and writes at most the one `siginfo_t` that it asks for.
        unsafe { libc::ptrace(libc::PTRACE_PEEKSIGINFO, tid.as_raw(), &raw const request, info.as_mut_ptr()) > 0 }
    })
}

pub fn unblock_signal(tid: Pid, signal: i32) -> nix::Result<()> {
    let request = |request, mask: &mut u64| {
        // SAFETY: the kernel reads or writes the 8 bytes of `mask`, whose size is passed with it.
        Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), size_of::<u64>(), std::ptr::from_mut(mask)) })
            .map(drop)
    };
    let mut mask = 0;
    request(libc::PTRACE_GETSIGMASK, &mut mask)?;
    request(libc::PTRACE_SETSIGMASK, &mut (mask & !(1 << (signal - 1))))
}
