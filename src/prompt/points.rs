//! Breakpoints, watches and displays.

use std::path::{Path, PathBuf};

use super::commands::count;
use super::{Next, Prompt, refuse, say};
use crate::addr::FileAddr;
use crate::error::Error;
use crate::expr::Expr;
use crate::program::Program;
use crate::program::function::Scope;
use crate::program::stops::Point;
use crate::query::{self, Region};
use crate::render::counted;
use crate::replay::follower::Follower;
use crate::replay::moment::Live;
use crate::replay::{Breakpoint, Watch};

/// `place` is `FILE:LINE`, `*ADDRESS` or a function.
fn points_in<'a>(program: &'a Program<'a>, place: &str) -> Result<Vec<Point<'a>>, Error> {
    if let Some(digits) = place.strip_prefix('*') {
        let address = u64::from_str_radix(digits.trim().trim_start_matches("0x"), 16).ok().map(FileAddr);
        let function = address.and_then(|address| program.function_at(address));
        let found = function.zip(address).filter(|(function, address)| {
            function.instructions().iter().any(|instruction| instruction.ip() == address.0)
        });
        let point = found.map(|(function, address)| vec![function.point_at(address)]);
        return point.map_or_else(|| refuse(format!("no instruction with debug info is at {digits}")), Ok);
    }
    if let Some((file, line)) = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?))) {
        return Ok(program.breakpoints(Path::new(file), line).map_err(query::Error::from)?);
    }
    Region { function: Some(place.into()), line: None }.verify_function(&[program])?;
    Ok(program.routines_named(place).into_iter().filter_map(Scope::first_statement).collect())
}

/// The calls that a program makes of a function by its symbol, or of its fortified form.
fn calls_of<'a>(program: &'a Program<'a>, name: &str) -> Vec<Point<'a>> {
    let symbols = [name.to_string(), format!("__{name}_chk")];
    let mut points = Vec::new();
    if symbols.iter().any(|symbol| program.elf.mentions_symbol(symbol)) {
        for function in program.functions() {
            for instruction in function.instructions() {
                if program
                    .callee_symbol(&instruction)
                    .is_some_and(|callee| symbols.iter().any(|symbol| symbol == callee))
                {
                    points.push(function.point_at(FileAddr(instruction.ip())));
                }
            }
        }
    }
    points
}

