//! `dwcheck test`

use std::io::Write;
use std::path::PathBuf;

use super::options::{LlvmOptions, RunOptions, ShareOptions};
use super::session::{Session, exit_status, write_sections};
use crate::compiler::Compiler;
use crate::error::Error;
use crate::jobs::merge::Job;
use crate::jobs::suite::{self, Finished};
use crate::render::terminal::styled_output;
use crate::render::{self, Format, Section};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck test tests/ --cc 'clang-22 -O2' --cc 'gcc -O2'\n  \
                        dwcheck test tests/ --shard 2/4 --format junit > junit.xml")]
pub struct Arguments {
    /// Sources, or folders to search for them
    #[arg(value_name = "DIR_OR_FILE", required = true)]
    paths: Vec<PathBuf>,
    /// A command to build each source with; give it once for each compiler [default: the language's compiler at -O2]
    #[arg(long, value_name = "COMMAND")]
    cc: Vec<Compiler>,
    /// Check guality's directives at every stop, and not only at the first
    #[arg(long)]
    every_stop: bool,
    #[command(flatten)]
    llvm: LlvmOptions,
    #[command(flatten)]
    share: ShareOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(arguments: Arguments) -> Result<u8, Error> {
    let (format, quiet) = (arguments.run.report.format, arguments.run.quiet);
    let Session { settings, mut reporter } = Session::open(&arguments.run)?;
    let share = arguments.share.announce(Job::Test, format == Format::Json)?;
    let cases = suite::cases(&arguments.paths, &arguments.cc, share, settings.limits())?;
    let has_ir = cases.iter().any(|case| crate::ir::is_ir(&case.source));
    let toolkit = has_ir.then(|| arguments.llvm.toolkit(arguments.cc.first(), settings.limits())).transpose()?;
    let mut log: Box<dyn Write> =
        if format == Format::Text { Box::new(styled_output()) } else { Box::new(anstream::stderr()) };
    let mut all: Vec<Finished> = Vec::new();
    render::suite::write_start(&mut log, cases.len())?;
    suite::run(&cases, &settings, share, arguments.every_stop, toolkit.as_ref(), |mut finished| {
        reporter.set_levels(&mut finished.report);
        if !quiet {
            render::suite::write_case(&mut log, &finished, all.len() + 1, cases.len())?;
            log.flush()?;
        }
        all.push(finished);
        Ok(())
    })?;
    if all.len() == cases.len() {
        reporter.write_baseline(&mut all.iter_mut().map(|finished| &mut finished.report).collect::<Vec<_>>())?;
    }
    render::suite::write_summary(&mut log, &all, reporter.start.elapsed())?;
    log.flush()?;
    if format != Format::Text {
        write_sections(format, &all.iter().map(Section::of_case).collect::<Vec<_>>())?;
    }
    Ok(exit_status(suite::conclude(&all, suite::shortfalls(&all, cases.len()), share.shards > 1)))
}
