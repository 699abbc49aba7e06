//! `hunt`: generating programs, comparing each with its unoptimized build, and sorting what is found into groups.

mod case;
pub mod journal;
mod own;
mod reduce;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use case::{Examiner, Generator};
use journal::{Entry, Journal, Verdict};
use own::OwnGenerator;

use super::Settings;
use super::dossier::Dossier;
use super::reduce::NotReduced;
use super::workers::{self, Share};
use crate::compiler::harness::Runtime;
use crate::compiler::{Compiler, Fingerprint, SourceKind, tool};
use crate::error::Error;
use crate::program::unit::Language;
use crate::report::{Conclusion, Counts, Shortfall, Unjudged};

/// This stands for our own generator, on the command line and in a journal.
const BUILT_IN: &str = "built-in";
const CSMITH: &str = "csmith --seed {seed}";
const CSMITH_HEADERS: &str = "/usr/include/csmith";
/// A hunt ends if its first seeds all fail, since then the generator or the compiler is at fault.
const MAX_FAILURES: usize = 20;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("`{0}` is not an extension of C, C++ or Rust")]
    Extension(String),
    #[error("--generator needs {{seed}} in it, so that each program can be made again")]
    NoSeed,
    #[error("the built-in generator writes C; name another with --generator")]
    OnlyC,
    #[error(
        "csmith.h is missing; install it (on Debian, `apt install libcsmith-dev`), or add its folder to --cc with -I"
    )]
    NoCsmithHeader,
    #[error("no program could be compared; for the first, {0}")]
    NothingWorks(String),
    #[error("{untold} of the {all} programs could not be built or compared")]
    MostlyUntold { untold: usize, all: usize },
}

pub struct Hunt {
    /// This command prints a program, and has `{seed}` for the seed. Without one, a hunt with csmith goes on
    /// with that, and any other has the built-in generator.
    pub generator: Option<String>,
    pub compiler: Option<Compiler>,
    pub extension: String,
    pub seeds: RangeInclusive<u64>,
    pub share: Share,
    /// No program is started after this long.
    pub time: Option<Duration>,
    pub folder: PathBuf,
    /// If each group's case is to be reduced, the time for one.
    pub reduce: Option<Duration>,
    /// This writes a group's bug report.
    pub report_of: fn(&Dossier) -> String,
}

