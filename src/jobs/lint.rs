//! `lint`: the static rules, and with `--run` the checks that need no oracle.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::project::tree;
use super::{Named, Settings, Workspace};
use crate::checks::bools::Bools;
use crate::checks::call_sites::{CallSites, EveryCall};
use crate::checks::locations::Locations;
use crate::checks::unwinding::Unwinding;
use crate::checks::{Driver, Search, Subjects, lint};
use crate::compiler::Target;
use crate::error::Error;
use crate::program::{Loader, Program};
use crate::query::Region;
use crate::report::{Finding, Report, Union};

pub fn run(named: &Named, settings: &Settings<'_>, region: &Region, runs_program: bool) -> Result<Report, Error> {
    let target = named.prepare(settings.limits())?;
    let workspace = Workspace::new(&target, settings);
    let program = Loader::lasting().open(&target.program)?;
    let mut report = if runs_program { with_run(&workspace, program, region)? } else { lint::run(program, region)? };
    workspace.complete(&mut report, program);
    Ok(report)
}

/// The static findings in a project's programs and libraries.
pub(super) fn read_all(binaries: &[PathBuf], settings: &Settings<'_>, region: &Region) -> Result<Report, Error> {
    let (mut union, mut unknown_name, mut has_read) = (Union::default(), None, false);
    for path in binaries {
        settings.require_going()?;
        let (target, loader) = (Target::of_file(path, None), Loader::default());
        let program = loader.open(path)?;
        if let Err(error) = region.verify_function(&[program]) {
            unknown_name.get_or_insert(error);
            continue;
        }
        let mut report = lint::run(program, region)?;
        Workspace::new(&target, settings).complete(&mut report, program);
        union.add(report);
        has_read = true;
    }
    match unknown_name {
        Some(error) if !has_read => Err(error.into()),
        _ => Ok(union.finish()),
    }
}

pub fn read_tree(folder: &Path, settings: &Settings<'_>, region: &Region) -> Result<Report, Error> {
    read_all(&tree::binaries_in(folder)?, settings, region)
}

/// What one run shows, without the static findings.
pub(super) fn run_alone(target: &Target, settings: &Settings<'_>, region: &Region) -> Result<Report, Error> {
    let (workspace, loader) = (Workspace::new(target, settings), Loader::default());
    let program = loader.open(&target.program)?;
    let mut report = add_run(Report::default(), &workspace, program, region)?;
    workspace.complete(&mut report, program);
    Ok(report)
}

fn with_run<'a>(workspace: &Workspace<'_>, program: &'a Program<'a>, region: &Region) -> Result<Report, Error> {
    // What is to be checked may all be in libraries.
    let is_elsewhere = program.require_debug_info().is_err() || region.verify_function(&[program]).is_err();
    let fixed = if is_elsewhere { Report::default() } else { lint::run(program, region)? };
    add_run(fixed, workspace, program, region)
}

fn add_run<'a>(
    fixed: Report,
    workspace: &Workspace<'_>,
    program: &'a Program<'a>,
    region: &Region,
) -> Result<Report, Error> {
    let mut unwinding = Unwinding::default();
    let mut driver = Driver::new(workspace.inputs(region), Subjects::Locals);
    driver.add_sampled(Locations);
    driver.add_sampled(CallSites);
    driver.add(EveryCall::default());
    driver.add_sampled(&mut unwinding);
    driver.add(Bools);
    if !workspace.settings.skips_initializers {
        driver.add_source_checks(Search::Subjects);
    }
    let mut report = driver.run(program, workspace.launch(program), &workspace.settings.run)?;
    // A fault that both see is told as the run saw it, with its values.
    let subject = |it: &Finding| (it.rule, it.place.function.clone(), it.place.variable.clone());
    let seen: FxHashSet<_> = report.findings.iter().map(subject).collect();
    report.findings.extend(fixed.findings.into_iter().filter(|finding| !seen.contains(&subject(finding))));
    report.counts += fixed.counts;
    // Where no location could be linted, the run has still judged the unwinding of the functions that it reached.
    if report.counts.checked == 0 {
        report.counts.checked = unwinding.functions_judged();
    }
    Ok(report)
}
