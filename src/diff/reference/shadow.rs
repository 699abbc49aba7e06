//! What is known about each byte of the reference besides its value: whether it is set, and what it depends on.

use std::ops::{BitOr, BitOrAssign};

use rustc_hash::FxHashMap;

const PAGE: usize = 4096;
const LANES: u128 = u128::MAX / 0xff;

/// An address, or an address plus a number.
pub const POINTER: u8 = 1;
/// A number that another run may find otherwise: made from an address, or written by another thread.
pub const UNSTABLE: u8 = 2;
/// Made by floating-point operations that another build may round otherwise.
pub const ROUNDED: u8 = 4;

/// The state of up to 16 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Taint {
    /// By bit.
    pub unset: u128,
    /// By byte.
    pub origins: u128,
}

#[inline(always)]
fn low_bytes(size: usize) -> u128 {
    if size >= 16 { u128::MAX } else { (1 << (8 * size)) - 1 }
}

impl Taint {
    pub const CLEAN: Self = Self { unset: 0, origins: 0 };
    pub const UNSET: Self = Self { unset: u128::MAX, origins: 0 };
    pub const ADDRESS: Self = Self { unset: 0, origins: u64::MAX as u128 / 0xff * POINTER as u128 };

    #[inline(always)]
    pub fn of(origins: u8) -> Self {
        Self { unset: 0, origins: LANES * u128::from(origins) }
    }

    #[inline(always)]
    pub fn is_clean(self) -> bool {
        self.unset | self.origins == 0
    }

    /// The origins of any of its bytes.
    #[inline(always)]
    pub fn any_origins(self) -> u8 {
        let word = (self.origins >> 64) as u64 | self.origins as u64;
        let half = (word >> 32) as u32 | word as u32;
        (half >> 24 | half >> 16 | half >> 8 | half) as u8
    }

    /// That of a number computed from this in no particular way.
    #[inline(always)]
    pub fn mixed(self) -> Self {
        if self.is_clean() {
            return self;
        }
        let origins = self.any_origins();
        let origins = if origins & POINTER == 0 { origins } else { origins & !POINTER | UNSTABLE };
        Self { unset: if self.unset == 0 { 0 } else { u128::MAX }, ..Self::of(origins) }
    }

    #[inline(always)]
    pub fn is_address(self) -> bool {
        self.origins & Self::ADDRESS.origins == Self::ADDRESS.origins
    }

    #[inline(always)]
    pub fn without_address(self) -> Self {
        if self.is_address() { Self { origins: self.origins & !Self::ADDRESS.origins, ..self } } else { self }
    }

    #[inline(always)]
    pub fn part(self, offset: usize, size: usize) -> Self {
        let take = |all: u128| all >> (8 * offset) & low_bytes(size);
        Self { unset: take(self.unset), origins: take(self.origins) }
    }

    #[inline(always)]
    pub fn with_part(self, offset: usize, size: usize, part: Self) -> Self {
        let mask = low_bytes(size) << (8 * offset);
        let put = |all: u128, new: u128| all & !mask | new << (8 * offset) & mask;
        Self { unset: put(self.unset, part.unset), origins: put(self.origins, part.origins) }
    }
}

impl BitOr for Taint {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self { unset: self.unset | other.unset, origins: self.origins | other.origins }
    }
}

impl BitOrAssign for Taint {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

/// Padded, so that 16 bytes can be read from any offset.
struct Page {
    unset: [u8; PAGE + 16],
    origins: [u8; PAGE + 16],
}

#[inline(always)]
fn sixteen(bytes: &[u8], offset: usize) -> u128 {
    u128::from_le_bytes(*bytes[offset..].first_chunk().expect("pages are padded"))
}

/// Memory without a page is clean.
#[derive(Default)]
pub struct Shadow {
    pages: FxHashMap<u64, Box<Page>>,
}

/// The parts of a range that lie in one page each, as address and size.
fn by_page(mut address: u64, mut size: u64) -> impl Iterator<Item = (u64, usize)> {
    std::iter::from_fn(move || {
        let part = (address, size.min(PAGE as u64 - address % PAGE as u64) as usize);
        (address, size) = (address.wrapping_add(part.1 as u64), size - part.1 as u64);
        (part.1 > 0).then_some(part)
    })
}

impl Shadow {
    pub fn size(&self) -> usize {
        self.pages.len() * size_of::<Page>()
    }

