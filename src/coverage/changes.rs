//! `stats --baseline`: what has gained and lost coverage, and which losses fail.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Coverage, Figures, Subject};
use crate::report::{Finding, Level, Place, Rule};

pub const COVERAGE_REGRESSION: Rule = Rule {
    name: "coverage-regression",
    level: Level::Error,
    summary: "Coverage has fallen by more than the threshold",
    explanation: "\
        `stats --baseline` found that the share of scope bytes with a location has fallen, for the program or for a \
        function, by more than `--threshold` points. Without that option the limit is 10 points, and no function \
        fails while the program as a whole gains.",
};

pub const LESS_COVERAGE: Rule = Rule {
    name: "less-coverage",
    level: Level::Note,
    summary: "Coverage has fallen",
    explanation: "\
        `stats --baseline` found a variable with less coverage than before, or a function that is within the \
        threshold.",
};

/// A change of fewer points than this would be printed as none.
const LEAST_CHANGE: f64 = 0.05;
const DEFAULT_THRESHOLD: f64 = 10.0;

/// How many points of coverage the program or a function may lose.
#[derive(Clone, Copy)]
pub enum Threshold {
    /// Any change to a compiler moves some functions both ways, so none fails while the program gains.
    Default,
    Points(f64),
}

/// The share of scope bytes that has a location, in percent.
#[derive(Clone, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub subject: Subject,
    pub before: f64,
    pub after: f64,
}

pub struct Changes {
    pub before: Figures,
    pub after: Figures,
    /// These are the functions and variables that have changed, the greatest loss first.
    pub all: Vec<Change>,
}

impl Change {
    fn of(subject: &Subject, before: &Figures, after: &Figures) -> Self {
        Self {
            subject: subject.clone(),
            before: before.coverage().unwrap_or(0.0),
            after: after.coverage().unwrap_or(0.0),
        }
    }

    pub fn gain(&self) -> f64 {
        self.after - self.before
    }

    fn finding(&self, threshold: f64) -> Finding {
        let Self { subject, before, after } = self;
        let what = match (&subject.function, &subject.variable) {
            (Some(function), Some(variable)) => format!("`{variable}` in {function}"),
            (function, _) => function.as_deref().unwrap_or("the program").into(),
        };
        let rule =
            if subject.variable.is_none() && -self.gain() > threshold { COVERAGE_REGRESSION } else { LESS_COVERAGE };
        let place = Place {
            function: subject.function.as_deref().map(Into::into),
            variable: subject.variable.as_deref().map(Into::into),
            file: Some(subject.unit.to_string()).filter(|unit| !unit.is_empty()),
            ..Place::default()
        };
        Finding::new(rule, format!("the coverage of {what} fell from {before:.1}% to {after:.1}%"), place)
    }
}

impl Coverage {
    /// Units of one name count together.
    fn by_subject(&self) -> BTreeMap<&Subject, Figures> {
        let mut all: BTreeMap<&Subject, Figures> = BTreeMap::new();
        for row in &self.rows {
            all.entry(&row.subject).or_default().add(&row.figures);
        }
        all
    }

    pub fn changes_since(&self, before: &Self) -> Changes {
        let (earlier, own) = (before.by_subject(), self.by_subject());
        let mut all = Vec::new();
        let new_subjects = own.keys().filter(|subject| !earlier.contains_key(*subject));
        for &subject in earlier.keys().chain(new_subjects).filter(|subject| subject.depth() > 0) {
            // A variable that only one build has, in a function that both have, has no coverage in the other.
            let function = Subject { variable: None, ..subject.clone() };
            if own.contains_key(&function) && earlier.contains_key(&function) {
                let [before, after] = [&earlier, &own].map(|build| build.get(subject).copied().unwrap_or_default());
                all.push(Change::of(subject, &before, &after));
            }
        }
        all.retain(|change| change.gain().abs() >= LEAST_CHANGE);
        all.sort_by(|left, right| left.gain().total_cmp(&right.gain()));
        Changes { before: before.total, after: self.total, all }
    }
}

impl Changes {
    /// One finding for each loss, the program's first.
    pub fn findings(&self, threshold: Threshold) -> Vec<Finding> {
        let whole = Change::of(&Subject::default(), &self.before, &self.after);
        let threshold = match threshold {
            Threshold::Points(points) => points,
            Threshold::Default if whole.gain() >= LEAST_CHANGE => f64::INFINITY,
            Threshold::Default => DEFAULT_THRESHOLD,
        };
        let losses = [&whole].into_iter().chain(&self.all).filter(|change| change.gain() <= -LEAST_CHANGE);
        losses.map(|change| change.finding(threshold)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coverage::Row;

    fn coverage(covered: [u64; 2]) -> Coverage {
        let mut whole = Coverage::default();
        for (name, covered_bytes) in ["f", "g"].into_iter().zip(covered) {
            let figures = Figures { scope_bytes: 100, covered_bytes, ..Figures::default() };
            whole.total.add(&figures);
            whole.rows.push(Row { subject: Subject { function: Some(name.into()), ..Subject::default() }, figures });
        }
        whole
    }

    #[test]
    fn a_function_fails_by_default_only_if_the_program_does_not_gain() {
        let errors = |after, threshold| {
            let findings = coverage(after).changes_since(&coverage([50, 50])).findings(threshold);
            findings.iter().filter(|finding| finding.level == Level::Error).count()
        };
        assert_eq!(errors([30, 90], Threshold::Default), 0);
        assert_eq!(errors([30, 70], Threshold::Default), 1);
        assert_eq!(errors([30, 90], Threshold::Points(10.0)), 1);
    }
}
