//! `salvage`: finding the true values of variables, and the expressions that would give them.

use std::path::Path;

use super::var::Selection;
use super::{Named, Settings, Workspace};
use crate::checks::{Driver, Subjects};
use crate::compiler::{SourceKind, Target};
use crate::error::Error;
use crate::program::{Loader, Program};
use crate::report::{Purpose, Report, Unjudged};
use crate::salvage::{Salvaged, Sampler};

/// A source target is its own reference, unless the user has said what the variable must be.
pub fn run(
    named: &Named,
    reference: Option<&Path>,
    settings: &Settings<'_>,
    selection: &Selection,
) -> Result<(Report, Vec<Salvaged>), Error> {
    let builds_reference = SourceKind::is_compiled(&named.path) && selection.expectations.is_empty();
    let loader = Loader::default();
    if reference.is_none() && !builds_reference {
        let target = named.prepare(settings.limits())?;
        return suggest(&Workspace::new(&target, settings), loader.open(&target.program)?, None, selection);
    }
    let (target, unoptimized) = named.with_reference(reference, settings.limits())?;
    let workspace = Workspace::new(&target, &settings.repeatable()?);
    suggest(&workspace, loader.open(&target.program)?, Some(&unoptimized), selection)
}

/// The variables come in order of what can be gained.
pub fn suggest<'a>(
    workspace: &Workspace<'_>,
    program: &'a Program<'a>,
    reference: Option<&Target>,
    selection: &Selection,
) -> Result<(Report, Vec<Salvaged>), Error> {
    let request = &selection.request;
    let inputs = workspace.inputs(&request.region);
    let mut reference = reference.map(|build| workspace.reference(build, program.loader)).transpose()?;
    let visits = reference.as_mut().map(|reference| reference.visits(program, inputs)).transpose()?;
    let (expectations, initializers) = selection.oracles(workspace);
    let mut sampler = Sampler::new(expectations, initializers, visits.is_some());
    let mut driver = Driver::new(inputs, Subjects::Requested(request));
    driver.add(&mut sampler);
    let mut report = driver.run(program, workspace.launch(program), &workspace.settings.run)?;
    // What is wrong is what `salvage` sets out to mend, and no finding of its own.
    report.findings.clear();
    let all = sampler.suggest(request, visits.as_ref(), &mut report.counts);
    report.purpose = if all.iter().any(|salvaged| !salvaged.ranges.is_empty()) {
        Purpose::Show
    } else if all.is_empty() && !request.subjects.is_empty() {
        Purpose::Judge(Unjudged::NotAScalarLocal)
    } else if visits.is_some() {
        Purpose::Judge(Unjudged::NoMatchingLine)
    } else {
        Purpose::Judge(Unjudged::NoRelation)
    };
    Ok((report, all))
}
