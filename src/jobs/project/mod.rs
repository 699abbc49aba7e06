//! A build tree as a target. Its test command runs natively while each start of one of its programs is recorded, and
//! every such test is then run again under the checks, on all cores.

mod cargo;
mod examine;
pub mod tree;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustc_hash::FxHashMap;

pub use examine::{Examined, Fate, Progress, Status};

use super::compare::{self, Builds};
use super::workers::Share;
use super::{Named, Settings, check, lint};
use crate::compiler::{self, Compiler, Scratch, Target, tool};
use crate::error::Error;
use crate::files;
use crate::limits::Limits;
use crate::query::Region;
use crate::report::{Report, Union};
use crate::tracee::{Launch, TwinTrees};

const SHELL: &str = "/bin/sh";

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{} is a folder, so say how its tests are run, as in --command 'make check'", .0.display())]
    NoCommand(PathBuf),
    #[error("{} is a folder, so name the folder of its unoptimized build too, as in `dwcheck build-O2 diff build-O0`", .0.display())]
    NoReference(PathBuf),
    #[error("{} is not a folder; a build tree is compared with other build trees", .0.display())]
    NotAFolder(PathBuf),
    #[error("{} is the target itself; name the folder of the unoptimized build", .0.display())]
    OwnReference(PathBuf),
    #[error("--cc and --before-cc build a source or a cargo project, and a build tree is built already")]
    IsBuilt,
    #[error("a cargo project's earlier build is made by a command, as in --before-cc 'cargo +1.90'")]
    CargoBefore,
    #[error("the program's own arguments go into --command")]
    Arguments,
    #[error("{} has no twin in {}", program.display(), tree.display())]
    NoTwin { program: PathBuf, tree: PathBuf },
}

/// What the user says of a project.
#[derive(Clone, Copy, Default)]
pub struct Request<'r> {
    pub command: Option<&'r str>,
    pub is_compared: bool,
    pub reference: Option<&'r Path>,
    pub before: Option<&'r Path>,
    pub before_compiler: Option<&'r Compiler>,
}

/// Another build of a project.
enum Twin {
    Tree(TwinTrees),
    /// For each of the target's programs, a copy of this build's.
    Copies(FxHashMap<PathBuf, PathBuf>),
}

pub struct Project {
    /// The real path of the folder in which the command runs.
    root: PathBuf,
    command: String,
    environment: Vec<(&'static str, OsString)>,
    /// The programs that are examined, if not all those under the root.
    programs: Option<Vec<PathBuf>>,
    reference: Option<Twin>,
    before: Option<Twin>,
    _copies: Option<Scratch>,
}

/// Whether a target is a build tree or a cargo project, and not one file.
pub fn is_project(path: &Path) -> bool {
    path.is_dir() || cargo::is_manifest(path)
}

fn real_folder(path: &Path) -> Result<PathBuf, Error> {
    let real = path.canonicalize().map_err(files::Error::reading(path))?;
    if real.is_dir() { Ok(real) } else { Err(Error::refused(Refusal::NotAFolder(path.into()))) }
}

impl Project {
    /// Builds a cargo project. Other trees have been built by the user.
    pub fn open(
        named: &Named,
        request: Request<'_>,
        settings: &Settings<'_>,
        progress: Progress<'_>,
    ) -> Result<Self, Error> {
        if request.reference.is_none()
            && let Some(folder) = cargo::project_at(&named.path)
        {
            return cargo::build(real_folder(&folder)?, named.compiler.as_ref(), request, settings, progress);
        }
        if named.compiler.is_some() || request.before_compiler.is_some() {
            return Err(Error::refused(Refusal::IsBuilt));
        } else if !settings.arguments.is_empty() {
            return Err(Error::refused(Refusal::Arguments));
        } else if request.is_compared && request.reference.is_none() {
            return Err(Error::refused(Refusal::NoReference(named.path.clone())));
        }
        let root = real_folder(&named.path)?;
        let command = match request.command {
            Some(command) => command,
            None if root.join("CTestTestfile.cmake").is_file() => "ctest",
            None => return Err(Error::refused(Refusal::NoCommand(named.path.clone()))),
        };
        if let Some(reference) = request.reference
            && real_folder(reference)? == root
        {
            return Err(Error::refused(Refusal::OwnReference(reference.into())));
        }
        let twin = |path| Ok::<_, Error>(Twin::Tree(TwinTrees { asked_for: root.clone(), given: real_folder(path)? }));
        Ok(Self {
            reference: request.reference.map(twin).transpose()?,
            before: request.before.map(twin).transpose()?,
            root,
            command: command.into(),
            environment: Vec::new(),
            programs: None,
            _copies: None,
        })
    }

