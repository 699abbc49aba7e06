//! Reading one DIE: its attributes, those it inherits, and its children.

use std::borrow::Cow;

use gimli::{AttributeValue, DwAt, DwTag, UnitOffset, constants as dw};

use super::Slice;
use super::damage::Flaw;
use super::lines::SourceLine;
use super::ops::OpKind;
use super::unit::Unit;
use crate::addr::{AddrRange, FileAddr};
use crate::number::Arithmetic;

/// Real chains of origins and specifications have three or four links; a longer one is a cycle.
const MAX_ORIGINS: usize = 16;

/// Where a DIE is.
#[derive(Clone, Copy)]
pub struct Die<'a> {
    pub unit: &'a Unit<'a>,
    pub offset: UnitOffset,
}

/// Tells a DIE from every other that is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DieId(usize, usize);

impl<'a> Die<'a> {
    pub fn id(self) -> DieId {
        DieId(std::ptr::from_ref(self.unit).addr(), self.offset.0)
    }

    pub fn read(self) -> Option<Entry<'a>> {
        let raw = self.unit.checked("a DIE", self.unit.raw.entry(self.offset))?;
        Some(Entry { unit: self.unit, raw })
    }
}

impl PartialEq for Die<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

/// A DIE with its attributes decoded.
#[derive(Clone)]
pub struct Entry<'a> {
    pub unit: &'a Unit<'a>,
    pub(super) raw: gimli::DebuggingInformationEntry<Slice<'a>>,
}

impl<'a> Entry<'a> {
    pub fn die(&self) -> Die<'a> {
        Die { unit: self.unit, offset: self.raw.offset }
    }

    pub fn tag(&self) -> DwTag {
        self.raw.tag
    }

    pub(super) fn value(&self, name: DwAt) -> Option<AttributeValue<Slice<'a>>> {
        self.raw.attr_value(name)
    }

    pub(super) fn has(&self, name: DwAt) -> bool {
        self.raw.has_attr(name)
    }

    pub(super) fn flag(&self, name: DwAt) -> bool {
        self.value(name) == Some(AttributeValue::Flag(true))
    }

    pub(super) fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr_value_raw(name)?.udata_value()
    }

    /// A constant of any form. Only `sdata` is signed: producers use the fixed sizes for values that are not negative.
    pub(super) fn integer(&self, name: DwAt) -> Option<i128> {
        match self.raw.attr_value_raw(name)? {
            AttributeValue::Sdata(value) => Some(value.into()),
            AttributeValue::Data16(value) => Some(value as i128),
            other => other.udata_value().map(i128::from),
        }
    }

    pub(super) fn address(&self, name: DwAt) -> Option<FileAddr> {
        // With `-minimize-addr-in-v5=Expressions`, LLVM writes an address as a base and a distance.
        if let Some(expression) = self.expression(name) {
            let sum = match expression.ops.iter().map(|op| &op.kind).collect::<Vec<_>>()[..] {
                [OpKind::Address(base)] => Ok(*base),
                [OpKind::Address(base), OpKind::Constant(distance), OpKind::Arithmetic(Arithmetic::Add)] => {
                    Ok(base.plus(*distance))
                }
                _ => Err(Flaw::Unsupported("an expression that is more than a sum")),
            };
            return self.unit.checked("an address", sum);
        }
        let address = self.unit.file.dwarf.attr_address(&self.unit.raw, self.value(name)?);
        self.unit.checked("an address", address)?.map(FileAddr)
    }

    pub(super) fn text(&self, name: DwAt) -> Option<Cow<'a, str>> {
        let text = self.unit.file.dwarf.attr_string(&self.unit.raw, self.value(name)?);
        Some(String::from_utf8_lossy(self.unit.checked("a string", text)?.slice()))
    }

    pub(super) fn reference(&self, name: DwAt) -> Option<Die<'a>> {
        let (unit, program) = (self.unit, self.unit.program);
        let die = match self.value(name)? {
            AttributeValue::UnitRef(offset) => Some(Die { unit, offset }),
            AttributeValue::DebugInfoRef(offset) => unit.file.die_at(program, offset),
            AttributeValue::DebugInfoRefSup(offset) => {
                unit.file.supplementary.and_then(|file| file.die_at(program, offset))
            }
            AttributeValue::DebugTypesRef(signature) => unit.file.type_die(program, signature),
            _ => return None,
        };
        unit.checked("a reference", die.ok_or("it leads nowhere"))
    }

    /// The code ranges, empty ones included, without those of code that the linker discarded.
    pub(super) fn ranges(&self) -> Vec<AddrRange> {
        let unit = self.unit;
        let mut found = Vec::new();
        if let Some(AttributeValue::Exprloc(_)) = self.value(dw::DW_AT_low_pc) {
            if let (Some(start), Some(size)) = (self.address(dw::DW_AT_low_pc), self.number(dw::DW_AT_high_pc)) {
                found.push(AddrRange::sized(start.0, size));
            }
        } else if let Some(mut ranges) = unit.checked("a range list", unit.file.dwarf.die_ranges(&unit.raw, &self.raw))
        {
            while let Some(range) = unit.checked("a range list", ranges.next()).flatten() {
                found.push(AddrRange::new(range.begin, range.end));
            }
        }
        found.retain(|range| unit.program.elf.is_code(range.start));
        found
    }

    pub(super) fn source_line(&self, file: DwAt, line: DwAt) -> Option<SourceLine<'a>> {
        Some(SourceLine { file: self.unit.lines().file(self.number(file)?)?, line: self.number(line)? as u32 })
    }

    pub(super) fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        let mut read = || -> gimli::Result<()> {
            let mut tree = self.unit.raw.entries_tree(Some(self.raw.offset))?;
            let mut nodes = tree.root()?.children();
            while let Some(node) = nodes.next()? {
                children.push(Self { unit: self.unit, raw: node.entry().clone() });
            }
            Ok(())
        };
        self.unit.checked("a DIE", read());
        children
    }

    /// This entry, then its abstract origins and specifications in turn.
    pub fn lineage(self) -> Lineage<'a> {
        let unit = self.unit;
        let origin = |entry: &Self| {
            entry.reference(dw::DW_AT_abstract_origin).or_else(|| entry.reference(dw::DW_AT_specification))?.read()
        };
        let entries: Vec<Self> = std::iter::successors(Some(self), origin).take(MAX_ORIGINS).collect();
        unit.checked("a DIE", if entries.len() < MAX_ORIGINS { Ok(()) } else { Err("it is its own origin") });
        Lineage(entries)
    }
}

