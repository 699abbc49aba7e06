//! Where an unoptimized function keeps its variables, and the places in its source that a run goes through.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::diff::identity::{Key, Leaf, routine_key, variable_key};
use crate::diff::objects::FrameObject;
use crate::diff::record::{BitSet, LineRecord, MAX_ANCHORS, Record, VariableRecord};
use crate::eval::object::Object;
use crate::eval::shortcut::{Shortcut, register_inputs};
use crate::program::function::Scope;
use crate::program::names::without_arguments;
use crate::program::stops::Point;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::report::Place;
use crate::run::Step;
use crate::x86::Reg;

/// A leaf in the frame.
pub struct Slot<'a> {
    pub leaf: Leaf<'a>,
    /// Into the record's leaves.
    pub number: usize,
    /// Its bytes, from the base.
    pub bytes: Range<i64>,
    pub variable: &'a Variable<'a>,
    /// False if it belongs to a routine that is inlined even here, whose calls are not told apart.
    pub is_own: bool,
}

/// One line of one scope.
pub struct Position<'a> {
    point: Point<'a>,
    /// From the innermost frame on: the routine's number and key, and the line.
    pub frames: Vec<(usize, Key, u32)>,
    /// Among the lines of the function's own routine.
    pub line_number: usize,
    /// The blocks around it, whose variables are indeterminate each time that they are entered.
    pub blocks: Vec<usize>,
    /// By slot.
    pub unset: BitSet,
    pub visits: u64,
}

pub struct Layout<'a> {
    pub routine: usize,
    /// The register that offsets are from, as it is after the prologue.
    pub base: Reg,
    /// In order of offset.
    pub slots: Vec<Slot<'a>>,
    pub objects: Vec<FrameObject>,
    /// The slots of the routine's anchors.
    pub anchors: Vec<usize>,
    pub all_slots: BitSet,
    /// Each with its slots.
    pub blocks: Vec<(Scope<'a>, Vec<usize>)>,
    pub positions: Vec<Position<'a>>,
    by_line: FxHashMap<u32, Vec<usize>>,
}

impl<'a> Layout<'a> {
    /// `step` is the first after the prologue.
    pub fn of(step: &Step<'_, 'a>, record: &mut Record) -> Self {
        let (code, root) = (&step.site.code, step.site.code.function.root());
        let routine = record.routine_number(routine_key(root.routine()));
        record.routines[routine].code_size = code.function.ranges.iter().map(|range| range.size()).sum();
        let (slots, objects, anchors, all_slots, blocks, positions, by_line) = Default::default();
        let mut layout =
            Self { routine, base: Reg::RSP, slots, objects, anchors, all_slots, blocks, positions, by_line };
        let mut seen = rustc_hash::FxHashSet::default();
        for (scope, variable) in root.inwards().flat_map(|scope| scope.variables().iter().map(move |it| (scope, it))) {
            let (owner, is_own) = (routine_key(scope.routine()), scope.routine_scope() == root);
            let (key, number) = (variable_key(owner, variable), record.routine_number(owner));
            let location = variable.location();
            let expression = location.at(code.address, step.frame.view).filter(|_| !location.is_list);
            let place = expression.and_then(|found| Shortcut::of(code, step.frame.view, found, u64::MAX));
            let offset = match place {
                Some(Shortcut::InFrame { base, offset }) if layout.objects.is_empty() || base == layout.base => {
                    layout.base = base;
                    layout.objects.push(FrameObject { offset, size: variable.ty().size.unwrap_or(0), key });
                    Some(offset)
                }
                _ => None,
            };
            // Two variables of one name on one line, as a macro makes them, cannot be told apart in the other build.
            let is_ambiguous = !seen.insert(key) && is_own;
            let is_constant = expression.and_then(register_inputs).is_some_and(|inputs| inputs.is_empty());
            let constant = is_constant.then(|| Object::of_variable(&step.frame, variable, location).ok()).flatten();
            for leaf in Leaf::all_of(variable, key) {
                let number = record.leaf_number(leaf.key, number);
                let known = &mut record.leaves[number];
                known.is_open |= is_ambiguous || offset.is_none();
                let bits =
                    constant.as_ref().map(|object| object.storage.bits(&step.frame, leaf.bit_offset, leaf.width));
                known.held.extend(bits.filter(|bits| bits.failure.is_none()).map(|bits| leaf.fingerprint(bits.value)));
                let Some(start) = offset.map(|offset| offset.wrapping_add((leaf.bit_offset / 8) as i64)) else {
                    continue;
                };
                let size = (leaf.bit_offset % 8 + u64::from(leaf.width)).div_ceil(8).min(16);
                layout.slots.push(Slot {
                    leaf,
                    number,
                    bytes: start..start.wrapping_add(size as i64),
                    variable,
                    is_own,
                });
            }
        }
        layout.slots.sort_by_key(|slot| slot.bytes.start);
        (0..layout.slots.len()).for_each(|slot| layout.all_slots.set(slot, true));
        layout.find_blocks(root);
        layout.find_anchors(record, root);
        layout
    }

