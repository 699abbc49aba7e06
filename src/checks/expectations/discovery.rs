//! Finding the expectations in a module's sources, and saying which sources could not be used.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::checks::{Context, Error};
use crate::expect::read::from_comments;
use crate::expect::{self, Anchor, Expectation, Form};
use crate::program::Program;
use crate::program::lines::SourceFile;
use crate::program::unit::Language;
use crate::query::{Region, Watchlist};
use crate::report::{Collector, Finding, Level, Place, Rule, Shortfall, rules};
use crate::source::ownership::{FileOfUnit, compiled_files};
use crate::source::{Sources, Unusable, language_of};
use crate::syntax::without_whitespace;

pub const UNUSABLE_SOURCE: Rule = Rule {
    name: "unusable-source",
    level: Level::Warning,
    summary: "A source file is missing, or is not the one that was compiled",
    explanation: "\
        A source file is missing, or is not the one that was compiled. Its initializers are not checked, and its \
        expectations may be on the wrong lines. `--source-map` says where sources are.",
};

enum Search {
    AllSources,
    /// Only the sources of the watchlist's subjects are read, for the expectations about those.
    NearSubjects,
    /// These were read from named files, and wait for the first module.
    Named(Vec<Expectation>),
}

pub(super) struct Discovery {
    search: Search,
    files_read: FxHashSet<PathBuf>,
    missing_own: BTreeSet<PathBuf>,
    missing_of_libraries: BTreeSet<PathBuf>,
}

impl Discovery {
    fn new(search: Search) -> Self {
        Self {
            search,
            files_read: FxHashSet::default(),
            missing_own: BTreeSet::new(),
            missing_of_libraries: BTreeSet::new(),
        }
    }

    pub fn in_all_sources() -> Self {
        Self::new(Search::AllSources)
    }

    pub fn near_subjects() -> Self {
        Self::new(Search::NearSubjects)
    }

    pub fn from_files(expectations: Vec<Expectation>) -> Self {
        Self::new(Search::Named(expectations))
    }

    /// The expectations that a new module brings. If its blanks are to be filled, a source must be the compiled one.
    pub fn find<'a>(
        &mut self,
        program: &'a Program<'a>,
        fills_blanks: bool,
        context: &mut Context<'_, 'a>,
    ) -> Result<Vec<Expectation>, Error> {
        let sources = context.inputs.sources;
        let mut found = match (&mut self.search, &context.watchlist) {
            (Search::Named(waiting), _) => std::mem::take(waiting),
            (Search::NearSubjects, Some(watchlist)) => {
                let subjects = &watchlist.request.subjects;
                let names: Vec<String> = subjects.values().map(|subject| without_whitespace(&subject.text)).collect();
                let is_wanted =
                    |it: &Expectation| names.is_empty() || names.contains(&without_whitespace(&it.subject.text));
                self.read(files_near(watchlist, program), is_wanted, sources, &mut context.collector)?
            }
            _ => {
                self.note_compiled_files(program, sources, &mut context.collector);
                self.read(all_files(program), |_| true, sources, &mut context.collector)?
            }
        };
        found.retain(|expectation| is_at_line(expectation, context.inputs.region));
        if fills_blanks {
            require_unchanged(&found, program, sources)?;
        }
        Ok(found)
    }

    /// Reads the comments of those files that have not been read yet.
    fn read(
        &mut self,
        files: Vec<FileOfUnit<'_>>,
        is_wanted: impl Fn(&Expectation) -> bool,
        sources: &Sources,
        collector: &mut Collector,
    ) -> Result<Vec<Expectation>, Error> {
        let mut all = Vec::new();
        for (file, unit) in files {
            if !self.files_read.insert(file.path.clone()) {
                continue;
            }
            let Some(source) = sources.get(file, unit.program) else { continue };
            // A header of a C unit is C, whatever its name suggests.
            let language = if unit.language == Language::C { None } else { language_of(&file.path) };
            let mut found = from_comments(source, language.unwrap_or(unit.language), &file.path)?;
            found.retain(&is_wanted);
            if !found.is_empty()
                && let Err(reason) = sources.verified(file, unit.program)
            {
                warn_unusable(file, &reason, collector);
            }
            all.extend(found);
        }
        Ok(all)
    }

    fn note_compiled_files<'a>(&mut self, program: &'a Program<'a>, sources: &Sources, collector: &mut Collector) {
        let missing = sources.missing(program);
        self.missing_own.extend(missing.own.iter().map(|(file, _)| file.path.clone()));
        let with_variables = missing.of_libraries.iter().filter(|(_, unit)| unit.describes_variables());
        self.missing_of_libraries.extend(with_variables.map(|(file, _)| file.path.clone()));
        for (file, _) in compiled_files(program) {
            if let Err(reason @ (Unusable::Changed(_) | Unusable::Newer(_))) = sources.verified(file, program) {
                warn_unusable(file, &reason, collector);
            }
        }
    }

    pub fn finish(&mut self, collector: &mut Collector) {
        let own = std::mem::take(&mut self.missing_own);
        collector.shortfalls.extend(own.into_iter().map(|path| Shortfall::MissingSource(Unusable::Missing(path))));
        if let Some(first) = self.missing_of_libraries.first() {
            let message = format!(
                "the code of libraries that were built elsewhere was not checked, because their sources are not here \
                 ({} in all, such as {}; see --source-map)",
                self.missing_of_libraries.len(),
                first.display()
            );
            collector.push(Finding::new(rules::UNCHECKED, message, Place::default()));
        }
    }
}

