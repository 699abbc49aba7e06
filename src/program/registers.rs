//! Which registers a call may overwrite, and which can hold a value of a function's own at each of its instructions.

use iced_x86::{FlowControl, Instruction, Register};
use rustc_hash::FxHashMap;

use super::Program;
use super::flow::{Flow, Node};
use super::function::Function;
use super::unit::Language;
use crate::addr::FileAddr;
use crate::x86::abi::{INTEGER_ARGUMENTS, argument_registers};
use crate::x86::{self, Reg, RegisterSet, branch_target};

const MAX_DEPTH: usize = 8;
/// These keep every register, or all that their callers use.
const PRESERVING: [&str; 5] = ["mcount", "_mcount", "__fentry__", "__rust_probestack", "__morestack"];

/// What each function may write, by its entry. With interprocedural allocation, a caller relies on all else.
#[derive(Default)]
pub struct Writes(FxHashMap<FileAddr, RegisterSet>);

impl Writes {
    /// A call of which nothing can be told counts as writing nothing.
    pub fn of_call<'a>(&mut self, program: &'a Program<'a>, call: &Instruction) -> RegisterSet {
        self.of_nested_call(program, call, 0)
    }

    fn of_nested_call<'a>(&mut self, program: &'a Program<'a>, call: &Instruction, depth: usize) -> RegisterSet {
        let Some(target) = branch_target(call) else {
            let is_through_tls_descriptor = call.memory_base() == Register::RAX && call.memory_displacement64() == 0;
            return if is_through_tls_descriptor { RegisterSet::of([Reg::RAX]) } else { RegisterSet::ALL };
        };
        let symbol = program.callee_symbol(call);
        if symbol.is_some_and(|name| PRESERVING.contains(&name)) {
            return RegisterSet::NONE;
        }
        let Some(callee) = program.function_at(target) else {
            let is_imported = symbol.is_some_and(|name| program.elf.is_imported(name));
            return if is_imported { RegisterSet::ALL } else { RegisterSet::NONE };
        };
        if let Some(known) = self.0.get(&callee.entry) {
            return *known;
        }
        // Whatever a recursion writes is counted where it is first met.
        self.0.insert(callee.entry, RegisterSet::NONE);
        let mut written = RegisterSet::NONE;
        for instruction in callee.instructions() {
            let leaves =
                x86::is_call(&instruction) || branch_target(&instruction).is_some_and(|to| !callee.contains(to));
            if leaves && depth < MAX_DEPTH && written != RegisterSet::ALL {
                written = written.or(self.of_nested_call(program, &instruction, depth + 1));
            }
            written = written.or(RegisterSet::of(x86::written_registers(&instruction)));
        }
        self.0.insert(callee.entry, written);
        written
    }
}

/// The registers in which a caller may have passed something. Only the types of plain C tell exactly which those are.
fn passed_registers<'a>(function: &'a Function<'a>) -> RegisterSet {
    const STATIC_CHAIN: Reg = Reg(10);
    if function.is_marked_uncallable() || function.static_link().is_some() {
        return RegisterSet::ALL;
    }
    let all = RegisterSet::of(argument_registers());
    if function.root().routine().language != Language::C || !function.keeps_its_signature() {
        return all.or(RegisterSet::of([STATIC_CHAIN]));
    }
    if function.is_variadic() {
        return all;
    }
    let parameters = function.root().variables().iter().filter(|variable| variable.is_parameter);
    let words: u64 = parameters.map(|parameter| parameter.ty().size.unwrap_or(16).div_ceil(8).min(2)).sum();
    let may_return_in_memory = function.return_type().is_some_and(|ty| ty.scalar.is_none());
    all.without(RegisterSet::of(INTEGER_ARGUMENTS.into_iter().skip(words as usize + usize::from(may_return_in_memory))))
}

fn result_registers<'a>(function: &'a Function<'a>) -> RegisterSet {
    let usual = RegisterSet::of([Reg::RAX, Reg::RDX, Reg::vector(0), Reg::vector(1)]);
    // LLVM has more for results that no C type needs.
    let more = RegisterSet::of([Reg::RCX, Reg::vector(2), Reg::vector(3)]);
    if function.root().routine().language == Language::Rust { usual.or(more) } else { usual }
}

