//! Giving several runs the same world. The first run really makes its system calls, and their answers are recorded.
//! Later runs are given those answers, and what they would change outside the process is held back.
//!
//! The runs are of different builds, so they need not make their calls in one order. An answer is found by what the
//! call is about, such as a path or an open file, and not by its place in the run. A forked child is replayed too, and
//! the pipes, signals and memory that it shares with its parent are real in every run.

mod calls;
mod log;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use libc::user_regs_struct as Registers;
use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::Memory;
use super::numbering::FIRST_THREAD;
use super::{Pid, procfs};
pub(super) use calls::is_library;
use calls::{Class, Outside, Subject};
use log::{Answer, Cursor, FileId, Topic};
pub use log::{Log, Unreplayable};

/// How a run meets the world outside its process.
#[derive(Clone, Debug, Default)]
pub enum World {
    #[default]
    Real,
    /// It is real, and is written into the log.
    Recorded(Arc<Log>),
    Replayed(Arc<Log>),
    /// It is real, since the log cannot be replayed. Its threads are still numbered as the logged run's were.
    Repeated(Arc<Log>),
}

impl World {
    /// The world for a run that comes after the logged one.
    pub fn after(log: &Arc<Log>) -> Self {
        if log.unreplayable().is_some() { Self::Repeated(log.clone()) } else { Self::Replayed(log.clone()) }
    }

    pub fn log(&self) -> Option<&Arc<Log>> {
        match self {
            Self::Real => None,
            Self::Recorded(log) | Self::Replayed(log) | Self::Repeated(log) => Some(log),
        }
    }
}

/// What is left to do when a thread's system call returns.
pub(super) enum Pending {
    Finish(Unfinished),
    /// The call is real, with other arguments than the program gave.
    Restore(Registers),
}

/// A call that the gate has to see again.
pub(super) enum Unfinished {
    /// The call is real, and its answer is recorded.
    Record { topic: Topic, call: Outside, entered: Registers },
    /// The call was skipped, or replaced by a harmless one.
    Answer { answer: Answer, call: Outside, entered: Registers },
    /// The call is real, and gives a second descriptor for what the first is for.
    Duplicate(Option<FileId>),
}

/// Stands between one process and the kernel.
pub(super) struct Gate {
    log: Arc<Log>,
    /// This is `None` while recording.
    cursor: Option<Cursor>,
    pid: Pid,
    /// The number of the process's first thread.
    process: u32,
    first_pid: Pid,
    /// The first and the last address of the dynamic loader, which looks for each build's libraries in its own way.
    loader: Option<(u64, u64)>,
    children: FxHashSet<i32>,
    /// Whether a file is mapped so that a child would share it. A replay maps only a copy.
    has_shared_mapping: bool,
    /// The descriptors of files and sockets outside. All others are the process's own, and are real in every run.
    outside: FxHashMap<i32, FileId>,
    /// Whether the process has made a pipe or the like, by which its threads may wait for each other.
    has_channels: bool,
}

fn arguments(regs: &Registers) -> [u64; 6] {
    [regs.rdi, regs.rsi, regs.rdx, regs.r10, regs.r8, regs.r9]
}

fn has_failed(result: u64) -> bool {
    (-4095..0).contains(&(result as i64))
}

/// Makes a call do nothing, and give a result.
fn skip(regs: &mut Registers, result: u64) -> Pending {
    let entered = *regs;
    regs.orig_rax = u64::MAX;
    Pending::Finish(Unfinished::Answer { answer: Answer::of(result), call: Outside::plain(), entered })
}

impl Gate {
    pub fn new(world: &World, pid: Pid) -> Option<Self> {
        let (log, cursor) = match world {
            World::Real | World::Repeated(_) => return None,
            World::Recorded(log) => (log.clone(), None),
            World::Replayed(log) => (log.clone(), Some(Cursor::default())),
        };
        if cursor.is_none() {
            log.start(pid);
        }
        Some(Self {
            outside: log.inherited().into_iter().collect(),
            log,
            cursor,
            pid,
            process: FIRST_THREAD,
            first_pid: pid,
            loader: procfs::loader_extent(pid),
            children: FxHashSet::default(),
            has_shared_mapping: false,
            has_channels: false,
        })
    }

    /// The gate of a child whose thread has the number `process`.
    pub fn fork(&mut self, pid: Pid, process: u32) -> Self {
        self.children.insert(pid.as_raw());
        if self.has_shared_mapping && !self.is_replaying() {
            self.log.give_up(Unreplayable::SharesMapping);
        }
        Self {
            log: self.log.clone(),
            cursor: self.cursor.as_ref().map(|_| Cursor::default()),
            pid,
            process,
            children: FxHashSet::default(),
            outside: self.outside.clone(),
            ..*self
        }
    }

