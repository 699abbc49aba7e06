//! The timeline as text: one row for each observation, under a heading for each call.

use core::fmt::NumBuffer;
use std::cell::Cell;
use std::collections::{HashSet, VecDeque};
use std::io::{self, Write};

use super::{counted, inert};
use crate::eval::Marks;
use crate::eval::format::Style;
use crate::run::Call;
use crate::table::Table;
use crate::timeline::{Label, LabelId, Observation, Sink};

/// How many rows of a long run are shown from its start, and from its end.
const HEAD_ROWS: u64 = 200;
const TAIL_ROWS: usize = 20;
const STEP_WIDTH: usize = 7;
const VALUE_WIDTH: usize = 24;

/// What is the same in every row with one label.
struct Template {
    /// The line's place and text, to stand above the first row on it.
    quotation: Cell<Option<String>>,
    function: String,
    before_value: String,
    /// How much of the value's column the variable's name leaves.
    room: usize,
    location: String,
}

struct Row {
    label: LabelId,
    step: u64,
    call: Call,
    value: String,
    is_recovered: bool,
}

pub struct TextTimeline<W> {
    out: W,
    folds: bool,
    templates: Table<LabelId, Template>,
    rows: u64,
    tail: VecDeque<Row>,
    last_call: Option<(u64, u32)>,
    quoted: HashSet<String>,
    line: Vec<u8>,
}

impl Template {
    fn of(label: &Label<'_>) -> Self {
        let point = label.point;
        let line = point.line.map_or_default(|line| line.to_string());
        let instruction = point.function().unit().program.disassemble(point.address);
        let routine = point.scope.routine_scope();
        let inlined = (routine != point.function().root()).then(|| format!("  (in {})", routine.routine().name));
        Self {
            quotation: Cell::new(
                label.source.as_ref().map(|text| {
                    inert(&format!("{:STEP_WIDTH$}  {:8}  {line:<20}  | {}\n", "", "", text.trim())).into()
                }),
            ),
            function: inert(point.function().name()).into(),
            before_value: inert(&format!(
                "  {:<8}  {line:<20}  {instruction:<34}  {} = ",
                point.address, label.variable
            ))
            .into(),
            room: VALUE_WIDTH.saturating_sub(label.variable.len()),
            location: inert(&format!("{}{}", label.location.readable, inlined.unwrap_or_default())).into(),
        }
    }
}

impl<W: Write> TextTimeline<W> {
    /// If it `folds`, the middle of a long run is left out.
    pub fn new(out: W, folds: bool) -> Self {
        Self {
            out,
            folds,
            templates: Table::default(),
            rows: 0,
            tail: VecDeque::new(),
            last_call: None,
            quoted: HashSet::new(),
            line: Vec::new(),
        }
    }

    fn write_row(&mut self, row: &Row) -> io::Result<()> {
        let Some(template) = self.templates.get(row.label) else { return Ok(()) };
        let (line, call) = (&mut self.line, row.call);
        let mut digits = NumBuffer::new();
        line.clear();
        if self.last_call.is_none() {
            writeln!(
                line,
                "{:>STEP_WIDTH$}  {:<8}  {:<20}  {:<34}  {:<27}  location",
                "step", "address", "line", "next instruction", "value"
            )?;
        }
        if self.last_call.replace((call.serial, call.thread)) != Some((call.serial, call.thread)) {
            line.extend(template.function.bytes());
            if let Some(number) = call.number {
                line.extend(", call ".bytes().chain(number.format_into(&mut digits).bytes()));
            }
            if call.thread > 1 {
                line.extend(", thread ".bytes().chain(u64::from(call.thread).format_into(&mut digits).bytes()));
            }
            line.push(b'\n');
        }
        if let Some(quotation) = template.quotation.take().filter(|text| self.quoted.insert(text.clone())) {
            line.extend_from_slice(quotation.as_bytes());
        }
        let step = row.step.format_into(&mut digits);
        line.resize(line.len() + STEP_WIDTH.saturating_sub(step.len()), b' ');
        line.extend_from_slice(step.as_bytes());
        line.extend_from_slice(template.before_value.as_bytes());
        if row.value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            line.extend_from_slice(row.value.as_bytes());
        } else {
            line.extend_from_slice(inert(&row.value).as_bytes());
        }
        if !template.location.is_empty() {
            line.resize(line.len() + template.room.saturating_sub(row.value.len()) + 2, b' ');
            line.extend_from_slice(template.location.as_bytes());
        }
        line.extend_from_slice(if row.is_recovered {
            b"  (as recorded on entry; no call site describes it)\n"
        } else {
            b"\n"
        });
        self.out.write_all(line)
    }

    /// Writes the rows that were held back.
    pub fn finish(mut self) -> io::Result<()> {
        let hidden = self.rows.saturating_sub(HEAD_ROWS + self.tail.len() as u64);
        if self.folds && hidden > 0 {
            writeln!(self.out, "{:>STEP_WIDTH$}  {} left out; --full shows them", "...", counted(hidden, "row"))?;
            self.last_call = Some((u64::MAX, 0));
        }
        if self.folds && self.rows > HEAD_ROWS {
            for row in std::mem::take(&mut self.tail) {
                self.write_row(&row)?;
            }
        }
        if self.rows > 0 {
            self.out.write_all(b"\n")?;
        }
        self.out.flush()
    }
}

impl<W: Write> Sink for TextTimeline<W> {
    fn style(&self) -> Style {
        Style::Human
    }

    fn observation(&mut self, observation: &Observation<'_, '_>) -> io::Result<()> {
        let Observation { step, call, label, value, marks, .. } = *observation;
        if self.templates.get(label.id).is_none() {
            self.templates.insert(label.id, Template::of(label));
        }
        self.rows += 1;
        let is_held = self.folds && self.rows > HEAD_ROWS;
        // Rows are used again, so that none allocates.
        let is_spare = self.tail.len() == TAIL_ROWS || !is_held || self.rows == HEAD_ROWS + 1;
        let spare = if is_spare { self.tail.pop_front() } else { None };
        let mut text = spare.map_or(String::new(), |row| row.value);
        text.clear();
        text.push_str(value);
        let row = Row { label: label.id, step, call, value: text, is_recovered: marks.contains(Marks::RECOVERED) };
        if !is_held {
            self.write_row(&row)?;
        }
        self.tail.push_back(row);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
