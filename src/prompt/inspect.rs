//! The commands that look at the current step.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use super::values::register;
use super::{Next, Prompt, refuse, say};
use crate::checks::evidence::evidence;
use crate::error::Error;
use crate::eval::format::Style;
use crate::eval::readable::readable;
use crate::eval::stack::StackFrame;
use crate::expr::bind::Bound;
use crate::program::variable::Variable;
use crate::render::text::narration_lines;
use crate::render::{counted, stop};
use crate::replay::follower::Follower;
use crate::replay::moment::Live;

const LISTED_LINES: u32 = 10;
const MAX_LISTED_VALUES: usize = 200;

impl<'a> Prompt<'_, 'a> {
    pub(super) fn locals(
        &self,
        level: &StackFrame<'a>,
        live: Live<'_>,
        is_wanted: fn(&Variable<'a>) -> bool,
    ) -> Vec<stop::Local> {
        let (moment, point) = (self.moment(live), level.point);
        let local = |variable: &'a Variable<'a>| stop::Local {
            key: std::ptr::from_ref(variable).addr(),
            name: variable.name.to_string(),
            value: moment.text(level, &Bound::variable(variable).without_reference(), Style::Human),
            location: variable.location().at(point.address, point.view).map(readable),
        };
        let mut all: Vec<_> =
            point.locals().filter(|variable| is_wanted(variable) && variable.is_from_source()).map(local).collect();
        all.reverse();
        all
    }

    pub(super) fn info(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (topic, names) = rest.split_once(' ').unwrap_or((rest, ""));
        let (is, names) = (|name: &str| name.starts_with(topic), names.trim());
        let locals = |is_wanted| {
            let locals = self.locals(&self.level(live)?, live, is_wanted);
            Ok::<_, Error>(locals.iter().map(|local| format!("{} = {}", local.name, local.value)).collect())
        };
        let lines: Vec<String> = match topic {
            _ if is("breakpoints") || is("watchpoints") => self.describe_points(),
            _ if is("locals") => locals(|local| !local.is_parameter)?,
            _ if is("args") => locals(|local| local.is_parameter)?,
            _ if is("registers") => self.describe_registers(names, live)?,
            _ if is("frame") => self.describe_frame(live)?,
            _ if is("threads") => self.describe_threads(live)?,
            _ if is("line") => self.describe_line(names, live)?,
            _ if is("scope") => self.describe_scope(names, live)?,
            _ if is("address") && !names.is_empty() => self.describe_address(names, live)?,
            _ => {
                return refuse(
                    "`info` takes locals, args, registers, breakpoints, frame, threads, line [PLACE], scope [PLACE] or address NAME",
                );
            }
        };
        say(if lines.is_empty() { "There are none.".into() } else { lines.join("\n") })
    }

    fn describe_registers(&self, names: &str, live: Live<'_>) -> Result<Vec<String>, Error> {
        let (level, all) =
            (self.level(live)?, "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip rflags");
        let line =
            |name: &str| match self.moment(live).read(&level, |frame| register(frame, name.trim_start_matches('$'))) {
                Ok(value) => Ok(format!("{name:<8}{:<20}{}", format!("{value:#x}"), value as i64)),
                Err(_) if names.is_empty() => Ok(format!("{name:<8}<not saved>")),
                Err(error) => Err(error),
            };
        (if names.is_empty() { all } else { names }).split_whitespace().map(line).collect()
    }

    pub(super) fn list(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let here = self.level(live).ok().map(|level| level.point);
        let point = match here {
            Some(_) if rest.is_empty() => here,
            _ => self.points(if rest.is_empty() { "main" } else { rest }, live)?.first().copied(),
        };
        let Some((point, at)) = point.and_then(|point| Some((point, point.line?))) else {
            return refuse("that has no line");
        };
        let Some(source) = self.sources.get(at.file, point.function().unit().program) else {
            return refuse(format!("{} was not found (see --source-map)", at.file.name));
        };
        let first = match self.listed_until {
            Some(next) if rest.is_empty() => next,
            _ => at.line.saturating_sub(LISTED_LINES / 2).max(1),
        };
        self.listed_until = Some(first + LISTED_LINES);
        let current = here.and_then(|point| point.line).filter(|own| own.same_file(at)).map(|own| own.line);
        let marker = |line| if current == Some(line) { "=>" } else { "  " };
        for line in first..first + LISTED_LINES {
            let Some(text) = source.line(line) else { break };
            say(format!("{} {line:<5} {text}", marker(line)))?;
        }
        Ok(Next::Ask)
    }

    pub(super) fn disassemble(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let points = if rest.is_empty() { vec![self.level(live)?.point] } else { self.points(rest, live)? };
        let Some(function) = points.first().map(|point| point.function()) else { return refuse("that has no code") };
        let here =
            self.level(live).ok().map(|level| level.point).filter(|point| std::ptr::eq(point.function(), function));
        say(stop::instructions(function, here.map(|point| point.address), usize::MAX).join("\n"))
    }

    pub(super) fn explain(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (level, (_, bound)) = (self.level(live)?, self.bind(rest, live)?);
        let mut lines = vec![self.value_line(rest, live)?];
        for (variable, location) in bound.variables() {
            self.moment(live).read(&level, |frame| match frame.select(location) {
                Err(absence) => lines.push(format!("  `{}` is optimized out: {absence}", variable.name)),
                Ok(expression) => {
                    let entry = location.entries.iter().find(|entry| std::ptr::eq(&entry.expression, expression));
                    let range = match entry {
                        Some(entry) if location.is_list => format!("in {}", entry.range),
                        _ => "everywhere".into(),
                    };
                    lines.push(format!("  `{}` is {} {range}", variable.name, readable(expression)));
                    let evidence = evidence(frame, &Bound::variable(variable), &[]);
                    let callers = expression.entry_registers().filter_map(|reg| frame.describe_passing(reg));
                    let details = narration_lines(&evidence.narration).into_iter().chain(evidence.notes).chain(callers);
                    lines.extend(details.map(|line| format!("    {line}")));
                }
            });
        }
        say(lines.join("\n"))
    }

    pub(super) fn list_values(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (level, (expr, bound)) = (self.level(live)?, self.bind(rest, live)?);
        let mut follower = Follower::new(expr, level.point, &bound);
        let now = self.replay.history.now;
        let mut values = VecDeque::<(u64, crate::replay::history::SpotId, crate::run::Call, String)>::new();
        let mut left_out = 0_u64;
        self.replay.history.seek(self.replay.history.first);
        loop {
            let history = &self.replay.history;
            let call = if follower.is_local { history.call() } else { Default::default() };
            if follower.read(self.moment(live)).is_some()
                && values.back().is_none_or(|(_, _, own, text)| *own != call || *text != follower.text)
            {
                values.push_back((history.now, history.spot_id(), call, follower.text.clone()));
                if values.len() > MAX_LISTED_VALUES {
                    values.pop_front();
                    left_out += 1;
                }
            }
            if history.now == now || self.interrupts.cancels.load(Ordering::Relaxed) {
                break;
            }
            self.replay.history.shift(true);
        }
        self.replay.history.seek(now);
        if self.interrupts.cancels.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        if left_out > 0 {
            say(format!("  ({} left out; `goto` an earlier step to see them)", counted(left_out, "earlier value")))?;
        }
        for (step, spot, call, text) in values {
            let line = self.replay.history.spots[spot].point.line.map_or_default(|line| line.to_string());
            let call = call.number.map_or_default(|number| format!("call {number}"));
            say(format!("  step {step:<8} {call:<9} {line:<16} {rest} = {text}"))?;
        }
        Ok(Next::Ask)
    }
}
