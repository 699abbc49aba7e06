//! The ELF container: sections, segments, symbols and relocations. It knows nothing of DWARF.

use std::borrow::Cow;
use std::fs::File;
use std::path::Path;
use std::sync::OnceLock;

use object::read::elf::{ElfFile64, ElfSection64, FileHeader, ProgramHeader, SectionHeader};
use object::{
    LittleEndian as LE, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SymbolKind,
    elf,
};
use rustc_hash::FxHashMap;

use super::slots::Slots;
use super::{Error, Loader};
use crate::addr::{AddrRange, FileAddr};

/// No real section inflates to more; a compression bomb does.
const MAX_SECTION_SIZE: u64 = 8 << 30;
const MAX_INFLATION: u64 = 200;
const ALWAYS_INFLATED: u64 = 256 << 20;

pub(super) enum Bytes {
    Mapped(memmap2::Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    pub(super) fn as_slice(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

pub struct Elf<'a> {
    loader: &'a Loader<'a>,
    pub(super) file: ElfFile64<'a, LE>,
    /// Each section's address. An object file has none, so its sections are laid out here.
    addresses: Vec<u64>,
    code: Vec<AddrRange>,
    symbols: OnceLock<FxHashMap<FileAddr, &'a str>>,
    /// The lowest address at which the program can have code or data of its own.
    first_object: FileAddr,
    slots: OnceLock<Slots<'a>>,
}

#[allow(unsafe_code)]
fn map(path: &Path) -> Result<Bytes, Error> {
    let unreadable = |source| Error::Read { path: path.into(), source };
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(Error::NotAFile(path.into()));
    }
    if metadata.len() == 0 {
        return Err(Error::Empty(path.into()));
    }
    let file = File::open(path).map_err(unreadable)?;
    // SAFETY: the mapping is only read, and linkers replace their output rather than write into it.
    unsafe { memmap2::Mmap::map(&file) }.map(Bytes::Mapped).map_err(unreadable)
}

impl<'a> Elf<'a> {
    pub(super) fn open(loader: &'a Loader<'a>, path: &Path) -> Result<Self, Error> {
        let data = loader.keep(map(path)?);
        if !data.starts_with(b"\x7fELF") {
            return Err(Error::NotElf(path.into()));
        }
        let damaged = |error: object::Error| Error::Damaged { path: path.into(), reason: error.to_string() };
        let file = match object::File::parse(data).map_err(damaged)?.architecture() {
            object::Architecture::X86_64 => ElfFile64::<LE>::parse(data).map_err(damaged)?,
            other => return Err(Error::Architecture { path: path.into(), found: format!("{other:?}") }),
        };
        let addresses = lay_out(&file);
        let code = (file.sections().filter(is_code))
            .map(|section| AddrRange::sized(addresses[section.index().0], section.size()))
            .collect();
        let contents = file.sections().filter(|section| is_loaded(section) && holds_objects(section));
        let first_object = FileAddr(contents.map(|section| section.address()).min().unwrap_or(0));
        Ok(Self { loader, file, addresses, code, first_object, symbols: OnceLock::new(), slots: OnceLock::new() })
    }

    pub fn is_object_file(&self) -> bool {
        self.file.kind() == ObjectKind::Relocatable
    }

    /// Whether the kernel can start this file as a program.
    pub fn is_runnable(&self) -> bool {
        let is_library = self.file.kind() == ObjectKind::Dynamic && self.segment(elf::PT_INTERP).is_none();
        let is_static_pie = || self.symbol("_start").is_some() || self.file.section_by_name(".rela.plt").is_some();
        !self.is_object_file() && self.file.entry() != 0 && (!is_library || is_static_pie())
    }

    pub fn entry(&self) -> FileAddr {
        FileAddr(self.file.entry())
    }

    pub(super) fn segment(&self, kind: elf::ProgramType) -> Option<&'a elf::ProgramHeader64<LE>> {
        self.file.elf_program_headers().iter().find(|header| header.p_type(LE) == kind)
    }

    /// The address at which the executable segment that covers a page of the file maps that page.
    pub fn address_of_code_page(&self, offset: u64) -> Option<FileAddr> {
        self.file.elf_program_headers().iter().find_map(|header| {
            let (start, size) = header.file_range(LE);
            let is_code = header.p_type(LE) == elf::PT_LOAD && header.p_flags(LE).contains(elf::PF_X);
            let covers = (start & !0xfff..start.saturating_add(size)).contains(&offset);
            (is_code && covers).then(|| FileAddr(header.p_vaddr(LE).wrapping_sub(start).wrapping_add(offset)))
        })
    }

    /// Whether an address is in code. Those that linkers give to discarded functions are not.
    pub fn is_code(&self, address: FileAddr) -> bool {
        crate::addr::any_contains(&self.code, address)
    }

