//! The library's supported interface.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use crate::analysis::watchlist::{Region, bind_outwards};
use crate::error::Error;
use crate::eval::format::{State, Style, write_value};
use crate::eval::modules::Modules;
use crate::expr::Expr;
use crate::program::{Loader, Program};
use crate::run::{self, Interest, Observer, Options};
use crate::tracee::Launch;

/// An x86-64 ELF program with debug info.
pub struct Binary(PathBuf);

/// The program, about to run one instruction.
pub struct Step<'s, 'a>(&'s run::Step<'s, 'a>);

/// What the debug info gives for an expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// As `dwcheck var --format json` writes it.
    Value(String),
    /// An aggregate with parts that are missing.
    Partial(String),
    /// The debug info says that there is no value here.
    OptimizedOut,
    /// We cannot tell, for this reason.
    Unreadable(String),
}

struct Visitor<'v, 'a, F> {
    region: &'v Region,
    programs: Vec<&'a Program<'a>>,
    visit: F,
    has_stopped: bool,
}

impl Binary {
    /// Fails unless the file is such a program. Nothing is run.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let loader = Loader::default();
        loader.open(path.as_ref())?.require_debug_info()?;
        Ok(Self(path.as_ref().into()))
    }

    /// Runs the program with your rights, and calls `visit` before each instruction of `function`, inlined copies
    /// included. A `Break` kills the program. The calling thread must have no other child processes meanwhile.
    pub fn step(
        &self,
        function: &str,
        arguments: &[&str],
        visit: impl FnMut(&Step<'_, '_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let (loader, region) = (Loader::default(), &Region { function: Some(function.into()), line: None });
        let launch = Launch {
            program: self.0.clone(),
            arguments: arguments.iter().map(Into::into).collect(),
            ..Launch::default()
        };
        let mut visitor = Visitor { region, programs: Vec::new(), visit, has_stopped: false };
        match run::run(loader.open(&self.0)?, launch, &Options::default(), &mut visitor) {
            _ if visitor.has_stopped => Ok(()),
            outcome => outcome?.damage.into_iter().next().map_or(Ok(()), |damage| Err(Error::Request(damage))),
        }
    }
}

impl Step<'_, '_> {
    /// The instruction's link-time address.
    pub fn address(&self) -> u64 {
        self.0.site.code.address.0
    }

    /// Its source line.
    pub fn line(&self) -> Option<u32> {
        self.0.site.point.line.map(|at| at.line)
    }

    /// Reads a variable, or an expression as `dwcheck var` takes it. Fails if that means nothing here.
    pub fn read(&self, expression: &str) -> Result<Reading, Error> {
        let (frame, mut text) = (&self.0.frame, String::new());
        let bound = bind_outwards(&Expr::parse(expression)?, self.0.site.point.frames(), frame.modules);
        let (_, bound) = bound.map_err(|error| Error::Request(error.to_string()))?;
        let coverage = write_value(&mut text, frame, &bound.object(frame), Style::Machine);
        Ok(match coverage.state() {
            State::Value => Reading::Value(text),
            State::Partial => Reading::Partial(text),
            State::OptimizedOut => Reading::OptimizedOut,
            State::Error => Reading::Unreadable(coverage.failure.map_or(text, |failure| failure.to_string())),
        })
    }
}

impl<'a, F: FnMut(&Step<'_, '_>) -> ControlFlow<()>> Observer<'a> for Visitor<'_, 'a, F> {
    fn watch(&mut self, program: &'a Program<'a>, _: &Modules<'a>, interest: &mut Interest<'a>) -> Result<(), Error> {
        self.programs.push(program);
        self.region
            .function
            .iter()
            .flat_map(|name| program.routines_named(name))
            .for_each(|routine| interest.scope(routine));
        Ok(())
    }

    fn forget_sites(&mut self) {}

    fn all_loaded(&mut self) -> Result<(), Error> {
        self.region.verify_function(&self.programs)
    }

    fn observe(&mut self, step: &run::Step<'_, 'a>) -> Result<(), Error> {
        self.has_stopped = (self.visit)(&Step(step)).is_break();
        if self.has_stopped { Err(Error::Interrupted) } else { Ok(()) }
    }
}
