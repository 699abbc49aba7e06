//! The work behind `debug`: a run is recorded as it goes, and a motion moves through the record until it has a reason
//! to stop. The same tests serve the record and the live program, forwards and backwards.

pub mod follower;
pub mod history;
pub mod moment;
mod shadow;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::eval::format::State;
use crate::expr::Expr;
use crate::program::lines::View;
use crate::program::stops::Point;
use crate::query::bind_outwards;
use crate::report::Finding;
use crate::run::Call;
use cranelift_entity::{EntityRef, PrimaryMap};
use follower::Follower;
use history::{History, Spot, SpotId};
use moment::{Live, Moment};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Only a breakpoint or a watch ends it.
    Continue,
    Instruction {
        is_over_calls: bool,
    },
    Line {
        is_over_calls: bool,
    },
    /// It goes to a later line of its frame, and so through the rest of a loop.
    LaterLine,
    /// It goes to one of the replay's destinations, or leaves its frame.
    Destination {
        is_in_own_frame: bool,
    },
    /// It leaves the frame that the motion starts from.
    Out,
    Step(u64),
    Finding,
}

pub enum Reason {
    Arrived,
    Breakpoint(usize),
    /// A watch's number comes with the earlier value and the later one.
    Watch(usize, String, String),
    Finding(usize),
    Interrupted,
    EndOfRecord,
}

pub struct Breakpoint<'a> {
    pub number: usize,
    /// The place, as it was typed.
    pub place: String,
    pub points: Vec<Point<'a>>,
    pub condition: Option<Expr>,
    pub is_temporary: bool,
    pub is_enabled: bool,
    /// How many more hits are passed over.
    pub ignored: Cell<u64>,
    /// Whether its places are the calls of a function that has no debug info.
    pub is_at_calls: bool,
}

pub struct Watch<'a> {
    pub number: usize,
    pub follower: Follower<'a>,
    /// A watch on a local holds only in this frame.
    pub frame: Option<u64>,
    pub value: Option<String>,
    pub is_enabled: bool,
}

/// A reason to stop that belongs to one instruction.
#[derive(Clone, Copy)]
enum Trap {
    Breakpoint(usize),
    Finding(usize),
    Destination,
}

#[derive(Clone, Copy)]
pub struct Motion<'a> {
    pub goal: Goal,
    pub is_forward: bool,
    /// The frame that it starts from.
    pub from: Option<Point<'a>>,
    pub call: Call,
}

pub struct Replay<'a> {
    pub history: History<'a>,
    /// Where in the current step we stand; `None` before the first.
    pub point: Option<Point<'a>>,
    pub breakpoints: Vec<Breakpoint<'a>>,
    pub watches: Vec<Watch<'a>>,
    pub findings: Vec<Finding>,
    pub motion: Motion<'a>,
    pub destinations: Vec<Point<'a>>,
    /// These are worked out anew for each motion.
    traps: PrimaryMap<SpotId, Vec<(Point<'a>, Trap)>>,
}

/// Where a finding shows, if that is at this instruction.
fn stop_of<'a>(Finding { place, .. }: &Finding, spot: &Spot<'a>) -> Option<Point<'a>> {
    let name = place.inlined_into.as_ref().or(place.function.as_ref())?;
    if place.pc != Some(spot.code.address) || name != spot.code.function.name() {
        return None;
    }
    let mut frames = spot.stops.iter().flat_map(|stop| stop.frames());
    Some(frames.find(|frame| frame.line.map(|at| at.line) == place.line).unwrap_or(spot.point))
}

