//! The main job: show some variables through a run, and check them.

use super::BySite;
use super::check::{Checker, Plan, Settings};
use super::timeline::{Item, Sink, Timeline};
use super::watchlist::{Request, Watchlist};
use crate::error::Error;
use crate::eval::modules::Modules;
use crate::expect::Expectation;
use crate::finding::Report;
use crate::program::Program;
use crate::run::{self, Interest, Observer, Options, Step};
use crate::source::Sources;
use crate::tracee::Launch;

pub struct Job<'j, 's> {
    pub request: &'j Request,
    /// For each subject in turn, in place of those in the source.
    pub expectations: Vec<Vec<Expectation>>,
    pub settings: Settings<'j>,
    pub every_step: bool,
    pub sink: Option<&'j mut (dyn Sink + 's)>,
}

struct Var<'j, 'a> {
    watchlist: Watchlist<'j, 'a>,
    sources: &'j Sources,
    timeline: Option<Timeline<'j>>,
    checker: Checker<'j, 'a>,
    plans: BySite<(Vec<Item<'a>>, Option<Plan<'a>>)>,
}

pub fn run<'a>(
    program: &'a Program<'a>,
    launch: Launch,
    options: &Options<'_>,
    job: Job<'_, '_>,
) -> Result<Report, Error> {
    let repeats = job.every_step || job.request.region.line.is_some();
    let mut var = Var {
        watchlist: Watchlist::new(job.request),
        sources: job.settings.sources,
        timeline: job.sink.map(|sink| Timeline::new(sink, repeats)),
        checker: Checker::for_subjects(job.settings, job.request, job.expectations),
        plans: BySite::default(),
    };
    let outcome = run::run(program, launch, options, &mut var)?;
    let mut report = Report { findings: var.watchlist.notes, ..Report::of_run(&outcome, options) };
    var.checker.finish(&mut report);
    Ok(report)
}

impl<'a> Var<'_, 'a> {
    #[cold]
    fn plan(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        let (site, modules) = (step.site, step.frame.modules);
        let tracks = self.checker.tracks_assignments();
        let shown = if tracks || self.timeline.is_some() { self.watchlist.shown_at(site, modules) } else { Vec::new() };
        let tracked = if tracks { &shown[..] } else { &[] };
        let checks = self.checker.plan(site, modules, self.watchlist.judged_at(site, modules), tracked)?;
        let items = match &mut self.timeline {
            Some(timeline) => shown.into_iter().map(|subject| timeline.plan(site, subject, self.sources)).collect(),
            None => Vec::new(),
        };
        self.plans.insert(site.id, (items, checks));
        Ok(())
    }
}

impl<'a> Observer<'a> for Var<'_, 'a> {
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

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        if self.plans.get(step.site.id).is_none() {
            self.plan(step)?;
        }
        let Some((items, checks)) = self.plans.get(step.site.id) else { return Ok(()) };
        if let Some(timeline) = &mut self.timeline {
            timeline.observe(step, items)?;
        }
        if let Some(checks) = checks {
            self.checker.observe(step, checks);
        }
        Ok(())
    }

    fn pause(&mut self) -> Result<(), Error> {
        Ok(self.timeline.as_mut().map_or(Ok(()), Timeline::flush)?)
    }
}
