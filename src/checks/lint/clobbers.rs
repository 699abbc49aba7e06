//! Locations that still rely on a register after a call that need not preserve it.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashMap;

use super::{Entry, Linter, Listing};
use crate::addr::{AddrRange, FileAddr};
use crate::program::Program;
use crate::program::ops::{Op, OpKind};
use crate::report::{Level, Rule};
use crate::x86::{self, Reg, branch_target};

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

/// This has one bit for each of the general and the first 16 vector registers, by DWARF's numbers.
type Registers = u64;
const ALL: Registers = u64::MAX;
const MAX_DEPTH: usize = 8;
/// These keep every register, or all that their callers use.
const PRESERVING: [&str; 5] = ["mcount", "_mcount", "__fentry__", "__rust_probestack", "__morestack"];

fn set_of(registers: impl IntoIterator<Item = Reg>) -> Registers {
    registers.into_iter().filter(|reg| *reg <= Reg::vector(15)).fold(0, |set, reg| set | 1 << reg.0)
}

/// What each function may write, by its entry. With interprocedural allocation, a caller relies on all else.
#[derive(Default)]
pub struct Writes(FxHashMap<FileAddr, Registers>);

impl Writes {
    /// A call of which nothing can be told counts as writing nothing.
    fn of_call<'a>(&mut self, program: &'a Program<'a>, call: &Instruction, depth: usize) -> Registers {
        let Some(target) = branch_target(call) else {
            let is_through_tls_descriptor = call.memory_base() == Register::RAX && call.memory_displacement64() == 0;
            return if is_through_tls_descriptor { set_of([Reg::RAX]) } else { ALL };
        };
        let symbol = program.callee_symbol(call);
        if symbol.is_some_and(|name| PRESERVING.contains(&name)) {
            return 0;
        }
        let Some(callee) = program.function_at(target) else {
            return if symbol.is_some_and(|name| program.elf.is_imported(name)) { ALL } else { 0 };
        };
        if let Some(known) = self.0.get(&callee.entry) {
            return *known;
        }
        // Whatever a recursion writes is counted where it is first met.
        self.0.insert(callee.entry, 0);
        let mut written = 0;
        for instruction in callee.instructions() {
            let leaves =
                x86::is_call(&instruction) || branch_target(&instruction).is_some_and(|to| !callee.contains(to));
            if leaves && depth < MAX_DEPTH && written != ALL {
                written |= self.of_call(program, &instruction, depth + 1);
            }
            written |= set_of(x86::written_registers(&instruction));
        }
        self.0.insert(callee.entry, written);
        written
    }
}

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
    let named = ops.iter().filter_map(|op| match op.kind {
        OpKind::Register(reg) | OpKind::RegisterValue { reg, .. } | OpKind::TypedRegister(reg, _) => Some(reg),
        _ => None,
    });
    let relied_on = set_of(named.filter(|reg| !reg.is_callee_saved() && *reg != Reg::RIP));
    // A variable that is given the call's result is right again once it returns.
    let is_result = matches!(ops, [Op { kind: OpKind::Register(Reg::RAX | Reg::XMM0), .. }]);
    if relied_on == 0 || is_result {
        return;
    }
    for range in entry.ranges() {
        for call in listing.instructions_in(range).iter().filter(|it| x86::is_call(it) && it.next_ip() < range.end.0) {
            // In an object file a call's target is not filled in, and only GCC allocates across functions by default.
            let is_unlinked =
                unit.program.elf.is_object_file() && branch_target(call) == Some(FileAddr(call.next_ip()));
            let written = match (is_unlinked, unit.producer.is_gcc()) {
                (true, true) => 0,
                (true, false) => ALL,
                (false, _) => linter.writes.of_call(unit.program, call, 0),
            };
            let lost = written & relied_on;
            if lost != 0 && !may_not_return(listing, call) {
                let (reg, at) = (Reg(lost.trailing_zeros() as u16), FileAddr(call.ip()));
                linter.report(entry, CLOBBERED_REGISTER, Some(at), || {
                    format!("still relies on {reg} after the call at {at}, which need not keep it")
                });
            }
        }
    }
}
