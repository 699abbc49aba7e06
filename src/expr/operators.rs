//! The typing of operators: C's promotions and usual arithmetic conversions, and Rust's lack of them.

use super::ast::{Ast, Binary, Literal, Unary};
use super::bind::{BindError, BindResult, Binder, Bound, Node};
use crate::number::{Arithmetic, Comparison, Kind, Number};
use crate::program::types::{Flavor, Shape, Type};
use crate::program::unit::Language;

/// The kind in which two promoted operands meet (C11 6.3.1.8).
fn common_kind(left: Kind, right: Kind) -> Kind {
    match (left, right) {
        (Kind::Float(left), Kind::Float(right)) => Kind::Float(left.max(right)),
        (Kind::Float(_), _) => left,
        (_, Kind::Float(_)) => right,
        _ => std::cmp::max_by_key(left, right, |kind| (kind.bits(), !kind.is_signed())),
    }
}

/// Whether Rust takes an operand's type from its surroundings.
fn is_untyped(ast: &Ast) -> bool {
    match ast {
        Ast::Literal(Literal::Integer { has_suffix, .. } | Literal::Float { has_suffix, .. }) => !has_suffix,
        Ast::Binary(Binary::Arithmetic(Arithmetic::Shl | Arithmetic::Shr), operands) => is_untyped(&operands[0]),
        Ast::Binary(Binary::Arithmetic(_) | Binary::Min | Binary::Max, _)
        | Ast::Unary(Unary::Negate | Unary::Not, _) => ast.children().iter().all(is_untyped),
        Ast::Conditional(parts) => parts[1..].iter().all(is_untyped),
        _ => false,
    }
}

