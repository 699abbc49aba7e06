//! The slots that the dynamic loader fills in a file. They tell where its exported objects and its thread-local storage
//! really are.

use object::read::elf::ProgramHeader;
use object::{LittleEndian as LE, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};
use rustc_hash::FxHashMap;

use super::elf::Elf;
use crate::addr::FileAddr;

/// What a slot says about a thread-local.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsSlotKind {
    /// It holds the module's index in the thread's vector of blocks. For a symbol, the next slot holds the offset.
    ModuleIndex,
    /// It holds the distance from the thread pointer.
    Distance,
    /// It starts a TLS descriptor.
    Descriptor,
}

#[derive(Clone, Copy, Debug)]
pub struct TlsSlot<'a> {
    pub kind: TlsSlotKind,
    pub address: FileAddr,
    /// The offset of the thread-local in this file's own block.
    pub offset: u64,
    /// An exported symbol, which another module may define too. The slot then leads to that module's storage.
    pub symbol: Option<&'a str>,
}

#[derive(Default)]
pub(super) struct Slots<'a> {
    /// Those without a symbol come first.
    tls: Vec<TlsSlot<'a>>,
    /// For each exported object, the slot through which the module's own code reaches it.
    objects: FxHashMap<FileAddr, FileAddr>,
    /// The symbol whose address each slot gets.
    names: FxHashMap<FileAddr, &'a str>,
    /// The address in this file that each slot without a symbol gets.
    local_targets: FxHashMap<FileAddr, FileAddr>,
    /// The thread-locals at offset 0, or `None` if there is no symbol table to tell.
    first_thread_locals: Option<Vec<&'a str>>,
    exported_thread_locals: Vec<&'a str>,
}

impl<'a> Slots<'a> {
    pub fn read(elf: &Elf<'a>) -> Self {
        let mut slots = Self::default();
        let table = elf.file.dynamic_symbol_table();
        for (address, relocation) in elf.file.dynamic_relocations().into_iter().flatten() {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { continue };
            let address = FileAddr(address);
            let mut symbol = None;
            let mut value = 0;
            if let (RelocationTarget::Symbol(index), Some(table)) = (relocation.target(), &table) {
                let Ok(found) = table.symbol_by_index(index) else { continue };
                symbol = found.name().ok();
                value = found.address();
                slots.names.extend(symbol.map(|name| (address, name)));
                if found.is_undefined() {
                    continue;
                }
            }
            let kind = match r_type {
                elf::R_X86_64_GLOB_DAT => {
                    slots.objects.insert(FileAddr(value), address);
                    continue;
                }
                elf::R_X86_64_RELATIVE => {
                    slots.local_targets.insert(address, FileAddr(relocation.addend() as u64));
                    continue;
                }
                elf::R_X86_64_DTPMOD64 => TlsSlotKind::ModuleIndex,
                elf::R_X86_64_TPOFF64 => TlsSlotKind::Distance,
                elf::R_X86_64_TLSDESC => TlsSlotKind::Descriptor,
                _ => continue,
            };
            slots.tls.push(TlsSlot { kind, address, offset: value.wrapping_add_signed(relocation.addend()), symbol });
        }
        // A distance is known in every thread, and an index only in those that have used the block.
        slots.tls.sort_by_key(|slot| (slot.symbol.is_some(), slot.kind != TlsSlotKind::Distance));
        if elf.file.symbol_table().is_some() {
            let first = elf.file.symbols().filter(|symbol| is_thread_local(symbol) && symbol.address() == 0);
            slots.first_thread_locals = Some(first.filter_map(|symbol| symbol.name().ok()).collect());
        }
        let exported = elf.file.dynamic_symbols().filter(is_thread_local);
        slots.exported_thread_locals = exported.filter_map(|symbol| symbol.name().ok()).collect();
        slots
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.names.values().any(|known| *known == name)
    }
}

fn is_thread_local<'a>(symbol: &impl ObjectSymbol<'a>) -> bool {
    symbol.kind() == object::SymbolKind::Tls && !symbol.is_undefined()
}

impl<'a> Elf<'a> {
    pub fn tls_size(&self) -> Option<u64> {
        self.segment(elf::PT_TLS).map(|segment| segment.p_memsz(LE))
    }

    /// For an executable, how far below the thread pointer its block starts.
    pub fn tls_distance(&self) -> Option<u64> {
        // A library can be runnable too, as the C library is. An executable needs no slots for its own storage.
        if !self.tls_slots().is_empty() || !self.is_runnable() {
            return None;
        }
        let segment = self.segment(elf::PT_TLS)?;
        let start = segment.p_vaddr(LE);
        let end = start.checked_add(segment.p_memsz(LE))?.checked_next_multiple_of(segment.p_align(LE).max(1))?;
        Some(end - start)
    }

    /// The slots for the thread-locals that this file defines.
    pub fn tls_slots(&self) -> &[TlsSlot<'a>] {
        &self.slots().tls
    }

    pub fn exports_thread_local(&self, symbol: &str) -> bool {
        self.slots().exported_thread_locals.contains(&symbol)
    }

    /// Whether a variable of this name may be at the start of the file's thread-local storage.
    pub(super) fn may_start_tls_with(&self, name: &str) -> bool {
        if self.is_object_file() {
            return true;
        }
        // A symbol has the variable's name inside its mangling.
        let is_named = |symbols: &Vec<&str>| symbols.is_empty() || symbols.iter().any(|symbol| symbol.contains(name));
        self.tls_size().is_some() && self.slots().first_thread_locals.as_ref().is_none_or(is_named)
    }

    /// The slot that holds the real address of a library's exported object, which the executable may have copied.
    pub fn slot_of_object(&self, address: FileAddr) -> Option<FileAddr> {
        self.slots().objects.get(&address).copied()
    }

    pub(super) fn symbol_in_slot(&self, slot: FileAddr) -> Option<&'a str> {
        let slots = self.slots();
        slots.names.get(&slot).copied().or_else(|| self.symbol_at(*slots.local_targets.get(&slot)?))
    }
}
