//! Judging one expectation at one stop. It holds, it fails, the value is missing, or we cannot tell.

use super::findings::{Key, place_of};
use super::printed::{has_address, is_same_text, without_string_addresses};
use super::probe::{Against, Probe, bind_expected};
use super::{Check, Checker};
use crate::analysis::explain::{evidence, value_text};
use crate::analysis::watchlist::Subject;
use crate::eval::format::{Style, number_text, write_value};
use crate::eval::frame::Frame;
use crate::eval::object::Object;
use crate::eval::storage::{Bits, Place, Storage};
use crate::eval::{Absence, Failure, Marks};
use crate::expect::llvm::{Arguments, DebugValue, Operand};
use crate::expect::{Expectation, Form, Property, Value};
use crate::expr::bind::{Bound, Node};
use crate::finding::{Finding, Rule};
use crate::number::{Arithmetic, Kind, Number, low_bits};
use crate::program::declarator::Spelling;
use crate::program::function::Function;
use crate::program::location::Location;
use crate::program::types::{Builtin, Flavor};
use crate::run::Step;
use crate::syntax::without_whitespace;

enum Judgement {
    Holds,
    /// With the expected value as text, and as a number if it is one.
    Differs(String, Option<Number>),
    Fails(Rule, String),
    Missing(Absence),
    CannotTell(String),
}

impl From<Failure> for Judgement {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unavailable(absence) => Self::Missing(absence),
            other => Self::CannotTell(other.to_string()),
        }
    }
}

/// A subject's value. A scalar is compared as a number, and anything else by its text.
enum Actual<'a> {
    Number(Object<'a>, Number),
    Text(String),
}

fn read<'a>(frame: &Frame<'_, 'a>, subject: &Bound<'a>) -> Result<Actual<'a>, Failure> {
    let object = subject.object(frame)?;
    if object.ty.scalar.is_some() {
        return object.number(frame).map(|value| Actual::Number(object, value));
    }
    let mut text = String::new();
    write_value(&mut text, frame, &Ok(object), Style::Machine).failure.map_or(Ok(Actual::Text(text)), Err)
}

fn operand_failed(failure: Failure) -> Judgement {
    Judgement::CannotTell(match failure {
        Failure::Unavailable(_) => "an operand is optimized out".into(),
        Failure::Undefined(reason) => reason.into(),
        other => format!("an operand cannot be read: {other}"),
    })
}

/// Whether a value prints as it was written: in either style, and a string with or without its address.
fn prints_as<'a>(frame: &Frame<'_, 'a>, subject: &Bound<'a>, written: &str) -> bool {
    [Style::Machine, Style::Human]
        .into_iter()
        .map(|style| value_text(frame, subject, style))
        .any(|text| is_same_text(&text, written) || is_same_text(&without_string_addresses(&text), written))
}

fn compare<'a>(
    frame: &Frame<'_, 'a>,
    subject: &Bound<'a>,
    actual: &Actual<'a>,
    value: &Value,
    expected: Option<&Bound<'a>>,
) -> Judgement {
    let (text, number) = match (actual, expected) {
        (Actual::Number(object, actual), Some(expected)) => {
            // A bitfield holds the low bits of what it is given.
            let fitted = |number: Number| {
                object.number_from(Bits {
                    value: number.bits() & low_bits(object.width() as u32),
                    known: 0,
                    failure: None,
                })
            };
            match expected.number(frame).and_then(fitted) {
                Ok(number) if number.same_as(*actual) => return Judgement::Holds,
                Ok(number) => (number_text(subject.ty, number, Style::Machine), Some(number)),
                Err(failure) => return operand_failed(failure),
            }
        }
        (Actual::Text(actual), Some(expected)) => match read(frame, expected) {
            Ok(Actual::Text(text)) if text != *actual => (text, None),
            Ok(_) => return Judgement::Holds,
            Err(failure) => return operand_failed(failure),
        },
        (_, None) => (value.text.clone(), None),
    };
    if prints_as(frame, subject, &value.text) { Judgement::Holds } else { Judgement::Differs(text, number) }
}

