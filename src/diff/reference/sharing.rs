//! Finding the memory whose contents depend on how threads are scheduled. One run finds it, and the next taints it from
//! its start, since the first thread to read it cannot know that another will write.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::run::Step;
use crate::x86::Reg;

/// Threads that keep to their own elements of an array of `int` do not share.
const GRANULE: u64 = 4;

#[derive(Clone, Copy)]
struct Use {
    thread: u32,
    /// Whether the first use was in that thread's own frame.
    is_in_frame: bool,
    is_shared: bool,
    is_written: bool,
}

/// The link-time addresses of the instructions that read shared memory. The memory itself moves between runs.
pub type RacyReads = FxHashSet<u64>;

#[derive(Default)]
pub struct Sharing {
    /// While there are several threads.
    uses: FxHashMap<u64, Use>,
    /// The instructions that read each granule before it was known to be shared.
    readers: FxHashSet<(u64, u64)>,

    racy: RacyReads,
}

impl Sharing {
    pub fn knowing(racy: RacyReads) -> Self {
        Self { racy, ..Self::default() }
    }

    pub fn size(&self) -> usize {
        20 * (self.uses.capacity() + self.readers.capacity())
    }

    /// Notes an access, and tells whether what it reads may depend on scheduling.
    #[inline(always)]
    pub fn note(&mut self, step: &Step<'_, '_>, address: u64, size: u64, is_write: bool) -> bool {
        (step.has_other_threads() || !self.uses.is_empty()) && self.note_among_threads(step, address, size, is_write)
    }

    #[inline(never)]
    fn note_among_threads(&mut self, step: &Step<'_, '_>, address: u64, size: u64, is_write: bool) -> bool {
        let (thread, instruction) = (step.call.thread, step.site.code.address.0);
        let mut is_racy = self.racy.contains(&instruction);
        let is_in_frame = (step.core()[Reg::RSP].wrapping_sub(128)..step.call.frame).contains(&address);
        let fresh = Use { thread, is_in_frame, is_shared: false, is_written: false };
        for granule in address / GRANULE..address.saturating_add(size).div_ceil(GRANULE) {
            if step.has_other_threads() {
                let known = self.uses.entry(granule).or_insert(fresh);
                // A thread that has ended hands its stack to a new one.
                if is_in_frame && known.is_in_frame && known.thread != thread {
                    *known = fresh;
                }
                known.is_shared |= known.thread != thread;
                known.is_written |= is_write;
                self.readers.extend((!is_write).then_some((granule, instruction)));
            }
            is_racy |= self.uses.get(&granule).is_some_and(|known| known.is_shared && known.is_written);
        }
        is_racy && !is_write
    }

    pub fn into_racy_reads(mut self) -> RacyReads {
        let is_racy = |granule: &u64| self.uses.get(granule).is_some_and(|known| known.is_shared && known.is_written);
        self.racy.extend(self.readers.iter().filter(|(granule, _)| is_racy(granule)).map(|(_, reader)| *reader));
        self.racy
    }
}
