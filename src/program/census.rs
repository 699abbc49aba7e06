//! One pass over a unit that tells of each variable and keeps nothing, for measuring whole programs quickly. Where the
//! standard leaves room, it counts as `llvm-dwarfdump --statistics` does.

use std::hash::BuildHasher;

use gimli::{Operation, UnitOffset, constants as dw};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Slice;
use super::die::{Die, DieId, Entry};
use super::lines::{Row, View};
use super::location::visit_list;
use super::unit::Unit;
use crate::addr::AddrRange;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A register or memory.
    Place,
    EntryValue,
    Salvaged,
    Constant,
}

/// A declaration, which all its copies share.
#[derive(Clone, Copy, Default)]
pub struct Named<'a> {
    pub name: &'a [u8],
    /// This hashes the line together with the linkage name, or else the name.
    pub key: u64,
}

#[derive(Clone, Default)]
pub struct Surroundings<'a> {
    /// This is `None` outside functions.
    pub routine: Option<(Named<'a>, Die<'a>)>,
    pub ranges: Vec<AddrRange>,
    /// A scope without code counts as large as the one around it.
    pub size: u64,
    /// The offset of the scope's DIE, which tells it from other scopes.
    pub offset: usize,
    /// A hash of the blocks that lead here from the routine.
    path: u64,
    blocks: u64,
    parameters: u64,
}

/// One entry of a location list.
pub type Covered = (AddrRange, (View, View), Class);

pub struct Local<'l, 'a> {
    pub named: Named<'a>,
    /// This tells the variable from the routine's others.
    pub key: u64,
    /// This is `None` if the variable has no location at all.
    pub entries: Option<&'l [Covered]>,
}

pub trait Counter<'a> {
    /// Counts one copy of a routine, inlined or not.
    fn routine(&mut self, named: Named<'a>);
    fn variable(&mut self, around: &Surroundings<'a>, local: Local<'_, 'a>);
}

fn class_of(mut bytes: Slice<'_>, encoding: gimli::Encoding) -> Class {
    let mut reads = false;
    let mut is_value = false;
    while let Ok(operation) = Operation::parse(&mut bytes, encoding) {
        match operation {
            Operation::EntryValue { .. } => return Class::EntryValue,
            Operation::StackValue | Operation::ImplicitValue { .. } | Operation::ImplicitPointer { .. } => {
                is_value = true
            }
            Operation::Register { .. } | Operation::RegisterOffset { .. } | Operation::FrameOffset { .. } => {
                reads = true
            }
            Operation::Deref { .. } | Operation::ParameterRef { .. } => reads = true,
            _ => {}
        }
        if bytes.is_empty() {
            break;
        }
    }
    if !is_value {
        Class::Place
    } else if reads {
        Class::Salvaged
    } else {
        Class::Constant
    }
}

fn bytes_of<'a>(entry: &Entry<'a>, name: gimli::DwAt) -> Option<&'a [u8]> {
    let text = entry.unit.file.dwarf.attr_string(&entry.unit.raw, entry.value(name)?);
    Some(entry.unit.checked("a string", text)?.slice())
}

fn name_of<'a>(entry: &Entry<'a>, origins: &mut FxHashMap<DieId, Named<'a>>) -> Named<'a> {
    let from = |entries: &[Entry<'a>]| {
        let text = |name| entries.iter().find_map(|entry| bytes_of(entry, name));
        let name = text(dw::DW_AT_name).unwrap_or_default();
        let line = entries.iter().find_map(|entry| entry.number(dw::DW_AT_decl_line));
        Named { name, key: FxBuildHasher.hash_one((text(dw::DW_AT_linkage_name).unwrap_or(name), line)) }
    };
    match entry.reference(dw::DW_AT_abstract_origin) {
        Some(origin) => *origins
            .entry(origin.id())
            .or_insert_with(|| origin.read().map_or_default(|origin| from(origin.lineage().entries()))),
        None if entry.has(dw::DW_AT_specification) => from(entry.clone().lineage().entries()),
        None => from(std::slice::from_ref(entry)),
    }
}

/// Fills `entries`, and tells whether the variable has a location.
fn read_entries(entry: &Entry<'_>, entries: &mut Vec<Covered>) -> bool {
    let unit = entry.unit;
    let everywhere = |class| (AddrRange::EVERYWHERE, Default::default(), class);
    entries.clear();
    match entry.value(dw::DW_AT_location) {
        None if entry.has(dw::DW_AT_const_value) => entries.push(everywhere(Class::Constant)),
        None => {}
        Some(value) => match value.exprloc_value() {
            Some(expression) => entries.push(everywhere(class_of(expression.0, unit.raw.encoding()))),
            None => visit_list(entry, dw::DW_AT_location, |range, views, bytes| {
                entries.push((range, views, class_of(bytes, unit.raw.encoding())))
            }),
        },
    }
    entry.has(dw::DW_AT_location) || !entries.is_empty()
}

