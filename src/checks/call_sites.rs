//! Whether what a call site says about an argument is what the callee was really entered with.

use rustc_hash::FxHashMap;

use super::driver::SAMPLED_HITS;
use super::evidence::evidence;
use super::{Check, Context, Error, Flow, GO_ON, NewModule, NewSite, unless_empty};
use crate::eval::format::{Style, number_text};
use crate::expr::bind::Bound;
use crate::machine::Machine;
use crate::number::{Kind, Number, little_endian};
use crate::program::lines::View;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::report::{Finding, Key, Level, Place, Rule};
use crate::run::{SiteId, Step};
use crate::x86::{self, Reg};

pub const WRONG_CALL_SITE_VALUE: Rule = Rule {
    name: "wrong-call-site-value",
    level: Level::Error,
    summary: "A call site misdescribes an argument",
    explanation: "\
        A call site's `DW_AT_call_value` is not what the callee was entered with, so a debugger shows a wrong value \
        wherever the callee uses `DW_OP_entry_value`. Often the expression reads a register or a slot that has \
        changed since. The finding's variable is the callee's parameter, and its note gives the caller's expression.",
};

/// Checks the arguments that a subject's location asks for with `DW_OP_entry_value`.
pub struct CallSites;

/// Checks every argument that comes in a register, at the callee's first and last instruction, in the first
/// [`SAMPLED_HITS`] calls from each place.
#[derive(Default)]
pub struct EveryCall {
    /// By the site and the return address.
    calls: FxHashMap<(SiteId, u64), u64>,
}

/// A parameter that came in a register.
pub struct Argument<'a> {
    parameter: &'a Variable<'a>,
    reg: Reg,
    point: Point<'a>,
}

/// Only a parameter's type tells how many of its register's bits count.
fn arguments_at(point: Point<'_>) -> impl Iterator<Item = Argument<'_>> {
    let function = point.function();
    let point = point.outermost();
    let parameters = function.root().variables().iter().filter(|variable| variable.is_parameter);
    parameters.filter_map(move |parameter| {
        let reg = parameter.location().at(function.entry, View(0))?.register()?;
        Some(Argument { parameter, reg, point })
    })
}

/// If the call site misdescribes what a register held on entry, gives the real value and the described one.
fn misdescription(step: &Step<'_, '_>, reg: Reg, kind: Kind) -> Option<(Number, Number)> {
    let frame = &step.frame;
    let real = Number::new(kind, little_endian(&frame.on_entry?.register(reg)?));
    // What this reading rests on must not be taken for part of a subject's.
    let described = Number::new(kind, frame.marking(|| frame.passed_in(reg)).0?.bits());
    (kind.bits() <= 64 && !real.same_as(described) && !step.process_is_gone()).then_some((real, described))
}

impl<'a> Check<'a> for EveryCall {
    type Plan = Vec<Argument<'a>>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        module.interest.on_entry(x86::abi::argument_registers());
        context.inputs.region.watch_instructions(module.program, module.interest);
        Ok(())
    }

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        let code = &new.site.code;
        // A call site's value must hold from the callee's first instruction to its last.
        if code.address == code.function.entry || x86::is_return(&code.module.program.instruction_at(code.address)) {
            return unless_empty(arguments_at(new.site.point).collect());
        }
        Ok(None)
    }

    fn observe(&mut self, step: &Step<'_, 'a>, arguments: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        let return_address = step.machine().load(step.core()[Reg::RSP], 8).unwrap_or(0) as u64;
        let calls = self.calls.entry((step.site.id, return_address)).or_default();
        *calls += 1;
        if *calls > SAMPLED_HITS { GO_ON } else { CallSites.observe(step, arguments, context) }
    }
}

impl<'a> Check<'a> for CallSites {
    type Plan = Vec<Argument<'a>>;

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        let mut arguments: Vec<Argument<'a>> = Vec::new();
        for subject in &new.subjects {
            let point = subject.point;
            let locations = subject.bound.iter().flat_map(Bound::variables);
            let expressions = locations.filter_map(|(_, location)| location.at(point.address, point.view));
            for wanted in expressions.flat_map(|expression| expression.entry_registers()) {
                if arguments.iter().all(|known| known.reg != wanted) {
                    arguments.extend(arguments_at(point).find(|argument| argument.reg == wanted));
                }
            }
        }
        unless_empty(arguments)
    }

    fn observe(&mut self, step: &Step<'_, 'a>, arguments: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        for &Argument { parameter, reg, point } in arguments {
            let Some((real, described)) = parameter.ty().scalar.and_then(|kind| misdescription(step, reg, kind)) else {
                continue;
            };
            context.last_wrong_argument = Some(step.number);
            let sources = context.inputs.sources;
            context.collector.meet(WRONG_CALL_SITE_VALUE, Key::of_variable(parameter), || {
                let frame = &step.frame.at_view(point.view);
                let [real, described] =
                    [real, described].map(|value| number_text(parameter.ty(), value, Style::Machine));
                let name = &parameter.name;
                let message = format!("the call site says that `{name}` was passed as {described}, and it was {real}");
                let mut evidence = evidence(frame, &Bound::variable(parameter), &[]).with_values(real, described);
                evidence.notes = frame.describe_passing(reg).into_iter().collect();
                let place = Place::in_run(step, point, sources).of_variable(name);
                Finding::new(WRONG_CALL_SITE_VALUE, message, place).with(evidence)
            });
        }
        GO_ON
    }
}
