//! From the doubts and the counts of a whole run to its findings.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Judge;
use super::doubts::{Doubt, Excuse, Premises, Suspicion};
use super::tally::sum_up;
use crate::diff::identity::Key;
use crate::diff::record::Caller;
use crate::diff::volatiles::Stores;
use crate::program::names::without_arguments;
use crate::report::{Finding, Place, Readings, Report, Unchecked, rules};

/// What the target's run leaves for the comparison as a whole.
pub struct Observed {
    pub volatiles: FxHashMap<String, Stores>,
    /// The variables that had a location at some stop.
    pub shown: FxHashSet<Key>,
    pub stopped_lines: FxHashSet<Caller>,
}

impl Judge<'_, '_> {
    fn hold(&self, premises: Premises) -> bool {
        let has_all_effects = |thread: u32| {
            let own = if thread == self.thread_number { Some(&self.thread) } else { self.others.get(&thread) };
            let theirs = self.record.effects.get(thread as usize).map_or(0, Vec::len);
            self.record.is_full || own.is_some_and(|own| own.effects as usize == theirs)
        };
        premises.edge.is_none_or(|edge| self.is_exact(edge))
            && premises.effects_of.is_none_or(has_all_effects)
            && (!premises.same_heap || self.pointers.has_had_same_blocks())
    }

    /// Whether the whole run has shown that a doubt's excuse does not apply.
    fn voids_excuse(&self, doubt: &Doubt) -> bool {
        match (doubt.kind.excuse, doubt.home) {
            // The program has passed the variable's address, and that is not where the location says.
            (Some(Excuse::Memory), Some(claimed)) => {
                let real = || {
                    self.doubts
                        .real_homes
                        .iter()
                        .filter(|(real, _)| (real.function, real.variable) == (claimed.function, claimed.variable))
                };
                real().any(|(_, edge)| self.is_exact(*edge)) && real().all(|(real, _)| real.offset != claimed.offset)
            }
            // No part of the recursion has become a loop.
            (Some(Excuse::Recursion), _) => {
                let routine = self.planner.copies[self.planner.tracks[doubt.kind.track].copy].routine;
                matches!(doubt.kind.test, super::doubts::Test::OutOfOrder { .. })
                    && routine.is_some_and(|routine| {
                        self.record.routines[routine].edges.iter().all(|edge| self.is_exact(*edge))
                    })
            }
            _ => false,
        }
    }

