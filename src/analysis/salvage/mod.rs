//! `salvage`: writing the expressions that the compiler should have emitted. One run gathers, for each stop of each
//! variable, what it should be and what the machine holds; `ranges` turns that into suggestions.

pub mod compile;
mod fit;
mod linear;
mod llvm_text;
mod operands;
pub mod ranges;
mod sample;

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::BySite;
use super::check::{Checker, Plan, Relation, Settings};
use super::diff::Visits;
use super::watchlist::{Request, Subject, Watchlist};
use crate::addr::FileAddr;
use crate::error::Error;
use crate::eval::Marks;
use crate::eval::frame::{Code, Frame};
use crate::eval::modules::Modules;
use crate::eval::object::Object;
use crate::expect::Expectation;
use crate::expr::bind::Node;
use crate::finding::Report;
use crate::number::Number;
use crate::program::Program;
use crate::program::die::DieId;
use crate::program::function::Scope;
use crate::program::location::Location;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::run::{self, Interest, Observer, Options, Step};
use crate::tracee::Launch;
use ranges::{Advice, Range, Tally};
use sample::Sample;

/// How many hits of one stop are kept to fit a formula to, and how many in all.
const MAX_SAMPLES: usize = 2_000;
const MAX_SAMPLES_IN_ALL: usize = 400_000;

/// A whole program with more stops in need than this is searched for formulas of two terms only.
const MAX_THOROUGH_FITS: usize = 500;

struct Sampled {
    sample: Rc<Sample>,
    shown: Option<Number>,
    truth: Option<Number>,
}

struct Stop<'a> {
    point: Point<'a>,
    code: Code<'a>,
    /// From the relation, if its operands are there.
    compiled: Option<&'a Location<'a>>,
    /// The hits at which that did not give the true value.
    refuted: u64,
    hits: u64,
    tally: Tally,
    samples: Vec<Sampled>,
}

/// One variable in one copy of its routine.
struct Case<'a> {
    variable: &'a Variable<'a>,
    /// The one that declares it.
    scope: Scope<'a>,
    relations: Vec<Relation<'a>>,
    stops: BTreeMap<FileAddr, Stop<'a>>,
}

pub struct Salvaged {
    pub function: String,
    pub variable: String,
    /// As written.
    pub relation: Option<String>,
    pub ranges: Vec<Range>,
    /// Of all its stops, those in no range included.
    pub tally: Tally,
}

impl Salvaged {
    /// The stops that are wrong or optimized out, and could be right.
    pub fn gain(&self) -> u64 {
        let suggested = self.ranges.iter().filter(|range| matches!(range.advice, Advice::Suggestion { .. }));
        suggested.map(|range| range.tally.wrong + range.tally.missing).sum()
    }
}

pub struct Job<'j> {
    pub request: &'j Request,
    /// For each subject in turn.
    pub expectations: Vec<Vec<Expectation>>,
    pub settings: Settings<'j>,
    pub reference: Option<Visits<'j>>,
}

struct Salvager<'j, 'a> {
    watchlist: Watchlist<'j, 'a>,
    checker: Checker<'j, 'a>,
    /// With the cases that stop there.
    plans: BySite<(Option<Plan<'a>>, Vec<usize>)>,
    cases: Vec<Case<'a>>,
    case_numbers: FxHashMap<DieId, usize>,
    has_reference: bool,
    samples: usize,
}

/// The variables come in order of what can be gained.
pub fn run<'a>(
    program: &'a Program<'a>,
    launch: Launch,
    options: &Options<'_>,
    job: Job<'_>,
) -> Result<(Report, Vec<Salvaged>), Error> {
    let mut salvager = Salvager {
        watchlist: Watchlist::new(job.request),
        checker: Checker::for_subjects(job.settings, job.request, job.expectations),
        plans: BySite::default(),
        cases: Vec::new(),
        case_numbers: FxHashMap::default(),
        has_reference: job.reference.is_some(),
        samples: 0,
    };
    let mut report = Report::of_run(&run::run(program, launch, options, &mut salvager)?, options);
    let (is_at_line, is_named) = (job.request.region.line.is_some(), !job.request.subjects.is_empty());
    job.reference.iter().for_each(|visits| line_up(&mut salvager.cases, visits));
    let stops = salvager.cases.iter().flat_map(|case| case.stops.values());
    let fits = stops.filter(|stop| stop.tally.wrong + stop.tally.missing > 0).count();
    let (mut all, mut by_origin) = (Vec::<Salvaged>::new(), FxHashMap::default());
    for case in &salvager.cases {
        let number = *by_origin.entry(case.variable.origin.id()).or_insert_with(|| {
            let (function, variable) = (case.scope.routine().name.clone(), case.variable.name.to_string());
            let relation = case.relations.first().map(|relation| relation.text.clone());
            all.push(Salvaged { function, variable, relation, ranges: Vec::new(), tally: Tally::default() });
            all.len() - 1
        });
        all[number].ranges.extend(case.ranges(is_at_line, is_named, is_named || fits < MAX_THOROUGH_FITS));
        for Stop { tally, hits, .. } in case.stops.values() {
            let told = tally.right + tally.wrong + tally.missing;
            (report.checked, report.unchecked) = (report.checked + told, report.unchecked + hits.saturating_sub(told));
            all[number].tally.add(*tally);
        }
    }
    all.retain(|salvaged| is_named || salvaged.gain() > 0);
    all.sort_by_key(|salvaged| std::cmp::Reverse(salvaged.gain()));
    Ok((report, all))
}

