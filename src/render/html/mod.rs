//! One self-contained page. All text from programs travels as JSON, and the script puts it only into text nodes.

use std::io::{self, Write};

use serde_json::json;

use super::Section;
use super::coverage::{BUCKETS, totals};
use super::text::{diagnostic, summary};
use crate::coverage::{Coverage, Row};
use crate::report::Finding;

/// A page with more would be slow to open; the counts stay whole, and JSON has the rest.
const MAX_OF_A_RULE: usize = 500;
const MAX_ROWS_OF_A_KIND: usize = 20_000;

fn section_data(section: &Section<'_>) -> serde_json::Value {
    let report = section.report;
    let mut sorted: Vec<&Finding> = report.findings.iter().collect();
    sorted.sort_by_key(|finding| (finding.level, finding.rule.name));
    let groups = || sorted.chunk_by(|left, right| (left.level, left.rule) == (right.level, right.rule));
    let finding = |finding: &&Finding| {
        let text = diagnostic(finding, &annotate_snippets::Renderer::plain());
        let Finding { rule, level, message, place, .. } = finding;
        json!({"rule": rule, "level": level, "message": message, "place": place, "text": text})
    };
    json!({
        "name": section.name(),
        "summary": summary(section),
        "shortfalls": section.complaints(),
        "counts": groups().map(|group| json!([group[0].level, group[0].rule, group.len()])).collect::<Vec<_>>(),
        "findings": groups().flat_map(|group| group.iter().take(MAX_OF_A_RULE)).map(finding).collect::<Vec<_>>(),
        "charts": report.charts,
    })
}

fn coverage_data(coverage: &Coverage) -> serde_json::Value {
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
        "histogram": BUCKETS.iter().zip(coverage.histogram).collect::<Vec<_>>(),
        "rows": ([0, 1, 2].map(|depth| of_depth(depth).take(MAX_ROWS_OF_A_KIND).map(row).collect::<Vec<_>>())),
        "counts": ([0, 1, 2].map(|depth| of_depth(depth).count())),
    })
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>], coverage: Option<&Coverage>) -> io::Result<()> {
    let data = json!({"sections": sections.iter().map(section_data).collect::<Vec<_>>(), "coverage": coverage.map(coverage_data)});
    // With no `<` in it, nothing can end the element or open a comment.
    let data = data.to_string().replace('<', "\\u003c");
    let (style, script) = (include_str!("page.css"), include_str!("page.js"));
    writeln!(
        out,
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <title>dwcheck</title>\n<style>\n{style}</style>\n<body><noscript>This page needs JavaScript.</noscript>\n\
         <script type=\"application/json\" id=\"data\">{data}</script>\n<script>\n{script}</script></body></html>"
    )
}
