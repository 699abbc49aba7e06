//! The known causes of a wrong value, each tried by mending just that in the expression.

use rustc_hash::FxHashMap;

use crate::eval::Failure;
use crate::eval::frame::Frame;
use crate::eval::interpreter::{Listener, Stack};
use crate::eval::object::Object;
use crate::expr::bind::{Bound, Node};
use crate::number::{Arithmetic, Comparison, Kind, Number};
use crate::program::ops::{Op, OpKind};
use crate::report::{Collector, Evidence, FindingId};

/// A cause is named only if it fits this many failures, or all that there are.
const FAILURES_TO_EXPLAIN: u64 = 16;

/// For each finding, the causes that have fitted every failure so far.
#[derive(Default)]
pub struct Causes(FxHashMap<FindingId, Vec<Cause>>);

impl Causes {
    /// The causes that are worth trying on another failure of a finding, or of one that is not made yet.
    pub fn candidates(&self, finding: Option<FindingId>, collector: &Collector) -> &[Cause] {
        match finding.and_then(|id| Some((id, self.0.get(&id)?))) {
            None => &Cause::ALL,
            Some((id, _)) if collector[id].count > FAILURES_TO_EXPLAIN => &[],
            Some((_, causes)) => causes,
        }
    }

    /// Keeps the causes that fit the failure which was just counted, and names the first in the finding.
    pub fn narrow(&mut self, id: FindingId, collector: &mut Collector, fits: impl Fn(&Cause) -> bool) {
        if collector[id].count <= FAILURES_TO_EXPLAIN {
            let causes = self.0.entry(id).or_insert_with(|| Cause::ALL.to_vec());
            causes.retain(fits);
            Cause::name_in(causes.first().copied(), &mut collector[id].evidence);
        }
    }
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
    /// Where several fit, the earliest here is named.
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

    pub fn name_in(cause: Option<Self>, evidence: &mut Evidence) {
        evidence.cause = cause.map(Self::description);
        evidence.cause_name = cause.map(|cause| match cause {
            Self::OneBitType => "one-bit-type",
            Self::SignedComparison => "signed-comparison",
            Self::UnsignedModulo => "unsigned-modulo",
            Self::NoSignExtension => "no-sign-extension",
            Self::WideConstant(_) => "wide-constant",
            Self::NoWrapping(_) => "no-wrapping",
        });
    }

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
        if self.made_typed {
            for operand in &mut stack[start..] {
                *operand = path.iter().fold(*operand, |value, kind| value.convert(*kind));
            }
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
