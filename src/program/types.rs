//! Source types. Members and pointer targets are read on first use, which is also what lets types be recursive.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use gimli::{AttributeValue, DwAt, constants as dw};

use super::Loader;
use super::die::{Die, Entry};
use super::ops::Expression;
use crate::number::{FloatFormat, Kind, Number, little_endian};

/// Chains of typedefs, qualifiers and arrays are far shorter; a longer one is a cycle.
const MAX_DEPTH: usize = 100;

/// What a number stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavor {
    Plain,
    Bool,
    Char,
}

/// A type that needs no debug info.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    Void,
    /// Stands for a type that is damaged or beyond us.
    Unknown,
    Number(Kind, Flavor),
}

pub struct Type<'a> {
    name: Option<Cow<'a, str>>,
    die: Option<Die<'a>>,
    /// `None` if it is unknown, or known only at run time.
    pub size: Option<u64>,
    /// For types whose values are one number: integers, floats, enumerations and pointers.
    pub scalar: Option<Kind>,
    shape: Shape<'a>,
    pointer: OnceLock<Box<Type<'a>>>,
}

pub enum Shape<'a> {
    Void,
    Unknown,
    Function,
    Number(Flavor),
    Complex(Kind),
    Enumeration(Vec<(Cow<'a, str>, Number)>),
    Pointer {
        target: TypeRef<'a>,
        is_reference: bool,
    },
    Array {
        element: &'a Type<'a>,
        extent: Extent<'a>,
    },
    Record(Record<'a>),
    /// A typedef or a qualifier. [`Type::shape`] looks through these.
    Alias {
        target: &'a Type<'a>,
        qualifier: Option<&'static str>,
    },
}

/// An array's length: `bound`, plus `adjustment` to turn an upper bound into a count.
pub struct Extent<'a> {
    pub bound: Bound<'a>,
    pub adjustment: i64,
}

pub enum Bound<'a> {
    Unknown,
    Constant(u64),
    Expression(Expression<'a>),
    Variable(Die<'a>),
}

#[derive(Default)]
pub struct Record<'a> {
    pub is_union: bool,
    pub members: Vec<Member<'a>>,
    /// For a Rust enum, the member that tells which variant it holds.
    pub discriminant: Option<Member<'a>>,
    /// Each variant with its discriminant; one may have none, and takes all other values.
    pub variants: Vec<(Option<u128>, Member<'a>)>,
}

pub struct Member<'a> {
    /// Empty for a base class and for an anonymous struct or union.
    pub name: Cow<'a, str>,
    pub ty: TypeRef<'a>,
    pub bit_offset: u64,
    /// For a bitfield.
    pub bit_size: Option<u32>,
    /// For a virtual base class: computes its address from the object's.
    pub locator: Option<Expression<'a>>,
    pub is_base: bool,
}

pub struct TypeRef<'a> {
    source: Option<(&'a Loader<'a>, Option<Die<'a>>)>,
    resolved: OnceLock<&'a Type<'a>>,
}

impl<'a> TypeRef<'a> {
    /// The type of a DIE.
    pub(super) fn of(entry: &Entry<'a>) -> Self {
        Self { source: Some((entry.unit.program.loader, entry.reference(dw::DW_AT_type))), resolved: OnceLock::new() }
    }

    #[inline]
    pub fn get(&self) -> &'a Type<'a> {
        self.resolved.get_or_init(|| {
            let (loader, die) = self.source.expect("a reference without a source is made resolved");
            die.map_or_else(|| loader.builtin(Builtin::Void), |die| die.as_type(0))
        })
    }
}

impl From<Builtin> for Type<'_> {
    fn from(builtin: Builtin) -> Self {
        let (name, scalar, shape) = match builtin {
            Builtin::Void => ("void".into(), None, Shape::Void),
            Builtin::Unknown => ("<unknown type>".into(), None, Shape::Unknown),
            Builtin::Number(kind, Flavor::Bool) => ("bool".into(), Some(kind), Shape::Number(Flavor::Bool)),
            Builtin::Number(kind, flavor) => (kind.to_string().into(), Some(kind), Shape::Number(flavor)),
        };
        Self { name: Some(name), ..Self::unnamed(scalar.map(|kind| kind.size() as u64), scalar, shape) }
    }
}

impl<'a> Type<'a> {
    fn unnamed(size: Option<u64>, scalar: Option<Kind>, shape: Shape<'a>) -> Self {
        Self { name: None, die: None, size, scalar, shape, pointer: OnceLock::new() }
    }

    fn aliases(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(
            Some(self),
            |ty| if let Shape::Alias { target, .. } = ty.shape { Some(target) } else { None },
        )
    }

