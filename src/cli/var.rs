//! `dwcheck TARGET var`

use std::path::Path;

use super::options::{RunOptions, Session, TargetOptions, request_of};
use super::plain_output;
use crate::analysis::timeline::Sink;
use crate::analysis::var::{self, Job};

use crate::error::Error;

use crate::program::Loader;
use crate::program::assemble::Assembled;
use crate::render::Format;
use crate::render::json::JsonTimeline;
use crate::render::timeline::TextTimeline;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck ./a.out var c\n  dwcheck ./a.out var 's.len' 'a[i+1]' --in parse\n  \
                        dwcheck ./a.out var c --at main.c:12 --expect 'a < b'")]
pub struct Arguments {
    /// Variables, or C-like expressions over them
    #[arg(value_name = "EXPR", required_unless_present = "all")]
    expressions: Vec<String>,
    /// Every local and parameter
    #[arg(long, conflicts_with_all = ["expressions", "expect", "location"])]
    all: bool,
    /// What the variable must be, in place of any expectations in the source
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    expect: Vec<String>,
    /// Use this DWARF expression in place of the variable's own, to try a fix
    #[arg(long, value_name = "EXPR")]
    location: Option<String>,
    /// Show the value at every instruction, changed or not
    #[arg(long, conflicts_with = "at")]
    every_step: bool,
    /// Do not leave out the middle of a long timeline
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let (mut request, expectations) = request_of(&arguments.expressions, &arguments.expect, arguments.target.region())?;
    request.location = arguments.location.as_deref().map(Assembled::parse).transpose()?;

    let session = Session::open(&arguments.run)?;
    let target = arguments.target.prepare(path)?;
    let (loader, sources) = (Loader::default(), session.sources(&target));
    let mut text = TextTimeline::new(plain_output()?, !arguments.full && !arguments.every_step);
    let mut json = JsonTimeline::new(plain_output()?);
    let sink: Option<&mut dyn Sink> = match arguments.run.format {
        Format::Text if !arguments.run.quiet => Some(&mut text),
        Format::Json if !arguments.run.quiet => Some(&mut json),
        _ => None,
    };
    let job = Job {
        request: &request,
        expectations,
        settings: session.settings(&target, &sources),
        every_step: arguments.every_step,
        sink,
    };
    let program = loader.open(&target.program)?;
    let report = var::run(program, session.launch(&target), &session.run_options(), job);
    session.clear_progress();
    text.finish().and_then(|()| json.flush())?;
    let report = session.charted(report?, program, &sources);
    session.conclude(path, report)
}
