//! JSON Lines: one object a line, each with its `type`, and the summary last.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::json;

use super::Section;
use crate::eval::Marks;
use crate::eval::format::{State, Style};
use crate::report::{Counts, Level, Outcome, Readings, Report};
use crate::table::Table;
use crate::timeline::{Label, LabelId, Observation, Sink};
use crate::tracee::Exit;

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Line<T> {
    r#type: &'static str,
    #[serde(flatten)]
    fields: T,
    /// Which case of a suite it comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    compiler: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
}

fn write_in(
    out: &mut dyn Write,
    case: Option<&Section<'_>>,
    r#type: &'static str,
    fields: impl Serialize,
) -> io::Result<()> {
    let compiler = case.and_then(|case| case.compiler).map(ToString::to_string);
    let target = case.map(|case| case.target.display().to_string());
    serde_json::to_writer(&mut *out, &Line { r#type, fields, compiler, target })?;
    out.write_all(b"\n")
}

pub fn write_record(out: &mut dyn Write, r#type: &'static str, fields: impl Serialize) -> io::Result<()> {
    write_in(out, None, r#type, fields)
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    for section in sections {
        let case = section.compiler.is_some().then_some(section);
        if let Some(before) = &section.report.readings_before {
            let [before, after] = [before, &section.report.readings].map(Readings::total);
            write_in(out, case, "comparison", json!({ "before": before, "after": after }))?;
        }
        // Of the variables that are lost, only the new ones are news.
        for finding in section.report.findings.iter().filter(|finding| !(finding.known && finding.is_common_loss())) {
            write_in(out, case, "finding", finding)?;
        }
        for fixed in &section.report.fixed {
            write_in(out, case, "fixed", fixed)?;
        }
        for change in section.report.changes() {
            write_in(out, case, "readings", change)?;
        }
        for (reason, count) in &section.report.gaps.by_reason {
            write_in(
                out,
                case,
                "unchecked",
                json!({ "reason": reason, "explanation": reason.explanation(), "count": count }),
            )?;
        }
        for variable in &section.report.gaps.by_variable {
            write_in(out, case, "least-checked", variable)?;
        }
        for subject in &section.report.subjects {
            let witnesses: Vec<_> = section.report.witnesses.of(subject).collect();
            write_in(out, case, "judged", json!({ "variable": subject, "by": witnesses }))?;
        }
        for function in &section.report.explored {
            write_in(out, case, "explored", function)?;
        }
        for culprit in &section.report.culprits {
            write_in(out, case, "culprit", culprit)?;
        }
        for test in &section.report.tests {
            write_in(out, case, "test", test)?;
        }
        if let Some(runs) = section.report.test_runs {
            write_in(out, case, "tests", runs)?;
        }
        if case.is_some() {
            let Counts { steps, checked, unchecked, .. } = section.report.counts;
            let (seconds, reasons) = (section.duration.as_secs_f64(), section.complaints());
            let fields = json!({ "steps": steps, "checked": checked, "unchecked": unchecked, "seconds": seconds, "reasons": reasons });
            write_in(out, case, "case", fields)?;
        }
    }
    write_summary(out, &sections.iter().map(|section| section.report).collect::<Vec<_>>())
}

pub fn write_summary(out: &mut dyn Write, reports: &[&Report]) -> io::Result<()> {
    let mut counts = Counts::default();
    for report in reports {
        counts += report.counts;
    }
    let count = |level| reports.iter().map(|report| report.count(level)).sum();
    let outcomes: Vec<Outcome> = reports.iter().map(|report| report.outcome()).collect();
    let has_judged = outcomes.is_empty() || outcomes.iter().any(|outcome| *outcome != Outcome::NothingJudged);
    let is_complete = has_judged && !outcomes.contains(&Outcome::Incomplete);
    let exit = if let [only] = reports { only.program_exit() } else { None };
    write_record(out, "summary", summary(counts, count(Level::Error), count(Level::Warning), is_complete, exit))
}

pub(super) fn summary(
    counts: Counts,
    errors: usize,
    warnings: usize,
    is_complete: bool,
    exit: Option<Exit>,
) -> serde_json::Value {
    let (status, signal) = match exit {
        Some(Exit::Code(code)) => (Some(code), None),
        // This is how a shell gives it.
        Some(Exit::Signal(signal)) => (Some(128 + signal), Some(signal)),
        None => (None, None),
    };
    json!({
        "schema": SCHEMA,
        "steps": counts.steps,
        "checked": counts.checked,
        "unchecked": counts.unchecked,
        "stops": counts.stops,
        "errors": errors,
        "warnings": warnings,
        "complete": is_complete,
        "program_exit": status,
        "program_signal": signal,
    })
}

pub struct JsonTimeline<W> {
    out: W,
    /// For each label, the fields that never change.
    constant_fields: Table<LabelId, String>,
    line: Vec<u8>,
}

impl<W> JsonTimeline<W> {
    pub fn new(out: W) -> Self {
        Self { out, constant_fields: Table::default(), line: Vec::new() }
    }
}

fn constant_fields(label: &Label<'_>) -> String {
    let point = label.point;
    let object = json!({
        "pc": point.address,
        "function": point.scope.routine().name,
        "file": point.line.map(|at| &at.file.name),
        "line": point.line.map_or(0, |at| at.line),
        "variable": label.variable,
        "location": label.location.operations,
        "readable": label.location.readable,
    });
    let text = object.to_string();
    format!(",{},\"state\":", &text[1..text.len() - 1])
}

impl<W: Write> Sink for JsonTimeline<W> {
    fn style(&self) -> Style {
        Style::Machine
    }

    fn observation(&mut self, observation: &Observation<'_, '_>) -> io::Result<()> {
        let (label, line) = (observation.label, &mut self.line);
        if self.constant_fields.get(label.id).is_none() {
            self.constant_fields.insert(label.id, constant_fields(label));
        }
        line.clear();
        line.extend_from_slice(br#"{"type":"observation","step":"#);
        serde_json::to_writer(&mut *line, &observation.step)?;
        line.extend_from_slice(br#","call":"#);
        serde_json::to_writer(&mut *line, &observation.call.number)?;
        line.extend_from_slice(br#","thread":"#);
        serde_json::to_writer(&mut *line, &observation.call.thread)?;
        line.extend_from_slice(self.constant_fields.get(label.id).map_or(&[], String::as_bytes));
        serde_json::to_writer(&mut *line, &observation.state)?;
        line.extend_from_slice(br#","value":"#);
        serde_json::to_writer(
            &mut *line,
            &matches!(observation.state, State::Value | State::Partial).then_some(observation.value),
        )?;
        if let Some(failure) = observation.failure {
            line.extend_from_slice(br#","reason":"#);
            serde_json::to_writer(&mut *line, &format_args!("{failure}"))?;
        }
        if observation.marks != Marks::empty() {
            line.extend_from_slice(br#","marks":"#);
            serde_json::Serializer::new(&mut *line).collect_seq(observation.marks.ids())?;
        }
        line.extend_from_slice(b"}\n");
        self.out.write_all(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
