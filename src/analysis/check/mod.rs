//! The one checker. It judges written expectations, initializers, and whether locations can be evaluated at all, at
//! the stops that it is given.

mod assignments;
mod call_sites;
mod findings;
mod inference;
mod initializers;
mod iterations;
mod judge;
mod placing;
mod printed;
mod probe;
mod rounds;
mod soundness;
mod truths;
pub mod whole_program;

use rustc_hash::FxHashMap;

use super::trace::Trace;
use super::watchlist::{CodeKey, Region, Request, Subject, code_key};
use crate::error::Error;
use crate::eval::modules::Modules;
use crate::expect::{Expectation, Form, Origin};
use crate::finding::{Finding, Place, Report, Rule, TestResult, Verdict};
use crate::number::Number;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::run::{Site, Step};
use crate::source::Sources;
use crate::syntax::without_whitespace;
use assignments::{Assignments, Tracked};
use call_sites::ArgumentProbe;
pub use findings::place_of;
use findings::{Findings, Key};
use initializers::{InitializerProbe, Initializers};
use iterations::{Iterations, LoopEvents};
use probe::Probe;
use soundness::SoundnessProbe;
pub use truths::Relation;

/// The one reason for not comparing a value that says something about the debug info.
pub const IS_OPTIMIZED_OUT: &str = "it is optimized out";

#[derive(Clone, Copy)]
pub struct Settings<'s> {
    pub sources: &'s Sources,
    /// The words of the command that built the program, if we ran it.
    pub build_command: &'s [String],
    /// Whether variables without an expectation are checked against their initializers.
    pub infers: bool,
    /// Whether blank expectations are to be filled in, and so are no failure.
    pub fills_blanks: bool,
    /// Whether guality's directives hold beyond their first stop.
    pub judges_every_stop: bool,
    pub trace: Option<&'s Trace>,
}

impl<'s> Settings<'s> {
    pub fn new(sources: &'s Sources, build_command: &'s [String], infers: bool) -> Self {
        Self { sources, build_command, infers, fills_blanks: false, judges_every_stop: false, trace: None }
    }
}

/// A written expectation, and how it has fared.
struct Check {
    expectation: Expectation,
    /// For one from `--expect`, the subject that it goes with.
    subject: Option<usize>,
    /// Whether it is for a named line, where a value must be there.
    is_at_line: bool,
    /// Where it applies, for a finding that no stop gives a place to.
    place: Option<Place>,
    /// Whether it is for another compiler, or lies outside the region.
    is_left_out: bool,
    is_expected_to_fail: bool,
    has_code: bool,
    reached: u64,
    compared: u64,
    /// The stops at which it could not be compared, and why not at the first.
    untold: (u64, String),
    /// How many of a list's values have been used.
    position: usize,
    observed: Vec<String>,
    findings: Vec<usize>,
}

/// All that is to be done at one site.
#[derive(Default)]
pub struct Plan<'a> {
    loops: LoopEvents,
    traced: Vec<Subject<'a>>,
    tracked: Vec<Tracked>,
    soundness: Vec<SoundnessProbe<'a>>,
    arguments: Vec<ArgumentProbe<'a>>,
    probes: Vec<Probe<'a>>,
    initializers: Vec<InitializerProbe<'a>>,
}

pub struct Checker<'j, 'a> {
    settings: Settings<'j>,
    /// What `var` was asked for; `None` for `check`.
    request: Option<&'j Request>,
    region: &'j Region,
    /// Whether it judges the soundness of every subject, and not only of those that it compares.
    judges_all: bool,
    checks: Vec<Check>,
    /// The checks that are anchored to a line, by where they stop.
    anchored: FxHashMap<CodeKey, Vec<(usize, Point<'a>)>>,
    files_read: rustc_hash::FxHashSet<std::path::PathBuf>,
    /// Mistakes that a module which is loaded later could still put right, by check.
    objections: FxHashMap<usize, Option<Error>>,
    inferences: inference::Inferences<'j, 'a>,
    initializers: Initializers,
    iterations: Iterations<'a>,
    assignments: Assignments,
    findings: Findings,
    /// The step at which a call site was last found wrong.
    last_wrong_argument: u64,
    checked: u64,
    unchecked: u64,
}

impl Check {
    fn new(expectation: Expectation, subject: Option<usize>, is_at_line: bool) -> Self {
        let (place, untold, observed, findings) = Default::default();
        let [is_left_out, is_expected_to_fail, has_code] = [false; 3];
        Self {
            expectation,
            subject,
            is_at_line,
            place,
            is_left_out,
            is_expected_to_fail,
            has_code,
            reached: 0,
            compared: 0,
            untold,
            position: 0,
            observed,
            findings,
        }
    }

    /// A finding about the expectation as a whole.
    fn finding(&self, rule: Rule, message: String) -> Finding {
        let written = self.expectation.origin.as_ref().map(|origin| Place {
            file: Some(origin.file.display().to_string()),
            line: Some(origin.line),
            ..Place::default()
        });
        let place = Place {
            variable: Some(self.expectation.subject.text.clone()),
            ..self.place.clone().or(written).unwrap_or_default()
        };
        let mut finding = Finding::new(rule, message, place);
        finding.evidence.expectation = Some(self.expectation.text.clone());
        finding
    }

