//! How a function hands back a value of some type (System V x86-64 ABI, 3.2.3, and Itanium C++ ABI, 3.1.3).

use gimli::constants as dw;

use super::die::Entry;
use super::types::{Shape, Type};
use super::unit::Language;
use crate::number::{FloatFormat, Kind};

const MAX_DEPTH: usize = 16;
const MAX_SIZE_IN_REGISTERS: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passing {
    /// The caller gives an address, and gets it back.
    Memory,
    X87,
    /// The whole value is in one vector register.
    Vector,
    /// Each of two words is in a general register if it holds an integer, and otherwise in a vector register.
    Words {
        is_integer: [bool; 2],
    },
}

/// Whether a member function is a destructor, or a copy or move constructor, whose body the user has written.
fn is_users_special_member<'a>(class: &Entry<'a>, function: &Entry<'a>) -> bool {
    if function.flag(dw::DW_AT_artificial)
        || function.flag(dw::DW_AT_deleted)
        || function.number(dw::DW_AT_defaulted) == Some(dw::DW_DEFAULTED_in_class.0.into())
    {
        return false;
    }
    let [class_name, name] = [class, function].map(|entry| entry.text(dw::DW_AT_name).unwrap_or_default());
    if name.starts_with('~') {
        return true;
    }
    let is_the_class = |ty: &Type<'_>| ty.plain().die.is_some_and(|die| die.id() == class.die().id());
    let refers_to_class = |parameter: &Entry<'_>| match parameter.reference(dw::DW_AT_type) {
        Some(die) if let Shape::Pointer { target, is_reference: true } = die.as_type(0).shape() => {
            is_the_class(target.get())
        }
        _ => false,
    };
    // The first parameter is `this`.
    class_name.split('<').next() == Some(&name) && function.children().get(1).is_some_and(refers_to_class)
}

/// Whether a class must stay at one address, whatever its members are.
fn needs_an_address(ty: &Type<'_>) -> bool {
    let Some(class) = ty.plain().die.and_then(|die| die.read()) else { return false };
    // Only clang says so outright.
    if let Some(convention) = class.number(dw::DW_AT_calling_convention) {
        return convention == u64::from(dw::DW_CC_pass_by_reference.0);
    }
    class.children().iter().any(|child| match child.tag() {
        dw::DW_TAG_subprogram => is_users_special_member(&class, child),
        // Such a member points to a virtual table.
        dw::DW_TAG_member => child.flag(dw::DW_AT_artificial),
        _ => false,
    })
}

/// Adds a part of a small aggregate to how the rest is passed. Gives `None` for a part that the ABI does not place.
fn add_part(ty: &Type<'_>, offset: u64, passing: &mut Passing, depth: usize) -> Option<()> {
    match (ty.shape(), ty.scalar) {
        _ if depth > MAX_DEPTH => return None,
        _ if *passing == Passing::Memory => {}
        (_, Some(kind)) if !offset.is_multiple_of(kind.size() as u64) => *passing = Passing::Memory,
        (_, Some(kind)) if kind.bits() <= 64 => add_word(offset, !kind.is_float(), passing)?,
        (_, Some(kind)) if !kind.is_float() => *passing = Passing::Words { is_integer: [true; 2] },
        (_, Some(Kind::Float(FloatFormat::X87))) => *passing = Passing::X87,
        (Shape::Complex(kind), _) if kind.bits() <= 64 => {}
        (Shape::Record(_), _) if needs_an_address(ty) => *passing = Passing::Memory,
        (Shape::Record(record), _) => {
            for member in &record.members {
                let start = offset.saturating_add(member.bit_offset / 8);
                match member.bit_size {
                    Some(_) => add_word(start, true, passing)?,
                    None => add_part(member.ty.get(), start, passing, depth + 1)?,
                }
            }
            // A `long double` has its register only to itself.
            if *passing == Passing::X87 && record.members.len() > 1 {
                return None;
            }
        }
        (Shape::Array { element, extent }, _) => {
            for index in 0..extent.constant()?.min(MAX_SIZE_IN_REGISTERS) {
                add_part(element, offset.saturating_add(index.saturating_mul(element.size?)), passing, depth + 1)?;
            }
        }
        _ => return None,
    }
    Some(())
}

fn add_word(offset: u64, holds_integer: bool, passing: &mut Passing) -> Option<()> {
    if let Passing::Words { is_integer } = passing {
        *is_integer.get_mut(offset as usize / 8)? |= holds_integer;
    }
    Some(())
}

impl<'a> Type<'a> {
    /// Gives `None` where the type does not say, as for most of Rust's small aggregates.
    pub fn passing(&'a self, language: Language) -> Option<Passing> {
        let in_general_registers = Passing::Words { is_integer: [true; 2] };
        let is_vector = || self.plain().die.and_then(|die| die.read()).is_some_and(|it| it.flag(dw::DW_AT_GNU_vector));
        match self.scalar {
            Some(Kind::Float(FloatFormat::X87)) => Some(Passing::X87),
            Some(Kind::Float(_)) => Some(Passing::Vector),
            Some(_) => Some(in_general_registers),
            None if self.size.or(self.container().map(|container| container.size))? > MAX_SIZE_IN_REGISTERS => {
                Some(Passing::Memory)
            }
            None if is_vector() => Some(Passing::Vector),
            None if language == Language::Rust => self.slice_parts().map(|_| in_general_registers),
            None => {
                let mut passing = Passing::Words { is_integer: [false; 2] };
                add_part(self, 0, &mut passing, 0)?;
                Some(passing)
            }
        }
    }
}