/// A DIE and those that it inherits attributes from. It is never empty.
pub struct Lineage<'a>(Vec<Entry<'a>>);

impl<'a> Lineage<'a> {
    pub(super) fn entries(&self) -> &[Entry<'a>] {
        &self.0
    }

    pub(super) fn own(&self) -> &Entry<'a> {
        &self.0[0]
    }

    /// The entry that stands for the declaration in the source.
    pub(super) fn root(&self) -> &Entry<'a> {
        &self.0[self.0.len() - 1]
    }

    pub(super) fn with(&self, name: DwAt) -> Option<&Entry<'a>> {
        self.0.iter().find(|entry| entry.has(name))
    }

    pub(super) fn flag(&self, name: DwAt) -> bool {
        self.with(name).is_some_and(|entry| entry.flag(name))
    }

    pub(super) fn name(&self) -> Option<Cow<'a, str>> {
        self.with(dw::DW_AT_name)?.text(dw::DW_AT_name)
    }

    pub(super) fn linkage_name(&self) -> Option<Cow<'a, str>> {
        [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name].into_iter().find_map(|name| self.with(name)?.text(name))
    }

    /// The name with those of the namespaces and classes around the declaration.
    pub(super) fn qualified_name(&self) -> Option<String> {
        let (name, root) = (self.name_with_arguments()?, self.root());
        Some(root.unit.index().qualifier(root.die()) + &name)
    }

    pub(super) fn declared_at(&self) -> Option<SourceLine<'a>> {
        let in_file = self.with(dw::DW_AT_decl_file)?;
        let file = in_file.unit.lines().file(in_file.number(dw::DW_AT_decl_file)?)?;
        Some(SourceLine { file, line: self.with(dw::DW_AT_decl_line)?.number(dw::DW_AT_decl_line)? as u32 })
    }
}
