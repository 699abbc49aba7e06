//! The observer that runs a set of checks. It keeps their plans, and calls at each step only those that have work there.

use std::ops::ControlFlow;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::assignments::Assignments;
use super::call_sites::WRONG_CALL_SITE_VALUE;
use super::leftovers::Leftovers;
use super::passages::Passages;
use super::steadiness::Steadiness;
use super::trace::Tracing;
use super::{Check, Context, Error, Flow, GO_ON, Inputs, Need, NewModule, NewSite, Search};
use crate::eval::modules::Modules;
use crate::program::Program;
use crate::query::{Request, Subject, Watchlist};
use crate::report::{Collector, Finding, Level, Place, Report, Rule, rules};
use crate::run::{self, BySite, Edit, Ending, Interest, Observer, SiteId, Step};
use crate::tracee::Launch;

pub const MOVED_LINE: Rule = Rule {
    name: "moved-line",
    level: Level::Note,
    summary: "A line has no code, so a later one stands for it",
    explanation: "\
        The line that `--at` names has no code, so a later one stands for it, as in gdb.",
};

/// A check that does not need every hit of a site is shown this many. Once no check is left, the program runs through.
pub const SAMPLED_HITS: u64 = 256;

/// Plans are kept for about this many subjects in all. Past that, a site with many is planned anew at each hit.
const MAX_SUBJECTS_KEPT: usize = 150_000;
const MANY_SUBJECTS: usize = 100;

/// What the checks are given to judge at each stop.
#[derive(Clone, Copy)]
pub enum Subjects<'c> {
    /// These expressions are judged, wherever they mean something.
    Requested(&'c Request),
    /// Every local is judged, in the code that the checks ask for.
    Locals,
    /// Each check finds its own.
    None,
}

/// The checks that have work at a site.
struct Active {
    checks: SmallVec<usize, 4>,
    hits: u64,
    keeps_plans: bool,
}

pub struct Driver<'d, 'c, 'a> {
    subjects: Subjects<'c>,
    checks: Vec<Box<dyn Driven<'a> + 'd>>,
    active: BySite<Active>,
    subjects_kept: usize,
    edit: Option<Edit>,
    context: Context<'c, 'a>,
}

