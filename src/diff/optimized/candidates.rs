//! Indexes into the record, made when they are first needed: the calls that have certain arguments, and the values
//! that several leaves have had at one time.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::reading::Reading;
use crate::diff::identity::{Key, mix};
use crate::diff::record::{LeafRecord, Record};

type ContextsByValue = FxHashMap<Key, Rc<[u32]>>;

/// About what an entry of either index takes.
const ENTRY_SIZE: usize = 64;

pub type Anchors = SmallVec<[Reading; 4]>;

pub struct Indexes {
    /// By routine and set of anchors, then by their values.
    contexts: FxHashMap<(usize, u32), Option<ContextsByValue>>,
    /// By the leaves.
    together: FxHashMap<Key, Option<FxHashSet<Key>>>,
    /// How many more entries there may be.
    room: usize,
}

fn key_of_values(values: impl Iterator<Item = u64>) -> Key {
    values.fold(0, mix)
}

impl Indexes {
    pub fn within(bytes: usize) -> Self {
        Self { contexts: Default::default(), together: Default::default(), room: bytes / ENTRY_SIZE }
    }

    /// The readings that tell which call this is, in the routine's order.
    #[inline]
    pub fn anchors(record: &Record, routine: usize, readings: &[Reading]) -> Anchors {
        let is_fixed = |leaf: &LeafRecord| !leaf.is_modified && !leaf.is_open && !leaf.is_rounded;
        let anchors = record.routines[routine].anchors.iter().filter(|&&leaf| is_fixed(&record.leaves[leaf]));
        anchors
            .filter_map(|&leaf| readings.iter().find(|found| found.number == leaf && !found.is_in_memory))
            .copied()
            .collect()
    }

    /// The contexts that have these arguments. `None` if that cannot be told.
    #[inline]
    pub fn candidates(&mut self, record: &Record, number: usize, anchors: &[Reading]) -> Option<Rc<[u32]>> {
        let routine = &record.routines[number];
        (!routine.lacks_contexts && !anchors.is_empty()).then_some(())?;
        let is_given = |at: &usize| anchors.iter().any(|anchor| anchor.number == routine.anchors[*at]);
        let given = (0..routine.anchors.len()).filter(is_given);
        let index =
            self.contexts.entry((number, given.clone().fold(0, |mask, at| mask | 1 << at))).or_insert_with(|| {
                self.room = self.room.checked_sub(routine.contexts.len())?;
                let keys =
                    routine.contexts.iter().map(|context| key_of_values(given.clone().map(|at| context.arguments[at])));
                let mut keyed: Vec<(Key, u32)> = keys.zip(0..).collect();
                keyed.sort_unstable();
                let groups = keyed.chunk_by(|left, right| left.0 == right.0);
                Some(groups.map(|group| (group[0].0, group.iter().map(|(_, context)| *context).collect())).collect())
            });
        Some(
            index
                .as_ref()?
                .get(&key_of_values(anchors.iter().map(|anchor| anchor.fingerprint)))
                .cloned()
                .unwrap_or_default(),
        )
    }

    /// Whether the leaves ever had these values at one time. `None` if that cannot be told.
    pub fn were_together(&mut self, record: &Record, readings: &[Reading]) -> Option<bool> {
        let leaves = || readings.iter().map(|reading| &record.leaves[reading.number]);
        let states = self
            .together
            .entry(key_of_values(readings.iter().map(|reading| reading.number as u64)))
            .or_insert_with(|| {
                leaves().all(|leaf| leaf.log_ends.is_none()).then_some(())?;
                self.room = self.room.checked_sub(leaves().map(|leaf| leaf.log.len()).sum())?;
                let state = |time, call| {
                    leaves().try_fold(0, |key, leaf| Some(mix(key, leaf.log[leaf.in_force(time, call)?].value?)))
                };
                Some(leaves().flat_map(|leaf| &leaf.log).filter_map(|change| state(change.time, change.call)).collect())
            });
        Some(states.as_ref()?.contains(&key_of_values(readings.iter().map(|reading| reading.fingerprint))))
    }
}
