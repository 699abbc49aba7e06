//! `var`: show some variables through a run, and check them.

use std::path::Path;
use std::sync::Arc;

use super::{Named, Settings, Workspace};
use crate::checks::call_sites::CallSites;
use crate::checks::expectations::Expectations;
use crate::checks::initializers::Initializers;
use crate::checks::locations::Locations;
use crate::checks::{Driver, Search, Subjects};
use crate::compiler::Target;
use crate::error::Error;
use crate::expect::Expectation;
use crate::expr::Expr;
use crate::program::{Loader, Program};
use crate::query::{Region, Request, SubjectId};
use crate::report::{Finding, Place, Purpose, Report, rules};
use crate::syntax::SyntaxError;
use crate::timeline::{Following, Timeline};
use crate::tracee::world::{Log, World};
use crate::tracee::{Input, Launch};

/// Some expressions, with what the user says that they must be.
#[derive(Clone, Default)]
pub struct Selection {
    pub request: Request,
    /// These stand in place of the expectations in the source.
    pub expectations: Vec<(SubjectId, Expectation)>,
    /// The values of `--expect`, as they were typed.
    pub given_texts: Vec<String>,
}

impl Selection {
    /// The text of its first subject.
    pub(super) fn first_subject(&self) -> Option<&str> {
        self.request.subjects.values().next().map(|subject| subject.text.as_str())
    }

    /// Each of the `expected` texts is about every subject.
    pub fn parse(subjects: &[String], expected: &[String], region: Region) -> Result<Self, SyntaxError> {
        let mut selection = Self {
            request: Request { region, ..Request::default() },
            expectations: Vec::new(),
            given_texts: expected.into(),
        };
        for subject in subjects {
            let subject = Expr::parse(subject)?;
            let expectations = expected.iter().map(|text| Expectation::parse_for(&subject, text));
            let expectations = expectations.collect::<Result<Vec<_>, _>>()?;
            selection.add(subject, expectations);
        }
        Ok(selection)
    }

    pub fn add(&mut self, subject: Expr, expectations: impl IntoIterator<Item = Expectation>) {
        let id = self.request.subjects.push(subject);
        self.expectations.extend(expectations.into_iter().map(|expectation| (id, expectation)));
    }

    /// Whether it names a plain variable, and nothing says what that must be.
    fn can_use_a_reference(&self) -> bool {
        let is_plain = |subject: &Expr| subject.names() == [subject.text.as_str()];
        self.expectations.is_empty() && self.request.location.is_none() && self.request.subjects.values().any(is_plain)
    }

    /// The checks that know what the subjects must be.
    pub(super) fn oracles<'a>(&self, workspace: &Workspace<'_>) -> (Expectations<'a>, Option<Initializers<'a>>) {
        let uses_initializers = self.expectations.is_empty() && !workspace.settings.skips_initializers;
        let expectations = Expectations::for_subjects(&self.expectations, self.request.region.line.is_some());
        (expectations, uses_initializers.then(|| Initializers::new(Search::Subjects)))
    }
}

/// Without a `reference`, one is built from a source target if nothing else has judged a variable.
pub fn run(
    named: &Named,
    reference: Option<&Path>,
    settings: &Settings<'_>,
    selection: &Selection,
    timeline: Option<Timeline<'_>>,
) -> Result<Report, Error> {
    let (target, given) = match reference {
        Some(_) => named.with_reference(reference, settings.limits()).map(|(target, given)| (target, Some(given)))?,
        None => (named.prepare(settings.limits())?, None),
    };
    let loader = Loader::default();
    let program = loader.open(&target.program)?;
    let can_build = target.can_be_built_unoptimized()
        && program.functions().iter().any(|function| function.is_optimized())
        && selection.can_use_a_reference()
        && !settings.skips_initializers;
    let may_compare = given.is_some() || can_build;
    // Someone at a terminal answers the run that is shown, and later runs get no input.
    let later = if may_compare { settings.repeatable()? } else { settings.clone() };
    let workspace = Workspace::new(&target, if matches!(later.input, Input::Nothing) { settings } else { &later });
    let log = Arc::new(Log::default());
    let world = if may_compare { World::Recorded(log.clone()) } else { World::Real };
    let mut report = judge_in(&workspace, program, selection, timeline, Launch { world, ..workspace.launch(program) })?;
    log.close();
    report.subjects = selection.request.subjects.values().map(|subject| subject.text.clone()).collect();
    let lacks_a_witness = report.subjects.iter().any(|subject| !report.witnesses.has_any(subject));
    // The effects of a program that cannot be replayed are repeated only for a reference that was asked for.
    let is_wanted = given.is_some() || (can_build && lacks_a_witness && log.unreplayable().is_none());
    if is_wanted && report.program_exit().is_some() {
        let unoptimized = given.map_or_else(|| named.unoptimized(settings.limits()), Ok).map_err(Error::from);
        let workspace = Workspace::new(&target, &Settings { world: World::after(&log), ..later });
        match unoptimized.and_then(|build| compare(&workspace, program, &build, &selection.request)) {
            Ok(compared) => add_comparison(&mut report, compared, &selection.request, reference.is_some()),
            Err(error) if reference.is_some() || matches!(error, Error::Interrupted) => return Err(error),
            Err(error) => report.findings.push(not_compared(error)),
        }
    }
    // A variable that nothing can judge is still worth showing, and a note says so.
    report.purpose = Purpose::Show;
    workspace.complete(&mut report, program);
    workspace.suggest_exploring(&mut report, program, &selection.request.region);
    Ok(report)
}

