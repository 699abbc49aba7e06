//! Compiling a relation to DWARF over its operands' locations, with each step's width and sign made explicit.
//!
//! Integers of up to 64 bits stay untyped, which every debugger evaluates alike; what lies above their width is cleaned
//! only where it matters. Wider integers and floats are typed.

mod operands;

use gimli::constants as dw;

use crate::eval::trial::Trial;
use crate::expr::bind::{Bound, Node};
use crate::number::{Arithmetic, Comparison, Kind};
use crate::program::draft::Draft;
use crate::program::ops::{Expression, OpKind};
use crate::program::stops::Point;

/// Added to both sides, it makes DWARF's signed comparison an unsigned one.
const SIGN: u64 = 1 << 63;

/// Why no expression can be written, in words.
pub type Compiled<T> = Result<T, String>;

pub struct Compiler<'a> {
    pub draft: Draft<'a>,
    pub point: Point<'a>,
    pub trial: Trial<'a>,
}

pub fn is_typed(kind: Kind) -> bool {
    kind.is_float() || kind.bits() > 64
}

/// The 64-bit kind that has the same values.
fn widened(kind: Kind) -> Kind {
    if kind.is_signed() { Kind::I64 } else { Kind::U64 }
}

pub fn kind_of(bound: &Bound<'_>) -> Compiled<Kind> {
    bound.ty.scalar.ok_or_else(|| format!("a value of type `{}` is not one number", bound.ty))
}

pub fn compile<'a>(relation: &Bound<'a>, point: Point<'a>) -> Compiled<Expression<'a>> {
    let mut compiler = Compiler { draft: Draft::default(), point, trial: Trial::default() };
    let kind = kind_of(relation)?;
    compiler.value(relation)?;
    // The variable may have more bits than its type uses.
    if kind.bits() % 8 != 0 && !is_typed(kind) {
        compiler.draft.extend(kind);
    }
    Ok(compiler.draft.end_value(kind.size() as u64).finish())
}

impl<'a> Compiler<'a> {
    /// Pushes a value with all 64 bits right, if it is untyped.
    pub fn exact(&mut self, bound: &Bound<'a>) -> Compiled<()> {
        if !self.value(bound)? {
            self.draft.extend(kind_of(bound)?);
        }
        Ok(())
    }

    /// Pushes a value, and tells whether it is exact.
    fn value(&mut self, bound: &Bound<'a>) -> Compiled<bool> {
        let kind = kind_of(bound)?;
        let reads_program = |bound: &&Bound<'a>| {
            matches!(bound.node, Node::Variable(..) | Node::Deref(_) | Node::Index(_) | Node::Recurrence(_))
        };
        if !bound.nodes().iter().any(reads_program) {
            let value = bound.number(&self.trial.frame()).map_err(|failure| failure.to_string())?;
            if is_typed(kind) {
                self.draft.typed_constant(value)
            } else {
                self.draft.constant(value.extended() as u64)
            };
            return Ok(true);
        }
        let is_exact = match &bound.node {
            Node::Convert { operand, .. } => self.convert(operand, kind)?,
            Node::Negate(inner) => {
                self.value(inner)?;
                self.draft.push(dw::DW_OP_neg, OpKind::Neg);
                false
            }
            Node::Complement(inner) => {
                let is_exact = self.value(inner)?;
                self.draft.push(dw::DW_OP_not, OpKind::Not);
                is_exact && kind.is_signed()
            }
            Node::Arithmetic(operation, operands) => self.arithmetic(*operation, operands, kind)?,
            Node::Compare(comparison, operands) => {
                self.comparable(operands, ![Comparison::Eq, Comparison::Ne].contains(comparison))?;
                self.draft.compare(*comparison);
                true
            }
            Node::Extreme(comparison, operands) => {
                let is_biased = self.comparable(operands, true)?;
                self.draft.choose(*comparison);
                if is_biased {
                    self.draft.apply_with(Arithmetic::Xor, SIGN);
                }
                true
            }
            Node::Conditional(parts) => {
                self.exact(&parts[0])?;
                let taken = self.draft.jump(true);
                let is_exact = self.value(&parts[2])?;
                let end = self.draft.jump(false);
                self.draft.land(taken);
                let is_exact = self.value(&parts[1])? && is_exact;
                self.draft.land(end);
                is_exact
            }
            Node::InBounds(operands) => self.value(&operands[0])?,
            Node::AddressOf(inner) => self.address(inner).map(|()| true)?,
            Node::Recurrence(_) => return Err("a recurrence has no operands to count iterations by".into()),
            _ => self.load(bound, kind)?,
        };
        Ok(is_exact || kind.bits() >= 64 || kind.is_float())
    }

    fn convert(&mut self, operand: &Bound<'a>, to: Kind) -> Compiled<bool> {
        let from = kind_of(operand)?;
        match (is_typed(from), is_typed(to)) {
            _ if from == to => self.value(operand),
            (false, false) if to.bits() <= from.bits() => self.value(operand).map(|_| false),
            (false, false) => self.exact(operand).map(|()| to.is_signed() || !from.is_signed()),
            (from_is_typed, to_is_typed) => {
                self.exact(operand)?;
                if !from_is_typed {
                    self.draft.convert(widened(from));
                }
                // A float saturates at the width of its target.
                self.draft.convert(if to_is_typed || from.is_float() { to } else { Kind::U64 });
                if !to_is_typed {
                    self.draft.convert(Kind::Generic);
                }
                Ok(false)
            }
        }
    }

    /// Pushes two values that DWARF will order as the source does, and tells whether they are biased for that.
    fn comparable(&mut self, operands: &[Bound<'a>; 2], is_ordered: bool) -> Compiled<bool> {
        let is_biased = is_ordered && kind_of(&operands[0])? == Kind::U64;
        for operand in operands {
            self.exact(operand)?;
            if is_biased {
                self.draft.apply_with(Arithmetic::Xor, SIGN);
            }
        }
        Ok(is_biased)
    }

    fn arithmetic(&mut self, operation: Arithmetic, [left, right]: &[Bound<'a>; 2], kind: Kind) -> Compiled<bool> {
        use Arithmetic::*;
        let is_exact = match operation {
            Shl | Shr | Sar => {
                if operation == Shl {
                    self.value(left)?;
                } else {
                    self.exact(left)?;
                }
                let count = if is_typed(kind) { kind } else { widened(kind_of(right)?) };
                if !self.convert(right, count)? && kind_of(right)?.bits() < 64 && !is_typed(kind) {
                    self.draft.extend(kind_of(right)?);
                }
                operation != Shl
            }
            // Untyped division is signed.
            Div | Rem if kind == Kind::U64 => {
                for operand in [left, right] {
                    self.exact(operand)?;
                    self.draft.convert(kind);
                }
                self.draft.apply(operation).convert(Kind::Generic);
                return Ok(true);
            }
            Div | Rem => {
                self.exact(left)?;
                self.exact(right)?;
                // Debuggers disagree on the sign of `DW_OP_mod`.
                if operation == Rem && kind.is_signed() {
                    self.draft.duplicate_pair().apply(Div).apply(Mul).apply(Sub);
                    return Ok(true);
                }
                !kind.is_signed()
            }
            _ => {
                let exact = [self.value(left)?, self.value(right)?];
                match operation {
                    And if !kind.is_signed() => exact.contains(&true),
                    And | Or | Xor => exact == [true; 2],
                    _ => false,
                }
            }
        };
        self.draft.apply(operation);
        Ok(is_exact)
    }
}
