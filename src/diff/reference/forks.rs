//! Branches that go by something which another build may find otherwise, such as an address's low bits. Until the ways
//! meet again, nothing that either of them assigns can be relied on.

use std::rc::Rc;

use iced_x86::{InstructionInfoFactory, Mnemonic, OpKind};

use super::Recorder;
use super::shadow::{Taint, UNSTABLE};
use crate::addr::FileAddr;
use crate::diff::identity::routine_key;

use crate::program::flow::{Flow, Node};
use crate::run::Step;
use crate::x86::Reg;
use crate::x86::{general_register, writes};

pub struct Fork {
    /// `None` if the ways meet only by returning.
    pub join: Option<FileAddr>,
    /// What either way may change: bytes of the frame as offset and size, and registers.
    stored: Vec<(i64, u64)>,
    registers: Vec<Reg>,
}

impl<'a> Recorder<'a> {
    #[cold]
    pub(super) fn diverge(&mut self, step: &Step<'_, 'a>, thread: usize) {
        let code = &step.site.code;
        let key = code.function.instruction_id(code.address);
        if !self.forks.contains_key(&key) {
            let layout = self.threads[thread].stack.last().and_then(|top| top.layout);
            let fork = self.fork_at(step, layout).map(Rc::new);
            self.forks.insert(key, fork);
        }
        if let Some((fork, top)) = self.forks[&key].clone().zip(self.threads[thread].stack.last_mut()) {
            (top.has_diverged, top.fork, self.record.has_diverged) = (true, Some(fork), true);
        }
    }

    /// `None` for an assertion, such as Rust's on alignment. Both builds end alike, so neither has failed it.
    fn fork_at(&mut self, step: &Step<'_, 'a>, layout: Option<usize>) -> Option<Fork> {
        let (function, layout) = (step.site.code.function, &self.layouts[layout?]);
        let flow = self.flows.entry(function.id()).or_insert_with(|| Flow::of(function));
        let branch = flow.node_at(step.site.code.address)?;
        let ways: Vec<_> = flow.successors(branch).collect();
        let program = function.unit().program;
        let aborts = |node| {
            let callee = program.callee_symbol(flow.instruction(node));
            callee.is_some_and(|name| ["abort", "__assert_fail", "__stack_chk_fail"].contains(&name))
        };
        let can_return =
            |way| flow.reach(vec![way], aborts).ones().any(|it| crate::x86::is_return(flow.instruction(Node::new(it))));
        if ways.len() == 2 && !ways.iter().copied().all(can_return) {
            return None;
        }
        let join = flow.join_after(branch);
        let is_inside = flow.reach(ways.clone(), |index| Some(index) == join);
        let mut fork = Fork { join: join.map(|index| flow.address(index)), stored: Vec::new(), registers: Vec::new() };
        let (mut factory, mut last_line) = (InstructionInfoFactory::new(), None);
        for index in flow.nodes().filter(|&index| (is_inside[index.index()] && Some(index) != join) || index == branch)
        {
            let instruction = flow.instruction(index);
            let info = factory.info(instruction);
            let changed = info.used_registers().iter().filter(|used| writes(used.access()));
            fork.registers.extend(changed.filter_map(|used| general_register(used.register())));
            fork.registers.extend(instruction.is_call_near().then_some(Reg::RAX));
            let is_changed = instruction.mnemonic() == Mnemonic::Lea
                || (instruction.op0_kind() == OpKind::Memory
                    && info.used_memory().iter().any(|used| writes(used.access())));
            if is_changed && general_register(instruction.memory_base()) == Some(layout.base) {
                let offset = instruction.memory_displacement64() as i64;
                let object = layout.objects.iter().find(|it| (offset.wrapping_sub(it.offset) as u64) < it.size);
                fork.stored
                    .push(object.map_or((offset, instruction.memory_size().size() as u64), |it| (it.offset, it.size)));
            }
            let line = function.line_at(flow.address(index));
            if std::mem::replace(&mut last_line, line) != line {
                for frame in function.point_at(flow.address(index)).frames() {
                    let number = self.record.routine_number(routine_key(frame.scope.routine()));
                    self.record.routines[number].forked_lines.extend(frame.line.map(|at| at.line));
                }
            }
        }
        fork.registers.sort_by_key(|reg| reg.0);
        fork.registers.dedup();
        fork.registers.retain(|reg| ![Reg::RSP, Reg::RBP].contains(reg));
        fork.stored.sort_unstable();
        fork.stored.dedup();
        for slot in
            fork.stored.iter().flat_map(|&(offset, size)| layout.slots_in(offset..offset.saturating_add_unsigned(size)))
        {
            self.record.leaves[layout.slots[slot].number].is_open = true;
        }
        Some(fork)
    }

    /// The ways have met.
    #[cold]
    pub(super) fn converge(&mut self, thread: usize) {
        let own = &mut self.threads[thread];
        let Some((fork, top)) = own.stack.last_mut().and_then(|top| Some((top.fork.take()?, top))) else { return };
        top.has_diverged = false;
        for &(offset, size) in &fork.stored {
            self.shadow.add_origins(top.base.wrapping_add_signed(offset), size, UNSTABLE);
        }
        fork.registers.iter().for_each(|&reg| own.registers.add(reg, Taint::of(UNSTABLE)));
        own.registers.taint_float_result(Taint::of(UNSTABLE));
    }
}
