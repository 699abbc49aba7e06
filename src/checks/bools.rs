//! Whether each `bool` reads as 0 or 1.

use super::evidence::evidence;
use super::{Check, Context, Error, Flow, GO_ON, NewModule, NewSite, unless_empty};
use crate::engine::Written;
use crate::eval::object::Object;
use crate::eval::storage::{self, Storage};
use crate::expr::bind::Bound;
use crate::program::stops::Point;
use crate::program::types::Flavor;
use crate::program::variable::Variable;
use crate::query::reading::{Reading, excuse};
use crate::report::{Finding, Key, Level, Place, Rule, rules};
use crate::run::Step;

pub const INVALID_BOOL: Rule = Rule {
    name: "invalid-bool",
    level: Level::Error,
    summary: "A truth value is neither 0 nor 1",
    explanation: "\
        A `bool` that is computed, constant or a parameter reads as neither 0 nor 1. LLVM does this when it salvages \
        a negation with `DW_OP_not`. In a register or in memory it may simply not be set yet, which is a \
        `suspect-value`.",
};

pub struct Bools;

pub struct BoolProbe<'a> {
    variable: &'a Variable<'a>,
    point: Point<'a>,
    /// Whether a statement starts at the point.
    is_stop: bool,
}

impl<'a> BoolProbe<'a> {
    /// The rule that the value breaks, if any. A register or a slot may hold a `bool` that nothing has set, so that is
    /// no certain fault; and a slot is looked at only when one byte has just been stored there.
    fn fault(&self, step: &Step<'_, 'a>) -> Option<(Rule, u128)> {
        let has_stored_a_byte = matches!(step.written, Written::Range(range) if range.end - range.start == 1);
        if !self.is_stop && !has_stored_a_byte {
            return None;
        }
        let frame = &step.frame.at_view(self.point.view);
        let location = self.variable.location();
        let read = || {
            let object = Object::of_variable(frame, self.variable, location)?;
            Ok((object.number(frame)?.bits(), object.storage))
        };
        let (value, storage) = Reading::of(frame, read).without_recovered().value()?;
        if value <= 1 || excuse(step, self.point.view, [location]).is_some() {
            return None;
        }
        match storage {
            Storage::Whole(storage::Place::Memory(address)) => {
                (*step.written == Written::Range(address..address + 1)).then_some((rules::SUSPECT_VALUE, value))
            }
            _ if !self.is_stop => None,
            Storage::Whole(storage::Place::Register(_)) if !self.variable.is_parameter => {
                Some((rules::SUSPECT_VALUE, value))
            }
            _ => Some((INVALID_BOOL, value)),
        }
    }
}

impl<'a> Check<'a> for Bools {
    type Plan = Vec<BoolProbe<'a>>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        context.inputs.region.watch_instructions(module.program, module.interest);
        Ok(())
    }

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        if new.site.is_in_prologue {
            return Ok(None);
        }
        let mut probes = Vec::new();
        let stops = new.site.stops.iter().map(|stop| (*stop, true));
        for (innermost, is_stop) in stops.chain([(new.site.point, false)]) {
            for point in context.inputs.region.frames_at(innermost) {
                let bools = point.locals().filter(|local| local.ty().flavor() == Flavor::Bool);
                probes.extend(bools.map(|variable| BoolProbe { variable, point, is_stop }));
            }
        }
        unless_empty(probes)
    }

    fn observe(&mut self, step: &Step<'_, 'a>, probes: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        let sources = context.inputs.sources;
        for probe @ &BoolProbe { variable, point, .. } in probes {
            let Some((rule, value)) = probe.fault(step) else { continue };
            context.collector.meet(rule, Key::of_variable(variable), || {
                let doubt = if rule == INVALID_BOOL { "" } else { "; but it may not have been set yet" };
                let message = format!("the truth value `{}` reads {value}{doubt}", variable.name);
                let mut evidence = evidence(&step.frame.at_view(point.view), &Bound::variable(variable), &[]);
                evidence.actual = Some(value.to_string());
                Finding::new(rule, message, Place::in_run(step, point, sources).of_variable(&variable.name))
                    .with(evidence)
            });
        }
        GO_ON
    }
}
