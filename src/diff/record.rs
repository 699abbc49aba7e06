//! What the reference run has shown to be possible. It borrows nothing, so one record serves many builds.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::effects::MAX_COMPARED;
use super::identity::{Key, mix};
use crate::machine::Machine;
use crate::number::Kind;
use crate::program::variable::Variable;
use crate::report::Place;
use crate::run::Step;

/// A call is known by at most this many scalars among its arguments.
pub const MAX_ANCHORS: usize = 8;
/// How many of a leaf's assignments are kept in order. Its set of values has no such limit.
const MAX_LOG: usize = 1 << 14;
pub const NO_CONTEXT: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct BitSet(SmallVec<[u64; 2]>);

impl BitSet {
    #[inline]
    pub fn contains(&self, bit: usize) -> bool {
        self.0.get(bit / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }

    #[inline]
    pub fn set(&mut self, bit: usize, is_there: bool) {
        if self.0.len() <= bit / 64 {
            self.0.resize(bit / 64 + 1, 0);
        }
        self.0[bit / 64] = self.0[bit / 64] & !(1 << (bit % 64)) | u64::from(is_there) << (bit % 64);
    }

    #[inline]
    pub fn add_all(&mut self, other: &Self) {
        if self.0.len() < other.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        self.0.iter_mut().zip(&other.0).for_each(|(own, word)| *own |= word);
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..64 * self.0.len()).filter(|bit| self.contains(*bit))
    }
}

#[derive(Clone, Copy)]
pub struct Assignment {
    pub time: u64,
    /// The time at which its call began.
    pub call: u64,
    /// `None` if it made the leaf indeterminate.
    pub value: Option<u64>,
    pub line: u32,
    pub context: u32,
}

/// The objects that a pointer has pointed into, null aside.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Pointees {
    #[default]
    None,
    One(Key),
    Others,
}

#[derive(Default)]
pub struct LeafRecord {
    pub routine: usize,
    /// Among the routine's leaves.
    pub number: usize,
    pub held: FxHashSet<u64>,
    pub log: Vec<Assignment>,
    /// The time from which the log is not whole.
    pub log_ends: Option<u64>,
    /// Of its values in order, to compare two runs by.
    pub digest: u64,
    pub pointees: Pointees,
    /// The one instruction that stores to it; `u64::MAX` if there are several.
    pub store: u64,
    /// For a parameter: whether any call changes it.
    pub is_modified: bool,
    pub is_stored_by_callee: bool,
    /// Some value depended on an address or on another thread, or was not seen, or was dropped to save memory.
    pub is_open: bool,
    pub is_dropped: bool,
    /// Some value came from floating-point operations that another build may round otherwise.
    pub is_rounded: bool,
}

/// The calls of a routine that have the same arguments.
pub struct Context {
    pub arguments: SmallVec<[u64; 2]>,
    /// By the numbers of the routine's lines.
    pub lines: BitSet,
}

pub struct LineRecord {
    pub number: usize,
    /// The leaves that were indeterminate at some time on the line.
    pub unset: BitSet,
}

#[derive(Default)]
pub struct RoutineRecord {
    pub key: Key,
    pub leaves: usize,
    /// In bytes.
    pub code_size: u64,
    /// The leaves whose values on entry make a context.
    pub anchors: Vec<usize>,
    pub contexts: Vec<Context>,
    pub context_numbers: FxHashMap<Key, u32>,
    /// Of context, leaf and value.
    pub held_in_context: FxHashSet<Key>,
    /// Whether some of its calls are in no context, so that only the sets of values are whole.
    pub lacks_contexts: bool,
    pub lines: FxHashMap<u32, LineRecord>,
    pub is_recursive: bool,
    /// Whether it is inlined even in the reference, so that its calls cannot be told apart.
    pub is_inlined: bool,
    /// The lines that run or not by something that another run may find otherwise.
    pub forked_lines: FxHashSet<u32>,
    /// Whether it was called from such a line.
    pub has_diverged: bool,
    /// Whether some of it ran unseen.
    pub is_open: bool,
}