    /// The type without typedefs and qualifiers.
    #[inline]
    pub fn plain(&self) -> &Self {
        self.aliases().last().unwrap_or(self)
    }

    #[inline]
    pub fn shape(&self) -> &Shape<'a> {
        &self.plain().shape
    }

    /// The type's own name, without its namespaces.
    pub fn name(&self) -> &str {
        self.plain().name.as_deref().unwrap_or_default()
    }

    pub fn spelled(&self, spelling: super::declarator::Spelling) -> String {
        self.die.map_or_else(|| self.to_string(), |die| die.spelled(spelling))
    }

    pub fn has_qualifier(&self, wanted: &str) -> bool {
        self.aliases().any(|ty| matches!(ty.shape, Shape::Alias { qualifier: Some(found), .. } if found == wanted))
    }

    pub fn flavor(&self) -> Flavor {
        if let Shape::Number(flavor) = self.shape() { *flavor } else { Flavor::Plain }
    }

    pub fn pointer_to(&'a self) -> &'a Self {
        self.pointer.get_or_init(|| {
            let target = TypeRef { source: None, resolved: OnceLock::from(self) };
            Box::new(Self::unnamed(Some(8), Some(Kind::U64), Shape::Pointer { target, is_reference: false }))
        })
    }

    /// The pointer and the length of a Rust slice or `str`.
    pub fn slice_parts(&self) -> Option<(&Member<'a>, &Member<'a>)> {
        match self.shape() {
            Shape::Record(Record { members, .. }) => match &members[..] {
                [pointer, length] if pointer.name == "data_ptr" && length.name == "length" => Some((pointer, length)),
                _ => None,
            },
            _ => None,
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        match (&self.name, &self.shape) {
            _ if depth > MAX_DEPTH => f.write_str("..."),
            (Some(name), Shape::Number(_) | Shape::Pointer { .. }) => f.write_str(name),
            (Some(name), _) => {
                write!(f, "{}{name}", self.die.map(|die| die.unit.index().qualifier(die)).unwrap_or_default())
            }
            (_, Shape::Alias { target, qualifier }) => {
                qualifier.iter().try_for_each(|qualifier| write!(f, "{qualifier} "))?;
                target.write(f, depth + 1)
            }
            (_, Shape::Pointer { target, is_reference }) => {
                target.get().write(f, depth + 1)?;
                f.write_str(if *is_reference { " &" } else { " *" })
            }
            (_, Shape::Array { .. }) => {
                let (mut ty, mut lengths) = (self, String::new());
                while let Shape::Array { element, extent } = &ty.shape {
                    lengths += &extent.constant().map_or("[]".into(), |count| format!("[{count}]"));
                    ty = element;
                }
                ty.write(f, depth + 1)?;
                f.write_str(&lengths)
            }
            (_, Shape::Function) => f.write_str("function"),
            _ => f.write_str("<unnamed type>"),
        }
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

impl Extent<'_> {
    pub fn constant(&self) -> Option<u64> {
        if let Bound::Constant(bound) = self.bound { Some(bound.wrapping_add_signed(self.adjustment)) } else { None }
    }
}

fn float_kind(entry: &Entry<'_>, size: u64) -> Option<Kind> {
    // Formats of one size differ only in their names.
    let name = entry.text(dw::DW_AT_name).unwrap_or_default();
    Some(Kind::Float(match size {
        2 if name.contains("bf") => FloatFormat::Brain,
        2 => FloatFormat::Half,
        4 => FloatFormat::Single,
        8 => FloatFormat::Double,
        16 if name.contains("128") => FloatFormat::Quad,
        16 => FloatFormat::X87,
        _ => return None,
    }))
}

fn encoding(entry: &Entry<'_>) -> Option<gimli::DwAte> {
    if let AttributeValue::Encoding(encoding) = entry.value(dw::DW_AT_encoding)? { Some(encoding) } else { None }
}

/// `None` for a base type that is not one number of at most 128 bits.
pub(super) fn base_kind(entry: &Entry<'_>) -> Option<Kind> {
    let size = entry.number(dw::DW_AT_byte_size);
    let bits = entry.number(dw::DW_AT_bit_size).or(size?.checked_mul(8)).filter(|bits| (1..=128).contains(bits))? as u8;
    match encoding(entry)? {
        dw::DW_ATE_float => float_kind(entry, size?),
        dw::DW_ATE_signed | dw::DW_ATE_signed_char => Some(Kind::signed(bits)),
        dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char | dw::DW_ATE_boolean | dw::DW_ATE_UTF | dw::DW_ATE_address => {
            Some(Kind::unsigned(bits))
        }
        _ => None,
    }
}

impl<'a> Die<'a> {
    pub(super) fn as_type(self, depth: usize) -> &'a Type<'a> {
        let unit = self.unit;
        unit.types.get(&self.offset.0).unwrap_or_else(|| {
            let bounded = unit.checked("a type", if depth < MAX_DEPTH { Ok(self) } else { Err("it contains itself") });
            match bounded.and_then(Die::read) {
                Some(entry) => unit.types.insert(self.offset.0, Box::new(read_type(&entry, depth + 1))),
                None => unit.program.loader.builtin(Builtin::Unknown),
            }
        })
    }
}

fn read_type<'a>(entry: &Entry<'a>, depth: usize) -> Type<'a> {
    let loader = entry.unit.program.loader;
    let inner =
        || entry.reference(dw::DW_AT_type).map_or_else(|| loader.builtin(Builtin::Void), |die| die.as_type(depth));
    let alias =
        |target: &'a Type<'a>, qualifier| Type::unnamed(target.size, target.scalar, Shape::Alias { target, qualifier });
    let pointer = |is_reference| {
        Type::unnamed(Some(8), Some(Kind::U64), Shape::Pointer { target: TypeRef::of(entry), is_reference })
    };
    let size = entry.number(dw::DW_AT_byte_size);
    let is_declaration = entry.flag(dw::DW_AT_declaration);
    let definition =
        entry.reference(dw::DW_AT_signature).or_else(|| is_declaration.then(|| super::names::definition_of(entry))?);
    let ty = match (definition, entry.tag()) {
        (Some(definition), _) => return alias(definition.as_type(depth), None),
        (_, dw::DW_TAG_base_type) => read_base(entry, size),
        (_, dw::DW_TAG_typedef | dw::DW_TAG_template_alias | dw::DW_TAG_restrict_type | dw::DW_TAG_subrange_type) => {
            alias(inner(), None)
        }
        (_, dw::DW_TAG_const_type) => alias(inner(), Some("const")),
        (_, dw::DW_TAG_volatile_type) => alias(inner(), Some("volatile")),
        (_, dw::DW_TAG_atomic_type) => alias(inner(), Some("_Atomic")),
        (_, dw::DW_TAG_pointer_type | dw::DW_TAG_unspecified_type) => pointer(false),
        (_, dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type) => pointer(true),
        (_, dw::DW_TAG_ptr_to_member_type) => {
            let kind = if matches!(inner().shape(), Shape::Function) { Kind::I128 } else { Kind::I64 };
            Builtin::Number(kind, Flavor::Plain).into()
        }
        (_, dw::DW_TAG_subroutine_type) => Type::unnamed(None, None, Shape::Function),
        (_, dw::DW_TAG_enumeration_type) => read_enumeration(entry, inner().scalar, size),
        (_, dw::DW_TAG_array_type) => read_array(entry, inner()),
        (_, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type) if !is_declaration => {
            Type::unnamed(size, None, Shape::Record(read_record(entry)))
        }
        _ => Type::unnamed(size, None, Shape::Unknown),
    };
    let lineage = entry.clone().lineage();
    Type { name: lineage.name(), die: Some(lineage.root().die()), ..ty }
}

