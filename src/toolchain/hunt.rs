//! `hunt`: generating programs, comparing each with its unoptimized build, and sorting what is found into groups.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::bisect::{Bisector, Judge};
use super::dossier::{Dossier, Occasion};
use super::journal::{Entry, Outcome};
use super::{Target, flags, limited};
use crate::analysis::check::Settings;
use crate::analysis::diff::streams::Input;
use crate::analysis::diff::{Reference, Setup};
use crate::analysis::watchlist::Region;
use crate::error::Error;
use crate::finding::{Culprit, Finding, Level, Report};
use crate::program::Loader;
use crate::run::Options;
use crate::source::Sources;

const GENERATOR_LIMIT: Duration = Duration::from_secs(60);
/// One fault often shows in many variables of a program.
const MAX_BISECTED: usize = 3;
pub const CSMITH: &str = "csmith --seed {seed}";
const CSMITH_HEADERS: &str = "/usr/include/csmith";

pub struct Hunt<'h> {
    /// With `{seed}` for the seed. It prints a program.
    pub generator: &'h str,
    pub compiler: String,
    /// Of each program's file.
    pub name: String,
    pub options: Options<'h>,
    pub arguments: &'h [OsString],
    pub budget: usize,
}

/// A finding, with the folder name of its group.
pub struct Catch {
    pub group: String,
    pub finding: Finding,
    pub culprit: Result<Culprit, String>,
}

/// A location's operators without their operands, and without the choice among registers and constants.
pub fn shape_of(finding: &Finding) -> String {
    let words = finding.evidence.location.iter().flat_map(|text| text.split([' ', ',', '(']));
    let operators = words.filter_map(|word| word.strip_prefix("DW_OP_").or(word.strip_prefix("DW_AT_")));
    let general = |name: &str| match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "stack_value" => None,
        stem if stem == "lit" || stem.starts_with("const") => Some("const".to_owned()),
        stem => Some(stem.trim_end_matches('x').to_owned()),
    };
    let mut shape: Vec<String> = operators.filter_map(general).collect();
    shape.dedup();
    shape.join("-")
}

fn group_of(finding: &Finding, culprit: &Result<Culprit, String>) -> String {
    let pass = culprit.as_ref().map_or("unknown", |culprit| culprit.pass.trim_start_matches("-f"));
    let name = format!("{}.{pass}.{}", finding.rule.id(), shape_of(finding)).to_lowercase();
    let name: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' }).collect();
    if name.len() <= 100 { name } else { format!("{}-{:08x}", &name[..90], crc32fast::hash(name.as_bytes())) }
}

