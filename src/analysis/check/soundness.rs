//! Whether a variable's location is well formed, and can be read, at a stop.

use std::cell::Cell;

use super::Checker;
use super::findings::{Key, place_of};
use super::probe::is_early;
use crate::analysis::explain::evidence;
use crate::analysis::watchlist::Subject;
use crate::eval::Failure;
use crate::eval::object::Object;
use crate::eval::shortcut::{Shortcut, register_inputs};
use crate::expr::bind::{Bound, Node};
use crate::finding::{Finding, Rule};
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::run::{Site, Step};

/// A variable whose location must be well formed and readable at a stop.
pub(super) struct SoundnessProbe<'a> {
    pub variable: &'a Variable<'a>,
    pub bound: Bound<'a>,
    pub point: Point<'a>,
    /// Before a variable is set, the pointers in its location may not be either.
    pub is_early: bool,
    /// Whether it reads nothing from the machine, and so need be judged only once. Then, whether it has been.
    pub constant_is_judged: Option<Cell<bool>>,
    /// The checks that fail with it.
    pub checks: Vec<usize>,
}

impl<'a> SoundnessProbe<'a> {
    pub fn add(probes: &mut Vec<Self>, site: &Site<'a>, subject: &Subject<'a>, check: Option<usize>) {
        let point = subject.point;
        for (variable, location) in subject.bound.iter().flat_map(Bound::variables) {
            let Some(expression) = location.at(point.address, point.view) else { continue };
            let is_same = |probe: &&mut Self| {
                std::ptr::eq(probe.variable, variable)
                    && location.at(point.address, probe.point.view).is_some_and(|own| std::ptr::eq(own, expression))
            };
            if let Some(known) = probes.iter_mut().find(is_same) {
                known.checks.extend(check);
            } else if Shortcut::of(&site.code, point.view, expression, variable.ty().size.unwrap_or(0)).is_none() {
                let bound = Bound { ty: variable.ty(), node: Node::Variable(variable, location) };
                probes.push(Self {
                    variable,
                    bound,
                    point,
                    is_early: is_early(site, point, variable),
                    constant_is_judged: register_inputs(expression).filter(Vec::is_empty).map(|_| Cell::new(false)),
                    checks: check.into_iter().collect(),
                });
            }
        }
    }
}

impl<'a> Checker<'_, 'a> {
    pub(super) fn judge_soundness(&mut self, step: &Step<'_, 'a>, probe: &SoundnessProbe<'a>) {
        if probe.constant_is_judged.as_ref().is_some_and(|is_judged| is_judged.replace(true)) {
            return;
        }
        let frame = &step.frame.at_view(probe.point.view);
        let first_bits = |object: Object<'a>| {
            object.storage.bits(frame, 0, object.width().clamp(1, 128) as u32).failure.filter(|_| object.width() > 0)
        };
        let (failure, marks) = frame.marking(|| probe.bound.object(frame).map_or_else(Some, first_bits));
        let failure = failure.filter(|failure| match failure {
            Failure::Malformed(_) => true,
            Failure::Unreadable(_) => {
                !probe.is_early
                    && !step.may_have_bypassed(probe.variable.location(), probe.point.view)
                    && !step.process_is_gone()
            }
            _ => false,
        });
        let failure = failure.map(|failure| (Rule::MalformedLocation, None, Some(failure)));
        for (rule, flaw, failure) in
            failure.into_iter().chain(Rule::of_marks(marks).map(|(rule, flaw)| (rule, Some(flaw), None)))
        {
            let index = self.findings.count_or_add(Key::of_variable(probe.variable, rule), || {
                let (name, flaw) =
                    (&probe.variable.name, failure.map_or(flaw.unwrap_or_default().into(), |it| it.to_string()));
                let message = format!("in the location of `{name}`, {flaw}");
                let mut evidence = evidence(frame, &probe.bound, &[]);
                evidence.notes.clear();
                Finding {
                    evidence,
                    ..Finding::new(rule, message, place_of(step, probe.point, name, self.settings.sources))
                }
            });
            for &check in &probe.checks {
                let known = &mut self.checks[check].findings;
                known.extend((!known.contains(&index)).then_some(index));
            }
        }
    }
}
