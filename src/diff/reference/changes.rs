//! From stores to the changes of variables.

use std::ops::Range;

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;

use super::layout::Slot;
use super::plan::LastSlots;
use super::{Aftermath, Call, Recorder};
use crate::diff::addresses::{HIGH_ADDRESSES, InFrame};
use crate::diff::identity::{Leaf, mix};
use crate::machine::Machine;
use crate::number::low_bits;
use crate::report::Unchecked;
use crate::run::Step;

/// How far below the innermost call's frame address the stack is taken to reach.
const MAX_FRAME_SIZE: u64 = 1 << 24;

/// How a slot has come to be looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// All its bytes have been written.
    Whole,
    /// Some of its bytes have been written, or may have been.
    Part,
}

/// The depth of the call whose frame an address is in.
#[inline]
fn owner_of(stack: &[Call], address: u64) -> Option<usize> {
    let lowest = stack.last()?.frame.saturating_sub(MAX_FRAME_SIZE);
    if !(lowest..stack.first()?.frame).contains(&address) {
        return None;
    }
    Some(stack.partition_point(|call| call.frame > address).saturating_sub(1))
}

#[inline(always)]
fn read_bits(machine: &impl Machine, address: u64, bit_offset: u64, width: u32) -> Option<u128> {
    if bit_offset.is_multiple_of(8) && matches!(width, 8 | 16 | 32 | 64) {
        return machine.load(address.wrapping_add(bit_offset / 8), width as usize / 8);
    }
    let size = (bit_offset % 8 + u64::from(width)).div_ceil(8).min(16);
    Some(machine.load(address.wrapping_add(bit_offset / 8), size as usize)? >> (bit_offset % 8) & low_bits(width))
}

/// Whether a slot's enum now holds the variant that the slot is part of.
fn is_active(machine: &impl Machine, slot: &Slot<'_>, base: u64) -> bool {
    let start = base.wrapping_add_signed(slot.start);
    slot.leaf
        .guards
        .iter()
        .all(|guard| read_bits(machine, start, guard.bit_offset, guard.width).is_some_and(|tag| guard.admits(tag)))
}

impl<'a> Recorder<'a> {
    /// Tells what is to be done once a store has been made.
    #[inline(always)]
    pub(super) fn note_store(&mut self, step: &Step<'_, 'a>, last: &LastSlots, address: u64, size: u64) -> Aftermath {
        let Some(&Call { base: Some(base), .. }) = self.thread.stack.last() else { return Aftermath::Nothing };
        let start = address.wrapping_sub(base) as i64;
        let bytes = start..start.wrapping_add_unsigned(size);
        match last.get() {
            (known, first, end) if known == (bytes.start, bytes.end) => {
                Aftermath::OwnStore { slots: first..end, bytes }
            }
            _ => self.note_new_store(step, last, address, bytes),
        }
    }

    #[inline(never)]
    fn note_new_store(&mut self, step: &Step<'_, 'a>, last: &LastSlots, address: u64, bytes: Range<i64>) -> Aftermath {
        let Some(top) = self.thread.stack.last() else { return Aftermath::Nothing };
        let (layout, size) = (&self.layouts[top.layout], bytes.end.wrapping_sub(bytes.start) as u64);
        if top.frame.wrapping_sub(address) <= layout.poisoned_size + 8 && address < top.frame && size <= 64 {
            let slots = layout.slots_near(bytes.clone());
            last.set(((bytes.start, bytes.end), slots.start, slots.end));
            return Aftermath::OwnStore { slots, bytes };
        } else if self.volatiles.has(address) {
            self.note_effect(step);
            return Aftermath::Store(address..address + size);
        } else if owner_of(&self.thread.stack, address).is_some() {
            return Aftermath::Store(address..address.saturating_add(size));
        } else if !self.others.is_empty() && step.has_other_threads() {
            self.note_foreign_store(address, size);
        }
        Aftermath::Nothing
    }

    /// What one thread stores into another's variable comes at a time of the scheduler's choosing.
    #[cold]
    fn note_foreign_store(&mut self, address: u64, size: u64) {
        for thread in self.others.values() {
            let Some(call) = owner_of(&thread.stack, address).map(|depth| &thread.stack[depth]) else { continue };
            let (layout, offset) = (&self.layouts[call.layout], address.wrapping_sub(call.base.unwrap_or(0)) as i64);
            for slot in &layout.slots[layout.slots_near(offset..offset.saturating_add_unsigned(size))] {
                self.record.edges[call.edges[slot.copy]].histories[slot.id.index()].distrust = Some(Unchecked::Threads);
            }
        }
    }

