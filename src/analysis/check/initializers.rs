//! Checking a variable against its own initializer, where the source and the debug info agree that this is sound.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Checker;
use super::assignments::identity;
use super::findings::{Key, place_of};
use crate::analysis::explain::{Cause, evidence};
use crate::analysis::watchlist::{Subject, somewhere_in};
use crate::eval::Marks;
use crate::eval::format::{Style, number_text};
use crate::eval::modules::Modules;
use crate::expr::Expr;
use crate::expr::bind::{Binder, Bound, Node};
use crate::finding::{Finding, Place, Rule};
use crate::number::{Kind, Number};
use crate::program::die::Die;
use crate::program::function::Scope;
use crate::program::stops::Point;
use crate::program::types::Shape;
use crate::program::unit::{Language, Unit};
use crate::program::variable::Variable;
use crate::run::Step;
use crate::source::declaration::{Declaration, Doubt};
use crate::source::is_foreign;

pub(super) struct Inference<'a> {
    pub declaration: Declaration,
    relation: Bound<'a>,
    /// Its floating-point operands, which `-ffast-math` lets a compiler take never to be NaN or infinite.
    floats: Vec<Bound<'a>>,
}

pub(super) struct InitializerProbe<'a> {
    variable: &'a Variable<'a>,
    subject: Bound<'a>,
    point: Point<'a>,
    inference: Rc<Inference<'a>>,
}

/// A mismatch that waits to see whether the operands are only a step behind the variable.
struct Pending<'a> {
    variable: &'a Variable<'a>,
    actual: Number,
    stops: u64,
    /// Unless the variable has a finding already.
    finding: Option<Finding>,
    causes: Vec<Cause>,
}

/// In a loop a declaration runs many times, and optimized code may update the variable and its operands at different
/// instructions. So a value that belongs to the round before or after is never called wrong.
#[derive(Default)]
struct Rounds<'a> {
    call: u64,
    previous: Option<Number>,
    current: Option<Number>,
    pending: Vec<Pending<'a>>,
}

#[derive(Default)]
pub(super) struct Initializers<'a> {
    declarations: FxHashMap<Die<'a>, Result<Declaration, Doubt>>,
    inferences: FxHashMap<usize, Result<Rc<Inference<'a>>, Doubt>>,
    function_names: FxHashMap<usize, OnceCell<FxHashSet<String>>>,
    /// The declarations of variables that have a written expectation.
    exempt: FxHashSet<Die<'a>>,
    rounds: FxHashMap<(u64, usize), Rounds<'a>>,
    /// By subject, why it has not been checked so far.
    reasons: BTreeMap<String, Doubt>,
    checked: FxHashSet<usize>,
    names: FxHashMap<usize, String>,
}

impl<'a> Initializers<'a> {
    pub fn exempt(&mut self, subject: Option<&Bound<'a>>) {
        if let Some(Bound { node: Node::Variable(variable, _), .. }) = subject {
            self.exempt.insert(variable.origin);
        }
    }
}

fn require_plain<'a>(variable: &Variable<'a>, language: Language) -> Result<(), Doubt> {
    let is_plain = match variable.ty().shape() {
        Shape::Number(_) => true,
        Shape::Pointer { is_reference, .. } => !is_reference && language != Language::Rust,
        // In C++ its operators can be overloaded.
        Shape::Enumeration(_) => language == Language::C,
        _ => false,
    };
    match () {
        () if !is_plain => Err(format!("`{}` is not a plain number or pointer", variable.name)),
        () if ["volatile", "_Atomic"].iter().any(|word| variable.ty().has_qualifier(word)) => {
            Err(format!("`{}` is volatile or atomic", variable.name))
        }
        () => Ok(()),
    }
}

