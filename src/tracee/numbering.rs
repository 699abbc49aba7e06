//! The numbers of threads, those of child processes included. A thread is known by who started it, so it has the same
//! number in all the runs of a comparison, whichever thread comes first.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

pub const FIRST_THREAD: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    /// The thread of this number has started it.
    ChildOf(u32),
    /// An unwatched descendant of a thread has executed a watched program, with arguments that have this digest.
    Executed { ancestor: u32, arguments: u64 },
}

/// The number of the Nth thread of each origin.
#[derive(Debug, Default)]
pub struct Numbering(Mutex<FxHashMap<(Origin, u32), u32>>);

/// The threads that one run has started.
#[derive(Default)]
pub(super) struct Births {
    numbering: Arc<Numbering>,
    counts: RefCell<FxHashMap<Origin, u32>>,
}

impl Births {
    pub fn new(numbering: Arc<Numbering>) -> Self {
        Self { numbering, counts: RefCell::default() }
    }

    pub fn number(&self, origin: Origin) -> u32 {
        let mut counts = self.counts.borrow_mut();
        let count = counts.entry(origin).or_default();
        *count += 1;
        let mut numbers = self.numbering.0.lock().unwrap_or_else(PoisonError::into_inner);
        let unused = FIRST_THREAD + 1 + numbers.len() as u32;
        *numbers.entry((origin, *count)).or_insert(unused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_runs_agree_whichever_thread_comes_first() {
        let numbering = Arc::new(Numbering::default());
        let (first, second) = (Births::new(numbering.clone()), Births::new(numbering));
        let numbers = [1, 1, 2, 3].map(|parent| first.number(Origin::ChildOf(parent)));
        assert_eq!(numbers, [2, 3, 4, 5]);
        assert_eq!([1, 1, 3, 2].map(|parent| second.number(Origin::ChildOf(parent))), [2, 3, 5, 4]);
    }
}
