//! Counting the iterations of loops in each call, and giving recurrences their values from that.

use rustc_hash::FxHashMap;

use super::ExpectationId;
use super::probe::Probe;
use crate::addr::FileAddr;
use crate::eval::Failure;
use crate::eval::frame::Frame;
use crate::expr::bind::{Bound, Node, Recurrence};
use crate::number::{Arithmetic, Number};
use crate::program::die::DieId;
use crate::program::function::{Function, InstructionId};
use crate::program::loops::{Loops, Uncountable};
use crate::query::Subject;
use crate::run::{Interest, PerCall, Step};

/// Why a recurrence has no value at a stop.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Uncounted {
    #[error("iterations cannot be counted: {0}")]
    Loop(#[from] Uncountable),
    #[error("the loop's start was not seen")]
    StartNotSeen,
    #[error("an operand of the recurrence has no value: {0}")]
    Operand(Failure),
}

/// The header of a recurrence's loop, if its iterations can be counted at a stop.
pub(super) type Counting = Result<FileAddr, Uncountable>;

/// What one instruction means for the loops, each of which is known by its header.
#[derive(Clone, Default)]
pub(super) struct LoopEvents {
    is_header: bool,
    enters: Vec<FileAddr>,
}

#[derive(Clone, Copy)]
struct Counter {
    /// This differs for each entry to a loop.
    entry: u64,
    iteration: u64,
}

/// A recurrence's terms, advanced to one iteration of one entry to its loop.
struct Terms {
    at: Counter,
    values: Vec<Number>,
    /// The recurrence's value in the iteration before.
    previous: Option<Number>,
}

#[derive(Default)]
struct LoopsOfCall {
    by_header: FxHashMap<FileAddr, Counter>,
    /// These are kept for each recurrence of each expectation, by its position there.
    terms: FxHashMap<(ExpectationId, usize), Terms>,
}

#[derive(Default)]
pub(super) struct Iterations<'a> {
    loops: FxHashMap<DieId, Loops<'a>>,
    events: FxHashMap<InstructionId, LoopEvents>,
    calls: PerCall<LoopsOfCall>,
    entries: u64,
}

impl LoopEvents {
    pub fn is_empty(&self) -> bool {
        !self.is_header && self.enters.is_empty()
    }
}

impl Terms {
    fn advance(&mut self) {
        self.at.iteration += 1;
        self.previous = self.values.first().copied();
        for index in 1..self.values.len() {
            let term = self.values[index - 1];
            self.values[index - 1] = term.apply(Arithmetic::Add, self.values[index]).unwrap_or(term);
        }
    }

    fn next(&self) -> Option<Number> {
        self.values[0].apply(Arithmetic::Add, self.values[1]).ok()
    }
}

/// The recurrences in an expression, operands first, each with how many others it lies inside.
fn recurrences<'b, 'a>(bound: &'b Bound<'a>) -> Vec<(&'b Recurrence<'a>, usize)> {
    let mut found: Vec<_> = bound.children().iter().flat_map(recurrences).collect();
    if let Node::Recurrence(recurrence) = &bound.node {
        for (_, depth) in &mut found {
            *depth += 1;
        }
        found.push((recurrence, 0));
    }
    found
}

impl<'a> Iterations<'a> {
    pub fn watch(&mut self, function: &'a Function<'a>, interest: &mut Interest<'a>) {
        for found in &self.loops.entry(function.id()).or_insert_with(|| Loops::of(function)).all {
            interest.instruction(function, found.header);
            self.events.entry(function.instruction_id(found.header)).or_default().is_header = true;
            for &entrance in &found.entrances {
                interest.instruction(function, entrance);
                self.events.entry(function.instruction_id(entrance)).or_default().enters.push(found.header);
            }
        }
    }

    pub fn events_at(&self, instruction: InstructionId) -> LoopEvents {
        self.events.get(&instruction).cloned().unwrap_or_default()
    }

    /// Finds the loop of each recurrence in a relation.
    pub fn counting(&self, relation: &Bound<'a>, subject: &Subject<'a>, is_at_line: bool) -> Vec<Counting> {
        let count = |(recurrence, depth)| self.header_of(recurrence, depth, subject, is_at_line);
        recurrences(relation).into_iter().map(count).collect()
    }

