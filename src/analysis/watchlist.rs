//! What `var` was asked to watch, and where: from expressions, `--in` and `--at` to bound subjects at each site.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use crate::addr::FileAddr;
use crate::error::Error;
use crate::eval::modules::Modules;
use crate::expr::Expr;
use crate::expr::bind::{BindError, Binder, Bound};
use crate::finding::{Finding, Place, Rule};
use crate::program::Program;
use crate::program::assemble::Assembled;
use crate::program::function::{Function, Scope};
use crate::program::lines::View;
use crate::program::location::Location;
use crate::program::names::last_component;
use crate::program::stops::{LineError, Point};
use crate::program::variable::Variable;
use crate::run::{Interest, Site};
use crate::syntax::did_you_mean;

/// The part of a program that a command is limited to.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub function: Option<String>,
    pub line: Option<(PathBuf, u32)>,
}

impl Region {
    /// Objects if no function has the name that was given.
    pub fn verify_function<'a>(&self, programs: &[&'a Program<'a>]) -> Result<(), Error> {
        let is_unknown = |name: &&String| programs.iter().all(|program| program.routines_named(name).is_empty());
        let Some(name) = self.function.as_ref().filter(is_unknown) else { return Ok(()) };
        let routines = programs
            .iter()
            .flat_map(|program| program.functions())
            .flat_map(Function::scopes)
            .filter(|scope| scope.is_routine());
        let hint = did_you_mean(last_component(name), routines.map(|scope| last_component(&scope.routine().name)));
        Err(Error::Request(format!("no function with debug info is named `{name}`{hint}")))
    }

    /// Objects if the function or the line is in none of the programs.
    pub fn verify<'a>(&self, programs: &[&'a Program<'a>]) -> Result<(), Error> {
        let Some((file, line)) = &self.line else { return self.verify_function(programs) };
        let places = programs.iter().map(|program| program.breakpoints(file, *line));
        places.reduce(Result::or).transpose()?;
        self.verify_function(programs)
    }

    /// The frames at a stop that lie in the region.
    pub fn frames_at<'a>(&self, stop: Point<'a>) -> impl Iterator<Item = Point<'a>> {
        let is_on_line = move |frame: &Point<'a>| {
            self.line
                .as_ref()
                .is_none_or(|(file, line)| frame.line.is_some_and(|at| at.line == *line && at.file.is_named(file)))
        };
        stop.frames().filter(move |frame| self.has_routine(frame.scope) && is_on_line(frame))
    }

    pub fn has_routine(&self, scope: Scope<'_>) -> bool {
        self.function.as_ref().is_none_or(|name| scope.routine().is_named(name))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// With none, every local and parameter.
    pub subjects: Vec<Expr>,
    pub region: Region,
    /// Stands in for the location of each subject's first variable.
    pub location: Option<Assembled>,
}

/// One thing to show or judge at one place.
#[derive(Clone)]
pub struct Subject<'a> {
    /// Among the request's subjects; `None` under `--all`.
    pub index: Option<usize>,
    pub name: String,
    pub point: Point<'a>,
    /// `None` at a named line where the debug info has it out of scope.
    pub bound: Option<Bound<'a>>,
    pub replacement: Option<(&'a Variable<'a>, &'a Location<'a>)>,
}

impl<'a> Subject<'a> {
    pub fn locals_of(point: Point<'a>) -> impl Iterator<Item = Self> {
        point.locals().map(move |local| Self {
            index: None,
            name: local.name.to_string(),
            point,
            bound: Some(Bound::variable(local)),
            replacement: None,
        })
    }
}

/// An instruction, whichever module it is in.
pub type CodeKey = (usize, FileAddr);

pub fn code_key(function: &Function<'_>, address: FileAddr) -> CodeKey {
    (std::ptr::from_ref(function).addr(), address)
}

