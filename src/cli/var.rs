//! `dwcheck TARGET var`

use std::path::{Path, PathBuf};

use super::options::{CompareOptions, RunOptions, TargetOptions};
use super::session::Session;
use crate::error::Error;
use crate::jobs::var::{self, Selection};
use crate::program::assemble::Assembled;
use crate::render::Format;
use crate::render::json::JsonTimeline;
use crate::render::terminal::{clear_progress, plain_output};
use crate::render::timeline::TextTimeline;
use crate::timeline::{Sink, Timeline};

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
    /// Judge by an unoptimized build too, or by the source to build it from
    #[arg(long, value_name = "FILE", conflicts_with = "location")]
    reference: Option<PathBuf>,
    /// Show the value at every instruction, changed or not
    #[arg(long, conflicts_with = "at")]
    every_step: bool,
    /// Do not leave out the middle of a long timeline
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let mut selection = Selection::parse(&arguments.expressions, &arguments.expect, arguments.target.region())?;
    selection.request.location = arguments.location.as_deref().map(Assembled::parse).transpose()?;
    let mut session = Session::open(&arguments.run)?;
    session.settings.memory = arguments.comparing.bytes();
    let mut text = TextTimeline::new(plain_output()?, !arguments.full && !arguments.every_step);
    let mut json = JsonTimeline::new(plain_output()?);
    let sink: Option<&mut dyn Sink> = match arguments.run.report.format {
        Format::Text if !arguments.run.quiet => Some(&mut text),
        Format::Json if !arguments.run.quiet => Some(&mut json),
        _ => None,
    };
    let repeats = arguments.every_step || selection.request.region.line.is_some();
    let timeline = sink.map(|sink| Timeline::new(sink, repeats));
    let report = var::run(
        &arguments.target.named(path),
        arguments.reference.as_deref(),
        &session.settings,
        &selection,
        timeline,
    );
    clear_progress();
    text.finish()?;
    json.flush()?;
    session.conclude(path, report?)
}
