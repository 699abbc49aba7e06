//! From a function's debug info to the way in which it is called (System V ABI, 3.2.3).

use std::collections::VecDeque;

use super::callable::{Callable, Domain, Leaf};
use crate::compiler::harness::ARENA_SIZE;
use crate::number::{Kind, low_bits};
use crate::program::function::Function;
use crate::program::names::without_arguments;
use crate::program::types::{Flavor, Shape, Type};
use crate::program::unit::Language;
use crate::report::NotCalled;

const MAX_LEAVES: usize = 192;
/// Pointers lead this far from an argument. Those beyond are null.
const MAX_DEPTH: usize = 3;
/// How many elements a pointer's object has, and how many of those get values of their own.
const CHARACTERS: (u64, u64) = (256, 24);
const NUMBERS: (u64, u64) = (64, 8);
const RECORDS: (u64, u64) = (2, 2);
const REGISTERS_FOR_INTEGERS: u64 = 6;

/// A place in an object, with the path that leads to it.
#[derive(Clone)]
struct Spot {
    path: String,
    object: usize,
    bit_offset: u64,
    depth: usize,
}

/// An object whose leaves are still to be added.
struct Pointee<'a> {
    /// This is `None` for plain bytes.
    element: Option<&'a Type<'a>>,
    count: u64,
    spot: Spot,
}

struct Builder<'a> {
    callable: Callable,
    language: Language,
    pending: VecDeque<Pointee<'a>>,
}

pub fn callable_of<'a>(function: &'a Function<'a>, symbol: &str) -> Result<Callable, NotCalled> {
    let routine = function.root().routine();
    let callable = Callable::new(without_arguments(&routine.name), symbol.into());
    if callable.is_main() {
        return Ok(callable);
    } else if function.is_variadic() {
        return Err(NotCalled::Variadic);
    }
    let mut builder = Builder { callable, language: routine.language, pending: VecDeque::new() };
    if let Some(ty) = function.return_type() {
        builder.add_result(ty)?;
    }
    let parameters = function.root().variables().iter().filter(|variable| variable.is_parameter);
    for (number, parameter) in parameters.enumerate() {
        let name =
            if parameter.name.is_empty() { format!("argument{}", number + 1) } else { parameter.name.to_string() };
        builder.add_parameter(name, parameter.ty())?;
    }
    // Going breadth first spends the leaves on what is nearest.
    while let Some(pointee) = builder.pending.pop_front() {
        builder.add_elements(&pointee)?;
    }
    if builder.callable.offsets().pop() > Some(ARENA_SIZE / 2) {
        Err(NotCalled::Signature)
    } else {
        Ok(builder.callable)
    }
}

fn is_character(ty: &Type<'_>) -> bool {
    ty.size == Some(1) && ty.flavor() == Flavor::Char
}

/// A class of the standard library has invariants that made-up members would break.
fn is_of_standard_library(ty: &Type<'_>) -> bool {
    let name = ty.plain().to_string();
    ["std::", "core::", "alloc::"].iter().any(|prefix| name.starts_with(prefix))
}

impl<'a> Builder<'a> {
    fn argument(&mut self, path: &str, is_float: bool) -> Result<Spot, NotCalled> {
        let bit_offset = self.callable.take_word(is_float).ok_or(NotCalled::Signature)?;
        Ok(Spot { path: path.into(), object: 0, bit_offset, depth: 0 })
    }

    fn push(&mut self, spot: &Spot, width: u32, domain: Domain) {
        let Spot { ref path, object, bit_offset, .. } = *spot;
        self.callable.leaves.push(Leaf { path: path.clone(), object, bit_offset, width, domain, is_argument: false });
    }

    fn add_result(&mut self, ty: &'a Type<'a>) -> Result<(), NotCalled> {
        match (ty.scalar, ty.size) {
            // Each build has its functions and variables at addresses of its own.
            (Some(_), _) if matches!(ty.shape(), Shape::Pointer { .. }) => {}
            (Some(kind), _) if ty.flavor() == Flavor::Bool => {
                self.callable.result_masks[usize::from(kind.is_float())] = 1
            }
            (Some(Kind::Float(format)), _) if format.bits() > 64 => return Err(NotCalled::Signature),
            // Two builds may give a NaN different signs.
            (Some(Kind::Float(format)), _) => self.callable.result_masks[1] = low_bits(format.bits() - 1) as u64,
            (Some(kind), _) => self.callable.result_masks[0] = low_bits(kind.bits().min(64)) as u64,
            (None, Some(size @ 17..)) => {
                let spot = self.argument("result", false)?;
                let object = self.callable.add_object(size);
                self.push(&spot, 64, Domain::Pointer { object, may_be_null: false });
            }
            // A small class is returned in memory if it has a destructor, which its type does not always tell.
            (None, _) if self.language == Language::Cpp => return Err(NotCalled::Signature),
            (None, _) => {}
        }
        Ok(())
    }

