//! Values in lldb's words, and the children that lldb gives them.

use rustc_apfloat::{Float, ieee};

use crate::eval::format::{Style, write_value};
use crate::eval::frame::Frame;
use crate::eval::object::{Object, length_of};
use crate::eval::{Absence, Failure};
use crate::number::{FloatFormat, Kind, Number};
use crate::program::declarator::Spelling;
use crate::program::types::{Flavor, Record, Shape};
use crate::query::reading::{Doubt, Reading};
use crate::report::Printed;

const MAX_ELEMENTS: u64 = 10_000;

type Child<'a> = (String, Result<Object<'a>, Failure>);

/// lldb says "optimized out" only of a variable that has no location at all.
pub fn printed(frame: &Frame<'_, '_>, read: impl FnOnce() -> Result<String, Failure>) -> Printed {
    match Reading::of(frame, read).without_recovered() {
        Reading::Shown(text) => Printed::Text(text),
        Reading::Unavailable(Absence::NoLocation) => Printed::OptimizedOut,
        Reading::Recovered(_)
        | Reading::Unavailable(_)
        | Reading::CannotTell(Doubt::Failed(Failure::Unreadable(_) | Failure::BadPointer(_))) => Printed::Irretrievable,
        Reading::CannotTell(_) => Printed::NotEvaluable,
    }
}

/// lldb prints with LLVM's own floats, of which these are a port, and pads with at most six zeros.
fn float_text(value: Number) -> String {
    match value.kind() {
        Kind::F32 => format!("{:6}", ieee::Single::from_bits(value.bits())),
        Kind::Float(FloatFormat::X87) => format!("{:6}", ieee::X87DoubleExtended::from_bits(value.bits())),
        Kind::Float(FloatFormat::Quad) => format!("{:6}", ieee::Quad::from_bits(value.bits())),
        _ => format!("{:6}", ieee::Double::from_bits(value.convert(Kind::F64).bits())),
    }
}

/// A value that no enumerator has is a union of flags, if each enumerator is one bit or made of earlier ones.
fn flags_text(enumerators: &[(&str, u128)], value: u128) -> Option<String> {
    let mut covered = 0;
    for (_, bits) in enumerators {
        if *bits == value || (bits.count_ones() != 1 && bits & !covered != 0) {
            return None;
        }
        covered |= bits;
    }
    let mut widest_first = enumerators.to_vec();
    widest_first.sort_by_key(|(_, bits)| std::cmp::Reverse(bits.count_ones()));
    let mut words = Vec::new();
    let mut rest = value;
    for (name, bits) in widest_first {
        if bits != 0 && rest & bits == bits {
            words.push(name.to_string());
            rest &= !bits;
        }
    }
    if rest != 0 || value == 0 {
        words.push(format!("{rest:#x}"));
    }
    Some(words.join(" | "))
}

pub fn text_of<'a>(frame: &Frame<'_, 'a>, object: Object<'a>) -> Result<String, Failure> {
    let ty = object.ty;
    let human = || {
        let mut text = String::new();
        write_value(&mut text, frame, &Ok(object.clone()), Style::Human);
        text
    };
    if ty.scalar.is_none() {
        if let Some(failure) = object.storage.bits(frame, object.bit_offset, object.width().clamp(1, 8) as u32).failure
        {
            return Err(failure);
        }
        return Ok(match (ty.container(), ty.shape()) {
            (Some(container), _) if container.is_text => human(),
            (Some(container), _) => format!("size={}", object.elements_in(frame, container)?.1),
            (_, Shape::Array { element, .. }) if element.flavor() == Flavor::Char => human(),
            _ => ty.spelled(Spelling::Named),
        });
    }
    let value = object.number(frame)?;
    Ok(match ty.shape() {
        Shape::Pointer { .. } => {
            let string = human().split_once(" \"").map(|(_, rest)| format!(" \"{rest}"));
            format!("{:#018x}{}", value.bits(), string.unwrap_or_default())
        }
        Shape::Number(Flavor::Char) => format!("'{}'", [value.bits() as u8].escape_ascii()).replace("\\x00", "\\0"),
        Shape::Enumeration(values) => {
            let enumerators: Vec<_> = values.iter().map(|(name, known)| (&**name, known.bits())).collect();
            flags_text(&enumerators, value.bits()).unwrap_or_else(human)
        }
        _ if value.kind().is_float() => float_text(value),
        _ => human(),
    })
}

fn elements<'a>(frame: &Frame<'_, 'a>, first: &Object<'a>, length: u64) -> Vec<Child<'a>> {
    let element = |index: u64| (format!("[{index}]"), first.element(frame, first.ty, index as i64));
    (0..length.min(MAX_ELEMENTS)).map(element).collect()
}

fn members<'a>(frame: &Frame<'_, 'a>, object: &Object<'a>, record: &'a Record<'a>) -> Vec<Child<'a>> {
    let mut all = Vec::new();
    for member in record.members.iter().filter(|member| !member.name.starts_with("_vptr")) {
        let name = match &*member.name {
            _ if member.is_base => member.ty.get().spelled(Spelling::Named),
            "" => "<null>".into(),
            name => name.into(),
        };
        all.push((name, object.member(frame, member)));
    }
    all
}

/// A pointer to a record has the record's members. Any other has one child, which is named after itself.
pub fn children<'a>(frame: &Frame<'_, 'a>, object: &Object<'a>, name: &str) -> Vec<Child<'a>> {
    if let Some(container) = object.ty.container() {
        return match object.elements_in(frame, container) {
            Ok((first, length)) if !container.is_text => elements(frame, &first, length),
            _ => Vec::new(),
        };
    }
    match object.ty.shape() {
        Shape::Record(record) => members(frame, object, record),
        Shape::Array { element, extent } => {
            elements(frame, &object.part(element, 0), length_of(frame, extent).ok().flatten().unwrap_or(0))
        }
        Shape::Pointer { target, is_reference } => match (object.target(frame, target.get()), target.get().shape()) {
            (_, Shape::Void | Shape::Function) => Vec::new(),
            (Ok(record), Shape::Record(_)) => children(frame, &record, name),
            (target, _) => vec![(format!("{}{name}", if *is_reference { '&' } else { '*' }), target)],
        },
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_enumeration_of_flags_is_taken_apart() {
        let flags = [("A", 1), ("B", 2), ("C", 4), ("AB", 3)];
        assert_eq!(flags_text(&flags, 5).unwrap(), "A | C");
        assert_eq!(flags_text(&flags, 15).unwrap(), "AB | C | 0x8");
        assert_eq!(flags_text(&flags, 3), None);
        assert_eq!(flags_text(&[("A", 1), ("F", 6)], 7), None);
    }
}
