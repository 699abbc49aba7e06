//! What an address points to, in terms that hold across builds: a named object and an offset into it.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::identity::{Key, key_of, mix};
use crate::eval::modules::{Module, Modules};
use crate::program::lines::View;
use crate::program::ops::{Op, OpKind};
use crate::program::variable::Variable;
use crate::tracee::memory::PAGE_SIZE;

/// Where Linux puts position-independent programs, libraries and stacks.
const HIGH_ADDRESSES: Range<u64> = 0x5500_0000_0000..1 << 47;
/// How far past the executable an address is taken to be in the heap.
const HEAP_REACH: u64 = 1 << 34;
/// The same for a fixed-address executable, where ordinary numbers look like such addresses.
const LOW_HEAP_REACH: u64 = 1 << 28;
const HEAP: Key = 1;
const LITERAL: Key = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// 0 for an address that is in no known object.
    pub object: Key,
    pub offset: u64,
}

pub type Targets = SmallVec<[Target; 2]>;

impl Target {
    pub fn fingerprint(self) -> u64 {
        if self.object == 0 { self.offset } else { mix(self.object, self.offset) }
    }

    /// Whether it is a variable or a function, whose layout no optimizer changes.
    pub fn is_named(self) -> bool {
        self.object > LITERAL
    }
}

/// A variable in a frame, from an address that each call has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FrameObject {
    pub offset: i64,
    pub size: u64,
    pub key: Key,
}

/// An address one past an object's end counts as in it, and so can have two targets.
pub fn targets_in_frame(objects: &[FrameObject], base: u64, address: u64) -> Targets {
    let target = |object: &FrameObject| {
        let offset = address.wrapping_sub(base.wrapping_add_signed(object.offset));
        (offset <= object.size).then_some(Target { object: object.key, offset })
    };
    objects.iter().filter_map(target).collect()
}

/// The objects outside frames.
#[derive(Default)]
pub struct Globals<'a> {
    modules: Vec<(Range<u64>, Module<'a>)>,
    /// In order of address.
    symbols: Vec<(Range<u64>, Key)>,
    /// The volatile scalars, by address.
    volatiles: FxHashMap<u64, &'a Variable<'a>>,
    heap_start: u64,
    low_addresses: Range<u64>,
}

impl<'a> Globals<'a> {
    pub fn of(modules: &Modules<'a>) -> Self {
        let mut globals = Self::default();
        for &(_, module) in modules.loaded() {
            let (elf, bias) = (&module.program.elf, module.bias);
            let extent = bias.live(elf.extent().start)..bias.live(elf.extent().end);
            if elf.is_runnable() && globals.heap_start == 0 {
                globals.heap_start = extent.end.next_multiple_of(PAGE_SIZE);
                globals.low_addresses = if bias.0 == 0 { extent.start..extent.end + LOW_HEAP_REACH } else { 0..0 };
            }
            globals.modules.push((extent, module));
            // GCC numbers the statics of functions, and not the same way at every level.
            let key = |name: &str| key_of(name.trim_end_matches(|c: char| c.is_ascii_digit() && name.contains('.')));
            let symbols = elf.sized_symbols().filter(|(range, _)| range.size() > 0);
            globals
                .symbols
                .extend(symbols.map(|(range, name)| (bias.live(range.start)..bias.live(range.end), key(name))));
            let variables = module.program.units().iter().flat_map(|unit| unit.globals());
            for variable in
                variables.filter(|found| found.ty().has_qualifier("volatile") && found.ty().scalar.is_some())
            {
                let location = variable.location().at(elf.entry(), View::LAST).map(|found| &found.ops[..]);
                if let Some([Op { kind: OpKind::Address(address), .. }]) = location {
                    globals.volatiles.insert(bias.live(*address), variable);
                }
            }
        }
        globals.symbols.sort_by_key(|(range, key)| (range.start, *key));
        globals
    }

    #[inline]
    pub fn looks_like_address(&self, value: u64) -> bool {
        HIGH_ADDRESSES.contains(&value) || self.low_addresses.contains(&value)
    }

    pub fn is_in_image(&self, address: u64) -> bool {
        self.modules.iter().any(|(extent, _)| extent.contains(&address))
    }

    #[inline]
    pub fn volatile_at(&self, address: u64) -> Option<&'a Variable<'a>> {
        self.volatiles.get(&address).copied()
    }

    /// The symbols that an address is in, or just past.
    pub fn named_targets(&self, address: u64) -> Targets {
        let before = &self.symbols[..self.symbols.partition_point(|(range, _)| range.start <= address)];
        let near = before.iter().rev().take_while(|(range, _)| address <= range.end);
        near.map(|(range, key)| Target { object: *key, offset: address - range.start }).collect()
    }

    /// Never empty.
    pub fn targets(&self, address: u64) -> Targets {
        let Some((_, module)) = self.modules.iter().find(|(extent, _)| (extent.start..=extent.end).contains(&address))
        else {
            let offset = address.wrapping_sub(self.heap_start);
            let is_in_heap = offset < HEAP_REACH && self.looks_like_address(address);
            return smallvec![if is_in_heap {
                Target { object: HEAP, offset }
            } else {
                Target { object: 0, offset: address }
            }];
        };
        let mut targets = self.named_targets(address);
        if targets.len() != 1 || self.named_targets(address + 1).is_empty() {
            // A literal has no name, and is known by how it starts.
            let bytes = module.program.elf.bytes_at(module.bias.file(address)).unwrap_or_default();
            let text = bytes.iter().take(16).take_while(|byte| **byte != 0);
            targets.push(Target { object: LITERAL, offset: text.fold(0, |sum, &byte| mix(sum, byte.into())) });
        }
        targets
    }
}
