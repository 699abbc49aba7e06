//! JSON Lines: one object a line, each with its `type`, and the summary last.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::json;

use super::Section;
use crate::analysis::BySite;
use crate::analysis::timeline::{Label, Observation, Sink};
use crate::eval::Marks;
use crate::eval::format::{State, Style};
use crate::finding::{Level, Report, Rule};
use crate::tracee::Exit;

pub(super) const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Record<'r, T> {
    r#type: &'static str,
    #[serde(flatten)]
    fields: T,
    /// Which case of a suite it comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    compiler: Option<&'r str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
}

fn write_in(
    out: &mut dyn Write,
    case: Option<&Section<'_>>,
    r#type: &'static str,
    fields: impl Serialize,
) -> io::Result<()> {
    let (compiler, target) = (case.and_then(|case| case.compiler), case.map(|case| case.target.display().to_string()));
    serde_json::to_writer(&mut *out, &Record { r#type, fields, compiler, target })?;
    out.write_all(b"\n")
}

pub fn write_record(out: &mut dyn Write, r#type: &'static str, fields: impl Serialize) -> io::Result<()> {
    write_in(out, None, r#type, fields)
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    for section in sections {
        let case = section.compiler.map(|_| section);
        // Of the variables that are lost, only the new ones are news.
        section
            .report
            .findings
            .iter()
            .filter(|it| !(it.known && it.rule == Rule::LostVariable))
            .try_for_each(|finding| write_in(out, case, "finding", finding))?;
        section.report.culprits.iter().try_for_each(|culprit| write_in(out, case, "culprit", culprit))?;
        section.report.tests.iter().try_for_each(|test| write_in(out, case, "test", test))?;
    }
    write_summary(out, &sections.iter().map(|section| section.report).collect::<Vec<_>>())
}

pub fn write_summary(out: &mut dyn Write, reports: &[&Report]) -> io::Result<()> {
    let sum = |count: &dyn Fn(&Report) -> u64| reports.iter().map(|report| count(report)).sum::<u64>();
    let exit = if let [only] = reports { only.program_exit } else { None };
    let summary = json!({
        "schema": SCHEMA,
        "steps": sum(&|report| report.steps),
        "checked": sum(&|report| report.checked),
        "unchecked": sum(&|report| report.unchecked),
        "errors": sum(&|report| report.count(Level::Error) as u64),
        "warnings": sum(&|report| report.count(Level::Warning) as u64),
        "complete": reports.iter().all(|report| report.shortfalls.is_empty()),
        // As a shell has it.
        "program_exit": exit.map(|exit| match exit { Exit::Code(code) => code, Exit::Signal(signal) => 128 + signal }),
        "program_signal": exit.and_then(|exit| if let Exit::Signal(signal) = exit { Some(signal) } else { None }),
    });
    write_record(out, "summary", summary)
}

pub struct JsonTimeline<W> {
    out: W,
    /// For each label, the fields that never change.
    constant_fields: BySite<String>,
    line: Vec<u8>,
}

impl<W> JsonTimeline<W> {
    pub fn new(out: W) -> Self {
        Self { out, constant_fields: BySite::default(), line: Vec::new() }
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
