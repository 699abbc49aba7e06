//! Location descriptions: a single expression, a constant, or a list with GCC's views.

use gimli::{AttributeValue, DwAt, RawLocListEntry as Raw, Reader, constants as dw};

use super::Slice;
use super::die::Entry;
use super::lines::View;
use super::ops::{Context, Expression, OpKind};
use super::unit::Unit;
use crate::addr::{AddrRange, FileAddr};

pub struct LocationEntry<'a> {
    /// This is [`AddrRange::EVERYWHERE`] for a single location and for a list's default entry.
    pub range: AddrRange,
    /// The views at which the entry starts and ends.
    pub views: (View, View),
    pub expression: Expression<'a>,
}

impl LocationEntry<'_> {
    pub fn covers(&self, address: FileAddr, view: View) -> bool {
        ((self.range.start, self.views.0)..(self.range.end, self.views.1)).contains(&(address, view))
    }
}

/// Empty and reversed entries are kept. A default entry comes last.
#[derive(Default)]
pub struct Location<'a> {
    pub entries: Vec<LocationEntry<'a>>,
    pub is_list: bool,
}

impl<'a> Location<'a> {
    pub fn single(expression: Expression<'a>) -> Self {
        let entry = LocationEntry { range: AddrRange::EVERYWHERE, views: Default::default(), expression };
        Self { entries: vec![entry], is_list: false }
    }

    pub fn at(&self, address: FileAddr, view: View) -> Option<&Expression<'a>> {
        self.entries.iter().find(|entry| entry.covers(address, view)).map(|entry| &entry.expression)
    }

    pub(super) fn read(entry: &Entry<'a>, name: DwAt) -> Self {
        if let Some(expression) = entry.expression(name) {
            return Self::single(expression);
        }
        let context = Context { unit: Some(entry.unit), types: &[] };
        let mut entries = Vec::new();
        visit_list(entry, name, |range, views, bytes| {
            entries.push(LocationEntry { range, views, expression: Expression::decode(bytes.slice(), context) })
        });
        entries.sort_by_key(|entry| entry.range == AddrRange::EVERYWHERE);
        entries.shrink_to_fit();
        Self { entries, is_list: entry.has(name) }
    }

    pub(super) fn constant(entry: &Entry<'a>) -> Self {
        let integer = entry.integer(dw::DW_AT_const_value);
        let bytes = match (integer, entry.value(dw::DW_AT_const_value)) {
            (Some(value), _) => value.to_le_bytes().into(),
            (_, Some(AttributeValue::Block(block))) => block.slice().into(),
            (_, value) => {
                match value.and_then(|value| entry.unit.file.dwarf.attr_string(&entry.unit.raw, value).ok()) {
                    Some(text) => [text.slice(), &[0]].concat().into(),
                    None => return Self::single(Expression::of(OpKind::Unsupported("this form of constant"))),
                }
            }
        };
        Self::single(Expression::of(OpKind::ConstValue { bytes, integer }))
    }
}

/// Tells of each entry of the list that an attribute names, with its range, its views and its expression's bytes.
pub(super) fn visit_list<'a>(entry: &Entry<'a>, name: DwAt, visit: impl FnMut(AddrRange, (View, View), Slice<'a>)) {
    let Some(value) = entry.value(name) else { return };
    let views = if name == dw::DW_AT_location { entry.value(dw::DW_AT_GNU_locviews) } else { None };
    let views = views.and_then(|views| views.offset_value().or(views.udata_value().map(|at| at as usize)));
    entry.unit.checked("a location list", read_list(entry.unit, value, views, visit));
}

fn read_list<'a>(
    unit: &'a Unit<'a>,
    value: AttributeValue<Slice<'a>>,
    views: Option<usize>,
    mut visit: impl FnMut(AddrRange, (View, View), Slice<'a>),
) -> gimli::Result<()> {
    let dwarf = &unit.file.dwarf;
    let offset = dwarf.attr_locations_offset(&unit.raw, value)?.ok_or(gimli::Error::UnsupportedOffset)?;
    let mut views = views.map(|start| view_pairs(unit, start)).transpose()?;
    let mut entries = dwarf.raw_locations(&unit.raw, offset)?;
    let mut base = unit.raw.low_pc;
    let address = |index| dwarf.address(&unit.raw, index);
    while let Some(raw) = entries.next()? {
        let (range, data) = match raw {
            Raw::BaseAddress { addr } => {
                base = addr;
                continue;
            }
            Raw::BaseAddressx { addr } => {
                base = address(addr)?;
                continue;
            }
            Raw::AddressOrOffsetPair { begin, end, data } | Raw::OffsetPair { begin, end, data } => {
                (AddrRange::new(base.wrapping_add(begin), base.wrapping_add(end)), data)
            }
            Raw::StartxEndx { begin, end, data } => (AddrRange::new(address(begin)?, address(end)?), data),
            Raw::StartxLength { begin, length, data } => (AddrRange::sized(address(begin)?, length), data),
            Raw::StartEnd { begin, end, data } => (AddrRange::new(begin, end), data),
            Raw::StartLength { begin, length, data } => (AddrRange::sized(begin, length), data),
            Raw::DefaultLocation { data } => (AddrRange::EVERYWHERE, data),
        };
        let views = match &mut views {
            Some(pairs) => (View(pairs.read_uleb128_u32()?), View(pairs.read_uleb128_u32()?)),
            None => Default::default(),
        };
        visit(range, views, data.0);
    }
    Ok(())
}

/// GCC writes one pair of views for each entry, in the same section as the list.
fn view_pairs<'a>(unit: &'a Unit<'a>, start: usize) -> gimli::Result<Slice<'a>> {
    let mut sections = smallvec::SmallVec::<_, 2>::new();
    unit.file.dwarf.locations.borrow(|section| sections.push(*section));
    let mut pairs = sections[usize::from(unit.raw.header.version() >= 5)];
    // In a split unit of DWARF 5, GCC counts from the end of the section's header.
    let is_split = unit.file.dwarf.file_type == gimli::DwarfFileType::Dwo;
    pairs.skip(start.saturating_add(if is_split { unit.raw.loclists_base.0 } else { 0 }))?;
    Ok(pairs)
}

impl<'a> Entry<'a> {
    pub(super) fn expression(&self, name: DwAt) -> Option<Expression<'a>> {
        let bytes = self.value(name)?.exprloc_value()?.0.slice();
        Some(Expression::decode(bytes, Context { unit: Some(self.unit), types: &[] }))
    }
}
