//! `dwcheck TARGET check`

use std::path::{Path, PathBuf};

use super::Usage;
use super::options::{RunOptions, TargetOptions};
use super::project::{Opened, TreeOptions};
use super::session::Session;
use crate::checks::expectations;
use crate::error::Error;
use crate::jobs::check::{self, Updated};
use crate::jobs::merge::Job;
use crate::jobs::project::Request;
use crate::render::counted;
use crate::render::terminal::remark;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dwcheck ./a.out check\n  dwcheck ./a.out check expected.dwcheck --format junit\n  \
                        dwcheck prog.c check --cc 'gcc -O0' --update\n  dwcheck build check --command 'make check'"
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
    #[command(flatten)]
    tree: TreeOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let session = Session::open(&arguments.run)?;
    let expectations =
        expectations::Options { fills_blanks: arguments.update, judges_every_stop: arguments.every_stop };
    let options = check::Options { files: &arguments.files, expectations };
    let (named, region) = (arguments.target.named(path), arguments.target.region());
    if arguments.tree.apply_to(path)? {
        if arguments.update {
            return Err(Error::refused(Usage::NeedsOneProgram));
        }
        let Opened { project, share, progress } =
            arguments.tree.open(Job::Check, &named, Request::default(), &arguments.run, &session.settings)?;
        let report = project.check(&session.settings, (&region, options), share, progress)?;
        return session.conclude(path, report);
    }
    let (report, updated) = check::run(&named, &session.settings, &region, options)?;
    if let Some(Updated { expectations, files }) = updated {
        remark(&format!("filled in {} in {}", counted(expectations, "expectation"), counted(files, "file")));
    }
    session.conclude(path, report)
}