    pub fn is_replaying(&self) -> bool {
        self.cursor.is_some()
    }

    /// Whether an ID is that of this process, the first or a child, or of the group that one of them leads.
    fn is_close_relative(&self, pid: i32) -> bool {
        let pid = pid.wrapping_abs();
        [self.pid, self.first_pid].contains(&Pid::from_raw(pid)) || self.children.contains(&pid)
    }

    /// A signal that the first process gets from outside its family would not come in a replay.
    pub fn note_signal_from(&self, sender: i32) {
        if !self.is_replaying() && self.process == FIRST_THREAD && !self.is_close_relative(sender) {
            self.log.give_up(Unreplayable::IsSignalled);
        }
    }

    /// Records or replaces a value that an instruction such as `rdtsc` has given a thread.
    pub fn exchange(&mut self, thread: u32, value: u64) -> u64 {
        let topic = Topic::of_instruction(thread);
        let Some(cursor) = &mut self.cursor else {
            self.log.add(topic, Answer::of(value));
            return value;
        };
        cursor.next(&self.log, topic).map_or(value, |answer| answer.result)
    }

    /// Decides on a call that a thread is about to make, and changes `regs` if it is to make another or none.
    pub fn enter(&mut self, regs: &mut Registers, thread: u32, memory: &Memory) -> Option<Pending> {
        let number = regs.orig_rax as i64;
        let arguments = arguments(regs);
        let descriptor = arguments[0] as i32;
        match calls::classify(number, arguments, memory) {
            Class::Own => None,
            Class::Outside(_) if self.loader.is_some_and(|(first, last)| (first..=last).contains(&regs.rip)) => None,
            Class::Channel => {
                self.has_channels = true;
                None
            }
            Class::Close(range) => {
                self.outside.retain(|descriptor, _| !range.contains(&(*descriptor as u32)));
                None
            }
            Class::Duplicate => Some(Pending::Finish(Unfinished::Duplicate(self.outside.get(&descriptor).copied()))),
            Class::Signal if self.cursor.is_some() => self.redirect_signal(regs),
            Class::Signal => {
                let is_to_thread = number == libc::SYS_tkill;
                if self.process != FIRST_THREAD && !is_to_thread && !self.is_close_relative(arguments[0] as i32) {
                    self.log.give_up(Unreplayable::SignalsRelative);
                }
                None
            }
            Class::Outside(call) => {
                let topic = self.topic(number, &call, thread)?;
                let is_shared = regs.r10 as i32 & libc::MAP_SHARED != 0 && regs.rdx as i32 & libc::PROT_WRITE != 0;
                self.has_shared_mapping |= call.maps && is_shared;
                self.enter_outside(regs, topic, call, memory).map(Pending::Finish)
            }
            Class::Unsupported(_) if self.cursor.is_some() => Some(skip(regs, -libc::ENOSYS as u64)),
            Class::Unsupported(reason) => {
                self.log.give_up(reason);
                None
            }
        }
    }

    /// Gives `None` if the call is about something of the process's own.
    fn topic(&self, number: i64, call: &Outside, thread: u32) -> Option<Topic> {
        match &call.subject {
            Subject::Descriptor(descriptor) => {
                Some(Topic::of_file(number, self.process, *self.outside.get(descriptor)?))
            }
            Subject::Path(path) => Some(Topic::of_path(number, self.process, path)),
            Subject::Readiness if self.has_channels => None,
            Subject::MainThread if thread != FIRST_THREAD => None,
            Subject::FirstProcess if self.process != FIRST_THREAD => None,
            Subject::Thread | Subject::MainThread | Subject::FirstProcess | Subject::Readiness => {
                Some(Topic::of_thread(number, thread))
            }
        }
    }

