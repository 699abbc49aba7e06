//! From the sightings to verdicts, and to the score or the metrics that Dexter would print.

use std::collections::BTreeSet;
use std::hash::Hash;

use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::matching::Leaf;
use super::sightings::Sightings;
use crate::expect::dexter::{Aspect, Check, Demand, Visiting, Wanted};
use crate::report::Metric::{self, Count, Share, Sum};
use crate::report::{Rule, rules};

mod penalty {
    pub const WRONG: u64 = 7;
    pub const MISSING: u64 = 6;
    pub const NOT_EVALUABLE: u64 = 5;
    pub const IRRETRIEVABLE: u64 = 4;
    pub const OPTIMIZED_OUT: u64 = 3;
    pub const MISORDERED: u64 = 3;
    /// For a stack that is not seen, a line that is not seen, and one that should not be.
    pub const STEP: u64 = 4;
    pub const MISORDERED_STEPS: u64 = 2;
}

/// The length of the longest common subsequence, and the number of runs in which the two differ.
fn in_common<T: Hash + Ord>(left: &[T], right: &[T]) -> (u64, u64) {
    let operations = capture_diff_slices(Algorithm::Myers, left, right);
    let length = |operation: &DiffOp| if let DiffOp::Equal { len, .. } = operation { *len as u64 } else { 0 };
    (operations.iter().map(length).sum(), operations.iter().filter(|operation| length(operation) == 0).count() as u64)
}

fn sorted(lines: &[u32]) -> Vec<u32> {
    let mut lines = lines.to_vec();
    lines.sort_unstable();
    lines
}

fn missing(wanted: &Wanted, sightings: &Sightings) -> Vec<Leaf> {
    wanted.leaves().into_iter().filter(|leaf| !sightings.seen.contains(leaf)).collect()
}

fn misordered(wanted: &Wanted, sightings: &Sightings) -> u64 {
    let expected: Vec<String> =
        wanted.leaves().into_iter().filter(|leaf| sightings.seen.contains(leaf)).map(|leaf| leaf.label).collect();
    let operations = capture_diff_slices(Algorithm::Myers, &sightings.values, &expected);
    // A value that is skipped counts against the next one that is seen, if there is one.
    let count = |operation: &DiffOp| match operation.as_tag_tuple() {
        (similar::DiffTag::Equal, ..) => 0,
        (_, seen, skipped) => seen.len() + usize::from(!skipped.is_empty() && seen.end < sightings.values.len()),
    };
    operations.iter().map(count).sum::<usize>() as u64
}

/// In the older format, only the lines that have a rank count as visits.
fn visits(wanted: &[u32], sightings: &Sightings, is_script: bool) -> Vec<u32> {
    sightings.lines.iter().copied().filter(|line| is_script || wanted.contains(line)).collect()
}

/// What is wrong beyond the single readings.
pub fn shortcoming(check: &Check, sightings: &Sightings, is_script: bool) -> Option<(Rule, String)> {
    let listed = |lines: &[u32]| lines.iter().take(40).map(u32::to_string).collect::<Vec<_>>().join(", ");
    let steps = |holds: bool, message: String| if holds { None } else { Some((super::WRONG_STEPS, message)) };
    match &check.demand {
        Demand::Watch { .. } | Demand::Declares { .. } if sightings.stops == 0 => {
            Some((rules::NEVER_CHECKED, "was never checked, because the run never stopped where it applies".into()))
        }
        Demand::Watch { wanted, is_ordered, .. } => match &missing(wanted, sightings)[..] {
            _ if !sightings.findings.is_empty() => None,
            [first, ..] => Some((rules::MISSING_VALUE, format!("never shows {}", first.label))),
            [] => steps(
                !is_ordered || misordered(wanted, sightings) == 0,
                format!("shows its values in the order {}", sightings.values.join(", ")),
            ),
        },
        Demand::Declares { .. } | Demand::Everything { .. } => None,
        Demand::Stack(_, times) => steps(
            times.map_or(sightings.right > 0, |times| times == sightings.right),
            format!("is met at {} stops", sightings.right),
        ),
        Demand::Unreachable => {
            steps(sightings.stops == 0, format!("fails: there are stops on the lines {}", listed(&sightings.lines)))
        }
        Demand::Visits(kind, wanted) => {
            let seen = visits(wanted, sightings, is_script);
            let holds = match kind {
                Visiting::Exactly => seen == *wanted,
                Visiting::AtLeast => in_common(wanted, &seen).0 == wanted.len() as u64,
                Visiting::Never => !seen.iter().any(|line| wanted.contains(line)),
            };
            steps(holds, format!("names the lines {}, and the stops are on {}", listed(wanted), listed(&seen)))
        }
    }
}

