//! `dwcheck TARGET lint`

use std::path::Path;

use super::options::{RunOptions, TargetOptions};
use super::project::{Opened, TreeOptions};
use super::session::Session;
use crate::error::Error;
use crate::jobs::lint;
use crate::jobs::merge::Job;
use crate::jobs::project::Request;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck libfoo.so lint --allow stale-stack-offset\n  \
                        dwcheck ./a.out lint --run --deny mixed-types -- input.txt\n\n`dwcheck explain` lists the rules.")]
#[command(mut_arg("at", |at| at.hide(true)))]
pub struct Arguments {
    /// Also run the program, and check locations, call sites, unwinding and truth values against the run
    #[arg(long = "run")]
    runs: bool,
    /// Show every finding as text, not only the first few of each rule
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    tree: TreeOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let region = arguments.target.whole_functions()?;
    let session = Session::open(&arguments.run)?;
    let (named, settings) = (arguments.target.named(path), &session.settings);
    let report = if !arguments.tree.apply_to(path)? {
        lint::run(&named, settings, &region, arguments.runs)?
    } else if arguments.runs || arguments.tree.has_command() || !path.is_dir() {
        let Opened { project, share, progress } =
            arguments.tree.open(Job::Lint, &named, Request::default(), &arguments.run, settings)?;
        project.lint(settings, &region, share, progress)?
    } else {
        lint::read_tree(path, settings, &region)?
    };
    session.reporter.conclude_as(path, report, |section| section.of_expressions(!arguments.full))
}
