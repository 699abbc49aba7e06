//! Whether a variable is read from a register in which its function has put nothing.

use std::cell::Cell;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};

use super::evidence::evidence;
use super::{Check, Context, Error, Flow, GO_ON, Need, NewModule, NewSite, Search, unless_empty};
use crate::eval::format::Style;
use crate::expr::bind::Bound;
use crate::program::die::DieId;
use crate::program::function::Function;
use crate::program::ops::Expression;
use crate::program::registers::{OwnValues, Writes};
use crate::program::stops::Point;
use crate::program::types::Shape;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::query::Subject;
use crate::query::reading::{excuse, value_text};
use crate::report::{Finding, Key, Level, Rule};
use crate::run::Step;
use crate::x86::Reg;

pub const LEFTOVER_REGISTER: Rule = Rule {
    name: "leftover-register",
    level: Level::Error,
    summary: "A variable is read from a register that holds nothing of its function",
    explanation: "\
        The source has given a variable a value, and the run has reached a stop where its location reads a register \
        that was not passed to the function and has not been written since the entry, or that a call has overwritten. \
        That holds on every path to the stop, so a debugger shows what other code has left there.",
};

pub struct Leftovers {
    search: Search,
    /// What the functions of each module write, by the module's address.
    writes: FxHashMap<usize, Writes>,
    own_values: FxHashMap<DieId, OwnValues>,
    /// The lines on which each declaration's variable surely has a value.
    lines_when_set: FxHashMap<DieId, Vec<RangeInclusive<u32>>>,
    /// The functions whose source is searched.
    watched: FxHashSet<DieId>,
}

/// A variable whose location at a stop reads a leftover register.
pub struct Leftover<'a> {
    variable: &'a Variable<'a>,
    point: Point<'a>,
    reg: Reg,
    is_reported: Cell<bool>,
}

impl Leftovers {
    pub fn new(search: Search) -> Self {
        Self {
            search,
            writes: FxHashMap::default(),
            own_values: FxHashMap::default(),
            lines_when_set: FxHashMap::default(),
            watched: FxHashSet::default(),
        }
    }

    fn find<'a>(&mut self, subject: &Subject<'a>, context: &mut Context<'_, 'a>) -> Option<Leftover<'a>> {
        let (variable, point, function) = (subject.variable()?, subject.point, subject.point.function());
        if !variable.location().is_list || !context.is_open_to_judge(variable) {
            return None;
        }
        let expression = variable.location().at(point.address, point.view)?;
        let flow = context.passages.flow(function);
        let writes = self.writes.entry(std::ptr::from_ref(function.unit().program).addr()).or_default();
        let own = self.own_values.entry(function.id()).or_insert_with(|| OwnValues::of(function, &flow, writes));
        let node = flow.node_at(point.address)?;
        let mut registers = needed_registers(variable, expression, point.scope.routine().language).into_iter();
        let reg = registers.find(|reg| own.is_leftover(*reg, node))?;
        if !follows_conventions(function, context) || !self.is_set(variable, point, context) {
            return None;
        }
        Some(Leftover { variable, point, reg, is_reported: Cell::new(false) })
    }

    /// A compiler may put a value that the source leaves undefined anywhere.
    fn is_set<'a>(&mut self, variable: &'a Variable<'a>, point: Point<'a>, context: &mut Context<'_, 'a>) -> bool {
        if variable.is_parameter {
            return true;
        }
        let lines = self.lines_when_set.entry(variable.origin.id()).or_insert_with(|| {
            let passage = context.passages.at(variable.declared_at, point.scope);
            passage.map_or(Vec::new(), |passage| context.passages.reader.lines_when_set(&passage, &variable.name))
        });
        point.line.is_some_and(|at| lines.iter().any(|lines| lines.contains(&at.line)))
    }
}

/// The registers from which a number, or a number in a struct of C, is read. Padding and the inactive parts of unions
/// and enums may be anywhere.
fn needed_registers(variable: &Variable<'_>, expression: &Expression<'_>, language: Language) -> Vec<Reg> {
    let starts_number = |offset: u64| match variable.ty().shape() {
        Shape::Record(record) if language == Language::C && !record.is_union => {
            record.members.iter().any(|member| member.bit_offset == offset && member.ty.get().scalar.is_some())
        }
        _ => offset == 0 && variable.ty().scalar.is_some(),
    };
    let mut registers = Vec::new();
    for (offset, ops) in expression.parts() {
        if starts_number(offset) {
            registers.extend(ops.iter().filter_map(|op| op.kind.register()));
        }
    }
    registers
}

fn follows_conventions<'a>(function: &'a Function<'a>, context: &mut Context<'_, 'a>) -> bool {
    let is_changed =
        |option: &str| option == "-mabi=ms" || option.starts_with("-fcall-") || option.starts_with("-ffixed-");
    let passage = context.passages.at(function.root().routine().declared_at, function.root());
    passage.is_ok_and(|passage| !passage.may_name_calling_convention())
        && !function.unit().producer.options().any(is_changed)
}

impl<'a> Check<'a> for Leftovers {
    type Plan = Vec<Leftover<'a>>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        for function in context.functions_to_judge(module.program) {
            self.watched.insert(function.id());
            if self.search == Search::Program && function.is_optimized() {
                for address in function.stop_addresses() {
                    module.interest.instruction(function, address);
                }
            }
        }
        Ok(())
    }

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        if !self.watched.contains(&new.site.code.function.id()) {
            return Ok(None);
        }
        let subjects = self.search.subjects(new, context);
        unless_empty(subjects.iter().filter_map(|subject| self.find(subject, context)).collect())
    }

    fn observe(&mut self, step: &Step<'_, 'a>, leftovers: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        for &Leftover { variable, point, reg, ref is_reported } in leftovers {
            if excuse(step, point.view, [variable.location()]).is_some() || is_reported.replace(true) {
                continue;
            }
            let (frame, bound, name) = (&step.frame.at_view(point.view), Bound::variable(variable), &variable.name);
            let mut evidence = evidence(frame, &bound, &[]);
            let actual = evidence.actual.insert(value_text(frame, &bound, Style::Machine));
            let message =
                format!("`{name}` reads {actual} by way of {reg}, which holds only what other code has left there");
            let finding = Finding::new(LEFTOVER_REGISTER, message, context.place(step, point, name)).with(evidence);
            context.collector.counts.checked += 1;
            context.source_faults.meet(LEFTOVER_REGISTER, Key::of_variable(variable), || finding);
        }
        GO_ON
    }

    fn later_need(&self, _: &Self::Plan) -> Need {
        Need::Nothing
    }
}
