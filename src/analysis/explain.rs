//! The evidence that goes with a finding: operands, the narrated expression, and a known cause if one fits.

use crate::eval::Failure;
use crate::eval::format::{Style, write_value};
use crate::eval::frame::Frame;
use crate::eval::interpreter::{Listener, Stack};
use crate::eval::object::Object;
use crate::eval::readable::readable;
use crate::expr::bind::{Bound, Node};
use crate::finding::{Evidence, Operand};
use crate::number::{Arithmetic, Comparison, Kind, Number};
use crate::program::ops::{Op, OpKind};

pub fn value_text<'a>(frame: &Frame<'_, 'a>, bound: &Bound<'a>, style: Style) -> String {
    let mut text = String::new();
    write_value(&mut text, frame, &bound.object(frame), style);
    text
}

/// How the first variable of `subject` is evaluated here, and the other variables in `subject` and `operands`.
pub fn evidence<'a>(frame: &Frame<'_, 'a>, subject: &Bound<'a>, operands: &[&Bound<'a>]) -> Evidence {
    let mut evidence = Evidence::default();
    let mut variables = subject.variables();
    for found in operands.iter().flat_map(|operand| operand.variables()) {
        if !variables.iter().any(|known| std::ptr::eq(known.0, found.0)) {
            variables.push(found);
        }
    }
    let mut variables = variables.into_iter();
    if let Some(expression) = variables.next().and_then(|(_, location)| frame.select(location).ok()) {
        let ((narration, _), marks) = frame.marking(|| frame.narrate(expression));
        (evidence.location, evidence.readable, evidence.narration) =
            (Some(expression.to_string()), Some(readable(expression)), narration);
        evidence.notes.extend(marks.descriptions().map(Into::into));
    }
    evidence.operands.extend(variables.map(|(variable, location)| Operand {
        name: variable.name.to_string(),
        value: value_text(frame, &Bound { ty: variable.ty(), node: Node::Variable(variable, location) }, Style::Human),
        location: frame.select(location).map(readable).unwrap_or_default(),
    }));
    evidence
}

/// A common way for a salvaged expression to be wrong. It fits if mending just that gives the expected value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    OneBitType,
    SignedComparison,
    UnsignedModulo,
    NoSignExtension,
    WideConstant(u8),
    NoWrapping(u8),
}

impl Cause {
    /// In the order in which they are preferred.
    pub const ALL: [Self; 10] = [
        Self::OneBitType,
        Self::SignedComparison,
        Self::UnsignedModulo,
        Self::NoSignExtension,
        Self::WideConstant(32),
        Self::WideConstant(16),
        Self::WideConstant(8),
        Self::NoWrapping(32),
        Self::NoWrapping(16),
        Self::NoWrapping(8),
    ];

    pub fn description(self) -> String {
        match self {
            Self::OneBitType => "LLVM's one-bit type is a whole byte wide in the debug info, which gives it no bit size; \
                                 read as one bit, the value would be right (DWARF 5, 5.1)".into(),
            Self::SignedComparison => "an untyped comparison or division is signed, and these operands are unsigned (DWARF 5, 2.5.1.4 and 2.5.1.5)".into(),
            Self::UnsignedModulo => "DW_OP_mod on untyped values is unsigned, and this remainder is signed (DWARF 5, 2.5.1.4)".into(),
            Self::NoSignExtension => "a negative 32-bit value was not sign-extended before a signed operation on 64 bits (DWARF 5, 2.5.1)".into(),
            Self::WideConstant(bits) => format!("a zero-extended {bits}-bit value is compared with a sign-extended constant (DWARF 5, 2.5.1.5)"),
            Self::NoWrapping(bits) => format!("untyped arithmetic is 64 bits wide, and a result was not cut to {bits} bits (DWARF 5, 2.5.1.4)"),
        }
    }