    /// A range of over 16 bytes is folded into 16.
    #[inline(always)]
    pub fn get(&self, address: u64, size: usize) -> Taint {
        let offset = address as usize % PAGE;
        if size > 16 || offset + size > PAGE {
            return self.get_bytewise(address, size);
        }
        self.pages.get(&(address / PAGE as u64)).map_or(Taint::CLEAN, |page| {
            Taint { unset: sixteen(&page.unset, offset), origins: sixteen(&page.origins, offset) }.part(0, size)
        })
    }

    #[cold]
    fn get_bytewise(&self, address: u64, size: usize) -> Taint {
        let byte = |at: usize| Taint::CLEAN.with_part(at % 16, 1, self.get(address.wrapping_add(at as u64), 1));
        (0..size).map(byte).fold(Taint::CLEAN, Taint::bitor)
    }

    /// A range of over 16 bytes repeats the taint.
    #[inline(always)]
    pub fn set(&mut self, address: u64, size: usize, taint: Taint) {
        let offset = address as usize % PAGE;
        if size > 16 || offset + size > PAGE {
            return self.set_bytewise(address, size, taint);
        }
        if let Some(page) = self.page(address, taint) {
            let old = Taint { unset: sixteen(&page.unset, offset), origins: sixteen(&page.origins, offset) };
            let new = old.with_part(0, size, taint);
            page.unset[offset..offset + 16].copy_from_slice(&new.unset.to_le_bytes());
            page.origins[offset..offset + 16].copy_from_slice(&new.origins.to_le_bytes());
        }
    }

    #[cold]
    fn set_bytewise(&mut self, address: u64, size: usize, taint: Taint) {
        (0..size).for_each(|at| self.set(address.wrapping_add(at as u64), 1, taint.part(at % 16, 1)));
    }

    /// The page to write a taint to, unless there is none and the taint is clean.
    #[inline(always)]
    fn page(&mut self, address: u64, taint: Taint) -> Option<&mut Page> {
        let number = address / PAGE as u64;
        if taint.is_clean() {
            return self.pages.get_mut(&number).map(|page| &mut **page);
        }
        Some(self.pages.entry(number).or_insert_with(|| Box::new(Page { unset: [0; _], origins: [0; _] })))
    }

    /// Gives every byte of a range the taint's first.
    pub fn fill(&mut self, address: u64, size: u64, taint: Taint) {
        for (address, size) in by_page(address, size) {
            if let Some(page) = self.page(address, taint) {
                page.unset[address as usize % PAGE..][..size].fill(taint.unset as u8);
                page.origins[address as usize % PAGE..][..size].fill(taint.origins as u8);
            }
        }
    }

    pub fn mark_set(&mut self, address: u64, size: u64) {
        for (address, size) in by_page(address, size) {
            self.page(address, Taint::CLEAN)
                .into_iter()
                .for_each(|page| page.unset[address as usize % PAGE..][..size].fill(0));
        }
    }

    pub fn add_origins(&mut self, address: u64, size: u64, origins: u8) {
        for (address, size) in by_page(address, size) {
            if let Some(page) = self.page(address, Taint::of(origins)) {
                page.origins[address as usize % PAGE..][..size].iter_mut().for_each(|own| *own |= origins);
            }
        }
    }

    /// The ranges may overlap.
    pub fn copy(&mut self, to: u64, from: u64, size: u64, added: Taint) {
        let chunks = size.div_ceil(16);
        for chunk in (0..chunks).map(|chunk| if to > from { chunks - 1 - chunk } else { chunk }) {
            let (offset, size) = (16 * chunk, (size - 16 * chunk).min(16) as usize);
            self.set(to.wrapping_add(offset), size, self.get(from.wrapping_add(offset), size) | added);
        }
    }
}
