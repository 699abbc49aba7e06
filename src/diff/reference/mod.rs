//! Recording an unoptimized run. Its variables live in the frame and change only at stores, so following the stores,
//! the calls and the lines is enough.

mod action;
mod calls;
mod changes;
mod children;
mod guards;
mod layout;
mod plan;

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Error;
use super::callees::Callee;
use super::history::{History, Time};
use super::identity::{Key, short_name};
use super::memory::{Kept, MemoryReader, Moment, Snapshot};
use super::record::{Block, Caller, EdgeId, LayoutId, Record};
use super::volatiles::Volatiles;
use crate::eval::modules::Modules;
use crate::program::Program;
use crate::program::die::DieId;
use crate::report::Unchecked;
use crate::run::{BySite, Edit, Interest, Observer, Step};
use crate::syntax::is_word_char;
use crate::x86::Reg;
use action::{Action, Store};
use layout::{Layout, PositionId};
use plan::{LastSlots, Plan};

/// The two runs of a reference differ in whatever the language leaves open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Its values are kept.
    First,
    /// It only tells which of those values repeat.
    Second,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub role: Role,
    /// The most bytes that the record may take.
    pub budget: usize,
    /// Whether the optimized build may fuse or reorder floating-point operations.
    pub rounds_loosely: bool,
    pub keeps_every_visit: bool,
}

/// A call that is under way.
#[derive(Clone)]
struct Call {
    layout: LayoutId,
    /// There is an edge for each of the layout's copies of routines.
    edges: Vec<EdgeId>,
    /// Its place among its edge's calls, if it is kept there.
    index: Option<usize>,
    start: Time,
    /// The stack pointer before the call.
    frame: u64,
    /// This is `None` until the prologue is over.
    base: Option<u64>,
    position: Option<PositionId>,
    /// The slots that have no value.
    unset: FixedBitSet,
    /// The line of the last call that it made, and the stack pointer then.
    calling: Caller,
    calling_expression: Key,
    stack_pointer: u64,
    /// What that call was passed, if it went to a library that has called back and so is not over yet.
    arguments: Option<[u64; 6]>,
    distrust: Option<guards::Distrust>,
}

/// What the last instruction has done, which shows only at the next.
#[derive(Clone, Default)]
enum Aftermath {
    #[default]
    Nothing,
    /// It has stored to these slots of its own frame.
    OwnStore {
        slots: Range<usize>,
        bytes: Range<i64>,
    },
    Store(Range<u64>),
    Call {
        callee: Callee,
        arguments: [u64; 6],
        size: u64,
        caller: Caller,
    },
}

#[derive(Default)]
struct Thread {
    /// The outermost call comes first.
    stack: Vec<Call>,
    aftermath: Aftermath,
    /// How many calls of each function are under way.
    depths: SecondaryMap<LayoutId, u32>,
    effects: u32,
    /// The calls that were under way when it was forked, until its first step.
    inherited: Vec<Call>,
    unreaped_children: u32,
}

