//! `dwcheck SOURCE explore`

use std::path::{Path, PathBuf};

use super::Usage;
use super::bisect::{ReportFile, progress};
use super::options::{CompareOptions, LlvmOptions, ProjectOptions, RunOptions, TargetOptions};
use super::reduce::{ReduceOptions, ReducedFile};
use super::session::Session;
use crate::error::Error;
use crate::ir;
use crate::jobs::bisect::first_fault;
use crate::jobs::explore::{self, Effort};
use crate::jobs::reduce::Judging;
use crate::jobs::{Named, Settings};
use crate::jobs::{reproduce, transform};
use crate::report::Report;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck util.c explore --cc 'clang-22 -O2'\n  \
                        dwcheck util.c explore --in halve --cc 'clang-22 -O2' --report bug.md\n  \
                        dwcheck test.ll explore --passes instcombine --reduce small.ll")]
pub struct Arguments {
    /// How many calls of each function are judged, beyond those that reach new code
    #[arg(long, value_name = "N", default_value_t = Effort::default().calls as u32, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    calls: u32,
    /// Another seed gives other inputs
    #[arg(long, value_name = "N", default_value_t = Effort::default().seed as u32)]
    seed: u32,
    /// Write a bug report on the first finding, in Markdown, with its pass and a program that shows it
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    reducing: ReduceOptions,
    #[command(flatten)]
    project: ProjectOptions,
    #[command(flatten)]
    llvm: LlvmOptions,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let mut session = Session::open(&arguments.run)?;
    session.settings.memory = arguments.comparing.bytes();
    let named = arguments.project.apply(arguments.target.named(path))?;
    let effort = Effort { seed: arguments.seed.into(), calls: arguments.calls as usize };
    let explore = if ir::is_ir(path) { explore_ir } else { explore_source };
    let report = explore(&named, &arguments, &session.settings, effort)?;
    session.conclude(path, report)
}

fn explore_source(
    named: &Named,
    arguments: &Arguments,
    settings: &Settings<'_>,
    effort: Effort,
) -> Result<Report, Error> {
    let (file, reduced) = (ReportFile::new(arguments.report.as_deref())?, arguments.reducing.open(settings)?);
    let exploration = explore::run(named, settings, &arguments.target.region(), effort)?;
    let Some(finding) = first_fault(&exploration.report, None, None).cloned() else { return Ok(exploration.report) };
    let needs_pass = file.is_wanted() || reduced.as_ref().is_some_and(ReducedFile::is_lit_test);
    let reproducer = if needs_pass { exploration.reproducer(named, &finding, 0)? } else { None };
    let mut report = exploration.report;
    if let Some(reproducer) = &reproducer {
        let bisected =
            reproduce::bisect(named, (reproducer, &finding), settings, progress(&arguments.run), file.is_wanted())?;
        // A report says itself why it names no pass.
        if bisected.report.findings.is_empty() {
            report.shortfalls.extend(bisected.report.shortfalls);
        }
        report.culprits = bisected.report.culprits;
        file.write(bisected.dossier)?;
    }
    if let Some(reduced) = reduced {
        let built = reproducer.as_ref().map_or(&named.path, |reproducer| &reproducer.named.path);
        reduced.write(
            reduced.of_source((named, built), Judging::Explore, &finding, report.culprits.first())?,
            &mut report,
        )?;
    }
    Ok(report)
}

fn explore_ir(named: &Named, arguments: &Arguments, settings: &Settings<'_>, effort: Effort) -> Result<Report, Error> {
    let reduced = arguments.reducing.open(settings)?;
    if arguments.report.is_some() || reduced.as_ref().is_some_and(|reduced| !reduced.is_lit_test()) {
        return Err(Error::refused(Usage::OnlyLitTest));
    }
    let toolkit = arguments.llvm.toolkit(named.compiler.as_ref(), settings.limits())?;
    let mut report = transform::run(&named.path, &toolkit, settings, &arguments.target.whole_functions()?, effort)?;
    let place = report.findings.first().map(|finding| &finding.place);
    if let (Some(reduced), Some(function)) =
        (reduced, place.and_then(|it| it.inlined_into.as_ref().or(it.function.as_ref())))
    {
        let text = transform::text_of(&named.path, &toolkit.llvm, settings.limits())?;
        let pipeline = toolkit.pipeline(&named.path, &text).map_err(Error::refused)?;
        reduced.write(reduced.reducer.ir(&toolkit.llvm, &text, function, &pipeline)?, &mut report)?;
    }
    Ok(report)
}
