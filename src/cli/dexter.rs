//! `dwcheck dexter`: Dexter's own command line and exit status, so that lit needs only another substitution.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::options::seconds;
use super::session::{exit_status, interruptible, write_sections};
use crate::compiler::tool;
use crate::error::Error;
use crate::jobs::{Settings, check};
use crate::render::{Format, Section, text};
use crate::report::{DexterResult, Outcome};
use crate::tracee::Output;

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
    let words = tool::split(&format!("program {}", arguments.target_run_args))?;
    let words: Vec<OsString> = words.into_iter().skip(1).map(Into::into).collect();
    let mut settings = Settings { arguments: &words, output: Output::ToStderr, ..Settings::default() };
    settings.run.limits = interruptible(arguments.timeout_total.filter(|limit| !limit.is_zero()))?;
    let report = check::run_dexter(&arguments.binary, &arguments.file, &settings)?;
    text::write_findings(&mut anstream::stderr(), &report, false)?;
    write_sections(Format::Dexter, &[Section::new(&arguments.binary, &report, Duration::ZERO)])?;
    if report.outcome() == Outcome::Incomplete {
        return Ok(exit_status(report.conclusion()));
    }
    let is_low =
        |result: &DexterResult| matches!(result, DexterResult::Score { score, .. } if *score < arguments.fail_lt);
    Ok(if report.dexter_results.iter().any(is_low) { 2 } else { 0 })
}
