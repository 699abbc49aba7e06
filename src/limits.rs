//! What ends a run or a build early.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits<'l> {
    /// The most watched instructions in one run.
    pub max_steps: Option<u64>,
    /// The longest that one run, compiler or generator may take.
    pub timeout: Option<Duration>,
    /// Ends the work once it is set.
    pub interrupt: Option<&'l AtomicBool>,
}

impl Limits<'_> {
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}
