//! `diff`: judging a build by its unoptimized twin.

use std::path::Path;

use super::bisect::{Bisector, Progress, first_fault};
use super::dossier::{Dossier, Reproduction};
use super::oracle::Oracle;
use super::{Named, Settings, Workspace};
use crate::diff::Comparison;
use crate::diff::streams::Captured;
use crate::error::Error;
use crate::program::Loader;
use crate::query::Region;
use crate::report::Report;

pub struct Compared {
    pub report: Report,
    /// What the target wrote, if it was run.
    pub output: Option<Captured>,
    /// This is gathered on the first finding, if it was asked for.
    pub dossier: Option<Dossier>,
}

/// With `bisecting`, the first finding is looked into for a bug report, and that is told of each build.
pub fn run(
    named: &Named,
    reference: Option<&Path>,
    settings: &Settings<'_>,
    region: &Region,
    bisecting: Option<Progress<'_>>,
) -> Result<Compared, Error> {
    let (target, unoptimized) = named.with_reference(reference, settings.limits())?;
    let workspace = Workspace::new(&target, &settings.repeatable()?);
    let loader = Loader::default();
    let program = loader.open(&target.program)?;
    let mut judge = workspace.reference(&unoptimized, &loader)?;
    let Comparison { mut report, output } = judge.judge(program, workspace.inputs(region))?;
    workspace.complete(&mut report, program);
    workspace.suggest_exploring(&mut report, program, region);
    let (Some(progress), Some(finding)) = (bisecting, first_fault(&report, None, None).cloned()) else {
        return Ok(Compared { report, output, dossier: None });
    };
    let mut oracle = Oracle::Reference(Box::new(judge));
    let mut command = oracle.command();
    command.extend(reference.map(|path| path.display().to_string()));
    let culprit = Bisector::new(&workspace, &mut oracle, region, progress).run(&finding)?;
    report.culprits.extend(culprit.clone());
    let dossier = Dossier::gather(&Reproduction { workspace: &workspace, command, region }, finding, culprit)?;
    Ok(Compared { report, output, dossier: Some(dossier) })
}
