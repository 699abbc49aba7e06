//! The System V calling convention (psABI, section 3.2).

use super::Reg;

/// The general registers that a callee must restore, apart from the stack pointer.
pub const CALLEE_SAVED: [Reg; 6] = [Reg::RBX, Reg::RBP, Reg(12), Reg(13), Reg(14), Reg(15)];

/// The registers of the first integer and pointer arguments, in order.
pub const INTEGER_ARGUMENTS: [Reg; 6] = [Reg::RDI, Reg::RSI, Reg::RDX, Reg::RCX, Reg(8), Reg(9)];

/// Every register in which an argument can be passed.
pub fn argument_registers() -> impl Iterator<Item = Reg> {
    INTEGER_ARGUMENTS.into_iter().chain((0..8).map(Reg::vector))
}
