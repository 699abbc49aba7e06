//! The watched addresses: what is known about each, and the breakpoints that stop native code there.
//!
//! A function costs one breakpoint until it is first entered. Then each of its watched instructions gets one, so that
//! no way back into it is missed, whether a return, a `longjmp`, an exception or the end of a signal handler.

use std::cell::Cell;
use std::ops::Range;

use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{EntityRef, PrimaryMap};
use iced_x86::FlowControl::{Call, IndirectBranch, IndirectCall, Return, UnconditionalBranch};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::addr::{AddrRange, FileAddr, RangeMap};
use crate::engine::Bounds;
use crate::eval::frame::Code;
use crate::eval::modules::Module;
use crate::program::Program;
use crate::program::die::DieId;
use crate::program::function::{Function, Scope};
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::table::{Table, index_type};
use crate::tracee::memory::Memory;
use crate::x86::Reg;
use crate::x86::branch_target;

/// A function that is entered this often without reaching a watched instruction is no longer stopped at its entry,
/// if only its calls were being counted there.
const MAX_IDLE_CALLS: u32 = 10_000;
const RECENT: usize = 4096;

index_type! {
    /// Sites are numbered from 0, so that observers can keep what they work out for each in a table.
    pub SiteId
}
index_type!(pub(super) MarkId);
index_type!(pub(super) TrackedId);

/// What an observer works out once for each site.
pub type BySite<T> = Table<SiteId, T>;

/// The instructions that an observer wants to see.
#[derive(Default)]
pub struct Interest<'a> {
    /// `None` for the whole function.
    ranges: Vec<(&'a Function<'a>, Option<AddrRange>)>,
    entry_registers: Vec<Reg>,
    needs_every_entry: bool,
}

impl<'a> Interest<'a> {
    pub fn function(&mut self, function: &'a Function<'a>) {
        self.ranges.push((function, None));
    }

    pub fn program(&mut self, program: &'a Program<'a>) {
        self.ranges.extend(program.functions().into_iter().map(|function| (function, None)));
    }

    pub fn scope(&mut self, scope: Scope<'a>) {
        self.ranges.extend(scope.inwards().flat_map(Scope::ranges).map(|range| (scope.function, Some(*range))));
    }

    pub fn instruction(&mut self, function: &'a Function<'a>, address: FileAddr) {
        self.ranges.push((function, Some(AddrRange::sized(address.0, 1))));
    }

    /// Registers to record on entry, beyond those that the debug info's own entry values name.
    pub fn on_entry(&mut self, registers: impl IntoIterator<Item = Reg>) {
        self.needs_every_entry = true;
        self.on_followed_entry(registers);
    }

    /// The same, but not at the price of stopping at the entry of a function that reaches nothing watched.
    pub fn on_followed_entry(&mut self, registers: impl IntoIterator<Item = Reg>) {
        for reg in registers {
            if !self.entry_registers.contains(&reg) {
                self.entry_registers.push(reg);
            }
        }
    }
}

/// A watched instruction.
pub struct Site<'a> {
    pub id: SiteId,
    /// The innermost routine that the instruction is in.
    pub routine: Scope<'a>,
    pub code: Code<'a>,
    pub point: Point<'a>,
    /// The statements that start here.
    pub stops: Vec<Point<'a>>,
    /// Whether parameters may not be in their places yet.
    pub is_in_prologue: bool,
    /// If a jump leads here too, the instruction that falls through to this one.
    pub(super) falls_from: Option<u64>,
    /// How many times it has been reached.
    pub hits: Cell<u64>,
}

impl<'a> Site<'a> {
    /// Whether a local may not have its value, or its place, at one of the site's points yet.
    pub fn is_before_declaration(&self, point: Point<'a>, variable: &Variable<'a>) -> bool {
        let is_not_in_place = self.is_in_prologue && !variable.location().is_list;
        point.has_automatic(variable) && (point.is_before_declaration(variable) || is_not_in_place)
    }
}

/// A place where the loop itself has work to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hook {
    Loader,
    ProgramEntry,
    SignalReturn,
}

pub(super) struct Mark<'a> {
    pub hook: Option<Hook>,
    /// The tracked function that it is in.
    pub function: Option<TrackedId>,
    pub is_entry: bool,
    pub repeats: bool,
    /// Whether it is a call, a return or an indirect jump, after which control can turn up anywhere.
    pub leaves: bool,
    /// Whether its site is shown only when control turns up there in that way.
    pub is_skipped: bool,
    site: Option<Site<'a>>,
}

