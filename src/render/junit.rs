//! JUnit XML: a suite for each program, and a case for each expectation and for each other error.

use std::io::{self, Write};

use annotate_snippets::Renderer;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::text::diagnostic;
use super::{Section, inert, short_path};
use crate::finding::{Finding, Level, Report, Verdict};

/// The element that tells why a case did not pass.
struct Outcome {
    element: &'static str,
    message: String,
    details: String,
}

fn outcome(element: &'static str, message: &str) -> Option<Outcome> {
    Some(Outcome { element, message: message.into(), details: String::new() })
}

fn failure(findings: &[&Finding]) -> Option<Outcome> {
    let first = findings.iter().find(|finding| finding.level == Level::Error)?;
    let details = findings.iter().map(|finding| diagnostic(finding, &Renderer::plain())).collect::<Vec<_>>();
    Some(Outcome { element: "failure", message: first.message.clone(), details: details.join("\n\n") })
}

fn cases(report: &Report) -> Vec<(String, Option<Outcome>)> {
    let mut cases = Vec::new();
    for test in &report.tests {
        let outcome = match test.result {
            Verdict::Pass => None,
            Verdict::Fail | Verdict::Xpass => {
                failure(&test.findings.iter().map(|&index| &report.findings[index]).collect::<Vec<_>>())
            }
            Verdict::Xfail => outcome("skipped", "known failure"),
            Verdict::Unsupported => outcome("skipped", "not checked in this run"),
        };
        cases.push((format!("{}:{}: {}", short_path(&test.file).display(), test.line, test.expectation), outcome));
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
    cases.extend(report.shortfalls.iter().map(|reason| ("run".into(), outcome("error", reason))));
    if cases.is_empty() {
        cases.push(("run".into(), outcome("skipped", "nothing was checked").filter(|_| report.checked == 0)));
    }
    cases
}

fn write_suite(xml: &mut Writer<&mut dyn Write>, section: &Section<'_>) -> io::Result<()> {
    let (name, cases) = (inert(&section.name()).into_owned(), cases(section.report));
    let count = |element| {
        cases
            .iter()
            .filter(|(_, outcome)| outcome.as_ref().is_some_and(|found| found.element == element))
            .count()
            .to_string()
    };
    let (tests, time) = (cases.len().to_string(), format!("{:.3}", section.duration.as_secs_f64()));
    let attributes = [
        ("name", &name),
        ("tests", &tests),
        ("failures", &count("failure")),
        ("errors", &count("error")),
        ("skipped", &count("skipped")),
        ("time", &time),
    ];
    let suite = xml.create_element("testsuite").with_attributes(attributes.map(|(key, value)| (key, value.as_str())));
    suite.write_inner_content(|xml| {
        cases.iter().try_for_each(|(title, outcome)| {
            let case = xml.create_element("testcase").with_attributes([("name", &*inert(title)), ("classname", &name)]);
            let Some(Outcome { element, message, details }) = outcome else { return case.write_empty().map(drop) };
            case.write_inner_content(|xml| {
                let reason = xml.create_element(*element).with_attribute(("message", &*inert(message)));
                reason.write_text_content(BytesText::new(&inert(details))).map(drop)
            })
            .map(drop)
        })
    })?;
    Ok(())
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(out, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let suites = xml.create_element("testsuites").with_attribute(("name", "dwcheck"));
    suites.write_inner_content(|xml| sections.iter().try_for_each(|section| write_suite(xml, section)))?;
    xml.into_inner().write_all(b"\n")
}
