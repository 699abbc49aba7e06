//! The options that several commands share, and what follows from them.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::Args;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{complain, plain_output, styled_output};
use crate::analysis::check::Settings;
use crate::analysis::trace::Trace;
use crate::analysis::watchlist::{Region, Request};
use crate::baseline::Baseline;
use crate::engine::EngineKind;
use crate::error::Error;
use crate::expect::Expectation;
use crate::expr::Expr;
use crate::finding::{Report, Rule};
use crate::program::Program;
use crate::render::{Format, Section, counted};
use crate::run::Options;
use crate::source::Sources;
use crate::syntax::did_you_mean;
use crate::toolchain::Target;
use crate::tracee::{Launch, Output};

const CLEAR_LINE: &str = "\r\x1b[K";

pub fn pair<'t>(text: &'t str, form: &str) -> Result<(&'t str, &'t str), String> {
    text.split_once('=').ok_or(format!("expected {form}"))
}

pub fn source_mapping(text: &str) -> Result<(PathBuf, PathBuf), String> {
    pair(text, "FROM=TO").map(|(from, to)| (from.into(), to.into()))
}

/// What to watch, and each subject's expectations from the command line.
pub fn request_of(
    subjects: &[String],
    expected: &[String],
    region: Region,
) -> Result<(Request, Vec<Vec<Expectation>>), Error> {
    let subjects = subjects.iter().map(|text| Expr::parse(text)).collect::<Result<Vec<_>, _>>()?;
    let expected_of = |subject| expected.iter().map(|text| Expectation::parse_for(subject, text)).collect();
    let expectations = subjects.iter().map(expected_of).collect::<Result<_, _>>()?;
    Ok((Request { subjects, region, location: None }, expectations))
}

pub fn rule(text: &str) -> Result<Rule, String> {
    let known = Rule::ALL.iter().copied().find(|rule| rule.id() == text);
    known.ok_or_else(|| format!("there is no such rule{}", did_you_mean(text, Rule::ALL.iter().map(|rule| rule.id()))))
}

pub fn write_sections(format: Format, sections: &[Section<'_>]) -> Result<(), Error> {
    let mut out: Box<dyn Write> =
        if format == Format::Text { Box::new(styled_output()) } else { Box::new(plain_output()?) };
    Ok(format.write(&mut out, sections).and_then(|()| out.flush())?)
}

fn file_and_line(text: &str) -> Result<(PathBuf, u32), String> {
    let parts = text.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    parts
        .filter(|(file, line)| !file.is_empty() && *line > 0)
        .map(|(file, line)| (file.into(), line))
        .ok_or("expected FILE:LINE, as in main.c:12".into())
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds".into())
}

#[derive(Args)]
pub struct TargetOptions {
    /// Only this function, its inlined copies included
    #[arg(long = "in", value_name = "FUNCTION")]
    function: Option<String>,
    /// Only the stops that gdb's `break FILE:LINE` would make
    #[arg(long, value_name = "FILE:LINE", value_parser = file_and_line)]
    at: Option<(PathBuf, u32)>,
    /// The command that builds a source target; -g is added [default: the language's compiler at -O2]
    #[arg(long, value_name = "COMMAND")]
    pub cc: Option<String>,
}

impl TargetOptions {
    pub fn region(&self) -> Region {
        Region { function: self.function.clone(), line: self.at.clone() }
    }

    /// The region, for a command that cannot be limited to a line.
    pub fn whole_functions(&self) -> Result<Region, Error> {
        if self.at.is_some() {
            Err(Error::Request("this command takes --in, and not --at".into()))
        } else {
            Ok(self.region())
        }
    }

    /// The region, as options.
    pub fn words(&self) -> Vec<String> {
        let at = self
            .at
            .as_ref()
            .map(|(file, line)| format!("--at={}:{line}", file.file_name().unwrap_or_default().display()));
        self.function.iter().map(|name| format!("--in={name}")).chain(at).collect()
    }

    pub fn prepare(&self, path: &Path) -> Result<Target, Error> {
        Target::prepare(path, self.cc.as_deref())
    }
}

fn shard(text: &str) -> Result<(usize, usize), String> {
    let numbers = text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
    numbers
        .filter(|(index, count)| (1..=*count).contains(index))
        .ok_or("expected I/N with I from 1 to N, as in 2/4".into())
}

#[derive(Args)]
pub struct ShareOptions {
    /// Run only the Ith of N equal shares of the work, counting from 1
    #[arg(long, value_name = "I/N", value_parser = shard, default_value = "1/1")]
    pub shard: (usize, usize),
    /// How many programs to work on at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<std::num::NonZeroUsize>,
}

impl ShareOptions {
    pub fn jobs(&self) -> usize {
        self.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }
}

#[derive(Args)]
pub struct RunOptions {
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Leave out observations and progress
    #[arg(long, short)]
    pub quiet: bool,
    /// Do not check variables against their initializers
    #[arg(long)]
    pub no_initializers: bool,
    /// Look for sources whose recorded paths start with FROM under TO
    #[arg(long, value_name = "FROM=TO", value_parser = source_mapping)]
    pub source_map: Vec<(PathBuf, PathBuf)>,
    /// Drop this rule's findings
    #[arg(long, value_name = "RULE", value_parser = rule, value_delimiter = ',')]
    pub allow: Vec<Rule>,
    /// Make this rule's findings errors
    #[arg(long, value_name = "RULE", value_parser = rule, value_delimiter = ',')]
    pub deny: Vec<Rule>,
    /// Let the findings in this file pass, so that only new ones fail
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write this run's findings to a baseline file, and let them pass
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    write_baseline: Option<PathBuf>,
    /// Bring a system library into scope, by the start of its file name
    #[arg(long, value_name = "NAME")]
    library: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    engine: EngineKind,
    /// End the run, as incomplete, after this many watched instructions
    #[arg(long, value_name = "N")]
    max_steps: Option<u64>,
    /// End the run, as incomplete, after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The program's own arguments
    #[arg(last = true, value_name = "PROGRAM ARGUMENTS")]
    pub arguments: Vec<OsString>,
}

/// What a command that runs programs holds from its start to its end.
pub struct Session<'s> {
    pub options: &'s RunOptions,
    interrupt: Arc<AtomicBool>,
    baseline: Option<Baseline>,
    trace: Option<Trace>,
    pub start: Instant,
}

