//! `locs`: variables' locations laid along their functions' code, without running anything.

use crate::addr::AddrRange;
use crate::checks::Error;
use crate::program::Program;
use crate::program::function::{Function, Scope};
use crate::program::lines::View;
use crate::program::ops::Expression;
use crate::program::variable::Variable;
use crate::query::{self, Region};
use crate::syntax::did_you_mean;

pub struct Listing<'a> {
    pub functions: Vec<(&'a Function<'a>, Vec<Local<'a>>)>,
    pub globals: Vec<&'a Variable<'a>>,
}

#[derive(Clone, Copy)]
pub struct Local<'a> {
    pub scope: Scope<'a>,
    pub variable: &'a Variable<'a>,
}

/// Whether a variable has a location at one address.
#[derive(Clone, Copy)]
pub enum Availability<'a> {
    OutOfScope,
    Gap,
    At(&'a Expression<'a>),
}

impl<'a> Local<'a> {
    pub fn availability(self, address: crate::addr::FileAddr) -> Availability<'a> {
        match self.variable.location().at(address, View::LAST) {
            _ if !self.scope.contains(address) => Availability::OutOfScope,
            Some(expression) if !expression.ops.is_empty() => Availability::At(expression),
            _ => Availability::Gap,
        }
    }

    /// The bytes of its scope where it has a location, and all the bytes of its scope.
    pub fn coverage(self) -> (u64, u64) {
        let entries = self.variable.location().entries.iter().filter(|entry| !entry.expression.ops.is_empty());
        let mut ranges: Vec<AddrRange> = entries.map(|entry| entry.range).collect();
        ranges.sort();
        let covered = |scope: &AddrRange| {
            let mut next = scope.start;
            let new_part = |range: &AddrRange| {
                let part = AddrRange { start: range.start.max(next), end: range.end.min(scope.end) };
                next = next.max(part.end);
                part.size()
            };
            ranges.iter().map(new_part).sum::<u64>()
        };
        self.scope
            .ranges()
            .iter()
            .fold((0, 0), |(some, all), scope| (some.saturating_add(covered(scope)), all.saturating_add(scope.size())))
    }
}

/// Each name is a variable's or a function's. With none, everything in the region is listed.
pub fn list<'a>(program: &'a Program<'a>, names: &[String], region: &Region) -> Result<Listing<'a>, Error> {
    program.require_debug_info()?;
    search(program, names, region).map_err(|error| Error::from(error).noting_damage(&[program]))
}

fn search<'a>(program: &'a Program<'a>, names: &[String], region: &Region) -> Result<Listing<'a>, query::Error> {
    let points = region.line.as_ref().map(|(file, line)| program.breakpoints(file, *line)).transpose()?;
    let routines: Vec<Vec<Scope<'a>>> = names.iter().map(|name| program.routines_named(name)).collect();
    let mut functions = match (&points, &region.function) {
        (Some(points), _) => points.iter().map(|point| point.function()).collect(),
        (_, Some(name)) => program.routines_named(name).iter().map(|scope| scope.function).collect(),
        _ if names.is_empty() => program.functions(),
        _ => {
            let declaring = program.functions_naming(&names.iter().map(String::as_str).collect::<Vec<_>>());
            declaring.into_iter().chain(routines.iter().flatten().map(|scope| scope.function)).collect::<Vec<_>>()
        }
    };
    functions.sort_by_key(|function| function.entry);
    functions.dedup_by_key(|function| function.entry);
    region.verify_function(&[program])?;
    let is_wanted = |local: &Local<'a>| {
        let is_named = names.iter().any(|name| *name == local.variable.name)
            || routines.iter().flatten().any(|routine| *routine == local.scope.routine_scope());
        let is_at_line = points
            .as_ref()
            .is_none_or(|points| points.iter().any(|point| point.scope.outwards().any(|scope| scope == local.scope)));
        (names.is_empty() || is_named)
            && is_at_line
            && region.has_routine(local.scope)
            && !local.variable.name.is_empty()
    };
    let locals = |function: &'a Function<'a>| {
        let all =
            function.scopes().flat_map(|scope| scope.variables().iter().map(move |variable| Local { scope, variable }));
        (function, all.filter(is_wanted).collect::<Vec<_>>())
    };
    let mut listing =
        Listing { functions: program.gather(&functions, |function| [locals(function)]), globals: Vec::new() };
    if names.is_empty() && region.function.is_none() && points.is_none() {
        listing.globals =
            program.gather(program.units(), |unit| unit.globals().iter().filter(|global| !global.name.is_empty()));
    }
    for (name, routines) in names.iter().zip(&routines) {
        let globals = program.globals_named(name);
        let is_local =
            listing.functions.iter().flat_map(|(_, locals)| locals).any(|local| local.variable.name == *name);
        if globals.is_empty() && routines.is_empty() && !is_local {
            let known = program.variable_names().into_iter().chain(program.functions().into_iter().map(Function::name));
            return Err(query::Error::UnknownName { name: name.clone(), hint: did_you_mean(name, known) });
        }
        listing.globals.extend(globals);
    }
    Ok(listing)
}
