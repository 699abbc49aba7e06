//! From the sightings to verdicts, and to the score or the metrics that Dexter would print.

use std::collections::BTreeSet;
use std::hash::Hash;

use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::sightings::Sightings;
use crate::expect::dexter::{Check, Demand, Visiting, Wanted};
use crate::report::{Rule, rules};

/// The one metric that is a sum of fractions.
const PARTIAL: &str = "partial_step_correctness";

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

fn missing<'w>(wanted: &'w Wanted, sightings: &Sightings) -> Vec<&'w Wanted> {
    wanted.leaves().into_iter().filter(|leaf| !sightings.has_seen(leaf)).collect()
}

fn misordered(wanted: &Wanted, sightings: &Sightings) -> u64 {
    let expected: Vec<String> =
        wanted.leaves().into_iter().filter(|leaf| sightings.has_seen(leaf)).map(Wanted::label).collect();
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
            [first, ..] => Some((rules::MISSING_VALUE, format!("never shows {}", first.label()))),
            [] => steps(
                !is_ordered || misordered(wanted, sightings) == 0,
                format!("shows its values in the order {}", sightings.values.join(", ")),
            ),
        },
        Demand::Declares { .. } => None,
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
            let absent =
                missing(wanted, sightings).into_iter().map(Wanted::label).collect::<BTreeSet<_>>().len() as u64;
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
        Demand::Declares { .. } => (0, 0),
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

/// Each metric's name and value, summed over a script's nodes, in the order in which they first come.
pub fn metrics(checks: &[Check], all_sightings: &[Sightings]) -> Vec<(&'static str, String)> {
    let mut sums: Vec<(&str, f64, Option<u64>)> = Vec::new();
    let mut add = |name, value: f64, whole: Option<u64>| match sums.iter_mut().find(|(own, ..)| *own == name) {
        Some(sum) => *sum = (name, sum.1 + value, sum.2.zip(whole).map(|(sum, whole)| sum + whole)),
        None => sums.push((name, value, whole)),
    };
    for (check, sightings) in checks.iter().zip(all_sightings) {
        let counts = match &check.demand {
            Demand::Watch { wanted, is_type, .. } => {
                let absent = missing(wanted, sightings).len() as u64;
                let [unexpected, seen, unseen] = if *is_type {
                    ["unexpected_type_steps", "seen_types", "missing_types"]
                } else {
                    ["unexpected_value_steps", "seen_values", "missing_values"]
                };
                vec![
                    ("total_watched_steps", sightings.stops, None),
                    ("correct_steps", sightings.right, None),
                    ("incorrect_steps", sightings.stops - sightings.right, None),
                    (PARTIAL, 0, None),
                    ("optimized_out_steps", sightings.optimized_out, None),
                    ("irretrievable_steps", sightings.irretrievable, None),
                    ("missing_var_steps", sightings.not_evaluable, None),
                    (unexpected, sightings.wrong, None),
                    ("correct_step_coverage", sightings.right, Some(sightings.stops)),
                    (seen, wanted.leaves().len() as u64 - absent, None),
                    (unseen, absent, None),
                ]
            }
            Demand::Visits(kind, wanted) => {
                let (count, common) = (wanted.len() as u64, in_common(wanted, &sightings.lines).0);
                let in_any_order = in_common(&sorted(wanted), &sorted(&sightings.lines)).0;
                let (right, whole, misordered, absent, wrong, unexpected) = match kind {
                    Visiting::Exactly => (
                        common,
                        count,
                        in_any_order - common,
                        count - in_any_order,
                        sightings.stops - common,
                        sightings.stops - in_any_order,
                    ),
                    Visiting::AtLeast => (common, count, in_any_order - common, count - in_any_order, 0, 0),
                    Visiting::Never => {
                        let wrong = sightings.lines.iter().filter(|line| wanted.contains(line)).count() as u64;
                        (sightings.stops - wrong, sightings.stops, 0, 0, wrong, wrong)
                    }
                };
                vec![
                    ("total_line_steps", sightings.stops, None),
                    ("correct_line_steps", right, None),
                    ("correct_line_score", right, Some(whole)),
                    ("misordered_line_steps", misordered, None),
                    ("missing_lines", absent, None),
                    ("incorrect_line_steps", wrong, None),
                    ("unexpected_lines", unexpected, None),
                ]
            }
            _ => Vec::new(),
        };
        for (name, count, whole) in counts {
            add(name, if name == PARTIAL { sightings.partly } else { count as f64 }, whole);
        }
    }
    let text = |(name, value, whole): (&'static str, f64, Option<u64>)| match whole {
        Some(whole) => (name, format!("{:.1}% ({value}/{whole})", 100.0 * value / whole.max(1) as f64)),
        None if name == PARTIAL => (name, format!("{:?}", format!("{value:.3e}").parse().unwrap_or(value))),
        None => (name, value.to_string()),
    };
    sums.into_iter().map(text).collect()
}