fn read_base<'a>(entry: &Entry<'a>, size: Option<u64>) -> Type<'a> {
    let scalar = base_kind(entry);
    let shape = match (encoding(entry), scalar) {
        (Some(dw::DW_ATE_complex_float), _) => {
            size.and_then(|size| float_kind(entry, size / 2)).map_or(Shape::Unknown, Shape::Complex)
        }
        (_, None) if size == Some(0) => Shape::Record(Record::default()),
        (_, None) => Shape::Unknown,
        (Some(dw::DW_ATE_boolean), _) => Shape::Number(Flavor::Bool),
        (Some(dw::DW_ATE_signed_char | dw::DW_ATE_unsigned_char | dw::DW_ATE_UTF), _) => Shape::Number(Flavor::Char),
        _ => Shape::Number(Flavor::Plain),
    };
    Type::unnamed(size, scalar, shape)
}

/// A constant that may be too wide for the integer forms.
fn wide_constant(entry: &Entry<'_>, name: DwAt) -> Option<i128> {
    match entry.value(name)? {
        AttributeValue::Block(bytes) => Some(little_endian(bytes.slice()) as i128),
        _ => entry.integer(name),
    }
}

fn read_enumeration<'a>(entry: &Entry<'a>, underlying: Option<Kind>, size: Option<u64>) -> Type<'a> {
    let named = |child: &Entry<'a>| Some((child.text(dw::DW_AT_name)?, wide_constant(child, dw::DW_AT_const_value)?));
    let values: Vec<_> = entry.children().iter().filter_map(named).collect();
    let guessed = Kind::Int {
        bits: 8 * size.unwrap_or(4).clamp(1, 16) as u8,
        signed: values.iter().any(|(_, value)| *value < 0),
    };
    let kind = underlying.unwrap_or(guessed);
    let values = values.into_iter().map(|(name, value)| (name, Number::of(kind, value))).collect();
    Type::unnamed(Some(kind.size() as u64), Some(kind), Shape::Enumeration(values))
}

