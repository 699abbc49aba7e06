//! How the loops of optimized code stand to those of the source. An unrolled loop leaves no trace in the debug info, so
//! a round of the machine is one of the source only while the code is there once.

use iced_x86::{FlowControl, Mnemonic, Register};
use rustc_hash::FxHashSet;

use crate::addr::FileAddr;
use crate::program::flow::Flow;
use crate::program::function::Scope;
use crate::program::loops::{Loop, Loops};
use crate::program::stops::Point;
use crate::source::declaration::{InnerLoop, Trend};
use crate::x86::vectors::is_packed;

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

/// The frame of a scope's routine at an instruction, if the instruction is in that scope.
fn frame_in<'a>(scope: Scope<'a>, address: FileAddr) -> Option<Point<'a>> {
    let routine = scope.routine_scope();
    let frame = scope.function.point_at(address).frames().find(|frame| frame.scope.routine_scope() == routine)?;
    frame.scope.outwards().any(|outer| outer == scope).then_some(frame)
}

fn line_of(point: Point<'_>) -> u32 {
    point.line.map_or(0, |at| at.line)
}

/// Whether some of a scope's code is there twice, or does several rounds at once.
pub fn is_copied(scope: Scope<'_>, flow: &Flow) -> bool {
    let mut seen = FxHashSet::default();
    for node in flow.nodes().filter(|node| scope.contains(flow.address(*node))) {
        let (instruction, point) = (flow.instruction(node), scope.function.point_at(flow.address(node)));
        let touches_data = !matches!(instruction.memory_base(), Register::None | Register::RSP);
        let is_telling = (touches_data || !PLUMBING.contains(&instruction.mnemonic()))
            && !matches!(instruction.flow_control(), FlowControl::UnconditionalBranch | FlowControl::Return);
        let shape = (point.scope.id(), line_of(point), point.column(), instruction.mnemonic(), instruction.op0_kind());
        if line_of(point) != 0 && (is_packed(instruction) || (is_telling && !seen.insert(shape))) {
            return true;
        }
    }
    false
}

/// How a variable of `scope` changes while a loop of the machine runs. Gives `None` unless the loop lies within one of
/// the source's `inner_loops`, or within one routine that is inlined into the scope.
pub fn trend_in<'a>(scope: Scope<'a>, loops: &Loops<'a>, found: &Loop, inner_loops: &[InnerLoop]) -> Option<Trend> {
    let placed: Vec<Point<'a>> = loops.points_of(found).filter(|point| line_of(*point) != 0).collect();
    let frames: Vec<Point<'a>> = placed.iter().map(|point| frame_in(scope, point.address)).collect::<Option<_>>()?;
    let callee_at = |point: &Point<'a>| {
        let inlined = point.scope.outwards().take_while(|inner| *inner != scope).filter(|inner| inner.is_routine());
        inlined.last().map(Scope::id)
    };
    let callee = callee_at(placed.first()?);
    if callee.is_some() && placed.iter().all(|point| callee_at(point) == callee) {
        return Some(Trend::Steady);
    }
    // An outer loop comes first, and what holds for it holds even if the machine has merged it with an inner one.
    let around = |inner: &&InnerLoop| frames.iter().all(|frame| inner.lines.contains(&line_of(*frame)));
    inner_loops.iter().find(around).map(|inner| inner.trend)
}
