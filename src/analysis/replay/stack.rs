//! The frames at the cursor, and reading expressions in them.

use std::cell::Cell;
use std::rc::Rc;

use super::history::{History, OnEntry};
use crate::analysis::explain::value_text;
use crate::arch::Reg;
use crate::eval::format::Style;
use crate::eval::frame::{Code, Frame, Ledger, Position};
use crate::expr::bind::Bound;
use crate::machine::{Machine, RegisterBytes, Snapshot};
use crate::program::stops::Point;

/// Wrong call frame information can lead in circles.
const MAX_DEPTH: usize = 100_000;

/// The process, if it is still there. It stands at the end of the record.
pub type Live<'l> = Option<&'l dyn Machine>;

#[derive(Clone)]
pub struct Level<'a> {
    pub point: Point<'a>,
    code: Code<'a>,
    /// For a caller, those that survive calls.
    registers: Option<Rc<Snapshot>>,
}

/// The program at the cursor.
#[derive(Clone, Copy)]
pub struct Moment<'m, 'a> {
    pub history: &'m History<'a>,
    pub live: Live<'m>,
}

struct InFrame<'f> {
    machine: &'f dyn Machine,
    registers: Option<&'f Snapshot>,
    has_missed: Cell<bool>,
}

impl Machine for InFrame<'_> {
    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        self.registers.map_or_else(|| self.machine.register(reg), |own| own.register(reg))
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let result = self.machine.read(address, buffer);
        self.has_missed.set(self.has_missed.get() || result.is_none());
        result
    }
}

impl<'a> Moment<'_, 'a> {
    pub fn innermost(self, point: Point<'a>) -> Level<'a> {
        Level { point, code: self.history.spot().code, registers: None }
    }

    /// From the innermost, as far as the debug info reaches.
    pub fn levels(self, point: Point<'a>) -> impl Iterator<Item = Level<'a>> {
        std::iter::successors(Some(self.innermost(point)), move |level| self.caller(level)).take(MAX_DEPTH)
    }

    fn caller(self, level: &Level<'a>) -> Option<Level<'a>> {
        if let Some(point) = level.point.frames().nth(1) {
            return Some(Level { point, ..level.clone() });
        }
        let kept: Vec<Reg> =
            (0..16).map(Reg).filter(|reg| reg.is_callee_saved()).chain([Reg::RIP, Reg::FS_BASE]).collect();
        let mut registers = Snapshot::default();
        self.read(level, |frame| frame.unwound().map(|unwound| registers.capture(&unwound, &kept))).ok()?;
        let inside = registers.word(Reg::RIP)?.wrapping_sub(1);
        let module = self.history.spot().modules.at(inside)?;
        let address = module.bias.file(inside);
        let function = module.program.function_at(address)?;
        let code = Code::new(module, function, address);
        Some(Level { point: function.point_at(address), code, registers: Some(registers.into()) })
    }

    pub fn read<T>(self, level: &Level<'a>, read: impl FnOnce(&Frame<'_, 'a>) -> T) -> T {
        self.read_noting_gaps(level, read).0
    }

    /// Also tells whether memory was wanted that the record does not have.
    fn read_noting_gaps<T>(self, level: &Level<'a>, read: impl FnOnce(&Frame<'_, 'a>) -> T) -> (T, bool) {
        let (history, live) = (self.history, self.live.filter(|_| self.history.now == self.history.last));
        let machine = InFrame {
            machine: live.unwrap_or(history),
            registers: level.registers.as_deref(),
            has_missed: Cell::new(false),
        };
        let on_entry = OnEntry(history);
        let frame = Frame {
            machine: &machine,
            modules: &history.spot().modules,
            position: Position::In(&level.code),
            view: level.point.view,
            on_entry: level.registers.is_none().then_some(&on_entry),
            ledger: &Ledger::default(),
        };
        (read(&frame), machine.has_missed.get() && live.is_none())
    }

    pub fn text(self, level: &Level<'a>, bound: &Bound<'a>, style: Style) -> String {
        match self.read_noting_gaps(level, |frame| value_text(frame, bound, style)) {
            (text, true) => text.replace("cannot be read", "is not in the record"),
            (text, false) => text,
        }
    }
}
