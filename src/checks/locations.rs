//! Whether a variable's location is well formed, and can be read, at a stop.

use std::cell::Cell;

use smallvec::SmallVec;

use super::evidence::evidence;
use super::{Check, Context, Error, Flow, GO_ON, NewSite, unless_empty};
use crate::eval::object::Object;
use crate::eval::shortcut::{Shortcut, register_inputs};
use crate::eval::{Failure, Marks};
use crate::expr::bind::{Bound, Node};
use crate::program::location::Location;
use crate::program::ops::Expression;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::query::Subject;
use crate::query::reading::excuse;
use crate::report::{Finding, FindingId, Key, Level, Place, Rule, Stop};
use crate::run::{Site, Step};

pub const MALFORMED_LOCATION: Rule = Rule {
    name: "malformed-location",
    level: Level::Error,
    summary: "An expression breaks DWARF's rules or cannot be evaluated",
    explanation: "\
        An expression breaks DWARF's rules: it takes more from the stack than is there, branches into an operand, \
        names a register or a type that does not exist, leaves a piece unfinished, or gives fewer bits than its \
        variable has. `lint` follows every path through its branches. In a run, so is a location that leads to \
        memory which cannot be read.",
};

pub const MIXED_TYPES: Rule = Rule {
    name: "mixed-types",
    level: Level::Warning,
    summary: "An operation has operands of different types",
    explanation: "\
        An operation has operands of different types, which DWARF forbids. clang does it by adding an untyped \
        constant to the result of `DW_OP_convert`. gdb often refuses such an expression; dwcheck converts one \
        operand and goes on.",
};

pub const EXCESS_PIECES: Rule = Rule {
    name: "excess-pieces",
    level: Level::Warning,
    summary: "A location's pieces are larger than its variable",
    explanation: "\
        The pieces of a location describe more bits than the variable has. Debuggers take the first ones, which may \
        not be those that were meant.",
};

/// The rules that an evaluation's marks show to be broken, each with the flaw in words.
pub fn flaws_of(marks: Marks) -> impl Iterator<Item = (Rule, &'static str)> {
    const FLAWS: [(Marks, Rule, &str); 3] = [
        (Marks::WIDE_DEREF, MALFORMED_LOCATION, "DW_OP_deref_size may read at most 8 bytes (DWARF 5, 2.5.1.3)"),
        (
            Marks::MIXED_TYPES,
            MIXED_TYPES,
            "an operation has operands of different types, which gdb may refuse (DWARF 5, 2.5.1.4)",
        ),
        (Marks::EXCESS_PIECES, EXCESS_PIECES, "its pieces are larger than the variable (DWARF 5, 2.6.1.2)"),
    ];
    FLAWS.iter().filter(move |(mark, ..)| marks.contains(*mark)).map(|&(_, rule, flaw)| (rule, flaw))
}

pub struct Locations;

/// One variable's location at one stop.
pub struct LocationProbe<'a> {
    variable: &'a Variable<'a>,
    location: &'a Location<'a>,
    expression: &'a Expression<'a>,
    point: Point<'a>,
    /// Before a variable is set, the pointers in its location may not be either.
    is_early: bool,
    /// An expression that reads nothing from the machine is judged only once.
    is_constant: bool,
    was_judged: Cell<bool>,
}

impl<'a> LocationProbe<'a> {
    /// Adds a probe for each variable of a subject, unless its location is too simple to be malformed.
    pub fn add(probes: &mut Vec<Self>, site: &Site<'a>, subject: &Subject<'a>) {
        let point = subject.point;
        for (variable, location) in subject.bound.iter().flat_map(Bound::variables) {
            let Some(expression) = location.at(point.address, point.view) else { continue };
            let is_same =
                |probe: &Self| std::ptr::eq(probe.variable, variable) && std::ptr::eq(probe.expression, expression);
            let is_simple = Shortcut::of(&site.code, point.view, expression, variable.ty().size.unwrap_or(0)).is_some();
            if !is_simple && !probes.iter().any(is_same) {
                probes.push(Self {
                    variable,
                    location,
                    expression,
                    point,
                    is_early: site.is_before_declaration(point, variable),
                    is_constant: register_inputs(expression).is_some_and(|inputs| inputs.is_empty()),
                    was_judged: Cell::new(false),
                });
            }
        }
    }

    /// Gives the findings that the location has met.
    pub fn judge(&self, step: &Step<'_, 'a>, context: &mut Context<'_, 'a>) -> SmallVec<FindingId, 2> {
        let mut findings = SmallVec::new();
        if self.is_constant && self.was_judged.replace(true) {
            return findings;
        }
        let frame = &step.frame.at_view(self.point.view);
        let read = || Object::of_variable(frame, self.variable, self.location)?.read_start(frame);
        let (result, marks) = frame.marking(read);
        match result {
            Err(Failure::Unreadable(_))
                if self.is_early || excuse(step, self.point.view, [self.location]).is_some() => {}
            Err(failure @ (Failure::Malformed(_) | Failure::Unreadable(_))) => {
                findings.push(self.report(step, MALFORMED_LOCATION, &failure, context));
            }
            _ => {}
        }
        for (rule, flaw) in flaws_of(marks) {
            findings.push(self.report(step, rule, &flaw, context));
        }
        findings
    }

    #[cold]
    fn report(
        &self,
        step: &Step<'_, 'a>,
        rule: Rule,
        flaw: &dyn std::fmt::Display,
        context: &mut Context<'_, 'a>,
    ) -> FindingId {
        let sources = context.inputs.sources;
        let stop = Stop { step: step.number, view: self.point.view };
        context.collector.meet_at(Some(stop), rule, Key::of_variable(self.variable), || {
            let name = &self.variable.name;
            let bound = Bound { ty: self.variable.ty(), node: Node::Variable(self.variable, self.location) };
            let mut evidence = evidence(&step.frame.at_view(self.point.view), &bound, &[]);
            evidence.notes.clear();
            let place = Place::in_run(step, self.point, sources).of_variable(name);
            Finding::new(rule, format!("in the location of `{name}`, {flaw}"), place).with(evidence)
        })
    }
}

impl<'a> Check<'a> for Locations {
    type Plan = Vec<LocationProbe<'a>>;

    fn plan(&mut self, site: &mut NewSite<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        let mut probes = Vec::new();
        for subject in &site.subjects {
            LocationProbe::add(&mut probes, site.site, subject);
        }
        unless_empty(probes)
    }

    fn observe(&mut self, step: &Step<'_, 'a>, probes: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        for probe in probes {
            probe.judge(step, context);
        }
        GO_ON
    }
}
