//! Comparing what each stop shows with what one check demands.

use rustc_hash::{FxHashMap, FxHashSet};

use super::lldb::{LldbStop, Printed};
use crate::checks::Context;
use crate::checks::evidence::evidence;
use crate::expect::dexter::{Check, Demand, FrameState, Wanted};
use crate::expr::Expr;
use crate::report::{Finding, FindingId, rules};
use crate::syntax::without_whitespace;

/// The addresses that a test has given names to.
pub struct Addresses {
    known: FxHashMap<String, u64>,
    /// In a script, the first pointer that is compared gives a name its address.
    are_bound_by_use: bool,
}

impl Addresses {
    pub fn new(are_bound_by_use: bool) -> Self {
        Self { known: FxHashMap::default(), are_bound_by_use }
    }
}

/// What the stops have shown of one check.
#[derive(Default)]
pub struct Sightings {
    /// The stops at which it applied, and how they went.
    pub stops: u64,
    pub right: u64,
    pub partly: f64,
    pub wrong: u64,
    pub not_evaluable: u64,
    pub optimized_out: u64,
    pub irretrievable: u64,
    /// The leaves of its [`Wanted`] that have matched, by their addresses in memory.
    seen: FxHashSet<usize>,
    /// The values that were right, without consecutive repeats; or the lines that were visited.
    pub values: Vec<String>,
    pub lines: Vec<u32>,
    pub findings: Vec<FindingId>,
}

impl Wanted {
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Several(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Children(children) => children.iter().flat_map(|(_, child)| child.leaves()).collect(),
            leaf => vec![leaf],
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Float(value, _) => value.to_string(),
            Self::Address(name, offset) => format!("address {name}{offset:+}"),
            Self::Several(items) => items.iter().map(Self::label).collect::<Vec<_>>().join(" or "),
            Self::Children(children) => children
                .iter()
                .map(|(expr, child)| format!("{} = {}", expr.text, child.label()))
                .collect::<Vec<_>>()
                .join(", "),
        }
    }
}

fn address_in(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?.split(' ').next()?, 16).ok()
}

struct Comparison<'c, 's, 'a> {
    stop: &'c LldbStop<'s, 'a>,
    depth: usize,
    is_type: bool,
    addresses: &'c mut Addresses,
}

impl Comparison<'_, '_, '_> {
    /// How much of it matches, from 0 to 1, and the leaves that do.
    fn of<'w>(&mut self, wanted: &'w Wanted, printed: &Printed) -> (f64, Vec<&'w Wanted>) {
        let text = if let Printed::Text(text) = printed { Some(text) } else { None };
        let holds = match wanted {
            Wanted::Several(items) => {
                let all: Vec<_> = items.iter().map(|item| self.of(item, printed)).collect();
                let best = all.iter().map(|(share, _)| *share).fold(0.0, f64::max);
                return (
                    best,
                    all.into_iter().filter(|(share, _)| *share == best).flat_map(|(_, leaves)| leaves).collect(),
                );
            }
            Wanted::Children(children) => {
                let all: Vec<_> = children
                    .iter()
                    .map(|(expr, child)| self.of(child, &self.stop.read(self.depth, expr, self.is_type)))
                    .collect();
                let mean = all.iter().map(|(share, _)| share).sum::<f64>() / all.len().max(1) as f64;
                return (mean, all.into_iter().flat_map(|(_, leaves)| leaves).collect());
            }
            Wanted::Text(own) if self.is_type => {
                text.is_some_and(|text| without_whitespace(text) == without_whitespace(own))
            }
            Wanted::Text(own) => text == Some(own),
            Wanted::Float(own, tolerance) => {
                text.and_then(|text| text.parse().ok()).is_some_and(|shown: f64| (shown - own).abs() <= *tolerance)
            }
            Wanted::Address(name, offset) => text.and_then(|text| address_in(text)).is_some_and(|address| {
                let base = address.wrapping_sub(*offset as u64);
                if self.addresses.are_bound_by_use {
                    self.addresses.known.entry(name.clone()).or_insert(base);
                }
                self.addresses.known.get(name) == Some(&base)
            }),
        };
        if holds { (1.0, vec![wanted]) } else { (0.0, Vec::new()) }
    }
}

