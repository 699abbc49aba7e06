//! Weighing one expectation at one stop. It holds, it fails, the value is missing, or we cannot tell.

use super::iterations::{Iterations, Uncounted};
use super::printed::{self, Match};
use super::probe::{Against, Probe, bind_expected};
use super::progress::Progress;
use crate::checks::trace;
use crate::eval::format::{Style, number_text};
use crate::eval::frame::Frame;
use crate::eval::object::Object;
use crate::eval::storage::{self, Storage};
use crate::eval::{Absence, Failure};
use crate::expect::llvm::{Arguments, DebugValue, LlvmOperand};
use crate::expect::pattern::Pattern;
use crate::expect::{Form, Property, Value};
use crate::expr::bind::{BindError, Bound, Node};
use crate::number::{Kind, Number};
use crate::program::declarator::Spelling;
use crate::program::location::Location;
use crate::program::ops::Fault;
use crate::program::types::{Builtin, Flavor};
use crate::query::compare::{Difference, first_difference, require_whole};
use crate::query::reading::{Doubt, Reading, excuse_expressions, value_text};
use crate::report::{Level, Rule, rules};
use crate::run::Step;
use crate::syntax::without_whitespace;

pub const WRONG_LOCATION: Rule = Rule {
    name: "wrong-location",
    level: Level::Error,
    summary: "A variable's location is not of the expected form",
    explanation: "\
        A location is not of the form that an expectation asks for with `has`, `is writable` or `is optimized-out`.",
};

pub(super) enum Judgement {
    Holds,
    /// This value was seen for a blank.
    Observed(String),
    Differs {
        expected: String,
        /// The expected value, if it is one number.
        number: Option<Number>,
        /// For two aggregates, where they differ.
        part: Option<Box<Difference>>,
    },
    /// The words follow the subject's name.
    Fails(Rule, String),
    Missing(Absence),
    CannotTell(Untold),
}

/// Why an expectation could not be compared at a stop.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Untold {
    #[error("it is optimized out")]
    OptimizedOut,
    #[error(transparent)]
    Doubt(Doubt),
    /// gdb refuses to compute with a value that is optimized out.
    #[error(transparent)]
    Computed(Absence),
    #[error("an operand is optimized out")]
    OperandOptimizedOut,
    #[error("an operand cannot be read: {0}")]
    OperandUnreadable(Failure),
    #[error("`{0}` is not in scope there")]
    NotInScope(String),
    #[error("{0}")]
    Invalid(String),
    #[error("the DIExpression has no value: {0}")]
    Llvm(Fault),
    #[error(transparent)]
    Uncounted(Uncounted),
    #[error("its value is that of the next or the previous iteration, and the loop may be peeled or rotated")]
    OffByOne,
    #[error("floating-point operations may have been fused or reordered")]
    Rounding,
    #[error("it holds an address, which would differ in the next run")]
    Address,
    #[error("it is too large to write")]
    TooLarge,
    #[error("`...` leaves out a part of the value; make it blank, and run `check --update`")]
    Elided,
}

impl From<BindError> for Untold {
    fn from(error: BindError) -> Self {
        match error {
            BindError::UnknownName(name) => Self::NotInScope(name),
            BindError::Invalid(reason) => Self::Invalid(reason),
        }
    }
}

impl Judgement {
    fn of_operand(failure: Failure) -> Self {
        Self::CannotTell(match failure {
            Failure::Unavailable(_) => Untold::OperandOptimizedOut,
            Failure::Undefined(_) => Untold::Doubt(Doubt::Failed(failure)),
            other => Untold::OperandUnreadable(other),
        })
    }

    /// The verdict that a page draws, with the expected value if that is one number.
    pub fn for_trace(&self) -> Option<trace::Verdict> {
        match self {
            Self::Holds | Self::Observed(_) => Some(trace::Verdict::Right),
            Self::Differs { number, .. } => Some(trace::Verdict::wrong(*number)),
            _ => None,
        }
    }
}

/// Gives a reading's value, or else the judgement that its lack of one is.
fn require<T>(reading: Reading<T>) -> Result<T, Judgement> {
    match reading {
        Reading::Shown(value) | Reading::Recovered(value) => Ok(value),
        Reading::Unavailable(absence) => Err(Judgement::Missing(absence)),
        Reading::CannotTell(doubt) => Err(Judgement::CannotTell(Untold::Doubt(doubt))),
    }
}

