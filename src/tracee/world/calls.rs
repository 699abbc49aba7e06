//! What each system call is about, and where it writes into the program's memory.
#![allow(non_upper_case_globals, reason = "the names of system calls are libc's")]

use std::ops::RangeInclusive;

use libc::*;

use super::Unreplayable;
use crate::tracee::memory::{Memory, PAGE_SIZE};

pub(super) enum Class {
    /// It concerns only the process itself, and is real in every run.
    Own,
    /// It is the process's own too, and makes something that threads can wait on.
    Channel,
    Close(RangeInclusive<u32>),
    /// It gives a second descriptor for that of its first argument.
    Duplicate,
    /// It sends a signal to the process of its first argument.
    Signal,
    Outside(Outside),
    Unsupported(Unreplayable),
}

pub enum Subject {
    Descriptor(i32),
    Path(Vec<u8>),
    /// It has no subject but the thread that asks, as with a clock.
    Thread,
    /// The same, but only the first thread's answer is recorded, since that is the process's ID.
    MainThread,
    /// The same, but only in the first process. A child is known to its parent by its real ID.
    FirstProcess,
    /// It waits on several descriptors.
    Readiness,
}

/// Some of the program's memory that a call moves bytes to or from.
#[derive(Clone, Copy)]
enum Buffer {
    Plain { address: u64, size: u64 },
    Vector { address: u64, count: u64 },
}

/// A call that learns of the world outside, or changes it.
pub struct Outside {
    pub subject: Subject,
    /// Whether it changes nothing outside.
    pub only_looks: bool,
    /// Whether its result is a new descriptor.
    pub opens: bool,
    /// Whether it maps a file.
    pub maps: bool,
    /// It fills as much of this as its result says.
    destination: Option<Buffer>,
    source: Option<Buffer>,
    /// It fills each of these places whole, as an address and a size.
    structures: Vec<(u64, u64)>,
}

impl Buffer {
    fn spans(self, memory: &Memory) -> Vec<(u64, u64)> {
        match self {
            Self::Plain { address, size } => vec![(address, size)],
            Self::Vector { address, count } => {
                let entries = (0..count.min(UIO_MAXIOV as u64)).map(|index| address.wrapping_add(16 * index));
                entries.map_while(|entry| memory.word(entry).zip(memory.word(entry.wrapping_add(8)))).collect()
            }
        }
    }

    fn size(self, memory: &Memory) -> u64 {
        self.spans(memory).iter().fold(0, |sum, (_, size)| sum.saturating_add(*size))
    }
}

impl Outside {
    pub fn plain() -> Self {
        Self::about(Subject::Thread)
    }

    fn about(subject: Subject) -> Self {
        Self {
            subject,
            only_looks: false,
            opens: false,
            maps: false,
            destination: None,
            source: None,
            structures: Vec::new(),
        }
    }

    fn looking(self) -> Self {
        Self { only_looks: true, ..self }
    }

    fn reading(self, address: u64, size: u64) -> Self {
        Self { destination: Some(Buffer::Plain { address, size }), ..self }
    }

    /// A null address stands for a structure that is not wanted.
    fn filling(mut self, address: u64, size: u64) -> Self {
        if address != 0 {
            self.structures.push((address, size));
        }
        self
    }

    fn filling_a<T>(self, address: u64) -> Self {
        self.filling(address, size_of::<T>() as u64)
    }

    /// For a socket's address or option, whose size is passed by reference.
    fn filling_sized(self, address: u64, size_at: u64, memory: &Memory) -> Self {
        let mut size = [0; 4];
        memory.read(size_at, &mut size);
        self.filling(address, u32::from_le_bytes(size).min(PAGE_SIZE as u32).into()).filling(size_at, 4)
    }

    /// How many bytes a write was given.
    pub fn bytes_given(&self, memory: &Memory) -> Option<u64> {
        Some(self.source?.size(memory))
    }

    /// How many bytes a read has room for.
    pub fn room(&self, memory: &Memory) -> Option<u64> {
        Some(self.destination?.size(memory))
    }

    /// The memory that the call has written, if it succeeded with `result`.
    pub fn spans(&self, result: u64, memory: &Memory) -> Vec<(u64, u64)> {
        let mut spans = Vec::new();
        let mut left = result;
        for (address, size) in self.destination.iter().flat_map(|buffer| buffer.spans(memory)) {
            spans.push((address, size.min(left)));
            left -= size.min(left);
        }
        spans.extend(&self.structures);
        spans
    }
}

pub fn is_library(path: &[u8]) -> bool {
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    name.ends_with(b".so") || memchr::memmem::find(name, b".so.").is_some()
}

/// Each build has its own libraries, and its own picture in `/proc`.
fn is_own_file(path: &[u8]) -> bool {
    path.starts_with(b"/proc/self/") || is_library(path)
}

