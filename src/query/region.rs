//! The part of a program that `--in` and `--at` limit a command to.

use std::path::PathBuf;

use super::{Error, Subject};
use crate::program::Program;
use crate::program::function::{Function, Scope};
use crate::program::names::last_component;
use crate::program::stops::Point;
use crate::run::{Interest, Site};
use crate::syntax::did_you_mean;

#[derive(Clone, Debug, Default)]
pub struct Region {
    pub function: Option<String>,
    pub line: Option<(PathBuf, u32)>,
}

impl Region {
    pub fn of_function(name: Option<String>) -> Self {
        Self { function: name, line: None }
    }

    pub fn is_whole(&self) -> bool {
        self.function.is_none() && self.line.is_none()
    }

    /// Objects if no function has the name that was given.
    pub fn verify_function<'a>(&self, programs: &[&'a Program<'a>]) -> Result<(), Error> {
        let Some(name) = &self.function else { return Ok(()) };
        if programs.iter().any(|program| !program.routines_named(name).is_empty()) {
            return Ok(());
        }
        let scopes = programs.iter().flat_map(|program| program.functions()).flat_map(Function::scopes);
        let known = scopes.filter(|scope| scope.is_routine()).map(|scope| last_component(&scope.routine().name));
        Err(Error::UnknownFunction { name: name.clone(), hint: did_you_mean(last_component(name), known) })
    }

    /// Objects if the function or the line is in none of the programs.
    pub fn verify<'a>(&self, programs: &[&'a Program<'a>]) -> Result<(), Error> {
        if let Some((file, line)) = &self.line {
            programs.iter().map(|program| program.breakpoints(file, *line)).reduce(Result::or).transpose()?;
        }
        self.verify_function(programs)
    }

    /// Watches every instruction of the region's function, or of the whole program.
    pub fn watch_instructions<'a>(&self, program: &'a Program<'a>, interest: &mut Interest<'a>) {
        if let Some(name) = &self.function {
            for routine in program.routines_named(name) {
                interest.scope(routine);
            }
        } else {
            interest.program(program);
        }
    }

    /// The frames at a stop that lie in the region.
    pub fn frames_at<'a>(&self, stop: Point<'a>) -> impl Iterator<Item = Point<'a>> {
        stop.frames().filter(|frame| self.has_routine(frame.scope) && self.has_line(*frame))
    }

    /// The locals of those frames, at each statement that starts at a site.
    pub fn locals_at<'a>(&self, site: &Site<'a>) -> Vec<Subject<'a>> {
        site.stops.iter().flat_map(|&stop| self.frames_at(stop)).flat_map(Subject::locals_of).collect()
    }

    pub fn has_routine(&self, scope: Scope<'_>) -> bool {
        self.function.as_ref().is_none_or(|name| scope.routine().is_named(name))
    }

    fn has_line(&self, point: Point<'_>) -> bool {
        let Some((file, line)) = &self.line else { return true };
        point.line.is_some_and(|at| at.line == *line && at.file.is_named(file))
    }

    /// The options that give this region, for a command that is run in the source's folder.
    pub fn options(&self) -> Vec<String> {
        let function = self.function.iter().map(|name| format!("--in={name}"));
        let name_of = |file: &PathBuf| file.file_name().unwrap_or_default().display().to_string();
        function.chain(self.line.iter().map(|(file, line)| format!("--at={}:{line}", name_of(file)))).collect()
    }
}
