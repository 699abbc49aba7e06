//! Reading the program at the cursor: from the process if that stands there, and otherwise from the record.

use std::cell::Cell;

use super::history::{History, OnEntry};
use crate::eval::format::Style;
use crate::eval::frame::{Frame, Ledger, Position};
use crate::eval::stack::{MAX_DEPTH, StackFrame};
use crate::expr::bind::Bound;
use crate::machine::{Machine, RegisterBytes};
use crate::program::lines::View;
use crate::program::stops::Point;
use crate::query::reading::value_text;
use crate::x86::Reg;

/// The process, if it is still there. It stands at the end of the record.
pub type Live<'l> = Option<&'l dyn Machine>;

#[derive(Clone, Copy)]
pub struct Moment<'m, 'a> {
    pub history: &'m History<'a>,
    pub live: Live<'m>,
}

/// Notes whether memory was wanted that the record does not have.
struct Recorded<'r, 'a>(&'r History<'a>, Cell<bool>);

impl Machine for Recorded<'_, '_> {
    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        self.0.register(reg)
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let result = self.0.read(address, buffer);
        self.1.set(self.1.get() || result.is_none());
        result
    }
}

impl<'a> Moment<'_, 'a> {
    pub fn innermost(self, point: Point<'a>) -> StackFrame<'a> {
        StackFrame::innermost(point, self.history.spot().code)
    }

    pub fn levels(self, point: Point<'a>) -> impl Iterator<Item = StackFrame<'a>> {
        let caller = move |level: &StackFrame<'a>| self.at_top(|top| level.caller(top)).0;
        std::iter::successors(Some(self.innermost(point)), caller).take(MAX_DEPTH)
    }

    pub fn read<T>(self, level: &StackFrame<'a>, read: impl FnOnce(&Frame<'_, 'a>) -> T) -> T {
        self.at_top(|top| level.read(top, read)).0
    }

    fn at_top<T>(self, read: impl FnOnce(&Frame<'_, 'a>) -> T) -> (T, bool) {
        let (history, recorded) = (self.history, Recorded(self.history, Cell::new(false)));
        let result = read(&Frame {
            machine: match self.live {
                Some(live) if history.now == history.last => live,
                _ => &recorded,
            },
            modules: &history.spot().modules,
            position: Position::In(&history.spot().code),
            view: View::LAST,
            on_entry: Some(&OnEntry(history)),
            ledger: &Ledger::default(),
        });
        (result, recorded.1.get())
    }

    pub fn text(self, level: &StackFrame<'a>, bound: &Bound<'a>, style: Style) -> String {
        match self.at_top(|top| level.read(top, |frame| value_text(frame, bound, style))) {
            (text, true) => text.replace("cannot be read", "is not in the record"),
            (text, false) => text,
        }
    }
}
