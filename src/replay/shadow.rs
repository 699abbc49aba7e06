//! A copy of the program's memory that can be moved to any recorded step. A change is stored as the exclusive or of the
//! old word and the new, so that one record serves both directions.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::machine::Machine;
use crate::run::Step;
use crate::tracee::memory::PAGE_SIZE;

const WORDS: usize = PAGE_SIZE as usize / 8;
/// From here on, addresses are ours: they hold the registers that seldom change.
pub const PRIVATE: u64 = 1 << 63;
/// Of a larger mapping, only the pages that are written are followed.
const MAX_SURVEYED: u64 = 4 << 20;

/// After a system call or native code, each page has to be read again. That is paid for in credit, which steps earn.
mod credit {
    pub const FULL: u64 = 3_200_000;
    pub const PAGE: u64 = 32;
    pub const SURVEY: u64 = 40 * PAGE;
    pub const EACH_TIME: u64 = 40 * PAGE;
}

#[derive(Clone, Copy)]
pub struct Change {
    /// With the lowest bit set, the page becomes known or unknown.
    address: u64,
    difference: u64,
}

struct Page {
    words: [u64; WORDS],
    is_known: bool,
    changed_at: u64,
}

pub struct Shadow {
    pages: FxHashMap<u64, Box<Page>>,
    max_pages: usize,
    /// Other processes can change these at any time.
    shared: Vec<Range<u64>>,
    credit: u64,
    paid_until: u64,
}

impl Shadow {
    /// `budget` is in bytes.
    pub fn new(budget: usize) -> Self {
        let max_pages = budget / size_of::<Page>();
        Self { pages: FxHashMap::default(), max_pages, shared: Vec::new(), credit: credit::FULL, paid_until: 0 }
    }

    pub fn size(&self) -> usize {
        self.pages.len() * size_of::<Page>()
    }

    pub fn renew_credit(&mut self) {
        self.credit = credit::FULL;
    }

    #[inline]
    pub fn apply(&mut self, changes: &[Change]) {
        for &Change { address, difference } in changes {
            let Some(page) = self.pages.get_mut(&(address / PAGE_SIZE)) else { continue };
            page.is_known ^= address & 1 == 1;
            page.words[address as usize / 8 % WORDS] ^= difference;
        }
    }

    pub fn byte(&self, address: u64) -> Option<u8> {
        let page = self.pages.get(&(address / PAGE_SIZE)).filter(|page| page.is_known)?;
        Some(page.words[address as usize / 8 % WORDS].to_le_bytes()[address as usize % 8])
    }

    /// Stores whole words within one private page.
    #[inline]
    pub fn set_private(&mut self, address: u64, bytes: &[u8], log: &mut Vec<Change>) {
        let blank = || Box::new(Page { words: [0; WORDS], is_known: true, changed_at: 0 });
        self.pages.entry(address / PAGE_SIZE).or_insert_with(blank).update(address, bytes, 0, log);
    }

    /// Takes in what the program has written since the step before.
    #[inline]
    pub fn follow(&mut self, step: &Step<'_, '_>, log: &mut Vec<Change>) {
        let Some(ranges) = step.all_written else { return self.catch_up(step, log) };
        for address in ranges.iter().flat_map(|range| (range.start & !7..range.end).step_by(8)) {
            let page = self.pages.get_mut(&(address / PAGE_SIZE)).filter(|page| page.is_known);
            match page.zip(step.machine().load(address, 8)) {
                Some((page, word)) => page.update(address, &(word as u64).to_le_bytes(), step.number, log),
                None => self.read_page(step, address / PAGE_SIZE, step.number, log),
            }
        }
    }

    #[cold]
    fn catch_up(&mut self, step: &Step<'_, '_>, log: &mut Vec<Change>) {
        let earned = step.number - std::mem::replace(&mut self.paid_until, step.number);
        self.credit = credit::FULL.min(self.credit + earned + credit::EACH_TIME);
        let followed = self.pages.iter().filter(|(number, page)| page.is_known && **number < PRIVATE / PAGE_SIZE);
        let mut wanted: Vec<(u64, u64)> = followed.map(|(number, page)| (page.changed_at, *number)).collect();
        if self.credit > credit::FULL / 2 {
            self.credit -= credit::SURVEY;
            wanted.extend(self.survey(step));
        }
        wanted.sort_unstable_by(|left, right| right.cmp(left));
        for (changed_at, number) in wanted {
            match self.credit.checked_sub(credit::PAGE) {
                Some(left) => {
                    self.credit = left;
                    self.read_page(step, number, changed_at, log);
                }
                None => self.set_known(number, false, log),
            }
        }
    }

    /// The pages that are not yet followed and should be, each with its rank.
    fn survey(&mut self, step: &Step<'_, '_>) -> Vec<(u64, u64)> {
        let (shared, own): (Vec<_>, Vec<_>) = step.mappings().into_iter().partition(|mapping| mapping.is_shared);
        self.shared = shared.into_iter().map(|mapping| mapping.range).collect();
        let mut pages = Vec::new();
        for mapping in
            own.iter().filter(|mapping| mapping.is_readable && mapping.range.end - mapping.range.start <= MAX_SURVEYED)
        {
            // What the loader has relocated is read-only, and still not as the file has it.
            let has_debug_info = step.frame.modules.programs().any(|program| program.real_path == mapping.path);
            if mapping.is_writable || (has_debug_info && !mapping.is_executable) {
                let numbers = mapping.range.start / PAGE_SIZE..mapping.range.end / PAGE_SIZE;
                let is_new = |number: &u64| self.byte(number * PAGE_SIZE).is_none();
                pages.extend(numbers.filter(is_new).map(|number| (u64::from(has_debug_info), number)));
            }
        }
        pages
    }

    #[inline(never)]
    fn read_page(&mut self, step: &Step<'_, '_>, number: u64, rank: u64, log: &mut Vec<Change>) {
        let address = number * PAGE_SIZE;
        let mut bytes = [0; PAGE_SIZE as usize];
        let is_read = (self.pages.len() < self.max_pages || self.pages.contains_key(&number))
            && !self.shared.iter().any(|range| range.contains(&address))
            && step.machine().read(address, &mut bytes).is_some();
        if is_read {
            let first = || {
                let words = std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
                Box::new(Page { words, is_known: false, changed_at: rank })
            };
            self.pages.entry(number).or_insert_with(first).update(address, &bytes, step.number, log);
        }
        self.set_known(number, is_read, log);
    }

    fn set_known(&mut self, number: u64, is_known: bool, log: &mut Vec<Change>) {
        if let Some(page) = self.pages.get_mut(&number)
            && page.is_known != is_known
        {
            page.is_known = is_known;
            log.push(Change { address: number * PAGE_SIZE + 1, difference: 0 });
        }
    }
}

impl Page {
    #[inline]
    fn update(&mut self, address: u64, bytes: &[u8], step: u64, log: &mut Vec<Change>) {
        let own = self.words[address as usize / 8 % WORDS..].iter_mut();
        for ((word, new), address) in own.zip(bytes.as_chunks().0).zip((address..).step_by(8)) {
            let difference = *word ^ u64::from_le_bytes(*new);
            if difference != 0 {
                *word ^= difference;
                self.changed_at = step;
                log.push(Change { address, difference });
            }
        }
    }
}
