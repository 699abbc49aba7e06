//! `lint`: the static rules, and with `--run` the checks that need no oracle.

use rustc_hash::FxHashSet;

use super::{Named, Settings, Workspace};
use crate::checks::bools::Bools;
use crate::checks::call_sites::{CallSites, EveryCall};
use crate::checks::locations::Locations;
use crate::checks::unwinding::Unwinding;
use crate::checks::{Driver, Search, Subjects, lint};
use crate::error::Error;
use crate::program::{Loader, Program};
use crate::query::Region;
use crate::report::{Finding, Report};

pub fn run(named: &Named, settings: &Settings<'_>, region: &Region, runs_program: bool) -> Result<Report, Error> {
    let target = named.prepare(settings.limits())?;
    let workspace = Workspace::new(&target, settings);
    let program = Loader::lasting().open(&target.program)?;
    let mut report = if runs_program { with_run(&workspace, program, region)? } else { lint::run(program, region)? };
    workspace.complete(&mut report, program);
    Ok(report)
}

fn with_run<'a>(workspace: &Workspace<'_>, program: &'a Program<'a>, region: &Region) -> Result<Report, Error> {
    // What is to be checked may all be in libraries.
    let is_elsewhere = program.require_debug_info().is_err() || region.verify_function(&[program]).is_err();
    let fixed = if is_elsewhere { Report::default() } else { lint::run(program, region)? };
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
