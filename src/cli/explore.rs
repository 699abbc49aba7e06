//! `dwcheck SOURCE explore`

use std::path::{Path, PathBuf};

use super::bisect::{ReportFile, progress};
use super::options::{CompareOptions, RunOptions, TargetOptions};
use super::session::Session;
use crate::error::Error;
use crate::jobs::explore::{self, Effort};
use crate::jobs::reproduce;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck util.c explore --cc 'clang-22 -O2'\n  \
                        dwcheck util.c explore --in halve --cc 'clang-22 -O2' --report bug.md")]
pub struct Arguments {
    /// How many calls of each function are judged, beyond those that reach new code
    #[arg(long, value_name = "N", default_value_t = Effort::default().calls as u32, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    calls: u32,
    /// Another seed gives other inputs
    #[arg(long, value_name = "N", default_value_t = Effort::default().seed as u32)]
    seed: u32,
    /// Write a bug report on the first finding, in Markdown, with its pass and a program that shows it
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let file = ReportFile::new(arguments.report.as_deref())?;
    let mut session = Session::open(&arguments.run)?;
    session.settings.memory = arguments.comparing.bytes();
    let (named, region) = (arguments.target.named(path), arguments.target.region());
    let effort = Effort { seed: arguments.seed.into(), calls: arguments.calls as usize };
    let mut exploration = explore::run(&named, &session.settings, &region, effort)?;
    if file.is_wanted()
        && let Some(bisected) =
            reproduce::bisect_first(&named, &exploration, &session.settings, progress(&arguments.run))?
    {
        exploration.report.culprits = bisected.report.culprits;
        file.write(bisected.dossier)?;
    }
    session.conclude(path, exploration.report)
}
