//! `dwcheck TARGET locs`

use std::io::Write;
use std::path::Path;

use super::options::{ListingFormat, TargetOptions};
use super::session::exit_status;
use crate::error::Error;
use crate::jobs::locs::list;
use crate::limits::Limits;
use crate::program::Loader;
use crate::render::terminal::plain_output;
use crate::render::{json, locs};
use crate::report::Report;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck ./a.out locs c\n  dwcheck parse.o locs --in scan\n\n\
                        In the charts, # or | is a location, . a gap, + some of each, and a blank is out of scope.")]
pub struct Arguments {
    /// Variables or functions [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    target: TargetOptions,
    #[arg(long, value_enum, default_value_t)]
    format: ListingFormat,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let target = arguments.target.named(path).prepare(Limits::default())?;
    let program = Loader::lasting().open(&target.program)?;
    let listing = list(program, &arguments.names, &arguments.target.region())?;
    let mut out = plain_output()?;
    match arguments.format {
        ListingFormat::Text => locs::write_text(&mut out, &listing)?,
        ListingFormat::Json => locs::write_json(&mut out, &listing)?,
    }
    // Locations are decoded as they are written, so all damage is known only now.
    let report = Report::of_listing(program.damage());
    if arguments.format == ListingFormat::Json {
        json::write_summary(&mut out, &[&report])?;
    }
    out.flush()?;
    Ok(exit_status(report.conclusion()))
}