pub(super) fn classify(number: i64, arguments: [u64; 6], memory: &Memory) -> Class {
    let [first, second, ..] = arguments;
    let clone = |flags: u64| {
        // A child that shares the memory and not the descriptors is about to execute a program.
        let is_spawn = flags as i32 & (CLONE_VM | CLONE_THREAD) == CLONE_VM;
        if is_spawn { Class::Unsupported(Unreplayable::ExecutesProgram) } else { Class::Own }
    };
    match number {
        SYS_mmap if arguments[3] & MAP_ANONYMOUS as u64 != 0 => Class::Own,
        SYS_brk
        | SYS_munmap
        | SYS_mprotect
        | SYS_mremap
        | SYS_madvise
        | SYS_msync
        | SYS_mincore
        | SYS_mlock
        | SYS_munlock
        | SYS_mlockall
        | SYS_munlockall
        | SYS_membarrier
        | SYS_get_mempolicy
        | SYS_memfd_create
        | SYS_rt_sigaction
        | SYS_rt_sigprocmask
        | SYS_rt_sigreturn
        | SYS_rt_sigsuspend
        | SYS_rt_sigtimedwait
        | SYS_rt_sigpending
        | SYS_sigaltstack
        | SYS_pause
        | SYS_restart_syscall
        | SYS_alarm
        | SYS_setitimer
        | SYS_getitimer
        | SYS_timer_create
        | SYS_timer_settime
        | SYS_timer_gettime
        | SYS_timer_delete
        | SYS_timerfd_settime
        | SYS_nanosleep
        | SYS_clock_nanosleep
        | SYS_clock_getres
        | SYS_futex
        | SYS_sched_yield
        | SYS_sched_getaffinity
        | SYS_sched_setaffinity
        | SYS_sched_getparam
        | SYS_sched_getscheduler
        | SYS_sched_get_priority_max
        | SYS_sched_get_priority_min
        | SYS_getpriority
        | SYS_exit
        | SYS_exit_group
        | SYS_arch_prctl
        | SYS_prctl
        | SYS_personality
        | SYS_set_tid_address
        | SYS_set_robust_list
        | SYS_rseq
        | SYS_prlimit64
        | SYS_getrlimit
        | SYS_setrlimit
        | SYS_umask
        | SYS_getuid
        | SYS_geteuid
        | SYS_getgid
        | SYS_getegid
        | SYS_getgroups
        | SYS_getresuid
        | SYS_getresgid
        | SYS_wait4
        | SYS_waitid
        | SYS_fork
        | SYS_setpgid
        | SYS_setsid => Class::Own,
        SYS_pipe | SYS_pipe2 | SYS_socketpair | SYS_eventfd | SYS_eventfd2 | SYS_timerfd_create | SYS_signalfd4 => {
            Class::Channel
        }
        SYS_close => Class::Close(first as u32..=first as u32),
        SYS_close_range => Class::Close(first as u32..=second as u32),
        SYS_dup | SYS_dup2 | SYS_dup3 => Class::Duplicate,
        SYS_fcntl if [F_DUPFD, F_DUPFD_CLOEXEC].contains(&(second as i32)) => Class::Duplicate,
        SYS_kill | SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo => Class::Signal,
        SYS_clone => clone(first),
        SYS_clone3 => clone(memory.word(first).unwrap_or(0)),
        SYS_vfork | SYS_execve | SYS_execveat => Class::Unsupported(Unreplayable::ExecutesProgram),
        _ => match on_path(number, arguments, memory) {
            Some(Outside { subject: Subject::Path(path), only_looks: true, .. }) if is_own_file(&path) => Class::Own,
            found => found
                .or_else(|| on_descriptor(number, arguments, memory))
                .or_else(|| on_nothing(number, arguments))
                .map_or(Class::Unsupported(Unreplayable::SystemCall(number)), Class::Outside),
        },
    }
}

fn on_path(number: i64, arguments: [u64; 6], memory: &Memory) -> Option<Outside> {
    let [first, second, third, fourth, fifth, _] = arguments;
    let at = |address| Outside::about(Subject::Path(memory.path_at(address)));
    // With an empty path, a call is about the descriptor before it.
    let from_folder = || match memory.path_at(second) {
        path if path.is_empty() => Outside::about(Subject::Descriptor(first as i32)),
        path => Outside::about(Subject::Path(path)),
    };
    let open = |call: Outside, flags: u64| Outside {
        opens: true,
        only_looks: flags as i32 & (O_ACCMODE | O_CREAT | O_TRUNC) == O_RDONLY,
        ..call
    };
    Some(match number {
        SYS_open => open(at(first), second),
        SYS_creat => open(at(first), O_CREAT as u64),
        SYS_openat => open(at(second), third),
        SYS_stat | SYS_lstat => at(first).looking().filling_a::<stat>(second),
        SYS_newfstatat => from_folder().looking().filling_a::<stat>(third),
        SYS_statx => from_folder().looking().filling_a::<statx>(fifth),
        SYS_statfs => at(first).looking().filling_a::<statfs>(second),
        SYS_access => at(first).looking(),
        SYS_faccessat | SYS_faccessat2 => at(second).looking(),
        SYS_readlink => at(first).looking().reading(second, third),
        SYS_readlinkat => at(second).looking().reading(third, fourth),
        SYS_unlink | SYS_mkdir | SYS_rmdir | SYS_rename | SYS_link | SYS_symlink | SYS_chmod | SYS_chown
        | SYS_lchown | SYS_truncate | SYS_utime | SYS_utimes | SYS_mknod | SYS_chdir | SYS_symlinkat => at(first),
        SYS_unlinkat | SYS_mkdirat | SYS_renameat | SYS_renameat2 | SYS_linkat | SYS_fchmodat | SYS_fchownat
        | SYS_utimensat | SYS_mknodat => from_folder(),
        _ => return None,
    })
}

