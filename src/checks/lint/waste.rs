//! Expressions that are right, and longer or less useful than they need be.

use super::{Entry, Linter};
use crate::program::draft::trailing_no_op;
use crate::program::ops::{Expression, Op, OpKind};
use crate::report::{Level, Rule};
use crate::x86::Reg;

pub const UNWRITABLE_VALUE: Rule = Rule {
    name: "unwritable-value",
    level: Level::Note,
    summary: "A computed value could have been a location that can be assigned to",
    explanation: "\
        `DW_OP_bregN 0, DW_OP_stack_value` reads the same as `DW_OP_regN`, is two bytes longer, and keeps a debugger \
        from assigning to the variable. That can be intended, where the register belongs to another variable.",
};

pub const NO_OP: Rule = Rule {
    name: "no-op",
    level: Level::Note,
    summary: "Part of an expression does nothing",
    explanation: "\
        Part of an expression does nothing, such as adding 0 or converting to one type twice. The finding gives the \
        cost in bytes.",
};

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let ops = &entry.entry.expression.ops;
    if let [Op { kind: OpKind::RegisterValue { reg, offset: 0 }, .. }, Op { kind: OpKind::StackValue, .. }] = &ops[..]
        // The address of a frame's first byte is no variable that lives in the stack pointer.
        && *reg != Reg::RSP
    {
        linter.report(entry, UNWRITABLE_VALUE, None, || {
            format!("is a copy of {reg}, which a debugger could assign to if it were the register itself")
        });
    }
    let is_target = |at: usize| ops.iter().any(|op| matches!(op.kind, OpKind::Branch { target, .. } if target == at));
    let mut idle = Vec::new();
    for (at, op) in ops.iter().enumerate() {
        let previous = if at == 0 || is_target(at) { None } else { Some(&ops[at - 1].kind) };
        if let Some(count) = trailing_no_op(previous, &op.kind) {
            idle.extend_from_slice(&ops[at + 1 - count..=at]);
        }
    }
    let idle = Expression { ops: idle };
    if !idle.ops.is_empty() {
        linter.report(entry, NO_OP, None, || format!("spends {} bytes on what does nothing: {idle}", idle.size()));
    }
}