    /// Adds one finding for each variable with a doubt that stands, and sets the counts.
    pub fn conclude(mut self, report: &mut Report) -> Observed {
        for id in self.planner.tracks.keys() {
            self.settle_late(id, None);
        }
        let differences = std::mem::take(&mut self.doubts.differences);
        let difference = differences.iter().find(|difference| self.is_exact(difference.edge));
        if let Some(difference) = difference {
            let message = format!(
                "nothing was judged from step {} on, because the builds compute different values: {}",
                difference.step, difference.what
            );
            report.findings.push(Finding::new(rules::UNCHECKED, message, Place::default()));
            for (id, track) in &mut self.planner.tracks {
                let since = track.tally.checked - difference.checked.get(id.index()).copied().unwrap_or(0);
                track.tally.checked -= since;
                track.tally.add(Err(Unchecked::BuildsDiffer), since);
            }
        }
        let mut best: FxHashMap<Key, Doubt> = FxHashMap::default();
        let is_after = |finding: &Finding, serial: u64| {
            difference.is_some_and(|it| finding.place.step >= Some(it.step) || it.calls.contains(&serial))
        };
        for mut doubt in std::mem::take(&mut self.doubts.all) {
            if self.voids_excuse(&doubt) {
                doubt.kind.excuse = None;
            }
            let withdrawal = if is_after(&doubt.finding, doubt.serial) {
                Some(Unchecked::BuildsDiffer)
            } else if self.hold(doubt.kind.premises) {
                None
            } else {
                Some(Unchecked::NoSuchCall)
            };
            let track = &mut self.planner.tracks[doubt.kind.track];
            track.tally.add(
                withdrawal.or(doubt.kind.excuse.map(|excuse| excuse.reason())).map_or(Ok(()), Err),
                doubt.finding.count,
            );
            if withdrawal.is_none() && doubt.kind.excuse.is_none() {
                self.planner.locals[track.local].wrong += doubt.finding.count;
            }
            let rank = |doubt: &Doubt| (doubt.kind.excuse.is_some(), doubt.kind.test, doubt.finding.place.step);
            let key = self.planner.locals[track.local].key;
            match best.get_mut(&key) {
                _ if withdrawal.is_some() => {}
                None => drop(best.insert(key, doubt)),
                Some(known) => {
                    if rank(&doubt) < rank(known) {
                        std::mem::swap(known, &mut doubt);
                    }
                    if doubt.kind.excuse == known.kind.excuse {
                        known.finding.count += doubt.finding.count;
                    }
                }
            }
        }
        let mut findings: Vec<Finding> = best.into_values().map(finding_of).collect();
        let mut standing: FxHashMap<_, Finding> = FxHashMap::default();
        for Suspicion { key, premises, serial, finding } in std::mem::take(&mut self.doubts.suspicions).into_values() {
            // A pointer that is wrong itself leads to wrong values.
            let is_explained = || {
                findings.iter().any(|other| {
                    other.place.function == finding.place.function && other.root_variable() == finding.root_variable()
                })
            };
            if !self.hold(premises)
                || is_after(&finding, serial)
                || (finding.rule == rules::SUSPECT_VALUE && is_explained())
            {
                continue;
            }
            let known = standing.entry((finding.rule, key)).or_insert_with(|| Finding { count: 0, ..finding.clone() });
            let count = known.count + finding.count;
            if finding.place.step < known.place.step {
                *known = finding;
            }
            known.count = count;
        }
        findings.extend(standing.into_values());
        findings.sort_by(|left, right| (left.place.step, &left.message).cmp(&(right.place.step, &right.message)));
        // Where the initializer is contradicted too, that finding names a cause.
        let subject = |finding: &Finding| (finding.place.function.clone(), finding.place.variable.clone());
        let known: Vec<_> =
            report.findings.iter().filter(|finding| finding.rule == rules::WRONG_VALUE).map(subject).collect();
        report.findings.extend(findings.into_iter().filter(|finding| !known.contains(&subject(finding))));

        let planner = &mut self.planner;
        for skipped in std::mem::take(&mut planner.skipped) {
            planner.count_skipped(&skipped);
        }
        for track in planner.tracks.values() {
            planner.locals[track.local].tally.add_all(&track.tally);
        }
        for local in planner.locals.values() {
            report.witnesses.add_compared(&local.variable.name, local.tally.checked);
            if self.traits.counts_readings && local.tally.checked + local.tally.unchecked() + local.missing > 0 {
                let name = (without_arguments(&local.scope.routine().name), local.variable.name.to_string());
                let (right, unchecked) = (local.tally.checked.saturating_sub(local.wrong), local.tally.unchecked());
                *report.readings.entry(name).or_default() +=
                    Readings { right, wrong: local.wrong, missing: local.missing, unchecked };
            }
        }
        let shown = planner.locals.values().filter(|local| local.tally.checked + local.tally.unchecked() > 0);
        let tallies = shown
            .clone()
            .map(|local| ((without_arguments(&local.scope.routine().name), &*local.variable.name), local.tally));
        report.gaps = sum_up(tallies, self.memory_tally, &mut report.counts);
        report.counts.stops = self.judged_stops;
        Observed {
            stopped_lines: self.stopped_lines,
            shown: shown.map(|local| local.key).collect(),
            volatiles: self.volatiles.stores,
        }
    }
}

fn finding_of(Doubt { kind, finding, .. }: Doubt) -> Finding {
    let Some(excuse) = kind.excuse else { return finding };
    let (rule, message) = (rules::SUSPECT_VALUE, format!("{}; but {}", finding.message, excuse.words()));
    Finding { rule, level: rule.level, message, ..finding }
}
