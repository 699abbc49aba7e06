//! A frame: the machine, and the place in the code from which its expressions are read.

use std::cell::Cell;

use super::interpreter::{Interpreter, Listener};
use super::modules::{Module, Modules};
use super::storage::{Place, Storage};
use super::thread_locals::NO_BLOCK_YET;
use super::{Absence, Failure, Marks};
use crate::addr::FileAddr;
use crate::machine::Machine;
use crate::number::Number;
use crate::program::cfi::UnwindRow;
use crate::program::function::Function;
use crate::program::lines::View;
use crate::program::location::Location;
use crate::program::ops::{Expression, Fault};
use crate::x86::Reg;

/// Backward branches and nested evaluations that one expression may make.
const MAX_EFFORT: u32 = 100_000;
const MAX_DEPTH: u32 = 32;

/// An instruction, with what evaluating there needs.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub module: Module<'a>,
    pub function: &'a Function<'a>,
    pub address: FileAddr,
    pub unwind: Option<&'a UnwindRow<'a>>,
}

impl<'a> Code<'a> {
    pub fn new(module: Module<'a>, function: &'a Function<'a>, address: FileAddr) -> Self {
        Self { module, function, address, unwind: module.program.call_frames().row_at(address) }
    }
}

/// What evaluations in a frame, and in the frames derived from it, have used so far.
#[derive(Default)]
pub struct Ledger {
    marks: Cell<Marks>,
    effort: Cell<u32>,
    depth: Cell<u32>,
}

#[derive(Clone, Copy)]
pub enum Position<'f, 'a> {
    In(&'f Code<'a>),
    /// The expression has no program around it. The one address serves as frame base and as CFA.
    Detached {
        frame_base: Option<u64>,
    },
}

#[derive(Clone, Copy)]
pub struct Frame<'f, 'a> {
    pub machine: &'f dyn Machine,
    pub modules: &'f Modules<'a>,
    pub position: Position<'f, 'a>,
    pub view: View,
    /// The registers as they really were when the function was entered.
    pub on_entry: Option<&'f dyn Machine>,
    pub ledger: &'f Ledger,
}

impl<'f, 'a> Frame<'f, 'a> {
    pub fn code(&self) -> Option<&'f Code<'a>> {
        if let Position::In(code) = self.position { Some(code) } else { None }
    }

    pub fn at_view(self, view: View) -> Self {
        Self { view, ..self }
    }

    pub(super) fn mark(&self, marks: Marks) {
        self.ledger.marks.set(self.ledger.marks.get() | marks);
    }

    /// Runs an evaluation, and gives with its result what that rests on.
    #[inline]
    pub fn marking<T>(&self, evaluate: impl FnOnce() -> T) -> (T, Marks) {
        let before = self.ledger.marks.take();
        (evaluate(), self.ledger.marks.replace(before))
    }

    pub(super) fn spend(&self) -> Result<(), Failure> {
        self.ledger.effort.set(self.ledger.effort.get() + 1);
        let is_within = self.ledger.effort.get() <= MAX_EFFORT && self.ledger.depth.get() <= MAX_DEPTH;
        if is_within { Ok(()) } else { Err(Failure::Unsupported("an expression that loops or recurses without end")) }
    }

    /// Runs one level of evaluation within the limits.
    #[inline]
    pub(super) fn deeper<T>(&self, evaluate: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        let depth = self.ledger.depth.replace(self.ledger.depth.get() + 1);
        if depth == 0 {
            self.ledger.effort.set(0);
        }
        let result = self.spend().and_then(|()| evaluate());
        self.ledger.depth.set(depth);
        result
    }

    /// The entry of a location that is in force here.
    pub fn select(&self, location: &'a Location<'a>) -> Result<&'a Expression<'a>, Absence> {
        let address = self.code().map_or(FileAddr(0), |code| code.address);
        location.at(address, self.view).ok_or(if location.is_list { Absence::Gap } else { Absence::NoLocation })
    }

    pub fn locate(&self, expression: &'a Expression<'a>) -> Result<Storage<'a>, Failure> {
        self.locate_with(expression, &mut ())
    }

    pub fn locate_with(
        &self,
        expression: &'a Expression<'a>,
        listener: &mut impl Listener<'a>,
    ) -> Result<Storage<'a>, Failure> {
        self.deeper(|| Interpreter::new(self, listener).describe(expression))
    }

    /// Evaluates an expression that gives a value, not a location, with `first` on the stack.
    pub fn compute(&self, expression: &'a Expression<'a>, first: Option<u64>) -> Result<Number, Failure> {
        self.deeper(|| Interpreter::new(self, &mut ()).compute(expression, first))
    }

    pub(super) fn word(&self, reg: Reg) -> Result<u64, Failure> {
        Ok(self.machine.word(reg).ok_or(Absence::Register(reg))?)
    }

    pub(super) fn relocate(&self, address: FileAddr) -> Result<u64, Absence> {
        match self.code() {
            Some(code) if code.module.program.elf.is_tombstone(address) => Err(Absence::Discarded),
            Some(code) => Ok(code.module.bias.live(address)),
            None => Ok(address.0),
        }
    }

    pub fn frame_base(&self) -> Result<u64, Failure> {
        let location = match self.position {
            Position::In(code) => &code.function.body().frame_base,
            Position::Detached { .. } => return self.cfa(),
        };
        let expression = self.select(location).map_err(|absence| match absence {
            Absence::NoLocation => Failure::from(Fault::NoFrameBase),
            other => other.into(),
        })?;
        match self.locate(expression)? {
            Storage::Whole(Place::Register(reg)) => self.word(reg),
            Storage::Whole(Place::Memory(address)) => Ok(address),
            Storage::Whole(Place::Value(value)) => Ok(value.bits() as u64),
            Storage::Whole(Place::Missing(failure)) => Err(failure),
            _ => Err(Fault::NoFrameBase.into()),
        }
    }

    pub(super) fn thread_local(&self, offset: u64) -> Result<u64, Failure> {
        if self.code().and_then(|code| code.module.program.elf.tls_size()).is_some_and(|size| offset > size) {
            return Err(Fault::OutsideThreadStorage.into());
        }
        let code = self.code().ok_or(NO_BLOCK_YET)?;
        Ok(code.module.tls_block(self.machine, self.modules)?.wrapping_add(offset))
    }
}
