//! `test`: building and checking many sources with several compilers, on all cores.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::explore::Effort;
use super::transform::{self, Toolkit};
use super::workers::{self, Share};
use super::{Named, Settings, check};
use crate::checks::expectations;
use crate::compiler::{Compiler, SourceKind};
use crate::error::Error;
use crate::expect::guality::{self, Recipe};
use crate::files;
use crate::limits::Limits;
use crate::program::producer::Family;
use crate::query::Region;
use crate::report::{Conclusion, Finding, Outcome, Place, Report, Shortfall, Unjudged, rules};
use crate::source::Source;
use crate::tracee::{Exit, Input, Output};
use crate::{compiler, explore, ir};

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{} is not a C, C++, Rust or assembly source, nor LLVM's IR", .0.display())]
    NotASource(PathBuf),
    #[error("there are no C, C++, Rust or assembly sources there")]
    NoSources,
    #[error("the suite was interrupted")]
    Interrupted,
    #[error("some tests could not be built or run")]
    Broken,
}

/// One source with one compiler.
#[derive(Clone, Debug)]
pub struct Case {
    pub source: PathBuf,
    pub compiler: Compiler,
}

pub struct Finished {
    pub case: Case,
    pub report: Report,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Passed,
    /// Its only failures were known.
    KnownFailure,
    Failed,
    /// Nothing in it could be checked.
    Skipped,
    /// It could not be built, run or finished.
    Broken,
}

impl Finished {
    pub fn new(case: Case, report: Report, duration: Duration) -> Self {
        let name = format!("{} ({})", case.source.strip_prefix(".").unwrap_or(&case.source).display(), case.compiler);
        Self { case, report: Report { case: Some(name), ..report }, duration }
    }

    pub fn status(&self) -> Status {
        match self.report.outcome() {
            Outcome::Incomplete => Status::Broken,
            Outcome::Failed => Status::Failed,
            Outcome::NothingJudged => Status::Skipped,
            Outcome::Clean if self.report.findings.iter().any(|finding| finding.known) => Status::KnownFailure,
            Outcome::Clean => Status::Passed,
        }
    }

    /// How the program ended, if a signal killed it.
    pub fn death(&self) -> Option<Exit> {
        self.report.program_exit().filter(|exit| matches!(exit, Exit::Signal(_)))
    }
}

fn is_test(path: &Path) -> bool {
    SourceKind::of_name(path).is_some() || ir::is_ir(path)
}

