//! Following the optimized run, and judging what its debug info shows by the record of the reference.

pub mod alarms;
mod candidates;
mod exact;
mod plan;
mod possible;
mod reading;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::effects::store_effect;
use super::identity::{Key, routine_key};
use super::objects::{FrameObject, Globals, Targets, targets_in_frame};
use super::record::{Record, Stores};
use crate::checks::{Check, Context, Error, Flow, GO_ON, Inputs, NewModule, NewSite};
use crate::program::die::DieId;
use crate::program::stops::Point;
use crate::query::Region;
use crate::report::Report;
use crate::run::{Call, Step};
use crate::x86::Reg;
use alarms::Alarms;
use candidates::Indexes;
use exact::{Doubt, Effect, Progress};
use plan::{Action, FramePlan, Frames, Planner, SitePlan, action_of};
use possible::Memo;
use reading::Reading;

struct Activation<'a> {
    call: Call,
    function: DieId,
    key: Key,

    /// Whether the reference made every call that leads here.
    is_known: bool,
    follows_divergence: bool,
    /// The frames at the last call that it made.
    calling: Option<Rc<Frames<'a>>>,
    /// The first reading of each parameter that never changes.
    arguments: Vec<Reading>,
    doubts: Vec<Doubt<'a>>,
    has_effects: bool,
}

#[derive(Default)]
struct Thread<'a> {
    /// The outermost first.
    stack: Vec<Activation<'a>>,
    /// A volatile variable that the last instruction stored to.
    stored: Option<u64>,
}

pub struct Judge<'j, 'a> {
    record: &'j Record,
    region: &'j Region,
    inputs: Inputs<'j>,
    last_wrong_argument: Option<u64>,
    planner: Planner<'a>,
    globals: Globals<'a>,
    has_globals: bool,
    /// The variables that each function has been seen to keep in its frame.
    objects: FxHashMap<DieId, Vec<FrameObject>>,
    threads: Vec<Thread<'a>>,
    indexes: Indexes,
    /// The routines that have code, and the calls whose callee may stand for another as well.
    present: FxHashSet<Key>,
    folded: FxHashSet<(Key, Key)>,
    series: FxHashMap<Key, Progress>,
    /// The routines that have stored outside the stack or written output, and so cannot be moved or left out.
    with_effects: FxHashSet<Key>,
    volatiles: FxHashMap<String, Stores>,
    alarms: Alarms,
    /// By matched variable.
    memos: Vec<Memo>,
    /// Kept for their capacity.
    readings: Vec<Reading>,
    bytes: Vec<u8>,
    checked: u64,
    unchecked: u64,
    refutations: u64,
}

/// What the optimized run leaves to be concluded.
pub struct Observed {
    pub alarms: Alarms,
    pub volatiles: FxHashMap<String, Stores>,
    /// The variables that had a value at some stop.
    pub shown: FxHashSet<Key>,
}

impl<'j, 'a> Judge<'j, 'a> {
    /// `budget` is in bytes.
    pub fn new(record: &'j Record, inputs: Inputs<'j>, budget: usize) -> Self {
        let (planner, globals, objects, threads) = Default::default();
        let (present, folded) = Default::default();
        let (series, with_effects, volatiles, alarms, memos, readings, bytes) = Default::default();
        Self {
            record,
            region: inputs.region,
            inputs,
            last_wrong_argument: None,
            planner,
            globals,
            has_globals: false,
            objects,
            threads,
            indexes: Indexes::within(budget / 4),
            present,
            folded,
            series,
            with_effects,
            volatiles,
            alarms,
            memos,
            readings,
            bytes,
            checked: 0,
            unchecked: 0,
            refutations: 0,
        }
    }

    /// Adds the findings that need no reference, and the counts.
    pub fn conclude(mut self, report: &mut Report) -> Observed {
        (0..self.threads.len()).for_each(|thread| self.leave_while(thread, |_| true));
        let is_lined_up = |(series, callee): (Key, Option<Key>)| {
            let (own, other) = (&self.series[&series], &self.record.series[&series]);
            own.count == other.count && !own.is_out_of_line && callee.is_none_or(|it| self.with_effects.contains(&it))
        };
        self.alarms.all.retain(|alarm| alarm.series.is_none_or(is_lined_up));
        let was_shown = |id: usize| self.memos.get(id).is_some_and(|memo| memo.was_shown);
        let shown = self.planner.matched().filter(|matched| was_shown(matched.id)).map(|matched| matched.key).collect();
        (report.counts.checked, report.counts.unchecked) = (self.checked, self.unchecked);
        Observed { alarms: self.alarms, volatiles: self.volatiles, shown }
    }

    fn number_of(&self, frame: Point<'a>) -> Option<usize> {
        self.record.routine_numbers.get(&routine_key(frame.scope.routine())).copied()
    }

    fn note_object(&mut self, step: &Step<'_, 'a>, object: FrameObject) {
        let function = step.site.code.function;
        let objects = self.objects.entry(function.id()).or_default();
        // What is found through a pointer is somewhere else in each call.
        let is_in_frame = (-(1 << 24)..1 << 12).contains(&object.offset) && objects.len() < 1024;
        objects.extend((is_in_frame && !objects.contains(&object)).then_some(object));
    }

