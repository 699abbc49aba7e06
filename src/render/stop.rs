//! What the prompt shows at a stop: the line, the instructions around it, and the locals with their locations.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::inert;
use crate::addr::FileAddr;
use crate::program::function::Function;
use crate::program::stops::Point;
use crate::run::Call;
use crate::source::Sources;

const NEARBY_INSTRUCTIONS: usize = 2;
const MAX_LOCALS: usize = 20;
const MAX_WIDTH: usize = 60;

pub struct Local {
    /// Tells variables apart from one stop to the next.
    pub key: usize,
    pub name: String,
    pub value: String,
    pub location: Option<String>,
}

pub struct StopDisplay<'s, 'a> {
    pub point: Point<'a>,
    pub depth: usize,
    pub step: u64,
    pub call: Call,
    pub sources: &'s Sources,
}

pub fn brief(text: &str) -> String {
    text.char_indices().nth(MAX_WIDTH).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

/// Lists the instructions within `reach` of the one that holds `current`, which is marked.
pub fn instructions<'a>(function: &'a Function<'a>, current: Option<FileAddr>, reach: usize) -> Vec<String> {
    let all = function.instructions();
    let here = current.and_then(|address| {
        all.iter().position(|instruction| (instruction.ip()..instruction.next_ip()).contains(&address.0))
    });
    let near = all.iter().enumerate().filter(|(index, _)| index.abs_diff(here.unwrap_or(0)) <= reach);
    let line = |(index, instruction): (usize, &iced_x86::Instruction)| {
        let address = FileAddr(instruction.ip());
        let marker = if here == Some(index) { "=>" } else { "  " };
        format!("  {marker} {address}  {}", function.unit().program.disassemble(address))
    };
    near.map(line).collect()
}

impl StopDisplay<'_, '_> {
    pub fn write(&self, out: &mut dyn Write, locals: &[Local], has_changed: impl Fn(&Local) -> bool) -> io::Result<()> {
        let point = self.point;
        let (bold, dim) = (Style::new().bold(), Style::new().dimmed());
        let mut heading = format!("step {}: ", self.step);
        if self.depth > 0 {
            heading += &format!("frame {}, ", self.depth);
        }
        heading += &point.scope.routine().name;
        if let Some(line) = point.line {
            heading += &format!(" at {line}");
        }
        if self.depth == 0
            && let Some(number) = self.call.number
        {
            heading += &format!(", call {number}");
        }
        if self.call.thread > 1 {
            heading += &format!(", thread {}", self.call.thread);
        }
        let is_early = (point.function().entry..point.function().prologue_end()).contains(&point.address);
        if is_early {
            heading += ", in the prologue, where locals may not be in place";
        }
        writeln!(out, "{bold}{}{bold:#}", inert(&heading))?;
        if let Some((at, text)) = point.line.zip(self.sources.line_at(point)) {
            writeln!(out, "  {} | {}", at.line, inert(&text))?;
        }
        let code = instructions(point.function(), Some(point.address), NEARBY_INSTRUCTIONS);
        writeln!(out, "{dim}{}{dim:#}", inert(&code.join("\n")))?;
        let shown = &locals[locals.len().saturating_sub(MAX_LOCALS)..];
        let text = |local: &Local| format!("{} = {}", local.name, brief(&local.value));
        let width = shown.iter().map(|local| text(local).chars().count()).max().unwrap_or(0).min(40);
        for local in shown {
            let (marker, style) =
                if has_changed(local) { ('*', AnsiColor::Yellow.on_default().bold()) } else { (' ', Style::new()) };
            let location = local.location.as_deref().map(brief).unwrap_or("no location".into());
            writeln!(
                out,
                "   {style}{marker} {:width$}{style:#}  {dim}{}{dim:#}",
                inert(&text(local)),
                inert(&location)
            )?;
        }
        if shown.len() < locals.len() {
            writeln!(out, "     and {} more; see `info args` and `info locals`", locals.len() - shown.len())?;
        }
        Ok(())
    }
}
