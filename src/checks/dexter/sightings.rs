//! Comparing what each stop shows with what one check demands.

use rustc_hash::FxHashSet;

use super::lldb::LldbStop;
use super::matching::{Addresses, Leaf, Matcher, Mismatch, address_in};
use crate::checks::Context;
use crate::checks::evidence::evidence;
use crate::expect::dexter::{Aspect, Check, Demand, FrameState};
use crate::expr::Expr;
use crate::report::{Finding, FindingId, Printed, rules};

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
    /// The wanted values that have matched.
    pub seen: FxHashSet<Leaf>,
    /// The values that were right, without consecutive repeats; or the lines that were visited.
    pub values: Vec<String>,
    pub lines: Vec<u32>,
    pub findings: Vec<FindingId>,
}

fn is_in_state(stop: &LldbStop<'_, '_>, depth: usize, state: &FrameState) -> bool {
    let truth = |holds: bool| if holds { "True" } else { "False" };
    let has = |(expr, property, wanted): &(Expr, String, String)| match (
        property.as_str(),
        stop.read(depth, expr, &[], if property == "type_name" { Aspect::Type } else { Aspect::Value }),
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
    pub fn add_stop<'a>(
        &mut self,
        check: &Check,
        stop: &LldbStop<'_, 'a>,
        depth: usize,
        addresses: &mut Addresses,
        context: &mut Context<'_, 'a>,
    ) {
        self.stops += 1;
        let (expr, aspect, wanted) = match &check.demand {
            Demand::Watch { expr, aspect, wanted, .. } => (expr, *aspect, wanted),
            Demand::Everything { .. } => return,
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
                    && let Printed::Text(text) = stop.read(depth, expr, &[], Aspect::Value)
                {
                    addresses.known.extend(address_in(&text).map(|address| (name.clone(), address)));
                }
                return;
            }
        };
        let matcher = Matcher { stop, depth, expr, aspect };
        let printed = matcher.read(&[]);
        let found = matcher.compare(wanted, &[], &printed, addresses);
        self.partly += found.share;
        if let (None, Some(leaf)) = (&found.mismatch, found.leaves.first())
            && self.values.last() != Some(&leaf.label)
        {
            self.values.push(leaf.label.clone());
        }
        self.seen.extend(found.leaves);
        let count = match (&found.mismatch, printed) {
            (None, _) => &mut self.right,
            (_, Printed::Text(_)) => &mut self.wrong,
            _ if found.share > 0.0 => &mut self.wrong,
            (_, Printed::NotEvaluable) => &mut self.not_evaluable,
            (_, Printed::OptimizedOut) => &mut self.optimized_out,
            (_, Printed::Irretrievable) => &mut self.irretrievable,
        };
        *count += 1;
        if let Some(mismatch) = found.mismatch
            && !check.is_blank
        {
            self.report(check, &matcher, mismatch, context);
        }
    }

    fn report<'a>(
        &mut self,
        check: &Check,
        matcher: &Matcher<'_, '_, 'a>,
        mismatch: Mismatch,
        context: &mut Context<'_, 'a>,
    ) {
        let Mismatch { wanted, printed } = mismatch;
        let (rule, what) = match &printed {
            Printed::Text(text) => (rules::WRONG_VALUE, format!("reads {text}, where {} is expected", wanted.label)),
            Printed::NotEvaluable => (rules::MISSING_VALUE, "cannot be evaluated here".into()),
            Printed::OptimizedOut => (rules::MISSING_VALUE, "is optimized out".into()),
            Printed::Irretrievable => (rules::MISSING_VALUE, "cannot be read here".into()),
        };
        if let Some(&known) = self.findings.iter().find(|id| context.collector[**id].rule == rule) {
            context.collector[known].count += 1;
            return;
        }
        let Matcher { stop, depth, expr, .. } = *matcher;
        let level = &stop.levels[depth];
        let subject = wanted.path.iter().fold(expr.text.clone(), |parent, name| child_expression(&parent, name));
        let mut finding =
            Finding::new(rule, format!("`{subject}` {what}"), context.place(stop.step, level.point, &subject));
        if let Some(bound) = stop.bind(depth, expr) {
            finding.evidence = level.read(&stop.step.frame, |frame| evidence(frame, &bound, &[]));
        }
        finding.evidence.expectation = Some(check.text.clone());
        if let Printed::Text(text) = printed {
            finding.evidence = finding.evidence.with_values(wanted.label, text);
        }
        self.findings.push(context.collector.push(finding));
    }
}

fn child_expression(parent: &str, name: &str) -> String {
    match name.chars().next() {
        Some('*') => format!("*({parent})"),
        Some('&') => parent.into(),
        Some('[') => format!("({parent}){name}"),
        _ => format!("({parent}).{name}"),
    }
}