    #[inline(always)]
    pub(super) fn after_own_store(&mut self, step: &Step<'_, 'a>, slots: Range<usize>, bytes: Range<i64>) {
        self.update(step, self.thread.stack.len() - 1, slots, bytes);
    }

    #[inline(never)]
    pub(super) fn after_store(&mut self, step: &Step<'_, 'a>, written: Range<u64>) {
        let Some(owner) = owner_of(&self.thread.stack, written.start) else {
            let may_vary = step.has_other_threads()
                || step.has_other_processes()
                || self.thread.stack.last().is_some_and(|top| top.distrust.is_some());
            return self.volatiles.note_store(step.machine(), written.start, may_vary);
        };
        // Arguments on the stack lie in the caller's frame, and belong to the callee.
        for depth in owner..self.thread.stack.len().min(owner + 2) {
            let call = &self.thread.stack[depth];
            let Some(base) = call.base else { continue };
            let bytes = written.start.wrapping_sub(base) as i64..written.end.wrapping_sub(base) as i64;
            let layout = &self.layouts[call.layout];
            let slots = layout.slots_near(bytes.clone());
            if depth + 1 < self.thread.stack.len() {
                for slot in &layout.slots[slots.clone()] {
                    self.record.routines[layout.copies[slot.copy].routine].leaves[slot.id].is_stored_by_callee = true;
                }
            }
            self.update(step, depth, slots, bytes);
        }
    }

    /// Looks at the variables that a library was given the addresses of.
    pub(super) fn note_library_writes(&mut self, step: &Step<'_, 'a>, arguments: &[u64; 6]) {
        for &address in arguments {
            let Some(depth) = owner_of(&self.thread.stack, address) else { continue };
            let call = &self.thread.stack[depth];
            let layout = &self.layouts[call.layout];
            let Some(object) = call.base.and_then(|base| layout.object_at(address.wrapping_sub(base) as i64)) else {
                continue;
            };
            for slot in layout.slots_near(object.offset..object.offset.saturating_add_unsigned(object.size)) {
                self.read_slot(step, depth, slot, Cause::Part);
            }
        }
    }

    pub(super) fn note_arguments(&mut self, step: &Step<'_, 'a>) {
        let depth = self.thread.stack.len() - 1;
        let id = self.thread.stack[depth].layout;
        for index in 0..self.layouts[id].set_by_prologue.len() {
            self.read_slot(step, depth, self.layouts[id].set_by_prologue[index], Cause::Whole);
        }
        self.note_constants(depth);
    }

    /// The innermost call has been inherited from another process, with these slots unset.
    pub(super) fn note_inherited_values(&mut self, step: &Step<'_, 'a>, unset: &FixedBitSet) {
        let depth = self.thread.stack.len() - 1;
        self.thread.stack[depth].unset.clone_from(unset);
        for index in unset.zeroes() {
            self.read_slot(step, depth, index, Cause::Whole);
        }
        self.note_constants(depth);
    }

    #[inline(always)]
    fn note_constants(&mut self, depth: usize) {
        for constant in &self.layouts[self.thread.stack[depth].layout].constants {
            let edge = &mut self.record.edges[self.thread.stack[depth].edges[constant.copy]];
            self.time += 1;
            edge.histories[constant.id.index()].digest(self.time, constant.value, constant.value);
            if self.time < edge.kept_until {
                edge.histories[constant.id.index()].push(self.time, constant.value);
            }
        }
    }

