//! The instructions at which two runs can be lined up: calls, and stores to volatile variables.

use iced_x86::{FlowControl, Instruction};

use super::identity::{Key, key_of, mix};
use crate::eval::frame::Code;
use crate::x86::branch_target;

/// How many frames around an effect are lined up at it, since any of the inner ones may be inlined.
pub const MAX_FRAMES: usize = 3;
/// How many times one effect is compared in one routine. Later ones are only counted.
pub const MAX_COMPARED: usize = 4096;

/// Compilers turn these into each other, so they count as one.
const OUTPUT: [&str; 12] = [
    "printf",
    "puts",
    "putchar",
    "fprintf",
    "fputs",
    "fputc",
    "putc",
    "fwrite",
    "write",
    "__printf_chk",
    "__fprintf_chk",
    "fflush",
];

/// The instruction as it is in the running process.
pub fn live_instruction(code: &Code<'_>) -> Instruction {
    let mut instruction = code.module.program.instruction_at(code.address);
    if instruction.is_ip_rel_memory_operand() {
        instruction.set_memory_displacement64(instruction.memory_displacement64().wrapping_add(code.module.bias.0));
    }
    instruction
}

/// The name of what an instruction calls, by a call or by a jump out of its function.
pub fn callee_symbol<'a>(code: &Code<'a>) -> Option<&'a str> {
    let instruction = code.module.program.instruction_at(code.address);
    let leaves = !branch_target(&instruction).is_some_and(|target| code.function.contains(target));
    (instruction.flow_control() != FlowControl::Next && leaves)
        .then(|| code.module.program.callee_symbol(&instruction))?
}

pub fn output_effect(symbol: &str) -> Option<Key> {
    OUTPUT.contains(&symbol).then(|| key_of("output"))
}

pub fn store_effect(variable: &str) -> Key {
    key_of(("store", variable))
}

/// The series that an effect belongs to in each frame around it, given their routines from the innermost on.
pub fn series_keys(effect: Key, routines: impl Iterator<Item = Key>) -> impl Iterator<Item = Key> {
    routines.take(MAX_FRAMES).scan(effect, |key, routine| {
        *key = mix(*key, routine);
        Some(*key)
    })
}
