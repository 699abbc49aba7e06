//! `dwcheck TARGET locs`

use std::io::Write;
use std::path::Path;

use super::options::{ListingFormat, TargetOptions};
use super::{complain, plain_output};
use crate::analysis::locs::list;
use crate::error::Error;
use crate::finding::Report;
use crate::program::Loader;
use crate::render::{json, locs};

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
    let (target, loader) = (arguments.target.prepare(path)?, Loader::default());
    let program = loader.open(&target.program)?;
    let listing = list(program, &arguments.names, &arguments.target.region())
        .map_err(|error| error.because(program.damage().into_iter().next()))?;
    let mut out = plain_output()?;
    match arguments.format {
        ListingFormat::Text => locs::write_text(&mut out, &listing)?,
        ListingFormat::Json => locs::write_json(&mut out, &listing)?,
    }
    let report = Report { shortfalls: program.damage(), ..Report::default() };
    if arguments.format == ListingFormat::Json {
        json::write_summary(&mut out, &[&report])?;
    }
    out.flush()?;
    report.shortfalls.iter().for_each(|reason| complain(reason));
    Ok(report.exit_status())
}