    fn add_parameter(&mut self, name: String, ty: &'a Type<'a>) -> Result<(), NotCalled> {
        let first = self.callable.leaves.len();
        let is_scalar = ty.scalar.is_some_and(|kind| kind.bits() <= 64);
        if let (true, Some(kind)) = (is_scalar, ty.scalar) {
            let spot = self.argument(&name, kind.is_float())?;
            self.add_value(ty, &spot, None)?;
            let leaf = self.callable.leaves.get_mut(first).ok_or(NotCalled::Signature)?;
            leaf.is_argument = true;
            if let Domain::Character { is_ascii: false } = leaf.domain {
                leaf.domain = Domain::Number(kind);
            }
        } else if ty.slice_parts().is_some() {
            let spot = self.argument(&name, false)?;
            self.argument(&name, false)?;
            self.add_value(ty, &spot, None)?;
        } else if self.language == Language::C && matches!((ty.shape(), ty.size), (Shape::Record(_), Some(1..=16))) {
            self.add_small_record(&name, ty)?;
        } else if ty.size != Some(0) {
            return Err(NotCalled::Signature);
        }
        self.callable.parameters.push((name, is_scalar.then_some(first)));
        Ok(())
    }

    /// Each half goes in a vector register if it has only floats, and in a general one otherwise.
    fn add_small_record(&mut self, name: &str, ty: &'a Type<'a>) -> Result<(), NotCalled> {
        let first = self.callable.leaves.len();
        self.add_value(ty, &Spot { path: name.into(), object: 0, bit_offset: 0, depth: 0 }, None)?;
        let mut leaves = self.callable.leaves.split_off(first);
        let mut starts = Vec::new();
        for half in 0..ty.size.unwrap_or(0).div_ceil(8) {
            let mut own = leaves.iter().filter(|leaf| leaf.bit_offset / 64 == half).peekable();
            own.peek().ok_or(NotCalled::Signature)?;
            let is_float = own.all(|leaf| matches!(leaf.domain, Domain::Number(Kind::Float(_))));
            starts.push(self.argument(name, is_float)?.bit_offset);
        }
        let is_union = matches!(ty.shape(), Shape::Record(record) if record.is_union);
        let is_packed = leaves.iter().any(|leaf| {
            leaf.width.is_power_of_two() && leaf.width >= 16 && leaf.bit_offset % u64::from(leaf.width) != 0
        });
        if is_union || is_packed || self.callable.integer_words > REGISTERS_FOR_INTEGERS {
            return Err(NotCalled::Signature);
        }
        for leaf in &mut leaves {
            leaf.bit_offset = starts[(leaf.bit_offset / 64) as usize] + leaf.bit_offset % 64;
        }
        self.callable.leaves.extend(leaves);
        Ok(())
    }

    /// What gets no leaf stays zero. That is a value of any type of C, and not of Rust.
    fn leave_zero(&self) -> Result<(), NotCalled> {
        if self.language == Language::Rust { Err(NotCalled::Signature) } else { Ok(()) }
    }

