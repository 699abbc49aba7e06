//! A build against an earlier one: the table of readings, what is fixed, and who gained and lost most.

use std::io::{self, Write};

use super::table::Table;
use super::{counted, inert};
use crate::coverage::share;
use crate::report::{Change, Fixed, Readings, Report};

const MAX_ROWS: usize = 10;

pub fn signed(difference: i64) -> String {
    if difference == 0 { "0".into() } else { format!("{difference:+}") }
}

/// A row with a share before and after, in percent.
pub fn shares_row(label: &str, before: Option<f64>, after: Option<f64>) -> Vec<String> {
    let percent = |share: Option<f64>| share.map_or("-".into(), |share| format!("{share:.1}%"));
    let tenths = |share: f64| (10.0 * share).round_ties_even();
    let points = before.zip(after).map(|(before, after)| (tenths(after) - tenths(before)) / 10.0);
    let difference = points.map_or("-".into(), |points| format!("{points:+.1}"));
    vec![label.into(), percent(before), percent(after), difference]
}

/// Gives `None` unless the report has an earlier build.
pub fn totals(report: &Report) -> Option<Table> {
    let (before, after) = (Readings::total(report.readings_before.as_ref()?), Readings::total(&report.readings));
    let mut table = Table::new(&["readings", "before", "after", "difference"]);
    for ((label, before), after) in Readings::LABELS.into_iter().zip(before.counts()).zip(after.counts()) {
        table.rows.push(vec![
            label.into(),
            before.to_string(),
            after.to_string(),
            signed(after as i64 - before as i64),
        ]);
    }
    let [before, after] = [before, after].map(|readings| share(readings.right, readings.told()));
    table.rows.push(shares_row("share right", before, after));
    Some(table)
}

/// The variables that gained most and those that lost most, where there are any.
pub fn movers(report: &Report) -> Vec<Table> {
    let changes = report.changes();
    let table = |title: &str, changes: &mut dyn Iterator<Item = &Change>| {
        let mut table = Table::new(&[title, "right before", "right after", "readings"]);
        for change in changes.take(MAX_ROWS) {
            let [before, after] = [change.before, change.after].map(|it| share(it.right, it.told()));
            let mut row = shares_row(&format!("{} in {}", change.variable, change.function), before, after);
            row[3] = signed(change.gain());
            table.rows.push(row);
        }
        table
    };
    let gains = table("gained most", &mut changes.iter().filter(|change| change.gain() > 0));
    let losses = table("lost most", &mut changes.iter().rev().filter(|change| change.gain() < 0));
    [gains, losses].into_iter().filter(|table| !table.rows.is_empty()).collect()
}

/// What a fixed finding was about.
pub fn subject_of(fixed: &Fixed) -> String {
    let names = [&fixed.variable, &fixed.function].into_iter().flatten().cloned().collect::<Vec<_>>().join(" in ");
    fixed.file.as_ref().map_or(names.clone(), |file| format!("{names} ({file})"))
}

pub fn write_fixed(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let (losses, faults): (Vec<&Fixed>, Vec<&Fixed>) = report.fixed.iter().partition(|fixed| fixed.is_common_loss());
    if !faults.is_empty() {
        writeln!(out, "Fixed: {}.", counted(faults.len(), "finding"))?;
        for fixed in faults {
            writeln!(out, "  {:<22} {}", inert(&fixed.rule), inert(&subject_of(fixed)))?;
        }
        writeln!(out)?;
    }
    if !losses.is_empty() {
        writeln!(
            out,
            "Gone: {} on lost variables, lost lines and scopes, which --format json lists.\n",
            counted(losses.len(), "note")
        )?;
    }
    Ok(())
}