#[derive(Clone)]
struct Tracked<'a> {
    module: Module<'a>,
    function: &'a Function<'a>,
    /// These are in order, and do not overlap.
    watched: Vec<AddrRange>,
    entry_registers: Vec<Reg>,
    needs_every_entry: bool,
    /// Jumps to the first instruction that go round a loop and start no new call. Known once it has been entered.
    back_edges: Option<Vec<u64>>,
    /// By jump target, the instruction that falls through to it.
    joins: FxHashMap<FileAddr, u64>,
    calls: u64,
    idle_calls: u32,
}

/// A new call of a tracked function.
pub(super) struct Entered<'e> {
    /// `None` once calls are no longer counted.
    pub number: Option<u64>,
    pub registers: &'e [Reg],
}

pub(super) struct Sites<'a> {
    modules: Vec<(Range<u64>, Module<'a>, RangeMap<TrackedId>)>,
    tracked: PrimaryMap<TrackedId, Tracked<'a>>,
    hooks: FxHashMap<u64, Hook>,
    marks: PrimaryMap<MarkId, Mark<'a>>,
    by_pc: FxHashMap<u64, MarkId>,
    /// In front of `by_pc`, and also for addresses without a mark.
    recent: Box<[(u64, PackedOption<MarkId>); RECENT]>,
    sites_made: usize,
    /// This changes with any mark.
    version: u32,
    /// The hits of the sites that have been forgotten, for when they are made again.
    earlier_hits: FxHashMap<(DieId, FileAddr), u64>,
}

fn merged(mut ranges: Vec<AddrRange>) -> Vec<AddrRange> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    ranges
}

fn is_among(merged: &[AddrRange], address: FileAddr) -> bool {
    merged.get(merged.partition_point(|range| range.end <= address)).is_some_and(|range| range.start <= address)
}

/// A move runs through unwatched instructions or through skipped ones, but not both, since only the latter are counted.
impl Bounds for Sites<'_> {
    #[inline(always)]
    fn version(&self) -> u32 {
        self.version
    }

    fn runs_on(&mut self, start: u64, pc: u64) -> bool {
        let is_counting = self.mark_at(start).is_some_and(|mark| self.marks[mark].site.is_some());
        let Some(mark) = self.mark_at(pc) else { return !is_counting };
        let mark = &self.marks[mark];
        let has_work = mark.hook.is_some() || mark.is_entry || mark.repeats || mark.leaves;
        match mark.site {
            Some(_) => is_counting && mark.is_skipped && !has_work,
            None => !is_counting && mark.hook.is_none() && !mark.is_entry,
        }
    }
}

impl Default for Sites<'_> {
    fn default() -> Self {
        Self {
            modules: Vec::new(),
            tracked: PrimaryMap::new(),
            hooks: FxHashMap::default(),
            marks: PrimaryMap::new(),
            by_pc: FxHashMap::default(),
            recent: Box::new([(0, None.into()); RECENT]),
            sites_made: 0,
            version: 0,
            earlier_hits: FxHashMap::default(),
        }
    }
}

impl<'a> Sites<'a> {
    /// The same functions and hooks, for a process whose code is about to differ.
    pub fn without_marks(&self) -> Self {
        Self {
            modules: self.modules.clone(),
            tracked: self.tracked.clone(),
            hooks: self.hooks.clone(),
            ..Self::default()
        }
    }

    /// Takes the place of another image's sites, for which the engine may have made blocks.
    pub fn succeed(&mut self, other: &Self) {
        self.version = other.version;
        self.renumber();
    }

    pub fn renumber(&mut self) {
        self.forget(|_| true);
        self.marks.clear();
        self.sites_made = 0;
    }

    fn forget(&mut self, is_affected: impl Fn(u64) -> bool) {
        for (_, mark) in self.by_pc.extract_if(|pc, _| is_affected(*pc)) {
            if let Some(site) = &self.marks[mark].site {
                self.earlier_hits.insert((site.code.function.die.id(), site.code.address), site.hits.get());
            }
        }
        self.forget_recent();
    }

    fn forget_recent(&mut self) {
        self.recent.fill((0, None.into()));
        self.version += 1;
    }

