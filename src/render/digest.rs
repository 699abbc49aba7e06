//! A summary in Markdown, for a pull request or a job's page. All text from programs stands in code spans.

use std::io::{self, Write};

use super::markdown::code;
use super::table::Table;
use super::{Section, comparison, counted, short_path, text};
use crate::report::{Finding, Level, Outcome, Report};

/// A pull request's comment may have 65,536 characters.
const MAX_ROWS: usize = 25;
const MAX_CELL_LENGTH: usize = 300;

fn cell(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_CELL_LENGTH);
    let shortened = if end < text.len() { format!("{}...", &text[..end]) } else { text.into() };
    if text.is_empty() { String::new() } else { code(&shortened).replace('|', "\\|") }
}

pub fn write_table(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    writeln!(out, "| {} |\n|---|{}", table.heads.join(" | "), "--:|".repeat(table.heads.len() - 1))?;
    for row in &table.rows {
        writeln!(out, "| {} | {} |", cell(&row[0]), row[1..].join(" | "))?;
    }
    writeln!(out)
}

fn write_rest(out: &mut dyn Write, count: usize) -> io::Result<()> {
    if count > MAX_ROWS {
        writeln!(out, "\n`--format json` lists {} more.", count - MAX_ROWS)?;
    }
    writeln!(out)
}

fn write_findings(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    let mut findings: Vec<(&Section<'_>, &Finding)> = Vec::new();
    for section in sections {
        findings.extend(section.report.findings.iter().filter(|it| it.level != Level::Note).map(|it| (section, it)));
    }
    if findings.is_empty() {
        return Ok(());
    }
    findings.sort_by_key(|(_, finding)| (finding.place.dependency, finding.level));
    writeln!(out, "| Level | Rule | Where | Finding | Test |\n|---|---|---|---|---|")?;
    for (section, Finding { level, rule, message, place, evidence, .. }) in findings.iter().take(MAX_ROWS) {
        let file =
            place.file.as_deref().map(|file| format!("{}:{}", short_path(file).display(), place.line.unwrap_or(0)));
        let place = [&place.function, &file].into_iter().flatten().map(|name| cell(name)).collect::<Vec<_>>().join(" ");
        let test = evidence.test.clone().unwrap_or_else(|| section.name());
        writeln!(out, "| {} | {} | {place} | {} | {} |", level.name(), rule.name, cell(message), cell(&test))?;
    }
    write_rest(out, findings.len())
}

fn write_fixed(out: &mut dyn Write, reports: &[&Report]) -> io::Result<()> {
    let fixed: Vec<_> =
        reports.iter().flat_map(|report| &report.fixed).filter(|fixed| !fixed.is_common_loss()).collect();
    if fixed.is_empty() {
        return Ok(());
    }
    writeln!(out, "| Fixed | Where |\n|---|---|")?;
    for fixed in fixed.iter().take(MAX_ROWS) {
        writeln!(out, "| {} | {} |", cell(&fixed.rule), cell(&comparison::subject_of(fixed)))?;
    }
    write_rest(out, fixed.len())
}

fn headline(sections: &[Section<'_>], reports: &[&Report]) -> String {
    let has_earlier =
        reports.iter().any(|report| report.readings_before.is_some() || report.findings.iter().any(|it| it.known));
    let count = |level| reports.iter().map(|report| report.count(level)).sum::<usize>();
    let new = if has_earlier { "new " } else { "" };
    let mut text = format!(
        "{}, {}",
        counted(count(Level::Error), &format!("{new}error")),
        counted(count(Level::Warning), &format!("{new}warning"))
    );
    let fixed = reports.iter().flat_map(|report| &report.fixed).filter(|fixed| !fixed.is_common_loss()).count();
    if fixed > 0 {
        text += &format!(", {fixed} fixed");
    }
    let has_judged = reports.iter().any(|report| report.outcome() != Outcome::NothingJudged);
    if !has_judged || sections.iter().any(|section| !section.complaints().is_empty()) {
        text += ", and the job is incomplete";
    }
    text
}

/// The `tables` stand first.
pub fn write(out: &mut dyn Write, sections: &[Section<'_>], tables: &[Table]) -> io::Result<()> {
    let reports: Vec<&Report> = sections.iter().map(|section| section.report).collect();
    writeln!(out, "### dwcheck: {}\n", headline(sections, &reports))?;
    for table in tables {
        write_table(out, table)?;
    }
    for table in reports.iter().filter_map(|report| comparison::totals(report)) {
        write_table(out, &table)?;
    }
    write_findings(out, sections)?;
    write_fixed(out, &reports)?;
    for table in reports.iter().flat_map(|report| comparison::movers(report)) {
        write_table(out, &table)?;
    }
    let complaints: Vec<_> =
        sections.iter().flat_map(|it| it.complaints().into_iter().map(|reason| (it.name(), reason))).collect();
    for (name, reason) in complaints.iter().take(MAX_ROWS) {
        writeln!(out, "{}: {}\n", cell(name), cell(reason))?;
    }
    match sections {
        [only] => writeln!(out, "{}: {}", cell(&only.name()), cell(&text::summary(only))),
        _ => writeln!(out, "{} were run.", counted(sections.len(), "test")),
    }
}
