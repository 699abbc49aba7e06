//! Judging written expectations. `discovery` finds them and `placement` their stops; at each stop a `probe` is weighed,
//! and an expectation's `progress` becomes its verdict.

mod assignments;
mod discovery;
mod failure;
mod iterations;
mod placement;
mod printed;
mod probe;
mod progress;
mod weigh;

use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::FxHashMap;

use assignments::{Assignments, FrameVariable};
use discovery::Discovery;
pub use discovery::UNUSABLE_SOURCE;
use iterations::{Iterations, LoopEvents};
use probe::{Against, Probe, bind_expected};
use progress::Progress;
pub use progress::UNEXPECTED_PASS;
pub use weigh::WRONG_LOCATION;
use weigh::{Judgement, Untold, Weighing};

use super::cause::{Cause, Causes};
use super::relation::Reach;
use super::{Check, Context, Error, Flow, GO_ON, NewModule, NewSite, Relation, Truths};
use crate::expect::update::Filling;
use crate::expect::{Expectation, Form};
use crate::number::Number;
use crate::program::function::InstructionId;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::query::reading::Reading;
use crate::query::{Subject, SubjectId};
use crate::report::{Key, Place, Verdict, Witness, rules};
use crate::run::{Ending, Step};
use crate::syntax::without_whitespace;
use crate::table::index_type;

index_type!(ExpectationId);

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Whether blank expectations are to be filled in, and so are no failure.
    pub fills_blanks: bool,
    /// Whether guality's directives hold beyond their first stop.
    pub judges_every_stop: bool,
}

pub struct Expectations<'a> {
    options: Options,
    discovery: Discovery,
    all: PrimaryMap<ExpectationId, Progress>,
    /// The expectations that name a line or a function, by where they stop.
    anchored: FxHashMap<InstructionId, Vec<(ExpectationId, Point<'a>)>>,
    iterations: Iterations<'a>,
    assignments: Assignments,
    causes: Causes,
    /// Once the run is over, the values that were seen for each blank.
    pub fillings: Vec<Filling>,
}

#[derive(Default)]
pub struct Plan<'a> {
    loops: LoopEvents,
    frame_variables: Vec<FrameVariable>,
    probes: Vec<Probe<'a>>,
}

impl<'a> Expectations<'a> {
    fn new(discovery: Discovery, options: Options) -> Self {
        Self {
            options,
            discovery,
            all: PrimaryMap::new(),
            anchored: FxHashMap::default(),
            iterations: Iterations::default(),
            assignments: Assignments::default(),
            causes: Causes::default(),
            fillings: Vec::new(),
        }
    }

    /// Judges those in all the program's sources.
    pub fn in_sources(options: Options) -> Self {
        Self::new(Discovery::in_all_sources(), options)
    }

    /// Judges those that were read from files which the user named.
    pub fn from_files(expectations: Vec<Expectation>, options: Options) -> Self {
        Self::new(Discovery::from_files(expectations), options)
    }

    /// Judges the watchlist's subjects by the expectations that are `given`, or with none by those in the source.
    pub fn for_subjects(given: &[(SubjectId, Expectation)], is_at_line: bool) -> Self {
        let discovery = if given.is_empty() { Discovery::near_subjects() } else { Discovery::from_files(Vec::new()) };
        let mut expectations = Self::new(discovery, Options::default());
        for (subject, expectation) in given {
            expectations.all.push(Progress::new(expectation.clone(), Some(*subject), is_at_line));
        }
        expectations
    }

