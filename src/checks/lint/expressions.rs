//! Expressions that break DWARF's rules on some path.

use super::{Entry, Linter, paths};
use crate::checks::locations::{MALFORMED_LOCATION, flaws_of};
use crate::eval::frame::Frame;
use crate::eval::object::Object;
use crate::eval::storage::{self, Storage};
use crate::eval::{Failure, Marks};
use crate::program::function::Function;
use crate::program::ops::{Expression, Fault, OpKind};
use crate::program::types::Type;
use crate::report::{Evidence, Finding, Key, Place};

/// What all the paths through an expression have met.
#[derive(Default)]
struct Flaws {
    fault: Option<Fault>,
    marks: Marks,
}

/// Fails if some storage cannot hold a value of a type.
fn fill<'a>(frame: &Frame<'_, 'a>, ty: &'a Type<'a>, storage: Storage<'a>) -> Result<Storage<'a>, Failure> {
    let object = Object::filling(frame, ty, storage)?;
    match object.storage.bits(frame, 0, object.width().clamp(1, 128) as u32).failure {
        Some(failure @ Failure::Malformed(_)) if object.width() > 0 => Err(failure),
        _ => Ok(object.storage),
    }
}

fn failures_in(outcome: Result<Storage<'_>, Failure>) -> Vec<Failure> {
    let missing =
        |(place, ..): (_, _, _, _)| if let storage::Place::Missing(failure) = place { Some(failure) } else { None };
    match outcome {
        Ok(storage) => storage.parts(0, u64::MAX).filter_map(missing).collect(),
        Err(failure) => vec![failure],
    }
}

/// Also counts the expression as checked or not. `ty` is `None` for an expression that gives a value, and no location.
fn flaws<'a>(linter: &mut Linter<'a>, expression: &'a Expression<'a>, ty: Option<&'a Type<'a>>) -> Flaws {
    let frame = linter.trial.frame();
    let mut flaws = Flaws::default();
    let mut is_supported = true;
    let has_all_paths = paths::walk(&frame, expression, &mut |_, _, _| {}, |outcome, marks| {
        let (outcome, more_marks) = frame.marking(|| match ty {
            Some(ty) => fill(&frame, ty, outcome?),
            None => outcome,
        });
        flaws.marks |= marks | more_marks;
        for failure in failures_in(outcome) {
            match failure {
                // What is no address may still be a value.
                Failure::Malformed(Fault::NotAnInteger) if ty.is_none() => {}
                Failure::Malformed(fault) => flaws.fault = flaws.fault.or(Some(fault)),
                Failure::Unsupported(_) => is_supported = false,
                _ => {}
            }
        }
    });
    if is_supported && has_all_paths {
        linter.collector.counts.checked += 1;
    } else {
        linter.collector.counts.unchecked += 1;
    }
    // A bad operation is bad even where no path leads.
    let undecodable =
        expression.all_ops().find_map(|op| if let OpKind::Faulty(fault) = op.kind { Some(fault) } else { None });
    Flaws { fault: flaws.fault.or(undecodable), ..flaws }
}

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let expression = &entry.entry.expression;
    let mut found = flaws(linter, expression, Some(entry.variable.ty()));
    let has_frame_base = entry.home.is_some_and(|(listing, _)| !listing.function.body().frame_base.entries.is_empty());
    if !has_frame_base && expression.ops.iter().any(|op| matches!(op.kind, OpKind::FrameOffset(_))) {
        found.fault = found.fault.or(Some(Fault::NoFrameBase));
    }
    if let Some(fault) = found.fault {
        linter.report(entry, MALFORMED_LOCATION, None, || format!("is malformed: {fault}"));
    }
    for (rule, flaw) in flaws_of(found.marks) {
        linter.report(entry, rule, None, || format!("is malformed: {flaw}"));
    }
}

/// Checks the expressions of a function's call sites.
pub fn check_calls<'a>(function: &'a Function<'a>, linter: &mut Linter<'a>) {
    for site in &function.body().call_sites {
        let details = site.details();
        let values = details.arguments.iter().flat_map(|argument| [&argument.value, &argument.data_value]);
        for expression in values.chain([&details.target]).flatten() {
            let Some(fault) = flaws(linter, expression, None).fault else { continue };
            linter.collector.meet(MALFORMED_LOCATION, Key::Declaration(function.id()), || {
                let place = site.address().map_or_default(|address| Place::at(function.point_at(address)));
                let message = format!("a call site's expression is malformed: {fault}");
                Finding::new(MALFORMED_LOCATION, message, place).with(Evidence::of_location(expression))
            });
        }
    }
}
