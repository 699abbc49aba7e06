//! The state of one thread, as the evaluator sees it. Nothing here knows about processes or DWARF.

use std::collections::BTreeMap;

use crate::number::little_endian;
use crate::x86::{MAX_REGISTER_SIZE, Reg};

/// A register's bytes, lowest first, padded with zeros.
pub type RegisterBytes = [u8; MAX_REGISTER_SIZE];

/// A thread's registers and memory. What is not known reads as `None`, never as zero.
pub trait Machine {
    fn register(&self, reg: Reg) -> Option<RegisterBytes>;

    /// Fills all of `buffer`, or fails.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// The low 64 bits of a register.
    fn word(&self, reg: Reg) -> Option<u64> {
        self.register(reg).map(|bytes| little_endian(&bytes[..8]) as u64)
    }

    /// The little-endian value of at most 16 bytes of memory.
    fn load(&self, address: u64, size: usize) -> Option<u128> {
        load_by_reading(self, address, size)
    }
}

#[inline(never)]
pub fn load_by_reading(machine: &(impl Machine + ?Sized), address: u64, size: usize) -> Option<u128> {
    let mut bytes = [0; 16];
    machine.read(address, bytes.get_mut(..size)?).map(|()| u128::from_le_bytes(bytes))
}

pub fn register_bytes(low: &[u8]) -> RegisterBytes {
    let mut bytes = [0; MAX_REGISTER_SIZE];
    bytes[..low.len()].copy_from_slice(low);
    bytes
}

/// A machine that holds only what it was given.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    registers: Vec<(Reg, RegisterBytes)>,
    memory: BTreeMap<u64, u8>,
}

impl Snapshot {
    pub fn registers(&self) -> &[(Reg, RegisterBytes)] {
        &self.registers
    }

    pub fn set_register(&mut self, reg: Reg, bytes: RegisterBytes) {
        self.registers.retain(|(known, _)| *known != reg);
        self.registers.push((reg, bytes));
    }

    pub fn set_memory(&mut self, address: u64, bytes: &[u8]) {
        self.memory.extend(bytes.iter().enumerate().map(|(at, byte)| (address.wrapping_add(at as u64), *byte)));
    }

    /// Replaces the registers with those of `machine` that are in `wanted`.
    pub fn capture(&mut self, machine: &dyn Machine, wanted: &[Reg]) {
        self.registers.clear();
        self.registers.extend(wanted.iter().filter_map(|&reg| Some((reg, machine.register(reg)?))));
    }
}

impl Machine for Snapshot {
    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        self.registers.iter().find(|(known, _)| *known == reg).map(|(_, bytes)| *bytes)
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        for (at, byte) in buffer.iter_mut().enumerate() {
            *byte = *self.memory.get(&address.wrapping_add(at as u64))?;
        }
        Some(())
    }
}
