//! The starts and ends of the reference's calls, their lines, and the calls that they make of libraries.

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;

use super::layout::PositionId;
use super::plan::Plan;
use super::{Aftermath, Call, Recorder, Role};
use crate::diff::callees::Callee;
use crate::diff::identity::is_pointer;
use crate::diff::memory::Moment;
use crate::diff::record::{Block, Caller, EdgeId, EdgeKey, Interval, LayoutId};
use crate::number::low_bits;
use crate::report::Unchecked;
use crate::run::{Edit, Step, Transition};
use crate::x86::Reg;
use crate::x86::abi::INTEGER_ARGUMENTS;

/// What a routine's parameters point to is kept for its calls from this many lines.
const MAX_ENTRIES_KEPT: usize = 4;
/// No more of a new block is filled with garbage.
const MAX_POISONED: u64 = 4096;

impl<'a> Recorder<'a> {
    #[inline(never)]
    pub(super) fn change_calls(&mut self, step: &Step<'_, 'a>, layout: LayoutId) {
        for transition in step.transitions {
            match transition {
                Transition::Leave(left) if !left.is_inlined() => self.end_call(),
                Transition::Enter(entered) if !entered.is_inlined() => self.start_call(step, layout),
                _ => {}
            }
        }
    }

    /// Finds the edges for a call that the innermost one makes.
    #[inline(always)]
    pub(super) fn find_edges(&mut self, id: LayoutId, own_edges: &mut Vec<EdgeId>) {
        let (layout, thread) = (&self.layouts[id], self.thread_number);
        let outer = self.thread.stack.last();
        let caller = outer.map_or(Caller::default(), |outer| outer.calling);
        let expression = outer.map_or(0, |outer| outer.calling_expression);
        let edges = self.known_edges.entry((thread, caller, expression, id)).or_insert_with(|| {
            let edges = layout.copies.iter().enumerate().map(|(index, copy)| {
                let key = EdgeKey { thread, caller: if index == 0 { caller } else { copy.caller }, callee: copy.key };
                self.record.edge_id(key, copy.routine, !self.record.is_full)
            });
            edges.collect()
        });
        own_edges.clone_from(edges);
    }

    fn start_call(&mut self, step: &Step<'_, 'a>, id: LayoutId) {
        let (mut own_edges, mut unset) =
            self.spare_calls.pop().map_or((Vec::new(), FixedBitSet::new()), |spare| (spare.edges, spare.unset));
        self.find_edges(id, &mut own_edges);
        self.time += 1;
        let edge = &mut self.record.edges[own_edges[0]];
        edge.call_count += 1;
        let index = (self.time < edge.kept_until).then_some(edge.calls.len());
        if index.is_some() {
            edge.calls.push(Interval { start: self.time, ..Interval::ALWAYS });
        }
        let layout = &self.layouts[id];
        unset.clone_from(&layout.all_slots);
        let inherited = self.thread.stack.last().and_then(|outer| outer.distrust);
        let (start, frame, calling) = (self.time, step.call.frame, Caller::default());
        self.thread.stack.push(Call {
            layout: id,
            edges: own_edges,
            index,
            start,
            frame,
            base: None,
            position: None,
            unset,
            calling,
            calling_expression: 0,
            stack_pointer: 0,
            arguments: None,
            distrust: None,
        });

        let routine = &mut self.record.routines[layout.copies[0].routine];
        self.thread.depths[id] += 1;
        routine.is_recursive |= self.thread.depths[id] > 1;
        if step.site.code.address == step.site.code.function.entry {
            let top = step.core()[Reg::RSP];
            self.edit = Some(Edit::Fill { range: top.saturating_sub(layout.poisoned_size)..top, byte: self.poison() });
        } else {
            // A switch of stacks has come back into a call that seemed to be over.
            routine.distrust = Some(Unchecked::SwitchedStacks);
        }
        if let Some(inherited) = inherited {
            self.inherit(inherited);
        }
        if self.time >= self.next_count_at {
            self.keep_within_budget();
        }
    }

