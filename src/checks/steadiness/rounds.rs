//! How the loops of optimized code stand to those of the source. An unrolled loop leaves no trace in the debug info, so
//! a round of the machine is one of the source only while the code is there once.

use std::rc::Rc;

use iced_x86::{FlowControl, Mnemonic, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::addr::FileAddr;
use crate::program::die::DieId;
use crate::program::flow::Flow;
use crate::program::function::{Function, Scope};
use crate::program::loops::Loops;
use crate::program::stops::Point;
use crate::source::declaration::{InnerLoop, Trend};
use crate::x86::{self, vectors::is_packed};

/// One expression often takes several of these, so a second is no sign of a copy.
const PLUMBING: [Mnemonic; 8] = [
    Mnemonic::Mov,
    Mnemonic::Movzx,
    Mnemonic::Movsxd,
    Mnemonic::Lea,
    Mnemonic::Xor,
    Mnemonic::Push,
    Mnemonic::Pop,
    Mnemonic::Nop,
];

/// What is worked out once for a function's machine code.
pub struct Rounds<'a> {
    /// There is one for each instruction.
    pub points: Vec<Point<'a>>,
    /// Outer loops come first. This is `None` if some cycle is no natural loop.
    pub loops: Option<Vec<MachineLoop<'a>>>,
    /// The scopes of which some code is there twice, or does several rounds at once.
    copied: FxHashSet<(DieId, usize)>,
    /// The symbols that are called on each line.
    calls: FxHashMap<u32, Vec<&'a str>>,
}

pub struct MachineLoop<'a> {
    pub header: FileAddr,
    pub entrances: Vec<FileAddr>,
    pub body: Rc<FxHashSet<FileAddr>>,
    /// The instructions that have a line.
    placed: Vec<Point<'a>>,
}

fn line_of(point: &Point<'_>) -> u32 {
    point.line.map_or(0, |at| at.line)
}

impl<'a> Rounds<'a> {
    pub fn of(function: &'a Function<'a>, flow: &Flow) -> Self {
        let points: Vec<Point<'a>> = flow.nodes().map(|node| function.point_at(flow.address(node))).collect();
        let mut rounds = Self { points, loops: None, copied: FxHashSet::default(), calls: FxHashMap::default() };
        if function.is_optimized() {
            rounds.find_copies_and_calls(function, flow);
            rounds.find_loops(function);
        }
        rounds
    }

    fn find_copies_and_calls(&mut self, function: &'a Function<'a>, flow: &Flow) {
        let mut seen = FxHashSet::default();
        for (node, point) in flow.nodes().zip(&self.points).filter(|(_, point)| line_of(point) != 0) {
            let instruction = flow.instruction(node);
            let touches_data = !matches!(instruction.memory_base(), Register::None | Register::RSP);
            let is_telling = (touches_data || !PLUMBING.contains(&instruction.mnemonic()))
                && !matches!(instruction.flow_control(), FlowControl::UnconditionalBranch | FlowControl::Return);
            // The two copies of a rotated loop's test branch on opposite conditions.
            let is_condition = instruction.flow_control() == FlowControl::ConditionalBranch;
            let operation = if is_condition { Mnemonic::Je } else { instruction.mnemonic() };
            let shape = (point.scope.id(), line_of(point), point.column(), operation, instruction.op0_kind());
            if is_packed(instruction) || (is_telling && !seen.insert(shape)) {
                self.copied.extend(point.scope.outwards().map(Scope::id));
            }
            if x86::is_call(instruction) {
                self.calls
                    .entry(line_of(point))
                    .or_default()
                    .extend(function.unit().program.callee_symbol(instruction));
            }
        }
    }

    fn find_loops(&mut self, function: &'a Function<'a>) {
        let loops = Loops::of(function);
        if !loops.are_all_natural() {
            return;
        }
        let mut all = Vec::new();
        for found in loops.all.iter().rev() {
            let points = || found.instructions().map(|index| self.points[index]);
            all.push(MachineLoop {
                header: found.header,
                entrances: found.entrances.clone(),
                body: Rc::new(points().map(|point| point.address).collect()),
                placed: points().filter(|point| line_of(point) != 0).collect(),
            });
        }
        self.loops = Some(all);
    }

    pub fn is_copied(&self, scope: Scope<'a>) -> bool {
        self.copied.contains(&scope.id())
    }

    /// How many calls of a symbol the machine makes on a line.
    pub fn calls_of(&self, symbol: &str, line: u32) -> usize {
        self.calls.get(&line).map_or(0, |symbols| symbols.iter().filter(|own| **own == symbol).count())
    }
}

impl<'a> MachineLoop<'a> {
    /// How a variable of `scope` changes while the loop runs. Gives `None` unless the loop lies within one of the
    /// source's `inner_loops`, or within one routine that is inlined into the scope.
    pub fn trend_of(&self, scope: Scope<'a>, inner_loops: &[InnerLoop]) -> Option<Trend> {
        if !self.placed.iter().all(|point| point.scope.outwards().any(|outer| outer == scope)) {
            return None;
        }
        let callee_at = |point: &Point<'a>| {
            point.scope.outwards().take_while(|inner| *inner != scope).filter(|inner| inner.is_routine()).last()
        };
        let callee = callee_at(self.placed.first()?);
        if callee.is_some() && self.placed.iter().all(|point| callee_at(point) == callee) {
            return Some(Trend::Steady);
        }
        let own_line = |point: &Point<'a>| match callee_at(point) {
            Some(callee) => callee.routine().called_at.map_or(0, |at| at.line),
            None => line_of(point),
        };
        // An outer loop comes first, and what holds for it holds even if the machine has merged it with an inner one.
        let around = |inner: &&InnerLoop| self.placed.iter().all(|point| inner.lines.contains(&own_line(point)));
        inner_loops.iter().find(around).map(|inner| inner.trend)
    }
}
