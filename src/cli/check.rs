//! `dwcheck TARGET check`

use std::path::{Path, PathBuf};

use super::options::{RunOptions, TargetOptions};
use super::session::Session;
use crate::checks::expectations;
use crate::error::Error;
use crate::jobs::check::{self, Updated};
use crate::render::counted;
use crate::render::terminal::remark;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dwcheck ./a.out check\n  dwcheck ./a.out check expected.dwcheck --format junit\n  \
                        dwcheck prog.c check --cc 'gcc -O0' --update"
)]
pub struct Arguments {
    /// Check only the expectations in these sources or expectation files
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write the values that are seen into blank expectations
    #[arg(long)]
    update: bool,
    /// Check guality's directives at every stop, and not only at the first
    #[arg(long)]
    every_stop: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let session = Session::open(&arguments.run)?;
    let expectations =
        expectations::Options { fills_blanks: arguments.update, judges_every_stop: arguments.every_stop };
    let options = check::Options { files: &arguments.files, expectations };
    let (report, updated) =
        check::run(&arguments.target.named(path), &session.settings, &arguments.target.region(), options)?;
    if let Some(Updated { expectations, files }) = updated {
        remark(&format!("filled in {} in {}", counted(expectations, "expectation"), counted(files, "file")));
    }
    session.conclude(path, report)
}
