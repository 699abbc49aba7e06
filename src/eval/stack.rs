//! The frames of a thread, inlined ones included, through code that has only call frame information.

use std::rc::Rc;

use super::frame::{Code, Frame, Position};
use super::modules::Module;
use super::object::Object;
use super::storage::Place;
use super::{Absence, Failure};
use crate::addr::FileAddr;
use crate::machine::{Machine, RegisterBytes, Snapshot};
use crate::program::Program;
use crate::program::function::Function;
use crate::program::location::Location;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::x86::Reg;

/// Wrong call frame information can lead in circles.
pub const MAX_DEPTH: usize = 100_000;

/// One frame of a backtrace, which may be that of an inlined call.
#[derive(Clone)]
pub struct StackFrame<'a> {
    pub point: Point<'a>,
    code: Code<'a>,
    /// A caller's frame keeps the registers that survive calls.
    registers: Option<Rc<Snapshot>>,
    /// The frames between its callee and itself, the innermost first.
    pub through: Vec<LibraryFrame<'a>>,
}

/// A frame of code that is not in scope, or has no debug info.
#[derive(Clone, Copy)]
pub struct LibraryFrame<'a> {
    pub program: &'a Program<'a>,
    /// This is inside its call.
    pub address: FileAddr,
}

struct InCaller<'f>(&'f Snapshot, &'f dyn Machine);

impl Machine for InCaller<'_> {
    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        self.0.register(reg)
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.1.read(address, buffer)
    }
}

impl<'a> Frame<'_, 'a> {
    /// A variable in the call of `parent` whose frame base a nested function's static link gives.
    pub fn in_enclosing(
        &self,
        parent: &'a Function<'a>,
        link: &'a Location<'a>,
        variable: &'a Variable<'a>,
    ) -> Result<Object<'a>, Failure> {
        let code = self.code().ok_or(Absence::OutOfScope)?;
        let base = self.compute(self.select(link)?, None)?.bits() as u64;
        let mut levels = StackFrame::innermost(code.function.point_at(code.address), *code).outwards(self);
        let is_parent_call = |level: &StackFrame<'a>| {
            std::ptr::eq(level.code.function, parent) && level.read(self, |frame| frame.frame_base()) == Ok(base)
        };
        let level =
            levels.find(is_parent_call).ok_or(Failure::Unsupported("a variable of a frame that it cannot find"))?;
        let object = level.read(self, |frame| Object::of_variable(frame, variable, variable.location()))?;
        // The object will be read with our registers, which are not that frame's.
        let is_in_registers = object.places().any(|place| matches!(place, Place::Register(_)));
        if is_in_registers { Err(Failure::Unsupported("a register of an enclosing function")) } else { Ok(object) }
    }
}

impl<'a> StackFrame<'a> {
    pub fn innermost(point: Point<'a>, code: Code<'a>) -> Self {
        Self { point, code, registers: None, through: Vec::new() }
    }

    /// `top` is the thread's innermost frame.
    pub fn read<T>(&self, top: &Frame<'_, 'a>, read: impl FnOnce(&Frame<'_, 'a>) -> T) -> T {
        let frame = Frame { position: Position::In(&self.code), view: self.point.view, ..*top };
        match &self.registers {
            Some(registers) => read(&Frame { machine: &InCaller(registers, top.machine), on_entry: None, ..frame }),
            None => read(&frame),
        }
    }

    /// This frame, then each of its callers.
    pub fn outwards(self, top: &Frame<'_, 'a>) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), move |level| level.caller(top)).take(MAX_DEPTH)
    }

    pub fn caller(&self, top: &Frame<'_, 'a>) -> Option<Self> {
        if let Some(point) = self.point.frames().nth(1) {
            return Some(Self { point, code: self.code, registers: self.registers.clone(), through: Vec::new() });
        }
        let kept: Vec<Reg> =
            (0..16).map(Reg).filter(|reg| reg.is_callee_saved()).chain([Reg::RIP, Reg::FS_BASE]).collect();
        let mut registers = Snapshot::default();
        self.read(top, |frame| frame.unwound().map(|unwound| registers.capture(&unwound, &kept))).ok()?;
        let mut through = Vec::new();
        while through.len() < MAX_DEPTH {
            let inside = registers.word(Reg::RIP)?.wrapping_sub(1);
            if let Some(module) = top.modules.at(inside)
                && let Some(function) = module.program.function_at(module.bias.file(inside))
            {
                let code = Code::new(module, function, module.bias.file(inside));
                return Some(Self {
                    point: function.point_at(code.address),
                    code,
                    registers: Some(registers.into()),
                    through,
                });
            }
            // As in gdb, what has called `main` is of no interest.
            if self.code.function.name() == "main" {
                break;
            }
            let Module { program, bias, .. } = top.modules.any_at(inside)?;
            through.push(LibraryFrame { program, address: bias.file(inside) });
            let callee = std::mem::take(&mut registers);
            let frame = Frame {
                machine: &InCaller(&callee, top.machine),
                position: Position::Detached { frame_base: None },
                ..*top
            };
            registers.capture(&frame.unwound_by(program.call_frames().row_at(bias.file(inside))?).ok()?, &kept);
        }
        None
    }
}
