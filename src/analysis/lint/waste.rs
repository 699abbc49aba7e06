//! Expressions that are right, and longer or less useful than they need be.

use super::{Entry, Linter};
use crate::finding::Rule;
use crate::program::draft::trailing_no_op;
use crate::program::ops::{Expression, OpKind};

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let ops = &entry.entry.expression.ops;
    let kind = |at: usize| ops.get(at).map(|op| &op.kind);
    if let (Some(OpKind::RegisterValue { reg, offset: 0 }), Some(OpKind::StackValue), 2) = (kind(0), kind(1), ops.len())
        // The address of a frame's first byte is no variable that lives in the stack pointer.
        && *reg != crate::arch::Reg::RSP
    {
        linter.report(entry, Rule::UnwritableValue, None, || {
            format!("is a copy of {reg}, which a debugger could assign to if it were the register itself")
        });
    }
    let is_target = |at: usize| ops.iter().any(|op| matches!(op.kind, OpKind::Branch { target, .. } if target == at));
    let idle = (0..ops.len()).filter_map(|at| {
        let count = trailing_no_op(at.checked_sub(1).and_then(kind).filter(|_| !is_target(at)), &ops[at].kind)?;
        Some(&ops[at + 1 - count..=at])
    });
    let idle = Expression { ops: idle.flatten().cloned().collect() };
    if !idle.ops.is_empty() {
        linter.report(entry, Rule::NoOp, None, || format!("spends {} bytes on what does nothing: {idle}", idle.size()));
    }
}
