//! What dwcheck knows about x86-64 itself: registers, the calling convention and kinds of instruction. It knows nothing
//! of ELF files, DWARF or processes.

pub mod abi;
mod instruction;
mod registers;
pub mod vectors;

pub use instruction::*;
pub use registers::{Bank, MAX_REGISTER_SIZE, Reg, RegisterSet};
