//! What variables should be, for a job that builds on that and does not judge by it.

use std::rc::Rc;

use super::Check;
use super::initializers::Inference;
use crate::expr::bind::{Bound, Node};
use crate::expr::compile::compile;
use crate::number::Number;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::run::Step;

/// A check that knows the true values of its subjects.
pub trait Truths<'a>: Check<'a> {
    fn relations(&self, plan: &Self::Plan) -> Vec<Relation<'a>>;

    /// Takes the place of [`Check::observe`], and gives each variable's true value at the step.
    fn truths(&mut self, step: &Step<'_, 'a>, plan: &Self::Plan) -> Vec<(&'a Variable<'a>, Number)>;
}

/// An expression that a variable must equal.
#[derive(Clone)]
pub struct Relation<'a> {
    pub variable: &'a Variable<'a>,
    pub bound: Bound<'a>,
    pub text: String,
    /// The stop at which it was met.
    pub point: Point<'a>,
    pub(super) reach: Reach<'a>,
}

/// Where a relation holds.
#[derive(Clone)]
pub(super) enum Reach<'a> {
    Stop,
    Scope,
    Initializer(Rc<Inference<'a>>),
}

impl<'a> Relation<'a> {
    pub fn has_recurrence(&self) -> bool {
        has_recurrence(&self.bound)
    }

    pub fn holds_at(&self, stop: Point<'a>) -> bool {
        if (stop.address, stop.view) == (self.point.address, self.point.view) {
            return true;
        }
        match &self.reach {
            Reach::Stop => false,
            Reach::Scope => {
                let operands = self.bound.variables().into_iter().map(|(operand, _)| operand);
                operands.chain([self.variable]).all(|variable| !stop.is_before_declaration(variable))
            }
            Reach::Initializer(inference) => inference.holds_at(stop),
        }
    }
}

fn has_recurrence(relation: &Bound<'_>) -> bool {
    relation.nodes().iter().any(|node| matches!(node.node, Node::Recurrence(_)))
}

/// Whether `salvage` is sure to write an expression for a variable that must equal `relation` at a point.
pub(super) fn can_be_salvaged<'a>(variable: &Variable<'a>, relation: &Bound<'a>, point: Point<'a>) -> bool {
    variable.ty().scalar.is_some()
        && point.has_automatic(variable)
        && !has_recurrence(relation)
        && compile(relation, point).is_ok()
}
