//! Values that the reference rules out. They become findings only at the end, when it is known whether the calls and the
//! effects that they were judged by did line up.

use rustc_hash::FxHashMap;

use super::Judge;
use super::calls::{Call, Match};
use super::plan::CopyId;
use super::pointers::Found;
use super::tracks::{Course, Reach, Sighting, TrackId, UNSETTLED};
use crate::checks::trace;
use crate::diff::history::Time;
use crate::diff::identity::Key;
use crate::diff::record::{Edge, EdgeId, Interval};
use crate::eval::Marks;
use crate::eval::storage::Place;
use crate::number::Number;
use crate::query::reading::excuse;
use crate::report::{Finding, Rule, Unchecked};
use crate::run::Step;

/// No more than this many of the places that have a value are looked into.
const MAX_LOOKS: usize = 256;
/// Real differences are kept for this many edges.
const MAX_DIFFERENCES: usize = 64;

/// These come in the order in which they are preferred for one variable, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Test {
    NeverHeld,
    NeverTogether,
    /// The value was superseded before the last effect, by the one at a position.
    Stale {
        awaited: usize,
    },
    /// The value comes only after the next effect.
    Early,
    /// The value is at a position well before the cursor.
    OutOfOrder {
        position: usize,
    },
    /// A constant was superseded before its line first ran.
    Superseded {
        awaited: usize,
    },
}

/// Why a value that is ruled out may be nobody's fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Excuse {
    Memory,
    Recovered,
    Rounding,
    SharedCode,
    Recursion,
    IndirectStore,
    MovedDown,
    NoEffect,
    OtherCompiler,
}

impl Excuse {
    pub fn words(self) -> &'static str {
        match self {
            Self::Memory => "it is in memory, where a store may be late or left out, and a slot may be shared",
            Self::Recovered => "it rests on an entry value that no call site describes, so a debugger shows nothing",
            Self::Rounding => {
                "floating-point operations may be fused, reordered or folded, which changes the real value"
            }
            Self::SharedCode => "no such call of the reference runs this line, so the code may be shared with another",
            Self::Recursion => "the function is recursive, and as a loop it may show parts of two calls at once",
            Self::IndirectStore => "a callee assigns to it through a pointer, and that store may have been left out",
            Self::OtherCompiler => "the reference's compiler may evaluate the parts of an expression in another order",
            Self::MovedDown => "the assignment has been moved, and still runs later",
            Self::NoEffect => "no effect lies between the assignment and this line, so the line may have been moved up",
        }
    }

    pub fn reason(self) -> Unchecked {
        match self {
            Self::Memory => Unchecked::InMemory,
            Self::Rounding => Unchecked::Rounding,
            _ => Unchecked::Excused,
        }
    }
}

/// What must turn out to hold for a doubt to stand.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Premises {
    /// Both runs have got the same blocks from the allocator.
    pub same_heap: bool,
    /// The target has made just the calls of this edge.
    pub edge: Option<EdgeId>,
    /// This thread has had as many effects as in the reference.
    pub effects_of: Option<u32>,
}

/// What makes two doubts the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kind {
    pub track: TrackId,
    pub test: Test,
    pub excuse: Option<Excuse>,
    pub premises: Premises,
}

pub struct Doubt {
    pub kind: Kind,
    /// The call in which it was first met.
    pub serial: u64,
    /// For a leaf in memory, where its location puts the variable.
    pub home: Option<Home>,
    pub finding: Finding,
}

/// Where a variable is in a function's frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Home {
    pub function: CopyId,
    pub variable: Key,
    /// From the frame address.
    pub offset: i64,
}

/// A finding about something other than a local's value, which stands if its premises hold.
pub struct Suspicion {
    pub key: Key,
    pub premises: Premises,
    pub serial: u64,
    pub finding: Finding,
}

/// A leaf that shows an earlier value. That is excused if it catches up.
pub struct Late {
    pub awaited: usize,
    doubt: Doubt,
}

/// A value that the machine really passes or returns, and that the reference does not have there.
pub struct Difference {
    /// It counts only if this edge turns out to be exact.
    pub edge: EdgeId,
    pub step: u64,
    /// The calls that were under way.
    pub calls: Vec<u64>,
    /// How many readings each track had checked by then.
    pub checked: Vec<u64>,
    pub what: String,
}

#[derive(Default)]
pub struct Doubts {
    pub all: Vec<Doubt>,
    by_kind: FxHashMap<Kind, usize>,
    pub differences: Vec<Difference>,
    pub suspicions: FxHashMap<(Rule, Key, Premises), Suspicion>,
    /// The places that the program has really passed the addresses of, each with the edge of the call.
    pub real_homes: FxHashMap<Home, EdgeId>,
    /// How often each track's mismatches have been looked into closely.
    looks: FxHashMap<TrackId, usize>,
}

