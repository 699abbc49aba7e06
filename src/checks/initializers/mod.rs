//! Judging a variable by its initializer: after `int c = a < b;`, `c` must be `a < b` while none of the three changes.

mod inference;
mod rounds;

use std::rc::Rc;

use cranelift_entity::PrimaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

pub use inference::{Inference, rounds_floats};
use inference::{Inferences, may_reorder};
use rounds::{Mismatch, Rounds, Settled};

use super::cause::{Cause, Causes};
use super::evidence::evidence;
use super::passages::is_searched;
use super::relation::{Reach, can_be_salvaged};
use super::{Check, Context, Error, Flow, GO_ON, NewModule, NewSite, Relation, Search, Truths, trace, unless_empty};
use crate::eval::format::{Style, number_text};
use crate::eval::frame::Frame;
use crate::eval::modules::Modules;
use crate::expr::bind::Bound;
use crate::number::{Arithmetic, Number};
use crate::program::die::DieId;
use crate::program::function::Function;
use crate::program::stops::Point;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::query::Subject;
use crate::query::reading::{Reading, excuse_expressions};
use crate::report::{Collector, Finding, Key, Place, Witness, rules};
use crate::run::{Ending, Interest, PerCall, Step};
use crate::source::declaration::Objection;
use crate::syntax::without_whitespace;
use crate::table::index_type;
use crate::x86::Reg;

index_type!(NameId);

pub struct Initializers<'a> {
    search: Search,
    /// The functions in which it has looked.
    searched: FxHashSet<DieId>,
    inferences: Inferences<'a>,
    rounds: PerCall<FxHashMap<DieId, Rounds<Failure>>>,
    names: PrimaryMap<NameId, Name>,
    name_ids: FxHashMap<String, NameId>,
    causes: Causes,
}

/// How the variables of one name have fared, for saying why they were not judged.
#[derive(Default)]
struct Name {
    text: String,
    is_inferred: bool,
    /// What it has been compared with.
    witness: Option<Witness>,
    stops_out_of_step: u64,
    objection: Option<Objection>,
}

/// One variable at one stop.
pub struct InitializerProbe<'a> {
    subject: Bound<'a>,
    point: Point<'a>,
    inference: Rc<Inference<'a>>,
    /// Whether the variable can be a round ahead of its operands, or behind them.
    may_be_out_of_step: bool,
    name: NameId,
}

/// What is kept of a mismatch until it is known to be a fault.
struct Failure {
    key: Key,
    /// This is `None` if the variable has a finding already.
    finding: Option<Finding>,
    causes: Vec<Cause>,
}

impl<'a> Initializers<'a> {
    /// The variables that it finds in a search become the subjects of later checks.
    pub fn new(search: Search) -> Self {
        Self {
            search,
            searched: FxHashSet::default(),
            inferences: Inferences::default(),
            rounds: PerCall::default(),
            names: PrimaryMap::new(),
            name_ids: FxHashMap::default(),
            causes: Causes::default(),
        }
    }

    fn watch_function(
        &mut self,
        function: &'a Function<'a>,
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
        context: &mut Context<'_, 'a>,
    ) {
        let region = context.inputs.region;
        for scope in function.scopes().filter(|scope| region.has_routine(*scope)) {
            let can_be_judged = |variable: &'a Variable<'a>| {
                !variable.location().entries.is_empty()
                    && !context.expected_variables.contains(&variable.origin.id())
                    && self.inferences.get(variable, scope, modules, &mut context.passages).is_ok()
            };
            if scope.variables().iter().any(can_be_judged) {
                for address in function.stop_addresses().filter(|address| scope.contains(*address)) {
                    interest.instruction(function, address);
                }
            }
        }
    }

