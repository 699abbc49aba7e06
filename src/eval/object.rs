//! A typed object in its storage: reaching its members, elements and targets, and reading its value.

use super::frame::{Code, Frame, Position};
use super::storage::{Bits, Place, Storage};
use super::{Absence, Failure, Marks};
use crate::number::{Kind, Number, low_bits};
use crate::program::containers::{Container, Layout};
use crate::program::location::Location;
use crate::program::ops::{Expression, Fault, Op, OpKind};
use crate::program::types::{ArrayBound, Extent, Member, Record, Shape, Type};
use crate::program::variable::Variable;

const NOT_SET_UP: Failure = Failure::Undefined("the container is not set up, or its contents cannot be read");

#[derive(Clone)]
pub struct Object<'a> {
    pub ty: &'a Type<'a>,
    pub storage: Storage<'a>,
    /// The offset of the object within its storage.
    pub bit_offset: u64,
    /// Only a bitfield has this.
    bit_size: Option<u32>,
    /// Whether the program's own pointers or indexes led here, so that a bad address is not the debug info's.
    is_indirect: bool,
}

impl<'a> Object<'a> {
    #[inline]
    pub fn new(ty: &'a Type<'a>, storage: Storage<'a>) -> Self {
        Self { ty, storage, bit_offset: 0, bit_size: None, is_indirect: false }
    }

    pub fn of_number(ty: &'a Type<'a>, value: Number) -> Self {
        Self::new(ty, Storage::Whole(Place::Value(value)))
    }

    /// What a pointer with this value points to.
    pub fn at(ty: &'a Type<'a>, address: u64) -> Self {
        Self { is_indirect: true, ..Self::new(ty, Storage::Whole(Place::Memory(address))) }
    }

    pub fn of_variable(
        frame: &Frame<'_, 'a>,
        variable: &'a Variable<'a>,
        location: &'a Location<'a>,
    ) -> Result<Self, Failure> {
        let expression = frame.select(location)?;
        if variable.is_discarded_thread_local(expression) {
            return Err(Absence::Discarded.into());
        }
        let storage = match frame.code() {
            Some(code) if variable.is_external => locate_external(frame, code, variable, expression)?,
            _ => frame.locate(expression)?,
        };
        Self::filling(frame, variable.ty(), storage)
    }

    /// An object that takes up the whole of a location.
    pub fn filling(frame: &Frame<'_, 'a>, ty: &'a Type<'a>, storage: Storage<'a>) -> Result<Self, Failure> {
        let size = ty.size.map(|bytes| bytes.saturating_mul(8));
        match &storage {
            Storage::Whole(Place::Missing(failure)) => return Err(*failure),
            Storage::Whole(place) => place.require(ty.scalar.map(|kind| kind.bits().into()).or(size).unwrap_or(0))?,
            Storage::Pieces(pieces) => {
                let described = pieces.iter().fold(0u64, |sum, piece| sum.saturating_add(piece.bits));
                if size.is_some_and(|size| described > size) {
                    frame.mark(Marks::EXCESS_PIECES);
                }
            }
        }
        Ok(Self::new(ty, storage))
    }

    /// The object of type `ty` that starts `bit_offset` into this one.
    pub fn part(&self, ty: &'a Type<'a>, bit_offset: u64) -> Self {
        let (storage, bit_offset) = match self.storage {
            // Keeping memory offsets in the address lets them be negative.
            Storage::Whole(Place::Memory(base)) => {
                let bits = self.bit_offset.wrapping_add(bit_offset) as i64;
                (Storage::Whole(Place::Memory(base.wrapping_add_signed(bits >> 3))), bits as u64 & 7)
            }
            ref other => (other.clone(), self.bit_offset.wrapping_add(bit_offset)),
        };
        Self { ty, storage, bit_offset, bit_size: None, is_indirect: self.is_indirect }
    }

    pub fn member(&self, frame: &Frame<'_, 'a>, member: &'a Member<'a>) -> Result<Self, Failure> {
        let Some(locator) = &member.locator else {
            return Ok(Self { bit_size: member.bit_size, ..self.part(member.ty.get(), member.bit_offset) });
        };
        // A virtual base is found through the object's own table, which may not be set up yet.
        let address = frame.compute(locator, Some(self.address()?)).map_err(blame_program)?;
        Ok(Self::at(member.ty.get(), address.bits() as u64))
    }

    /// The object `index` elements on from one of type `element` at this object's start. Bits follow bits directly.
    pub fn element(&self, frame: &Frame<'_, 'a>, element: &'a Type<'a>, index: i64) -> Result<Self, Failure> {
        if self.bit_size == Some(1) {
            return Ok(Self { bit_size: self.bit_size, ..self.part(element, index as u64) });
        }
        let distance = if index == 0 { 0 } else { size_of(frame, element)?.wrapping_mul(index as u64) };
        Ok(self.part(element, distance.wrapping_mul(8)))
    }

    /// The same object, reached by a user's index and not by the debug info alone.
    pub fn indirect(self) -> Self {
        Self { is_indirect: true, ..self }
    }

