//! Following the target's run, and judging what its debug info shows by the record of the reference.

mod calls;
mod conclusion;
mod describe;
mod doubts;
mod functions;
mod memory;
mod places;
mod plan;
mod pointers;
mod readings;
mod tally;
mod tracks;

use std::path::PathBuf;
use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

pub use conclusion::Observed;
pub use places::{WRONG_FRAME, WRONG_LINE, WRONG_RETURN_VALUE};

use super::addresses::AddressSpace;
use super::callees::Callee;
use super::history::Time;
use super::identity::Key;
use super::memory::{MemoryReader, Moment};
use super::record::{Caller, EdgeId, Record, RoutineId};
use super::volatiles::Volatiles;
use crate::checks::{Check, Context, Error, Flow, GO_ON, Inputs, Need, NewModule, NewSite, trace};
use crate::program::die::DieId;
use crate::program::stops::FileStatements;
use crate::run::Step;
use crate::x86::Reg;
use calls::{Call, Calling, Progress};
use doubts::{Doubts, Premises};
use functions::FunctionPlan;
use plan::{Action, Planner, Probe, SitePlan};
use pointers::Pointers;
use tally::Tally;
use tracks::TrackId;

/// What the last instruction has done, which shows only at the next.
#[derive(Clone, Copy, Default)]
enum Aftermath {
    #[default]
    Nothing,
    VolatileStore(u64),
    Call,
    Allocation {
        caller: Caller,
        size: u64,
        is_raw: bool,
    },
}

#[derive(Default)]
struct Thread<'a> {
    /// The outermost call comes first.
    stack: Vec<Call<'a>>,
    /// How often it has written output, or stored to a volatile variable.
    effects: u32,
    aftermath: Aftermath,
}

/// What is known of the two builds before either runs.
#[derive(Clone, Copy)]
pub struct Traits<'r> {
    /// Whether the target may fuse or reorder floating-point operations.
    pub rounds_loosely: bool,
    /// Two compilers give a statement of several lines, and its scopes, different lines.
    pub is_same_compiler: bool,
    /// The routines that the reference has code for.
    pub routines: &'r FxHashSet<Key>,
    /// Whether each variable's readings are reported, with those that are missing.
    pub counts_readings: bool,
}

pub struct Judge<'r, 'a> {
    record: &'r Record<'r>,
    inputs: Inputs<'r>,
    traits: Traits<'r>,
    /// The reference's edges from all the lines of a routine to another.
    edges_between: FxHashMap<(Key, Key), Vec<EdgeId>>,
    /// The time until which all of a routine's edges were kept.
    kept_until: SecondaryMap<RoutineId, Time>,
    planner: Planner<'r, 'a>,
    functions: FxHashMap<DieId, Rc<FunctionPlan>>,
    pointers: Pointers<'r, 'a>,
    volatiles: Volatiles,
    knows_volatiles: bool,
    knows_addresses: bool,
    /// The thread that was observed last is not among `others`.
    thread: Thread<'a>,
    thread_number: u32,
    others: FxHashMap<u32, Thread<'a>>,
    memory_reader: MemoryReader<'a>,
    memory_tally: Tally,
    stopped_lines: FxHashSet<Caller>,
    /// The statements of each source file, by the paths of the module and the file.
    statements: FxHashMap<(&'a PathBuf, &'a PathBuf), FileStatements<'a>>,
    judged_stops: u64,
    progress: SecondaryMap<EdgeId, Progress>,
    doubts: Doubts,
    last_wrong_argument: Option<u64>,
}

impl<'r, 'a> Judge<'r, 'a> {
    pub fn new(record: &'r Record<'r>, inputs: Inputs<'r>, traits: Traits<'r>) -> Self {
        let mut edges_between: FxHashMap<_, Vec<EdgeId>> = FxHashMap::default();
        let mut kept_until = SecondaryMap::with_default(Time::MAX);
        for (id, edge) in &record.edges {
            edges_between.entry((edge.key.caller.routine, edge.key.callee)).or_default().push(id);
            kept_until[edge.routine] = edge.kept_until.min(kept_until[edge.routine]);
        }
        Self {
            record,
            inputs,
            traits,
            memory_reader: MemoryReader::default(),
            memory_tally: Tally::default(),
            stopped_lines: FxHashSet::default(),
            statements: FxHashMap::default(),
            judged_stops: 0,
            edges_between,
            kept_until,
            planner: Planner::new(record, traits.counts_readings),
            functions: FxHashMap::default(),
            pointers: Pointers::new(record),
            volatiles: Volatiles::default(),
            knows_volatiles: false,
            knows_addresses: false,
            thread: Thread::default(),
            thread_number: 1,
            others: FxHashMap::default(),
            progress: SecondaryMap::new(),
            doubts: Doubts::default(),
            last_wrong_argument: None,
        }
    }

