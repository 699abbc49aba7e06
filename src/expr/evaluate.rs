//! Evaluating a bound expression in a frame. Integers wrap; what the source languages leave undefined otherwise has
//! no value, so that nothing is judged by it.

use super::bind::{Bound, Node};
use crate::eval::Failure;
use crate::eval::frame::Frame;
use crate::eval::object::{Object, size_of};
use crate::number::{Arithmetic, Kind, Number};
use crate::program::types::Shape;

impl<'a> Bound<'a> {
    pub fn object(&self, frame: &Frame<'_, 'a>) -> Result<Object<'a>, Failure> {
        match &self.node {
            Node::Variable(variable, location) => Object::of_variable(frame, variable, location),
            Node::Enclosing(scope, variable, link) => frame.in_enclosing(scope.function, link, variable),
            Node::Member(inner, member) => inner.object(frame)?.member(frame, member),
            Node::Variant(inner, variant) => {
                let whole = inner.object(frame)?;
                match whole.ty.shape() {
                    Shape::Record(record)
                        if whole.variant(frame, record)?.is_some_and(|held| std::ptr::eq(held, *variant)) =>
                    {
                        whole.member(frame, variant)
                    }
                    _ => Err(Failure::Undefined("the enum holds another variant")),
                }
            }
            Node::Held(object) => object.clone(),
            Node::Element(operands, container) => {
                let (first, length) = operands[0].object(frame)?.elements_in(frame, container)?;
                match operands[1].number(frame)?.as_signed() {
                    index if (0..length.into()).contains(&index) => first.element(frame, self.ty, index as i64),
                    _ => Err(Failure::Undefined("the index is out of bounds")),
                }
            }
            Node::Deref(pointer) => pointer.object(frame)?.target(frame, self.ty),
            Node::Index(operands) => {
                let (base, index) = (operands[0].object(frame)?, operands[1].number(frame)?.as_signed() as i64);
                match base.ty.shape() {
                    Shape::Array { extent, .. } => {
                        base.indirect().element(frame, self.ty, index.wrapping_sub(extent.first_index))
                    }
                    _ => base.target(frame, self.ty)?.indirect().element(frame, self.ty, index),
                }
            }
            _ => Ok(Object::of_number(self.ty, self.number(frame)?)),
        }
    }

    /// Whether signed arithmetic overflows in it, after which a C compiler owes no particular result.
    pub fn overflows(&self, frame: &Frame<'_, 'a>) -> bool {
        let wide = |operand: &Self| operand.number(frame).ok().map(Number::as_signed);
        let overflows = |bound: &Self| {
            let exact = match &bound.node {
                Node::Negate(inner) => wide(inner)?.checked_neg(),
                Node::Arithmetic(operation, operands) => match (operation, wide(&operands[0])?, wide(&operands[1])?) {
                    (Arithmetic::Add, left, right) => left.checked_add(right),
                    (Arithmetic::Sub, left, right) => left.checked_sub(right),
                    (Arithmetic::Mul, left, right) => left.checked_mul(right),
                    (Arithmetic::Div | Arithmetic::Rem, left, -1) => {
                        return Some(left == i128::MIN >> (128 - bound.ty.scalar?.bits()));
                    }
                    _ => return None,
                },
                _ => return None,
            };
            Some(exact != wide(bound))
        };
        self.nodes()
            .into_iter()
            .any(|bound| bound.ty.scalar.is_some_and(Kind::is_signed) && overflows(bound) == Some(true))
    }

    /// The value of an expression whose type is scalar.
    pub fn number(&self, frame: &Frame<'_, 'a>) -> Result<Number, Failure> {
        let kind = self.ty.scalar.unwrap_or(Kind::U64);
        Ok(match &self.node {
            Node::Constant(value) => *value,
            Node::AddressOf(inner) => Number::new(kind, inner.object(frame)?.address()?.into()),
            Node::Length(inner, container) => {
                Number::new(kind, inner.object(frame)?.elements_in(frame, container)?.1.into())
            }
            Node::SizeOf(ty) => Number::new(kind, size_of(frame, ty)?.into()),
            Node::Convert { operand, saturates } => match operand.number(frame)? {
                value if *saturates || value.converts_to(kind) => value.convert(kind),
                _ => return Err(Failure::Undefined("the float is out of the integer's range")),
            },
            Node::Negate(inner) => inner.number(frame)?.negated(),
            Node::Complement(inner) => inner.number(frame)?.complement()?,
            Node::Arithmetic(operation, operands) => {
                let (left, right) = (operands[0].number(frame)?, operands[1].number(frame)?);
                let is_shift = matches!(operation, Arithmetic::Shl | Arithmetic::Shr | Arithmetic::Sar);
                if is_shift && right.extended() >= kind.bits().into() {
                    return Err(Failure::Undefined("the shift count is out of range"));
                }
                left.apply(*operation, right).map_err(|_| Failure::Undefined("division by zero"))?
            }
            Node::Compare(comparison, operands) => {
                Number::new(kind, operands[0].number(frame)?.compare(*comparison, operands[1].number(frame)?).into())
            }
            Node::Conditional(parts) => parts[if parts[0].number(frame)?.is_zero() { 2 } else { 1 }].number(frame)?,
            Node::InBounds(operands) => match (operands[0].number(frame)?, operands[1].number(frame)?) {
                (index, length) if index.bits() < length.bits() => index,
                _ => return Err(Failure::Undefined("the index is out of bounds")),
            },
            Node::Extreme(comparison, operands) => {
                let (left, right) = (operands[0].number(frame)?, operands[1].number(frame)?);
                if left.compare(*comparison, right) { left } else { right }
            }
            Node::Recurrence(recurrence) => {
                recurrence.value.get().ok_or(Failure::Undefined("the loop's iterations were not counted"))?
            }
            Node::Variable(..)
            | Node::Enclosing(..)
            | Node::Member(..)
            | Node::Variant(..)
            | Node::Held(_)
            | Node::Element(..)
            | Node::Deref(_)
            | Node::Index(_) => self.object(frame)?.number(frame)?,
        })
    }
}
