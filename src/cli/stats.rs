//! `dwcheck TARGET stats`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::options::{TargetOptions, write_sections};
use super::{complain, plain_output};
use crate::analysis::coverage::Coverage;
use crate::error::Error;
use crate::finding::Report;
use crate::program::Loader;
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
    let (start, region) = (Instant::now(), arguments.target.whole_functions()?);
    let measure = |path: &Path| {
        let program = Loader::lasting().open(path)?;
        Coverage::of(program, &region).map(|coverage| (coverage, program.damage()))
    };
    let earlier = |path: &PathBuf| {
        if crate::files::is_elf(path) {
            return measure(path);
        }
        let parsed = Coverage::parse(crate::files::text_of(path, &crate::files::read(path)?)?);
        let refusal = |reason| {
            Error::Request(format!(
                "{} is neither a binary nor the result of `stats --format json`: {reason}",
                path.display()
            ))
        };
        Ok((parsed.map_err(refusal)?, Vec::new()))
    };
    let before = arguments.baseline.as_ref().map(earlier).transpose()?;
    let (now, shortfalls) = measure(&arguments.target.prepare(path)?.program)?;
    let mut report = Report { is_static: true, folds: true, shortfalls, ..Report::default() };
    if let Some((before, damage)) = before {
        report.findings = now.regressions(&before, arguments.threshold);
        report.shortfalls.extend(damage);
    }
    let mut out = plain_output()?;
    match arguments.format {
        Format::Text => coverage::write_text(&mut out, &now, if arguments.quiet { 0 } else { arguments.top })?,
        Format::Json => coverage::write_json(&mut out, &now, !arguments.quiet)?,
        Format::Html => {
            let section = Section { target: path, compiler: None, report: &report, duration: start.elapsed() };
            html::write(&mut out, &[section], Some(&now))?
        }
        _ => {}
    }
    out.flush()?;
    if arguments.format != Format::Html && (arguments.format != Format::Text || arguments.baseline.is_some()) {
        write_sections(
            arguments.format,
            &[Section { target: path, compiler: None, report: &report, duration: start.elapsed() }],
        )?;
    }
    report.shortfalls.iter().for_each(|reason| complain(reason));
    Ok(report.exit_status())
}