pub struct Recorder<'a> {
    options: Options,
    record: Record<'a>,
    plans: BySite<Plan<'a>>,
    layouts: PrimaryMap<LayoutId, Layout<'a>>,
    layout_ids: FxHashMap<DieId, LayoutId>,
    /// The edges of each function's copies, by the thread and the line that call it.
    known_edges: FxHashMap<(u32, Caller, Key, LayoutId), Vec<EdgeId>>,
    /// The expressions that have called a function of C++ or Rust which is not watched, each with its symbol.
    calls_of_libraries: FxHashSet<(Key, &'a str)>,
    /// The expression and the symbol of the last call of such a function, watched or not.
    last_mangled: Option<(Key, &'a str)>,
    /// The thread that was observed last is not among `others`.
    thread: Thread,
    thread_number: u32,
    others: FxHashMap<u32, Thread>,
    /// Calls that have ended are used again, so that none allocates.
    spare_calls: Vec<Call>,
    volatiles: Volatiles,
    memory_reader: MemoryReader<'a>,
    knows_addresses: bool,
    /// The build tree that the program lies in, if the target has another, and the strings that name it.
    tree: Option<PathBuf>,
    tree_paths: Vec<Range<u64>>,
    /// Whether threads have synchronized, so that what they leave behind may depend on their turns.
    has_shared_work: bool,
    /// Whether the order of threads or processes, or a tree's path, may have found its way into a global.
    may_globals_vary: bool,
    time: Time,
    next_count_at: Time,
    edit: Option<Edit>,
}

impl<'a> Recorder<'a> {
    pub fn new(options: Options, tree: Option<PathBuf>) -> Self {
        Self {
            options,
            record: Record { is_full: options.role == Role::Second, ..Record::default() },
            plans: BySite::default(),
            layouts: PrimaryMap::new(),
            layout_ids: FxHashMap::default(),
            known_edges: FxHashMap::default(),
            calls_of_libraries: FxHashSet::default(),
            last_mangled: None,
            thread: Thread::default(),
            thread_number: 1,
            others: FxHashMap::default(),
            spare_calls: Vec::new(),
            volatiles: Volatiles::default(),
            memory_reader: MemoryReader::default(),
            knows_addresses: false,
            tree,
            tree_paths: Vec::new(),
            has_shared_work: false,
            may_globals_vary: false,
            time: 1,
            next_count_at: 0,
            edit: None,
        }
    }

    pub fn finish(mut self) -> Record<'a> {
        for (id, layout) in &self.layouts {
            layout.finish(&mut self.record);
            self.record.frame_objects[id].clone_from(&layout.objects);
        }
        // A library has some instances of a template ready made. The target may have its own, with calls that we missed.
        let mut symbols: FxHashMap<Key, Vec<&str>> = FxHashMap::default();
        for &(expression, symbol) in &self.calls_of_libraries {
            symbols.entry(expression).or_default().push(symbol);
        }
        for ((_, _, expression, layout), edges) in &self.known_edges {
            let is_namesake = |symbol: &&str| {
                let name = short_name(self.layouts[*layout].root.routine());
                name.split("::")
                    .filter(|part| part.chars().all(is_word_char))
                    .all(|part| part == "std" || symbol.contains(part))
            };
            if symbols.get(expression).is_some_and(|symbols| symbols.iter().any(is_namesake)) {
                self.record.edges[edges[0]].distrust.get_or_insert(Unchecked::NoSuchCall);
            }
        }
        self.record.volatiles = self.volatiles.stores;
        self.record
    }

    /// The byte that stands for garbage in this run. The two runs' differ in every bit.
    fn poison(&self) -> u8 {
        if self.options.role == Role::First { 0xa5 } else { 0x5a }
    }

    /// Past three quarters of the budget, the busiest edges are no longer kept, which leaves room for code that runs seldom.
    #[cold]
    fn keep_within_budget(&mut self) {
        const BUSY_SHARE: usize = 64;
        let (budget, record) = (self.options.budget, &mut self.record);
        let lists: usize = record.effects.iter().map(Vec::len).chain(record.allocations.values().map(Vec::len)).sum();
        let size = record.edges.values().map(|edge| edge.size()).sum::<usize>() + lists * size_of::<Block>();
        record.is_full |= size > budget || self.time > Time::MAX / 2;
        for edge in record.edges.values_mut() {
            if record.is_full || (size > budget / 4 * 3 && edge.size() > budget / BUSY_SHARE) {
                edge.kept_until = edge.kept_until.min(self.time);
            }
        }
        // Nothing that is kept has a later time, so the clock can go back before it overflows.
        self.time = self.time.min(Time::MAX / 2 + 1);
        self.next_count_at = self.time + (budget / BUSY_SHARE / History::MAX_CHANGE_SIZE).clamp(1, 1 << 24) as Time;
    }

    #[cold]
    fn switch_to(&mut self, step: &Step<'_, 'a>) {
        let number = step.call.thread;
        let next = self.others.remove(&number).unwrap_or_default();
        self.others.insert(self.thread_number, std::mem::replace(&mut self.thread, next));
        self.thread_number = number;
        self.may_globals_vary |= step.has_other_threads();
        self.restart_inherited_calls(step);
    }

    #[cold]
    fn take_snapshot(&mut self, step: &Step<'_, 'a>, moment: Moment) {
        let mut snapshot = Snapshot::default();
        let mut reader = std::mem::take(&mut self.memory_reader);
        reader.read(step, moment, |shown| {
            let (value, stable) = self.value_of(shown.leaf, shown.bits);
            snapshot.insert(
                shown.leaf.key,
                Kept { value, stable, bit_offset: shown.leaf.bit_offset, width: shown.leaf.width },
            );
        });
        self.memory_reader = reader;
        self.record.snapshots.insert(moment, snapshot);
    }

    fn note_effect(&mut self, step: &Step<'_, 'a>) {
        let has_varied = self.may_globals_vary && (step.has_other_processes() || !self.tree_paths.is_empty());
        let is_trusted = !has_varied
            && !step.has_other_threads()
            && self.thread.stack.last().is_some_and(|top| top.distrust.is_none());
        if let (Some(moment), true) = (Moment::of_effect(self.thread_number, self.thread.effects), is_trusted) {
            self.take_snapshot(step, moment);
        }
        self.thread.effects = self.thread.effects.wrapping_add(1);
        self.time += 1;
        if !self.record.is_full {
            let thread = self.thread_number as usize;
            if self.record.effects.len() <= thread {
                self.record.effects.resize_with(thread + 1, Vec::new);
            }
            self.record.effects[thread].push(self.time);
        }
    }

    #[inline(always)]
    fn follow(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>) {
        if step.call.thread != self.thread_number {
            self.switch_to(step);
        }
        if !matches!(self.thread.aftermath, Aftermath::Nothing) {
            let aftermath = std::mem::take(&mut self.thread.aftermath);
            self.settle(step, aftermath);
        }
        if let Some(before) = &plan.store_before
            && before.pc == step.previous_pc
        {
            let aftermath = self.note_plain_store(step, plan, &before.store, &before.last_slots);
            self.settle(step, aftermath);
        }
        if !step.transitions.is_empty() {
            self.change_calls(step, plan.layout);
            if let Some(arguments) = self.thread.stack.last_mut().and_then(|top| top.arguments.take()) {
                self.note_library_writes(step, &arguments);
            }
        }
        let Some(top) = self.thread.stack.last() else { return };
        if top.base.is_none() && !step.site.is_in_prologue {
            self.begin_body(step);
        }
        if let Some(position) = plan.position
            && self.thread.stack.last().is_some_and(|top| top.position != plan.position)
        {
            self.move_to(position);
        }
        self.act(step, plan);
    }

    #[inline(always)]
    fn settle(&mut self, step: &Step<'_, 'a>, aftermath: Aftermath) {
        match aftermath {
            Aftermath::Nothing => {}
            Aftermath::OwnStore { slots, bytes } => self.after_own_store(step, slots, bytes),
            Aftermath::Store(range) => self.after_store(step, range),
            Aftermath::Call { callee, arguments, size, caller } => {
                self.after_call(step, callee, &arguments, size, caller)
            }
        }
    }

    #[inline(always)]
    fn note_plain_store(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>, store: &Store, last: &LastSlots) -> Aftermath {
        if let Some(reg) = store.truncated
            && step.core()[reg] > u32::MAX.into()
        {
            self.examine(step, plan, step.core()[reg]);
        }
        self.note_store(step, last, store.address.resolve(step.core()), store.size)
    }

    #[inline(always)]
    fn act(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>) {
        let core = step.core();
        match plan.action {
            Action::Nothing => {}
            Action::Store(ref store) => {
                self.thread.aftermath = self.note_plain_store(step, plan, store, &plan.last_slots)
            }
            Action::StringStore { size, repeats } => {
                let size = size.saturating_mul(if repeats { core[Reg::RCX] } else { 1 });
                self.thread.aftermath = self.note_store(step, &plan.last_slots, core[Reg::RDI], size);
            }
            Action::Atomic { address, size } => {
                self.synchronize(step);
                self.thread.aftermath = self.note_store(step, &plan.last_slots, address.resolve(core), size);
            }
            Action::Call(callee) => self.before_call(step, callee, plan),
            Action::Return => self.before_return(step),
            Action::Examine(registers) => {
                for reg in registers.into_iter().flatten() {
                    self.examine(step, plan, core[reg]);
                }
            }
            Action::Compare { left, right, is_equality } => self.compare(step, core[left], right, is_equality),
            Action::Round => self.distrust(Unchecked::Rounding),
        }
    }
}

