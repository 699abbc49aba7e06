//! How each variable of a function has fared along its instructions, and over the run.

use std::ops::Range;

use crate::addr::FileAddr;
use crate::checks::trace::{self, AllSeries, Series, StopVerdicts};
use crate::eval::readable::readable;
use crate::program::function::{Function, Scope};
use crate::program::lines::View;
use crate::program::names::without_arguments;
use crate::program::ops::Expression;
use crate::program::variable::Variable;
use crate::report::chart::{Sample, Span, Standing, Track};
use crate::report::{Finding, Level};

/// No more variables than this are drawn besides those that have findings.
const MAX_OTHER_TRACKS: usize = 60;

/// One subject in one scope, with the findings that are about its variable.
struct Subject<'s, 'a> {
    scope: Scope<'a>,
    variable: &'a Variable<'a>,
    name: &'s str,
    series: &'s Series,
    findings: &'s [&'s Finding],
}

/// `extents` has the bytes of each instruction that is drawn. This also gives the number of tracks that are left out.
pub fn of<'a>(
    function: &'a Function<'a>,
    extents: &[Range<FileAddr>],
    findings: &[&Finding],
    all_series: &AllSeries,
) -> (Vec<Track>, usize) {
    let (mut tracks, unread) = (Vec::new(), Series::default());
    for scope in function.scopes() {
        let routine = without_arguments(&scope.routine().name);
        for variable in scope.variables().iter().filter(|variable| !variable.name.is_empty()) {
            let is_about = |finding: &&Finding| {
                finding.root_variable() == Some(&variable.name)
                    && finding.place.function.as_ref().is_some_and(|name| without_arguments(name) == routine)
            };
            let findings: Vec<&Finding> = findings.iter().copied().filter(is_about).collect();
            let subjects: Vec<(&str, &Series)> = match all_series.get(&variable.die.id()) {
                Some(by_name) => by_name.iter().map(|(name, series)| (name.as_str(), series)).collect(),
                None => vec![(&variable.name, &unread)],
            };
            for (name, series) in subjects {
                tracks.push(Subject { scope, variable, name, series, findings: &findings }.track(extents));
            }
        }
    }
    tracks.retain(|track| !track.spans.is_empty());
    let worst = |track: &Track| track.spans.iter().map(|span| span.standing).max().max(Some(Standing::Unchecked));
    tracks.sort_by_key(|track| std::cmp::Reverse((worst(track), track.has_findings, !track.samples.is_empty())));
    let kept = tracks.len().min(tracks.iter().filter(|track| track.has_findings).count() + MAX_OTHER_TRACKS);
    let left_out = tracks.split_off(kept).len();
    (tracks, left_out)
}

fn standing_for(finding: &Finding) -> Standing {
    match finding.rule.level {
        Level::Error => Standing::Wrong,
        Level::Warning => Standing::Suspect,
        Level::Note => Standing::Unavailable,
    }
}

