//! The loops in a function's machine code, and whether their iterations are the source's.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, Instruction};
use rustc_hash::FxHashMap;

use super::flow::Flow;
use super::function::{Function, Scope};
use super::lines::Row;
use super::stops::Point;
use crate::addr::FileAddr;

/// A natural loop: its header is run once in each iteration, and is the only way in.
pub struct Loop {
    pub header: FileAddr,
    /// The instructions outside the loop that the header can follow.
    pub entrances: Vec<FileAddr>,
    /// The lines of the branches that go round again or leave.
    pub control_lines: Vec<u32>,
    body: BTreeSet<usize>,
    /// The code that only some of its exits lead to, such as a block that ends in `break`.
    ways_out: BTreeSet<usize>,
    /// Whether conditions on different lines lead back to the header, as when two loops start together.
    is_shared: bool,
}

pub struct Loops<'a> {
    flow: Flow<'a>,
    /// Inner loops come before those around them.
    pub all: Vec<Loop>,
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
        let mut loops = Self { flow: Flow::of(function), all: Vec::new() };
        let Some(entry) = loops.flow.index_of(function.entry) else { return loops };
        let (mut back_edges, is_reached) = retreating_edges(&loops.flow.successors, entry);
        let mut predecessors = vec![Vec::new(); is_reached.len()];
        for (from, targets) in loops.flow.successors.iter().enumerate().filter(|(from, _)| is_reached[*from]) {
            targets.iter().for_each(|&to| predecessors[to].push(from));
        }
        back_edges.sort_by_key(|&(_, header)| header);
        for edges in back_edges.chunk_by(|left, right| left.1 == right.1) {
            let (header, latches): (usize, Vec<usize>) = (edges[0].1, edges.iter().map(|edge| edge.0).collect());
            let (mut body, mut pending) = (BTreeSet::from([header]), latches.clone());
            while let Some(node) = pending.pop() {
                if body.insert(node) {
                    pending.extend(&predecessors[node]);
                }
            }
            // Reaching the entry means that there is a way in which avoids the header.
            if header == entry || !body.contains(&entry) {
                loops.all.push(loops.describe(header, &latches, body, &predecessors[header]));
            }
        }
        loops.all.sort_by_key(|found| found.body.len());
        loops
    }

    fn describe(&self, header: usize, latches: &[usize], body: BTreeSet<usize>, before_header: &[usize]) -> Loop {
        let (flow, line_of) = (&self.flow, |node: &usize| Some(self.row_of(*node)?.line));
        let controls = body
            .iter()
            .filter(|&&node| flow.successors[node].iter().any(|next| *next == header || !body.contains(next)));
        let exits: BTreeSet<usize> =
            body.iter().flat_map(|&node| &flow.successors[node]).copied().filter(|next| !body.contains(next)).collect();
        let reaches: Vec<Vec<bool>> = exits.iter().map(|&exit| flow.reach(vec![exit], |node| node == header)).collect();
        let is_way_out =
            |node: &usize| reaches.iter().any(|reach| reach[*node]) && !reaches.iter().all(|reach| reach[*node]);
        let conditions =
            latches.iter().filter(|&&node| flow.instructions[node].flow_control() == FlowControl::ConditionalBranch);
        Loop {
            header: flow.address(header),
            entrances: before_header
                .iter()
                .filter(|node| !body.contains(node))
                .map(|&node| flow.address(node))
                .collect(),
            control_lines: controls.filter_map(line_of).collect(),
            ways_out: (0..flow.instructions.len()).filter(is_way_out).collect(),
            is_shared: conditions.filter_map(line_of).filter(|line| *line != 0).collect::<BTreeSet<_>>().len() > 1,
            body,
        }
    }

    fn row_of(&self, index: usize) -> Option<&'a Row> {
        self.flow.function.row_at(self.flow.address(index))
    }

    fn holds(&self, part: &BTreeSet<usize>, address: FileAddr) -> bool {
        self.flow.index_of(address).is_some_and(|index| part.contains(&index))
    }

    /// The loops that a statement may be in, innermost first. The flag is false where it is on a way out of the loop
    /// and below all its lines, and so may as well come after it.
    fn around(&self, stop: Point<'a>) -> impl Iterator<Item = (&Loop, bool)> {
        self.all.iter().filter_map(move |found| {
            let is_inside = self.holds(&found.body, stop.address);
            let lines = || found.body.iter().filter_map(|&node| self.flow.function.line_at(self.flow.address(node)));
            let is_among_lines =
                || stop.line.is_some_and(|at| lines().any(|own| own.is_from(at)) && lines().any(|own| at.is_from(own)));
            (is_inside || self.holds(&found.ways_out, stop.address)).then(|| (found, is_inside || is_among_lines()))
        })
    }

    /// The loop that lies `depth` loops out from a statement.
    pub fn enclosing(&self, stop: Point<'a>, depth: usize) -> Result<&Loop, &'static str> {
        let around: Vec<_> = self.around(stop).take(depth + 1).collect();
        match around.get(depth) {
            _ if around.iter().any(|(_, is_sure)| !is_sure) => {
                Err("it may be inside a loop or after it; name the loop, as in {0,+,1}<12>")
            }
            Some((found, _)) => Ok(found),
            None => Err("the machine code has no loop around it"),
        }
    }

    /// The loop around a statement that the source has at a line.
    pub fn named(&self, stop: Point<'a>, line: u32) -> Option<&Loop> {
        let has_row = |found: &&Loop| {
            self.flow.function.rows().any(|row| row.line == line && self.holds(&found.body, row.address))
        };
        let around = || self.around(stop).map(|(found, _)| found);
        // An inner loop's start is in the outer one too, so the branches are asked first.
        around().find(|found| found.control_lines.contains(&line)).or_else(|| {
            let is_elsewhere = self.all.iter().any(|found| found.control_lines.contains(&line));
            around().find(has_row).filter(|_| !is_elsewhere)
        })
    }

    /// How many loops out from a statement the loop of a variable lies: the one that declares it, or the only one that
    /// there is in its scope.
    pub fn depth_for(
        &self,
        stop: Point<'a>,
        scope: Scope<'a>,
        declared_on: Option<u32>,
    ) -> Result<usize, &'static str> {
        let is_within = |found: &Loop| scope.contains(found.header);
        let within = self.all.iter().filter(|found| is_within(found)).count();
        let declares = |found: &Loop| declared_on.is_some_and(|line| found.control_lines.contains(&line));
        let is_it = |(found, _): (&Loop, bool)| match self.all.iter().any(declares) {
            true => declares(found),
            false
                if scope.ranges().first().is_some_and(|range| {
                    self.all.iter().any(|outer| !is_within(outer) && self.holds(&outer.body, range.start))
                }) =>
            {
                !is_within(found)
            }
            false => within == 1,
        };
        self.around(stop).position(is_it).ok_or(match self.around(stop).next() {
            Some(_) => "its scope has several loops; name one, as in {0,+,1}<12>, or use --at",
            None => "the machine code has no loop around it",
        })
    }

    /// Fails, with the reason, unless one pass through a loop's header is one iteration for the statement at `stop`.
    pub fn check_countable(&self, found: &Loop, stop: Point<'a>) -> Result<(), &'static str> {
        let (function, routine, instructions) =
            (self.flow.function, stop.scope.routine_scope(), &self.flow.instructions);
        if found.is_shared {
            return Err("two loops may start at one instruction");
        }
        if !function.is_optimized() {
            return Ok(());
        }
        if found.body.iter().any(|&index| is_packed(&instructions[index])) {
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
            *counts.entry((row.column, instructions[index].mnemonic())).or_default() += 1;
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