fn compare_llvm<'a>(
    frame: &Frame<'_, 'a>,
    subject: &Bound<'a>,
    value: &DebugValue,
    location: &'a Location<'a>,
    operands: &[Bound<'a>],
) -> Result<Judgement, Failure> {
    let loader = frame.code().ok_or(Absence::NoLocation)?.module.program.loader;
    let whole = subject.object(frame)?;
    let (actual, ty) = match value.fragment {
        Some((offset, bits)) => {
            let ty = loader.builtin(Builtin::Number(Kind::unsigned(bits as u8), Flavor::Plain));
            (whole.part(ty, offset).number(frame)?, ty)
        }
        None => (whole.number(frame)?, subject.ty),
    };
    let mut sources = operands.iter();
    let number = |operand: &Operand| match operand {
        Operand::Source(..) => sources.next().ok_or(Absence::OutOfScope)?.number(frame),
        other => other.fixed_value(frame.machine),
    };
    let expected = value.operands.iter().map(number).collect::<Result<Vec<_>, _>>().and_then(|arguments| {
        match frame.locate_with(frame.select(location)?, &mut Arguments(&arguments, ()))? {
            // A value is the variable's bits, extended if it has fewer.
            Storage::Whole(Place::Value(result)) if result.kind().is_float() && actual.kind().is_float() => {
                Ok(result.convert(actual.kind()))
            }
            Storage::Whole(Place::Value(result)) => Ok(Number::new(actual.kind(), result.extended())),
            storage => Object::filling(frame, ty, storage)?.number(frame),
        }
    });
    Ok(match expected {
        Ok(expected) if expected.same_as(actual) => Judgement::Holds,
        Ok(expected) => Judgement::Differs(
            number_text(ty, expected, Style::Machine),
            Some(expected).filter(|_| value.fragment.is_none()),
        ),
        Err(Failure::Malformed(fault)) => Judgement::CannotTell(format!("the DIExpression has no value: {fault}")),
        Err(failure) => operand_failed(failure),
    })
}

fn judge_property<'a>(frame: &Frame<'_, 'a>, subject: Option<&Bound<'a>>, property: Property) -> Judgement {
    let (actual, marks) = frame.marking(|| read(frame, subject.ok_or(Absence::OutOfScope)?).map(drop));
    let actual =
        actual.and_then(|()| if marks.contains(Marks::RECOVERED) { Err(Absence::NoEntryValue.into()) } else { Ok(()) });
    let is_writable = || {
        subject
            .and_then(|subject| subject.object(frame).ok())
            .is_some_and(|object| object.places().all(|place| matches!(place, Place::Memory(_) | Place::Register(_))))
    };
    match (property, actual) {
        (Property::OptimizedOut, Err(Failure::Unavailable(_))) | (Property::Available, Ok(())) => Judgement::Holds,
        (Property::OptimizedOut, Ok(())) => {
            Judgement::Fails(Rule::WrongLocation, "is available, and was expected to be optimized out".into())
        }
        (Property::Writable, Ok(())) if is_writable() => Judgement::Holds,
        (Property::Writable, Ok(()) | Err(Failure::Unavailable(Absence::NoEntryValue | Absence::ImplicitPointer))) => {
            Judgement::Fails(Rule::WrongLocation, "is a computed value, which a debugger cannot assign to".into())
        }
        (Property::Available, Err(Failure::Unavailable(absence))) => {
            Judgement::Fails(Rule::MissingValue, format!("is not available: {absence}"))
        }
        (_, Err(failure)) => failure.into(),
    }
}

