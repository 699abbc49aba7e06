//! The graph of control flow between a function's instructions.

use fixedbitset::FixedBitSet;
use iced_x86::{FlowControl, Instruction};
use petgraph::Direction::Incoming;
use petgraph::algo::dominators::{Dominators, simple_fast};
use petgraph::graph::{DiGraph, NodeIndex};

use super::function::Function;
use crate::addr::FileAddr;
use crate::x86::branch_target;

/// One instruction. Nodes are numbered in order of address.
pub type Node = NodeIndex;

pub struct Flow {
    graph: DiGraph<Instruction, ()>,
    /// The entry comes first, and then the landing pads.
    roots: Vec<Node>,
}

impl Flow {
    pub fn of<'a>(function: &'a Function<'a>) -> Self {
        let frames = function.unit().program.call_frames();
        let pads = function.ranges.iter().flat_map(|range| frames.landing_pads(range.start));
        Self::new(function.instructions(), std::iter::once(function.entry).chain(pads))
    }

    fn new(instructions: Vec<Instruction>, roots: impl Iterator<Item = FileAddr>) -> Self {
        let mut flow = Self { graph: DiGraph::new(), roots: Vec::new() };
        for instruction in instructions {
            flow.graph.add_node(instruction);
        }
        flow.roots = roots.filter_map(|address| flow.node_at(address)).collect();
        for node in flow.nodes() {
            let instruction = flow.instruction(node);
            let (next, target) = (Some(FileAddr(instruction.next_ip())), branch_target(instruction));
            let addresses = match instruction.flow_control() {
                FlowControl::UnconditionalBranch => [None, target],
                FlowControl::ConditionalBranch => [next, target],
                FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => [None, None],
                _ => [next, None],
            };
            for successor in addresses.map(|address| flow.node_at(address?)).into_iter().flatten() {
                flow.graph.add_edge(node, successor, ());
            }
        }
        // A jump through a table can go to whatever nothing else leads to.
        let orphans: Vec<Node> = flow.graph.externals(Incoming).filter(|node| !flow.roots.contains(node)).collect();
        for node in flow.nodes() {
            if flow.instruction(node).flow_control() == FlowControl::IndirectBranch {
                flow.graph.extend_with_edges(orphans.iter().map(|&orphan| (node, orphan)));
            }
        }
        flow
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> + use<> {
        self.graph.node_indices()
    }

    pub fn node_at(&self, address: FileAddr) -> Option<Node> {
        self.graph.raw_nodes().binary_search_by_key(&address.0, |node| node.weight.ip()).ok().map(Node::new)
    }

    pub fn instruction(&self, node: Node) -> &Instruction {
        &self.graph[node]
    }

    pub fn address(&self, node: Node) -> FileAddr {
        FileAddr(self.graph[node].ip())
    }

    pub fn successors(&self, node: Node) -> impl Iterator<Item = Node> {
        self.graph.neighbors(node)
    }

    pub fn predecessors(&self, node: Node) -> impl Iterator<Item = Node> {
        self.graph.neighbors_directed(node, Incoming)
    }

    pub fn roots(&self) -> Vec<Node> {
        self.roots.clone()
    }

    /// The dominators of what can be reached from the entry, if that could be decoded.
    pub fn dominators(&self) -> Option<Dominators<Node>> {
        Some(simple_fast(&self.graph, *self.roots.first()?))
    }

    pub fn has_cycle_without(&self, is_left_out: impl Fn(Node) -> bool) -> bool {
        petgraph::algo::is_cyclic_directed(&petgraph::visit::NodeFiltered::from_fn(&self.graph, |node| {
            !is_left_out(node)
        }))
    }

    /// The nodes that can be reached from `starts` without running one that `blocks`.
    pub fn reach(&self, starts: Vec<Node>, blocks: impl Fn(Node) -> bool) -> FixedBitSet {
        self.flood(starts, blocks, petgraph::Outgoing)
    }

    /// The nodes from which `ends` can be reached without passing one that `blocks`.
    pub fn reach_back(&self, ends: Vec<Node>, blocks: impl Fn(Node) -> bool) -> FixedBitSet {
        self.flood(ends, blocks, Incoming)
    }

    fn flood(
        &self,
        mut pending: Vec<Node>,
        blocks: impl Fn(Node) -> bool,
        direction: petgraph::Direction,
    ) -> FixedBitSet {
        let mut reached = FixedBitSet::with_capacity(self.graph.node_count());
        while let Some(node) = pending.pop() {
            if !reached.put(node.index()) && !blocks(node) {
                pending.extend(self.graph.neighbors_directed(node, direction));
            }
        }
        reached
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn flow_of(code: &[u8]) -> Flow {
        Flow::new(iced_x86::Decoder::new(64, code, 0).into_iter().collect(), [FileAddr(0)].into_iter())
    }

    #[test]
    fn a_branch_dominates_the_place_where_its_arms_meet() {
        // 0: je 5; 2: nop; 3: jmp 6; 5: nop; 6: nop; 7: ret
        let flow = flow_of(&[0x74, 3, 0x90, 0xeb, 1, 0x90, 0x90, 0xc3]);
        let join = flow.node_at(FileAddr(6)).unwrap();
        assert_eq!(flow.dominators().unwrap().immediate_dominator(join), Some(Node::new(0)));
        assert_eq!(flow.reach(vec![Node::new(1)], |node| node == join).ones().collect::<Vec<_>>(), [1, 2, 4]);
    }

    #[test]
    fn a_jump_table_leads_to_what_nothing_else_does() {
        // 0: jmp rax; 2: ret; 3: nop; 4: ret
        let flow = flow_of(&[0xff, 0xe0, 0xc3, 0x90, 0xc3]);
        let mut targets: Vec<u64> = flow.successors(Node::new(0)).map(|node| flow.address(node).0).collect();
        targets.sort();
        assert_eq!(targets, [2, 3]);
    }
}
