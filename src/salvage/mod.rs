//! `salvage`: writing the expressions that the compiler should have emitted. One run gathers, for each stop of each
//! variable, what it should be and what the machine holds; `ranges` turns that into suggestions.

mod fit;
mod linear;
mod llvm_text;
pub mod ranges;
mod sample;
mod visits;

use std::collections::BTreeMap;
use std::rc::Rc;

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;

use crate::addr::FileAddr;
use crate::checks::expectations::Expectations;
use crate::checks::initializers::Initializers;
use crate::checks::{Check, Context, Error, Flow, GO_ON, NewModule, NewSite, Relation, Truths};
use crate::diff::Visits;
use crate::eval::frame::{Code, Frame};
use crate::eval::object::Object;
use crate::expr::compile::compile;
use crate::number::Number;
use crate::program::die::DieId;
use crate::program::function::Scope;
use crate::program::location::Location;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::query::Request;
use crate::query::reading::Reading;
use crate::report::Counts;
use crate::run::{Site, Step};
use crate::table::index_type;
use ranges::{Advice, Range, StopCounts};
use sample::Sample;

/// How many hits of one stop are kept to fit a formula to, and how many in all.
const MAX_SAMPLES: usize = 2_000;
const MAX_SAMPLES_IN_ALL: usize = 400_000;

/// A whole program with more stops in need than this is searched for formulas of two terms only.
const MAX_THOROUGH_FITS: usize = 500;

index_type!(CaseId);

/// One hit of a stop.
struct Sampled {
    sample: Rc<Sample>,
    shown: Option<Number>,
    truth: Option<Number>,
}

struct Stop<'a> {
    point: Point<'a>,
    code: Code<'a>,
    /// This is made from the relation, if its operands are there.
    compiled: Option<&'a Location<'a>>,
    /// The hits at which that did not give the true value.
    refuted: u64,
    hits: u64,
    tally: StopCounts,
    samples: Vec<Sampled>,
}

/// One variable in one copy of its routine.
struct Case<'a> {
    variable: &'a Variable<'a>,
    /// The scope that declares it.
    scope: Scope<'a>,
    relations: Vec<Relation<'a>>,
    stops: BTreeMap<FileAddr, Stop<'a>>,
}

pub struct Salvaged {
    pub function: String,
    pub variable: String,
    /// The relation, as it was written.
    pub relation: Option<String>,
    pub ranges: Vec<Range>,
    /// This counts all its stops, those in no range included.
    pub tally: StopCounts,
}

impl Salvaged {
    /// The stops that are wrong or optimized out, and could be right.
    pub fn gain(&self) -> u64 {
        let suggested = self.ranges.iter().filter(|range| matches!(range.advice, Advice::Suggestion { .. }));
        suggested.map(|range| range.tally.wrong + range.tally.missing).sum()
    }
}

/// The check that gathers the samples.
pub struct Sampler<'a> {
    expectations: Expectations<'a>,
    initializers: Option<Initializers<'a>>,
    has_reference: bool,
    cases: PrimaryMap<CaseId, Case<'a>>,
    by_variable: FxHashMap<DieId, CaseId>,
    sample_count: usize,
}

pub struct SamplingPlan<'a> {
    expectations: Option<<Expectations<'a> as Check<'a>>::Plan>,
    initializers: Option<<Initializers<'a> as Check<'a>>::Plan>,
    cases: Vec<CaseId>,
}

impl<'a> Sampler<'a> {
    /// With a reference, samples are kept where no relation gives the truth, since that will.
    pub fn new(expectations: Expectations<'a>, initializers: Option<Initializers<'a>>, has_reference: bool) -> Self {
        Self {
            expectations,
            initializers,
            has_reference,
            cases: PrimaryMap::new(),
            by_variable: FxHashMap::default(),
            sample_count: 0,
        }
    }

    /// The variables come in order of what can be gained.
    pub fn suggest(mut self, request: &Request, reference: Option<&Visits<'_>>, counts: &mut Counts) -> Vec<Salvaged> {
        if let Some(reference) = reference {
            visits::line_up(&mut self.cases, reference);
        }
        let (is_at_line, is_named) = (request.region.line.is_some(), !request.subjects.is_empty());
        let stops = self.cases.values().flat_map(|case| case.stops.values());
        let in_need = stops.filter(|stop| stop.tally.wrong + stop.tally.missing > 0).count();
        let mut all = Vec::<Salvaged>::new();
        let mut by_origin = FxHashMap::default();
        for case in self.cases.values() {
            let index = *by_origin.entry(case.variable.origin.id()).or_insert_with(|| {
                let (function, variable) = (case.scope.routine().name.clone(), case.variable.name.to_string());
                let relation = case.relations.first().map(|relation| relation.text.clone());
                all.push(Salvaged { function, variable, relation, ranges: Vec::new(), tally: StopCounts::default() });
                all.len() - 1
            });
            all[index].ranges.extend(case.ranges(is_at_line, is_named, is_named || in_need < MAX_THOROUGH_FITS));
            for Stop { tally, hits, .. } in case.stops.values() {
                let told = tally.right + tally.wrong + tally.missing;
                counts.checked += told;
                counts.unchecked += hits.saturating_sub(told);
                all[index].tally.add(*tally);
            }
        }
        all.retain(|salvaged| is_named || salvaged.gain() > 0);
        all.sort_by_key(|salvaged| std::cmp::Reverse(salvaged.gain()));
        all
    }

