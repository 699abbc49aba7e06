//! The value that a function is returning, from where the calling convention puts it (System V x86-64 ABI, 3.2.3).

use super::frame::Frame;
use super::object::Object;
use super::storage::{Place, Storage};
use crate::number::{Kind, Number};
use crate::program::types::{Shape, Type};
use crate::program::unit::Language;
use crate::x86::Reg;

const ST0: Reg = Reg(33);
const MAX_DEPTH: usize = 16;

/// Marks the words of a small aggregate that hold an integer. The others come in vector registers.
fn mark_integers(ty: &Type<'_>, offset: u64, words: &mut [bool; 2], depth: usize) -> Option<()> {
    match (ty.shape(), ty.scalar) {
        _ if depth > MAX_DEPTH => return None,
        (_, Some(kind)) if kind.bits() <= 64 => *words.get_mut(offset as usize / 8)? |= !kind.is_float(),
        (Shape::Complex(kind), _) if kind.bits() <= 64 => {}
        (Shape::Record(record), _) => {
            for member in &record.members {
                mark_integers(member.ty.get(), offset.saturating_add(member.bit_offset / 8), words, depth + 1)?;
            }
        }
        (Shape::Array { element, extent }, _) => {
            for index in 0..extent.constant()?.min(16) {
                mark_integers(element, offset.saturating_add(index.saturating_mul(element.size?)), words, depth + 1)?;
            }
        }
        _ => return None,
    }
    Some(())
}

impl<'a> Frame<'_, 'a> {
    /// The frame must be at a return, or just after one. Gives `None` where the type does not say how it is returned:
    /// for Rust's aggregates, and for the small classes of C++, which go through memory if they have a destructor.
    pub fn returned(&self, ty: &'a Type<'a>, language: Language) -> Option<Object<'a>> {
        let in_register = |reg| Some(Object::new(ty, Storage::Whole(Place::Register(reg))));
        let mut is_integer = [true; 2];
        match ty.scalar {
            Some(kind) if kind.is_float() && kind.bits() == 80 => return in_register(ST0),
            Some(kind) if kind.is_float() => return in_register(Reg::XMM0),
            Some(_) => {}
            None if language == Language::Rust => return None,
            None if ty.size.or(ty.container().map(|container| container.size))? > 16 => {
                return Some(Object::at(ty, self.machine.word(Reg::RAX)?));
            }
            None if language == Language::Cpp && !ty.is_passed_by_value() => return None,
            None => {
                is_integer = [false; 2];
                mark_integers(ty, 0, &mut is_integer, 0)?;
            }
        }
        let (mut integers, mut vectors) =
            ([Reg::RAX, Reg::RDX].into_iter(), [Reg::XMM0, Reg(Reg::XMM0.0 + 1)].into_iter());
        let mut bits = 0;
        for (index, is_integer) in is_integer.into_iter().enumerate() {
            let reg = if is_integer { integers.next() } else { vectors.next() }?;
            bits |= u128::from(self.machine.word(reg)?) << (64 * index);
        }
        Some(Object::of_number(ty, Number::new(Kind::unsigned(128), bits)))
    }
}