/// On a terminal, a run that takes a while says how far it is. Whatever is written next overwrites this.
fn show_progress(elapsed: Duration, steps: u64) {
    if elapsed.as_secs() >= 1 {
        let _ = write!(std::io::stderr(), "{CLEAR_LINE}{} in {} s\r", counted(steps, "step"), elapsed.as_secs());
    }
}

pub fn catch_interrupts() -> Result<Arc<AtomicBool>, Error> {
    let interrupt = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // The first signal ends the run and still gives its report. A second ends dwcheck, and with it the program.
        signal_hook::flag::register_conditional_shutdown(signal, 2, interrupt.clone())?;
        signal_hook::flag::register(signal, interrupt.clone())?;
    }
    Ok(interrupt)
}

impl<'s> Session<'s> {
    pub fn open(options: &'s RunOptions) -> Result<Self, Error> {
        let interrupt = catch_interrupts()?;
        let baseline = options.baseline.as_deref().map(Baseline::read).transpose()?;
        Ok(Self {
            options,
            interrupt,
            baseline,
            trace: (options.format == Format::Html).then(Trace::default),
            start: Instant::now(),
        })
    }

    pub fn run_options(&self) -> Options<'_> {
        let RunOptions { engine, max_steps, timeout, ref library, .. } = *self.options;
        let progress = std::io::stderr().is_terminal().then_some(&show_progress as &(dyn Fn(Duration, u64) + Sync));
        Options { engine, max_steps, timeout, libraries: library, interrupt: Some(&self.interrupt), progress }
    }

    pub fn sources(&self, target: &Target) -> Sources {
        target.sources(&self.options.source_map)
    }

    pub fn settings<'t>(&'t self, target: &'t Target, sources: &'t Sources) -> Settings<'t> {
        Settings {
            trace: self.trace.as_ref(),
            ..Settings::new(sources, &target.command, !self.options.no_initializers)
        }
    }

    /// Adds what a page draws, if one was asked for.
    pub fn charted<'a>(&self, report: Report, program: &'a Program<'a>, sources: &Sources) -> Report {
        let charts = self.trace.iter().flat_map(|trace| trace.charts(program, sources, &report.findings)).collect();
        Report { charts, ..report }
    }

    /// Standard output is kept for the report, unless that is text for people.
    pub fn launch(&self, target: &Target) -> Launch {
        let output = if self.options.format == Format::Text { Output::Inherited } else { Output::ToStderr };
        Launch {
            program: target.program.clone(),
            arguments: self.options.arguments.clone(),
            output,
            ..Launch::default()
        }
    }

    pub fn require_going(&self) -> Result<(), Error> {
        if self.interrupt.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn clear_progress(&self) {
        if self.start.elapsed().as_secs() >= 1 && std::io::stderr().is_terminal() {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
        }
    }

    /// The baseline that was read, to be used up by the reports that it is applied to.
    pub fn take_baseline(&mut self) -> Baseline {
        self.baseline.take().unwrap_or_default()
    }

    /// Writes the baseline, if one was asked for and every run was complete, and applies it.
    pub fn write_baseline(&self, reports: &mut [&mut Report]) -> Result<(), Error> {
        let Some(path) = &self.options.write_baseline else { return Ok(()) };
        if let Some(report) = reports.iter_mut().find(|report| !report.shortfalls.is_empty()) {
            report.shortfalls.push(format!("{} was not written, since the run is incomplete", path.display()));
            return Ok(());
        }
        let mut baseline = Baseline::of(reports.iter().map(|report| &**report));
        baseline.write(path)?;
        reports.iter_mut().for_each(|report| baseline.excuse(report));
        Ok(())
    }

    /// Reports on a command's one run, and gives the exit status.
    pub fn conclude(mut self, target: &Path, mut report: Report) -> Result<u8, Error> {
        report.set_levels(&self.options.allow, &self.options.deny);
        self.take_baseline().excuse(&mut report);
        self.write_baseline(&mut [&mut report])?;
        write_sections(
            self.options.format,
            &[Section { target, compiler: None, report: &report, duration: self.start.elapsed() }],
        )?;
        report.shortfalls.iter().for_each(|reason| complain(reason));
        Ok(report.exit_status())
    }
}

/// For the commands that have no findings to put into JUnit or SARIF.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ListingFormat {
    #[default]
    Text,
    /// One object a line
    Json,
}
