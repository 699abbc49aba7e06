//! Going on from a finding of `explore` with the jobs that need a whole program.

use super::bisect::{self, Bisected, Progress, first_fault};
use super::dossier::SourceText;
use super::explore::{self, Effort, Reproducer};
use super::var::Selection;
use super::{Named, Settings};
use crate::error::Error;
use crate::query::Region;
use crate::report::{Finding, Report, Rule, Shortfall};

/// `salvage` fits an expression to this many more calls than the one that shows the fault.
pub const CALLS_TO_FIT: usize = 60;

#[derive(Debug, thiserror::Error)]
#[error("`explore` finds no call that shows a fault{}", .0.as_ref().map_or_default(|name| format!(" in `{name}`")))]
pub struct NothingFound(pub Option<String>);

#[derive(Debug, thiserror::Error)]
#[error(
    "the finding does not appear in a program that makes only its call, so no pass is named and no report is written"
)]
struct NotByItself;

/// Explores a source, and writes a program for its first fault in the selection's variable, or in any. Without such a
/// fault, gives the report of what was judged.
pub fn first_found(
    named: &Named,
    settings: &Settings<'_>,
    selection: &Selection,
    rule: Option<Rule>,
    more_calls: usize,
) -> Result<Result<(Reproducer, Finding), Box<Report>>, Error> {
    let name = selection.first_subject();
    let exploration = explore::run(named, settings, &selection.request.region, Effort::default())?;
    let Some(finding) = first_fault(&exploration.report, name, rule) else {
        return Ok(Err(Box::new(Report { findings: Vec::new(), ..exploration.report })));
    };
    match exploration.reproducer(named, finding, more_calls)? {
        Some(reproducer) => Ok(Ok((reproducer, finding.clone()))),
        None => Err(Error::refused(NothingFound(name.map(Into::into)))),
    }
}

/// Names the pass behind a finding. A bug report then has the program, and the source that it includes.
pub fn bisect(
    source: &Named,
    (reproducer, finding): (&Reproducer, &Finding),
    settings: &Settings<'_>,
    progress: Progress<'_>,
    gathers_dossier: bool,
) -> Result<Bisected, Error> {
    let region = Region::of_function(
        finding.place.function.as_deref().map(|name| crate::program::names::last_component(name).into()),
    );
    let selection = Selection::parse(&Vec::from_iter(finding.root_variable().map(String::from)), &[], region)?;
    let mut bisected =
        bisect::run(&reproducer.named, settings, &selection, Some(finding.rule), progress, gathers_dossier)?;
    if bisected.report.findings.is_empty() {
        bisected.report.shortfalls.push(Shortfall::other(NotByItself));
    }
    let findings =
        bisected.report.findings.iter_mut().chain(bisected.dossier.as_mut().map(|dossier| &mut dossier.finding));
    for own in findings {
        own.evidence.input.clone_from(&finding.evidence.input);
    }
    if let Some(dossier) = &mut bisected.dossier {
        if let Some(program) = dossier.sources.first_mut() {
            program.text.clone_from(&reproducer.text);
        }
        dossier.sources.truncate(1);
        dossier.sources.push(SourceText::read(&source.path)?);
    }
    Ok(bisected)
}
