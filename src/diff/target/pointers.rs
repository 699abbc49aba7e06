//! Comparing a pointer of the target with one of the reference, as an object and an offset into it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::calls::Call;
use crate::diff::addresses::{AddressSpace, HIGH_ADDRESSES, InFrame};
use crate::diff::history::{History, Span};
use crate::diff::identity::Key;
use crate::diff::record::{Block, Caller, Record};
use crate::program::unit::Language;

/// A pointer may stray this far from its object, as one that runs backwards does.
const MARGIN: u64 = 16;
/// A search compares a pointer with this many of the reference's one by one.
const MAX_COMPARED: usize = 512;
const MAX_FRAME_SIZE: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Same,
    Different,
    CannotTell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    At(usize),
    Nowhere,
    CannotTell,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Area {
    /// It is null, or no address at all.
    Nothing,
    Stack {
        is_in_variable: bool,
    },
    Image,
    /// The heap, or a block outside it that the allocator gave, while both runs have had the same blocks.
    Heap,
    /// The heap once the runs' blocks differ.
    ShiftedHeap,
    /// A library's data, the arguments, thread-local storage or another thread's stack.
    Elsewhere,
}

/// A pointer of the target.
pub struct Pointer {
    address: u64,
    area: Area,
    /// What it may be in the reference's terms. One past an object's end is also the start of the next.
    translations: SmallVec<u64, 4>,
    language: Language,
}

impl Pointer {
    /// The same pointer, if the two runs turn out to have had different blocks.
    pub fn in_shifted_heap(self) -> Self {
        Self { area: if self.area == Area::Heap { Area::ShiftedHeap } else { self.area }, ..self }
    }

    pub fn is_on_stack(&self) -> bool {
        matches!(self.area, Area::Stack { .. })
    }
}

pub struct Pointers<'r, 'a> {
    record: &'r Record<'r>,
    pub own: AddressSpace<'a>,
    /// Where the reference keeps each variable.
    homes: FxHashMap<Key, SmallVec<InFrame, 1>>,
    /// How many blocks each thread has got in each routine.
    allocations: FxHashMap<(u32, Caller), usize>,
    /// The ends of the blocks outside the heap that were the same in both runs, by their starts.
    blocks: BTreeMap<u64, u64>,
    pub is_heap_shifted: bool,
}

impl<'r, 'a> Pointers<'r, 'a> {
    pub fn new(record: &'r Record<'r>) -> Self {
        let mut homes: FxHashMap<Key, SmallVec<InFrame, 1>> = FxHashMap::default();
        for (layout, objects) in record.frame_objects.iter() {
            for object in objects {
                homes.entry(object.key).or_default().push(InFrame { layout, offset: object.offset as i32 });
            }
        }
        Self {
            record,
            own: AddressSpace::default(),
            homes,
            allocations: FxHashMap::default(),
            blocks: BTreeMap::new(),
            is_heap_shifted: false,
        }
    }

    /// An optimizer may leave an allocation out, and then later blocks lie elsewhere.
    pub fn note_allocation(&mut self, thread: u32, caller: Caller, address: u64, size: u64, is_raw: bool) {
        let key = (thread, caller.whole_routine());
        let count = self.allocations.entry(key).or_default();
        let expected = self.record.allocations.get(&key).and_then(|blocks| blocks.get(*count)).copied();
        *count += 1;
        // A block of another size is another block, even if it has come to lie in the same place.
        let is_alike = |block: &Block| !is_raw || block.size.is_none_or(|own| own == size);
        let expected = expected.filter(is_alike).map(|block| block.address);
        if let Some(offset) = self.own.heap_offset(address) {
            self.is_heap_shifted |=
                expected.and_then(|expected| self.record.addresses.heap_offset(expected)) != Some(offset);
        } else if expected == Some(address) {
            self.blocks.insert(address, address.saturating_add(size));
        } else {
            self.blocks.clear();
        }
    }