    fn targets(&self, step: &Step<'_, 'a>, address: u64) -> Targets {
        let stack = &self.threads[step.call.thread as usize].stack;
        let owner = stack.partition_point(|activation| activation.call.frame > address).saturating_sub(1);
        let near = stack[owner..].iter().take(2).filter(|_| address >= step.core()[Reg::RSP].wrapping_sub(128));
        let of = |found: &Activation<'a>| {
            Some(targets_in_frame(self.objects.get(&found.function)?, found.call.frame, address))
        };
        let on_stack: Targets = near.filter_map(of).flatten().collect();
        if on_stack.is_empty() { self.globals.targets(address) } else { on_stack }
    }

    fn leave_while(&mut self, thread: usize, is_over: impl Fn(&Call) -> bool) {
        let stack = &mut self.threads[thread].stack;
        while let Some(left) = stack.pop_if(|top| is_over(&top.call)) {
            left.doubts.into_iter().for_each(|doubt| doubt.settle(&mut self.alarms));
            if left.has_effects {
                self.with_effects.insert(left.key);
                stack.last_mut().into_iter().for_each(|caller| caller.has_effects = true);
            }
        }
    }

    /// Makes the step's call the top of its thread's stack.
    #[inline(never)]
    fn change_call(&mut self, step: &Step<'_, 'a>, thread: usize, key: Key) {
        let (function, call) = (step.site.code.function, step.call);
        let is_entry = step.site.code.address == function.entry;
        // A tail call takes the place of its caller, which still tells how it came about.
        self.leave_while(thread, |top| {
            top.serial != call.serial && (top.frame < call.frame || (top.frame == call.frame && !is_entry))
        });
        let caller = self.threads[thread].stack.last();
        if caller.is_some_and(|top| top.call.serial == call.serial) {
            return;
        }
        let frames = caller.and_then(|caller| caller.calling.as_ref());
        let has_diverged =
            |frame: &FramePlan<'a>| frame.routine.is_some_and(|it| self.record.routines[it].may_diverge_at(frame.line));
        let from = frames.map_or(0, |frames| frames.all[0].key);
        let is_known = is_entry
            && caller.is_none_or(|caller| caller.is_known)
            && frames.is_none_or(|frames| frames.is_known) && !self.folded.contains(&(from, key))
            // The second half of a function that GCC has split is called by the first.
            && (self.record.edges.contains_key(&(from, key)) || from == key);
        let follows_divergence = caller.is_some_and(|caller| caller.follows_divergence)
            || frames.is_some_and(|frames| frames.all.iter().any(has_diverged));
        self.leave_while(thread, |top| top.frame <= call.frame);
        self.threads[thread].stack.push(Activation {
            call,
            function: function.id(),
            key,
            is_known,
            follows_divergence,
            calling: None,
            arguments: Vec::new(),
            doubts: Vec::new(),
            has_effects: false,
        });
    }

    #[inline(never)]
    fn act(&mut self, step: &Step<'_, 'a>, plan: &SitePlan<'a>, thread: usize) {
        let mut frames = || plan.at_action.get_or_init(|| self.planner.at_action(step.site, self.record, self.region));
        let own = &mut self.threads[thread];
        let Some(top) = own.stack.last_mut() else { return };
        let (key, callee) = match plan.action {
            Action::Nothing => return,
            Action::Calls(output, callee) => {
                top.calling = Some(frames().0.clone());
                top.has_effects |= output.is_some();
                let Some(key) = output.or(callee) else { return };
                (key, callee)
            }
            Action::Stores(place) => {
                let address = place.resolve(step.core());
                top.has_effects |= address.wrapping_sub(step.core()[Reg::RSP]).wrapping_add(128) > 1 << 23;
                let Some(variable) = self.globals.volatile_at(address) else { return };
                own.stored = Some(address);
                (store_effect(&variable.name), None)
            }
        };
        let ((frames, is_at_stop), is_call) = (frames().clone(), matches!(plan.action, Action::Calls(..)));
        self.judge_effect(step, &frames, &Effect { key, callee, is_call, is_at_stop });
    }
}

impl<'a> Check<'a> for Judge<'_, 'a> {
    type Plan = SitePlan<'a>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<(), Error> {
        let (program, interest) = (module.program, &mut *module.interest);
        self.has_globals = false;
        for function in program.units().iter().flat_map(|unit| unit.own_functions()) {
            interest.function(function);
            self.present
                .extend(function.scopes().filter(|scope| scope.is_routine()).map(|scope| routine_key(scope.routine())));
        }
        self.folded = self.record.folded_edges(&self.present);
        Ok(())
    }

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        if !std::mem::replace(&mut self.has_globals, true) {
            self.globals = Globals::of(new.modules);
        }
        let site = new.site;
        Ok(Some(SitePlan {
            stops: self.planner.stops(site, self.record, self.region),
            action: action_of(site),
            at_action: Default::default(),
            routine: routine_key(site.code.function.root().routine()),
        }))
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>, plan: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        self.last_wrong_argument = context.last_wrong_argument;
        let thread = step.call.thread as usize;
        if self.threads.len() <= thread {
            self.threads.resize_with(thread + 1, Thread::default);
        }
        if let Some(address) = self.threads[thread].stored.take()
            && let Some(variable) = self.globals.volatile_at(address)
        {
            self.volatiles.entry(variable.name.to_string()).or_default().add(step, address, variable, false);
        }
        match self.threads[thread].stack.last() {
            Some(top) if top.call.serial == step.call.serial && top.doubts.is_empty() => {}
            Some(top) if top.call.serial == step.call.serial => self.review_doubts(step),
            _ => {
                self.change_call(step, thread, plan.routine);
                self.review_doubts(step);
            }
        }

        plan.stops.iter().for_each(|frames| self.judge_stop(step, frames));
        if !matches!(plan.action, Action::Nothing) {
            self.act(step, plan, thread);
        }
        GO_ON
    }
}
