//! `dwcheck TARGET lint`

use std::path::Path;

use super::options::{RunOptions, Session, TargetOptions};
use crate::analysis::lint;
use crate::error::Error;
use crate::finding::Report;
use crate::program::Loader;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck libfoo.so lint --allow stale-stack-offset\n  \
                        dwcheck ./a.out lint --run --deny mixed-types -- input.txt\n\n`dwcheck explain` lists the rules.")]
pub struct Arguments {
    /// Also run the program, and check locations, call sites, unwinding and truth values against the run
    #[arg(long = "run")]
    runs: bool,
    /// Show every finding as text, not only the first few of each rule
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let (session, region) = (Session::open(&arguments.run)?, arguments.target.whole_functions()?);
    let target = arguments.target.prepare(path)?;
    let (loader, sources) = (Loader::lasting(), session.sources(&target));
    let program = loader.open(&target.program)?;
    // With --run, what is to be checked may all be in libraries.
    let is_elsewhere =
        arguments.runs && (program.require_debug_info().is_err() || region.verify_function(&[program]).is_err());
    let mut report = if is_elsewhere { Report::default() } else { lint::run(program, &region)? };
    if arguments.runs {
        let ran = lint::running::run(
            program,
            session.launch(&target),
            &session.run_options(),
            session.settings(&target, &sources),
            &region,
            report,
        );
        session.clear_progress();
        report = ran?;
    }
    let report = session.charted(Report { folds: !arguments.full, ..report }, program, &sources);
    session.conclude(path, report)
}
