//! `dwcheck TARGET check`

use std::path::{Path, PathBuf};

use super::options::{RunOptions, Session, TargetOptions};
use crate::analysis::check::{Settings, whole_program};
use crate::error::Error;
use crate::expect::update::fill_blanks;
use crate::finding::{Rule, Verdict};
use crate::program::Loader;
use crate::render::counted;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dwcheck ./a.out check\n  dwcheck ./a.out check expected.dwcheck --format junit\n  \
                        dwcheck prog.c check --cc 'gcc -O0' --update"
)]
pub struct Arguments {
    /// Check only the expectations in these sources or expectation files
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write the values that are seen into blank expectations
    #[arg(long)]
    update: bool,
    /// Check guality's directives at every stop, and not only at the first
    #[arg(long)]
    every_stop: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(path: &Path, arguments: Arguments) -> Result<u8, Error> {
    let session = Session::open(&arguments.run)?;
    let target = arguments.target.prepare(path)?;
    let (loader, sources) = (Loader::default(), session.sources(&target));
    let settings = Settings {
        fills_blanks: arguments.update,
        judges_every_stop: arguments.every_stop,
        ..session.settings(&target, &sources)
    };
    let (program, region) = (loader.open(&target.program)?, arguments.target.region());
    let result = whole_program::run(
        program,
        session.launch(&target),
        &session.run_options(),
        settings,
        &region,
        &arguments.files,
    );
    session.clear_progress();
    let (mut report, fillings) = result?;
    if report.tests.is_empty() && report.checked == 0 && report.exit_status() == 0 {
        let why = if report.unchecked > 0 {
            "the variables with usable initializers are optimized out"
        } else {
            "no initializer could stand in for one"
        };
        report.shortfalls.push(format!("nothing was checked: no source has a `// dwcheck:` comment, and {why}"));
    }
    let is_untold = report.tests.iter().all(|test| test.result == Verdict::Unsupported)
        && report.findings.iter().any(|it| it.rule == Rule::Unchecked);
    if is_untold && report.checked == 0 && report.exit_status() == 0 {
        report.shortfalls.push("nothing could be checked".into());
    }
    if arguments.update && report.shortfalls.is_empty() {
        let files = fill_blanks(&fillings)?;
        anstream::eprintln!("filled in {} in {}", counted(fillings.len(), "expectation"), counted(files, "file"));
    }
    let report = session.charted(report, program, &sources);
    session.conclude(path, report)
}
