//! Counting the iterations of loops in each call, and giving recurrences their values from that.

use rustc_hash::FxHashMap;

use super::probe::Probe;
use crate::addr::FileAddr;
use crate::analysis::watchlist::{CodeKey, Subject, code_key};
use crate::eval::frame::Frame;
use crate::expr::bind::{Bound, Node, Recurrence};
use crate::number::{Arithmetic, Number};
use crate::program::function::Function;
use crate::program::loops::Loops;

use crate::run::{Interest, Step};

/// What one instruction means for the loops, each known by its header.
#[derive(Clone, Default)]
pub(super) struct LoopEvents {
    is_header: bool,
    enters: Vec<FileAddr>,
}

/// The header of a recurrence's loop, or why its iterations cannot be counted at a stop.
pub(super) type Counting = Result<FileAddr, String>;

#[derive(Clone, Copy, Default)]
struct Counter {
    call: u64,
    /// Differs for each entry to the loop.
    entry: u64,
    passes: u64,
}

/// A recurrence's terms, advanced to one iteration of one entry to its loop.
struct Progress {
    entry: u64,
    iteration: u64,
    terms: Vec<Number>,
    /// Its value in the iteration before.
    previous: Option<Number>,
}

#[derive(Default)]
pub(super) struct Iterations<'a> {
    loops: FxHashMap<CodeKey, Loops<'a>>,
    events: FxHashMap<CodeKey, LoopEvents>,
    /// By frame and header.
    counters: FxHashMap<(u64, FileAddr), Counter>,
    entries: u64,
    /// By frame, check and recurrence.
    progress: FxHashMap<(u64, usize, usize), Progress>,
}

impl LoopEvents {
    pub fn is_empty(&self) -> bool {
        !self.is_header && self.enters.is_empty()
    }
}

fn recurrences<'b, 'a>(bound: &'b Bound<'a>) -> impl Iterator<Item = &'b Recurrence<'a>> {
    bound
        .nodes()
        .into_iter()
        .filter_map(|node| if let Node::Recurrence(found) = &node.node { Some(&**found) } else { None })
}

/// For each recurrence, operands first, how many others it lies inside.
fn nesting(bound: &Bound<'_>, depth: usize, found: &mut Vec<usize>) {
    let is_recurrence = matches!(bound.node, Node::Recurrence(_));
    bound.children().iter().for_each(|child| nesting(child, depth + usize::from(is_recurrence), found));
    found.extend(is_recurrence.then_some(depth));
}

impl<'a> Iterations<'a> {
    pub fn watch(&mut self, function: &'a Function<'a>, interest: &mut Interest<'a>) {
        let loops = self.loops.entry(code_key(function, function.entry)).or_insert_with(|| Loops::of(function));
        for found in &loops.all {
            for &address in found.entrances.iter().chain([&found.header]) {
                interest.instruction(function, address);
                let events = self.events.entry(code_key(function, address)).or_default();
                if address == found.header { events.is_header = true } else { events.enters.push(found.header) }
            }
        }
    }

    pub fn events_at(&self, key: CodeKey) -> LoopEvents {
        self.events.get(&key).cloned().unwrap_or_default()
    }

    /// A recurrence without a line belongs to the innermost loop, or over a whole scope to the subject's own loop. One
    /// inside another belongs to the next loop out.
    pub fn counting(&self, relation: &Bound<'a>, subject: &Subject<'a>, is_at_line: bool) -> Vec<Counting> {
        let stop = subject.point;
        let first = subject.bound.as_ref().and_then(|bound| Some(bound.variables().first()?.0));
        let subject =
            first.map(|variable| (variable, stop.scope.declaring(variable).unwrap_or(stop.scope.routine_scope())));
        let mut depths = Vec::new();
        nesting(relation, 0, &mut depths);
        let count = |(recurrence, depth): (&Recurrence<'a>, usize)| {
            let loops = self.loops.get(&code_key(stop.function(), stop.function().entry)).ok_or("it is in no loop")?;
            let found = match (recurrence.line, subject.filter(|_| !is_at_line)) {
                (Some(line), _) => {
                    loops.named(stop, line).ok_or(format!("the machine code has no loop for line {line} around it"))?
                }
                (None, Some((variable, scope))) => loops
                    .enclosing(stop, depth + loops.depth_for(stop, scope, variable.declared_at.map(|at| at.line))?)?,
                (None, None) => loops.enclosing(stop, depth)?,
            };
            // On the line that steps and tests a loop, a counter belongs to two iterations.
            let is_in_head = !is_at_line && stop.line.is_some_and(|at| found.control_lines.contains(&at.line));
            if is_in_head { Err("it is in the loop's head") } else { loops.check_countable(found, stop) }?;
            Ok(found.header)
        };
        let explain = |counting: Counting| counting.map_err(|reason| format!("iterations cannot be counted: {reason}"));
        recurrences(relation).zip(depths).map(count).map(explain).collect()
    }

