//! From addresses to source lines and back: the statements at an address, and where a breakpoint on a line goes.

use std::cmp::Reverse;
use std::path::Path;

use super::Program;
use super::function::{Function, InstructionId, Scope};
use super::lines::{Row, SourceLine, View};
use super::unit::Unit;
use super::variable::Variable;
use crate::addr::{AddrRange, FileAddr};

/// A place in the program as a debugger would present it.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub address: FileAddr,
    pub view: View,
    pub scope: Scope<'a>,
    pub line: Option<SourceLine<'a>>,
}

impl<'a> Point<'a> {
    /// Whether a variable is one of the locals here that each call has its own copy of.
    pub fn has_automatic(self, variable: &Variable<'a>) -> bool {
        !variable.is_static() && self.locals().any(|local| std::ptr::eq(local, variable))
    }

    /// Whether this is on or above the line that declares a local, which may then not be set yet.
    pub fn is_before_declaration(self, variable: &Variable<'a>) -> bool {
        !variable.is_parameter
            && self.line.zip(variable.declared_at).is_some_and(|(here, declared)| declared.is_from(here))
    }

    /// Whether it is on the line that its function's code starts on, or above. clang ends the prologue of some
    /// unoptimized functions there before it has stored their parameters.
    pub fn is_on_opening_line(self) -> bool {
        let function = self.function();
        function.line_at(function.entry).is_some_and(|at| at.line >= self.line.map_or(0, |own| own.line))
    }

    /// The same moment as seen from the function itself, outside all inlined calls.
    pub fn outermost(self) -> Self {
        self.frames().last().unwrap_or(self)
    }

    pub fn is_in(self, program: &Program<'a>) -> bool {
        std::ptr::eq(self.function().unit().program, program)
    }

    pub fn instruction_id(self) -> InstructionId {
        self.function().instruction_id(self.address)
    }

    /// The column of the instruction's own row.
    pub fn column(self) -> Option<u32> {
        self.function().row_at(self.address).map(|row| row.column)
    }

    pub fn function(self) -> &'a Function<'a> {
        self.scope.function
    }

    /// This point, then the same moment as seen from each routine that it is inlined into.
    pub fn frames(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |inner| {
            let call = inner.scope.routine_scope();
            Some(Self { scope: call.parent()?, line: call.routine().called_at, ..*inner })
        })
    }
}

impl<'a> Scope<'a> {
    /// A place inside the scope, for asking what names mean there.
    pub fn somewhere(self) -> Point<'a> {
        Point { address: self.function.entry, view: View::LAST, scope: self, line: None }
    }

    /// This scope and the blocks inside it, without those of inlined calls.
    pub fn own_blocks(self) -> impl Iterator<Item = Self> {
        self.inwards().filter(move |scope| scope.routine_scope() == self.routine_scope())
    }

    /// Where a breakpoint on this routine stops.
    pub fn first_statement(self) -> Option<Point<'a>> {
        let function = self.function;
        let address = match self.routine().entered_at {
            _ if self == function.root() => function.prologue_end(),
            Some((address, _)) => address,
            None => self.ranges().first()?.start,
        };
        let is_own = |point: &Point<'a>| point.scope.routine_scope() == self;
        let instruction = function.point_at(address);
        // A routine may begin with an inlined call.
        let own = function.stops_at(address).into_iter().rfind(is_own).or_else(|| instruction.frames().find(is_own));
        Some(own.unwrap_or(instruction))
    }
}

