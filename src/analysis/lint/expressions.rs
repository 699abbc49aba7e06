//! Expressions that break DWARF's rules on some path.

use super::{Entry, Linter, paths};
use crate::eval::object::Object;
use crate::eval::storage::{Place, Storage};
use crate::eval::{Failure, Marks};
use crate::finding::{self, Finding, Rule};
use crate::program::function::Function;
use crate::program::ops::{Expression, Fault, OpKind};
use crate::program::types::Type;

#[derive(Default)]
struct Flaws {
    fault: Option<Fault>,
    marks: Marks,
    is_untold: bool,
}

/// `ty` is `None` for an expression that gives a value, and no location.
fn flaws<'a>(linter: &Linter<'a>, expression: &'a Expression<'a>, ty: Option<&'a Type<'a>>) -> Flaws {
    let (frame, mut flaws) = (linter.trial.frame(), Flaws::default());
    let is_whole = paths::walk(&frame, expression, &mut |_, _, _| {}, |outcome, marks| {
        let filled = |storage: Storage<'a>| {
            let Some(ty) = ty else { return Ok(storage) };
            let object = Object::filling(&frame, ty, storage)?;
            object
                .storage
                .bits(&frame, 0, object.width().clamp(1, 128) as u32)
                .failure
                .filter(|it| matches!(it, Failure::Malformed(_)) && object.width() > 0)
                .map_or(Ok(object.storage), Err)
        };
        let (outcome, more) = frame.marking(|| outcome.and_then(filled));
        flaws.marks |= marks | more;
        let failures: Vec<Failure> = match outcome {
            Ok(storage) => storage
                .parts(0, u64::MAX)
                .filter_map(|(place, ..)| if let Place::Missing(failure) = place { Some(failure) } else { None })
                .collect(),
            Err(failure) => vec![failure],
        };
        for failure in failures {
            match failure {
                // What is no address may still be a value.
                Failure::Malformed(Fault::NotAnInteger) if ty.is_none() => {}
                Failure::Malformed(fault) => flaws.fault = flaws.fault.or(Some(fault)),
                other => flaws.is_untold |= matches!(other, Failure::Unsupported(_)),
            }
        }
    });
    // A bad operation is bad even where no path leads.
    let undecodable =
        expression.all_ops().find_map(|op| if let OpKind::Faulty(fault) = op.kind { Some(fault) } else { None });
    Flaws { fault: flaws.fault.or(undecodable), is_untold: flaws.is_untold || !is_whole, ..flaws }
}

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let (expression, ty) = (&entry.entry.expression, entry.variable.ty());
    let mut found = flaws(linter, expression, Some(ty));
    let has_frame_base = entry.home.is_some_and(|(code, _)| !code.function.body().frame_base.entries.is_empty());
    if !has_frame_base && expression.ops.iter().any(|op| matches!(op.kind, OpKind::FrameOffset(_))) {
        found.fault = found.fault.or(Some(Fault::NoFrameBase));
    }
    *if found.is_untold { &mut linter.unchecked } else { &mut linter.checked } += 1;
    if let Some(fault) = found.fault {
        linter.report(entry, Rule::MalformedLocation, None, || format!("is malformed: {fault}"));
    }
    for (rule, flaw) in Rule::of_marks(found.marks) {
        linter.report(entry, rule, None, || format!("is malformed: {flaw}"));
    }
}

/// The expressions of a function's call sites.
pub fn check_calls<'a>(function: &'a Function<'a>, linter: &mut Linter<'a>) {
    for site in &function.body().call_sites {
        let details = site.details();
        let values = details.arguments.iter().flat_map(|argument| [&argument.value, &argument.data_value]);
        for expression in values.chain([&details.target]).flatten() {
            let found = flaws(linter, expression, None);
            *if found.is_untold { &mut linter.unchecked } else { &mut linter.checked } += 1;
            let Some(fault) = found.fault else { continue };
            linter.add(function.die.id(), Rule::MalformedLocation, || {
                let place =
                    site.address().map(|address| finding::Place::at(function.point_at(address))).unwrap_or_default();
                let mut finding = Finding::new(
                    Rule::MalformedLocation,
                    format!("a call site's expression is malformed: {fault}"),
                    place,
                );
                finding.evidence.location = Some(expression.to_string());
                finding
            });
        }
    }
}
