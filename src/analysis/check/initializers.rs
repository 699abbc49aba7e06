//! Judging variables by their initializers at the stops of a run, and saying why some were not.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Checker;
use super::findings::{Key, place_of};
use super::inference::{Inference, may_reorder};
use super::rounds::{Mismatch, Rounds, Settled};
use crate::analysis::explain::{Cause, evidence};
use crate::analysis::watchlist::Subject;
use crate::arch::Reg;
use crate::eval::Marks;
use crate::eval::format::{Style, number_text};
use crate::eval::frame::Frame;
use crate::eval::modules::Modules;
use crate::expr::bind::{Bound, Node};
use crate::finding::{Finding, Place, Rule};
use crate::number::{Arithmetic, Number};
use crate::program::die::DieId;
use crate::program::ops::OpKind;
use crate::program::stops::Point;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::run::Step;
use crate::source::declaration::Doubt;

pub(super) struct InitializerProbe<'a> {
    subject: Bound<'a>,
    pub point: Point<'a>,
    pub inference: Rc<Inference<'a>>,
    /// Whether the variable can be a round ahead of its operands, or behind them.
    may_be_out_of_step: bool,
    /// Into the tallies.
    tally: usize,
}

struct Details {
    key: Key,
    /// Unless the variable has a finding already.
    finding: Option<Finding>,
    causes: Vec<Cause>,
}

/// How the variables of one name have fared.
#[derive(Default)]
struct Tally {
    name: String,
    is_inferred: bool,
    was_compared: bool,
    out_of_step: u64,
    doubt: Option<Doubt>,
}

#[derive(Default)]
pub(super) struct Initializers {
    /// The declarations of variables that have a written expectation.
    exempt: FxHashSet<DieId>,
    /// By frame and variable.
    rounds: FxHashMap<(u64, DieId), Rounds<Details>>,
    tallies: Vec<Tally>,
    by_name: FxHashMap<String, usize>,
}

impl Initializers {
    pub fn exempt(&mut self, subject: Option<&Bound<'_>>) {
        if let Some(Bound { node: Node::Variable(variable, _), .. }) = subject {
            self.exempt.insert(variable.origin.id());
        }
    }

    pub fn is_exempt(&self, variable: &Variable<'_>) -> bool {
        self.exempt.contains(&variable.origin.id())
    }

    fn tally(&mut self, name: &str) -> usize {
        *self.by_name.entry(name.into()).or_insert_with(|| {
            self.tallies.push(Tally { name: name.into(), ..Tally::default() });
            self.tallies.len() - 1
        })
    }
}

/// The registers that the locations of an expression's variables read at a stop.
fn registers(bound: &Bound<'_>, point: Point<'_>) -> Vec<Reg> {
    let expressions = bound.variables().into_iter().filter_map(|(_, location)| location.at(point.address, point.view));
    let named = expressions.flat_map(|expression| &expression.ops).filter_map(|op| match op.kind {
        OpKind::Register(reg) | OpKind::RegisterValue { reg, .. } | OpKind::TypedRegister(reg, _) => Some(reg),
        _ => None,
    });
    named.filter(|reg| *reg != Reg::RSP).collect()
}