fn judge_type(subject: &Subject<'_>, wanted: &str) -> Judgement {
    let function = || {
        subject
            .point
            .function()
            .unit()
            .program
            .routines_named(&subject.name)
            .first()
            .map(|it| it.routine().origin.spelled(Spelling::Expanded))
    };
    match subject.bound.as_ref().map(|bound| bound.ty.spelled(Spelling::Expanded)).or_else(function) {
        Some(text) if without_whitespace(&text) == without_whitespace(wanted) => Judgement::Holds,
        Some(text) => {
            Judgement::Fails(Rule::WrongValue, format!("has the type `{text}`, where `{wanted}` is expected"))
        }
        None => Judgement::Missing(Absence::OutOfScope),
    }
}

/// gdb prints `<optimized out>` for a variable or a part of one, and refuses to compute with it.
fn is_stored(bound: &Bound<'_>) -> bool {
    match &bound.node {
        Node::Variable(..) => true,
        Node::Member(whole, _) => is_stored(whole),
        Node::Index(parts) => parts[0].ty.scalar.is_none() && is_stored(&parts[0]),
        _ => false,
    }
}

/// Compilers may fuse or reorder floating-point operations, and the variable then really has another value.
fn may_be_rounded_otherwise<'a>(relation: &Bound<'a>, function: &'a Function<'a>) -> bool {
    let computes = |node: &&Bound<'_>| {
        matches!(node.node, Node::Arithmetic(Arithmetic::Add | Arithmetic::Sub | Arithmetic::Mul | Arithmetic::Div, _))
            && node.ty.scalar.is_some_and(Kind::is_float)
    };
    relation.nodes().iter().any(computes) && function.rounds_loosely()
}

