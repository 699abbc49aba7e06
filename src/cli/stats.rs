//! `dwcheck TARGET stats`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::options::TargetOptions;
use super::session::{exit_status, write_sections};
use crate::coverage::changes::Threshold;
use crate::error::Error;
use crate::jobs::stats::{self, Earlier, Measured};
use crate::render::terminal::plain_output;
use crate::render::{Format, Section, coverage, digest, html};
use crate::report::Level;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck ./a.out stats\n  dwcheck ./a.out stats --format json > before.json\n  \
                        dwcheck ./a.out stats --baseline before.json --threshold 5")]
#[command(mut_arg("at", |at| at.hide(true)))]
pub struct Arguments {
    /// Show what has changed since this earlier JSON result, or this other binary or tree
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Fail if the coverage of the program or of a function has fallen by more points than this [default: 10, and no function fails while the program gains]
    #[arg(long, value_name = "POINTS", requires = "baseline")]
    threshold: Option<f64>,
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
    let threshold = arguments.threshold.map_or(Threshold::Default, Threshold::Points);
    let earlier = arguments.baseline.as_deref().map(|path| Earlier { path, threshold });
    let Measured { coverage: figures, changes, mut report } =
        stats::run(&arguments.target.named(path), &arguments.target.whole_functions()?, earlier)?;
    let (top, format) = (if arguments.quiet { 0 } else { arguments.top }, arguments.format);
    if format == Format::Text {
        // The tables show the lesser losses.
        report.findings.retain(|finding| finding.level == Level::Error);
    }
    let sections = [Section::new(path, &report, start.elapsed()).of_expressions(true)];
    let tables = changes.as_ref().map(|changes| coverage::change_tables(changes, top));
    let mut out = plain_output()?;
    match (format, &changes) {
        (Format::Text, None) => coverage::write_text(&mut out, &figures, top)?,
        (Format::Text, Some(changes)) => coverage::write_changes_text(&mut out, changes, top)?,
        (Format::Json, _) => {
            coverage::write_json(&mut out, &figures, !arguments.quiet)?;
            changes.iter().try_for_each(|changes| coverage::write_changes_json(&mut out, changes))?;
        }
        (Format::Html, _) => {
            let changes = tables.as_deref().unwrap_or_default();
            html::write(&mut out, &sections, Some(html::Figures { coverage: &figures, changes }))?;
        }
        (Format::Markdown, _) => {
            digest::write(
                &mut out,
                &sections,
                &tables.unwrap_or_else(|| vec![coverage::totals_table(&figures.total)]),
            )?;
        }
        _ => {}
    }
    out.flush()?;
    let has_said_all = matches!((format, &changes), (Format::Html | Format::Markdown, _) | (Format::Text, None));
    if !has_said_all {
        write_sections(format, &sections)?;
    }
    Ok(exit_status(report.conclusion()))
}