    /// Prepares an expectation for some places, and gives those at which it applies.
    fn place(
        &mut self,
        id: ExpectationId,
        mut points: Vec<Point<'a>>,
        module: &mut NewModule<'_, 'a>,
        context: &Context<'_, 'a>,
    ) -> Vec<Point<'a>> {
        let progress = &mut self.all[id];
        points.retain(|point| progress.applies_to(point.function().unit(), context.inputs.build_command));
        let Some(&first) = points.first() else { return points };
        let mistake = placement::first_mistake(&progress.expectation, &points, module.modules, context.inputs.sources);
        // A module that is loaded later can put a mistake right, but cannot make one.
        if progress.place.is_none() || mistake.is_none() {
            progress.mistake = mistake;
        }
        // A place without a line is only somewhere in the subject's scope.
        let pc = first.line.is_some().then_some(first.address);
        progress.place.get_or_insert_with(|| Place { pc, ..Place::in_source(first, context.inputs.sources) });
        if progress.expectation.has_recurrence() {
            for point in &points {
                self.iterations.watch(point.function(), module.interest);
            }
        }
        if let Form::Llvm(value) = &progress.expectation.form {
            module.interest.on_entry(value.expression().entry_registers());
        }
        points
    }

    /// The probes of the expectations from the command line that are about some subjects.
    fn given_probes(
        &mut self,
        subjects: &[Subject<'a>],
        new: &NewSite<'_, 'a>,
        context: &Context<'_, 'a>,
    ) -> Result<Vec<Probe<'a>>, Error> {
        let mut probes = Vec::new();
        for subject in subjects {
            for (id, progress) in self.all.iter_mut().take_while(|(_, progress)| progress.subject.is_some()) {
                if progress.subject == subject.id
                    && progress.applies_to(new.site.code.function.unit(), context.inputs.build_command)
                {
                    probes.push(Probe::bind(id, progress, subject.clone(), new, &self.iterations, context.inputs)?);
                }
            }
        }
        Ok(probes)
    }

    /// Whether the stop counts for an expectation. Over a whole scope it does not until the variables are set.
    fn counts(&self, step: &Step<'_, 'a>, probe: &Probe<'a>) -> bool {
        let progress = &self.all[probe.expectation];
        let is_spent = progress.expectation.is_guality && progress.reached > 0 && !self.options.judges_every_stop;
        !probe.is_early && !is_spent && (progress.is_at_line || self.assignments.are_set(step, &probe.variable_ids))
    }

    fn judge(&mut self, step: &Step<'_, 'a>, probe: &Probe<'a>, context: &mut Context<'_, 'a>) {
        let progress = &mut self.all[probe.expectation];
        let weighing = Weighing { step, frame: &step.frame.at_view(probe.subject.point.view), probe, progress };
        let judgement = weighing.weigh(&mut self.iterations);
        if !matches!(judgement, Judgement::Holds | Judgement::Observed(_)) && step.process_is_gone() {
            return;
        }
        let is_missing = matches!(judgement, Judgement::Missing(_));
        let judgement = weighing.settle_missing(judgement);
        let rule = weighing.rule_broken(&judgement);
        let finding = rule.map(|rule| {
            let key = Key::Expectation(probe.expectation.index());
            context.collector.meet(rule, key, || failure::describe(weighing, rule, &judgement, context.inputs))
        });
        if let (Some(id), Judgement::Differs { number: Some(expected), .. }, Some(subject)) =
            (finding, &judgement, &probe.subject.bound)
        {
            let fits = |cause: &Cause| cause.fits(weighing.frame, subject, probe.relation(), *expected);
            self.causes.narrow(id, &mut context.collector, fits);
        }
        if let Some(trace) = context.inputs.trace
            && let Some(verdict) = judgement.for_trace()
            && let Some(variable) = probe.subject.first_variable()
        {
            trace.note_verdict(step, probe.subject.point, (variable, &probe.subject.name), verdict);
        }
        progress.reached += 1;
        if progress.is_at_line || !is_missing {
            progress.position += 1;
        }
        progress.add_findings(finding);
        // A value that is only suspect has been neither confirmed nor refuted.
        let judgement =
            if rule == Some(rules::SUSPECT_VALUE) { Judgement::CannotTell(Untold::Rounding) } else { judgement };
        progress.count(judgement, &mut context.collector.counts);
    }

    /// Does `work` between the bookkeeping that must come before and after a site's probes.
    fn with_bookkeeping<T>(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>, work: impl FnOnce(&mut Self) -> T) -> T {
        self.iterations.arrive(step, &plan.loops);
        for variable in &plan.frame_variables {
            self.assignments.update(step, variable);
        }
        let result = work(self);
        self.iterations.leave(step, &plan.loops);
        result
    }

    /// The value that an expectation asks for at a stop, if that is one number.
    fn expected(&mut self, step: &Step<'_, 'a>, probe: &Probe<'a>) -> Option<Number> {
        let frame = &step.frame.at_view(probe.subject.point.view);
        let progress = &mut self.all[probe.expectation];
        let position = progress.position;
        progress.position += 1;
        let listed;
        let expected = match (&progress.expectation.form, &probe.against) {
            (_, Against::Relation(relation)) => {
                self.iterations.evaluate(step, frame, probe, relation).ok()?;
                relation
            }
            (Form::List(values), _) => {
                listed = bind_expected(values.get(position)?, &probe.subject, frame.modules).ok()??;
                &listed
            }
            _ => return None,
        };
        Reading::of(frame, || expected.number(frame)).value()
    }
}

