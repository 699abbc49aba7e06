//! The loops in a function's machine code, and whether their iterations are the source's.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use iced_x86::{FlowControl, Mnemonic};
use rustc_hash::FxHashMap;

use super::flow::{Flow, Node};
use super::function::{Function, Scope};
use super::lines::Row;
use super::stops::Point;
use crate::addr::FileAddr;
use crate::x86::vectors::is_packed;

/// Why the iterations of a statement's loop cannot be counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Uncountable {
    #[error("the machine code has no loop around it")]
    NoLoop,
    #[error("the machine code has no loop for line {0} around it")]
    NoLoopAtLine(u32),
    #[error("it is in the loop's head")]
    InHead,
    #[error("it may be inside a loop or after it; name the loop, as in {{0,+,1}}<12>")]
    MayBeAfterLoop,
    #[error("its scope has several loops; name one, as in {{0,+,1}}<12>, or use --at")]
    SeveralLoops,
    #[error("two loops may start at one instruction")]
    SharedHeader,
    #[error("the loop is vectorized")]
    Vectorized,
    #[error("the loop is unrolled, peeled or duplicated")]
    Duplicated,
    #[error("the loop is unrolled")]
    Unrolled,
}

/// A natural loop: its header is run once in each iteration, and is the only way in.
pub struct Loop {
    pub header: FileAddr,
    /// The instructions outside the loop that the header can follow.
    pub entrances: Vec<FileAddr>,
    /// The lines of the branches that go round again or leave.
    pub control_lines: Vec<u32>,
    body: FixedBitSet,
    /// The code that only some of its exits lead to, such as a block that ends in `break`.
    ways_out: FixedBitSet,
    /// Whether conditions on different lines lead back to the header, as when two loops start together.
    is_shared: bool,
}

pub struct Loops<'a> {
    function: &'a Function<'a>,
    flow: Flow,
    /// Inner loops come before those around them.
    pub all: Vec<Loop>,
}

/// How a statement stands to a loop.
#[derive(Clone, Copy, PartialEq)]
enum Membership {
    Inside,
    /// It is on a way out of the loop and below all its lines, and so may as well come after it.
    Doubtful,
}

fn nodes_of(set: &FixedBitSet) -> impl Iterator<Item = Node> {
    set.ones().map(Node::new)
}

impl Loop {
    /// The positions of its instructions among those of the function.
    pub fn instructions(&self) -> impl Iterator<Item = usize> {
        self.body.ones()
    }
}

impl<'a> Loops<'a> {
    pub fn of(function: &'a Function<'a>) -> Self {
        let mut loops = Self { function, flow: Flow::of(function), all: Vec::new() };
        let Some(dominators) = loops.flow.dominators() else { return loops };
        let is_reached = |node: &Node| dominators.dominators(*node).is_some();
        for header in loops.flow.nodes() {
            let before: Vec<Node> = loops.flow.predecessors(header).filter(is_reached).collect();
            // Only the entry can be a header with a single way in.
            if before.len() < 2 && header != dominators.root() {
                continue;
            }
            let is_latch = |node: &Node| dominators.dominators(*node).is_some_and(|mut all| all.any(|it| it == header));
            let (latches, entrances): (Vec<Node>, Vec<Node>) = before.into_iter().partition(is_latch);
            if !latches.is_empty() {
                let mut body = loops.flow.reach_back(latches.clone(), |node| node == header);
                for node in nodes_of(&body.clone()).filter(|node| !is_reached(node)) {
                    body.remove(node.index());
                }
                loops.all.push(loops.describe(header, &latches, &entrances, body));
            }
        }
        loops.all.sort_by_key(|found| found.body.count_ones(..));
        loops
    }

    fn describe(&self, header: Node, latches: &[Node], entrances: &[Node], body: FixedBitSet) -> Loop {
        let flow = &self.flow;
        let line_of = |node: Node| Some(self.row_of(node)?.line);
        let is_outside = |node: &Node| !body.contains(node.index());
        let controls =
            nodes_of(&body).filter(|&node| flow.successors(node).any(|next| next == header || is_outside(&next)));
        let exits: BTreeSet<Node> = nodes_of(&body).flat_map(|node| flow.successors(node)).filter(is_outside).collect();
        let mut ways_out = FixedBitSet::with_capacity(body.len());
        let mut after_every_exit = ways_out.clone();
        after_every_exit.insert_range(..);
        for exit in exits {
            let reached = flow.reach(vec![exit], |node| node == header);
            ways_out.union_with(&reached);
            after_every_exit.intersect_with(&reached);
        }
        ways_out.difference_with(&after_every_exit);
        let is_condition = |node: &Node| flow.instruction(*node).flow_control() == FlowControl::ConditionalBranch;
        let condition_lines: BTreeSet<u32> =
            latches.iter().copied().filter(is_condition).filter_map(line_of).filter(|line| *line != 0).collect();
        Loop {
            header: flow.address(header),
            entrances: entrances.iter().map(|&node| flow.address(node)).collect(),
            control_lines: controls.filter_map(line_of).collect(),
            ways_out,
            is_shared: condition_lines.len() > 1,
            body,
        }
    }

    /// Whether every cycle of the code goes through the header of a loop, so that no round can pass unseen.
    pub fn are_all_natural(&self) -> bool {
        !self.flow.has_cycle_without(|node| self.all.iter().any(|found| found.header == self.flow.address(node)))
    }