    /// What this pointer points to.
    pub fn target(&self, frame: &Frame<'_, 'a>, ty: &'a Type<'a>) -> Result<Self, Failure> {
        let Some((Place::Pointer { target, offset }, 0, 0, 64)) = self.storage.parts(self.bit_offset, 64).next() else {
            return Ok(Self::at(ty, self.number(frame)?.bits() as u64));
        };
        let variable = target.variable().ok_or(Fault::BadReference)?;
        let whole = frame.deeper(|| Self::of_variable(frame, variable, variable.location()))?;
        Ok(whole.part(ty, (offset as u64).wrapping_mul(8)))
    }

    /// The address of the first byte, if that is in memory.
    pub fn address(&self) -> Result<u64, Failure> {
        match self.storage.parts(self.bit_offset, 8).next() {
            Some((Place::Memory(base), offset, 0, 8)) if self.bit_size.is_none() => Ok(base.wrapping_add(offset / 8)),
            Some((Place::Missing(failure), ..)) => Err(failure),
            _ => Err(Failure::Undefined("it has no address")),
        }
    }

    /// How many bits of its storage the object takes.
    pub fn width(&self) -> u64 {
        let bits = self.bit_size.or(self.ty.scalar.map(Kind::bits));
        bits.map_or(self.ty.size.unwrap_or(1).saturating_mul(8), u64::from)
    }

    /// The places that hold some of the object.
    pub fn places(&self) -> impl Iterator<Item = Place<'a>> {
        self.storage.parts(self.bit_offset, self.width()).map(|(place, ..)| place)
    }

    /// Reads up to 128 bits from the object's start, to see whether that can be done.
    pub fn read_start(&self, frame: &Frame<'_, 'a>) -> Result<(), Failure> {
        if self.width() == 0 {
            return Ok(());
        }
        self.storage.bits(frame, self.bit_offset, self.width().min(128) as u32).failure.map_or(Ok(()), Err)
    }

    /// The bits of an object whose type is scalar.
    #[inline]
    pub fn bits(&self, frame: &Frame<'_, 'a>) -> Bits {
        let width = self.width().clamp(1, 128) as u32;
        let mut bits = match &self.storage {
            Storage::Whole(place) => match place.require(self.bit_offset.saturating_add(width.into())) {
                Ok(()) => match place.bits(frame, self.bit_offset, width) {
                    Ok(value) => return Bits { value, known: low_bits(width), failure: None },
                    Err(failure) => Bits { value: 0, known: 0, failure: Some(failure) },
                },
                Err(_) => {
                    Bits { value: 0, known: 0, failure: Some(Failure::Undefined("it lies outside the variable")) }
                }
            },
            pieces => pieces.bits(frame, self.bit_offset, width),
        };
        if self.is_indirect {
            bits.failure = bits.failure.map(blame_program);
        }
        bits
    }

    #[inline]
    pub fn number(&self, frame: &Frame<'_, 'a>) -> Result<Number, Failure> {
        self.number_from(self.bits(frame))
    }

    /// What the object would hold after being assigned a number of its own type. A bitfield keeps only the low bits.
    pub fn fitted(&self, value: Number) -> Result<Number, Failure> {
        let known = low_bits(self.width() as u32);
        self.number_from(Bits { value: value.bits() & known, known, failure: None })
    }

    #[inline]
    pub fn number_from(&self, bits: Bits) -> Result<Number, Failure> {
        let kind = self.ty.scalar.ok_or(Failure::Unsupported("a value of this type as a number"))?;
        match (bits.failure, self.bit_size) {
            (Some(failure), _) => Err(failure),
            (None, Some(width)) if kind.is_signed() => {
                Ok(Number::new(Kind::signed(width as u8), bits.value).convert(kind))
            }
            (None, _) => Ok(Number::new(kind, bits.value)),
        }
    }

    /// The first element and the length of a standard vector or string.
    pub fn elements_in(&self, frame: &Frame<'_, 'a>, container: &Container<'a>) -> Result<(Self, u64), Failure> {
        let word = |offset: u64| {
            let bits = self.storage.bits(frame, self.bit_offset.wrapping_add(offset.wrapping_mul(8)), 64);
            bits.failure.map_or(Ok(bits.value as u64), Err)
        };
        let size = size_of(frame, container.element)?;
        let (start, length) = match container.layout {
            Layout::Bits { start, end, bits_at_end } => {
                let bytes = word(end)?.checked_sub(word(start)?).ok_or(NOT_SET_UP)?;
                let rest = self.storage.bits(frame, self.bit_offset.wrapping_add(bits_at_end.wrapping_mul(8)), 32);
                let rest = rest.failure.map_or(Ok(rest.value as u64), Err)?;
                (word(start)?, bytes.saturating_mul(8).saturating_add(rest))
            }
            Layout::CountedBits { start, length } => (word(start)?, word(length)?),
            Layout::Counted { start, length } => (word(start)?, word(length)?),
            Layout::Bounded { start, end } => {
                let bytes = word(end)?.checked_sub(word(start)?).filter(|bytes| size > 0 && bytes % size == 0);
                (word(start)?, bytes.ok_or(NOT_SET_UP)? / size)
            }
            Layout::ShortOrLong if word(0)? & 1 == 1 => (word(16)?, word(8)?),
            Layout::ShortOrLong => return Ok((self.part(container.element, 8), (word(0)? & 0xff) >> 1)),
        };
        // Before its constructor has run, a container holds garbage.
        let has_bits = matches!(container.layout, Layout::Bits { .. } | Layout::CountedBits { .. });
        let bytes = if has_bits { Some(length.div_ceil(8)) } else { length.checked_mul(size) };
        let last = bytes.and_then(|bytes| start.checked_add(bytes.saturating_sub(1))).ok_or(NOT_SET_UP)?;
        if length > 0 && size > 0 && [start, last].iter().any(|address| frame.machine.load(*address, 1).is_none()) {
            return Err(NOT_SET_UP);
        }
        Ok((Self { bit_size: has_bits.then_some(1), ..Self::at(container.element, start) }, length))
    }

    /// The first element and the length of a slice, a vector or a string, if it is one whose contents can be read.
    pub fn contents(&self, frame: &Frame<'_, 'a>) -> Option<(Self, u64)> {
        if let Some(container) = self.ty.container() {
            return self.elements_in(frame, container).ok();
        }
        let (pointer, length) = self.ty.slice_parts()?;
        let Shape::Pointer { target, .. } = pointer.ty.get().shape() else { return None };
        let first = self.member(frame, pointer).ok()?.target(frame, target.get()).ok()?;
        let count = self.member(frame, length).ok()?.number(frame).ok()?.bits() as u64;
        let is_empty = count == 0 || first.ty.size == Some(0);
        (is_empty || first.storage.bits(frame, first.bit_offset, 8).failure.is_none()).then_some((first, count))
    }

    /// The variant that a Rust enum holds; `None` if its discriminant matches none.
    pub fn variant(&self, frame: &Frame<'_, 'a>, record: &'a Record<'a>) -> Result<Option<&'a Member<'a>>, Failure> {
        let tag = record.discriminant.as_ref().map(|member| self.member(frame, member)?.number(frame)).transpose()?;
        let matches = |value: u128| tag.is_some_and(|tag| Number::new(tag.kind(), value) == tag);
        let exact = record.variants.iter().find(|variant| variant.tag.is_some_and(matches));
        let default = record.variants.iter().find(|variant| variant.tag.is_none());
        Ok(exact.or(default).map(|variant| &variant.member))
    }
}