    fn probe(
        &mut self,
        subject: &Subject<'a>,
        modules: &Modules<'a>,
        context: &mut Context<'_, 'a>,
    ) -> Option<InitializerProbe<'a>> {
        let point = subject.point;
        let new_name = || self.names.push(Name { text: subject.name.clone(), ..Name::default() });
        let name = *self.name_ids.entry(subject.name.clone()).or_insert_with(new_name);
        let bound = subject.bound.as_ref()?;
        let inference = match subject.variable() {
            None => Err("it is not a plain variable".into()),
            Some(variable) if context.expected_variables.contains(&variable.origin.id()) => return None,
            Some(variable) => match point.scope.declaring(variable) {
                Some(scope) => self.inferences.get(variable, scope, modules, &mut context.passages),
                None => Err("it is not a local variable".into()),
            },
        };
        let inference = match inference {
            Ok(inference) => inference,
            Err(objection) => {
                self.names[name].objection.get_or_insert(objection);
                return None;
            }
        };
        self.names[name].is_inferred = true;
        if !inference.holds_at(point) {
            return None;
        }
        // A value that is computed from the operands' own registers changes when they do.
        let own = registers(bound, point);
        let is_derived = !own.is_empty() && own == registers(&inference.relation, point);
        let may_be_out_of_step = may_reorder(point.function()) && !is_derived;
        Some(InitializerProbe { subject: bound.clone(), point, inference, may_be_out_of_step, name })
    }

    fn judge(&mut self, step: &Step<'_, 'a>, probe: &InitializerProbe<'a>, context: &mut Context<'_, 'a>) {
        let frame = &step.frame.at_view(probe.point.view);
        let inference = &*probe.inference;
        let read = || Ok((probe.subject.number(frame)?, inference.relation.number(frame)?));
        let Some((actual, expected)) = Reading::of(frame, read).value() else {
            context.collector.counts.unchecked += 1;
            return;
        };
        self.names[probe.name].witness = Some(inference.witness());
        let variable = inference.variable.die.id();
        if probe.may_be_out_of_step {
            let confirm_rest = |ended| confirm_pending(ended, &mut self.causes, &mut context.collector);
            let settled = self.rounds.of_retiring(step, confirm_rest).entry(variable).or_default().expect(expected);
            self.settle(settled, probe.name, &mut context.collector);
        }
        let is_right = actual.same_as(expected);
        if let Some(trace) = context.inputs.trace {
            let verdict = if is_right { trace::Verdict::Right } else { trace::Verdict::wrong(Some(expected)) };
            trace.note_verdict(step, probe.point, (inference.variable, &inference.variable.name), verdict);
        }
        if is_right {
            context.collector.counts.checked += 1;
        } else if is_excused(step, frame, probe) {
            context.collector.counts.unchecked += 1;
        } else {
            let describe = || describe(step, probe, actual, expected, &self.causes, context);
            let settled = if probe.may_be_out_of_step {
                self.rounds.of(step).entry(variable).or_default().doubt(actual, describe)
            } else {
                Some(Settled::Wrong(Mismatch { actual, stops: 1, details: describe() }))
            };
            self.settle(settled, probe.name, &mut context.collector);
        }
    }

    fn settle(&mut self, settled: Option<Settled<Failure>>, name: NameId, collector: &mut Collector) {
        match settled {
            Some(Settled::Wrong(mismatch)) => confirm(mismatch, &mut self.causes, collector),
            Some(Settled::Excused(stops)) => {
                collector.counts.unchecked += stops;
                self.names[name].stops_out_of_step += stops;
            }
            None => {}
        }
    }

    /// Says why a variable was only shown, or was not judged everywhere.
    fn explain_silence(&self, context: &mut Context<'_, 'a>) {
        let has_checked = context.collector.counts.checked > 0;
        let witnesses = context.collector.witnesses.clone();
        let mut note = |message, place| context.collector.remark(Finding::new(rules::UNCHECKED, message, place));
        for Name { text, stops_out_of_step, .. } in self.names.values().filter(|name| name.stops_out_of_step > 0) {
            let message = format!(
                "`{text}` was not judged at {stops_out_of_step} of its stops, where it had the value that its initializer \
                 has in the loop's next or previous round"
            );
            note(message, Place::default().of_variable(text));
        }
        let Some(subjects) = context.watchlist.as_ref().map(|watchlist| &watchlist.request.subjects) else { return };
        for text in subjects.values().map(|subject| &subject.text) {
            let reason = match self.name_ids.get(text).map(|id| &self.names[*id]) {
                _ if context.expected_names.contains(&without_whitespace(text)) => continue,
                _ if witnesses.has_any(text) => continue,
                Some(Name { is_inferred: true, .. }) => "no stop after its declaration had both it and its operands",
                Some(Name { objection: Some(objection), .. }) => objection,
                _ => "the run never stopped in its scope",
            };
            let message = format!("`{text}` was not checked, because {reason}; --expect can say what it must be");
            note(message, Place::default().of_variable(text));
        }
        if subjects.is_empty() && !has_checked {
            let example = |name: &Name| Some(format!(" (for `{}`: {})", name.text, name.objection.as_ref()?));
            let example = self.names.values().rev().find_map(example).unwrap_or_default();
            let message =
                format!("nothing was checked, because no variable has an expectation or a usable initializer{example}");
            note(message, Place::default());
        }
    }
}

/// The registers, other than the stack pointer, that the locations of an expression's variables read at a stop.
fn registers(bound: &Bound<'_>, point: Point<'_>) -> Vec<Reg> {
    let expressions = bound.variables().into_iter().filter_map(|(_, location)| location.at(point.address, point.view));
    let mut registers: Vec<Reg> = expressions.flat_map(|expression| expression.registers()).collect();
    registers.retain(|reg| *reg != Reg::RSP);
    registers.sort();
    registers.dedup();
    registers
}

/// In C and C++, the compiler owes no particular result after an overflow, nor under `-ffast-math` for a NaN or an
/// infinity.
fn is_excused<'a>(step: &Step<'_, 'a>, frame: &Frame<'_, 'a>, probe: &InitializerProbe<'a>) -> bool {
    let Inference { relation, floats, .. } = &*probe.inference;
    let is_finite = |value: Number| value.apply(Arithmetic::Sub, value).is_ok_and(Number::is_zero);
    let is_undefined = || {
        relation.overflows(frame) || floats.iter().any(|float| float.number(frame).is_ok_and(|value| !is_finite(value)))
    };
    excuse_expressions(step, probe.point.view, &[&probe.subject, relation]).is_some()
        || (probe.point.scope.routine().language != Language::Rust && is_undefined())
}