impl Hunt<'_> {
    /// csmith's programs need its header, and are full of warnings.
    pub fn compiler_for(generator: &str, compiler: &str) -> Result<String, Error> {
        if !generator.starts_with("csmith") || compiler.contains("csmith") {
            return Ok(compiler.into());
        }
        if flags::version_of("csmith").is_some() && !Path::new(CSMITH_HEADERS).is_dir() {
            return Err(Error::Request("csmith.h is missing; install it (on Debian, `apt install libcsmith-dev`), or add its folder to --cc with -I".into()));
        }
        Ok(format!("{compiler} -w -I{CSMITH_HEADERS}"))
    }

    pub fn is_interrupted(&self) -> bool {
        self.options.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    fn generate(&self, seed: u64, folder: &Path) -> Result<Result<PathBuf, String>, Error> {
        let words: Vec<String> =
            flags::split(self.generator)?.iter().map(|word| word.replace("{seed}", &seed.to_string())).collect();
        let mut command = Command::new(&words[0]);
        // csmith drops a file where it runs. Any other generator may be named from here.
        command.args(&words[1..]).current_dir(if words[0] == "csmith" { folder } else { Path::new(".") });
        let finished = limited::run(&mut command, GENERATOR_LIMIT, self.options.interrupt)?;
        if finished.succeeded != Some(true) || finished.output.is_empty() {
            return Ok(Err(format!("the generator printed no program: {}", finished.errors.trim_end())));
        }
        let source = folder.join(&self.name);
        std::fs::write(&source, finished.output).map(|()| Ok(source)).map_err(Error::from)
    }

    /// Compares a source's two builds, and hands each kind of error that they show to `keep`, with its pass.
    pub fn examine(
        &self,
        source: &Path,
        mut keep: impl FnMut(&Occasion<'_>, Catch) -> Result<(), Error>,
    ) -> Result<Report, Error> {
        let (target, plain) = Target::with_reference(source, Some(&self.compiler), None)?;
        let (loader, sources, input, region) =
            (Loader::default(), Sources::default(), Input::nothing()?, Region::default());
        let setup = Setup {
            options: &self.options,
            arguments: self.arguments,
            input: &input,
            name: Path::new("case"),
            budget: self.budget,
        };
        let settings = Settings::new(&sources, &target.command, true);
        let mut reference = Reference::new(loader.open(&plain.program)?, setup)?;
        let judge: &mut Judge<'_> = &mut |build: &Target| {
            Ok(reference.judge(Loader::default().open(&build.program)?, settings, &region)?.report)
        };
        let report = judge(&target)?;
        let mut errors: Vec<&Finding> =
            report.findings.iter().filter(|finding| finding.level == Level::Error).collect();
        let mut shapes = Vec::new();
        errors.retain(|finding| {
            !shapes.contains(&shape_of(finding)) && {
                shapes.push(shape_of(finding));
                true
            }
        });
        let mut progress = |_: &str, _| if self.is_interrupted() { Err(Error::Interrupted) } else { Ok(()) };
        let mut bisector = Bisector::new(source, &self.compiler, judge, &mut progress);
        let occasion = Occasion {
            path: source,
            target: &target,
            check: vec!["diff".into()],
            arguments: self.arguments,
            interrupt: self.options.interrupt,
        };
        for finding in errors.into_iter().take(MAX_BISECTED) {
            let culprit = bisector.run(finding).map_err(|error| error.to_string());
            if self.is_interrupted() {
                return Err(Error::Interrupted);
            }
            keep(&occasion, Catch { group: group_of(finding, &culprit), finding: finding.clone(), culprit })?;
        }
        Ok(report)
    }

    /// An error is one that would meet every seed. `store` is given the first case of each group that `is_new`.
    pub fn try_seed(
        &self,
        seed: u64,
        is_new: impl Fn(&str) -> bool,
        store: impl Fn(&str, &Dossier) -> Result<(), Error>,
    ) -> Result<Entry, Error> {
        let (folder, mut entry, mut failure) = (super::temporary_folder()?, Entry { seed, ..Entry::default() }, None);
        let examined = self.generate(seed, folder.path())?.and_then(|source| {
            let keep = |occasion: &Occasion<'_>, Catch { group, finding, culprit }| {
                if is_new(&group) {
                    failure = store(&group, &Dossier::gather(occasion, &finding, culprit)).err();
                }
                entry.groups.extend((!entry.groups.contains(&group)).then_some(group));
                Ok(())
            };
            self.examine(&source, keep).map_err(|error| error.to_string())
        });
        if let Some(error) = failure.or(self.is_interrupted().then_some(Error::Interrupted)) {
            return Err(error);
        }
        match examined.and_then(|report| report.shortfalls.first().cloned().map_or(Ok(report), Err)) {
            Ok(report) => {
                (entry.errors, entry.warnings) = (report.count(Level::Error), report.count(Level::Warning));
                (entry.checked, entry.unchecked) = (report.checked, report.unchecked);
                entry.outcome = if entry.errors > 0 { Outcome::Wrong } else { Outcome::Clean };
            }
            Err(reason) => entry.reason = Some(reason.lines().take(3).collect::<Vec<_>>().join("\n")),
        }
        Ok(entry)
    }
}
