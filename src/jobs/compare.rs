//! `diff`: judging a build by its unoptimized twin, and against an earlier build if one is named.

use std::path::Path;

use super::bisect::{Bisector, Progress, first_fault};
use super::dossier::{Dossier, Reproduction};
use super::oracle::Oracle;
use super::{Named, Settings, Workspace};
use crate::checks::Inputs;
use crate::compiler::Target;
use crate::diff::streams::Captured;
use crate::diff::{Comparison, Reference};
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

pub struct Builds {
    pub target: Target,
    pub reference: Target,
    pub before: Option<Target>,
}

/// What the user names to compare the target with.
#[derive(Clone, Copy, Default)]
pub struct Others<'o> {
    pub reference: Option<&'o Path>,
    pub before: Option<&'o Named>,
}

/// With `bisecting`, the first finding is looked into for a bug report, and that is told of each build.
pub fn run(
    named: &Named,
    others: Others<'_>,
    settings: &Settings<'_>,
    region: &Region,
    bisecting: Option<Progress<'_>>,
) -> Result<Compared, Error> {
    let (target, reference) = named.with_reference(others.reference, settings.limits())?;
    let before = others.before.map(|before| before.prepare(settings.limits())).transpose()?;
    let builds = Builds { target, reference, before };
    let workspace = Workspace::new(&builds.target, &settings.repeatable()?);
    let loader = Loader::default();
    let mut judge = workspace.reference(&builds.reference, &loader)?;
    let (Comparison { mut report, output }, before) = judge_with(&mut judge, &builds, &workspace, &loader, region)?;
    if let Some(before) = before {
        report.set_against(before);
    }
    workspace.suggest_exploring(&mut report, loader.open(&builds.target.program)?, region);
    let (Some(progress), Some(finding)) = (bisecting, first_fault(&report, None, None).cloned()) else {
        return Ok(Compared { report, output, dossier: None });
    };
    let mut oracle = Oracle::Reference(Box::new(judge));
    let mut command = oracle.command();
    command.extend(others.reference.map(|path| path.display().to_string()));
    let culprit = Bisector::new(&workspace, &mut oracle, region, progress).run(&finding)?;
    report.culprits.extend(culprit.clone());
    let dossier = Dossier::gather(&Reproduction { workspace: &workspace, command, region }, finding, culprit)?;
    Ok(Compared { report, output, dossier: Some(dossier) })
}

/// Gives the reports on the target and on the earlier build. The input must be repeatable.
pub(super) fn judge_builds(
    builds: &Builds,
    settings: &Settings<'_>,
    region: &Region,
) -> Result<(Report, Option<Report>), Error> {
    let (workspace, loader) = (Workspace::new(&builds.target, settings), Loader::default());
    let mut judge = workspace.reference(&builds.reference, &loader)?;
    let (comparison, before) = judge_with(&mut judge, builds, &workspace, &loader, region)?;
    Ok((comparison.report, before))
}

fn judge_with<'a>(
    judge: &mut Reference<'_, 'a>,
    builds: &Builds,
    workspace: &Workspace<'_>,
    loader: &'a Loader<'a>,
    region: &Region,
) -> Result<(Comparison, Option<Report>), Error> {
    let program = loader.open(&builds.target.program)?;
    let mut before = None;
    if let Some(build) = &builds.before {
        let inputs = Inputs { build_command: build.command(), trace: None, ..workspace.inputs(region) };
        let earlier = loader.open(&build.program)?;
        judge.count_readings_of(program, builds.target.command());
        before = Some(judge.judge_twin(earlier, build.twin_trees.clone(), inputs)?.report);
    }
    let mut comparison = judge.judge(program, workspace.inputs(region))?;
    workspace.complete(&mut comparison.report, program);
    Ok((comparison, before))
}
