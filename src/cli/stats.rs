//! `dwcheck TARGET stats`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::options::TargetOptions;
use super::session::{exit_status, write_sections};
use crate::error::Error;
use crate::jobs::stats::{self, Earlier};
use crate::render::terminal::plain_output;
use crate::render::{Format, Section, coverage, html};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck ./a.out stats\n  dwcheck ./a.out stats --format json > before.json\n  \
                        dwcheck ./a.out stats --baseline before.json --threshold 5")]
pub struct Arguments {
    /// List what got worse since this earlier JSON result, or this other binary
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Fail if the coverage of the program or of a function has fallen by more points than this
    #[arg(long, value_name = "POINTS", default_value_t = 10.0, requires = "baseline")]
    threshold: f64,
    /// How many of the worst units, functions and variables text lists
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    #[command(flatten)]
    target: TargetOptions,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Leave out the units, functions and variables
    #[arg(long, short)]
    quiet: bool,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let start = Instant::now();
    let earlier = arguments.baseline.as_deref().map(|path| Earlier { path, threshold: arguments.threshold });
    let (figures, report) = stats::run(&arguments.target.named(path), &arguments.target.whole_functions()?, earlier)?;
    let sections = [Section { folds: true, unit: "expression", ..Section::new(path, &report, start.elapsed()) }];
    let mut out = plain_output()?;
    match arguments.format {
        Format::Text => coverage::write_text(&mut out, &figures, if arguments.quiet { 0 } else { arguments.top })?,
        Format::Json => coverage::write_json(&mut out, &figures, !arguments.quiet)?,
        Format::Html => html::write(&mut out, &sections, Some(&figures))?,
        _ => {}
    }
    out.flush()?;
    let has_said_all =
        arguments.format == Format::Html || (arguments.format == Format::Text && arguments.baseline.is_none());
    if !has_said_all {
        write_sections(arguments.format, &sections)?;
    }
    Ok(exit_status(report.conclusion()))
}
