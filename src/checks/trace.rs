//! Gathering what a page needs beyond the findings: where each variable was right, and its values over the run.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::{Check, Context, Error, Flow, GO_ON, NewSite, unless_empty};
use crate::addr::FileAddr;
use crate::eval::narrate::Narrated;
use crate::expr::bind::Bound;
use crate::number::Number;
use crate::program::die::DieId;
use crate::program::lines::View;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::query::Subject;
use crate::report::chart::Home;
use crate::run::Step;

/// Once this many stops of subjects have been noted in all, only those at which a subject differs are added.
const MAX_STOPS: usize = 50_000;
const MAX_SAMPLES: usize = 200;
const MAX_DIFFERING_SAMPLES: u64 = 50;

/// For each variable, the series of the subjects that start from it, by their texts.
pub type AllSeries = FxHashMap<DieId, BTreeMap<String, Series>>;

#[derive(Default)]
pub struct Trace {
    series: Mutex<AllSeries>,
    stops: AtomicUsize,
}

/// What was read of one subject over a run.
#[derive(Default)]
pub struct Series {
    pub home: Home,
    pub by_stop: BTreeMap<(FileAddr, View), StopVerdicts>,
    pub samples: Vec<Sample>,
    /// This is held back until its verdict has come.
    latest: Option<Sample>,
    /// One reading in two to this power is kept, so that more are skipped as the run grows.
    halvings: u32,
    readings: u64,
    differing: u64,
}

#[derive(Clone)]
pub enum Verdict {
    Right,
    /// A difference is drawn only as far as a finding bears it out.
    Differs {
        actual: Option<Number>,
        /// Any of these would have been right.
        expected: Vec<Number>,
        /// Whether it may yet turn out to be nobody's fault.
        is_excusable: bool,
    },
}

#[derive(Clone)]
pub struct Sample {
    pub step: u64,
    pub pc: FileAddr,
    pub actual: Option<Number>,
    pub verdict: Option<Verdict>,
}

/// How a subject has fared at one stop.
#[derive(Default)]
pub struct StopVerdicts {
    pub right: u64,
    pub doubted: u64,
    pub ruled_out: u64,
    /// The evaluation that first differed, or else the first of all.
    pub narration: Vec<Narrated>,
}

fn narrate<'a>(step: &Step<'_, 'a>, point: Point<'a>, variable: &'a Variable<'a>) -> Vec<Narrated> {
    let frame = step.frame.at_view(point.view);
    frame.select(variable.location()).map_or_default(|expression| frame.narrate(expression).0)
}

/// Readings that are right are noted at an address's first 32 hits, and then at 16 in each doubling of their number.
pub fn is_sampled(step: &Step<'_, '_>) -> bool {
    let hits = step.site.hits.get().max(1);
    hits.trailing_zeros() + 4 >= hits.ilog2()
}

fn series_of<'s>(all: &'s mut AllSeries, step: &Step<'_, '_>, variable: &Variable<'_>, name: &str) -> &'s mut Series {
    let new = || Series { home: Home::of(step.site.code.function), ..Series::default() };
    all.entry(variable.die.id()).or_default().entry(name.into()).or_insert_with(new)
}

impl Verdict {
    /// A difference from the one value that is right, if that is known.
    pub fn wrong(expected: Option<Number>) -> Self {
        Self::Differs { actual: None, expected: Vec::from_iter(expected), is_excusable: false }
    }
}

impl Sample {
    fn differs(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Differs { .. }))
    }
}

impl Series {
    fn keep_latest(&mut self) {
        let Some(latest) = self.latest.take() else { return };
        self.differing += u64::from(latest.differs());
        let is_telling = latest.differs() && self.differing <= MAX_DIFFERING_SAMPLES;
        if is_telling || self.readings.trailing_zeros() >= self.halvings {
            self.samples.push(latest);
        }
        self.readings += 1;
        if self.samples.len() > MAX_SAMPLES {
            let mut index = 0;
            let mut spared = 0..MAX_DIFFERING_SAMPLES;
            self.samples.retain(|sample| {
                index += 1;
                (sample.differs() && spared.next().is_some()) || index % 2 == 1
            });
            self.halvings += 1;
        }
    }
}

