//! The variables that an optimized build never shows, as a table.

use std::io::{self, Write};

use super::{counted, inert, short_path};
use crate::report::rules::LOST_VARIABLE;
use crate::report::{Finding, Report};

const MAX_ROWS: usize = 20;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let (known, new): (Vec<&Finding>, Vec<&Finding>) =
        report.findings.iter().filter(|finding| finding.rule == LOST_VARIABLE).partition(|finding| finding.known);
    if new.is_empty() {
        return Ok(());
    }
    let besides = if known.is_empty() { String::new() } else { format!(", besides {} in the baseline", known.len()) };
    writeln!(
        out,
        "Never shown: {}{besides}. By the stops at which the reference has a value:",
        counted(new.len(), "variable")
    )?;
    for Finding { place, count, .. } in new.iter().take(MAX_ROWS) {
        let [variable, function, file] =
            [&place.variable, &place.function, &place.file].map(|name| name.as_deref().unwrap_or_default());
        let row = format!(
            "{count:>10}  {variable} in {function}  ({}:{})",
            short_path(file).display(),
            place.line.unwrap_or(0)
        );
        writeln!(out, "{}", inert(&row))?;
    }
    if new.len() > MAX_ROWS {
        writeln!(out, "{:>10}  and {} more, which --format json lists", "", new.len() - MAX_ROWS)?;
    }
    writeln!(out)
}
