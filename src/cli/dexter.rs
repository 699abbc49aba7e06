//! `dwcheck dexter`: Dexter's own command line and exit status, so that lit needs only another substitution.

use std::path::PathBuf;
use std::time::Duration;

use super::options::{catch_interrupts, seconds, write_sections};
use crate::analysis::dexter;
use crate::error::Error;
use crate::expect::dexter::Test;
use crate::finding::Measure;
use crate::program::Loader;
use crate::render::{Format, Section, text};
use crate::run::Options;
use crate::source::{Source, Sources};
use crate::tracee::{Launch, Output};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dwcheck dexter --fail-lt 1.0 --binary ./a.out -- test.cpp\n\n\
                        Dexter's options for its debugger, its step limit and its verbosity are accepted, and change nothing.")]
pub struct Arguments {
    /// The program, already built
    #[arg(long, value_name = "FILE")]
    binary: PathBuf,
    /// Exit with status 2 if the score of a test with commands is lower
    #[arg(long, value_name = "SCORE", default_value_t = 0.0)]
    fail_lt: f64,
    /// The program's arguments
    #[arg(long, value_name = "TEXT", default_value = "", allow_hyphen_values = true, hide_default_value = true)]
    target_run_args: String,
    /// End the run after this long; 0 for never
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout_total: Option<Duration>,
    #[arg(long = "debugger", hide = true, allow_hyphen_values = true, aliases = ["lldb-executable", "dap-message-log", "max-steps", "timeout-breakpoint", "pause-between-steps"])]
    _ignored_settings: Vec<String>,
    #[arg(short = 'v', short_alias = 'w', long = "verbose", hide = true, action = clap::ArgAction::Count, aliases = ["no-warnings", "use-heuristic", "use-script"])]
    _ignored_flags: u8,
    /// The source or script that has the test
    file: PathBuf,
}

pub fn run(arguments: Arguments) -> Result<u8, Error> {
    let Arguments { binary, file, .. } = &arguments;
    let test = Test::read(&Source::read(file)?)?;
    let test = test.ok_or_else(|| {
        Error::Request(format!("{} has no Dexter script, and no command that expects anything", file.display()))
    })?;
    let words = crate::toolchain::flags::split(&format!("program {}", arguments.target_run_args))?;
    let launch = Launch {
        program: binary.clone(),
        arguments: words[1..].iter().map(Into::into).collect(),
        output: Output::ToStderr,
        ..Launch::default()
    };
    let (interrupt, timeout) = (catch_interrupts()?, arguments.timeout_total.filter(|limit| !limit.is_zero()));
    let options = Options { interrupt: Some(&interrupt), timeout, ..Options::default() };
    let report = dexter::run(Loader::lasting().open(binary)?, launch, &options, &Sources::default(), &test)?;
    text::write_findings(&mut anstream::stderr(), &report)?;
    write_sections(
        Format::Dexter,
        &[Section { target: binary, compiler: None, report: &report, duration: Duration::ZERO }],
    )?;
    report.shortfalls.iter().for_each(|reason| super::complain(reason));
    let is_low = matches!(report.measure, Some(Measure::Score(_, score)) if score < arguments.fail_lt);
    Ok(if is_low || !report.shortfalls.is_empty() { 2 } else { 0 })
}