    fn row_of(&self, node: Node) -> Option<&'a Row> {
        self.function.row_at(self.flow.address(node))
    }

    fn holds(&self, part: &FixedBitSet, address: FileAddr) -> bool {
        self.flow.node_at(address).is_some_and(|node| part.contains(node.index()))
    }

    fn membership(&self, found: &Loop, stop: Point<'a>) -> Option<Membership> {
        if self.holds(&found.body, stop.address) {
            return Some(Membership::Inside);
        }
        if !self.holds(&found.ways_out, stop.address) {
            return None;
        }
        let lines = || nodes_of(&found.body).filter_map(|node| self.function.line_at(self.flow.address(node)));
        let is_among_lines =
            stop.line.is_some_and(|at| lines().any(|own| own.is_from(at)) && lines().any(|own| at.is_from(own)));
        Some(if is_among_lines { Membership::Inside } else { Membership::Doubtful })
    }

    /// The loops that a statement may be in, innermost first.
    fn around(&self, stop: Point<'a>) -> impl Iterator<Item = &Loop> {
        self.all.iter().filter(move |found| self.membership(found, stop).is_some())
    }

    /// The loop that lies `depth` loops out from a statement.
    pub fn enclosing(&self, stop: Point<'a>, depth: usize) -> Result<&Loop, Uncountable> {
        if self.around(stop).take(depth + 1).any(|found| self.membership(found, stop) == Some(Membership::Doubtful)) {
            return Err(Uncountable::MayBeAfterLoop);
        }
        self.around(stop).nth(depth).ok_or(Uncountable::NoLoop)
    }

    /// The loop around a statement that the source has at a line.
    pub fn named(&self, stop: Point<'a>, line: u32) -> Option<&Loop> {
        // An inner loop's start is in the outer one too, so the branches are asked first.
        let is_controlled = |found: &&Loop| found.control_lines.contains(&line);
        if self.all.iter().any(|found| is_controlled(&found)) {
            return self.around(stop).find(is_controlled);
        }
        self.around(stop)
            .find(|found| self.function.rows().any(|row| row.line == line && self.holds(&found.body, row.address)))
    }

    /// How many loops out from a statement the loop of a variable lies: the one that declares it, or the only one that
    /// there is in its scope.
    pub fn depth_for(&self, stop: Point<'a>, scope: Scope<'a>, declared_on: Option<u32>) -> Result<usize, Uncountable> {
        let declares = |found: &Loop| declared_on.is_some_and(|line| found.control_lines.contains(&line));
        let is_within = |found: &Loop| scope.contains(found.header);
        let holds_scope = |outer: &Loop| {
            !is_within(outer) && scope.ranges().first().is_some_and(|range| self.holds(&outer.body, range.start))
        };
        self.around(stop).next().ok_or(Uncountable::NoLoop)?;
        let depth = if self.all.iter().any(declares) {
            self.around(stop).position(declares)
        } else if self.all.iter().any(holds_scope) {
            self.around(stop).position(|found| !is_within(found))
        } else if self.all.iter().filter(|found| is_within(found)).count() == 1 {
            Some(0)
        } else {
            None
        };
        depth.ok_or(Uncountable::SeveralLoops)
    }

    /// Fails unless one pass through a loop's header is one iteration for the statement at `stop`.
    pub fn check_countable(&self, found: &Loop, stop: Point<'a>) -> Result<(), Uncountable> {
        if found.is_shared {
            Err(Uncountable::SharedHeader)
        } else if !self.function.is_optimized() {
            Ok(())
        } else if nodes_of(&found.body).any(|node| is_packed(self.flow.instruction(node))) {
            Err(Uncountable::Vectorized)
        } else if self.has_copies(stop) {
            Err(Uncountable::Duplicated)
        } else if self.looks_unrolled(found, stop) {
            Err(Uncountable::Unrolled)
        } else {
            Ok(())
        }
    }

    fn is_on_line(&self, row: &Row, stop: Point<'a>) -> bool {
        self.function.unit().lines().source_line(row) == stop.line
    }

    /// Whether the line table has a statement at more than one address.
    fn has_copies(&self, stop: Point<'a>) -> bool {
        let function = self.function;
        let Some(own) = function.rows().find(|row| row.address == stop.address && row.view == stop.view) else {
            return false;
        };
        function.rows().any(|row| {
            row.is_stmt
                && row.address != own.address
                && row.column == own.column
                && self.is_on_line(row, stop)
                && function.stop(row).scope.routine_scope() == stop.scope.routine_scope()
        })
    }

    /// Copies of a statement that follow each other directly share one row, and show only in their instructions.
    ///
    /// Unrolling repeats each of the statement's operations at its own column, which one copy seldom does. A third is
    /// left for what the copies share, such as the loop's increment and test. A wrong yes costs only a check; and a
    /// call that stands alone proves a single copy, since calls cannot be shared.
    fn looks_unrolled(&self, found: &Loop, stop: Point<'a>) -> bool {
        let mut counts: FxHashMap<_, u32> = FxHashMap::default();
        for node in nodes_of(&found.body) {
            if let Some(row) = self.row_of(node).filter(|row| self.is_on_line(row, stop)) {
                *counts.entry((row.column, self.flow.instruction(node).mnemonic())).or_default() += 1;
            }
        }
        let repeated: u32 = counts.values().filter(|count| **count > 1).sum();
        let has_single_call = counts.iter().any(|((_, mnemonic), count)| *mnemonic == Mnemonic::Call && *count == 1);
        repeated > 0 && 3 * repeated >= 2 * counts.values().sum::<u32>() && !has_single_call
    }
}
