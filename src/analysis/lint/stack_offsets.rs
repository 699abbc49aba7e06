//! Locations whose offset from the stack pointer stays the same while the stack pointer moves.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::{Code, Entry, Linter};
use crate::addr::{AddrRange, FileAddr};
use crate::arch::Reg;
use crate::finding::Rule;
use crate::program::disasm::branch_target;
use crate::program::lines::View;
use crate::program::ops::{Expression, OpKind};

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
fn is_in_epilogue(code: &Code<'_>, instruction: &Instruction) -> bool {
    let rest = code.instructions_in(AddrRange::new(instruction.ip(), u64::MAX));
    let end = rest.iter().find(|next| next.flow_control() != FlowControl::Next);
    let leaves = |end: &Instruction| match end.flow_control() {
        FlowControl::Return | FlowControl::IndirectBranch => true,
        FlowControl::UnconditionalBranch => {
            branch_target(end).is_some_and(|target| !code.function.contains(target) || target.0 == end.next_ip())
        }
        _ => false,
    };
    end.is_some_and(leaves)
}

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let (Some((code, _)), expression) = (entry.home, &entry.entry.expression) else { return };
    let base = &code.function.body().frame_base;
    let is_based = || !base.is_list && base.at(code.function.entry, View::LAST).is_some_and(names_stack_pointer);
    let names_frame = expression.ops.iter().any(|op| matches!(op.kind, OpKind::FrameOffset(_)));
    if !(names_stack_pointer(expression) || (names_frame && is_based())) {
        return;
    }
    for range in entry.ranges() {
        let is_in_body =
            |it: &&Instruction| !(code.function.entry.0..code.function.prologue_end().0).contains(&it.ip());
        let moves =
            code.instructions_in(range).iter().filter(|it| moves_stack_pointer(it) && it.next_ip() < range.end.0);
        let mut moved = None;
        for instruction in moves.filter(is_in_body) {
            if is_in_epilogue(code, instruction) {
                linter.stale_epilogues.insert(code.function.entry);
            } else {
                moved = moved.or(Some(instruction));
            }
        }
        if let Some(at) = moved.map(|it| FileAddr(it.ip())) {
            // It is the same for every variable in the frame.
            let what = || {
                format!(
                    "keeps its offset from rsp although `{}` at {at} moves that",
                    code.function.unit().program.disassemble(at)
                )
            };
            linter.report_for(code.function.die.id(), entry, Rule::StaleStackOffset, Some(at), what);
        }
    }
}