impl<'a> Motion<'a> {
    /// Where the goal is met at this step, among the views that `is_ahead` accepts.
    #[inline]
    fn arrival(&self, history: &History<'a>, is_ahead: &dyn Fn(View) -> bool) -> Option<Point<'a>> {
        let (spot, call) = (history.spot(), history.call());
        let whole = |is_met: bool| (is_met && is_ahead(View(0)) && is_ahead(View::LAST)).then_some(spot.point);
        let is_outer = call.frame > self.call.frame;
        let is_own = call.frame == self.call.frame && (call.serial == self.call.serial || self.call.serial == 0);
        let routine = |point: Point<'a>| point.scope.routine_scope();
        match self.goal {
            Goal::Continue | Goal::Finding => None,
            Goal::Step(number) => whole(history.now == number),
            _ if call.thread != self.call.thread => None,
            Goal::Instruction { is_over_calls } => whole(!is_over_calls || is_own || is_outer),
            Goal::LaterLine if is_own && self.from.is_some_and(|from| spot.point.address <= from.address) => None,
            Goal::LaterLine => Self { goal: Goal::Line { is_over_calls: true }, ..*self }.arrival(history, is_ahead),
            Goal::Out | Goal::Destination { .. } => {
                let is_inside = || spot.point.frames().any(|frame| Some(routine(frame)) == self.from.map(routine));
                whole(is_outer || (is_own && !is_inside()))
            }
            Goal::Line { is_over_calls } if spot.is_in_prologue || (is_over_calls && !is_own && !is_outer) => None,
            Goal::Line { is_over_calls } => {
                let from = self.from?;
                let is_shared = |frame: &Point<'a>| from.frames().any(|own| routine(own) == routine(*frame));
                let seen =
                    |stop: &Point<'a>| stop.frames().find(|frame| !(is_over_calls && is_own) || is_shared(frame));
                let is_new = |stop: &Point<'a>| !is_own || stop.line != from.line || routine(*stop) != routine(from);
                let mut stops = spot.stops.iter().filter(|stop| is_ahead(stop.view)).filter_map(seen).filter(is_new);
                if self.is_forward { stops.next() } else { stops.next_back() }
            }
        }
    }
}

impl<'a> Replay<'a> {
    /// `budget` is in bytes.
    pub fn new(budget: usize) -> Self {
        let motion = Motion { goal: Goal::Continue, is_forward: true, from: None, call: Call::default() };
        Self {
            history: History::new(budget),
            point: None,
            breakpoints: Vec::new(),
            watches: Vec::new(),
            findings: Vec::new(),
            motion,
            destinations: Vec::new(),
            traps: PrimaryMap::new(),
        }
    }

    /// Starts a motion. Gives `None` if the motion goes on past the record, where [`Self::look`] takes over.
    pub fn travel(&mut self, motion: Motion<'a>, live: Live<'_>, interrupt: &AtomicBool) -> Option<Reason> {
        self.motion = motion;
        self.traps.clear();
        let view = self.point?.view;
        for watch in &mut self.watches {
            watch.value = None;
            watch.change(Moment { history: &self.history, live });
        }
        // Other statements of this instruction may be ahead, but the instruction itself has been reached.
        let is_ahead = |other| if motion.is_forward { other > view && other != View::LAST } else { other < view };
        let mut reason = self.stop(live, is_ahead);
        while reason.is_none() && self.history.shift(motion.is_forward) {
            reason = self.look(live, interrupt);
        }
        match reason {
            None if motion.is_forward && live.is_some() => None,
            None => {
                self.point = Some(self.history.spot().point);
                Some(Reason::EndOfRecord)
            }
            Some(Reason::Arrived) if !motion.is_forward && matches!(motion.goal, Goal::Line { .. }) => {
                self.go_to_start_of_line();
                reason
            }
            _ => reason,
        }
    }

    /// A line can have several statements, and going forwards stops at its first.
    fn go_to_start_of_line(&mut self) {
        let Some(point) = self.point else { return };
        let call = self.history.call();
        let mut start = (self.history.now, point);
        while self.history.shift(false) {
            let (own, Spot { stops, is_in_prologue, .. }) = (self.history.call(), self.history.spot());
            if own.thread != call.thread
                || (own.frame < call.frame && self.motion.goal == (Goal::Line { is_over_calls: true }))
            {
                continue;
            }
            if own != call || *is_in_prologue || stops.iter().any(|stop| stop.line != point.line) {
                break;
            }
            start = stops.first().map_or(start, |stop| (self.history.now, *stop));
        }
        self.history.seek(start.0);
        self.point = Some(start.1);
    }

    /// Whether the motion ends at the step that the cursor has just come to.
    #[inline]
    pub fn look(&mut self, live: Live<'_>, interrupt: &AtomicBool) -> Option<Reason> {
        let is_far = match self.motion.goal {
            Goal::Continue | Goal::Finding => true,
            Goal::Step(number) => number != self.history.now,
            _ => false,
        };
        let is_quiet = self.watches.is_empty() && self.traps.get(self.history.spot_id()).is_some_and(Vec::is_empty);
        if is_far && is_quiet && !interrupt.load(Ordering::Relaxed) { None } else { self.look_closely(live, interrupt) }
    }

    #[inline(never)]
    fn look_closely(&mut self, live: Live<'_>, interrupt: &AtomicBool) -> Option<Reason> {
        let moment = Moment { history: &self.history, live };
        let is_forward = self.motion.is_forward;
        let changed = |watch: &mut Watch<'a>| {
            let (before, now) = (watch.change(moment)?, watch.follower.text.clone());
            Some(if is_forward {
                Reason::Watch(watch.number, before, now)
            } else {
                Reason::Watch(watch.number, now, before)
            })
        };
        let heeds_watches = !matches!(self.motion.goal, Goal::Step(_));
        let mut reason = if heeds_watches { self.watches.iter_mut().find_map(changed) } else { None };
        if reason.is_none() && interrupt.load(Ordering::Relaxed) {
            reason = Some(Reason::Interrupted);
        }
        self.point = Some(self.history.spot().point);
        reason.or_else(|| self.stop(live, |_| true))
    }

