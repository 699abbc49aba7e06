//! What is kept of a reference run: its calls, and the history of each variable in the calls from each line.

use std::cell::OnceCell;

use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::addresses::AddressSpace;
use super::history::{History, Time};
use super::identity::Key;
use super::memory::{Moment, Snapshot};
use super::volatiles::Stores;
use crate::report::{Place, Unchecked};
use crate::table::index_type;

index_type!(pub RoutineId);
index_type!(pub EdgeId);
index_type! {
    /// Leaves are numbered within their routine.
    pub LeafId
}
index_type! {
    /// Lines are numbered within their routine.
    pub LineId
}
index_type! {
    /// One function of the reference.
    pub LayoutId
}

/// A line of a routine that makes calls. The default stands for the C library, which calls `main`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Caller {
    pub routine: Key,
    pub line: u32,
}

impl Caller {
    /// Stands for all the lines of the routine.
    pub fn whole_routine(self) -> Self {
        Self { line: 0, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EdgeKey {
    pub thread: u32,
    pub caller: Caller,
    pub callee: Key,
}

/// The time that a call took, with both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub start: Time,
    pub end: Time,
}

/// The calls that one thread makes of one routine from one line.
pub struct Edge {
    pub key: EdgeKey,
    pub routine: RoutineId,
    /// They come in order of their starts. There are none if the routine is inlined even in the reference.
    pub calls: Vec<Interval>,
    pub call_count: u64,
    /// A digest of the lines that its calls have run, in order.
    pub path: u64,
    /// Whether a second run took the same path. If not, its Nth call may be another in the target.
    pub repeats_path: bool,
    pub histories: Vec<History>,
    /// The values that were returned, each at its call's end.
    pub results: History,
    /// For each line, the first time in each call at which it ran; or every time, if visits are kept.
    pub visits: Vec<Vec<Time>>,
    /// Why another build may rightly go another way in these calls, if it may.
    pub distrust: Option<Unchecked>,
    /// From this time on nothing was kept, to stay within the budget.
    pub kept_until: Time,
}

/// What holds for a leaf in all calls.
#[derive(Default)]
pub struct LeafRecord {
    /// Whether the reference's debug info fails to say where it is, in some copy of its routine.
    pub is_unreadable: bool,
    /// Whether its variable's address is taken.
    pub is_exposed: bool,
    pub is_stored_by_callee: bool,
    /// Whether a line from its declaration on has left it without a value, within its scope.
    pub is_ever_left_unset: bool,
    pooled: OnceCell<History>,
}

/// The leaves that have been without a value at some time on a line.
#[derive(Clone, Default)]
pub struct Unset {
    pub on_arrival: EntitySet<LeafId>,
    pub on_leaving: EntitySet<LeafId>,
}

#[derive(Default)]
pub struct RoutineRecord {
    pub leaves: PrimaryMap<LeafId, LeafRecord>,
    pub leaf_ids: FxHashMap<Key, LeafId>,
    pub line_ids: FxHashMap<u32, LineId>,
    /// The lines that have a statement, whether or not it has run.
    pub statement_lines: FxHashSet<u32>,
    /// A statement on one of these has no instruction, so it runs unseen.
    pub lines_without_code: FxHashSet<u32>,
    /// Only lines that have run are here.
    pub unset: FxHashMap<u32, Unset>,
    /// For each line that has run, the keys of the variables in scope there, each with that of its name.
    pub visible: FxHashMap<u32, Vec<(Key, Key)>>,
    pub edges: Vec<EdgeId>,
    pub is_recursive: bool,
    /// Why some of its calls were not followed to their ends, if they were not.
    pub distrust: Option<Unchecked>,
}

/// A variable in a frame, at an offset from some address that each call has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FrameObject {
    pub offset: i64,
    pub size: u64,
    pub key: Key,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub address: u64,
    /// This is known only for the allocators that take nothing but a size.
    pub size: Option<u64>,
}

/// A variable or a line of the project's own, with the number of stops at which the reference has it.
pub struct Counted {
    pub place: Place,
    pub stops: u64,
}

#[derive(Default)]
pub struct Record<'a> {
    pub routines: PrimaryMap<RoutineId, RoutineRecord>,
    pub routine_ids: FxHashMap<Key, RoutineId>,
    pub edges: PrimaryMap<EdgeId, Edge>,
    pub edge_ids: FxHashMap<EdgeKey, EdgeId>,
    /// For each thread, the times of its output and of its stores to volatile variables.
    pub effects: Vec<Vec<Time>>,
    /// What each thread got from the allocator in each routine.
    pub allocations: FxHashMap<(u32, Caller), Vec<Block>>,
    /// How many instructions of each line have made calls.
    pub call_sites: FxHashMap<Caller, u32>,
    pub frame_objects: SecondaryMap<LayoutId, Vec<FrameObject>>,
    pub addresses: AddressSpace<'a>,
    pub variables: FxHashMap<Key, Counted>,
    pub lines: FxHashMap<Caller, Counted>,
    pub snapshots: FxHashMap<Moment, Snapshot>,
    pub volatiles: FxHashMap<String, Stores>,
    /// Whether not even the effects and allocations fitted into the budget.
    pub is_full: bool,
}

