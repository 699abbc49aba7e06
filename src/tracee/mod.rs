//! A process under ptrace: its threads, signals, children and memory. This is the only user of nix, and it knows
//! nothing of debug info. A [`Family`] holds all the processes of a run.
//!
//! Threads are either *running*, natively or inside a system call, or stopped. While one is being stepped, no other
//! of its process runs user code: that is what makes it safe to lift a breakpoint, or to cache memory.

mod affinity;
mod children;
mod events;
mod family;
mod input;
mod launch;
mod mail;
pub mod memory;
mod numbering;
pub mod procfs;
pub mod registers;
mod scheduler;
mod sys;
mod transfers;
mod twins;
pub mod world;

use std::cell::Cell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
pub use nix::unistd::Pid;

pub use family::{Event, Family, ProcessId};
pub use input::Input;
pub use launch::{Invocation, Launch, Output};
use mail::Mail;
use memory::Memory;
use numbering::{Births, FIRST_THREAD};
pub use scheduler::Stepped;
use sys::Resume;
use transfers::Transfer;
pub use twins::TwinTrees;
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
    /// Stopped by the program's own `SIGSTOP`, until a `SIGCONT` comes.
    Suspended,
}

struct Thread {
    tid: Pid,
    /// The threads of all watched processes are counted together, from 1. Others have no number.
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

/// What all the processes of a run share. It cannot be sent to another thread, and nor can they: ptrace requests must
/// come from the thread that started the program, and any child of that thread may be reaped.
struct Kin {
    mail: Mail,
    processes_started: Cell<u32>,
    is_spared_ctrl_c: bool,
    twin_trees: Option<TwinTrees>,
}

pub struct Tracee {
    pub id: ProcessId,
    pid: Pid,
    kin: Rc<Kin>,
    births: Rc<Births>,
    is_watched: bool,
    /// The number of its first thread, or if it is not watched, that of its nearest ancestor that is.
    ancestor: u32,
    threads: Vec<Thread>,
    /// The ready threads that have not had their turn in this round.
    round: VecDeque<Pid>,
    /// These two wait for the family to take them.
    newborns: Vec<Tracee>,
    events: Vec<Event>,
    pinning: affinity::Pinning,
    round_started: Instant,
    pub memory: Memory,
    pub news: News,
    exit: Option<Exit>,
    files_at_exit: Vec<PathBuf>,
    /// When it was given a `SIGSTOP` that is not ours, unless a `SIGCONT` has come since.
    stopped_since: Option<Instant>,
    /// A run that is recorded or replayed has this, and is stopped at every system call.
    gate: Option<Gate>,
}

/// A killed thread fails every request, and `wait` then reports its end.
fn unless_killed<T>(result: nix::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(Errno::ESRCH) => Ok(None),
        result => Ok(Some(result?)),
    }
}

impl Tracee {
    fn start(launch: Launch) -> Result<Self, Error> {
        let pid = launch.spawn()?;
        let mut options = Options::PTRACE_O_EXITKILL
            | Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEEXEC;
        options.set(Options::PTRACE_O_TRACEEXIT, launch.notes_files_at_exit);
        let kin = Kin {
            mail: Mail::default(),
            processes_started: Cell::new(0),
            is_spared_ctrl_c: launch.is_spared_ctrl_c,
            twin_trees: launch.twin_trees,
        };
        let births = Births::new(launch.world.log().map_or_default(|log| log.numbering.clone()));
        let mut first = Self::of_thread(Thread::new(pid, Some(FIRST_THREAD)), Rc::new(kin), Rc::new(births));
        sys::wait(Some(pid), true)?;
        ptrace::setoptions(pid, options)?;
        first.watch()?;
        first.enter_world(&launch.world);
        first.news.has_new_image = true;
        Ok(first)
    }

    fn of_thread(thread: Thread, kin: Rc<Kin>, births: Rc<Births>) -> Self {
        Self {
            id: ProcessId(kin.processes_started.replace(kin.processes_started.get() + 1)),
            pid: thread.tid,
            kin,
            births,
            is_watched: thread.number.is_some(),
            ancestor: FIRST_THREAD,
            memory: Memory::unopened(thread.tid),
            threads: vec![thread],
            round: VecDeque::new(),
            newborns: Vec::new(),
            events: Vec::new(),
            pinning: affinity::Pinning::default(),
            round_started: Instant::now(),
            news: News { mappings_may_differ: true, has_new_image: false },
            exit: None,
            files_at_exit: Vec::new(),
            stopped_since: None,
            gate: None,
        }
    }

    /// Whether the run has had more than one process.
    pub fn has_relatives(&self) -> bool {
        self.kin.processes_started.get() > 1
    }

    fn owns(&self, tid: Pid) -> bool {
        self.threads.iter().any(|thread| thread.tid == tid)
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

/// A process that has neither ended nor been let go is killed.
impl Drop for Tracee {
    fn drop(&mut self) {
        self.pinning.release();
        for thread in &self.threads {
            kill_process(thread.tid);
        }
        while !self.threads.is_empty() {
            match self.kin.mail.next(|tid| self.owns(tid), true) {
                // Even a killed thread may stop on its way out.
                Ok(Some((tid, status))) if libc::WIFSTOPPED(status) => drop(sys::resume(tid, Resume::Freely, 0)),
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
