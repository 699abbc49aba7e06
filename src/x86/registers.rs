//! The x86-64 registers under their DWARF numbers (System V psABI, section 3.6.2).

use std::fmt;

/// A DWARF register number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(pub u16);

/// Some of the general registers and the first 16 vector registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterSet(u64);

impl RegisterSet {
    pub const NONE: Self = Self(0);
    /// The bit that is left out is `rip`'s.
    pub const ALL: Self = Self(0x1_fffe_ffff);

    /// Leaves out the registers that no set can have.
    pub fn of(registers: impl IntoIterator<Item = Reg>) -> Self {
        Self(registers.into_iter().fold(0, |set, reg| set | 1u64.unbounded_shl(reg.0.into()))).and(Self::ALL)
    }

    pub fn has(self, reg: Reg) -> bool {
        self.0.unbounded_shr(reg.0.into()) & 1 == 1
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn first(self) -> Option<Reg> {
        (self != Self::NONE).then(|| Reg(self.0.trailing_zeros() as u16))
    }
}

/// Where a register lives in the processor, with its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bank {
    /// The sixteen general registers and `rip`, in DWARF's order.
    General(usize),
    Vector(usize),
    X87(usize),
    Mmx(usize),
    Mask(usize),
    Flags,
    FsBase,
    GsBase,
    Mxcsr,
    /// Segment and control registers, in which no variable lives.
    Other,
}

const GENERAL: [&str; 17] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip",
];

/// The size of the widest register, `zmm`.
pub const MAX_REGISTER_SIZE: usize = 64;

impl Reg {
    pub const RAX: Self = Self(0);
    pub const RDX: Self = Self(1);
    pub const RCX: Self = Self(2);
    pub const RBX: Self = Self(3);
    pub const RSI: Self = Self(4);
    pub const RDI: Self = Self(5);
    pub const RBP: Self = Self(6);
    pub const RSP: Self = Self(7);
    pub const RIP: Self = Self(16);
    pub const XMM0: Self = Self(17);
    pub const FS_BASE: Self = Self(58);

    /// The vector register `xmm0` to `xmm31`.
    pub fn vector(index: u16) -> Self {
        Self(if index < 16 { 17 + index } else { 67 + (index - 16) })
    }

    /// The mask register `k0` to `k7`.
    pub fn mask(index: u16) -> Self {
        Self(118 + index)
    }

    /// Whether it is one of the sixteen general registers.
    pub fn is_general(self) -> bool {
        self.0 < 16
    }

    /// Gives `None` for a number that the ABI does not assign.
    pub fn bank(self) -> Option<Bank> {
        let number = usize::from(self.0);
        Some(match number {
            0..=16 => Bank::General(number),
            17..=32 => Bank::Vector(number - 17),
            33..=40 => Bank::X87(number - 33),
            41..=48 => Bank::Mmx(number - 41),
            49 => Bank::Flags,
            58 => Bank::FsBase,
            59 => Bank::GsBase,
            64 => Bank::Mxcsr,
            67..=82 => Bank::Vector(number - 67 + 16),
            118..=125 => Bank::Mask(number - 118),
            50..=55 | 62 | 63 | 65 | 66 | 130..=145 => Bank::Other,
            _ => return None,
        })
    }

    /// The most bytes that an object in this register can have.
    pub fn size(self) -> Option<usize> {
        self.bank().map(|bank| match bank {
            Bank::Vector(_) => MAX_REGISTER_SIZE,
            Bank::X87(_) => 16,
            _ => 8,
        })
    }

    pub fn is_callee_saved(self) -> bool {
        self == Self::RSP || super::abi::CALLEE_SAVED.contains(&self)
    }

    /// The register that a name such as `edi` is part of, and how many of its low bits that is.
    pub fn named_part(name: &str) -> Option<(Self, u8)> {
        let narrow = |full: &str, bits| Some((Self::named(full)?, bits));
        let numbered = |suffix, bits| {
            narrow(name.strip_suffix(suffix).filter(|full| full.ends_with(|c: char| c.is_ascii_digit()))?, bits)
        };
        let byte = || {
            name.strip_suffix('l')
                .and_then(|stem| narrow(&format!("r{stem}"), 8).or_else(|| narrow(&format!("r{stem}x"), 8)))
        };
        narrow(name, 64)
            .or_else(|| numbered('d', 32).or(numbered('w', 16)).or(numbered('b', 8)))
            .or_else(|| narrow(&format!("r{}", name.strip_prefix('e')?), 32))
            .or_else(|| narrow(&format!("r{name}"), 16))
            .or_else(byte)
    }

    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        (0..=125).map(Self).find(|reg| reg.to_string() == name)
    }
}

impl fmt::Display for Reg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bank() {
            Some(Bank::General(index)) => f.write_str(GENERAL[index]),
            Some(Bank::Vector(index)) => write!(f, "xmm{index}"),
            Some(Bank::X87(index)) => write!(f, "st{index}"),
            Some(Bank::Mmx(index)) => write!(f, "mm{index}"),
            Some(Bank::Mask(index)) => write!(f, "k{index}"),
            Some(Bank::Flags) => f.write_str("rflags"),
            Some(Bank::FsBase) => f.write_str("fs.base"),
            Some(Bank::GsBase) => f.write_str("gs.base"),
            Some(Bank::Mxcsr) => f.write_str("mxcsr"),
            Some(Bank::Other) | None => write!(f, "reg{}", self.0),
        }
    }
}
