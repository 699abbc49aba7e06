//! `var`: show some variables through a run, and check them.

use super::{Named, Settings, Workspace};
use crate::checks::call_sites::CallSites;
use crate::checks::expectations::Expectations;
use crate::checks::initializers::Initializers;
use crate::checks::locations::Locations;
use crate::checks::{Driver, Subjects};
use crate::error::Error;
use crate::expect::Expectation;
use crate::expr::Expr;
use crate::program::{Loader, Program};
use crate::query::{Region, Request, SubjectId};
use crate::report::{Purpose, Report};
use crate::syntax::SyntaxError;
use crate::timeline::Timeline;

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

    /// The checks that know what the subjects must be.
    pub(super) fn oracles<'w, 'a>(
        &self,
        workspace: &'w Workspace<'_>,
    ) -> (Expectations<'a>, Option<Initializers<'w, 'a>>) {
        let uses_initializers = self.expectations.is_empty() && !workspace.settings.skips_initializers;
        let expectations = Expectations::for_subjects(&self.expectations, self.request.region.line.is_some());
        (expectations, uses_initializers.then(|| Initializers::of_subjects(&workspace.sources)))
    }
}

pub fn run(
    named: &Named,
    settings: &Settings<'_>,
    selection: &Selection,
    timeline: Option<Timeline<'_>>,
) -> Result<Report, Error> {
    let target = named.prepare(settings.limits())?;
    let workspace = Workspace::new(&target, settings);
    let loader = Loader::default();
    let program = loader.open(&target.program)?;
    let mut report = judge(&workspace, program, selection, timeline)?;
    // A variable that nothing can judge is still worth showing, and a note says so.
    report.purpose = Purpose::Show;
    workspace.complete(&mut report, program);
    Ok(report)
}

pub(super) fn judge<'a>(
    workspace: &Workspace<'_>,
    program: &'a Program<'a>,
    selection: &Selection,
    timeline: Option<Timeline<'_>>,
) -> Result<Report, Error> {
    let request = &selection.request;
    let mut driver = Driver::new(workspace.inputs(&request.region), Subjects::Requested(request));
    let (expectations, initializers) = selection.oracles(workspace);
    if let Some(timeline) = timeline {
        driver.add(timeline);
    }
    driver.add(Locations);
    driver.add(CallSites::Used);
    driver.add(expectations);
    if let Some(initializers) = initializers {
        driver.add(initializers);
    }
    Ok(driver.run(program, workspace.launch(program), &workspace.settings.run)?)
}
