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
    previous: Option<Number>,
    current: Option<Number>,
    /// The mismatch that waits to see whether it is right in the next round. Only one value can be.
    pending: Option<Mismatch<T>>,
}

impl<T> Default for Rounds<T> {
    fn default() -> Self {
        Self { previous: None, current: None, pending: None }
    }
}

pub(super) enum Settled<T> {
    Wrong(Mismatch<T>),
    /// The mismatch is excused at this many stops.
    Excused(u64),
}

impl<T> Rounds<T> {
    /// Takes in the expected value at a stop, which may settle an earlier mismatch.
    #[inline]
    pub fn expect(&mut self, expected: Number) -> Option<Settled<T>> {
        if self.current == Some(expected) {
            return None;
        }
        self.previous = self.current.replace(expected);
        let pending = self.pending.take()?;
        Some(if pending.actual.same_as(expected) { Settled::Excused(pending.stops) } else { Settled::Wrong(pending) })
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes (expected, actual) pairs, and gives the numbers of stops that are wrong and excused.
    fn judge(stops: &[(u64, u64)]) -> (u64, u64) {
        let mut rounds = Rounds::default();
        let mut settled = Vec::new();
        for &(expected, actual) in stops {
            settled.extend(rounds.expect(Number::generic(expected)));
            if actual != expected {
                settled.extend(rounds.doubt(Number::generic(actual), || ()));
            }
        }
        settled.extend(rounds.end().map(Settled::Wrong));
        settled.iter().fold((0, 0), |(wrong, excused), it| match it {
            Settled::Wrong(mismatch) => (wrong + mismatch.stops, excused),
            Settled::Excused(stops) => (wrong, excused + stops),
        })
    }

    #[test]
    fn only_the_next_and_the_previous_round_excuse_a_value() {
        assert_eq!(judge(&[(1, 2), (1, 2), (2, 2), (3, 2)]), (0, 3));
        assert_eq!(judge(&[(1, 3), (2, 2), (3, 1), (4, 9)]), (3, 0));
    }
}
