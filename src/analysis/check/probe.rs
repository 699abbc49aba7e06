//! An expectation bound at one stop, ready to be judged each time the stop is reached.

use super::Checker;
use super::iterations::Counting;
use super::placing::mistake;
use crate::analysis::watchlist::{Subject, bind_outwards};
use crate::error::Error;
use crate::eval::modules::Modules;
use crate::expect::{Form, Value};
use crate::expr::bind::{BindError, Binder, Bound};
use crate::number::Kind;
use crate::program::die::DieId;
use crate::program::location::Location;
use crate::program::stops::Point;
use crate::program::types::Flavor;
use crate::program::variable::Variable;
use crate::run::Site;

/// What the subject is compared with.
pub(super) enum Against<'a> {
    /// The form needs nothing bound beforehand.
    Form,
    Relation(Bound<'a>),
    Llvm {
        location: &'a Location<'a>,
        operands: Vec<Bound<'a>>,
    },
    /// An operand is not in scope at this stop.
    Nothing(String),
}

pub(super) struct Probe<'a> {
    pub check: usize,
    pub subject: Subject<'a>,
    pub against: Against<'a>,
    /// For each recurrence in the relation, operands first.
    pub counting: Vec<Counting>,
    /// Over a whole scope: whether the stop comes before its variables are declared or in place.
    pub is_early: bool,
    /// Of the variables in the subject and the operands.
    pub identities: Vec<DieId>,
}

pub(super) fn is_early<'a>(site: &Site<'a>, point: Point<'a>, variable: &Variable<'a>) -> bool {
    let is_undeclared = !variable.is_parameter
        && point.line.zip(variable.declared_at).is_some_and(|(here, declared)| declared.is_from(here));
    point.has_automatic(variable) && (is_undeclared || (site.is_in_prologue && !variable.location().is_list))
}

impl<'a> Probe<'a> {
    pub fn operands(&self) -> Vec<&Bound<'a>> {
        match &self.against {
            Against::Relation(bound) => vec![bound],
            Against::Llvm { operands, .. } => operands.iter().collect(),
            Against::Form | Against::Nothing(_) => Vec::new(),
        }
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'a Variable<'a>, &'a Location<'a>)> {
        self.subject.bound.iter().chain(self.operands()).flat_map(Bound::variables).collect::<Vec<_>>().into_iter()
    }
}

/// Binds an expected value, converted to the subject's type as an assignment would.
pub(super) fn bind_expected<'a>(
    value: &Value,
    subject: &Subject<'a>,
    target: &Bound<'a>,
    modules: &Modules<'a>,
) -> Result<Option<Bound<'a>>, BindError> {
    let Some(expr) = &value.expr else { return Ok(None) };
    let wraps_at = target.ty.scalar.filter(|kind| !kind.is_float() && target.ty.flavor() != Flavor::Bool);
    let binder = Binder {
        replacement: subject.replacement,
        recurrence_kind: wraps_at.or(Some(Kind::I64)),
        ..Binder::new(subject.point, modules)
    };
    match (binder.expr_as(expr, target.ty.scalar), target.ty.scalar) {
        (bound, Some(_)) => binder.convert(bound?, target.ty).map(Some),
        (bound, None) => Ok(bound.ok().filter(|bound| bound.ty.scalar.is_none())),
    }
}

impl<'a> Checker<'_, 'a> {
    /// `None` where the expectation is for another compiler.
    pub(super) fn probe(
        &mut self,
        site: &Site<'a>,
        modules: &Modules<'a>,
        check: usize,
        subject: &Subject<'a>,
    ) -> Result<Option<Probe<'a>>, Error> {
        if !self.applies_to(check, site.code.function.unit()) {
            return Ok(None);
        }
        let (expectation, point) = (&self.checks[check].expectation, subject.point);
        let against = match (&expectation.form, &subject.bound) {
            (_, None) => bind_outwards(&expectation.subject, point.frames(), modules).map(|_| Against::Form),
            (Form::Relation(value), Some(target)) => bind_expected(value, subject, target, modules)
                .map(|bound| bound.map_or(Against::Form, Against::Relation)),
            (Form::Llvm(value), Some(_)) => {
                let binder = Binder { replacement: subject.replacement, ..Binder::new(point, modules) };
                let operands = value.expressions().map(|expr| binder.expr(expr)).collect::<Result<_, _>>();
                operands.map(|operands| Against::Llvm {
                    location: site.code.module.program.loader.location_of(value.expression()),
                    operands,
                })
            }
            _ => Ok(Against::Form),
        };
        let against = match against {
            Ok(against) => against,
            Err(BindError::UnknownName(name)) => Against::Nothing(format!("`{name}` is not in scope there")),
            Err(BindError::Invalid(reason)) if expectation.is_gdbs => Against::Nothing(reason),
            Err(BindError::Invalid(reason)) => return Err(mistake(expectation, None, reason)),
        };
        let counting = if let Against::Relation(bound) = &against {
            self.iterations.counting(bound, subject, self.checks[check].is_at_line)
        } else {
            Vec::new()
        };
        let mut probe =
            Probe { check, subject: subject.clone(), against, counting, is_early: false, identities: Vec::new() };
        probe.identities = probe.variables().map(|(variable, _)| variable.die.id()).collect();
        probe.is_early =
            !self.checks[check].is_at_line && probe.variables().any(|(variable, _)| is_early(site, point, variable));
        Ok(Some(probe))
    }
}
