//! How a build stands to an earlier one: what is new and what is fixed, and where it has gained and lost.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::{Finding, Place, Report, rules};

/// What became of the readings of locals and parameters. A reading is missing only where the reference has a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readings {
    pub right: u64,
    pub wrong: u64,
    pub missing: u64,
    pub unchecked: u64,
}

/// The key is the function and the variable.
pub type ReadingsByVariable = BTreeMap<(String, String), Readings>;

/// One variable in the two builds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub function: String,
    pub variable: String,
    pub before: Readings,
    pub after: Readings,
}

/// A finding that an earlier build or a baseline has, and this run does not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fixed {
    pub rule: String,
    pub function: Option<String>,
    pub variable: Option<String>,
    /// The file's name, without its folder.
    pub file: Option<String>,
}

impl std::ops::AddAssign for Readings {
    fn add_assign(&mut self, other: Self) {
        self.right += other.right;
        self.wrong += other.wrong;
        self.missing += other.missing;
        self.unchecked += other.unchecked;
    }
}

impl Readings {
    pub const LABELS: [&str; 4] = ["right", "wrong", "missing", "unchecked"];

    pub fn total(all: &ReadingsByVariable) -> Self {
        let mut total = Self::default();
        for readings in all.values() {
            total += *readings;
        }
        total
    }

    /// They come in the order of [`Self::LABELS`].
    pub fn counts(self) -> [u64; 4] {
        [self.right, self.wrong, self.missing, self.unchecked]
    }

    /// The readings whose fate is known.
    pub fn told(self) -> u64 {
        self.right + self.wrong + self.missing
    }

    /// The share of those that are right, from 0 to 1.
    pub fn share_right(self) -> Option<f64> {
        (self.told() > 0).then(|| self.right as f64 / self.told() as f64)
    }
}

impl Change {
    /// How many readings have become right. Two builds have different stops, so this goes by shares.
    pub fn gain(&self) -> i64 {
        let shares = self.before.share_right().zip(self.after.share_right());
        let readings = self.before.told().min(self.after.told()) as f64;
        shares.map_or(0, |(before, after)| ((after - before) * readings).round() as i64)
    }
}

impl Fixed {
    pub fn of(finding: &Finding) -> Self {
        let Place { function, variable, .. } = finding.place.clone();
        Self { rule: finding.rule.name.into(), function, variable, file: finding.place.file_name().map(Into::into) }
    }

    pub fn is_common_loss(&self) -> bool {
        rules::COMMON_LOSSES.iter().any(|rule| rule.name == self.rule)
    }
}

impl Report {
    /// Makes known the findings that an earlier build has too, and names those that only it has.
    pub fn set_against(&mut self, before: Self) {
        let mut known = Baseline::of([&before]);
        known.excuse(self);
        if self.shortfalls.is_empty() {
            self.shortfalls = before.shortfalls;
        }
        if self.shortfalls.is_empty() {
            self.fixed = known.unused(self);
            self.fixed.retain(|fixed| fixed.rule != rules::TEST_NOT_JUDGED.name);
        }
        self.readings_before = Some(before.readings);
    }

    /// Every variable that has readings in either build, the greatest gain first.
    pub fn changes(&self) -> Vec<Change> {
        let Some(earlier) = &self.readings_before else { return Vec::new() };
        let mut changes = Vec::new();
        for key in earlier.keys().chain(self.readings.keys()).collect::<BTreeSet<_>>() {
            let [before, after] = [earlier, &self.readings].map(|all| all.get(key).copied().unwrap_or_default());
            changes.push(Change { function: key.0.clone(), variable: key.1.clone(), before, after });
        }
        changes.sort_by_key(|change| std::cmp::Reverse(change.gain()));
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_stops_with_the_same_share_are_no_gain() {
        let readings = |right, missing| Readings { right, missing, ..Readings::default() };
        let gain = |before, after| Change { function: String::new(), variable: String::new(), before, after }.gain();
        assert_eq!(gain(readings(10, 10), readings(40, 40)), 0);
        assert_eq!(gain(readings(10, 10), readings(20, 0)), 10);
        assert_eq!(gain(readings(20, 0), readings(0, 40)), -20);
        assert_eq!(gain(readings(0, 0), readings(5, 0)), 0);
    }
}