fn describe<'a>(
    step: &Step<'_, 'a>,
    probe: &InitializerProbe<'a>,
    actual: Number,
    expected: Number,
    causes: &Causes,
    context: &Context<'_, 'a>,
) -> Failure {
    let frame = &step.frame.at_view(probe.point.view);
    let Inference { variable, initializer, relation, .. } = &*probe.inference;
    let key = Key::of_variable(variable);
    let known = context.collector.find(rules::WRONG_VALUE, &key);
    let finding = known.is_none().then(|| {
        let [actual, expected] = [actual, expected].map(|value| number_text(probe.subject.ty, value, Style::Machine));
        let name = &variable.name;
        let source = if variable.is_parameter { "argument" } else { "initializer" };
        let message = format!("`{name}` reads {actual}, but its {source} `{initializer}` is {expected}");
        let mut evidence = evidence(frame, &probe.subject, &[relation]).with_values(expected, actual);
        if !variable.is_parameter && can_be_salvaged(variable, relation, probe.point) {
            evidence.salvage_arguments = Some(vec![name.to_string()]);
        }
        Finding::new(rules::WRONG_VALUE, message, context.place(step, probe.point, name)).with(evidence)
    });
    let candidates = causes.candidates(known, &context.collector).iter().copied();
    let causes = candidates.filter(|cause| cause.fits(frame, &probe.subject, Some(relation), expected)).collect();
    Failure { key, finding, causes }
}

fn confirm(Mismatch { stops, details, .. }: Mismatch<Failure>, causes: &mut Causes, collector: &mut Collector) {
    collector.counts.checked += stops;
    let id =
        collector.meet(rules::WRONG_VALUE, details.key, || details.finding.expect("a first mismatch has its finding"));
    causes.narrow(id, collector, |cause| details.causes.contains(cause));
    collector[id].count += stops - 1;
}

/// Once a call has ended, no next round can excuse the mismatches that are still pending in it.
fn confirm_pending(
    rounds: impl IntoIterator<Item = (DieId, Rounds<Failure>)>,
    causes: &mut Causes,
    collector: &mut Collector,
) {
    let mut pending: Vec<_> = rounds.into_iter().filter_map(|(_, rounds)| rounds.end()).collect();
    pending.sort_by_key(|mismatch| mismatch.details.finding.as_ref().map(|it| (it.place.step, it.message.clone())));
    for mismatch in pending {
        confirm(mismatch, causes, collector);
    }
}

impl<'a> Check<'a> for Initializers<'a> {
    type Plan = Vec<InitializerProbe<'a>>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        if self.search == Search::Program {
            let sources = context.inputs.sources;
            let units = module.program.units().iter().filter(|unit| is_searched(unit, sources));
            for function in units.flat_map(|unit| unit.functions()) {
                self.searched.insert(function.id());
                self.watch_function(function, module.modules, module.interest, context);
            }
        }
        Ok(())
    }

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        if self.search == Search::Subjects {
            return unless_empty(
                new.subjects.iter().filter_map(|subject| self.probe(subject, new.modules, context)).collect(),
            );
        }
        let mut probes = Vec::new();
        if self.searched.contains(&new.site.code.function.id()) {
            for local in context.inputs.region.locals_at(new.site) {
                if let Some(probe) = self.probe(&local, new.modules, context) {
                    probes.push(probe);
                    new.subjects.push(local);
                }
            }
        }
        unless_empty(probes)
    }

    fn observe(&mut self, step: &Step<'_, 'a>, probes: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        for probe in probes {
            self.judge(step, probe, context);
        }
        GO_ON
    }

    fn finish(&mut self, _: Ending, context: &mut Context<'_, 'a>) {
        let rounds = std::mem::take(&mut self.rounds).into_values().flatten();
        confirm_pending(rounds, &mut self.causes, &mut context.collector);
        for name in self.names.values() {
            if let Some(witness) = name.witness {
                context.collector.witnesses.add(&name.text, witness);
            }
        }
        self.explain_silence(context);
    }
}

impl<'a> Truths<'a> for Initializers<'a> {
    fn relations(&self, probes: &Self::Plan) -> Vec<Relation<'a>> {
        let relation = |InitializerProbe { inference, point, .. }: &InitializerProbe<'a>| Relation {
            variable: inference.variable,
            bound: inference.relation.clone(),
            text: inference.initializer.clone(),
            point: *point,
            reach: Reach::Initializer(inference.clone()),
        };
        // An argument's names mean nothing where the parameter is.
        probes.iter().filter(|probe| !probe.inference.variable.is_parameter).map(relation).collect()
    }

    fn truths(&mut self, step: &Step<'_, 'a>, probes: &Self::Plan) -> Vec<(&'a Variable<'a>, Number)> {
        let truth = |InitializerProbe { inference, point, .. }: &InitializerProbe<'a>| {
            let frame = &step.frame.at_view(point.view);
            Some((inference.variable, Reading::of(frame, || inference.relation.number(frame)).value()?))
        };
        probes.iter().filter_map(truth).collect()
    }
}
