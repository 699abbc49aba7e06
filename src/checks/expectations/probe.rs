//! An expectation bound at one stop, ready to be weighed each time the stop is reached.

use super::ExpectationId;
use super::iterations::{Counting, Iterations};
use super::progress::Progress;
use crate::checks::locations::LocationProbe;
use crate::checks::{Inputs, NewSite};
use crate::eval::modules::Modules;
use crate::expect::{self, Form, Value};
use crate::expr::bind::{BindError, Binder, Bound, Node};
use crate::number::Kind;
use crate::program::die::DieId;
use crate::program::location::Location;
use crate::program::producer::allows_loose_rounding;
use crate::program::types::Flavor;
use crate::program::variable::Variable;
use crate::query::{Subject, bind_outwards};

/// What the subject is compared with.
pub(super) enum Against<'a> {
    /// The form needs nothing bound beforehand.
    Form,
    Relation(Bound<'a>),
    Llvm {
        location: &'a Location<'a>,
        operands: Vec<Bound<'a>>,
    },
    /// An operand means nothing at this stop.
    Unbound(BindError),
}

pub(super) struct Probe<'a> {
    pub expectation: ExpectationId,
    pub subject: Subject<'a>,
    pub against: Against<'a>,
    /// There is one for each recurrence in the relation, operands first.
    pub counting: Vec<Counting>,
    /// Over a whole scope, whether the stop comes before its variables are declared or in place.
    pub is_early: bool,
    /// Compilers may fuse or reorder floating-point operations, and the subject then really has another value.
    pub may_round_otherwise: bool,
    /// The variables in the subject and the operands.
    pub variable_ids: Vec<DieId>,
    /// The subject's locations, which must be well formed.
    pub locations: Vec<LocationProbe<'a>>,
}

impl<'a> Probe<'a> {
    pub fn bind(
        id: ExpectationId,
        progress: &Progress,
        subject: Subject<'a>,
        new: &NewSite<'_, 'a>,
        iterations: &Iterations<'a>,
        inputs: Inputs<'_>,
    ) -> Result<Self, expect::Error> {
        let expectation = &progress.expectation;
        let against = match bind_operands(progress, &subject, new.modules) {
            Ok(against) => against,
            Err(BindError::Invalid(reason)) if !expectation.is_guality => return Err(expectation.mistake(None, reason)),
            Err(error) => Against::Unbound(error),
        };
        let mut probe = Self {
            expectation: id,
            subject,
            against,
            counting: Vec::new(),
            is_early: false,
            may_round_otherwise: false,
            variable_ids: Vec::new(),
            locations: Vec::new(),
        };
        if let Against::Relation(relation) = &probe.against {
            probe.may_round_otherwise = relation.nodes().into_iter().any(is_float_arithmetic)
                && (allows_loose_rounding(inputs.build_command) || new.site.code.function.rounds_loosely());
            probe.counting = iterations.counting(relation, &probe.subject, progress.is_at_line);
        }
        for (variable, _) in probe.variables() {
            probe.variable_ids.push(variable.die.id());
            probe.is_early |= !progress.is_at_line && new.site.is_before_declaration(probe.subject.point, variable);
        }
        if !expectation.is_guality {
            LocationProbe::add(&mut probe.locations, new.site, &probe.subject);
        }
        Ok(probe)
    }

    pub fn relation(&self) -> Option<&Bound<'a>> {
        if let Against::Relation(relation) = &self.against { Some(relation) } else { None }
    }

    pub fn operands(&self) -> Vec<&Bound<'a>> {
        match &self.against {
            Against::Relation(bound) => vec![bound],
            Against::Llvm { operands, .. } => operands.iter().collect(),
            Against::Form | Against::Unbound(_) => Vec::new(),
        }
    }

    pub fn variables(&self) -> Vec<(&'a Variable<'a>, &'a Location<'a>)> {
        self.subject.bound.iter().chain(self.operands()).flat_map(Bound::variables).collect()
    }
}

fn is_float_arithmetic(node: &Bound<'_>) -> bool {
    matches!(node.node, Node::Arithmetic(..)) && node.ty.scalar.is_some_and(Kind::is_float)
}

fn bind_operands<'a>(
    progress: &Progress,
    subject: &Subject<'a>,
    modules: &Modules<'a>,
) -> Result<Against<'a>, BindError> {
    if subject.bound.is_none() {
        // Binding it again tells why it failed.
        bind_outwards(&progress.expectation.subject, subject.point.frames(), modules)?;
        return Ok(Against::Form);
    }
    Ok(match &progress.expectation.form {
        Form::Relation(value) => bind_expected(value, subject, modules)?.map_or(Against::Form, Against::Relation),
        Form::Llvm(value) => {
            let binder = Binder { replacement: subject.replacement, ..Binder::new(subject.point, modules) };
            let operands = value.expressions().map(|expr| binder.expr(expr)).collect::<Result<_, _>>()?;
            let loader = subject.point.function().unit().program.loader;
            Against::Llvm { location: loader.location_of(value.expression()), operands }
        }
        _ => Against::Form,
    })
}

/// Binds an expected value, converted to the subject's type as an assignment would. Gives `None` for one that can only
/// be compared with the subject's printed form.
pub(super) fn bind_expected<'a>(
    value: &Value,
    subject: &Subject<'a>,
    modules: &Modules<'a>,
) -> Result<Option<Bound<'a>>, BindError> {
    let (Some(expr), Some(Bound { ty, .. })) = (&value.expr, &subject.bound) else { return Ok(None) };
    let wraps_at = ty.scalar.filter(|kind| !kind.is_float() && ty.flavor() != Flavor::Bool);
    let binder = Binder {
        replacement: subject.replacement,
        recurrence_kind: wraps_at.or(Some(Kind::I64)),
        ..Binder::new(subject.point, modules)
    };
    let bound = binder.expr_as(expr, ty.scalar);
    if ty.scalar.is_some() {
        return binder.convert(bound?, ty).map(Some);
    }
    Ok(bound.ok().filter(|bound| bound.ty.scalar.is_none()))
}
