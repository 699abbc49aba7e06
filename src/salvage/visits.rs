//! Taking true values from the reference, for the lines that both runs come to equally often.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;

use super::{Case, CaseId, Stop};
use crate::addr::FileAddr;
use crate::diff::Visits;
use crate::number::Number;

type Cases<'a> = PrimaryMap<CaseId, Case<'a>>;
type StopId = (CaseId, FileAddr);

pub(super) fn line_up(cases: &mut Cases<'_>, visits: &Visits<'_>) {
    let mut by_line: FxHashMap<_, Vec<StopId>> = FxHashMap::default();
    for (id, case) in cases.iter() {
        for (&address, stop) in &case.stops {
            if let Some(at) = stop.point.line
                && stop.samples.iter().any(|hit| hit.truth.is_none())
            {
                by_line.entry((case.variable.origin.id(), at.line)).or_default().push((id, address));
            }
        }
    }
    for ((_, line), stops) in by_line {
        let (first, _) = stops[0];
        let Some((count, values)) = visits.values(cases[first].scope.routine(), cases[first].variable, line) else {
            continue;
        };
        // Copies of a line share its visits among them, and pieces of a line each have them all.
        if stops.iter().map(|&id| stop(cases, id).hits).sum::<u64>() == count {
            share_out(cases, &stops, &values);
        } else {
            for id in stops {
                if stop(cases, id).hits == count {
                    share_out(cases, &[id], &values);
                }
            }
        }
    }
}

fn stop<'c, 'a>(cases: &'c Cases<'a>, (case, address): StopId) -> &'c Stop<'a> {
    &cases[case].stops[&address]
}

/// Gives the hits of some stops the values of the visits, in order of time.
fn share_out(cases: &mut Cases<'_>, stops: &[StopId], values: &[Option<Number>]) {
    let mut hits = Vec::new();
    // Past the first stop that ran out of samples, there are gaps.
    let mut last_step = u64::MAX;
    for &id in stops {
        let Stop { samples, hits: count, .. } = stop(cases, id);
        hits.extend(samples.iter().enumerate().map(|(index, hit)| (hit.sample.step, id, index)));
        if *count > samples.len() as u64 {
            last_step = last_step.min(samples.last().map_or(0, |hit| hit.sample.step));
        }
    }
    hits.sort_unstable();
    for ((_, (case, address), index), value) in hits.into_iter().take_while(|(step, ..)| *step <= last_step).zip(values)
    {
        if let (Some(stop), Some(truth)) = (cases[case].stops.get_mut(&address), *value)
            && stop.samples[index].truth.replace(truth).is_none()
        {
            stop.tally.note(stop.samples[index].shown, truth);
        }
    }
}
