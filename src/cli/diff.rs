//! `dwcheck TARGET diff`

use std::io::{stderr, stdout};
use std::path::{Path, PathBuf};

use super::bisect::{ReportFile, progress};
use super::options::{CompareOptions, RunOptions, TargetOptions};
use super::session::Session;
use crate::error::Error;
use crate::jobs::compare::{self, Compared};
use crate::render::Format;
use crate::render::terminal::clear_progress;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck ./prog-O2 diff ./prog-O0\n  \
                        dwcheck prog.c diff --cc 'clang-22 -O2' --report bug.md")]
pub struct Arguments {
    /// The same program built with -O0 -g, or its source [default: built from a source target]
    #[arg(value_name = "REFERENCE")]
    reference: Option<PathBuf>,
    /// Write a bug report on the first finding, in Markdown. For a source target, that also names the pass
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
    let bisecting = file.is_wanted().then(|| progress(&arguments.run));
    let Compared { report, output, dossier } =
        compare::run(&named, arguments.reference.as_deref(), &session.settings, &region, bisecting)?;
    clear_progress();
    match output {
        Some(output) if arguments.run.format == Format::Text => output.replay(&mut stdout(), &mut stderr())?,
        Some(output) => output.replay(&mut stderr(), &mut stderr())?,
        None => {}
    }
    file.write(dossier)?;
    session.conclude(path, report)
}
