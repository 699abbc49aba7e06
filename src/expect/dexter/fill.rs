//! Filling the blanks of a script with what the stops of a run have shown.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::layout;
use super::yaml::{Body, Yaml};
use super::{Aspect, Check, Demand, Visiting};
use crate::report::{DebuggerStop, Printed, ValueTree};

/// The first and the last line of a stretch, or `None` for all lines.
type Stretch = Option<(u32, u32)>;

/// The values that one stop shows to one check.
struct Sighting<'s> {
    line: u32,
    values: &'s [ValueTree],
}

pub struct Filler<'f> {
    checks: std::slice::Iter<'f, Check>,
    /// There is one list for each of `checks`.
    sightings: std::vec::IntoIter<Vec<Sighting<'f>>>,
    pub filled: usize,
    /// These blanks never had a value.
    pub unfilled: usize,
}

/// A value's children say more than its own text does, so they take its place.
fn expectation(value: &ValueTree, aspect: Aspect, line: u32) -> Option<Yaml> {
    let mut children: BTreeMap<&str, Yaml> = BTreeMap::new();
    for child in &value.children {
        // What a null pointer points to has a type, and no value.
        let type_alone = || (aspect == Aspect::Type).then(|| Yaml::string(line, &child.type_name));
        children.extend(expectation(child, aspect, line).or_else(type_alone).map(|own| (&*child.name, own)));
    }
    if !children.is_empty() {
        return Some(Yaml::map(
            line,
            children.into_iter().map(|(name, child)| (Yaml::string(line, name), child)).collect(),
        ));
    }
    let Printed::Text(text) = &value.printed else { return None };
    Some(Yaml::string(line, if aspect == Aspect::Type { &value.type_name } else { text }))
}

fn without_repeats(mut values: Vec<Yaml>) -> Option<Yaml> {
    let mut known = FxHashSet::default();
    values.retain(|value| known.insert(layout::lines(value)));
    if values.len() > 1 { Some(Yaml::list(values[0].line, values)) } else { values.pop() }
}

/// The stretches of lines in which a variable has a value, each with those values. A variable that has one at every
/// stop needs no lines.
fn live_ranges(name: &str, sightings: &[Sighting<'_>], aspect: Aspect, at: u32) -> Vec<(Stretch, Vec<Yaml>)> {
    let mut ranges: Vec<((u32, u32), Vec<Yaml>)> = Vec::new();
    let mut is_live = false;
    let mut is_always_live = true;
    for Sighting { line, values } in sightings {
        let value = values.iter().find(|value| value.name == name).and_then(|value| expectation(value, aspect, at));
        let was_live = std::mem::replace(&mut is_live, value.is_some());
        match (value, ranges.last_mut()) {
            (None, _) => is_always_live = false,
            (Some(value), Some(((_, last), values))) if was_live => {
                *last = *line;
                values.push(value);
            }
            (Some(value), _) => ranges.push(((*line, *line), vec![value])),
        }
    }
    ranges.into_iter().map(|(lines, values)| (if is_always_live { None } else { Some(lines) }, values)).collect()
}

fn on_lines((first, last): (u32, u32), at: u32) -> Yaml {
    let ends = Yaml::list(at, vec![Yaml::line_number(at, first), Yaml::line_number(at, last)]);
    let lines = if first == last { Yaml::line_number(at, first) } else { ends.tagged("range") };
    Yaml::map(at, vec![(Yaml::string(at, "lines"), lines)]).tagged("and")
}

/// Adds nodes under a state node, which is made unless its equal is there.
fn add_under(pairs: &mut Vec<(Yaml, Yaml)>, state: Yaml, nodes: Vec<(Yaml, Yaml)>) {
    match pairs.iter_mut().find(|(key, _)| layout::lines(key) == layout::lines(&state)) {
        Some((_, Yaml { body: Body::Map(known), .. })) => known.extend(nodes),
        _ => pairs.push((state.clone(), Yaml::map(state.line, nodes))),
    }
}

impl<'f> Filler<'f> {
    pub fn new(checks: &'f [Check], stops: &'f [DebuggerStop]) -> Self {
        let mut sightings: Vec<Vec<Sighting<'f>>> = checks.iter().map(|_| Vec::new()).collect();
        for stop in stops {
            for watched in &stop.watched {
                sightings[watched.check]
                    .push(Sighting { line: stop.frames[watched.depth].line, values: &watched.values });
            }
        }
        Self { checks: checks.iter(), sightings: sightings.into_iter(), filled: 0, unfilled: 0 }
    }

    /// The nodes are met in the order in which the checks were read from them.
    pub fn body(&mut self, body: &Yaml) -> Yaml {
        let Body::Map(old) = &body.body else { return body.clone() };
        let mut pairs = Vec::new();
        for (key, value) in old {
            if key.is_state() {
                pairs.push((key.clone(), self.body(value)));
            } else if let Some((check, sightings)) = self.checks.next().zip(self.sightings.next()) {
                match &check.demand {
                    _ if !check.is_blank => pairs.push((key.clone(), value.clone())),
                    Demand::Everything { aspect, .. } => self.add_variables(&mut pairs, sightings, *aspect, key.line),
                    _ => pairs.push((key.clone(), self.value(check, &sightings).unwrap_or_else(|| value.clone()))),
                }
            }
        }
        Yaml::map(body.line, pairs)
    }

    fn value(&mut self, check: &Check, sightings: &[Sighting<'_>]) -> Option<Yaml> {
        let at = check.line;
        let value = match &check.demand {
            Demand::Watch { aspect, .. } => {
                let values = sightings.iter().flat_map(|sighting| sighting.values);
                without_repeats(values.filter_map(|value| expectation(value, *aspect, at)).collect())
            }
            Demand::Visits(Visiting::Never, _) => Some(Yaml::list(at, Vec::new())),
            _ => Some(Yaml::list(at, sightings.iter().map(|sighting| Yaml::line_number(at, sighting.line)).collect())),
        };
        if value.is_some() {
            self.filled += 1;
        } else {
            self.unfilled += 1;
        }
        value
    }

    fn add_variables(
        &mut self,
        pairs: &mut Vec<(Yaml, Yaml)>,
        mut sightings: Vec<Sighting<'_>>,
        aspect: Aspect,
        at: u32,
    ) {
        sightings.sort_by_key(|sighting| sighting.line);
        let names: BTreeSet<&str> =
            sightings.iter().flat_map(|sighting| sighting.values).map(|value| &*value.name).collect();
        let mut by_lines: BTreeMap<Stretch, Vec<(Yaml, Yaml)>> = BTreeMap::new();
        for name in names {
            for (lines, values) in live_ranges(name, &sightings, aspect, at) {
                let key = Yaml::string(at, name).tagged(aspect.tag());
                by_lines.entry(lines).or_default().extend(without_repeats(values).map(|value| (key, value)));
                self.filled += 1;
            }
        }
        for (lines, nodes) in by_lines {
            match lines {
                Some(lines) => add_under(pairs, on_lines(lines, at), nodes),
                None => pairs.extend(nodes),
            }
        }
    }
}
