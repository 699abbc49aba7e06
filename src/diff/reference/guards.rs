//! What the second run cannot show. Moving the stack and the program leaves the low bits of addresses and the order of
//! objects as they were, and threads may well take the same turns twice. So a call that looks at such things is
//! distrusted from then on, with the calls that it makes.

use super::Recorder;
use super::action::{Operand, feeds_assertion};
use super::plan::Plan;
use crate::machine::Machine;
use crate::report::Unchecked;
use crate::run::Step;

/// A result below this says so little that both runs may give it by chance.
const SMALL_RESULT: u64 = 4096;
/// Distrust follows results up through this many callers.
const MAX_CALLERS: u8 = 2;

#[derive(Clone, Copy)]
pub struct Distrust {
    reason: Unchecked,
    callers_left: u8,
}

impl<'a> Recorder<'a> {
    pub(super) fn distrust(&mut self, reason: Unchecked) {
        self.may_globals_vary |= matches!(reason, Unchecked::Threads | Unchecked::BuildsDiffer);
        self.mark(self.thread.stack.len().wrapping_sub(1), Distrust { reason, callers_left: MAX_CALLERS });
    }

    pub(super) fn inherit(&mut self, outer: Distrust) {
        self.mark(self.thread.stack.len().wrapping_sub(1), Distrust { callers_left: 0, ..outer });
    }

    fn mark(&mut self, depth: usize, distrust: Distrust) {
        let Some(call) = self.thread.stack.get_mut(depth) else { return };
        if call.distrust.is_none_or(|known| known.callers_left < distrust.callers_left) {
            call.distrust = Some(distrust);
            for &edge in &call.edges {
                self.record.edges[edge].distrust.get_or_insert(distrust.reason);
            }
        }
    }

    /// The innermost call is about to return a result, which is `None` unless it is an integer or a pointer.
    #[inline]
    pub(super) fn pass_distrust_up(&mut self, result: Option<u64>) {
        if let Some(Distrust { reason, callers_left: left @ 1.. }) =
            self.thread.stack.last().and_then(|top| top.distrust)
            && result.is_none_or(|result| result < SMALL_RESULT || reason == Unchecked::Threads)
        {
            self.mark(self.thread.stack.len().wrapping_sub(2), Distrust { reason, callers_left: left - 1 });
        }
    }

    /// An instruction is about to look at the bits of a value. Heap addresses are alike in both builds.
    #[inline(always)]
    pub(super) fn examine(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>, value: u64) {
        if value > u32::MAX.into() || plan.has_low_addresses {
            self.examine_closely(step, plan, value);
        }
    }

    #[inline(never)]
    fn examine_closely(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>, value: u64) {
        let is_address = self.record.addresses.is_in_image(value) || self.in_frame(value).is_some();
        if is_address
            && !*plan.feeds_assertion.get_or_init(|| feeds_assertion(&step.site.code, &self.layouts[plan.layout].flow))
        {
            self.distrust(Unchecked::Addresses);
        }
    }

    pub(super) fn compare(&mut self, step: &Step<'_, 'a>, left: u64, right: Operand, is_equality: bool) {
        let addresses = &self.record.addresses;
        if !addresses.is_in_image(left) && (is_equality || self.in_frame(left).is_none()) {
            return;
        }
        let right = match right {
            Operand::Register(reg) => step.core()[reg],
            Operand::Memory(address) => step.machine().load(address.resolve(step.core()), 8).unwrap_or(0) as u64,
        };
        let depends_on_layout = if is_equality {
            // A linker may merge two literals that read alike.
            let is_literal = |address| addresses.symbols_near(address, 0).next().is_none();
            let text = addresses.text_at(left);
            left != right
                && text.is_some_and(|text| !text.is_empty())
                && text == addresses.text_at(right)
                && is_literal(left)
        } else {
            self.are_in_two_objects(left, right)
        };
        if depends_on_layout {
            self.distrust(Unchecked::Addresses);
        }
    }

    fn are_in_two_objects(&self, left: u64, right: u64) -> bool {
        let (low, high) = (left.min(right), left.max(right));
        if let (Some((depth, place)), Some((high_depth, _))) = (self.in_frame(low), self.in_frame(high)) {
            let object = self.layouts[place.layout].object_at(place.offset.into());
            let ends_before = |size: u64, start: i64| (i64::from(place.offset) - start) as u64 + (high - low) > size;
            let is_named = |(_, other): (usize, crate::diff::addresses::InFrame)| {
                self.layouts[other.layout].object_at(other.offset.into()).is_some()
            };
            return depth == high_depth
                && object.is_some_and(|object| ends_before(object.size, object.offset))
                && self.in_frame(high).is_some_and(is_named);
        }
        let addresses = &self.record.addresses;
        let mut around_low = addresses.symbols_near(low, 0).peekable();
        around_low.peek().is_some()
            && around_low.all(|symbol| symbol.range.end < high)
            && addresses.symbols_near(high, 0).next().is_some()
    }

    /// A build may have the path of its own tree compiled in, and the other build has another there.
    #[inline(always)]
    pub(super) fn examine_text(&mut self, pointer: u64) {
        if self.tree_paths.iter().any(|path| path.contains(&pointer)) {
            self.distrust(Unchecked::BuildsDiffer);
        }
    }

    pub(super) fn synchronize(&mut self, step: &Step<'_, 'a>) {
        if step.has_other_threads() {
            self.has_shared_work = true;
            self.distrust(Unchecked::Threads);
        }
    }
}