impl<'a> Checker<'_, 'a> {
    fn declaration(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>) -> Result<Declaration, Doubt> {
        let (routine, unit) = (scope.routine(), scope.function.unit());
        let names = self.initializers.function_names.entry(std::ptr::from_ref(unit).addr()).or_default();
        let is_function = |name: &str| names.get_or_init(|| known_functions(unit, routine.origin.unit)).contains(name);
        let read = || {
            let declared = variable
                .declared_at
                .filter(|at| !is_foreign(&at.file.path))
                .ok_or("it is not declared in the program's own source")?;
            let source = self.settings.sources.verified(declared.file, unit.program)?;
            source.declaration(&variable.name, declared.line, routine.language, &is_function)
        };
        self.initializers.declarations.entry(variable.origin).or_insert_with(read).clone()
    }

    /// `scope` is the one that declares the variable.
    pub(super) fn inference(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        modules: &Modules<'a>,
    ) -> Result<Rc<Inference<'a>>, Doubt> {
        if let Some(known) = self.initializers.inferences.get(&identity(variable)) {
            return known.clone();
        }
        let inference = self.infer(variable, scope, modules).map(Rc::new);
        self.initializers.inferences.insert(identity(variable), inference.clone());
        inference
    }

    fn infer(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        modules: &Modules<'a>,
    ) -> Result<Inference<'a>, Doubt> {
        let (language, unit) = (scope.routine().language, scope.function.unit());
        if variable.is_parameter {
            return Err("it is a parameter, and has no initializer".into());
        }
        require_plain(variable, language)?;
        let declaration = self.declaration(variable, scope)?;
        // Only GCC's location views keep assignments in the source's order.
        if let Some(name) =
            declaration.changes_later.as_ref().filter(|_| unit.is_optimized() && !unit.producer.starts_with("GNU"))
        {
            return Err(format!("`{name}` changes after its scope, which optimized code may show early"));
        }
        let point = somewhere_in(scope);
        let declared_line = |variable: &Variable<'a>| variable.declared_at.map(|at| at.line);
        let find = |(name, line): &(String, u32)| {
            let is_earlier = |local: &&Variable<'a>| {
                local.name == *name
                    && !std::ptr::eq(*local, variable)
                    && declared_line(local) <= declared_line(variable)
            };
            let named: Vec<_> = point.locals().filter(is_earlier).collect();
            match named[..] {
                [first, ref rest @ ..]
                    if declared_line(first) == Some(*line)
                        && rest.iter().all(|other| declared_line(other) != Some(*line)) =>
                {
                    require_plain(first, language).map(|()| first)
                }
                _ => Err(format!("the debug info does not describe `{name}` as the source declares it")),
            }
        };
        let pinned = declaration.operands.iter().map(find).collect::<Result<Vec<_>, Doubt>>()?;
        let binder = Binder { pinned: &pinned, ..Binder::new(point, modules) };
        let expr =
            Expr::parse(&declaration.initializer).map_err(|_| "its initializer is beyond dwcheck's expressions")?;
        let bound = binder.bind(expr.in_language(language), variable.ty().scalar).map_err(|error| error.to_string())?;
        let is_float = |bound: &Bound<'a>| bound.ty.scalar.is_some_and(Kind::is_float);
        let relation = binder.convert(bound, variable.ty()).map_err(|error| error.to_string())?;
        // Rust never reorders or fuses. In C even a conversion's rounding can be optimized away.
        let rounds = |node: &&Bound<'a>| match &node.node {
            Node::Arithmetic(..) => is_float(node),
            Node::Convert { operand, .. } => {
                is_float(node)
                    && !operand.variables().is_empty()
                    && operand.ty.scalar.map(Kind::bits) >= node.ty.scalar.map(Kind::bits)
                    && operand.ty.scalar != node.ty.scalar
            }
            _ => false,
        };
        if language != Language::Rust && unit.is_optimized() && relation.nodes().iter().any(rounds) {
            return Err("its initializer rounds floating-point values, which compilers may do in other ways".into());
        }
        let is_fused = || {
            scope
                .function
                .instructions()
                .iter()
                .any(|found| found.cpuid_features().contains(&iced_x86::CpuidFeature::FMA))
        };
        if relation.nodes().iter().any(rounds)
            && (unit.producer.contains("-mfpmath=387") || unit.producer.contains("-ffast-math") || is_fused())
        {
            return Err("its floating-point operations may be fused or reordered".into());
        }
        let floats = pinned.iter().map(|operand| Bound::variable(operand)).filter(is_float).collect();
        Ok(Inference { declaration, relation, floats })
    }

    pub(super) fn initializer_probe(
        &mut self,
        subject: &Subject<'a>,
        modules: &Modules<'a>,
    ) -> Option<InitializerProbe<'a>> {
        let point = subject.point;
        let mut attempt = || -> Result<Option<InitializerProbe<'a>>, Doubt> {
            let Some(bound @ Bound { node: Node::Variable(variable, _), .. }) = &subject.bound else {
                return Err("it is not a plain variable".into());
            };
            if self.initializers.exempt.contains(&variable.origin) || !self.settings.infers {
                return Ok(None);
            }
            let declares = |scope: &Scope<'a>| scope.variables().iter().any(|own| std::ptr::eq(own, *variable));
            let inference = self.inference(
                variable,
                point.scope.visible().find(declares).ok_or("it is not a local variable")?,
                modules,
            )?;
            let is_set = point.line.zip(variable.declared_at).is_some_and(|(here, declared)| {
                here.same_file(declared) && inference.declaration.lines.contains(&here.line)
            });
            self.initializers.names.insert(identity(variable), subject.name.clone());
            Ok(is_set.then(|| InitializerProbe { variable, subject: bound.clone(), point, inference }))
        };
        attempt().unwrap_or_else(|reason| {
            let is_first = !self.initializers.reasons.contains_key(&subject.name);
            // Under --all, the reason that is worth telling is one that holds for a whole file.
            if is_first && (subject.index.is_some() || reason.contains(['/', '.'])) {
                self.initializers
                    .reasons
                    .insert(if subject.index.is_some() { subject.name.clone() } else { String::new() }, reason);
            }
            None
        })
    }

    pub(super) fn judge_initializer(&mut self, step: &Step<'_, 'a>, probe: &InitializerProbe<'a>) {
        let (frame, relation) = (&step.frame.at_view(probe.point.view), &probe.inference.relation);
        let (values, marks) =
            frame.marking(|| probe.subject.number(frame).and_then(|actual| Ok((actual, relation.number(frame)?))));
        let Some((actual, expected)) = values.ok().filter(|_| !marks.contains(Marks::UNINITIALIZED)) else {
            return self.unchecked += 1;
        };
        let key = (step.call.frame, identity(probe.variable));
        let rounds = self.initializers.rounds.entry(key).or_default();
        if rounds.call != step.call.serial || rounds.current != Some(expected) {
            let is_same_call = std::mem::replace(&mut rounds.call, step.call.serial) == step.call.serial;
            rounds.previous = rounds.current.replace(expected).filter(|_| is_same_call);
            self.initializers.checked.insert(identity(probe.variable));
            for pending in std::mem::take(&mut rounds.pending) {
                if is_same_call && pending.actual.same_as(expected) {
                    self.unchecked += pending.stops
                } else {
                    self.confirm(pending)
                }
            }
        }
        if actual.same_as(expected) {
            return self.checked += 1;
        }
        let is_special = |operand: &Bound<'a>| {
            operand
                .number(frame)
                .is_ok_and(|value| !value.apply(crate::number::Arithmetic::Sub, value).is_ok_and(Number::is_zero))
        };
        let is_undefined = probe.point.scope.routine().language != Language::Rust
            && (relation.overflows(frame) || probe.inference.floats.iter().any(is_special));
        let has_finding = self.findings.has(&Key::of_variable(probe.variable, Rule::WrongValue));
        let rounds = self.initializers.rounds.entry(key).or_default();
        if is_undefined || rounds.previous.is_some_and(|previous| previous.same_as(actual)) || step.process_is_gone() {
            return self.unchecked += 1;
        }
        // A variable that is wrong in ever new ways is not merely a round ahead.
        if let Some(pending) = rounds
            .pending
            .iter_mut()
            .enumerate()
            .find(|(at, pending)| pending.actual == actual || *at > 0)
            .map(|(_, pending)| pending)
        {
            return pending.stops += 1;
        }
        let finding = (!has_finding).then(|| {
            let (name, initializer) = (&probe.variable.name, &probe.inference.declaration.initializer);
            let [actual, expected] =
                [actual, expected].map(|value| number_text(probe.subject.ty, value, Style::Machine));
            let message = format!("`{name}` reads {actual}, but its initializer `{initializer}` is {expected}");
            let mut evidence = evidence(frame, &probe.subject, &[relation]);
            (evidence.expected, evidence.actual) = (Some(expected), Some(actual));
            Finding {
                evidence,
                ..Finding::new(Rule::WrongValue, message, place_of(step, probe.point, name, self.settings.sources))
            }
        });
        let candidates = Cause::ALL
            .into_iter()
            .filter(|_| self.findings.seeks_cause(&Key::of_variable(probe.variable, Rule::WrongValue)));
        let causes = candidates.filter(|cause| cause.fits(frame, &probe.subject, Some(relation), expected)).collect();
        rounds.pending.push(Pending { variable: probe.variable, actual, stops: 1, finding, causes });
    }

    fn confirm(&mut self, mut pending: Pending<'a>) {
        self.checked += pending.stops;
        let key = Key::of_variable(pending.variable, Rule::WrongValue);
        if self.findings.has(&key) || pending.finding.is_some() {
            let index =
                self.findings.count_or_add(key, || pending.finding.take().expect("a first mismatch has its finding"));
            self.findings.narrow_causes(index, |cause| pending.causes.contains(cause));
            self.findings.add_stops(index, pending.stops - 1);
        }
    }

    pub(super) fn settle_initializers(&mut self) {
        let mut pending: Vec<Pending<'a>> =
            self.initializers.rounds.drain().flat_map(|(_, rounds)| rounds.pending).collect();
        pending.sort_by_key(|pending| {
            pending.finding.as_ref().map_or(u64::MAX, |finding| finding.place.step.unwrap_or(0))
        });
        pending.into_iter().for_each(|pending| self.confirm(pending));
    }

    /// Says why a subject of `var` was only shown.
    pub(super) fn explain_silence(&mut self, has_expectation: impl Fn(&str) -> bool) {
        let Some(request) = self.request.filter(|_| self.settings.infers) else { return };
        let Initializers { reasons, checked, names, .. } = std::mem::take(&mut self.initializers);
        let inferred = |name: &str| {
            names.iter().filter(|(_, own)| *own == name).map(|(variable, _)| checked.contains(variable)).max()
        };
        for name in request
            .subjects
            .iter()
            .map(|subject| &subject.text)
            .filter(|name| !has_expectation(name) && inferred(name) != Some(true))
        {
            let reason = match (inferred(name), reasons.get(name)) {
                (None, Some(reason)) => reason,
                (None, None) => "the run never stopped in its scope",
                (Some(_), _) => "no stop after its declaration had both it and its operands",
            };
            let place = Place { variable: Some(name.clone()), ..Place::default() };
            self.note(
                Rule::Unchecked,
                format!("`{name}` was not checked, because {reason}; give it an expectation with --expect"),
                place,
            );
        }
        if request.subjects.is_empty() && self.checked == 0 {
            let reason = reasons
                .get("")
                .map_or("no variable has an expectation or an initializer that must hold", String::as_str);
            self.note(Rule::Unchecked, format!("nothing was checked, because {reason}"), Place::default());
        }
    }
}

/// Names that the debug info or the symbol tables show to be functions, and so not macros.
fn known_functions<'a>(unit: &'a Unit<'a>, origin: &'a Unit<'a>) -> FxHashSet<String> {
    let symbols = unit.program.elf.function_names().map(Into::into);
    unit.function_names().into_iter().chain(origin.function_names()).chain(symbols).collect()
}