fn compare<'a>(
    workspace: &Workspace<'_>,
    program: &'a Program<'a>,
    unoptimized: &Target,
    request: &Request,
) -> Result<Report, Error> {
    let loader = Loader::default();
    let mut reference = workspace.reference(unoptimized, &loader)?;
    Ok(reference.judge(program, workspace.inputs(&request.region))?.report)
}

fn not_compared(reason: impl std::fmt::Display) -> Finding {
    Finding::new(rules::UNCHECKED, format!("an unoptimized build was of no use: {reason}"), Place::default())
}

/// Takes from a comparison what it says of the subjects. It is a shortfall that it failed only if it `was_asked_for`.
fn add_comparison(report: &mut Report, compared: Report, request: &Request, was_asked_for: bool) {
    if was_asked_for {
        report.shortfalls.extend(compared.shortfalls.iter().cloned());
    } else {
        report.findings.extend(compared.shortfalls.iter().map(not_compared));
    }
    if !compared.shortfalls.is_empty() {
        return;
    }
    let is_judged = |name: &str| compared.witnesses.compared(name) > 0;
    let mut readings = 0;
    for subject in &report.subjects {
        readings += compared.witnesses.compared(subject);
        report.witnesses.add_compared(subject, compared.witnesses.compared(subject));
    }
    // The two runs check many of the same readings.
    report.counts.checked = report.counts.checked.max(readings);
    // Tests refer to findings by their indexes, and a variable with a test has no note that it was not checked.
    if report.tests.is_empty() {
        report
            .findings
            .retain(|it| it.rule != rules::UNCHECKED || !it.place.variable.as_deref().is_some_and(is_judged));
    }
    for finding in compared.findings {
        let is_on_subject = finding.root_variable().is_some_and(|name| request.has_variable(name));
        let is_known = |known: &Finding| {
            (known.rule, &known.place.function, &known.place.variable)
                == (finding.rule, &finding.place.function, &finding.place.variable)
        };
        if is_on_subject && !finding.is_common_loss() && !report.findings.iter().any(is_known) {
            report.findings.push(finding);
        }
    }
}

pub(super) fn judge<'a>(
    workspace: &Workspace<'_>,
    program: &'a Program<'a>,
    selection: &Selection,
) -> Result<Report, Error> {
    judge_in(workspace, program, selection, None, workspace.launch(program))
}

fn judge_in<'a>(
    workspace: &Workspace<'_>,
    program: &'a Program<'a>,
    selection: &Selection,
    timeline: Option<Timeline<'_>>,
    launch: Launch,
) -> Result<Report, Error> {
    let request = &selection.request;
    let mut driver = Driver::new(workspace.inputs(&request.region), Subjects::Requested(request));
    let (expectations, initializers) = selection.oracles(workspace);
    if let Some(timeline) = timeline {
        driver.add(Following::from(timeline));
    }
    driver.add(Locations);
    driver.add(CallSites);
    driver.add(expectations);
    if let Some(initializers) = initializers {
        driver.add(initializers);
        driver.add_source_checks(Search::Subjects);
    }
    Ok(driver.run(program, launch, &workspace.settings.run)?)
}
