//! What `var` was asked to watch, and where: from expressions, `--in` and `--at` to bound subjects at each site.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;

use super::{Error, Region, Subject};
use crate::eval::modules::Modules;
use crate::expr::Expr;
use crate::expr::bind::{BindError, Binder, Bound};
use crate::program::Program;
use crate::program::assemble::Assembled;
use crate::program::die::DieId;
use crate::program::function::{Function, InstructionId, Scope};
use crate::program::location::Location;
use crate::program::names::last_component;
use crate::program::stops::{LineError, Point};
use crate::program::variable::Variable;
use crate::run::{Interest, Site};
use crate::table::index_type;

index_type! {
    /// One of a request's expressions.
    pub SubjectId
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// With none, every local and parameter is meant.
    pub subjects: PrimaryMap<SubjectId, Expr>,
    pub region: Region,
    /// This stands in for the location of each subject's first variable.
    pub location: Option<Assembled>,
}

impl Request {
    /// Whether a variable is a subject by itself, and is to be read through its own location.
    pub fn has_variable(&self, name: &str) -> bool {
        self.location.is_none() && (self.subjects.is_empty() || self.subjects.values().any(|it| it.text == name))
    }
}

/// How the search for one of the request's expressions has gone.
#[derive(Clone, Default)]
struct Search<'a> {
    bound_at: Vec<Point<'a>>,
    /// The most telling reason why it could not be bound somewhere.
    failure: Option<BindError>,
}

pub struct Watchlist<'r, 'a> {
    pub request: &'r Request,
    /// Where `--at` stops.
    breakpoints: FxHashMap<InstructionId, Point<'a>>,
    /// A place in each part of the region, where the subjects were looked for.
    pub searched: Vec<Point<'a>>,
    searches: SecondaryMap<SubjectId, Search<'a>>,
    line_error: Option<LineError>,
    /// The first stop that is on a later line than `--at` names.
    pub moved_stop: Option<Point<'a>>,
    /// The request's location, decoded for each variable that it replaces.
    replacements: FxHashMap<DieId, &'a Location<'a>>,
}

impl<'r, 'a> Watchlist<'r, 'a> {
    pub fn new(request: &'r Request) -> Self {
        Self {
            request,
            breakpoints: FxHashMap::default(),
            searched: Vec::new(),
            searches: SecondaryMap::new(),
            line_error: None,
            moved_stop: None,
            replacements: FxHashMap::default(),
        }
    }

    /// The places found so far at which a subject means something.
    pub fn bound_at(&self, subject: SubjectId) -> &[Point<'a>] {
        &self.searches[subject].bound_at
    }

    pub fn watch(&mut self, program: &'a Program<'a>, modules: &Modules<'a>, interest: &mut Interest<'a>) {
        let Request { subjects, region, location } = self.request;
        if let Some(location) = location {
            interest.on_entry(location.decode(None).entry_registers());
        }
        if let Some((file, line)) = &region.line {
            self.watch_line(program, file, *line, modules, interest);
        } else if let Some(name) = &region.function {
            for routine in program.routines_named(name) {
                self.searched.push(routine.somewhere());
                interest.scope(routine);
                for block in routine.own_blocks() {
                    self.search_all(block.somewhere(), modules);
                }
            }
        } else {
            // A global can change in any function.
            let is_everywhere = subjects.is_empty() || self.search_globals(program, modules);
            let scopes = self.search_locals(program, modules);
            if is_everywhere {
                interest.program(program);
            } else {
                for scope in scopes {
                    interest.scope(scope);
                }
            }
        }
    }

