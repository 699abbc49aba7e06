//! `dwcheck test`

use std::io::Write;
use std::path::PathBuf;

use super::options::{RunOptions, Session, ShareOptions, write_sections};
use super::{complain, styled_output};
use crate::error::Error;
use crate::render::{self, Format, Section};
use crate::run::Options;
use crate::toolchain::suite::{self, Finished, Status, Suite};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck test tests/ --cc 'clang-22 -O2' --cc 'gcc -O2'\n  \
                        dwcheck test tests/ --shard 2/4 --format junit > junit.xml")]
pub struct Arguments {
    /// Sources, or folders to search for them
    #[arg(value_name = "DIR_OR_FILE", required = true)]
    paths: Vec<PathBuf>,
    /// A command to build each source with; give it once for each compiler [default: the language's compiler at -O2]
    #[arg(long, value_name = "COMMAND")]
    cc: Vec<String>,
    /// Check guality's directives at every stop, and not only at the first
    #[arg(long)]
    every_stop: bool,
    #[command(flatten)]
    share: ShareOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(arguments: Arguments) -> Result<u8, Error> {
    let Arguments { paths, cc, every_stop, share: share @ ShareOptions { shard: (index, count), .. }, run } =
        &arguments;
    let mut session = Session::open(run)?;
    let mut baseline = session.take_baseline();
    let cases: Vec<_> = suite::cases(paths, cc)?.into_iter().skip(index - 1).step_by(*count).collect();
    let suite = Suite {
        options: Options { progress: None, ..session.run_options() },
        arguments: &run.arguments,
        remappings: &run.source_map,
        infers: !run.no_initializers,
        judges_every_stop: *every_stop,
        jobs: share.jobs(),
    };
    let mut log: Box<dyn Write> =
        if run.format == Format::Text { Box::new(styled_output()) } else { Box::new(anstream::stderr()) };
    let mut all: Vec<Finished> = Vec::new();
    render::suite::write_start(&mut log, cases.len())?;
    suite.run(&cases, |mut finished| {
        finished.report.set_levels(&run.allow, &run.deny);
        baseline.excuse(&mut finished.report);
        if !run.quiet {
            render::suite::write_case(&mut log, &finished, all.len() + 1, cases.len()).and_then(|()| log.flush())?;
        }
        all.push(finished);
        Ok(())
    })?;
    let is_cut_short = all.len() < cases.len();
    if !is_cut_short {
        session.write_baseline(&mut all.iter_mut().map(|finished| &mut finished.report).collect::<Vec<_>>())?;
    }
    render::suite::write_summary(&mut log, &all, session.start.elapsed()).and_then(|()| log.flush())?;
    if run.format != Format::Text {
        let sections = all.iter().map(|Finished { case, report, duration }| Section {
            target: &case.source,
            compiler: Some(&case.compiler),
            report,
            duration: *duration,
        });
        write_sections(run.format, &sections.collect::<Vec<_>>())?;
    }
    let statuses: Vec<Status> = all.iter().map(|finished| Status::of(&finished.report)).collect();
    let shortfall = match () {
        () if is_cut_short => "the suite was interrupted",
        () if statuses.contains(&Status::Broken) => "some tests could not be built or run",
        // A shard may well get only the tests that are for other compilers.
        () if *count == 1 && statuses.iter().all(|status| *status == Status::Skipped) => {
            "nothing was checked in any test"
        }
        () => return Ok(statuses.contains(&Status::Failed).into()),
    };
    complain(shortfall);
    Ok(2)
}
