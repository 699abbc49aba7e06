//! What the reference has and the target never shows.

use rustc_hash::FxHashSet;

use super::record::{Counted, Record};
use super::target::Observed;
use crate::checks::Inputs;
use crate::program::names::is_named;
use crate::report::{Finding, LossKey, Rule, rules};

/// The variables come first and then the lines, each with the most stops first.
pub fn findings(record: &Record<'_>, observed: &Observed, inputs: Inputs<'_>) -> Vec<Finding> {
    let variables =
        record.variables.iter().filter(|(key, _)| !observed.shown.contains(key)).map(|(_, variable)| variable);
    let mut findings = listed(variables, rules::LOST_VARIABLE, inputs, |name| {
        format!("`{name}` has a value in the reference, and is never shown")
    });
    let lines = record.lines.iter().filter(|(line, _)| !observed.stopped_lines.contains(line)).map(|(_, line)| line);
    findings.extend(listed(lines, rules::LOST_LINE, inputs, |_| {
        "this line runs in the reference, and a breakpoint on it is never hit".into()
    }));
    findings
}

/// The variables and lines that are not lost, whatever another run of the same code may lack.
pub fn shown(record: &Record<'_>, observed: &Observed) -> FxHashSet<LossKey> {
    let variables = observed.shown.iter().filter_map(|key| record.variables.get(key));
    let lines = observed.stopped_lines.iter().filter_map(|line| record.lines.get(line));
    let keys = variables.map(|variable| variable.place.loss_key(rules::LOST_VARIABLE));
    keys.chain(lines.map(|line| line.place.loss_key(rules::LOST_LINE))).collect()
}

fn listed<'r>(
    lost: impl Iterator<Item = &'r Counted>,
    rule: Rule,
    inputs: Inputs<'_>,
    message: impl Fn(&str) -> String,
) -> Vec<Finding> {
    let region = inputs.region;
    let mut findings = Vec::new();
    for Counted { place, stops } in lost {
        let function = place.function.as_deref().unwrap_or_default();
        if region.line.is_none() && region.function.as_ref().is_none_or(|name| is_named(function, name)) {
            let message = message(place.variable.as_deref().unwrap_or_default());
            findings.push(Finding { count: *stops, ..Finding::new(rule, message, place.clone()) });
        }
    }
    findings.sort_by_cached_key(|Finding { count, place, .. }| {
        (std::cmp::Reverse(*count), place.file.clone(), place.line, place.variable.clone())
    });
    findings
}
