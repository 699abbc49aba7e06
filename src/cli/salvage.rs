//! `dwcheck TARGET salvage`

use std::io::Write;
use std::path::{Path, PathBuf};

use super::diff::CompareOptions;
use super::options::{RunOptions, Session, TargetOptions, request_of};
use super::styled_output;
use crate::analysis::diff::Reference;
use crate::analysis::diff::streams::Input;
use crate::analysis::salvage::{self, Job};
use crate::error::Error;
use crate::program::Loader;
use crate::render::{self, Format};
use crate::toolchain::{SourceKind, Target};
use crate::tracee::Launch;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dwcheck ./a.out salvage c\n  dwcheck ./a.out salvage i --at main.c:12 --expect '{0,+,4}'\n  \
                        dwcheck ./prog-O2 salvage --reference ./prog-O0"
)]
pub struct Arguments {
    /// A local variable or parameter [default: rank them all]
    #[arg(value_name = "NAME")]
    name: Option<String>,
    /// What it must be: a relation, a recurrence or a list [default: its expectations, or its initializer]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, requires = "name")]
    expect: Vec<String>,
    /// The unoptimized build that gives the true values [default: built from a source target]
    #[arg(long, value_name = "FILE")]
    reference: Option<PathBuf>,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let (request, expectations) = request_of(arguments.name.as_slice(), &arguments.expect, arguments.target.region())?;
    if !matches!(arguments.run.format, Format::Text | Format::Json) {
        return Err(Error::Request("`salvage` writes text or JSON".into()));
    }
    let session = Session::open(&arguments.run)?;
    let builds_reference =
        matches!(SourceKind::of_file(path), Some(SourceKind::Compiled(_))) && arguments.expect.is_empty();
    let (target, plain) = match builds_reference || arguments.reference.is_some() {
        true => Target::with_reference(path, arguments.target.cc.as_deref(), arguments.reference.as_deref())
            .map(|(target, plain)| (target, Some(plain)))?,
        false => (arguments.target.prepare(path)?, None),
    };
    let (loader, sources, options, input) =
        (Loader::default(), session.sources(&target), session.run_options(), Input::ours()?);
    let (program, settings) = (loader.open(&target.program)?, session.settings(&target, &sources));
    let setup = arguments.comparing.setup(path, &arguments.run, &options, &input);
    let mut reference = plain.as_ref().map(|plain| Reference::new(loader.open(&plain.program)?, setup)).transpose()?;
    let visits =
        reference.as_mut().map(|reference| reference.visits(program, settings, &request.region)).transpose()?;
    let launch = Launch { input: visits.as_ref().map(|_| input.open()).transpose()?, ..session.launch(&target) };
    let result =
        salvage::run(program, launch, &options, Job { request: &request, expectations, settings, reference: visits });
    session.clear_progress();
    let (mut report, all) = result?;
    let mut out = styled_output();
    match (arguments.run.format, &arguments.name) {
        (Format::Json, _) => render::salvage::write_json(&mut out, &all)?,
        (_, Some(_)) => render::salvage::write_text(&mut out, &all)?,
        (_, None) => render::salvage::write_ranking(&mut out, &all)?,
    }
    out.flush()?;
    if report.checked == 0 && all.iter().all(|salvaged| salvaged.ranges.is_empty()) && report.shortfalls.is_empty() {
        let why = match (all.is_empty() && arguments.name.is_some(), plain.is_some()) {
            (true, _) => "the run never stopped where it is a local that holds one number",
            (_, true) => "no relation has its operands there, and no line is run equally often in both builds",
            (_, false) => "no relation has its operands there; give --expect, or --reference with an unoptimized build",
        };
        report.shortfalls.push(format!("the true values are not known: {why}"));
    }
    session.conclude(path, report)
}
