//! A process under ptrace: its threads, signals, children and memory. This is the only user of nix, and it knows
//! nothing of debug info.
//!
//! Threads are either *running*, natively or inside a system call, or stopped. While one is being stepped, no other
//! runs user code: that is what makes it safe to lift a breakpoint, or to cache memory.

mod affinity;
mod events;
mod input;
mod launch;
pub mod memory;
pub mod procfs;
pub mod registers;
mod scheduler;
mod sys;
mod transfers;
pub mod world;

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
pub use nix::unistd::Pid;

pub use input::Input;
pub use launch::{Launch, Output};
use memory::Memory;
pub use scheduler::Stepped;
use sys::Resume;
use transfers::Transfer;
use world::{Gate, Pending};

/// The size of the `syscall` instruction.
const SYSCALL_SIZE: u64 = 2;

/// How long a program that has stopped itself is given to be continued.
pub const STOP_LIMIT: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {}: {source}{hint}", path.display())]
    Start { path: PathBuf, source: std::io::Error, hint: &'static str },
    #[error(
        "ptrace is forbidden here, or dwcheck is itself being traced. In a container, add --cap-add=SYS_PTRACE; \
         elsewhere, set kernel.yama.ptrace_scope to 0 or 1"
    )]
    Forbidden,
    #[error("cannot open the program's memory through /proc: {0}; mount /proc, and make the program readable")]
    Memory(std::io::Error),
    #[error("tracing the program failed: {0}")]
    Trace(#[from] Errno),
}

/// How the program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(number) => match Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Running(Resume),
    /// Stopped, and to be resumed when the threads that are being stepped have had their turn.
    Held,
    /// Stopped between two instructions, waiting to be stepped.
    Ready,
}

struct Thread {
    tid: Pid,
    /// Threads are counted from 1. A child that only shares the memory, as after `vfork`, has none and is not observed.
    number: Option<u32>,
    state: State,
    /// Whether it is being stepped, and so becomes ready when its system call ends.
    is_stepped: bool,
    is_in_kernel: bool,
    /// Whether a `SIGSTOP` of ours is on its way.
    is_stopping: bool,
    /// How many system calls it has made natively since any thread was last stepped.
    quiet_syscalls: u32,
    /// The words that the kernel may update in its current call.
    futexes: [Option<u64>; 2],
    /// This is delivered when it is resumed, unless it is 0.
    signal: i32,
    transfer: Option<Transfer>,
    pending: Option<Box<Pending>>,
}

/// What has happened to the process since the last look, beyond the steps that were asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct News {
    pub mappings_may_differ: bool,
    pub has_new_image: bool,
}

pub struct Tracee {
    pid: Pid,
    threads: Vec<Thread>,
    threads_started: u32,
    /// The ready threads that have not had their turn in this round.
    round: VecDeque<Pid>,
    /// New threads and children whose first stop came before the word of their birth.
    early_stops: Vec<Pid>,
    children: Vec<procfs::Identity>,
    pinning: affinity::Pinning,
    round_started: std::time::Instant,
    pub memory: Memory,
    pub news: News,
    pub exit: Option<Exit>,
    /// Whether we ended it because it had stopped, and stayed so.
    pub was_left_stopped: bool,
    is_spared_ctrl_c: bool,
    /// A run that is recorded or replayed has this, and is stopped at every system call.
    gate: Option<Gate>,
    /// ptrace requests must come from the thread that started the process, and any child of that thread may be reaped.
    _not_send: PhantomData<*const ()>,
}

/// A killed thread fails every request, and `wait` then reports its end.
fn unless_killed<T>(result: nix::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(Errno::ESRCH) => Ok(None),
        result => Ok(Some(result?)),
    }
}

