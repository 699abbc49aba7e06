//! `dwcheck SOURCE bisect`

use std::io::Write;
use std::path::{Path, PathBuf};

use super::diff::CompareOptions;
use super::options::{RunOptions, Session, TargetOptions, request_of};
use crate::analysis::check::{Settings, whole_program};
use crate::analysis::diff::Reference;
use crate::analysis::diff::streams::Input;
use crate::analysis::var::{self, Job};
use crate::analysis::watchlist::unknown_name;
use crate::error::Error;
use crate::finding::{Culprit, Finding, Report, Rule};
use crate::program::Loader;
use crate::render::{inert, markdown};
use crate::toolchain::bisect::{Answer, Bisector, Judge, root_of, subject};
use crate::toolchain::dossier::{Dossier, Occasion};
use crate::toolchain::{SourceKind, Target};
use crate::tracee::{Launch, Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck prog.c bisect c --cc 'clang-22 -O2'\n  \
                        dwcheck prog.c bisect c --at prog.c:12 --expect 'a < b' --cc 'gcc -O2' --report bug.md")]
pub struct Arguments {
    /// The variable [default: the first that is wrong]
    #[arg(value_name = "NAME")]
    name: Option<String>,
    /// What the variable must be [default: the source's expectations if one fails, and else what `diff` says]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, requires = "name")]
    expect: Vec<String>,
    /// Write a bug report in Markdown
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

/// Names the pass behind a finding, telling of each build on standard error.
pub fn find_culprit(
    session: &Session<'_>,
    path: &Path,
    target: &Target,
    judge: &mut Judge<'_>,
    finding: &Finding,
) -> Result<Result<Culprit, String>, Error> {
    let Some(compiler) = target.compiler().filter(|_| SourceKind::of_file(path) != Some(SourceKind::Assembly)) else {
        return Ok(Err("`bisect` needs the source as its target, to build it again".into()));
    };
    let mut progress = |options: &str, answer: Answer| {
        let word = ["good", "bad", "cannot tell"][answer as usize];
        if !session.options.quiet {
            let _ = writeln!(std::io::stderr(), "{word:>12}  {}", inert(options));
        }
        session.require_going()
    };
    let culprit = Bisector::new(path, &compiler, judge, &mut progress).run(finding).map_err(|error| error.to_string());
    session.require_going().map(|()| culprit)
}

pub fn write_report(
    file: &Path,
    occasion: &Occasion<'_>,
    finding: &Finding,
    culprit: Result<Culprit, String>,
) -> Result<(), Error> {
    crate::files::replace(file, markdown::report(&Dossier::gather(occasion, finding, culprit)).as_bytes())
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let (name, region) = (arguments.name.as_deref(), arguments.target.region());
    let (request, expectations) = request_of(arguments.name.as_slice(), &arguments.expect, region.clone())?;
    if matches!(SourceKind::of_file(path), None | Some(SourceKind::Assembly)) {
        return Err(Error::Request(format!(
            "`bisect` builds its target again and again, and {} is not a C, C++ or Rust source",
            path.display()
        )));
    }
    let session = Session::open(&arguments.run)?;
    let (target, plain) = Target::with_reference(path, arguments.target.cc.as_deref(), None)?;
    let (loader, sources, options, input) =
        (Loader::default(), session.sources(&target), session.run_options(), Input::ours()?);
    let settings = session.settings(&target, &sources);
    let mut by_expectations = |build: &Target| {
        let (loader, settings) = (Loader::default(), Settings { infers: false, ..settings });
        let (program, launch) = (
            loader.open(&build.program)?,
            Launch { input: Some(input.open()?), output: Output::Discarded, ..session.launch(build) },
        );
        if arguments.expect.is_empty() {
            return Ok(whole_program::run(program, launch, &options, settings, &region, &[])?.0);
        }
        var::run(
            program,
            launch,
            &options,
            Job { request: &request, expectations: expectations.clone(), settings, every_step: false, sink: None },
        )
    };
    let mut reference = Reference::new(
        loader.open(&plain.program)?,
        arguments.comparing.setup(path, &arguments.run, &options, &input),
    )?;
    let mut by_reference =
        |build: &Target| Ok(reference.judge(Loader::default().open(&build.program)?, settings, &region)?.report);

    let mut report: Report = by_expectations(&target)?;
    let mut check = match name.filter(|_| !arguments.expect.is_empty()) {
        Some(name) => ["var", name]
            .map(String::from)
            .into_iter()
            .chain(arguments.expect.iter().map(|text| format!("--expect={text}")))
            .collect(),
        None => vec!["check".to_owned()],
    };
    let mut judge: &mut Judge<'_> = &mut by_expectations;
    if arguments.expect.is_empty() && subject(&report, name).is_none() {
        (report, check, judge) = (by_reference(&target)?, vec!["diff".into()], &mut by_reference);
    }
    let Some(finding) = subject(&report, name).cloned() else {
        if let Some(name) = name {
            let program = loader.open(&plain.program)?;
            if !program.variable_names().contains(&root_of(name)) {
                return Err(Error::Request(unknown_name(root_of(name), &[], &[program])));
            }
        }
        report.findings.retain(|finding| finding.rule == Rule::NeverChecked);
        anstream::eprintln!(
            "nothing is wrong{}, so there is no pass to name",
            name.map(|name| format!(" with `{}`", inert(name))).unwrap_or_default()
        );
        return session.conclude(path, report);
    };
    let culprit = find_culprit(&session, path, &target, judge, &finding)?;
    session.clear_progress();
    if let Some(file) = &arguments.report {
        check.extend(arguments.target.words());
        let occasion = Occasion {
            path,
            target: &target,
            check,
            arguments: &arguments.run.arguments,
            interrupt: options.interrupt,
        };
        write_report(file, &occasion, &finding, culprit.clone())?;
    }
    report.shortfalls.extend(culprit.as_ref().err().cloned());
    session.conclude(
        path,
        Report { findings: vec![finding], tests: Vec::new(), culprits: culprit.into_iter().collect(), ..report },
    )
}
