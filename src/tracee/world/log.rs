//! The answers that the first run got from outside, and a later run's way through them.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use cranelift_entity::{EntityRef, EntitySet, PrimaryMap};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::calls::Outside;
use super::has_failed;
use crate::table::index_type;
use crate::tracee::Pid;
use crate::tracee::memory::Memory;
use crate::tracee::numbering::Numbering;

/// The most that is kept of what a run has read.
pub(super) const MAX_BYTES: usize = 256 << 20;
/// About what keeping one answer takes, apart from its bytes.
const ANSWER_SIZE: usize = 96;

index_type!(pub AnswerId);
/// An open file is known by the answer that opened it.
pub(super) type FileId = AnswerId;

/// Why a run cannot be replayed. The words follow "the program".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreplayable {
    #[error("executes a program")]
    ExecutesProgram,
    #[error("shares a mapped file with a child")]
    SharesMapping,
    #[error("has a child that signals a process other than the first or its own children")]
    SignalsRelative,
    #[error("is sent a signal by another program")]
    IsSignalled,
    #[error("makes system call {0}, which cannot be recorded")]
    SystemCall(i64),
    #[error("maps a device, or a file of over {} MB", MAX_BYTES >> 20)]
    LargeMapping,
    #[error("reads over {} MB", MAX_BYTES >> 20)]
    ReadsTooMuch,
}

/// What a call is about. The calls on one topic get their answers in order.
#[derive(Clone, Copy)]
pub struct Topic {
    exact: u64,
    /// This is also the same for a path that differs only in its last letters, as those of `mkstemp` may.
    loose: Option<u64>,
}

impl Topic {
    /// A process is known by the number of its first thread.
    pub(super) fn of_file(number: i64, process: u32, file: FileId) -> Self {
        Self { exact: FxBuildHasher.hash_one(("file", number, process, file)), loose: None }
    }

    pub(super) fn of_thread(number: i64, thread: u32) -> Self {
        Self { exact: FxBuildHasher.hash_one(("thread", number, thread)), loose: None }
    }

    pub(super) fn of_instruction(thread: u32) -> Self {
        Self::of_thread(-1, thread)
    }

