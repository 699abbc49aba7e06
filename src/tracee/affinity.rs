//! Keeping a stepped thread on our CPU, where a step is three times faster. The program must not see this, so both
//! are freed before it runs anything but a single step that is not a system call.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// Pinning costs about as much as a few steps.
const STEPS_BEFORE_PINNING: u32 = 8;

#[derive(Default)]
pub(super) struct Pinning {
    steps_in_a_row: u32,
    /// The pinned threads, with the CPUs that they had.
    saved: Vec<(Pid, CpuSet)>,
}

impl Pinning {
    pub fn before_step(&mut self, tid: Pid) {
        self.steps_in_a_row = self.steps_in_a_row.saturating_add(1);
        if self.steps_in_a_row == STEPS_BEFORE_PINNING {
            // Where it is not allowed, stepping is only slower.
            let _ = self.pin(tid);
        }
    }

    fn pin(&mut self, tid: Pid) -> nix::Result<()> {
        let mut here = CpuSet::new();
        here.set(sched_getcpu()?)?;
        for thread in [Pid::from_raw(0), tid] {
            self.saved.push((thread, sched_getaffinity(thread)?));
            sched_setaffinity(thread, &here)?;
        }
        Ok(())
    }

    pub fn release(&mut self) {
        self.steps_in_a_row = 0;
        self.saved.drain(..).for_each(|(thread, cpus)| _ = sched_setaffinity(thread, &cpus));
    }
}
