//! Reading the variables of a stop, which is the hottest loop of a comparison. Most show what they showed at the last.

use smallvec::SmallVec;

use super::Judge;
use super::doubts::Test;
use super::plan::Probe;
use super::tracks::{Epoch, Reach, Sighting, TrackId};
use crate::eval::Marks;
use crate::eval::memo::{Held, Inputs};
use crate::eval::object::Object;
use crate::eval::shortcut::Shortcut;
use crate::number::low_bits;
use crate::query::reading::Reading;
use crate::report::Unchecked;
use crate::run::Step;
use crate::table::index_type;
use crate::x86::Reg;

/// A constant is held against the lines that have run only at a site's first hits.
const FIRST_HITS: u64 = 4;

index_type!(pub MemoId);

/// One look that is taken at a stop.
pub struct Read {
    /// The index of its probe among the site's.
    pub probe: u32,
    /// Whether the location holds only before the address's last view, and so maybe only for code that falls through.
    pub is_before_last_view: bool,
    pub way: Way,
}

pub enum Way {
    /// A leaf is the low bits of a general register.
    General {
        track: TrackId,
        reg: Reg,
        mask: u64,
    },
    /// A leaf is in another register, or in the frame.
    Direct {
        track: TrackId,
        shortcut: Shortcut,
        width: u32,
    },
    Remembered(MemoId),
    Evaluated,
}

/// The leaves that an evaluation has given.
type Leaves = SmallVec<(TrackId, u128), 1>;

/// The last evaluation of an expression for one variable, at any of the stops that have it.
pub struct Memo {
    inputs: Inputs,
    held: Held,
    /// This is `None` unless all the leaves passed.
    epoch: Option<Epoch>,
    leaves: Leaves,
    marks: Marks,
}

impl Memo {
    pub fn new(inputs: Inputs) -> Self {
        Self { inputs, held: Held::default(), epoch: None, leaves: Leaves::new(), marks: Marks::empty() }
    }
}

impl<'a> Judge<'_, 'a> {
    #[inline(always)]
    pub(super) fn read_all(&mut self, step: &Step<'_, 'a>, reads: &[Read], probes: &[Probe<'a>]) {
        let (epoch, core, has_jumped) = (self.epoch(step), step.core(), step.has_come_by_jump());
        for read in reads {
            let probe = || &probes[read.probe as usize];
            match read.way {
                // Even a match must not count, since it would move the cursor.
                _ if has_jumped && read.is_before_last_view => self.pass_over(read, probe()),
                Way::General { track, reg, mask } => {
                    self.see(step, epoch, probe, track, (core[reg] & mask).into(), Marks::empty());
                }
                Way::Direct { track, shortcut, width } => {
                    if let Some(bits) = shortcut.read(step.machine(), width.div_ceil(8) as usize) {
                        self.see(step, epoch, probe, track, bits & low_bits(width), Marks::empty());
                    }
                }
                Way::Remembered(memo) => self.recall(step, epoch, probe(), memo),
                Way::Evaluated => drop(self.evaluate(step, probe(), &mut Leaves::new())),
            }
        }
    }

    #[inline(never)]
    fn pass_over(&mut self, read: &Read, probe: &Probe<'a>) {
        let (Way::General { track, .. } | Way::Direct { track, .. }) = read.way else {
            return self.planner.tracks[probe.tracks[0]].tally.add(Err(Unchecked::Excused), 1);
        };
        self.planner.tracks[track].tally.add(Err(Unchecked::Excused), 1);
    }

    #[inline(always)]
    fn see<'s>(
        &mut self,
        step: &'s Step<'s, 'a>,
        epoch: Epoch,
        probe: impl FnOnce() -> &'s Probe<'a>,
        id: TrackId,
        bits: u128,
        marks: Marks,
    ) {
        let track = &mut self.planner.tracks[id];
        if track.settled == (epoch, bits) {
            track.tally.add(track.verdict, 1);
        } else {
            self.judge(&Sighting { step, probe: probe(), track: id, bits, marks });
        }
    }

    #[inline(always)]
    fn recall(&mut self, step: &Step<'_, 'a>, epoch: Epoch, probe: &Probe<'a>, id: MemoId) {
        let memo = &mut self.planner.memos[id];
        let is_current = memo.inputs.are_unchanged(step.machine(), &mut memo.held) && memo.epoch == Some(epoch);
        if !is_current || step.site.hits.get() <= FIRST_HITS {
            return self.renew(step, probe, id);
        }
        for index in 0..memo.leaves.len() {
            let memo = &self.planner.memos[id];
            let ((track, bits), marks) = (memo.leaves[index], memo.marks);
            self.see(step, epoch, || probe, track, bits, marks);
        }
    }

    #[inline(never)]
    fn renew(&mut self, step: &Step<'_, 'a>, probe: &Probe<'a>, id: MemoId) {
        let mut leaves = Leaves::new();
        let (marks, epoch) = (self.evaluate(step, probe, &mut leaves), self.epoch(step));
        let memo = &mut self.planner.memos[id];
        (memo.epoch, memo.leaves, memo.marks) = (marks.map(|_| epoch), leaves, marks.unwrap_or_default());
    }

    /// Adds the leaves that it has read to `leaves`, and gives what they rest on, unless one is in doubt.
    #[inline(never)]
    fn evaluate(&mut self, step: &Step<'_, 'a>, probe: &Probe<'a>, leaves: &mut Leaves) -> Option<Marks> {
        let (frame, epoch) = (&step.frame.at_view(probe.point.view), self.epoch(step));
        let locate = || Object::filling(frame, probe.variable.ty(), frame.locate(probe.expression)?);
        let (reading, marks) = Reading::with_marks(frame, locate);
        let Some(Object { storage, .. }) = reading.value() else { return Some(marks) };
        let mut has_doubt = false;
        for &id in &probe.tracks {
            let Some(bits) = self.planner.tracks[id].leaf.read(frame, &storage) else { continue };
            leaves.push((id, bits));
            self.see(step, epoch, || probe, id, bits, marks);
            // A wrong reading may have moved an operand's cursor, so the quick search can only acquit.
            let holds = |reach| self.holds_with_operands(probe, None, reach);
            let failed = if !probe.operands.is_empty() && !holds(Reach::FromCursors) && !holds(Reach::ThisCall) {
                Some(Test::NeverTogether)
            } else if probe.is_constant && step.site.hits.get() <= FIRST_HITS {
                self.superseded(probe, id).map(|awaited| Test::Superseded { awaited })
            } else {
                None
            };
            // The reading has been counted as right.
            if let (Some(test), Ok(())) = (failed, self.planner.tracks[id].verdict)
                && self.planner.tracks[id].settled == (epoch, bits)
            {
                self.planner.tracks[id].tally.checked -= 1;
                self.doubt(Sighting { step, probe, track: id, bits, marks }, test);
            }
            has_doubt |= self.planner.tracks[id].settled != (epoch, bits);
        }
        if has_doubt { None } else { Some(marks) }
    }
}