    /// Whether the whole run is known to have had the same blocks as the reference.
    pub fn has_had_same_blocks(&self) -> bool {
        let is_same = |(key, blocks): (_, &Vec<Block>)| self.allocations.get(key) == Some(&blocks.len());
        !self.is_heap_shifted && !self.allocations.is_empty() && self.record.allocations.iter().all(is_same)
    }

    pub fn translate(&self, address: u64, stack: &[Call<'_>], language: Language) -> Pointer {
        let mut translations = SmallVec::new();
        let frames =
            stack.last().zip(stack.first()).map(|(top, first)| top.frame.saturating_sub(MAX_FRAME_SIZE)..first.frame);
        let area = if frames.is_some_and(|frames| frames.contains(&address)) {
            let owner = stack.partition_point(|call| call.frame > address).saturating_sub(1);
            let mut is_in_variable = false;
            for call in &stack[owner..stack.len().min(owner + 2)] {
                for object in call.function.objects.borrow().iter() {
                    let offset = address.wrapping_sub(call.frame.wrapping_add_signed(object.offset));
                    is_in_variable |= offset <= object.size;
                    if offset.wrapping_add(MARGIN) <= object.size + 2 * MARGIN {
                        let homes = self.homes.get(&object.key).into_iter().flatten();
                        translations.extend(
                            homes.map(|home| {
                                InFrame { offset: home.offset.wrapping_add(offset as i32), ..*home }.encode()
                            }),
                        );
                    }
                }
            }
            Area::Stack { is_in_variable }
        } else if self.own.is_in_image(address) {
            for symbol in self.own.symbols_near(address, MARGIN) {
                let offset = address.wrapping_sub(symbol.range.start);
                translations
                    .extend(self.record.addresses.starts_of(symbol.key).iter().map(|start| start.wrapping_add(offset)));
            }
            Area::Image
        } else if let Some(offset) = self.own.heap_offset(address.wrapping_add(MARGIN)) {
            translations.push(self.record.addresses.heap_start.wrapping_add(offset).wrapping_sub(MARGIN));
            if self.is_heap_shifted { Area::ShiftedHeap } else { Area::Heap }
        } else if HIGH_ADDRESSES.contains(&address) {
            let is_in_block = self.blocks.range(..=address).next_back().is_some_and(|(_, end)| address <= *end);
            if is_in_block { Area::Heap } else { Area::Elsewhere }
        } else {
            Area::Nothing
        };
        // At a fixed address, a number that is kept in a pointer can look like an address.
        if address <= u32::MAX.into()
            || matches!(area, Area::Nothing | Area::Elsewhere)
            || translations.is_empty() && area == Area::Heap
        {
            translations.push(address);
        }
        Pointer { address, area, translations, language }
    }

    /// The first position in a span of a history that a pointer matches.
    pub fn find(&self, pointer: &Pointer, stack: &[Call<'_>], history: &History, span: Span) -> Found {
        let near_end = span.end.min(span.start + MAX_COMPARED);
        let exact =
            |span: Span| pointer.translations.iter().filter_map(|value| history.find(*value, span.clone())).min();
        let is_exact_area = matches!(pointer.area, Area::Heap | Area::Nothing);
        if is_exact_area && let Some(position) = exact(span.clone()) {
            return Found::At(position);
        }
        let mut cannot_tell = false;
        for position in span.start..near_end {
            match self.compare(pointer, stack, history.values().at(position)) {
                Likeness::Same if cannot_tell => return Found::CannotTell,
                Likeness::Same => return Found::At(position),
                Likeness::CannotTell => cannot_tell = true,
                Likeness::Different => {}
            }
        }
        match exact(near_end..span.end) {
            _ if cannot_tell => Found::CannotTell,
            Some(position) => Found::At(position),
            None if near_end >= span.end || is_exact_area => Found::Nowhere,
            None => Found::CannotTell,
        }
    }

    pub fn compare(&self, pointer: &Pointer, stack: &[Call<'_>], expected: u64) -> Likeness {
        let differs_if = |is_certain: bool| if is_certain { Likeness::Different } else { Likeness::CannotTell };
        let theirs = &self.record.addresses;
        if pointer.translations.contains(&expected) {
            Likeness::Same
        } else if pointer.area == Area::Nothing {
            // Rust gives an empty slice its alignment for an address, or some real one.
            differs_if(pointer.language != Language::Rust || !(1..=4096).contains(&pointer.address) || expected == 0)
        } else if let Some(place) = InFrame::decode(expected) {
            differs_if(self.is_placed_alike(pointer, stack, place))
        } else if theirs.is_in_image(expected) {
            self.compare_statics(pointer, expected)
        } else if theirs.heap_offset(expected).is_some() || HIGH_ADDRESSES.contains(&expected) {
            let is_in_heap = theirs.heap_offset(expected).is_some();
            match pointer.area {
                Area::Heap => differs_if(is_in_heap || HIGH_ADDRESSES.contains(&pointer.address)),
                // Blocks are aligned wherever they lie.
                Area::ShiftedHeap => differs_if(is_in_heap && pointer.address % 8 != expected % 8),
                Area::Elsewhere => differs_if(is_in_heap && !self.is_heap_shifted),
                _ => differs_if(
                    is_in_heap && !self.is_heap_shifted
                        || pointer.area == Area::Image && pointer.language == Language::C,
                ),
            }
        } else {
            differs_if(pointer.language != Language::Rust || !(1..=4096).contains(&expected))
        }
    }

    /// Whether an address in a frame of the reference is in a variable that the target is known to keep somewhere too.
    fn is_placed_alike(&self, pointer: &Pointer, stack: &[Call<'_>], place: InFrame) -> bool {
        let Some(objects) = self.record.frame_objects.get(place.layout) else { return false };
        let offset_in = |start: i64| i64::from(place.offset).wrapping_sub(start) as u64;
        let Some(holder) = objects.iter().find(|object| offset_in(object.offset) < object.size) else { return false };
        // The start of a variable may also be the end of a temporary, and C has few of those.
        let may_end_temporary = offset_in(holder.offset) == 0 && pointer.language != Language::C;
        let is_placed = |key: Key| stack.iter().rev().take(MAX_COMPARED).any(|call| call.function.places(key));
        let mut touching = objects.iter().filter(|object| offset_in(object.offset) <= object.size);
        match pointer.area {
            Area::Stack { is_in_variable: false } => false,
            Area::Stack { .. } if may_end_temporary => false,
            Area::Stack { .. } => touching.all(|object| is_placed(object.key)),
            _ => is_placed(holder.key) && !may_end_temporary,
        }
    }

    fn compare_statics(&self, pointer: &Pointer, expected: u64) -> Likeness {
        let theirs = &self.record.addresses;
        // Constants are merged and moved, so they are known by their contents.
        if let (Some((own_before, _)), Some((before, _))) =
            (self.own.constants_around(pointer.address), theirs.constants_around(expected))
        {
            return if self.own.text_at(pointer.address) == theirs.text_at(expected) {
                Likeness::Same
            } else if own_before.last_chunk::<4>() == before.last_chunk::<4>() || pointer.language == Language::Rust {
                Likeness::CannotTell
            } else {
                Likeness::Different
            };
        }
        let mut symbols = theirs.symbols_near(expected, 0).peekable();
        let is_named = symbols.peek().is_some();
        let is_known = if is_named {
            symbols.all(|symbol| !self.own.starts_of(symbol.key).is_empty())
        } else {
            theirs.constants_around(expected).is_some()
        };
        // Functions that are alike are merged too, and a constant with addresses in it is not told by its bytes.
        let may_be_merged = pointer.area == Area::Image && (pointer.language != Language::C || !is_named);
        if is_known && !may_be_merged { Likeness::Different } else { Likeness::CannotTell }
    }
}
