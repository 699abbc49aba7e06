//! Comparing two objects by their values, however large they are. Padding does not count.

use crate::eval::format::is_byte_char;
use crate::eval::frame::Frame;
use crate::eval::object::{Object, length_of};
use crate::eval::{Absence, Failure};
use crate::number::Number;
use crate::program::types::{Builtin, Flavor, Member, Shape};

/// Only slices that contain themselves nest deeper.
const MAX_DEPTH: usize = 64;

/// The first place at which two objects differ.
#[derive(Debug, PartialEq)]
pub struct Difference {
    /// What follows the object's name, as in `[250].x`.
    pub path: String,
    /// The two numbers there, or `None` if the objects differ in length, variant or shape.
    pub numbers: Option<[Number; 2]>,
}

/// What an object is made of.
enum Parts<'a> {
    Number(Number),
    Elements { first: Object<'a>, length: u64 },
    Members(Vec<&'a Member<'a>>),
}

/// Fails if a part of either that comes before any difference cannot be read.
pub fn first_difference<'a>(
    frame: &Frame<'_, 'a>,
    left: &Object<'a>,
    right: &Object<'a>,
) -> Result<Option<Difference>, Failure> {
    difference(frame, [left, right], 0)
}

/// Fails unless every part of an object can be read.
pub fn require_whole<'a>(frame: &Frame<'_, 'a>, object: &Object<'a>) -> Result<(), Failure> {
    first_difference(frame, object, object).map(drop)
}

fn parts<'a>(frame: &Frame<'_, 'a>, object: &Object<'a>, depth: usize) -> Result<Parts<'a>, Failure> {
    if depth > MAX_DEPTH {
        return Err(Failure::Unsupported("a value nested this deep"));
    }
    if let Some((first, length)) = object.contents(frame) {
        return Ok(Parts::Elements { first, length });
    }
    Ok(match object.ty.shape() {
        Shape::Array { element, extent } => {
            let length = match length_of(frame, extent)? {
                Some(length) => length,
                // A flexible array member has no length of its own.
                None if depth > 0 => 0,
                None => return Err(Absence::NoBound.into()),
            };
            Parts::Elements { first: object.part(element, 0), length }
        }
        Shape::Complex(kind) => {
            let loader = frame.code().ok_or(Absence::NoLocation)?.module.program.loader;
            Parts::Elements { first: object.part(loader.builtin(Builtin::Number(*kind, Flavor::Plain)), 0), length: 2 }
        }
        Shape::Record(record) if record.variants.is_empty() => Parts::Members(record.members.iter().collect()),
        Shape::Record(record) => Parts::Members(record.members.iter().chain(object.variant(frame, record)?).collect()),
        Shape::Function => Parts::Number(Number::generic(object.address()?)),
        Shape::Void if depth > 0 => Parts::Members(Vec::new()),
        Shape::Unsupported(what) => return Err(Failure::Unsupported(what)),
        _ => Parts::Number(object.number(frame)?),
    })
}

fn difference<'a>(frame: &Frame<'_, 'a>, pair: [&Object<'a>; 2], depth: usize) -> Result<Option<Difference>, Failure> {
    let [left, right] = pair;
    let here = |numbers| Ok(Some(Difference { path: String::new(), numbers }));
    let within = |part: String, found: Difference| Ok(Some(Difference { path: part + &found.path, ..found }));
    match (parts(frame, left, depth)?, parts(frame, right, depth)?) {
        (Parts::Number(own), Parts::Number(other)) if are_equal(own, other) => Ok(None),
        (Parts::Number(own), Parts::Number(other)) => here(Some([own, other])),
        (Parts::Elements { first: own, length }, Parts::Elements { first: other, length: other_length }) => {
            let element = |first: &Object<'a>, index: u64| first.element(frame, first.ty, index as i64);
            let shared = if own.ty.size == Some(0) { 0 } else { length.min(other_length) };
            for index in 0..shared {
                if let Some(found) = difference(frame, [&element(&own, index)?, &element(&other, index)?], depth + 1)? {
                    return within(format!("[{index}]"), found);
                }
            }
            // Two strings in arrays of different sizes are equal if the longer has only zeros left.
            let longer = if length > other_length { &own } else { &other };
            for index in length.min(other_length)..length.max(other_length) {
                if !is_byte_char(longer.ty) || !element(longer, index)?.number(frame)?.is_zero() {
                    return here(None);
                }
            }
            Ok(None)
        }
        (Parts::Members(own), Parts::Members(other)) => {
            if !own.iter().map(|member| &member.name).eq(other.iter().map(|member| &member.name)) {
                return here(None);
            }
            for (own, other) in own.into_iter().zip(other) {
                let members = [&left.member(frame, own)?, &right.member(frame, other)?];
                if let Some(found) = difference(frame, members, depth + 1)? {
                    return within(if own.name.is_empty() { String::new() } else { format!(".{}", own.name) }, found);
                }
            }
            Ok(None)
        }
        _ => here(None),
    }
}

/// Numbers of different types are equal only if each is the other without loss.
fn are_equal(left: Number, right: Number) -> bool {
    let is_negative = |number: Number| !number.kind().is_float() && number.kind().is_signed() && number.as_signed() < 0;
    let has_one_sign = left.kind().is_float() || right.kind().is_float() || is_negative(left) == is_negative(right);
    has_one_sign && left.same_as(right.convert(left.kind())) && right.same_as(left.convert(right.kind()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::number::Kind;

    #[test]
    fn numbers_are_equal_by_value_and_not_by_bits() {
        assert!(are_equal(Number::of(Kind::I32, 7), Number::of(Kind::U64, 7)));
        assert!(!are_equal(Number::of(Kind::I64, -1), Number::of(Kind::U64, -1)));
        assert!(!are_equal(Number::of(Kind::U8, 1), Number::of(Kind::I32, 257)));
        let float = |text| Number::parse(Kind::F64, text).unwrap();
        assert!(are_equal(float("2.0"), Number::of(Kind::I32, 2)));
        assert!(!are_equal(float("2.5"), Number::of(Kind::I32, 2)));
    }
}
