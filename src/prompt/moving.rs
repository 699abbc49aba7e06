//! The commands that move through the run, and what is shown on arrival.

use super::commands::count;
use super::{Next, Prompt, refuse, say};
use crate::error::Error;
use crate::eval::stack::StackFrame;
use crate::render::{stop, text};
use crate::replay::moment::{Live, Moment};
use crate::replay::{Goal, Motion, Reason};
use crate::run::Call;

impl<'a> Prompt<'_, 'a> {
    pub(super) fn moment<'m>(&'m self, live: Live<'m>) -> Moment<'m, 'a> {
        Moment { history: &self.replay.history, live }
    }

    pub(super) fn levels<'m>(&'m self, live: Live<'m>) -> Result<impl Iterator<Item = StackFrame<'a>> + 'm, Error> {
        self.replay.point.map_or_else(
            || refuse("the program has not been run; `run` starts it"),
            |point| Ok(self.moment(live).levels(point)),
        )
    }

    /// The selected frame.
    pub(super) fn level(&self, live: Live<'_>) -> Result<StackFrame<'a>, Error> {
        self.levels(live)?.nth(self.depth).map_or_else(|| refuse("there is no such frame"), Ok)
    }

    pub(super) fn start(&mut self, rest: &str) -> Result<Next, Error> {
        let Some(mut words) = shlex::split(rest) else { return refuse("a quotation mark is not closed") };
        if !words.is_empty() {
            let from = words.iter().position(|word| word.starts_with('<')).unwrap_or(words.len());
            let redirection = words.split_off(from).concat();
            self.program_input = redirection.strip_prefix('<').map(Into::into);
            self.arguments = words.into_iter().map(Into::into).collect();
            self.is_judged = false;
        }
        Ok(Next::Start(Goal::Continue))
    }

    pub(super) fn go_to(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (step, history) = (count(rest, 0)?, &self.replay.history);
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
        if !matches!(goal, Goal::Out | Goal::Line { is_over_calls: true }) {
            self.depth = 0;
        }
        let (level, inner) = (self.level(live)?, self.replay.history.call());
        let call = self.frame_of(&level, live).filter(|frame| self.depth > 0 && *frame != inner.frame);
        let call = call.map_or(inner, |frame| Call { frame, serial: 0, ..inner });
        self.depth = 0;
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
        self.select(0, live)?;
        self.add_display("", live)
    }

    pub(super) fn select(&mut self, depth: usize, live: Live<'_>) -> Result<Next, Error> {
        let Some((found, level)) = self.levels(live)?.enumerate().take(depth.saturating_add(1)).last() else {
            return Ok(Next::Ask);
        };
        if found < depth {
            say("This is the outermost frame that the debug info reaches.")?;
        }
        self.depth = found;
        self.listed_until = None;
        let (locals, history) = (self.locals(&level, live, |_| true), &self.replay.history);
        let has_changed =
            |local: &stop::Local| self.shown.iter().any(|(key, text)| *key == local.key && *text != local.value);
        let shown = stop::StopDisplay {
            point: level.point,
            depth: found,
            step: history.now,
            call: history.call(),
            sources: self.sources,
        };
        shown.write(&mut anstream::stdout(), &locals, has_changed)?;
        self.shown = locals.into_iter().map(|local| (local.key, local.value)).collect();
        Ok(Next::Ask)
    }
}
