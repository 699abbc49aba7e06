//! One report from those on many runs of a project's code. A fault that several runs meet is one finding.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Finding, Level, Purpose, Report, Rule, TestResult, Verdict, rules};

/// What makes two runs' findings the same fault.
#[derive(PartialEq, Eq, Hash)]
struct Fault {
    rule: Rule,
    file: Option<String>,
    function: Option<String>,
    variable: Option<String>,
    /// A variable's fault shows on whichever line a run comes to first, so only other faults have a line.
    line: Option<u32>,
    /// This is the expectation, or the message of a finding that has no place.
    text: Option<String>,
}

impl Fault {
    fn of(finding: &Finding) -> Self {
        let (place, expectation) = (&finding.place, &finding.evidence.expectation);
        let has_place = place.function.is_some() || place.variable.is_some();
        Self {
            rule: finding.rule,
            file: place.file_name().map(Into::into),
            function: place.function.clone(),
            variable: place.variable.clone(),
            line: if place.variable.is_none() || finding.rule == rules::LOST_VARIABLE { place.line } else { None },
            text: if has_place { expectation.clone() } else { Some(finding.message.clone()) },
        }
    }
}

#[derive(Default)]
pub struct Union {
    /// It has no findings and no tests until the end.
    whole: Report,
    findings: Vec<Finding>,
    by_fault: FxHashMap<Fault, usize>,
    /// Each written expectation has its weightiest result so far, and the findings of that.
    tests: FxHashMap<(String, u32, String), (TestResult, Vec<Finding>)>,
    parts: usize,
}

/// A failure outweighs a pass, and a pass outweighs a run that never came to the expectation.
fn weight(test: &TestResult, findings: &[Finding]) -> u8 {
    match test.result {
        Verdict::Unsupported => 0,
        Verdict::Fail if findings.iter().all(|finding| finding.rule == rules::NEVER_CHECKED) => 1,
        Verdict::Pass | Verdict::Xpass => 2,
        Verdict::Xfail => 3,
        Verdict::Fail => 4,
    }
}

impl Union {
    /// Counts the errors among some findings that are no fault of this union.
    pub fn count_new_errors(&self, findings: &[Finding]) -> usize {
        let is_new =
            |finding: &&Finding| finding.level == Level::Error && !self.by_fault.contains_key(&Fault::of(finding));
        findings.iter().filter(is_new).count()
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    pub fn add(&mut self, mut part: Report) {
        let (tests, findings) = (std::mem::take(&mut part.tests), std::mem::take(&mut part.findings));
        let in_tests: FxHashSet<usize> = tests.iter().flat_map(|test| test.findings.iter().copied()).collect();
        for test in tests {
            let own: Vec<Finding> = test.findings.iter().filter_map(|&index| findings.get(index).cloned()).collect();
            let key = (test.file.clone(), test.line, test.expectation.clone());
            if self.tests.get(&key).is_none_or(|(known, theirs)| weight(known, theirs) < weight(&test, &own)) {
                self.tests.insert(key, (test, own));
            }
        }
        let first_new = self.findings.len();
        for (index, finding) in findings.into_iter().enumerate() {
            if !in_tests.contains(&index) {
                self.add_finding(finding, first_new);
            }
        }
        if self.parts == 0 || matches!(self.whole.purpose, Purpose::Show) {
            self.whole.purpose = part.purpose.clone();
        }
        self.parts += 1;
        // A build without variables spoils nothing but its own run.
        if part.build_without_variables.take().is_some() {
            part.counts.checked = 0;
            part.counts.stops = 0;
        }
        self.whole.absorb(part);
    }

    /// The findings from `first_new` on are those of the part that is being added.
    fn add_finding(&mut self, finding: Finding, first_new: usize) {
        match self.by_fault.entry(Fault::of(&finding)) {
            Entry::Occupied(entry) if *entry.get() < first_new => {
                let known = &mut self.findings[*entry.get()];
                let count = known.count + finding.count;
                let other_tests = known.evidence.other_tests + finding.evidence.other_tests + 1;
                // An earlier build that has the fault in any run has it.
                if !known.known && (finding.known || finding.level < known.level) {
                    *known = finding;
                }
                known.count = count;
                known.evidence.other_tests = if known.evidence.test.is_some() { other_tests } else { 0 };
            }
            entry => {
                entry.or_insert(self.findings.len());
                self.findings.push(finding);
            }
        }
    }

    pub fn finish(self) -> Report {
        let mut whole = self.whole;
        // What one run never shows, another may.
        let is_shown = |finding: &Finding| finding.is_common_loss() && whole.shown.contains(&finding.loss_key());
        whole.findings = self.findings.into_iter().filter(|finding| !is_shown(finding)).collect();
        let mut tests = Vec::from_iter(self.tests);
        tests.sort_by(|(left, _), (right, _)| left.cmp(right));
        for (_, (test, findings)) in tests {
            let first = whole.findings.len();
            whole.findings.extend(findings);
            whole.tests.push(TestResult { findings: (first..whole.findings.len()).collect(), ..test });
        }
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Place;

    fn finding(rule: Rule, line: u32) -> Finding {
        let place = Place { function: Some("f".into()), line: Some(line), ..Place::default() };
        let mut finding = Finding::new(rule, String::new(), place.of_variable("x"));
        finding.evidence.test = Some(format!("test {line}"));
        finding
    }

    fn union(parts: impl IntoIterator<Item = Report>) -> Report {
        let mut union = Union::default();
        parts.into_iter().for_each(|part| union.add(part));
        union.finish()
    }

    #[test]
    fn a_fault_that_many_runs_meet_is_one_finding_with_its_first_test() {
        let whole = union(
            [4, 5, 6].map(|line| Report { findings: vec![finding(rules::WRONG_VALUE, line)], ..Report::default() }),
        );
        let [only] = &whole.findings[..] else { panic!("{:?}", whole.findings) };
        assert_eq!((only.count, only.evidence.test.as_deref(), only.evidence.other_tests), (3, Some("test 4"), 2));
    }

    #[test]
    fn an_expectation_that_any_run_has_checked_is_not_unchecked() {
        let part = |result, findings: Vec<Finding>| {
            let indexes = (0..findings.len()).collect();
            let test =
                TestResult { file: "a.c".into(), line: 1, result, expectation: "x = 1".into(), findings: indexes };
            Report { findings, tests: vec![test], ..Report::default() }
        };
        let unreached = || part(Verdict::Fail, vec![finding(rules::NEVER_CHECKED, 1)]);
        let passed = union([unreached(), part(Verdict::Pass, Vec::new()), unreached()]);
        assert!(passed.findings.is_empty() && passed.tests[0].result == Verdict::Pass);
        let failed =
            union([part(Verdict::Pass, Vec::new()), part(Verdict::Fail, vec![finding(rules::WRONG_VALUE, 1)])]);
        assert_eq!(failed.findings[failed.tests[0].findings[0]].rule, rules::WRONG_VALUE);
    }

    #[test]
    fn a_variable_that_another_run_shows_is_not_lost() {
        let lost = finding(rules::LOST_VARIABLE, 3);
        let showing = Report { shown: [lost.loss_key()].into_iter().collect(), ..Report::default() };
        assert!(union([Report { findings: vec![lost], ..Report::default() }, showing]).findings.is_empty());
    }
}
