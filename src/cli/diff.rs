//! `dwcheck TARGET diff`

use std::io::{stderr, stdout};
use std::path::{Path, PathBuf};

use super::bisect::{ReportFile, progress};
use super::options::{CompareOptions, RunOptions, TargetOptions};
use super::reduce::{ReduceOptions, ReducedFile};
use super::session::Session;
use crate::error::Error;
use crate::jobs::bisect::first_fault;
use crate::jobs::compare::{self, Compared};
use crate::jobs::reduce::Judging;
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
    reducing: ReduceOptions,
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
    let reduced = arguments.reducing.open(&session.settings)?;
    let needs_pass = file.is_wanted() || reduced.as_ref().is_some_and(ReducedFile::is_lit_test);
    let bisecting = needs_pass.then(|| progress(&arguments.run));
    let Compared { mut report, output, dossier } =
        compare::run(&named, arguments.reference.as_deref(), &session.settings, &region, bisecting)?;
    clear_progress();
    match output {
        Some(output) if arguments.run.format == Format::Text => output.replay(&mut stdout(), &mut stderr())?,
        Some(output) => output.replay(&mut stderr(), &mut stderr())?,
        None => {}
    }
    file.write(dossier)?;
    if let (Some(reduced), Some(finding)) = (reduced, first_fault(&report, None, None)) {
        let judging = Judging::Diff(&arguments.run.program.words());
        reduced.write(reduced.of_source((&named, path), judging, finding, report.culprits.first())?, &mut report)?;
    }
    session.conclude(path, report)
}
