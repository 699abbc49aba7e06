//! The commands that ask the debug info about names, types and lines. They work before the program runs too.

use super::frames::place_of;
use super::{Next, Prompt, refuse, say};
use crate::addr::AddrRange;
use crate::error::Error;
use crate::eval::readable::readable;
use crate::expr::bind::Node;
use crate::program::declarator::Spelling;
use crate::program::stops::Point;
use crate::program::types::Type;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::replay::moment::Live;

fn describe_variable<'a>(variable: &'a Variable<'a>) -> Vec<String> {
    let (location, head) = (variable.location(), format!("`{}`, of type {}, is", variable.name, variable.ty()));
    let entries: Vec<_> = location.entries.iter().filter(|entry| !entry.expression.ops.is_empty()).collect();
    match entries[..] {
        [] => vec![format!("{head} optimized out.")],
        [only] if !location.is_list => {
            vec![format!("{head} {} everywhere: {}", readable(&only.expression), only.expression)]
        }
        _ => {
            let line = |entry: &&crate::program::location::LocationEntry<'a>| {
                format!("  in {}  {}: {}", entry.range, readable(&entry.expression), entry.expression)
            };
            [head].into_iter().chain(entries.iter().map(line)).collect()
        }
    }
}

impl<'a> Prompt<'_, 'a> {
    /// The type of an expression, or the one that the text names.
    fn type_of(&self, text: &str, live: Live<'_>) -> Result<&'a Type<'a>, Error> {
        let failure = match self.bind(text, live) {
            Ok((_, bound)) => return Ok(bound.ty),
            Err(failure) => failure,
        };
        match self.bind(&format!("sizeof({text})"), live).map(|(_, bound)| bound.node) {
            Ok(Node::SizeOf(ty)) => Ok(ty),
            _ => Err(failure),
        }
    }

    /// `whatis` names a type, and `ptype` shows its members.
    pub(super) fn show_type(&mut self, text: &str, spelling: Spelling, live: Live<'_>) -> Result<Next, Error> {
        let is_rust = self.context(live)?.scope.routine().language == Language::Rust;
        let function = self.programs.iter().find_map(|program| program.routines_named(text).first().copied());
        let spelled = match (self.type_of(text, live), function) {
            (Ok(ty), _) if is_rust && (spelling != Spelling::Expanded || ty.scalar.is_some()) => ty.to_string(),
            (Ok(ty), _) => ty.spelled(spelling),
            (Err(_), Some(scope)) => scope.routine().origin.spelled(spelling),
            (Err(error), None) => return Err(error),
        };
        say(format!(
            "type = {}",
            spelled.replace(" { }", " {}").replace("; }", ";\n}").replace("; ", ";\n    ").replace(" { ", " {\n    ")
        ))
    }

    pub(super) fn describe_address(&self, name: &str, live: Live<'_>) -> Result<Vec<String>, Error> {
        let routines: Vec<_> = self.programs.iter().flat_map(|program| program.routines_named(name)).collect();
        match self.bind(name, live) {
            Ok((_, bound)) => {
                Ok(bound.variables().into_iter().flat_map(|(variable, _)| describe_variable(variable)).collect())
            }
            Err(error) if routines.is_empty() => Err(error),
            Err(_) => Ok(routines
                .into_iter()
                .map(|scope| match scope.ranges().first() {
                    Some(range) if scope != scope.function.root() => {
                        format!("`{name}` is inlined into {} at {}.", scope.function.name(), range.start)
                    }
                    _ => format!("`{name}` is a function at {}.", scope.function.entry),
                })
                .collect()),
        }
    }

    fn points_or_here(&self, place: &str, live: Live<'_>) -> Result<Vec<Point<'a>>, Error> {
        if place.is_empty() { Ok(vec![self.context(live)?]) } else { self.points(place, live) }
    }

    pub(super) fn describe_scope(&self, place: &str, live: Live<'_>) -> Result<Vec<String>, Error> {
        let Some(&point) = self.points_or_here(place, live)?.first() else { return refuse("that has no code") };
        let mut lines = vec![format!("Scope of {}{}:", point.scope.routine().name, place_of(point))];
        let mut locals: Vec<_> = point.locals().filter(|variable| variable.is_from_source()).collect();
        locals.reverse();
        lines.extend(locals.into_iter().flat_map(describe_variable));
        Ok(lines)
    }

    pub(super) fn describe_line(&self, place: &str, live: Live<'_>) -> Result<Vec<String>, Error> {
        let mut lines = Vec::new();
        for point in self.points_or_here(place, live)? {
            let (function, Some(line)) = (point.function(), point.line) else { continue };
            let instructions = function.instructions();
            let ranges: Vec<_> = instructions.iter().map(|it| AddrRange::new(it.ip(), it.next_ip())).collect();
            let same_line = |left: &AddrRange, right: &AddrRange| {
                left.end == right.start && function.line_at(left.start) == function.line_at(right.start)
            };
            let Some(run) =
                ranges.chunk_by(same_line).find(|run| run.iter().any(|range| range.contains(point.address)))
            else {
                continue;
            };
            let (start, end) = (run[0].start, run[run.len() - 1].end);
            lines.push(format!("Line {line} starts at {start} and ends at {end}, in {}.", function.name()));
        }
        Ok(lines)
    }
}
