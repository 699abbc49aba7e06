//! An expression in LLVM's notation, with registers as its operands.

use std::fmt;

use serde::Serialize;

use crate::program::ops::{Expression, OpKind};
use crate::x86::Reg;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "String")]
pub struct LlvmText {
    /// These are in the order of their first use.
    pub registers: Vec<Reg>,
    /// What is between the parentheses of its `!DIExpression`.
    pub expression: String,
}

impl LlvmText {
    /// The text with other operands in the registers' places.
    pub fn over(&self, operands: &[String]) -> String {
        format!("!DIArgList({}), !DIExpression({})", operands.join(", "), self.expression)
    }
}

impl fmt::Display for LlvmText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.over(&Vec::from_iter(self.registers.iter().map(|reg| format!("${reg}")))))
    }
}

impl From<LlvmText> for String {
    fn from(text: LlvmText) -> Self {
        text.to_string()
    }
}

/// Gives `None` for what LLVM has no way to say: branches, frame bases, addresses, floats and typed constants.
pub fn of(expression: &Expression<'_>) -> Option<LlvmText> {
    let mut registers = Vec::<Reg>::new();
    let mut words = Vec::<String>::new();
    let mut argument = |reg: Reg| {
        if !registers.contains(&reg) {
            registers.push(reg);
        }
        format!("DW_OP_LLVM_arg, {}", registers.iter().take_while(|known| **known != reg).count())
    };
    for op in &expression.ops {
        words.push(match &op.kind {
            &OpKind::Register(reg) | &OpKind::RegisterValue { reg, offset: 0 } => argument(reg),
            &OpKind::RegisterValue { reg, offset: offset @ 1.. } => {
                format!("{}, DW_OP_plus_uconst, {offset}", argument(reg))
            }
            &OpKind::RegisterValue { reg, offset } => {
                format!("{}, DW_OP_constu, {}, DW_OP_minus", argument(reg), offset.unsigned_abs())
            }
            OpKind::Constant(value) => format!("DW_OP_constu, {value}"),
            OpKind::PlusConstant(value) => format!("DW_OP_plus_uconst, {value}"),
            OpKind::Deref { size, ty: None, has_space: false } => format!("DW_OP_deref_size, {size}"),
            OpKind::Neg => "DW_OP_not, DW_OP_plus_uconst, 1".into(),
            OpKind::Convert(ty) if !ty.kind.is_float() && ty.kind != crate::number::Kind::Generic => {
                format!(
                    "DW_OP_LLVM_convert, {}, DW_ATE_{}signed",
                    ty.kind.bits(),
                    if ty.kind.is_signed() { "" } else { "un" }
                )
            }
            OpKind::Arithmetic(_)
            | OpKind::Compare(_)
            | OpKind::Not
            | OpKind::Swap
            | OpKind::Pick(0 | 1)
            | OpKind::StackValue => op.to_string(),
            _ => return None,
        });
    }
    // LLVM takes what is not a stack value or a bare register for an address only if it ends in a load.
    let is_address = !matches!(expression.ops.last()?.kind, OpKind::StackValue | OpKind::Register(_));
    if is_address {
        words.push("DW_OP_deref".into());
    }
    Some(LlvmText { registers, expression: words.join(", ") })
}
