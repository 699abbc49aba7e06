//! Following each leaf of the target through its history in the reference.
//!
//! A leaf has a cursor at the earliest change that explains what it has shown so far in this call. Unrolled and
//! vectorized loops only skip values, so they pass. Output and stores to volatile variables bound the cursor on both sides.

use super::Judge;
use super::calls::Source;
use super::doubts::{Excuse, Late, Test};
use super::plan::{CopyId, LocalId, Probe};
use super::pointers::Found;
use super::tally::{Tally, Verdict};
use crate::addr::FileAddr;
use crate::diff::history::{Claim, History, Span, Time, ever_hold_together};
use crate::diff::identity::Leaf;
use crate::diff::record::{Edge, LeafId};
use crate::eval::Marks;
use crate::query::SLACK;
use crate::report::Unchecked;
use crate::run::Step;
use crate::table::index_type;

index_type!(pub TrackId);

/// Stands for a call of the target and a count of effects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Epoch(u64);

/// One leaf of one variable of the target. What every reading needs comes first.
#[repr(C)]
pub struct Track<'r, 'a> {
    /// The epoch and the bits for which `verdict` holds without another look.
    pub settled: (Epoch, u128),
    pub verdict: Verdict,
    pub tally: Tally,
    pub local: LocalId,
    pub copy: CopyId,
    pub leaf: Leaf<'a>,
    pub id: LeafId,
    pub is_at_home: bool,
    /// The call that `course` is for.
    serial: u64,
    pub course: Result<Course<'r>, Unchecked>,
    pub late: Option<Box<Late>>,
}

/// The part of a history that belongs to one call of the target.
#[derive(Clone)]
pub struct Course<'r> {
    pub history: &'r History,
    pub edge: Option<&'r Edge>,
    pub span: Span,
    pub cursor: usize,
    /// The position that the last reading matched.
    pub matched: Option<usize>,
    pub leap: Option<Leap>,
    pub is_recursive: bool,
}

/// The reading that has moved a cursor furthest, which may have been a wrong one.
#[derive(Clone, Copy)]
pub struct Leap {
    pub address: FileAddr,
    pub line: u32,
    pub bits: u128,
    distance: usize,
}

/// What one leaf shows at one stop.
#[derive(Clone, Copy)]
pub struct Sighting<'s, 'a> {
    pub step: &'s Step<'s, 'a>,
    pub probe: &'s Probe<'a>,
    pub track: TrackId,
    pub bits: u128,
    pub marks: Marks,
}

/// How much of their histories is searched for values that hold together.
#[derive(Clone, Copy)]
pub enum Reach {
    FromCursors,
    ThisCall,
    AnyCall,
}

pub const UNSETTLED: (Epoch, u128) = (Epoch(u64::MAX), 0);

impl<'a> Track<'_, 'a> {
    pub fn new(local: LocalId, copy: CopyId, leaf: Leaf<'a>, id: LeafId, is_at_home: bool) -> Self {
        let course = Err(Unchecked::NoSuchCall);
        Self {
            settled: UNSETTLED,
            verdict: Ok(()),
            tally: Tally::default(),
            local,
            copy,
            leaf,
            id,
            is_at_home,
            serial: u64::MAX,
            course,
            late: None,
        }
    }
}

impl<'r, 'a> Judge<'r, 'a> {
    #[inline(always)]
    pub(super) fn epoch(&self, step: &Step<'_, 'a>) -> Epoch {
        Epoch(step.call.serial << u32::BITS | u64::from(self.thread.effects))
    }

