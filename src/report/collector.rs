//! The one collector of findings. A fault that is met many times becomes one finding with a count.

use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::FxHashMap;

use super::{Counts, DexterResult, Finding, Level, Report, Rule, Shortfall, TestResult};
use crate::program::die::DieId;
use crate::program::lines::View;
use crate::program::variable::Variable;
use crate::table::index_type;

index_type!(pub FindingId);

/// What makes two findings of one rule the same fault.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    /// The declaration of a variable or a function, so that its inlined copies count together.
    Declaration(DieId),
    /// A written expectation, by its number in the run.
    Expectation(usize),
    /// A remark on the job as a whole, which is made once.
    Message(String),
}

impl Key {
    pub fn of_variable(variable: &Variable<'_>) -> Self {
        Self::Declaration(variable.origin.id())
    }
}

/// A statement at one step of a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stop {
    pub step: u64,
    pub view: View,
}

#[derive(Default)]
pub struct Collector {
    findings: PrimaryMap<FindingId, Finding>,
    /// Each finding comes with the last stop at which it was counted.
    by_key: FxHashMap<(Rule, Key), (FindingId, Option<Stop>)>,
    pub counts: Counts,
    pub witnesses: super::Witnesses,
    pub tests: Vec<TestResult>,
    pub dexter_results: Vec<DexterResult>,
    pub shortfalls: Vec<Shortfall>,
}

impl Collector {
    /// Adds a finding that stands by itself.
    pub fn push(&mut self, finding: Finding) -> FindingId {
        self.findings.push(finding)
    }

    /// Counts a fault, and has it described if it is new.
    pub fn meet(&mut self, rule: Rule, key: Key, describe: impl FnOnce() -> Finding) -> FindingId {
        self.meet_at(None, rule, key, describe)
    }

    /// The same, except that a fault counts once at a stop, however many checks meet it there.
    pub fn meet_at(
        &mut self,
        stop: Option<Stop>,
        rule: Rule,
        key: Key,
        describe: impl FnOnce() -> Finding,
    ) -> FindingId {
        let mut is_new = false;
        let (id, last) = self.by_key.entry((rule, key)).or_insert_with(|| {
            is_new = true;
            (self.findings.push(describe()), stop)
        });
        if !is_new && (stop.is_none() || *last != stop) {
            self.findings[*id].count += 1;
        }
        *last = stop;
        *id
    }

    /// Adds a finding unless one with the same message is there.
    pub fn remark(&mut self, finding: Finding) {
        self.meet(finding.rule, Key::Message(finding.message.clone()), || finding);
    }

    /// Takes over the faults of another collector that are not known here, by their own rule or by one of `causes`.
    /// Of those that it has of one variable, a wrong value is preferred, since that says what is right.
    pub fn adopt(&mut self, other: Self, causes: &[Rule]) {
        let mut faults: Vec<_> = other.by_key.into_iter().collect();
        faults.sort_by_key(|((rule, _), (id, _))| (*rule != super::rules::WRONG_VALUE, *id));
        for ((rule, key), (id, _)) in faults {
            if causes.iter().chain([&rule]).all(|known| self.find(*known, &key).is_none()) {
                self.meet(rule, key, || other.findings[id].clone());
            }
        }
    }

    pub fn find(&self, rule: Rule, key: &Key) -> Option<FindingId> {
        self.by_key.get(&(rule, key.clone())).map(|(id, _)| *id)
    }

    /// Whether a finding's rule makes it an error, even if it is now known.
    pub fn is_error(&self, id: FindingId) -> bool {
        self.findings[id].rule.level == Level::Error
    }

    /// Moves all that was collected into a report that has no findings yet.
    pub fn add_to(self, report: &mut Report) {
        assert!(report.findings.is_empty(), "tests refer to findings by their indexes");
        report.findings = self.findings.into_iter().map(|(_, finding)| finding).collect();
        report.counts += self.counts;
        report.tests = self.tests;
        report.witnesses = self.witnesses;
        report.dexter_results = self.dexter_results;
        report.shortfalls.extend(self.shortfalls);
    }

    /// The indexes that these findings will have in the report.
    pub fn indexes(ids: &[FindingId]) -> Vec<usize> {
        ids.iter().map(|id| id.index()).collect()
    }
}

impl std::ops::Index<FindingId> for Collector {
    type Output = Finding;

    fn index(&self, id: FindingId) -> &Finding {
        &self.findings[id]
    }
}

impl std::ops::IndexMut<FindingId> for Collector {
    fn index_mut(&mut self, id: FindingId) -> &mut Finding {
        &mut self.findings[id]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Place, rules};

    #[test]
    fn a_fault_counts_once_at_each_stop() {
        let mut collector = Collector::default();
        for step in [1, 1, 2] {
            let describe = || Finding::new(rules::WRONG_VALUE, format!("at {step}"), Place::default());
            collector.meet_at(Some(Stop { step, view: View(0) }), rules::WRONG_VALUE, Key::Expectation(0), describe);
        }
        let mut report = Report::default();
        collector.add_to(&mut report);
        assert_eq!(report.findings.iter().map(|it| (&*it.message, it.count)).collect::<Vec<_>>(), [("at 1", 2)]);
    }
}
