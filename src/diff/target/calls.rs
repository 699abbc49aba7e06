//! Lining the target's calls up with the reference's. The Nth call from a line is the Nth in both runs, provided that
//! both make equally many; the arguments that the machine really passes confirm it, or find a better match.

use std::rc::Rc;

use smallvec::SmallVec;

use super::Judge;
use super::WRONG_RETURN_VALUE;
use super::doubts::{Difference, Home, Premises};
use super::functions::{FunctionPlan, Passed};
use super::plan::CopyId;
use super::pointers::Likeness;
use crate::diff::addresses::InFrame;
use crate::diff::history::Time;
use crate::diff::identity::key_of;
use crate::diff::memory::Moment;
use crate::diff::record::FrameObject;
use crate::diff::record::{Caller, EdgeId, EdgeKey, Interval, LeafId};
use crate::eval::format::{Style, number_text};
use crate::number::{Number, low_bits};
use crate::program::names::without_arguments;
use crate::program::stops::Point;
use crate::report::Unchecked;
use crate::report::{Evidence, Finding, Place};
use crate::run::{Step, Transition};

/// A call is looked for among this many of the reference's on either side of the next.
const REACH: usize = 128;
/// That search is given up on an edge once it has failed this often in a row.
const MAX_FAILURES: u32 = 32;

/// A call whose caller is not known is looked for only if the reference calls its routine from no more lines than this.
const MAX_GUESSED_EDGES: usize = 16;

/// Which of a routine's calls in the reference a frame may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Edge(EdgeId),
    /// The line of the call is not known.
    AnyEdge,
}

/// What a call of the target has been matched with.
#[derive(Clone)]
pub struct Match {
    pub source: Source,
    /// The time that the reference's call took, or a longer one.
    pub interval: Interval,
    /// The match is certain if this edge turns out to be exact. With none, it is a guess.
    pub edge: Option<EdgeId>,
    /// Under a caller that has no match, the reference may have made the call where we did not see it. Nothing can
    /// then be ruled out unless this edge turns out to be exact.
    pub anchor: Option<EdgeId>,
    /// The reference's values of the arguments that confirmed it.
    pub arguments: SmallVec<(LeafId, u64), 4>,
}

/// A call that a function is making.
#[derive(Clone, Copy)]
pub struct Calling<'a> {
    pub caller: Caller,
    pub copy: CopyId,
    pub point: Point<'a>,
}

#[derive(Clone)]
pub struct Call<'a> {
    pub serial: u64,
    pub frame: u64,
    pub function: Rc<FunctionPlan>,
    pub matched: Result<Match, Unchecked>,
    /// Its own interval if it is matched, and else that of the nearest caller that is.
    pub bounds: Interval,
    /// The last call that it made.
    pub calling: Option<Calling<'a>>,
    /// The edge and the end of the last call that was matched for it.
    last_child: Option<(EdgeId, Time)>,
}

impl Call<'_> {
    /// The same call in a forked child. It may show what either process has stored, so any value of its routine passes.
    pub fn inherited(&self) -> Self {
        let widen = |matched: &Match| Match {
            source: Source::AnyEdge,
            interval: Interval::ALWAYS,
            edge: None,
            anchor: matched.anchor,
            arguments: SmallVec::new(),
        };
        let matched = self.matched.as_ref().map(widen).map_err(|reason| *reason);
        Self { matched, bounds: Interval::ALWAYS, last_child: None, ..self.clone() }
    }
}

/// How far the target has come through an edge's calls.
#[derive(Clone, Default)]
pub struct Progress {
    next: usize,
    made: u64,
    has_skipped: bool,
    failures: u32,
}