    fn other_trees(&self) -> impl Iterator<Item = &Path> {
        self.reference.iter().chain(&self.before).filter_map(|twin| match twin {
            Twin::Tree(trees) if trees.given != self.root => Some(trees.given.as_path()),
            _ => None,
        })
    }

    /// Whether a program or a library is one of the target's. Another build may lie inside its tree.
    fn has(&self, real_path: &Path) -> bool {
        if let Some(programs) = &self.programs {
            return programs.iter().any(|program| program == real_path);
        }
        let is_in_other = |other: &Path| real_path.starts_with(other) && other.starts_with(&self.root);
        real_path.starts_with(&self.root) && !self.other_trees().any(is_in_other)
    }

    fn launch(&self, settings: &Settings<'_>) -> Launch {
        Launch {
            program: SHELL.into(),
            arguments: vec!["-c".into(), self.command.clone().into()],
            folder: Some(self.root.clone()),
            environment: self.environment.clone(),
            input: settings.input.clone(),
            output: settings.output.clone(),
            ..Launch::default()
        }
    }

    /// The command may be what builds a tree's tests. If it fails, the tests that then lack a twin are named.
    fn run_in_other_trees(&self, limits: Limits<'_>, progress: Progress<'_>) -> Result<(), Error> {
        for folder in self.other_trees() {
            progress(Status::Running { command: &self.command, folder });
            let finished = tool::run(Command::new(SHELL).args(["-c", &self.command]).current_dir(folder), limits);
            let finished = finished.map_err(|error| match error {
                compiler::Error::Timeout { limit, .. } => {
                    compiler::Error::Timeout { program: format!("`{}` in {}", self.command, folder.display()), limit }
                }
                other => other,
            })?;
            if !finished.succeeded {
                progress(Status::Failed { folder, errors: &finished.errors });
            }
        }
        Ok(())
    }

    /// Another's program that loads the project's libraries is its own twin, with the other build's libraries.
    fn twin_of(&self, program: &Path, twin: &Twin) -> Result<Target, Error> {
        let lacking =
            |tree: &Path| Error::refused(Refusal::NoTwin { program: self.shorten(program).into(), tree: tree.into() });
        Ok(match twin {
            Twin::Copies(copies) => Target::of_file(copies.get(program).ok_or_else(|| lacking(&self.root))?, None),
            Twin::Tree(trees) if !self.has(program) || trees.given == self.root => {
                Target::of_file(program, Some(trees.clone()))
            }
            Twin::Tree(trees) => {
                Target::of_file(&trees.twin_of(program).ok_or_else(|| lacking(&trees.given))?, Some(trees.clone()))
            }
        })
    }

    fn shorten<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    pub fn compare(
        &self,
        settings: &Settings<'_>,
        region: &Region,
        share: Share,
        progress: Progress<'_>,
    ) -> Result<Report, Error> {
        let reference =
            self.reference.as_ref().ok_or_else(|| Error::refused(Refusal::NoReference(self.root.clone())))?;
        self.run_in_other_trees(settings.limits(), progress)?;
        self.examine(settings, share, progress, |program, settings| {
            let builds = Builds {
                target: Target::of_file(program, None),
                reference: self.twin_of(program, reference)?,
                // All that a new test finds is new.
                before: self.before.as_ref().and_then(|before| self.twin_of(program, before).ok()),
            };
            compare::judge_builds(&builds, settings, region)
        })
    }

    pub fn check(
        &self,
        settings: &Settings<'_>,
        (region, options): (&Region, check::Options<'_>),
        share: Share,
        progress: Progress<'_>,
    ) -> Result<Report, Error> {
        self.examine(settings, share, progress, |program, settings| {
            let named = Named { path: program.into(), compiler: None };
            Ok((check::run(&named, settings, region, options)?.0, None))
        })
    }

    /// Adds what the tests' runs show to the static findings in all the project's programs and libraries.
    pub fn lint(
        &self,
        settings: &Settings<'_>,
        region: &Region,
        share: Share,
        progress: Progress<'_>,
    ) -> Result<Report, Error> {
        let mut union = Union::default();
        union.add(self.examine(settings, share, progress, |program, settings| {
            Ok((lint::run_alone(&Target::of_file(program, None), settings, region)?, None))
        })?);
        if share.has(1) {
            let binaries = self.programs.clone().map_or_else(|| tree::binaries_in(&self.root), Ok)?;
            union.add(lint::read_all(&binaries, settings, region)?);
        }
        Ok(union.finish())
    }
}