/// Takes true values from the reference, for the lines that both runs come to equally often.
fn line_up(cases: &mut [Case<'_>], visits: &Visits<'_>) {
    let mut by_line: FxHashMap<_, Vec<(&Case<'_>, FileAddr, usize)>> = FxHashMap::default();
    let mut found = Vec::new();
    for (number, case) in cases.iter().enumerate() {
        for (address, stop) in case.stops.iter().filter(|(_, stop)| stop.samples.iter().any(|it| it.truth.is_none())) {
            by_line
                .entry((case.variable.origin.id(), stop.point.line.map(|at| at.line)))
                .or_default()
                .push((case, *address, number));
        }
    }
    for ((_, line), stops) in by_line {
        let Some((count, values)) =
            line.and_then(|line| visits.values(stops[0].0.scope.routine(), stops[0].0.variable, line))
        else {
            continue;
        };
        let stop_of = |&(case, address, _): &(&'_ Case<'_>, FileAddr, usize)| {
            (case.stops[&address].hits, case.stops[&address].samples.len())
        };
        // Copies of a line share its visits among them, and pieces of a line each have them all.
        let is_shared = stops.iter().map(|it| stop_of(it).0).sum::<u64>() == count;
        let groups = if is_shared {
            vec![&stops[..]]
        } else {
            stops.chunks(1).filter(|only| stop_of(&only[0]).0 == count).collect()
        };
        for group in groups {
            let hits = group.iter().flat_map(|&(case, address, number)| {
                case.stops[&address]
                    .samples
                    .iter()
                    .enumerate()
                    .map(move |(at, it)| (it.sample.step, number, address, at))
            });
            let mut hits: Vec<_> = hits.collect();
            hits.sort_unstable();
            // Past the first stop that ran out of samples, there are gaps.
            let cut_short = group.iter().filter(|it| stop_of(it).0 > stop_of(it).1 as u64);
            let end = cut_short
                .map(|(case, address, _)| case.stops[address].samples.last().map_or(0, |it| it.sample.step))
                .min();
            found.extend(
                hits.into_iter()
                    .take_while(|(step, ..)| end.is_none_or(|end| *step <= end))
                    .zip(values.iter().copied()),
            );
        }
    }
    for ((_, number, address, at), truth) in found {
        let Some((stop, truth)) = cases[number].stops.get_mut(&address).zip(truth) else { continue };
        if stop.samples[at].truth.replace(truth).is_none() {
            stop.tally.note(stop.samples[at].shown, truth);
        }
    }
}

fn value_at<'a>(
    frame: &Frame<'_, 'a>,
    variable: &'a Variable<'a>,
    location: &'a Location<'a>,
) -> (Option<Number>, Marks) {
    frame.marking(|| Object::of_variable(frame, variable, location).and_then(|object| object.number(frame)).ok())
}

impl<'a> Salvager<'_, 'a> {
    #[cold]
    fn plan(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        let (site, modules) = (step.site, step.frame.modules);
        let tracked =
            if self.checker.tracks_assignments() { self.watchlist.shown_at(site, modules) } else { Vec::new() };
        let subjects = self.watchlist.judged_at(site, modules);
        let plan = self.checker.plan(site, modules, subjects.clone(), &tracked)?;
        let relations = plan.iter().flat_map(|plan| self.checker.relations(plan)).collect::<Vec<_>>();
        let mut numbers = Vec::new();
        // Of the statements at one address, one with a relation stands for all, and else the last.
        let points = relations.iter().map(|relation| (relation.variable, relation.point));
        for (variable, point) in
            points.chain(subjects.iter().rev().filter_map(|subject| Some((variable_of(subject)?, subject.point))))
        {
            let Some(scope) =
                point.scope.declaring(variable).filter(|_| variable.ty().scalar.is_some() && !variable.is_static())
            else {
                continue;
            };
            let number = *self.case_numbers.entry(variable.die.id()).or_insert_with(|| {
                self.cases.push(Case { variable, scope, relations: Vec::new(), stops: BTreeMap::new() });
                self.cases.len() - 1
            });
            let case = &mut self.cases[number];
            let relation = relations.iter().find(|it| std::ptr::eq(it.variable, variable) && !it.has_recurrence());
            case.relations
                .extend(relation.filter(|it| !case.relations.iter().any(|known| known.holds_at(it.point))).cloned());
            let compiled = relation.and_then(|relation| compile::compile(&relation.bound, point).ok());
            let compiled = compiled.map(|expression| site.code.module.program.loader.location_of(expression));
            let stop = Stop {
                point,
                code: site.code,
                compiled,
                refuted: 0,
                hits: 0,
                tally: Tally::default(),
                samples: Vec::new(),
            };
            case.stops.entry(site.code.address).or_insert(stop);
            numbers.extend((!numbers.contains(&number)).then_some(number));
        }
        self.plans.insert(site.id, (plan, numbers));
        Ok(())
    }
}