fn is_in_state(stop: &LldbStop<'_, '_>, depth: usize, state: &FrameState) -> bool {
    let truth = |holds: bool| if holds { "True" } else { "False" };
    let has = |(expr, property, wanted): &(Expr, String, String)| match (
        property.as_str(),
        stop.read(depth, expr, property == "type_name"),
    ) {
        ("could_evaluate", printed) => truth(printed != Printed::NotEvaluable) == wanted,
        ("is_optimized_away", printed) => truth(printed == Printed::OptimizedOut) == wanted,
        ("is_irretrievable", printed) => truth(printed == Printed::Irretrievable) == wanted,
        (_, printed) => printed == Printed::Text(wanted.clone()),
    };
    depth < stop.levels.len()
        && state.line.is_none_or(|line| line == stop.line(depth))
        && state.column.is_none_or(|column| Some(column) == stop.levels[depth].point.column())
        && state.path.as_ref().is_none_or(|path| stop.is_in(depth, path.as_ref()))
        && state.watches.iter().all(has)
}

impl Sightings {
    pub fn has_seen(&self, leaf: &Wanted) -> bool {
        self.seen.contains(&std::ptr::from_ref(leaf).addr())
    }

    pub fn add_stop<'a>(
        &mut self,
        check: &Check,
        stop: &LldbStop<'_, 'a>,
        depth: usize,
        addresses: &mut Addresses,
        context: &mut Context<'_, 'a>,
    ) {
        self.stops += 1;
        let (expr, is_type, wanted) = match &check.demand {
            Demand::Watch { expr, is_type, wanted, .. } => (expr, *is_type, wanted),
            Demand::Visits(..) | Demand::Unreachable => {
                self.lines.push(stop.line(depth));
                return;
            }
            Demand::Stack(states, _) => {
                if states.iter().enumerate().all(|(depth, state)| is_in_state(stop, depth, state)) {
                    self.right += 1;
                }
                return;
            }
            Demand::Declares { name, expr, skips } => {
                if self.stops - 1 == *skips
                    && let Printed::Text(text) = stop.read(depth, expr, false)
                {
                    addresses.known.extend(address_in(&text).map(|address| (name.clone(), address)));
                }
                return;
            }
        };
        let printed = stop.read(depth, expr, is_type);
        let (share, leaves) = Comparison { stop, depth, is_type, addresses }.of(wanted, &printed);
        self.seen.extend(leaves.iter().map(|leaf| std::ptr::from_ref(*leaf).addr()));
        self.partly += share;
        if share == 1.0 {
            self.right += 1;
            if let Some(label) = leaves.first().map(|leaf| leaf.label())
                && self.values.last() != Some(&label)
            {
                self.values.push(label);
            }
            return;
        }
        // An aggregate's own text is only its type, so a child must say what is wrong.
        let (expr, wanted, printed) =
            culprit(&mut Comparison { stop, depth, is_type, addresses }, expr, wanted, printed);
        let (count, rule, what) = match &printed {
            Printed::Text(text) => {
                (&mut self.wrong, rules::WRONG_VALUE, format!("reads {text}, where {} is expected", wanted.label()))
            }
            Printed::NotEvaluable => (&mut self.not_evaluable, rules::MISSING_VALUE, "cannot be evaluated here".into()),
            Printed::OptimizedOut => (&mut self.optimized_out, rules::MISSING_VALUE, "is optimized out".into()),
            Printed::Irretrievable => {
                (&mut self.irretrievable, rules::MISSING_VALUE, "is in memory that cannot be read".into())
            }
        };
        *count += 1;
        if let Some(&known) = self.findings.iter().find(|id| context.collector[**id].rule == rule) {
            context.collector[known].count += 1;
            return;
        }
        let level = &stop.levels[depth];
        let mut finding =
            Finding::new(rule, format!("`{}` {what}", expr.text), context.place(stop.step, level.point, &expr.text));
        finding.evidence = stop
            .bind(depth, expr)
            .map(|bound| level.read(&stop.step.frame, |frame| evidence(frame, &bound, &[])))
            .unwrap_or_default();
        finding.evidence.expectation = Some(check.text.clone());
        if let Printed::Text(text) = printed {
            finding.evidence = finding.evidence.with_values(wanted.label(), text);
        }
        self.findings.push(context.collector.push(finding));
    }
}

fn culprit<'w>(
    comparison: &mut Comparison<'_, '_, '_>,
    expr: &'w Expr,
    wanted: &'w Wanted,
    printed: Printed,
) -> (&'w Expr, &'w Wanted, Printed) {
    let Wanted::Children(children) = wanted else { return (expr, wanted, printed) };
    for (expr, child) in children {
        let printed = comparison.stop.read(comparison.depth, expr, comparison.is_type);
        if comparison.of(child, &printed).0 < 1.0 {
            return culprit(comparison, expr, child, printed);
        }
    }
    (expr, wanted, printed)
}
