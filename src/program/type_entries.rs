//! Reading a type from its DIEs. A layout that we cannot follow makes the type unsupported, and never a guess.

use gimli::{AttributeValue, DwAt, constants as dw};

use super::die::{Die, Entry};
use super::names::definition_of;
use super::ops::{Op, OpKind};
use super::types::{ArrayBound, Builtin, Extent, Flavor, MAX_DEPTH, Member, Record, Shape, Type, TypeRef, Variant};
use crate::number::{FloatFormat, Kind, Number, little_endian};

/// What a type has that we cannot read, in words that follow "dwcheck cannot evaluate".
type Unsupported = &'static str;

impl<'a> Die<'a> {
    /// `depth` counts the types that are being read around this one.
    pub(super) fn as_type(self, depth: usize) -> &'a Type<'a> {
        let unit = self.unit;
        if let Some(known) = unit.types.get(&self.offset.0) {
            return known;
        }
        let bounded = unit.checked("a type", if depth < MAX_DEPTH { Ok(self) } else { Err("it contains itself") });
        match bounded.and_then(Die::read) {
            Some(entry) => unit.types.insert(self.offset.0, Box::new(read_type(&entry, depth + 1))),
            None => unit.program.loader.builtin(Builtin::Unknown),
        }
    }
}

fn read_type<'a>(entry: &Entry<'a>, depth: usize) -> Type<'a> {
    let mut definition = entry.reference(dw::DW_AT_signature);
    if definition.is_none() && entry.flag(dw::DW_AT_declaration) {
        definition = definition_of(entry);
    }
    if let Some(definition) = definition {
        return alias(definition.as_type(depth), None);
    }
    let size = entry.number(dw::DW_AT_byte_size);
    let ty = read_layout(entry, size, depth).unwrap_or_else(|what| Type::unnamed(size, None, Shape::Unsupported(what)));
    let lineage = entry.clone().lineage();
    ty.named(lineage.name_with_arguments(), lineage.root().die())
}

fn alias<'a>(target: &'a Type<'a>, qualifier: Option<&'static str>) -> Type<'a> {
    Type::unnamed(target.size, target.scalar, Shape::Alias { target, qualifier })
}

fn read_layout<'a>(entry: &Entry<'a>, size: Option<u64>, depth: usize) -> Result<Type<'a>, Unsupported> {
    require_plain_storage(entry)?;
    let inner = || match entry.reference(dw::DW_AT_type) {
        Some(die) => die.as_type(depth),
        None => entry.unit.program.loader.builtin(Builtin::Void),
    };
    let pointer = |is_reference| {
        Type::unnamed(Some(8), Some(Kind::U64), Shape::Pointer { target: TypeRef::of(entry), is_reference })
    };
    Ok(match entry.tag() {
        dw::DW_TAG_base_type => read_base(entry, size)?,
        dw::DW_TAG_typedef | dw::DW_TAG_template_alias | dw::DW_TAG_restrict_type => alias(inner(), None),
        dw::DW_TAG_subrange_type if size.is_none() || size == inner().size => alias(inner(), None),
        dw::DW_TAG_const_type => alias(inner(), Some("const")),
        dw::DW_TAG_volatile_type => alias(inner(), Some("volatile")),
        dw::DW_TAG_atomic_type => alias(inner(), Some("_Atomic")),
        dw::DW_TAG_pointer_type | dw::DW_TAG_unspecified_type => pointer(false),
        dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => pointer(true),
        dw::DW_TAG_ptr_to_member_type => {
            let kind = if matches!(inner().shape(), Shape::Function) { Kind::I128 } else { Kind::I64 };
            Builtin::Number(kind, Flavor::Plain).into()
        }
        dw::DW_TAG_subroutine_type => Type::unnamed(None, None, Shape::Function),
        dw::DW_TAG_enumeration_type => read_enumeration(entry, inner().scalar, size),
        dw::DW_TAG_array_type => read_array(entry, inner(), size)?,
        dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
            if entry.flag(dw::DW_AT_declaration) {
                return Err("a value of an incomplete type");
            }
            Type::unnamed(size, None, Shape::Record(read_record(entry)?))
        }
        _ => return Err("a value of this kind of type"),
    })
}

/// Fails if the value is not simply the little-endian bytes at the object's own location.
fn require_plain_storage(entry: &Entry<'_>) -> Result<(), Unsupported> {
    if [dw::DW_AT_data_location, dw::DW_AT_allocated, dw::DW_AT_associated].into_iter().any(|name| entry.has(name)) {
        return Err("a value that lies behind a descriptor");
    }
    if entry.value(dw::DW_AT_endianity) == Some(AttributeValue::Endianity(dw::DW_END_big)) {
        return Err("a big-endian value");
    }
    let offsets = [dw::DW_AT_GNU_bias, dw::DW_AT_data_bit_offset, dw::DW_AT_bit_offset];
    if offsets.into_iter().any(|name| entry.has(name) && entry.integer(name) != Some(0)) {
        return Err("a value that is stored with a bias or an offset");
    }
    Ok(())
}

