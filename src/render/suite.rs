//! A suite's progress and summary, in the manner of cargo-nextest.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use annotate_snippets::Renderer;
use anstyle::AnsiColor;

use super::{comparison, counted, exploration, inert, text};
use crate::jobs::suite::{Finished, Status};
use crate::report::{Explored, Finding, Level};

const STATUSES: [(Status, &str, &str, AnsiColor); 5] = [
    (Status::Passed, "PASS", "passed", AnsiColor::Green),
    (Status::KnownFailure, "XFAIL", "failed as known", AnsiColor::Green),
    (Status::Failed, "FAIL", "failed", AnsiColor::Red),
    (Status::Skipped, "SKIP", "had nothing to check", AnsiColor::Yellow),
    (Status::Broken, "ERROR", "could not be run", AnsiColor::Red),
];

pub(super) fn write_line(out: &mut dyn Write, word: &str, color: AnsiColor, rest: &str) -> io::Result<()> {
    let style = color.on_default().bold();
    writeln!(out, "{style}{word:>12}{style:#} {}", inert(rest))
}

pub fn write_start(out: &mut dyn Write, cases: usize) -> io::Result<()> {
    write_line(out, "Starting", AnsiColor::Green, &counted(cases, "test"))
}

/// `number` counts from 1.
pub fn write_case(out: &mut dyn Write, finished: &Finished, number: usize, cases: usize) -> io::Result<()> {
    let (_, word, _, color) = STATUSES[finished.status() as usize];
    let Finished { case, duration, .. } = finished;
    let width = cases.to_string().len();
    let death = finished.death().map_or_default(|death| format!(": the program {death}"));
    let name = format!("{} ({})", case.source.display(), case.compiler);
    let refusal = match &finished.report.findings[..] {
        [only] if finished.status() == Status::Skipped && crate::ir::is_ir(&case.source) => {
            format!(": {}", only.message.lines().take(2).collect::<Vec<_>>().join(" "))
        }
        _ => String::new(),
    };
    write_line(
        out,
        word,
        color,
        &format!("[{:>8.3}s] ({number:>width$}/{cases}) {name}{death}{refusal}", duration.as_secs_f64()),
    )
}

/// For the tests of IR: one error of each group, the groups, and how many functions were run.
fn write_explored(out: &mut dyn Write, all: &[Finished]) -> io::Result<()> {
    let functions: Vec<Explored> = all.iter().flat_map(|finished| finished.report.explored.clone()).collect();
    let Some(reach) = exploration::reach(&functions) else { return Ok(()) };
    let mut groups: BTreeMap<String, Vec<&Finding>> = BTreeMap::new();
    for finding in
        all.iter().flat_map(|finished| &finished.report.findings).filter(|finding| finding.level == Level::Error)
    {
        if let Some(group) = finding.evidence.group_in_ir() {
            groups.entry(group).or_default().push(finding);
        }
    }
    for (group, findings) in &groups {
        let size = |finding: &&&Finding| finding.evidence.records_after.iter().map(String::len).sum::<usize>();
        if let Some(plainest) = findings.iter().min_by_key(size) {
            writeln!(
                out,
                "{} {}\n{}\n",
                "-".repeat(12),
                inert(group),
                text::diagnostic(plainest, &Renderer::styled())
            )?;
        }
    }
    exploration::write_not_run(out, &functions)?;
    for (group, findings) in &groups {
        write_line(out, &counted(findings.len(), "error"), AnsiColor::Red, group)?;
    }
    write_line(out, "Explored", AnsiColor::Green, &reach)
}

/// The findings of the cases that failed, then the counts.
pub fn write_summary(out: &mut dyn Write, all: &[Finished], elapsed: Duration) -> io::Result<()> {
    let has_failed = |(_, finished): &(usize, &Finished)| match finished.status() {
        Status::Failed => finished.report.explored.is_empty(),
        status => status == Status::Broken,
    };
    write_explored(out, all)?;
    for (index, finished) in all.iter().enumerate().filter(has_failed) {
        writeln!(out, "{}", "-".repeat(12))?;
        write_case(out, finished, index + 1, all.len())?;
        text::write_findings(out, &finished.report, false)?;
        for reason in finished.report.conclusion().reasons {
            writeln!(out, "{}\n", inert(&reason))?;
        }
    }
    for finished in all {
        comparison::write_fixed(out, &finished.report)?;
    }
    let count = |status| all.iter().filter(|finished| finished.status() == status).count();
    let shown = STATUSES.iter().filter(|(status, ..)| *status == Status::Passed || count(*status) > 0);
    let counts: Vec<String> = shown.map(|(status, _, words, _)| format!("{} {words}", count(*status))).collect();
    let deaths = all.iter().filter(|finished| finished.death().is_some()).count();
    let deaths = if deaths > 0 { format!("; {deaths} died of a signal") } else { String::new() };
    let color = if count(Status::Failed) + count(Status::Broken) > 0 { AnsiColor::Red } else { AnsiColor::Green };
    writeln!(out, "{}", "-".repeat(12))?;
    write_line(
        out,
        "Summary",
        color,
        &format!("[{:>8.3}s] {} run: {}{deaths}", elapsed.as_secs_f64(), counted(all.len(), "test"), counts.join(", ")),
    )
}
