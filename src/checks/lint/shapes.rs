//! Salvaged expressions that have the shape of a known fault: untyped values compare and divide as signed 64-bit
//! numbers, whatever the source's types were.

use super::paths::{self, Known};
use super::{Entry, Linter};
use crate::number::{Arithmetic, Comparison, Kind, Number};
use crate::program::lines::View;
use crate::program::ops::{Op, OpKind};
use crate::program::types::Shape;
use crate::report::{Level, Rule};
use crate::x86::Reg;

pub const MISSING_SIGN_EXTENSION: Rule = Rule {
    name: "missing-sign-extension",
    level: Level::Warning,
    summary: "A narrow signed operand is used without its sign",
    explanation: "\
        A signed variable of fewer than 64 bits goes from its register into a comparison, a division, a remainder, \
        `DW_OP_abs` or `DW_OP_shra` with no sign extension. The result is wrong whenever the variable is negative. \
        It is a warning, since the compiler may know that it never is.",
};

pub const WRONG_SIGNEDNESS: Rule = Rule {
    name: "wrong-signedness",
    level: Level::Warning,
    summary: "An untyped operation takes a 64-bit operand with the wrong sign",
    explanation: "\
        An unsigned 64-bit variable goes into an untyped comparison or division, which DWARF defines as signed; or a \
        signed one goes into `DW_OP_mod`, which is unsigned. The result is wrong whenever the top bit is set. It is \
        a warning, since that may never happen.",
};

pub const WIDE_CONSTANT: Rule = Rule {
    name: "wide-constant",
    level: Level::Warning,
    summary: "A zero-extended value is compared with a sign-extended constant",
    explanation: "\
        A value that was cut to 8, 16 or 32 bits is compared with a negative 64-bit constant, so the result never \
        varies. The constant should have been cut too. It is a warning, since the true result may be the same at \
        every stop.",
};

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let expression = &entry.entry.expression;
    if expression.ops.len() <= 2 {
        return;
    }
    let mut first_fault = None;
    let mut visit = |op, values: &[Number], known: &[Known]| {
        if first_fault.is_none() && values.iter().all(|value| value.kind() == Kind::Generic) {
            first_fault = wide_constant(op, values, known).or_else(|| wrong_sign(entry, op, values, known));
        }
    };
    paths::walk(&linter.trial.frame(), expression, &mut visit, |_, _| {});
    if let Some((rule, what)) = first_fault {
        linter.report(entry, rule, None, || what);
    }
}

fn wide_constant(op: &Op<'_>, values: &[Number], known: &[Known]) -> Option<(Rule, String)> {
    let (OpKind::Compare(_), [_, constant], [Known { cut_to: Some(bits), .. }, Known { is_constant: true, .. }]) =
        (&op.kind, values, known)
    else {
        return None;
    };
    let (constant, name) = (constant.as_signed(), op.opcode);
    (constant < 0).then(|| {
        (
            WIDE_CONSTANT,
            format!("compares a zero-extended {bits}-bit value with {constant}, so {name} always gives the same"),
        )
    })
}

fn wrong_sign<'a>(entry: &Entry<'_, 'a>, op: &Op<'a>, values: &[Number], known: &[Known]) -> Option<(Rule, String)> {
    // The operands whose signs matter, and the 64-bit kind that the operation would misread.
    let (operands, misread) = match op.kind {
        OpKind::Compare(Comparison::Eq | Comparison::Ne) => return None,
        OpKind::Compare(_) | OpKind::Arithmetic(Arithmetic::Div) => (known, Some(Kind::U64)),
        OpKind::Arithmetic(Arithmetic::Rem) => (known, Some(Kind::I64)),
        OpKind::Arithmetic(Arithmetic::Sar) if !masks_sign_away(entry, op, values, known) => (&known[..1], None),
        OpKind::Abs => (known, None),
        _ => return None,
    };
    let name = op.opcode;
    for operand in operands {
        let Some((variable, kind)) = operand.register.and_then(|reg| held_in(entry, reg)) else { continue };
        // Writing 32 bits of a register clears the rest.
        if kind.is_signed() && kind.bits() < 64 && operand.cut_to.is_none_or(|bits| bits >= kind.bits()) {
            return Some((
                MISSING_SIGN_EXTENSION,
                format!("gives {name} the signed `{variable}` without extending its sign"),
            ));
        }
        if Some(kind) == misread && operand.cut_to.is_none() {
            let (is, taken_as) = if kind.is_signed() { ("signed", "unsigned") } else { ("unsigned 64-bit", "signed") };
            return Some((
                WRONG_SIGNEDNESS,
                format!("gives the {is} `{variable}` to {name}, which takes it as {taken_as}"),
            ));
        }
    }
    None
}

/// Whether a mask after a shift cuts away all that the sign would have filled.
fn masks_sign_away<'a>(entry: &Entry<'_, 'a>, shift: &Op<'a>, values: &[Number], known: &[Known]) -> bool {
    let ops = &entry.entry.expression.ops;
    let after = ops.element_offset(shift).map_or(&[][..], |index| &ops[index + 1..]);
    let [Op { kind: OpKind::Constant(mask), .. }, Op { kind: OpKind::Arithmetic(Arithmetic::And), .. }, ..] = after
    else {
        return false;
    };
    let highest_bit_kept = values[1].bits() + u128::from(u64::BITS - mask.leading_zeros());
    known[0]
        .register
        .and_then(|reg| held_in(entry, reg))
        .is_some_and(|(_, kind)| highest_bit_kept <= kind.bits().into())
}

/// The name and kind of the variable that is in a register where an entry starts. Addresses are never negative.
fn held_in<'a>(entry: &Entry<'_, 'a>, reg: Reg) -> Option<(&'a str, Kind)> {
    let address = entry.ranges().next()?.start;
    let (_, scope) = entry.home?;
    let mut variables = scope.outwards().flat_map(|scope| scope.variables());
    let held =
        variables.find(|it| it.location().at(address, View::LAST).and_then(|found| found.register()) == Some(reg))?;
    if let Shape::Pointer { .. } = held.ty().shape() { None } else { Some((&held.name, held.ty().scalar?)) }
}