    /// A flipped truth value has many possible causes, so the source's operands must bear this one out.
    pub fn fits<'a>(
        self,
        frame: &Frame<'_, 'a>,
        subject: &Bound<'a>,
        relation: Option<&Bound<'a>>,
        expected: Number,
    ) -> bool {
        let Node::Variable(variable, location) = subject.node else { return false };
        let values: Vec<Number> =
            relation.iter().flat_map(|bound| bound.nodes()).filter_map(|node| node.number(frame).ok()).collect();
        let any = |test: &dyn Fn(&Number) -> bool| relation.is_none() || values.iter().any(test);
        let is_plausible = match self {
            Self::SignedComparison => any(&|value| value.kind() == Kind::U64 && value.as_signed() < 0),
            Self::NoSignExtension => any(&|value| value.kind() == Kind::I32 && value.as_signed() < 0),
            Self::WideConstant(bits) | Self::NoWrapping(bits) => any(&|value| value.kind().bits() == u32::from(bits)),
            Self::OneBitType | Self::UnsignedModulo => true,
        };
        let mended = || -> Result<Number, Failure> {
            let storage =
                frame.locate_with(frame.select(location)?, &mut Mending { cause: self, made_typed: false })?;
            Object::filling(frame, variable.ty(), storage)?.number(frame)
        };
        is_plausible && frame.marking(mended).0 == Ok(expected)
    }
}

struct Mending {
    cause: Cause,
    /// Whether the operands of the current operation were given a type, which its result must lose again.
    made_typed: bool,
}

impl<'a> Listener<'a> for Mending {
    fn before(&mut self, op: &'a Op<'a>, stack: &mut Stack) {
        let is_ordering =
            matches!(op.kind, OpKind::Compare(comparison) if ![Comparison::Eq, Comparison::Ne].contains(&comparison));
        let is = |operation| matches!(op.kind, OpKind::Arithmetic(own) if own == operation);
        let is_signed = is_ordering
            || is(Arithmetic::Div)
            || is(Arithmetic::Rem)
            || is(Arithmetic::Sar)
            || matches!(op.kind, OpKind::Abs);
        let path: &[Kind] = match self.cause {
            Cause::SignedComparison if is_ordering || is(Arithmetic::Div) => &[Kind::U64],
            Cause::UnsignedModulo if is(Arithmetic::Rem) => &[Kind::I64],
            Cause::NoSignExtension if is_signed => &[Kind::I32, Kind::I64],
            Cause::WideConstant(bits) if matches!(op.kind, OpKind::Compare(_)) => &[Kind::unsigned(bits)],
            _ => return,
        };
        let start = stack.len().saturating_sub(if matches!(op.kind, OpKind::Abs) { 1 } else { 2 });
        self.made_typed = stack[start..].iter().all(|operand| operand.kind() == Kind::Generic);
        for operand in stack[start..].iter_mut().filter(|_| self.made_typed) {
            *operand = path.iter().fold(*operand, |value, kind| value.convert(*kind));
        }
    }

    fn after(&mut self, op: &'a Op<'a>, stack: &mut Stack, _: Option<Failure>) {
        let Some(top) = stack.last_mut() else { return };
        let computes = matches!(
            op.kind,
            OpKind::Arithmetic(_) | OpKind::PlusConstant(_) | OpKind::Not | OpKind::Neg | OpKind::RegisterValue { .. }
        );
        match (self.cause, &op.kind) {
            _ if std::mem::take(&mut self.made_typed) => *top = top.convert(Kind::Generic),
            (Cause::OneBitType, OpKind::Convert(ty)) if ty.name.ends_with("signed_1") => {
                *top = top.convert(Kind::Int { bits: 1, signed: ty.kind.is_signed() }).convert(ty.kind);
            }
            (Cause::NoWrapping(bits), _) if computes && top.kind() == Kind::Generic => {
                *top = top.convert(Kind::unsigned(bits)).convert(Kind::Generic)
            }
            _ => {}
        }
    }
}