    #[cold]
    fn switch_to(&mut self, number: u32) {
        let next = self.others.remove(&number).unwrap_or_default();
        self.others.insert(self.thread_number, std::mem::replace(&mut self.thread, next));
        self.thread_number = number;
    }

    /// Tells the page which variables were right.
    #[cold]
    fn trace(&self, step: &Step<'_, 'a>, probes: &[Probe<'a>]) {
        for probe in probes {
            let is_right = |&id: &TrackId| {
                self.planner.tracks[id].settled.0 == self.epoch(step) && self.planner.tracks[id].verdict.is_ok()
            };
            if let (Some(trace), true) = (self.inputs.trace, probe.tracks.iter().all(is_right)) {
                trace.note_verdict(step, probe.point, (probe.variable, &probe.variable.name), trace::Verdict::Right);
            }
        }
    }

    fn note_effect(&mut self, step: &Step<'_, 'a>) {
        if let Some(moment) = Moment::of_effect(self.thread_number, self.thread.effects) {
            self.judge_memory(step, moment, Premises { effects_of: Some(self.thread_number), ..Premises::default() });
        }
        self.thread.effects = self.thread.effects.wrapping_add(1);
    }

    #[inline(always)]
    fn act(&mut self, step: &Step<'_, 'a>, action: Action) {
        match action {
            Action::Nothing => {}
            Action::Call { callee, caller, copy } => {
                if callee == Callee::Output {
                    self.note_effect(step);
                }
                self.thread.aftermath = match callee {
                    Callee::Allocator { size, is_raw } => {
                        Aftermath::Allocation { caller, size: step.core()[size], is_raw }
                    }
                    _ => Aftermath::Call,
                };
                if let Some(top) = self.thread.stack.last_mut() {
                    top.calling = Some(Calling { caller, copy, point: step.site.point });
                }
            }
            Action::Return => self.before_return(step),
            Action::Store(address) => {
                let address = address.resolve(step.core());
                if self.volatiles.has(address) {
                    self.note_effect(step);
                    self.thread.aftermath = Aftermath::VolatileStore(address);
                }
            }
        }
    }
}

impl<'a> Check<'a> for Judge<'_, 'a> {
    type Plan = (SitePlan<'a>, places::Places<'a>);

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<(), Error> {
        self.knows_volatiles = false;
        self.knows_addresses = false;
        for function in module.program.units().iter().flat_map(|unit| unit.own_functions()) {
            module.interest.function(function);
        }
        Ok(())
    }

    fn fork(&mut self, parent: u32, child: u32) {
        let thread = if parent == self.thread_number { Some(&self.thread) } else { self.others.get(&parent) };
        if let Some(Thread { stack, aftermath, .. }) = thread {
            let copy = Thread { stack: stack.iter().map(Call::inherited).collect(), effects: 0, aftermath: *aftermath };
            self.others.insert(child, copy);
        }
    }

    fn plan(&mut self, site: &mut NewSite<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        if !self.knows_volatiles {
            self.knows_volatiles = true;
            self.volatiles.locate(site.modules);
        }
        let plan = self.planner.plan(site.site, self.inputs.region, !self.volatiles.is_empty());
        let places = self.plan_places(site.site, plan.is_call);
        Ok(Some((plan, places)))
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>, (plan, places): &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        if !self.knows_addresses {
            self.knows_addresses = true;
            self.pointers.own = AddressSpace::of(step.frame.modules, step.heap_start().unwrap_or(u64::MAX / 2));
        }
        if step.call.thread != self.thread_number {
            self.switch_to(step.call.thread);
        }
        let aftermath = std::mem::take(&mut self.thread.aftermath);
        match aftermath {
            Aftermath::VolatileStore(address) => self.volatiles.note_store(step.machine(), address, false),
            Aftermath::Allocation { caller, size, is_raw }
                if step.site.code.address != step.site.code.function.entry =>
            {
                self.pointers.note_allocation(self.thread_number, caller, step.core()[Reg::RAX], size, is_raw);
            }
            _ => {}
        }
        if !step.transitions.is_empty() {
            self.change_calls(step, matches!(aftermath, Aftermath::Call | Aftermath::Allocation { .. }));
        }
        self.last_wrong_argument = context.last_wrong_argument;
        if plan.skipped.hits.replace(plan.skipped.hits.get() + 1) == 0 {
            self.judge_scopes(step);
        }
        self.judge_places(step, places);
        self.read_all(step, &plan.reads, &plan.probes);
        if self.inputs.trace.is_some() && trace::is_sampled(step) {
            self.trace(step, &plan.probes);
        }
        self.act(step, plan.action);
        GO_ON
    }

    fn later_need(&self, (plan, places): &Self::Plan) -> Need {
        let has_readings = !plan.probes.is_empty() || !plan.skipped.is_empty();
        if has_readings || !places.is_empty() || !matches!(plan.action, Action::Nothing) {
            Need::EveryHit
        } else {
            Need::Arrivals
        }
    }
}
