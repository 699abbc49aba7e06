//! `dwcheck TARGET diff`

use std::io::{stderr, stdout};
use std::path::{Path, PathBuf};

use super::Usage;
use super::bisect::{ReportFile, progress};
use super::options::{CompareOptions, RunOptions, TargetOptions};
use super::project::{Opened, TreeOptions};
use super::reduce::{ReduceOptions, ReducedFile};
use super::session::Session;
use crate::compiler::Compiler;
use crate::error::Error;
use crate::jobs::Named;
use crate::jobs::bisect::first_fault;
use crate::jobs::compare::{self, Compared, Others};
use crate::jobs::merge::Job;
use crate::jobs::project::Request;
use crate::jobs::reduce::Judging;
use crate::render::Format;
use crate::render::terminal::clear_progress;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck ./prog-O2 diff ./prog-O0\n  \
                        dwcheck prog.c diff --cc 'clang-22 -O2' --report bug.md\n  \
                        dwcheck build-new diff build-O0 --before build-old --command 'make check'\n  \
                        dwcheck . diff        # in a cargo project")]
pub struct Arguments {
    /// The same program built with -O0 -g, its source, or its build tree [default: built from a source or a cargo project]
    #[arg(value_name = "REFERENCE")]
    reference: Option<PathBuf>,
    /// An earlier optimized build or tree. Both are judged, and only what is new fails
    #[arg(long, value_name = "OLD", conflicts_with_all = ["baseline", "write_baseline"])]
    before: Option<PathBuf>,
    /// The same, with the command that makes the earlier build of a source or a cargo project
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["baseline", "write_baseline"])]
    before_cc: Option<Compiler>,
    /// Write a bug report on the first finding, in Markdown. For a source target, that also names the pass
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    reducing: ReduceOptions,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    tree: TreeOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let file = ReportFile::new(arguments.report.as_deref())?;
    let mut session = Session::open(&arguments.run)?;
    session.settings.memory = arguments.comparing.bytes();
    let (named, region) = (arguments.target.named(path), arguments.target.region());
    if arguments.tree.apply_to(path)? {
        if file.is_wanted() || arguments.reducing.is_given() {
            return Err(Error::refused(Usage::NeedsOneProgram));
        }
        let request = Request {
            is_compared: true,
            reference: arguments.reference.as_deref(),
            before: arguments.before.as_deref(),
            before_compiler: arguments.before_cc.as_ref(),
            command: None,
        };
        let Opened { project, share, progress } =
            arguments.tree.open(Job::Diff, &named, request, &arguments.run, &session.settings)?;
        let report = project.compare(&session.settings, &region, share, progress)?;
        return session.conclude(path, report);
    }
    let has_before = arguments.before.is_some() || arguments.before_cc.is_some();
    let before = has_before.then(|| Named {
        path: arguments.before.clone().unwrap_or(path.into()),
        compiler: arguments.before_cc.clone(),
    });
    let others = Others { reference: arguments.reference.as_deref(), before: before.as_ref() };
    let reduced = arguments.reducing.open(&session.settings)?;
    let needs_pass = file.is_wanted() || reduced.as_ref().is_some_and(ReducedFile::is_lit_test);
    let bisecting = needs_pass.then(|| progress(&arguments.run));
    let Compared { mut report, output, dossier } = compare::run(&named, others, &session.settings, &region, bisecting)?;
    clear_progress();
    match output {
        Some(output) if arguments.run.report.format == Format::Text && !has_before => {
            output.replay(&mut stdout(), &mut stderr())?
        }
        Some(output) => output.replay(&mut stderr(), &mut stderr())?,
        None => {}
    }
    file.write(dossier)?;
    if let (Some(reduced), Some(finding)) = (reduced, first_fault(&report, None, None)) {
        let judging = Judging::Diff(&arguments.run.program.words());
        reduced.write(reduced.of_source((&named, path), judging, finding, report.culprits.first())?, &mut report)?;
    }
    session.conclude(path, report)
}