fn variable_of<'a>(subject: &Subject<'a>) -> Option<&'a Variable<'a>> {
    if let Node::Variable(variable, _) = subject.bound.as_ref()?.node { Some(variable) } else { None }
}

impl<'a> Observer<'a> for Salvager<'_, 'a> {
    fn watch(
        &mut self,
        program: &'a Program<'a>,
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) -> Result<(), Error> {
        self.watchlist.watch(program, modules, interest);
        self.checker.watch_subjects(program, &self.watchlist, modules, interest)
    }

    fn forget_sites(&mut self) {
        self.plans = BySite::default();
    }

    fn all_loaded(&mut self) -> Result<(), Error> {
        self.watchlist.verify().and_then(|()| self.checker.verify())
    }

    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        if self.plans.get(step.site.id).is_none() {
            self.plan(step)?;
        }
        let Some((plan, numbers)) = self.plans.get(step.site.id) else { return Ok(()) };
        let truths = plan.as_ref().map(|plan| self.checker.truths(step, plan)).unwrap_or_default();
        let mut sample = None;
        for &number in numbers {
            let Case { variable, stops, .. } = &mut self.cases[number];
            let Some(stop) = stops.get_mut(&step.site.code.address) else { continue };
            let frame = step.frame.at_view(stop.point.view);
            let shown = match value_at(&frame, variable, variable.location()) {
                (_, marks) if marks.contains(Marks::RECOVERED) => None,
                (shown, _) => shown,
            };
            let truth = truths.iter().find(|(own, _)| std::ptr::eq(*own, *variable)).map(|(_, truth)| *truth);
            stop.hits += 1;
            truth.into_iter().for_each(|truth| stop.tally.note(shown, truth));
            if let Some((truth, compiled)) = truth.zip(stop.compiled) {
                let is_right = value_at(&frame, variable, compiled).0.is_some_and(|value| value.same_as(truth));
                *if is_right { &mut stop.tally.confirmed } else { &mut stop.refuted } += 1;
            } else if (truth.is_some() || self.has_reference)
                && stop.samples.len() < MAX_SAMPLES
                && self.samples < MAX_SAMPLES_IN_ALL
            {
                self.samples += usize::from(sample.is_none());
                stop.samples.push(Sampled {
                    sample: sample.get_or_insert_with(|| Rc::new(Sample::of(step))).clone(),
                    shown,
                    truth,
                });
            }
        }
        Ok(())
    }
}
