//! A list of 64-bit values that takes half the room while their upper halves are all the same, as they mostly are.

use std::ops::Range;

#[derive(Default)]
pub struct Values {
    lows: Vec<u32>,
    /// This is empty as long as every value has `common_high`.
    highs: Vec<u32>,
    common_high: u32,
}

#[inline(always)]
fn halves(value: u64) -> (u32, u32) {
    (value as u32, (value >> 32) as u32)
}

impl Values {
    #[inline(always)]
    pub fn push(&mut self, value: u64) {
        let (low, high) = halves(value);
        if self.lows.is_empty() {
            self.common_high = high;
        } else if high != self.common_high || !self.highs.is_empty() {
            self.highs.resize(self.lows.len(), self.common_high);
            self.highs.push(high);
        }
        self.lows.push(low);
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.lows.len()
    }

    /// How many bytes it takes.
    pub fn size(&self) -> usize {
        size_of_val(&self.lows[..]) + size_of_val(&self.highs[..])
    }

    #[inline(always)]
    fn high(&self, position: usize) -> u32 {
        self.highs.get(position).copied().unwrap_or(self.common_high)
    }

    #[inline(always)]
    pub fn at(&self, position: usize) -> u64 {
        u64::from(self.high(position)) << 32 | u64::from(self.lows[position])
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<u64> {
        (position < self.count()).then(|| self.at(position))
    }

    pub fn within(&self, span: Range<usize>) -> impl Iterator<Item = u64> {
        span.map(|position| self.at(position))
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.within(0..self.count())
    }

    /// The first position in a span that has a value.
    #[inline(always)]
    pub fn scan(&self, value: u64, span: Range<usize>) -> Option<usize> {
        const LANES: usize = 16;
        let (low, high) = halves(value);
        let mut start = span.start;
        for chunk in self.lows.get(span)?.chunks(LANES) {
            // The compiler tests a whole chunk at once.
            let is_absent = <&[u32; LANES]>::try_from(chunk)
                .is_ok_and(|all| !all.iter().fold(false, |has, own| has | (*own == low)));
            if !is_absent
                && let Some(found) = (start..).zip(chunk).find(|(at, own)| **own == low && self.high(*at) == high)
            {
                return Some(found.0);
            }
            start += LANES;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_whole_whenever_their_upper_halves_begin_to_differ() {
        let plain: Vec<u64> = (0..40).map(|low| 7 << 32 | low).chain([3, 7 << 32 | 3, u64::MAX]).collect();
        let mut values = Values::default();
        for (count, &value) in plain.iter().enumerate() {
            assert_eq!(values.size(), if count <= 40 { 4 * count } else { 8 * count });
            values.push(value);
            assert!(values.iter().eq(plain[..=count].iter().copied()));
        }
        assert_eq!([3, 7 << 32 | 3, 4].map(|value| values.scan(value, 4..43)), [Some(40), Some(41), None]);
    }
}