/// A subject, all of which can be read.
struct Actual<'a> {
    object: Object<'a>,
    /// This is `None` for an aggregate.
    number: Option<Number>,
}

/// One expectation at one stop of the run.
#[derive(Clone, Copy)]
pub(super) struct Weighing<'w, 'a> {
    pub step: &'w Step<'w, 'a>,
    pub frame: &'w Frame<'w, 'a>,
    pub probe: &'w Probe<'a>,
    pub progress: &'w Progress,
}

impl<'w, 'a> Weighing<'w, 'a> {
    pub fn weigh(self, iterations: &mut Iterations<'a>) -> Judgement {
        let judgement = self.weigh_form(iterations).unwrap_or_else(|judgement| judgement);
        if matches!(judgement, Judgement::Differs { .. }) {
            let read: Vec<&Bound<'a>> = self.probe.subject.bound.iter().chain(self.probe.operands()).collect();
            if let Some(doubt) = excuse_expressions(self.step, self.frame.view, &read) {
                return Judgement::CannotTell(Untold::Doubt(doubt));
            }
        }
        judgement
    }

    /// An `Err` is a judgement that was reached early.
    fn weigh_form(self, iterations: &mut Iterations<'a>) -> Result<Judgement, Judgement> {
        let is_absent = |value: &Value| value.text == Value::OPTIMIZED_OUT;
        match (&self.progress.expectation.form, &self.probe.against) {
            (Form::Is(property), _) => self.weigh_property(*property),
            (Form::Type(wanted), _) => Ok(self.weigh_type(wanted)),
            (Form::Has(pattern), _) => self.weigh_pattern(pattern),
            (Form::Relation(value), _) if is_absent(value) => self.weigh_property(Property::OptimizedOut),
            (Form::List(values), _) if values.get(self.progress.position).is_some_and(is_absent) => {
                self.weigh_property(Property::OptimizedOut)
            }
            (Form::Llvm(value), _) if value.operands.iter().any(|operand| matches!(operand, LlvmOperand::Dead)) => {
                self.weigh_property(Property::OptimizedOut)
            }
            (_, Against::Unbound(error)) => self.actual().map(|_| Judgement::CannotTell(error.clone().into())),
            (Form::Llvm(value), Against::Llvm { location, operands }) => self.weigh_llvm(value, location, operands),
            (Form::Llvm(_), _) => Err(Judgement::Missing(Absence::OutOfScope)),
            (Form::Relation(value), Against::Relation(relation)) => self.weigh_relation(value, relation, iterations),
            (Form::Relation(value), _) => Ok(self.compare(&self.actual()?, value, None)),
            (Form::List(values), _) => self.weigh_list(values),
            (Form::Blank, _) => Ok(match printed::for_blank(self.frame, &self.actual()?.object) {
                Ok(text) => Judgement::Observed(text),
                Err(reason) => Judgement::CannotTell(reason),
            }),
        }
    }

    fn subject(self) -> Result<&'w Bound<'a>, Judgement> {
        self.probe.subject.bound.as_ref().ok_or(Judgement::Missing(Absence::OutOfScope))
    }

