//! Gathering what a page needs beyond the findings: where each variable was right, and its values over the run.

use std::hash::BuildHasher;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::watchlist::Subject;
use crate::addr::FileAddr;
use crate::chart::{Chart, Instruction, Sample, Span, Standing, Track};
use crate::eval::narrate::Narrated;
use crate::eval::readable::readable;
use crate::finding::{Finding, Level};
use crate::number::Number;
use crate::program::Program;
use crate::program::function::{Function, Scope};
use crate::program::lines::View;
use crate::program::ops::Expression;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::run::Step;
use crate::source::Sources;

const MAX_CHARTS: usize = 100;
const MAX_INSTRUCTIONS: usize = 1000;
const MAX_SOURCE_LINES: usize = 500;
const MAX_TRACKS: usize = 40;
const MAX_SAMPLES: usize = 200;
const MAX_DIFFERING_SAMPLES: u64 = 50;

#[derive(Default)]
pub struct Trace(Mutex<Gathered>);

#[derive(Default)]
struct Gathered {
    /// By the variable's address in memory, and the subject's text.
    series: FxHashMap<(usize, u64), Series>,
}

#[derive(Default)]
struct Series {
    name: String,
    /// Of the function, which may be in a library.
    home: (std::path::PathBuf, FileAddr),
    by_stop: FxHashMap<(FileAddr, u32), Tally>,
    samples: Vec<(u64, Option<Number>, Option<Number>)>,
    latest: (u64, Option<Number>, Option<Number>),
    /// Every so many readings are kept: more of them are skipped as the run grows.
    halvings: u32,
    readings: u64,
    differing: u64,
}

#[derive(Default)]
struct Tally {
    right: u64,
    differing: u64,
    narration: Vec<Narrated>,
}

fn key(variable: &Variable<'_>, name: &str) -> (usize, u64) {
    (std::ptr::from_ref(variable).addr(), FxBuildHasher.hash_one(name))
}

fn narrate<'a>(step: &Step<'_, 'a>, point: Point<'a>, variable: &'a Variable<'a>) -> Vec<Narrated> {
    let frame = step.frame.at_view(point.view);
    frame.select(variable.location()).map(|expression| frame.narrate(expression).0).unwrap_or_default()
}

impl Series {
    fn keep_latest(&mut self) {
        let differs =
            |(_, actual, expected): &(u64, Option<Number>, Option<Number>)| expected.is_some() && actual != expected;
        self.differing += u64::from(differs(&self.latest));
        let is_telling = differs(&self.latest) && self.differing <= MAX_DIFFERING_SAMPLES;
        if self.readings > 0 && (is_telling || (self.readings - 1).trailing_zeros() >= self.halvings) {
            self.samples.push(self.latest);
        }
        if self.samples.len() > MAX_SAMPLES {
            let (mut index, mut spared) = (0, 0..MAX_DIFFERING_SAMPLES);
            self.samples.retain(|sample| {
                index += 1;
                (differs(sample) && spared.next().is_some()) || index % 2 == 1
            });
            self.halvings += 1;
        }
    }
}