    /// The file's bytes from an address to the end of its section.
    pub fn bytes_at(&self, address: FileAddr) -> Option<&'a [u8]> {
        self.bytes_among(address, is_loaded)
    }

    /// Like [`Self::bytes_at`], but only for bytes that the program cannot change.
    pub fn constant_bytes_at(&self, address: FileAddr) -> Option<&'a [u8]> {
        self.bytes_among(address, |section| {
            is_loaded(section) && !section.elf_section_header().sh_flags(LE).contains(elf::SHF_WRITE)
        })
    }

    fn bytes_among(&self, address: FileAddr, is_wanted: fn(&ElfSection64<'_, '_, LE>) -> bool) -> Option<&'a [u8]> {
        self.file.sections().filter(is_wanted).find_map(|section| {
            let offset = address.0.checked_sub(self.addresses[section.index().0])?;
            section.data().ok()?.get(usize::try_from(offset).ok()?..).filter(|rest| !rest.is_empty())
        })
    }

    pub fn bytes_in(&self, range: AddrRange) -> &'a [u8] {
        let rest = self.bytes_at(range.start).unwrap_or_default();
        &rest[..rest.len().min(range.size() as usize)]
    }

    pub(super) fn section_address(&self, name: &str) -> u64 {
        self.file.section_by_name(name).map_or(0, |section| section.address())
    }

    pub(super) fn has_section(&self, name: &str) -> bool {
        self.sections_named(name).any(|section| section.file_range().is_some())
    }

    fn sections_named<'s>(&'s self, name: &'s str) -> impl Iterator<Item = ElfSection64<'a, 's, LE>> {
        self.file.sections().filter(move |section| {
            let found = section.name().unwrap_or_default();
            found == name || found.strip_prefix(".z").is_some_and(|rest| rest == &name[1..])
        })
    }

    /// The contents of all sections of this name: uncompressed, joined, and in an object file relocated.
    pub(super) fn section(&self, name: &str) -> Result<&'a [u8], String> {
        let mut joined = Cow::Borrowed(&[][..]);
        for section in self.sections_named(name) {
            let damaged = |error: object::Error| format!("section {name} cannot be read: {error}");
            let stored = section.compressed_data().map_err(damaged)?;
            if stored.uncompressed_size > MAX_SECTION_SIZE {
                return Err(format!("section {name} is over the limit of {} GiB", MAX_SECTION_SIZE >> 30));
            }
            if stored.uncompressed_size > (stored.data.len() as u64).saturating_mul(MAX_INFLATION).max(ALWAYS_INFLATED)
            {
                return Err(format!("section {name} would inflate to over {MAX_INFLATION} times its size"));
            }
            let mut data = stored.decompress().map_err(damaged)?;
            if self.is_object_file() && section.relocations().next().is_some() {
                self.relocate(&section, data.to_mut()).ok_or(format!("section {name} has a bad relocation"))?;
            }
            if joined.is_empty() { joined = data } else { joined.to_mut().extend_from_slice(&data) }
        }
        Ok(match joined {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.loader.keep(Bytes::Owned(bytes)),
        })
    }

    fn relocate(&self, section: &ElfSection64<'a, '_, LE>, data: &mut [u8]) -> Option<()> {
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let RelocationFlags::Elf { r_type } = relocation.flags() else { continue };
            let symbol = self.file.symbol_by_index(index).ok()?;
            let (size, value) = match r_type {
                elf::R_X86_64_64 => (8, self.address_of(&symbol)),
                elf::R_X86_64_32 | elf::R_X86_64_32S => (4, self.address_of(&symbol)),
                elf::R_X86_64_DTPOFF64 => (8, symbol.address()),
                elf::R_X86_64_DTPOFF32 => (4, symbol.address()),
                _ => continue,
            };
            let value = value.wrapping_add_signed(relocation.addend()).to_le_bytes();
            data.get_mut(offset as usize..)?.get_mut(..size)?.copy_from_slice(&value[..size]);
        }
        Some(())
    }

    fn address_of(&self, symbol: &impl ObjectSymbol<'a>) -> u64 {
        let section = if self.is_object_file() { symbol.section_index() } else { None };
        symbol.address().wrapping_add(section.and_then(|index| self.addresses.get(index.0).copied()).unwrap_or(0))
    }

    /// The address of a symbol that this file defines.
    pub fn symbol(&self, name: &str) -> Option<FileAddr> {
        let mut symbols = self.file.dynamic_symbols().chain(self.file.symbols());
        let found = symbols.find(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(name.as_bytes()))?;
        Some(FileAddr(self.address_of(&found)))
    }

    /// The functions that the file defines or imports.
    pub fn function_names(&self) -> impl Iterator<Item = &'a str> {
        let symbols = self.file.dynamic_symbols().chain(self.file.symbols());
        symbols
            .filter(|symbol| symbol.kind() == SymbolKind::Text || symbol.is_undefined())
            .filter_map(|symbol| symbol.name().ok())
    }

    pub fn is_imported(&self, name: &str) -> bool {
        self.slots().has_name(name) && self.symbol(name).is_none()
    }

    /// Whether the file defines or imports a symbol.
    pub fn mentions_symbol(&self, name: &str) -> bool {
        let mut symbols = self.file.dynamic_symbols().chain(self.file.symbols());
        symbols.any(|symbol| symbol.name_bytes() == Ok(name.as_bytes()))
    }

    pub(super) fn symbol_at(&self, address: FileAddr) -> Option<&'a str> {
        let symbols = self.symbols.get_or_init(|| {
            (self.file.dynamic_symbols().chain(self.file.symbols()))
                .filter(|symbol| symbol.is_definition() && matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data))
                .filter_map(|symbol| Some((FileAddr(self.address_of(&symbol)), symbol.name().ok()?)))
                .collect()
        });
        symbols.get(&address).copied()
    }

    pub(super) fn symbol_around(&self, address: FileAddr) -> Option<&'a str> {
        let mut symbols =
            self.file.dynamic_symbols().chain(self.file.symbols()).filter(|symbol| symbol.is_definition());
        symbols.find(|symbol| AddrRange::sized(symbol.address(), symbol.size()).contains(address))?.name().ok()
    }

    /// The functions and objects of the symbol table, with their extents.
    pub fn sized_symbols(&self) -> impl Iterator<Item = (AddrRange, &'a str)> {
        (self.file.symbols())
            .filter(|symbol| symbol.is_definition() && matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data))
            .filter_map(|symbol| Some((AddrRange::sized(symbol.address(), symbol.size()), symbol.name().ok()?)))
    }

    /// The loaded sections that are neither code nor writable, each with its address.
    pub fn constant_data(&self) -> impl Iterator<Item = (FileAddr, &'a [u8])> {
        let is_constant = |section: &ElfSection64<'a, '_, LE>| {
            matches!(section.kind(), object::SectionKind::ReadOnlyData | object::SectionKind::ReadOnlyString)
        };
        self.file
            .sections()
            .filter(is_constant)
            .filter_map(|section| Some((FileAddr(section.address()), section.data().ok()?)))
    }

    /// From the start of the first loaded segment to the end of the last.
    pub fn extent(&self) -> AddrRange {
        let loaded = || self.file.elf_program_headers().iter().filter(|header| header.p_type(LE) == elf::PT_LOAD);
        let start = loaded().map(|header| header.p_vaddr(LE)).min();
        let end = loaded().map(|header| header.p_vaddr(LE).saturating_add(header.p_memsz(LE))).max();
        AddrRange::new(start.unwrap_or(0), end.unwrap_or(0))
    }

    /// Whether an address in the debug info is what a linker leaves for an object that it has discarded. That is all
    /// ones, or the object's offset in its section, which then falls among the file's headers.
    pub fn is_tombstone(&self, address: FileAddr) -> bool {
        address < self.first_object || address.0 >= u64::MAX - 1
    }

    pub(super) fn slots(&self) -> &Slots<'a> {
        self.slots.get_or_init(|| Slots::read(self))
    }
}

