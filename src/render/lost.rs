//! The variables and lines that an optimized build never shows, and the variables that it shows out of scope, as tables.

use std::io::{self, Write};

use super::{counted, inert, short_path};
use crate::report::rules::{LOST_LINE, LOST_VARIABLE, WRONG_SCOPE};
use crate::report::{Finding, Report, Rule};

const MAX_ROWS: usize = 10;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    write_table(
        out,
        report,
        LOST_VARIABLE,
        ["Never shown", "variable", "the stops at which the reference has a value"],
    )?;
    write_table(out, report, LOST_LINE, ["Never stopped on", "line", "how often the reference runs them"])?;
    write_table(out, report, WRONG_SCOPE, ["Visible outside their scopes", "variable", "the places where they are"])
}

fn write_table(
    out: &mut dyn Write,
    report: &Report,
    rule: Rule,
    [heading, noun, measure]: [&str; 3],
) -> io::Result<()> {
    let (known, new): (Vec<&Finding>, Vec<&Finding>) = report
        .findings
        .iter()
        .filter(|finding| finding.rule == rule && finding.is_common_loss())
        .partition(|finding| finding.known);
    if new.is_empty() {
        return Ok(());
    }
    let besides = if known.is_empty() { String::new() } else { format!(", besides {} in the baseline", known.len()) };
    writeln!(out, "{heading}: {}{besides}. By {measure}:", counted(new.len(), noun))?;
    for Finding { place, count, .. } in new.iter().take(MAX_ROWS) {
        let subject = place.variable.as_ref().map_or(String::new(), |variable| format!("{variable} "));
        let [function, file] = [&place.function, &place.file].map(|name| name.as_deref().unwrap_or_default());
        let row = format!(
            "{count:>10}  {subject}in {function}  ({}:{})",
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
