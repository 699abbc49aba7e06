//! Sharing work among machines and threads. A job that traces a program needs a thread to itself, since it waits for any
//! child of that thread.

use std::collections::BTreeMap;
use std::sync::mpsc::channel;
use std::sync::{Mutex, PoisonError};

use crate::error::Error;

/// The part of some numbered work that this process does, and on how many threads.
#[derive(Clone, Copy)]
pub struct Share {
    /// Shards are counted from 1.
    pub shard: u64,
    pub shards: u64,
    pub jobs: usize,
}

impl Share {
    pub fn has(self, number: u64) -> bool {
        number % self.shards == self.shard % self.shards
    }
}

/// The same as [`run`], except that the results come in the order of their jobs.
pub fn run_in_order<T: Send, R: Send>(
    jobs: impl Iterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(T) -> R + Sync,
    mut take: impl FnMut(R) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut waiting, mut due) = (BTreeMap::new(), 0);
    let take_in_order = |(number, result)| {
        waiting.insert(number, result);
        while let Some(result) = waiting.remove(&due) {
            take(result)?;
            due += 1;
        }
        Ok(())
    };
    run(jobs.enumerate(), threads, |(number, job)| (number, work(job)), take_in_order)
}

/// Hands each result to `take` on the calling thread, as it is ready. If that fails, no more jobs are started.
pub fn run<T: Send, R: Send>(
    jobs: impl Iterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(T) -> R + Sync,
    take: impl FnMut(R) -> Result<(), Error>,
) -> Result<(), Error> {
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).next();
    let (sender, receiver) = channel();
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, threads) {
            let work = &work;
            scope.spawn(move || {
                while let Some(job) = next() {
                    if sender.send(work(job)).is_err() {
                        break;
                    }
                }
            });
        }
        receiver.into_iter().try_for_each(take)
    })
}