impl<'a> Check<'a> for Expectations<'a> {
    type Plan = Plan<'a>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        for expectation in self.discovery.find(module.program, self.options.fills_blanks, context)? {
            context.open_tests += 1;
            self.all.push(Progress::new(expectation, None, true));
        }
        let mut anchors = placement::Anchors::new(module.program, context.inputs);
        for id in self.all.keys() {
            let progress = &mut self.all[id];
            context.expected_names.insert(without_whitespace(&progress.expectation.subject.text));
            if let (Some(subject), Some(watchlist)) = (progress.subject, &context.watchlist) {
                let points = watchlist.bound_at(subject).iter().filter(|point| point.is_in(module.program));
                self.place(id, points.copied().collect(), module, context);
                continue;
            }
            let stops = anchors.stops_of(progress);
            for point in self.place(id, stops, module, context) {
                module.interest.instruction(point.function(), point.address);
                self.anchored.entry(point.instruction_id()).or_default().push((id, point));
                let subject = Subject::bind(&self.all[id].expectation.subject, point, point.frames(), module.modules);
                context.expected_variables.extend(subject.variable().map(|variable| variable.origin.id()));
            }
        }
        Ok(())
    }

    fn all_loaded(&mut self) -> Result<(), Error> {
        match self.all.values_mut().find_map(|progress| progress.mistake.take()) {
            Some(mistake) => Err(mistake.into()),
            None => Ok(()),
        }
    }

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<Option<Plan<'a>>, Error> {
        let instruction = new.site.point.instruction_id();
        let mut plan = Plan { loops: self.iterations.events_at(instruction), ..Plan::default() };
        for &(id, point) in self.anchored.get(&instruction).into_iter().flatten() {
            let subject = Subject::bind(&self.all[id].expectation.subject, point, point.frames(), new.modules);
            plan.probes.push(Probe::bind(id, &self.all[id], subject, new, &self.iterations, context.inputs)?);
        }
        plan.probes.extend(self.given_probes(&new.subjects, new, context)?);
        // An expectation over a whole scope must wait for the first store, which can be at any instruction.
        if self.all.values().next().is_some_and(|progress| !progress.is_at_line) {
            let shown = context.shown_at(new);
            for probe in self.given_probes(&shown, new, context).unwrap_or_default() {
                FrameVariable::add(&mut plan.frame_variables, new.site, &probe);
            }
        }
        let is_idle = plan.loops.is_empty() && plan.frame_variables.is_empty() && plan.probes.is_empty();
        Ok(if is_idle { None } else { Some(plan) })
    }

    fn observe(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>, context: &mut Context<'_, 'a>) -> Flow {
        self.with_bookkeeping(step, plan, |this| {
            for probe in &plan.probes {
                // An expectation fails with a malformed location that it reads.
                for location in &probe.locations {
                    this.all[probe.expectation].add_findings(location.judge(step, context));
                }
                if let Some(trace) = context.inputs.trace
                    && this.all[probe.expectation].subject.is_none()
                {
                    trace.note_reading(step, &probe.subject);
                }
                if this.counts(step, probe) {
                    this.judge(step, probe, context);
                }
            }
        });
        GO_ON
    }

    fn finish(&mut self, ending: Ending, context: &mut Context<'_, 'a>) {
        self.discovery.finish(&mut context.collector);
        for mut progress in std::mem::take(&mut self.all).into_iter().map(|(_, progress)| progress) {
            let verdict = progress.conclude(ending.is_complete(), self.options.fills_blanks, &mut context.collector);
            if progress.compared > 0 {
                let subject = &progress.expectation.subject.text;
                let asked =
                    context.watchlist.as_ref().zip(progress.subject).map(|(list, id)| &list.request.subjects[id].text);
                context.collector.witnesses.add(asked.unwrap_or(subject), Witness::Expectation);
            }
            if let Some(origin) = progress.expectation.origin
                && verdict == Verdict::Pass
                && !progress.observed.is_empty()
            {
                self.fillings.push(Filling::after(&origin, &progress.observed.join(", ")));
            }
        }
    }
}

impl<'a> Truths<'a> for Expectations<'a> {
    fn relations(&self, plan: &Plan<'a>) -> Vec<Relation<'a>> {
        let relation = |probe: &Probe<'a>| {
            let progress = &self.all[probe.expectation];
            let Form::Relation(value) = &progress.expectation.form else { return None };
            Some(Relation {
                variable: probe.subject.variable()?,
                bound: probe.relation()?.clone(),
                text: value.text.clone(),
                point: probe.subject.point,
                reach: if progress.is_at_line { Reach::Stop } else { Reach::Scope },
            })
        };
        plan.probes.iter().filter(|probe| !probe.is_early).filter_map(relation).collect()
    }

    fn truths(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>) -> Vec<(&'a Variable<'a>, Number)> {
        self.with_bookkeeping(step, plan, |this| {
            let mut truths = Vec::new();
            for probe in &plan.probes {
                if this.counts(step, probe) {
                    truths.extend(probe.subject.variable().zip(this.expected(step, probe)));
                }
            }
            truths
        })
    }
}