impl<'a> Function<'a> {
    pub(super) fn rows(&'a self) -> impl Iterator<Item = &'a Row> {
        self.ranges.iter().flat_map(|&range| self.unit().rows_in(range))
    }

    pub(super) fn row_at(&'a self, address: FileAddr) -> Option<&'a Row> {
        let start = self.ranges.iter().find(|range| range.contains(address))?.start;
        self.unit().rows_in(AddrRange { start, end: address.plus(1) }).last()
    }

    pub fn line_at(&'a self, address: FileAddr) -> Option<SourceLine<'a>> {
        self.unit().lines().source_line(self.row_at(address)?)
    }

    /// The instruction at an address, after all the statements that start there.
    pub fn point_at(&'a self, address: FileAddr) -> Point<'a> {
        Point { address, view: View::LAST, scope: self.scope_at(address), line: self.line_at(address) }
    }

    /// The statements that start at an address, in order.
    pub fn stops_at(&'a self, address: FileAddr) -> Vec<Point<'a>> {
        let rows = self.unit().rows_in(AddrRange::sized(address.0, 1));
        rows.iter().filter(|row| row.is_stmt && row.line != 0).map(|row| self.stop(row)).collect()
    }

    pub(super) fn row_addresses(&'a self) -> impl Iterator<Item = FileAddr> {
        self.rows().map(|row| row.address)
    }

    pub fn stop_addresses(&'a self) -> impl Iterator<Item = FileAddr> {
        self.rows().filter(|row| row.is_stmt).map(|row| row.address)
    }

    pub(super) fn stop(&'a self, row: &Row) -> Point<'a> {
        let line = self.unit().lines().source_line(row);
        let is_last =
            self.unit().rows_in(AddrRange::sized(row.address.0, 1)).last().is_some_and(|last| last.view == row.view);
        let scope = if is_last { None } else { line.and_then(|line| self.scope_of_statement(row, line)) };
        Point { address: row.address, view: row.view, scope: scope.unwrap_or_else(|| self.scope_at(row.address)), line }
    }

    /// Only the last row at an address describes the instruction there. An earlier one is a statement that left no
    /// code, and may belong to a routine around the instruction's or to an inlined call that has just ended.
    fn scope_of_statement(&'a self, row: &Row, line: SourceLine<'a>) -> Option<Scope<'a>> {
        let innermost = self.scope_at(row.address);
        let around = |scope: Scope<'a>| innermost.outwards().any(|outer| outer == scope);
        let fits = |scope: &Scope<'a>| {
            let routine = scope.routine();
            let entered_here = routine.entered_at.filter(|(address, _)| *address == row.address);
            let is_near =
                around(*scope) || entered_here.is_some() || scope.ranges().iter().any(|range| range.end == row.address);
            let is_the_call = routine.called_at == Some(line) && routine.declared_at != Some(line);
            let has_begun = entered_here.is_none_or(|(_, view)| view <= row.view);
            is_near && has_begun && !is_the_call && routine.declared_at.is_some_and(|start| line.is_from(start))
        };
        let routine = self.scopes().filter(|scope| scope.is_routine()).filter(fits).max_by_key(|&scope| {
            let routine = scope.routine();
            let entered = routine.entered_at.filter(|(address, _)| *address == row.address).map(|(_, view)| view);
            (routine.declared_at.map(|start| start.line), entered, Reverse(around(scope)))
        })?;
        routine.innermost(row.address).outwards().find(|scope| scope.routine_scope() == routine)
    }

    /// Where the frame is set up and the parameters are in the places that the debug info gives.
    pub fn prologue_end(&'a self) -> FileAddr {
        *self.prologue_end.get_or_init(|| self.find_prologue_end())
    }

    fn find_prologue_end(&'a self) -> FileAddr {
        let own = || self.rows().filter(|row| row.address >= self.entry);
        if let Some(row) = own().find(|row| row.prologue_end) {
            return row.address;
        }
        // GCC marks no end. Its location lists are right from the first instruction; its plain locations are right
        // from the second line-table row.
        if self.is_optimized() || self.unit().is_assembly() {
            return self.entry;
        }
        own().find(|row| row.address > self.entry).map_or(self.entry, |second| second.address)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum LineError {
    #[error("no source file of the program is named {file}{hint}")]
    UnknownFile { file: String, hint: String },
    #[error("{file} has no code at or after line {line}")]
    NoCode { file: String, line: u32 },
}

impl<'a> Unit<'a> {
    /// The statement rows of a file that gdb keeps: it merges those that differ only in their discriminator.
    fn breakable_rows(&'a self, file: &Path) -> Vec<&'a Row> {
        let lines = self.lines();
        let named: Vec<_> = lines.files().filter(|known| known.is_named(file)).collect();
        if named.is_empty() {
            return Vec::new();
        }
        let mut previous = None;
        let mut discriminated = false;
        let mut kept = Vec::new();
        for row in self.rows() {
            let Some(line) = lines.source_line(row) else { continue };
            let repeats = previous.replace(line) == Some(line);
            discriminated = row.has_discriminator || (repeats && discriminated);
            if row.is_stmt && !(repeats && discriminated) && named.iter().any(|known| std::ptr::eq(*known, line.file)) {
                kept.push(row);
            }
        }
        kept
    }
}

/// The statements of one source file, for placing many breakpoints in it.
pub struct FileStatements<'a> {
    /// The rows are in order of line.
    rows: Vec<(&'a Unit<'a>, &'a Row)>,
}

impl<'a> Program<'a> {
    pub fn statements_of(&'a self, file: &Path) -> FileStatements<'a> {
        let mut rows =
            self.gather(self.units(), |&unit| unit.breakable_rows(file).into_iter().map(move |row| (unit, row)));
        rows.sort_by_key(|(_, row)| row.line);
        FileStatements { rows }
    }

    /// Where gdb's `break FILE:LINE` stops. As there, a line without code stands for the next one that has some.
    pub fn breakpoints(&'a self, file: &Path, line: u32) -> Result<Vec<Point<'a>>, LineError> {
        let statements = self.statements_of(file);
        let points = statements.first_line_from(line).map_or_default(|line| statements.breakpoints(line));
        if !points.is_empty() {
            return Ok(points);
        }
        let files = || self.units().iter().flat_map(|unit| unit.lines().files());
        if files().any(|known| known.is_named(file)) {
            return Err(LineError::NoCode { file: file.display().to_string(), line });
        }
        let names = files().filter_map(|known| known.path.file_name()?.to_str());
        let hint = crate::syntax::did_you_mean(&file.file_name().unwrap_or_default().to_string_lossy(), names);
        Err(LineError::UnknownFile { file: file.display().to_string(), hint })
    }
}

impl<'a> FileStatements<'a> {
    fn rows_from(&self, line: u32) -> &[(&'a Unit<'a>, &'a Row)] {
        &self.rows[self.rows.partition_point(|(_, row)| row.line < line)..]
    }

    /// A unit that has code from the file.
    pub fn unit(&self) -> Option<&'a Unit<'a>> {
        self.rows.first().map(|(unit, _)| *unit)
    }

    pub fn first_line_from(&self, line: u32) -> Option<u32> {
        self.rows_from(line).first().map(|(_, row)| row.line)
    }

    /// The first statement of exactly this line in each block, moved past the prologue.
    pub fn breakpoints(&self, line: u32) -> Vec<Point<'a>> {
        let mut blocks = Vec::new();
        let mut points = Vec::<Point<'a>>::new();
        for (unit, row) in self.rows_from(line).iter().take_while(|(_, row)| row.line == line) {
            let Some(function) = unit.function_at(row.address) else { continue };
            // To gdb, a block that declares nothing is no block.
            let block = function
                .scope_at(row.address)
                .outwards()
                .find(|scope| scope.is_routine() || !scope.variables().is_empty());
            if blocks.contains(&block) {
                continue;
            }
            blocks.push(block);
            let body = function.prologue_end();
            let point = if (function.entry..body).contains(&row.address) {
                function.stops_at(body).first().copied().unwrap_or_else(|| function.point_at(body))
            } else {
                function.stop(row)
            };
            if points.iter().all(|known| known.address != point.address) {
                points.push(point);
            }
        }
        points
    }
}