impl<'d, 'c, 'a: 'd> Driver<'d, 'c, 'a> {
    pub fn new(inputs: Inputs<'c>, subjects: Subjects<'c>) -> Self {
        let context = Context {
            inputs,
            collector: Collector::default(),
            source_faults: Collector::default(),
            passages: Passages::new(inputs.sources),
            programs: Vec::new(),
            watchlist: if let Subjects::Requested(request) = subjects { Some(Watchlist::new(request)) } else { None },
            expected_variables: FxHashSet::default(),
            expected_names: FxHashSet::default(),
            open_tests: 0,
            last_wrong_argument: None,
        };
        let mut driver =
            Self { subjects, checks: Vec::new(), active: BySite::default(), subjects_kept: 0, edit: None, context };
        if inputs.trace.is_some() {
            driver.add(Tracing);
        }
        driver
    }

    /// At each step, checks are called in the order in which they were added. Pass `&mut check` to keep a check's results.
    pub fn add<C: Check<'a> + 'd>(&mut self, check: C)
    where
        C::Plan: 'd,
    {
        self.checks.push(Box::new(WithPlans { check, plans: BySite::default(), is_sampled: false }));
    }

    /// Adds a check that is shown only the first [`SAMPLED_HITS`] hits of each site.
    pub fn add_sampled<C: Check<'a> + 'd>(&mut self, check: C)
    where
        C::Plan: 'd,
    {
        self.checks.push(Box::new(WithPlans { check, plans: BySite::default(), is_sampled: true }));
    }

    /// Adds the checks that hold variables against their source. Only those that were asked for are judged at every hit.
    pub fn add_source_checks(&mut self, search: Search) {
        self.add(Assignments::default());
        if let Subjects::Requested(_) = self.subjects {
            self.add(Steadiness::new(search));
        } else {
            self.add_sampled(Steadiness::new(search));
        }
        self.add(Leftovers::new(search));
    }

    pub fn run(
        mut self,
        program: &'a Program<'a>,
        launch: Launch,
        options: &run::Options<'_>,
    ) -> Result<Report, Error> {
        let summary = run::run(program, launch, options, &mut self)?;
        let context = &mut self.context;
        if let Some(stop) = context.watchlist.as_ref().and_then(|watchlist| watchlist.moved_stop)
            && let (Some((_, line)), Some(moved)) = (&context.inputs.region.line, stop.line)
        {
            let message = format!("line {line} has no code of its own, so the stops are at {moved}, as in gdb");
            context.collector.push(Finding::new(MOVED_LINE, message, Place::at(stop)));
        }
        for check in &mut self.checks {
            check.finish(summary.ending, context);
        }
        context
            .collector
            .adopt(std::mem::take(&mut context.source_faults), &[rules::WRONG_VALUE, WRONG_CALL_SITE_VALUE]);
        let mut report = Report::of_run(summary);
        report.is_partial = !context.inputs.region.is_whole() || context.watchlist.is_some();
        self.context.collector.add_to(&mut report);
        Ok(report)
    }

    #[cold]
    fn plan(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        let (site, modules) = (step.site, step.frame.modules);
        let subjects = match (&mut self.context.watchlist, self.subjects) {
            (Some(watchlist), _) => watchlist.judged_at(site, modules),
            (_, Subjects::Locals) => self.context.inputs.region.locals_at(site),
            _ => Vec::<Subject<'a>>::new(),
        };
        let mut new_site = NewSite { site, modules, subjects };
        let every_check = || Active { checks: (0..self.checks.len()).collect(), hits: 0, keeps_plans: false };
        let active = self.active.entry(site.id).get_or_insert_with(every_check);
        for index in std::mem::take(&mut active.checks) {
            if self.checks[index].plan(&mut new_site, &mut self.context)? {
                active.checks.push(index);
            }
        }
        let count = new_site.subjects.len();
        // What was asked for by name may have plans that remember what they have seen.
        active.keeps_plans = count < MANY_SUBJECTS
            || self.subjects_kept < MAX_SUBJECTS_KEPT
            || matches!(self.subjects, Subjects::Requested(_));
        if active.keeps_plans {
            self.subjects_kept += count;
        }
        Ok(())
    }

    #[cold]
    fn drop_plans(&mut self, site: SiteId) {
        for check in &mut self.checks {
            check.drop_plan(site);
        }
    }

    #[cold]
    fn end_sample(&mut self, site: SiteId) {
        let Some(active) = self.active.entry(site) else { return };
        // What was asked for by name is counted at every step, even if nothing is shown.
        let mut greatest = if matches!(self.subjects, Subjects::Requested(_)) { Need::Arrivals } else { Need::Nothing };
        active.checks.retain(|index| {
            let need = self.checks[*index].end_sample(site);
            greatest = greatest.max(need);
            need != Need::Nothing
        });
        self.edit = match greatest {
            Need::Nothing => Some(Edit::Unwatch),
            Need::Arrivals => Some(Edit::Skip),
            Need::EveryHit => None,
        };
    }

    fn verify(&mut self) -> Result<(), Error> {
        let Context { programs, watchlist, inputs, .. } = &self.context;
        match (watchlist, self.subjects) {
            (Some(watchlist), _) => watchlist.verify(programs)?,
            (_, Subjects::Locals) => inputs.region.verify(programs)?,
            _ => inputs.region.verify_function(programs)?,
        }
        self.checks.iter_mut().try_for_each(|check| check.all_loaded())
    }
}

