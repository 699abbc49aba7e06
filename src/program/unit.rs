//! Units, and the sets of sections that hold them. A unit's root DIE is read when the unit is first asked for.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use elsa::sync::FrozenMap;
use gimli::{DebugInfoOffset, DebugTypeSignature, Section, UnitOffset, UnitType, constants as dw};
use rustc_hash::FxHashMap;

use super::damage::Flaw;
use super::debug_files::{find_packed_type, find_split, packed_type_units, path_of};
use super::die::{Die, Entry};
use super::function::Function;
use super::index::Index;
use super::lines::{LineTable, SourceFile};
use super::producer::Producer;
use super::types::Type;
use super::variable::Variable;
use super::{Program, Slice};
use crate::addr::{AddrRange, FileAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cpp,
    Rust,
}

/// A unit's header, and the unit once it has been read, unless it is damaged.
type Slot<'a> = (gimli::UnitHeader<Slice<'a>>, OnceLock<Option<Box<Unit<'a>>>>);

/// The debug sections of one file: the program's, a dwz file's or a split unit's.
pub struct DebugFile<'a> {
    pub(super) dwarf: gimli::Dwarf<Slice<'a>>,
    /// The units of `.debug_info` in order, then those of `.debug_types`.
    slots: Vec<Slot<'a>>,
    signatures: FxHashMap<DebugTypeSignature, (usize, UnitOffset)>,
    abbreviations: FrozenMap<usize, Arc<gimli::Abbreviations>>,
    packed_types: FrozenMap<DebugTypeSignature, &'a DebugFile<'a>>,
    pub(super) supplementary: Option<&'a DebugFile<'a>>,
    skeleton: Option<&'a Unit<'a>>,
}