impl Doubts {
    pub fn wants_difference(&self, edge: EdgeId) -> bool {
        self.differences.len() < MAX_DIFFERENCES && self.differences.iter().all(|known| known.edge != edge)
    }

    /// Counts a suspicion, and has it described if it is new.
    pub fn suspect(
        &mut self,
        rule: Rule,
        key: Key,
        step: &Step<'_, '_>,
        premises: Premises,
        describe: impl FnOnce() -> Finding,
    ) {
        let new = || Suspicion { key, premises, serial: step.call.serial, finding: Finding { count: 0, ..describe() } };
        self.suspicions.entry((rule, key, premises)).or_insert_with(new).finding.count += 1;
    }

    fn add(&mut self, doubt: Doubt) {
        match self.by_kind.get(&doubt.kind) {
            Some(&known) => self.all[known].finding.count += doubt.finding.count,
            None => {
                self.by_kind.insert(doubt.kind, self.all.len());
                self.all.push(doubt);
            }
        }
    }
}

impl Test {
    /// The same test without its position, which differs from call to call.
    fn in_general(self) -> Self {
        match self {
            Self::Stale { .. } => Self::Stale { awaited: 0 },
            Self::Superseded { .. } => Self::Superseded { awaited: 0 },
            Self::OutOfOrder { .. } => Self::OutOfOrder { position: 0 },
            _ => self,
        }
    }
}

impl<'r, 'a> Judge<'r, 'a> {
    /// Takes in a reading that has failed a test.
    #[cold]
    pub(super) fn doubt(&mut self, sighting: Sighting<'_, 'a>, test: Test) {
        let Sighting { step, probe, track: id, marks, .. } = sighting;
        let track = &mut self.planner.tracks[id];
        track.settled = UNSETTLED;
        let Ok(course) = track.course.clone() else { return };
        // A wrong call site is reported as such.
        let is_reported = marks.contains(Marks::FROM_CALL_SITE) && self.last_wrong_argument == Some(step.number);
        if is_reported
            || excuse(step, probe.point.view, [probe.variable.location()]).is_some()
            || self.is_misread(&sighting, &course)
        {
            return self.give_up(id, Unchecked::Excused);
        }
        let Some(premises) = self.premises(&sighting, &course, test) else {
            return self.give_up(id, Unchecked::NoSuchCall);
        };
        let kind = Kind { track: id, test: test.in_general(), excuse: self.excuse(&sighting, &course, test), premises };
        if let Some(trace) = self.inputs.trace {
            let is_scalar = probe.variable.ty().scalar.is_some();
            let verdict = trace::Verdict::Differs {
                actual: is_scalar.then(|| self.planner.tracks[id].leaf.number(sighting.bits)),
                expected: self.possible_values(&sighting, &course, test),
                is_excusable: kind.excuse.is_some() || matches!(test, Test::Stale { .. } | Test::Superseded { .. }),
            };
            trace.note_verdict(step, probe.point, (probe.variable, &probe.variable.name), verdict);
        }
        let serial = step.call.serial;
        if let (Test::Stale { awaited } | Test::Superseded { awaited }, None | Some(Excuse::NoEffect)) =
            (test, kind.excuse)
        {
            match &mut self.planner.tracks[id].late {
                Some(late) if late.doubt.kind == kind && late.awaited == awaited => late.doubt.finding.count += 1,
                // One that has missed a second assignment is stuck, and not late.
                Some(late) if late.doubt.kind == kind => {
                    late.doubt.finding.count += 1;
                    self.settle_late(id, None);
                }
                _ => {
                    let finding = self.describe_again(kind).unwrap_or_else(|| self.describe(&sighting, &course, test));
                    self.planner.tracks[id].late =
                        Some(Box::new(Late { awaited, doubt: Doubt { kind, serial, home: None, finding } }));
                }
            }
        } else if let Some(&known) = self.doubts.by_kind.get(&kind) {
            self.doubts.all[known].finding.count += 1;
        } else {
            let finding = self.describe(&sighting, &course, test);
            self.doubts.add(Doubt { kind, serial, home: self.claimed_home(&sighting), finding });
        }
        if let Ok(course) = &mut self.planner.tracks[id].course {
            course.matched = None;
            // It may be the earlier reading that was wrong, and that must not make all later ones so.
            if let Test::OutOfOrder { position } = test {
                course.cursor = position;
                course.leap = None;
            }
        }
    }