    #[inline]
    pub fn arrive(&mut self, step: &Step<'_, 'a>, events: &LoopEvents) {
        if events.is_header {
            let counter = self.counters.entry((step.call.frame, step.site.code.address)).or_default();
            if counter.call != step.call.serial || counter.passes == 0 {
                self.entries += 1;
                *counter = Counter { call: step.call.serial, entry: self.entries, passes: 0 };
            }
            counter.passes += 1;
        }
    }

    #[inline]
    pub fn leave(&mut self, step: &Step<'_, 'a>, events: &LoopEvents) {
        events.enters.iter().for_each(|&header| _ = self.counters.remove(&(step.call.frame, header)));
    }

    fn counter(&self, step: &Step<'_, 'a>, header: FileAddr) -> Option<Counter> {
        self.counters.get(&(step.call.frame, header)).copied().filter(|counter| counter.call == step.call.serial)
    }

    /// Whether a relation that has just been evaluated would give `actual` one iteration earlier or later.
    pub fn is_off_by_one(
        &self,
        step: &Step<'_, 'a>,
        frame: &Frame<'_, 'a>,
        check: usize,
        relation: &Bound<'a>,
        actual: Number,
    ) -> bool {
        let shifted = |shift: fn(&Progress) -> Option<Number>| {
            for (number, recurrence) in recurrences(relation).enumerate() {
                recurrence.value.set(self.progress.get(&(step.call.frame, check, number)).and_then(shift));
            }
            relation.number(frame) == Ok(actual)
        };
        let is_near = shifted(|progress| progress.previous)
            || shifted(|progress| progress.terms[0].apply(Arithmetic::Add, progress.terms[1]).ok());
        shifted(|progress| progress.terms.first().copied());
        is_near
    }

    /// Sets the value of each recurrence in a relation. Its operands are read once for each entry to the loop.
    pub fn evaluate(
        &mut self,
        step: &Step<'_, 'a>,
        frame: &Frame<'_, 'a>,
        probe: &Probe<'a>,
        relation: &Bound<'a>,
    ) -> Result<(), String> {
        if probe.counting.is_empty() {
            return Ok(());
        }
        for (number, (recurrence, counting)) in recurrences(relation).zip(&probe.counting).enumerate() {
            let counter = self.counter(step, counting.clone()?).ok_or("the loop's start was not seen")?;
            let key = (step.call.frame, probe.check, number);
            if self.progress.get(&key).is_none_or(|progress| progress.entry != counter.entry) {
                let terms = recurrence.terms.iter().map(|term| term.number(frame)).collect::<Result<_, _>>();
                let terms = terms.map_err(|failure| format!("an operand of the recurrence has no value: {failure}"))?;
                self.progress.insert(key, Progress { entry: counter.entry, iteration: 0, terms, previous: None });
            }
            let Some(Progress { iteration, terms, previous, .. }) = self.progress.get_mut(&key) else { continue };
            for _ in std::mem::replace(iteration, counter.passes - 1)..counter.passes - 1 {
                *previous = terms.first().copied();
                for at in 1..terms.len() {
                    terms[at - 1] = terms[at - 1].apply(Arithmetic::Add, terms[at]).unwrap_or(terms[at - 1]);
                }
            }
            recurrence.value.set(terms.first().copied());
        }
        Ok(())
    }
}
