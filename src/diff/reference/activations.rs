//! The calls that are under way in the reference, and the values that their variables are given.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Recorder;
use super::forks::Fork;
use super::layout::Layout;
use super::library::LibraryCall;
use super::propagation::Registers;
use super::shadow::{POINTER, ROUNDED, Taint, UNSTABLE};
use crate::diff::effects::series_keys;
use crate::diff::identity::{Key, mix};
use crate::diff::objects::{Globals, Target, Targets, targets_in_frame};
use crate::diff::record::{Assignment, BitSet, Context, Moment, NO_CONTEXT, Pointees, context_key};

use crate::machine::Machine;
use crate::number::low_bits;
use crate::run::{Call, Step};
use crate::x86::Reg;

pub struct Activation {
    pub call: Call,
    /// The time at which it began.
    pub start: u64,
    /// `None` in the prologue.
    pub layout: Option<usize>,
    pub base: u64,
    pub position: Option<usize>,
    /// By slot.
    unset: BitSet,
    context: u32,
    /// Whether it is inside a fork, its own or a caller's.
    pub has_diverged: bool,
    pub fork: Option<Rc<Fork>>,
    /// The routines that it has called, each with the line.
    callees: SmallVec<[Key; 4]>,
    pub library_call: Option<LibraryCall>,
}

#[derive(Default)]
pub struct Thread {
    pub registers: Registers,
    /// The outermost first.
    pub stack: Vec<Activation>,
    /// How many calls of each routine are on the stack.
    depths: FxHashMap<usize, u32>,
    /// The last instruction that was seen, and what it was to write.
    pub last_pc: u64,
    pub written: Range<u64>,
}

/// The call whose frame holds an address. Its arguments on the stack count as its caller's.
#[inline]
pub fn owner_of(stack: &[Activation], address: u64) -> Option<usize> {
    match stack.last() {
        Some(top) if address < top.call.frame => Some(stack.len() - 1),
        _ => stack.partition_point(|activation| activation.call.frame > address).checked_sub(1),
    }
}

