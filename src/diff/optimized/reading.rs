//! Reading the leaves that a frame of the optimized build shows.

use super::plan::{FramePlan, Shown};
use crate::diff::identity::{Guard, Leaf};
use crate::eval::Marks;
use crate::eval::frame::Frame;
use crate::eval::object::Object;
use crate::eval::shortcut::Shortcut;
use crate::eval::storage::{Place, Storage};
use crate::number::low_bits;
use crate::run::Step;

/// One leaf's value.
#[derive(Clone, Copy)]
pub struct Reading {
    /// Into the frame's variables, and into that one's leaves.
    pub shown: usize,
    pub leaf: usize,
    /// In the record.
    pub number: usize,
    pub bits: u128,
    pub fingerprint: u64,
    pub is_in_memory: bool,
    pub marks: Marks,
}

impl<'a> FramePlan<'a> {
    pub fn leaf_of(&self, reading: &Reading) -> &Leaf<'a> {
        &self.shown[reading.shown].matched.leaves[reading.leaf].0
    }
}

/// What became of a variable.
pub enum Found {
    Nothing,
    /// It has no address.
    Value,
    At(u64),
}

/// Appends a variable's available leaves, unless it is in memory at an address that `is_new` turns down.
#[inline]
pub fn read<'a>(
    step: &Step<'_, 'a>,
    frame: &Frame<'_, 'a>,
    (index, shown): (usize, &Shown<'a>),
    readings: &mut Vec<Reading>,
    is_new: impl FnOnce(u64) -> bool,
) -> Found {
    let (variable, leaves) = (shown.matched.variable, &shown.matched.leaves);
    let reading = |at: usize, bits: u128, is_in_memory, marks| {
        let (leaf, number) = &leaves[at];
        Reading {
            shown: index,
            leaf: at,
            number: *number,
            bits,
            fingerprint: leaf.fingerprint(bits),
            is_in_memory,
            marks,
        }
    };
    if let (Some(shortcut), [(leaf, _)]) = (shown.shortcut, &leaves[..]) {
        let Some(bits) = shortcut.read(step.machine(), leaf.width.div_ceil(8) as usize) else { return Found::Nothing };
        let is_in_memory = matches!(shortcut, Shortcut::InFrame { .. });
        readings.push(reading(0, bits & low_bits(leaf.width), is_in_memory, Marks::empty()));
        return shortcut.address(step.machine()).map_or(Found::Value, Found::At);
    }
    let locate = || Object::filling(frame, variable.ty(), frame.locate(shown.expression)?);
    let (Ok(Object { storage, .. }), marks) = frame.marking(locate) else { return Found::Nothing };
    let found = match storage {
        _ if marks.contains(Marks::UNINITIALIZED) => return Found::Nothing,
        Storage::Whole(Place::Memory(address)) if !is_new(address) => return Found::At(address),
        Storage::Whole(Place::Memory(address)) => Found::At(address),
        _ => Found::Value,
    };
    let bits = |offset, width| {
        Some(storage.bits(frame, offset, width)).filter(|bits| bits.failure.is_none()).map(|bits| bits.value)
    };
    let is_active = |guard: &Guard| {
        bits(guard.bit_offset, guard.width).is_some_and(|tag| guard.tags.contains(&tag) == guard.is_among)
    };
    for (at, (leaf, _)) in leaves.iter().enumerate().filter(|(_, (leaf, _))| leaf.guards.iter().all(is_active)) {
        let is_in_memory =
            || storage.parts(leaf.bit_offset, leaf.width.into()).any(|(place, ..)| matches!(place, Place::Memory(_)));
        readings.extend(bits(leaf.bit_offset, leaf.width).map(|bits| reading(at, bits, is_in_memory(), marks)));
    }
    found
}

/// Every leaf of a frame's variables, but for those of arrays and large records in memory.
pub fn read_small<'a>(step: &Step<'_, 'a>, plan: &FramePlan<'a>) -> Vec<Reading> {
    let (frame, mut readings) = (step.frame.at_view(plan.point.view), Vec::new());
    for (index, shown) in plan.shown.iter().enumerate() {
        read(step, &frame, (index, shown), &mut readings, |_| shown.matched.leaves.len() <= MAX_SMALL);
    }
    readings
}

/// A variable in memory with more leaves than this is looked at only when it has changed.
pub const MAX_SMALL: usize = 8;