    fn end_call(&mut self) {
        let Some(call) = self.thread.stack.pop() else { return };
        self.time += 1;
        self.thread.depths[call.layout] -= 1;
        if let Some(index) = call.index {
            self.record.edges[call.edges[0]].calls[index].end = self.time;
        }
        if let Some(position) = call.position {
            self.layouts[call.layout].positions[position].unset_on_leaving.union_with(&call.unset);
        }
        self.spare_calls.push(call);
    }

    /// The prologue is over, and the parameters are in their places.
    #[inline(never)]
    pub(super) fn begin_body(&mut self, step: &Step<'_, 'a>) {
        let Some(top) = self.thread.stack.last_mut() else { return };
        let id = top.layout;
        top.base = Some(step.core()[self.layouts[id].base]);
        let edge = &self.record.edges[top.edges[0]];
        let is_among_first =
            self.record.routines[edge.routine].edges.iter().take(MAX_ENTRIES_KEPT).any(|id| *id == top.edges[0]);
        if edge.call_count == 1 && is_among_first {
            self.take_snapshot(step, Moment::Entry(edge.key));
        }
        self.note_arguments(step);
        // The function's opening line has run, though only in the prologue.
        let layout = &mut self.layouts[id];
        if layout.opening.is_none() {
            let function = layout.root.function;
            layout.opening = Some(layout.position(function.point_at(function.entry), &mut self.record));
        }
        if let Some(Some(opening)) = layout.opening {
            self.move_to(opening);
        }
    }

    #[inline(never)]
    pub(super) fn move_to(&mut self, to: PositionId) {
        let Some(call) = self.thread.stack.last_mut() else { return };
        let layout = &mut self.layouts[call.layout];
        let from = call.position.replace(to);
        let is_kept = self.options.role == Role::First;
        if is_kept && let Some(from) = from {
            layout.positions[from].unset_on_leaving.union_with(&call.unset);
        }
        let (from, position) = (from.map(|from| &layout.positions[from]), &layout.positions[to]);
        self.time += 1;
        for block in position.blocks.iter().filter(|block| from.is_none_or(|from| !from.blocks.contains(block))) {
            for &index in &layout.blocks[*block].slots {
                let (slot, was_unset) = (&layout.slots[index], call.unset.put(index));
                let edge = &mut self.record.edges[call.edges[slot.copy]];
                if !was_unset && self.time < edge.kept_until {
                    edge.histories[slot.id.index()].note_rebirth(self.time);
                }
            }
        }
        let path = &mut self.record.edges[call.edges[0]].path;
        *path = (path.rotate_left(7) ^ position.key).wrapping_add(1);
        let may_be_news = is_kept && (position.last_call != call.start || self.options.keeps_every_visit);
        for own @ &(copy, line) in if may_be_news { &position.lines[..] } else { &[] } {
            let edge = &mut self.record.edges[call.edges[copy]];
            if self.time >= edge.kept_until {
                continue;
            }
            if edge.visits.len() <= line.index() {
                edge.visits.resize_with(line.index() + 1, Vec::new);
            }
            let visits = &mut edge.visits[line.index()];
            let is_new_line = || from.is_none_or(|from| !from.lines.contains(own));
            if visits.last().is_none_or(|last| *last < call.start) || (self.options.keeps_every_visit && is_new_line())
            {
                visits.push(self.time);
            }
        }
        if is_kept {
            let position = &mut layout.positions[to];
            position.visits += 1;
            position.last_call = call.start;
            position.unset_on_arrival.union_with(&call.unset);
        }
        if self.time >= self.next_count_at {
            self.keep_within_budget();
        }
    }

