//! Judging where the debug info says that the program is: the line, the frames of the backtrace, and the scopes.

use std::cell::Cell;

use iced_x86::FlowControl;

use super::Judge;
use super::calls::Source;
use super::doubts::Premises;
use super::plan::CopyId;
use crate::diff::identity::{key_of, variable_key};
use crate::diff::record::{Caller, EdgeKey, Interval, LineId};
use crate::program::stops::Point;
use crate::report::rules::WRONG_SCOPE;
use crate::report::{Finding, Level, Place, Rule};
use crate::run::{Site, Step};

pub const WRONG_LINE: Rule = Rule {
    name: "wrong-line",
    level: Level::Warning,
    summary: "A breakpoint is hit on a line that did not run",
    explanation: "\
        The target has a stop on a line that the reference never runs in that call, so a breakpoint there is hit when it \
        should not be. Optimizers do this when they hoist an instruction or merge two. It is a warning, since most \
        optimized programs have some.",
};

pub const WRONG_FRAME: Rule = Rule {
    name: "wrong-frame",
    level: Level::Warning,
    summary: "A backtrace shows a call that was not made",
    explanation: "\
        A backtrace shows a function, inlined or not, or the line of a call, that the reference does not have at that \
        moment. Merged calls and merged functions cause it. A frame that a tail call has removed is no finding.",
};

pub const WRONG_RETURN_VALUE: Rule = Rule {
    name: "wrong-return-value",
    level: Level::Warning,
    summary: "A function does not return what its debug info says",
    explanation: "\
        A debugger's `finish` would show a value that the function does not have in the reference. The compiler has \
        dropped a result that no caller needs, and has not marked the function with `DW_CC_nocall`.",
};

/// One frame at a stop or at a call.
pub struct FrameAt<'a> {
    point: Point<'a>,
    copy: CopyId,
    /// For the innermost frame of a stop, its line, if the reference has a statement there.
    line: Option<LineId>,
    /// Whether both ends of its inlined call are the project's own, and are in both builds.
    has_known_call: bool,
}

#[derive(Default)]
pub struct Places<'a> {
    /// Outer frames come before those that are inlined into them.
    frames: Vec<FrameAt<'a>>,
    /// The last call in which they were judged, and whether they could be.
    settled: Cell<(u64, bool)>,
}

impl Places<'_> {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }
}

fn is_own(point: Point<'_>) -> bool {
    point.scope.routine().declared_at.is_some_and(|at| at.file.is_of_project(point.function().unit()))
}

