//! What lies where in one run, outside the frames on the stack.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::identity::{Key, key_of, mix};
use crate::eval::modules::Modules;

/// Linux puts libraries, large blocks and stacks here.
pub const HIGH_ADDRESSES: Range<u64> = 0x7000_0000_0000..1 << 47;
/// How far the heap is taken to reach.
const HEAP_REACH: u64 = 1 << 36;

/// A function or a static variable.
#[derive(Clone)]
pub struct Symbol {
    pub range: Range<u64>,
    pub key: Key,
}

#[derive(Default)]
pub struct AddressSpace<'a> {
    /// The extents of the modules that have debug info.
    images: Vec<Range<u64>>,
    /// These come in order of address.
    symbols: Vec<Symbol>,
    starts: FxHashMap<Key, SmallVec<u64, 1>>,
    /// The sections of data that never changes, each with its address.
    constants: Vec<(u64, &'a [u8])>,
    pub heap_start: u64,
}

impl<'a> AddressSpace<'a> {
    pub fn of(modules: &Modules<'a>, heap_start: u64) -> Self {
        let mut space = Self { heap_start, ..Self::default() };
        for (_, module) in modules.loaded() {
            let (elf, bias) = (&module.program.elf, module.bias);
            space.images.push(bias.live(elf.extent().start)..bias.live(elf.extent().end));
            space.constants.extend(elf.constant_data().map(|(address, bytes)| (bias.live(address), bytes)));
            for (range, name) in elf.sized_symbols().filter(|(range, _)| range.size() > 0) {
                // GCC numbers the statics of functions, and not the same way at every level.
                let key = key_of(name.trim_end_matches(|c: char| c.is_ascii_digit() && name.contains('.')));
                space.symbols.push(Symbol { range: bias.live(range.start)..bias.live(range.end), key });
                space.starts.entry(key).or_default().push(bias.live(range.start));
            }
        }
        space.symbols.sort_by_key(|symbol| (symbol.range.start, symbol.key));
        space
    }

    #[inline]
    pub fn is_in_image(&self, address: u64) -> bool {
        self.images.iter().any(|image| (image.start..=image.end).contains(&address))
    }

    #[inline]
    pub fn heap_offset(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.heap_start)).filter(|offset| *offset < HEAP_REACH && !self.is_in_image(address))
    }

    /// An address in a form that stays the same when addresses are randomised.
    #[inline]
    pub fn stable(&self, address: u64) -> u64 {
        if let Some(index) = self.images.iter().position(|image| (image.start..=image.end).contains(&address)) {
            mix(index as u64, address - self.images[index].start)
        } else if let Some(offset) = self.heap_offset(address) {
            !offset
        } else if HIGH_ADDRESSES.contains(&address) {
            HIGH_ADDRESSES.start
        } else {
            address
        }
    }

    /// The symbols that an address is in, or within `margin` bytes of. One past the end counts as in.
    pub fn symbols_near(&self, address: u64, margin: u64) -> impl Iterator<Item = &Symbol> {
        let before = &self.symbols
            [..self.symbols.partition_point(|symbol| symbol.range.start <= address.saturating_add(margin))];
        before.iter().rev().take_while(move |symbol| address <= symbol.range.end + margin)
    }

    /// The addresses of the symbols that have a key.
    pub fn starts_of(&self, key: Key) -> &[u64] {
        self.starts.get(&key).map_or(&[], |starts| starts)
    }

    /// The constant data before an address, and from it on.
    pub fn constants_around(&self, address: u64) -> Option<(&'a [u8], &'a [u8])> {
        self.constants.iter().find_map(|(start, bytes)| bytes.split_at_checked(address.checked_sub(*start)? as usize))
    }

    /// The constant strings that have some text in them.
    pub fn strings_with(&self, text: &[u8]) -> Vec<Range<u64>> {
        let mut strings = Vec::new();
        for &(address, bytes) in &self.constants {
            for at in memchr::memmem::find_iter(bytes, text) {
                let start = memchr::memrchr(0, &bytes[..at]).map_or(0, |zero| zero + 1);
                strings.push(address + start as u64..address + (at + text.len()) as u64);
            }
        }
        strings
    }

    /// The start of the string at a constant address, by which a literal is known.
    pub fn text_at(&self, address: u64) -> Option<&'a [u8]> {
        const MAX_COMPARED: usize = 32;
        let (_, after) = self.constants_around(address)?;
        after[..after.len().min(MAX_COMPARED)].split(|byte| *byte == 0).next()
    }
}

/// An address in a frame of the reference, as it stands in a history. No real address has these top bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InFrame {
    pub layout: super::record::LayoutId,
    /// From the frame's base.
    pub offset: i32,
}

impl InFrame {
    const TAG: u64 = 0xf5 << 56;

    #[inline]
    pub fn encode(self) -> u64 {
        Self::TAG | u64::from(self.layout.as_u32()) << 32 | u64::from(self.offset as u32)
    }

    pub fn decode(value: u64) -> Option<Self> {
        let layout = super::record::LayoutId::from_u32((value >> 32) as u32 & 0xff_ffff);
        (value >> 56 == Self::TAG >> 56).then_some(Self { layout, offset: value as i32 })
    }
}
