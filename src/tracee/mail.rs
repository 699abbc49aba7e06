//! The wait statuses of a run's processes. The kernel hands them out in any order, so each waits here for its process.

use std::cell::RefCell;

use nix::errno::Errno;

use super::{Pid, kill_process, sys};

#[derive(Default)]
pub(super) struct Mail(RefCell<Vec<(Pid, i32)>>);

impl Mail {
    pub fn has(&self, is_wanted: impl Fn(Pid) -> bool) -> bool {
        self.0.borrow().iter().any(|(tid, _)| is_wanted(*tid))
    }

    /// The next status of a wanted thread. Gives `None` if there is none yet and `blocks` is false.
    pub fn next(&self, is_wanted: impl Fn(Pid) -> bool, blocks: bool) -> nix::Result<Option<(Pid, i32)>> {
        let mut kept = self.0.borrow_mut();
        if let Some(position) = kept.iter().position(|(tid, _)| is_wanted(*tid)) {
            return Ok(Some(kept.remove(position)));
        }
        while let Some((tid, status)) = sys::wait(None, blocks)? {
            if is_wanted(tid) {
                return Ok(Some((tid, status)));
            }
            kept.push((tid, status));
        }
        Ok(None)
    }

    /// Waits for one more status, of any thread.
    pub fn await_more(&self) -> nix::Result<()> {
        self.0.borrow_mut().extend(sys::wait(None, true)?);
        Ok(())
    }

    /// Takes in all the statuses that are ready.
    pub fn gather(&self) -> nix::Result<()> {
        match self.next(|_| false, false) {
            // Every process has ended, and its status is here already.
            Err(Errno::ECHILD) => Ok(()),
            result => result.map(drop),
        }
    }
}

/// A child whose parent was killed before it could report the birth has no other owner.
impl Drop for Mail {
    fn drop(&mut self) {
        for (tid, status) in self.0.take() {
            if libc::WIFSTOPPED(status) {
                kill_process(tid);
            }
        }
    }
}