impl<'a> Binder<'_, 'a> {
    /// Converts as a cast or an assignment does.
    pub fn convert(&self, operand: Bound<'a>, ty: &'a Type<'a>) -> BindResult<'a> {
        let operand = decayed(operand);
        let from = operand.kind()?;
        let to = ty.scalar.ok_or_else(|| BindError::Invalid(format!("a number cannot be converted to `{ty}`")))?;
        if ty.flavor() == Flavor::Bool && operand.ty.flavor() != Flavor::Bool {
            let zero = self.constant(Number::of(from, 0));
            return Ok(Bound { ty, node: Node::Compare(Comparison::Ne, Box::new([operand, zero])) });
        }
        if from == to && std::ptr::eq(operand.ty, ty) {
            return Ok(operand);
        }
        Ok(Bound {
            ty,
            node: Node::Convert { operand: Box::new(operand), saturates: self.language() == Language::Rust },
        })
    }

    fn with_kind(&self, operand: Bound<'a>, kind: Kind) -> BindResult<'a> {
        let is_plain = matches!(operand.ty.shape(), Shape::Number(Flavor::Plain));
        if is_plain && operand.ty.scalar == Some(kind) {
            Ok(operand)
        } else {
            self.convert(operand, self.builtin(kind, Flavor::Plain))
        }
    }

    pub(super) fn integer(&self, operand: Bound<'a>, kind: Kind) -> BindResult<'a> {
        self.with_kind(require_integer(decayed(operand))?, kind)
    }

    /// The kind that an operand has in arithmetic.
    fn promoted(&self, operand: &Bound<'a>) -> Result<Kind, BindError> {
        let kind = operand.kind()?;
        let width = if let Node::Member(_, member) = operand.node { member.bit_size } else { None };
        let is_narrow = width.unwrap_or(kind.bits()) < 32 && !kind.is_float() && !operand.ty.name().contains("_BitInt");
        Ok(if is_narrow && self.language() != Language::Rust { Kind::I32 } else { kind })
    }

    fn truth_type(&self) -> &'a Type<'a> {
        if self.language() == Language::C {
            self.builtin(Kind::I32, Flavor::Plain)
        } else {
            self.builtin(Kind::U8, Flavor::Bool)
        }
    }

    fn against_zero(&self, comparison: Comparison, operand: Bound<'a>) -> BindResult<'a> {
        let operand = decayed(operand);
        let zero = self.constant(Number::of(operand.kind()?, 0));
        Ok(Bound { ty: self.truth_type(), node: Node::Compare(comparison, Box::new([operand, zero])) })
    }

    pub(super) fn unary(&self, operator: Unary, operand: Bound<'a>) -> BindResult<'a> {
        let promote = |operand: Bound<'a>| self.promoted(&operand).and_then(|kind| self.with_kind(operand, kind));
        let wrap = |operand: Bound<'a>, node: fn(Box<Bound<'a>>) -> Node<'a>| Bound {
            ty: operand.ty,
            node: node(Box::new(operand)),
        };
        match operator {
            Unary::Not if self.language() != Language::Rust || operand.ty.flavor() == Flavor::Bool => {
                self.against_zero(Comparison::Eq, operand)
            }
            Unary::Not | Unary::Complement => Ok(wrap(promote(require_integer(operand)?)?, Node::Complement)),
            Unary::Negate => Ok(wrap(promote(operand)?, Node::Negate)),
            Unary::Plus => promote(operand),
            Unary::AddressOf => Ok(Bound { ty: operand.ty.pointer_to(), node: Node::AddressOf(Box::new(operand)) }),
            Unary::SizeOf => Ok(self.size_of(operand.ty)),
            Unary::Deref => match (operand.pointee(), &operand.node) {
                // `p + 1` is bound as `&p[1]`, so that `*(p + 1)` is `p[1]`, which also works when `p` is an implicit pointer.
                (Some(_), Node::AddressOf(inner)) => Ok((**inner).clone()),
                (Some(ty), _) => Ok(Bound { ty, node: Node::Deref(Box::new(operand)) }),
                // A slice stands for its elements, and an array for its first.
                (None, _) if operand.ty.slice_parts().is_some() => Ok(operand),
                (None, _) => self.index(operand, self.constant(Number::of(Kind::I64, 0))),
            },
        }
    }

    /// Binds two operands, the one that has a type of its own first.
    fn pair(&self, left: &Ast, right: &Ast, hint: Option<Kind>) -> Result<[Bound<'a>; 2], BindError> {
        let swaps = is_untyped(left);
        let first = self.bind(if swaps { right } else { left }, hint)?;
        let second = self.bind(if swaps { left } else { right }, first.ty.scalar.or(hint))?;
        Ok(if swaps { [second, first] } else { [first, second] })
    }

    /// Converts two operands to the type in which they meet.
    fn balanced(&self, [left, right]: [Bound<'a>; 2]) -> Result<[Bound<'a>; 2], BindError> {
        let (left, right) = (decayed(left), decayed(right));
        let is_unconverted = left.pointee().is_some() || self.language() == Language::Rust;
        if is_unconverted && left.kind()? == right.kind()? {
            return Ok([left, right]);
        }
        let kind = common_kind(self.promoted(&left)?, self.promoted(&right)?);
        Ok([self.with_kind(left, kind)?, self.with_kind(right, kind)?])
    }

    pub(super) fn binary(&self, operator: Binary, [left, right]: &[Ast; 2], hint: Option<Kind>) -> BindResult<'a> {
        let compare =
            |comparison, operands| Bound { ty: self.truth_type(), node: Node::Compare(comparison, Box::new(operands)) };
        match operator {
            Binary::Arithmetic(operation @ (Arithmetic::Shl | Arithmetic::Shr)) => {
                let value = self.unary(Unary::Plus, require_integer(self.bind(left, hint)?)?)?;
                let count = require_integer(self.bind(right, None)?)?;
                let operation =
                    if operation == Arithmetic::Shr && value.kind()?.is_signed() { Arithmetic::Sar } else { operation };
                Ok(Bound { ty: value.ty, node: Node::Arithmetic(operation, Box::new([value, count])) })
            }
            Binary::Arithmetic(operation) => self.arithmetic(operation, self.pair(left, right, hint)?),
            Binary::Compare(comparison) => Ok(compare(comparison, self.balanced(self.pair(left, right, None)?)?)),
            Binary::And | Binary::Or => {
                let truth = |operand| self.against_zero(Comparison::Ne, self.bind(operand, None)?);
                let ty = self.truth_type();
                let is_or = operator == Binary::Or;
                let early = self.convert(self.constant(Number::of(Kind::I32, is_or.into())), ty)?;
                let [yes, no] = if is_or { [early, truth(right)?] } else { [truth(right)?, early] };
                Ok(Bound { ty, node: Node::Conditional(Box::new([truth(left)?, yes, no])) })
            }
            Binary::Min | Binary::Max => {
                let operands = self.balanced(self.pair(left, right, hint)?)?;
                let comparison = if operator == Binary::Min { Comparison::Lt } else { Comparison::Gt };
                Ok(Bound { ty: operands[0].ty, node: Node::Extreme(comparison, Box::new(operands)) })
            }
        }
    }

    pub(super) fn arithmetic(&self, operation: Arithmetic, [left, right]: [Bound<'a>; 2]) -> BindResult<'a> {
        let is_pointer =
            |operand: &Bound<'a>| matches!(operand.ty.shape(), Shape::Pointer { .. } | Shape::Array { .. });
        let offset = |pointer, index| self.unary(Unary::AddressOf, self.index(pointer, index)?);
        match (operation, is_pointer(&left), is_pointer(&right)) {
            (Arithmetic::Add, true, false) => offset(left, right),
            (Arithmetic::Add, false, true) => offset(right, left),
            (Arithmetic::Sub, true, false) => offset(left, self.unary(Unary::Negate, self.integer(right, Kind::I64)?)?),
            (Arithmetic::Sub, true, true) => {
                let left = decayed(left);
                let size = self.size_of(left.pointee().unwrap_or(left.ty));
                let bytes =
                    self.arithmetic(operation, [self.with_kind(left, Kind::I64)?, self.with_kind(right, Kind::I64)?])?;
                self.arithmetic(Arithmetic::Div, [bytes, self.with_kind(size, Kind::I64)?])
            }
            _ => {
                let [left, right] = self.balanced([left, right])?;
                let takes_floats =
                    matches!(operation, Arithmetic::Add | Arithmetic::Sub | Arithmetic::Mul | Arithmetic::Div);
                let left = if takes_floats { left } else { require_integer(left)? };
                Ok(Bound { ty: left.ty, node: Node::Arithmetic(operation, Box::new([left, right])) })
            }
        }
    }

    pub(super) fn conditional(&self, [condition, yes, no]: &[Ast; 3], hint: Option<Kind>) -> BindResult<'a> {
        let condition = self.against_zero(Comparison::Ne, self.bind(condition, None)?)?;
        let [yes, no] = self.balanced(self.pair(yes, no, hint)?)?;
        Ok(Bound { ty: yes.ty, node: Node::Conditional(Box::new([condition, yes, no])) })
    }
}

/// An array used as a value is a pointer to its first element.
fn decayed(operand: Bound<'_>) -> Bound<'_> {
    match operand.ty.shape() {
        Shape::Array { element, .. } => Bound { ty: element.pointer_to(), node: Node::AddressOf(Box::new(operand)) },
        _ => operand,
    }
}

fn require_integer(operand: Bound<'_>) -> BindResult<'_> {
    if operand.kind()?.is_float() {
        Err(BindError::Invalid(format!("an integer is needed, not `{}`", operand.ty)))
    } else {
        Ok(operand)
    }
}