    pub fn add_hook(&mut self, pc: u64, hook: Hook, memory: &mut Memory) {
        if self.hooks.insert(pc, hook).is_none() {
            memory.insert_breakpoints(vec![pc]);
            self.forget(|known| known == pc);
        }
    }

    pub fn add(&mut self, module: Module<'a>, code: Range<u64>, interest: &Interest<'a>, memory: &mut Memory) {
        let first = self.tracked.len();
        let mut numbers: FxHashMap<FileAddr, TrackedId> = FxHashMap::default();
        for &(function, range) in &interest.ranges {
            let number = *numbers.entry(function.entry).or_insert_with(|| {
                let entry_registers = interest.entry_registers.clone();
                self.tracked.push(Tracked {
                    module,
                    function,
                    watched: Vec::new(),
                    entry_registers,
                    needs_every_entry: interest.needs_every_entry,
                    back_edges: None,
                    joins: FxHashMap::default(),
                    calls: 0,
                    idle_calls: 0,
                })
            });
            self.tracked[number].watched.extend(range.map_or(function.ranges.clone(), |range| vec![range]));
        }
        let added = || self.tracked.iter().skip(first);
        memory.insert_breakpoints(added().map(|(_, tracked)| module.bias.live(tracked.function.entry)).collect());
        let by_address = added()
            .flat_map(|(number, tracked)| tracked.function.ranges.iter().map(move |range| (*range, number)))
            .collect();
        for tracked in self.tracked.values_mut().skip(first) {
            tracked.watched = merged(std::mem::take(&mut tracked.watched));
        }
        self.modules.push((code, module, by_address));
        self.forget_recent();
    }

    pub fn remove(&mut self, module: Module<'a>) {
        self.modules.retain(|(_, known, _)| *known != module);
    }

    #[inline]
    pub fn mark_at(&mut self, pc: u64) -> Option<MarkId> {
        let slot = pc as usize % RECENT;
        if self.recent[slot].0 != pc {
            self.recent[slot] = (pc, self.find_mark(pc).into());
        }
        self.recent[slot].1.expand()
    }