/// For each instruction of a function, the registers that on some path to it hold a value which the function was passed,
/// has computed, or has got from a call.
pub struct OwnValues(Vec<Option<RegisterSet>>);

impl OwnValues {
    pub fn of<'a>(function: &'a Function<'a>, flow: &Flow, writes: &mut Writes) -> Self {
        let (program, results) = (function.unit().program, result_registers(function));
        let scratch =
            RegisterSet::ALL.without(RegisterSet::of(x86::abi::CALLEE_SAVED)).without(RegisterSet::of([Reg::RSP]));
        let overwritten = |call: &Instruction| writes.of_call(program, call).and(scratch);
        Self::solve(flow, passed_registers(function).or(RegisterSet::of([Reg::RSP])), results, overwritten)
    }

    fn solve(
        flow: &Flow,
        passed: RegisterSet,
        results: RegisterSet,
        mut overwritten_by: impl FnMut(&Instruction) -> RegisterSet,
    ) -> Self {
        let has_table = flow.nodes().any(|node| flow.instruction(node).flow_control() == FlowControl::IndirectBranch);
        let mut lost_and_gained = Vec::new();
        for instruction in flow.nodes().map(|node| flow.instruction(node)) {
            // After a call that never returns may come the target of a table, by an edge that the flow lacks.
            lost_and_gained.push(if x86::enters_kernel(instruction) || (x86::is_call(instruction) && has_table) {
                (RegisterSet::NONE, RegisterSet::ALL)
            } else if x86::is_call(instruction) {
                (overwritten_by(instruction), results)
            } else {
                (RegisterSet::NONE, RegisterSet::of(x86::written_registers(instruction)))
            });
        }
        let mut before = vec![None; lost_and_gained.len()];
        let at_root = |(index, root)| (root, if index == 0 { passed } else { RegisterSet::ALL });
        let mut pending: Vec<(Node, RegisterSet)> = flow.roots().into_iter().enumerate().map(at_root).collect();
        while let Some((node, arriving)) = pending.pop() {
            let merged = before[node.index()].unwrap_or(RegisterSet::NONE).or(arriving);
            if before[node.index()].replace(merged) != Some(merged) {
                let (lost, gained) = lost_and_gained[node.index()];
                pending.extend(flow.successors(node).map(|next| (next, merged.without(lost).or(gained))));
            }
        }
        Self(before)
    }

    /// Whether a register surely holds nothing but what the caller or a callee has left in it.
    pub fn is_leftover(&self, reg: Reg, before: Node) -> bool {
        RegisterSet::ALL.has(reg) && self.0[before.index()].is_some_and(|own| !own.has(reg))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::flow::tests::flow_of;

    fn leftovers(code: &[u8], address: u64) -> Vec<Reg> {
        let flow = flow_of(code);
        let [passed, results, scratch] =
            [&[Reg::RDI][..], &[Reg::RAX], &[Reg::RAX, Reg::RCX, Reg::RDI]].map(|set| RegisterSet::of(set.to_vec()));
        let own = OwnValues::solve(&flow, passed, results, |_| scratch);
        let node = flow.node_at(FileAddr(address)).unwrap();
        [Reg::RAX, Reg::RCX, Reg::RBX, Reg::RDI].into_iter().filter(|reg| own.is_leftover(*reg, node)).collect()
    }

    #[test]
    fn a_register_is_left_over_only_if_it_is_on_every_path() {
        // 0: je 4; 2: mov ebx, edi; 4: mov ecx, edi; 6: call 11; 11: ret
        let code = [0x74, 2, 0x89, 0xfb, 0x89, 0xf9, 0xe8, 0, 0, 0, 0, 0xc3];
        assert_eq!(leftovers(&code, 2), [Reg::RAX, Reg::RCX, Reg::RBX]);
        assert_eq!(leftovers(&code, 6), [Reg::RAX]);
        assert_eq!(leftovers(&code, 11), [Reg::RCX, Reg::RDI]);
    }

    #[test]
    fn what_follows_a_call_may_be_reached_through_a_table() {
        // 0: je 4; 2: jmp rax; 4: call 9; 9: ret
        assert_eq!(leftovers(&[0x74, 2, 0xff, 0xe0, 0xe8, 0, 0, 0, 0, 0xc3], 9), []);
    }
}