fn float_kind(entry: &Entry<'_>, size: u64) -> Option<Kind> {
    // Formats of one size differ only in their names.
    let name = entry.text(dw::DW_AT_name).unwrap_or_default();
    Some(Kind::Float(match size {
        2 if name.contains("bf") => FloatFormat::Brain,
        2 => FloatFormat::Half,
        4 => FloatFormat::Single,
        8 => FloatFormat::Double,
        16 if name.contains("128") || name.contains("kind=16") => FloatFormat::Quad,
        16 => FloatFormat::X87,
        _ => return None,
    }))
}

fn encoding(entry: &Entry<'_>) -> Option<gimli::DwAte> {
    if let AttributeValue::Encoding(encoding) = entry.value(dw::DW_AT_encoding)? { Some(encoding) } else { None }
}

/// The kind of a base type, or `None` if it is not one number of at most 128 bits.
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

fn read_base<'a>(entry: &Entry<'a>, size: Option<u64>) -> Result<Type<'a>, Unsupported> {
    const UNKNOWN: Unsupported = "a number of this encoding or size";
    let scalar = base_kind(entry);
    let shape = match (encoding(entry), scalar) {
        (Some(dw::DW_ATE_complex_float), _) => {
            Shape::Complex(size.and_then(|size| float_kind(entry, size / 2)).ok_or(UNKNOWN)?)
        }
        (_, None) if size == Some(0) => Shape::Record(Record::default()),
        (_, None) => return Err(UNKNOWN),
        (Some(dw::DW_ATE_boolean), _) => Shape::Number(Flavor::Bool),
        (Some(dw::DW_ATE_signed_char | dw::DW_ATE_unsigned_char | dw::DW_ATE_UTF), _) => Shape::Number(Flavor::Char),
        _ => Shape::Number(Flavor::Plain),
    };
    Ok(Type::unnamed(size, scalar, shape))
}

/// Reads a constant that may be too wide for the integer forms.
fn wide_constant(entry: &Entry<'_>, name: DwAt) -> Option<i128> {
    match entry.value(name)? {
        AttributeValue::Block(bytes) => Some(little_endian(bytes.slice()) as i128),
        _ => entry.integer(name),
    }
}

fn read_enumeration<'a>(entry: &Entry<'a>, underlying: Option<Kind>, size: Option<u64>) -> Type<'a> {
    let named = |child: &Entry<'a>| Some((child.text(dw::DW_AT_name)?, wide_constant(child, dw::DW_AT_const_value)?));
    let values: Vec<_> = entry.children().iter().filter_map(named).collect();
    let kind = underlying.unwrap_or(Kind::Int {
        bits: 8 * size.unwrap_or(4).clamp(1, 16) as u8,
        signed: values.iter().any(|(_, value)| *value < 0),
    });
    let values = values.into_iter().map(|(name, value)| (name, Number::of(kind, value))).collect();
    Type::unnamed(Some(kind.size() as u64), Some(kind), Shape::Enumeration(values))
}

fn read_array<'a>(entry: &Entry<'a>, mut element: &'a Type<'a>, size: Option<u64>) -> Result<Type<'a>, Unsupported> {
    let dimensions = entry.children();
    if dimensions.len() > MAX_DEPTH || dimensions.iter().any(|child| child.tag() != dw::DW_TAG_subrange_type) {
        return Err("an array with this kind of index");
    }
    let is_column_major = match entry.value(dw::DW_AT_ordering) {
        Some(ordering) => ordering == AttributeValue::Ordering(dw::DW_ORD_col_major),
        None => entry.unit.is_fortran(),
    };
    if is_column_major && dimensions.len() > 1 {
        return Err("an array that is stored by columns");
    }
    require_dense(entry, element)?;
    // The rows of a multi-dimensional array have no DIE of their own, so they are kept under their subranges'.
    for dimension in dimensions.iter().skip(1).rev() {
        element = entry.unit.types.insert(dimension.die().offset.0, Box::new(array_of(element, Some(dimension))?));
    }
    let mut array = array_of(element, dimensions.first())?;
    // A vector can be padded beyond its elements.
    array.size = size.or(array.size);
    Ok(array)
}

/// Fails unless the elements of an array or of one of its dimensions follow each other directly.
fn require_dense(entry: &Entry<'_>, element: &Type<'_>) -> Result<(), Unsupported> {
    let strides = [(dw::DW_AT_byte_stride, element.size), (dw::DW_AT_bit_stride, element.size.map(|size| size << 3))];
    for (name, dense) in strides {
        if entry.has(name) && (dense.is_none() || entry.number(name) != dense) {
            return Err("an array with a stride of its own");
        }
    }
    Ok(())
}

