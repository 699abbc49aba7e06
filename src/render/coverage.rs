//! Coverage as text and as JSON.

use std::io::{self, Write};

use serde_json::json;

use super::{inert, json};
use crate::coverage::{Coverage, Figures, Row, share};

const BAR_WIDTH: u64 = 40;
pub const BUCKETS: [&str; 12] =
    ["0%", "<10%", "<20%", "<30%", "<40%", "<50%", "<60%", "<70%", "<80%", "<90%", "<100%", "100%"];

pub fn percent(part: u64, whole: u64) -> String {
    share(part, whole).map_or("-".into(), |share| format!("{share:.1}%"))
}

/// The program's figures, each with its label.
pub fn totals(total: &Figures) -> Vec<(&'static str, String)> {
    let of = |part, whole| format!("{} ({part} of {whole})", percent(part, whole));
    let part = |bytes| format!("{} of the covered bytes", percent(bytes, total.covered_bytes));
    vec![
        ("Variables with a location", of(total.variables_with_location, total.variables)),
        ("Bytes of scope covered", of(total.covered_bytes, total.scope_bytes)),
        ("Lines of scope covered", of(total.covered_lines, total.scope_lines)),
        ("Salvaged expressions", part(total.salvaged_bytes)),
        ("Entry values", part(total.entry_value_bytes)),
        ("Constants", part(total.constant_bytes)),
    ]
}

pub fn name_of(Row { subject, .. }: &Row) -> String {
    match (&subject.function, &subject.variable) {
        (Some(function), Some(variable)) => format!("{variable} in {function}"),
        (Some(function), None) => format!("{function} ({})", subject.unit),
        _ => subject.unit.to_string(),
    }
}

/// `top` is the length of each table.
pub fn write_text(out: &mut dyn Write, coverage: &Coverage, top: usize) -> io::Result<()> {
    for (label, text) in totals(&coverage.total) {
        writeln!(out, "{label:<27}{text}")?;
    }
    writeln!(out, "\nLocals and parameters, by the share of their scope that is covered:")?;
    let most = coverage.histogram.iter().copied().fold(1, u64::max);
    for (label, count) in BUCKETS.iter().zip(coverage.histogram) {
        let bar = "#".repeat((count * BAR_WIDTH).div_ceil(most) as usize);
        writeln!(out, "{}", format!("{label:>7} {count:>8}  {bar}").trim_end())?;
    }
    if top == 0 {
        return writeln!(out);
    }
    for (depth, title) in ["unit", "function", "variable"].into_iter().enumerate() {
        writeln!(out, "\n{:>10} {:>8} {:>8} {:>9}  {title}", "uncovered", "bytes", "lines", "located")?;
        for row @ Row { figures, .. } in coverage.rows.iter().filter(|row| row.subject.depth() == depth).take(top) {
            let uncovered = figures.scope_bytes - figures.covered_bytes;
            let bytes = percent(figures.covered_bytes, figures.scope_bytes);
            let lines = percent(figures.covered_lines, figures.scope_lines);
            let located = percent(figures.variables_with_location, figures.variables);
            writeln!(out, "{uncovered:>10} {bytes:>8} {lines:>8} {located:>9}  {}", inert(&name_of(row)))?;
        }
    }
    writeln!(out)
}

pub fn write_json(out: &mut dyn Write, coverage: &Coverage, has_rows: bool) -> io::Result<()> {
    let mut total = json!(coverage.total);
    total["histogram"] = json!(coverage.histogram);
    json::write_record(out, "statistics", total)?;
    if has_rows {
        for row in &coverage.rows {
            json::write_record(out, "coverage", row)?;
        }
    }
    Ok(())
}