    fn watch_line(
        &mut self,
        program: &'a Program<'a>,
        file: &std::path::Path,
        line: u32,
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) {
        // A global that was not there before may be in this module.
        for place in self.searched.clone() {
            self.search_all(place, modules);
        }
        let points = match program.breakpoints(file, line) {
            Ok(points) => points,
            Err(error) => {
                if self.line_error.is_none() || matches!(error, LineError::NoCode { .. }) {
                    self.line_error = Some(error);
                }
                return;
            }
        };
        // The line does not move on here if another module has code for it.
        let has_line = |program: &'a Program<'a>| program.statements_of(file).first_line_from(line) == Some(line);
        if modules.programs().count() > 1 && !has_line(program) && modules.programs().any(has_line) {
            return;
        }
        for point in points.into_iter().filter(|point| self.request.region.has_routine(point.scope)) {
            if point.line.is_some_and(|at| at.line != line) && point.address != point.function().prologue_end() {
                self.moved_stop.get_or_insert(point);
            }
            interest.instruction(point.function(), point.address);
            self.breakpoints.insert(point.instruction_id(), point);
            self.searched.push(point);
            let mut is_found = false;
            for frame in point.frames() {
                is_found |= self.search_all(frame, modules);
            }
            // The block that declares a variable may not cover the line's address, and the name is still no mistake.
            if !is_found {
                for scope in point.scope.routine_scope().own_blocks() {
                    self.search_all(Point { scope, ..point }, modules);
                }
            }
        }
    }

    /// Gives the scopes that declare one of the subjects' names, and in which a subject can be bound.
    fn search_locals(&mut self, program: &'a Program<'a>, modules: &Modules<'a>) -> Vec<Scope<'a>> {
        let names: Vec<&str> = self.request.subjects.values().flat_map(Expr::names).collect();
        if names.is_empty() {
            return Vec::new();
        }
        let declares = |scope: &Scope<'a>| scope.variables().iter().any(|variable| names.contains(&&*variable.name));
        let scopes = program.functions_naming(&names).into_iter().flat_map(Function::scopes).filter(declares);
        scopes.filter(|scope| self.search_all(scope.somewhere(), modules)).collect()
    }

    /// Tells whether some subject means something in this module without any local.
    fn search_globals(&mut self, program: &'a Program<'a>, modules: &Modules<'a>) -> bool {
        let any_function = || program.units().iter().find_map(|unit| unit.functions().first());
        let mut is_found = false;
        for (subject, expr) in &self.request.subjects {
            let names = expr.names();
            let mut functions = Vec::new();
            if names.is_empty() {
                functions.extend(any_function());
            }
            for global in names.iter().flat_map(|name| modules.programs().flat_map(|module| module.globals_named(name)))
            {
                // A static is seen only from its own unit.
                let unit = global.die.unit;
                let neighbour = if std::ptr::eq(unit.program, program) { unit.functions().first() } else { None };
                functions.extend(neighbour.or_else(any_function));
            }
            for function in functions {
                is_found |= self.search(subject, function.root().somewhere(), modules);
            }
        }
        is_found
    }

    /// Tries every subject at a place, and tells whether any can be bound there.
    fn search_all(&mut self, point: Point<'a>, modules: &Modules<'a>) -> bool {
        let mut is_found = false;
        for subject in self.request.subjects.keys() {
            is_found |= self.search(subject, point, modules);
        }
        is_found
    }

    fn search(&mut self, subject: SubjectId, point: Point<'a>, modules: &Modules<'a>) -> bool {
        let search = &mut self.searches[subject];
        let Err(error) = Binder::new(point, modules).expr(&self.request.subjects[subject]) else {
            search.bound_at.push(point);
            return true;
        };
        if matches!(search.failure, None | Some(BindError::UnknownName(_))) {
            search.failure = Some(error);
        }
        false
    }

    /// Objects to whatever was asked for and not found in any of `programs`.
    pub fn verify(&self, programs: &[&'a Program<'a>]) -> Result<(), Error> {
        let Request { subjects, region, .. } = self.request;
        if subjects.is_empty() && !programs.iter().any(|program| has_locals(program)) {
            return Err(Error::NoLocals);
        }
        if self.searched.is_empty() {
            region.verify_function(programs)?;
            if let Some(error) = &self.line_error {
                return Err(error.clone().into());
            }
            if let (Some((file, line)), Some(function)) = (region.line.clone(), region.function.clone()) {
                return Err(Error::LineOutsideFunction { file, line, function });
            }
        }
        match subjects.iter().find(|(subject, _)| self.bound_at(*subject).is_empty()) {
            Some((subject, expr)) => Err(self.why_unbound(expr, &self.searches[subject], programs)),
            None => Ok(()),
        }
    }

    fn why_unbound(&self, expr: &Expr, search: &Search<'a>, programs: &[&'a Program<'a>]) -> Error {
        let is_unknown =
            |name: &&str| programs.iter().all(|program| !program.variable_names().contains(&last_component(name)));
        match &search.failure {
            Some(BindError::Invalid(reason)) => {
                Error::Invalid { expression: expr.text.clone(), reason: reason.clone() }
            }
            Some(BindError::UnknownName(name)) if !self.searched.is_empty() => {
                Error::not_in_scope(name, &self.searched)
            }
            _ => match expr.names().into_iter().find(is_unknown) {
                Some(name) => Error::unknown_variable(name, programs),
                None => Error::NeverTogether(expr.text.clone()),
            },
        }
    }

    /// The subjects to show at an instruction.
    pub fn shown_at(&mut self, site: &Site<'a>, modules: &Modules<'a>) -> Vec<Subject<'a>> {
        if self.request.region.line.is_some() {
            self.judged_at(site, modules)
        } else {
            self.subjects_at(site.point, modules)
        }
    }

