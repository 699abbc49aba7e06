//! An expression in infix form: `rdi < rsi` for a value, `[rsp + 8]` for memory, `rbx` for a register.

use crate::number::{Arithmetic, Kind};
use crate::program::ops::{Expression, Op, OpKind};

/// Repeated `dup` doubles the text, and branches multiply the paths; past these the operations are shown as they are.
const MAX_LENGTH: usize = 600;
const MAX_OPERATIONS: usize = 400;

#[derive(Clone, PartialEq)]
struct Term {
    text: String,
    /// Whether it needs no parentheses as an operand.
    is_tight: bool,
    is_comparison: bool,
}

fn tight(text: impl ToString) -> Term {
    Term { text: text.to_string(), is_tight: true, is_comparison: false }
}

fn loose(text: String) -> Term {
    Term { text, is_tight: false, is_comparison: false }
}

impl std::fmt::Display for Term {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_tight { f.write_str(&self.text) } else { write!(f, "({})", self.text) }
    }
}

fn constant(value: u64) -> Term {
    if (value as i64).unsigned_abs() <= 0xffff { tight(value as i64) } else { tight(format!("{value:#x}")) }
}

fn offset_from(base: impl ToString, offset: i64) -> Term {
    match offset {
        0 => tight(base),
        _ => loose(format!("{} {} {}", base.to_string(), if offset < 0 { '-' } else { '+' }, offset.unsigned_abs())),
    }
}

pub fn readable(expression: &Expression<'_>) -> String {
    let ops = &expression.ops[..];
    let mut parts = Vec::new();
    let mut start = 0;
    let mut budget = MAX_OPERATIONS;
    while start < ops.len() {
        let end = start + ops[start..].iter().take_while(|op| !matches!(op.kind, OpKind::Piece { .. })).count();
        let Some(term) = follow(&ops[..end], start, Vec::new(), true, &mut budget) else {
            return expression.to_string();
        };
        parts.push(match ops.get(end).map(|op| &op.kind) {
            Some(OpKind::Piece { bits, offset: 0 }) if bits % 8 == 0 => format!("{term}:{}", bits / 8),
            Some(OpKind::Piece { bits, offset }) => format!("{term}:bits {offset}..{}", offset.saturating_add(*bits)),
            _ => term.text,
        });
        start = end + 1;
    }
    match &parts[..] {
        [] => "none".into(),
        [only] if start > ops.len() => only.clone(),
        _ => format!("{{{}}}", parts.join(", ")),
    }
}

/// Runs the operations from `next` on a stack of terms. At the end the top is an address if `is_location`.
fn follow(
    ops: &[Op<'_>],
    mut next: usize,
    mut stack: Vec<Term>,
    is_location: bool,
    budget: &mut usize,
) -> Option<Term> {
    while let Some(op) = ops.get(next) {
        *budget = budget.checked_sub(1)?;
        next += 1;
        let is_last = ops[next..].iter().all(|op| matches!(op.kind, OpKind::Uninitialized));
        let size = stack.len();
        match &op.kind {
            OpKind::StackValue => return if is_last { stack.pop() } else { None },
            OpKind::Register(reg) => return is_last.then(|| tight(reg)),
            OpKind::ConstValue { integer: Some(value), .. } => return Some(tight(value)),
            OpKind::ImplicitValue(bytes) | OpKind::ConstValue { bytes, .. } => {
                return Some(tight(format!("bytes({})", hex::encode(&bytes[..bytes.len().min(32)]))));
            }
            OpKind::ImplicitPointer { target, offset } => {
                let name = target.variable().map(|variable| &*variable.name).filter(|name| !name.is_empty());
                return Some(offset_from(format!("&{}", name.unwrap_or("<value>")), *offset));
            }
            OpKind::Branch { target, conditional: false, .. } => next = *target,
            OpKind::Branch { target, .. } => {
                let condition = stack.pop()?;
                let taken = follow(ops, *target, stack.clone(), is_location, budget)?;
                return Some(loose(format!(
                    "{condition} ? {taken} : {}",
                    follow(ops, next, stack, is_location, budget)?
                )));
            }
            OpKind::Drop => drop(stack.pop()?),
            OpKind::Swap => stack[size.checked_sub(2)?..].rotate_right(1),
            OpKind::Rot => stack[size.checked_sub(3)?..].rotate_right(1),
            OpKind::Nop | OpKind::Uninitialized => {}
            kind => {
                let term = push(kind, &mut stack, budget).filter(|term| term.text.len() <= MAX_LENGTH)?;
                stack.push(term);
            }
        }
    }
    Some(match stack.pop() {
        Some(top) if is_location => tight(format!("[{}]", top.text)),
        top => top.unwrap_or(tight("_")),
    })
}

fn push(kind: &OpKind<'_>, stack: &mut Vec<Term>, budget: &mut usize) -> Option<Term> {
    let call = |name: &dyn std::fmt::Display, argument: Term| tight(format!("{name}({})", argument.text));
    Some(match kind {
        OpKind::Constant(value) => constant(*value),
        OpKind::TypedConstant(value, _) => tight(value),
        OpKind::Address(address) => tight(address),
        OpKind::RegisterValue { reg, offset } => offset_from(reg, *offset),
        OpKind::TypedRegister(reg, ty) => tight(format!("{reg}.{}", ty.kind)),
        OpKind::FrameOffset(offset) => offset_from("frame", *offset),
        OpKind::Argument(number) => tight(format!("arg{number}")),
        OpKind::CallFrameCfa => tight("cfa"),
        OpKind::ThreadLocal => call(&"tls", stack.pop()?),
        OpKind::Deref { size, ty, has_space: false } => match (ty, size) {
            (Some(ty), _) => tight(format!("{}[{}]", ty.kind, stack.pop()?.text)),
            (None, size) => tight(format!("u{}[{}]", 8 * u32::from(*size), stack.pop()?.text)),
        },
        OpKind::Pick(index) => stack.iter().nth_back((*index).into())?.clone(),
        OpKind::Abs => call(&"abs", stack.pop()?),
        OpKind::Neg => tight(format!("-{}", stack.pop()?)),
        OpKind::Not => tight(format!("~{}", stack.pop()?)),
        OpKind::PlusConstant(value) => loose(format!("{} + {}", stack.pop()?, constant(*value))),
        OpKind::Arithmetic(operation) => match (stack.pop()?, stack.pop()?) {
            (mask, value) if *operation == Arithmetic::And && mask == constant(0xffff_ffff) => call(&"low32", value),
            (right, left) => loose(format!("{left} {} {right}", operation.symbol())),
        },
        OpKind::Compare(comparison) => {
            let (right, left) = (stack.pop()?, stack.pop()?);
            Term { is_comparison: true, ..loose(format!("{left} {} {right}", comparison.symbol())) }
        }
        OpKind::Convert(ty) if ty.kind == Kind::Generic => stack.pop()?,
        // LLVM wraps every comparison in conversions that cannot change a 0 or a 1.
        OpKind::Convert(ty) if !ty.kind.is_float() && stack.last()?.is_comparison => stack.pop()?,
        OpKind::Convert(ty) => call(&ty.kind, stack.pop()?),
        OpKind::Reinterpret(ty) => call(&format_args!("bits_as_{}", ty.kind), stack.pop()?),
        OpKind::EntryValue(inner) => call(&"entry", follow(&inner.ops, 0, Vec::new(), false, budget)?),
        OpKind::ParameterRef(die) => call(&"passed", tight(&die.variable()?.name)),
        OpKind::VariableValue(die) => call(&"value", tight(&die.variable()?.name)),
        _ => return None,
    })
}
