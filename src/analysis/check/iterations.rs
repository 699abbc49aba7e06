//! Counting the iterations of loops in each call, and giving recurrences their values from that.

use rustc_hash::FxHashMap;

use super::probe::Probe;
use crate::addr::FileAddr;
use crate::analysis::watchlist::{CodeKey, code_key};
use crate::eval::frame::Frame;
use crate::expr::bind::{Bound, Node, Recurrence};
use crate::number::{Arithmetic, Number};
use crate::program::function::Function;
use crate::program::loops::Loops;
use crate::program::stops::Point;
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
    /// By frame and check, the entry and pass in which it was last judged.
    judged: FxHashMap<(u64, usize), (u64, u64)>,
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

    /// A recurrence without a line belongs to the innermost loop, and one inside it to the next loop out.
    pub fn counting(&self, relation: &Bound<'a>, stop: Point<'a>, is_at_line: bool) -> Vec<Counting> {
        let mut depths = Vec::new();
        nesting(relation, 0, &mut depths);
        let count = |(recurrence, depth): (&Recurrence<'a>, usize)| {
            let loops = self.loops.get(&code_key(stop.function(), stop.function().entry)).ok_or("it is in no loop")?;
            let found = match recurrence.line {
                Some(line) => loops
                    .named(stop.address, line)
                    .ok_or(format!("the machine code has no loop for line {line} around it")),
                None => loops.around(stop.address).nth(depth).ok_or("the machine code has no loop around it".into()),
            }?;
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

    /// Over a whole scope a recurrence is judged once in each iteration, before the body can step the variable.
    pub fn is_first_stop(&mut self, step: &Step<'_, 'a>, probe: &Probe<'a>) -> bool {
        let Some(counter) = probe.counting.last().and_then(|counting| self.counter(step, *counting.as_ref().ok()?))
        else {
            return true;
        };
        self.judged.insert((step.call.frame, probe.check), (counter.entry, counter.passes))
            != Some((counter.entry, counter.passes))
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
                self.progress.insert(key, Progress { entry: counter.entry, iteration: 0, terms });
            }
            let Some(Progress { iteration, terms, .. }) = self.progress.get_mut(&key) else { continue };
            for _ in std::mem::replace(iteration, counter.passes - 1)..counter.passes - 1 {
                for at in 1..terms.len() {
                    terms[at - 1] = terms[at - 1].apply(Arithmetic::Add, terms[at]).unwrap_or(terms[at - 1]);
                }
            }
            recurrence.value.set(terms.first().copied());
        }
        Ok(())
    }
}
