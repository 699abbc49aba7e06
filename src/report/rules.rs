//! The rules that several checks report. A rule that only one check reports stands in that check's file.

use super::{Level, Rule};

pub const WRONG_VALUE: Rule = Rule {
    name: "wrong-value",
    level: Level::Error,
    summary: "The debug info gives a value that the variable cannot have",
    explanation: "\
        The debug info gives a value that an expectation, the source itself or an unoptimized run rules out. The fault \
        is in the variable or in an operand. `salvage` writes the expression that would be right, and `bisect` names \
        the pass.\n\n\
        The finding names a cause when mending just that in the expression gives the expected value, at each of the \
        first 16 failures: a signed comparison or unsigned remainder of untyped values, a missing sign extension, a \
        sign-extended constant, a result that was not cut to its width, or LLVM's one-bit type.",
};

pub const MISSING_VALUE: Rule = Rule {
    name: "missing-value",
    level: Level::Error,
    summary: "A value that is expected at a line is not there",
    explanation: "\
        A value that is expected at a line is optimized out there. Write the expectation with `?=` if that is \
        acceptable.",
};

pub const NEVER_CHECKED: Rule = Rule {
    name: "never-checked",
    level: Level::Error,
    summary: "An expectation was never compared with anything",
    explanation: "\
        An expectation was never compared with anything: its line has no code, the run never came there, or an \
        operand was always optimized out. Not being able to tell is no pass.",
};

pub const TEST_NOT_JUDGED: Rule = Rule {
    name: "test-not-judged",
    level: Level::Warning,
    summary: "One of a project's tests could not be judged to its end",
    explanation: "\
        One of a project's tests could not be judged to its end, for the reason given. The other tests still count. \
        `--deny test-not-judged` makes it fail the job.",
};

/// Real programs have notes of these rules by the hundred.
pub const COMMON_LOSSES: [Rule; 3] = [LOST_VARIABLE, LOST_LINE, WRONG_SCOPE];

pub const SUSPECT_VALUE: Rule = Rule {
    name: "suspect-value",
    level: Level::Warning,
    summary: "A value is probably wrong, but there is an innocent explanation",
    explanation: "\
        A value is probably wrong, but there is an innocent explanation, which the finding gives: a store that was \
        left out, an assignment that was moved, rounding, or shared code.",
};

pub const UNCHECKED: Rule = Rule {
    name: "unchecked",
    level: Level::Note,
    summary: "Something could not be checked, for the reason given",
    explanation: "\
        Something could not be checked, for the reason given.",
};

pub const LOST_VARIABLE: Rule = Rule {
    name: "lost-variable",
    level: Level::Note,
    summary: "A variable that has a value in the reference is never shown",
    explanation: "\
        `diff` found a variable that has a value in the reference and is never shown in the optimized build. The \
        count is the number of stops at which the reference has a value.",
};

pub const LOST_LINE: Rule = Rule {
    name: "lost-line",
    level: Level::Note,
    summary: "A line runs, and a breakpoint on it is never hit",
    explanation: "\
        `diff` found a line that runs in the reference, and on which the target never stops. The count is the number of \
        times that the reference comes to it.",
};

pub const WRONG_SCOPE: Rule = Rule {
    name: "wrong-scope",
    level: Level::Note,
    summary: "A variable is visible on a line that is outside its scope",
    explanation: "\
        A variable is visible at a stop on a line where the reference does not have it in scope. That is common where \
        several statements share an address. It is a warning if the variable hides another of its name.",
};