/// A place inside a scope, for asking what names mean there.
pub fn somewhere_in(scope: Scope<'_>) -> Point<'_> {
    Point { address: scope.function.entry, view: View::LAST, scope, line: None }
}

/// Binds in the innermost frame that knows the names.
pub fn bind_outwards<'a>(
    expr: &Expr,
    frames: impl Iterator<Item = Point<'a>>,
    modules: &Modules<'a>,
) -> Result<(Point<'a>, Bound<'a>), BindError> {
    let frames: Vec<Point<'a>> = frames.collect();
    let names = expr.names();
    // An inlined function's global must not hide a local of the function that it is inlined into.
    let (local, global): (Vec<_>, Vec<_>) =
        frames.into_iter().partition(|frame| names.iter().any(|name| frame.local(name).is_some()));
    let mut failure = BindError::UnknownName(names.first().copied().unwrap_or_default().into());
    for (number, frame) in local.into_iter().chain(global).enumerate() {
        match Binder::new(frame, modules).expr(expr) {
            Ok(bound) => return Ok((frame, bound)),
            Err(error) if number == 0 => failure = error,
            Err(_) => {}
        }
    }
    Err(failure)
}

/// The message for a name that means nothing at any of `points`, or with none, anywhere in `programs`.
pub fn unknown_name<'a>(name: &str, points: &[Point<'a>], programs: &[&'a Program<'a>]) -> String {
    let everywhere = || programs.iter().flat_map(|program| program.variable_names());
    let Some(first) = points.first() else {
        return format!("no variable is named `{name}`{}", did_you_mean(name, everywhere()));
    };
    let nearby = points.iter().flat_map(|point| point.scope.routine_scope().inwards()).flat_map(Scope::variables);
    let hint = did_you_mean(name, nearby.chain(first.function().unit().globals()).map(|variable| &variable.name));
    let place = first.line.map_or(format!("in {}", first.scope.routine().name), |line| format!("at {line}"));
    format!("no variable named `{name}` is in scope {place}{hint}")
}

pub struct Watchlist<'r, 'a> {
    request: &'r Request,
    programs: Vec<&'a Program<'a>>,
    /// Where `--at` stops.
    points: FxHashMap<CodeKey, Point<'a>>,
    /// A place in each part of the region, where the subjects were looked for.
    pub places: Vec<Point<'a>>,
    /// For each subject, the places where it is bound, or else the most telling failure.
    pub homes: Vec<Result<Vec<Point<'a>>, Option<BindError>>>,
    line_error: Option<LineError>,
    replacements: FxHashMap<usize, &'a Location<'a>>,
    pub notes: Vec<Finding>,
}

impl<'r, 'a> Watchlist<'r, 'a> {
    pub fn new(request: &'r Request) -> Self {
        let (programs, points, places, line_error, replacements, notes) = Default::default();
        Self {
            request,
            programs,
            points,
            places,
            homes: vec![Err(None); request.subjects.len()],
            line_error,
            replacements,
            notes,
        }
    }

    pub fn watch(&mut self, program: &'a Program<'a>, modules: &Modules<'a>, interest: &mut Interest<'a>) {
        self.programs.push(program);
        interest.on_entry(
            self.request.location.iter().flat_map(|text| text.decode(None).entry_registers().collect::<Vec<_>>()),
        );
        let region = &self.request.region;
        if let Some((file, line)) = &region.line {
            // A global that was not there before may be in this module.
            self.places.clone().into_iter().for_each(|place| _ = self.try_subjects(place, modules));
            let has_line = |program: &'a Program<'a>| program.statements_of(file).first_line_from(*line) == Some(*line);
            match program.breakpoints(file, *line) {
                // The line does not move on here if another module has code for it.
                Ok(_) if modules.programs().count() > 1 && !has_line(program) && modules.programs().any(has_line) => {}
                Ok(points) => points
                    .into_iter()
                    .filter(|point| region.has_routine(point.scope))
                    .for_each(|point| self.watch_point(point, *line, modules, interest)),
                Err(error) if self.line_error.is_none() || matches!(error, LineError::NoCode { .. }) => {
                    self.line_error = Some(error)
                }
                Err(_) => {}
            }
        } else if let Some(name) = &region.function {
            for routine in program.routines_named(name) {
                self.places.push(somewhere_in(routine));
                interest.scope(routine);
                routine
                    .inwards()
                    .filter(|scope| scope.routine_scope() == routine)
                    .for_each(|scope| _ = self.try_subjects(somewhere_in(scope), modules));
            }
        } else if self.request.subjects.is_empty() || self.has_global_subject(program, modules) {
            program.functions().into_iter().for_each(|function| interest.function(function));
            self.watch_locals(program, modules, &mut Interest::default());
        } else {
            self.watch_locals(program, modules, interest);
        }
    }