    #[inline]
    fn stop(&mut self, live: Live<'_>, is_ahead: impl Fn(View) -> bool) -> Option<Reason> {
        while self.traps.len() <= self.history.spot_id().index() {
            self.traps.push(self.traps_at(&self.history.spots[self.traps.next_key()]));
        }
        let arrival = self.motion.arrival(&self.history, &is_ahead);
        let traps = &self.traps[self.history.spot_id()];
        if traps.is_empty() && arrival.is_none() {
            return None;
        }
        let triggered =
            traps.iter().filter(|(point, trap)| is_ahead(point.view) && self.is_triggered(*point, *trap, live));
        let stops = triggered.map(|&(point, trap)| (point, Some(trap))).chain(arrival.map(|point| (point, None)));
        let distance = |view: View| if self.motion.is_forward { view.0 } else { !view.0 };
        let (point, trap) = stops.min_by_key(|(point, _)| distance(point.view))?;
        self.point = Some(point);
        Some(match trap {
            None | Some(Trap::Destination) => Reason::Arrived,
            Some(Trap::Finding(index)) => Reason::Finding(index),
            Some(Trap::Breakpoint(index)) => {
                let number = self.breakpoints[index].number;
                self.breakpoints.retain(|known| known.number != number || !known.is_temporary);
                Reason::Breakpoint(number)
            }
        })
    }

    /// As in gdb, a condition that cannot be evaluated stops the program.
    fn is_triggered(&self, point: Point<'a>, trap: Trap, live: Live<'_>) -> bool {
        let (moment, spot) = (Moment { history: &self.history, live }, self.history.spot());
        let is_false = |condition: &Expr| {
            let Ok((point, bound)) = bind_outwards(condition, point.frames(), &spot.modules) else { return false };
            moment.read(&moment.innermost(point), |frame| bound.number(frame)).is_ok_and(|value| value.is_zero())
        };
        match trap {
            Trap::Breakpoint(index) => {
                let Breakpoint { condition, ignored, .. } = &self.breakpoints[index];
                !condition.as_ref().is_some_and(is_false) && ignored.replace(ignored.get().saturating_sub(1)) == 0
            }
            Trap::Destination => {
                self.motion.goal == (Goal::Destination { is_in_own_frame: false })
                    || self.history.is_in_frame_of(self.motion.call)
            }
            Trap::Finding(index) => self.findings[index].place.hit == Some(self.history.hits_of(spot)),
        }
    }

    /// Whether any finding first shows after the cursor's step.
    pub fn has_finding_ahead(&self) -> bool {
        let has_come = |finding: &Finding| {
            let is_there = |spot: &&Spot<'a>| stop_of(finding, spot).is_some();
            let spot = self.history.spots.values().find(is_there);
            spot.is_some_and(|spot| finding.place.hit <= Some(self.history.hits_of(spot)))
        };
        !self.findings.iter().all(has_come)
    }

    /// A library has come, and with it more places for breakpoints.
    pub fn forget_traps(&mut self) {
        self.traps.clear();
    }

    #[cold]
    fn traps_at(&self, spot: &Spot<'a>) -> Vec<(Point<'a>, Trap)> {
        let (address, function) = (spot.code.address, spot.code.function);
        match self.motion.goal {
            Goal::Step(_) => Vec::new(),
            Goal::Finding => {
                let here = |(index, finding)| Some((stop_of(finding, spot)?, Trap::Finding(index)));
                self.findings.iter().enumerate().filter_map(here).collect()
            }
            _ => {
                let is_here = |point: &&Point<'a>| point.address == address && std::ptr::eq(point.function(), function);
                let mut traps = Vec::new();
                for (index, breakpoint) in self.breakpoints.iter().enumerate().filter(|(_, it)| it.is_enabled) {
                    traps.extend(breakpoint.points.iter().find(is_here).map(|point| (*point, Trap::Breakpoint(index))));
                }
                if let Goal::Destination { .. } = self.motion.goal {
                    traps.extend(self.destinations.iter().find(is_here).map(|point| (*point, Trap::Destination)));
                }
                traps
            }
        }
    }
}

impl<'a> Watch<'a> {
    pub fn restart(&mut self) {
        self.value = None;
        self.follower.forget_spots();
    }

    /// The value that it had, if it has another now. A gap in its locations is no change.
    fn change(&mut self, moment: Moment<'_, 'a>) -> Option<String> {
        if !self.is_enabled || self.frame.is_some_and(|frame| frame != moment.history.call().frame) {
            return None;
        }
        let has_value = matches!(self.follower.read(moment)?, State::Value | State::Partial);
        if !has_value || self.value.as_ref() == Some(&self.follower.text) {
            return None;
        }
        self.value.replace(self.follower.text.clone())
    }
}
