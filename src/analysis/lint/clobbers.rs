//! Locations that still rely on a register after a call that need not preserve it.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory};
use rustc_hash::FxHashMap;

use super::{Code, Entry, Linter};
use crate::addr::FileAddr;
use crate::arch::Reg;
use crate::engine::effects::{general_register, writes};
use crate::finding::Rule;
use crate::program::Program;
use crate::program::disasm::branch_target;
use crate::program::ops::{Op, OpKind};

/// One bit for each of the general and the first 16 vector registers, by DWARF's numbers.
type Registers = u64;
const ALL: Registers = u64::MAX;
const MAX_DEPTH: usize = 8;
/// These keep every register, or all that their callers use.
const PRESERVING: [&str; 5] = ["mcount", "_mcount", "__fentry__", "__rust_probestack", "__morestack"];

/// What each function may write, by its entry. With interprocedural allocation, a caller relies on all else.
#[derive(Default)]
pub struct Writes(FxHashMap<FileAddr, Option<Registers>>);

impl Writes {
    /// `None` if that cannot be told.
    fn of_call<'a>(&mut self, program: &'a Program<'a>, call: &Instruction, depth: usize) -> Option<Registers> {
        let symbol = program.callee_symbol(call);
        let Some(target) = branch_target(call) else {
            // A call through a descriptor of thread-local storage keeps all but `rax`.
            return Some(if call.memory_base() == iced_x86::Register::RAX && call.memory_displacement64() == 0 {
                1
            } else {
                ALL
            });
        };
        let Some(callee) =
            program.function_at(target).filter(|_| !symbol.is_some_and(|name| PRESERVING.contains(&name)))
        else {
            return symbol.filter(|name| !PRESERVING.contains(name) && program.elf.is_imported(name)).map(|_| ALL);
        };
        if let Some(known) = self.0.get(&callee.entry) {
            return *known;
        }
        // Whatever a recursion writes is counted where it is first met.
        self.0.insert(callee.entry, Some(0));
        let (mut factory, mut all) = (InstructionInfoFactory::new(), 0);
        for instruction in callee.instructions() {
            let leaves = instruction.is_call_near()
                || instruction.is_call_near_indirect()
                || branch_target(&instruction).is_some_and(|to| !callee.contains(to));
            if leaves && depth < MAX_DEPTH && all != ALL {
                all |= self.of_call(program, &instruction, depth + 1).unwrap_or(0);
            }
            for used in factory.info(&instruction).used_registers().iter().filter(|used| writes(used.access())) {
                let vector = || {
                    Some(Reg::XMM0.0 + used.register().number() as u16).filter(|_| used.register().is_vector_register())
                };
                all |=
                    general_register(used.register()).map(|reg| reg.0).or_else(vector).map_or(0, |number| 1 << number);
            }
        }
        self.0.insert(callee.entry, Some(all));
        Some(all)
    }
}

/// After a call that never returns comes another block, where the same location may be right again.
fn may_not_return(code: &Code<'_>, call: &Instruction) -> bool {
    let after = code.instructions_in(crate::addr::AddrRange::new(call.next_ip(), u64::MAX));
    let is_padding = |it: &&Instruction| matches!(it.mnemonic(), iced_x86::Mnemonic::Nop | iced_x86::Mnemonic::Xchg);
    let Some(next) = after.iter().find(|it| !is_padding(it)) else { return true };
    let is_reached_otherwise = |it: &Instruction| {
        it.flow_control() == FlowControl::IndirectBranch
            || (!it.is_call_near() && branch_target(it).is_some_and(|to| (call.next_ip()..=next.ip()).contains(&to.0)))
    };
    let frames = code.function.unit().program.call_frames();
    next.flow_control() == FlowControl::Exception
        || code.instructions().iter().any(is_reached_otherwise)
        || frames.landing_pads(FileAddr(call.ip())).into_iter().any(|pad| pad.0 == next.ip())
}

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let Some((code, _)) = entry.home else { return };
    let program = code.function.unit().program;
    let named = entry.entry.expression.ops.iter().filter_map(|op| match op.kind {
        OpKind::Register(reg) | OpKind::RegisterValue { reg, .. } | OpKind::TypedRegister(reg, _) => Some(reg),
        _ => None,
    });
    let relied_on = named
        .filter(|reg| !reg.is_callee_saved() && reg.0 <= 32 && *reg != Reg::RIP)
        .fold(0, |all: Registers, reg| all | 1 << reg.0);
    // A variable that is given the call's result is right again once it returns.
    let is_result =
        matches!(&entry.entry.expression.ops[..], [Op { kind: OpKind::Register(Reg::RAX | Reg::XMM0), .. }]);
    for range in entry.ranges().filter(|_| relied_on != 0 && !is_result) {
        let calls = code
            .instructions_in(range)
            .iter()
            .filter(|it| (it.is_call_near() || it.is_call_near_indirect()) && it.next_ip() < range.end.0);
        for call in calls {
            // In an object file a call's target is not filled in, and only GCC allocates across functions by default.
            let is_unlinked = program.elf.is_object_file() && branch_target(call) == Some(FileAddr(call.next_ip()));
            let written = match is_unlinked {
                true => Some(ALL).filter(|_| !code.function.unit().producer.is_gcc()),
                false => linter.writes.of_call(program, call, 0),
            };
            let lost = written.unwrap_or(0) & relied_on;
            if lost != 0 && !may_not_return(code, call) {
                let (reg, at) = (Reg(lost.trailing_zeros() as u16), FileAddr(call.ip()));
                linter.report(entry, Rule::ClobberedRegister, Some(at), || {
                    format!("still relies on {reg} after the call at {at}, which need not keep it")
                });
            }
        }
    }
}
