//! `dwcheck TARGET debug`

use std::path::{Path, PathBuf};

use super::options::{BuildOptions, CompareOptions, ProgramOptions};
use super::signals;
use crate::error::Error;
use crate::jobs::Settings;
use crate::limits::Limits;
use crate::prompt;

#[derive(clap::Parser)]
#[command(
    after_help = "Examples:\n  dwcheck ./a.out debug\n  dwcheck ./prog-O2 debug --reference ./prog-O0 -- input.txt\n  \
                        echo 'next-finding' | dwcheck ./a.out debug\n\n`help` at the prompt lists the commands."
)]
pub struct Arguments {
    /// The unoptimized build by which `next-finding` and `salvage` judge
    #[arg(long, value_name = "FILE")]
    reference: Option<PathBuf>,
    /// Read commands from this file first; may be repeated
    #[arg(short = 'x', long, value_name = "FILE")]
    command: Vec<PathBuf>,
    /// The most memory for the record of the run. Past it, the oldest steps are dropped
    #[arg(long, value_name = "MEGABYTES", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(2..))]
    history: u32,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    build: BuildOptions,
    #[command(flatten)]
    program: ProgramOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let named = arguments.build.named(path);
    let limits = Limits::default();
    let (target, reference) = match &arguments.reference {
        Some(path) => named.with_reference(Some(path), limits).map(|(target, reference)| (target, Some(reference)))?,
        None => (named.prepare(limits)?, None),
    };
    let settings = Settings { memory: arguments.comparing.bytes(), ..arguments.program.settings(limits) };
    signals::leave_ctrl_c_to_the_prompt();
    prompt::run(&target, reference.as_ref(), settings, arguments.history, &arguments.command)
}