    pub(super) fn of_path(number: i64, process: u32, path: &[u8]) -> Self {
        let start = &path[..path.len().min(4)];
        Self {
            exact: FxBuildHasher.hash_one((number, process, path)),
            loose: Some(FxBuildHasher.hash_one((number, process, start, path.len()))),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub(super) id: AnswerId,
    pub(super) result: u64,
    /// Whether a write took all that it was given.
    pub(super) is_whole: bool,
    /// What the call wrote into the program's memory is this part of these bytes.
    pub(super) data: (Arc<[u8]>, Range<usize>),
}

impl Answer {
    pub(super) fn of(result: u64) -> Self {
        Self::with_bytes(result, Vec::new())
    }

    pub(super) fn with_bytes(result: u64, bytes: Vec<u8>) -> Self {
        let all = 0..bytes.len();
        Self { id: AnswerId::new(u32::MAX as usize - 1), result, is_whole: false, data: (bytes.into(), all) }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.data.0[self.data.1.clone()]
    }
}

/// A run can be replayed while it is still being recorded. The replay then waits for each answer.
#[derive(Debug, Default)]
pub struct Log {
    contents: Mutex<Contents>,
    has_changed: Condvar,
    pub(in crate::tracee) numbering: Arc<Numbering>,
}

#[derive(Debug, Default)]
struct Contents {
    pid: i32,
    /// The descriptors that the program was started with, if a later run cannot be given them.
    inherited: Vec<(i32, FileId)>,
    answers: PrimaryMap<AnswerId, Answer>,
    by_topic: FxHashMap<u64, Vec<AnswerId>>,
    size: usize,
    unreplayable: Option<Unreplayable>,
    is_closed: bool,
}

impl Log {
    /// A log that is also to hold what the program reads from its standard input.
    pub fn with_input() -> Self {
        let log = Self::default();
        log.inherit(&[0]);
        log
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn start(&self, pid: Pid) {
        self.lock().pid = pid.as_raw();
    }

    /// Counts the program's first descriptors as outside. Its two outputs stay real, so that they can be compared.
    pub(in crate::tracee) fn inherit(&self, descriptors: &[i32]) {
        let mut contents = self.lock();
        for &descriptor in descriptors.iter().filter(|descriptor| ![1, 2].contains(*descriptor)) {
            let file = contents.answers.push(Answer::of(descriptor as u64));
            contents.inherited.push((descriptor, file));
        }
    }

    pub(super) fn inherited(&self) -> Vec<(i32, FileId)> {
        self.lock().inherited.clone()
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        self.lock().size
    }

    /// Frees the answers. Later runs are then real.
    pub fn discard(&self) {
        let mut contents = self.lock();
        let unreplayable = contents.unreplayable.or(Some(Unreplayable::ReadsTooMuch));
        *contents = Contents { unreplayable, is_closed: true, ..Contents::default() };
    }

    /// The ID of the recorded process.
    pub(super) fn pid(&self) -> i32 {
        self.lock().pid
    }

    pub(super) fn add(&self, topic: Topic, answer: Answer) -> AnswerId {
        let mut contents = self.lock();
        let id = contents.answers.next_key();
        contents.size += ANSWER_SIZE + answer.bytes().len();
        if contents.size > MAX_BYTES {
            contents.unreplayable.get_or_insert(Unreplayable::ReadsTooMuch);
        }
        if contents.unreplayable.is_none() {
            contents.answers.push(Answer { id, ..answer });
            for key in [topic.exact].into_iter().chain(topic.loose) {
                contents.by_topic.entry(key).or_default().push(id);
            }
        }
        self.has_changed.notify_all();
        id
    }

    pub(super) fn give_up(&self, reason: Unreplayable) {
        let mut contents = self.lock();
        // A signal from outside does not come again in a real run either, so that reason outweighs the others.
        if contents.unreplayable.is_none() || reason == Unreplayable::IsSignalled {
            contents.unreplayable = Some(reason);
        }
        self.has_changed.notify_all();
    }

    /// Says that the recorded run is over.
    pub fn close(&self) {
        self.lock().is_closed = true;
        self.has_changed.notify_all();
    }

    pub fn unreplayable(&self) -> Option<Unreplayable> {
        self.lock().unreplayable
    }
}

/// How far one replay has come on each topic.
#[derive(Default)]
pub(super) struct Cursor {
    positions: FxHashMap<u64, usize>,
    taken: EntitySet<AnswerId>,
    /// The bytes of a read that did not fit into the buffer that the replay gave for them.
    leftovers: FxHashMap<u64, Answer>,
}

impl Cursor {
    /// Gives `None` if the recorded run has no more answers on the topic.
    pub fn next(&mut self, log: &Log, topic: Topic) -> Option<Answer> {
        if let Some(leftover) = self.leftovers.remove(&topic.exact) {
            return Some(leftover);
        }
        let mut contents = log.lock();
        loop {
            if let Some(answer) = self.take(&contents, topic.exact) {
                return Some(answer);
            }
            if contents.is_closed || contents.unreplayable.is_some() {
                return self.take(&contents, topic.loose?);
            }
            contents = log.has_changed.wait(contents).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn take(&mut self, contents: &Contents, key: u64) -> Option<Answer> {
        let position = self.positions.entry(key).or_default();
        for &id in &contents.by_topic.get(&key)?[*position..] {
            *position += 1;
            if self.taken.insert(id) {
                return Some(contents.answers[id].clone());
            }
        }
        None
    }

    /// Fits an answer to a read or a write of another size than the recorded one.
    pub fn fit(&mut self, topic: Topic, mut answer: Answer, call: &Outside, memory: &Memory) -> Answer {
        if has_failed(answer.result) {
            return answer;
        }
        if let Some(given) = call.bytes_given(memory) {
            answer.result = if answer.is_whole { given } else { answer.result.min(given) };
        } else if let Some(room) = call.room(memory).filter(|room| *room < answer.result) {
            let mut rest = answer.clone();
            rest.result -= room;
            rest.data.1.start += room as usize;
            self.leftovers.insert(topic.exact, rest);
            answer.result = room;
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_found_by_topic_and_given_once() {
        let log = Log::default();
        let open = |path: &str| Topic::of_path(libc::SYS_openat, 1, path.as_bytes());
        for (path, result) in [("/tmp/aAAA", 3), ("config", 4), ("config", 5)] {
            log.add(open(path), Answer::of(result));
        }
        log.close();
        let mut cursor = Cursor::default();
        let results = ["config", "/tmp/aZZZ", "config", "/tmp/aAAA", "other"]
            .map(|path| Some(cursor.next(&log, open(path))?.result));
        assert_eq!(results, [Some(4), Some(3), Some(5), None, None]);
    }
}
