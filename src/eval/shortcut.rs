//! The commonest locations, resolved once for an address so that reading them needs no interpreter.

use super::Failure;
use super::frame::Code;
use crate::machine::Machine;
use crate::program::cfi::CfaRule;
use crate::program::lines::View;
use crate::program::ops::{Expression, OpKind};
use crate::x86::{Bank, Reg};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shortcut {
    /// The value is in the low 64 bits of a register.
    Register(Reg),
    /// The value is in memory, at an offset from a register that the frame base is made from.
    InFrame { base: Reg, offset: i64 },
}

fn only_op<'e, 'a>(expression: &'e Expression<'a>) -> Option<&'e OpKind<'a>> {
    if let [op] = &expression.ops[..] { Some(&op.kind) } else { None }
}

impl Shortcut {
    /// Gives `None` unless the interpreter would find the same place, with no marks, for an object of `size` bytes.
    pub fn of(code: &Code<'_>, view: View, expression: &Expression<'_>, size: u64) -> Option<Self> {
        match *only_op(expression)? {
            OpKind::Register(reg) => {
                let is_readable = matches!(reg.bank(), Some(Bank::General(_) | Bank::Vector(_)));
                if is_readable && size <= 8 { Some(Self::Register(reg)) } else { None }
            }
            ref address => Self::of_address(code, view, address),
        }
    }

    /// The place in the frame whose address an operation pushes, if it does.
    pub(super) fn of_address(code: &Code<'_>, view: View, op: &OpKind<'_>) -> Option<Self> {
        let (base, offset) = match *op {
            OpKind::RegisterValue { reg: Reg::RSP, offset } => (Reg::RSP, offset),
            OpKind::FrameOffset(distance) => {
                match (only_op(code.function.body().frame_base.at(code.address, view)?)?, code.unwind) {
                    (&OpKind::Register(reg), _) => (reg, distance),
                    (&OpKind::RegisterValue { reg, offset }, _) => (reg, offset.wrapping_add(distance)),
                    (OpKind::CallFrameCfa, Some(row)) => match row.cfa {
                        CfaRule::Register { reg, offset } => (reg, offset.wrapping_add(distance)),
                        CfaRule::Expression(_) => return None,
                    },
                    _ => return None,
                }
            }
            _ => return None,
        };
        matches!(base.bank(), Some(Bank::General(_))).then_some(Self::InFrame { base, offset })
    }

    /// Gives `None` for a register.
    #[inline(always)]
    pub fn address(self, machine: &impl Machine) -> Option<u64> {
        let Self::InFrame { base, offset } = self else { return None };
        Some(machine.word(base)?.wrapping_add_signed(offset))
    }

    /// Why [`Shortcut::read`] failed.
    pub fn unreadable(self, machine: &impl Machine) -> Failure {
        Failure::Unreadable(self.address(machine).unwrap_or(0))
    }

    /// The first 1 to 16 bytes. A register may have other bits above them.
    #[inline(always)]
    pub fn read(self, machine: &impl Machine, size: usize) -> Option<u128> {
        match self {
            Self::Register(reg) => machine.word(reg).map(u128::from),
            Self::InFrame { .. } => machine.load(self.address(machine)?, size),
        }
    }
}

/// The registers that a location's value depends on, if it depends on their low 64 bits and on nothing else.
pub fn register_inputs(expression: &Expression<'_>) -> Option<Vec<Reg>> {
    let mut inputs = Vec::new();
    for part in expression.ops.split(|op| matches!(op.kind, OpKind::Piece { .. })) {
        for op in part {
            match &op.kind {
                OpKind::Register(reg) if reg.size() == Some(8) => inputs.push(*reg),
                OpKind::RegisterValue { reg, .. } => inputs.push(*reg),
                OpKind::TypedRegister(reg, ty) if ty.kind.bits() <= 64 => inputs.push(*reg),
                OpKind::Register(_) | OpKind::TypedRegister(..) | OpKind::Deref { .. } | OpKind::Call(_) => {
                    return None;
                }
                OpKind::FrameOffset(_) | OpKind::CallFrameCfa | OpKind::ThreadLocal => return None,
                OpKind::EntryValue(_) | OpKind::ParameterRef(_) | OpKind::VariableValue(_) => return None,
                _ => {}
            }
        }
        // Any other part is an address, and the value is in memory.
        if part.last().is_some_and(|last| !last.kind.gives_value() && !matches!(last.kind, OpKind::Register(_))) {
            return None;
        }
    }
    inputs.sort_by_key(|reg| reg.0);
    inputs.dedup();
    Some(inputs)
}