    fn add_value(&mut self, ty: &'a Type<'a>, spot: &Spot, bit_size: Option<u32>) -> Result<(), NotCalled> {
        let width = bit_size.or(ty.scalar.map(Kind::bits)).unwrap_or(0);
        if self.callable.leaves.len() >= MAX_LEAVES || width > 64 {
            return self.leave_zero();
        }
        let is_rust = self.language == Language::Rust;
        match (ty.shape(), ty.scalar) {
            (Shape::Number(Flavor::Bool), _) => {
                self.push(spot, width, Domain::Among(vec![(0, "false".into()), (1, "true".into())]))
            }
            (Shape::Number(Flavor::Char), _) if is_rust || width == 8 => {
                self.push(spot, width, Domain::Character { is_ascii: is_rust })
            }
            (Shape::Number(_), Some(kind)) => self.push(spot, width, Domain::Number(kind)),
            (Shape::Enumeration(names), _) if !names.is_empty() => {
                let values =
                    names.iter().map(|(name, value)| ((value.bits() & low_bits(width)) as u64, name.to_string()));
                self.push(spot, width, Domain::Among(values.collect()));
            }
            (Shape::Pointer { target, is_reference }, _) => {
                let may_be_null = !is_reference && spot.path != "this" && (!is_rust || ty.name().starts_with('*'));
                return self.add_pointer(spot, target.get(), may_be_null).map(drop);
            }
            (Shape::Record(_), _) if let Some((pointer, length)) = ty.slice_parts() => {
                let Shape::Pointer { target, .. } = pointer.ty.get().shape() else { return self.leave_zero() };
                let count = self.add_pointer(
                    &Spot { bit_offset: spot.bit_offset + pointer.bit_offset, ..spot.clone() },
                    target.get(),
                    false,
                )?;
                if ty.name().ends_with("str")
                    && let Some(text) = self.pending.back_mut()
                {
                    text.element = None;
                }
                let lengths = (0..=count).map(|length| (length, length.to_string())).collect();
                let path = format!("{}.len()", spot.path);
                self.push(
                    &Spot { path, bit_offset: spot.bit_offset + length.bit_offset, ..spot.clone() },
                    64,
                    Domain::Among(lengths),
                );
            }
            (Shape::Array { element, extent }, _) => {
                let limit = if is_character(element) { CHARACTERS.1 } else { NUMBERS.1 };
                let count = extent.constant().unwrap_or(0);
                if count > limit && !matches!(element.shape(), Shape::Number(_)) {
                    self.leave_zero()?;
                }
                return self.add_elements(&Pointee {
                    element: Some(element),
                    count: count.min(limit),
                    spot: spot.clone(),
                });
            }
            (Shape::Record(record), _) if record.variants.is_empty() && !is_of_standard_library(ty) => {
                let members = record
                    .members
                    .iter()
                    .filter(|member| member.locator.is_none() && !member.name.starts_with("_vptr"));
                for member in members.take(if record.is_union { 1 } else { usize::MAX }) {
                    let path = match spot.path.strip_suffix("[0]") {
                        _ if member.name.is_empty() => spot.path.clone(),
                        Some(pointer) if spot.bit_offset == 0 && spot.object != 0 => {
                            format!("{pointer}{}{}", if is_rust { "." } else { "->" }, member.name)
                        }
                        _ => format!("{}.{}", spot.path, member.name),
                    };
                    self.add_value(
                        member.ty.get(),
                        &Spot { path, bit_offset: spot.bit_offset + member.bit_offset, ..*spot },
                        member.bit_size,
                    )?;
                }
            }
            _ => return self.leave_zero(),
        }
        Ok(())
    }

    /// Gives the number of elements that get values.
    fn add_pointer(&mut self, spot: &Spot, target: &'a Type<'a>, may_be_null: bool) -> Result<u64, NotCalled> {
        if spot.depth >= MAX_DEPTH || !spot.bit_offset.is_multiple_of(64) {
            return self.leave_zero().map(|()| 0);
        } else if matches!(target.shape(), Shape::Function) {
            self.leave_zero()?;
            self.push(spot, 64, Domain::Callback);
            return Ok(0);
        }
        let element = target.size.filter(|size| *size > 0).map(|_| target);
        let (room, count) = match element {
            // clang describes a class of a library only by its name.
            None if self.language == Language::Cpp && !matches!(target.shape(), Shape::Void) => (CHARACTERS.0, 0),
            None => CHARACTERS,
            Some(element) if element.size == Some(1) && element.scalar.is_some() => CHARACTERS,
            Some(element) if matches!(element.shape(), Shape::Number(_)) => NUMBERS,
            Some(_) if spot.depth == 0 && (may_be_null || self.language == Language::Rust) => RECORDS,
            Some(_) => (1, 1),
        };
        if element.is_none() {
            self.leave_zero()?;
        }
        let object = self.callable.add_object(target.size.unwrap_or(1).max(1).saturating_mul(room).min(ARENA_SIZE));
        self.push(spot, 64, Domain::Pointer { object, may_be_null });
        let spot = Spot { path: spot.path.clone(), object, bit_offset: 0, depth: spot.depth + 1 };
        self.pending.push_back(Pointee { element, count, spot });
        Ok(count)
    }

    fn add_elements(&mut self, Pointee { element, count, spot }: &Pointee<'a>) -> Result<(), NotCalled> {
        let stride = 8 * element.and_then(|element| element.size).unwrap_or(1);
        for index in 0..*count {
            let spot =
                Spot { path: format!("{}[{index}]", spot.path), bit_offset: spot.bit_offset + index * stride, ..*spot };
            match element {
                Some(element) => self.add_value(element, &spot, None)?,
                None if self.callable.leaves.len() < MAX_LEAVES => {
                    self.push(&spot, 8, Domain::Character { is_ascii: self.language == Language::Rust });
                }
                None => {}
            }
        }
        Ok(())
    }
}