/// One occurrence of an effect, as a frame around it saw it.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: u64,
    pub call: u64,
    pub line: u32,
}

#[derive(Default)]
pub struct Series {
    pub count: u64,
    pub moments: Vec<Moment>,
    /// Its order may depend on scheduling.
    pub is_threaded: bool,
}

/// What was stored to a volatile variable, which any faithful build stores too.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Stores {
    pub digest: u64,
    pub is_open: bool,
}

/// A variable of the user's own, for telling that it is lost.
pub struct VariableRecord {
    pub place: Place,
    /// The statements at which it had a value.
    pub stops: u64,
}

#[derive(Default)]
pub struct Record {
    pub routines: Vec<RoutineRecord>,
    pub routine_numbers: FxHashMap<Key, usize>,
    pub leaves: Vec<LeafRecord>,
    pub leaf_numbers: FxHashMap<Key, usize>,
    pub variables: FxHashMap<Key, VariableRecord>,
    /// By caller and callee: whether one call of the caller made that call more than once. The caller 0 is a library.
    pub edges: FxHashMap<(Key, Key), bool>,
    pub series: FxHashMap<Key, Series>,
    /// By routine and line, if they were asked for.
    pub visits: FxHashMap<(usize, u32), Series>,
    pub volatiles: FxHashMap<String, Stores>,
    /// Whether any routine has diverged, so that stores may rightly differ.
    pub has_diverged: bool,
    /// Whether the budget ran out for the run as a whole, so that nothing is ruled out.
    pub is_cut_short: bool,
}

#[inline]
pub fn context_key(context: u32, leaf: usize, value: u64) -> Key {
    mix(u64::from(context) << 32 | leaf as u64, value)
}

fn set_size<T>(capacity: usize) -> usize {
    capacity * (size_of::<T>() + 1) * 8 / 7
}

impl Series {
    pub fn add(&mut self, moment: Moment, thread: usize, is_kept: bool) {
        self.count += 1;
        self.is_threaded |= thread > 1;
        self.moments.extend((is_kept && self.moments.len() < MAX_COMPARED).then_some(moment));
    }
}

impl Stores {
    /// Takes in the value that the variable has just been given.
    pub fn add(&mut self, step: &Step<'_, '_>, address: u64, variable: &Variable<'_>, is_open: bool) {
        let size = variable.ty().scalar.map_or(1, |kind| kind.bits().div_ceil(8).min(8));
        self.digest = mix(self.digest, step.machine().load(address, size as usize).unwrap_or(0) as u64);
        // The bits of a NaN are not fixed.
        self.is_open |= is_open || variable.ty().scalar.is_some_and(Kind::is_float);
    }
}

impl LeafRecord {
    fn size(&self) -> usize {
        set_size::<u64>(self.held.capacity()) + self.log.capacity() * size_of::<Assignment>()
    }

    #[inline]
    pub fn log(&mut self, assignment: Assignment, is_kept: bool) {
        match self.log_ends {
            None if is_kept && self.log.len() < MAX_LOG => self.log.push(assignment),
            None => self.log_ends = Some(assignment.time),
            Some(_) => {}
        }
    }

    /// The place in the log of the assignment that was in force at a time in a call.
    pub fn in_force(&self, time: u64, call: u64) -> Option<usize> {
        let before = &self.log[..self.log.partition_point(|assignment| assignment.time <= time)];
        let since = before.iter().enumerate().rev().take_while(|(_, assignment)| assignment.time >= call);
        let own = since.take(64).find(|(_, assignment)| assignment.call == call);
        own.map(|(at, _)| at).filter(|_| self.log_ends.is_none_or(|end| time < end))
    }
}

impl RoutineRecord {
    fn size(&self) -> usize {
        let spilled = if self.anchors.len() > 2 { 8 * self.anchors.len() + 16 } else { 0 } + self.lines.len() / 8;
        self.contexts.capacity() * (size_of::<Context>() + spilled)
            + set_size::<(Key, u32)>(self.context_numbers.capacity())
            + set_size::<Key>(self.held_in_context.capacity())
    }