    #[inline]
    pub fn mark(&self, mark: MarkId) -> &Mark<'a> {
        &self.marks[mark]
    }

    /// The site to show the observer, if the mark is one.
    #[inline]
    pub fn observe(&mut self, mark: MarkId) -> Option<&Site<'a>> {
        let Mark { site: Some(site), function: Some(number), .. } = &self.marks[mark] else { return None };
        let tracked = &mut self.tracked[*number];
        if tracked.idle_calls < MAX_IDLE_CALLS {
            tracked.idle_calls = 0;
        }
        site.hits.update(|hits| hits + 1);
        Some(site)
    }

    #[cold]
    pub fn skip(&mut self, id: MarkId) {
        if !std::mem::replace(&mut self.marks[id].is_skipped, true) {
            self.version += 1;
        }
    }

    /// Lets the program run through an instruction, unless that is needed to follow its calls.
    #[cold]
    pub fn unwatch(&mut self, id: MarkId, pc: u64, memory: &mut Memory) {
        let mark = &mut self.marks[id];
        (mark.site, mark.is_skipped) = (None, false);
        self.version += 1;
        let is_back_edge = |number| self.tracked[number].back_edges.iter().flatten().any(|edge| *edge == pc);
        if !mark.is_entry && mark.hook.is_none() && !mark.function.is_some_and(is_back_edge) {
            mark.function = None;
            memory.remove_breakpoint(pc);
        }
    }

    #[inline(never)]
    fn find_mark(&mut self, pc: u64) -> Option<MarkId> {
        if let Some(&known) = self.by_pc.get(&pc) {
            return Some(known);
        }
        let hook = self.hooks.get(&pc).copied();
        let mut mark = Mark {
            hook,
            function: None,
            is_entry: false,
            repeats: false,
            leaves: false,
            is_skipped: false,
            site: None,
        };
        let module = self.modules.iter().find(|(code, ..)| code.contains(&pc));
        if let Some((&number, address)) =
            module.and_then(|(_, module, tracked)| Some((tracked.find(module.bias.file(pc))?, module.bias.file(pc))))
        {
            let Tracked { module, function, ref watched, ref back_edges, idle_calls, .. } = self.tracked[number];
            mark.is_entry = address == function.entry && idle_calls < MAX_IDLE_CALLS;
            if is_among(watched, address) {
                let instruction = module.program.instruction_at(address);
                mark.repeats = instruction.is_string_instruction();
                mark.leaves = matches!(instruction.flow_control(), Call | IndirectCall | IndirectBranch | Return);
                mark.site = Some(Site {
                    id: SiteId::new(self.sites_made),
                    routine: function.scope_at(address).routine_scope(),
                    hits: Cell::new(self.earlier_hits.remove(&(function.die.id(), address)).unwrap_or(0)),
                    falls_from: self.tracked[number].joins.get(&address).copied(),
                    code: Code::new(module, function, address),
                    point: function.point_at(address),
                    stops: function.stops_at(address),
                    is_in_prologue: (function.entry..function.prologue_end()).contains(&address),
                });
                self.sites_made += 1;
            }
            let is_back_edge = back_edges.iter().flatten().any(|edge| *edge == pc);
            mark.function = (mark.is_entry || mark.site.is_some() || is_back_edge).then_some(number);
        }
        if mark.hook.is_none() && mark.function.is_none() {
            return None;
        }
        let id = self.marks.push(mark);
        self.by_pc.insert(pc, id);
        Some(id)
    }

    /// Notes that a tracked function's first instruction is next. `None` if that starts no call.
    #[inline]
    pub fn enter(&mut self, number: TrackedId, last_pc: u64, memory: &mut Memory) -> Option<Entered<'_>> {
        match &self.tracked[number].back_edges {
            Some(edges) if edges.contains(&last_pc) => return None,
            Some(_) => {}
            None => self.arm(number, memory),
        }
        let tracked = &mut self.tracked[number];
        tracked.calls += 1;
        tracked.idle_calls += u32::from(!tracked.needs_every_entry);
        let is_counted = tracked.idle_calls < MAX_IDLE_CALLS;
        if !is_counted {
            let entry = tracked.module.bias.live(tracked.function.entry);
            memory.remove_breakpoint(entry);
            self.forget(|pc| pc == entry);
        }
        let tracked = &self.tracked[number];
        Some(Entered { number: is_counted.then_some(tracked.calls), registers: &tracked.entry_registers })
    }

    /// Whether the calls of a function are still followed from their entry.
    #[inline]
    pub fn is_followed(&self, number: TrackedId) -> bool {
        self.tracked[number].idle_calls < MAX_IDLE_CALLS
    }

    #[cold]
    fn arm(&mut self, number: TrackedId, memory: &mut Memory) {
        let tracked = &mut self.tracked[number];
        let (function, bias) = (tracked.function, tracked.module.bias);
        let (mut breakpoints, mut back_edges) = (Vec::new(), Vec::new());
        let instructions = function.instructions();
        let targets: FxHashSet<FileAddr> = instructions.iter().filter_map(branch_target).collect();
        let has_table = instructions.iter().any(|instruction| instruction.is_jmp_near_indirect());
        for instruction in instructions {
            let (address, after) = (FileAddr(instruction.ip()), FileAddr(instruction.next_ip()));
            let goes_on = !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return);
            if goes_on && (has_table || targets.contains(&after)) {
                tracked.joins.insert(after, bias.live(address));
            }
            let is_tail_call = || {
                function
                    .tail_calls()
                    .any(|call| call.call_address == Some(address) || call.return_address == Some(after))
            };
            if branch_target(&instruction) == Some(function.entry) && !instruction.is_call_near() && !is_tail_call() {
                back_edges.push(bias.live(address));
            }
            if is_among(&tracked.watched, address) {
                breakpoints.push(bias.live(address));
            }
        }
        memory.insert_breakpoints(breakpoints.into_iter().chain(back_edges.iter().copied()).collect());

        let entries = function.scopes().flat_map(Scope::variables).flat_map(|variable| &variable.location().entries);
        let is_watched = |range: AddrRange| {
            let next = tracked.watched.get(tracked.watched.partition_point(|watched| watched.end <= range.start));
            next.is_some_and(|watched| watched.start <= range.end)
        };
        let named: Vec<Reg> = entries
            .filter(|entry| is_watched(entry.range))
            .flat_map(|entry| entry.expression.entry_registers())
            .collect();
        tracked.needs_every_entry |= !named.is_empty();
        tracked.entry_registers.extend(named);
        tracked.entry_registers.sort_by_key(|reg| reg.0);
        tracked.entry_registers.dedup();
        tracked.back_edges = Some(back_edges);
        self.forget_recent();
    }
}