    fn enter_outside(
        &mut self,
        regs: &mut Registers,
        topic: Topic,
        call: Outside,
        memory: &Memory,
    ) -> Option<Unfinished> {
        let entered = *regs;
        let Some(cursor) = &mut self.cursor else { return Some(Unfinished::Record { topic, call, entered }) };
        let answer = match cursor.next(&self.log, topic) {
            Some(answer) => cursor.fit(topic, answer, &call, memory),
            // The first run never asked this. Looking does no harm, and anything else is only pretended.
            None if call.only_looks && !matches!(call.subject, Subject::Descriptor(_)) => return None,
            None => Answer::of(call.bytes_given(memory).unwrap_or(0)),
        };
        if has_failed(answer.result) {
            regs.orig_rax = u64::MAX;
        } else if call.opens {
            // A real descriptor keeps the number taken, and can be closed and duplicated.
            (regs.orig_rax, regs.rdi, regs.rsi) = (libc::SYS_eventfd2 as u64, 0, 0);
        } else if call.maps {
            let placing = regs.r10 & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) as u64;
            (regs.r10, regs.r8, regs.r9) = (placing | (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64, u64::MAX, 0);
        } else {
            regs.orig_rax = u64::MAX;
        }
        Some(Unfinished::Answer { answer, call, entered })
    }

    /// A replayed program knows itself by the first run's ID. A signal that would leave its family is held back.
    fn redirect_signal(&self, regs: &mut Registers) -> Option<Pending> {
        let entered = *regs;
        let (recorded, real) = (self.log.pid(), self.first_pid.as_raw());
        if regs.orig_rax as i64 == libc::SYS_tgkill && regs.rsi as i32 == recorded {
            regs.rsi = real as u64;
        }
        let receiver = regs.rdi as i32;
        if receiver == recorded {
            regs.rdi = real as u64;
        } else if regs.orig_rax as i64 != libc::SYS_tkill && !self.is_close_relative(receiver) {
            return Some(skip(regs, 0));
        }
        Some(Pending::Restore(entered))
    }

    /// Finishes a call that has returned, and leaves in `regs` what the program is to see.
    pub fn leave(&mut self, pending: Unfinished, regs: &mut Registers, memory: &Memory) {
        let result = regs.rax;
        match pending {
            Unfinished::Duplicate(_) if has_failed(result) => {}
            Unfinished::Duplicate(Some(file)) => drop(self.outside.insert(result as i32, file)),
            Unfinished::Duplicate(None) => drop(self.outside.remove(&(result as i32))),
            // An interrupted call is made again.
            Unfinished::Record { .. }
                if result as i64 == -libc::EINTR as i64 || (-516..=-512).contains(&(result as i64)) => {}
            Unfinished::Record { topic, call, entered } => self.record(topic, &call, &entered, result, memory),
            Unfinished::Answer { answer, call, entered } => {
                let is_real = (call.opens || call.maps) && !has_failed(answer.result);
                *regs =
                    Registers { rax: if is_real { result } else { answer.result }, orig_rax: regs.orig_rax, ..entered };
                if has_failed(regs.rax) {
                    return;
                }
                if call.opens {
                    self.outside.insert(result as i32, answer.id);
                }
                let spans = if call.maps { vec![(result, u64::MAX)] } else { call.spans(answer.result, memory) };
                let mut rest = answer.bytes();
                for (address, size) in spans {
                    let (part, later) = rest.split_at(rest.len().min(size as usize));
                    memory.write(&[(address, part)]);
                    rest = later;
                }
            }
        }
    }

    fn record(&mut self, topic: Topic, call: &Outside, entered: &Registers, result: u64, memory: &Memory) {
        let mut bytes = Vec::new();
        if call.maps && !has_failed(result) {
            match self.mapped_bytes(entered) {
                Some(mapped) => bytes = mapped,
                None => self.log.give_up(Unreplayable::LargeMapping),
            }
        } else if !has_failed(result) {
            for (address, size) in call.spans(result, memory) {
                let start = bytes.len();
                bytes.resize(start + size as usize, 0);
                // The kernel has just written there, unless the program gave it no such place.
                memory.read(address, &mut bytes[start..]);
            }
        }
        let is_whole = call.bytes_given(memory) == Some(result);
        let id = self.log.add(topic, Answer { is_whole, ..Answer::with_bytes(result, bytes) });
        if call.opens && !has_failed(result) {
            self.outside.insert(result as i32, id);
        }
    }

    /// The part of a file that a call of `mmap` has asked for.
    fn mapped_bytes(&self, mmap: &Registers) -> Option<Vec<u8>> {
        let path = format!("/proc/{}/fd/{}", self.pid, mmap.r8 as i32);
        let metadata = std::fs::metadata(&path).ok().filter(std::fs::Metadata::is_file)?;
        let size = metadata.len().saturating_sub(mmap.r9).min(mmap.rsi);
        if size > log::MAX_BYTES as u64 {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        File::open(path).ok()?.read_exact_at(&mut bytes, mmap.r9).ok()?;
        Some(bytes)
    }
}