    /// Where a leaf's location puts its variable, if that is in memory and the function has only one copy of it.
    fn claimed_home(&self, sighting: &Sighting<'_, 'a>) -> Option<Home> {
        let (track, call) = (&self.planner.tracks[sighting.track], self.thread.stack.last()?);
        let storage = sighting.step.frame.at_view(sighting.probe.point.view).locate(sighting.probe.expression).ok()?;
        let (Place::Memory(address), skipped, ..) = storage.parts(track.leaf.bit_offset, 1).next()? else {
            return None;
        };
        let start = address.wrapping_add(skipped / 8).wrapping_sub(track.leaf.bit_offset / 8);
        let variable = self.planner.locals[track.local].key;
        let home = Home { function: call.function.copy, variable, offset: start.wrapping_sub(call.frame) as i64 };
        (!call.function.repeated.contains(&variable)).then_some(home)
    }

    fn give_up(&mut self, id: TrackId, reason: Unchecked) {
        let track = &mut self.planner.tracks[id];
        track.tally.add(Err(reason), 1);
        if let Ok(course) = &mut track.course {
            course.matched = None;
        }
    }

    /// An earlier description of a late value, once one more would be of no use or cost too much.
    fn describe_again(&self, kind: Kind) -> Option<Finding> {
        let excused = || {
            self.doubts
                .by_kind
                .get(&Kind { excuse: Some(Excuse::MovedDown), ..kind })
                .filter(|&&known| self.doubts.all[known].finding.count > 16)
        };
        let known = self.doubts.by_kind.get(&kind).or_else(excused)?;
        Some(Finding { count: 1, ..self.doubts.all[*known].finding.clone() })
    }

    /// Ends the wait for a late value, which has come if there is an excuse.
    pub(super) fn settle_late(&mut self, id: TrackId, excuse: Option<Excuse>) {
        let track = &mut self.planner.tracks[id];
        let Some(mut late) = track.late.take() else { return };
        if excuse.is_some() && matches!(late.doubt.kind.test, Test::Superseded { .. }) {
            return track.tally.add(Ok(()), late.doubt.finding.count);
        }
        late.doubt.kind.excuse = excuse.or(late.doubt.kind.excuse);
        self.doubts.add(late.doubt);
    }

    /// Whether it is the reference that is misread: compilers have described a `_BitInt` by the size of its storage.
    fn is_misread(&self, sighting: &Sighting<'_, 'a>, course: &Course<'r>) -> bool {
        let leaf = &self.planner.tracks[sighting.track].leaf;
        let shown = leaf.number(sighting.bits).as_signed();
        let is_cut_short = |value: u64| value > 0 && i128::from(value) - (2 << value.ilog2()) == shown;
        leaf.ty.plain().name().contains("_BitInt")
            && course.history.values().within(course.span.clone()).take(MAX_LOOKS).any(is_cut_short)
    }

    /// GCC merges the ends of inlined functions, and then it does not count that a deeper call of a recursion runs a line.
    fn has_run_in_this_call(&self, sighting: &Sighting<'_, 'a>, edge: &Edge) -> bool {
        let (Some(line), Some(call)) = (sighting.probe.line, self.thread.stack.last()) else { return false };
        let is_gcc = sighting.step.site.code.function.unit().producer.is_gcc();
        let function = self.planner.copies[call.function.copy].routine.filter(|id| is_gcc && *id != edge.routine);
        let is_in_deeper_call = |time: Time| {
            function.into_iter().flat_map(|id| self.record.edges_of(id)).any(|own| {
                let started = &own.calls[own.first_call_from(call.bounds.start + 1)..];
                started.iter().take(MAX_LOOKS).any(|deeper| deeper.contains(time))
            })
        };
        let next = |time: &Time| edge.first_visit(line, Interval { start: time + 1, ..call.bounds });
        std::iter::successors(edge.first_visit(line, call.bounds), next)
            .take(MAX_LOOKS)
            .any(|time| !is_in_deeper_call(time))
    }

    fn excuse(&self, sighting: &Sighting<'_, 'a>, course: &Course<'r>, test: Test) -> Option<Excuse> {
        let track = &self.planner.tracks[sighting.track];
        let copy = &self.planner.copies[track.copy];
        let (leaf, is_in_history) = (&track.leaf, !matches!(test, Test::NeverHeld | Test::NeverTogether));
        let is_near = |value: u64| {
            leaf.number_behind(value).is_some_and(|expected| are_close(expected, leaf.number(sighting.bits)))
        };
        let has_run = |edge: &Edge| self.has_run_in_this_call(sighting, edge);
        if let Some(excuse) = self.general_excuse(sighting.track) {
            Some(excuse)
        } else if sighting.marks.contains(Marks::RECOVERED) {
            Some(Excuse::Recovered)
        } else if leaf.kind.is_float()
            && course.history.values().within(course.cursor..course.span.end).take(MAX_LOOKS).any(is_near)
        {
            Some(Excuse::Rounding)
        } else if !course.edge.is_none_or(has_run) && copy.inlined_at.is_some() {
            Some(Excuse::SharedCode)
        } else if matches!(test, Test::OutOfOrder { .. }) && !self.traits.is_same_compiler {
            Some(Excuse::OtherCompiler)
        } else if is_in_history && course.is_recursive {
            Some(Excuse::Recursion)
        } else if matches!(test, Test::Superseded { .. }) {
            Some(Excuse::NoEffect)
        } else if is_in_history
            && copy.routine.is_some_and(|routine| self.record.routines[routine].leaves[track.id].is_stored_by_callee)
        {
            Some(Excuse::IndirectStore)
        } else {
            None
        }
    }