    /// In Rust a variable's block starts after it is set.
    fn find_blocks(&mut self, root: Scope<'a>) {
        let mut by_variable: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for (number, slot) in self.slots.iter().enumerate().filter(|(_, slot)| !slot.variable.is_parameter) {
            by_variable.entry(slot.variable.die.id()).or_default().push(number);
        }
        for block in root.inwards().skip(1).filter(|scope| scope.routine().language != Language::Rust) {
            let slots = block.variables().iter().filter_map(|variable| by_variable.remove(&variable.die.id()));
            let slots: Vec<usize> = slots.flatten().collect();
            self.blocks.extend((!slots.is_empty()).then_some((block, slots)));
        }
    }

    fn find_anchors(&mut self, record: &mut Record, root: Scope<'a>) {
        let is_anchor = |slot: &Slot<'a>| {
            slot.is_own && slot.variable.is_parameter && !slot.leaf.is_pointer && slot.leaf.guards.is_empty()
        };
        self.anchors = (0..self.slots.len()).filter(|&slot| is_anchor(&self.slots[slot])).collect();
        self.anchors.sort_by_key(|&slot| self.slots[slot].number);
        self.anchors.truncate(MAX_ANCHORS);
        let anchors: Vec<usize> = self.anchors.iter().map(|&slot| self.slots[slot].number).collect();
        let routine = &mut record.routines[self.routine];
        // Instances of a template can share a key and differ in their parameters.
        if routine.lines.is_empty() {
            routine.anchors = anchors;
        } else if routine.anchors != anchors {
            routine.drop_contexts();
        }
        for inlined in root.inwards().skip(1).filter(|scope| scope.is_routine()) {
            let number = record.routine_number(routine_key(inlined.routine()));
            record.routines[number].drop_contexts();
            record.routines[number].is_inlined = true;
        }
    }

    /// The slots that have some of these bytes.
    #[inline]
    pub fn slots_in(&self, bytes: Range<i64>) -> impl Iterator<Item = usize> {
        let first = self.slots.partition_point(|slot| slot.bytes.start.saturating_add(16) <= bytes.start);
        let near = (first..self.slots.len()).take_while(move |&slot| self.slots[slot].bytes.start < bytes.end);
        near.filter(move |&slot| self.slots[slot].bytes.end > bytes.start)
    }

    /// `None` for code that belongs to no line.
    pub fn position(&mut self, point: Point<'a>, record: &mut Record) -> Option<usize> {
        let line = point.line?.line;
        let known = self.by_line.entry(line).or_default();
        if let Some(&found) = known.iter().find(|&&found| self.positions[found].point.scope == point.scope) {
            return Some(found);
        }
        let mut frames: Vec<(usize, Key, u32)> = Vec::new();
        let mut line_number = 0;
        for frame in point.frames() {
            let (key, line) = (routine_key(frame.scope.routine()), frame.line.map_or(0, |at| at.line));
            let number = record.routine_number(key);
            let lines = &mut record.routines[number].lines;
            let next = lines.len();
            line_number = lines.entry(line).or_insert(LineRecord { number: next, unset: BitSet::default() }).number;
            record.edges.extend(frames.last().map(|&(_, inner, _)| ((key, inner), true)));
            frames.push((number, key, line));
        }
        let is_around = |block: &usize| point.scope.outwards().any(|outer| outer == self.blocks[*block].0);
        let blocks = (0..self.blocks.len()).filter(is_around).collect();
        known.push(self.positions.len());
        self.positions.push(Position { point, frames, line_number, blocks, unset: BitSet::default(), visits: 0 });
        Some(self.positions.len() - 1)
    }

    /// Adds what the positions have gathered to the record.
    pub fn finish(self, record: &mut Record) {
        let mut by_variable: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        (self.slots.iter().enumerate())
            .for_each(|(at, slot)| by_variable.entry(slot.variable.die.id()).or_default().push(at));
        for position in &self.positions {
            for leaf in position.unset.iter().map(|slot| &record.leaves[self.slots[slot].number]) {
                for (routine, _, line) in position.frames.iter().filter(|(routine, ..)| *routine == leaf.routine) {
                    record.routines[*routine].lines.entry(*line).and_modify(|line| line.unset.set(leaf.number, true));
                }
            }
            for (frame, (_, routine, _)) in position.point.frames().zip(&position.frames) {
                for variable in frame.locals().filter(|variable| !variable.is_artificial) {
                    let mut slots = by_variable.get(&variable.die.id()).into_iter().flatten();
                    let declared = variable.declared_at.filter(|at| at.file.is_of_project(variable.die.unit));
                    if let Some(declared) = declared.filter(|_| slots.any(|&slot| !position.unset.contains(slot))) {
                        let place = || Place {
                            // Compilers spell template arguments in their own ways.
                            function: Some(without_arguments(&frame.scope.routine().name)),
                            variable: Some(variable.name.to_string()),
                            file: Some(declared.file.name.clone()),
                            line: Some(declared.line),
                            ..Place::default()
                        };
                        let known = record.variables.entry(variable_key(*routine, variable));
                        known.or_insert_with(|| VariableRecord { place: place(), stops: 0 }).stops += position.visits;
                    }
                }
            }
        }
    }
}