impl<'a> Subject<'_, 'a> {
    /// The location that a finding at an instruction is about. It may hold only at some view, or outside its scope.
    fn cited_at(&self, extent: &Range<FileAddr>) -> Option<&'a Expression<'a>> {
        let location = self.variable.location();
        for finding in self.findings {
            let Some(pc) = finding.place.pc.filter(|pc| extent.contains(pc)) else { continue };
            for entry in location.entries.iter().filter(|entry| (entry.range.start..=entry.range.end).contains(&pc)) {
                if location.is_list && finding.evidence.location == Some(entry.expression.to_string()) {
                    return Some(&entry.expression);
                }
            }
        }
        None
    }

    /// Of the stops at one instruction, and during it if it is a call, the one that has most to tell stands for all.
    fn most_telling(&self, extent: &Range<FileAddr>) -> Option<((FileAddr, View), &StopVerdicts)> {
        let stops = self.series.by_stop.range((extent.start, View(0))..(extent.end, View(0)));
        let (stop, verdicts) = stops.max_by_key(|((pc, view), it)| {
            (it.ruled_out > 0, it.doubted > 0, it.right > 0, *pc == extent.start, *view)
        })?;
        Some((*stop, verdicts))
    }

    /// A reading that differs counts against a location only as far as a finding bears it out.
    fn standing_at(&self, extent: &Range<FileAddr>, verdicts: Option<&StopVerdicts>) -> Option<Standing> {
        let gravest = self.findings.iter().map(|finding| standing_for(finding)).max();
        let is_here = |finding: &&&Finding| finding.place.pc.is_some_and(|pc| extent.contains(&pc));
        let by_readings = match verdicts {
            Some(verdicts) if verdicts.ruled_out > 0 => gravest.max(Some(Standing::Unchecked)),
            Some(verdicts) if verdicts.doubted > 0 => {
                gravest.min(Some(Standing::Suspect)).max(Some(Standing::Unchecked))
            }
            Some(verdicts) if verdicts.right > 0 => Some(Standing::Right),
            _ => None,
        };
        let by_findings = self.findings.iter().filter(is_here).map(|finding| standing_for(finding));
        by_readings.max(by_findings.filter(|standing| *standing >= Standing::Suspect).max())
    }

    fn spans(&self, extents: &[Range<FileAddr>]) -> Vec<Span> {
        let mut spans: Vec<(Span, Option<Standing>)> = Vec::new();
        let mut in_force = None;
        for (index, extent) in extents.iter().enumerate() {
            let stop = self.most_telling(extent);
            let standing = self.standing_at(extent, stop.map(|(_, verdicts)| verdicts));
            let (pc, view) = stop.map_or((extent.start, View::LAST), |(stop, _)| stop);
            let cited = self.cited_at(extent);
            if stop.is_none() && cited.is_none() && !self.scope.contains(extent.start) {
                continue;
            }
            let expression = cited.or(self.variable.location().at(pc, view)).filter(|it| !it.ops.is_empty());
            let identity = expression.map(std::ptr::from_ref);
            if in_force != identity || spans.last().is_none_or(|(span, _)| span.last + 1 != index) {
                let span = Span {
                    first: index,
                    last: index,
                    standing: if expression.is_some() { Standing::Unchecked } else { Standing::Unavailable },
                    readable: expression.map(readable),
                    operations: expression.map(ToString::to_string),
                    narration: Vec::new(),
                };
                spans.push((span, None));
            }
            in_force = identity;
            let Some((span, worst)) = spans.last_mut() else { continue };
            span.last = index;
            if let Some((_, verdicts)) = stop
                && (span.narration.is_empty() || standing > *worst)
            {
                span.narration.clone_from(&verdicts.narration);
            }
            *worst = standing.max(*worst);
        }
        spans.into_iter().map(|(span, worst)| Span { standing: worst.unwrap_or(span.standing), ..span }).collect()
    }

    fn sample(&self, sample: &trace::Sample, spans: &[Span], extents: &[Range<FileAddr>]) -> Option<Sample> {
        let (step, actual) = (sample.step, sample.actual?.to_string());
        let is_around = |span: &&Span| (extents[span.first].start..extents[span.last].end).contains(&sample.pc);
        let around = spans.iter().find(is_around).map(|span| span.standing);
        Some(match (&sample.verdict, around) {
            (Some(trace::Verdict::Right), _) => {
                Sample { step, standing: Standing::Right, actual, expected: Vec::new() }
            }
            (
                Some(trace::Verdict::Differs { expected, .. }),
                Some(standing @ (Standing::Suspect | Standing::Wrong)),
            ) => Sample { step, standing, actual, expected: expected.iter().map(ToString::to_string).collect() },
            _ => Sample { step, standing: Standing::Unchecked, actual, expected: Vec::new() },
        })
    }

    fn track(&self, extents: &[Range<FileAddr>]) -> Track {
        let spans = self.spans(extents);
        Track {
            subject: self.name.into(),
            variable: self.variable.name.to_string(),
            function: self.scope.routine().name.clone(),
            has_findings: !self.findings.is_empty(),
            samples: self.series.samples.iter().filter_map(|sample| self.sample(sample, &spans, extents)).collect(),
            spans,
        }
    }
}