    pub(super) fn before_call(&mut self, step: &Step<'_, 'a>, callee: Callee, plan: &Plan<'a>) {
        let (core, caller) = (step.core(), plan.caller);
        match callee {
            Callee::Output => self.note_effect(step),
            Callee::Synchronization => self.synchronize(step),
            Callee::Mangled => self.last_mangled = plan.symbol.map(|symbol| (plan.expression, symbol)),
            Callee::Wait { options } => {
                self.before_wait(options.is_some_and(|reg| core[reg] as i32 & libc::WNOHANG != 0));
            }
            Callee::Poll if step.has_other_processes() => self.distrust(Unchecked::Threads),
            Callee::Join if self.has_shared_work => self.distrust(Unchecked::Threads),
            _ => {}
        }
        let size = if let Callee::Allocator { size, .. } = callee { core[size] } else { 0 };
        self.thread.aftermath =
            Aftermath::Call { callee, arguments: INTEGER_ARGUMENTS.map(|reg| core[reg]), size, caller };
        if let Some(top) = self.thread.stack.last_mut() {
            top.calling = caller;
            top.calling_expression = plan.expression;
            top.stack_pointer = core[Reg::RSP];
        }
    }

    /// A call has been made, and this is the first instruction since. It is in a watched callee, or back in the caller.
    pub(super) fn after_call(
        &mut self,
        step: &Step<'_, 'a>,
        callee: Callee,
        arguments: &[u64; 6],
        size: u64,
        caller: Caller,
    ) {
        if !step.transitions.is_empty() && step.site.code.address == step.site.code.function.entry {
            if let Some(top) = self.thread.stack.last_mut()
                && step.core()[Reg::RSP] + 8 != top.stack_pointer
            {
                top.arguments = Some(*arguments);
            }
            return;
        }
        let result = step.core()[Reg::RAX];
        if !self.tree_paths.is_empty() && callee != Callee::Output {
            for &argument in arguments {
                self.examine_text(argument);
            }
        }
        match callee {
            Callee::Read => {
                self.after_read(step, *arguments, result);
                self.note_library_writes(step, arguments);
            }
            Callee::Allocator { is_raw, .. } => {
                if !self.record.is_full {
                    self.record
                        .allocations
                        .entry((self.thread_number, caller.whole_routine()))
                        .or_default()
                        .push(Block { address: result, size: is_raw.then_some(size) });
                }
                if is_raw && result != 0 {
                    self.edit = Some(Edit::Fill {
                        range: result..result.saturating_add(size.min(MAX_POISONED)),
                        byte: self.poison(),
                    });
                }
            }
            Callee::Comparison if self.options.role == Role::Second => {
                let doubled = (result as i32).saturating_mul(2);
                self.edit = Some(Edit::Register(Reg::RAX, u64::from(doubled as u32)));
            }
            Callee::Comparison => {}
            Callee::Mangled => {
                self.calls_of_libraries.extend(self.last_mangled.take());
                self.note_library_writes(step, arguments);
            }
            _ => self.note_library_writes(step, arguments),
        }
    }

    pub(super) fn before_return(&mut self, step: &Step<'_, 'a>) {
        if self.thread.stack.len() == 1 && self.thread_number == 1 && step.site.code.function.name() == "main" {
            self.take_snapshot(step, Moment::End);
        }
        let Some(top) = self.thread.stack.last() else { return };
        let Some(ty) = self.layouts[top.layout].return_type else { return };
        let (edge, result) = (top.edges[0], step.core()[Reg::RAX]);
        let Some(kind) = ty.scalar.filter(|kind| !kind.is_float() && kind.bits() <= 64) else {
            return self.pass_distrust_up(None);
        };
        let result = result & low_bits(kind.bits()) as u64;
        let (value, stable) = if is_pointer(ty) { self.pointer_value(result) } else { (result, result) };
        self.time += 1;
        let edge = &mut self.record.edges[edge];
        edge.results.digest(self.time, value, stable);
        if self.time < edge.kept_until {
            edge.results.push(self.time, value);
        }
        self.pass_distrust_up(Some(result));
    }
}
