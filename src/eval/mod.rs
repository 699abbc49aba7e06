//! The one evaluator: from a location description and a [`Machine`](crate::machine::Machine) to a value. It does not
//! know whether the machine is live, and it never judges a value.

mod entry;
pub mod format;
pub mod frame;
pub mod interpreter;
pub mod memo;
pub mod modules;
pub mod narrate;
pub mod object;
pub mod readable;
mod returned;
pub mod shortcut;
pub mod stack;
pub mod storage;
pub mod thread_locals;
pub mod trial;
mod unwind;

use crate::number::ArithmeticError;
use crate::program::ops::Fault;
use crate::x86::Reg;

/// Why the debug info gives no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absence {
    #[error("the debug info gives it no location")]
    NoLocation,
    #[error("no entry of its location list covers this address")]
    Gap,
    #[error("the linker discarded it")]
    Discarded,
    #[error("its location is empty")]
    Empty,
    #[error("no piece of its location covers it")]
    Hole,
    #[error("the debug info gives the array no length")]
    NoBound,
    #[error("it is not in scope at this address")]
    OutOfScope,
    #[error("it needs a value from the function's entry that nothing describes")]
    NoEntryValue,
    #[error("it is a pointer to a value that has no address")]
    ImplicitPointer,
    #[error("{0} is not known")]
    Register(Reg),
}

/// Why there is no value. Only the first three say anything about the debug info.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Unavailable(#[from] Absence),
    #[error(transparent)]
    Malformed(#[from] Fault),
    /// The location itself leads there.
    #[error("memory at {0:#x} cannot be read")]
    Unreadable(u64),
    /// One of the program's own pointers leads there.
    #[error("memory at {0:#x} cannot be read")]
    BadPointer(u64),
    /// The source language gives the operation no result.
    #[error("{0}")]
    Undefined(&'static str),
    #[error("dwcheck cannot evaluate {0}")]
    Unsupported(&'static str),
    /// The expression stands alone, and needs something that a program would have.
    #[error("{0} is not given")]
    NotGiven(Detail),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Detail {
    #[error("the frame base")]
    FrameBase,
    #[error("a type that the expression names")]
    Type,
}

impl From<ArithmeticError> for Failure {
    fn from(error: ArithmeticError) -> Self {
        Self::Malformed(error.into())
    }
}

bitflags::bitflags! {
    /// What a result rests on, beyond the plain rules of the standard.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Marks: u16 {
        /// Operands of different types met, and one took the other's type.
        const MIXED_TYPES = 1;
        /// `DW_OP_deref_size` read more than an address holds.
        const WIDE_DEREF = 1 << 1;
        /// The pieces describe more bits than the variable has.
        const EXCESS_PIECES = 1 << 2;
        /// No call site describes an entry value, so the register was taken as it really was.
        const RECOVERED = 1 << 3;
        /// An entry value came from the caller's call site.
        const FROM_CALL_SITE = 1 << 4;
        /// The standard is silent, and the result rests on a choice of ours.
        const CONVENTION = 1 << 5;
        /// `DW_OP_GNU_uninit` says that the variable has no value yet.
        const UNINITIALIZED = 1 << 6;
    }
}

/// Each mark's name in JSON, and its meaning for people, in the order of the bits.
const MARKS: [(&str, &str); 7] = [
    ("mixed-types", "operands of different types meet; the untyped or second one was converted"),
    ("wide-deref", "DW_OP_deref_size reads more than 8 bytes"),
    ("excess-pieces", "the pieces are larger than the variable"),
    ("recovered", "no call site describes the entry value, so the register was taken as it was on entry"),
    ("from-call-site", "the entry value comes from the caller's call site"),
    ("convention", "the standard leaves this case open, and the result rests on a convention"),
    ("uninitialized", "the variable is marked as not yet initialized"),
];

impl Marks {
    pub fn ids(self) -> impl Iterator<Item = &'static str> {
        self.iter().map(|mark| MARKS[mark.bits().trailing_zeros() as usize].0)
    }

    pub fn descriptions(self) -> impl Iterator<Item = &'static str> {
        self.iter().map(|mark| MARKS[mark.bits().trailing_zeros() as usize].1)
    }
}