    /// Makes a site one of a variable's stops, unless the variable is not a local that holds one number.
    fn add_stop(
        &mut self,
        site: &Site<'a>,
        variable: &'a Variable<'a>,
        point: Point<'a>,
        relations: &[Relation<'a>],
    ) -> Option<CaseId> {
        if variable.ty().scalar.is_none() || variable.is_static() {
            return None;
        }
        let scope = point.scope.declaring(variable)?;
        let new = || self.cases.push(Case { variable, scope, relations: Vec::new(), stops: BTreeMap::new() });
        let id = *self.by_variable.entry(variable.die.id()).or_insert_with(new);
        let case = &mut self.cases[id];
        let mut compiled = None;
        if let Some(relation) = relations.iter().find(|it| std::ptr::eq(it.variable, variable) && !it.has_recurrence())
        {
            if !case.relations.iter().any(|known| known.holds_at(relation.point)) {
                case.relations.push(relation.clone());
            }
            compiled = compile(&relation.bound, point)
                .ok()
                .map(|expression| site.code.module.program.loader.location_of(expression));
        }
        let stop = Stop {
            point,
            code: site.code,
            compiled,
            refuted: 0,
            hits: 0,
            tally: StopCounts::default(),
            samples: Vec::new(),
        };
        case.stops.entry(site.code.address).or_insert(stop);
        Some(id)
    }
}

fn read_through<'a>(frame: &Frame<'_, 'a>, variable: &'a Variable<'a>, location: &'a Location<'a>) -> Reading<Number> {
    Reading::of(frame, || Object::of_variable(frame, variable, location)?.number(frame))
}

impl<'a> Check<'a> for Sampler<'a> {
    type Plan = SamplingPlan<'a>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        self.expectations.watch(module, context)?;
        self.initializers.as_mut().map_or(Ok(()), |initializers| initializers.watch(module, context))
    }

    fn all_loaded(&mut self) -> Result<(), Error> {
        self.expectations.all_loaded()
    }

    fn plan(&mut self, site: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        let mut plan = SamplingPlan {
            expectations: self.expectations.plan(site, context)?,
            initializers: None,
            cases: Vec::new(),
        };
        let mut relations = plan.expectations.as_ref().map_or(Vec::new(), |plan| self.expectations.relations(plan));
        if let Some(initializers) = &mut self.initializers {
            plan.initializers = initializers.plan(site, context)?;
            relations.extend(plan.initializers.iter().flat_map(|plan| initializers.relations(plan)));
        }
        // Of the statements at one address, one with a relation stands for all, and else the last.
        let related = relations.iter().map(|relation| (relation.variable, relation.point));
        let others = site.subjects.iter().rev().filter_map(|subject| Some((subject.variable()?, subject.point)));
        for (variable, point) in related.chain(others) {
            if let Some(id) = self.add_stop(site.site, variable, point, &relations)
                && !plan.cases.contains(&id)
            {
                plan.cases.push(id);
            }
        }
        Ok(Some(plan))
    }

    fn observe(&mut self, step: &Step<'_, 'a>, plan: &Self::Plan, _: &mut Context<'_, 'a>) -> Flow {
        let mut truths = plan.expectations.as_ref().map_or(Vec::new(), |plan| self.expectations.truths(step, plan));
        if let (Some(initializers), Some(plan)) = (&mut self.initializers, &plan.initializers) {
            truths.extend(initializers.truths(step, plan));
        }
        let mut sample = None;
        for &id in &plan.cases {
            let Case { variable, stops, .. } = &mut self.cases[id];
            let Some(stop) = stops.get_mut(&step.site.code.address) else { continue };
            let frame = step.frame.at_view(stop.point.view);
            let shown = read_through(&frame, variable, variable.location()).without_recovered().value();
            let truth = truths.iter().find(|(own, _)| std::ptr::eq(*own, *variable)).map(|(_, truth)| *truth);
            stop.hits += 1;
            if let Some(truth) = truth {
                stop.tally.note(shown, truth);
            }
            let has_room = stop.samples.len() < MAX_SAMPLES && self.sample_count < MAX_SAMPLES_IN_ALL;
            if let (Some(truth), Some(compiled)) = (truth, stop.compiled) {
                if read_through(&frame, variable, compiled).value().is_some_and(|value| value.same_as(truth)) {
                    stop.tally.confirmed += 1;
                } else {
                    stop.refuted += 1;
                }
            } else if has_room && (truth.is_some() || self.has_reference) {
                self.sample_count += usize::from(sample.is_none());
                let sample = sample.get_or_insert_with(|| Rc::new(Sample::of(step))).clone();
                stop.samples.push(Sampled { sample, shown, truth });
            }
        }
        GO_ON
    }
}
