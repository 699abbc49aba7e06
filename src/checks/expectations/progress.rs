//! How one expectation has fared over a run, and the verdict that follows.

use super::weigh::{Judgement, Untold};
use crate::expect::selector::Build;
use crate::expect::{self, Expectation, Form};
use crate::program::unit::Unit;
use crate::query::SubjectId;
use crate::report::{Collector, Counts, Finding, FindingId, Level, Place, Rule, TestResult, Verdict, rules};

pub const UNEXPECTED_PASS: Rule = Rule {
    name: "unexpected-pass",
    level: Level::Error,
    summary: "An expectation that is marked as a known failure holds",
    explanation: "\
        An expectation that is marked `xfail` holds. Remove the mark.",
};

pub(super) struct Progress {
    pub expectation: Expectation,
    /// For one from `--expect`, the subject that it goes with.
    pub subject: Option<SubjectId>,
    /// Whether it is for a named line, where a value must be there.
    pub is_at_line: bool,
    /// The first place at which it applies, or `None` while it has no code.
    pub place: Option<Place>,
    /// A name in it that no module so far has.
    pub mistake: Option<expect::Error>,
    /// Whether it is for another compiler, or lies outside the region.
    pub is_left_out: bool,
    is_expected_to_fail: bool,
    /// The stops that it has met, and those of them at which it was compared.
    pub reached: u64,
    pub compared: u64,
    /// The stops at which it could not be compared, and why not at the first.
    untold: u64,
    first_untold: Option<Untold>,
    /// How many of a list's values have been used.
    pub position: usize,
    /// For a blank, the values that were seen.
    pub observed: Vec<String>,
    findings: Vec<FindingId>,
}

impl Progress {
    pub fn new(expectation: Expectation, subject: Option<SubjectId>, is_at_line: bool) -> Self {
        Self {
            expectation,
            subject,
            is_at_line,
            place: None,
            mistake: None,
            is_left_out: false,
            is_expected_to_fail: false,
            reached: 0,
            compared: 0,
            untold: 0,
            first_untold: None,
            position: 0,
            observed: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Notes what a unit's compiler means for the expectation, and tells whether it is for that compiler.
    pub fn applies_to<'a>(&mut self, unit: &'a Unit<'a>, build_command: &[String]) -> bool {
        let Expectation { only, xfail, .. } = &self.expectation;
        if only.is_none() && xfail.is_none() {
            return true;
        }
        let build = Build::of(unit, build_command);
        let applies = only.as_ref().is_none_or(|selector| selector.matches(&build));
        self.is_expected_to_fail |= applies && xfail.as_ref().is_some_and(|selector| selector.matches(&build));
        self.is_left_out |= !applies;
        applies
    }

    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = FindingId>) {
        for id in findings {
            if !self.findings.contains(&id) {
                self.findings.push(id);
            }
        }
    }

    pub fn count(&mut self, judgement: Judgement, counts: &mut Counts) {
        match judgement {
            Judgement::Missing(_) => counts.unchecked += 1,
            Judgement::CannotTell(reason) => {
                counts.unchecked += 1;
                self.untold += 1;
                self.first_untold.get_or_insert(reason);
            }
            told => {
                counts.checked += 1;
                self.compared += 1;
                if let Judgement::Observed(value) = told {
                    self.observed.push(value);
                }
            }
        }
    }

    /// Adds the findings about the expectation as a whole, and for one in a file its test.
    pub fn conclude(&mut self, is_run_complete: bool, fills_blanks: bool, collector: &mut Collector) -> Verdict {
        let result = self.verdict(is_run_complete, fills_blanks, collector);
        if let Some(origin) = &self.expectation.origin {
            collector.tests.push(TestResult {
                file: origin.file.display().to_string(),
                line: origin.line,
                result,
                expectation: self.expectation.text.clone(),
                findings: Collector::indexes(&self.findings),
            });
        }
        result
    }

    fn verdict(&mut self, is_run_complete: bool, fills_blanks: bool, collector: &mut Collector) -> Verdict {
        let has_failed = self.findings.iter().any(|id| collector.is_error(*id));
        // What a run that was cut short did not reach, it might have.
        if (self.is_left_out && self.place.is_none()) || (!is_run_complete && !has_failed) {
            return Verdict::Unsupported;
        }
        let text = &self.expectation.text;
        if !has_failed && let Some(message) = self.shortcoming(fills_blanks) {
            if self.expectation.is_guality {
                collector.push(self.finding(rules::UNCHECKED, message));
                return Verdict::Unsupported;
            }
            // Not being able to tell is no known failure.
            let mut finding = self.finding(rules::NEVER_CHECKED, message);
            finding.evidence.is_optimized_out = self.compared == 0 && self.first_untold == Some(Untold::OptimizedOut);
            self.findings.push(collector.push(finding));
            return Verdict::Fail;
        }
        if let Some(reason) = &self.first_untold
            && self.compared > 0
        {
            let message =
                format!("`{text}` could not be checked at {} of {} stops, because {reason}", self.untold, self.reached);
            collector.push(self.finding(rules::UNCHECKED, message));
        }
        match (has_failed, self.is_expected_to_fail) {
            (false, false) => Verdict::Pass,
            (true, false) => Verdict::Fail,
            (true, true) => {
                for &id in &self.findings {
                    collector[id].mark_known();
                }
                Verdict::Xfail
            }
            (false, true) => {
                let finding = self.finding(UNEXPECTED_PASS, format!("`{text}` holds now; remove its `xfail`"));
                self.findings.push(collector.push(finding));
                Verdict::Xpass
            }
        }
    }

    /// Why it does not pass although no stop has failed it.
    fn shortcoming(&self, fills_blanks: bool) -> Option<String> {
        let text = &self.expectation.text;
        if self.place.is_none() {
            return Some(format!("`{text}` was never checked, because its line has no code in the program"));
        }
        if self.reached == 0 {
            return Some(format!("`{text}` was never checked, because the run never stopped where it applies"));
        }
        let reason = self.first_untold.as_ref();
        match &self.expectation.form {
            Form::Blank if fills_blanks => reason.map(|reason| format!("`{text}` was left blank, because {reason}")),
            Form::Blank => Some(format!("`{text}` is blank; fill it in, or run `check --update`")),
            Form::List(values) if self.position < values.len() => {
                Some(format!("`{text}` lists {} values, and the stops ended at {}", values.len(), self.position))
            }
            _ if self.compared == 0 => {
                Some(format!("`{text}` was never checked, because {}", reason.unwrap_or(&Untold::OptimizedOut)))
            }
            _ => None,
        }
    }

    /// Makes a finding that no single stop gives a place to.
    fn finding(&self, rule: Rule, message: String) -> Finding {
        let place = match (&self.place, &self.expectation.origin) {
            (Some(place), _) => place.clone(),
            (None, Some(origin)) => {
                Place { file: Some(origin.file.display().to_string()), line: Some(origin.line), ..Place::default() }
            }
            (None, None) => Place::default(),
        };
        let mut finding = Finding::new(rule, message, place.of_variable(&self.expectation.subject.text));
        finding.evidence.expectation = Some(self.expectation.text.clone());
        finding
    }
}
