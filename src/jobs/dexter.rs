//! One Dexter test and nothing else, as Dexter runs it, and the filling of a script's blanks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Settings, Workspace};
use crate::checks::dexter::{Judge, Survey, Visitor, Walk};
use crate::checks::{Driver, Subjects};
use crate::compiler::Target;
use crate::error::Error;
use crate::expect;
use crate::expect::dexter::{Filled, Test, Whereabouts};
use crate::program::{Loader, Program};
use crate::query::Region;
use crate::report::{DebuggerStop, Report};
use crate::source::Source;
use crate::tracee::world::{Log, World};
use crate::tracee::{Launch, Output};

#[derive(Debug, thiserror::Error)]
#[error("{} has no Dexter script, and no command that expects anything", .0.display())]
struct NoDexterTest(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("the blanks of {} were not filled, because the run was cut short", .0.display())]
struct CutShort(PathBuf);

/// Reads the test of a source, if it has one. Without a program, functions are taken to be in that source.
pub(super) fn read<'a>(
    source: &Source,
    root: Option<&Path>,
    program: Option<&'a Program<'a>>,
) -> Result<Option<Test>, expect::Error> {
    let file_of_function = |name: &str| {
        let routines = program?.routines_named(name);
        let declared = routines.iter().find(|scope| scope.routine().name == name)?.routine().declared_at?;
        let is_own = source.path.file_name().is_some_and(|own| declared.file.is_named(own.as_ref()));
        if is_own { None } else { Some(declared.file.path.clone()) }
    };
    Test::read(source, Whereabouts { root, file_of_function: &file_of_function })
}

/// A Dexter test can give the program's arguments.
pub(super) fn launch_for(workspace: &Workspace<'_>, program: &Program<'_>, tests: &[Test]) -> Launch {
    let mut launch = workspace.launch(program);
    if let Some(arguments) = tests.iter().find_map(|test| test.arguments.as_ref()) {
        launch.arguments = arguments.iter().map(Into::into).collect();
    }
    launch
}

fn walk<'a>(
    workspace: &Workspace<'_>,
    program: &'a Program<'a>,
    test: &Test,
    visitor: impl Visitor,
) -> Result<Report, Error> {
    let region = Region::default();
    let mut driver = Driver::new(workspace.inputs(&region), Subjects::None);
    driver.add(Walk::new(test, visitor));
    Ok(driver.run(program, launch_for(workspace, program, std::slice::from_ref(test)), &workspace.settings.run)?)
}

/// Runs the program once, to see what a script's blanks should hold. The test then wants those values.
pub(super) fn fill<'a>(
    workspace: &Workspace<'_>,
    program: &'a Program<'a>,
    test: &mut Test,
) -> Result<Option<Filled>, Error> {
    if !test.has_blanks() {
        return Ok(None);
    }
    let mut stops = Vec::new();
    if !walk(workspace, program, test, Survey(&mut stops))?.ending.is_none_or(|ending| ending.is_complete()) {
        return Err(Error::refused(CutShort(test.file.clone())));
    }
    Ok(test.fill(&stops)?)
}

pub struct Request<'r> {
    pub binary: &'r Path,
    pub file: &'r Path,
    pub source_root: Option<&'r Path>,
}

impl Request<'_> {
    fn read<'a>(&self, program: Option<&'a Program<'a>>) -> Result<Test, Error> {
        let test = read(&Source::read(self.file)?, self.source_root, program)?;
        test.ok_or_else(|| Error::refused(NoDexterTest(self.file.into())))
    }

    /// The script as it is understood. The binary is not opened.
    pub fn script(&self) -> Result<String, Error> {
        Ok(self.read(None)?.script_text())
    }

    fn open(&self, settings: &Settings<'_>) -> Result<(Target, &'static Program<'static>, Test), Error> {
        // A mistake in the test is told before one in the binary.
        let opened = Target::prepare(self.binary, None, settings.limits())
            .map_err(Error::from)
            .and_then(|target| Ok((Loader::lasting().open(&target.program)?, target)));
        let test = self.read(opened.as_ref().ok().map(|(program, _)| *program))?;
        let (program, target) = opened?;
        Ok((target, program, test))
    }

    pub fn stops(&self, settings: &Settings<'_>) -> Result<(Report, Vec<DebuggerStop>), Error> {
        let (target, program, test) = self.open(settings)?;
        let mut stops = Vec::new();
        let report = walk(&Workspace::new(&target, settings), program, &test, Survey(&mut stops))?;
        Ok((report, stops))
    }

    /// Dexter judges the very run that has filled the blanks, so that run is replayed.
    pub fn judge(&self, settings: &Settings<'_>) -> Result<(Report, Option<Filled>), Error> {
        let (target, program, mut test) = self.open(settings)?;
        let (mut settings, mut filled) = (settings.clone(), None);
        if test.has_blanks() {
            let log = Arc::new(Log::with_input());
            settings.world = World::Recorded(log.clone());
            filled = fill(&Workspace::new(&target, &settings), program, &mut test)?;
            log.close();
            settings.world = World::after(&log);
            settings.output = Output::Discarded;
        }
        Ok((walk(&Workspace::new(&target, &settings), program, &test, Judge::of(&test))?, filled))
    }
}