fn warn_unusable(file: &SourceFile, reason: &Unusable, collector: &mut Collector) {
    let message =
        format!("{reason}, so its initializers are not checked, and any expectations in it may be on the wrong lines");
    collector.remark(Finding::new(
        UNUSABLE_SOURCE,
        message,
        Place { file: Some(file.name.clone()), ..Place::default() },
    ));
}

/// Values that were seen on the lines of another version of a source must not be written into it.
fn require_unchanged<'a>(
    found: &[Expectation],
    program: &'a Program<'a>,
    sources: &Sources,
) -> Result<(), expect::Error> {
    let blanks = found.iter().filter(|expectation| matches!(expectation.form, Form::Blank));
    let named: BTreeSet<&Path> = blanks.filter_map(|blank| blank.anchor.file()).collect();
    for (file, _) in all_files(program) {
        if named.iter().any(|path| file.is_named(path) || sources.leads_to(file, program, path))
            && let Err(reason @ (Unusable::Changed(_) | Unusable::Newer(_))) = sources.verified(file, program)
        {
            return Err(expect::Error::ChangedSinceBuild(reason));
        }
    }
    Ok(())
}

fn is_at_line(expectation: &Expectation, region: &Region) -> bool {
    match (&region.line, &expectation.anchor) {
        (Some((wanted, number)), Anchor::Line { file, line }) => {
            number == line && file.file_name() == wanted.file_name()
        }
        _ => true,
    }
}

pub(super) fn all_files<'a>(program: &'a Program<'a>) -> Vec<FileOfUnit<'a>> {
    program.gather(program.units(), |&unit| unit.lines().files().map(move |file| (file, unit)))
}

/// The files in which the watchlist has looked for its subjects. When everything is watched, that is all of them.
fn files_near<'a>(watchlist: &Watchlist<'_, 'a>, program: &'a Program<'a>) -> Vec<FileOfUnit<'a>> {
    let request = watchlist.request;
    if request.subjects.is_empty() && request.region.function.is_none() && request.region.line.is_none() {
        return all_files(program);
    }
    let bound_at = request.subjects.keys().flat_map(|subject| watchlist.bound_at(subject));
    let mut files = Vec::new();
    for point in bound_at.chain(&watchlist.searched).filter(|point| point.is_in(program)) {
        for line in [point.line, point.scope.routine().declared_at].into_iter().flatten() {
            files.push((line.file, point.function().unit()));
        }
    }
    files
}