    pub fn may_diverge_at(&self, line: u32) -> bool {
        self.has_diverged || self.forked_lines.contains(&line) || (line == 0 && !self.forked_lines.is_empty())
    }

    pub fn drop_contexts(&mut self) {
        (self.contexts, self.context_numbers, self.held_in_context) = Default::default();
        self.lacks_contexts = true;
    }
}

impl Record {
    pub fn routine_number(&mut self, key: Key) -> usize {
        *self.routine_numbers.entry(key).or_insert_with(|| {
            self.routines.push(RoutineRecord { key, ..RoutineRecord::default() });
            self.routines.len() - 1
        })
    }

    pub fn leaf_number(&mut self, key: Key, routine: usize) -> usize {
        *self.leaf_numbers.entry(key).or_insert_with(|| {
            self.leaves.push(LeafRecord { routine, number: self.routines[routine].leaves, ..LeafRecord::default() });
            self.routines[routine].leaves += 1;
            self.leaves.len() - 1
        })
    }

    /// The calls that may have been given another's too: their caller also calls a routine of the same size which is
    /// not `present`, and so may have been folded into this one. Functions that are folded are the same after
    /// optimization, and nearly always of one size before it. A wrong yes only leaves calls unchecked.
    pub fn folded_edges(&self, present: &FxHashSet<Key>) -> FxHashSet<(Key, Key)> {
        let sized = |&(caller, callee): &(Key, Key)| (caller, self.routines[self.routine_numbers[&callee]].code_size);
        let gone: FxHashSet<_> = self.edges.keys().filter(|(_, callee)| !present.contains(callee)).map(sized).collect();
        self.edges.keys().filter(|edge| gone.contains(&sized(edge))).copied().collect()
    }

    /// Opens whatever a second run of the same program did not repeat, or found to be unstable.
    pub fn weaken_by(&mut self, second: &Self) {
        for (key, &number) in &self.leaf_numbers {
            let (own, other) = (&mut self.leaves[number], second.leaf_numbers.get(key).map(|&it| &second.leaves[it]));
            own.is_open |= other.is_none_or(|other| other.is_open || other.digest != own.digest);
        }
        for own in &mut self.routines {
            let other = second.routine_numbers.get(&own.key).map(|&it| &second.routines[it]);
            own.has_diverged |= other.is_none_or(|other| other.has_diverged);
            own.forked_lines.extend(other.iter().flat_map(|other| &other.forked_lines));
        }
        for (name, own) in &mut self.volatiles {
            own.is_open |= second.volatiles.get(name) != Some(own);
        }
        self.has_diverged |= second.has_diverged;
        self.is_cut_short |= second.is_cut_short;
    }

    /// Drops the largest tables until the rest fit into `room` bytes. A routine's contexts go before any values do.
    pub fn shrink_to(&mut self, room: usize) {
        let series: usize = self
            .series
            .values()
            .chain(self.visits.values())
            .map(|series| series.moments.capacity() * size_of::<Moment>())
            .sum();
        let routines = self.routines.iter().enumerate().map(|(number, routine)| (routine.size(), true, number));
        let leaves = self.leaves.iter().enumerate().map(|(number, leaf)| (leaf.size(), false, number));
        let mut tables: Vec<_> = routines.chain(leaves).collect();
        let mut used = series + tables.iter().map(|(size, ..)| size).sum::<usize>();
        if used <= room {
            return;
        }
        tables.sort_by_key(|&(size, is_routine, _)| if is_routine { size * 4 } else { size });
        while let Some((size, is_routine, number)) = tables.pop().filter(|(size, ..)| used > room && *size > 0) {
            used -= size;
            if is_routine {
                self.routines[number].drop_contexts();
            } else {
                let leaf = &mut self.leaves[number];
                (leaf.held, leaf.log) = Default::default();
                (leaf.is_open, leaf.is_dropped, leaf.log_ends) = (true, true, Some(0));
            }
        }
    }
}