impl<'a> Judge<'_, 'a> {
    pub(super) fn plan_places(&mut self, site: &Site<'a>, is_call: bool) -> Places<'a> {
        let mut places = Places::default();
        let has_own_lines = self.traits.is_same_compiler && (site.code.function.is_optimized() || !site.is_in_prologue);
        let stops = site.stops.iter().map(|&stop| (stop, true));
        for (innermost, is_stop) in stops.chain(is_call.then_some((site.point, false))) {
            let frames: Vec<Point<'a>> = innermost.frames().collect();
            for (depth, &point) in frames.iter().enumerate().rev() {
                let copy = self.planner.copy_of(point.scope);
                let (key, routine) = (self.planner.copies[copy].key, self.planner.copies[copy].routine);
                let number = point.line.map_or(0, |at| at.line);
                // The line of an inlined call has no statement of its own, so any stop within the call counts.
                if is_stop && (depth > 0 || self.has_breakpoint(innermost)) {
                    self.stopped_lines.insert(Caller { routine: key, line: number });
                }
                let routine = routine
                    .filter(|id| self.record.repeats_paths(*id))
                    .map(|id| &self.record.routines[id])
                    .filter(|routine| routine.statement_lines.contains(&number))
                    .filter(|routine| !routine.lines_without_code.contains(&number));
                let line = if is_stop && depth == 0 && has_own_lines && is_own(point) {
                    routine.and_then(|routine| routine.line_ids.get(&number).copied())
                } else {
                    None
                };
                let has_known_call = frames.get(depth + 1).is_some_and(|&outer| {
                    outer.line.is_some_and(|at| at.line != 0)
                        && is_own(outer)
                        && is_own(point)
                        && self.traits.routines.contains(&key)
                });
                let is_new =
                    !places.frames.iter().any(|known| known.copy == copy && (line.is_none() || known.line == line));
                if (line.is_some() || has_known_call)
                    && is_new
                    && self.inputs.region.frames_at(innermost).next().is_some()
                {
                    places.frames.push(FrameAt { point, copy, line, has_known_call });
                }
            }
        }
        places
    }

    /// Whether `break FILE:LINE` picks this stop among those of its line.
    fn has_breakpoint(&mut self, stop: Point<'a>) -> bool {
        let (Some(at), program) = (stop.line, stop.function().unit().program) else { return false };
        let statements = self.statements.entry((&program.path, &at.file.path));
        let breakpoints = statements.or_insert_with(|| program.statements_of(&at.file.path)).breakpoints(at.line);
        stop.address < stop.function().prologue_end() || breakpoints.iter().any(|point| point.address == stop.address)
    }

    #[inline(always)]
    pub(super) fn judge_places(&mut self, step: &Step<'_, 'a>, places: &Places<'a>) {
        if places.is_empty() {
            return;
        }
        if places.settled.get().0 != step.call.serial {
            places.settled.set((step.call.serial, self.judge_frames(step, &places.frames)));
        }
        self.judged_stops += u64::from(places.settled.get().1);
    }

    /// Tells whether any could be judged.
    #[inline(never)]
    fn judge_frames(&mut self, step: &Step<'_, 'a>, frames: &[FrameAt<'a>]) -> bool {
        let mut is_judged = false;
        for frame in frames {
            let Some(call) = self.thread.stack.last() else { return false };
            let copy = &self.planner.copies[frame.copy];
            // If the frame that makes a call cannot be trusted, neither can the call's absence.
            let Ok((_, matched)) = self.source_of(copy.inlined_at.map_or(frame.copy, |(outer, _)| outer), call) else {
                continue;
            };
            let (interval, premises) = (matched.interval, Premises { edge: matched.edge, ..Premises::default() });
            let edge = match self.source_of(frame.copy, call) {
                Ok((Source::Edge(edge), _)) => Some(&self.record.edges[edge]),
                Ok((Source::AnyEdge, _)) | Err(crate::report::Unchecked::NoSuchCall) => None,
                Err(_) => continue,
            };
            if matched.edge.is_none() || edge.is_some_and(|edge| interval.end >= edge.kept_until) {
                continue;
            }
            is_judged = true;
            let is_made = edge.is_some_and(|edge| edge.call_count == 0 || edge.has_call_within(interval));
            if !is_made && let Some((_, caller)) = copy.inlined_at {
                if frame.has_known_call
                    && (self.traits.is_same_compiler || !self.edges_between.contains_key(&(caller.routine, copy.key)))
                {
                    self.suspect_frame(step, frame.point, frame.point.frames().nth(1), premises);
                }
            } else if let (Some(edge), Some(line)) = (edge, frame.line)
                && !edge.runs_within(line, interval)
                && !self.may_have_run_within(edge.routine, line, interval)
            {
                let sources = self.inputs.sources;
                self.doubts.suspect(WRONG_LINE, key_of((edge.key.callee, line)), step, premises, || {
                    let message =
                        "a breakpoint on this line is hit, and the reference never runs it in this call".into();
                    Finding::new(WRONG_LINE, message, Place::in_run(step, frame.point, sources))
                });
            }
        }
        is_judged
    }

    /// A recursion that has become a loop runs the lines of the calls within.
    fn may_have_run_within(&self, routine: crate::diff::record::RoutineId, line: LineId, interval: Interval) -> bool {
        self.record.routines[routine].is_recursive
            && self.record.edges_of(routine).any(|edge| edge.distrust.is_some() || edge.runs_within(line, interval))
    }

    fn suspect_frame(&mut self, step: &Step<'_, 'a>, callee: Point<'a>, caller: Option<Point<'a>>, premises: Premises) {
        let (Some(caller), sources) = (caller, self.inputs.sources) else { return };
        let (name, outer) = (&callee.scope.routine().name, &caller.scope.routine().name);
        let line = caller.line.map_or(0, |at| at.line);
        self.doubts.suspect(WRONG_FRAME, key_of((callee.scope.routine().origin.id(), outer, line)), step, premises, || {
            let message = format!("the backtrace shows a call of {name} from line {line} of {outer}, which the reference does not make here");
            Finding::new(WRONG_FRAME, message, Place::in_run(step, callee, sources))
        });
    }

    /// Judges the frame of a call that has just begun, whose caller is matched.
    pub(super) fn judge_call(
        &mut self,
        step: &Step<'_, 'a>,
        key: EdgeKey,
        caller: Point<'a>,
        outer: Interval,
        premises: Premises,
    ) {
        let callee = step.site.point.outermost();
        // No debugger rebuilds the frame that a conditional jump has left.
        let branch = caller.function().unit().program.instruction_at(caller.address).flow_control();
        if key.caller.line == 0 || key.caller.routine == key.callee || branch == FlowControl::ConditionalBranch {
            return;
        }
        self.judged_stops += 1;
        let edge = self.record.edge_ids.get(&key).map(|&edge| &self.record.edges[edge]);
        let is_made = edge.is_some_and(|edge| {
            edge.call_count == 0
                || edge.distrust.is_some()
                || outer.end >= edge.kept_until
                || edge.has_call_within(outer)
        });
        let is_sure =
            self.traits.is_same_compiler || !self.edges_between.contains_key(&(key.caller.routine, key.callee));
        if !is_made && is_sure && is_own(callee) && is_own(caller) && self.traits.routines.contains(&key.callee) {
            self.suspect_frame(step, callee, Some(caller), premises);
        }
    }

    /// Judges which variables are visible at a site's stops. That is the same at every hit.
    #[cold]
    pub(super) fn judge_scopes(&mut self, step: &Step<'_, 'a>) {
        for &stop in &step.site.stops {
            let copy = self.planner.copy_of(stop.scope);
            let (key, routine) = (self.planner.copies[copy].key, self.planner.copies[copy].routine);
            let Some((routine, line)) = routine.map(|id| &self.record.routines[id]).zip(stop.line) else { continue };
            let Some(visible) = routine.visible.get(&line.line) else { continue };
            if !self.traits.is_same_compiler || self.inputs.region.frames_at(stop).next().is_none() || !is_own(stop) {
                continue;
            }
            for variable in stop.locals().filter(|variable| variable.location().at(stop.address, stop.view).is_some()) {
                let own = variable_key(key, variable);
                if visible.iter().any(|(other, _)| *other == own)
                    || !routine.visible.values().flatten().any(|(other, _)| *other == own)
                {
                    continue;
                }
                let (name, sources) = (&variable.name, self.inputs.sources);
                let hides = visible.iter().any(|(_, other)| *other == key_of(name));
                self.doubts.suspect(WRONG_SCOPE, key_of((own, hides)), step, Premises::default(), || {
                    let what = if hides { "and hides the one that the source has here" } else { "outside its scope" };
                    let place = Place::in_run(step, stop, sources).of_variable(name);
                    let message = format!(
                        "the `{name}` of line {} is visible {what}",
                        variable.declared_at.map_or(0, |at| at.line)
                    );
                    Finding {
                        level: if hides { Level::Warning } else { Level::Note },
                        ..Finding::new(WRONG_SCOPE, message, place)
                    }
                });
            }
        }
    }
}