impl<'a> Observer<'a> for Recorder<'a> {
    type Error = Error;

    /// An optimized part of the reference is one more library.
    fn watch(&mut self, program: &'a Program<'a>, _: &Modules<'a>, interest: &mut Interest<'a>) -> Result<(), Error> {
        for unit in program.units().iter().filter(|unit| !unit.is_optimized()) {
            for function in unit.own_functions().iter().filter(|function| !function.is_optimized()) {
                interest.function(function);
            }
        }
        Ok(())
    }

    fn fork(&mut self, parent: u32, child: u32) {
        self.copy_thread(parent, child);
    }

    fn forget_sites(&mut self) {
        self.plans = BySite::default();
        self.knows_addresses = false;
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<ControlFlow<()>, Error> {
        if self.plans.get(step.site.id).is_none() {
            let plan = self.plan(step);
            self.plans.insert(step.site.id, plan);
        }
        let plans = std::mem::take(&mut self.plans);
        if let Some(plan) = plans.get(step.site.id) {
            self.follow(step, plan);
            if plan.is_quiet && self.edit.is_none() {
                self.edit = Some(Edit::Skip);
            }
        }
        self.plans = plans;
        Ok(ControlFlow::Continue(()))
    }

    #[inline(always)]
    fn edit(&mut self) -> Option<Edit> {
        self.edit.take()
    }
}