impl Trace {
    fn gathered(&self) -> MutexGuard<'_, Gathered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A subject at a stop. Any verdict on it comes after this.
    pub fn note_reading<'a>(&self, step: &Step<'_, 'a>, subject: &Subject<'a>) {
        let Some((bound, variable)) =
            subject.bound.as_ref().and_then(|bound| Some((bound, bound.variables().first()?.0)))
        else {
            return;
        };
        let (point, mut gathered) = (subject.point, self.gathered());
        let home = || (step.site.code.module.program.path.clone(), step.site.code.function.entry);
        let new = || Series { name: subject.name.clone(), home: home(), ..Series::default() };
        let series = gathered.series.entry(key(variable, &subject.name)).or_insert_with(new);
        let first = || Tally { narration: narrate(step, point, variable), ..Tally::default() };
        series.by_stop.entry((point.address, point.view.0)).or_insert_with(first);
        series.keep_latest();
        let actual = bound.ty.scalar.and_then(|_| bound.number(&step.frame.at_view(point.view)).ok());
        (series.latest, series.readings) = ((step.number, actual, None), series.readings + 1);
    }

    /// A difference is drawn as wrong only if a finding bears it out.
    pub fn note_verdict<'a>(
        &self,
        step: &Step<'_, 'a>,
        point: Point<'a>,
        (variable, name): (&'a Variable<'a>, &str),
        verdict: Result<(), Option<Number>>,
    ) {
        let mut gathered = self.gathered();
        let Some(series) = gathered.series.get_mut(&key(variable, name)) else { return };
        let tally = series.by_stop.entry((point.address, point.view.0)).or_default();
        if verdict.is_err() && tally.differing == 0 {
            tally.narration = narrate(step, point, variable);
        }
        *if verdict.is_ok() { &mut tally.right } else { &mut tally.differing } += 1;
        if series.latest.0 == step.number {
            series.latest.2 = verdict.map_or_else(|expected| expected, |()| series.latest.1);
        }
    }

    /// The functions with findings, the gravest first, and then others that the run has judged.
    pub fn charts<'a>(&self, program: &'a Program<'a>, sources: &Sources, findings: &[Finding]) -> Vec<Chart> {
        let mut gathered = self.gathered();
        gathered.series.values_mut().for_each(Series::keep_latest);
        let mut by_variable: FxHashMap<usize, Vec<&Series>> = FxHashMap::default();
        gathered
            .series
            .iter()
            .for_each(|((variable, _), series)| by_variable.entry(*variable).or_default().push(series));
        let mut homes: Vec<_> = gathered.series.values().map(|series| &series.home).collect();
        homes.sort();
        homes.dedup();
        let traced: Vec<&Function<'a>> =
            homes.iter().filter_map(|(path, entry)| program.loader.open(path).ok()?.function_at(*entry)).collect();
        let mut sorted: Vec<&Finding> = findings.iter().collect();
        sorted.sort_by_key(|finding| finding.level);
        let home_of = |finding: &&Finding| {
            let own = program.function_at(finding.place.pc?).into_iter();
            own.chain(traced.iter().copied()).find(|function| is_in(finding, function))
        };
        let mut seen = rustc_hash::FxHashSet::default();
        let functions = sorted.iter().filter_map(home_of).chain(traced.iter().copied());
        let functions = functions.filter(|function| seen.insert(std::ptr::from_ref(*function))).take(MAX_CHARTS);
        let own = |function| sorted.iter().copied().filter(|finding| is_in(finding, function)).collect::<Vec<_>>();
        functions.map(|function| chart(function, sources, &own(function), &by_variable)).collect()
    }
}

fn is_in<'a>(Finding { place, .. }: &Finding, function: &'a Function<'a>) -> bool {
    place.pc.is_some_and(|pc| function.contains(pc))
        && place.inlined_into.as_ref().or(place.function.as_ref()).is_some_and(|name| name == function.name())
}

fn chart<'a>(
    function: &'a Function<'a>,
    sources: &Sources,
    findings: &[&Finding],
    by_variable: &FxHashMap<usize, Vec<&Series>>,
) -> Chart {
    let all: Vec<FileAddr> = function.instructions().iter().map(|instruction| FileAddr(instruction.ip())).collect();
    let focus =
        findings.first().and_then(|finding| finding.place.pc).map_or(0, |pc| all.partition_point(|own| *own < pc));
    let start = focus.saturating_sub(MAX_INSTRUCTIONS / 2).min(all.len().saturating_sub(MAX_INSTRUCTIONS));
    let addresses = &all[start..all.len().min(start + MAX_INSTRUCTIONS)];
    let (program, declared) =
        (function.unit().program, function.root().routine().declared_at.or(function.line_at(function.entry)));
    let line_of = |point: Point<'a>| {
        Some(
            point
                .frames()
                .filter_map(|frame| frame.line)
                .find(|at| declared.is_some_and(|own| own.same_file(*at)))?
                .line,
        )
    };
    let instruction =
        |&pc: &FileAddr| Instruction { pc, text: program.disassemble(pc), line: line_of(function.point_at(pc)) };
    let instructions: Vec<_> = addresses.iter().map(instruction).collect();

    let stops = addresses.iter().flat_map(|pc| function.stops_at(*pc)).filter_map(line_of);
    let used = instructions.iter().filter_map(|it| it.line).chain(stops).chain(declared.map(|at| at.line));
    let lines: std::collections::BTreeSet<u32> =
        used.flat_map(|line| line.saturating_sub(2)..=line.saturating_add(1)).collect();
    let source = declared.and_then(|at| sources.get(at.file, program));

    let mut tracks = Vec::new();
    let locals = function.scopes().flat_map(|scope| scope.variables().iter().map(move |variable| (scope, variable)));
    for (scope, variable) in locals.filter(|(_, variable)| !variable.name.is_empty()) {
        let traced = by_variable.get(&std::ptr::from_ref(variable).addr()).map_or(&[][..], Vec::as_slice);
        let is_accused = findings.iter().any(|finding| finding.place.variable.as_deref() == Some(&variable.name));
        let all = traced.iter().copied().map(Some).chain((traced.is_empty() && is_accused).then_some(None));
        tracks.extend(all.map(|series| track(scope, variable, series, addresses, findings)));
    }
    tracks.retain(|track| !track.spans.is_empty());
    tracks.sort_by_key(|track| track.spans.iter().all(|span| span.verdict != Standing::Wrong));
    tracks.truncate(MAX_TRACKS);
    Chart {
        function: function.name().into(),
        file: declared.map(|at| at.file.name.clone()),
        source: lines.into_iter().filter_map(|line| Some((line, source?.line(line)?))).take(MAX_SOURCE_LINES).collect(),
        left_out: all.len() - instructions.len(),
        instructions,
        tracks,
    }
}

