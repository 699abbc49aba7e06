//! Control flow between a function's instructions. Instructions are known by their indexes, in order of address.

use std::collections::VecDeque;

use iced_x86::{FlowControl, Instruction};

use super::disasm::branch_target;
use super::function::Function;
use crate::addr::FileAddr;

pub struct Flow<'a> {
    pub function: &'a Function<'a>,
    pub instructions: Vec<Instruction>,
    pub successors: Vec<Vec<usize>>,
}

impl<'a> Flow<'a> {
    pub fn of(function: &'a Function<'a>) -> Self {
        let mut flow = Self { function, instructions: function.instructions(), successors: Vec::new() };
        let targets = |instruction: &Instruction| {
            let (next, target) = (Some(FileAddr(instruction.next_ip())), branch_target(instruction));
            let addresses = match instruction.flow_control() {
                FlowControl::UnconditionalBranch => [None, target],
                FlowControl::ConditionalBranch => [next, target],
                FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => [None, None],
                _ => [next, None],
            };
            addresses.into_iter().flatten().filter_map(|address| flow.index_of(address)).collect()
        };
        flow.successors = flow.instructions.iter().map(targets).collect();
        // A jump through a table can go to whatever nothing else leads to.
        let mut is_orphan = vec![true; flow.instructions.len()];
        flow.successors.iter().flatten().copied().chain(flow.roots()).for_each(|index| is_orphan[index] = false);
        for (instruction, targets) in flow.instructions.iter().zip(&mut flow.successors) {
            if instruction.flow_control() == FlowControl::IndirectBranch {
                targets.extend((0..is_orphan.len()).filter(|&index| is_orphan[index]));
            }
        }
        flow
    }

    pub fn index_of(&self, address: FileAddr) -> Option<usize> {
        self.instructions.binary_search_by_key(&address.0, Instruction::ip).ok()
    }

    pub fn address(&self, index: usize) -> FileAddr {
        FileAddr(self.instructions[index].ip())
    }

    /// The entry and the landing pads.
    pub fn roots(&self) -> Vec<usize> {
        let frames = self.function.unit().program.call_frames();
        let pads = self.function.ranges.iter().flat_map(|range| frames.landing_pads(range.start));
        std::iter::once(self.function.entry).chain(pads).filter_map(|address| self.index_of(address)).collect()
    }

    /// False if every way on from an instruction ends in a trap, or in a call that is known never to return.
    pub fn can_return(&self, start: usize) -> bool {
        let program = self.function.unit().program;
        let ends = |index: usize| {
            let callee =
                self.instructions[index].is_call_near().then(|| program.callee_symbol(&self.instructions[index]));
            callee.flatten().is_some_and(|name| ["abort", "__assert_fail", "__stack_chk_fail"].contains(&name))
        };
        let is_reached = self.reach(vec![start], ends);
        self.instructions
            .iter()
            .zip(is_reached)
            .any(|(found, is_reached)| is_reached && found.flow_control() == FlowControl::Return)
    }

    /// The first instruction after a branch that every way from it to a return goes through.
    pub fn join_after(&self, branch: usize) -> Option<usize> {
        let returns = |index: usize| self.instructions[index].flow_control() == FlowControl::Return;
        let (mut came_from, mut queue) = (vec![None; self.instructions.len()], VecDeque::from([branch]));
        let end = loop {
            match queue.pop_front()? {
                index if returns(index) => break index,
                index => {
                    for &next in self.successors[index].iter().filter(|next| **next != branch) {
                        queue.extend(came_from[next].is_none().then(|| (came_from[next] = Some(index), next).1));
                    }
                }
            }
        };
        let mut path: Vec<usize> = std::iter::successors(Some(end), |&index| came_from[index]).collect();
        path.reverse();
        let mut place = vec![None; came_from.len()];
        path.iter().enumerate().for_each(|(at, &index)| place[index] = Some(at));
        // The join is on any one way. It is the first instruction there that no detour from an earlier one passes.
        let (mut is_seen, mut furthest) = (vec![false; place.len()], 0);
        for (at, &index) in path.iter().enumerate() {
            if at > 0 && furthest == at {
                return Some(index);
            }
            let mut pending = self.successors[index].clone();
            while let Some(next) = pending.pop() {
                match place[next] {
                    Some(at) => furthest = furthest.max(at),
                    None if returns(next) => return None,
                    None if !std::mem::replace(&mut is_seen[next], true) => pending.extend(&self.successors[next]),
                    None => {}
                }
            }
        }
        None
    }

    /// For each instruction, whether it can be reached from `starts` without running one that `blocks`.
    pub fn reach(&self, mut starts: Vec<usize>, blocks: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut is_reached = vec![false; self.instructions.len()];
        while let Some(index) = starts.pop() {
            if !std::mem::replace(&mut is_reached[index], true) && !blocks(index) {
                starts.extend(&self.successors[index]);
            }
        }
        is_reached
    }
}
