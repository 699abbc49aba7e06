//! Following a test's route: which breakpoints are set, which checks apply at a stop, and how to go on.

use std::collections::BTreeSet;
use std::path::Path;

use cranelift_entity::{EntityRef, PrimaryMap};

use super::lldb::LldbStop;
use super::stepping::Motion;
use crate::expect::dexter::{Check, Demand, Limit, Node, NodeId, Route, Test, Then};

/// A breakpoint that could be set at an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    /// A line of the test's own file.
    Line(u32),
    Node(NodeId),
}

#[derive(Clone, Copy, Default)]
struct Activity {
    hits: u64,
    /// At the last stop: whether it matched, hit counts aside, and the frame in which it was active.
    was_matching: bool,
    frame: Option<usize>,
}

pub struct Guide<'t> {
    test: &'t Test,
    /// The test's file, as the debug info names it.
    pub file: &'t Path,
    /// There is one for each limit or node.
    activities: Vec<Activity>,
    /// The lines of a limit's range, which stop once each.
    armed: BTreeSet<u32>,
}

impl<'t> Guide<'t> {
    pub fn new(test: &'t Test, file: &'t Path) -> Self {
        let count = match &test.route {
            Route::Commands(limits) => limits.len(),
            Route::Script(nodes) => nodes.len(),
        };
        Self { test, file, activities: vec![Activity::default(); count], armed: BTreeSet::new() }
    }

    fn is_used_up(&self, id: NodeId, node: &Node) -> bool {
        node.for_hits.is_some_and(|count| self.activities[id.index()].hits >= node.after_hits.saturating_add(count))
    }

    pub fn is_set(&self, mark: &Mark) -> bool {
        match (&self.test.route, mark) {
            (Route::Commands(limits), Mark::Line(line)) => {
                limits.iter().all(|limit| limit.finishes)
                    || self.armed.contains(line)
                    || limits.iter().any(|limit| limit.lines.start() == line)
            }
            (Route::Script(nodes), &Mark::Node(id)) => {
                !self.is_used_up(id, &nodes[id])
                    && nodes[id].parent.is_none_or(|parent| self.activities[parent.index()].frame == Some(0))
            }
            _ => false,
        }
    }

    /// Gives the checks that apply, each with its frame, and the next motion, or `None` if this is no stop after all.
    pub fn at(&mut self, stop: &LldbStop<'_, '_>, marks: &[Mark]) -> Option<(Vec<(usize, usize)>, Motion)> {
        match &self.test.route {
            Route::Commands(limits) => self.by_limits(limits, stop, marks),
            Route::Script(nodes) => Some(self.by_nodes(nodes, stop, marks)),
        }
    }

    fn by_limits(
        &mut self,
        limits: &[Limit],
        stop: &LldbStop<'_, '_>,
        marks: &[Mark],
    ) -> Option<(Vec<(usize, usize)>, Motion)> {
        let is_free = limits.iter().all(|limit| limit.finishes);
        let is_home = stop.is_in(0, self.file);
        let disarmed = self.armed.extract_if(.., |line| marks.contains(&Mark::Line(*line))).count();
        let mut is_stop = disarmed > 0 || is_free;
        let mut motion = if is_free && is_home { Motion::In } else { Motion::Continue };
        for (limit, activity) in limits.iter().zip(&mut self.activities) {
            let start = *limit.lines.start();
            let is_here = if is_free { is_home && stop.line(0) == start } else { marks.contains(&Mark::Line(start)) };
            if is_here
                && limit.hits != Some(activity.hits)
                && limit.condition.as_ref().is_none_or(|condition| stop.holds(0, condition))
            {
                activity.hits += 1;
                is_stop = true;
                self.armed.extend(limit.lines.clone().skip(1).take(super::MAX_LINES));
                if limit.finishes && limit.hits == Some(activity.hits) {
                    motion = Motion::End;
                }
            }
        }
        let applies = |check: &Check| {
            matches!(check.demand, Demand::Stack(..)) || (is_home && check.lines.contains(&stop.line(0)))
        };
        let checks = self.test.checks.iter().enumerate().filter(|(_, check)| applies(check));
        is_stop.then(|| (checks.map(|(number, _)| (number, 0)).collect(), motion))
    }

    fn by_nodes(
        &mut self,
        nodes: &PrimaryMap<NodeId, Node>,
        stop: &LldbStop<'_, '_>,
        marks: &[Mark],
    ) -> (Vec<(usize, usize)>, Motion) {
        let mut checks = Vec::new();
        let mut then = None;
        let mut innermost = None::<usize>;
        for (id, node) in nodes.iter() {
            let fits = |depth: &usize| {
                let is_in_own_file = node.parent.is_none() && node.function.is_none();
                let file = node.file.as_deref().or(if is_in_own_file { Some(self.file) } else { None });
                *depth < stop.levels.len()
                    && node.function.as_ref().is_none_or(|name| stop.levels[*depth].point.scope.routine().name == *name)
                    && file.is_none_or(|file| stop.is_in(*depth, file))
                    && node.lines.as_ref().is_none_or(|lines| lines.contains(&stop.line(*depth)))
            };
            let depth = match node.parent.map(|parent| self.activities[parent.index()].frame) {
                None => (0..stop.levels.len()).rfind(fits),
                Some(outer) if node.is_where => outer.and_then(|depth| depth.checked_sub(1)).filter(fits),
                Some(outer) => outer.map(|depth| node.frame.unwrap_or(depth)).filter(fits),
            };
            let activity = &mut self.activities[id.index()];
            let is_kept = |depth: usize| depth > 0 && activity.was_matching && node.frame.is_none();
            let depth = depth.filter(|depth| {
                is_kept(*depth) || node.condition.as_ref().is_none_or(|condition| stop.holds(*depth, condition))
            });
            let is_entered = node.function.is_some() && node.lines.is_none() && marks.contains(&Mark::Node(id));
            if depth.is_some() && (!activity.was_matching || is_entered) {
                activity.hits += 1;
            }
            activity.was_matching = depth.is_some();
            let since = activity.hits.saturating_sub(node.after_hits);
            let is_in_turn = since > 0 && node.for_hits.is_none_or(|count| since <= count);
            activity.frame = if is_in_turn { depth } else { None };
            let Some(depth) = activity.frame else { continue };
            innermost = Some(innermost.map_or(depth, |known| known.min(depth)));
            let mut lineage = std::iter::successors(Some(node), |node| Some(&nodes[node.parent?]));
            if depth == 0 || lineage.any(|node| node.frame.is_some()) {
                checks.extend(node.checks.iter().map(|check| (*check, depth)));
                then = then.or(node.then);
            }
        }
        let mut roots = nodes.iter().filter(|(_, node)| node.parent.is_none());
        let motion = match (then, innermost) {
            (Some(Then::Finish), _) => Motion::End,
            (None, Some(0)) => Motion::Over,
            (Some(Then::StepOut), _) | (_, Some(_)) => Motion::Out,
            _ if roots.all(|(id, node)| self.is_used_up(id, node)) => Motion::End,
            _ => Motion::Continue,
        };
        (checks, motion)
    }
}
