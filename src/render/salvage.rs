//! Suggestions beside the compiler's expressions, and the ranking of what could be gained.

use std::io::{self, Write};

use serde::Serialize;

use super::{counted, inert, json, text};
use crate::report::{Counts, Report};
use crate::salvage::Salvaged;
use crate::salvage::ranges::{Advice, Basis, Range, StopCounts, Written};

const MAX_ROWS: usize = 40;

pub fn write_json(out: &mut dyn Write, all: &[Salvaged], report: &Report) -> io::Result<()> {
    #[derive(Serialize)]
    struct RangeFields<'r> {
        function: &'r str,
        variable: &'r str,
        #[serde(flatten)]
        range: &'r Range,
    }
    for salvaged @ Salvaged { function, variable, ranges, tally, .. } in all {
        let fields = serde_json::json!({ "function": function, "variable": variable, "gain": salvaged.gain(), "right": tally.right, "wrong": tally.wrong, "missing": tally.missing });
        json::write_record(out, "opportunity", fields)?;
        for range in ranges {
            let kind = if matches!(range.advice, Advice::Suggestion { .. }) { "suggestion" } else { "unrecoverable" };
            json::write_record(out, kind, RangeFields { function, variable, range })?;
        }
    }
    json::write_summary(out, &[report])
}

fn write_summary(out: &mut dyn Write, all: &[Salvaged], report: &Report) -> io::Result<()> {
    let faulty: u64 = all.iter().map(|salvaged| salvaged.tally.wrong + salvaged.tally.missing).sum();
    let mended: u64 = all.iter().map(Salvaged::gain).sum();
    let Counts { steps, checked, unchecked, .. } = report.counts;
    writeln!(
        out,
        "{}, {} with a true value, {unchecked} without; the suggestions mend {mended} of the {faulty} shown as wrong or optimized out{}",
        counted(steps, "step"),
        counted(checked, "stop"),
        text::ending(report)
    )
}

fn stops_text(tally: StopCounts) -> String {
    let counts = [(tally.wrong, "wrong"), (tally.missing, "optimized out"), (tally.right, "right")];
    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{word} at {}", counted(*count, "stop")))
        .collect();
    if counts.is_empty() { "not judged at any stop".into() } else { counts.join(", ") }
}

fn lines_text(label: &str, written: &Written) -> String {
    format!(
        "  {label:>10}: {}\n{:14}{}  ({})\n",
        written.readable,
        "",
        written.expression,
        counted(written.size, "byte")
    )
}

pub fn range_text(range: &Range) -> String {
    let line = range
        .file
        .as_deref()
        .zip(range.line)
        .map(|(file, line)| format!("  {}:{line}", file.rsplit('/').next().unwrap_or(file)));
    let mut text =
        format!("[{}, {}){}  {}\n", range.low_pc, range.high_pc, line.unwrap_or_default(), stops_text(range.tally));
    text += &range
        .compiler
        .as_ref()
        .map_or("    compiler: no location\n".into(), |written| lines_text("compiler", written));
    match &range.advice {
        Advice::Unrecoverable { reason } => text + &format!("   no remedy: {reason}\n"),
        Advice::Suggestion { written, basis } => {
            let confirmed = counted(range.tally.confirmed, "stop");
            let evidence = match (basis, range.tally.confirmed) {
                (Basis::Run, _) => format!("only confirmed on {confirmed} of this run"),
                (Basis::Simplification, _) => "the compiler's own, without what does nothing".into(),
                (Basis::Construction, 0) => "right by construction".into(),
                (Basis::Construction, _) => format!("right by construction, and confirmed on {confirmed}"),
            };
            let llvm = written.di_expression.as_ref().map_or_default(|text| format!("{:14}{text}\n", ""));
            format!("{text}{}{llvm}    evidence: {evidence}\n", lines_text("suggestion", written))
        }
    }
}

pub fn write_text(out: &mut dyn Write, all: &[Salvaged], report: &Report) -> io::Result<()> {
    for Salvaged { function, variable, relation, ranges, tally } in all {
        let relation = relation.as_ref().map_or_default(|text| format!(" = {text}"));
        writeln!(out, "{}\n", inert(&format!("{variable}{relation}, in {function}: {}", stops_text(*tally))))?;
        for range in ranges {
            writeln!(out, "{}", inert(&range_text(range)))?;
        }
    }
    write_summary(out, all, report)
}

pub fn write_ranking(out: &mut dyn Write, all: &[Salvaged], report: &Report) -> io::Result<()> {
    let total: u64 = all.iter().map(Salvaged::gain).sum();
    writeln!(
        out,
        "{} of {} could be right; `salvage NAME` shows how.\n",
        counted(total, "stop"),
        counted(all.len(), "variable")
    )?;
    if !all.is_empty() {
        writeln!(out, "{:>10} {:>10} {:>10}  variable", "gain", "wrong", "missing")?;
    }
    for salvaged @ Salvaged { function, variable, tally, .. } in all.iter().take(MAX_ROWS) {
        writeln!(
            out,
            "{:>10} {:>10} {:>10}  {}",
            salvaged.gain(),
            tally.wrong,
            tally.missing,
            inert(&format!("{variable} in {function}"))
        )?;
    }
    if all.len() > MAX_ROWS {
        writeln!(out, "{:34}and {} more, which --format json lists", "", all.len() - MAX_ROWS)?;
    }
    write_summary(out, all, report)
}