impl<'a> Judge<'_, 'a> {
    /// Whether the target has made just the calls that the reference made, in the same order.
    pub(super) fn is_exact(&self, edge: EdgeId) -> bool {
        !self.progress[edge].has_skipped && self.progress[edge].made == self.record.edges[edge].call_count
    }

    #[inline(never)]
    pub(super) fn change_calls(&mut self, step: &Step<'_, 'a>, has_just_called: bool) {
        let mut tail_caller = None;
        for transition in step.transitions {
            match transition {
                Transition::Leave(left) if !left.is_inlined() => {
                    let left = self.thread.stack.pop();
                    if has_just_called && tail_caller.is_none() {
                        tail_caller = left;
                    }
                }
                Transition::Enter(entered) if !entered.is_inlined() => self.enter(step, tail_caller.take()),
                _ => {}
            }
        }
    }

    fn enter(&mut self, step: &Step<'_, 'a>, tail_caller: Option<Call<'a>>) {
        let code = &step.site.code;
        let new = || Rc::new(FunctionPlan::of(code, &mut self.planner, self.record));
        let function = self.functions.entry(code.function.id()).or_insert_with(new).clone();
        let key = self.planner.copies[function.copy].key;
        // A jump to a library is no tail call of what that library calls next, nor of what is called once it has returned.
        let is_caller = |call: &Call<'a>| {
            call.calling.is_some_and(|Calling { caller, point, .. }| {
                let is_called = self.edges_between.contains_key(&(caller.routine, key));
                if step.previous_pc == code.module.bias.live(point.address) {
                    caller.routine == key || is_called
                } else if step.call.frame < call.frame {
                    is_called
                } else {
                    self.record.edge_ids.contains_key(&EdgeKey { thread: step.call.thread, caller, callee: key })
                }
            })
        };
        let is_tail_call = tail_caller.as_ref().is_some_and(is_caller);
        let mut outer = if is_tail_call { tail_caller } else { self.thread.stack.pop() };
        let calling = outer.as_ref().and_then(|outer| outer.calling);
        let (caller, copy) = calling.map(|calling| (calling.caller, calling.copy)).unzip();
        let bounds = outer.as_ref().map_or(Interval::ALWAYS, |outer| outer.bounds);
        let last_child = outer.as_ref().and_then(|outer| outer.last_child);
        let inherited = outer.as_ref().zip(copy).map(|(outer, copy)| {
            self.source_of(copy, outer).map(|(source, matched)| Match { source, ..matched.clone() })
        });
        if !is_tail_call {
            self.thread.stack.extend(outer.take());
        }

        let edge_key = EdgeKey { thread: step.call.thread, caller: caller.unwrap_or_default(), callee: key };
        let is_trusted = inherited.as_ref().is_none_or(Result::is_ok);
        if let (Some(calling), Some(Ok(Match { edge: edge @ Some(_), interval, .. }))) = (calling, &inherited)
            && code.address == code.function.entry
            // What a library calls back has no line in its caller.
            && step.previous_pc == code.module.bias.live(calling.point.address)
        {
            self.judge_call(step, edge_key, calling.point, *interval, Premises { edge: *edge, ..Premises::default() });
        }
        let outer_anchor =
            inherited.as_ref().map(|outer| outer.as_ref().map(|outer| outer.anchor).map_err(|reason| *reason));
        let mut matched = match (self.record.edge_ids.get(&edge_key), inherited) {
            _ if code.address != code.function.entry => Err(Unchecked::SwitchedStacks),

            (Some(&edge), _) => self.match_on_edge(step, &function, edge, bounds, last_child, is_trusted),
            // The second half of a function that GCC has split is called by the first.
            (None, Some(inherited))
                if edge_key.caller.routine == key && !self.edges_between.contains_key(&(key, key)) =>
            {
                inherited
            }
            (None, _) => self.guess(step, &function, edge_key, bounds),
        };
        if let Ok(own) = &mut matched {
            own.anchor = match (outer_anchor, own.source) {
                (_, Source::Edge(edge)) if own.edge.is_some() && !bounds.contains(own.interval.start) => Some(edge),
                (Some(Ok(anchor)), _) => own.anchor.or(anchor),
                (Some(Err(Unchecked::NoSuchCall)), Source::Edge(edge)) => Some(edge),
                _ => own.anchor,
            };
        }
        let own = matched.as_ref().ok();
        if let (false, Some(outer), Some(Match { edge: Some(edge), interval, .. })) =
            (is_tail_call, self.thread.stack.last_mut(), own)
        {
            outer.last_child = Some((*edge, interval.end));
        }
        let bounds = own.map_or(bounds, |own| own.interval);
        self.thread.stack.push(Call {
            serial: step.call.serial,
            frame: step.call.frame,
            function,
            matched,
            bounds,
            calling: None,
            last_child: None,
        });
        if let Some(Call { matched: Ok(Match { edge: Some(edge), interval, .. }), .. }) = self.thread.stack.last()
            && self.record.edges[*edge].calls.first() == Some(interval)
        {
            let (moment, premises) =
                (Moment::Entry(self.record.edges[*edge].key), Premises { edge: Some(*edge), ..Premises::default() });
            self.learn_homes(step);
            self.judge_memory(step, moment, premises);
        }
    }

    /// Where the reference passes the address of one of the caller's variables, the real argument says where that is.
    #[cold]
    fn learn_homes(&mut self, step: &Step<'_, 'a>) {
        let [.., caller, Call { function, matched: Ok(Match { edge: Some(edge), interval, .. }), frame, .. }] =
            &self.thread.stack[..]
        else {
            return;
        };
        for argument in
            function.arguments.iter().filter(|argument| argument.passed.is_pointer && function.keeps_its_signature)
        {
            let history = self.record.edges[*edge].history(argument.leaf).filter(|history| history.distrust.is_none());
            let expected = history.and_then(|history| history.values().get(history.first_from(interval.start, 0)));
            let Some(place) = expected.and_then(InFrame::decode) else { continue };
            let mut objects = self.record.frame_objects[place.layout].iter();
            let Some(object) = objects.find(|object| object.offset == i64::from(place.offset) && object.size > 0)
            else {
                continue;
            };
            let address = step.core()[argument.passed.reg];
            if (*frame..caller.frame).contains(&address) {
                let real = FrameObject { offset: address.wrapping_sub(caller.frame) as i64, ..*object };
                let home = Home { function: caller.function.copy, variable: object.key, offset: real.offset };
                if self.doubts.real_homes.insert(home, *edge).is_none() {
                    caller.function.objects.borrow_mut().push(real);
                }
            }
        }
    }

    fn match_on_edge(
        &mut self,
        step: &Step<'_, 'a>,
        function: &FunctionPlan,
        id: EdgeId,
        bounds: Interval,
        last_child: Option<(EdgeId, Time)>,
        is_caller_trusted: bool,
    ) -> Result<Match, Unchecked> {
        let edge = &self.record.edges[id];
        let progress = &mut self.progress[id];
        progress.made += 1;
        if let Some(reason) = edge.distrust.or(self.record.routines[edge.routine].distrust) {
            return Err(reason);
        }
        if !edge.repeats_path || edge.call_count == 0 {
            return Ok(Match {
                source: Source::Edge(id),
                interval: Interval::ALWAYS,
                edge: None,
                anchor: None,
                arguments: SmallVec::new(),
            });
        }
        // The calls before this time were inlined or left out, if they have not been made.
        let earliest = last_child.filter(|(edge, _)| *edge == id).map_or(bounds.start, |(_, end)| end);
        if edge.calls.get(progress.next).is_some_and(|call| call.start < earliest) {
            progress.next = edge.first_call_from(earliest);
            progress.has_skipped = true;
        }
        let (next, is_searching) = (progress.next, progress.failures < MAX_FAILURES);
        progress.next += 1;
        if next >= edge.calls.len() && edge.kept_until != Time::MAX {
            return Err(Unchecked::OverBudget);
        }
        let mut differing = None;
        if next < edge.calls.len() {
            match self.confirm(step, function, id, next) {
                Ok(matched) => return Ok(matched),
                Err(argument) => differing = Some(argument),
            }
        }
        let is_within = |index: &usize| edge.calls.get(*index).is_some_and(|call| bounds.contains(call.start));
        let later = (next + 1..next + REACH).take_while(is_within);
        let earlier = (0..next.min(edge.calls.len())).rev().take(REACH).take_while(is_within);
        let mut others = later.chain(earlier).take(if is_searching { usize::MAX } else { 0 });
        let found = others.find_map(|index| Some((index, self.confirm(step, function, id, index).ok()?)));
        let progress = &mut self.progress[id];
        if let Some((index, matched)) = found {
            *progress = Progress { next: next.max(index + 1), has_skipped: true, failures: 0, ..*progress };
            return Ok(matched);
        }
        progress.failures += 1;
        // The calls of two lines may have been merged, and given the line of one.
        if is_searching && let Ok(matched) = self.guess(step, function, edge.key, bounds) {
            self.progress[id].has_skipped = true;
            self.progress[id].next = next;
            return Ok(matched);
        }
        if let Some(argument) = differing
            && is_caller_trusted
            && function.keeps_its_signature
        {
            let what = format!(
                "{} is really passed another `{}`",
                without_arguments(&function.name),
                function.arguments[argument].name
            );
            self.note_difference(step, id, function.arguments[argument].passed, what);
        }
        Err(Unchecked::NoSuchCall)
    }

    /// Matches a call whose line the reference does not have, as when the calls of two lines are merged.
    fn guess(
        &mut self,
        step: &Step<'_, 'a>,
        function: &FunctionPlan,
        key: EdgeKey,
        bounds: Interval,
    ) -> Result<Match, Unchecked> {
        let from_same_routine = self.edges_between.get(&(key.caller.routine, key.callee));
        // A tail call or a merged function can hide who the caller is.
        let routine = self.record.routine_ids.get(&key.callee).map(|&id| &self.record.routines[id].edges);
        let edges = from_same_routine
            .or(routine.filter(|edges| edges.len() <= MAX_GUESSED_EDGES))
            .into_iter()
            .flatten()
            .copied();
        let is_from_same_routine = from_same_routine.is_some();
        let mut best: Option<(usize, Match)> = None;
        for id in edges.filter(|&id| self.record.edges[id].key.thread == key.thread) {
            let edge = &self.record.edges[id];
            if let Some(reason) = edge.distrust.or((!edge.repeats_path).then_some(Unchecked::Unrepeatable)) {
                return Err(reason);
            }
            let next = self.progress[id].next.max(edge.first_call_from(bounds.start));
            let candidates =
                (next..edge.calls.len()).take(REACH).take_while(|&index| bounds.contains(edge.calls[index].start));
            let found =
                candidates.into_iter().find_map(|index| Some((index, self.confirm(step, function, id, index).ok()?)));
            if let Some((index, matched)) = found
                && best.as_ref().is_none_or(|(_, best)| matched.interval.start < best.interval.start)
            {
                best = Some((index, matched));
            }
        }
        let (index, matched) = best.ok_or(Unchecked::NoSuchCall)?;
        if let Some(id) = matched.edge {
            let progress = &mut self.progress[id];
            progress.has_skipped |= index != progress.next;
            progress.next = index + 1;
            progress.made += 1;
        }
        Ok(Match { anchor: if is_from_same_routine { None } else { matched.edge }, ..matched })
    }

    /// Fails with the index of the first argument that one of the reference's calls does not share.
    fn confirm(&self, step: &Step<'_, 'a>, function: &FunctionPlan, id: EdgeId, index: usize) -> Result<Match, usize> {
        let edge = &self.record.edges[id];
        let interval = edge.calls[index];
        let mut arguments = SmallVec::new();
        for (number, argument) in function.arguments.iter().enumerate() {
            let Some(history) = edge.history(argument.leaf).filter(|history| history.distrust.is_none()) else {
                continue;
            };
            let position = history.first_from(interval.start, index);
            let Some(expected) = history.values().get(position) else { continue };
            if history.time(position) > interval.end {
                continue;
            }
            match self.compare_passed(step, function, &argument.passed, expected) {
                Likeness::Same => arguments.push((argument.leaf, expected)),
                Likeness::Different => return Err(number),
                Likeness::CannotTell => {}
            }
        }
        Ok(Match { source: Source::Edge(id), interval, edge: Some(id), anchor: None, arguments })
    }

    fn compare_passed(&self, step: &Step<'_, 'a>, function: &FunctionPlan, passed: &Passed, expected: u64) -> Likeness {
        let (value, stack) = (step.core()[passed.reg] & low_bits(passed.width) as u64, &self.thread.stack);
        if passed.is_pointer {
            let pointer = self.pointers.translate(value, stack, function.language);
            match self.pointers.compare(&pointer, stack, expected) {
                // It may be the debug info that has the variable in the wrong place.
                Likeness::Different if pointer.is_on_stack() && InFrame::decode(expected).is_some() => {
                    Likeness::CannotTell
                }

                likeness => likeness,
            }
        } else if value == expected {
            Likeness::Same
        } else {
            Likeness::Different
        }
    }

    /// Compares the result that a call is about to return with the reference's.
    pub(super) fn before_return(&mut self, step: &Step<'_, 'a>) {
        if self.thread.stack.len() == 1 && self.thread_number == 1 && step.site.code.function.name() == "main" {
            self.judge_memory(step, Moment::End, Premises::default());
        }
        let Some(Call { function, matched: Ok(Match { edge: Some(id), interval, .. }), .. }) = self.thread.stack.last()
        else {
            return;
        };
        let (Some(result), false) = (&function.result, function.is_marked_uncallable) else { return };
        let results = &self.record.edges[*id].results;
        let position = results.first_from(interval.end, self.progress[*id].next.saturating_sub(1)).wrapping_sub(1);
        let Some(expected) = results.values().get(position) else { return };
        if results.distrust.is_some() || results.time(position) + 1 != interval.end {
            return;
        }
        // LLVM drops the result of a function that always gives the same, and lets its callers know it.
        let is_constant = || {
            self.record
                .edges_of(self.record.edges[*id].routine)
                .all(|edge| edge.results.values().iter().take(REACH).all(|value| value == expected))
        };
        if self.compare_passed(step, function, result, expected) != Likeness::Different {
            return;
        }
        if function.keeps_its_signature && (function.is_external || !is_constant()) {
            return self.note_difference(
                step,
                *id,
                *result,
                format!("{} really returns another value", without_arguments(&function.name)),
            );
        }
        let (point, sources) = (step.site.point.outermost(), self.inputs.sources);
        self.doubts.suspect(
            WRONG_RETURN_VALUE,
            key_of(&function.name),
            step,
            Premises { edge: Some(*id), ..Premises::default() },
            || {
                let ty = point.function().return_type();
                let text = |bits: u64| {
                    ty.and_then(|ty| Some(number_text(ty, Number::new(ty.scalar?, bits.into()), Style::Machine)))
                };
                let actual = text(step.core()[result.reg]);
                let message = format!(
                    "`finish` shows that {} returns {}, which it does not in the reference",
                    function.name,
                    actual.as_deref().unwrap_or_default()
                );
                let evidence = Evidence {
                    actual,
                    expected: if result.is_pointer { None } else { text(expected) },
                    ..Evidence::default()
                };
                Finding::new(WRONG_RETURN_VALUE, message, Place::in_run(step, point, sources)).with(evidence)
            },
        );
    }

    #[cold]
    fn note_difference(&mut self, step: &Step<'_, 'a>, edge: EdgeId, passed: Passed, what: String) {
        if passed.is_pointer && self.pointers.own.heap_offset(step.core()[passed.reg]).is_some() {
            // A library has allocated something else, where we could not see it.
            self.pointers.is_heap_shifted |= !self.progress[edge].has_skipped;
        } else if self.doubts.wants_difference(edge) {
            let calls = self.thread.stack.iter().map(|call| call.serial).collect();
            let checked = self.planner.tracks.values().map(|track| track.tally.checked).collect();
            self.doubts.differences.push(Difference { edge, step: step.number, calls, checked, what });
        }
    }

    /// Where the reference has the calls that a copy of a routine stands for, within one call of the target.
    pub(super) fn source_of<'c>(&self, copy: CopyId, call: &'c Call<'a>) -> Result<(Source, &'c Match), Unchecked> {
        let copy = &self.planner.copies[copy];
        let Some((outer, caller)) = copy.inlined_at else {
            let matched = call.matched.as_ref().map_err(|reason| *reason)?;
            return Ok((matched.source, matched));
        };
        let (outer_source, matched) = self.source_of(outer, call)?;
        match self.record.edge_ids.get(&EdgeKey { thread: self.thread_number, caller, callee: copy.key }) {
            Some(&edge) => self.record.edges[edge].distrust.map_or(Ok((Source::Edge(edge), matched)), Err),
            None if self.edges_between.contains_key(&(caller.routine, copy.key)) => Ok((Source::AnyEdge, matched)),
            // GCC inlines the half that it has split off back into the function.
            None if caller.routine == copy.key => Ok((outer_source, matched)),
            None => Err(Unchecked::NoSuchCall),
        }
    }
}
