//! Location patterns: `has DW_OP_lt ... DW_OP_stack_value`.

use std::ops::RangeInclusive;

use crate::program::assemble::{Assembled, read_opcode};
use crate::program::ops::{Expression, Op, OpKind};
use crate::syntax::{Scanner, SyntaxError};

const FAMILIES: [(&str, RangeInclusive<u8>); 3] =
    [("DW_OP_lit", 0x30..=0x4f), ("DW_OP_reg", 0x50..=0x6f), ("DW_OP_breg", 0x70..=0x8f)];

#[derive(Clone, Debug)]
enum Element {
    /// An operator with any operands.
    Operator(String),
    Family(RangeInclusive<u8>),
    /// An operator with these operands.
    Operation(String),
}

/// Runs of operations that follow each other directly. Anything may stand before, between and after the runs.
#[derive(Clone, Debug)]
pub struct Pattern(Vec<Vec<Element>>);

/// GNU's operators match the standard ones that they became.
fn operator_name(opcode: gimli::DwOp) -> String {
    opcode.static_string().unwrap_or_default().replace("GNU_", "")
}

/// A type counts by its size and sign, not by its name or its offset.
fn operation_text(op: &Op<'_>) -> String {
    match &op.kind {
        OpKind::Convert(ty) | OpKind::Reinterpret(ty) => format!("{} {}", operator_name(op.opcode), ty.kind),
        OpKind::TypedRegister(reg, ty) => format!("{} {reg} {}", operator_name(op.opcode), ty.kind),
        OpKind::TypedConstant(value, ty) => format!("{} {value} {}", operator_name(op.opcode), ty.kind),
        OpKind::Deref { ty: Some(ty), .. } => format!("{} {}", operator_name(op.opcode), ty.kind),
        _ => op.to_string().replace("GNU_", ""),
    }
}

impl Pattern {
    pub(super) fn read(scanner: &mut Scanner<'_>) -> Result<Self, SyntaxError> {
        let mut runs = vec![Vec::new()];
        while !scanner.rest().is_empty() || runs.iter().all(Vec::is_empty) {
            if scanner.eat("...") {
                runs.push(Vec::new());
            } else if let Some(run) = runs.last_mut() {
                run.push(Self::element(scanner)?);
            }
            scanner.eat(",");
        }
        runs.retain(|run| !run.is_empty());
        Ok(Self(runs))
    }

    fn element(scanner: &mut Scanner<'_>) -> Result<Element, SyntaxError> {
        if let Some((_, opcodes)) = FAMILIES.iter().find(|(name, _)| scanner.eat(name)) {
            return Ok(Element::Family(opcodes.clone()));
        }
        let mut ahead = scanner.clone();
        let opcode = read_opcode(&mut ahead)?;
        if ahead.rest().is_empty() || [",", "...", "DW_"].iter().any(|next| ahead.rest().starts_with(next)) {
            *scanner = ahead;
            return Ok(Element::Operator(operator_name(opcode)));
        }
        let expression = Assembled::read_operation(scanner)?.decode(None);
        Ok(Element::Operation(expression.ops.iter().map(operation_text).collect()))
    }

    pub fn matches(&self, expression: &Expression<'_>) -> bool {
        let fits = |(element, op): (&Element, &&Op<'_>)| match element {
            Element::Operator(name) => *name == operator_name(op.opcode),
            Element::Family(opcodes) => opcodes.contains(&op.opcode.0),
            Element::Operation(text) => *text == operation_text(op),
        };
        let ops: Vec<&Op<'_>> = expression.all_ops().collect();
        let rest = self.0.iter().try_fold(&ops[..], |rest, run| {
            let start = rest.windows(run.len()).position(|window| run.iter().zip(window).all(fits))?;
            Some(&rest[start + run.len()..])
        });
        rest.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, expression: &str) -> bool {
        let pattern = Pattern::read(&mut Scanner::new(pattern)).unwrap();
        pattern.matches(&Assembled::parse(expression).unwrap().decode(None))
    }

    const LESS: &str = "DW_OP_breg5 +8, DW_OP_lit3, DW_OP_lt, DW_OP_stack_value";

    #[test]
    fn only_an_ellipsis_lets_operations_come_between() {
        assert!(matches("DW_OP_lit3, DW_OP_lt", LESS));
        assert!(!matches("DW_OP_lit3, DW_OP_stack_value", LESS));
        assert!(matches("DW_OP_lit3 ... DW_OP_stack_value", LESS));
        assert!(!matches("DW_OP_lt ... DW_OP_lit3", LESS));
        assert!(!matches("DW_OP_lt ... DW_OP_lt", LESS));
    }

    #[test]
    fn operands_count_only_where_they_are_written() {
        assert!(matches("DW_OP_breg, DW_OP_lit", LESS));
        assert!(!matches("DW_OP_reg", LESS));
        assert!(matches("DW_OP_breg5", LESS));
        assert!(matches("DW_OP_breg5 +8", LESS));
        assert!(!matches("DW_OP_breg5 +4", LESS));
    }

    #[test]
    fn spellings_of_one_operation_match() {
        assert!(matches("DW_OP_entry_value, DW_OP_reg5", "DW_OP_GNU_entry_value(DW_OP_reg5)"));
        let convert = "DW_OP_lit1, DW_OP_convert (0x2a) \"unsigned int\"";
        assert!(matches("DW_OP_convert u32", convert));
        assert!(!matches("DW_OP_convert i32", convert));
    }
}
