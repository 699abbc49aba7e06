//! The jobs. Each builds what it needs, runs a program once or many times under some checks, and gives a report or
//! records. None prints.

pub mod bisect;
pub mod check;
pub mod compare;
mod debuggers;
pub mod dexter;
pub mod dossier;
pub mod explore;
pub mod hunt;
pub mod lint;
pub mod locs;
pub mod merge;
pub mod oracle;
pub mod project;
mod records;
pub mod reduce;
pub mod reproduce;
pub mod salvage;
pub mod standalone;
pub mod stats;
pub mod suite;
pub mod transform;
pub mod var;
pub mod workers;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::checks::Inputs;
use crate::checks::trace::Trace;
use crate::compiler::{Compiler, SourceKind, Target};
use crate::diff::{Reference, Setup};
use crate::error::Error;
use crate::limits::Limits;
use crate::program::{Loader, Program};
use crate::query::Region;
use crate::report::{Finding, Outcome, Place, Report, rules};
use crate::source::Sources;
use crate::tracee::world::World;
use crate::tracee::{Input, Invocation, Launch, Output};
use crate::{charts, compiler, run};

/// The options that all jobs share.
#[derive(Clone, Default)]
pub struct Settings<'s> {
    pub run: run::Options<'s>,
    /// The program's own arguments.
    pub arguments: &'s [OsString],
    pub input: Input,
    pub output: Output,
    /// The start of a project's test that each run repeats.
    pub repeats: Option<Arc<Invocation>>,
    pub world: World,
    pub source_map: &'s [(PathBuf, PathBuf)],
    pub skips_initializers: bool,
    /// Whether reports get the charts that a page draws.
    pub draws_charts: bool,
    /// The most bytes that are kept of a reference run.
    pub memory: usize,
}

impl<'s> Settings<'s> {
    pub fn limits(&self) -> Limits<'s> {
        self.run.limits
    }

    pub fn require_going(&self) -> Result<(), Error> {
        if self.limits().is_interrupted() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// The settings for a job that runs the program several times, each with the same input.
    pub fn repeatable(&self) -> Result<Self, Error> {
        Ok(Self { input: self.input.repeatable()?, ..self.clone() })
    }
}

/// A target as the user names it.
#[derive(Clone)]
pub struct Named {
    pub path: PathBuf,
    pub compiler: Option<Compiler>,
}

impl Named {
    /// Fails unless it is a source that can be compiled.
    pub fn compiler_or_default(&self) -> Result<Compiler, Error> {
        let kind = SourceKind::Compiled(explore::language_of(self)?);
        Ok(self.compiler.clone().unwrap_or_else(|| Compiler::default_for(kind)))
    }

    pub fn prepare(&self, limits: Limits<'_>) -> Result<Target, compiler::Error> {
        Target::prepare(&self.path, self.compiler.as_ref(), limits)
    }

    pub fn unoptimized(&self, limits: Limits<'_>) -> Result<Target, compiler::Error> {
        Target::unoptimized(&self.path, self.compiler.as_ref(), limits)
    }

    /// Gives the target and its reference, which is built from the target's source if none is named.
    pub fn with_reference(
        &self,
        reference: Option<&std::path::Path>,
        limits: Limits<'_>,
    ) -> Result<(Target, Target), compiler::Error> {
        Target::with_reference(&self.path, self.compiler.as_ref(), reference, limits)
    }
}

/// A target, with what all its runs in one job share.
pub struct Workspace<'w> {
    pub settings: Settings<'w>,
    pub target: &'w Target,
    pub sources: Sources,
    trace: Option<Trace>,
}

impl<'w> Workspace<'w> {
    pub fn new(target: &'w Target, settings: &Settings<'w>) -> Self {
        let trace = settings.draws_charts.then(Trace::default);
        Self { settings: settings.clone(), target, sources: target.sources(settings.source_map), trace }
    }

    pub fn inputs<'c>(&'c self, region: &'c Region) -> Inputs<'c> {
        Inputs { sources: &self.sources, region, build_command: self.target.command(), trace: self.trace.as_ref() }
    }

    /// How to start the target, or another build of it.
    pub fn launch(&self, program: &Program<'_>) -> Launch {
        Launch {
            program: program.path.clone(),
            arguments: self.settings.arguments.into(),
            input: self.settings.input.clone(),
            output: self.settings.output.clone(),
            repeats: self.settings.repeats.clone(),
            world: self.settings.world.clone(),
            ..Launch::default()
        }
    }

    /// Opens the unoptimized build by which the target is to be judged. The input must be repeatable.
    pub fn reference<'a>(&self, build: &Target, loader: &'a Loader<'a>) -> Result<Reference<'_, 'a>, Error> {
        let program = loader.open(&build.program)?;
        let setup = Setup {
            options: run::Options { follows_only_target: true, ..self.settings.run },
            launch: Launch { stands_for: Some(self.target.program.clone()), ..self.launch(program) },
            budget: self.settings.memory,
            checks_initializers: !self.settings.skips_initializers,
        };
        Ok(Reference::new(program, build.twin_trees.clone(), setup)?)
    }

    /// Points to `explore` if a run has passed, and a salvaged expression in the source has the shape of a known fault.
    pub fn suggest_exploring<'a>(&self, report: &mut Report, program: &'a Program<'a>, region: &Region) {
        if report.outcome() == Outcome::Clean && self.target.can_be_built_unoptimized() {
            report.worth_exploring = crate::checks::lint::first_suspect_shape(program, region);
        }
    }

    /// Adds what a report on the target needs beyond the checks' own results.
    pub fn complete<'a>(&self, report: &mut Report, program: &'a Program<'a>) {
        if let Some(trace) = &self.trace {
            charts::draw(report, trace, program, &self.sources);
            report.producers = program.producers();
        }
        if report.survivors > 0 {
            let message =
                "a child went on running after the program had ended, and was not checked from then on".into();
            report.findings.push(Finding::new(rules::UNCHECKED, message, Place::default()));
        }
        if !self.target.refused_options().is_empty() {
            let message = format!(
                "the source's `{}` was not passed to the compiler, since it is not known to be harmless; --cc can give it",
                self.target.refused_options().join(" ")
            );
            let place = Place { file: Some(self.target.path.display().to_string()), ..Place::default() };
            report.findings.push(Finding::new(rules::UNCHECKED, message, place));
        }
    }
}
