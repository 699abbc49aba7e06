//! Values as text, and how much of each was there to show.

use std::fmt::Write;

use super::frame::Frame;
use super::object::{Object, length_of};
use super::{Absence, Failure};
use crate::number::{Kind, Number};
use crate::program::types::{Builtin, Flavor, Member, Record, Shape, Type};
use crate::program::unit::Language;

/// How many scalars, and how many characters of one string, a value shows before `...`.
pub const MAX_SHOWN: usize = 200;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `true`, `65 'A'` and enumerators by name.
    Human,
    /// Decimal numbers only.
    Machine,
    /// The rest are for the prompt's `print`, and show a number's bits.
    Hex,
    Octal,
    Binary,
    Unsigned,
    Character,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Value,
    Partial,
    OptimizedOut,
    Error,
}

/// What writing a value came upon.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub has_known_bits: bool,
    /// The gravest reason why some bits are not known.
    pub failure: Option<Failure>,
    /// Whether `...` stands for a part of it.
    pub is_cut: bool,
}

impl Coverage {
    pub fn state(self) -> State {
        match (self.failure, self.has_known_bits) {
            (None, _) => State::Value,
            (Some(_), true) => State::Partial,
            (Some(Failure::Unavailable(_)), false) => State::OptimizedOut,
            (Some(_), false) => State::Error,
        }
    }
}

/// Appends an object's value, or the reason why there is none, to `out`.
pub fn write_value<'a>(
    out: &mut String,
    frame: &Frame<'_, 'a>,
    object: &Result<Object<'a>, Failure>,
    style: Style,
) -> Coverage {
    write_value_within(out, frame, object, style, MAX_SHOWN)
}

/// Does what [`write_value`] does, with `limit` in place of [`MAX_SHOWN`].
pub fn write_value_within<'a>(
    out: &mut String,
    frame: &Frame<'_, 'a>,
    object: &Result<Object<'a>, Failure>,
    style: Style,
    limit: usize,
) -> Coverage {
    let mut writer = Writer { out, frame, style, limit, room: limit, depth: 0, coverage: Coverage::default() };
    writer.value(object.clone());
    writer.coverage
}

/// Appends a number as a value of a scalar type.
pub fn write_number(out: &mut String, ty: &Type<'_>, value: Number, style: Style) {
    let _ = match (ty.shape(), style) {
        (Shape::Pointer { .. }, _) => write!(out, "{:#x}", value.bits()),
        (_, Style::Hex) => write!(out, "{:#x}", value.bits()),
        (_, Style::Octal) if value.bits() != 0 => write!(out, "0{:o}", value.bits()),
        (_, Style::Binary) => write!(out, "{:b}", value.bits()),
        (_, Style::Unsigned) if !value.kind().is_float() => write!(out, "{}", value.bits()),
        (_, Style::Character) if !value.kind().is_float() => {
            write!(out, "{} '{}'", value.bits() as i8, (value.bits() as u8).escape_ascii())
        }
        // Widened, so that the text reads back to the same number in any precision.
        (_, Style::Machine) if value.kind().is_float() && value.kind().bits() < 64 => {
            write!(out, "{}", value.convert(Kind::F64))
        }
        (Shape::Number(Flavor::Bool), Style::Human) if value.bits() <= 1 => write!(out, "{}", value.bits() == 1),
        (Shape::Number(Flavor::Char), Style::Human) => {
            let is_shown = |c: &char| (c.is_ascii() || value.kind().bits() > 8) && !c.is_control();
            match u32::try_from(value.bits()).ok().and_then(char::from_u32).filter(is_shown) {
                Some(c) => write!(out, "{value} {c:?}"),
                None => write!(out, "{value}"),
            }
        }
        (Shape::Enumeration(values), Style::Human) => match values.iter().find(|(_, known)| *known == value) {
            Some((name, _)) => out.write_str(name),
            None => write!(out, "{value}"),
        },
        _ => write!(out, "{value}"),
    };
}

pub fn number_text(ty: &Type<'_>, value: Number, style: Style) -> String {
    let mut text = String::new();
    write_number(&mut text, ty, value, style);
    text
}

pub fn is_byte_char(ty: &Type<'_>) -> bool {
    // `uint8_t` is a character type too, but holds no text.
    ty.flavor() == Flavor::Char && ty.size == Some(1) && ty.name() != "unsigned char" && ty.name() != "signed char"
}

