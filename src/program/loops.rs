//! The loops in a function's machine code, and whether their iterations are the source's.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, Instruction};
use rustc_hash::FxHashMap;

use super::disasm::branch_target;
use super::function::Function;
use super::lines::Row;
use super::stops::Point;
use crate::addr::FileAddr;

/// A natural loop: its header is run once in each iteration, and is the only way in.
pub struct Loop {
    pub header: FileAddr,
    /// The instructions outside the loop that the header can follow.
    pub entrances: Vec<FileAddr>,
    body: BTreeSet<usize>,
    /// The lines of the branches that go round again or leave.
    pub control_lines: Vec<u32>,
}

pub struct Loops<'a> {
    function: &'a Function<'a>,
    instructions: Vec<Instruction>,
    /// Inner loops come before those around them.
    pub all: Vec<Loop>,
}

fn successors(instructions: &[Instruction], index_of: impl Fn(u64) -> Option<usize>) -> Vec<Vec<usize>> {
    let mut edges: Vec<Vec<usize>> = (instructions.iter())
        .map(|instruction| {
            let (next, target) = (Some(instruction.next_ip()), branch_target(instruction).map(|target| target.0));
            match instruction.flow_control() {
                FlowControl::UnconditionalBranch => [None, target],
                FlowControl::ConditionalBranch => [next, target],
                FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => [None, None],
                _ => [next, None],
            }
        })
        .map(|addresses| addresses.into_iter().flatten().filter_map(&index_of).collect())
        .collect();
    // A jump through a table can go to whatever nothing else leads to.
    let reached: BTreeSet<usize> = edges.iter().flatten().copied().collect();
    let orphans: Vec<usize> = (1..edges.len()).filter(|index| !reached.contains(index)).collect();
    for (index, _) in
        instructions.iter().enumerate().filter(|(_, found)| found.flow_control() == FlowControl::IndirectBranch)
    {
        edges[index].extend(&orphans);
    }
    edges
}

/// The edges that lead back to an instruction on the path that reached them, as (from, to), and all that is reached.
fn retreating_edges(successors: &[Vec<usize>], entry: usize) -> (Vec<(usize, usize)>, Vec<bool>) {
    let (mut is_seen, mut is_on_path) = (vec![false; successors.len()], vec![false; successors.len()]);
    let (mut path, mut found) = (vec![(entry, 0)], Vec::new());
    while let Some((node, taken)) = path.pop() {
        (is_seen[node], is_on_path[node]) = (true, taken < successors[node].len());
        if let Some(&next) = successors[node].get(taken) {
            path.push((node, taken + 1));
            if is_on_path[next] {
                found.push((node, next));
            } else if !is_seen[next] {
                path.push((next, 0));
            }
        }
    }
    (found, is_seen)
}

impl<'a> Loops<'a> {
    pub fn of(function: &'a Function<'a>) -> Self {
        let mut loops = Self { function, instructions: function.instructions(), all: Vec::new() };
        let Some(entry) = loops.index_of(function.entry) else { return loops };
        let successors = successors(&loops.instructions, |address| loops.index_of(FileAddr(address)));
        let (mut back_edges, is_reached) = retreating_edges(&successors, entry);
        let mut predecessors = vec![Vec::new(); successors.len()];
        for (from, targets) in successors.iter().enumerate().filter(|(from, _)| is_reached[*from]) {
            targets.iter().for_each(|&to| predecessors[to].push(from));
        }
        back_edges.sort_by_key(|&(_, header)| header);
        for edges in back_edges.chunk_by(|left, right| left.1 == right.1) {
            let header = edges[0].1;
            let (mut body, mut pending) =
                (BTreeSet::from([header]), edges.iter().map(|edge| edge.0).collect::<Vec<_>>());
            while let Some(node) = pending.pop() {
                if body.insert(node) {
                    pending.extend(&predecessors[node]);
                }
            }
            // Reaching the entry means that there is a way in which avoids the header.
            if header == entry || !body.contains(&entry) {
                let controls = body
                    .iter()
                    .filter(|&&node| successors[node].iter().any(|next| *next == header || !body.contains(next)));
                let control_lines = controls.filter_map(|&node| Some(loops.row_of(node)?.line)).collect();
                let entrances = predecessors[header]
                    .iter()
                    .filter(|node| !body.contains(node))
                    .map(|&node| loops.address(node))
                    .collect();
                loops.all.push(Loop { header: loops.address(header), entrances, body, control_lines });
            }
        }
        loops.all.sort_by_key(|found| found.body.len());
        loops
    }

