//! `dwcheck merge`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Usage;
use super::options::ReportOptions;
use super::session::{Reporter, exit_status, write_sections};
use crate::error::Error;
use crate::jobs::merge::{self, Job, Merged};
use crate::jobs::suite;
use crate::render::terminal::styled_output;
use crate::render::{self, Format, Section};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dwcheck merge shard-*.json\n  dwcheck merge shard-*.json --format markdown >> \"$GITHUB_STEP_SUMMARY\""
)]
pub struct Arguments {
    /// What each shard of `diff`, `check`, `lint`, `test` or `hunt` wrote with --format json
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
}

pub fn run(arguments: Arguments) -> Result<u8, Error> {
    let (mut reporter, format) = (Reporter::open(&arguments.report)?, arguments.report.format);
    match merge::run(&arguments.files)? {
        Merged::Report(report, Some(Job::Lint)) => {
            reporter.conclude_as(Path::new("merged"), *report, |section| section.of_expressions(true))
        }
        Merged::Report(report, _) => reporter.conclude_as(Path::new("merged"), *report, |section| section),
        Merged::Suite(mut all, shortfalls) => {
            for finished in &mut all {
                reporter.set_levels(&mut finished.report);
            }
            if shortfalls.is_empty() {
                reporter
                    .write_baseline(&mut all.iter_mut().map(|finished| &mut finished.report).collect::<Vec<_>>())?;
            }
            if format == Format::Text {
                let mut out = styled_output();
                render::suite::write_summary(
                    &mut out,
                    &all,
                    all.iter().map(|finished| finished.duration).sum::<Duration>(),
                )?;
                out.flush()?;
            } else {
                write_sections(format, &all.iter().map(Section::of_case).collect::<Vec<_>>())?;
            }
            Ok(exit_status(suite::conclude(&all, shortfalls, false)))
        }
        Merged::Hunt(totals) => {
            let mut out = styled_output();
            match format {
                Format::Text | Format::Json => {
                    render::hunt::write_totals(&mut out, &totals, Path::new(""), format == Format::Json)?
                }
                Format::Markdown => render::hunt::write_markdown(&mut out, &totals)?,
                _ => return Err(Error::refused(Usage::HuntFormat)),
            }
            out.flush()?;
            Ok(exit_status(totals.conclusion()))
        }
    }
}
