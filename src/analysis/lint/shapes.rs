//! Salvaged expressions that have the shape of a known fault: untyped values compare and divide as signed 64-bit
//! numbers, whatever the source's types were.

use super::paths::{self, Known};
use super::{Entry, Linter};
use crate::arch::Reg;
use crate::finding::Rule;
use crate::number::{Arithmetic, Comparison, Kind, Number};
use crate::program::lines::View;
use crate::program::ops::{Op, OpKind};
use crate::program::types::Shape;

/// The name and kind of the variable that is in a register where an entry starts. Addresses are never negative.
fn held_in<'a>(entry: &Entry<'_, 'a>, reg: Reg) -> Option<(String, Kind)> {
    let (address, (_, scope)) = (entry.ranges().next()?.start, entry.home?);
    let mut variables = scope.outwards().flat_map(|scope| scope.variables());
    let held =
        variables.find(|it| it.location().at(address, View::LAST).and_then(|found| found.register()) == Some(reg))?;
    held.ty()
        .scalar
        .filter(|_| !matches!(held.ty().shape(), Shape::Pointer { .. }))
        .map(|kind| (held.name.to_string(), kind))
}

fn fault<'a>(entry: &Entry<'_, 'a>, op: &Op<'a>, values: &[Number], known: &[Known]) -> Option<(Rule, String)> {
    values.iter().all(|value| value.kind() == Kind::Generic).then_some(())?;
    let is_ordering = matches!(op.kind, OpKind::Compare(it) if ![Comparison::Eq, Comparison::Ne].contains(&it));
    let is = |operation| matches!(op.kind, OpKind::Arithmetic(own) if own == operation);
    let name = op.opcode.static_string().unwrap_or_default();
    if let (OpKind::Compare(_), [_, constant], [Known { cut_to: Some(bits), .. }, Known { is_constant: true, .. }]) =
        (&op.kind, values, known)
        && constant.as_signed() < 0
    {
        let constant = constant.as_signed();
        return Some((
            Rule::WideConstant,
            format!("compares a zero-extended {bits}-bit value with {constant}, so {name} always gives the same"),
        ));
    }
    // A mask after a shift can cut away all that the sign would have filled.
    let after = &entry.entry.expression.ops[entry.entry.expression.ops.element_offset(op)? + 1..];
    if let (
        true,
        [_, count],
        [Op { kind: OpKind::Constant(mask), .. }, Op { kind: OpKind::Arithmetic(Arithmetic::And), .. }, ..],
    ) = (is(Arithmetic::Sar), values, after)
        && count.bits() + u128::from(u64::BITS - mask.leading_zeros())
            <= held_in(entry, known[0].register?)?.1.bits().into()
    {
        return None;
    }
    let operands = if is(Arithmetic::Sar) { &known[..1] } else { known };
    let is_signed = is_ordering
        || is(Arithmetic::Div)
        || is(Arithmetic::Rem)
        || is(Arithmetic::Sar)
        || matches!(op.kind, OpKind::Abs);
    operands.iter().filter(|_| is_signed).find_map(|operand| {
        match (held_in(entry, operand.register?)?, operand.cut_to) {
            // Writing 32 bits of a register clears the rest.
            ((variable, kind), cut)
                if kind.is_signed() && kind.bits() < 64 && cut.is_none_or(|bits| bits >= kind.bits()) =>
            {
                Some((
                    Rule::MissingSignExtension,
                    format!("gives {name} the signed `{variable}` without extending its sign"),
                ))
            }
            ((variable, Kind::U64), None) if is_ordering || is(Arithmetic::Div) => Some((
                Rule::WrongSignedness,
                format!("gives the unsigned 64-bit `{variable}` to {name}, which takes it as signed"),
            )),
            ((variable, Kind::I64), None) if is(Arithmetic::Rem) => Some((
                Rule::WrongSignedness,
                format!("gives the signed `{variable}` to {name}, which takes it as unsigned"),
            )),
            _ => None,
        }
    })
}

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let expression = &entry.entry.expression;
    let mut faults = Vec::new();
    if expression.ops.len() > 2 {
        paths::walk(
            &linter.trial.frame(),
            expression,
            &mut |op, values, known| faults.extend(fault(entry, op, values, known).filter(|_| faults.is_empty())),
            |_, _| {},
        );
    }
    faults.into_iter().for_each(|(rule, what)| linter.report(entry, rule, None, || what));
}
