//! `dwcheck SOURCE bisect`

use std::path::{Path, PathBuf};

use super::options::{CompareOptions, RunOptions, TargetOptions};
use super::session::Session;
use crate::error::Error;
use crate::files::{self, OutputFile};
use crate::jobs::bisect::{self, Bisected, Progress};
use crate::jobs::dossier::Dossier;
use crate::jobs::reproduce;
use crate::jobs::var::Selection;
use crate::render::terminal::remark;
use crate::render::{self, markdown};
use crate::report::{Outcome, Rule};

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
    /// Write a bug report in Markdown
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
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
    arguments.run.deny.extend(arguments.rule);
    let selection = Selection::parse(arguments.name.as_slice(), &arguments.expect, arguments.target.region())?;
    let file = ReportFile::new(arguments.report.as_deref())?;
    let mut session = Session::open(&arguments.run)?;
    session.settings.memory = arguments.comparing.bytes();
    let named = arguments.target.named(path);
    let (settings, progress) = (&session.settings, progress(&arguments.run));
    let Bisected { report, dossier } = if arguments.explore {
        let (reproducer, finding) = reproduce::first_found(&named, settings, &selection, arguments.rule, 0)?;
        reproduce::bisect(&named, (&reproducer, &finding), settings, progress, file.is_wanted())?
    } else {
        bisect::run(&named, settings, &selection, arguments.rule, progress, file.is_wanted())?
    };
    if report.outcome() == Outcome::Clean && report.findings.is_empty() {
        let with_name = arguments.name.as_ref().map(|name| format!(" with `{name}`")).unwrap_or_default();
        remark(&format!("nothing is wrong{with_name}, so there is no pass to name"));
    }
    file.write(dossier)?;
    session.conclude(path, report)
}
