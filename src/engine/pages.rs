//! The fast engine's copy of the pages that the program is using. Memory that anything else may change while the
//! process is stopped is never cached.

use rustc_hash::FxHashMap;

use crate::tracee::memory::{Memory, PAGE_SIZE};
use crate::tracee::procfs::{self, Mapping};

const SIZE: usize = PAGE_SIZE as usize;
/// With their twins, at most 32 MB.
const MAX_PAGES: usize = 4096;
pub(super) const RECENT: usize = 512;
const NO_PAGE: u64 = u64::MAX;

/// A page's bytes, with room to read a whole word at the last. They are aligned as the widest operand must be.
#[repr(C, align(64))]
struct Bytes([u8; SIZE + 16]);

struct Page {
    number: u64,
    bytes: Box<Bytes>,
    /// The bytes as they were before the first write.
    twin: Option<Box<[u8; SIZE]>>,
    is_writable: bool,
    is_executable: bool,
}

/// A page that was used lately, found without hashing.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Recent {
    pub readable: u64,
    /// Set once a write needs no further bookkeeping.
    pub writable: u64,
    /// What turns an address in the page into that of our copy.
    pub shift: u64,
    index: usize,
}

const NOT_RECENT: Recent = Recent { readable: NO_PAGE, writable: NO_PAGE, shift: 0, index: 0 };

/// What generated code reaches memory through. Only this file fills it in, and it empties it before it drops a page.
#[repr(C)]
pub(super) struct PageTable {
    /// The address that a block has last stored to.
    pub last_store: u64,
    recent: [Recent; RECENT],
}

impl PageTable {
    pub const ENTRIES_OFFSET: usize = std::mem::offset_of!(Self, recent);
}

pub(super) struct Pages {
    table: Box<PageTable>,
    pages: Vec<Page>,
    by_number: FxHashMap<u64, usize>,
    /// Read when next needed.
    mappings: Option<Vec<Mapping>>,
    /// Whether a real step since then may have grown the stack.
    stack_may_have_grown: bool,
    /// Changes whenever code may have.
    pub code_version: u32,
    /// The numbers of the pages in which the kernel may be at work for another thread.
    pub contested: Vec<u64>,
    /// The cost of the pages that have been loaded, and the instructions decoded, since this was last taken.
    pub work: u64,
}

impl Default for Pages {
    fn default() -> Self {
        Self {
            table: Box::new(PageTable { last_store: 0, recent: [NOT_RECENT; RECENT] }),
            pages: Vec::new(),
            by_number: FxHashMap::default(),
            mappings: None,
            stack_may_have_grown: false,
            code_version: 0,
            contested: Vec::new(),
            work: 0,
        }
    }
}

/// `copy_from_slice`, without a call for the sizes that instructions mostly have.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    match to.len() {
        8 => to[..8].copy_from_slice(&from[..8]),
        4 => to[..4].copy_from_slice(&from[..4]),
        1 => to[0] = from[0],
        16 => to[..16].copy_from_slice(&from[..16]),
        size => to.copy_from_slice(&from[..size]),
    }
}

#[inline(always)]
fn split(address: u64) -> (u64, usize) {
    (address / PAGE_SIZE, (address % PAGE_SIZE) as usize)
}

/// The parts of a span that lie in one page each: the address, and the range within the span.
fn by_page(address: u64, size: usize) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, at) = (done, address.wrapping_add(done as u64));
        done = size.min(start + SIZE - split(at).1);
        (start < size).then_some((at, start..done))
    })
}

impl Pages {
    #[inline(always)]
    fn recent(&self, number: u64) -> Recent {
        self.table.recent[number as usize % RECENT]
    }

    #[inline(always)]
    pub fn table(&mut self) -> &mut PageTable {
        &mut self.table
    }

    /// The value of 1 to 16 bytes, if they are at hand.
    #[inline(always)]
    pub fn peek(&self, address: u64, size: usize) -> Option<u128> {
        let (number, offset) = split(address);
        let recent = self.recent(number);
        if recent.readable != number || offset + size > SIZE {
            return None;
        }
        let bytes = &self.pages[recent.index].bytes.0[offset..];
        // Reading no more than was stored lets the processor forward the store.
        Some(match size {
            4 => u32::from_le_bytes(*bytes.first_chunk()?).into(),
            8 => u64::from_le_bytes(*bytes.first_chunk()?).into(),
            1 => bytes[0].into(),
            2..=16 => u128::from_le_bytes(*bytes.first_chunk()?) & crate::number::low_bits(8 * size as u32),
            _ => return None,
        })
    }

