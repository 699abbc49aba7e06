//! A thread's registers, in layouts that generated code can also use.

use std::sync::LazyLock;

use nix::sys::ptrace;

use super::sys::{self, NT_PRFPREG, NT_X86_XSTATE};
use super::{Error, Pid, unless_killed};
use crate::x86::{MAX_REGISTER_SIZE, Reg};

const OVERFLOW_BIT: u32 = 11;
pub const TRAP_FLAG: u64 = 1 << 8;
pub const DIRECTION_FLAG: u64 = 1 << 10;
pub const ALIGNMENT_CHECK_FLAG: u64 = 1 << 18;
const RESUME_FLAG: u64 = 1 << 16;

/// The index in [`Core::general`] of a slot that is always zero, for addresses without a base or an index.
pub const ZERO: usize = 17;

/// The integer state.
#[repr(C)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Core {
    /// By DWARF number. The length lets a masked index go unchecked.
    pub general: [u64; 32],
    /// The overflow flag in the low byte and the other status flags in the high one, as `seto al; lahf` leave them.
    pub status: u16,
    pub other_flags: u64,
    pub fs_base: u64,
    pub gs_base: u64,
}

/// The general registers of the kernel's structure, in DWARF's order.
fn general_of(raw: &mut libc::user_regs_struct) -> [&mut u64; 17] {
    let libc::user_regs_struct {
        rax,
        rdx,
        rcx,
        rbx,
        rsi,
        rdi,
        rbp,
        rsp,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        rip,
        ..
    } = raw;
    [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
}

impl Core {
    /// `None` if the thread has been killed.
    pub fn fetch(tid: Pid) -> Result<Option<Self>, Error> {
        let Some(mut raw) = unless_killed(ptrace::getregs(tid))? else { return Ok(None) };
        let mut core = Self { fs_base: raw.fs_base, gs_base: raw.gs_base, ..Self::default() };
        core.set_flags(raw.eflags & !RESUME_FLAG);
        core.general.iter_mut().zip(general_of(&mut raw)).for_each(|(own, value)| *own = *value);
        Ok(Some(core))
    }

    pub fn store(&self, tid: Pid) -> Result<(), Error> {
        let Some(mut raw) = unless_killed(ptrace::getregs(tid))? else { return Ok(()) };
        general_of(&mut raw).into_iter().zip(self.general).for_each(|(field, value)| *field = value);
        // The thread has moved on from any system call that it stopped after, so that must not be restarted.
        (raw.eflags, raw.orig_rax) = (self.flags(), u64::MAX);
        unless_killed(ptrace::setregs(tid, raw)).map(drop)
    }

    pub fn flags(&self) -> u64 {
        self.other_flags | u64::from(self.status >> 8) | u64::from(self.status & 1) << OVERFLOW_BIT
    }

    pub fn set_flags(&mut self, flags: u64) {
        self.status = (flags as u16) << 8 | (flags >> OVERFLOW_BIT) as u16 & 1;
        self.other_flags = flags & !(0xff | 1 << OVERFLOW_BIT);
    }
}

impl std::ops::Index<Reg> for Core {
    type Output = u64;

    #[inline]
    fn index(&self, reg: Reg) -> &u64 {
        &self.general[usize::from(reg.0) % 32]
    }
}

impl std::ops::IndexMut<Reg> for Core {
    #[inline]
    fn index_mut(&mut self, reg: Reg) -> &mut u64 {
        &mut self.general[usize::from(reg.0) % 32]
    }
}

/// The vector, mask and x87 state.
#[repr(C, align(64))]
#[derive(Clone, Debug)]
pub struct Extended {
    pub vectors: [[u8; MAX_REGISTER_SIZE]; 32],
    /// As `fxsave` writes it. Only the x87 parts count.
    pub x87: [u8; 512],
    pub masks: [[u8; 8]; 8],
    pub mxcsr: u32,
    /// As the kernel gave it, for the parts that are not ours to change.
    raw: Vec<u8>,
}

/// The control, status and tag words, then the eight registers, in an `fxsave` image.
pub const X87_PARTS: [std::ops::Range<usize>; 2] = [0..5, 32..160];
const MXCSR_AT: std::ops::Range<usize> = 24..28;
const COMPONENTS_IN_USE_AT: usize = 512;
/// More than any processor's XSAVE area, AMX included.
const MAX_XSAVE_SIZE: usize = 16 << 10;

/// Where each XSAVE component is; `None` for those that this processor lacks.
static OFFSETS: LazyLock<[Option<usize>; 8]> = LazyLock::new(|| {
    let (has_avx, has_avx512) = (is_x86_feature_detected!("avx"), is_x86_feature_detected!("avx512f"));
    std::array::from_fn(|component| match component {
        1 => Some(160),
        2 if !has_avx => None,
        2 | 5..=7 if component == 2 || has_avx512 => {
            Some(std::arch::x86_64::__cpuid_count(0xd, component as u32).ebx as usize)
        }
        _ => None,
    })
});

impl Extended {
    pub fn zeroed() -> Box<Self> {
        Box::new(Self {
            vectors: [[0; MAX_REGISTER_SIZE]; 32],
            x87: [0; 512],
            masks: [[0; 8]; 8],
            mxcsr: 0,
            raw: Vec::new(),
        })
    }

    /// `None` if the thread has been killed.
    pub fn fetch(tid: Pid) -> Option<Box<Self>> {
        let (mut state, mut raw) = (Self::zeroed(), vec![0; MAX_XSAVE_SIZE]);
        let size = [NT_X86_XSTATE, NT_PRFPREG]
            .into_iter()
            .find_map(|set| sys::register_set(tid, set, &mut raw, false).ok())?;
        raw.truncate(size);
        state.x87.copy_from_slice(&raw[..512]);
        state.mxcsr = crate::number::little_endian(&raw[MXCSR_AT]) as u32;
        state.for_each_part(|_, at, own| own.copy_from_slice(&raw[at..at + own.len()]));
        state.raw = raw;
        Some(state)
    }

    pub fn store(&mut self, tid: Pid) -> Result<(), Error> {
        let mut raw = std::mem::take(&mut self.raw);
        X87_PARTS.into_iter().for_each(|part| raw[part.clone()].copy_from_slice(&self.x87[part]));
        raw[MXCSR_AT].copy_from_slice(&self.mxcsr.to_le_bytes());
        // A component that is all zeros is left unused, as `vzeroupper` would leave it.
        let mut in_use = 0b11;
        self.for_each_part(|component, at, own| {
            raw[at..at + own.len()].copy_from_slice(own);
            in_use |= u8::from(own.iter().any(|byte| *byte != 0)) << component;
        });
        let set = raw.get_mut(COMPONENTS_IN_USE_AT).map_or(NT_PRFPREG, |bits| {
            *bits = *bits & 0b0001_1000 | in_use;
            NT_X86_XSTATE
        });
        let result = sys::register_set(tid, set, &mut raw, true);
        self.raw = raw;
        unless_killed(result).map(drop)
    }

    /// Calls `visit` with each part of a register: its XSAVE component, its offset in that area, and its bytes here.
    fn for_each_part(&mut self, mut visit: impl FnMut(usize, usize, &mut [u8])) {
        let mut part = |component: usize, index: usize, own: &mut [u8]| {
            OFFSETS[component].into_iter().for_each(|start| visit(component, start + index * own.len(), own));
        };
        for index in 0..16 {
            part(1, index, &mut self.vectors[index][..16]);
            part(2, index, &mut self.vectors[index][16..32]);
            part(6, index, &mut self.vectors[index][32..]);
            part(7, index, &mut self.vectors[16 + index]);
        }
        self.masks.iter_mut().enumerate().for_each(|(index, mask)| part(5, index, mask));
    }

    /// `st0` to `st7`, counted from the top of the stack.
    pub fn x87_register(&self, index: usize) -> &[u8] {
        &self.x87[X87_PARTS[1].start + 16 * index..][..10]
    }

    /// MMX registers are the x87's by their fixed positions.
    pub fn mmx_register(&self, index: usize) -> &[u8] {
        let top = usize::from(self.x87[3] >> 3 & 7);
        &self.x87_register((index + 8 - top) % 8)[..8]
    }
}
