//! JUnit XML: a suite for each program, and a case for each expectation and for each other error.

use std::io::{self, Write};

use annotate_snippets::Renderer;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::text::diagnostic;
use super::{Section, inert, short_path};
use crate::finding::{Finding, Level, Verdict};

fn failure(findings: &[&Finding]) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
    if let Some(first) = findings.iter().find(|finding| finding.level == Level::Error) {
        status.set_type(first.rule.id()).set_message(&*inert(&first.message));
    }
    status.set_description(
        findings.iter().map(|finding| diagnostic(finding, &Renderer::plain())).collect::<Vec<_>>().join("\n\n"),
    );
    status
}

fn with_message(mut status: TestCaseStatus, message: &str) -> TestCaseStatus {
    status.set_message(&*inert(message));
    status
}

fn suite(section: &Section<'_>) -> TestSuite {
    let report = section.report;
    let mut cases = Vec::new();
    for test in &report.tests {
        let status = match test.result {
            Verdict::Pass => TestCaseStatus::success(),
            Verdict::Fail | Verdict::Xpass => {
                failure(&test.findings.iter().map(|&index| &report.findings[index]).collect::<Vec<_>>())
            }
            Verdict::Xfail => with_message(TestCaseStatus::skipped(), "known failure"),
            Verdict::Unsupported => with_message(TestCaseStatus::skipped(), "not checked in this run"),
        };
        cases.push((format!("{}:{}: {}", short_path(&test.file).display(), test.line, test.expectation), status));
    }
    let in_tests: rustc_hash::FxHashSet<usize> =
        report.tests.iter().flat_map(|test| test.findings.iter().copied()).collect();
    for (_, finding) in report
        .findings
        .iter()
        .enumerate()
        .filter(|(index, finding)| finding.level == Level::Error && !in_tests.contains(index))
    {
        let [function, variable] =
            [&finding.place.function, &finding.place.variable].map(|name| name.as_deref().unwrap_or_default());
        cases.push((format!("{}: {variable} in {function}", finding.rule.id()), failure(&[finding])));
    }
    cases.extend(
        report
            .shortfalls
            .iter()
            .map(|reason| ("run".into(), with_message(TestCaseStatus::non_success(NonSuccessKind::Error), reason))),
    );
    if cases.is_empty() {
        let nothing = || with_message(TestCaseStatus::skipped(), "nothing was checked");
        cases.push(("run".into(), if report.checked > 0 { TestCaseStatus::success() } else { nothing() }));
    }
    let name = inert(&section.name()).into_owned();
    let mut suite = TestSuite::new(&name);
    suite.set_time(section.duration).add_test_cases(cases.into_iter().map(|(title, status)| {
        let mut case = TestCase::new(&*inert(&title), status);
        case.set_classname(&name);
        case
    }));
    suite
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    let mut report = quick_junit::Report::new("dwcheck");
    report.add_test_suites(sections.iter().map(suite));
    out.write_all(report.to_string().map_err(io::Error::other)?.as_bytes())
}
