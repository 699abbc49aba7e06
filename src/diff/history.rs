//! The values that one number or pointer has had in the reference, in order of time.

use std::cell::OnceCell;
use std::ops::Range;

use super::values::Values;
use crate::report::Unchecked;

/// The reference's clock, which ticks at each change of a variable, each call and each effect.
pub type Time = u32;

/// Positions in a history.
pub type Span = Range<usize>;

/// A search goes through this many changes one by one before it turns to the index.
const NEAR: usize = 1024;

#[derive(Default)]
pub struct History {
    times: Vec<Time>,
    values: Values,
    /// The times at which the variable began a new life without a value.
    rebirths: Vec<Time>,
    /// The latest change, even if it was not kept.
    pub last: u64,
    pub last_time: Time,
    /// Two runs that give the variable the same values in the same order have the same digest.
    pub digest: u64,
    /// Why another build may rightly have other values, if it may.
    pub distrust: Option<Unchecked>,
    /// The positions in order of value, sorted when a search first needs them.
    index: OnceCell<Vec<u32>>,
}

impl History {
    /// The most that keeping one change takes.
    pub const MAX_CHANGE_SIZE: usize = 16;

    /// How many bytes it takes, with its index.
    pub fn size(&self) -> usize {
        self.values.size() + size_of_val(&self.rebirths[..]) + self.times.len() * (size_of::<Time>() + size_of::<u32>())
    }

    /// Takes a change into the digest. `stable` is the value in a form that does not depend on where things are loaded.
    #[inline(always)]
    pub fn digest(&mut self, time: Time, value: u64, stable: u64) {
        self.last_time = time;
        self.last = value;
        self.digest = (self.digest.rotate_left(23) ^ stable).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
    }

    #[inline(always)]
    pub fn push(&mut self, time: Time, value: u64) {
        self.times.push(time);
        self.values.push(value);
    }

    #[inline]
    pub fn note_rebirth(&mut self, time: Time) {
        if self.rebirths.last().is_none_or(|last| *last < time) {
            self.rebirths.push(time);
        }
    }

    /// The changes of several histories as one.
    pub fn pooled<'h>(parts: impl Iterator<Item = &'h Self>) -> Self {
        let mut pooled = Self::default();
        let mut changes = Vec::new();
        for part in parts {
            changes.extend(part.times.iter().copied().zip(part.values.iter()));
            pooled.distrust = pooled.distrust.or(part.distrust);
        }
        changes.sort_by_key(|(time, _)| *time);
        for (time, value) in changes {
            pooled.push(time, value);
        }
        pooled
    }

    #[inline]
    pub fn values(&self) -> &Values {
        &self.values
    }

    pub fn time(&self, position: usize) -> Time {
        self.times[position]
    }

    pub fn whole(&self) -> Span {
        0..self.times.len()
    }

    /// The position of the first change at or after a time. It is found fastest if it is at `hint`, or a little later.
    #[inline]
    pub fn first_from(&self, time: Time, hint: usize) -> usize {
        let is_after_hint = hint <= self.times.len() && (hint == 0 || self.times[hint - 1] < time);
        let mut start = if is_after_hint { hint } else { 0 };
        let mut stride = 1;
        while self.times.get(start + stride - 1).is_some_and(|own| *own < time) {
            start += stride;
            stride *= 2;
        }
        start + self.times[start..self.times.len().min(start + stride - 1)].partition_point(|own| *own < time)
    }

    /// The value in force at a time, unless the variable has none then.
    pub fn value_at(&self, time: Time) -> Option<u64> {
        let position = self.first_from(time, 0).checked_sub(1)?;
        (time <= self.end_of(position)).then(|| self.values.at(position))
    }

    /// The time at which a change is superseded, or its variable is reborn.
    pub fn end_of(&self, position: usize) -> Time {
        let rebirth = self.rebirths.get(self.rebirths.partition_point(|time| *time <= self.times[position]));
        self.times.get(position + 1).into_iter().chain(rebirth).copied().min().unwrap_or(Time::MAX)
    }

    /// The first position in a span that has a value.
    #[inline]
    pub fn find(&self, value: u64, span: Span) -> Option<usize> {
        let near_end = span.end.min(span.start + NEAR);
        match self.values.scan(value, span.start..near_end) {
            Some(position) => Some(position),
            None if near_end >= span.end => None,
            None => self.positions_from(value, near_end).next().filter(|position| *position < span.end),
        }
    }

    /// All the positions from `start` on that have a value, in order.
    pub fn positions_from(&self, value: u64, start: usize) -> impl Iterator<Item = usize> {
        let index = self.index.get_or_init(|| {
            let mut index: Vec<u32> = (0..self.times.len() as u32).collect();
            index.sort_by_key(|&position| self.values.at(position as usize));
            index
        });
        let first =
            index.partition_point(|&position| (self.values.at(position as usize), position as usize) < (value, start));
        index[first..]
            .iter()
            .map(|&position| position as usize)
            .take_while(move |&position| self.values.at(position) == value)
    }
}

/// A variable's value, and where to look for it.
pub struct Claim<'h> {
    pub history: &'h History,
    pub value: u64,
    pub span: Span,
}

/// Whether several variables ever have these values at one time. If that takes long to tell, the answer is yes.
pub fn ever_hold_together(claims: &mut [Claim<'_>]) -> bool {
    const MAX_ROUNDS: usize = 256;
    let mut time = 0;
    for _ in 0..MAX_ROUNDS {
        let before = time;
        for Claim { history, value, span } in claims.iter_mut() {
            // The change that is in force at `time` is the first that can still hold then.
            span.start = span.start.max(history.first_from(time, span.start).saturating_sub(1));
            loop {
                let Some(position) = history.find(*value, span.clone()) else { return false };
                span.start = position;
                if history.end_of(position) > time {
                    time = time.max(history.time(position));
                    break;
                }
                span.start += 1;
            }
        }
        if time == before {
            return true;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(changes: impl IntoIterator<Item = (Time, u64)>) -> History {
        let mut history = History::default();
        for (time, value) in changes {
            history.push(time, value);
        }
        history
    }

    #[test]
    fn searches_agree_with_a_plain_scan() {
        let mut random = fastrand::Rng::with_seed(1);
        let history = history((0..4000).map(|index| (3 * index + 1, random.u64(..2000))));
        for _ in 0..2000 {
            let (start, end, value, time) =
                (random.usize(..4000), random.usize(..=4000), random.u64(..2100), random.u32(..12_100));
            assert_eq!(history.find(value, start..end), (start..end).find(|&at| history.values.at(at) == value));
            assert_eq!(history.first_from(time, start), history.times.partition_point(|own| *own < time));
        }
    }

    #[test]
    fn a_value_from_an_earlier_life_does_not_hold_together_with_a_later_one() {
        let operand = history([(2, 10), (12, 20)]);
        let mut result = history([(3, 1), (13, 0)]);
        let holds = |result: &History, values: [u64; 2]| {
            let claim = |(history, value)| Claim { history, value, span: 0..2 };
            ever_hold_together(&mut [(&operand, values[0]), (result, values[1])].map(claim))
        };
        assert!(holds(&result, [10, 1]) && holds(&result, [20, 0]) && !holds(&result, [10, 0]));
        assert!(holds(&result, [20, 1]));
        result.note_rebirth(11);
        assert!(!holds(&result, [20, 1]));
        assert_eq!([4, 12, 14].map(|time| result.value_at(time)), [Some(1), None, Some(0)]);
    }
}
