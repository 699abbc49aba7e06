//! Coverage as text and as JSON.

use std::io::{self, Write};

use serde_json::json;

use super::comparison::shares_row;
use super::table::Table;
use super::{counted, inert, json};
use crate::coverage::changes::{Change, Changes};
use crate::coverage::{Coverage, Figures, Row, Subject, share};

const BAR_WIDTH: u64 = 40;
pub const BUCKETS: [&str; 12] =
    ["0%", "1-9%", "10-19%", "20-29%", "30-39%", "40-49%", "50-59%", "60-69%", "70-79%", "80-89%", "90-99%", "100%"];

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

/// The totals before and after, and then the `top` functions and variables that gained most and lost most.
pub fn change_tables(changes: &Changes, top: usize) -> Vec<Table> {
    let mut totals = Table::new(&["coverage", "before", "after", "points"]);
    let mut add = |label, share_of: fn(&Figures) -> Option<f64>| {
        totals.rows.push(shares_row(label, share_of(&changes.before), share_of(&changes.after)));
    };
    add("Variables with a location", |it| share(it.variables_with_location, it.variables));
    add("Bytes of scope covered", Figures::coverage);
    add("Lines of scope covered", |it| share(it.covered_lines, it.scope_lines));
    let mut tables = vec![totals];
    for (depth, noun) in [(1, "function"), (2, "variable")] {
        let of_depth = changes.all.iter().filter(|change| change.subject.depth() == depth);
        let (mut gains, losses): (Vec<&Change>, Vec<&Change>) = of_depth.partition(|change| change.gain() > 0.0);
        gains.reverse();
        for (verb, changes) in [("gained", gains), ("lost", losses)] {
            let mut table =
                Table::new(&[&format!("{} {verb}", counted(changes.len(), noun)), "before", "after", "points"]);
            let row = |change: &&Change| shares_row(&name_of(&change.subject), Some(change.before), Some(change.after));
            table.rows.extend(changes.iter().take(top).map(row));
            tables.push(table);
        }
    }
    tables.retain(|table| !table.rows.is_empty());
    tables
}

/// The program's figures, for Markdown.
pub fn totals_table(total: &Figures) -> Table {
    let mut table = Table::new(&["coverage", "share"]);
    table.rows.extend(totals(total).into_iter().map(|(label, text)| vec![label.into(), text]));
    table
}

pub fn write_changes_text(out: &mut dyn Write, changes: &Changes, top: usize) -> io::Result<()> {
    change_tables(changes, top).iter().try_for_each(|table| table.write_text(out))
}

pub fn write_changes_json(out: &mut dyn Write, changes: &Changes) -> io::Result<()> {
    json::write_record(out, "earlier-statistics", changes.before)?;
    for change in changes.all.iter().rev().filter(|change| change.gain() > 0.0) {
        json::write_record(out, "gain", change)?;
    }
    Ok(())
}

fn name_of(subject: &Subject) -> String {
    match (&subject.function, &subject.variable) {
        (Some(function), Some(variable)) => format!("{variable} in {function} ({})", subject.unit),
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
        for Row { subject, figures } in coverage.rows.iter().filter(|row| row.subject.depth() == depth).take(top) {
            let uncovered = figures.scope_bytes - figures.covered_bytes;
            let bytes = percent(figures.covered_bytes, figures.scope_bytes);
            let lines = percent(figures.covered_lines, figures.scope_lines);
            let located = percent(figures.variables_with_location, figures.variables);
            writeln!(out, "{uncovered:>10} {bytes:>8} {lines:>8} {located:>9}  {}", inert(&name_of(subject)))?;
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