    fn index_of(&self, address: FileAddr) -> Option<usize> {
        self.instructions.binary_search_by_key(&address.0, Instruction::ip).ok()
    }

    fn address(&self, index: usize) -> FileAddr {
        FileAddr(self.instructions[index].ip())
    }

    fn row_of(&self, index: usize) -> Option<&'a Row> {
        self.function.row_at(self.address(index))
    }

    fn holds(&self, found: &Loop, address: FileAddr) -> bool {
        self.index_of(address).is_some_and(|index| found.body.contains(&index))
    }

    /// The loops around an address, innermost first.
    pub fn around(&self, address: FileAddr) -> impl Iterator<Item = &Loop> {
        self.all.iter().filter(move |found| self.holds(found, address))
    }

    /// The loop around an address that the source has at a line.
    pub fn named(&self, address: FileAddr, line: u32) -> Option<&Loop> {
        let has_row =
            |found: &&Loop| self.function.rows().any(|row| row.line == line && self.holds(found, row.address));
        // An inner loop's start is in the outer one too, so the branches are asked first.
        self.around(address).find(|found| found.control_lines.contains(&line)).or_else(|| {
            let is_elsewhere = self.all.iter().any(|found| found.control_lines.contains(&line));
            self.around(address).find(has_row).filter(|_| !is_elsewhere)
        })
    }

    /// Fails, with the reason, unless one pass through a loop's header is one iteration for the statement at `stop`.
    pub fn check_countable(&self, found: &Loop, stop: Point<'a>) -> Result<(), &'static str> {
        let (function, routine) = (self.function, stop.scope.routine_scope());
        if !function.unit().is_optimized() {
            return Ok(());
        }
        if found.body.iter().any(|&index| is_packed(&self.instructions[index])) {
            return Err("the loop is vectorized");
        }
        let is_on_line = |row: &&Row| function.unit().lines().source_line(row) == stop.line;
        let own = function.rows().find(|row| row.address == stop.address && row.view == stop.view);
        let copies = function.rows().filter(is_on_line).filter(|row| {
            row.is_stmt
                && own.is_some_and(|own| own.column == row.column)
                && function.stop(row).scope.routine_scope() == routine
        });
        if copies.map(|row| row.address).collect::<BTreeSet<_>>().len() > 1 {
            return Err("the loop is unrolled, peeled or duplicated");
        }
        // Copies that follow each other directly share one row, and show only in their instructions.
        let mut counts: FxHashMap<_, u32> = FxHashMap::default();
        for (index, row) in found.body.iter().filter_map(|&index| Some((index, self.row_of(index).filter(is_on_line)?)))
        {
            *counts.entry((row.column, self.instructions[index].mnemonic())).or_default() += 1;
        }
        let repeated: u32 = counts.values().filter(|count| **count > 1).sum();
        let has_single_call =
            counts.iter().any(|((_, mnemonic), count)| *mnemonic == iced_x86::Mnemonic::Call && *count == 1);
        if repeated > 0 && 3 * repeated >= 2 * counts.values().sum::<u32>() && !has_single_call {
            return Err("the loop is unrolled");
        }
        Ok(())
    }
}

/// Whether an instruction works on several values at once. Clearing or copying a whole register does not count.
fn is_packed(instruction: &Instruction) -> bool {
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let name = name.strip_prefix('v').unwrap_or(&name);
    let has_memory = (0..instruction.op_count()).any(|number| instruction.op_kind(number) == iced_x86::OpKind::Memory);
    let is_bookkeeping = (name.starts_with("mov") && !has_memory)
        || ["xor", "pxor", "and", "or"].iter().any(|start| name.starts_with(start));
    instruction.memory_size().is_packed() && !is_bookkeeping
}