fn on_descriptor(number: i64, arguments: [u64; 6], memory: &Memory) -> Option<Outside> {
    let [first, second, third, fourth, fifth, sixth] = arguments;
    let on = |descriptor: u64| Outside::about(Subject::Descriptor(descriptor as i32));
    let (plain, vector) =
        (Buffer::Plain { address: second, size: third }, Buffer::Vector { address: second, count: third });
    Some(match number {
        SYS_read | SYS_pread64 | SYS_getdents64 => on(first).reading(second, third),
        SYS_readv | SYS_preadv | SYS_preadv2 => Outside { destination: Some(vector), ..on(first) },
        SYS_recvfrom => on(first).reading(second, third).filling_sized(fifth, sixth, memory),
        SYS_write | SYS_pwrite64 | SYS_sendto => Outside { source: Some(plain), ..on(first) },
        SYS_writev | SYS_pwritev | SYS_pwritev2 => Outside { source: Some(vector), ..on(first) },
        SYS_mmap => Outside { maps: true, ..on(fifth) },
        SYS_fstat => on(first).filling_a::<stat>(second),
        SYS_fstatfs => on(first).filling_a::<statfs>(second),
        SYS_lseek | SYS_ftruncate | SYS_fsync | SYS_fdatasync | SYS_flock | SYS_fadvise64 | SYS_fallocate
        | SYS_fchmod | SYS_fchown | SYS_fchdir | SYS_connect | SYS_bind | SYS_listen | SYS_shutdown
        | SYS_setsockopt | SYS_sendmsg => on(first),
        SYS_accept | SYS_accept4 => Outside { opens: true, ..on(first).filling_sized(second, third, memory) },
        SYS_getsockname | SYS_getpeername => on(first).filling_sized(second, third, memory),
        SYS_getsockopt => on(first).filling_sized(fourth, fifth, memory),
        SYS_fcntl if [F_GETLK, F_OFD_GETLK].contains(&(second as i32)) => on(first).filling_a::<flock>(third),
        SYS_fcntl => on(first),
        SYS_ioctl => match second as Ioctl {
            // The kernel's `termios` is smaller than the C library's.
            TCGETS => on(first).filling(third, 36),
            TIOCGWINSZ => on(first).filling_a::<winsize>(third),
            FIONREAD => on(first).filling_a::<c_int>(third),
            FIONBIO | FIOCLEX | FIONCLEX => on(first),
            _ => return None,
        },
        _ => return None,
    })
}

fn on_nothing(number: i64, arguments: [u64; 6]) -> Option<Outside> {
    let [first, second, third, fourth, ..] = arguments;
    let (asking, waiting) = (Outside::plain().looking(), Outside::about(Subject::Readiness));
    Some(match number {
        SYS_clock_gettime => asking.filling_a::<timespec>(second),
        SYS_gettimeofday => asking.filling_a::<timeval>(first),
        SYS_time => asking.filling_a::<time_t>(first),
        SYS_times => asking.filling_a::<tms>(first),
        SYS_getrusage => asking.filling_a::<rusage>(second),
        SYS_sysinfo => asking.filling_a::<sysinfo>(first),
        SYS_uname => asking.filling_a::<utsname>(first),
        SYS_getcpu => asking.filling_a::<c_uint>(first).filling_a::<c_uint>(second),
        SYS_getrandom | SYS_getcwd => asking.reading(first, second),
        SYS_getppid => asking,
        SYS_getpid | SYS_getpgrp | SYS_getpgid | SYS_getsid => Outside { subject: Subject::FirstProcess, ..asking },
        SYS_gettid => Outside { subject: Subject::MainThread, ..asking },
        SYS_socket => Outside { opens: true, ..Outside::plain() },
        SYS_poll | SYS_ppoll => waiting.filling(first, second.min(1 << 20) * size_of::<pollfd>() as u64),
        SYS_select | SYS_pselect6 => {
            let size = first.min(1 << 20).div_ceil(64) * 8;
            waiting.filling(second, size).filling(third, size).filling(fourth, size)
        }
        _ => return None,
    })
}
