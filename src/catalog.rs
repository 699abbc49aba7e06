//! Every rule, in the order of the manual. A new rule needs a line here and a section in `docs/rules.md`.

use crate::checks::{self, lint};
use crate::report::{Rule, rules};
use crate::{coverage, diff};

pub const RULES: &[Rule] = &[
    rules::WRONG_VALUE,
    rules::MISSING_VALUE,
    checks::expectations::WRONG_LOCATION,
    checks::dexter::WRONG_STEPS,
    rules::NEVER_CHECKED,
    checks::expectations::UNEXPECTED_PASS,
    checks::locations::MALFORMED_LOCATION,
    checks::call_sites::WRONG_CALL_SITE_VALUE,
    checks::unwinding::WRONG_UNWIND,
    checks::bools::INVALID_BOOL,
    checks::leftovers::LEFTOVER_REGISTER,
    lint::ranges::REVERSED_RANGE,
    lint::ranges::RANGE_OUTSIDE_FUNCTION,
    lint::ranges::RANGE_INSIDE_INSTRUCTION,
    lint::ranges::CONTRADICTORY_CONSTANTS,
    coverage::changes::COVERAGE_REGRESSION,
    checks::locations::MIXED_TYPES,
    checks::locations::EXCESS_PIECES,
    rules::SUSPECT_VALUE,
    checks::expectations::UNUSABLE_SOURCE,
    lint::clobbers::CLOBBERED_REGISTER,
    lint::stack_offsets::STALE_STACK_OFFSET,
    lint::shapes::MISSING_SIGN_EXTENSION,
    lint::shapes::WRONG_SIGNEDNESS,
    lint::shapes::WIDE_CONSTANT,
    diff::WRONG_LINE,
    diff::WRONG_FRAME,
    diff::WRONG_RETURN_VALUE,
    rules::TEST_NOT_JUDGED,
    rules::UNCHECKED,
    rules::LOST_VARIABLE,
    rules::LOST_LINE,
    rules::WRONG_SCOPE,
    coverage::changes::LESS_COVERAGE,
    lint::waste::UNWRITABLE_VALUE,
    lint::waste::NO_OP,
    checks::MOVED_LINE,
];

pub fn rule_named(name: &str) -> Option<Rule> {
    RULES.iter().copied().find(|rule| rule.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> String {
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_manual_has_each_rule_in_order_and_in_its_own_words() {
        let manual = include_str!("../docs/rules.md");
        let sections: Vec<String> = manual.split("\n## ").skip(1).map(words).collect();
        let wanted: Vec<String> =
            RULES.iter().map(|rule| words(&format!("{} {}", rule.name, rule.explanation))).collect();
        for (section, rule) in sections.iter().zip(&wanted) {
            assert_eq!(section, rule);
        }
        assert_eq!(sections.len(), wanted.len());
    }
}
