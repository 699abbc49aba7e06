//! `dwcheck TARGET salvage`

use std::io::Write;
use std::path::{Path, PathBuf};

use super::options::{CompareOptions, ListingFormat, ListingOptions, RunOptions, TargetOptions};
use super::session::exit_status;
use crate::error::Error;
use crate::jobs::Settings;
use crate::jobs::reproduce::{self, CALLS_TO_FIT};
use crate::jobs::salvage;
use crate::jobs::var::Selection;
use crate::render::terminal::{clear_progress, styled_output};
use crate::render::{self, Format};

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
    /// Fit the calls that `explore` finds, and not a run of the source's own `main`
    #[arg(long, conflicts_with = "reference")]
    explore: bool,
    #[command(flatten)]
    comparing: CompareOptions,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions<ListingOptions>,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let selection = Selection::parse(arguments.name.as_slice(), &arguments.expect, arguments.target.region())?;
    let format = if arguments.run.report.format == ListingFormat::Json { Format::Json } else { Format::Text };
    let settings = &Settings { memory: arguments.comparing.bytes(), ..arguments.run.settings(format)? };
    let named = arguments.target.named(path);
    let found = arguments
        .explore
        .then(|| reproduce::first_found(&named, settings, &selection, None, CALLS_TO_FIT))
        .transpose()?;
    let found = found.transpose().map_err(|_| Error::refused(reproduce::NothingFound(arguments.name.clone())))?;
    let named = found.as_ref().map_or(&named, |(reproducer, _)| &reproducer.named);
    let (report, all) = salvage::run(named, arguments.reference.as_deref(), settings, &selection)?;
    clear_progress();
    let mut out = styled_output();
    if format == Format::Json {
        render::salvage::write_json(&mut out, &all, &report)?;
    } else if arguments.name.is_some() {
        render::salvage::write_text(&mut out, &all, &report)?;
    } else {
        render::salvage::write_ranking(&mut out, &all, &report)?;
    }
    out.flush()?;
    Ok(exit_status(report.conclusion()))
}