impl<'a> DebugFile<'a> {
    pub(super) fn keep(
        program: &'a Program<'a>,
        dwarf: gimli::Dwarf<Slice<'a>>,
        supplementary: Option<&'a Self>,
        skeleton: Option<&'a Unit<'a>>,
    ) -> &'a Self {
        let mut info = dwarf.units();
        let mut types = dwarf.type_units();
        let headers =
            std::iter::from_fn(|| info.next().transpose()).chain(std::iter::from_fn(|| types.next().transpose()));
        let damaged = |error| program.note_damage(format!("a unit header {}; the rest is hidden", Flaw::from(error)));
        let slots: Vec<_> =
            headers.filter_map(|header| Some((header.map_err(damaged).ok()?, OnceLock::new()))).collect();
        let signatures = (slots.iter().enumerate())
            .filter_map(|(number, (header, _))| match header.type_() {
                UnitType::Type { type_signature, type_offset }
                | UnitType::SplitType { type_signature, type_offset } => Some((type_signature, (number, type_offset))),
                _ => None,
            })
            .collect();
        let (abbreviations, packed_types) = (FrozenMap::new(), FrozenMap::new());
        let file = Self { dwarf, slots, signatures, abbreviations, packed_types, supplementary, skeleton };
        program.loader.debug_files.push_get(Box::new(file))
    }

    pub(super) fn size(&self) -> usize {
        self.dwarf.debug_info.reader().len()
    }

    /// The numbers of the units that are not type units.
    pub(super) fn code_units(&self) -> impl Iterator<Item = usize> {
        let is_type =
            |number: usize| matches!(self.slots[number].0.type_(), UnitType::Type { .. } | UnitType::SplitType { .. });
        (0..self.slots.len()).filter(move |&number| !is_type(number))
    }

    pub(super) fn type_units(&'a self, program: &'a Program<'a>) -> impl Iterator<Item = &'a Unit<'a>> {
        let packed = self.skeleton.into_iter().flat_map(packed_type_units);
        std::iter::once(self)
            .chain(packed)
            .flat_map(move |file| file.signatures.values().filter_map(move |&(number, _)| file.unit(program, number)))
    }

    pub(super) fn unit(&'a self, program: &'a Program<'a>, number: usize) -> Option<&'a Unit<'a>> {
        let (header, unit) = &self.slots[number];
        let damaged =
            |error| program.note_damage(format!("the unit at {:#x} {}", header.offset().0, Flaw::from(error)));
        unit.get_or_init(|| self.read_unit(program, *header).map(Box::new).map_err(damaged).ok()).as_deref()
    }

    fn read_unit(&'a self, program: &'a Program<'a>, header: gimli::UnitHeader<Slice<'a>>) -> gimli::Result<Unit<'a>> {
        if header.address_size() != 8 {
            return Err(gimli::Error::UnsupportedAddressSize(header.address_size()));
        }
        let key = header.debug_abbrev_offset().0;
        let abbreviations =
            self.abbreviations.map_get(&key, Arc::clone).map_or_else(|| self.dwarf.abbreviations(&header), Ok)?;
        self.abbreviations.insert(key, abbreviations.clone());
        let mut raw = gimli::Unit::new_with_abbreviations(&self.dwarf, header, abbreviations)?;
        if let Some(skeleton) = self.skeleton {
            raw.copy_relocated_attributes(&skeleton.raw);
        }
        let root = raw.entry(header.root_offset())?;
        let producer = root.attr_value(dw::DW_AT_producer).and_then(|name| self.dwarf.attr_string(&raw, name).ok());
        let language_code = match root.attr_value(dw::DW_AT_language) {
            Some(gimli::AttributeValue::Language(code)) => code,
            _ => dw::DW_LANG_C,
        };
        let language = match language_code {
            dw::DW_LANG_Rust => Language::Rust,
            code if code.static_string().is_some_and(|name| name.contains("plus")) => Language::Cpp,
            _ => Language::C,
        };
        Ok(Unit {
            program,
            file: self,
            raw,
            language,
            language_code,
            producer: Producer::new(String::from_utf8_lossy(producer.map_or(&[], |name| name.slice()))),
            template_arguments: FrozenMap::new(),
            split: OnceLock::new(),
            lines: OnceLock::new(),
            index: OnceLock::new(),
            types: FrozenMap::new(),
            referenced_variables: FrozenMap::new(),
        })
    }

    pub(super) fn die_at(&'a self, program: &'a Program<'a>, offset: DebugInfoOffset) -> Option<Die<'a>> {
        let after = self.slots.partition_point(|(header, _)| header.debug_info_offset().is_some_and(|at| at <= offset));
        let unit = self.unit(program, after.checked_sub(1)?)?;
        Some(Die { unit, offset: offset.to_unit_offset(&unit.raw.header)? })
    }

    pub(super) fn type_die(&'a self, program: &'a Program<'a>, signature: DebugTypeSignature) -> Option<Die<'a>> {
        let file = match self.packed_types.map_get(&signature, |file| *file) {
            Some(file) => file,
            None if self.signatures.contains_key(&signature) => self,
            None => {
                let file = find_packed_type(self.skeleton?, signature)?;
                self.packed_types.insert(signature, file);
                file
            }
        };
        let &(number, offset) = file.signatures.get(&signature)?;
        Some(Die { unit: file.unit(program, number)?, offset })
    }
}

pub struct Unit<'a> {
    pub program: &'a Program<'a>,
    pub(super) file: &'a DebugFile<'a>,
    pub(super) raw: gimli::Unit<Slice<'a>>,
    /// The rules by which expressions are read here. Those of C serve for any other language.
    pub language: Language,
    language_code: gimli::DwLang,
    pub producer: Producer<'a>,
    pub(super) template_arguments: FrozenMap<usize, String>,
    split: OnceLock<Option<&'a Unit<'a>>>,
    lines: OnceLock<LineTable>,
    index: OnceLock<Index<'a>>,
    pub(super) types: FrozenMap<usize, Box<Type<'a>>>,
    pub(super) referenced_variables: FrozenMap<usize, Box<Variable<'a>>>,
}