impl Interval {
    pub const ALWAYS: Self = Self { start: 0, end: Time::MAX - 1 };

    pub fn contains(self, time: Time) -> bool {
        (self.start..=self.end).contains(&time)
    }
}

impl Edge {
    pub fn history(&self, leaf: LeafId) -> Option<&History> {
        self.histories.get(leaf.index())
    }

    /// The position of the first call that starts at or after a time.
    pub fn first_call_from(&self, time: Time) -> usize {
        self.calls.partition_point(|call| call.start < time)
    }

    /// The last call that starts at or before a time.
    pub fn last_call_by(&self, time: Time) -> Option<Interval> {
        self.calls[..self.calls.partition_point(|call| call.start <= time)].last().copied()
    }

    /// When a line first runs within an interval.
    pub fn first_visit(&self, line: LineId, interval: Interval) -> Option<Time> {
        let visits = self.visits.get(line.index())?;
        visits.get(visits.partition_point(|time| *time < interval.start)).copied().filter(|time| *time <= interval.end)
    }

    #[inline]
    pub fn runs_within(&self, line: LineId, interval: Interval) -> bool {
        let is_in_every_call = self.visits.get(line.index()).is_some_and(|visits| visits.len() == self.calls.len());
        (is_in_every_call && !self.calls.is_empty()) || self.first_visit(line, interval).is_some()
    }

    pub fn has_call_within(&self, interval: Interval) -> bool {
        self.calls.get(self.first_call_from(interval.start)).is_some_and(|call| call.start <= interval.end)
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let changes: usize = self.histories.iter().chain([&self.results]).map(History::size).sum();
        let visits: usize = self.visits.iter().map(Vec::len).sum();
        changes + visits * size_of::<Time>() + size_of_val(&self.calls[..])
    }
}

impl RoutineRecord {
    pub fn leaf_id(&mut self, key: Key) -> LeafId {
        *self.leaf_ids.entry(key).or_insert_with(|| self.leaves.push(LeafRecord::default()))
    }

    pub fn line_id(&mut self, line: u32) -> LineId {
        let next = LineId::new(self.line_ids.len());
        *self.line_ids.entry(line).or_insert(next)
    }
}

