//! The CPU time that the program would have spent on the steps that the fast engine took for it. Its clocks and timers
//! count only what it runs itself, so now and then it is made to spin for that long.

use std::time::Duration;

use crate::tracee::{Pid, procfs};

/// The kernel samples user time at its ticks, so a shorter spin may not be counted.
pub const SPIN: Duration = Duration::from_millis(5);
/// About what the processor runs in one spin.
const STEPS_IN_A_SPIN: u64 = 20_000_000;
/// A program that waits for a timer is charged as on a slower processor, so that the wait ends sooner.
const STEPS_IN_A_SPIN_WITH_TIMER: u64 = 1_000_000;

#[derive(Default)]
pub struct CpuDebt {
    /// The count of emulated steps at the last spin, and when the program was last looked at.
    paid_at: u64,
    looked_at: u64,
}

impl CpuDebt {
    /// Whether a spin is due. If so, it is taken to follow.
    pub fn take_due(&mut self, steps: u64, tid: Pid) -> bool {
        if steps - self.looked_at < STEPS_IN_A_SPIN_WITH_TIMER {
            return false;
        }
        self.looked_at = steps;
        let is_due = steps - self.paid_at >= STEPS_IN_A_SPIN || procfs::may_await_cpu_timer(tid);
        if is_due {
            self.paid_at = steps;
        }
        is_due
    }
}