impl Tracee {
    /// Starts the program, stopped before its first instruction.
    pub fn start(launch: Launch) -> Result<Self, Error> {
        let pid = launch.spawn()?;
        let gate = Gate::new(&launch.world, pid);
        let options = Options::PTRACE_O_EXITKILL
            | Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEEXEC;
        let attached = sys::wait(Some(pid), true).and_then(|_| ptrace::setoptions(pid, options));
        let memory = attached.map_err(Error::from).and_then(|()| launch::adopt_image(pid)).inspect_err(|_| {
            kill_process(pid);
            let _ = sys::wait(Some(pid), true);
        })?;
        if gate.is_some() {
            launch::hide_vdso(&memory);
        }
        Ok(Self {
            pid,
            threads: vec![Thread::new(pid, Some(1))],
            threads_started: 1,
            round: VecDeque::new(),
            early_stops: Vec::new(),
            children: Vec::new(),
            pinning: affinity::Pinning::default(),
            round_started: std::time::Instant::now(),
            memory,
            news: News { mappings_may_differ: true, has_new_image: true },
            exit: None,
            was_left_stopped: false,
            is_spared_ctrl_c: launch.is_spared_ctrl_c,
            gate,
            _not_send: PhantomData,
        })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Whether the kernel may be writing to memory for another thread.
    pub fn has_other_threads(&self) -> bool {
        self.threads.len() > 1
    }

    /// The words that the kernel may be updating atomically for other threads, which therefore cannot be cached.
    pub fn contested_words(&self) -> impl Iterator<Item = u64> {
        self.threads.iter().flat_map(|thread| thread.futexes).flatten()
    }

    /// Records or replays what an instruction has read from outside, such as the time-stamp counter.
    pub fn exchange(&mut self, thread: u32, value: u64) -> u64 {
        self.gate.as_mut().map_or(value, |gate| gate.exchange(thread, value))
    }

    pub fn has_queued_signal(&self, tid: Pid) -> bool {
        sys::has_queued_signal(tid)
    }

    fn thread(&mut self, tid: Pid) -> Option<&mut Thread> {
        self.threads.iter_mut().find(|thread| thread.tid == tid)
    }

    /// Kills the processes that descend from the program. Stopping them first keeps them from starting more.
    fn kill_descendants(&mut self) {
        let mut family = std::mem::take(&mut self.children);
        let mut doomed = Vec::new();
        while !family.is_empty() {
            let processes = procfs::all_processes();
            let is_new = |(process, parent): &&(procfs::Identity, Pid)| {
                (family.contains(process) || doomed.contains(parent)) && !doomed.contains(&process.pid)
            };
            family = processes.iter().filter(is_new).map(|(process, _)| *process).collect();
            for process in &family {
                let _ = kill(process.pid, Signal::SIGSTOP);
                doomed.push(process.pid);
            }
        }
        doomed.into_iter().for_each(kill_process);
    }
}

impl Thread {
    fn new(tid: Pid, number: Option<u32>) -> Self {
        Self {
            tid,
            number,
            state: State::Ready,
            is_stepped: true,
            is_in_kernel: false,
            is_stopping: false,
            quiet_syscalls: 0,
            futexes: [None; 2],
            signal: 0,
            transfer: None,
            pending: None,
        }
    }
}

/// This is safe to call from any thread.
pub fn kill_process(pid: Pid) {
    let _ = kill(pid, Signal::SIGKILL);
}

pub fn kill_group(leader: u32) {
    let _ = nix::sys::signal::killpg(Pid::from_raw(leader as i32), Signal::SIGKILL);
}

/// A program that ended by itself may leave children, as it would untraced. Otherwise nothing is left.
impl Drop for Tracee {
    fn drop(&mut self) {
        self.pinning.release();
        if !matches!(self.exit, Some(Exit::Code(_))) {
            self.kill_descendants();
        }
        self.threads.iter().map(|thread| thread.tid).chain(self.early_stops.iter().copied()).for_each(kill_process);
        while !self.threads.is_empty() {
            match sys::wait(None, true) {
                Ok(Some((tid, status))) if libc::WIFSTOPPED(status) => kill_process(tid),
                Ok(Some((tid, _))) => self.threads.retain(|thread| thread.tid != tid),
                _ => break,
            }
        }
    }
}

/// A file in memory that no other process can open by name.
pub fn anonymous_file(label: &str) -> Option<std::fs::File> {
    nix::sys::memfd::memfd_create(label, nix::sys::memfd::MFdFlags::MFD_CLOEXEC).ok().map(Into::into)
}