fn array_of<'a>(element: &'a Type<'a>, dimension: Option<&Entry<'a>>) -> Result<Type<'a>, Unsupported> {
    let mut extent = Extent { first_index: 0, bound: ArrayBound::Unknown, is_count: true };
    if let Some(dimension) = dimension {
        require_dense(dimension, element)?;
        extent = read_extent(dimension).ok_or("an array whose lower bound varies")?;
    }
    let size = extent.constant().zip(element.size).and_then(|(count, size)| count.checked_mul(size));
    Ok(Type::unnamed(size, None, Shape::Array { element, extent }))
}

/// Reads a subrange, or gives `None` if its lower bound is not a constant.
pub(super) fn read_extent<'a>(subrange: &Entry<'a>) -> Option<Extent<'a>> {
    let first_index = if subrange.has(dw::DW_AT_lower_bound) {
        subrange.integer(dw::DW_AT_lower_bound)? as i64
    } else {
        subrange.unit.default_lower_bound()
    };
    let is_count = subrange.has(dw::DW_AT_count);
    let name = if is_count { dw::DW_AT_count } else { dw::DW_AT_upper_bound };
    let bound = if let Some(constant) = subrange.integer(name) {
        ArrayBound::Constant(constant as u64)
    } else if let Some(expression) = subrange.expression(name) {
        ArrayBound::Expression(expression)
    } else {
        subrange.reference(name).map_or(ArrayBound::Unknown, ArrayBound::Variable)
    };
    Some(Extent { first_index, bound, is_count })
}

fn read_record<'a>(entry: &Entry<'a>) -> Result<Record<'a>, Unsupported> {
    let mut record = Record { is_union: entry.tag() == dw::DW_TAG_union_type, ..Record::default() };
    for child in entry.children() {
        match child.tag() {
            dw::DW_TAG_member | dw::DW_TAG_inheritance if !child.flag(dw::DW_AT_declaration) => {
                record.members.push(read_member(&child))
            }
            dw::DW_TAG_variant_part => read_variants(&child, &mut record)?,
            _ => {}
        }
    }
    Ok(record)
}

fn read_variants<'a>(part: &Entry<'a>, record: &mut Record<'a>) -> Result<(), Unsupported> {
    let tag_entry = part.reference(dw::DW_AT_discr).and_then(Die::read);
    // The tag's type is read here and not through its member, since the record may be its own tag in damaged input.
    let tag_type = tag_entry.as_ref().and_then(|tag| tag.reference(dw::DW_AT_type)?.read());
    let is_signed = tag_type.as_ref().and_then(base_kind).is_some_and(Kind::is_signed);
    record.discriminant = tag_entry.as_ref().map(read_member);
    for variant in part.children().iter().filter(|child| child.tag() == dw::DW_TAG_variant) {
        let members = variant.children();
        if variant.has(dw::DW_AT_discr_list) || members.len() > 1 {
            return Err("a variant with several tags or several members");
        }
        let tag = match variant.value(dw::DW_AT_discr_value) {
            // LLVM writes a signed tag in the shortest form that holds it (DWARF 5, 5.7.10).
            Some(AttributeValue::Data1(tag)) if is_signed => Some((tag as i8).into()),
            Some(AttributeValue::Data2(tag)) if is_signed => Some((tag as i16).into()),
            Some(AttributeValue::Data4(tag)) if is_signed => Some((tag as i32).into()),
            Some(AttributeValue::Data8(tag)) if is_signed => Some((tag as i64).into()),
            _ => wide_constant(variant, dw::DW_AT_discr_value),
        };
        // A variant without a member is kept, so that its tag is not taken for the default variant's.
        let member = read_member(members.first().unwrap_or(variant));
        record.variants.push(Variant { tag: tag.map(|tag: i128| tag as u128), member });
    }
    Ok(())
}

fn read_member<'a>(entry: &Entry<'a>) -> Member<'a> {
    let mut locator = entry.expression(dw::DW_AT_data_member_location);
    let mut byte_offset = entry.number(dw::DW_AT_data_member_location).unwrap_or(0);
    // DWARF 2 writes every offset as an expression.
    if let Some([Op { kind: OpKind::PlusConstant(offset), .. }]) = locator.as_ref().map(|found| &found.ops[..]) {
        byte_offset = *offset;
        locator = None;
    }
    let bit_size = entry.number(dw::DW_AT_bit_size).filter(|bits| (1..=128).contains(bits));
    let mut bit_offset = entry.number(dw::DW_AT_data_bit_offset).unwrap_or(byte_offset.wrapping_mul(8));
    if let (Some(from_top), Some(bits)) = (entry.integer(dw::DW_AT_bit_offset), bit_size) {
        // Before DWARF 4, bitfields are counted from the top of their storage unit.
        let storage = entry.number(dw::DW_AT_byte_size).unwrap_or(4).wrapping_mul(8);
        bit_offset = bit_offset.wrapping_add(storage).wrapping_sub(from_top as u64).wrapping_sub(bits);
    }
    Member {
        name: entry.text(dw::DW_AT_name).unwrap_or_default(),
        ty: TypeRef::of(entry),
        bit_offset,
        bit_size: bit_size.map(|bits| bits as u32),
        locator,
        is_base: entry.tag() == dw::DW_TAG_inheritance,
    }
}
