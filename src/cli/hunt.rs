//! `dwcheck hunt`

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::options::{CompareOptions, ListingFormat, ShareOptions, seconds};
use super::session::{exit_status, interruptible};
use crate::compiler::Compiler;
use crate::error::Error;
use crate::jobs::Settings;
use crate::jobs::hunt::{Event, Hunt};
use crate::jobs::merge::Job;
use crate::limits::Limits;
use crate::render::terminal::{remark, styled_output};
use crate::render::{self, markdown};
use crate::tracee::Input;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck hunt --cc 'clang-22 -O2' --seeds 1..300\n  \
                        dwcheck hunt --cc 'gcc -O2' --time 3600 --shard 2/4 --reduce\n  \
                        dwcheck hunt --generator './make-program {seed}' --extension rs")]
pub struct Arguments {
    /// The command that builds each program [default: the language's compiler at -O2]
    #[arg(long, value_name = "COMMAND")]
    cc: Option<Compiler>,
    /// `csmith`, or a command that prints a program, with {seed} for the seed [default: built-in]
    #[arg(long, value_name = "COMMAND")]
    generator: Option<String>,
    /// The file extension of the generator's language
    #[arg(long, value_name = "EXT", default_value = "c")]
    extension: String,
    /// The seeds from A to B, both included, or from 1 to N [default: 1..100, or without end under --time]
    #[arg(long, value_name = "A..B|N", value_parser = seeds)]
    seeds: Option<RangeInclusive<u64>>,
    /// Start no new program after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time: Option<Duration>,
    /// The folder for the journal and the groups. A hunt that is there is resumed
    #[arg(long, value_name = "DIR", default_value = "dwcheck-hunt")]
    out: PathBuf,
    /// Shrink each group's case with cvise, for at most this long each
    #[arg(long, value_name = "SECONDS", value_parser = seconds, num_args = 0..=1, default_missing_value = "900")]
    reduce: Option<Duration>,
    /// Give a program up after this many instructions
    #[arg(long, value_name = "N", default_value_t = 20_000_000)]
    max_steps: u64,
    /// Give a program up if making, building or running it takes this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "60")]
    timeout: Duration,
    #[command(flatten)]
    share: ShareOptions,
    #[command(flatten)]
    comparing: CompareOptions,
    #[arg(long, value_enum, default_value_t)]
    format: ListingFormat,
    /// Leave out the line for each program
    #[arg(long, short)]
    quiet: bool,
}

fn seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once("..").or(text.split_once('-')).unwrap_or(("1", text));
    match (first.parse(), last.trim_start_matches('=').parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected A..B or N, as in 1..300".into()),
    }
}

pub fn run(arguments: Arguments) -> Result<u8, Error> {
    let mut settings = Settings { input: Input::Nothing, memory: arguments.comparing.bytes(), ..Settings::default() };
    settings.run.limits = Limits { max_steps: Some(arguments.max_steps), ..interruptible(Some(arguments.timeout))? };
    let hunt = Hunt {
        generator: arguments.generator,
        compiler: arguments.cc,
        extension: arguments.extension,
        seeds: arguments.seeds.unwrap_or(1..=if arguments.time.is_some() { u64::MAX } else { 100 }),
        share: arguments.share.announce(Job::Hunt, arguments.format == ListingFormat::Json)?,
        time: arguments.time,
        folder: arguments.out,
        reduce: arguments.reduce,
        report_of: markdown::report,
    };
    let is_json = arguments.format == ListingFormat::Json;
    let mut out = styled_output();
    let totals = hunt.run(&settings, |event| {
        match event {
            Event::Tried(_) if arguments.quiet => {}
            Event::Tried(entry) => render::hunt::write_entry(&mut out, entry, is_json)?,
            Event::Reduced { group, bytes } => remark(&format!("{group} was reduced to {bytes} bytes")),
            Event::NotReduced { group, reason } => remark(&format!("{group}: {reason}")),
        }
        Ok(out.flush()?)
    })?;
    render::hunt::write_totals(&mut out, &totals, &hunt.folder, is_json)?;
    out.flush()?;
    Ok(exit_status(totals.conclusion()))
}