struct Writer<'w, 'a> {
    out: &'w mut String,
    frame: &'w Frame<'w, 'a>,
    style: Style,
    limit: usize,
    /// How many more values may be written.
    room: usize,
    depth: usize,
    coverage: Coverage,
}

impl<'a> Writer<'_, 'a> {
    fn value(&mut self, object: Result<Object<'a>, Failure>) {
        self.room = self.room.saturating_sub(1);
        self.depth += 1;
        let written = match object {
            Ok(_) if self.depth > MAX_DEPTH => Err(Failure::Unsupported("a value nested this deep")),
            object => object.and_then(|object| self.object(&object)),
        };
        self.depth -= 1;
        if let Err(failure) = written {
            self.failure(failure);
        }
    }

    fn failure(&mut self, failure: Failure) {
        let _ = match failure {
            Failure::Unavailable(Absence::ImplicitPointer) => write!(self.out, "<implicit pointer>"),
            Failure::Unavailable(_) => write!(self.out, "<optimized out>"),
            other => write!(self.out, "<error: {other}>"),
        };
        if matches!(self.coverage.failure, None | Some(Failure::Unavailable(_))) {
            self.coverage.failure = Some(failure);
        }
    }

    fn object(&mut self, object: &Object<'a>) -> Result<(), Failure> {
        // A container whose contents cannot be read is shown as the members that it has.
        if let Some(container) = object.ty.container() {
            match (object.elements_in(self.frame, container), object.ty.shape()) {
                (Ok((first, length)), _) => {
                    let brackets = if container.language == Language::Rust { ["[", "]"] } else { ["{", "}"] };
                    self.contents(&first, length, container.is_text, brackets);
                    return Ok(());
                }
                (Err(failure), Shape::Unsupported(_)) => return Err(failure),
                (Err(_), _) => {}
            }
        }
        match object.ty.shape() {
            Shape::Array { element, extent } => {
                let length = match length_of(self.frame, extent)? {
                    Some(length) => length,
                    // A flexible array member has no length of its own.
                    None if self.depth > 1 => 0,
                    None => return Err(Absence::NoBound.into()),
                };
                let is_text =
                    is_byte_char(element) && length > 0 && matches!(self.style, Style::Human | Style::Machine);
                if !(is_text && self.string(object, element, length, true).is_ok()) {
                    self.elements(object, element, length, ["{", "}"]);
                }
            }
            Shape::Record(record) => self.record(object, record)?,
            Shape::Complex(kind) => {
                let loader = self.frame.code().map(|code| code.module.program.loader).ok_or(Absence::NoLocation)?;
                self.elements(object, loader.builtin(Builtin::Number(*kind, Flavor::Plain)), 2, ["{", "}"]);
            }
            Shape::Function => drop(write!(self.out, "{:#x}", object.address()?)),
            Shape::Void => return Err(Failure::Unsupported("a value of type void")),
            Shape::Unsupported(what) => return Err(Failure::Unsupported(what)),
            _ => self.scalar(object)?,
        }
        Ok(())
    }

    fn scalar(&mut self, object: &Object<'a>) -> Result<(), Failure> {
        let bits = object.bits(self.frame);
        self.coverage.has_known_bits |= bits.known != 0;
        let value = object.number_from(bits)?;
        write_number(self.out, object.ty, value, self.style);
        if let Shape::Pointer { target, .. } = object.ty.shape()
            && is_byte_char(target.get())
        {
            self.out.push(' ');
            // A pointer may point anywhere; the pointer is still known.
            if self.string(&Object::at(target.get(), value.bits() as u64), target.get(), u64::MAX, true).is_err() {
                self.out.pop();
            }
        }
        Ok(())
    }

    /// Writes nothing unless every character is known.
    fn string(
        &mut self,
        first: &Object<'a>,
        element: &'a Type<'a>,
        length: u64,
        ends_at_zero: bool,
    ) -> Result<(), Failure> {
        let mut bytes = Vec::new();
        let mut is_whole = length <= self.limit as u64;
        for index in 0..length.min(self.limit as u64) {
            let byte = first.part(element, 8 * index).number(self.frame)?.bits() as u8;
            // A C string ends at its zero; an array goes on, since its other elements are values too.
            if byte == 0 && ends_at_zero && length == u64::MAX {
                is_whole = true;
                break;
            }
            bytes.push(byte);
        }
        while ends_at_zero && bytes.pop_if(|byte| *byte == 0).is_some() {}
        self.coverage.has_known_bits = true;
        self.out.push('"');
        for chunk in bytes.utf8_chunks() {
            let _ = write!(
                self.out,
                "{}{}",
                chunk.valid().escape_debug().to_string().replace("\\'", "'"),
                chunk.invalid().escape_ascii()
            );
        }
        self.coverage.is_cut |= !is_whole;
        self.out.push_str(if is_whole { "\"" } else { "\"..." });
        Ok(())
    }

    /// Writes items between brackets while there is room.
    fn list<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        [open, close]: [&str; 2],
        mut write: impl FnMut(&mut Self, T),
    ) {
        self.out.push_str(open);
        for (number, item) in items.enumerate() {
            self.out.push_str(if number == 0 { "" } else { ", " });
            if self.room == 0 {
                self.out.push_str("...");
                self.coverage.is_cut = true;
                break;
            }
            write(self, item);
        }
        self.out.push_str(close);
    }

    fn elements(&mut self, first: &Object<'a>, element: &'a Type<'a>, length: u64, brackets: [&str; 2]) {
        self.list(0..length, brackets, |writer, index| {
            writer.value(first.element(writer.frame, element, index as i64))
        });
    }

    fn record(&mut self, object: &Object<'a>, record: &'a Record<'a>) -> Result<(), Failure> {
        if let Some((pointer, length)) = object.ty.slice_parts() {
            return self.slice(object, pointer, length);
        }
        if record.variants.is_empty() {
            self.members(object, &record.members);
            return Ok(());
        }
        let variant = object.variant(self.frame, record)?;
        if !record.members.is_empty() {
            self.members(object, &record.members);
            self.out.push(' ');
        }
        self.coverage.has_known_bits = true;
        let Some(variant) = variant else {
            self.out.push_str("<invalid variant>");
            return Ok(());
        };
        self.out.push_str(&variant.name);
        match variant.ty.get().shape() {
            Shape::Void => {}
            // rustc gives each variant a record of its own name, which holds the fields.
            Shape::Record(Record { members, variants, .. })
                if variants.is_empty() && (members.is_empty() || variant.ty.get().name() == variant.name) =>
            {
                if !members.is_empty() {
                    self.members(&object.member(self.frame, variant)?, members);
                }
            }
            _ => self.list([variant].into_iter(), ["(", ")"], |writer, payload| {
                writer.value(object.member(writer.frame, payload))
            }),
        }
        Ok(())
    }

    fn members(&mut self, object: &Object<'a>, members: &'a [Member<'a>]) {
        // rustc names the fields of tuples `__0`, `__1` and so on.
        let is_tuple = members.first().is_some_and(|first| first.name == "__0");
        self.list(members.iter(), if is_tuple { ["(", ")"] } else { ["{", "}"] }, |writer, member| {
            if member.is_base {
                let _ = write!(writer.out, "<{}> = ", member.ty.get().name());
            } else if !is_tuple && !member.name.is_empty() {
                let _ = write!(writer.out, "{} = ", member.name);
            }
            writer.value(object.member(writer.frame, member));
        });
    }

    fn slice(&mut self, object: &Object<'a>, pointer: &'a Member<'a>, length: &'a Member<'a>) -> Result<(), Failure> {
        let Some((first, count)) = object.contents(self.frame) else {
            // Half a slice, or one that is not set yet, is shown as the two fields that it is.
            self.list([pointer, length].into_iter(), ["{", "}"], |writer, member| {
                let _ = write!(writer.out, "{} = ", member.name);
                writer.value(object.member(writer.frame, member));
            });
            return Ok(());
        };
        let is_str =
            ["&str", "&mut str", "*const str"].contains(&object.ty.name()) || object.ty.name().contains("Box<str");
        self.contents(&first, count, is_str, ["[", "]"]);
        Ok(())
    }

    fn contents(&mut self, first: &Object<'a>, length: u64, is_text: bool, brackets: [&str; 2]) {
        self.coverage.has_known_bits = true;
        if !(is_text && self.string(first, first.ty, length, false).is_ok()) {
            self.elements(first, first.ty, length, brackets);
        }
    }
}