    /// Takes in a store to some bytes of a frame.
    #[inline(always)]
    fn update(&mut self, step: &Step<'_, 'a>, depth: usize, slots: Range<usize>, bytes: Range<i64>) {
        let id = self.thread.stack[depth].layout;
        let mut enclosing_enum = None;
        for index in slots {
            let slot = &self.layouts[id].slots[index];
            let is_whole = bytes.start <= slot.bytes.start && slot.bytes.end <= bytes.end;
            if slot.bytes.end <= bytes.start {
                continue;
            } else if slot.leaf.is_in_union && !is_whole {
                // A store to a smaller member leaves the rest of this one unspecified.
                self.thread.stack[depth].unset.insert(index);
                continue;
            }
            enclosing_enum = slot.enclosing_enum.clone().or(enclosing_enum);
            self.read_slot(step, depth, index, if is_whole { Cause::Whole } else { Cause::Part });
        }
        // A new tag gives a meaning to fields that were stored before it.
        if let Some(bytes) = enclosing_enum {
            for index in self.layouts[id].slots_near(bytes) {
                self.read_slot(step, depth, index, Cause::Part);
            }
        }
    }

    #[inline(always)]
    fn read_slot(&mut self, step: &Step<'_, 'a>, depth: usize, index: usize, cause: Cause) {
        let call = &self.thread.stack[depth];
        let (slot, machine) = (&self.layouts[call.layout].slots[index], step.machine());
        let (leaf, Some(base)) = (&slot.leaf, call.base) else { return };
        if !leaf.guards.is_empty() && !is_active(machine, slot, base) {
            // No debugger shows it now, so it does not count as unset.
            return self.thread.stack[depth].unset.remove(index);
        }
        let Some(bits) = read_bits(machine, base.wrapping_add_signed(slot.start), leaf.bit_offset, leaf.width) else {
            return;
        };
        let was_unset = call.unset.contains(index);
        let garbage = u128::from_ne_bytes([self.poison(); 16]) & low_bits(leaf.width);
        // A wide leaf is stored in halves, and a copy of something that is unset is unset.
        let is_garbage = match cause {
            Cause::Whole => leaf.width >= 32 && bits == garbage,
            Cause::Part => {
                (was_unset || leaf.width >= 32)
                    && (bits == garbage
                        || (leaf.width > 64 && (bits as u64 == garbage as u64 || bits >> 64 == garbage >> 64)))
            }
        };
        // The low bits of an address that another member holds are the same in both our runs, and not in the target.
        let holds_address = || {
            let word = machine.load(base.wrapping_add_signed(slot.bytes.start) & !7, 8).unwrap_or(0) as u64;
            word > u32::MAX.into()
                && (self.record.addresses.is_in_image(word)
                    || HIGH_ADDRESSES.contains(&word)
                    || self.record.addresses.heap_offset(word).is_some())
        };
        if is_garbage || (leaf.is_in_union && !leaf.is_pointer && holds_address()) {
            return self.thread.stack[depth].unset.insert(index);
        }
        let (value, stable) = self.value_of(leaf, bits);
        let edge = &mut self.record.edges[call.edges[slot.copy]];
        let history = &mut edge.histories[slot.id.index()];
        if !was_unset && history.last == value && history.last_time > call.start {
            return;
        }
        self.time += 1;
        history.digest(self.time, value, stable);
        if self.time < edge.kept_until {
            if was_unset && !slot.variable.is_parameter {
                history.note_rebirth(call.start);
            }
            history.push(self.time, value);
        }
        self.thread.stack[depth].unset.remove(index);
        self.examine_text(value);
    }

    /// The frame and the offset from its base, if an address is in one of this thread's frames.
    #[inline]
    pub(super) fn in_frame(&self, address: u64) -> Option<(usize, InFrame)> {
        let depth = owner_of(&self.thread.stack, address)?;
        let call = &self.thread.stack[depth];
        Some((
            depth,
            InFrame { layout: call.layout, offset: address.wrapping_sub(call.base.unwrap_or(call.frame)) as i32 },
        ))
    }

    /// A leaf's bits as they stand in a history, and as they go into a digest.
    #[inline(always)]
    pub(super) fn value_of(&self, leaf: &Leaf<'_>, bits: u128) -> (u64, u64) {
        if leaf.is_pointer { self.pointer_value(bits as u64) } else { (leaf.fingerprint(bits), leaf.fingerprint(bits)) }
    }
    #[inline]
    pub(super) fn pointer_value(&self, address: u64) -> (u64, u64) {
        match self.in_frame(address) {
            Some((_, place)) => (place.encode(), mix(self.layouts[place.layout].copies[0].key, place.offset as u64)),
            None => (address, self.record.addresses.stable(address)),
        }
    }
}