    /// Reads for an emulated instruction. It fails where the instruction would fault, or the memory is not cached.
    #[inline(always)]
    pub fn read(&mut self, memory: &Memory, address: u64, buffer: &mut [u8]) -> Option<()> {
        let (number, offset) = split(address);
        let recent = self.recent(number);
        if recent.readable == number && offset + buffer.len() <= SIZE {
            copy(buffer, &self.pages[recent.index].bytes.0[offset..]);
            return Some(());
        }
        self.read_slowly(memory, address, buffer, |_| true)
    }

    pub fn read_code(&mut self, memory: &Memory, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.read_slowly(memory, address, buffer, |page| page.is_executable)
    }

    #[inline(never)]
    fn read_slowly(
        &mut self,
        memory: &Memory,
        address: u64,
        buffer: &mut [u8],
        allows: fn(&Page) -> bool,
    ) -> Option<()> {
        for (at, part) in by_page(address, buffer.len()) {
            let index = self.load(memory, split(at).0).filter(|&index| allows(&self.pages[index]))?;
            copy(&mut buffer[part], &self.pages[index].bytes.0[split(at).1..]);
        }
        Some(())
    }

    /// Reads for the evaluator, from the process itself where a page is not cached.
    #[inline]
    pub fn inspect(&mut self, memory: &Memory, address: u64, buffer: &mut [u8]) -> Option<()> {
        by_page(address, buffer.len()).try_for_each(|(at, part)| {
            self.read(memory, at, &mut buffer[part.clone()]).or_else(|| memory.read(at, &mut buffer[part]))
        })
    }

    /// Succeeds if the program may write here, after which [`Pages::write`] cannot fail.
    #[inline(always)]
    pub fn prepare_write(&mut self, memory: &Memory, address: u64, size: usize) -> Option<()> {
        let (number, offset) = split(address);
        if self.recent(number).writable == number && offset + size <= SIZE {
            return Some(());
        }
        self.prepare_slowly(memory, address, size)
    }

    #[inline(never)]
    fn prepare_slowly(&mut self, memory: &Memory, address: u64, size: usize) -> Option<()> {
        for (at, _) in by_page(address, size) {
            let number = split(at).0;
            let index = self.load(memory, number).filter(|&index| self.pages[index].is_writable)?;
            let page = &mut self.pages[index];
            if page.twin.is_none() {
                page.twin = Some(Box::new(*page.bytes.0.first_chunk()?));
            }
            if page.is_executable {
                self.code_version = self.code_version.wrapping_add(1);
            } else {
                self.table.recent[number as usize % RECENT].writable = number;
            }
        }
        Some(())
    }

