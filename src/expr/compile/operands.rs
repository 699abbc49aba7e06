//! Pushing the value or the address of a variable, a member or an element, from whatever location it has.

use gimli::constants as dw;

use super::{Compiled, Compiler, is_typed};
use crate::eval::storage::{Place, Storage};
use crate::expr::bind::{Bound, Node};
use crate::number::{Arithmetic, Kind, Number, little_endian};
use crate::program::draft::Draft;
use crate::program::ops::{Expression, Op, OpKind};
use crate::program::variable::Variable;

/// The operations of one piece of a location, and some bits of what they describe.
struct Part<'a> {
    ops: &'a [Op<'a>],
    /// The index of the first operation in the whole expression.
    index: usize,
    bit_offset: u64,
    bits: u32,
}

fn dead(variable: &Variable<'_>) -> String {
    format!("its operand `{}` is optimized out", variable.name)
}

/// The parts that hold some bits, lowest first, or `None` if any is missing.
fn parts_of<'a>(expression: &'a Expression<'a>, mut offset: u64, mut bits: u32) -> Option<Vec<Part<'a>>> {
    let mut parts = Vec::new();
    let mut index = 0;
    for ops in expression.ops.split_inclusive(|op| matches!(op.kind, OpKind::Piece { .. })) {
        let (own, size, start) = match ops {
            [own @ .., Op { kind: OpKind::Piece { bits, offset }, .. }] => (own, *bits, *offset),
            _ => (ops, u64::MAX, 0),
        };
        if offset < size && bits > 0 {
            let taken = u64::from(bits).min(size - offset) as u32;
            if own.is_empty() {
                return None;
            }
            parts.push(Part { ops: own, index, bit_offset: start + offset, bits: taken });
            bits -= taken;
        }
        offset = offset.saturating_sub(size);
        index += ops.len();
    }
    (bits == 0).then_some(parts)
}

impl<'a> Compiler<'a> {
    /// The variable that an object is a fixed part of, with its location here and the part's offset in bits.
    fn within_variable(&self, bound: &Bound<'a>) -> Compiled<Option<(&'a Variable<'a>, &'a Expression<'a>, u64)>> {
        let (inner, offset) = match &bound.node {
            Node::Variable(variable, location) => {
                let expression = location.at(self.point.address, self.point.view).ok_or_else(|| dead(variable))?;
                return Ok(Some((variable, expression, 0)));
            }
            Node::Member(inner, member) | Node::Variant(inner, member) if member.locator.is_none() => {
                (&**inner, member.bit_offset)
            }
            Node::Index(pair) if pair[0].ty.scalar.is_none() && pair[1].variables().is_empty() => {
                let index = pair[1].number(&self.trial.frame()).map_err(|failure| failure.to_string())?;
                (&pair[0], (index.bits() as u64).wrapping_mul(8 * bound.ty.size.unwrap_or(0)))
            }
            _ => return Ok(None),
        };
        Ok(self
            .within_variable(inner)?
            .map(|(variable, expression, before)| (variable, expression, before.wrapping_add(offset))))
    }

    /// Pushes the address of the byte that has the object's first bit.
    pub fn address(&mut self, bound: &Bound<'a>) -> Compiled<()> {
        match &bound.node {
            Node::Variable(variable, _) => {
                let (_, expression, _) = self.within_variable(bound)?.ok_or_else(|| dead(variable))?;
                match self.trial.frame().locate(expression) {
                    Ok(Storage::Whole(Place::Memory(_))) => drop(self.draft.append(&expression.ops, 0)),
                    _ => return Err(format!("its operand `{}` has no address", variable.name)),
                }
            }
            Node::Member(inner, member) | Node::Variant(inner, member) if member.locator.is_none() => {
                self.address(inner)?;
                self.draft.apply_with(Arithmetic::Add, member.bit_offset / 8);
            }
            Node::Deref(pointer) => self.exact(pointer)?,
            Node::Index(pair) => {
                if pair[0].ty.scalar.is_some() {
                    self.exact(&pair[0])?;
                } else {
                    self.address(&pair[0])?;
                }
                self.exact(&pair[1])?;
                let size = bound.ty.size.ok_or("the size of an element is not a constant")?;
                self.draft.apply_with(Arithmetic::Mul, size).apply(Arithmetic::Add);
            }
            _ => return Err("an operand has no fixed place".into()),
        }
        Ok(())
    }

    /// Pushes an object's value, and tells whether it is exact.
    pub fn load(&mut self, bound: &Bound<'a>, kind: Kind) -> Compiled<bool> {
        let member = if let Node::Member(_, member) = &bound.node { Some(*member) } else { None };
        let bits = member.and_then(|member| member.bit_size).unwrap_or(kind.bits());
        let is_zero_extended = match self.within_variable(bound)? {
            Some((variable, expression, offset)) => {
                let parts = parts_of(expression, offset, bits).ok_or_else(|| dead(variable))?;
                self.parts(&parts, kind).ok_or_else(|| {
                    format!("its operand `{}` has a location that cannot be computed with", variable.name)
                })?
            }
            None => {
                self.address(bound)?;
                from_memory(&mut self.draft, member.map_or(0, |member| member.bit_offset % 8), bits, kind)
            }
        };
        if bits < kind.bits() && !is_typed(kind) {
            self.draft.extend(Kind::Int { bits: bits as u8, signed: kind.is_signed() });
            return Ok(true);
        }
        Ok(is_zero_extended && !kind.is_signed())
    }