impl<'a> Unit<'a> {
    /// The unit that holds the DIEs: this one, unless it is a skeleton.
    pub(super) fn full(&'a self) -> &'a Self {
        let (Some(id), None) = (self.raw.dwo_id, self.file.skeleton) else { return self };
        let split = || find_split(self, id).map_err(|reason| self.program.note_damage(reason)).ok();
        self.split.get_or_init(split).unwrap_or(self)
    }

    pub(super) fn index(&'a self) -> &'a Index<'a> {
        let unit = self.full();
        unit.index.get_or_init(|| Index::build(unit))
    }

    /// The unit that holds the line table: this one, unless it is split.
    pub(super) fn skeleton(&'a self) -> &'a Self {
        self.file.skeleton.unwrap_or(self)
    }

    pub fn lines(&'a self) -> &'a LineTable {
        let unit = self.skeleton();
        unit.lines.get_or_init(|| LineTable::read(unit))
    }

    /// The folder that the compiler ran in.
    pub fn folder(&self) -> &'a Path {
        path_of(self.raw.comp_dir.map_or(&[], |folder| folder.slice()))
    }

    /// The file that was compiled.
    pub fn main_file(&'a self) -> Option<&'a SourceFile> {
        // rustc adds `/@/` and the name of the codegen unit.
        let name: PathBuf = path_of(self.full().raw.name?.slice()).iter().take_while(|part| *part != "@").collect();
        self.lines().files().find(|file| file.path.file_name() == name.file_name())
    }

    /// Whether this is `unit`, or the split part of it.
    pub fn is_part_of(&'a self, unit: &'a Self) -> bool {
        std::ptr::eq(self.skeleton(), unit)
    }

    pub fn producer_text(&'a self) -> &'a str {
        &self.full().producer.text
    }

    pub(super) fn is_fortran(&self) -> bool {
        self.language_code.static_string().is_some_and(|name| name.contains("Fortran"))
    }

    pub(super) fn is_assembly(&self) -> bool {
        self.language_code == dw::DW_LANG_Mips_Assembler
    }

    /// The first index of an array that states none (DWARF 5, 7.12).
    pub(super) fn default_lower_bound(&self) -> i64 {
        self.language_code.default_lower_bound().unwrap_or(self.is_fortran().into()) as i64
    }

    /// Whether the unit as a whole was compiled with optimization. A function can differ from its unit.
    pub fn is_optimized(&'a self) -> bool {
        let index = self.index();
        // clang records no options. It describes call sites only when it optimizes, but not in strict DWARF 4, and then
        // location lists must tell. Unoptimized code has those for a few variables, such as arrays of variable length,
        // and optimized code for most. A quarter lies well between the two.
        let by_its_entries = || 4 * index.listed_locals > index.locals || index.has_call_sites;
        self.full().producer.is_optimizing().unwrap_or_else(by_its_entries)
    }

    /// Whether the unit has more than line tables. One built with `-g1`, like Rust's standard library, does not.
    pub fn describes_variables(&'a self) -> bool {
        self.index().locals > 0 || !self.index().types.is_empty()
    }

    /// The functions, unless the unit has line tables only.
    pub fn own_functions(&'a self) -> &'a [Function<'a>] {
        if self.describes_variables() { self.functions() } else { &[] }
    }

    pub fn functions(&'a self) -> &'a [Function<'a>] {
        &self.index().functions
    }

    pub fn function_at(&'a self, address: FileAddr) -> Option<&'a Function<'a>> {
        let index = self.index();
        index.functions_by_address.find(address).map(|&number| &index.functions[number])
    }

    pub(super) fn root(&'a self) -> Option<Entry<'a>> {
        Die { unit: self, offset: self.raw.header.root_offset() }.read()
    }

    pub fn ranges(&'a self) -> Vec<AddrRange> {
        let stated = self.root().map_or_default(|root| root.ranges());
        // DWARF 2 cannot state the ranges of a unit whose code is in several sections.
        if stated.is_empty() { self.functions().iter().flat_map(|f| f.ranges.clone()).collect() } else { stated }
    }

    /// Passes a success on, and records a failure as damage to the program.
    pub(super) fn checked<T>(&self, what: &str, result: Result<T, impl Into<Flaw>>) -> Option<T> {
        let offset = self.raw.header.offset().0;
        result
            .map_err(|error| self.program.note_damage(format!("{what} in the unit at {offset:#x} {}", error.into())))
            .ok()
    }
}