    fn watch_point(&mut self, point: Point<'a>, line: u32, modules: &Modules<'a>, interest: &mut Interest<'a>) {
        if let Some(moved) = point.line.filter(|found| {
            found.line != line && self.notes.is_empty() && point.address != point.function().prologue_end()
        }) {
            let message = format!("line {line} has no code of its own, so the stops are at {moved}, as in gdb");
            self.notes.push(Finding::new(Rule::MovedLine, message, Place::at(point)));
        }
        interest.instruction(point.function(), point.address);
        self.points.insert(code_key(point.function(), point.address), point);
        self.places.push(point);
        if !point.frames().fold(false, |any, frame| self.try_subjects(frame, modules) | any) {
            // The block that declares a variable may not cover the line's address, and the name is still no mistake.
            let routine = point.scope.routine_scope();
            routine
                .inwards()
                .filter(|scope| scope.routine_scope() == routine)
                .for_each(|scope| _ = self.try_subjects(Point { scope, ..point }, modules));
        }
    }

    fn watch_locals(&mut self, program: &'a Program<'a>, modules: &Modules<'a>, interest: &mut Interest<'a>) {
        let names: Vec<&str> = self.request.subjects.iter().flat_map(Expr::names).collect();
        let declares = |scope: &Scope<'a>| scope.variables().iter().any(|variable| names.contains(&&*variable.name));
        let functions = if names.is_empty() { Vec::new() } else { program.functions_naming(&names) };
        for scope in functions.into_iter().flat_map(Function::scopes).filter(declares) {
            if self.try_subjects(somewhere_in(scope), modules) {
                interest.scope(scope);
            }
        }
    }

    /// A global can change in any function.
    fn has_global_subject(&mut self, program: &'a Program<'a>, modules: &Modules<'a>) -> bool {
        let mut is_found = false;
        for (index, expr) in self.request.subjects.iter().enumerate() {
            let names = expr.names();
            let globals =
                names.iter().flat_map(|name| modules.programs().flat_map(|module| module.globals_named(name)));
            let homes = globals.map(|global| {
                global.die.unit.functions().first().filter(|function| std::ptr::eq(function.unit().program, program))
            });
            for home in homes.chain(names.is_empty().then_some(None)).collect::<Vec<_>>() {
                let Some(function) = home.or_else(|| program.units().iter().find_map(|unit| unit.functions().first()))
                else {
                    continue;
                };
                is_found |= self.try_subject(index, somewhere_in(function.root()), modules);
            }
        }
        is_found
    }

    fn try_subjects(&mut self, point: Point<'a>, modules: &Modules<'a>) -> bool {
        (0..self.homes.len()).fold(false, |any, index| self.try_subject(index, point, modules) | any)
    }

    fn try_subject(&mut self, index: usize, point: Point<'a>, modules: &Modules<'a>) -> bool {
        let bound = Binder::new(point, modules).expr(&self.request.subjects[index]);
        match (&mut self.homes[index], &bound) {
            (Ok(homes), Ok(_)) => homes.push(point),
            (home, Ok(_)) => *home = Ok(vec![point]),
            (Err(known @ (None | Some(BindError::UnknownName(_)))), Err(error)) => *known = Some(error.clone()),
            _ => {}
        }
        bound.is_ok()
    }