fn track<'a>(
    scope: Scope<'a>,
    variable: &'a Variable<'a>,
    series: Option<&Series>,
    addresses: &[FileAddr],
    findings: &[&Finding],
) -> Track {
    let (name, function) = (series.map_or(&*variable.name, |series| &series.name), &scope.routine().name);
    let is_about = |place: &crate::finding::Place| {
        let is_whole = |rest: &str| rest.is_empty() || rest.starts_with(['.', '[']);
        place.function.as_ref() == Some(function)
            && place.variable.as_ref().and_then(|it| it.strip_prefix(name)).is_some_and(is_whole)
    };
    let errors: Vec<_> = findings.iter().filter(|it| it.rule.level() == Level::Error && is_about(&it.place)).collect();
    let mut stops: FxHashMap<FileAddr, Vec<(u32, &Tally)>> = FxHashMap::default();
    series
        .iter()
        .flat_map(|series| &series.by_stop)
        .for_each(|((pc, view), tally)| stops.entry(*pc).or_default().push((*view, tally)));
    let (mut spans, mut in_force) = (Vec::<Span>::new(), None);
    for (index, pc) in addresses.iter().enumerate().filter(|(_, pc)| scope.contains(**pc) || stops.contains_key(pc)) {
        // Of the statements at one address, the one that has most to tell stands for all.
        let stop =
            stops.get(pc).and_then(|all| all.iter().max_by_key(|(view, it)| (it.differing > 0, it.right > 0, *view)));
        let expression: Option<&Expression<'a>> = variable
            .location()
            .at(*pc, stop.map_or(View::LAST, |(view, _)| View(*view)))
            .filter(|it| !it.ops.is_empty());
        let identity = expression.map(std::ptr::from_ref);
        if std::mem::replace(&mut in_force, identity) != identity
            || spans.last().is_none_or(|span| span.last + 1 != index)
        {
            let (readable, operations) = (expression.map(readable), expression.map(ToString::to_string));
            let verdict = if expression.is_some() { Standing::Unchecked } else { Standing::Unavailable };
            spans.push(Span {
                first: index,
                last: index,
                verdict,
                readable,
                operations,
                narration: Vec::new(),
                right: 0,
                differing: 0,
            });
        }
        let Some(span) = spans.last_mut() else { continue };
        span.last = index;
        if let Some((_, tally)) = stop {
            if span.narration.is_empty() || (span.differing == 0 && tally.differing > 0) {
                span.narration.clone_from(&tally.narration);
            }
            (span.right, span.differing) = (span.right + tally.right, span.differing + tally.differing);
        }
        let is_wrong = errors.iter().any(|error| span.differing > 0 || error.place.pc == Some(*pc));
        span.verdict = match span.verdict {
            Standing::Unavailable | Standing::Wrong => span.verdict,
            _ if is_wrong => Standing::Wrong,
            _ if span.right > 0 && span.differing == 0 => Standing::Right,
            _ => Standing::Unchecked,
        };
    }
    // An expected value that no finding bears out is not known to be the true one.
    let sample = |&(step, actual, expected): &(u64, Option<Number>, Option<Number>)| Sample {
        step,
        actual: actual.map(|it| it.to_string()),
        expected: expected.filter(|_| !errors.is_empty() || expected == actual).map(|it| it.to_string()),
    };
    let samples = series.iter().flat_map(|series| &series.samples).map(sample).collect();
    Track { variable: name.into(), function: function.clone(), spans, samples }
}
