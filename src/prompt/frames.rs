//! The backtrace, and the commands that go by frames and threads.

use super::commands::count;
use super::{Next, Prompt, refuse, say};
use crate::error::Error;
use crate::eval::stack::{LibraryFrame, StackFrame};
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::render::stop;
use crate::replay::moment::Live;

/// One line of a backtrace. Only a frame with debug info can be selected.
pub(super) enum Row<'a> {
    Frame(StackFrame<'a>),
    Library(LibraryFrame<'a>),
    /// A function that has left by a jump, and whose frame is gone.
    TailCall(Point<'a>),
}

pub(super) fn place_of(point: Point<'_>) -> String {
    point.line.map_or_default(|line| format!(" at {line}"))
}

impl<'a> Prompt<'_, 'a> {
    /// The innermost comes first. Frames are numbered by their places here.
    pub(super) fn rows<'m>(&'m self, live: Live<'m>) -> Result<impl Iterator<Item = Row<'a>> + 'm, Error> {
        let Some(point) = self.replay.point else { return refuse("the program has not been run; `run` starts it") };
        let moment = self.moment(live);
        Ok(moment.levels(point).flat_map(move |level| {
            let mut rows: Vec<Row<'a>> = level.through.iter().cloned().map(Row::Library).collect();
            let is_inlined = level.point.frames().nth(1).is_some();
            let tail_calls = if is_inlined { Vec::new() } else { moment.read(&level, |frame| frame.tail_calls()) };
            rows.push(Row::Frame(level));
            rows.extend(tail_calls.into_iter().flat_map(Point::frames).map(Row::TailCall));
            rows
        }))
    }

    /// The selected frame.
    pub(super) fn level(&self, live: Live<'_>) -> Result<StackFrame<'a>, Error> {
        match self.rows(live)?.nth(self.depth) {
            Some(Row::Frame(level)) => Ok(level),
            _ => refuse("there is no such frame"),
        }
    }

    pub(super) fn backtrace(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (options, numbers): (Vec<&str>, Vec<&str>) =
            rest.split_whitespace().partition(|word| word.ends_with("full"));
        let limit = numbers.concat();
        // A negative number asks for the outermost frames.
        let (skipped, shown) = match limit.strip_prefix('-') {
            Some(digits) => (self.rows(live)?.count().saturating_sub(count(digits, 0)? as usize), usize::MAX),
            None => (0, count(&limit, u64::MAX)? as usize),
        };
        for (depth, row) in self.rows(live)?.enumerate().skip(skipped).take(shown) {
            say(format!("#{depth:<3}{}", self.describe(&row, live)))?;
            if let (Row::Frame(level), false) = (&row, options.is_empty()) {
                for local in self.locals(level, live, |variable| !variable.is_parameter) {
                    say(format!("        {} = {}", local.name, local.value))?;
                }
            }
        }
        Ok(Next::Ask)
    }

    fn describe(&self, row: &Row<'a>, live: Live<'_>) -> String {
        match row {
            Row::Frame(level) => {
                let parameters = self.locals(level, live, |variable: &Variable<'a>| variable.is_parameter);
                let parameters = parameters.iter().map(|local| format!("{}={}", local.name, stop::brief(&local.value)));
                let name = &level.point.scope.routine().name;
                format!("{name} ({}){}", parameters.collect::<Vec<_>>().join(", "), place_of(level.point))
            }
            Row::TailCall(point) => format!("{} (...){} [tail call]", point.scope.routine().name, place_of(*point)),
            Row::Library(LibraryFrame { program, address }) => {
                if program.call_frames().row_at(*address).is_some_and(|row| row.is_signal_frame) {
                    return "<signal handler called>".into();
                }
                let name = program.symbol_around(*address).unwrap_or("??".into());
                format!("{name} () from {}", program.path.display())
            }
        }
    }

    /// Selects the frame of a number. If that has no debug info, the next in the direction of the move stands for it.
    pub(super) fn select(&mut self, wanted: usize, live: Live<'_>) -> Result<Next, Error> {
        let mut chosen = None;
        for (depth, row) in self.rows(live)?.enumerate() {
            if depth > wanted && (wanted < self.depth || chosen.as_ref().is_some_and(|(found, _)| *found >= wanted)) {
                break;
            } else if let Row::Frame(level) = row {
                chosen = Some((depth, level));
            }
        }
        let Some((depth, level)) = chosen else { return Ok(Next::Ask) };
        if depth < wanted && wanted > self.depth {
            say("This is the outermost frame that the debug info reaches.")?;
        } else if depth != wanted {
            say(format!("Frame {wanted} is a tail call or has no debug info, so frame {depth} is selected."))?;
        }
        self.depth = depth;
        self.listed_until = None;
        let (locals, history) = (self.locals(&level, live, |_| true), &self.replay.history);
        let has_changed =
            |local: &stop::Local| self.shown.iter().any(|(key, text)| *key == local.key && *text != local.value);
        let shown = stop::StopDisplay {
            point: level.point,
            depth,
            step: history.now,
            call: history.call(),
            sources: self.sources,
        };
        shown.write(&mut anstream::stdout(), &locals, has_changed)?;
        self.shown = locals.into_iter().map(|local| (local.key, local.value)).collect();
        Ok(Next::Ask)
    }

    pub(super) fn describe_frame(&self, live: Live<'_>) -> Result<Vec<String>, Error> {
        let level = self.level(live)?;
        let mut lines = vec![format!("#{:<3}{}", self.depth, self.describe(&Row::Frame(level.clone()), live))];
        if level.point.frames().nth(1).is_some() {
            lines.push(format!("  It is inlined into {}, whose frame this is.", level.point.function().name()));
        }
        self.moment(live).read(&level, |frame| {
            let return_address = frame.unwound().and_then(|caller| caller.return_address());
            let facts = [
                ("frame address", frame.cfa()),
                ("frame base", frame.frame_base()),
                ("return address", return_address),
            ];
            for (label, address) in facts {
                lines.push(format!(
                    "  {label}: {}",
                    address.map_or_else(|failure| failure.to_string(), |at| format!("{at:#x}"))
                ));
            }
        });
        if let Some(caller) = self.rows(live)?.nth(self.depth + 1) {
            lines.push(format!("  called by: {}", self.describe(&caller, live)));
        }
        Ok(lines)
    }

    pub(super) fn describe_threads(&self, live: Live<'_>) -> Result<Vec<String>, Error> {
        let (here, history) = (self.level(live)?.point, &self.replay.history);
        let mut lines = Vec::new();
        for (thread, (step, spot)) in history.last_steps() {
            let (marker, point, when) = if thread == history.call().thread {
                ('*', here, String::new())
            } else {
                (' ', history.spots[spot].point, format!(", last seen at step {step}"))
            };
            lines.push(format!("{marker} {thread:<3} {}{}{when}", point.scope.routine().name, place_of(point)));
        }
        Ok(lines)
    }

    /// Only one thread's registers are recorded at each step, so this goes to the last step that a thread has taken.
    pub(super) fn go_to_thread(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let wanted = count(rest, self.replay.history.call().thread.into())?;
        match self.replay.history.last_steps().into_iter().find(|(thread, _)| u64::from(*thread) == wanted) {
            Some((thread, _)) if thread == self.replay.history.call().thread => self.select(self.depth, live),
            Some((_, (step, _))) => self.go_to(step, live),
            None => refuse(format!("no thread of the number {wanted} has been in code with debug info")),
        }
    }
}