    /// Why it does not pass although no stop has failed it.
    fn shortcoming(&self, fills_blanks: bool) -> Option<String> {
        let (text, (untold, reason)) = (&self.expectation.text, &self.untold);
        Some(match &self.expectation.form {
            _ if !self.has_code => format!("`{text}` was never checked, because its line has no code in the program"),
            _ if self.reached == 0 => {
                format!("`{text}` was never checked, because the run never stopped where it applies")
            }
            Form::Blank if fills_blanks && *untold == 0 => return None,
            Form::Blank if fills_blanks => format!("`{text}` was left blank, because {reason}"),
            Form::Blank => format!("`{text}` is blank; fill it in, or run `check --update`"),
            Form::List(values) if self.position < values.len() => {
                format!("`{text}` lists {} values, and the stops ended at {}", values.len(), self.position)
            }
            _ if self.compared == 0 => format!("`{text}` was never checked, because {reason}"),
            _ => return None,
        })
    }
}

impl<'j, 'a> Checker<'j, 'a> {
    fn new(settings: Settings<'j>, request: Option<&'j Request>, region: &'j Region) -> Self {
        let (checks, anchored, files_read, objections, inferences, initializers, iterations, assignments, findings) =
            Default::default();
        Self {
            settings,
            request,
            region,
            judges_all: request.is_some(),
            checks,
            anchored,
            files_read,
            objections,
            inferences,
            initializers,
            iterations,
            assignments,
            findings,
            last_wrong_argument: 0,
            checked: 0,
            unchecked: 0,
        }
    }

    /// A checker with no expectations, for all the locals at the stops that it is shown.
    pub fn for_locals(settings: Settings<'j>, region: &'j Region) -> Self {
        Self { judges_all: true, ..Self::new(settings, None, region) }
    }

    /// A checker for `var`, with the expectations that were given for each subject.
    pub fn for_subjects(settings: Settings<'j>, request: &'j Request, expectations: Vec<Vec<Expectation>>) -> Self {
        let is_at_line = request.region.line.is_some();
        let given = expectations
            .into_iter()
            .enumerate()
            .flat_map(|(subject, all)| all.into_iter().map(move |one| (subject, one)));
        let checks = given.map(|(subject, expectation)| Check::new(expectation, Some(subject), is_at_line)).collect();
        Self { checks, ..Self::new(settings, Some(request), &request.region) }
    }

    /// Whether some expectation holds over a whole scope, and so must wait until its variables are set.
    pub fn tracks_assignments(&self) -> bool {
        self.checks.first().is_some_and(|check| !check.is_at_line)
    }

    /// `judged` are the subjects at the site's stops, and `shown` those at the instruction.
    pub fn plan(
        &mut self,
        site: &Site<'a>,
        modules: &Modules<'a>,
        judged: Vec<Subject<'a>>,
        shown: &[Subject<'a>],
    ) -> Result<Option<Plan<'a>>, Error> {
        let key = code_key(site.code.function, site.code.address);
        let mut plan = Plan { loops: self.iterations.events_at(key), ..Plan::default() };
        for (check, point) in self.anchored.get(&key).cloned().unwrap_or_default() {
            let subject = self.anchored_subject(check, point, modules);
            self.add_probe(&mut plan, site, modules, check, &subject)?;
            plan.traced.extend(self.settings.trace.map(|_| subject));
        }
        for subject in &judged {
            let given: Vec<usize> = self.given_for(subject).collect();
            given.iter().try_for_each(|&check| self.add_probe(&mut plan, site, modules, check, subject))?;
            let initializer = given.is_empty().then(|| self.initializer_probe(subject, modules)).flatten();
            if self.judges_all || initializer.is_some() {
                SoundnessProbe::add(&mut plan.soundness, site, subject, None);
                ArgumentProbe::add(&mut plan.arguments, subject);
            }
            plan.initializers.extend(initializer);
        }
        for subject in shown {
            for probe in self
                .given_for(subject)
                .collect::<Vec<_>>()
                .into_iter()
                .filter_map(|check| self.probe(site, modules, check, subject).ok().flatten())
            {
                Tracked::add(&mut plan.tracked, site, &probe);
            }
        }
        plan.traced.extend(judged.into_iter().filter(|_| self.settings.trace.is_some() && !site.is_in_prologue));
        let is_idle = plan.loops.is_empty()
            && plan.traced.is_empty()
            && plan.tracked.is_empty()
            && plan.soundness.is_empty()
            && plan.probes.is_empty()
            && plan.initializers.is_empty();
        Ok(Some(plan).filter(|_| !is_idle))
    }

    fn given_for(&self, subject: &Subject<'a>) -> impl Iterator<Item = usize> {
        let given = self.checks.iter().take_while(|check| check.subject.is_some());
        let index = subject.index;
        given.enumerate().filter(move |(_, check)| check.subject == index).map(|(number, _)| number)
    }

