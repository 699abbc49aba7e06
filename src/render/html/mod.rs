//! One self-contained page. All text from programs travels as JSON, and the script puts it only into text nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::coverage::{BUCKETS, totals};
use super::table::Table;
use super::text::{circumstances, details, summary};
use super::{Section, comparison, gaps, short_path};
use crate::compiler::tool;
use crate::coverage::{Coverage, Row};
use crate::report::chart::Chart;
use crate::report::{Finding, Level, Report};

/// A page with more would be slow to open. It says what it leaves out.
const MAX_NOTES_OF_A_RULE: usize = 2000;
const MAX_FAULTS_OF_A_RULE: usize = 20_000;
const MAX_ROWS_OF_A_KIND: usize = 20_000;

const SCRIPTS: [&str; 6] = [
    include_str!("elements.js"),
    include_str!("chart.js"),
    include_str!("findings.js"),
    include_str!("coverage.js"),
    include_str!("overview.js"),
    include_str!("routes.js"),
];

/// The figures of `stats`, and its tables of what has changed.
pub struct Figures<'f> {
    pub coverage: &'f Coverage,
    pub changes: &'f [Table],
}

/// The charts of a page, each once however many findings have it.
#[derive(Default)]
struct Charts<'r> {
    all: Vec<&'r Chart>,
    indexes: FxHashMap<*const Chart, usize>,
}

impl<'r> Charts<'r> {
    fn index_of(&mut self, chart: &'r Arc<Chart>) -> usize {
        *self.indexes.entry(Arc::as_ptr(chart)).or_insert_with(|| {
            self.all.push(chart);
            self.all.len() - 1
        })
    }

    /// Adds the functions that no finding has brought in.
    fn add_others(&mut self, report: &'r Report) {
        let drawn: FxHashSet<_> = self.all.iter().map(|chart| chart.title()).collect();
        for chart in report.charts.iter().filter(|chart| !drawn.contains(&chart.title())) {
            self.index_of(chart);
        }
    }
}

fn finding_data<'r>(finding: &'r Finding, section: usize, charts: &mut Charts<'r>) -> Value {
    let Finding { rule, level, message, place, evidence, known, .. } = finding;
    let file = place.file.as_deref().map(|file| short_path(file).display().to_string());
    json!({
        "section": section,
        "rule": rule,
        "level": level,
        "known": known,
        "message": message,
        "function": place.function,
        "variable": finding.root_variable(),
        "path": place.file,
        "file": file,
        "line": place.line,
        "pc": place.pc,
        "circumstances": circumstances(place, finding.count),
        "details": details(finding),
        "operands": evidence.operands.iter().map(|operand| &operand.name).collect::<Vec<_>>(),
        "chart": evidence.chart.as_ref().map(|chart| charts.index_of(chart)),
    })
}

fn section_data(section: &Section<'_>) -> Value {
    let report = section.report;
    let faults = report.fixed.iter().filter(|fixed| !fixed.is_common_loss());
    json!({
        "name": section.name(),
        "summary": summary(section),
        "shortfalls": section.complaints(),
        "totals": comparison::totals(report),
        "movers": comparison::movers(report),
        "fixed": faults.map(|fixed| json!([fixed.rule, comparison::subject_of(fixed)])).collect::<Vec<_>>(),
        "gaps": gaps::tables(&report.gaps),
    })
}

fn coverage_data(Figures { coverage, changes }: Figures<'_>) -> Value {
    let row = |Row { subject, figures }: &Row| {
        json!([
            subject.unit,
            subject.function,
            subject.variable,
            figures.scope_bytes,
            figures.covered_bytes,
            figures.scope_lines,
            figures.covered_lines
        ])
    };
    let of_depth = |depth| coverage.rows.iter().filter(move |row| row.subject.depth() == depth);
    json!({
        "totals": totals(&coverage.total),
        "changes": changes,
        "histogram": BUCKETS.iter().zip(coverage.histogram).collect::<Vec<_>>(),
        "rows": ([0, 1, 2].map(|depth| of_depth(depth).take(MAX_ROWS_OF_A_KIND).map(row).collect::<Vec<_>>())),
        "counts": ([0, 1, 2].map(|depth| of_depth(depth).count())),
    })
}

fn page_data(sections: &[Section<'_>], figures: Option<Figures<'_>>) -> Value {
    let mut sorted: Vec<(usize, &Finding)> = Vec::new();
    for (number, section) in sections.iter().enumerate() {
        sorted.extend(section.report.findings.iter().map(|finding| (number, finding)));
    }
    sorted.sort_by_key(|(_, finding)| (finding.level, finding.known, finding.rule.name, finding.place.dependency));
    let (mut charts, mut findings, mut rules) = (Charts::default(), Vec::new(), BTreeMap::new());
    for group in sorted.chunk_by(|(_, left), (_, right)| (left.level, left.rule) == (right.level, right.rule)) {
        let Finding { rule, level, .. } = group[0].1;
        let limit = if *level == Level::Note { MAX_NOTES_OF_A_RULE } else { MAX_FAULTS_OF_A_RULE };
        findings
            .extend(group.iter().take(limit).map(|(section, finding)| finding_data(finding, *section, &mut charts)));
        rules.insert(rule.name, json!({"summary": rule.summary, "explanation": rule.explanation}));
    }
    let reports = || sections.iter().map(|section| section.report);
    for report in reports() {
        charts.add_others(report);
    }
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    json!({
        "command": format!("dwcheck {}", tool::join(arguments)),
        "version": env!("CARGO_PKG_VERSION"),
        "compilers": reports().flat_map(|report| &report.producers).collect::<BTreeSet<_>>(),
        "sections": sections.iter().map(section_data).collect::<Vec<_>>(),
        "findings_left_out": sorted.len() - findings.len(),
        "functions_left_out": reports().map(|report| report.functions_not_drawn).sum::<usize>(),
        "findings": findings,
        "rules": rules,
        "charts": charts.all,
        "coverage": figures.map(coverage_data),
    })
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>], figures: Option<Figures<'_>>) -> io::Result<()> {
    // With no `<` in it, nothing can end the element or open a comment.
    let data = page_data(sections, figures).to_string().replace('<', "\\u003c");
    let (style, script) = (include_str!("page.css"), SCRIPTS.join("\n"));
    writeln!(
        out,
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <title>dwcheck</title>\n<style>\n{style}</style>\n<body><noscript>This page needs JavaScript.</noscript>\n\
         <script type=\"application/json\" id=\"data\">{data}</script>\n<script>\n\"use strict\";\n{script}</script></body></html>"
    )
}