    #[inline(always)]
    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        let (number, offset) = split(address);
        let recent = self.recent(number);
        if recent.writable == number && offset + bytes.len() <= SIZE {
            return copy(&mut self.pages[recent.index].bytes.0[offset..offset + bytes.len()], bytes);
        }
        for (at, part) in by_page(address, bytes.len()) {
            let page = &mut self.pages[self.by_number[&split(at).0]];
            page.bytes.0[split(at).1..][..part.len()].copy_from_slice(&bytes[part]);
        }
    }

    #[inline]
    pub fn fill(&mut self, memory: &Memory, range: std::ops::Range<u64>, byte: u8) {
        for (at, part) in by_page(range.start, (range.end - range.start) as usize) {
            let (number, offset) = split(at);
            if self.prepare_write(memory, at, part.len()).is_some() {
                let index = self.recent(number).index;
                self.pages[index].bytes.0[offset..offset + part.len()].fill(byte);
            } else {
                memory.write(&[(at, &vec![byte; part.len()])]);
            }
        }
    }

    /// Whether the cache should be emptied before the next step.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.pages.len() >= MAX_PAGES
    }

    fn load(&mut self, memory: &Memory, number: u64) -> Option<usize> {
        let index = match self.by_number.get(&number) {
            Some(&index) => index,
            // The evaluator alone can ask for any amount; it then reads from the process.
            None if self.pages.len() >= MAX_PAGES + 8 || self.contested.contains(&number) => return None,
            None => {
                let (is_writable, is_executable) = self.permissions(memory, number * PAGE_SIZE)?;
                let mut bytes = Box::new(Bytes([0; SIZE + 16]));
                memory.read(number * PAGE_SIZE, &mut bytes.0[..SIZE])?;
                self.pages.push(Page { number, bytes, twin: None, is_writable, is_executable });
                self.by_number.insert(number, self.pages.len() - 1);
                self.work += super::cost::PAGE;
                self.pages.len() - 1
            }
        };
        if self.recent(number).readable != number {
            let copy = self.pages[index].bytes.0.as_mut_ptr().expose_provenance() as u64;
            let shift = copy.wrapping_sub(number * PAGE_SIZE);
            self.table.recent[number as usize % RECENT] = Recent { readable: number, writable: NO_PAGE, shift, index };
        }
        Some(index)
    }

    /// Whether a page that may be cached is writable, and whether it is executable.
    fn permissions(&mut self, memory: &Memory, address: u64) -> Option<(bool, bool)> {
        let mappings = self.mappings.get_or_insert_with(|| procfs::mappings(memory.tid()));
        let next = mappings.partition_point(|mapping| mapping.range.end <= address);
        let mapping = mappings.get(next)?;
        // The kernel may have grown the stack since; if not, reading the page fails.
        let is_new_stack = self.stack_may_have_grown && mapping.path.as_os_str() == "[stack]";
        // A private mapping of a file shows what is written through a shared one.
        let is_aliased = mapping.inode != 0
            && mappings.iter().any(|other| other.is_shared && other.is_writable && other.inode == mapping.inode);
        let is_ours = (mapping.range.contains(&address) || is_new_stack)
            && mapping.is_readable
            && !mapping.is_shared
            && !is_aliased;
        is_ours.then_some((mapping.is_writable, mapping.is_executable))
    }

    /// Writes changed bytes to the process. Unless `is_alone`, not even an unchanged byte between them is touched.
    pub fn write_back(&mut self, memory: &Memory, is_alone: bool) {
        let mut spans = Vec::new();
        for page in &self.pages {
            let Some(twin) = &page.twin else { continue };
            let mut next = 0;
            while let Some(start) = first_difference(&page.bytes.0[next..SIZE], &twin[next..]).map(|at| next + at) {
                let same = |at: &usize| page.bytes.0[*at] == twin[*at];
                next = if is_alone { SIZE } else { (start..SIZE).find(same).unwrap_or(SIZE) };
                spans.push((page.number * PAGE_SIZE + start as u64, &page.bytes.0[start..next]));
            }
        }
        if !spans.is_empty() {
            memory.write(&spans);
        }
        for page in &mut self.pages {
            page.twin = None;
        }
        for recent in self.table.recent.iter_mut() {
            recent.writable = NO_PAGE;
        }
    }

    /// Drops what a real instruction may have changed; or with `everything`, what a system call may have.
    pub fn invalidate(&mut self, everything: bool, mappings_may_differ: bool) {
        let drops_all = everything || mappings_may_differ || self.is_full();
        if drops_all || self.pages.iter().any(|page| page.is_writable && page.is_executable) {
            self.code_version = self.code_version.wrapping_add(1);
        }
        self.pages.retain(|page| !drops_all && !page.is_writable);
        self.by_number.clear();
        self.by_number.extend(self.pages.iter().enumerate().map(|(index, page)| (page.number, index)));
        self.table.recent.fill(NOT_RECENT);
        self.stack_may_have_grown = !mappings_may_differ;
        if mappings_may_differ {
            self.mappings = None;
        }
    }
}

fn first_difference(left: &[u8], right: &[u8]) -> Option<usize> {
    let equal = left
        .as_chunks::<32>()
        .0
        .iter()
        .zip(right.as_chunks::<32>().0)
        .take_while(|(left, right)| left == right)
        .count();
    (32 * equal..left.len()).find(|&at| left[at] != right[at])
}
