//! The commands that move through the run, and what is shown on arrival.

use super::{Next, Prompt, refuse, say};
use crate::error::Error;
use crate::eval::format::Style;
use crate::eval::stack::StackFrame;
use crate::machine::Machine;
use crate::program::types::Shape;
use crate::render::text;
use crate::replay::moment::{Live, Moment};
use crate::replay::{Goal, Motion, Reason};
use crate::run::Call;
use crate::x86::Reg;

impl<'a> Prompt<'_, 'a> {
    pub(super) fn moment<'m>(&'m self, live: Live<'m>) -> Moment<'m, 'a> {
        Moment { history: &self.replay.history, live }
    }

    pub(super) fn start(&mut self, rest: &str) -> Result<Next, Error> {
        let Some(mut words) = shlex::split(rest) else { return refuse("a quotation mark is not closed") };
        if !words.is_empty() {
            let from = words.iter().position(|word| word.starts_with('<')).unwrap_or(words.len());
            let redirection = words.split_off(from).concat();
            self.program_input = redirection.strip_prefix('<').map(Into::into);
            self.arguments = words.into_iter().map(Into::into).collect();
        }
        self.world = None;
        self.is_judged = false;
        Ok(Next::Start(Goal::Continue))
    }

    /// `until` stops at a place only in the selected frame, and `advance` in any. Both stop when that frame returns.
    pub(super) fn advance(&mut self, place: &str, is_in_own_frame: bool, live: Live<'_>) -> Result<Next, Error> {
        self.repeats = 0;
        if place.is_empty() {
            return self.move_towards(Goal::LaterLine, true, live);
        }
        self.replay.destinations = self.points(place, live)?;
        self.move_towards(Goal::Destination { is_in_own_frame }, true, live)
    }

    pub(super) fn go_to(&mut self, step: u64, live: Live<'_>) -> Result<Next, Error> {
        let history = &self.replay.history;
        self.repeats = 0;
        if step < history.first {
            refuse(format!("the record starts at step {}", history.first))
        } else if self.replay.point.is_none() {
            Ok(Next::Start(Goal::Step(step)))
        } else if step == history.now {
            self.replay.point = Some(history.spot().point);
            self.arrive(Reason::Arrived, live)
        } else {
            self.move_towards(Goal::Step(step), step > history.now, live)
        }
    }

    pub(super) fn move_towards(&mut self, goal: Goal, is_forward: bool, live: Live<'_>) -> Result<Next, Error> {
        self.travel(goal, is_forward, live)?.map_or(Ok(Next::Resume), |reason| self.arrive(reason, live))
    }

    fn travel(&mut self, goal: Goal, is_forward: bool, live: Live<'_>) -> Result<Option<Reason>, Error> {
        if !matches!(goal, Goal::Out | Goal::Line { is_over_calls: true } | Goal::LaterLine | Goal::Destination { .. })
        {
            self.depth = 0;
        }
        let (level, inner) = (self.level(live)?, self.replay.history.call());
        if goal == Goal::Out && is_forward && level.point.scope.routine().name == "main" {
            return refuse("`finish` is not meaningful in the outermost frame; `continue` runs to the end");
        }
        let call = self.frame_of(&level, live).filter(|frame| self.depth > 0 && *frame != inner.frame);
        let call = call.map_or(inner, |frame| Call { frame, serial: 0, ..inner });
        self.depth = 0;
        self.departure = self.replay.history.now;
        let motion = Motion { goal, is_forward, from: Some(level.point), call };
        Ok(self.replay.travel(motion, live, &self.interrupts.cancels))
    }

    pub(super) fn frame_of(&self, level: &StackFrame<'a>, live: Live<'_>) -> Option<u64> {
        self.moment(live).read(level, |frame| frame.cfa().ok())
    }

    pub(super) fn report_dropped_steps(&mut self) -> Result<Next, Error> {
        let (first, budget) = (self.replay.history.first, self.history_budget >> 20);
        if std::mem::replace(&mut self.told_first, first) == first {
            return Ok(Next::Ask);
        }
        say(format!("The steps before {first} were dropped, to keep the record within {budget} MB (--history)."))
    }

    pub(super) fn arrive(&mut self, mut reason: Reason, live: Live<'_>) -> Result<Next, Error> {
        let Motion { goal, is_forward, .. } = self.replay.motion;
        while self.repeats > 0
            && (matches!(reason, Reason::Arrived)
                || (goal == Goal::Continue && matches!(reason, Reason::Breakpoint(_) | Reason::Watch(..))))
        {
            self.repeats -= 1;
            let Some(next) = self.travel(goal, is_forward, live)? else { return Ok(Next::Resume) };
            reason = next;
        }
        self.report_dropped_steps()?;
        let has_finished = matches!((&reason, goal), (Reason::Arrived, Goal::Out)) && is_forward;
        match reason {
            Reason::Arrived => Ok(Next::Ask),
            Reason::Breakpoint(number) => say(format!("Breakpoint {number}")),
            Reason::Watch(number, earlier, later) => {
                let watch = self.replay.watches.iter().find(|watch| watch.number == number);
                let name = watch.map_or("", |watch| &watch.follower.expr.text);
                say(format!("Watch {number}: {name} changes from {earlier} to {later}"))
            }
            Reason::Finding(index) => {
                anstream::println!(
                    "{}",
                    text::diagnostic(&self.replay.findings[index], &annotate_snippets::Renderer::styled())
                );
                Ok(Next::Ask)
            }
            Reason::Interrupted => say("\nInterrupted"),
            Reason::EndOfRecord => {
                say(format!("This is the {} of the record.", if is_forward { "end" } else { "start" }))
            }
        }?;
        self.depth = 0;
        self.select(0, live)?;
        if has_finished {
            self.show_returned(live)?;
        }
        self.add_display("", live)
    }

    /// Shows what the frame that `finish` has left returned. That is read at its return, since the caller may be a
    /// library's, or just after a jump to a library has returned for it.
    fn show_returned(&mut self, live: Live<'_>) -> Result<Next, Error> {
        let Motion { from: Some(from), call, .. } = self.replay.motion else { return Ok(Next::Ask) };
        let function = from.function();
        let ty = function.return_type().filter(|ty| !matches!(ty.shape(), Shape::Void) && ty.size != Some(0));
        let (Some(ty), None) = (ty, from.frames().nth(1)) else { return Ok(Next::Ask) };
        let arrival = self.replay.history.now;
        let is_back_in_caller = self.replay.history.word(Reg::RSP) == Some(call.frame);
        let first_argument = self.replay.history.first_argument_of(call, function, self.departure);
        if !is_back_in_caller {
            self.replay.history.seek(self.departure);
            while self.replay.history.now < arrival && !self.replay.history.is_at_return_of(call) {
                self.replay.history.shift(true);
            }
        }
        let (moment, is_found) = (self.moment(live), is_back_in_caller || self.replay.history.now < arrival);
        let level = moment.innermost(self.replay.history.spot().point);
        let language = from.scope.routine().language;
        let read = || {
            moment
                .read(&level, |frame| Some(self.copy_of(frame, ty, Ok(frame.returned(ty, language, first_argument)?))))
        };
        let shown =
            if is_found { read() } else { None }.map(|value| (moment.text(&level, &value, Style::Human), value));
        self.replay.history.seek(arrival);
        let Some((text, value)) = shown else {
            return say(format!("The value that it returned, of type {ty}, is not known."));
        };
        let warning = if function.is_marked_uncallable() { ", if the optimizer has kept the result" } else { "" };
        let number = self.keep(value);
        say(format!("Value returned is ${number} = {text}{warning}"))
    }
}