/// A command's penalty, and its budget.
fn charge(check: &Check, sightings: &Sightings) -> (u64, u64) {
    match &check.demand {
        Demand::Watch { wanted, is_ordered, .. } => {
            let budget = penalty::WRONG * wanted.leaves().len().min(3) as u64;
            let absent = missing(wanted, sightings).into_iter().collect::<BTreeSet<_>>().len() as u64;
            let kinds = [
                (
                    penalty::MISSING,
                    if sightings.right + sightings.wrong > 0 || sightings.stops == 0 { absent } else { 0 },
                ),
                (penalty::NOT_EVALUABLE, sightings.not_evaluable),
                (penalty::OPTIMIZED_OUT, sightings.optimized_out),
                (penalty::MISORDERED, if *is_ordered { misordered(wanted, sightings) } else { 0 }),
                (penalty::IRRETRIEVABLE, sightings.irretrievable),
                (penalty::WRONG, sightings.wrong),
            ];
            let charged = |(each, count): (u64, u64)| each * if absent > 0 { count.min(absent) } else { count };
            (kinds.into_iter().map(charged).sum::<u64>().min(budget), budget)
        }
        Demand::Stack(..) => (penalty::STEP * u64::from(shortcoming(check, sightings, false).is_some()), penalty::STEP),
        Demand::Unreachable => (penalty::STEP * sightings.stops, penalty::STEP),
        Demand::Declares { .. } | Demand::Everything { .. } => (0, 0),
        Demand::Visits(_, wanted) => {
            let (seen, distinct) = (visits(wanted, sightings, false), wanted.iter().collect::<BTreeSet<_>>());
            let count = |lines: &[u32], line: u32| lines.iter().filter(|own| **own == line).count();
            let rare = distinct.iter().filter(|line| count(&seen, ***line) < count(wanted, ***line)).count() as u64;
            let budget = 2 * penalty::STEP * distinct.len() as u64 + penalty::MISORDERED_STEPS * wanted.len() as u64;
            (penalty::STEP * rare + penalty::MISORDERED_STEPS * in_common(wanted, &seen).1, budget)
        }
    }
}

pub fn score(checks: &[Check], all_sightings: &[Sightings]) -> f64 {
    let charges = checks.iter().zip(all_sightings).map(|(check, sightings)| charge(check, sightings));
    let (penalty, budget) = charges.fold((0, 0), |sum, (penalty, budget)| (sum.0 + penalty, sum.1 + budget));
    1.0 - penalty.min(budget) as f64 / budget as f64
}

fn watch_metrics(wanted: &Wanted, aspect: Aspect, sightings: &Sightings) -> Vec<(&'static str, Metric)> {
    let absent = missing(wanted, sightings).len() as u64;
    let [unexpected, seen, unseen] = match aspect {
        Aspect::Type => ["unexpected_type_steps", "seen_types", "missing_types"],
        Aspect::Value => ["unexpected_value_steps", "seen_values", "missing_values"],
    };
    vec![
        ("total_watched_steps", Count(sightings.stops)),
        ("correct_steps", Count(sightings.right)),
        ("incorrect_steps", Count(sightings.stops - sightings.right)),
        ("partial_step_correctness", Sum(sightings.partly)),
        ("optimized_out_steps", Count(sightings.optimized_out)),
        ("irretrievable_steps", Count(sightings.irretrievable)),
        ("missing_var_steps", Count(sightings.not_evaluable)),
        (unexpected, Count(sightings.wrong)),
        ("correct_step_coverage", Share { part: sightings.right, whole: sightings.stops }),
        (seen, Count(wanted.leaves().len() as u64 - absent)),
        (unseen, Count(absent)),
    ]
}

fn visit_metrics(kind: Visiting, wanted: &[u32], seen: &[u32]) -> Vec<(&'static str, Metric)> {
    let (stops, common) = (seen.len() as u64, in_common(wanted, seen).0);
    let wanted_lines: BTreeSet<u32> = wanted.iter().copied().collect();
    let seen_lines: BTreeSet<u32> = seen.iter().copied().collect();
    let (wrong, unexpected) = match kind {
        Visiting::Exactly => (stops - common, seen_lines.difference(&wanted_lines).count()),
        Visiting::AtLeast => (0, 0),
        Visiting::Never => (
            seen.iter().filter(|line| wanted_lines.contains(line)).count() as u64,
            seen_lines.intersection(&wanted_lines).count(),
        ),
    };
    let (right, whole, misordered, absent) = if kind == Visiting::Never {
        (stops - wrong, stops, 0, 0)
    } else {
        let in_any_order = in_common(&sorted(wanted), &sorted(seen)).0;
        (common, wanted.len() as u64, in_any_order - common, wanted_lines.difference(&seen_lines).count())
    };
    vec![
        ("total_line_steps", Count(stops)),
        ("correct_line_steps", Count(right)),
        ("correct_line_score", Share { part: right, whole }),
        ("misordered_line_steps", Count(misordered)),
        ("missing_lines", Count(absent as u64)),
        ("incorrect_line_steps", Count(wrong)),
        ("unexpected_lines", Count(unexpected as u64)),
    ]
}

fn sum(left: Metric, right: Metric) -> Metric {
    match (left, right) {
        (Count(left), Count(right)) => Count(left + right),
        (Sum(left), Sum(right)) => Sum(left + right),
        (Share { part, whole }, Share { part: more, whole: of }) => Share { part: part + more, whole: whole + of },
        _ => unreachable!("a metric's name decides its kind"),
    }
}

/// Each metric's name and value, summed over a script's nodes, in the order in which they first come.
pub fn metrics(checks: &[Check], all_sightings: &[Sightings]) -> Vec<(&'static str, Metric)> {
    let mut totals: Vec<(&str, Metric)> = Vec::new();
    for (check, sightings) in checks.iter().zip(all_sightings) {
        let own = match &check.demand {
            Demand::Watch { wanted, aspect, .. } => watch_metrics(wanted, *aspect, sightings),
            Demand::Visits(kind, wanted) => visit_metrics(*kind, wanted, &sightings.lines),
            _ => Vec::new(),
        };
        for (name, metric) in own {
            match totals.iter_mut().find(|(known, _)| *known == name) {
                Some((_, total)) => *total = sum(*total, metric),
                None => totals.push((name, metric)),
            }
        }
    }
    totals
}
