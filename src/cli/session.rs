//! What a command that judges a program does before and after its job: the job's settings, the baseline, and the report.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use super::options::{ProgramOptions, ReportOptions, RunOptions};
use super::signals;
use crate::error::Error;
use crate::files::OutputFile;
use crate::jobs::Settings;
use crate::limits::Limits;
use crate::render::terminal::{self, complain, plain_output, styled_output};
use crate::render::{Format, Section};
use crate::report::baseline::Baseline;
use crate::report::{Conclusion, Outcome, Report, Shortfall};
use crate::run;
use crate::tracee::Output;

pub struct Session<'s> {
    pub settings: Settings<'s>,
    pub reporter: Reporter<'s>,
}

/// What is done with a job's reports.
pub struct Reporter<'s> {
    options: &'s ReportOptions,
    baseline: Baseline,
    new_baseline: Option<OutputFile>,
    pub start: Instant,
}

impl ProgramOptions {
    /// The program's arguments, for a script.
    pub fn words(&self) -> Vec<String> {
        self.arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect()
    }

    pub fn settings<'s>(&'s self, limits: Limits<'s>) -> Settings<'s> {
        let run = run::Options { engine: self.engine, limits, libraries: &self.library, ..run::Options::default() };
        Settings { run, arguments: &self.arguments, source_map: &self.source_map, ..Settings::default() }
    }
}

impl<R: clap::Args> RunOptions<R> {
    pub fn settings(&self, format: Format) -> Result<Settings<'_>, Error> {
        let limits =
            Limits { max_steps: self.max_steps, timeout: self.timeout, interrupt: Some(signals::as_interrupt()?) };
        let mut settings = Settings {
            // Standard output is kept for the report, unless that is text for people.
            output: if format == Format::Text { Output::Inherited } else { Output::ToStderr },
            skips_initializers: self.no_initializers,
            draws_charts: format == Format::Html,
            ..self.program.settings(limits)
        };
        if std::io::stderr().is_terminal() {
            settings.run.progress = Some(&terminal::show_progress);
        }
        Ok(settings)
    }
}

impl<'s> Session<'s> {
    pub fn open(options: &'s RunOptions) -> Result<Self, Error> {
        Ok(Self { reporter: Reporter::open(&options.report)?, settings: options.settings(options.report.format)? })
    }

    /// Writes the report of a command's one job, and gives the exit status.
    pub fn conclude(self, target: &Path, report: Report) -> Result<u8, Error> {
        self.reporter.conclude_as(target, report, |section| section)
    }
}

impl<'s> Reporter<'s> {
    pub fn open(options: &'s ReportOptions) -> Result<Self, Error> {
        let baseline = options.baseline.as_deref().map(Baseline::read).transpose()?.unwrap_or_default();
        let new_baseline = options.write_baseline.as_deref().map(|path| OutputFile::new(path, Baseline::FILE_KIND));
        Ok(Self { options, baseline, new_baseline: new_baseline.transpose()?, start: Instant::now() })
    }

    /// Applies `--allow`, `--deny` and `--baseline` to a report.
    pub fn set_levels(&mut self, report: &mut Report) {
        if !report.is_partial && report.conclusion().reasons.is_empty() {
            report.fixed.extend(self.baseline.unused(report));
        }
        report.set_levels(&self.options.allow, &self.options.deny);
        self.baseline.excuse(report);
    }

    /// Writes the baseline, if one was asked for and every run was complete, and applies it.
    pub fn write_baseline(&self, reports: &mut [&mut Report]) -> Result<(), Error> {
        let Some(file) = &self.new_baseline else { return Ok(()) };
        if let Some(report) = reports.iter_mut().find(|report| report.outcome() == Outcome::Incomplete) {
            report.shortfalls.push(Shortfall::BaselineNotWritten(file.path.clone()));
            return Ok(());
        }
        // A job that judged nothing must not empty a baseline.
        if reports.iter().all(|report| report.outcome() == Outcome::NothingJudged) {
            return Ok(());
        }
        let mut baseline = Baseline::of(reports.iter().map(|report| &**report));
        file.write(&baseline.to_json())?;
        for report in reports {
            baseline.excuse(report);
        }
        Ok(())
    }

    /// Writes a job's one report, with a change to how it is shown, and gives the exit status.
    pub fn conclude_as(
        mut self,
        target: &Path,
        mut report: Report,
        present: impl Fn(Section<'_>) -> Section<'_>,
    ) -> Result<u8, Error> {
        self.set_levels(&mut report);
        self.write_baseline(&mut [&mut report])?;
        write_sections(self.options.format, &[present(Section::new(target, &report, self.start.elapsed()))])?;
        Ok(exit_status(report.conclusion()))
    }
}

pub fn write_sections(format: Format, sections: &[Section<'_>]) -> Result<(), Error> {
    terminal::clear_progress();
    let mut out: Box<dyn Write> =
        if format == Format::Text { Box::new(styled_output()) } else { Box::new(plain_output()?) };
    format.write(&mut out, sections)?;
    Ok(out.flush()?)
}

/// Tells the reasons for a status of 2 on standard error.
pub fn exit_status(conclusion: Conclusion) -> u8 {
    for reason in &conclusion.reasons {
        complain(reason);
    }
    conclusion.outcome.exit_status()
}

/// The limits of a command that has no `--max-steps`.
pub fn interruptible(timeout: Option<Duration>) -> Result<Limits<'static>, Error> {
    Ok(Limits { max_steps: None, timeout, interrupt: Some(signals::as_interrupt()?) })
}
