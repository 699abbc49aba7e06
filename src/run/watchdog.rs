//! The thread that ends a run at its deadline or on Ctrl-C. It kills the program, which also wakes a blocked `wait`.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use super::{Cutoff, Options};
use crate::tracee::{Pid, kill_process};

const TICK: Duration = Duration::from_millis(50);

pub(super) struct Watchdog<'o> {
    options: &'o Options<'o>,
    pid: Pid,
    steps: AtomicU64,
    verdict: OnceLock<Cutoff>,
}

impl<'o> Watchdog<'o> {
    pub fn new(options: &'o Options<'o>, pid: Pid) -> Self {
        Self { options, pid, steps: AtomicU64::new(0), verdict: OnceLock::new() }
    }

    pub fn note_steps(&self, steps: u64) {
        self.steps.store(steps, Ordering::Relaxed);
    }

    /// Why the watchdog ended the run, if it did.
    pub fn verdict(&self) -> Option<Cutoff> {
        self.verdict.get().copied()
    }

    pub fn guard<T>(&self, work: impl FnOnce() -> T) -> T {
        let (done, ticks) = channel::<()>();
        let start = Instant::now();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut last_step = (0, start);
                while self.verdict().is_none() && ticks.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    let steps = self.steps.load(Ordering::Relaxed);
                    if steps != last_step.0 {
                        last_step = (steps, Instant::now());
                    }
                    self.look(start.elapsed(), last_step.1.elapsed());
                }
            });
            let _done = done;
            work()
        })
    }

    fn look(&self, elapsed: Duration, idle: Duration) {
        let limits = self.options.limits;
        let timeout = limits.timeout.filter(|limit| elapsed >= *limit).map(Cutoff::Timeout);
        let blocked = self.options.idle_limit.filter(|limit| idle >= *limit).map(Cutoff::Blocked);
        if let Some(cutoff) = if limits.is_interrupted() { Some(Cutoff::Interrupted) } else { timeout.or(blocked) } {
            self.verdict.get_or_init(|| cutoff);
            kill_process(self.pid);
        } else if let Some(progress) = self.options.progress {
            progress(elapsed, self.steps.load(Ordering::Relaxed));
        }
    }
}
