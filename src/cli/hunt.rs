//! `dwcheck hunt`

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::diff::CompareOptions;
use super::options::{ListingFormat, ShareOptions, catch_interrupts, seconds};
use super::{complain, styled_output};
use crate::error::Error;
use crate::render::{self, markdown};
use crate::run::Options;
use crate::toolchain::dossier::Dossier;
use crate::toolchain::hunt::{CSMITH, Catch, Hunt};
use crate::toolchain::journal::{Entry, Journal, Outcome};
use crate::toolchain::{SourceKind, flags, reduce, workers};

/// A hunt ends if its first seeds all fail in one way, since then the generator or the compiler is at fault.
const MAX_FAILURES: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck hunt --cc 'clang-22 -O2' --seeds 1..300\n  \
                        dwcheck hunt --cc 'gcc -O2' --time 3600 --shard 2/4 --reduce\n  \
                        dwcheck hunt --generator './make-program {seed}' --extension rs")]
pub struct Arguments {
    /// The command that builds each program [default: the language's compiler at -O2]
    #[arg(long, value_name = "COMMAND")]
    cc: Option<String>,
    /// A command that prints a program, with {seed} for the seed
    #[arg(long, value_name = "COMMAND", default_value = CSMITH)]
    generator: String,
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
    /// Give a program up after this long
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
    let range = first.parse().ok().zip(last.trim_start_matches('=').parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("expected A..B or N, as in 1..300".into())
}

/// Shrinks a group's case, and writes a report on the result beside the first.
fn reduce_group(
    hunt: &Hunt<'_>,
    folder: &Path,
    group: &str,
    limit: Duration,
    jobs: usize,
) -> Result<Option<String>, Error> {
    let (case, reduced) = (
        folder.join(&hunt.name),
        folder.join(Path::new(&hunt.name).with_file_name(hunt.name.replacen("case", "reduced", 1))),
    );
    let mut wanted = None;
    if !folder.join("reduced.md").exists() {
        hunt.examine(&case, |_, catch| {
            wanted = wanted.take().or((catch.group == group).then_some(catch.finding));
            Ok(())
        })?;
    }
    let Some(finding) = wanted else { return Ok(None) };
    let source = match reduce::reduce(hunt, &case, &finding, limit, jobs)? {
        Ok(source) => source,
        Err(reason) => return Ok(Some(format!("{group} was not reduced: {reason}"))),
    };
    crate::files::replace(&reduced, &source)?;
    let mut report = None;
    hunt.examine(&reduced, |occasion, Catch { group: own, finding, culprit }| {
        if report.is_none() || own == group {
            report = Some(markdown::report(&Dossier::gather(occasion, &finding, culprit)));
        }
        Ok(())
    })?;
    report.into_iter().try_for_each(|text| crate::files::replace(&folder.join("reduced.md"), text.as_bytes()))?;
    Ok(Some(format!("{group} was reduced to {} bytes", source.len())))
}

pub fn run(arguments: Arguments) -> Result<u8, Error> {
    let Arguments { generator, share, time, format, .. } = &arguments;
    let name = format!("case.{}", arguments.extension.trim_start_matches('.'));
    let Some(kind @ SourceKind::Compiled(_)) = SourceKind::of(Path::new(&name)).filter(|_| !name.contains('/')) else {
        return Err(Error::Request(format!("`{}` is not an extension of C, C++ or Rust", arguments.extension)));
    };
    if !generator.contains("{seed}") {
        return Err(Error::Request("--generator needs {seed} in it, so that each program can be made again".into()));
    }
    let compiler = Hunt::compiler_for(generator, arguments.cc.as_deref().unwrap_or(kind.default_compiler()))?;
    flags::require_installed(&compiler)?;
    arguments.reduce.map(|_| flags::require_installed("cvise")).transpose()?;
    let (interrupt, start) = (catch_interrupts()?, Instant::now());
    let options = Options {
        max_steps: Some(arguments.max_steps),
        timeout: Some(arguments.timeout),
        interrupt: Some(&interrupt),
        ..Options::default()
    };
    let hunt = Hunt { generator, compiler, name, options, arguments: &[], budget: arguments.comparing.budget() };
    let (journal, earlier) = Journal::open(&arguments.out, &hunt.compiler, generator)?;

    let all = arguments.seeds.clone().unwrap_or(1..=if time.is_some() { u64::MAX } else { 100 });
    let is_ours =
        |seed: &u64| all.contains(seed) && seed % share.shard.1 as u64 == (share.shard.0 % share.shard.1) as u64;
    let mut entries: BTreeMap<u64, Entry> =
        earlier.iter().filter(|(seed, _)| is_ours(seed)).map(|(seed, entry)| (*seed, entry.clone())).collect();
    let (resumed, mut out) = (entries.len(), styled_output());
    let is_due = |_: &u64| !hunt.is_interrupted() && time.is_none_or(|time| start.elapsed() < time);
    let seeds = all.clone().filter(|seed| is_ours(seed) && !earlier.contains_key(seed)).take_while(is_due);
    let store = |group: &str, dossier: &Dossier| {
        let source = dossier.source.as_ref().map_or("", |(_, text)| text);
        journal.add_group(group, &[(&hunt.name, source), ("report.md", &markdown::report(dossier))])
    };
    let work = |seed| hunt.try_seed(seed, |group| !journal.folder_of(group).exists(), store);
    let mut failures = Vec::new();
    let ending = workers::run(seeds, share.jobs(), work, |entry| {
        let entry = entry?;
        // Failures are written down only once something has worked, so that mending their cause needs no new folder.
        let has_worked = entry.outcome != Outcome::CannotTell || !entries.is_empty();
        failures.push(entry);
        for entry in failures.extract_if(.., |_| has_worked) {
            journal.add(&entry)?;
            if !arguments.quiet {
                render::hunt::write_entry(&mut out, &entry, *format == ListingFormat::Json)
                    .and_then(|()| out.flush())?;
            }
            entries.insert(entry.seed, entry);
        }
        if failures.len() < MAX_FAILURES { Ok(()) } else { Err(Error::Interrupted) }
    });
    if let Some(reason) = failures.iter().find_map(|entry| entry.reason.as_ref()) {
        return Err(Error::Request(format!("no program could be compared; for the first, {reason}")));
    }
    let totals = render::hunt::Totals::of(entries.values(), resumed, start.elapsed());
    for group in totals.groups.keys().filter(|_| ending.is_ok()) {
        let said = arguments
            .reduce
            .map(|limit| reduce_group(&hunt, &journal.folder_of(group), group, limit, share.jobs()))
            .transpose()?;
        said.flatten().into_iter().for_each(|text| anstream::eprintln!("{}", render::inert(&text)));
    }
    totals
        .write(&mut out, &arguments.out, *format == ListingFormat::Json, ending.is_ok() && !hunt.is_interrupted())
        .and_then(|()| out.flush())?;
    match ending {
        Ok(()) if hunt.is_interrupted() => Err(Error::Interrupted),
        Ok(()) if entries.is_empty() => {
            complain("no program was tried");
            Ok(2)
        }
        ending => ending.map(|()| u8::from(!totals.groups.is_empty())),
    }
}
