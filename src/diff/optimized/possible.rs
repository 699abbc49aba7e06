//! Judging a stop by what the reference shows to be possible. No test here needs the two runs to be lined up.

use smallvec::SmallVec;

use super::Judge;
use super::alarms::{Case, Excuse, MAX_LISTED, Test};
use super::candidates::{Anchors, Indexes};
use super::plan::{FramePlan, Frames};
use super::reading::{Found, MAX_SMALL, Reading, read, read_small};
use crate::diff::identity::mix;
use crate::diff::objects::FrameObject;
use crate::diff::record::{Pointees, context_key};
use crate::eval::Marks;
use crate::machine::Machine;
use crate::run::Step;

/// A value is not looked for in more calls than this.
const MAX_CANDIDATES: usize = 256;

/// How a variable fared at its last stop.
#[derive(Default)]
pub struct Memo {
    pub was_shown: bool,
    is_checked: bool,
    /// For a large one in memory: of its call, its address and its bytes.
    digest: u64,
    /// Where it was last found to be, from its frame.
    offset: Option<i64>,
}

/// One frame at one stop.
struct Scene<'s, 'a> {
    step: &'s Step<'s, 'a>,
    frames: &'s Frames<'a>,
    depth: usize,
    routine: usize,
    readings: &'s [Reading],
    anchors: Anchors,
}

