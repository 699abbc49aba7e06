//! The library's supported interface.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::eval::format::{State, Style, write_value};
use crate::eval::modules::Modules;
use crate::expr::Expr;
use crate::program::{Loader, Program};
use crate::query::{Region, bind_outwards};
use crate::report::Shortfall;
use crate::run::{self, Ending, Interest, Observer, Options};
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
        let mut visitor = Visitor { region, programs: Vec::new(), visit };
        let summary = run::run(loader.open(&self.0)?, launch, &Options::default(), &mut visitor)?;
        match (summary.ending, summary.damage.into_iter().next()) {
            (Ending::Cutoff(cutoff), _) => Err(Error::refused(cutoff)),
            (Ending::Exited(_), Some(damage)) => Err(Error::refused(Shortfall::Damage(damage))),
            _ => Ok(()),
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
        let (_, bound) = bound.map_err(Error::refused)?;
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
    type Error = Error;

    fn watch(&mut self, program: &'a Program<'a>, _: &Modules<'a>, interest: &mut Interest<'a>) -> Result<(), Error> {
        self.programs.push(program);
        self.region.watch_instructions(program, interest);
        Ok(())
    }

    fn all_loaded(&mut self) -> Result<(), Error> {
        Ok(self.region.verify_function(&self.programs)?)
    }

    fn observe(&mut self, step: &run::Step<'_, 'a>) -> Result<ControlFlow<()>, Error> {
        Ok((self.visit)(&Step(step)))
    }
}
