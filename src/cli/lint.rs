//! `dwcheck TARGET lint`

use std::path::Path;

use super::options::{RunOptions, TargetOptions};
use super::session::Session;
use crate::error::Error;
use crate::jobs::lint;
use crate::render::Section;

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
    let region = arguments.target.whole_functions()?;
    let session = Session::open(&arguments.run)?;
    let report = lint::run(&arguments.target.named(path), &session.settings, &region, arguments.runs)?;
    session.conclude_as(path, report, |section| Section { folds: !arguments.full, unit: "expression", ..section })
}