impl<'d, 'a: 'd> Observer<'a> for Driver<'d, '_, 'a> {
    type Error = Error;

    fn watch(
        &mut self,
        program: &'a Program<'a>,
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) -> Result<(), Error> {
        self.context.programs.push(program);
        if let Some(watchlist) = &mut self.context.watchlist {
            watchlist.watch(program, modules, interest);
        }
        let mut module = NewModule { program, modules, interest };
        self.checks.iter_mut().try_for_each(|check| check.watch(&mut module, &mut self.context))
    }

    fn fork(&mut self, parent: u32, child: u32) {
        for check in &mut self.checks {
            check.fork(parent, child);
        }
    }

    fn forget_sites(&mut self) {
        self.active = BySite::default();
    }

    fn all_loaded(&mut self) -> Result<(), Error> {
        self.verify().map_err(|error| error.noting_damage(&self.context.programs))
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>) -> Flow {
        if self.active.get(step.site.id).is_none_or(|active| !active.keeps_plans) {
            self.plan(step)?;
        }
        let Some(active) = self.active.entry(step.site.id) else { return GO_ON };
        active.hits += 1;
        for &index in &active.checks {
            if self.checks[index].observe(step, &mut self.context)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        let keeps_plans = active.keeps_plans;
        if active.hits == SAMPLED_HITS {
            self.end_sample(step.site.id);
        }
        if !keeps_plans {
            self.drop_plans(step.site.id);
        }
        GO_ON
    }

    #[inline]
    fn edit(&mut self) -> Option<Edit> {
        self.edit.take()
    }

    fn pause(&mut self) -> Result<(), Error> {
        self.checks.iter_mut().try_for_each(|check| check.pause())
    }
}

/// A check together with its plans, whose type is then hidden.
trait Driven<'a> {
    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error>;
    fn fork(&mut self, parent: u32, child: u32);
    fn all_loaded(&mut self) -> Result<(), Error>;
    /// Tells whether the check has work at the site.
    fn plan(&mut self, site: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<bool, Error>;
    fn observe(&mut self, step: &Step<'_, 'a>, context: &mut Context<'_, 'a>) -> Flow;
    /// Tells what the check needs of a site whose first hits are over.
    fn end_sample(&mut self, site: SiteId) -> Need;
    fn drop_plan(&mut self, site: SiteId);
    fn pause(&mut self) -> Result<(), Error>;
    fn finish(&mut self, ending: Ending, context: &mut Context<'_, 'a>);
}

struct WithPlans<C, P> {
    check: C,
    plans: BySite<P>,
    is_sampled: bool,
}

impl<'a, C: Check<'a>> Driven<'a> for WithPlans<C, C::Plan> {
    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        self.check.watch(module, context)
    }

    fn all_loaded(&mut self) -> Result<(), Error> {
        self.check.all_loaded()
    }

    fn plan(&mut self, site: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<bool, Error> {
        let plan = self.plans.entry(site.site.id);
        *plan = self.check.plan(site, context)?;
        Ok(plan.is_some())
    }

    fn observe(&mut self, step: &Step<'_, 'a>, context: &mut Context<'_, 'a>) -> Flow {
        match self.plans.get(step.site.id) {
            Some(plan) => self.check.observe(step, plan, context),
            None => GO_ON,
        }
    }

    fn end_sample(&mut self, site: SiteId) -> Need {
        let Some(plan) = self.plans.get(site) else { return Need::Nothing };
        let need = if self.is_sampled { Need::Nothing } else { self.check.later_need(plan) };
        if need == Need::Nothing {
            self.check.leave(plan);
        }
        need
    }

    fn fork(&mut self, parent: u32, child: u32) {
        self.check.fork(parent, child);
    }

    fn drop_plan(&mut self, site: SiteId) {
        *self.plans.entry(site) = None;
    }

    fn pause(&mut self) -> Result<(), Error> {
        self.check.pause()
    }

    fn finish(&mut self, ending: Ending, context: &mut Context<'_, 'a>) {
        self.check.finish(ending, context);
    }
}

impl<'a, C: Check<'a>> Check<'a> for &mut C {
    type Plan = C::Plan;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        C::watch(self, module, context)
    }

    fn all_loaded(&mut self) -> Result<(), Error> {
        C::all_loaded(self)
    }

    fn plan(&mut self, site: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<Option<C::Plan>, Error> {
        C::plan(self, site, context)
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>, plan: &C::Plan, context: &mut Context<'_, 'a>) -> Flow {
        C::observe(self, step, plan, context)
    }

    fn later_need(&self, plan: &C::Plan) -> Need {
        C::later_need(self, plan)
    }

    fn fork(&mut self, parent: u32, child: u32) {
        C::fork(self, parent, child);
    }

    fn leave(&mut self, plan: &C::Plan) {
        C::leave(self, plan);
    }

    fn pause(&mut self) -> Result<(), Error> {
        C::pause(self)
    }

    fn finish(&mut self, ending: Ending, context: &mut Context<'_, 'a>) {
        C::finish(self, ending, context);
    }
}
