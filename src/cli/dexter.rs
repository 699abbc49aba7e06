//! `dwcheck dexter`: Dexter's own command line and exit status, so that lit needs only another substitution.

use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::options::seconds;
use super::session::{exit_status, interruptible, write_sections};
use crate::compiler::tool;
use crate::error::Error;
use crate::expect::dexter::Filled;
use crate::expect::update;
use crate::files;
use crate::jobs::Settings;
use crate::jobs::dexter::Request;
use crate::render::dexter::{result_files, write_stops};
use crate::render::terminal::remark;
use crate::render::{Format, Section, inert, text};
use crate::report::{DexterResult, Outcome, Report};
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
    /// The folder that a script's `file:` keys start from [default: the script's own]
    #[arg(long, value_name = "FOLDER")]
    source_root_dir: Option<PathBuf>,
    /// Save the metrics here, and a copy of the script with its blanks filled
    #[arg(long, value_name = "FOLDER")]
    results_directory: Option<PathBuf>,
    /// Only read the script, and print it
    #[arg(long)]
    skip_run: bool,
    /// Print each stop with its values, and judge nothing
    #[arg(long)]
    skip_evaluate: bool,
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
    let request =
        Request { binary: &arguments.binary, file: &arguments.file, source_root: arguments.source_root_dir.as_deref() };
    if arguments.skip_run {
        for line in request.script()?.lines() {
            writeln!(anstream::stdout(), "{}", inert(line))?;
        }
        return Ok(0);
    }
    if arguments.skip_evaluate {
        let (report, stops) = request.stops(&settings)?;
        write_stops(&mut BufWriter::new(anstream::stdout()), &stops)?;
        return Ok(if report.ending.is_none_or(|ending| ending.is_complete()) {
            0
        } else {
            exit_status(report.conclusion())
        });
    }
    let (report, filled) = request.judge(&settings)?;
    // Dexter's lit tests match these words.
    if let Some(Filled { filling, unfilled }) = &filled {
        remark(&format!("Rewrote script to add {} expected values.", filling.expectations));
        if *unfilled > 0 {
            remark(&format!("Failed to rewrite {unfilled} expected values."));
        }
    }
    if let Some(folder) = &arguments.results_directory {
        save_results(folder, &report, filled.as_ref())?;
    }
    text::write_findings(&mut anstream::stderr(), &report, false)?;
    write_sections(Format::Dexter, &[Section::new(&arguments.binary, &report, Duration::ZERO)])?;
    if report.outcome() == Outcome::Incomplete {
        return Ok(exit_status(report.conclusion()));
    }
    let is_low =
        |result: &DexterResult| matches!(result, DexterResult::Score { score, .. } if *score < arguments.fail_lt);
    Ok(if report.dexter_results.iter().any(is_low) { 2 } else { 0 })
}

fn save_results(folder: &Path, report: &Report, filled: Option<&Filled>) -> Result<(), Error> {
    std::fs::create_dir_all(folder).map_err(files::Error::writing(folder))?;
    for (name, contents) in report.dexter_results.iter().flat_map(result_files) {
        files::replace(&folder.join(name), contents.as_bytes())?;
    }
    if let Some(Filled { filling, .. }) = filled {
        let copy = folder.join(filling.file.file_name().unwrap_or_default());
        files::replace(&copy, &update::filled(&filling.file, vec![filling])?)?;
    }
    Ok(())
}