impl Record<'_> {
    pub fn routine_id(&mut self, key: Key) -> RoutineId {
        *self.routine_ids.entry(key).or_insert_with(|| self.routines.push(RoutineRecord::default()))
    }

    /// Makes the edge if it is new. Nothing is kept of a new one unless `keeps_values`.
    pub fn edge_id(&mut self, key: EdgeKey, routine: RoutineId, keeps_values: bool) -> EdgeId {
        let id = *self.edge_ids.entry(key).or_insert_with(|| {
            self.routines[routine].edges.push(self.edges.next_key());
            self.edges.push(Edge {
                key,
                routine,
                calls: Vec::new(),
                call_count: 0,
                path: 0,
                repeats_path: true,
                histories: Vec::new(),
                results: History::default(),
                visits: Vec::new(),
                distrust: None,
                kept_until: if keeps_values { Time::MAX } else { 0 },
            })
        });
        self.edges[id].histories.resize_with(self.routines[routine].leaves.len(), History::default);
        id
    }

    pub fn edges_of(&self, routine: RoutineId) -> impl Iterator<Item = &Edge> + Clone {
        self.routines[routine].edges.iter().map(|&edge| &self.edges[edge])
    }

    /// A leaf's changes in all the calls of its routine.
    pub fn pooled(&self, routine: RoutineId, leaf: LeafId) -> &History {
        self.routines[routine].leaves[leaf].pooled.get_or_init(|| {
            let mut pooled = History::pooled(self.edges_of(routine).filter_map(|edge| edge.history(leaf)));
            pooled.distrust = pooled.distrust.or(self.edges_of(routine).find_map(|edge| edge.distrust));
            pooled
        })
    }

    /// Distrusts whatever a second run, with other addresses and other garbage, did not repeat.
    pub fn compare_with(&mut self, second: &Record<'_>) {
        for edge in self.edges.values_mut() {
            let twin = second.edge_ids.get(&edge.key).map(|&id| &second.edges[id]);
            let Some(twin) = twin.filter(|twin| twin.call_count == edge.call_count) else {
                edge.distrust.get_or_insert(Unchecked::Unrepeatable);
                continue;
            };
            edge.distrust = edge.distrust.or(twin.distrust);
            edge.repeats_path = edge.path == twin.path;
            if edge.results.digest != twin.results.digest {
                edge.results.distrust = Some(Unchecked::Unrepeatable);
            }
            for (key, leaf) in &self.routines[edge.routine].leaf_ids {
                let other = second.routines[twin.routine].leaf_ids.get(key).and_then(|&leaf| twin.history(leaf));
                if let Some(own) = edge.histories.get_mut(leaf.index())
                    && other.map_or(0, |other| other.digest) != own.digest
                {
                    own.distrust = Some(Unchecked::Unrepeatable);
                }
            }
        }
        for (moment, snapshot) in &mut self.snapshots {
            let twin = second.snapshots.get(moment);
            snapshot
                .retain(|key, own| twin.and_then(|twin| twin.get(key)).is_some_and(|other| other.stable == own.stable));
        }
        for (name, own) in &mut self.volatiles {
            own.may_vary |= second.volatiles.get(name) != Some(own);
        }
        self.distrust_lucky_lookups();
    }

    /// A lookup in a small table that is hashed by addresses finds the same slot in both runs by chance. So once a
    /// routine's result has varied, no address that it has returned is trusted, wherever that goes.
    fn distrust_lucky_lookups(&mut self) {
        let mut returned: FxHashSet<u64> = FxHashSet::default();
        for routine in self.routines.keys() {
            if self.edges_of(routine).any(|edge| edge.results.distrust.is_some()) {
                let results = self.edges_of(routine).flat_map(|edge| edge.results.values().iter());
                returned.extend(results.filter(|value| self.addresses.heap_offset(*value).is_some()));
            }
        }
        if returned.is_empty() {
            return;
        }
        for history in self.edges.values_mut().flat_map(|edge| edge.histories.iter_mut().chain([&mut edge.results])) {
            if history.values().iter().any(|value| returned.contains(&value)) {
                history.distrust.get_or_insert(Unchecked::Unrepeatable);
            }
        }
    }

    /// Whether the record says nothing of some of a routine's calls.
    pub fn is_distrusted(&self, key: Key) -> bool {
        self.routine_ids.get(&key).is_some_and(|&routine| {
            self.routines[routine].distrust.is_some() || self.edges_of(routine).any(|edge| edge.distrust.is_some())
        })
    }

    /// Whether all calls of a routine have gone the same way in both runs. If some have not, others may have by chance.
    pub fn repeats_paths(&self, routine: RoutineId) -> bool {
        self.edges_of(routine).all(|edge| edge.repeats_path && edge.distrust != Some(Unchecked::Unrepeatable))
    }
}
