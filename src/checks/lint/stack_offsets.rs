//! Locations whose offset from the stack pointer stays the same while the stack pointer moves.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::{Entry, Linter, Listing};
use crate::addr::{AddrRange, FileAddr};
use crate::program::lines::View;
use crate::program::ops::{Expression, OpKind};
use crate::report::{Finding, Key, Level, Place, Rule};
use crate::x86::Reg;
use crate::x86::branch_target;

pub const STALE_STACK_OFFSET: Rule = Rule {
    name: "stale-stack-offset",
    level: Level::Warning,
    summary: "A location keeps its offset while the stack pointer moves",
    explanation: "\
        A location keeps its offset from `rsp` across a push, a pop or an adjustment, and so points at something \
        else after it. clang does this around arguments on the stack, which is one finding for each function. It also \
        does it in every epilogue, which is one note for the whole program.",
};

/// LLVM leaves every epilogue so, and a warning for each would bury the others.
pub fn note_on_epilogues(functions: usize) -> Finding {
    let message =
        format!("locations keep their offsets from rsp while the epilogue moves that, in {functions} of the functions");
    Finding {
        level: Level::Note,
        count: functions as u64,
        ..Finding::new(STALE_STACK_OFFSET, message, Place::default())
    }
}

fn names_stack_pointer(expression: &Expression<'_>) -> bool {
    expression
        .ops
        .iter()
        .any(|op| matches!(op.kind, OpKind::Register(Reg::RSP) | OpKind::RegisterValue { reg: Reg::RSP, .. }))
}

fn moves_stack_pointer(instruction: &Instruction) -> bool {
    let adjusts =
        matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Sub) && instruction.op0_register() == Register::RSP;
    adjusts || (instruction.flow_control() == FlowControl::Next && instruction.stack_pointer_increment() != 0)
}

/// Whether only the rest of an epilogue lies between an instruction and the function's return or tail call.
fn is_in_epilogue(listing: &Listing<'_>, instruction: &Instruction) -> bool {
    let rest = listing.instructions_in(AddrRange::new(instruction.ip(), u64::MAX));
    let end = rest.iter().find(|next| next.flow_control() != FlowControl::Next);
    let leaves = |end: &Instruction| match end.flow_control() {
        FlowControl::Return | FlowControl::IndirectBranch => true,
        FlowControl::UnconditionalBranch => {
            branch_target(end).is_some_and(|target| !listing.function.contains(target) || target.0 == end.next_ip())
        }
        _ => false,
    };
    instruction.mnemonic() != Mnemonic::Push && end.is_some_and(leaves)
}

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let (Some((listing, _)), expression) = (entry.home, &entry.entry.expression) else { return };
    let base = &listing.function.body().frame_base;
    let is_based = || !base.is_list && base.at(listing.function.entry, View::LAST).is_some_and(names_stack_pointer);
    let names_frame = expression.ops.iter().any(|op| matches!(op.kind, OpKind::FrameOffset(_)));
    if !(names_stack_pointer(expression) || (names_frame && is_based())) {
        return;
    }
    for range in entry.ranges() {
        let is_in_body =
            |it: &&Instruction| !(listing.function.entry.0..listing.function.prologue_end().0).contains(&it.ip());
        let moves =
            listing.instructions_in(range).iter().filter(|it| moves_stack_pointer(it) && it.next_ip() < range.end.0);
        let mut moved = None;
        for instruction in moves.filter(is_in_body) {
            if is_in_epilogue(listing, instruction) {
                linter.stale_epilogues.insert(listing.function.entry);
            } else {
                moved = moved.or(Some(instruction));
            }
        }
        if let Some(at) = moved.map(|it| FileAddr(it.ip())) {
            // It is the same for every variable in the frame.
            linter.collector.meet(STALE_STACK_OFFSET, Key::Declaration(listing.function.id()), || {
                let instruction = listing.function.unit().program.disassemble(at);
                let what = format!("keeps its offset from rsp although `{instruction}` at {at} moves that");
                entry.finding(STALE_STACK_OFFSET, Some(at), what)
            });
        }
    }
}