impl<'a> Checker<'_, 'a> {
    pub(super) fn initializer_probe(
        &mut self,
        subject: &Subject<'a>,
        modules: &Modules<'a>,
    ) -> Option<InitializerProbe<'a>> {
        let (point, tally) = (subject.point, self.initializers.tally(&subject.name));
        let inference = match subject.bound.as_ref().filter(|_| self.settings.infers)?.node {
            Node::Variable(variable, _) if self.initializers.is_exempt(variable) => return None,
            Node::Variable(variable, _) => match point.scope.declaring(variable) {
                Some(scope) => self.inferences.get(variable, scope, modules, self.settings.sources),
                None => Err("it is not a local variable".into()),
            },
            _ => Err("it is not a plain variable".into()),
        };
        let known = &mut self.initializers.tallies[tally];
        let inference = inference.map_err(|doubt| known.doubt.get_or_insert(doubt)).ok()?;
        known.is_inferred = true;
        let subject = subject.bound.clone().filter(|_| inference.holds_at(point))?;
        // A value that is computed from the operands' own registers changes when they do.
        let (own, operands) = (registers(&subject, point), registers(&inference.relation, point));
        let is_derived = !own.is_empty()
            && own.iter().all(|reg| operands.contains(reg))
            && operands.iter().all(|reg| own.contains(reg));
        Some(InitializerProbe {
            may_be_out_of_step: may_reorder(point.function()) && !is_derived,
            subject,
            point,
            inference,
            tally,
        })
    }

    pub(super) fn judge_initializer(&mut self, step: &Step<'_, 'a>, probe: &InitializerProbe<'a>) {
        let (frame, inference) = (&step.frame.at_view(probe.point.view), &*probe.inference);
        let (values, marks) = frame
            .marking(|| probe.subject.number(frame).and_then(|actual| Ok((actual, inference.relation.number(frame)?))));
        let Some((actual, expected)) = values.ok().filter(|_| !marks.contains(Marks::UNINITIALIZED)) else {
            self.unchecked += 1;
            return;
        };
        self.initializers.tallies[probe.tally].was_compared = true;
        let key = (step.call.frame, inference.variable.die.id());
        if probe.may_be_out_of_step {
            let settled = self.initializers.rounds.entry(key).or_default().expect(step.call.serial, expected);
            self.settle(settled, probe.tally);
        }
        let is_special = |operand: &Bound<'a>| {
            operand.number(frame).is_ok_and(|value| !value.apply(Arithmetic::Sub, value).is_ok_and(Number::is_zero))
        };
        let was_bypassed = |bound: &Bound<'a>| {
            bound.variables().iter().any(|(_, location)| step.may_have_bypassed(location, probe.point.view))
        };
        let verdict = if actual.same_as(expected) { Ok(()) } else { Err(Some(expected)) };
        self.trace(step, probe.point, || Some((inference.variable, inference.variable.name.to_string())), verdict);
        if verdict.is_ok() {
            self.checked += 1;
        } else if was_bypassed(&probe.subject)
            || was_bypassed(&inference.relation)
            || (probe.point.scope.routine().language != Language::Rust
                && (inference.relation.overflows(frame) || inference.floats.iter().any(is_special)))
        {
            self.unchecked += 1;
        } else if probe.may_be_out_of_step {
            let mut rounds = self.initializers.rounds.remove(&key).unwrap_or_default();
            let settled = rounds.doubt(actual, || self.details(step, frame, probe, actual, expected));
            self.initializers.rounds.insert(key, rounds);
            self.settle(settled, probe.tally);
        } else {
            self.confirm(Mismatch { actual, stops: 1, details: self.details(step, frame, probe, actual, expected) });
        }
    }

    fn details(
        &self,
        step: &Step<'_, 'a>,
        frame: &Frame<'_, 'a>,
        probe: &InitializerProbe<'a>,
        actual: Number,
        expected: Number,
    ) -> Details {
        let Inference { variable, initializer, relation, .. } = &*probe.inference;
        let key = Key::of_variable(variable, Rule::WrongValue);
        let finding = (!self.findings.has(&key)).then(|| {
            let [actual, expected] =
                [actual, expected].map(|value| number_text(probe.subject.ty, value, Style::Machine));
            let message =
                format!("`{}` reads {actual}, but its initializer `{initializer}` is {expected}", variable.name);
            let mut evidence = evidence(frame, &probe.subject, &[relation]);
            (evidence.expected, evidence.actual) = (Some(expected), Some(actual));
            Finding {
                evidence,
                ..Finding::new(
                    Rule::WrongValue,
                    message,
                    place_of(step, probe.point, &variable.name, self.settings.sources),
                )
            }
        });
        let candidates = if self.findings.seeks_cause(&key) { &Cause::ALL[..] } else { &[] };
        let causes = candidates
            .iter()
            .copied()
            .filter(|cause| cause.fits(frame, &probe.subject, Some(relation), expected))
            .collect();
        Details { key, finding, causes }
    }

    fn settle(&mut self, settled: Option<Settled<Details>>, tally: usize) {
        match settled {
            Some(Settled::Wrong(mismatch)) => self.confirm(mismatch),
            Some(Settled::Excused(stops)) => {
                self.unchecked += stops;
                self.initializers.tallies[tally].out_of_step += stops;
            }
            None => {}
        }
    }

    fn confirm(&mut self, Mismatch { stops, details, .. }: Mismatch<Details>) {
        self.checked += stops;
        let index =
            self.findings.count_or_add(details.key, || details.finding.expect("a first mismatch has its finding"));
        self.findings.narrow_causes(index, |cause| details.causes.contains(cause));
        self.findings.add_stops(index, stops - 1);
    }

    pub(super) fn settle_initializers(&mut self) {
        let mut pending: Vec<_> = self.initializers.rounds.drain().filter_map(|(_, rounds)| rounds.end()).collect();
        pending.sort_by_key(|mismatch| mismatch.details.finding.as_ref().and_then(|finding| finding.place.step));
        pending.into_iter().for_each(|mismatch| self.confirm(mismatch));
    }

    /// Says why a variable was only shown, or was not judged everywhere.
    pub(super) fn explain_silence(&mut self, has_expectation: impl Fn(&str) -> bool) {
        let tallies = std::mem::take(&mut self.initializers.tallies);
        let about = |name: &str| Place { variable: Some(name.into()), ..Place::default() };
        for Tally { name, out_of_step, .. } in tallies.iter().filter(|tally| tally.out_of_step > 0) {
            let message = format!(
                "`{name}` was not judged at {out_of_step} of its stops, where it had the value that its initializer has in the loop's next or previous round"
            );
            self.note(Rule::Unchecked, message, about(name));
        }
        let Some(request) = self.request.filter(|_| self.settings.infers) else { return };
        for name in request.subjects.iter().map(|subject| &subject.text).filter(|name| !has_expectation(name)) {
            let reason = match tallies.iter().find(|tally| tally.name == *name) {
                Some(Tally { was_compared: true, .. }) => continue,
                Some(Tally { is_inferred: true, .. }) => "no stop after its declaration had both it and its operands",
                Some(Tally { doubt: Some(doubt), .. }) => doubt,
                _ => "the run never stopped in its scope",
            };
            self.note(
                Rule::Unchecked,
                format!("`{name}` was not checked, because {reason}; --expect can say what it must be"),
                about(name),
            );
        }
        if request.subjects.is_empty() && self.checked == 0 {
            let last = tallies
                .iter()
                .rev()
                .find_map(|tally| Some(format!(" (for `{}`: {})", tally.name, tally.doubt.as_ref()?)));
            let message = format!(
                "nothing was checked, because no variable has an expectation or a usable initializer{}",
                last.unwrap_or_default()
            );
            self.note(Rule::Unchecked, message, Place::default());
        }
    }
}
