//! One generated program: comparing its builds, naming the pass behind each error, and the group that follows.

use std::path::Path;
use std::process::Command;

use super::journal::{Entry, Journal, Verdict};
use super::own::OwnGenerator;
use crate::compiler::{self, Compiler, Scratch, Target, tool};
use crate::error::Error;
use crate::files;
use crate::jobs::bisect::{Bisector, NoCulprit};
use crate::jobs::dossier::{Dossier, Reproduction};
use crate::jobs::oracle::Oracle;
use crate::jobs::{Settings, Workspace};
use crate::program::Loader;
use crate::query::Region;
use crate::report::{Culprit, Finding, Level, Outcome, Report};

/// One fault often shows in many variables of a program.
const MAX_BISECTED: usize = 3;
const MAX_GROUP_NAME: usize = 100;

#[derive(Debug, thiserror::Error)]
#[error("the generator printed no program: {}", .0.trim_end())]
struct NoProgram(String);

pub(super) enum Generator {
    /// These words print a program, and have `{seed}` for the seed.
    Command(Vec<String>),
    Own(OwnGenerator),
}

/// What all the programs of a hunt share.
pub(super) struct Examiner<'e> {
    pub settings: &'e Settings<'e>,
    pub generator: Generator,
    pub compiler: Compiler,
    /// Each program is written to a file of this name.
    pub file_name: String,
    pub journal: &'e Journal,
    pub report_of: fn(&Dossier) -> String,
}

/// An error of one program, sorted into its group.
pub(super) struct Sorted {
    pub group: String,
    pub finding: Finding,
    /// This is gathered only if it was wanted.
    pub dossier: Option<Dossier>,
}

impl Examiner<'_> {
    fn generate(&self, words: &[String], seed: u64, source: &Path) -> Result<(), Error> {
        let folder = source.parent().unwrap_or(Path::new("."));
        let words: Vec<String> = words.iter().map(|word| word.replace("{seed}", &seed.to_string())).collect();
        let mut command = Command::new(&words[0]);
        // csmith drops a file where it runs. Any other generator may be named from here.
        command.args(&words[1..]).current_dir(if words[0] == "csmith" { folder } else { Path::new(".") });
        let finished = tool::run(&mut command, self.settings.limits())?;
        if !finished.succeeded || finished.output.is_empty() {
            return Err(Error::refused(NoProgram(finished.errors)));
        }
        Ok(std::fs::write(source, finished.output).map_err(files::Error::writing(source))?)
    }

    /// Compares a source's two builds, and sorts each kind of error that they show and that `is_wanted`.
    pub fn examine(
        &self,
        source: &Path,
        is_wanted: impl Fn(&Finding) -> bool,
        wants_dossier: impl Fn(&str) -> bool,
    ) -> Result<(Report, Vec<Sorted>), Error> {
        let (target, unoptimized) = Target::with_reference(source, Some(&self.compiler), None, self.settings.limits())?;
        let workspace = Workspace::new(&target, self.settings);
        let loader = Loader::default();
        let region = &Region::default();
        let mut oracle = Oracle::Reference(Box::new(workspace.reference(&unoptimized, &loader)?));
        let report = oracle.judge_build(&workspace, &target, region)?;
        let mut errors: Vec<&Finding> = Vec::new();
        for finding in report.findings.iter().filter(|finding| finding.level == Level::Error && is_wanted(finding)) {
            if errors.len() < MAX_BISECTED
                && errors.iter().all(|known| known.evidence.kind_of_fault() != finding.evidence.kind_of_fault())
            {
                errors.push(finding);
            }
        }
        let reproduction = Reproduction { workspace: &workspace, command: oracle.command(), region };
        let mut bisector = Bisector::new(&workspace, &mut oracle, region, &|_, _| {});
        let mut sorted = Vec::new();
        for finding in errors {
            let culprit = bisector.run(finding)?;
            let group = group_of(finding, &culprit);
            let dossier = if wants_dossier(&group) {
                Some(Dossier::gather(&reproduction, finding.clone(), culprit)?)
            } else {
                None
            };
            sorted.push(Sorted { group, finding: finding.clone(), dossier });
        }
        Ok((report, sorted))
    }

    /// Fails only for what would meet every seed. The first case of each new group is stored.
    pub fn try_seed(&self, seed: u64) -> Result<Entry, Error> {
        let folder = Scratch::new()?;
        let is_new = |group: &str| !self.journal.folder_of(group).exists();
        let source = folder.path().join(&self.file_name);
        let examined = match &self.generator {
            Generator::Own(own) => own.examine(self, seed, &source, &is_new),
            Generator::Command(words) => {
                self.generate(words, seed, &source).and_then(|()| self.examine(&source, |_| true, is_new))
            }
        };
        self.settings.require_going()?;
        let (report, sorted) = match examined {
            Ok(examined) => examined,
            Err(error @ Error::Compiler(compiler::Error::NotStarted { .. })) => return Err(error),
            Err(error) => return Ok(Entry::untold(seed, &error.to_string())),
        };
        let outcome = match report.outcome() {
            Outcome::Clean => Verdict::Clean,
            Outcome::Failed => Verdict::Wrong,
            Outcome::NothingJudged | Outcome::Incomplete => {
                return Ok(Entry::untold(seed, &report.conclusion().reasons[0]));
            }
        };
        let mut groups = Vec::new();
        for Sorted { group, dossier, .. } in sorted {
            if let Some(dossier) = dossier {
                let source = dossier.sources.first().map_or("", |source| &source.text);
                self.journal
                    .add_group(&group, &[(&self.file_name, source), ("report.md", &(self.report_of)(&dossier))])?;
            }
            if !groups.contains(&group) {
                groups.push(group);
            }
        }
        Ok(Entry {
            seed,
            outcome,
            errors: report.count(Level::Error),
            warnings: report.count(Level::Warning),
            checked: report.counts.checked,
            unchecked: report.counts.unchecked,
            groups,
            reason: None,
        })
    }
}

/// The group's name is also that of its folder.
fn group_of(finding: &Finding, culprit: &Result<Culprit, NoCulprit>) -> String {
    let pass = culprit.as_ref().map_or("unknown", |culprit| culprit.pass.trim_start_matches("-f"));
    let name = format!("{}.{pass}.{}", finding.rule.name, finding.evidence.kind_of_fault()).to_lowercase();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c), "-");
    if name.len() <= MAX_GROUP_NAME {
        return name;
    }
    format!("{}-{:08x}", &name[..MAX_GROUP_NAME - 10], crc32fast::hash(name.as_bytes()))
}