/// Adds the sources under a folder. Links are followed, and each real folder is entered once.
fn find_sources(folder: &Path, entered: &mut BTreeSet<PathBuf>, found: &mut Vec<PathBuf>) -> Result<(), files::Error> {
    let list = || -> std::io::Result<_> {
        let paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
        Ok((folder.canonicalize()?, paths))
    };
    let (real, mut paths) = list().map_err(files::Error::reading(folder))?;
    if !entered.insert(real) {
        return Ok(());
    }
    paths.retain(|path| !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    // A folder is named by its own path, and not by a link beside it.
    paths.sort_by_key(|path| (path.is_symlink(), path.clone()));
    for path in paths {
        if path.is_dir() {
            find_sources(&path, entered, found)?;
        } else if is_test(&path) {
            found.push(path);
        }
    }
    Ok(())
}

/// This share of every source with each compiler of its language, or else with the language's default. The order is the
/// same everywhere.
pub fn cases(paths: &[PathBuf], compilers: &[Compiler], share: Share, limits: Limits<'_>) -> Result<Vec<Case>, Error> {
    let mut sources = Vec::new();
    let mut entered = BTreeSet::new();
    for path in paths {
        if !path.is_file() {
            find_sources(path, &mut entered, &mut sources)?;
        } else if is_test(path) {
            sources.push(path.clone());
        } else {
            return Err(Error::refused(Refusal::NotASource(path.clone())));
        }
    }
    sources.sort();
    sources.dedup();
    // A compiler that does not answer is taken for one of C, and each of its tests then says what is wrong.
    let (of_rust, of_c): (Vec<&Compiler>, Vec<&Compiler>) =
        compilers.iter().partition(|compiler| matches!(compiler.family(limits), Ok(Some(Family::Rustc))));
    let mut cases = Vec::new();
    for source in sources {
        let Some(kind) = SourceKind::of_name(&source) else {
            cases.push(Case { source, compiler: "opt".parse()? });
            continue;
        };
        let fitting = match kind {
            SourceKind::RUST => &of_rust[..],
            SourceKind::Assembly => &of_c[..of_c.len().min(1)],
            SourceKind::Compiled(_) => &of_c[..],
        };
        if fitting.is_empty() {
            cases.push(Case { source: source.clone(), compiler: Compiler::default_for(kind) });
        }
        cases.extend(fitting.iter().map(|&compiler| Case { source: source.clone(), compiler: compiler.clone() }));
    }
    if cases.is_empty() {
        return Err(Error::refused(Refusal::NoSources));
    }
    Ok(cases.into_iter().zip(1..).filter(|(_, number)| share.has(*number)).map(|(case, _)| case).collect())
}

/// Runs the cases, and hands each to `take` on the calling thread, in the order in which they were given.
pub fn run(
    cases: &[Case],
    settings: &Settings<'_>,
    share: Share,
    judges_every_stop: bool,
    toolkit: Option<&Toolkit>,
    take: impl FnMut(Finished) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut settings =
        Settings { input: Input::Nothing, output: Output::Discarded, draws_charts: false, ..settings.clone() };
    settings.run.progress = None;
    let options = expectations::Options { judges_every_stop, fills_blanks: false };
    let jobs = cases.iter().take_while(|_| !settings.limits().is_interrupted());
    workers::run_in_order(jobs, share.jobs.min(cases.len()), |case| finish(case, &settings, options, toolkit), take)
}

fn finish(case: &Case, settings: &Settings<'_>, options: expectations::Options, toolkit: Option<&Toolkit>) -> Finished {
    let start = Instant::now();
    let broken = |error| Report { shortfalls: vec![Shortfall::other(error)], ..Report::default() };
    let checked = match toolkit {
        Some(toolkit) if ir::is_ir(&case.source) => explore_case(case, settings, toolkit),
        _ => check_case(case, settings, options),
    };
    let mut finished = Finished::new(case.clone(), checked.unwrap_or_else(broken), start.elapsed());
    if let Some(death) = finished.death() {
        let place = Place { file: Some(case.source.display().to_string()), ..Place::default() };
        let message = format!("the program {death}, so what it had still to run was not checked");
        finished.report.findings.push(Finding::new(rules::UNCHECKED, message, place));
    }
    finished
}

/// Many of LLVM's tests are about other machines, or about errors, so one that its tools refuse is only left out.
fn explore_case(case: &Case, settings: &Settings<'_>, toolkit: &Toolkit) -> Result<Report, Error> {
    use compiler::Error::{Rejected, Timeout, ToolFailed};
    match transform::run(&case.source, toolkit, settings, &Region::default(), Effort::FOR_MANY) {
        Err(
            error @ (Error::Compiler(ToolFailed { .. } | Rejected { .. } | Timeout { .. })
            | Error::Refused(_)
            | Error::Explore(explore::Error::NotStarted(_))),
        ) => Ok(Report::unsupported(&case.source, "RUN", &error.to_string())),
        result => result,
    }
}

fn check_case(case: &Case, settings: &Settings<'_>, options: expectations::Options) -> Result<Report, Error> {
    let source = Source::read(&case.source)?;
    if Recipe::of(&source)?.is_skipped(case.compiler.words()) {
        return Ok(Report::unsupported(
            &case.source,
            "dg-skip-if",
            "its directives leave out this target or these options",
        ));
    }
    if guality::is_no_test(&source) {
        return Ok(Report::unsupported(&case.source, "dg-do", "it has `dg-do` and no `gdb-test`"));
    }
    let named = Named { path: case.source.clone(), compiler: Some(case.compiler.clone()) };
    let options = check::Options { files: &[], expectations: options };
    Ok(check::run(&named, settings, &Region::default(), options)?.0)
}

/// What is missing of a suite of `cases` tests.
pub fn shortfalls(all: &[Finished], cases: usize) -> Vec<Shortfall> {
    if all.len() < cases { vec![Shortfall::other(Refusal::Interrupted)] } else { Vec::new() }
}

/// How a suite, or one shard of it, has ended.
pub fn conclude(all: &[Finished], mut shortfalls: Vec<Shortfall>, is_shard: bool) -> Conclusion {
    let count = |status| all.iter().filter(|finished| finished.status() == status).count();
    if shortfalls.is_empty() && count(Status::Broken) > 0 {
        shortfalls.push(Shortfall::other(Refusal::Broken));
    }
    // A shard may well get only the tests that are for other compilers.
    let has_judged = count(Status::Skipped) < all.len() || is_shard;
    Conclusion::of(&shortfalls, count(Status::Failed), (!has_judged).then_some(Unjudged::NoTest))
}