fn is_loaded(section: &ElfSection64<'_, '_, LE>) -> bool {
    section.elf_section_header().sh_flags(LE).contains(elf::SHF_ALLOC)
}

/// Whether a section can hold the program's own objects. The linker's tables for the dynamic loader cannot.
fn holds_objects(section: &ElfSection64<'_, '_, LE>) -> bool {
    let kind = section.elf_section_header().sh_type(LE);
    matches!(kind, elf::SHT_PROGBITS | elf::SHT_NOBITS) && section.name() != Ok(".interp")
}

fn is_code(section: &ElfSection64<'_, '_, LE>) -> bool {
    section.elf_section_header().sh_flags(LE).contains(elf::SHF_EXECINSTR)
}

/// In an object file, loaded sections follow each other from 0, and debug sections follow those of their own name.
fn lay_out(file: &ElfFile64<'_, LE>) -> Vec<u64> {
    let mut addresses = vec![0; file.elf_section_table().len()];
    let mut ends: FxHashMap<&str, u64> = FxHashMap::default();
    for section in file.sections() {
        addresses[section.index().0] = if file.elf_header().e_type(LE) == elf::ET_REL {
            let end = ends.entry(if is_loaded(&section) { "" } else { section.name().unwrap_or("?") }).or_default();
            let size = section.compressed_data().map_or(0, |data| data.uncompressed_size);
            std::mem::replace(end, end.saturating_add(size))
        } else {
            section.address()
        };
    }
    addresses
}
