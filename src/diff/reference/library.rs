//! What code that is not watched may have done. Copies and allocations are known by name; for the rest, a second run
//! tells which results do not repeat.

use super::Recorder;
use super::activations::owner_of;
use super::shadow::{ROUNDED, Taint, UNSTABLE};
use crate::diff::identity::mix;
use crate::diff::objects::Target;
use crate::machine::Machine;
use crate::run::Step;
use crate::x86::Reg;

const ARGUMENTS: [Reg; 6] = [Reg::RDI, Reg::RSI, Reg::RDX, Reg::RCX, Reg(8), Reg(9)];
/// How far a library is taken to write from an address in a temporary, whose size nothing gives.
const TEMPORARY_SIZE: u64 = 256;
/// How much of what it may have written is compared between the two runs.
const COMPARED_WORDS: u64 = 4;
/// Results past this many are not compared, and count as unstable.
const MAX_RESULTS: usize = 1 << 24;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Behaviour {
    #[default]
    Unknown,
    /// Its results are the same in any build and under any scheduling.
    Exact,
    /// It writes to none of its arguments.
    Reads,
    Copies,
    Fills,
    /// As many bytes as the product of these arguments.
    Allocates(&'static [Reg]),
    Reallocates,
}

impl Behaviour {
    pub fn of(symbol: &str) -> Self {
        match symbol.trim_start_matches("__").trim_end_matches("_chk") {
            "memcpy" | "memmove" | "mempcpy" => Self::Copies,
            "memset" => Self::Fills,
            "malloc" | "_Znwm" | "_Znam" => Self::Allocates(&[Reg::RDI]),
            "calloc" => Self::Allocates(&[Reg::RDI, Reg::RSI]),
            "realloc" => Self::Reallocates,
            "strlen" | "strcmp" | "strncmp" | "memcmp" | "bcmp" | "strchr" | "memchr" | "puts" | "free" | "atoi" => {
                Self::Reads
            }
            "sqrt" | "sqrtf" | "fabs" | "floor" | "floorf" | "ceil" | "ceilf" | "fmod" | "ldexp" | "strtod" => {
                Self::Exact
            }
            "pthread_create" | "pthread_join" | "pthread_mutex_lock" | "pthread_mutex_unlock" => Self::Exact,
            _ => Self::Unknown,
        }
    }
}

/// A call that may turn out to go to a library.
pub struct LibraryCall {
    pub behaviour: Behaviour,
    pub registers: [u64; 16],
    pub origins: u8,
}

/// Digests of what libraries returned, in order.
#[derive(Default)]
pub struct Results {
    pub digests: Vec<u32>,
    /// In the second run, the next to compare.
    next: Option<usize>,
}

impl Results {
    pub fn replaying(digests: Vec<u32>) -> Self {
        Self { digests, next: Some(0) }
    }

    /// Gives the origins that a result has for differing from the first run's.
    fn note(&mut self, digest: u64) -> u8 {
        let Some(next) = &mut self.next else {
            self.digests.extend((self.digests.len() < MAX_RESULTS).then_some(digest as u32));
            return 0;
        };
        *next += 1;
        if self.digests.get(*next - 1) == Some(&(digest as u32)) { 0 } else { UNSTABLE }
    }
}

impl<'a> Recorder<'a> {
    /// The thread has come back from code that was not watched, or has been called from there.
    #[inline(never)]
    pub(super) fn arrive(&mut self, step: &Step<'_, 'a>, thread: usize) {
        let own = &mut self.threads[thread];
        let is_entry = step.site.code.address == step.site.code.function.entry;
        let call = own.stack.last_mut().filter(|_| !is_entry).and_then(|top| top.library_call.take());
        let calling = || own.stack.iter().nth_back(1)?.library_call.as_ref();
        let before = call.as_ref().or_else(calling).map_or([0; 16], |call| call.registers);
        own.registers.guess(step, &before, &self.globals);
        if !is_entry {
            own.registers.clear_vectors();
        }
        let Some(LibraryCall { behaviour, registers, origins }) = call else { return };
        let (argument, result) = (|reg: Reg| registers[usize::from(reg.0)], step.core()[Reg::RAX]);
        match behaviour {
            Behaviour::Allocates(factors) if result != 0 => {
                let size = factors.iter().fold(1, |size: u64, reg| size.saturating_mul(argument(*reg)));
                self.shadow.fill(result, size, Taint::CLEAN)
            }
            Behaviour::Reallocates if result != 0 && result != argument(Reg::RDI) => {
                self.shadow.copy(result, argument(Reg::RDI), argument(Reg::RSI), Taint::CLEAN)
            }
            Behaviour::Reads => self.threads[thread].registers.add(Reg::RAX, Taint::of(origins)),
            Behaviour::Unknown | Behaviour::Exact => {
                let is_loose = behaviour == Behaviour::Unknown;
                let origins = origins | if is_loose && step.has_other_threads() { UNSTABLE } else { 0 };
                // Compilers fold and combine mathematical functions, and need not round as the library does.
                self.threads[thread]
                    .registers
                    .taint_float_result(Taint::of(origins | if is_loose { ROUNDED } else { 0 }));
                for reg in [Reg::RAX, Reg::RDX] {
                    let value = self.unless_address(step.core()[reg]);
                    let varies = if step.has_other_threads() { 0 } else { self.results.note(mix(0, value)) };
                    self.threads[thread].registers.add(reg, Taint::of(origins & !ROUNDED | varies));
                }
                ARGUMENTS.into_iter().for_each(|reg| self.take_back(step, thread, argument(reg)));
            }
            _ => {}
        }
    }

    fn unless_address(&self, value: u64) -> u64 {
        if self.globals.looks_like_address(value) { 1 } else { value }
    }

    /// A library has had an address, and may have written there.
    fn take_back(&mut self, step: &Step<'_, 'a>, thread: usize, address: u64) {
        let own = &self.threads[thread];
        let Some(owner) = owner_of(&own.stack, address).filter(|_| address >= step.core()[Reg::RSP]) else { return };
        let (Some(layout), base) = (own.stack[owner].layout, own.stack[owner].base) else { return };
        let offset = address.wrapping_sub(base) as i64;
        let objects = self.layouts[layout]
            .objects
            .iter()
            .map(|object| object.offset..object.offset.wrapping_add(object.size as i64));
        let end = objects.filter(|bytes| bytes.contains(&offset)).map(|bytes| bytes.end).max();
        let size = end.map_or(TEMPORARY_SIZE.min(own.stack[owner].call.frame - address), |end| (end - offset) as u64);
        let compared = size.min(8 * COMPARED_WORDS);
        let words = (0..compared)
            .step_by(8)
            .filter_map(|at| step.machine().load(address + at, (compared - at).min(8) as usize));
        let digest = words.fold(0, |digest, word| mix(digest, self.unless_address(word as u64)));
        let varies = if step.has_other_threads() { 0 } else { self.results.note(digest) };
        self.shadow.mark_set(address, size);
        self.shadow.add_origins(address, if end.is_some() { size } else { compared }, varies);
        for slot in self.layouts[layout].slots_in(offset..end.unwrap_or(offset)) {
            let Some((bits, _)) = self.read_slot(step, layout, slot, base) else { continue };
            let slot = &self.layouts[layout].slots[slot];
            let target = || self.targets(thread, bits as u64).first().copied().map(Target::fingerprint);
            let value = if slot.leaf.is_pointer { target() } else { Some(slot.leaf.fingerprint(bits)) };
            let known = &mut self.record.leaves[slot.number];
            known.held.extend(value.filter(|_| self.keeps_values && !known.is_dropped));
            (known.is_open, known.is_modified) = (true, true);
        }
    }
}