impl<'a> Prompt<'_, 'a> {
    /// A line alone is in the current file, and no place at all is the current line. An address in the process becomes
    /// the one in its file.
    fn complete_place(&self, place: &str, live: Live<'_>) -> Result<String, Error> {
        if let Some(text) = place.strip_prefix('*')
            && let Ok(address) = self.address_of(text, live)
            && let Some(module) = self.replay.history.spot().modules.at(address)
        {
            return Ok(format!("*{}", module.bias.file(address)));
        }
        if !place.is_empty() && place.parse::<u32>().is_err() {
            return Ok(place.into());
        }
        let main = || self.programs[0].routines_named("main").first()?.routine().declared_at;
        let Some(here) = self.replay.point.and_then(|point| point.line).or_else(main) else {
            return refuse("name the file, as in main.c:12");
        };
        let file: &PathBuf = &here.file.path;
        Ok(format!("{}:{}", file.display(), if place.is_empty() { here.line.to_string() } else { place.into() }))
    }

    pub(super) fn points(&self, place: &str, live: Live<'_>) -> Result<Vec<Point<'a>>, Error> {
        let place = self.complete_place(place, live)?;
        let found = self.programs.iter().map(|program| points_in(program, &place));
        let join = |all: Result<Vec<_>, Error>, more: Result<Vec<_>, Error>| match (all, more) {
            (Ok(all), Ok(more)) => Ok([all, more].concat()),
            (all, more) => all.or_else(|error| more.map_err(|_| error)),
        };
        found.reduce(join).unwrap_or(Ok(Vec::new()))
    }

    pub(super) fn place_breakpoints_in(&mut self, library: &'a Program<'a>) {
        for breakpoint in self.replay.breakpoints.iter_mut().filter(|breakpoint| !breakpoint.place.starts_with('*')) {
            let points = points_in(library, &breakpoint.place).unwrap_or_default();
            if breakpoint.is_at_calls && !points.is_empty() {
                (breakpoint.points, breakpoint.is_at_calls) = (points, false);
            } else {
                breakpoint.points.extend(if breakpoint.is_at_calls {
                    calls_of(library, &breakpoint.place)
                } else {
                    points
                });
            }
        }
        self.replay.forget_traps();
    }

    pub(super) fn add_breakpoint(&mut self, rest: &str, is_temporary: bool, live: Live<'_>) -> Result<Next, Error> {
        let padded = format!(" {rest}");
        let (place, condition) =
            padded.split_once(" if ").map_or((rest, None), |(place, text)| (place.trim(), Some(text)));
        let condition = condition.map(Expr::parse).transpose()?;
        let place = self.complete_place(place, live)?;
        let found = self.points(&place, live);
        let calls: Vec<Point<'a>> = match found {
            Ok(_) => Vec::new(),
            Err(_) => self.programs.iter().flat_map(|program| calls_of(program, &place)).collect(),
        };
        let is_at_calls = !calls.is_empty();
        let points = match found {
            Err(_) if is_at_calls => Ok(calls),
            Err(error) if !place.starts_with('*') => say(format!("So far, {error}")).map(|_| Vec::new()),
            found => found,
        }?;
        self.number += 1;
        let breakpoint = Breakpoint {
            number: self.number,
            place,
            points,
            condition,
            is_temporary,
            is_enabled: true,
            ignored: 0.into(),
            is_at_calls,
        };
        let text = describe(&breakpoint);
        self.replay.breakpoints.push(breakpoint);
        say(text)
    }

    pub(super) fn add_watch(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (level, (expr, bound)) = (self.level(live)?, self.bind(rest, live)?);
        let follower = Follower::new(expr, level.point, &bound);
        let frame = if follower.is_local { self.frame_of(&level, live) } else { None };
        self.number += 1;
        self.replay.watches.push(Watch { number: self.number, follower, frame, value: None, is_enabled: true });
        say(format!("Watch {}: {rest}", self.number))
    }

    /// With no expression, shows those that are in scope.
    pub(super) fn add_display(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        if !rest.is_empty() {
            let text = self.value_line(rest, live)?;
            self.number += 1;
            self.displays.push((self.number, rest.into()));
            return say(format!("{}: {text}", self.number));
        }
        for (number, expr) in &self.displays {
            if let Ok(text) = self.value_line(expr, live) {
                say(format!("{number}: {text}"))?;
            }
        }
        Ok(Next::Ask)
    }

    /// Tells which of the `known` numbers a command names. With no number it names them all.
    fn named(text: &str, known: Vec<usize>, noun: &str) -> Result<Vec<usize>, Error> {
        let mut numbers = Vec::new();
        for word in text.split_whitespace() {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            let range = count(first, 0)? as usize..=count(last, 0)? as usize;
            if !known.iter().any(|number| range.contains(number)) {
                return refuse(format!("no {noun} has the number {word}"));
            }
            numbers.extend(known.iter().filter(|number| range.contains(number)));
        }
        Ok(if numbers.is_empty() { known } else { numbers })
    }

    fn point_numbers(&self) -> Vec<usize> {
        let breakpoints = self.replay.breakpoints.iter().map(|breakpoint| breakpoint.number);
        breakpoints.chain(self.replay.watches.iter().map(|watch| watch.number)).collect()
    }

    pub(super) fn undisplay(&mut self, rest: &str) -> Result<Next, Error> {
        let numbers = Self::named(rest, self.displays.iter().map(|(number, _)| *number).collect(), "display")?;
        self.displays.retain(|(number, _)| !numbers.contains(number));
        Ok(Next::Ask)
    }

    /// A display goes only if it is named.
    pub(super) fn delete(&mut self, rest: &str) -> Result<Next, Error> {
        let mut known = self.point_numbers();
        if !rest.is_empty() {
            known.extend(self.displays.iter().map(|(number, _)| *number));
        }
        let numbers = Self::named(rest, known, "breakpoint, watch or display")?;
        self.replay.breakpoints.retain(|breakpoint| !numbers.contains(&breakpoint.number));
        self.replay.watches.retain(|watch| !numbers.contains(&watch.number));
        self.displays.retain(|(number, _)| !numbers.contains(number));
        Ok(Next::Ask)
    }

    pub(super) fn enable(&mut self, rest: &str, is_enabled: bool) -> Result<Next, Error> {
        let numbers = Self::named(rest, self.point_numbers(), "breakpoint or watch")?;
        for breakpoint in self.replay.breakpoints.iter_mut().filter(|it| numbers.contains(&it.number)) {
            breakpoint.is_enabled = is_enabled;
        }
        for watch in self.replay.watches.iter_mut().filter(|it| numbers.contains(&it.number)) {
            watch.is_enabled = is_enabled;
        }
        Ok(Next::Ask)
    }

    /// The breakpoint whose number starts a text, and the rest of that.
    fn breakpoint<'t>(&mut self, text: &'t str) -> Result<(&mut Breakpoint<'a>, &'t str), Error> {
        let (number, rest) = text.split_once(' ').unwrap_or((text, ""));
        let number = count(number, 0)?;
        match self.replay.breakpoints.iter_mut().find(|breakpoint| breakpoint.number as u64 == number) {
            Some(breakpoint) => Ok((breakpoint, rest.trim())),
            None => refuse(format!("no breakpoint has the number {number}")),
        }
    }

    pub(super) fn set_condition(&mut self, rest: &str) -> Result<Next, Error> {
        let (breakpoint, text) = self.breakpoint(rest)?;
        breakpoint.condition = if text.is_empty() { None } else { Some(Expr::parse(text)?) };
        say(describe(breakpoint))
    }

    pub(super) fn ignore(&mut self, rest: &str) -> Result<Next, Error> {
        let (breakpoint, text) = self.breakpoint(rest)?;
        breakpoint.ignored.set(count(text, 0)?);
        say(describe(breakpoint))
    }

    pub(super) fn describe_points(&self) -> Vec<String> {
        let watch = |watch: &Watch<'a>| {
            format!("Watch {}: {}{}", watch.number, watch.follower.expr.text, state(watch.is_enabled))
        };
        self.replay.breakpoints.iter().map(describe).chain(self.replay.watches.iter().map(watch)).collect()
    }
}

fn state(is_enabled: bool) -> &'static str {
    if is_enabled { "" } else { "; disabled" }
}

fn describe(breakpoint: &Breakpoint<'_>) -> String {
    let Breakpoint { number, place, points, condition, .. } = breakpoint;
    let condition = condition.as_ref().map_or_default(|expr| format!(" if {}", expr.text));
    let Some(first) = points.first() else {
        return format!("Breakpoint {number} waits for a library that has {place}");
    };
    let others = (points.len() > 1).then(|| format!(", and {}", counted(points.len() - 1, "more place")));
    let line = first.line.map_or_default(|line| format!(": {line}"));
    let mut text = format!("Breakpoint {number} at {}{line}{}{condition}", first.address, others.unwrap_or_default());
    if breakpoint.is_at_calls {
        text += &format!("; {place} has no debug info, so it stops at each call of that");
    }
    if breakpoint.ignored.get() > 0 {
        text += &format!("; it passes over {}", counted(breakpoint.ignored.get(), "more hit"));
    }
    text + state(breakpoint.is_enabled)
}
