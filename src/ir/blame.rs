//! Whose fault a wrong value is, told by working out the record that the pass has left from its operands' true values.

use super::rewrite::Logged;
use crate::number::{Arithmetic, Comparison, Kind, Number};
use crate::report::Blame;

#[derive(Clone, Copy)]
enum Reading {
    /// Each value has the width of the first operand, and this sign.
    AsInIr {
        is_signed: bool,
    },
    AsInDwarf,
}

fn binary(operator: &str, left: Number, right: Number, reading: Reading) -> Option<Number> {
    use {Arithmetic::*, Comparison::*};
    let left = match (reading, left.kind()) {
        (Reading::AsInIr { is_signed }, Kind::Int { bits, .. }) => left.convert(Kind::Int { bits, signed: is_signed }),
        _ => left,
    };
    let right = right.convert(left.kind());
    let arithmetic =
        [("plus", Add), ("minus", Sub), ("mul", Mul), ("div", Div), ("mod", Rem), ("and", And), ("or", Or)];
    let mut arithmetic = arithmetic.into_iter().chain([("xor", Xor), ("shl", Shl), ("shr", Shr), ("shra", Sar)]);
    if let Some((_, operation)) = arithmetic.find(|(name, _)| *name == operator) {
        return left.apply(operation, right).ok();
    }
    let (_, comparison) = [("eq", Eq), ("ne", Ne), ("lt", Lt), ("le", Le), ("gt", Gt), ("ge", Ge)]
        .into_iter()
        .find(|(name, _)| *name == operator)?;
    let kind = if matches!(reading, Reading::AsInDwarf) { Kind::Generic } else { left.kind() };
    Some(Number::new(kind, left.compare(comparison, right).into()))
}

/// Gives `None` for an operation that is not known here.
fn evaluate(record: &Logged, operands: &[u64], reading: Reading) -> Option<u64> {
    let operand = |index: usize| match reading {
        Reading::AsInIr { is_signed } => Some(Number::new(
            Kind::Int { bits: *record.widths.get(index)? as u8, signed: is_signed },
            (*operands.get(index)?).into(),
        )),
        Reading::AsInDwarf => Some(Number::generic(*operands.get(index)?)),
    };
    let mut stack = if record.expression.contains("DW_OP_LLVM_arg") { Vec::new() } else { vec![operand(0)?] };
    let mut words = record.expression.split(", ").filter(|word| !word.is_empty());
    while let Some(operator) = words.next().map(|word| word.trim_start_matches("DW_OP_")) {
        let mut number = || words.next()?.parse::<i128>().ok();
        let result = match operator {
            "stack_value" => continue,
            "LLVM_arg" => operand(number()? as usize)?,
            "constu" | "consts" => Number::generic(number()? as u64),
            "lit0" => Number::generic(0),
            "plus_uconst" => binary("plus", stack.pop()?, Number::generic(number()? as u64), reading)?,
            "not" => stack.pop()?.complement().ok()?,
            "neg" => stack.pop()?.negated(),
            "LLVM_convert" => {
                let bits = u8::try_from(number()?).ok().filter(|bits| (1..=128).contains(bits))?;
                let bits = if matches!(reading, Reading::AsInDwarf) { bits.next_multiple_of(8) } else { bits };
                stack.pop()?.convert(Kind::Int { bits, signed: words.next()? == "DW_ATE_signed" })
            }
            _ => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                let (left, right) =
                    if left.kind() == Kind::Generic { (left.convert(right.kind()), right) } else { (left, right) };
                binary(operator, left, right, reading)?
            }
        };
        stack.push(result);
    }
    Some(stack.pop()?.extended() as u64)
}

/// `runs` has each time that a record of the variable was reached in the call, with its operands. Gives `None` if that
/// cannot be told.
pub fn blame<'r>(runs: impl Iterator<Item = (&'r Logged, &'r [u64])>, is_right: impl Fn(u64) -> bool) -> Option<Blame> {
    let mut blames = Vec::new();
    for (record, operands) in runs {
        let reads_right = |reading| evaluate(record, operands, reading).map(&is_right);
        blames.push(if reads_right(Reading::AsInDwarf)? {
            Blame::BackEnd
        } else if reads_right(Reading::AsInIr { is_signed: true })?
            || reads_right(Reading::AsInIr { is_signed: false })?
        {
            Blame::Encoding
        } else {
            Blame::Pass
        });
    }
    blames.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_shift_is_the_encodings_fault_and_a_dropped_mask_the_passes() {
        let blame_for = |expression: &str, right: u32| {
            let record = Logged { variable: 0, widths: vec![32], expression: expression.into() };
            blame([(&record, &[0xffff_fffe][..])].into_iter(), |value| value as u32 == right)
        };
        assert_eq!(blame_for("DW_OP_constu, 1, DW_OP_shra, DW_OP_stack_value", u32::MAX), Some(Blame::Encoding));
        assert_eq!(blame_for("", 0xfe), Some(Blame::Pass));
        assert_eq!(blame_for("DW_OP_plus_uconst, 3, DW_OP_stack_value", 1), Some(Blame::BackEnd));
        assert_eq!(blame_for("DW_OP_deref", 1), None);
    }
}
