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

impl<'a> Prompt<'_, 'a> {
    /// A line alone is in the current file, and no place at all is the current line.
    fn complete_place(&self, place: &str) -> Result<String, Error> {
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

    pub(super) fn points(&self, place: &str) -> Result<Vec<Point<'a>>, Error> {
        let place = self.complete_place(place)?;
        let found = self.programs.iter().map(|program| points_in(program, &place));
        let join = |all: Result<Vec<_>, Error>, more: Result<Vec<_>, Error>| match (all, more) {
            (Ok(all), Ok(more)) => Ok([all, more].concat()),
            (all, more) => all.or_else(|error| more.map_err(|_| error)),
        };
        found.reduce(join).unwrap_or(Ok(Vec::new()))
    }

    pub(super) fn place_breakpoints_in(&mut self, library: &'a Program<'a>) {
        for breakpoint in self.replay.breakpoints.iter_mut().filter(|breakpoint| !breakpoint.place.starts_with('*')) {
            breakpoint.points.extend(points_in(library, &breakpoint.place).unwrap_or_default());
        }
        self.replay.forget_traps();
    }

    pub(super) fn add_breakpoint(&mut self, rest: &str, is_temporary: bool) -> Result<Next, Error> {
        let padded = format!(" {rest}");
        let (place, condition) =
            padded.split_once(" if ").map_or((rest, None), |(place, text)| (place.trim(), Some(text)));
        let condition = condition.map(Expr::parse).transpose()?;
        let place = self.complete_place(place)?;
        let points = match self.points(&place) {
            Err(error) if !place.starts_with('*') => say(format!("So far, {error}")).map(|_| Vec::new()),
            found => found,
        }?;
        self.number += 1;
        let breakpoint = Breakpoint { number: self.number, place, points, condition, is_temporary };
        let text = describe(&breakpoint);
        self.replay.breakpoints.push(breakpoint);
        say(text)
    }

    pub(super) fn add_watch(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (expr, level, bound) = self.bind(rest, live)?;
        let follower = Follower::new(expr, level.point, &bound);
        let frame = if follower.is_local { self.frame_of(&level, live) } else { None };
        self.number += 1;
        self.replay.watches.push(Watch { number: self.number, follower, frame, value: None });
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

    pub(super) fn undisplay(&mut self, rest: &str) -> Result<Next, Error> {
        if !rest.is_empty() {
            return self.delete(rest);
        }
        self.displays.clear();
        Ok(Next::Ask)
    }

    pub(super) fn delete(&mut self, rest: &str) -> Result<Next, Error> {
        let numbers = rest.split_whitespace().map(|word| count(word, 0)).collect::<Result<Vec<_>, _>>()?;
        if let Some(unknown) = numbers.iter().find(|number| !(1..=self.number as u64).contains(number)) {
            return refuse(format!("nothing has the number {unknown}"));
        }
        let is_named = |number: usize| numbers.contains(&(number as u64));
        if numbers.is_empty() {
            self.replay.breakpoints.clear();
            self.replay.watches.clear();
        }
        self.replay.breakpoints.retain(|breakpoint| !is_named(breakpoint.number));
        self.replay.watches.retain(|watch| !is_named(watch.number));
        self.displays.retain(|(number, _)| !is_named(*number));
        Ok(Next::Ask)
    }

    pub(super) fn list_points(&self) -> Result<Next, Error> {
        let watches =
            self.replay.watches.iter().map(|watch| format!("Watch {}: {}", watch.number, watch.follower.expr.text));
        let lines: Vec<String> = self.replay.breakpoints.iter().map(describe).chain(watches).collect();
        say(if lines.is_empty() { "There are no breakpoints or watches.".into() } else { lines.join("\n") })
    }
}

fn describe(Breakpoint { number, place, points, condition, .. }: &Breakpoint<'_>) -> String {
    let condition = condition.as_ref().map(|expr| format!(" if {}", expr.text)).unwrap_or_default();
    let Some(first) = points.first() else {
        return format!("Breakpoint {number} waits for a library that has {place}");
    };
    let others = (points.len() > 1).then(|| format!(", and {}", counted(points.len() - 1, "more place")));
    let line = first.line.map(|line| format!(": {line}")).unwrap_or_default();
    format!("Breakpoint {number} at {}{line}{}{condition}", first.address, others.unwrap_or_default())
}