impl<'a> Judge<'_, 'a> {
    #[inline]
    pub(super) fn judge_stop(&mut self, step: &Step<'_, 'a>, frames: &Frames<'a>) {
        let mut readings = std::mem::take(&mut self.readings);
        for (depth, plan) in frames.all.iter().enumerate().filter(|(_, plan)| plan.is_judged && !plan.shown.is_empty())
        {
            readings.clear();
            self.read_frame(step, plan, &mut readings);
            let Some(routine) = plan.routine else { continue };
            let scene = Scene {
                step,
                frames,
                depth,
                routine,
                readings: &readings,
                anchors: Indexes::anchors(self.record, routine, &readings),
            };
            let candidates = self.indexes.candidates(self.record, routine, &scene.anchors);
            for variable in readings.chunk_by(|left, right| left.shown == right.shown) {
                let (refutations, own) = (self.refutations, plan.shown[variable[0].shown].matched.variable);
                let is_checked =
                    variable.iter().fold(false, |any, it| self.judge_leaf(&scene, it, candidates.as_deref()) | any);
                if is_checked || self.refutations > refutations {
                    let verdict = if self.refutations == refutations { Ok(()) } else { Err(None) };
                    if let Some(trace) = self.inputs.trace {
                        trace.note_verdict(step, plan.point, (own, &own.name), verdict);
                    }
                }
                self.memos[plan.shown[variable[0].shown].matched.id].is_checked = is_checked;
                *if is_checked { &mut self.checked } else { &mut self.unchecked } += 1;
            }
            if candidates.is_some_and(|candidates| candidates.is_empty()) {
                self.blame_an_argument(&scene);
            }
        }
        self.readings = readings;
    }

    #[inline]
    fn read_frame(&mut self, step: &Step<'_, 'a>, plan: &FramePlan<'a>, readings: &mut Vec<Reading>) {
        let frame = step.frame.at_view(plan.point.view);
        for (index, shown) in plan.shown.iter().enumerate() {
            let (matched, before) = (&*shown.matched, readings.len());
            if self.memos.len() <= matched.id {
                self.memos.resize_with(matched.id + 1, Memo::default);
            }
            let (memo, mut is_unchanged) = (&mut self.memos[matched.id], false);
            let found = read(step, &frame, (index, shown), readings, |address| {
                let Some((last, _)) = matched.leaves.last().filter(|_| matched.leaves.len() > MAX_SMALL) else {
                    return true;
                };
                self.bytes
                    .resize(((last.bit_offset + u64::from(last.width)).div_ceil(64) * 8).min(1 << 13) as usize, 0);
                let _ = step.machine().read(address, &mut self.bytes);
                let words = self.bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
                let digest = words.fold(mix(step.call.serial, address), |digest, word| {
                    (digest.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
                });
                is_unchanged = std::mem::replace(&mut memo.digest, digest) == digest;
                !is_unchanged
            });
            let is_real = readings[before..].first().is_none_or(|first| !first.marks.contains(Marks::RECOVERED));
            memo.was_shown |= !matches!(found, Found::Nothing) && is_real;
            if readings.len() == before
                && (is_unchanged || (matched.leaves.is_empty() && !matches!(found, Found::Nothing)))
            {
                *if memo.is_checked { &mut self.checked } else { &mut self.unchecked } += 1;
            }
            if let Found::At(address) = found
                && let offset = address.wrapping_sub(step.call.frame) as i64
                && memo.offset.replace(offset) != Some(offset)
            {
                let object = FrameObject { offset, size: matched.variable.ty().size.unwrap_or(0), key: matched.key };
                self.note_object(step, object);
            }
        }
    }

    /// Whether the reference shows the value to be possible, or rules it out.
    #[inline]
    fn judge_leaf(&mut self, scene: &Scene<'_, 'a>, reading: &Reading, candidates: Option<&[u32]>) -> bool {
        let (plan, known) = (&scene.frames.all[scene.depth], &self.record.leaves[reading.number]);
        let is_pointer = plan.leaf_of(reading).is_pointer;
        let is_constant = self.judge_constancy(scene, reading);
        if is_pointer && reading.bits != 0 {
            let targets = self.targets(scene.step, reading.bits as u64);
            let is_ruled_out = || match known.pointees {
                Pointees::None => !known.held.is_empty(),
                Pointees::One(object) => matches!(targets[..], [only] if only.object == object),
                Pointees::Others => false,
            };
            return targets.iter().any(|target| known.held.contains(&target.fingerprint()))
                || (is_ruled_out() && self.refute(scene, reading, Test::NeverHeld, &[], None))
                || is_constant;
        }
        let is_anchor = scene.anchors.iter().any(|anchor| anchor.number == reading.number);
        let candidates =
            candidates.filter(|all| (1..=MAX_CANDIDATES).contains(&all.len()) && !is_pointer && !known.is_dropped);
        let in_context = &self.record.routines[scene.routine].held_in_context;
        let holds = |context: &u32| in_context.contains(&context_key(*context, reading.number, reading.fingerprint));
        match candidates {
            Some(_) if is_anchor => true,
            Some(candidates) if !candidates.iter().any(holds) => {
                let is_held = known.held.contains(&reading.fingerprint);
                if is_held && self.blame_entry_values(scene, reading) {
                    return true;
                }
                let is_certain = is_held || self.excuse_of_call(scene, reading, &scene.anchors).is_none();
                let (test, witnesses) =
                    if is_certain { (Test::WithArguments, &scene.anchors[..]) } else { (Test::NeverHeld, &[][..]) };
                self.refute(scene, reading, test, witnesses, Some(candidates)) || is_held
            }
            None if !known.held.contains(&reading.fingerprint) => {
                self.refute(scene, reading, Test::NeverHeld, &[], None)
            }
            _ => {
                if plan.shown[reading.shown].is_computed() {
                    self.judge_together(scene, reading);
                }
                true
            }
        }
    }

    /// A parameter that nothing assigns to is the same all through a call. True if it was compared.
    #[inline]
    fn judge_constancy(&mut self, scene: &Scene<'_, 'a>, reading: &Reading) -> bool {
        let (plan, routine) = (&scene.frames.all[scene.depth], &self.record.routines[scene.routine]);
        let is_fixed = scene.depth + 1 == scene.frames.all.len()
            && plan.shown[reading.shown].matched.variable.is_parameter
            && !self.record.leaves[reading.number].is_modified
            && !scene.step.may_have_bypassed(plan.shown[reading.shown].matched.variable.location(), plan.point.view)
            && !(routine.is_recursive || routine.is_inlined || reading.is_in_memory);
        let Some(top) = self.threads[scene.step.call.thread as usize].stack.last_mut().filter(|_| is_fixed) else {
            return false;
        };
        match top.arguments.iter().find(|known| known.number == reading.number) {
            Some(first) => {
                first.fingerprint == reading.fingerprint || self.refute(scene, reading, Test::Constant, &[], None)
            }
            None => {
                top.arguments.push(*reading);
                false
            }
        }
    }

    /// A salvaged expression is in step with the variables whose registers it reads.
    fn judge_together(&mut self, scene: &Scene<'_, 'a>, reading: &Reading) {
        let plan = &scene.frames.all[scene.depth];
        let inputs = plan.shown[reading.shown].inputs.as_deref().unwrap_or_default();
        let is_set_once = |it: &Reading| {
            let known = &self.record.leaves[it.number];
            known.store != u64::MAX && !known.is_open && !plan.leaf_of(it).is_pointer
        };
        let is_operand = |other: &&Reading| {
            let shown = &plan.shown[other.shown];
            let is_read = shown.inputs.as_deref().is_some_and(|own| matches!(own, [only] if inputs.contains(only)));
            is_read && !shown.is_computed() && is_set_once(other)
        };
        let routine = &self.record.routines[scene.routine];
        if !is_set_once(reading) || routine.is_recursive || routine.is_inlined {
            return;
        }
        let mut all: SmallVec<[Reading; 4]> = scene.readings.iter().filter(is_operand).copied().collect();
        if !all.is_empty() && self.indexes.were_together(self.record, &all) == Some(true) {
            all.push(*reading);
            if self.indexes.were_together(self.record, &all) == Some(false) {
                self.refute(scene, reading, Test::NeverTogether, &all[..all.len() - 1], None);
            }
        }
    }

    /// When recursion becomes a loop, the values on entry are only those of the first call. True if that is the case
    /// here.
    fn blame_entry_values(&mut self, scene: &Scene<'_, 'a>, reading: &Reading) -> bool {
        let is_from_entry = |anchor: &&Reading| anchor.marks.intersects(Marks::RECOVERED | Marks::FROM_CALL_SITE);
        let is_recursive = self.record.routines[scene.routine].is_recursive;
        let blamed: Anchors = scene.anchors.iter().filter(is_from_entry).filter(|_| is_recursive).copied().collect();
        for anchor in &blamed {
            let others = scene.anchors.iter().filter(|other| other.number != anchor.number);
            self.refute(
                scene,
                anchor,
                Test::NeverTogether,
                &others.chain([reading]).copied().collect::<Anchors>(),
                None,
            );
        }
        !blamed.is_empty()
    }

    /// No call has all these arguments. If each is possible by itself, the one that is not simply in a register is
    /// blamed.
    #[cold]
    fn blame_an_argument(&mut self, scene: &Scene<'_, 'a>) {
        let plan = &scene.frames.all[scene.depth];
        if scene.anchors.iter().any(|anchor| !self.record.leaves[anchor.number].held.contains(&anchor.fingerprint)) {
            return;
        }
        let mut order: Vec<usize> = (0..scene.anchors.len()).collect();
        order.sort_by_key(|&at| plan.shown[scene.anchors[at].shown].shortcut.is_some());
        let without = |at: usize| [&scene.anchors[..at], &scene.anchors[at + 1..]].concat();
        let fits = |at: &usize| {
            self.indexes.candidates(self.record, scene.routine, &without(*at)).is_some_and(|all| !all.is_empty())
        };
        if let Some(at) = order.into_iter().find(fits) {
            let candidates = self.indexes.candidates(self.record, scene.routine, &without(at));
            self.refute(scene, &scene.anchors[at], Test::WithArguments, &without(at), candidates.as_deref());
        }
    }

    /// Why the variables at this stop may belong to two calls.
    fn excuse_of_call(&self, scene: &Scene<'_, 'a>, reading: &Reading, witnesses: &[Reading]) -> Option<Excuse> {
        let plan = &scene.frames.all[scene.depth];
        let inputs = |it: &Reading| plan.shown[it.shown].inputs.as_deref().unwrap_or_default();
        let is_in_step = plan.shown[reading.shown].is_computed()
            && witnesses.iter().all(|other| {
                !inputs(other).is_empty() && inputs(other).iter().all(|reg| inputs(reading).contains(reg))
            });
        let is_recursive =
            |frame: &FramePlan<'a>| frame.routine.is_some_and(|it| self.record.routines[it].is_recursive);
        match () {
            () if is_in_step => None,
            () if scene.frames.all[scene.depth..].iter().any(is_recursive) => Some(Excuse::Recursion),
            () => scene.frames.repeats[scene.depth].then_some(Excuse::Overlap),
        }
    }

    /// Whether some frame here is at a line that no call with its arguments runs.
    fn is_in_shared_code(&mut self, scene: &Scene<'_, 'a>) -> bool {
        let remembered = self.threads[scene.step.call.thread as usize].stack.last().map(|top| top.arguments.clone());
        scene.frames.all.iter().enumerate().skip(scene.depth).any(|(depth, plan)| {
            let Some(number) = plan.routine else { return true };
            let (routine, mut readings) = (&self.record.routines[number], read_small(scene.step, plan));
            readings.extend(remembered.iter().flatten().filter(|_| depth + 1 == scene.frames.all.len()));
            let candidates =
                self.indexes.candidates(self.record, number, &Indexes::anchors(self.record, number, &readings));
            let Some(line) = routine.lines.get(&plan.line) else { return true };
            let runs = |context: &u32| routine.contexts[*context as usize].lines.contains(line.number);
            candidates.is_some_and(|all| !all.is_empty() && !all.iter().any(runs))
        })
    }

    /// Raises an alarm, unless the reference cannot speak for this reading. True if that is a certain one.
    #[inline(never)]
    fn refute(
        &mut self,
        scene: &Scene<'_, 'a>,
        reading: &Reading,
        test: Test,
        witnesses: &[Reading],
        candidates: Option<&[u32]>,
    ) -> bool {
        self.refutations += 1;
        let (plan, thread) = (&scene.frames.all[scene.depth], scene.step.call.thread as usize);
        let all = || std::iter::once(reading).chain(witnesses);
        if !all().all(|reading| self.can_rule_out(scene.step, scene.frames, plan, reading)) {
            return false;
        }
        let excuse = self
            .general_excuse(thread, &all().collect::<SmallVec<[_; 4]>>())
            .or_else(|| (!witnesses.is_empty()).then(|| self.excuse_of_call(scene, reading, witnesses)).flatten())
            .or_else(|| self.is_in_shared_code(scene).then_some(Excuse::SharedCode));
        let case = Case { test, excuse, witnesses, series: None };
        if !self.count_again(plan, reading, &case) {
            let log = self.record.leaves[reading.number]
                .log
                .iter()
                .filter(|_| matches!(test, Test::WithArguments | Test::NeverHeld));
            let mut possible = Vec::new();
            for value in
                log.filter(|it| candidates.is_none_or(|all| all.contains(&it.context))).filter_map(|it| it.value)
            {
                possible.extend((possible.len() <= MAX_LISTED && !possible.contains(&value)).then_some(value));
            }
            self.alarms.add(self.describe(scene.step, plan, reading, &case, &possible));
        }
        excuse.is_none()
    }

    /// Whether the reference has seen all that a leaf can be at this line, in calls that came about in this way.
    pub(super) fn can_rule_out(
        &self,
        step: &Step<'_, 'a>,
        frames: &Frames<'a>,
        plan: &FramePlan<'a>,
        reading: &Reading,
    ) -> bool {
        let known = &self.record.leaves[reading.number];
        let (routine, top) =
            (&self.record.routines[known.routine], self.threads[step.call.thread as usize].stack.last());
        !(known.is_open || routine.is_open)
            && frames.is_known && !step.may_have_bypassed(plan.shown[reading.shown].matched.variable.location(), plan.point.view)
            && routine.lines.get(&plan.line).is_some_and(|line| plan.line != 0 && !line.unset.contains(known.number))
            && top.is_some_and(|top| top.is_known)
            // A wrong call site is reported as such.
            && !(reading.marks.contains(Marks::FROM_CALL_SITE) && self.last_wrong_argument == Some(step.number))
    }
}
