//! The traced process's memory, and the breakpoints in it. Readers never see a breakpoint.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

pub const PAGE_SIZE: u64 = 4096;
const INT3: u8 = 0xcc;
const MAX_SPANS_PER_CALL: usize = 1024;

/// A function may keep data this far below the stack pointer.
const RED_ZONE: u64 = 128;

#[derive(Clone)]
enum Change {
    Insert(Vec<u64>),
    Remove(u64),
}

pub struct Memory {
    /// A live thread of the process; the first may have left.
    pub(super) tid: Pid,
    /// Unlike `process_vm_writev`, this can write to code. It is open only in a watched process.
    file: Option<File>,
    /// The byte that each breakpoint replaces.
    originals: BTreeMap<u64, u8>,
    /// Breakpoints that are out of memory until the program next runs freely.
    lifted: rustc_hash::FxHashSet<u64>,
    /// The bytes under the breakpoints that have been removed.
    removed: BTreeMap<u64, u8>,
    /// A process and its forked copies have the same breakpoints. Each catches up with these changes at its turn.
    shared_changes: Rc<RefCell<Vec<Change>>>,
    changes_made: usize,
    is_gone: Cell<bool>,
}

impl Memory {
    pub(super) fn open(tid: Pid) -> std::io::Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))?;
        Ok(Self { file: Some(file), ..Self::unopened(tid) })
    }

    pub(super) fn unopened(tid: Pid) -> Self {
        Self {
            tid,
            file: None,
            originals: BTreeMap::new(),
            lifted: Default::default(),
            removed: BTreeMap::new(),
            shared_changes: Rc::default(),
            changes_made: 0,
            is_gone: Cell::new(false),
        }
    }

    /// The memory of a child that has just been forked. If the parent has other threads, one of those may have been
    /// stepped since the copy was made.
    pub(super) fn of_copy(&self, child: Pid, may_be_stale: bool) -> std::io::Result<Self> {
        let copy = Self {
            originals: self.originals.clone(),
            lifted: self.lifted.clone(),
            removed: self.removed.clone(),
            shared_changes: self.shared_changes.clone(),
            changes_made: self.changes_made,
            ..Self::open(child)?
        };
        if may_be_stale {
            for bytes in [&copy.removed, &copy.originals] {
                patch(copy.file.as_ref(), &Vec::from_iter(bytes.keys().copied()), |address, byte| {
                    let is_set = copy.has_breakpoint(address) && !copy.lifted.contains(&address);
                    *byte = if is_set { INT3 } else { bytes[&address] };
                });
            }
        }
        Ok(copy)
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

    pub(super) fn path_at(&self, mut address: u64) -> Vec<u8> {
        let mut path = Vec::new();
        while path.len() < libc::PATH_MAX as usize && !path.contains(&0) {
            let mut part = vec![0; (PAGE_SIZE - address % PAGE_SIZE).min(256) as usize];
            self.read(address, &mut part);
            address = address.wrapping_add(part.len() as u64);
            path.extend(part);
        }
        path.into_iter().take_while(|byte| *byte != 0).collect()
    }

    /// Puts a string for one system call into the unused part of a stack, and gives its address.
    pub(super) fn lend_text(&self, stack_pointer: u64, text: &[u8]) -> u64 {
        let address = stack_pointer.wrapping_sub(RED_ZONE + text.len() as u64 + 1);
        self.write(&[(address, &[text, b"\0"].concat())]);
        address
    }

    fn write_code(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.file.as_ref()?.write_all_at(bytes, address).ok()
    }

    /// A span that another thread has unmapped in the meantime is dropped, as its contents were.
    pub fn write(&self, spans: &[(u64, &[u8])]) {
        for batch in spans.chunks(MAX_SPANS_PER_CALL) {
            let local: Vec<_> = batch.iter().map(|(_, bytes)| IoSlice::new(bytes)).collect();
            let remote: Vec<_> =
                batch.iter().map(|(at, bytes)| RemoteIoVec { base: *at as usize, len: bytes.len() }).collect();
            if process_vm_writev(self.tid, &local, &remote) != Ok(remote.iter().map(|span| span.len).sum()) {
                for (at, bytes) in batch {
                    self.write_code(*at, bytes);
                }
            }
        }
    }

    /// Puts other bytes into code, breakpoints and all, and gives those that were there.
    pub(super) fn swap_code<const N: usize>(&self, address: u64, bytes: [u8; N]) -> Option<[u8; N]> {
        let mut before = [0; N];
        self.file.as_ref()?.read_exact_at(&mut before, address).ok()?;
        self.write_code(address, &bytes)?;
        Some(before)
    }

    pub fn has_breakpoint(&self, address: u64) -> bool {
        self.originals.contains_key(&address)
    }

    pub fn insert_breakpoints(&mut self, addresses: Vec<u64>) {
        self.change(Change::Insert(addresses));
    }

    pub fn remove_breakpoint(&mut self, address: u64) {
        self.change(Change::Remove(address));
    }

    fn change(&mut self, change: Change) {
        if Rc::strong_count(&self.shared_changes) > 1 {
            self.shared_changes.borrow_mut().push(change.clone());
            self.changes_made += 1;
        }
        self.apply(change);
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Insert(mut addresses) => {
                addresses.sort_unstable();
                addresses.dedup();
                addresses.retain(|address| !self.has_breakpoint(*address));
                patch(self.file.as_ref(), &addresses, |address, byte| {
                    self.originals.insert(address, std::mem::replace(byte, INT3));
                });
            }
            Change::Remove(address) => {
                self.lift(address);
                self.lifted.remove(&address);
                self.removed.extend(self.originals.remove_entry(&address));
            }
        }
    }

    /// Makes the changes that the process's copies have made since its last turn.
    pub(super) fn catch_up(&mut self) {
        let changes = self.shared_changes.borrow()[self.changes_made..].to_vec();
        self.changes_made += changes.len();
        for change in changes {
            self.apply(change);
        }
    }

    /// From now on the process has breakpoints of its own, since its code is to differ from that of its copies.
    pub fn part_from_copies(&mut self) {
        (self.shared_changes, self.changes_made) = (Rc::default(), 0);
    }

    /// Forgets the breakpoints in code that has been unmapped.
    pub fn forget_breakpoints(&mut self, range: Range<u64>) {
        self.removed.retain(|address, _| !range.contains(address));
        for (address, _) in self.originals.extract_if(range, |_, _| true) {
            self.lifted.remove(&address);
        }
    }

    /// Lets the instruction at an address run.
    pub fn lift(&mut self, address: u64) {
        if let Some(original) = self.originals.get(&address)
            && self.lifted.insert(address)
        {
            self.write_code(address, &[*original]);
        }
    }

    pub(super) fn restore_lifted(&mut self) {
        let mut lifted: Vec<u64> = self.lifted.drain().collect();
        lifted.sort_unstable();
        patch(self.file.as_ref(), &lifted, |_, byte| *byte = INT3);
    }

    pub(super) fn remove_all_breakpoints(&mut self) {
        let originals = std::mem::take(&mut self.originals);
        let addresses = Vec::from_iter(originals.keys().copied());
        patch(self.file.as_ref(), &addresses, |address, byte| *byte = originals[&address]);
    }
}

/// Changes the bytes at sorted addresses, a page at a time. Code that is no longer mapped needs no change.
fn patch(file: Option<&File>, addresses: &[u64], mut change: impl FnMut(u64, &mut u8)) {
    let Some(file) = file else { return };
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
