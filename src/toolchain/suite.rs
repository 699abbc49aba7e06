//! `test`: building and checking many sources with several compilers, on all cores.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{SourceKind, Target};
use crate::analysis::check::{Settings, whole_program};
use crate::analysis::watchlist::Region;
use crate::error::Error;
use crate::expect::guality::{self, Recipe};
use crate::finding::{Report, Verdict};
use crate::program::Loader;
use crate::run::Options;
use crate::source::Source;
use crate::tracee::{Launch, Output};

/// One source with one compiler.
#[derive(Clone, Debug)]
pub struct Case {
    pub source: PathBuf,
    pub compiler: String,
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

impl Status {
    pub fn of(report: &Report) -> Self {
        match report.exit_status() {
            2 => Self::Broken,
            1 => Self::Failed,
            _ if report.findings.iter().any(|finding| finding.known) => Self::KnownFailure,
            _ if report.checked == 0 && report.tests.iter().all(|test| test.result == Verdict::Unsupported) => {
                Self::Skipped
            }
            _ => Self::Passed,
        }
    }
}

fn sources_under(path: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in path.read_dir()? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
            true => sources_under(&entry.path(), found)?,
            false => found.extend(Some(entry.path()).filter(|path| SourceKind::of(path).is_some())),
        }
    }
    Ok(())
}

/// Every source with each compiler of its language, or else with the language's default, in a fixed order.
pub fn cases(paths: &[PathBuf], compilers: &[String]) -> Result<Vec<Case>, Error> {
    let mut sources = Vec::new();
    for path in paths {
        match SourceKind::of(path) {
            Some(_) if path.is_file() => sources.push(path.clone()),
            None if path.is_file() => {
                return Err(Error::Request(format!("{} is not a C, C++, Rust or assembly source", path.display())));
            }
            _ => sources_under(path, &mut sources)
                .map_err(|error| Error::Request(format!("cannot read {}: {error}", path.display())))?,
        }
    }
    sources.sort();
    sources.dedup();
    let with_compilers = |source: PathBuf| {
        let kind = SourceKind::of(&source).unwrap_or(SourceKind::Assembly);
        let mut fitting: Vec<&str> =
            compilers.iter().map(String::as_str).filter(|compiler| kind.is_built_by(compiler)).collect();
        fitting.truncate(if kind == SourceKind::Assembly { 1 } else { usize::MAX });
        fitting.extend(fitting.is_empty().then(|| kind.default_compiler()));
        fitting.into_iter().map(move |compiler| Case { source: source.clone(), compiler: compiler.into() })
    };
    let cases: Vec<Case> = sources.into_iter().flat_map(with_compilers).collect();
    if cases.is_empty() {
        Err(Error::Request("there are no C, C++, Rust or assembly sources there".into()))
    } else {
        Ok(cases)
    }
}

pub struct Suite<'s> {
    pub options: Options<'s>,
    pub arguments: &'s [OsString],
    pub remappings: &'s [(PathBuf, PathBuf)],
    pub infers: bool,
    pub judges_every_stop: bool,
    pub jobs: usize,
}

impl Suite<'_> {
    /// Runs the cases, and hands each to `report` on the calling thread, in the order in which they were given.
    pub fn run(&self, cases: &[Case], mut report: impl FnMut(Finished) -> Result<(), Error>) -> Result<(), Error> {
        let is_going = |_: &_| !self.options.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed));
        let (mut waiting, mut due) = (std::collections::BTreeMap::new(), 0);
        let work = |(number, case)| (number, self.finish(case));
        super::workers::run(
            cases.iter().enumerate().take_while(is_going),
            self.jobs.min(cases.len()),
            work,
            |(number, finished)| {
                waiting.insert(number, finished);
                while let Some(finished) = waiting.remove(&due) {
                    report(finished)?;
                    due += 1;
                }
                Ok(())
            },
        )?;
        waiting.into_values().try_for_each(report)
    }

    fn finish(&self, case: &Case) -> Finished {
        let start = Instant::now();
        let report = self
            .check(case)
            .unwrap_or_else(|error| Report { shortfalls: vec![error.to_string()], ..Report::default() });
        let report = Report {
            case: Some(format!(
                "{} ({})",
                case.source.strip_prefix(".").unwrap_or(&case.source).display(),
                case.compiler
            )),
            ..report
        };
        Finished { case: case.clone(), report, duration: start.elapsed() }
    }

    fn check(&self, case: &Case) -> Result<Report, Error> {
        let source = Source::read(&case.source)?;
        if Recipe::of(&source)?.is_skipped(&super::flags::split(&case.compiler)?) {
            return Ok(Report::unsupported(
                &case.source,
                "dg-skip-if",
                "its directives leave out this target or these options",
            ));
        }
        if guality::is_no_test(&source) {
            return Ok(Report::unsupported(&case.source, "dg-do", "it has `dg-do` and no `gdb-test`"));
        }
        let target = Target::prepare(&case.source, Some(&case.compiler))?;
        let sources = target.sources(self.remappings);
        let settings = Settings {
            judges_every_stop: self.judges_every_stop,
            ..Settings::new(&sources, &target.command, self.infers)
        };
        let input = Some(std::fs::File::open("/dev/null")?);
        let launch = Launch {
            program: target.program.clone(),
            arguments: self.arguments.into(),
            input,
            output: Output::Discarded,
            ..Launch::default()
        };
        let loader = Loader::default();
        Ok(whole_program::run(loader.open(&target.program)?, launch, &self.options, settings, &Region::default(), &[])?
            .0)
    }
}
