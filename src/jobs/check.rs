//! `check`: every expectation, Dexter test and sound initializer of a program, in one run.

use std::path::{Path, PathBuf};

use super::dexter::{self, launch_for};
use super::{Named, Settings, Workspace};
use crate::checks::call_sites::CallSites;
use crate::checks::dexter::{Judge, Walk};
use crate::checks::expectations::{self, Expectations};
use crate::checks::initializers::Initializers;
use crate::checks::locations::Locations;
use crate::checks::{Driver, Search, Subjects};
use crate::error::Error;
use crate::expect::dexter::Test;
use crate::expect::update::{Filling, fill_blanks};
use crate::expect::{self, Expectation, guality, read};
use crate::program::{Loader, Program};
use crate::query::Region;
use crate::report::{Purpose, Report, Unjudged};
use crate::source::Source;
use crate::source::ownership::compiled_files;

#[derive(Clone, Copy, Default)]
pub struct Options<'o> {
    /// If any are named, only what these sources or expectation files have is checked.
    pub files: &'o [PathBuf],
    pub expectations: expectations::Options,
}

/// What `--update` has written.
pub struct Updated {
    pub expectations: usize,
    pub files: usize,
}

pub fn run(
    named: &Named,
    settings: &Settings<'_>,
    region: &Region,
    options: Options<'_>,
) -> Result<(Report, Option<Updated>), Error> {
    let target = named.prepare(settings.limits())?;
    let workspace = Workspace::new(&target, settings);
    let loader = Loader::default();
    let program = loader.open(&target.program)?;
    let (mut report, fillings) = judge(&workspace, program, region, options)?;
    workspace.complete(&mut report, program);
    workspace.suggest_exploring(&mut report, program, region);
    if !options.expectations.fills_blanks || !report.conclusion().reasons.is_empty() {
        return Ok((report, None));
    }
    let updated = Updated {
        expectations: fillings.iter().map(|filling| filling.expectations).sum(),
        files: fill_blanks(&fillings)?,
    };
    Ok((report, Some(updated)))
}

/// What some sources hold besides expectations.
#[derive(Default)]
struct PeerTests {
    dexter: Vec<Test>,
    /// These tests of guality start gdb themselves, and cannot be judged.
    starting_gdb: Vec<PathBuf>,
    is_all_there_is: bool,
}

impl PeerTests {
    fn read<'a>(sources: &[&Source], program: &'a Program<'a>) -> Result<Self, expect::Error> {
        let mut tests = Self::default();
        for source in sources {
            tests.dexter.extend(dexter::read(source, None, Some(program))?);
            if guality::starts_gdb(source) {
                tests.starting_gdb.push(source.path.clone());
            }
        }
        tests.is_all_there_is = !sources.iter().any(|source| source.contains("dwcheck:"));
        Ok(tests)
    }

    fn has(&self, path: &Path) -> bool {
        self.dexter.iter().any(|test| test.file == path) || self.starting_gdb.iter().any(|own| own == path)
    }
}

fn expectations_in(files: &[PathBuf], peers: &PeerTests) -> Result<Vec<Expectation>, expect::Error> {
    let mut all = Vec::new();
    for file in files {
        let is_peer_test = peers.has(file);
        // A Dexter script in a file of its own is no expectation file.
        if is_peer_test && crate::source::language_of(file).is_none() {
            continue;
        }
        let found = read::from_file(file)?;
        if found.is_empty() && !is_peer_test {
            return Err(expect::Error::NoneInFile(file.clone()));
        }
        all.extend(found);
    }
    Ok(all)
}

/// Also gives the values that were seen for each blank expectation.
pub(super) fn judge<'a>(
    workspace: &Workspace<'_>,
    program: &'a Program<'a>,
    region: &Region,
    options: Options<'_>,
) -> Result<(Report, Vec<Filling>), Error> {
    let named = options.files.iter().map(|file| Source::read(file)).collect::<Result<Vec<_>, _>>()?;
    let mut sources: Vec<&Source> = named.iter().collect();
    if named.is_empty() {
        sources.extend(compiled_files(program).filter_map(|(file, _)| workspace.sources.get(file, program)));
        sources.sort_by_key(|source| &source.path);
        sources.dedup_by_key(|source| &source.path);
    }
    let mut peers = PeerTests::read(&sources, program)?;
    let mut fillings = Vec::new();
    if options.expectations.fills_blanks {
        for test in &mut peers.dexter {
            fillings.extend(dexter::fill(workspace, program, test)?.map(|filled| filled.filling));
        }
    }
    let mut expectations = if named.is_empty() {
        Expectations::in_sources(options.expectations)
    } else {
        Expectations::from_files(expectations_in(options.files, &peers)?, options.expectations)
    };
    let mut report = Report::default();
    if peers.starting_gdb.is_empty() || !peers.dexter.is_empty() || !peers.is_all_there_is {
        let mut driver = Driver::new(workspace.inputs(region), Subjects::None);
        driver.add(&mut expectations);
        if named.is_empty() && !workspace.settings.skips_initializers {
            driver.add(Initializers::new(Search::Program));
            driver.add_source_checks(Search::Program);
            driver.add_sampled(Locations);
            driver.add_sampled(CallSites);
        }
        for test in &peers.dexter {
            driver.add(Walk::new(test, Judge::of(test)));
        }
        report = driver.run(program, launch_for(workspace, program, &peers.dexter), &workspace.settings.run)?;
    }
    for file in &peers.starting_gdb {
        report.add_unsupported(file, "GUALCHK", "it starts gdb itself");
    }
    if report.tests.is_empty() {
        let has_initializers = report.counts.unchecked > 0;
        report.purpose = Purpose::Judge(if has_initializers {
            Unjudged::InitializedAreOptimizedOut
        } else {
            Unjudged::NoExpectations
        });
    }
    fillings.extend(expectations.fillings);
    Ok((report, fillings))
}