    /// A recurrence without a line belongs to the innermost loop, or over a whole scope to the subject's own loop. One
    /// inside another belongs to the next loop out.
    fn header_of(
        &self,
        recurrence: &Recurrence<'a>,
        mut depth: usize,
        subject: &Subject<'a>,
        is_at_line: bool,
    ) -> Counting {
        let stop = subject.point;
        let loops = self.loops.get(&stop.function().id()).ok_or(Uncountable::NoLoop)?;
        let found = if let Some(line) = recurrence.line {
            loops.named(stop, line).ok_or(Uncountable::NoLoopAtLine(line))?
        } else {
            if !is_at_line && let Some(variable) = subject.first_variable() {
                let scope = stop.scope.declaring(variable).unwrap_or(stop.scope.routine_scope());
                depth += loops.depth_for(stop, scope, variable.declared_at.map(|at| at.line))?;
            }
            loops.enclosing(stop, depth)?
        };
        // On the line that steps and tests a loop, a counter belongs to two iterations.
        if !is_at_line && stop.line.is_some_and(|at| found.control_lines.contains(&at.line)) {
            return Err(Uncountable::InHead);
        }
        loops.check_countable(found, stop)?;
        Ok(found.header)
    }

    #[inline]
    pub fn arrive(&mut self, step: &Step<'_, 'a>, events: &LoopEvents) {
        if !events.is_header {
            return;
        }
        let counters = &mut self.calls.of(step).by_header;
        if let Some(counter) = counters.get_mut(&step.site.code.address) {
            counter.iteration += 1;
        } else {
            self.entries += 1;
            counters.insert(step.site.code.address, Counter { entry: self.entries, iteration: 0 });
        }
    }

    #[inline]
    pub fn leave(&mut self, step: &Step<'_, 'a>, events: &LoopEvents) {
        for header in &events.enters {
            self.calls.of(step).by_header.remove(header);
        }
    }

    /// Whether a relation that has just been evaluated would give `actual` one iteration earlier or later.
    pub fn is_off_by_one(
        &self,
        step: &Step<'_, 'a>,
        frame: &Frame<'_, 'a>,
        expectation: ExpectationId,
        relation: &Bound<'a>,
        actual: Number,
    ) -> bool {
        let Some(call) = self.calls.get(step) else { return false };
        let set_values = |value_of: fn(&Terms) -> Option<Number>| {
            for (position, (recurrence, _)) in recurrences(relation).into_iter().enumerate() {
                recurrence.value.set(call.terms.get(&(expectation, position)).and_then(value_of));
            }
        };
        let gives_actual = |value_of| {
            set_values(value_of);
            relation.number(frame) == Ok(actual)
        };
        let is_near = gives_actual(|terms| terms.previous) || gives_actual(Terms::next);
        set_values(|terms| terms.values.first().copied());
        is_near
    }

    /// Sets the value of each recurrence in a relation. Its operands are read once for each entry to the loop.
    pub fn evaluate(
        &mut self,
        step: &Step<'_, 'a>,
        frame: &Frame<'_, 'a>,
        probe: &Probe<'a>,
        relation: &Bound<'a>,
    ) -> Result<(), Uncounted> {
        if probe.counting.is_empty() {
            return Ok(());
        }
        let call = self.calls.of(step);
        for (position, ((recurrence, _), header)) in recurrences(relation).into_iter().zip(&probe.counting).enumerate()
        {
            let counter = *call.by_header.get(&(*header)?).ok_or(Uncounted::StartNotSeen)?;
            let key = (probe.expectation, position);
            let mut terms = match call.terms.remove(&key) {
                Some(terms) if terms.at.entry == counter.entry => terms,
                _ => {
                    let values = recurrence.terms.iter().map(|term| term.number(frame)).collect::<Result<_, _>>();
                    Terms {
                        at: Counter { iteration: 0, ..counter },
                        values: values.map_err(Uncounted::Operand)?,
                        previous: None,
                    }
                }
            };
            while terms.at.iteration < counter.iteration {
                terms.advance();
            }
            recurrence.value.set(terms.values.first().copied());
            call.terms.insert(key, terms);
        }
        Ok(())
    }
}
