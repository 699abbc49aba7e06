//! `check`: every expectation and every sound initializer of a program, in one run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::placing::all_files;
use super::{Checker, Plan, Settings};
use crate::analysis::watchlist::{Region, Subject};
use crate::analysis::{BySite, dexter};
use crate::error::Error;
use crate::eval::modules::Modules;
use crate::expect::dexter::Test;
use crate::expect::{Anchor, Origin, guality, read};

use crate::finding::{Place, Report, Rule};
use crate::program::Program;
use crate::program::function::Function;

use crate::run::{self, Interest, Observer, Options, Step};
use crate::source::{Source, Sources, is_foreign};
use crate::tracee::Launch;

struct WholeProgram<'j, 'a> {
    checker: Checker<'j, 'a>,
    /// Whether the expectations came from named files, so that the program's sources are not searched.
    has_files: bool,
    programs: Vec<&'a Program<'a>>,
    plans: BySite<Option<Plan<'a>>>,
    missing_sources: BTreeSet<String>,
}

/// Also gives the values that were seen for each blank expectation.
pub fn run<'a>(
    program: &'a Program<'a>,
    mut launch: Launch,
    options: &Options<'_>,
    settings: Settings<'_>,
    region: &Region,
    files: &[PathBuf],
) -> Result<(Report, Vec<(Origin, String)>), Error> {
    if let Some(report) = run_other_kind(program, &mut launch, options, settings.sources, files)? {
        return Ok((report, Vec::new()));
    }
    let mut checker = Checker::new(Settings { infers: settings.infers && files.is_empty(), ..settings }, None, region);
    for file in files {
        let found = read::from_file(file)?;
        if found.is_empty() {
            return Err(Error::Request(format!("{} has no expectations", file.display())));
        }
        checker.add(found);
    }
    let mut observer = WholeProgram {
        checker,
        has_files: !files.is_empty(),
        programs: Vec::new(),
        plans: BySite::default(),
        missing_sources: BTreeSet::new(),
    };
    let outcome = run::run(program, launch, options, &mut observer)?;
    let mut report = Report::of_run(&outcome, options);
    report.shortfalls.extend(observer.missing_sources);
    let fillings = observer.checker.finish(&mut report);
    Ok((report, fillings))
}

/// For the tests that are not made of expectations: Dexter's, and those of guality that start gdb.
fn run_other_kind<'a>(
    program: &'a Program<'a>,
    launch: &mut Launch,
    options: &Options<'_>,
    sources: &Sources,
    files: &[PathBuf],
) -> Result<Option<Report>, Error> {
    let named = files.iter().map(|file| Source::read(file)).collect::<Result<Vec<_>, _>>()?;
    let compiled = program
        .units()
        .iter()
        .filter_map(|unit| unit.main_file())
        .filter(|file| files.is_empty() && !is_foreign(&file.path));
    for source in named.iter().chain(compiled.filter_map(|file| sources.get(file, program))) {
        if source.contains("dwcheck:") {
            continue;
        }
        if guality::starts_gdb(source) {
            return Ok(Some(Report::unsupported(&source.path, "GUALCHK", "it starts gdb itself")));
        }
        if let Some(test) = Test::read(source)? {
            return dexter::run(program, std::mem::take(launch), options, sources, &test).map(Some);
        }
    }
    Ok(None)
}

impl<'a> WholeProgram<'_, 'a> {
    /// A source that was named from somewhere else than the compiler named it is found by its file name.
    fn match_named_sources(&mut self, program: &'a Program<'a>) {
        let known = all_files(program);
        let sources = self.checker.settings.sources;
        let is_same = |source: &Source, path: &PathBuf| source.path.canonicalize().ok() == path.canonicalize().ok();
        for check in &mut self.checker.checks {
            let Anchor::Line { file: named, .. } = &mut check.expectation.anchor else { continue };
            if check.has_code || !named.exists() || known.iter().any(|(file, _)| file.is_named(named)) {
                continue;
            }
            let mut namesakes =
                known.iter().map(|(file, _)| *file).filter(|file| file.path.file_name() == named.file_name());
            if let Some(file) =
                namesakes.find(|file| sources.get(file, program).is_none_or(|source| is_same(source, named)))
            {
                *named = file.path.clone();
            }
        }
    }

    fn watch_initializers(&mut self, function: &'a Function<'a>, modules: &Modules<'a>, interest: &mut Interest<'a>) {
        let region = self.checker.region;
        for scope in function.scopes().filter(|scope| region.has_routine(*scope)) {
            let is_inferred = |variable| {
                !self.checker.initializers.is_exempt(variable)
                    && self.checker.inferences.get(variable, scope, modules, self.checker.settings.sources).is_ok()
            };
            if scope.variables().iter().filter(|variable| !variable.location().entries.is_empty()).any(is_inferred) {
                function
                    .stop_addresses()
                    .filter(|address| scope.contains(*address))
                    .for_each(|address| interest.instruction(function, address));
            }
        }
    }
}

impl<'a> Observer<'a> for WholeProgram<'_, 'a> {
    fn watch(
        &mut self,
        program: &'a Program<'a>,
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) -> Result<(), Error> {
        self.programs.push(program);

        let sources = self.checker.settings.sources;
        if self.has_files {
            self.match_named_sources(program);
        } else {
            let compiled =
                program.units().iter().filter_map(|unit| unit.main_file()).filter(|file| !is_foreign(&file.path));
            for file in compiled {
                match sources.verified(file, program) {
                    Err(reason) if sources.get(file, program).is_none() => {
                        _ = self
                            .missing_sources
                            .insert(format!("{reason}, and it may hold expectations; or name the files to check"))
                    }
                    Err(reason) => self.checker.note_unusable(file, &reason),
                    Ok(_) => {}
                }
            }
            self.checker.read_comments(all_files(program), |_| true)?;
        }
        self.checker.anchor(program, modules, interest);
        // The verdict on a guality test is that of its directives alone.
        self.checker.settings.infers &= !self.checker.checks.iter().any(|check| check.expectation.is_gdbs);
        if self.checker.settings.infers {
            let is_users = |unit: &&&'a crate::program::unit::Unit<'a>| {
                unit.lines().files().any(|file| !is_foreign(&file.path) && sources.get(file, program).is_some())
            };
            let functions = program.units().iter().filter(is_users).flat_map(|unit| unit.functions());
            functions.for_each(|function| self.watch_initializers(function, modules, interest));
        }
        Ok(())
    }

    fn forget_sites(&mut self) {
        self.plans = BySite::default();
    }

    fn all_loaded(&mut self) -> Result<(), Error> {
        self.checker.region.verify_function(&self.programs)?;
        self.checker.verify()
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        if self.plans.get(step.site.id).is_none() {
            let stops = step.site.stops.iter().filter(|_| self.checker.settings.infers);
            let subjects =
                stops.flat_map(|&stop| self.checker.region.frames_at(stop).flat_map(Subject::locals_of)).collect();
            self.plans.insert(step.site.id, self.checker.plan(step.site, step.frame.modules, subjects, &[])?);
        }
        if let Some(Some(plan)) = self.plans.get(step.site.id) {
            self.checker.observe(step, plan);
        }
        Ok(())
    }
}

impl Checker<'_, '_> {
    pub(super) fn note_unusable(&mut self, file: &crate::program::lines::SourceFile, reason: &str) {
        let message = format!(
            "{reason}, so its initializers are not checked, and any expectations in it may be on the wrong lines"
        );
        self.note(Rule::UnusableSource, message, Place { file: Some(file.name.clone()), ..Place::default() });
    }
}
