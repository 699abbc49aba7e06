//! The names by which findings that may be one fault of a compiler are put together.

use std::collections::BTreeSet;

use gimli::DwOp;

use super::{Blame, Evidence};

/// The kind of an operator that is easy to get wrong.
fn risky_kind(operator: DwOp) -> Option<&'static str> {
    Some(match operator {
        gimli::DW_OP_eq | gimli::DW_OP_ne | gimli::DW_OP_lt | gimli::DW_OP_le | gimli::DW_OP_gt | gimli::DW_OP_ge => {
            "compare"
        }
        gimli::DW_OP_div | gimli::DW_OP_mod => "divide",
        gimli::DW_OP_shr | gimli::DW_OP_shra => "shift",
        gimli::DW_OP_abs => "abs",
        gimli::DW_OP_not => "not",
        gimli::DW_OP_bra => "branch",
        gimli::DW_OP_deref | gimli::DW_OP_deref_size | gimli::DW_OP_fbreg => "memory",
        gimli::DW_OP_piece | gimli::DW_OP_bit_piece => "pieces",
        gimli::DW_OP_entry_value | gimli::DW_OP_GNU_entry_value => "entry-value",
        _ => return None,
    })
}

impl Evidence {
    /// The name of its cause, or where that is not known, the kind of its location.
    pub fn kind_of_fault(&self) -> String {
        let names_register = |operator: &DwOp| (gimli::DW_OP_reg0.0..=gimli::DW_OP_bregx.0).contains(&operator.0);
        let kinds: BTreeSet<&str> = self.operators.iter().filter_map(|operator| risky_kind(*operator)).collect();
        match self.cause_name {
            Some(name) => name.into(),
            None if !kinds.is_empty() => Vec::from_iter(kinds).join("-"),
            None if !self.operators.iter().any(names_register) => "constant".into(),
            None if self.operators.len() == 1 => "register".into(),
            None => "arithmetic".into(),
        }
    }

    /// For a finding in IR. Any pass can expose a fault of the encoding or of the back end, so those name none.
    pub fn group_in_ir(&self) -> Option<String> {
        let pipeline = self.pipeline.as_deref()?;
        let passes = pipeline.split(' ').find_map(|option| option.strip_prefix("-passes=")).unwrap_or(pipeline);
        let passes = crate::program::names::without_arguments(passes);
        Some(match self.blame {
            Some(Blame::Pass) => format!("pass {passes}: {}", self.kind_of_fault()),
            Some(blame) => format!("{}: {}", blame.name(), self.kind_of_fault()),
            None => format!("unknown, after {passes}: {}", self.kind_of_fault()),
        })
    }
}