    /// Objects to whatever was asked for and not found.
    pub fn verify(&mut self) -> Result<(), Error> {
        let region = &self.request.region;
        let has_variables = |program: &&'a Program<'a>| {
            program
                .units()
                .iter()
                .flat_map(|unit| unit.functions())
                .flat_map(Function::scopes)
                .any(|scope| !scope.variables().is_empty())
        };
        if self.request.subjects.is_empty() && !self.programs.iter().any(has_variables) {
            return Err(Error::Request(
                "the debug info describes no local variables; build the program with -g, not -g1".into(),
            ));
        }
        if self.places.is_empty() {
            region.verify_function(&self.programs)?;
            match (self.line_error.take(), &region.line, &region.function) {
                (Some(error), ..) => return Err(error.into()),
                (_, Some((file, line)), Some(name)) => {
                    return Err(Error::Request(format!("{}:{line} is not in {name}", file.display())));
                }
                _ => {}
            }
        }
        let Some((expr, Err(failure))) = self.request.subjects.iter().zip(&self.homes).find(|(_, home)| home.is_err())
        else {
            return Ok(());
        };
        let names = expr.names();
        Err(Error::Request(match failure {
            Some(BindError::Invalid(reason)) => format!("in `{}`: {reason}", expr.text),
            Some(BindError::UnknownName(name)) if !self.places.is_empty() => {
                unknown_name(name, &self.places, &self.programs)
            }
            _ => match names.iter().find(|name| {
                self.programs.iter().all(|program| !program.variable_names().contains(&last_component(name)))
            }) {
                Some(name) => unknown_name(name, &[], &self.programs),
                None => format!("the names in `{}` are never in scope together", expr.text),
            },
        }))
    }

    /// The subjects to show at an instruction.
    pub fn shown_at(&mut self, site: &Site<'a>, modules: &Modules<'a>) -> Vec<Subject<'a>> {
        match self.request.region.line {
            Some(_) => self.judged_at(site, modules),
            None => self.subjects_at(site.point, modules),
        }
    }

    /// The subjects to judge there, for each statement in turn.
    pub fn judged_at(&mut self, site: &Site<'a>, modules: &Modules<'a>) -> Vec<Subject<'a>> {
        let named = self.points.get(&code_key(site.code.function, site.code.address)).copied();
        let stops = if self.request.region.line.is_some() { named.as_slice() } else { &site.stops };
        stops.iter().flat_map(|&stop| self.subjects_at(stop, modules)).collect()
    }

    fn subjects_at(&mut self, point: Point<'a>, modules: &Modules<'a>) -> Vec<Subject<'a>> {
        let request = self.request;
        let is_at_line = request.region.line.is_some();
        let frames = || point.frames().filter(|frame| is_at_line || request.region.has_routine(frame.scope));
        if request.subjects.is_empty() {
            let mut subjects = Vec::new();
            for frame in frames().take(if is_at_line { 1 } else { usize::MAX }) {
                subjects.extend(frame.locals().filter(|variable| variable.is_users()).map(|variable| Subject {
                    index: None,
                    name: variable.name.to_string(),
                    point: frame,
                    bound: Some(Bound::variable(variable).without_reference()),
                    replacement: None,
                }));
            }
            subjects.reverse();
            return subjects;
        }
        let subject = |(index, expr): (usize, &Expr)| {
            let (point, bound) =
                bind_outwards(expr, frames(), modules).map_or((point, None), |(frame, bound)| (frame, Some(bound)));
            let replacement = bound.as_ref().and_then(|bound| self.replacement(bound.variables().first()?.0));
            let bound = if replacement.is_some() {
                Binder { replacement, ..Binder::new(point, modules) }.expr(expr).ok()
            } else {
                bound
            };
            (bound.is_some() || is_at_line).then(|| Subject {
                index: Some(index),
                name: expr.text.clone(),
                point,
                bound,
                replacement,
            })
        };
        request.subjects.iter().enumerate().filter_map(subject).collect()
    }

    fn replacement(&mut self, variable: &'a Variable<'a>) -> Option<(&'a Variable<'a>, &'a Location<'a>)> {
        let (text, unit) = (self.request.location.as_ref()?, variable.die.unit);
        let location = self
            .replacements
            .entry(std::ptr::from_ref(unit).addr())
            .or_insert_with(|| unit.program.loader.location_of(text.decode(Some(unit))));
        Some((variable, location))
    }
}
