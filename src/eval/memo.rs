//! Evaluating a location again only when something that it reads has changed.

use super::frame::Code;
use super::shortcut::Shortcut;
use crate::machine::Machine;
use crate::program::lines::View;
use crate::program::ops::{Expression, Op, OpKind};

const MAX_INPUTS: usize = 4;

/// The registers and stack slots that a location reads, each with its size. Within one call it depends on nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inputs(Vec<(Shortcut, u8)>);

/// What some [`Inputs`] held.
pub type Held = [u64; MAX_INPUTS];

impl Inputs {
    /// Gives `None` if the value is in memory, or depends on anything else, or on too much.
    pub fn of(code: &Code<'_>, view: View, expression: &Expression<'_>) -> Option<Self> {
        let mut inputs = Vec::new();
        for (_, part) in expression.parts() {
            let mut ops = part.iter().peekable();
            while let Some(op) = ops.next() {
                let is_deref =
                    |next: &&Op<'_>| matches!(next.kind, OpKind::Deref { size: 1..=8, has_space: false, .. });
                let input = match (&op.kind, Shortcut::of_address(code, view, &op.kind)) {
                    (_, Some(slot))
                        if let Some(Op { kind: OpKind::Deref { size, .. }, .. }) = ops.next_if(is_deref) =>
                    {
                        (slot, *size)
                    }
                    (OpKind::RegisterValue { reg, .. }, _) => (Shortcut::Register(*reg), 8),
                    (OpKind::Register(reg), _) if reg.size() == Some(8) => (Shortcut::Register(*reg), 8),
                    (OpKind::TypedRegister(reg, ty), _) if ty.kind.bits() <= 64 => (Shortcut::Register(*reg), 8),
                    (OpKind::FrameOffset(_), Some(Shortcut::InFrame { base, .. })) => (Shortcut::Register(base), 8),
                    (kind, _) if reads_machine(kind) => return None,
                    _ => continue,
                };
                if !inputs.contains(&input) {
                    inputs.push(input);
                }
            }
            if part.last().is_some_and(|last| !last.kind.gives_value() && !matches!(last.kind, OpKind::Register(_))) {
                return None;
            }
        }
        if inputs.len() <= MAX_INPUTS { Some(Self(inputs)) } else { None }
    }

    /// Reads them into `held`, and tells whether they are known to hold what they did before.
    #[inline(always)]
    pub fn are_unchanged(&self, machine: &impl Machine, held: &mut Held) -> bool {
        let mut are_same = true;
        for (value, (shortcut, size)) in held.iter_mut().zip(&self.0) {
            let Some(now) = shortcut.read(machine, usize::from(*size)) else { return false };
            are_same &= std::mem::replace(value, now as u64) == now as u64;
        }
        are_same
    }
}

/// Whether an operation reads something that can change within a call.
fn reads_machine(kind: &OpKind<'_>) -> bool {
    use OpKind::*;
    kind.register().is_some()
        || matches!(kind, Deref { .. } | Call(_) | FrameOffset(_) | CallFrameCfa | ThreadLocal | VariableValue(_))
}
