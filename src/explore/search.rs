//! Searching for one function's inputs. Those that reach a new block are varied further, for as long as that pays.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::callable::{Callable, Input};
use super::script::Trace;
use super::values::Inventor;
use crate::report::Dropped;

const TRIES_IN_A_ROUND: usize = 32;
const MAX_ROUNDS: usize = 24;
/// After this many rounds with nothing new, a last and larger one varies the inputs that have got furthest.
const MAX_IDLE_ROUNDS: usize = 2;
/// No more calls are chosen once they have run this many blocks in all, apart from those that reach a new one.
const MAX_STEPS_CHOSEN: u64 = 40_000;

pub struct Search<'c> {
    callable: &'c Callable,
    inventor: Inventor<'c>,
    /// The most calls that are chosen.
    wanted: usize,
    tried: FxHashSet<Input>,
    defined: Vec<(Input, Trace)>,
    /// The indexes of those that are varied.
    parents: Vec<usize>,
    waiting: Vec<Input>,
    rounds: usize,
    idle_rounds: usize,
    is_over: bool,
    pub dropped: BTreeMap<Dropped, u64>,
}

impl<'c> Search<'c> {
    pub fn new(callable: &'c Callable, inventor: Inventor<'c>, seeds: Vec<Input>, wanted: usize) -> Self {
        let mut waiting = seeds;
        waiting.extend([callable.plainest(), inventor.uniform(1), inventor.uniform(3)]);
        waiting.extend(inventor.with_each_constant());
        Self {
            callable,
            inventor,
            wanted,
            tried: FxHashSet::default(),
            defined: Vec::new(),
            parents: Vec::new(),
            waiting,
            rounds: 0,
            idle_rounds: 0,
            is_over: false,
            dropped: BTreeMap::new(),
        }
    }

    /// Those that have got furthest come last, and are picked most.
    fn parent(&mut self) -> Input {
        let random = &mut self.inventor.random;
        let Some(most_blocks) = self.parents.last().map(|last| self.defined[*last].1.blocks) else {
            let value = random.u64(..4);
            return self.inventor.uniform(value);
        };
        let first_furthest = self.parents.partition_point(|index| self.defined[*index].1.blocks < most_blocks);
        let first = if random.bool() { first_furthest } else { 0 };
        self.defined[self.parents[random.usize(first..self.parents.len())]].0.clone()
    }

    /// The inputs to try next. There are none once the search is over.
    pub fn next_round(&mut self) -> Vec<Input> {
        if self.is_over {
            return Vec::new();
        }
        self.rounds += 1;
        self.is_over = self.idle_rounds >= MAX_IDLE_ROUNDS || self.rounds == MAX_ROUNDS;
        self.idle_rounds += 1;
        self.parents.sort_by_key(|index| self.defined[*index].1.blocks);
        let count = if self.is_over && !self.defined.is_empty() { 2 * self.wanted } else { TRIES_IN_A_ROUND };
        let mut inputs = std::mem::take(&mut self.waiting);
        inputs.truncate(4 * TRIES_IN_A_ROUND);
        for _ in 0..count {
            let parent = self.parent();
            inputs.push(self.inventor.varied(&parent));
        }
        inputs.retain(|input| self.tried.insert(input.clone()));
        inputs
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn take(&mut self, input: Input, fate: Result<Trace, Dropped>) {
        let trace = match fate {
            Ok(trace) => trace,
            Err(reason) => return *self.dropped.entry(reason).or_default() += 1,
        };
        // Another function's calls may have been the first to run these blocks.
        let is_furthest = self.parents.iter().all(|index| self.defined[*index].1.blocks < trace.blocks);
        if trace.new_blocks > 0 || is_furthest {
            self.idle_rounds = 0;
            self.parents.push(self.defined.len());
            self.waiting.extend(self.inventor.equalized(&input, &trace.comparisons));
        }
        self.defined.push((input, trace));
    }

    /// The inputs to judge, plainest first: all that have reached a new block, and of the rest most from the longest paths.
    pub fn chosen(&mut self) -> Vec<Input> {
        let mut by_path: BTreeMap<(std::cmp::Reverse<u64>, u64), Vec<usize>> = BTreeMap::new();
        for (index, (_, trace)) in self.defined.iter().enumerate().filter(|(index, _)| !self.parents.contains(index)) {
            by_path.entry((std::cmp::Reverse(trace.blocks), trace.path)).or_default().push(index);
        }
        let most_blocks = by_path.keys().next().map_or(0, |(blocks, _)| blocks.0);
        let mut ranked = Vec::new();
        for ((blocks, _), mut indexes) in by_path {
            let cost = 1 + 2 * (most_blocks - blocks.0).min(4) as usize;
            self.inventor.random.shuffle(&mut indexes);
            ranked.extend(indexes.into_iter().enumerate().map(|(turn, index)| ((turn + 1) * cost, index)));
        }
        ranked.sort_unstable();
        let (mut chosen, mut steps) = (self.parents.clone(), 0);
        for (_, index) in ranked {
            if chosen.len() < self.wanted && steps + self.defined[index].1.steps <= MAX_STEPS_CHOSEN {
                steps += self.defined[index].1.steps;
                chosen.push(index);
            }
        }
        let mut inputs: Vec<Input> = chosen.into_iter().map(|index| self.defined[index].0.clone()).collect();
        inputs.sort_by_cached_key(|input| self.callable.oddness(input));
        inputs
    }
}
