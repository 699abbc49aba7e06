//! The traced process's memory, and the breakpoints in it. Readers never see a breakpoint.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

pub const PAGE_SIZE: u64 = 4096;
const INT3: u8 = 0xcc;
const MAX_SPANS_PER_CALL: usize = 1024;

pub struct Memory {
    /// A live thread of the process; the first may have left.
    pub(super) tid: Pid,
    /// Unlike `process_vm_writev`, this can write to code.
    file: File,
    /// The byte that each breakpoint replaces.
    originals: BTreeMap<u64, u8>,
    /// Breakpoints that are out of memory until the program next runs freely.
    lifted: rustc_hash::FxHashSet<u64>,
    is_gone: Cell<bool>,
}

impl Memory {
    pub(super) fn open(tid: Pid) -> std::io::Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))?;
        Ok(Self { tid, file, originals: BTreeMap::new(), lifted: Default::default(), is_gone: Cell::new(false) })
    }

    pub fn tid(&self) -> Pid {
        self.tid
    }

    /// Whether a read has failed because the process was killed, which says nothing about the address.
    pub fn is_gone(&self) -> bool {
        self.is_gone.get()
    }

    /// Reads what the program itself may read.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
        let result = process_vm_readv(self.tid, &mut [IoSliceMut::new(buffer)], &[remote]);
        self.is_gone.set(self.is_gone.get() || result == Err(Errno::ESRCH));
        if result != Ok(remote.len) {
            return None;
        }
        for (at, original) in self.originals.range(address..address + remote.len as u64) {
            buffer[(at - address) as usize] = *original;
        }
        Some(())
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    /// A span that another thread has unmapped in the meantime is dropped, as its contents were.
    pub fn write(&self, spans: &[(u64, &[u8])]) {
        for batch in spans.chunks(MAX_SPANS_PER_CALL) {
            let local: Vec<_> = batch.iter().map(|(_, bytes)| IoSlice::new(bytes)).collect();
            let remote: Vec<_> =
                batch.iter().map(|(at, bytes)| RemoteIoVec { base: *at as usize, len: bytes.len() }).collect();
            if process_vm_writev(self.tid, &local, &remote) != Ok(remote.iter().map(|span| span.len).sum()) {
                for (at, bytes) in batch {
                    let _ = self.file.write_all_at(bytes, *at);
                }
            }
        }
    }

    /// Puts other bytes into code, breakpoints and all, and gives those that were there.
    pub(super) fn swap_code<const N: usize>(&self, address: u64, bytes: [u8; N]) -> Option<[u8; N]> {
        let mut before = [0; N];
        self.file.read_exact_at(&mut before, address).ok()?;
        self.file.write_all_at(&bytes, address).ok()?;
        Some(before)
    }

    pub fn has_breakpoint(&self, address: u64) -> bool {
        self.originals.contains_key(&address)
    }

    pub fn insert_breakpoints(&mut self, mut addresses: Vec<u64>) {
        addresses.sort_unstable();
        addresses.dedup();
        addresses.retain(|address| !self.has_breakpoint(*address));
        let originals = &mut self.originals;
        patch(&self.file, &addresses, |address, byte| _ = originals.insert(address, std::mem::replace(byte, INT3)));
    }

    pub fn remove_breakpoint(&mut self, address: u64) {
        self.lift(address);
        self.forget_breakpoints(address..address + 1);
    }

    /// Forgets the breakpoints in code that has been unmapped.
    pub fn forget_breakpoints(&mut self, range: Range<u64>) {
        for (address, _) in self.originals.extract_if(range, |_, _| true) {
            self.lifted.remove(&address);
        }
    }

    /// Lets the instruction at an address run.
    pub fn lift(&mut self, address: u64) {
        if let Some(original) = self.originals.get(&address)
            && self.lifted.insert(address)
        {
            let _ = self.file.write_all_at(&[*original], address);
        }
    }

    pub(super) fn restore_lifted(&mut self) {
        let mut lifted: Vec<u64> = self.lifted.drain().collect();
        lifted.sort_unstable();
        patch(&self.file, &lifted, |_, byte| *byte = INT3);
    }

    /// Takes the breakpoints out of a child's copy of this memory.
    pub(super) fn clean_copy(&self, child: Pid) -> std::io::Result<()> {
        let addresses: Vec<u64> = self.originals.keys().copied().collect();
        patch(&Self::open(child)?.file, &addresses, |address, byte| *byte = self.originals[&address]);
        Ok(())
    }
}

/// Changes the bytes at sorted addresses, a page at a time. Code that is no longer mapped needs no change.
fn patch(file: &File, addresses: &[u64], mut change: impl FnMut(u64, &mut u8)) {
    for page in addresses.chunk_by(|left, right| left / PAGE_SIZE == right / PAGE_SIZE) {
        let mut bytes = vec![0; (page[page.len() - 1] - page[0]) as usize + 1];
        if file.read_exact_at(&mut bytes, page[0]).is_ok() {
            for &address in page {
                change(address, &mut bytes[(address - page[0]) as usize]);
            }
            let _ = file.write_all_at(&bytes, page[0]);
        }
    }
}
