//! Laying out the charts of a page: a function's source and instructions, with a track for each variable.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::addr::FileAddr;
use crate::checks::trace::{AllSeries, Series, StopVerdicts, Trace};
use crate::eval::readable::readable;
use crate::program::Program;
use crate::program::function::{Function, Scope};
use crate::program::lines::View;
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::report::chart::{Chart, Instruction, Sample, Span, Standing, Track};
use crate::report::{Finding, Level, Place};
use crate::source::Sources;

const MAX_CHARTS: usize = 100;
const MAX_INSTRUCTIONS: usize = 1000;
const MAX_SOURCE_LINES: usize = 500;
const MAX_TRACKS: usize = 40;

/// Draws the functions with findings, the gravest first, and then others that the run has judged.
pub fn draw<'a>(trace: &Trace, program: &'a Program<'a>, sources: &Sources, findings: &[Finding]) -> Vec<Chart> {
    let all_series = trace.take();
    let homes: BTreeSet<_> =
        all_series.values().flat_map(|by_name| by_name.values()).map(|series| &series.home).collect();
    let traced: Vec<&Function<'a>> =
        homes.iter().filter_map(|(path, entry)| program.loader.open(path).ok()?.function_at(*entry)).collect();
    let mut sorted: Vec<&Finding> = findings.iter().collect();
    sorted.sort_by_key(|finding| finding.level);
    let home_of = |finding: &&Finding| {
        let own = program.function_at(finding.place.pc?).into_iter();
        own.chain(traced.iter().copied()).find(|function| is_in(&finding.place, function))
    };
    let mut seen = FxHashSet::default();
    let mut charts = Vec::new();
    for function in sorted.iter().filter_map(home_of).chain(traced.iter().copied()) {
        if charts.len() < MAX_CHARTS && seen.insert(function.id()) {
            let own: Vec<&Finding> = sorted.iter().copied().filter(|finding| is_in(&finding.place, function)).collect();
            charts.push(chart(function, sources, &own, &all_series));
        }
    }
    charts
}

fn is_in<'a>(place: &Place, function: &'a Function<'a>) -> bool {
    place.pc.is_some_and(|pc| function.contains(pc))
        && place.inlined_into.as_ref().or(place.function.as_ref()).is_some_and(|name| name == function.name())
}

fn chart<'a>(function: &'a Function<'a>, sources: &Sources, findings: &[&Finding], all_series: &AllSeries) -> Chart {
    let all: Vec<FileAddr> = function.instructions().iter().map(|instruction| FileAddr(instruction.ip())).collect();
    let focus =
        findings.first().and_then(|finding| finding.place.pc).map_or(0, |pc| all.partition_point(|own| *own < pc));
    let start = focus.saturating_sub(MAX_INSTRUCTIONS / 2).min(all.len().saturating_sub(MAX_INSTRUCTIONS));
    let addresses = &all[start..all.len().min(start + MAX_INSTRUCTIONS)];

    let program = function.unit().program;
    let declared = function.root().routine().declared_at.or(function.line_at(function.entry));
    // Code that is inlined from another file stands at the line of its call.
    let line_of = |point: Point<'a>| {
        let mut lines = point.frames().filter_map(|frame| frame.line);
        Some(lines.find(|at| declared.is_some_and(|own| own.same_file(*at)))?.line)
    };
    let instruction =
        |&pc: &FileAddr| Instruction { pc, text: program.disassemble(pc), line: line_of(function.point_at(pc)) };
    let instructions: Vec<Instruction> = addresses.iter().map(instruction).collect();

    let stops = addresses.iter().flat_map(|pc| function.stops_at(*pc)).filter_map(line_of);
    let used =
        instructions.iter().filter_map(|instruction| instruction.line).chain(stops).chain(declared.map(|at| at.line));
    let lines: BTreeSet<u32> = used.flat_map(|line| line.saturating_sub(2)..=line.saturating_add(1)).collect();
    let source = declared.and_then(|at| sources.get(at.file, program));

    let mut tracks = Vec::new();
    for scope in function.scopes() {
        for variable in scope.variables().iter().filter(|variable| !variable.name.is_empty()) {
            if let Some(by_name) = all_series.get(&variable.die.id()) {
                tracks.extend(
                    by_name.iter().map(|(name, series)| track(scope, variable, name, series, addresses, findings)),
                );
            } else if findings.iter().any(|finding| finding.place.variable.as_deref() == Some(&variable.name)) {
                tracks.push(track(scope, variable, &variable.name, &Series::default(), addresses, findings));
            }
        }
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

/// Of the statements at one address, the one that has most to tell stands for all.
fn most_telling(series: &Series, pc: FileAddr) -> Option<(View, &StopVerdicts)> {
    let stops = series.by_stop.range((pc, View(0))..=(pc, View::LAST)).map(|((_, view), verdicts)| (*view, verdicts));
    stops.max_by_key(|(view, verdicts)| (verdicts.differing > 0, verdicts.right > 0, *view))
}

fn track<'a>(
    scope: Scope<'a>,
    variable: &'a Variable<'a>,
    name: &str,
    series: &Series,
    addresses: &[FileAddr],
    findings: &[&Finding],
) -> Track {
    let function = &scope.routine().name;
    let is_about = |place: &Place| {
        let rest = place.variable.as_ref().and_then(|path| path.strip_prefix(name));
        place.function.as_ref() == Some(function)
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let errors: Vec<_> =
        findings.iter().filter(|finding| finding.rule.level == Level::Error && is_about(&finding.place)).collect();
    let mut spans = Vec::<Span>::new();
    let mut in_force = None;
    for (index, &pc) in addresses.iter().enumerate() {
        let stop = most_telling(series, pc);
        if stop.is_none() && !scope.contains(pc) {
            continue;
        }
        let view = stop.map_or(View::LAST, |(view, _)| view);
        let expression = variable.location().at(pc, view).filter(|expression| !expression.ops.is_empty());
        let identity = expression.map(std::ptr::from_ref);
        if in_force != identity || spans.last().is_none_or(|span| span.last + 1 != index) {
            spans.push(Span {
                first: index,
                last: index,
                verdict: if expression.is_some() { Standing::Unchecked } else { Standing::Unavailable },
                readable: expression.map(readable),
                operations: expression.map(ToString::to_string),
                narration: Vec::new(),
                right: 0,
                differing: 0,
            });
        }
        in_force = identity;
        let Some(span) = spans.last_mut() else { continue };
        span.last = index;
        if let Some((_, verdicts)) = stop {
            if span.narration.is_empty() || (span.differing == 0 && verdicts.differing > 0) {
                span.narration.clone_from(&verdicts.narration);
            }
            span.right += verdicts.right;
            span.differing += verdicts.differing;
        }
        let is_wrong = errors.iter().any(|error| span.differing > 0 || error.place.pc == Some(pc));
        span.verdict = match span.verdict {
            Standing::Unavailable | Standing::Wrong => span.verdict,
            _ if is_wrong => Standing::Wrong,
            _ if span.right > 0 && span.differing == 0 => Standing::Right,
            _ => Standing::Unchecked,
        };
    }
    let mut samples = Vec::new();
    for sample in &series.samples {
        // An expected value that no finding bears out is not known to be the true one.
        let expected = if errors.is_empty() && sample.expected != sample.actual { None } else { sample.expected };
        let text = |number: Option<_>| number.as_ref().map(ToString::to_string);
        samples.push(Sample { step: sample.step, actual: text(sample.actual), expected: text(expected) });
    }
    Track { variable: name.into(), function: function.clone(), spans, samples }
}
