//! Why readings were not checked, and whose they are.

use std::io::{self, Write};

use super::inert;
use super::table::Table;
use crate::report::Gaps;

const MAX_VARIABLES: usize = 5;

/// There are none if every reading was checked.
pub fn tables(gaps: &Gaps) -> Vec<Table> {
    if gaps.by_reason.is_empty() {
        return Vec::new();
    }
    let mut reasons = Table::new(&["Readings that were not checked, because", "readings"]);
    for (reason, count) in &gaps.by_reason {
        reasons.rows.push(vec![reason.explanation().into(), count.to_string()]);
    }
    let mut variables = Table::new(&["The least checked variables", "readings"]);
    for gap in gaps.by_variable.iter().take(MAX_VARIABLES) {
        let subject = format!("{} in {}, of {}", gap.variable, gap.function, gap.checked + gap.unchecked);
        variables.rows.push(vec![subject, gap.unchecked.to_string()]);
    }
    vec![reasons, variables]
}

/// The reasons are long, so their counts stand in front.
pub fn write(out: &mut dyn Write, gaps: &Gaps) -> io::Result<()> {
    let tables = tables(gaps);
    for table in &tables {
        writeln!(out, "{}:", table.heads[0])?;
        for row in &table.rows {
            writeln!(out, "{:>10}  {}", row[1], inert(&row[0]))?;
        }
    }
    if tables.is_empty() { Ok(()) } else { writeln!(out) }
}
