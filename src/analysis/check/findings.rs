//! Gathering findings so that one fault is one finding with a count.

use rustc_hash::FxHashMap;

use crate::analysis::explain::Cause;
use crate::finding::{Finding, Level, Place, Rule};
use crate::program::die::DieId;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::run::Step;
use crate::source::Sources;

/// A cause is named only if it fits this many failures, or all that there are.
const FAILURES_TO_EXPLAIN: u64 = 16;

/// What makes two failures the same fault.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Check(usize, Rule),
    /// By declaration, so that inlined copies count together.
    Variable(DieId, Rule),
    Message(String),
}

impl Key {
    pub fn of_variable(variable: &Variable<'_>, rule: Rule) -> Self {
        Self::Variable(variable.origin.id(), rule)
    }
}

#[derive(Default)]
pub(super) struct Findings {
    all: Vec<(Finding, Vec<Cause>)>,
    by_key: FxHashMap<Key, usize>,
}

pub fn place_of<'a>(step: &Step<'_, 'a>, point: Point<'a>, variable: &str, sources: &Sources) -> Place {
    Place {
        variable: Some(variable.into()),
        step: Some(step.number),
        call: step.call.number,
        hit: Some(step.site.hits.get()),
        inline_depth: step.site.point.frames().count().saturating_sub(point.frames().count()),
        thread: Some(step.call.thread),
        ..sources.place(point)
    }
}

impl Findings {
    pub fn push(&mut self, finding: Finding) -> usize {
        self.all.push((finding, Vec::new()));
        self.all.len() - 1
    }

    pub fn has(&self, key: &Key) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn count_or_add(&mut self, key: Key, describe: impl FnOnce() -> Finding) -> usize {
        if let Some(&index) = self.by_key.get(&key) {
            self.all[index].0.count += 1;
            return index;
        }
        let index = self.push(describe());
        self.by_key.insert(key, index);
        index
    }

    /// Keeps, of the causes that have fitted so far, those that fit the failure that was just counted.
    pub fn narrow_causes(&mut self, index: usize, fits: impl Fn(&Cause) -> bool) {
        let (finding, causes) = &mut self.all[index];
        match finding.count {
            1 => causes.extend(Cause::ALL.iter().filter(|cause| fits(cause))),
            ..=FAILURES_TO_EXPLAIN => causes.retain(fits),
            _ => {}
        }
    }

    pub fn seeks_cause(&self, key: &Key) -> bool {
        self.by_key
            .get(key)
            .is_none_or(|&index| self.all[index].0.count < FAILURES_TO_EXPLAIN && !self.all[index].1.is_empty())
    }

    pub fn add_stops(&mut self, index: usize, stops: u64) {
        self.all[index].0.count += stops;
    }

    pub fn is_error(&self, index: usize) -> bool {
        self.all[index].0.rule.level() == Level::Error
    }

    pub fn mark_known(&mut self, index: usize) {
        self.all[index].0.mark_known();
    }

    pub fn into_vec(self) -> Vec<Finding> {
        let with_cause = |(mut finding, causes): (Finding, Vec<Cause>)| {
            finding.evidence.cause = causes.first().map(|cause| cause.description());
            finding
        };
        self.all.into_iter().map(with_cause).collect()
    }
}
