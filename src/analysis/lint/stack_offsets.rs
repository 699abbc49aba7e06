//! Locations whose offset from the stack pointer stays the same while the stack pointer moves.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::{Entry, Linter};
use crate::addr::FileAddr;
use crate::arch::Reg;
use crate::finding::Rule;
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
        let moved = code
            .instructions_in(range)
            .iter()
            .filter(|it| moves_stack_pointer(it) && it.next_ip() < range.end.0)
            .find(is_in_body);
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
