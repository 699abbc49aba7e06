//! Choosing the functions that a page draws, and laying out their source and instructions.

mod excerpts;
mod tracks;

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::addr::FileAddr;
use crate::checks::trace::{AllSeries, Trace};
use crate::program::Program;
use crate::program::function::Function;
use crate::program::names::without_arguments;
use crate::report::chart::{Chart, Home, Instruction};
use crate::report::{Finding, Level, Place, Report};
use crate::source::Sources;
use excerpts::{Excerpts, LooseLines};

/// A function with an error or a warning is drawn until there are this many, and any other until there are fewer.
const MAX_CHARTS_WITH_FAULTS: usize = 2000;
const MAX_CHARTS: usize = 200;
/// Of a longer function, only what is near its findings is drawn.
const MAX_INSTRUCTIONS: usize = 1000;
const NEAR: usize = 100;

/// Gives each finding its chart, and the report the charts of other functions that the run has judged.
pub fn draw<'a>(report: &mut Report, trace: &Trace, program: &'a Program<'a>, sources: &Sources) {
    let all_series = trace.take();
    let function_at = |home: &Home| program.loader.open(&home.module).ok()?.function_at(home.entry);
    let homes: BTreeSet<&Home> = all_series.values().flat_map(|by_name| by_name.values()).map(|it| &it.home).collect();
    let traced: Vec<&Function<'a>> = homes.into_iter().filter_map(function_at).collect();
    let by_routine = by_routine(&traced);
    let function_of = |place: &Place| match &place.home {
        Some(home) => function_at(home),
        None => by_routine.get(&(place.function.clone()?, place.file.clone()?)).copied(),
    };

    let mut gravest_first: Vec<&mut Finding> = report.findings.iter_mut().collect();
    gravest_first.sort_by_key(|finding| finding.level);
    let mut groups: Vec<(&Function<'a>, Vec<&mut Finding>)> = Vec::new();
    let mut group_of = FxHashMap::default();
    let mut homeless = Vec::new();
    let findings = gravest_first.into_iter().map(|finding| (function_of(&finding.place), Some(finding)));
    for (function, finding) in findings.chain(traced.iter().map(|function| (Some(*function), None))) {
        let Some(function) = function else {
            homeless.extend(finding);
            continue;
        };
        let group = *group_of.entry(function.id()).or_insert(groups.len());
        if group == groups.len() {
            groups.push((function, Vec::new()));
        }
        groups[group].1.extend(finding);
    }

    for (number, (function, findings)) in groups.into_iter().enumerate() {
        let has_fault = findings.first().is_some_and(|finding| finding.level != Level::Note);
        if number >= if has_fault { MAX_CHARTS_WITH_FAULTS } else { MAX_CHARTS } {
            report.functions_not_drawn += 1;
            homeless.extend(findings);
            continue;
        }
        let own: Vec<&Finding> = findings.iter().map(|finding| &**finding).collect();
        let chart = Arc::new(chart(function, sources, &own, &all_series));
        for finding in findings {
            finding.evidence.chart = Some(chart.clone());
        }
        report.charts.push(chart);
    }
    let mut loose = LooseLines::default();
    for finding in homeless {
        let excerpt = loose.around(&finding.place);
        finding.evidence.chart = excerpt.map(|excerpt| Arc::new(Chart { sources: vec![excerpt], ..Chart::default() }));
    }
}

/// A finding with no address names only a routine and its file, so it is drawn in the first function that has a copy.
fn by_routine<'a>(functions: &[&'a Function<'a>]) -> FxHashMap<(String, String), &'a Function<'a>> {
    let mut found = FxHashMap::default();
    let roots = functions.iter().map(|function| function.root());
    for scope in roots.chain(functions.iter().flat_map(|function| function.scopes())) {
        let routine = scope.routine();
        if let Some(declared) = routine.declared_at {
            found.entry((without_arguments(&routine.name), declared.file.name.clone())).or_insert(scope.function);
        }
    }
    found
}

/// Padding is left out, except where a finding's range starts in it.
fn instructions_with_padding<'a>(function: &'a Function<'a>, findings: &[&Finding]) -> Vec<iced_x86::Instruction> {
    let mut all = function.instructions();
    for pc in findings.iter().filter_map(|finding| finding.place.pc).filter(|pc| function.contains(*pc)) {
        let index = all.partition_point(|instruction| instruction.next_ip() <= pc.0);
        if all.get(index).is_none_or(|instruction| pc.0 < instruction.ip()) {
            all.insert(index, function.unit().program.instruction_at(pc));
        }
    }
    all
}

/// The indexes of the instructions that are drawn.
fn drawn_indexes(all: &[FileAddr], findings: &[&Finding]) -> BTreeSet<usize> {
    let mut drawn = BTreeSet::new();
    for pc in findings.iter().filter_map(|finding| finding.place.pc) {
        let index = all.partition_point(|own| *own < pc);
        drawn.extend(index.saturating_sub(NEAR)..all.len().min(index + NEAR));
    }
    if drawn.is_empty() || all.len() <= MAX_INSTRUCTIONS {
        drawn.extend(0..all.len().min(MAX_INSTRUCTIONS));
    }
    drawn
}

fn chart<'a>(function: &'a Function<'a>, sources: &Sources, findings: &[&Finding], all_series: &AllSeries) -> Chart {
    let program = function.unit().program;
    let decoded = instructions_with_padding(function, findings);
    let all: Vec<FileAddr> = decoded.iter().map(|instruction| FileAddr(instruction.ip())).collect();
    let drawn = drawn_indexes(&all, findings);
    let extents: Vec<_> = drawn.iter().map(|&index| all[index]..FileAddr(decoded[index].next_ip())).collect();
    let mut excerpts = Excerpts::new(function, sources, findings);
    let mut instructions = Vec::new();
    for &index in &drawn {
        let pc = all[index];
        for stop in function.stops_at(pc) {
            excerpts.show(stop);
        }
        let (line, follows_gap) = (excerpts.show(function.point_at(pc)), index > 0 && !drawn.contains(&(index - 1)));
        instructions.push(Instruction { pc, text: program.disassemble(pc), line, follows_gap });
    }
    let (tracks, tracks_left_out) = tracks::of(function, &extents, findings, all_series);
    Chart {
        function: Some(function.name().into()),
        sources: excerpts.finish(),
        instructions_left_out: all.len() - instructions.len(),
        instructions,
        tracks,
        tracks_left_out,
    }
}