    /// Gives `None` if a doubt would rest on a match that is only a guess.
    fn premises(&mut self, sighting: &Sighting<'_, 'a>, course: &Course<'r>, test: Test) -> Option<Premises> {
        let looks = self.doubts.looks.entry(sighting.track).or_default();
        *looks += 1;
        let is_worth_a_look = *looks <= MAX_LOOKS;
        let matched = self.thread.stack.last()?.matched.as_ref().ok()?;
        let holds_for_any_call = is_worth_a_look
            && match test {
                Test::NeverHeld => !self.another_call_may_have(sighting, course, matched),
                Test::NeverTogether => {
                    !self.holds_with_operands(sighting.probe, None, Reach::AnyCall)
                        && self.planner.copies[self.planner.tracks[sighting.track].copy].inlined_at.is_some()
                }
                _ => false,
            };
        // Two compilers may make the calls of one expression in different orders.
        let shares_its_line = |call: &Call<'a>| {
            call.calling.is_some_and(|calling| self.record.call_sites.get(&calling.caller) != Some(&1))
        };
        if !holds_for_any_call
            && !self.traits.is_same_compiler
            && self.thread.stack.iter().rev().skip(1).any(shares_its_line)
            && matched.arguments.is_empty()
            && matched.interval.end != Interval::ALWAYS.end
        {
            return None;
        }
        let edge = if holds_for_any_call { matched.anchor } else { Some(matched.edge?) };
        let effects_of = (test != Test::NeverHeld).then_some(self.thread_number);
        let (track, stack) = (&self.planner.tracks[sighting.track], &self.thread.stack[..]);
        let same_heap = track.leaf.is_pointer && {
            let pointer =
                self.pointers.translate(sighting.bits as u64, stack, sighting.probe.point.scope.routine().language);
            self.pointers.find(&pointer.in_shifted_heap(), stack, course.history, course.span.clone()) != Found::Nowhere
        };
        Some(Premises { same_heap, edge, effects_of })
    }

    /// Whether the reference has a value in some other call with the same arguments, which this one may really be.
    fn another_call_may_have(&self, sighting: &Sighting<'_, 'a>, course: &Course<'r>, matched: &Match) -> bool {
        let (track, stack) = (&self.planner.tracks[sighting.track], &self.thread.stack[..]);
        let copies = &self.planner.copies;
        let (Some(routine), Some(function)) =
            (copies[track.copy].routine, stack.last().and_then(|call| copies[call.function.copy].routine))
        else {
            return true;
        };
        // The call may also be one from another line, if two calls have been merged.
        let history = if copies[track.copy].inlined_at.is_some() {
            course.history
        } else {
            self.record.pooled(routine, track.id)
        };
        if history.distrust.is_some() || self.kept_until[routine] != Time::MAX {
            return true;
        }
        let mut value = track.leaf.fingerprint(sighting.bits);
        if track.leaf.is_pointer {
            let pointer = self.pointers.translate(value, stack, sighting.probe.point.scope.routine().language);
            match self.pointers.find(&pointer, stack, history, history.whole()) {
                Found::At(position) => value = history.values().at(position),
                found => return found == Found::CannotTell,
            }
        }
        let has_same_arguments = |position: usize| {
            let time = history.time(position);
            self.record.edges_of(function).any(|edge| {
                let calls = &edge.calls[..edge.first_call_from(time + 1)];
                // In a recursion, any of the calls that are under way may have become this one.
                let depth = if self.record.routines[function].is_recursive { MAX_LOOKS } else { 1 };
                calls.iter().rev().take(depth).filter(|call| call.contains(time)).any(|call| {
                    let is_passed = |&(leaf, value): &(_, u64)| {
                        edge.history(leaf)
                            .is_none_or(|own| own.values().get(own.first_from(call.start, 0)) == Some(value))
                    };
                    matched.arguments.iter().all(is_passed)
                })
            })
        };
        let positions: Vec<usize> = history.positions_from(value, 0).take(MAX_LOOKS + 1).collect();
        positions.len() > MAX_LOOKS || positions.into_iter().any(has_same_arguments)
    }
}

/// Whether two floats differ by no more than a mathematical library and a compiler's own arithmetic may.
fn are_close(left: Number, right: Number) -> bool {
    const MAX_UNITS: u128 = 16;
    left.bits().abs_diff(right.bits()) <= MAX_UNITS
}
