//! JUnit XML: a suite for each program, and a case for each expectation and for each other error.

use std::io::{self, Write};

use annotate_snippets::Renderer;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use rustc_hash::{FxHashMap, FxHashSet};

use super::text::diagnostic;
use super::{Section, inert, short_path};
use crate::report::{Finding, Level, Outcome, Verdict};
use crate::tracee::Exit;

struct Case {
    name: String,
    /// This is `None` for a case that passed.
    problem: Option<Problem>,
}

struct Problem {
    /// The element that tells of it: `failure`, `error` or `skipped`.
    element: &'static str,
    message: String,
    details: String,
}

fn problem(element: &'static str, message: &str) -> Option<Problem> {
    Some(Problem { element, message: message.into(), details: String::new() })
}

fn failure(findings: &[&Finding]) -> Option<Problem> {
    let first = findings.iter().find(|finding| finding.level == Level::Error)?;
    let details = findings.iter().map(|finding| diagnostic(finding, &Renderer::plain())).collect::<Vec<_>>();
    Some(Problem { element: "failure", message: first.message.clone(), details: details.join("\n\n") })
}

fn cases(section: &Section<'_>) -> Vec<Case> {
    let report = section.report;
    let mut cases = Vec::new();
    for test in &report.tests {
        let problem = match test.result {
            Verdict::Pass => None,
            Verdict::Fail | Verdict::Xpass => {
                failure(&test.findings.iter().map(|&index| &report.findings[index]).collect::<Vec<_>>())
            }
            Verdict::Xfail => problem("skipped", "known failure"),
            Verdict::Unsupported => problem("skipped", "not checked in this run"),
        };
        cases.push(Case {
            name: format!("{}:{}: {}", short_path(&test.file).display(), test.line, test.expectation),
            problem,
        });
    }
    let in_tests: FxHashSet<usize> = report.tests.iter().flat_map(|test| test.findings.iter().copied()).collect();
    for (index, finding) in report.findings.iter().enumerate() {
        if finding.level == Level::Error && !in_tests.contains(&index) {
            let [function, variable] =
                [&finding.place.function, &finding.place.variable].map(|name| name.as_deref().unwrap_or_default());
            cases.push(Case {
                name: format!("{}: {variable} in {function}", finding.rule.name),
                problem: failure(&[finding]),
            });
        }
    }
    cases.extend(
        section.complaints().iter().map(|reason| Case { name: "run".into(), problem: problem("error", reason) }),
    );
    if cases.is_empty() {
        let is_skipped = report.outcome() == Outcome::NothingJudged || report.counts.checked == 0;
        cases.push(Case {
            name: "run".into(),
            problem: if is_skipped { problem("skipped", "nothing was checked") } else { None },
        });
    }
    cases
}

/// GitLab keeps only the first of the cases that have one class and name, so the others get a number.
#[derive(Default)]
struct UniqueNames(FxHashMap<(String, String), usize>);

impl UniqueNames {
    fn take(&mut self, class: &str, name: &str) -> String {
        let uses = self.0.entry((class.into(), name.into())).or_default();
        *uses += 1;
        match *uses {
            1 => name.into(),
            number => self.take(class, &format!("{name} ({number})")),
        }
    }
}

fn write_case(xml: &mut Writer<&mut dyn Write>, class: &str, name: &str, problem: &Option<Problem>) -> io::Result<()> {
    let case = xml.create_element("testcase").with_attributes([("name", name), ("classname", class)]);
    let Some(Problem { element, message, details }) = problem else { return case.write_empty().map(drop) };
    case.write_inner_content(|xml| {
        let reason = xml.create_element(*element).with_attribute(("message", &*inert(message)));
        reason.write_text_content(BytesText::new(&inert(details))).map(drop)
    })?;
    Ok(())
}

fn write_suite(xml: &mut Writer<&mut dyn Write>, section: &Section<'_>, names: &mut UniqueNames) -> io::Result<()> {
    let class = inert(&section.name()).into_owned();
    let cases = cases(section);
    let count = |element| {
        cases.iter().flat_map(|case| &case.problem).filter(|problem| problem.element == element).count().to_string()
    };
    let attributes = [
        ("name", &class),
        ("tests", &cases.len().to_string()),
        ("failures", &count("failure")),
        ("errors", &count("error")),
        ("skipped", &count("skipped")),
        ("time", &format!("{:.3}", section.duration.as_secs_f64())),
    ];
    let suite = xml.create_element("testsuite").with_attributes(attributes.map(|(key, value)| (key, value.as_str())));
    suite.write_inner_content(|xml| {
        for case in &cases {
            write_case(xml, &class, &names.take(&class, &inert(&case.name)), &case.problem)?;
        }
        if let Some(death @ Exit::Signal(_)) = section.report.program_exit() {
            xml.create_element("system-err").write_text_content(BytesText::new(&format!("The program {death}.")))?;
        }
        Ok(())
    })?;
    Ok(())
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(out, ' ', 2);
    let mut names = UniqueNames::default();
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let suites = xml.create_element("testsuites").with_attribute(("name", "dwcheck"));
    suites.write_inner_content(|xml| {
        for section in sections {
            write_suite(xml, section, &mut names)?;
        }
        Ok(())
    })?;
    xml.into_inner().write_all(b"\n")
}