fn read_array<'a>(entry: &Entry<'a>, mut element: &'a Type<'a>) -> Type<'a> {
    let array = |element: &'a Type<'a>, range: Option<&Entry<'a>>| {
        let extent = range.map_or(Extent { bound: Bound::Unknown, adjustment: 0 }, read_extent);
        let size = extent.constant().zip(element.size).and_then(|(count, size)| count.checked_mul(size));
        Type::unnamed(size, None, Shape::Array { element, extent })
    };
    let ranges: Vec<_> =
        entry.children().into_iter().filter(|child| child.tag() == dw::DW_TAG_subrange_type).take(MAX_DEPTH).collect();
    // The rows of a multi-dimensional array have no DIE of their own, so they are kept under their subranges'.
    for range in ranges.iter().skip(1).rev() {
        element = entry.unit.types.insert(range.die().offset.0, Box::new(array(element, Some(range))));
    }
    array(element, ranges.first())
}

pub(super) fn read_extent<'a>(range: &Entry<'a>) -> Extent<'a> {
    let (name, adjustment) = match range.has(dw::DW_AT_count) {
        true => (dw::DW_AT_count, 0),
        false => (dw::DW_AT_upper_bound, 1i64.wrapping_sub(range.integer(dw::DW_AT_lower_bound).unwrap_or(0) as i64)),
    };
    let bound = (range.integer(name).map(|bound| Bound::Constant(bound as u64)))
        .or_else(|| range.expression(name).map(Bound::Expression))
        .or_else(|| range.reference(name).map(Bound::Variable));
    Extent { bound: bound.unwrap_or(Bound::Unknown), adjustment }
}

fn read_record<'a>(entry: &Entry<'a>) -> Record<'a> {
    let mut record = Record { is_union: entry.tag() == dw::DW_TAG_union_type, ..Record::default() };
    for child in entry.children() {
        match child.tag() {
            dw::DW_TAG_member | dw::DW_TAG_inheritance if !child.flag(dw::DW_AT_declaration) => {
                record.members.push(read_member(&child))
            }
            dw::DW_TAG_variant_part => {
                record.discriminant = child.reference(dw::DW_AT_discr).and_then(Die::read).as_ref().map(read_member);
                for variant in child.children().iter().filter(|variant| variant.tag() == dw::DW_TAG_variant) {
                    let value = wide_constant(variant, dw::DW_AT_discr_value).map(|value| value as u128);
                    record.variants.extend(variant.children().first().map(|member| (value, read_member(member))));
                }
            }
            _ => {}
        }
    }
    record
}

fn read_member<'a>(entry: &Entry<'a>) -> Member<'a> {
    let ty = TypeRef::of(entry);
    let mut locator = entry.expression(dw::DW_AT_data_member_location);
    let mut byte_offset = entry.number(dw::DW_AT_data_member_location).unwrap_or(0);
    // DWARF 2 writes every offset as an expression.
    if let Some([super::ops::Op { kind: super::ops::OpKind::PlusConstant(offset), .. }]) =
        locator.as_ref().map(|found| &found.ops[..])
    {
        (byte_offset, locator) = (*offset, None);
    }
    let bit_size = entry.number(dw::DW_AT_bit_size).filter(|bits| (1..=128).contains(bits));
    let mut bit_offset = entry.number(dw::DW_AT_data_bit_offset).unwrap_or(byte_offset.wrapping_mul(8));
    if let (Some(from_top), Some(bits)) = (entry.integer(dw::DW_AT_bit_offset), bit_size) {
        // Before DWARF 4, bitfields are counted from the top of their storage unit.
        let storage = entry.number(dw::DW_AT_byte_size).unwrap_or(4).wrapping_mul(8);
        bit_offset = bit_offset.wrapping_add(storage).wrapping_sub(from_top as u64).wrapping_sub(bits);
    }
    let (name, is_base) = (entry.text(dw::DW_AT_name).unwrap_or_default(), entry.tag() == dw::DW_TAG_inheritance);
    Member { name, ty, bit_offset, bit_size: bit_size.map(|bits| bits as u32), locator, is_base }
}
