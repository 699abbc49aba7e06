//! Counting readings by what became of them.

use rustc_hash::FxHashMap;

use crate::report::{Counts, Gaps, Unchecked, UncheckedVariable};

/// A reading was checked, or was not for a reason.
pub type Verdict = Result<(), Unchecked>;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub checked: u64,
    unchecked: [u64; Unchecked::ALL.len()],
}

impl Tally {
    #[inline(always)]
    pub fn add(&mut self, verdict: Verdict, count: u64) {
        match verdict {
            Ok(()) => self.checked += count,
            Err(reason) => self.unchecked[reason as usize] += count,
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        self.checked += other.checked;
        for (own, more) in self.unchecked.iter_mut().zip(other.unchecked) {
            *own += more;
        }
    }

    pub fn unchecked(&self) -> u64 {
        self.unchecked.iter().sum()
    }

    /// The commonest reason comes first.
    fn reasons(&self) -> Vec<(Unchecked, u64)> {
        let mut reasons: Vec<_> =
            Unchecked::ALL.into_iter().zip(self.unchecked).filter(|(_, count)| *count > 0).collect();
        reasons.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        reasons
    }
}

/// Sums up the tallies of variables, which are given with the names of their functions and their own, and adds them
/// to that of all else.
pub fn sum_up<'t>(
    tallies: impl Iterator<Item = ((String, &'t str), Tally)>,
    mut total: Tally,
    counts: &mut Counts,
) -> Gaps {
    let mut by_name: FxHashMap<_, Tally> = FxHashMap::default();

    for (name, tally) in tallies {
        by_name.entry(name).or_default().add_all(&tally);
        total.add_all(&tally);
    }
    counts.checked = total.checked;
    counts.unchecked = total.unchecked();
    let mut by_variable = Vec::new();
    for ((function, variable), tally) in by_name {
        if let Some(&(reason, _)) = tally.reasons().first() {
            let (checked, unchecked) = (tally.checked, tally.unchecked());
            by_variable.push(UncheckedVariable { function, variable: variable.into(), checked, unchecked, reason });
        }
    }
    by_variable.sort_by(|left, right| {
        (right.unchecked, &left.function, &left.variable).cmp(&(left.unchecked, &right.function, &right.variable))
    });
    by_variable.truncate(Gaps::MAX_NAMED);
    Gaps { by_reason: total.reasons(), by_variable }
}
