//! Running jobs that each trace a program. Each needs a thread to itself, since it waits for any child of that thread.

use std::sync::mpsc::channel;
use std::sync::{Mutex, PoisonError};

use crate::error::Error;

/// Hands each result to `report` on the calling thread, as it is ready. If that fails, no more jobs are started.
pub fn run<T: Send, R: Send>(
    jobs: impl Iterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(T) -> R + Sync,
    report: impl FnMut(R) -> Result<(), Error>,
) -> Result<(), Error> {
    let (jobs, (sender, receiver)) = (Mutex::new(jobs), channel());
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).next();
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, threads) {
            let work = &work;
            scope.spawn(move || std::iter::from_fn(next).try_for_each(|job| sender.send(work(job)).ok()));
        }
        receiver.into_iter().try_for_each(report)
    })
}
