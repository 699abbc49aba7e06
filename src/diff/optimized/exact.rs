//! Judging frames exactly at calls and stores that have side effects. The Nth such effect of a routine is the same one
//! in both runs, provided that both make equally many, from the same lines in the same order.

use std::rc::Rc;

use super::Judge;
use super::alarms::{Alarm, Case, Excuse, Test};
use super::plan::{FramePlan, Frames};
use super::reading::{Reading, read_small};
use crate::diff::effects::{MAX_COMPARED, series_keys};
use crate::diff::identity::Key;
use crate::diff::record::Moment;
use crate::eval::object::Object;
use crate::program::unit::Language;
use crate::run::Step;

/// How many assignments ahead or behind a value may be and still count as merely moved.
const REACH: usize = 16;
/// A stale value is watched for this many instructions of its call.
const PATIENCE: u64 = 2_000;

#[derive(Default)]
pub struct Progress {
    pub count: u64,
    /// Whether an effect came from another line than the reference's.
    pub is_out_of_line: bool,
}

/// A variable that shows an earlier value. That is an error unless it catches up.
pub struct Doubt<'a> {
    frames: Rc<Frames<'a>>,
    depth: usize,
    reading: Reading,
    /// The right value, then those that follow it.
    awaited: Vec<u64>,
    /// Whether to say so if it catches up. Between the statement's start and its store, no user would look.
    is_visible: bool,
    steps_left: u64,
    alarm: Alarm,
}

pub struct Effect {
    pub key: Key,
    /// The routine that is called, which must turn out to have side effects.
    pub callee: Option<Key>,
    pub is_call: bool,
    pub is_at_stop: bool,
}