impl Trace {
    fn lock(&self) -> MutexGuard<'_, AllSeries> {
        self.series.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives `None` for a new stop that there is no room for.
    fn verdicts_at<'s, 'a>(
        &self,
        series: &'s mut Series,
        step: &Step<'_, 'a>,
        point: Point<'a>,
        variable: &'a Variable<'a>,
    ) -> Option<&'s mut StopVerdicts> {
        match series.by_stop.entry((point.address, point.view)) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(_) if self.stops.load(Ordering::Relaxed) >= MAX_STOPS => None,
            Entry::Vacant(new) => {
                self.stops.fetch_add(1, Ordering::Relaxed);
                Some(new.insert(StopVerdicts { narration: narrate(step, point, variable), ..StopVerdicts::default() }))
            }
        }
    }

    /// Notes a subject at a stop. Any verdict on it comes after this.
    pub fn note_reading<'a>(&self, step: &Step<'_, 'a>, subject: &Subject<'a>) {
        let (Some(bound), Some(variable)) = (&subject.bound, subject.first_variable()) else { return };
        if !is_sampled(step) {
            return;
        }
        let point = subject.point;
        let mut all = self.lock();
        let series = series_of(&mut all, step, variable, &subject.name);
        self.verdicts_at(series, step, point, variable);
        series.keep_latest();
        let actual = bound.ty.scalar.and_then(|_| bound.number(&step.frame.at_view(point.view)).ok());
        series.latest = Some(Sample { step: step.number, pc: point.address, actual, verdict: None });
    }

    pub fn note_verdict<'a>(
        &self,
        step: &Step<'_, 'a>,
        point: Point<'a>,
        (variable, name): (&'a Variable<'a>, &str),
        verdict: Verdict,
    ) {
        if matches!(verdict, Verdict::Right) && !is_sampled(step) {
            return;
        }
        let mut all = self.lock();
        let series = series_of(&mut all, step, variable, name);
        let stop = (point.address, point.view);
        // A job that has no subjects notes no readings, so the verdict is the first that is heard of this one.
        if series.latest.as_ref().is_none_or(|latest| latest.step != step.number) {
            series.keep_latest();
            let whole = || Bound::variable(variable).number(&step.frame.at_view(point.view)).ok();
            let actual = if name == variable.name && variable.ty().scalar.is_some() { whole() } else { None };
            series.latest = Some(Sample { step: step.number, pc: point.address, actual, verdict: None });
        }
        let Verdict::Differs { actual, is_excusable, .. } = verdict else {
            if let Some(verdicts) = self.verdicts_at(series, step, point, variable) {
                verdicts.right += 1;
            }
            if let Some(latest) = &mut series.latest {
                latest.verdict.get_or_insert(verdict);
            }
            return;
        };
        let actual = actual.or(series.latest.as_ref().and_then(|latest| latest.actual));
        series.latest = Some(Sample { step: step.number, pc: point.address, actual, verdict: Some(verdict) });
        let verdicts = series.by_stop.entry(stop).or_default();
        if verdicts.doubted + verdicts.ruled_out == 0 {
            verdicts.narration = narrate(step, point, variable);
        }
        *(if is_excusable { &mut verdicts.doubted } else { &mut verdicts.ruled_out }) += 1;
    }

    /// Takes all that has been gathered.
    pub fn take(&self) -> AllSeries {
        let mut all = std::mem::take(&mut *self.lock());
        for series in all.values_mut().flat_map(BTreeMap::values_mut) {
            series.keep_latest();
        }
        all
    }
}

/// Notes the subjects of each stop, before any other check judges them.
pub struct Tracing;

impl<'a> Check<'a> for Tracing {
    type Plan = Vec<Subject<'a>>;

    fn plan(&mut self, site: &mut NewSite<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error> {
        if site.site.is_in_prologue { Ok(None) } else { unless_empty(site.subjects.clone()) }
    }

    fn observe(&mut self, step: &Step<'_, 'a>, subjects: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        if let Some(trace) = context.inputs.trace
            && is_sampled(step)
        {
            for subject in subjects {
                trace.note_reading(step, subject);
            }
        }
        GO_ON
    }
}
