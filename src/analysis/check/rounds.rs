//! A declaration in a loop runs many times, and optimized code may update the variable and its operands at different
//! instructions. Where it may, a value that belongs to the round before or after is never called wrong.

use crate::number::Number;

/// A wrong value, seen at some stops.
pub(super) struct Mismatch<T> {
    pub actual: Number,
    pub stops: u64,
    pub details: T,
}

/// One variable's expected values in one call.
pub(super) struct Rounds<T> {
    call: u64,
    previous: Option<Number>,
    current: Option<Number>,
    /// Those that wait to see whether they are right in the next round. Only one value can be.
    pending: Option<Mismatch<T>>,
}

impl<T> Default for Rounds<T> {
    fn default() -> Self {
        Self { call: 0, previous: None, current: None, pending: None }
    }
}

pub(super) enum Settled<T> {
    Wrong(Mismatch<T>),
    /// For this many stops.
    Excused(u64),
}

impl<T> Rounds<T> {
    /// Takes in the expected value at a stop, which may settle an earlier mismatch.
    #[inline]
    pub fn expect(&mut self, call: u64, expected: Number) -> Option<Settled<T>> {
        let is_same_call = std::mem::replace(&mut self.call, call) == call;
        if is_same_call && self.current == Some(expected) {
            return None;
        }
        self.previous = self.current.replace(expected).filter(|_| is_same_call);
        let pending = self.pending.take()?;
        Some(if is_same_call && pending.actual.same_as(expected) {
            Settled::Excused(pending.stops)
        } else {
            Settled::Wrong(pending)
        })
    }

    /// Takes in a value that is not the expected one.
    pub fn doubt(&mut self, actual: Number, details: impl FnOnce() -> T) -> Option<Settled<T>> {
        match &mut self.pending {
            _ if self.previous.is_some_and(|previous| previous.same_as(actual)) => Some(Settled::Excused(1)),
            Some(pending) if pending.actual == actual => {
                pending.stops += 1;
                None
            }
            pending => pending.replace(Mismatch { actual, stops: 1, details: details() }).map(Settled::Wrong),
        }
    }

    pub fn end(self) -> Option<Mismatch<T>> {
        self.pending
    }
}