impl<'a> Judge<'_, 'a> {
    pub(super) fn judge_effect(&mut self, step: &Step<'_, 'a>, frames: &Rc<Frames<'a>>, effect: &Effect) {
        for (depth, key) in series_keys(effect.key, frames.all.iter().map(|frame| frame.key)).enumerate() {
            let (Some(series), plan) = (self.record.series.get(&key), &frames.all[depth]) else { continue };
            let progress = self.series.entry(key).or_default();
            progress.count += 1;
            let Some(&moment) = series.moments.get(progress.count as usize - 1) else { continue };
            progress.is_out_of_line |= (plan.line != 0 && plan.line != moment.line) || step.call.thread > 1;
            let is_lined_up = !progress.is_out_of_line && !series.is_threaded && progress.count <= MAX_COMPARED as u64;
            if is_lined_up && plan.is_judged && plan.routine.is_some_and(|it| !self.record.routines[it].is_inlined) {
                for reading in read_small(step, plan) {
                    self.compare(step, (frames, depth), &reading, moment, (key, effect));
                }
            }
        }
    }

    fn compare(
        &mut self,
        step: &Step<'_, 'a>,
        (frames, depth): (&Rc<Frames<'a>>, usize),
        reading: &Reading,
        moment: Moment,
        (series, effect): (Key, &Effect),
    ) {
        let (plan, known) = (&frames.all[depth], &self.record.leaves[reading.number]);
        let Some(at) = known.in_force(moment.time, moment.call) else { return };
        // Within a line, the order of assignments and calls is the compiler's to choose.
        let Some(right) = known.log[at].value.filter(|_| known.log[at].line != moment.line) else { return };
        // Rust lets a callee reuse the memory of a value that was moved into it.
        let may_be_reused = plan.point.scope.routine().language == Language::Rust
            && plan.shown[reading.shown].matched.variable.ty().scalar.is_none();
        if right == reading.fingerprint || may_be_reused || !self.can_rule_out(step, frames, plan, reading) {
            return;
        }
        // An inlined routine's next call can start before this one has ended.
        let is_near = |call: u64| {
            call == moment.call || depth + 1 < frames.all.len() || self.record.routines[known.routine].is_recursive
        };
        let later = known.log[at..].iter().filter(|it| is_near(it.call)).filter_map(|it| it.value);
        let awaited: Vec<u64> = later.take(REACH).collect();
        let is_ahead = awaited.contains(&reading.fingerprint) || (known.log_ends.is_some() && awaited.len() < REACH);
        let is_behind = known.log[..at].iter().rev().take(64 * REACH).any(|it| it.value == Some(reading.fingerprint));
        let thread = step.call.thread as usize;
        let mut excuse = self.general_excuse(thread, &[reading]);
        if excuse.is_none() && is_behind && known.is_stored_by_callee {
            excuse = Some(Excuse::IndirectStore);
        }
        let mut case = Case { test: Test::Exact, excuse, witnesses: &[], series: Some((series, effect.callee)) };
        match (is_behind, is_ahead) {
            (true, false) if excuse.is_none() => {
                let Some(top) = self.threads[thread].stack.last_mut() else { return };
                let is_same =
                    |doubt: &Doubt<'a>| doubt.reading.number == reading.number && doubt.alarm.series == case.series;
                if let Some(at) = top.doubts.iter().position(is_same) {
                    // One that has missed a second assignment is stuck, and not late.
                    if top.doubts[at].awaited[0] != right {
                        self.alarms.add(top.doubts.swap_remove(at).alarm);
                    }
                } else if !self.count_again(plan, reading, &case) {
                    let (alarm, is_visible) =
                        (self.describe(step, plan, reading, &case, &[right]), effect.is_call || effect.is_at_stop);
                    let doubt = Doubt {
                        frames: frames.clone(),
                        depth,
                        reading: *reading,
                        awaited,
                        is_visible,
                        steps_left: PATIENCE,
                        alarm,
                    };
                    self.threads[thread].stack.last_mut().expect("it was there above").doubts.push(doubt);
                }
                return;
            }
            // The scheduler moves instructions across a store all the time, and across a call never.
            (_, true) if !(effect.is_call || (is_behind && reading.is_in_memory)) => return,
            (_, true) => case.excuse = excuse.or(Some(if is_behind { Excuse::MovedDown } else { Excuse::MovedUp })),
            (_, false) => {}
        }
        if !self.count_again(plan, reading, &case) {
            self.alarms.add(self.describe(step, plan, reading, &case, &[right]));
        }
    }

    /// Looks whether the stale variables of the current call have caught up.
    #[inline(never)]
    pub(super) fn review_doubts(&mut self, step: &Step<'_, 'a>) {
        let Some(top) = self.threads[step.call.thread as usize].stack.last_mut() else { return };
        let is_settled = |doubt: &mut Doubt<'a>| {
            doubt.steps_left -= 1;
            if has_caught_up(step, &doubt.frames.all[doubt.depth], &doubt.reading, &doubt.awaited) {
                doubt.alarm.excuse = Some(Excuse::MovedDown);
            }
            doubt.alarm.excuse.is_some() || doubt.steps_left == 0
        };
        top.doubts.extract_if(.., is_settled).for_each(|doubt| doubt.settle(&mut self.alarms));
    }
}

impl Doubt<'_> {
    pub fn settle(self, alarms: &mut super::alarms::Alarms) {
        if self.is_visible || self.alarm.excuse.is_none() {
            alarms.add(self.alarm);
        }
    }
}

/// Whether the variable has an awaited value at any view of this instruction, in its scope or not.
fn has_caught_up<'a>(step: &Step<'_, 'a>, plan: &FramePlan<'a>, reading: &Reading, awaited: &[u64]) -> bool {
    let (leaf, variable) = (plan.leaf_of(reading), plan.shown[reading.shown].matched.variable);
    step.site.stops.iter().chain([&step.site.point]).any(|point| {
        let frame = step.frame.at_view(point.view);
        let object = frame.marking(|| Object::of_variable(&frame, variable, variable.location())).0;
        let bits = object.map(|object| object.storage.bits(&frame, leaf.bit_offset, leaf.width));
        bits.is_ok_and(|bits| bits.failure.is_none() && awaited.contains(&leaf.fingerprint(bits.value)))
    })
}
