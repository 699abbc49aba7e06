//! `dwcheck TARGET diff`

use std::path::{Path, PathBuf};

use super::bisect::{find_culprit, write_report};
use super::options::{RunOptions, Session, TargetOptions};
use crate::analysis::diff::streams::Input;
use crate::analysis::diff::{Comparison, Reference, Setup};
use crate::error::Error;
use crate::finding::{Finding, Place, Rule};
use crate::program::Loader;
use crate::render::Format;
use crate::run::Options;
use crate::toolchain::Target;
use crate::toolchain::bisect::subject;
use crate::toolchain::dossier::Occasion;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck ./prog-O2 diff ./prog-O0\n  \
                        dwcheck prog.c diff --cc 'clang-22 -O2' --report bug.md")]
pub struct Arguments {
    /// The same program built with -O0 -g, or its source [default: built from a source target]
    #[arg(value_name = "REFERENCE")]
    reference: Option<PathBuf>,
    /// Write a bug report on the first finding, in Markdown. For a source target, that also names the pass
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

#[derive(clap::Args)]
pub struct CompareOptions {
    /// The most memory for what the reference shows. Past it, variables go unchecked
    #[arg(long, value_name = "MEGABYTES", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..))]
    memory: u32,
}

impl CompareOptions {
    pub fn setup<'s>(
        &self,
        name: &'s Path,
        run: &'s RunOptions,
        options: &'s Options<'s>,
        input: &'s Input,
    ) -> Setup<'s> {
        Setup { options, arguments: &run.arguments, input, name, budget: self.budget() }
    }

    pub fn budget(&self) -> usize {
        (self.memory as usize) << 20
    }
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let session = Session::open(&arguments.run)?;
    let (target, reference) =
        Target::with_reference(path, arguments.target.cc.as_deref(), arguments.reference.as_deref())?;
    let (loader, sources, options, input) =
        (Loader::default(), session.sources(&target), session.run_options(), Input::ours()?);
    let setup = arguments.comparing.setup(path, &arguments.run, &options, &input);
    let program = loader.open(&target.program)?;
    let mut judge = Reference::new(loader.open(&reference.program)?, setup)?;
    let (settings, region) = (session.settings(&target, &sources), arguments.target.region());
    let comparison = judge.judge(program, settings, &region);
    session.clear_progress();
    let Comparison { mut report, output } = comparison?;
    if let Some(output) = output {
        match arguments.run.format {
            Format::Text => output.replay(&mut std::io::stdout(), &mut std::io::stderr())?,
            _ => output.replay(&mut std::io::stderr(), &mut std::io::stderr())?,
        }
    }
    if report.checked + report.unchecked == 0 && report.exit_status() == 0 && report.findings.is_empty() {
        report.shortfalls.push("nothing was compared: the run reached no local variable".into());
    }
    if report.checked == 0 && report.unchecked > 0 && report.shortfalls.is_empty() {
        let message = "no value was judged: the reference cannot speak for any that is shown".into();
        report.findings.push(Finding::new(Rule::Unchecked, message, Place::default()));
    }
    if let Some((file, finding)) = arguments.report.as_ref().zip(subject(&report, None).cloned()) {
        let mut again =
            |build: &Target| Ok(judge.judge(Loader::default().open(&build.program)?, settings, &region)?.report);
        let culprit = find_culprit(&session, path, &target, &mut again, &finding)?;
        let named = arguments.reference.iter().map(|path| path.display().to_string());
        let check = ["diff".into()].into_iter().chain(named).chain(arguments.target.words()).collect();
        let occasion = Occasion {
            path,
            target: &target,
            check,
            arguments: &arguments.run.arguments,
            interrupt: options.interrupt,
        };
        write_report(file, &occasion, &finding, culprit.clone())?;
        report.culprits.extend(culprit);
    }
    let report = session.charted(report, program, &sources);
    session.conclude(path, report)
}
