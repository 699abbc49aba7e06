//! The narration of an expression that stands alone.

use std::io::{self, Write};

use super::text::narration_lines;
use super::{inert, json};
use crate::jobs::standalone::Evaluation;

pub fn write_text(out: &mut dyn Write, evaluation: &Evaluation) -> io::Result<()> {
    let mut lines = vec![evaluation.readable.clone()];
    lines.extend(narration_lines(&evaluation.narration).into_iter().map(|line| format!("  {line}")));
    lines.push(evaluation.result.clone());
    lines.extend(evaluation.notes.iter().map(|note| format!("note: {note}")));
    writeln!(out, "{}", inert(&lines.join("\n")))
}

pub fn write_json(out: &mut dyn Write, evaluation: &Evaluation) -> io::Result<()> {
    json::write_record(out, "evaluation", evaluation)
}
