//! What variables should be at a stop, for those who do not judge by it but build on it.

use std::rc::Rc;

use super::inference::Inference;
use super::probe::{Against, Probe, bind_expected};
use super::{Checker, Plan};
use crate::expect::Form;
use crate::expr::bind::{Bound, Node};
use crate::number::Number;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::run::Step;

/// An expression that a variable must equal.
#[derive(Clone)]
pub struct Relation<'a> {
    pub variable: &'a Variable<'a>,
    pub bound: Bound<'a>,
    pub text: String,
    /// The stop at which it was met.
    pub point: Point<'a>,
    reach: Reach<'a>,
}

#[derive(Clone)]
enum Reach<'a> {
    Stop,
    Scope,
    Initializer(Rc<Inference<'a>>),
}

impl<'a> Relation<'a> {
    pub fn has_recurrence(&self) -> bool {
        self.bound.nodes().iter().any(|node| matches!(node.node, Node::Recurrence(_)))
    }

    pub fn holds_at(&self, stop: Point<'a>) -> bool {
        let is_declared = |variable: &Variable<'a>| {
            variable.is_parameter
                || stop.line.zip(variable.declared_at).is_none_or(|(here, declared)| !declared.is_from(here))
        };
        match &self.reach {
            _ if (stop.address, stop.view) == (self.point.address, self.point.view) => true,
            Reach::Stop => false,
            Reach::Scope => is_declared(self.variable) && self.bound.variables().iter().all(|(it, _)| is_declared(it)),
            Reach::Initializer(inference) => inference.holds_at(stop),
        }
    }
}

fn variable_of<'a>(probe: &Probe<'a>) -> Option<&'a Variable<'a>> {
    if let Node::Variable(variable, _) = probe.subject.bound.as_ref()?.node {
        Some(variable).filter(|_| !probe.is_early)
    } else {
        None
    }
}

impl<'a> Checker<'_, 'a> {
    pub fn relations(&self, plan: &Plan<'a>) -> Vec<Relation<'a>> {
        let written = plan.probes.iter().filter_map(|probe| {
            let (check, Against::Relation(bound)) = (&self.checks[probe.check], &probe.against) else { return None };
            let Form::Relation(value) = &check.expectation.form else { return None };
            let reach = if check.is_at_line { Reach::Stop } else { Reach::Scope };
            Some(Relation {
                variable: variable_of(probe)?,
                bound: bound.clone(),
                text: value.text.clone(),
                point: probe.subject.point,
                reach,
            })
        });
        let inferred = plan.initializers.iter().map(|probe| {
            let Inference { variable, relation, initializer, .. } = &*probe.inference;
            Relation {
                variable,
                bound: relation.clone(),
                text: initializer.clone(),
                point: probe.point,
                reach: Reach::Initializer(probe.inference.clone()),
            }
        });
        written.chain(inferred).collect()
    }

    /// Takes the place of [`Checker::observe`].
    pub fn truths(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>) -> Vec<(&'a Variable<'a>, Number)> {
        self.iterations.arrive(step, &plan.loops);
        plan.tracked.iter().for_each(|tracked| self.assignments.update(step, tracked));
        let mut truths: Vec<_> =
            plan.probes.iter().filter_map(|probe| variable_of(probe).zip(self.expected(step, probe))).collect();
        for probe in &plan.initializers {
            let value = step.frame.marking(|| probe.inference.relation.number(&step.frame.at_view(probe.point.view))).0;
            truths.extend(value.map(|value| (probe.inference.variable, value)));
        }
        self.iterations.leave(step, &plan.loops);
        truths
    }

    fn expected(&mut self, step: &Step<'_, 'a>, probe: &Probe<'a>) -> Option<Number> {
        let (frame, check) = (&step.frame.at_view(probe.subject.point.view), &mut self.checks[probe.check]);
        (check.is_at_line || self.assignments.are_set(step, probe)).then_some(())?;
        check.position += 1;
        match (&check.expectation.form, &probe.against) {
            (_, Against::Relation(relation)) => {
                self.iterations.evaluate(step, frame, probe, relation).ok()?;
                frame.marking(|| relation.number(frame)).0.ok()
            }
            (Form::List(values), _) => {
                let value = values.get(check.position - 1)?;
                bind_expected(value, &probe.subject, probe.subject.bound.as_ref()?, frame.modules)
                    .ok()??
                    .number(frame)
                    .ok()
            }
            _ => None,
        }
    }
}
