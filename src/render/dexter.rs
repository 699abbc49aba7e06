//! What Dexter prints and saves, for the lit tests that match it with FileCheck.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{Section, inert};
use crate::report::{DebuggerStop, DexterResult, Metric, Printed, ValueTree};

fn name(path: &str) -> String {
    inert(path.rsplit('/').next().unwrap_or(path)).into_owned()
}

fn percentage(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}

fn score_text(score: f64) -> String {
    format!("{score:.4}").to_lowercase()
}

fn metric_text(metric: Metric) -> String {
    match metric {
        Metric::Count(count) => count.to_string(),
        // Dexter keeps four digits.
        Metric::Sum(sum) => format!("{:?}", format!("{sum:.3e}").parse().unwrap_or(sum)),
        Metric::Share { part, whole } => format!("{:.1}% ({part}/{whole})", percentage(part, whole)).to_lowercase(),
    }
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    for section in sections {
        if section.report.dexter_results.is_empty() {
            return Err(io::Error::other(format!(
                "--format dexter is for Dexter's tests, and {} has none",
                section.name()
            )));
        }
        for result in &section.report.dexter_results {
            match result {
                DexterResult::Score { file, score } => writeln!(out, "{}: ({})", name(file), score_text(*score))?,
                DexterResult::Metrics { file, metrics } => {
                    writeln!(out, "{}: ", name(file))?;
                    if metrics.is_empty() {
                        writeln!(out, "No expects found.")?;
                    }
                    for (name, metric) in metrics {
                        writeln!(out, "{name}: {}", metric_text(*metric))?;
                    }
                }
            }
        }
    }
    Ok(())
}

/// The names and the contents of the files that go into `--results-directory`.
pub fn result_files(result: &DexterResult) -> Vec<(String, String)> {
    let summary = |file: &str, score: f64| {
        let row = format!("\"{}\",{},", name(file).replace('"', "\"\""), score_text(score));
        ("summary.csv".into(), format!("Test Case,Score,Error\r\n{row}\r\n"))
    };
    let number = |metric: Metric| match metric {
        Metric::Count(count) => serde_json::Value::from(count),
        Metric::Sum(sum) => sum.into(),
        Metric::Share { part, whole } => percentage(part, whole).into(),
    };
    match result {
        DexterResult::Score { file, score } => vec![summary(file, *score)],
        DexterResult::Metrics { file, metrics } => {
            let object: serde_json::Value = metrics.iter().map(|(name, metric)| (*name, number(*metric))).collect();
            vec![summary(file, f64::NAN), (format!("{}.json", name(file)), object.to_string())]
        }
    }
}

fn write_tree(out: &mut dyn Write, value: &ValueTree, level: usize) -> io::Result<()> {
    let text = match &value.printed {
        Printed::Text(text) => &format!("({}) {text}", value.type_name),
        Printed::NotEvaluable => "<cannot be evaluated>",
        Printed::OptimizedOut => "<optimized out>",
        Printed::Irretrievable => "<irretrievable>",
    };
    writeln!(out, "{}\"{}\": {}", "  ".repeat(level), inert(&value.name), inert(text))?;
    value.children.iter().try_for_each(|child| write_tree(out, child, level + 1))
}

fn write_watched(out: &mut dyn Write, stop: &DebuggerStop) -> io::Result<()> {
    let mut scopes = BTreeMap::new();
    let mut values: BTreeMap<usize, BTreeMap<&str, &ValueTree>> = BTreeMap::new();
    for watched in &stop.watched {
        for value in &watched.values {
            values.entry(watched.depth).or_default().insert(&value.name, value);
        }
        if let Some(scope) = &watched.scope
            && !watched.values.is_empty()
        {
            scopes.insert((watched.depth, scope), &watched.values);
        }
    }
    writeln!(out, "Variable Scopes:")?;
    for ((depth, scope), variables) in scopes {
        let frame = if depth == 0 { String::new() } else { format!("(Frame {depth}) ") };
        let names: Vec<&str> = variables.iter().map(|variable| &*variable.name).collect();
        writeln!(out, "  {frame}{}: [{}]", inert(scope), inert(&names.join(", ")))?;
    }
    writeln!(out, "Variables:")?;
    for (depth, values) in values {
        if depth > 0 {
            writeln!(out, "  Frame {depth}:")?;
        }
        for value in values.values() {
            write_tree(out, value, if depth == 0 { 1 } else { 2 })?;
        }
    }
    Ok(())
}

pub fn write_stops(out: &mut dyn Write, stops: &[DebuggerStop]) -> io::Result<()> {
    for (number, stop) in stops.iter().enumerate() {
        writeln!(out, "Step {number}\nFrames:")?;
        for (depth, frame) in stop.frames.iter().enumerate() {
            writeln!(out, "  Frame {depth}:\n    {}", inert(&frame.function))?;
            writeln!(out, "    {}({}:{})", inert(&frame.file), frame.line, frame.column)?;
        }
        write_watched(out, stop)?;
    }
    Ok(())
}
