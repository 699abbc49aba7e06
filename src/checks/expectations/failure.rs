//! The finding for an expectation that has failed at a stop.

use super::weigh::{Judgement, Weighing};
use crate::checks::Inputs;
use crate::checks::evidence::evidence;
use crate::checks::relation::can_be_salvaged;
use crate::eval::format::Style;
use crate::expect::Form;
use crate::query::compare::Difference;
use crate::query::reading::value_text;
use crate::report::{Evidence, Finding, Place, Rule, rules};

pub(super) fn describe(weighing: Weighing<'_, '_>, rule: Rule, judgement: &Judgement, inputs: Inputs<'_>) -> Finding {
    let Weighing { step, frame, probe, progress } = weighing;
    let subject = &probe.subject;
    let name = &subject.name;
    let mut evidence =
        subject.bound.as_ref().map_or(Evidence::default(), |bound| evidence(frame, bound, &probe.operands()));
    evidence.expectation = Some(progress.expectation.text.clone());
    let what = match judgement {
        Judgement::Differs { expected, part, .. } => {
            let actual = subject.bound.as_ref().map_or(String::new(), |bound| value_text(frame, bound, Style::Machine));
            evidence = evidence.with_values(expected.clone(), actual.clone());
            evidence.salvage_arguments = salvage_arguments(weighing, inputs);
            match (&progress.expectation.form, part.as_deref()) {
                (Form::Relation(value), Some(Difference { path, numbers: Some([own, other]) })) => {
                    format!("has {own} at `{name}{path}`, but `{}` has {other} there", value.text)
                }
                (Form::Relation(value), _) if value.text != *expected => {
                    format!("reads {actual}, but `{}` is {expected}", value.text)
                }
                (Form::List(_), _) => {
                    format!("reads {actual} at stop {}, where {expected} is expected", progress.position + 1)
                }
                _ => format!("reads {actual}, where {expected} is expected"),
            }
        }
        Judgement::Missing(absence) => format!("is optimized out: {absence}"),
        Judgement::Fails(_, what) => what.clone(),
        Judgement::Holds | Judgement::Observed(_) | Judgement::CannotTell(_) => unreachable!("these break no rule"),
    };
    if rule == rules::SUSPECT_VALUE {
        evidence.salvage_arguments = None;
        evidence.notes.push(
            "the compiler may fuse or reorder floating-point operations here, which changes the real value".into(),
        );
    }
    let place = Place::in_run(step, subject.point, inputs.sources).of_variable(name);
    Finding::new(rule, format!("`{name}` {what}"), place).with(evidence)
}

/// The arguments that give `salvage` the same expectation, if it has a remedy then.
fn salvage_arguments(Weighing { probe, progress, .. }: Weighing<'_, '_>, inputs: Inputs<'_>) -> Option<Vec<String>> {
    let Form::Relation(value) = &progress.expectation.form else { return None };
    let point = probe.subject.point;
    if !can_be_salvaged(probe.subject.variable()?, probe.relation()?, point) {
        return None;
    }
    let mut arguments = vec![probe.subject.name.clone()];
    let is_in_a_source =
        progress.expectation.origin.as_ref().is_some_and(|origin| crate::source::language_of(&origin.file).is_some());
    if !is_in_a_source {
        arguments.push(format!("--expect={}", value.text));
        match point.line {
            Some(line) if progress.is_at_line => arguments.push(format!("--at={line}")),
            _ => arguments.extend(inputs.region.options()),
        }
    }
    Some(arguments)
}