    /// Pushes the value that the parts make up, and tells whether the bits above it are zero.
    fn parts(&mut self, parts: &[Part<'a>], kind: Kind) -> Option<bool> {
        if let [only] = parts {
            return self.part(only, kind);
        }
        let whole = Kind::unsigned(8 * kind.size() as u8);
        let mut shift = 0;
        for part in parts {
            let own = Kind::unsigned(part.bits.try_into().ok().filter(|bits| *bits <= 64)?);
            if !self.part(part, own)? {
                self.draft.extend(own);
            }
            if is_typed(whole) {
                self.draft.convert(Kind::U64).convert(whole);
                if shift > 0 {
                    self.draft.typed_constant(Number::new(whole, shift.into())).apply(Arithmetic::Shl);
                }
            } else {
                self.draft.apply_with(Arithmetic::Shl, shift);
            }
            if shift > 0 {
                self.draft.apply(Arithmetic::Or);
            }
            shift += u64::from(part.bits);
        }
        self.retype(if is_typed(whole) { whole } else { Kind::Generic }, kind);
        Some(true)
    }

    /// Makes the bits on top of the stack a value of another kind.
    fn retype(&mut self, from: Kind, to: Kind) {
        let bits_of = |kind: Kind| Kind::unsigned(8 * kind.size() as u8);
        if from == to && is_typed(to) {
            return;
        }
        if from.is_float() {
            self.draft.reinterpret(bits_of(from));
        }
        if to.is_float() {
            self.draft.convert(bits_of(to)).reinterpret(to);
        } else if is_typed(to) {
            self.draft.convert(to);
        } else if from != Kind::Generic {
            self.draft.convert(Kind::Generic);
        }
    }

    fn part(&mut self, part: &Part<'a>, kind: Kind) -> Option<bool> {
        let ops = part.ops;
        let from = match &ops.last()?.kind {
            OpKind::ImplicitValue(bytes) | OpKind::ConstValue { bytes, .. } => {
                let value = little_endian(bytes.get((part.bit_offset / 8) as usize..)?) >> (part.bit_offset % 8);
                let value = Number::new(kind, value);
                if is_typed(kind) {
                    self.draft.typed_constant(value)
                } else {
                    self.draft.constant(value.bits() as u64)
                };
                return Some(part.bits == kind.bits());
            }
            &OpKind::Register(reg) if reg.size() == Some(8) => {
                self.draft.register(reg);
                Kind::Generic
            }
            &OpKind::Register(reg) => {
                let own = if part.bit_offset == 0 && is_typed(kind) {
                    kind
                } else if part.bit_offset + u64::from(part.bits) > 64 {
                    Kind::unsigned(128)
                } else {
                    Kind::U64
                };
                self.draft.typed_register(reg, own);
                own
            }
            OpKind::StackValue => {
                self.draft.append(&ops[..ops.len() - 1], part.index);
                self.kind_after(&ops[..ops.len() - 1], part.index)?
            }
            OpKind::ImplicitPointer { .. } | OpKind::Faulty(_) | OpKind::Unsupported(_) | OpKind::Uninitialized => {
                return None;
            }
            _ => {
                self.draft.append(ops, part.index).apply_with(Arithmetic::Add, part.bit_offset / 8);
                return Some(from_memory(&mut self.draft, part.bit_offset % 8, part.bits, kind));
            }
        };
        if part.bit_offset == 0 {
            self.retype(from, kind);
        } else if from.bits() > 64 {
            self.draft.typed_constant(Number::new(from, part.bit_offset.into())).apply(Arithmetic::Shr);
            self.retype(from, kind);
        } else {
            self.retype(from, Kind::U64);
            self.draft.apply_with(Arithmetic::Shr, part.bit_offset);
            self.retype(Kind::Generic, kind);
        }
        Some(false)
    }

    /// The type that some operations leave on the stack, or `None` if they break the rules.
    fn kind_after(&self, ops: &[Op<'a>], index: usize) -> Option<Kind> {
        let loader = self.point.function().unit().program.loader;
        let value = Draft::default().append(ops, index).push(dw::DW_OP_stack_value, OpKind::StackValue).finish();
        let frame = self.trial.frame();
        match frame.locate(&loader.location_of(value).entries[0].expression) {
            Ok(Storage::Whole(Place::Value(value))) => Some(value.kind()),
            // What only a real frame can give is untyped.
            Ok(_) if !ops.iter().any(|op| matches!(op.kind, OpKind::Convert(_))) => Some(Kind::Generic),
            _ => None,
        }
    }
}

/// Replaces the address on the stack with some bits from there, and tells whether those above them are zero.
fn from_memory(draft: &mut Draft<'_>, shift: u64, bits: u32, kind: Kind) -> bool {
    if is_typed(kind) {
        draft.load_typed(kind);
    } else {
        draft.load((shift as usize + bits as usize).div_ceil(8).min(8)).apply_with(Arithmetic::Shr, shift);
    }
    (shift + u64::from(bits)).is_multiple_of(8)
}