    fn read(self) -> Reading<Actual<'a>> {
        let frame = self.frame;
        Reading::of(frame, || {
            let object = self.probe.subject.bound.as_ref().ok_or(Absence::OutOfScope)?.object(frame)?;
            if object.ty.scalar.is_some() {
                return Ok(Actual { number: Some(object.number(frame)?), object });
            }
            require_whole(frame, &object)?;
            Ok(Actual { object, number: None })
        })
    }

    fn actual(self) -> Result<Actual<'a>, Judgement> {
        require(if self.progress.expectation.is_guality { self.read().without_recovered() } else { self.read() })
    }

    fn weigh_relation(
        self,
        value: &Value,
        relation: &Bound<'a>,
        iterations: &mut Iterations<'a>,
    ) -> Result<Judgement, Judgement> {
        let Progress { is_at_line, expectation, .. } = self.progress;
        // The loop's operands are taken in at its first iteration, whether or not the subject is there then.
        let counted = iterations.evaluate(self.step, self.frame, self.probe, relation);
        let actual = self.actual();
        if let Err(reason) = counted
            && (actual.is_ok() || expectation.is_optional || !is_at_line)
        {
            return Ok(Judgement::CannotTell(Untold::Uncounted(reason)));
        }
        let actual = actual?;
        let judgement = self.compare(&actual, value, Some(relation));
        // An optimizer may peel an iteration or rotate the loop; over a scope, the body steps the variable.
        let may_be_off =
            !self.probe.counting.is_empty() && (!is_at_line || self.step.site.code.function.is_optimized());
        if let (Judgement::Differs { .. }, Some(number)) = (&judgement, actual.number)
            && may_be_off
            && iterations.is_off_by_one(self.step, self.frame, self.probe.expectation, relation, number)
        {
            return Ok(Judgement::CannotTell(Untold::OffByOne));
        }
        Ok(judgement)
    }

    fn weigh_list(self, values: &[Value]) -> Result<Judgement, Judgement> {
        let actual = self.actual()?;
        let Some(value) = values.get(self.progress.position) else {
            let text = value_text(self.frame, self.subject()?, Style::Human);
            let what =
                format!("reads {text} at stop {}, and the list ends at {}", self.progress.position + 1, values.len());
            return Ok(Judgement::Fails(rules::WRONG_VALUE, what));
        };
        if printed::compare(self.frame, &actual.object, &value.text) == Match::Same {
            return Ok(Judgement::Holds);
        }
        Ok(match bind_expected(value, &self.probe.subject, self.frame.modules) {
            Ok(expected) => self.compare(&actual, value, expected.as_ref()),
            Err(error) => Judgement::CannotTell(error.into()),
        })
    }

    /// Compares the subject with an expression, or where there is none or it differs, with the text as it was written.
    fn compare(self, actual: &Actual<'a>, value: &Value, expected: Option<&Bound<'a>>) -> Judgement {
        let frame = self.frame;
        let differs = match (actual.number, expected) {
            (_, None) => Judgement::Differs { expected: value.text.clone(), number: None, part: None },
            (Some(number), Some(expected)) => {
                match expected.number(frame).and_then(|wide| actual.object.fitted(wide)) {
                    Err(failure) => return Judgement::of_operand(failure),
                    Ok(expected) if expected.same_as(number) => return Judgement::Holds,
                    Ok(expected) => {
                        let text = number_text(actual.object.ty, expected, Style::Machine);
                        Judgement::Differs { expected: text, number: Some(expected), part: None }
                    }
                }
            }
            (None, Some(expected)) => {
                match expected.object(frame).and_then(|other| first_difference(frame, &actual.object, &other)) {
                    Err(failure) => return Judgement::of_operand(failure),
                    Ok(None) => return Judgement::Holds,
                    Ok(part) => Judgement::Differs {
                        expected: value_text(frame, expected, Style::Machine),
                        number: None,
                        part: part.map(Box::new),
                    },
                }
            }
        };
        match printed::compare(frame, &actual.object, &value.text) {
            Match::Same => Judgement::Holds,
            Match::SameAsFarAsWritten => Judgement::CannotTell(Untold::Elided),
            Match::Different => differs,
        }
    }

    fn weigh_llvm(
        self,
        value: &DebugValue,
        location: &'a Location<'a>,
        operands: &[Bound<'a>],
    ) -> Result<Judgement, Judgement> {
        let (frame, subject) = (self.frame, self.subject()?);
        let loader = self.step.site.code.module.program.loader;
        let (offset, ty) = match value.fragment {
            Some((offset, bits)) => {
                (Some(offset), loader.builtin(Builtin::Number(Kind::unsigned(bits as u8), Flavor::Plain)))
            }
            None => (None, subject.ty),
        };
        let actual = require(Reading::of(frame, || {
            let whole = subject.object(frame)?;
            offset.map_or(whole.clone(), |offset| whole.part(ty, offset)).number(frame)
        }))?;
        let evaluate = || {
            let mut sources = operands.iter();
            let number = |operand: &LlvmOperand| match operand {
                LlvmOperand::Source(..) => sources.next().ok_or(Absence::OutOfScope)?.number(frame),
                other => other.fixed_value(frame.machine),
            };
            let arguments = value.operands.iter().map(number).collect::<Result<Vec<_>, _>>()?;
            match frame.locate_with(frame.select(location)?, &mut Arguments(&arguments, ()))? {
                Storage::Whole(storage::Place::Value(result))
                    if result.kind().is_float() && actual.kind().is_float() =>
                {
                    Ok(result.convert(actual.kind()))
                }
                // A value is the variable's bits, extended if it has fewer.
                Storage::Whole(storage::Place::Value(result)) => Ok(Number::new(actual.kind(), result.extended())),
                storage => Object::filling(frame, ty, storage)?.number(frame),
            }
        };
        Ok(match evaluate() {
            Ok(expected) if expected.same_as(actual) => Judgement::Holds,
            Ok(expected) => {
                let number = value.fragment.is_none().then_some(expected);
                Judgement::Differs { expected: number_text(ty, expected, Style::Machine), number, part: None }
            }
            Err(Failure::Malformed(fault)) => Judgement::CannotTell(Untold::Llvm(fault)),
            Err(failure) => Judgement::of_operand(failure),
        })
    }

    fn weigh_property(self, property: Property) -> Result<Judgement, Judgement> {
        let computed =
            || Judgement::Fails(WRONG_LOCATION, "is a computed value, which a debugger cannot assign to".into());
        let is_a_place = |place| matches!(place, storage::Place::Memory(_) | storage::Place::Register(_));
        Ok(match (property, self.read().without_recovered()) {
            (Property::OptimizedOut, Reading::Unavailable(_)) | (Property::Available, Reading::Shown(_)) => {
                Judgement::Holds
            }
            (Property::OptimizedOut, Reading::Shown(_)) => {
                Judgement::Fails(WRONG_LOCATION, "is available, and was expected to be optimized out".into())
            }
            (Property::Available, Reading::Unavailable(absence)) => {
                Judgement::Fails(rules::MISSING_VALUE, format!("is not available: {absence}"))
            }
            (Property::Writable, Reading::Unavailable(Absence::NoEntryValue | Absence::ImplicitPointer)) => computed(),
            (_, reading) => {
                if require(reading)?.object.places().all(is_a_place) {
                    Judgement::Holds
                } else {
                    computed()
                }
            }
        })
    }

    fn weigh_pattern(self, pattern: &Pattern) -> Result<Judgement, Judgement> {
        let &(_, location) = self.subject()?.variables().first().ok_or(Judgement::Missing(Absence::NoLocation))?;
        let expression = self.frame.select(location).map_err(Judgement::Missing)?;
        if pattern.matches(expression) {
            return Ok(Judgement::Holds);
        }
        Ok(Judgement::Fails(WRONG_LOCATION, format!("has the location `{expression}`, which does not match")))
    }

    fn weigh_type(self, wanted: &str) -> Judgement {
        let subject = &self.probe.subject;
        let of_function = || {
            let routines = subject.point.function().unit().program.routines_named(&subject.name);
            routines.first().map(|scope| scope.routine().origin.spelled(Spelling::Expanded))
        };
        match subject.bound.as_ref().map(|bound| bound.ty.spelled(Spelling::Expanded)).or_else(of_function) {
            Some(text) if without_whitespace(&text) == without_whitespace(wanted) => Judgement::Holds,
            Some(text) => {
                Judgement::Fails(rules::WRONG_VALUE, format!("has the type `{text}`, where `{wanted}` is expected"))
            }
            None => Judgement::Missing(Absence::OutOfScope),
        }
    }

    /// A missing value is a failure only at a named line, and only if the expectation needs one there.
    pub fn settle_missing(self, judgement: Judgement) -> Judgement {
        let Judgement::Missing(absence) = judgement else { return judgement };
        let Progress { expectation, is_at_line, .. } = self.progress;
        if matches!(expectation.form, Form::Blank) {
            Judgement::Observed(Value::OPTIMIZED_OUT.into())
        } else if expectation.is_guality && !self.probe.subject.bound.as_ref().is_some_and(is_stored) {
            Judgement::CannotTell(Untold::Computed(absence))
        } else if !is_at_line || expectation.is_optional {
            Judgement::CannotTell(Untold::OptimizedOut)
        } else {
            judgement
        }
    }

    pub fn rule_broken(self, judgement: &Judgement) -> Option<Rule> {
        match judgement {
            Judgement::Holds | Judgement::Observed(_) | Judgement::CannotTell(_) => None,
            Judgement::Fails(rule, _) => Some(*rule),
            Judgement::Missing(_) => Some(rules::MISSING_VALUE),
            Judgement::Differs { .. } if self.probe.may_round_otherwise => Some(rules::SUSPECT_VALUE),
            Judgement::Differs { .. } => Some(rules::WRONG_VALUE),
        }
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