fn blame_program(failure: Failure) -> Failure {
    if let Failure::Unreadable(address) = failure { Failure::BadPointer(address) } else { failure }
}

/// An external variable may be in another module than the code, and the executable may have made its own copy.
fn locate_external<'a>(
    frame: &Frame<'_, 'a>,
    code: &Code<'a>,
    variable: &Variable<'a>,
    expression: &'a Expression<'a>,
) -> Result<Storage<'a>, Failure> {
    let module = frame.modules.of(variable.die.unit.program).ok_or(Failure::Undefined("its library is not loaded"))?;
    if let Some(offset) = expression.thread_local_offset()
        && let Some(address) = module.exported_thread_local(frame.machine, offset)
    {
        return Ok(Storage::Whole(Place::Memory(address)));
    }
    if let [Op { kind: OpKind::Address(address), .. }] = expression.ops[..]
        && let Some(slot) = module.program.elf.slot_of_object(address)
        && let Some(real) = module.slot(frame.machine, slot).filter(|real| *real != 0)
    {
        return Ok(Storage::Whole(Place::Memory(real)));
    }
    Frame { position: Position::In(&Code { module, ..*code }), ..*frame }.locate(expression)
}

/// An array's number of elements; `None` if its type states none.
pub fn length_of<'a>(frame: &Frame<'_, 'a>, extent: &'a Extent<'a>) -> Result<Option<u64>, Failure> {
    let bound = match &extent.bound {
        ArrayBound::Unknown => return Ok(None),
        ArrayBound::Constant(bound) => *bound,
        ArrayBound::Expression(expression) => frame.compute(expression, None)?.extended() as u64,
        ArrayBound::Variable(die) => {
            let variable = die.variable().ok_or(Fault::BadReference)?;
            Object::of_variable(frame, variable, variable.location())?.number(frame)?.extended() as u64
        }
    };
    Ok(Some(extent.length_for(bound)))
}

/// A type's size in bytes, which for a variable-length array depends on the frame.
pub fn size_of<'a>(frame: &Frame<'_, 'a>, ty: &'a Type<'a>) -> Result<u64, Failure> {
    match (ty.size, ty.shape()) {
        (Some(size), _) => Ok(size),
        (None, Shape::Array { element, extent }) => {
            Ok(length_of(frame, extent)?.ok_or(Absence::NoBound)?.wrapping_mul(size_of(frame, element)?))
        }
        (None, _) if let Some(container) = ty.container() => Ok(container.size),
        // As in GNU C.
        (None, Shape::Void | Shape::Function) => Ok(1),
        (None, _) => Err(Failure::Unsupported("the size of an incomplete type")),
    }
}
