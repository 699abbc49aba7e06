//! Unwinding one frame through the call frame information.

use super::frame::{Frame, Position};
use super::{Absence, Failure};
use crate::machine::{Machine, RegisterBytes, register_bytes};
use crate::program::cfi::{CfaRule, RegisterRule, UnwindRow};
use crate::x86::Reg;

impl<'a> Frame<'_, 'a> {
    fn unwind_row(&self) -> Result<&'a UnwindRow<'a>, Failure> {
        self.code().and_then(|code| code.unwind).ok_or(Failure::Unsupported("a frame without call frame information"))
    }

    /// The canonical frame address: the stack pointer as it was before the call.
    #[inline]
    pub fn cfa(&self) -> Result<u64, Failure> {
        if let Position::Detached { frame_base } = self.position {
            return frame_base.ok_or(Failure::NotGiven(super::Detail::FrameBase));
        }
        self.cfa_by(self.unwind_row()?)
    }

    #[inline]
    fn cfa_by(&self, row: &'a UnwindRow<'a>) -> Result<u64, Failure> {
        match &row.cfa {
            CfaRule::Register { reg, offset } => Ok(self.word(*reg)?.wrapping_add_signed(*offset)),
            CfaRule::Expression(expression) => Ok(self.compute(expression, None)?.bits() as u64),
        }
    }

    /// The machine as the caller will find it on return.
    pub fn unwound(&self) -> Result<Unwound<'_, 'a>, Failure> {
        self.unwound_by(self.unwind_row()?)
    }

    /// The same, for code that has no debug info but this row.
    pub(super) fn unwound_by(&self, row: &'a UnwindRow<'a>) -> Result<Unwound<'_, 'a>, Failure> {
        Ok(Unwound { callee: *self, row, cfa: self.cfa_by(row)? })
    }
}

/// A caller's machine. As in a debugger, a register with no rule is taken to be unchanged: a call site may rely on
/// any that its compiler knows the callee to keep, and is wrong if it relies on another.
pub struct Unwound<'f, 'a> {
    callee: Frame<'f, 'a>,
    row: &'a UnwindRow<'a>,
    cfa: u64,
}

impl Unwound<'_, '_> {
    pub fn return_address(&self) -> Result<u64, Failure> {
        Ok(self.word(Reg::RIP).ok_or(Absence::Register(Reg::RIP))?)
    }
}

impl Machine for Unwound<'_, '_> {
    fn word(&self, reg: Reg) -> Option<u64> {
        let load = |address| self.load(address, 8).map(|value| value as u64);
        let compute =
            |expression| self.callee.compute(expression, Some(self.cfa)).ok().map(|value| value.bits() as u64);
        match self.row.rule_for(reg) {
            None if reg == Reg::RSP => Some(self.cfa),
            None => self.callee.machine.word(reg),
            Some(RegisterRule::Undefined) => None,
            Some(RegisterRule::At(offset)) => load(self.cfa.wrapping_add_signed(*offset)),
            Some(RegisterRule::Is(offset)) => Some(self.cfa.wrapping_add_signed(*offset)),
            Some(RegisterRule::In(other)) => self.callee.machine.word(*other),
            Some(RegisterRule::AtExpression(expression)) => load(compute(expression)?),
            Some(RegisterRule::IsExpression(expression)) => compute(expression),
        }
    }

    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        if reg.size() == Some(8) {
            self.word(reg).map(|value| register_bytes(&value.to_le_bytes()))
        } else {
            self.callee.machine.register(reg)
        }
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.callee.machine.read(address, buffer)
    }
}