    fn start_course(&self, track: &Track<'r, 'a>) -> Result<Course<'r>, Unchecked> {
        let call = self.thread.stack.last().ok_or(Unchecked::NoSuchCall)?;
        let (source, matched) = self.source_of(track.copy, call)?;
        let id = self.planner.copies[track.copy].routine.ok_or(Unchecked::NoSuchCall)?;
        let (record, interval) = (self.record, matched.interval);
        let routine = &record.routines[id];
        // A recursion that has become a loop shows the values of the calls within.
        let edge = match source {
            Source::Edge(edge) if !routine.is_recursive => Some(&record.edges[edge]),
            _ => None,
        };
        let (history, kept_until) = match edge {
            Some(edge) => (edge.history(track.id).ok_or(Unchecked::NotInReference)?, edge.kept_until),
            None => (record.pooled(id, track.id), self.kept_until[id]),
        };
        if let Some(reason) = history.distrust.or(routine.distrust) {
            return Err(reason);
        } else if interval.end >= kept_until {
            return Err(Unchecked::OverBudget);
        }
        let hint = track
            .course
            .as_ref()
            .ok()
            .filter(|last| std::ptr::eq(last.history, history))
            .map_or(0, |last| last.span.start);
        let start = history.first_from(interval.start, hint);
        let span = start..history.first_from(interval.end + 1, start);
        if span.is_empty() {
            return Err(Unchecked::Unset);
        }
        Ok(Course { history, edge, span, cursor: start, matched: None, leap: None, is_recursive: routine.is_recursive })
    }

    /// The part of a course that lies between the last effect and the next.
    pub(super) fn between_effects(&self, track: &Track<'r, 'a>, course: &Course<'r>) -> Span {
        let times = self.record.effects.get(self.thread_number as usize).map_or(&[][..], Vec::as_slice);
        let count = self.thread.effects as usize;
        let (Some(edge), true) = (course.edge, count <= times.len() && !self.record.is_full) else {
            return course.span.clone();
        };
        let (history, span) = (course.history, &course.span);
        let mut last = count.checked_sub(1).map_or(0, |last| times[last]);
        let mut next = times.get(count).copied().unwrap_or(Time::MAX);
        if last <= history.time(span.start) && next > history.time(span.end - 1) {
            return span.clone();
        }
        // An inlined call that has no effect of its own may be moved across one.
        let mut is_in_force = true;
        if self.planner.copies[track.copy].inlined_at.is_some() {
            if edge.calls.is_empty() {
                return span.clone();
            }
            if let Some(before) = edge.last_call_by(last).filter(|call| call.end < last) {
                last = before.start;
                is_in_force = false;
            }
            if edge.last_call_by(next).is_none_or(|call| call.end < next) {
                next = edge.calls.get(edge.first_call_from(next)).map_or(Time::MAX, |call| call.end);
            }
        }
        let after_last = history.first_from(last, course.cursor);
        let start = after_last.saturating_sub(is_in_force.into()).clamp(span.start, span.end - 1);
        start..history.first_from(next, after_last).clamp(start, span.end)
    }

    /// Judges a leaf whose value, call or count of effects is not what it was at its last reading.
    #[inline(never)]
    pub(super) fn judge(&mut self, sighting: &Sighting<'_, 'a>) {
        let (id, serial) = (sighting.track, sighting.step.call.serial);
        if self.planner.tracks[id].serial != serial {
            self.settle_late(id, None);
            let course = self.start_course(&self.planner.tracks[id]);
            let track = &mut self.planner.tracks[id];
            track.serial = serial;
            track.course = course;
        }
        let track = &self.planner.tracks[id];
        let verdict = match &track.course {
            Ok(course) => match self.locate(sighting, course) {
                Ok(found) => self.accept(sighting, found),
                Err(test) => return self.doubt(*sighting, test),
            },
            Err(reason) => Err(*reason),
        };
        let (excuse, epoch) = (self.general_excuse(id), self.epoch(sighting.step));
        let track = &mut self.planner.tracks[id];
        track.verdict = verdict.and(excuse.map_or(Ok(()), |excuse| Err(excuse.reason())));
        track.settled = (epoch, sighting.bits);
        track.tally.add(track.verdict, 1);
    }

    /// What excuses any mismatch of a leaf.
    pub(super) fn general_excuse(&self, id: TrackId) -> Option<Excuse> {
        let track = &self.planner.tracks[id];
        if track.is_at_home {
            Some(Excuse::Memory)
        } else if self.traits.rounds_loosely && track.leaf.kind.is_float() {
            Some(Excuse::Rounding)
        } else {
            None
        }
    }

    fn accept(&mut self, sighting: &Sighting<'_, 'a>, position: Option<usize>) -> Verdict {
        let (id, point) = (sighting.track, sighting.probe.point);
        let track = &mut self.planner.tracks[id];
        if let Ok(course) = &mut track.course {
            course.matched = position;
            let distance = position.unwrap_or(0).saturating_sub(course.cursor);
            if distance > SLACK && course.leap.is_none_or(|leap| distance >= leap.distance) {
                let line = point.line.map_or(0, |at| at.line);
                course.leap = Some(Leap { address: point.address, line, bits: sighting.bits, distance });
            }
            course.cursor = course.cursor.max(position.unwrap_or(0));
        }
        if track.late.as_ref().is_some_and(|late| position >= Some(late.awaited)) {
            self.settle_late(id, Some(Excuse::MovedDown));
        }
        position.map(drop).ok_or(Unchecked::VaguePointer)
    }

    /// The position that explains a value, or `None` if that cannot be told. Fails with the test that the value fails.
    fn locate(&self, sighting: &Sighting<'_, 'a>, course: &Course<'r>) -> Result<Option<usize>, Test> {
        let track = &self.planner.tracks[sighting.track];
        let (stack, history) = (&self.thread.stack[..], course.history);
        let pointer = track.leaf.is_pointer.then(|| {
            self.pointers.translate(sighting.bits as u64, stack, sighting.probe.point.scope.routine().language)
        });
        let value = track.leaf.fingerprint(sighting.bits);
        let find = |span: Span| match &pointer {
            Some(pointer) => self.pointers.find(pointer, stack, history, span),
            None => history.find(value, span).map_or(Found::Nowhere, Found::At),
        };
        let allowed = self.between_effects(track, course);
        let start = allowed.start.max(course.cursor.saturating_sub(SLACK));
        let end = course.span.end.min(allowed.end + SLACK);
        match find(start..end) {
            Found::At(position) => Ok(Some(position)),
            Found::CannotTell => Ok(None),
            Found::Nowhere => match find(course.span.clone()) {
                Found::CannotTell => Ok(None),
                Found::Nowhere => Err(Test::NeverHeld),
                Found::At(position) if position >= end => Err(Test::Early),
                Found::At(_) => match find(allowed.start..start) {
                    Found::At(position) => Err(Test::OutOfOrder { position }),
                    Found::CannotTell => Ok(None),
                    Found::Nowhere => Err(Test::Stale { awaited: allowed.start }),
                },
            },
        }
    }

    /// Whether a salvaged value and its operands ever have at one time the values that they show. `value` stands in for
    /// the one that it shows, if it is given.
    pub(super) fn holds_with_operands(&self, probe: &Probe<'a>, value: Option<u64>, reach: Reach) -> bool {
        let mut claims = smallvec::SmallVec::<Claim<'_>, 3>::new();
        for (index, &id) in probe.tracks.iter().chain(&probe.operands).enumerate() {
            let track = &self.planner.tracks[id];
            let Ok(Course { history, span, cursor, matched: Some(matched), edge: Some(_), .. }) = &track.course else {
                return true;
            };
            let value = if index == 0 { value } else { None }.unwrap_or(history.values().at(*matched));
            let span = match reach {
                Reach::FromCursors => span.start.max(cursor.saturating_sub(SLACK))..span.end,
                Reach::ThisCall => span.clone(),
                Reach::AnyCall => history.whole(),
            };
            claims.push(Claim { history, value, span });
        }
        ever_hold_together(&mut claims)
    }

    /// The position of the value that a leaf should show at least, if the one that it shows was superseded before its
    /// line first ran in this call.
    pub(super) fn superseded(&self, probe: &Probe<'a>, id: TrackId) -> Option<usize> {
        let Ok(Course { history, edge: Some(edge), matched: Some(matched), span, .. }) =
            &self.planner.tracks[id].course
        else {
            return None;
        };
        let first_visit = edge.first_visit(probe.line?, self.thread.stack.last()?.bounds)?;
        let in_force = history.first_from(first_visit, *matched).checked_sub(1)?;
        (history.find(history.values().at(*matched), in_force..span.end).is_none() && in_force > *matched)
            .then_some(in_force)
    }
}