impl<'a> Unit<'a> {
    /// The statement rows, in order of address.
    pub fn statement_rows(&'a self) -> Vec<Row> {
        let mut rows = self.read_rows();
        rows.retain(|row| row.is_stmt && row.line != 0);
        rows
    }

    /// The last part of the compiled file's name.
    pub fn short_name(&'a self) -> String {
        let name = String::from_utf8_lossy(self.full().raw.name.map_or(b"<unnamed>", |name| name.slice()));
        // rustc adds `/@/` and the name of the codegen unit.
        name.split("/@/").next().and_then(|path| path.rsplit('/').next()).unwrap_or_default().into()
    }

    pub fn census(&'a self, counter: &mut impl Counter<'a>) {
        self.checked("a DIE", self.full().count(counter));
    }

    fn count(&'a self, counter: &mut impl Counter<'a>) -> gimli::Result<()> {
        let mut raw = self.raw.entries_raw(None)?;
        let mut origins = FxHashMap::default();
        let mut entries = Vec::new();
        // Each open scope comes with the depth of its DIE.
        let mut open = vec![(0, Surroundings::default())];
        // The DIEs below this depth describe no code.
        let mut skipped = None;
        let mut entry = Entry { unit: self, raw: gimli::DebuggingInformationEntry::null() };
        while !raw.is_empty() {
            let depth = raw.next_depth();
            let mut before = raw.clone();
            let Some(abbreviation) = raw.read_abbreviation()? else { continue };
            let tag = abbreviation.tag();
            let has = |name| abbreviation.attributes().iter().any(|spec| spec.name() == name);
            skipped.take_if(|from| depth <= *from);
            let is_scope =
                matches!(tag, dw::DW_TAG_subprogram | dw::DW_TAG_inlined_subroutine | dw::DW_TAG_lexical_block);
            let is_variable =
                matches!(tag, dw::DW_TAG_variable | dw::DW_TAG_formal_parameter) && !has(dw::DW_AT_declaration);
            let is_constant = tag == dw::DW_TAG_member && has(dw::DW_AT_const_value);
            if skipped.is_none()
                && (tag == dw::DW_TAG_subroutine_type
                    || (is_scope && (has(dw::DW_AT_declaration) || has(dw::DW_AT_inline))))
            {
                skipped = Some(depth);
            }
            if skipped.is_some() || !(is_scope || is_variable || is_constant) {
                raw.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            before.read_entry(&mut entry.raw)?;
            raw = before;
            open.truncate(open.partition_point(|(own, _)| *own < depth).max(1));
            let Some((_, around)) = open.last_mut() else { continue };
            if is_scope {
                let (ranges, UnitOffset(offset)) = (entry.ranges(), entry.raw.offset);
                let own_size: u64 = ranges.iter().map(|range| range.size()).sum();
                let size = if own_size > 0 { own_size } else { around.size };
                let mut inner = Surroundings { ranges, size, offset, ..Surroundings::default() };
                if tag == dw::DW_TAG_lexical_block {
                    around.blocks += 1;
                    inner.routine = around.routine;
                    inner.path = FxBuildHasher.hash_one((around.path, around.blocks));
                } else {
                    let named = name_of(&entry, &mut origins);
                    inner.routine = Some((named, entry.die()));
                    counter.routine(named);
                }
                open.push((depth, inner));
            } else {
                let named = name_of(&entry, &mut origins);
                let is_parameter = tag == dw::DW_TAG_formal_parameter;
                around.parameters += u64::from(is_parameter);
                let key = FxBuildHasher.hash_one((around.path, is_parameter.then_some(around.parameters), named.name));
                let entries = read_entries(&entry, &mut entries).then_some(&entries[..]);
                counter.variable(around, Local { named, key, entries });
            }
        }
        Ok(())
    }
}

impl Die<'_> {
    /// A routine's name with its namespaces and classes.
    pub fn routine_name(self, short: Named<'_>) -> String {
        if self.unit.language != super::unit::Language::C
            && let Some(name) = self.read().and_then(|entry| entry.lineage().qualified_name())
        {
            return name;
        }
        String::from_utf8_lossy(short.name).into_owned()
    }
}