fn targets_on_stack(stack: &[Activation], layouts: &[Layout<'_>], address: u64) -> Targets {
    let near = owner_of(stack, address).into_iter().flat_map(|owner| stack[owner..].iter().take(2));
    let of = |found: &Activation| Some(targets_in_frame(&layouts[found.layout?].objects, found.base, address));
    near.filter_map(of).flatten().collect()
}

/// Whether two addresses are as far apart in any build. Nearby ones without a name are taken to be in one allocation.
pub fn in_one_object(
    stack: &[Activation],
    layouts: &[Layout<'_>],
    globals: &Globals<'_>,
    left: u64,
    right: u64,
) -> bool {
    let targets = |address| [targets_on_stack(stack, layouts, address), globals.named_targets(address)];
    let (own, other) = (targets(left), targets(right));
    let distance = right.wrapping_sub(left);
    let is_in_both = |target: &Target| {
        other.iter().flatten().any(|it| it.object == target.object && it.offset.wrapping_sub(target.offset) == distance)
    };
    own.iter().flatten().any(is_in_both)
        || (own.iter().chain(&other).all(Targets::is_empty) && left.abs_diff(right) < 1 << 32)
}

impl<'a> Recorder<'a> {
    /// Makes the step's call the top of its thread's stack.
    #[inline(never)]
    pub(super) fn change_call(&mut self, step: &Step<'_, 'a>, thread: usize, routine: Key) {
        let own = &mut self.threads[thread];
        let is_entry = step.site.code.address == step.site.code.function.entry;
        let is_over = |top: &mut Activation| top.call.serial != step.call.serial && top.call.frame <= step.call.frame;
        while let Some(left) = own.stack.pop_if(is_over) {
            left.layout
                .into_iter()
                .for_each(|layout| *own.depths.entry(self.layouts[layout].routine).or_insert(1) -= 1);
            if left.has_diverged {
                [Reg::RAX, Reg::RDX].into_iter().for_each(|reg| own.registers.add(reg, Taint::of(UNSTABLE)));
                own.registers.taint_float_result(Taint::of(UNSTABLE));
            }
        }
        if own.stack.last().is_some_and(|top| top.call.serial == step.call.serial) {
            return;
        }
        let number = self.record.routine_number(routine);
        let has_diverged = own.stack.last().is_some_and(|caller| caller.has_diverged);
        self.record.routines[number].has_diverged |= has_diverged;
        // Only a switch of stacks leads into the middle of a call that is not on this one.
        self.record.routines[number].is_open |= !is_entry;
        if is_entry {
            own.registers.enter_function(&mut self.shadow, step.core()[Reg::RSP]);
            self.note_call(step, thread, routine);
        }
        self.time += 1;
        self.threads[thread].stack.push(Activation {
            call: step.call,
            start: self.time,
            layout: None,
            base: 0,
            position: None,
            unset: BitSet::default(),
            context: NO_CONTEXT,
            has_diverged,
            fork: None,
            callees: SmallVec::new(),
            library_call: None,
        });
    }

    fn note_call(&mut self, step: &Step<'_, 'a>, thread: usize, callee: Key) {
        let is_direct = step.previous_pc != 0 && step.previous_pc == self.threads[thread].last_pc;
        self.record.edges.extend((!is_direct).then_some(((0, callee), true)));
        let Some(caller) = self.threads[thread].stack.last_mut() else { return };
        let Some((layout, position)) = caller.layout.zip(caller.position) else { return };
        let (_, routine, line) = self.layouts[layout].positions[position].frames[0];
        let is_repeated = caller.callees.len() == 32 || caller.callees.contains(&mix(callee, line.into()));
        caller.callees.extend((!is_repeated).then(|| mix(callee, line.into())));
        *self.record.edges.entry((routine, callee)).or_default() |= is_repeated;
        if is_direct {
            self.note_effect(thread, callee);
        }
    }

    pub(super) fn note_effect(&mut self, thread: usize, effect: Key) {
        let frames = self.threads[thread].stack.iter().rev().map_while(|activation| {
            let position = &self.layouts[activation.layout?].positions[activation.position?];
            Some(position.frames.iter().map(|&(_, routine, line)| (routine, line, activation.start)))
        });
        let frames = frames.flatten();
        self.time += 1;
        for (key, (_, line, call)) in series_keys(effect, frames.clone().map(|(routine, ..)| routine)).zip(frames) {
            self.record.series.entry(key).or_default().add(
                Moment { time: self.time, call, line },
                thread,
                self.keeps_values,
            );
        }
    }

    /// The prologue is over, and the parameters are in their places.
    #[inline(never)]
    pub(super) fn begin_body(&mut self, step: &Step<'_, 'a>, thread: usize) {
        let function = step.site.code.function;
        let (number, opening) = *self.layout_numbers.entry(function.id()).or_insert_with(|| {
            let mut layout = Layout::of(step, &mut self.record);
            let opening = layout.position(function.point_at(function.entry), &mut self.record);
            self.layouts.push(layout);
            (self.layouts.len() - 1, opening)
        });
        let (layout, own) = (&self.layouts[number], &mut self.threads[thread]);
        let depth = own.depths.entry(layout.routine).or_default();
        *depth += 1;
        self.record.routines[layout.routine].is_recursive |= *depth > 1;
        let top = own.stack.len() - 1;
        let activation = &mut own.stack[top];
        (activation.layout, activation.base) = (Some(number), step.core()[layout.base]);
        activation.unset.clone_from(&layout.all_slots);
        let base = activation.base;
        let arguments = layout.anchors.iter().map(|&slot| {
            self.read_slot(step, number, slot, base).map_or(0, |(bits, _)| layout.slots[slot].leaf.fingerprint(bits))
        });
        let arguments: SmallVec<[u64; 2]> = arguments.collect();
        let routine = &mut self.record.routines[layout.routine];
        if self.keeps_values && !routine.lacks_contexts {
            let key = arguments.iter().fold(0, |key, value| mix(key, *value));
            self.threads[thread].stack[top].context = *routine.context_numbers.entry(key).or_insert_with(|| {
                routine.contexts.push(Context { arguments, lines: BitSet::default() });
                routine.contexts.len() as u32 - 1
            });
        }
        for slot in 0..self.layouts[number].slots.len() {
            if self.layouts[number].slots[slot].variable.is_parameter {
                self.assign(step, (thread, top), slot, None);
                // An argument that is not there yet has not gone into the context.
                self.record.leaves[self.layouts[number].slots[slot].number].is_modified |=
                    self.threads[thread].stack[top].unset.contains(slot);
            }
        }
        opening.into_iter().for_each(|position| self.move_to(thread, position));
    }

    #[inline(never)]
    pub(super) fn move_to(&mut self, thread: usize, to: usize) {
        let Some(activation) = self.threads[thread].stack.last_mut() else { return };
        let Some(layout) = activation.layout.map(|layout| &mut self.layouts[layout]) else { return };
        let from = activation.position.replace(to).map(|from| &layout.positions[from]);
        let before = from.map_or(&[][..], |from| &from.blocks);
        for block in layout.positions[to].blocks.iter().filter(|block| !before.contains(block)) {
            for &slot in &layout.blocks[*block].1 {
                if !activation.unset.contains(slot) {
                    activation.unset.set(slot, true);
                    self.time += 1;
                    let assignment = Assignment {
                        time: self.time,
                        call: activation.start,
                        value: None,
                        line: 0,
                        context: NO_CONTEXT,
                    };
                    self.record.leaves[layout.slots[slot].number].log(assignment, self.keeps_values);
                }
            }
        }
        if self.keeps_visits && from.is_none_or(|from| from.line_number != layout.positions[to].line_number) {
            let line = layout.positions[to].frames.last().map_or(0, |(.., line)| *line);
            let moment = Moment { time: self.time, call: activation.start, line };
            self.record.visits.entry((layout.routine, line)).or_default().add(moment, thread, true);
        }
        let position = &mut layout.positions[to];
        position.visits += 1;
        position.unset.add_all(&activation.unset);
        if let Some(context) = self.record.routines[layout.routine].contexts.get_mut(activation.context as usize) {
            context.lines.set(position.line_number, true);
        }
    }

    /// Gives their new values to the variables that lie in some memory. `store` is the instruction that wrote it.
    #[inline]
    pub(super) fn absorb(&mut self, step: &Step<'_, 'a>, thread: usize, written: Range<u64>, store: u64) {
        let is_own = self.threads[thread].stack.first().is_some_and(|outermost| {
            (step.core()[Reg::RSP].wrapping_sub(1 << 16)..outermost.call.frame).contains(&written.start)
        });
        for owner in if is_own { thread..thread + 1 } else { 0..self.threads.len() } {
            let Some(first) = owner_of(&self.threads[owner].stack, written.start) else { continue };
            for depth in first..self.threads[owner].stack.len().min(first + 2) {
                let Activation { layout: Some(layout), base, .. } = self.threads[owner].stack[depth] else { continue };
                let bytes = written.start.wrapping_sub(base) as i64..written.end.wrapping_sub(base) as i64;
                let slots: SmallVec<[usize; 4]> = self.layouts[layout].slots_in(bytes).collect();
                slots.into_iter().for_each(|slot| self.assign(step, (owner, depth), slot, Some(store)));
            }
        }
    }

    /// A slot's bits and their origins, if all are set.
    #[inline]
    pub(super) fn read_slot(&self, step: &Step<'_, 'a>, layout: usize, slot: usize, base: u64) -> Option<(u128, u8)> {
        let slot = &self.layouts[layout].slots[slot];
        let (address, size) =
            (base.wrapping_add_signed(slot.bytes.start), (slot.bytes.end - slot.bytes.start) as usize);
        let own = |bits: u128| bits >> (slot.leaf.bit_offset % 8) & low_bits(slot.leaf.width);
        let taint = self.shadow.get(address, size);
        (own(taint.unset) == 0).then_some(())?;
        Some((own(step.machine().load(address, size)?), taint.any_origins()))
    }

    pub(super) fn targets(&self, thread: usize, address: u64) -> Targets {
        let on_stack = targets_on_stack(&self.threads[thread].stack, &self.layouts, address);
        if on_stack.is_empty() { self.globals.targets(address) } else { on_stack }
    }

    /// `store` is `None` for an argument.
    #[inline]
    fn assign(&mut self, step: &Step<'_, 'a>, (thread, depth): (usize, usize), slot: usize, store: Option<u64>) {
        let Activation { layout: Some(layout), base, .. } = self.threads[thread].stack[depth] else { return };
        let found = self.read_slot(step, layout, slot, base);
        let (leaf, number) = (&self.layouts[layout].slots[slot].leaf, self.layouts[layout].slots[slot].number);
        let targets = found.filter(|_| leaf.is_pointer).map(|(bits, _)| self.targets(thread, bits as u64));
        self.record.leaves[number].is_stored_by_callee |= depth + 1 < self.threads[thread].stack.len();
        let (activation, known) = (&mut self.threads[thread].stack[depth], &mut self.record.leaves[number]);
        activation.unset.set(slot, found.is_none());
        known.is_modified |= store.is_some();
        known.store = if known.store == 0 || Some(known.store) == store { store.unwrap_or(1) } else { u64::MAX };
        let mut value = None;
        if let Some((bits, origins)) = found {
            known.is_open |= origins & UNSTABLE != 0 || (origins & POINTER != 0 && !leaf.is_pointer);
            known.is_rounded |= origins & ROUNDED != 0;
            let holds = self.keeps_values && !known.is_dropped;
            match targets.filter(|_| bits != 0) {
                Some(targets) => {
                    let only = if let [only] = targets[..] { Some(only).filter(|it| it.is_named()) } else { None };
                    known.pointees = match (known.pointees, only.map(|only| Pointees::One(only.object))) {
                        (before, Some(now)) if before == now || before == Pointees::None => now,
                        _ => Pointees::Others,
                    };
                    known.held.extend(targets.iter().filter(|_| holds).map(|target| target.fingerprint()));
                    known.digest = known.digest.wrapping_add(only.map_or(1, |only| only.fingerprint()));
                }
                None => {
                    let fingerprint = *value.insert(leaf.fingerprint(bits));
                    known.digest = known.digest.wrapping_add(mix(0, fingerprint));
                    known.held.extend(holds.then_some(fingerprint));
                    let routine = &mut self.record.routines[known.routine];
                    if holds && !routine.lacks_contexts && !routine.anchors.is_empty() {
                        routine.held_in_context.insert(context_key(activation.context, number, fingerprint));
                    }
                }
            }
        }
        if !leaf.is_pointer && self.layouts[layout].slots[slot].is_own {
            let position = activation.position.map(|position| &self.layouts[layout].positions[position]);
            let line = position.and_then(|position| position.frames.last()).map_or(0, |(.., line)| *line);
            self.time += 1;
            let assignment =
                Assignment { time: self.time, call: activation.start, value, line, context: activation.context };
            known.log(assignment, self.keeps_values);
        }
    }
}