    fn add_probe(
        &mut self,
        plan: &mut Plan<'a>,
        site: &Site<'a>,
        modules: &Modules<'a>,
        check: usize,
        subject: &Subject<'a>,
    ) -> Result<(), Error> {
        if let Some(probe) = self.probe(site, modules, check, subject)? {
            if !self.checks[check].expectation.is_gdbs {
                SoundnessProbe::add(&mut plan.soundness, site, subject, Some(check));
            }
            plan.probes.push(probe);
        }
        Ok(())
    }

    pub fn observe(&mut self, step: &Step<'_, 'a>, plan: &Plan<'a>) {
        if let Some(trace) = self.settings.trace {
            plan.traced.iter().for_each(|subject| trace.note_reading(step, subject));
        }
        self.iterations.arrive(step, &plan.loops);
        plan.tracked.iter().for_each(|tracked| self.assignments.update(step, tracked));
        plan.soundness.iter().for_each(|probe| self.judge_soundness(step, probe));
        plan.arguments.iter().for_each(|probe| self.judge_argument(step, probe));
        plan.probes.iter().for_each(|probe| self.judge(step, probe));
        plan.initializers.iter().for_each(|probe| self.judge_initializer(step, probe));
        self.iterations.leave(step, &plan.loops);
    }

    /// Adds the findings and verdicts, and gives the values seen for each blank expectation.
    pub fn finish(mut self, report: &mut Report) -> Vec<(Origin, String)> {
        let is_complete = report.program_exit.is_some();
        self.settle_initializers();

        let subjects: Vec<String> =
            self.checks.iter().map(|check| without_whitespace(&check.expectation.subject.text)).collect();
        let (mut fillings, offset) = (Vec::new(), report.findings.len());
        for mut check in std::mem::take(&mut self.checks) {
            let result = self.conclude(&mut check, is_complete);
            let Some(origin) = check.expectation.origin else { continue };
            let (file, findings) =
                (origin.file.display().to_string(), check.findings.iter().map(|index| index + offset).collect());
            report.tests.push(TestResult {
                file,
                line: origin.line,
                result,
                expectation: check.expectation.text,
                findings,
            });
            if result == Verdict::Pass && !check.observed.is_empty() {
                fillings.push((origin, check.observed.join(", ")));
            }
        }
        self.explain_silence(|name| subjects.contains(&without_whitespace(name)));
        (report.checked, report.unchecked) = (self.checked, self.unchecked);
        report.findings.extend(self.findings.into_vec());
        fillings
    }

    fn conclude(&mut self, check: &mut Check, is_complete: bool) -> Verdict {
        if check.is_left_out && !check.has_code {
            return Verdict::Unsupported;
        }
        let has_failed =
            |findings: &Findings, check: &Check| check.findings.iter().any(|&index| findings.is_error(index));
        let shortcoming = check.shortcoming(self.settings.fills_blanks).filter(|_| !has_failed(&self.findings, check));
        match shortcoming {
            // What a run that was cut short did not reach, it might have.
            _ if !is_complete && !has_failed(&self.findings, check) => return Verdict::Unsupported,
            Some(message) if check.expectation.is_gdbs => {
                self.findings.push(check.finding(Rule::Unchecked, message));
                return Verdict::Unsupported;
            }
            Some(message) => {
                // Not being able to tell is no known failure.
                check.findings.push(self.findings.push(check.finding(Rule::NeverChecked, message)));
                return Verdict::Fail;
            }
            None if check.untold.0 > 0 && check.compared > 0 => {
                let (text, (count, reason)) = (&check.expectation.text, &check.untold);
                self.findings.push(check.finding(
                    Rule::Unchecked,
                    format!("`{text}` could not be checked at {count} of {} stops, because {reason}", check.reached),
                ));
            }
            None => {}
        }
        match (has_failed(&self.findings, check), check.is_expected_to_fail) {
            (true, true) => {
                check.findings.iter().for_each(|&index| self.findings.mark_known(index));
                Verdict::Xfail
            }
            (false, true) => {
                let message = format!("`{}` holds now; remove its `xfail`", check.expectation.text);
                check.findings.push(self.findings.push(check.finding(Rule::UnexpectedPass, message)));
                Verdict::Xpass
            }
            (true, false) => Verdict::Fail,
            (false, false) => Verdict::Pass,
        }
    }

    /// `Err` has the expected value, if that is one number.
    #[inline]
    pub fn trace(
        &self,
        step: &Step<'_, 'a>,
        point: Point<'a>,
        subject: impl FnOnce() -> Option<(&'a Variable<'a>, String)>,
        verdict: Result<(), Option<Number>>,
    ) {
        if let Some(trace) = self.settings.trace
            && let Some((variable, name)) = subject()
        {
            trace.note_verdict(step, point, (variable, &name), verdict);
        }
    }

    fn note(&mut self, rule: Rule, message: String, place: Place) {
        self.findings.count_or_add(Key::Message(message.clone()), || Finding::new(rule, message, place));
    }
}