    /// The subjects to judge there, for each statement in turn.
    pub fn judged_at(&mut self, site: &Site<'a>, modules: &Modules<'a>) -> Vec<Subject<'a>> {
        let breakpoint = self.breakpoints.get(&site.point.instruction_id()).copied();
        let stops = if self.request.region.line.is_some() { breakpoint.as_slice() } else { &site.stops };
        stops.iter().flat_map(|&stop| self.subjects_at(stop, modules)).collect()
    }

    fn subjects_at(&mut self, point: Point<'a>, modules: &Modules<'a>) -> Vec<Subject<'a>> {
        let request = self.request;
        let is_at_line = request.region.line.is_some();
        let frames = || point.frames().filter(|frame| is_at_line || request.region.has_routine(frame.scope));
        let mut subjects = Vec::new();
        if request.subjects.is_empty() {
            for frame in frames().take(if is_at_line { 1 } else { usize::MAX }) {
                for variable in frame.locals().filter(|variable| variable.is_from_source()) {
                    let bound = Some(Bound::variable(variable).without_reference());
                    subjects.push(Subject { bound, ..Subject::local(variable, frame) });
                }
            }
            subjects.reverse();
        }
        for (id, expr) in &request.subjects {
            let mut subject = Subject { id: Some(id), ..Subject::bind(expr, point, frames(), modules) };
            subject.replacement = subject.first_variable().and_then(|variable| self.replacement(variable));
            if subject.replacement.is_some() {
                let binder = Binder { replacement: subject.replacement, ..Binder::new(subject.point, modules) };
                subject.bound = binder.expr(expr).ok();
            }
            if subject.bound.is_some() || is_at_line {
                subjects.push(subject);
            }
        }
        subjects
    }

    fn replacement(&mut self, variable: &'a Variable<'a>) -> Option<(&'a Variable<'a>, &'a Location<'a>)> {
        let text = self.request.location.as_ref()?;
        let unit = variable.die.unit;
        let decode = || unit.program.loader.location_of(text.decode(Some(unit)));
        Some((variable, self.replacements.entry(variable.die.id()).or_insert_with(decode)))
    }
}

fn has_locals<'a>(program: &'a Program<'a>) -> bool {
    let functions = program.units().iter().flat_map(|unit| unit.functions());
    functions.flat_map(Function::scopes).any(|scope| !scope.variables().is_empty())
}
