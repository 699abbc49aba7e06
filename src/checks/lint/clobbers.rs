//! Locations that still rely on a register after a call that need not preserve it.

use iced_x86::{FlowControl, Instruction, Mnemonic};

use super::{Entry, Linter, Listing};
use crate::addr::{AddrRange, FileAddr};
use crate::program::ops::{Op, OpKind};
use crate::report::{Level, Rule};
use crate::x86::{self, Reg, RegisterSet, branch_target};

pub const CLOBBERED_REGISTER: Rule = Rule {
    name: "clobbered-register",
    level: Level::Warning,
    summary: "A location relies on a register that a call may have changed",
    explanation: "\
        A location relies on a caller-saved register both before and after a call that may change it. A callee in \
        the same file is read to see what it writes, so interprocedural register allocation is allowed for. It is a \
        warning, since a callee may keep more than the ABI asks. A call is passed over if what follows it can also \
        be reached by a jump, as it may never return.",
};

/// After a call that never returns comes another block, where the same location may be right again.
fn may_not_return(listing: &Listing<'_>, call: &Instruction) -> bool {
    let after = listing.instructions_in(AddrRange::new(call.next_ip(), u64::MAX));
    let is_padding = |it: &&Instruction| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Xchg);
    let Some(next) = after.iter().find(|it| !is_padding(it)) else { return true };
    let is_reached_otherwise = |it: &Instruction| {
        it.flow_control() == FlowControl::IndirectBranch
            || (!it.is_call_near() && branch_target(it).is_some_and(|to| (call.next_ip()..=next.ip()).contains(&to.0)))
    };
    let frames = listing.function.unit().program.call_frames();
    next.flow_control() == FlowControl::Exception
        || listing.instructions().iter().any(is_reached_otherwise)
        || frames.landing_pads(FileAddr(call.ip())).into_iter().any(|pad| pad.0 == next.ip())
}

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let Some((listing, _)) = entry.home else { return };
    let (unit, ops) = (listing.function.unit(), &entry.entry.expression.ops[..]);
    let relied_on = RegisterSet::of(entry.entry.expression.registers().filter(|reg| !reg.is_callee_saved()));
    // A variable that is given the call's result is right again once it returns.
    let is_result = matches!(ops, [Op { kind: OpKind::Register(Reg::RAX | Reg::XMM0), .. }]);
    if relied_on == RegisterSet::NONE || is_result {
        return;
    }
    for range in entry.ranges() {
        for call in listing.instructions_in(range).iter().filter(|it| x86::is_call(it) && it.next_ip() < range.end.0) {
            // In an object file a call's target is not filled in, and only GCC allocates across functions by default.
            let is_unlinked =
                unit.program.elf.is_object_file() && branch_target(call) == Some(FileAddr(call.next_ip()));
            let written = match (is_unlinked, unit.producer.is_gcc()) {
                (true, true) => RegisterSet::NONE,
                (true, false) => RegisterSet::ALL,
                (false, _) => linter.writes.of_call(unit.program, call),
            };
            if let Some(reg) = written.and(relied_on).first()
                && !may_not_return(listing, call)
            {
                let at = FileAddr(call.ip());
                linter.report(entry, CLOBBERED_REGISTER, Some(at), || {
                    format!("still relies on {reg} after the call at {at}, which need not keep it")
                });
            }
        }
    }
}
