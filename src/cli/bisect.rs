//! `dwcheck SOURCE bisect`

use std::path::{Path, PathBuf};

use super::options::{CompareOptions, ProjectOptions, RunOptions, TargetOptions};
use super::reduce::ReduceOptions;
use super::session::Session;
use crate::error::Error;
use crate::files::{self, OutputFile};
use crate::jobs::bisect::{self, Bisected, Progress};
use crate::jobs::dossier::Dossier;
use crate::jobs::reduce::Judging;
use crate::jobs::reproduce;
use crate::jobs::var::Selection;
use crate::render::terminal::remark;
use crate::render::{self, markdown};
use crate::report::{Outcome, Report, Rule};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck prog.c bisect c --cc 'clang-22 -O2'\n  \
                        dwcheck prog.c bisect c --at prog.c:12 --expect 'a < b' --cc 'gcc -O2' --report bug.md")]
pub struct Arguments {
    /// The variable [default: the first that is wrong]
    #[arg(value_name = "NAME")]
    name: Option<String>,
    /// What the variable must be [default: the source's expectations if one fails, and else what `diff` says]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, requires = "name")]
    expect: Vec<String>,
    /// Look into the first finding of this rule, such as wrong-line or lost-variable [default: the first wrong value]
    #[arg(long, value_name = "RULE", value_parser = super::options::rule)]
    rule: Option<Rule>,
    /// Take the finding from `explore`, and not from a run of the source's own `main`
    #[arg(long, conflicts_with = "expect")]
    explore: bool,
    /// Another source of the program; give it once for each
    #[arg(long, value_name = "SOURCE", conflicts_with = "explore")]
    with: Vec<PathBuf>,
    /// Write a bug report in Markdown
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    reducing: ReduceOptions,
    #[command(flatten)]
    project: ProjectOptions,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

/// The file that `--report` names, if it was given.
pub struct ReportFile(Option<OutputFile>);

impl ReportFile {
    pub fn new(path: Option<&Path>) -> Result<Self, files::Error> {
        path.map(|path| OutputFile::new(path, markdown::FILE_KIND)).transpose().map(Self)
    }

    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    pub fn write(self, dossier: Option<Dossier>) -> Result<(), files::Error> {
        self.0.zip(dossier).map_or(Ok(()), |(file, dossier)| file.write(&markdown::report(&dossier)))
    }
}

pub fn progress(options: &RunOptions) -> Progress<'static> {
    if options.quiet { &|_, _| {} } else { &render::bisect::show_build }
}

pub fn run(path: &Path, mut arguments: Arguments) -> Result<u8, Error> {
    // An answer makes the exit status 1, even for a note.
    arguments.run.report.deny.extend(arguments.rule);
    let selection = Selection::parse(arguments.name.as_slice(), &arguments.expect, arguments.target.region())?;
    let file = ReportFile::new(arguments.report.as_deref())?;
    let mut session = Session::open(&arguments.run)?;
    session.settings.memory = arguments.comparing.bytes();
    let (settings, progress) = (&session.settings.repeatable()?, progress(&arguments.run));
    let reduced = arguments.reducing.open(settings)?;
    let named = arguments.project.apply(arguments.target.named(path))?;
    let isolated = match &arguments.with[..] {
        [] => None,
        others => Some(bisect::isolate(&named, others, settings, &selection, arguments.rule)?),
    };
    let named = isolated.as_ref().map_or(&named, |isolated| &isolated.named);
    // One file of a project is no program.
    let explores = arguments.explore || (arguments.project.is_given() && isolated.is_none());
    let found = explores.then(|| reproduce::first_found(named, settings, &selection, arguments.rule, 0)).transpose()?;
    let mut bisected = match &found {
        Some(Err(report)) => Bisected { report: Report::clone(report), dossier: None },
        Some(Ok((reproducer, finding))) => {
            reproduce::bisect(named, (reproducer, finding), settings, progress, file.is_wanted())?
        }
        None => bisect::run(named, settings, &selection, arguments.rule, progress, file.is_wanted())?,
    };
    let report = &mut bisected.report;
    if let (Some(reduced), Some(finding)) = (reduced, bisect::first_fault(report, None, arguments.rule)) {
        let words = arguments.run.program.words();
        let (built, judging) = match &found {
            Some(Ok((reproducer, _))) => (&reproducer.named, Judging::Explore),
            _ => (named, Judging::Diff(&words)),
        };
        reduced.write(reduced.of_source((named, &built.path), judging, finding, report.culprits.first())?, report)?;
    }
    if let Some(isolated) = &isolated {
        isolated.name_sources(&mut bisected);
    }
    let Bisected { report, dossier } = bisected;
    if report.outcome() == Outcome::Clean && report.findings.is_empty() {
        let with_name = arguments.name.as_ref().map_or_default(|name| format!(" with `{name}`"));
        remark(&format!("nothing is wrong{with_name}, so there is no pass to name"));
    }
    file.write(dossier)?;
    session.conclude(path, report)
}
