//! Whether what a call site says about an argument is what the callee was really entered with.

use super::findings::{Key, place_of};
use super::{Checker, Plan};
use crate::analysis::explain::evidence;
use crate::analysis::watchlist::Subject;
use crate::arch::Reg;
use crate::eval::format::{Style, number_text};
use crate::expr::bind::Bound;
use crate::finding::{Finding, Rule};
use crate::number::{Number, little_endian};
use crate::program::lines::View;
use crate::program::ops::{Op, OpKind};
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::run::Step;

/// A parameter whose register on entry some location at this stop asks for.
pub(super) struct ArgumentProbe<'a> {
    parameter: &'a Variable<'a>,
    reg: Reg,
    point: Point<'a>,
}

impl<'a> ArgumentProbe<'a> {
    pub fn add(probes: &mut Vec<Self>, subject: &Subject<'a>) {
        let (point, locations) = (subject.point, subject.bound.iter().flat_map(Bound::variables));
        let expressions = locations.filter_map(|(_, location)| location.at(point.address, point.view));
        for wanted in expressions.flat_map(|expression| expression.entry_registers()) {
            let is_new = probes.iter().all(|known| known.reg != wanted);
            probes.extend(Self::all_at(point).find(|probe| is_new && probe.reg == wanted));
        }
    }

    /// Only a parameter's type tells how many of its register's bits count.
    fn all_at(point: Point<'a>) -> impl Iterator<Item = Self> {
        let (function, point) = (point.function(), point.frames().last().unwrap_or(point));
        let parameters = function.root().variables().iter().filter(|variable| variable.is_parameter);
        parameters.filter_map(move |parameter| match parameter.location().at(function.entry, View(0))?.ops[..] {
            [Op { kind: OpKind::Register(reg), .. }] => Some(Self { parameter, reg, point }),
            _ => None,
        })
    }
}

impl<'a> Plan<'a> {
    /// Checks every argument that came in a register, whether or not a location asks for it.
    pub fn add_arguments(&mut self, point: Point<'a>) {
        self.arguments = ArgumentProbe::all_at(point).collect();
    }
}

impl<'a> Checker<'_, 'a> {
    pub fn has_wrong_argument_at(&self, step: &Step<'_, 'a>) -> bool {
        self.last_wrong_argument == step.number
    }

    pub(super) fn judge_argument(&mut self, step: &Step<'_, 'a>, probe: &ArgumentProbe<'a>) {
        let (frame, parameter) = (&step.frame.at_view(probe.point.view), probe.parameter);
        let Some(kind) = parameter.ty().scalar.filter(|kind| kind.bits() <= 64) else { return };
        let Some(real) = frame.on_entry.and_then(|entry| entry.register(probe.reg)) else { return };
        let Some(described) = frame.marking(|| frame.passed_in(probe.reg)).0 else { return };
        let (real, described) = (Number::new(kind, little_endian(&real)), Number::new(kind, described.bits()));
        if real.same_as(described) || step.process_is_gone() {
            return;
        }
        self.last_wrong_argument = step.number;
        self.findings.count_or_add(Key::of_variable(parameter, Rule::WrongCallSiteValue), || {
            let [real, described] = [real, described].map(|value| number_text(parameter.ty(), value, Style::Machine));
            let name = &parameter.name;
            let message = format!("the call site says that `{name}` was passed as {described}, and it was {real}");
            let mut evidence = evidence(frame, &Bound::variable(parameter), &[]);
            (evidence.expected, evidence.actual) = (Some(real), Some(described));
            evidence.notes = frame.describe_passing(probe.reg).into_iter().collect();
            let place = place_of(step, probe.point, name, self.settings.sources);
            Finding { evidence, ..Finding::new(Rule::WrongCallSiteValue, message, place) }
        });
    }
}