pub enum Event<'e> {
    Tried(&'e Entry),
    Reduced { group: &'e str, bytes: usize },
    NotReduced { group: &'e str, reason: NotReduced },
}

#[derive(Default)]
pub struct Totals {
    /// Each group has its seeds.
    pub groups: BTreeMap<String, Vec<u64>>,
    pub counts: Counts,
    pub errors: usize,
    pub warnings: usize,
    pub clean: usize,
    pub wrong: usize,
    pub untold: usize,
    pub programs_per_hour: u64,
    pub shortfalls: Vec<Shortfall>,
}

impl Totals {
    fn add(&mut self, entry: &Entry) {
        self.counts += Counts { checked: entry.checked, unchecked: entry.unchecked, ..Counts::default() };
        self.errors += entry.errors;
        self.warnings += entry.warnings;
        match entry.outcome {
            Verdict::Clean => self.clean += 1,
            Verdict::Wrong => self.wrong += 1,
            Verdict::CannotTell => self.untold += 1,
        }
        for group in &entry.groups {
            self.groups.entry(group.clone()).or_default().push(entry.seed);
        }
    }

    pub fn programs(&self) -> usize {
        self.clean + self.wrong + self.untold
    }

    pub fn conclusion(&self) -> Conclusion {
        Conclusion::of(&self.shortfalls, self.errors, (self.clean == 0).then_some(Unjudged::NoProgram))
    }
}

impl Hunt {
    /// csmith's programs need its header, and are full of warnings.
    fn compiler(&self, kind: SourceKind, generator: &[String]) -> Result<Compiler, Error> {
        let compiler = self.compiler.clone().unwrap_or_else(|| Compiler::default_for(kind));
        let names_header = |word: &String| Path::new(word.trim_start_matches("-I")).join("csmith.h").is_file();
        if generator[0] != "csmith" || compiler.words()[1..].iter().any(names_header) {
            return Ok(compiler);
        }
        if !Path::new(CSMITH_HEADERS).is_dir() {
            tool::describe("csmith", Default::default())?;
            return Err(Error::refused(Refusal::NoCsmithHeader));
        }
        Ok(compiler.with(&["-w", &format!("-I{CSMITH_HEADERS}")]))
    }

    /// Resumes the hunt that is in the folder, if there is one, and tells `listener` of its progress.
    pub fn run(
        &self,
        settings: &Settings<'_>,
        mut listener: impl FnMut(Event<'_>) -> Result<(), Error>,
    ) -> Result<Totals, Error> {
        let start = Instant::now();
        let limits = settings.limits();
        let file_name = format!("case.{}", self.extension.trim_start_matches('.'));
        let kind = match SourceKind::of_name(Path::new(&file_name)) {
            Some(kind @ SourceKind::Compiled(_)) if !file_name.contains('/') => kind,
            _ => return Err(Error::refused(Refusal::Extension(self.extension.clone()))),
        };
        let named =
            self.generator.clone().or_else(|| Journal::generator_in(&self.folder).filter(|known| known == CSMITH));
        let command = match named.as_deref() {
            None | Some(BUILT_IN) if kind != SourceKind::Compiled(Language::C) => {
                return Err(Error::refused(Refusal::OnlyC));
            }
            None | Some(BUILT_IN) => None,
            Some("csmith") => Some(CSMITH),
            Some(command) if command.contains("{seed}") => Some(command),
            Some(_) => return Err(Error::refused(Refusal::NoSeed)),
        };
        let words = match command {
            Some(command) => tool::split(command)?,
            None => vec![std::env::current_exe()?.to_string_lossy().into_owned()],
        };
        let compiler = self.compiler(kind, &words)?;
        if self.reduce.is_some() {
            tool::describe("cvise", limits)?;
        }
        let fingerprint = Fingerprint::of(&compiler, kind, &words, limits)?;
        let (journal, mut entries) = Journal::open(&self.folder, &compiler, command.unwrap_or(BUILT_IN), fingerprint)?;
        let generator = match command {
            Some(_) => Generator::Command(words),
            None => Generator::Own(OwnGenerator::new(Runtime::build(limits)?)),
        };
        entries.retain(|seed, _| self.seeds.contains(seed) && self.share.has(*seed));
        let resumed = entries.len();
        let examiner =
            Examiner { settings, generator, compiler, file_name, journal: &journal, report_of: self.report_of };

        let mut totals = Totals::default();
        if let Err(error) = self.try_seeds(&examiner, start, &mut entries, &mut listener) {
            if entries.is_empty() {
                return Err(error);
            }
            totals.shortfalls.push(Shortfall::other(error));
        }
        for entry in entries.values() {
            totals.add(entry);
        }
        totals.programs_per_hour = ((entries.len() - resumed) as f64 * 3600.0 / start.elapsed().as_secs_f64()) as u64;
        if let Some(time) = self.reduce
            && totals.shortfalls.is_empty()
        {
            for group in totals.groups.keys() {
                if let Some(event) = reduce::reduce_group(&examiner, group, time, self.share.jobs)? {
                    listener(event)?;
                }
            }
        }
        if 2 * totals.untold > totals.programs() {
            totals
                .shortfalls
                .push(Shortfall::other(Refusal::MostlyUntold { untold: totals.untold, all: totals.programs() }));
        }
        Ok(totals)
    }

    /// Adds the seeds that `entries` does not have yet.
    fn try_seeds(
        &self,
        examiner: &Examiner<'_>,
        start: Instant,
        entries: &mut BTreeMap<u64, Entry>,
        listener: &mut impl FnMut(Event<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let settings = examiner.settings;
        let done: Vec<u64> = entries.keys().copied().collect();
        let is_due =
            |_: &u64| !settings.limits().is_interrupted() && self.time.is_none_or(|time| start.elapsed() < time);
        let seeds = self.seeds.clone().filter(|seed| self.share.has(*seed) && done.binary_search(seed).is_err());
        // Failures are written down only once something has worked, so that mending their cause needs no new folder.
        let mut held: Vec<Entry> = Vec::new();
        let nothing_works =
            |held: &[Entry]| Error::refused(Refusal::NothingWorks(held[0].reason.clone().unwrap_or_default()));
        let take = |entry: Result<Entry, Error>| {
            let entry = entry?;
            let has_worked = entry.outcome != Verdict::CannotTell || !entries.is_empty();
            held.push(entry);
            if !has_worked {
                return if held.len() < MAX_FAILURES { Ok(()) } else { Err(nothing_works(&held)) };
            }
            for entry in held.drain(..) {
                examiner.journal.add(&entry)?;
                listener(Event::Tried(&entry))?;
                entries.insert(entry.seed, entry);
            }
            Ok(())
        };
        workers::run(seeds.take_while(is_due), self.share.jobs, |seed| examiner.try_seed(seed), take)?;
        settings.require_going()?;
        if held.is_empty() { Ok(()) } else { Err(nothing_works(&held)) }
    }
}