impl<'a> Checker<'_, 'a> {
    fn weigh(&mut self, step: &Step<'_, 'a>, frame: &Frame<'_, 'a>, probe: &Probe<'a>) -> Judgement {
        let check = &mut self.checks[probe.check];
        let (form, position) = (&check.expectation.form, check.position);
        let wants_nothing = match form {
            Form::Is(property) => return judge_property(frame, probe.subject.bound.as_ref(), *property),
            Form::Type(wanted) => return judge_type(&probe.subject, wanted),
            Form::Relation(value) => value.text == Value::OPTIMIZED_OUT,
            Form::List(values) => values.get(position).is_some_and(|value| value.text == Value::OPTIMIZED_OUT),
            Form::Llvm(value) => value.operands.iter().any(|operand| matches!(operand, Operand::Dead)),
            _ => false,
        };
        if wants_nothing {
            return judge_property(frame, probe.subject.bound.as_ref(), Property::OptimizedOut);
        }
        let Some(subject) = &probe.subject.bound else { return Judgement::Missing(Absence::OutOfScope) };
        match (form, &probe.against) {
            (Form::Has(pattern), _) => {
                return match subject
                    .variables()
                    .first()
                    .ok_or(Absence::NoLocation)
                    .and_then(|(_, location)| frame.select(location))
                {
                    Ok(expression) if pattern.matches(expression) => Judgement::Holds,
                    Ok(expression) => Judgement::Fails(
                        Rule::WrongLocation,
                        format!("has the location `{expression}`, which does not match"),
                    ),
                    Err(absence) => Judgement::Missing(absence),
                };
            }
            (Form::Llvm(value), Against::Llvm { location, operands }) => {
                return compare_llvm(frame, subject, value, location, operands).unwrap_or_else(Judgement::from);
            }
            _ => {}
        }
        // The loop's operands are taken in at its first iteration, whether or not the subject is there then.
        let counted = if let Against::Relation(relation) = &probe.against {
            self.iterations.evaluate(step, frame, probe, relation)
        } else {
            Ok(())
        };
        let actual = match frame.marking(|| read(frame, subject)) {
            (Ok(_), marks) if marks.contains(Marks::UNINITIALIZED) => {
                return Judgement::CannotTell("it is marked as not yet initialized".into());
            }
            (Ok(_), marks) if check.expectation.is_gdbs && marks.contains(Marks::RECOVERED) => {
                return Judgement::Missing(Absence::NoEntryValue);
            }
            (Ok(actual), _) => actual,
            (Err(_), _)
                if (check.expectation.is_optional || !check.is_at_line)
                    && let Err(reason) = counted =>
            {
                return Judgement::CannotTell(reason);
            }
            (Err(failure), _) => return failure.into(),
        };
        match (form, &probe.against, counted) {
            (_, Against::Nothing(reason), _) => Judgement::CannotTell(reason.clone()),
            (.., Err(reason)) => Judgement::CannotTell(reason),
            (Form::Relation(value), Against::Relation(expected), _) => {
                // An optimizer may peel an iteration or rotate the loop; over a scope, the body steps the variable.
                let may_be_off =
                    !probe.counting.is_empty() && (!check.is_at_line || step.site.code.function.is_optimized());
                let judgement = compare(frame, subject, &actual, value, Some(expected));
                if let (Judgement::Differs(..), Actual::Number(_, actual), true) = (&judgement, actual, may_be_off)
                    && self.iterations.is_off_by_one(step, frame, probe.check, expected, actual)
                {
                    let reason = "its value is that of the next or the previous iteration, \
                                  and the loop may be peeled or rotated";
                    return Judgement::CannotTell(reason.into());
                }
                judgement
            }
            (Form::Relation(value), ..) => compare(frame, subject, &actual, value, None),
            (Form::List(values), ..) => match values.get(position) {
                None => Judgement::Fails(
                    Rule::WrongValue,
                    format!(
                        "reads {} at stop {}, and the list ends at {}",
                        value_text(frame, subject, Style::Human),
                        position + 1,
                        values.len()
                    ),
                ),
                Some(value) if prints_as(frame, subject, &value.text) => Judgement::Holds,
                Some(value) => match bind_expected(value, &probe.subject, subject, frame.modules) {
                    Ok(expected) => compare(frame, subject, &actual, value, expected.as_ref()),
                    Err(error) => Judgement::CannotTell(error.to_string()),
                },
            },
            _ => match without_string_addresses(&value_text(frame, subject, Style::Machine)) {
                text if has_address(&text) => {
                    Judgement::CannotTell("it holds an address, which would differ in the next run".into())
                }
                text => {
                    check.observed.push(text);
                    Judgement::Holds
                }
            },
        }
    }

    pub(super) fn judge(&mut self, step: &Step<'_, 'a>, probe: &Probe<'a>) {
        let Check { is_at_line, reached, expectation: Expectation { is_gdbs, .. }, .. } = self.checks[probe.check];
        if probe.is_early
            || (is_gdbs && reached > 0 && !self.settings.judges_every_stop)
            || (!is_at_line && !self.assignments.are_set(step, probe))
        {
            return;
        }
        let frame = &step.frame.at_view(probe.subject.point.view);
        let judgement = self.weigh(step, frame, probe);
        if !matches!(judgement, Judgement::Holds) && step.process_is_gone() {
            return;
        }
        let check = &mut self.checks[probe.check];
        check.reached += 1;
        check.position += usize::from(is_at_line || !matches!(judgement, Judgement::Missing(_)));
        let judgement = match judgement {
            Judgement::Missing(_) if matches!(check.expectation.form, Form::Blank) => {
                check.observed.push(Value::OPTIMIZED_OUT.into());
                Judgement::Holds
            }
            Judgement::Missing(absence) if is_gdbs && !probe.subject.bound.as_ref().is_some_and(is_stored) => {
                Judgement::CannotTell(absence.to_string())
            }
            Judgement::Missing(_) if !is_at_line || check.expectation.is_optional => {
                Judgement::CannotTell(super::IS_OPTIMIZED_OUT.into())
            }
            other => other,
        };
        let is_told = !matches!(judgement, Judgement::CannotTell(_) | Judgement::Missing(_));
        check.compared += u64::from(is_told);
        *if is_told { &mut self.checked } else { &mut self.unchecked } += 1;
        let subject = || Some((probe.subject.bound.as_ref()?.variables().first()?.0, probe.subject.name.clone()));
        match &judgement {
            Judgement::Holds => self.trace(step, probe.subject.point, subject, Ok(())),
            Judgement::Differs(_, expected) => self.trace(step, probe.subject.point, subject, Err(*expected)),
            _ => {}
        }
        let check = &mut self.checks[probe.check];
        match judgement {
            Judgement::Holds => {}
            Judgement::CannotTell(reason) if check.untold.0 == 0 => check.untold = (1, reason),
            Judgement::CannotTell(_) => check.untold.0 += 1,
            failure => self.report(step, frame, probe, failure),
        }
    }

    fn report(&mut self, step: &Step<'_, 'a>, frame: &Frame<'_, 'a>, probe: &Probe<'a>, failure: Judgement) {
        let (subject, relation) =
            (&probe.subject, if let Against::Relation(bound) = &probe.against { Some(bound) } else { None });
        let function = step.site.code.function;
        let rule = match &failure {
            Judgement::Fails(rule, _) => *rule,
            Judgement::Missing(_) => Rule::MissingValue,
            _ if self.findings.has(&Key::Check(probe.check, Rule::WrongValue)) => Rule::WrongValue,
            _ if self.findings.has(&Key::Check(probe.check, Rule::SuspectValue)) => Rule::SuspectValue,
            _ if relation.is_some_and(|relation| may_be_rounded_otherwise(relation, function)) => Rule::SuspectValue,
            _ => Rule::WrongValue,
        };
        let check = &mut self.checks[probe.check];
        let index = self.findings.count_or_add(Key::Check(probe.check, rule), || {
            let shown = |style| subject.bound.as_ref().map(|bound| value_text(frame, bound, style));
            let mut evidence =
                subject.bound.as_ref().map(|bound| evidence(frame, bound, &probe.operands())).unwrap_or_default();
            evidence.expectation = Some(check.expectation.text.clone());
            let what = match (&failure, &check.expectation.form) {
                (Judgement::Differs(expected, _), form) => {
                    (evidence.expected, evidence.actual) = (Some(expected.clone()), shown(Style::Machine));
                    let actual = shown(Style::Machine).unwrap_or_default();
                    match form {
                        Form::Relation(value) if value.text != *expected => {
                            format!("reads {actual}, but `{}` is {expected}", value.text)
                        }
                        Form::List(_) => {
                            format!("reads {actual} at stop {}, where {expected} is expected", check.position)
                        }
                        _ => format!("reads {actual}, where {expected} is expected"),
                    }
                }
                (Judgement::Missing(absence), _) => format!("is optimized out: {absence}"),
                (Judgement::Fails(_, what) | Judgement::CannotTell(what), _) => what.clone(),
                (Judgement::Holds, _) => String::new(),
            };
            if rule == Rule::SuspectValue {
                evidence.notes.push(
                    "the compiler may fuse or reorder floating-point operations here, which changes the real value"
                        .into(),
                );
            }
            let place = place_of(step, subject.point, &subject.name, self.settings.sources);
            Finding { evidence, ..Finding::new(rule, format!("`{}` {what}", subject.name), place) }
        });
        if !check.findings.contains(&index) {
            check.findings.push(index);
        }
        if rule == Rule::SuspectValue {
            // It has been neither confirmed nor refuted.
            (check.compared, self.checked, self.unchecked) = (check.compared - 1, self.checked - 1, self.unchecked + 1);
            check.untold = (check.untold.0 + 1, "floating-point operations may have been fused or reordered".into());
        }
        if let (Judgement::Differs(_, Some(expected)), Some(bound)) = (failure, &subject.bound) {
            self.findings.narrow_causes(index, |cause| cause.fits(frame, bound, relation, expected));
        }
    }
}
