//! What is to be read at one instruction of the target, and what in the reference it stands for.

use std::cell::Cell;
use std::rc::Rc;

use cranelift_entity::PrimaryMap;
use iced_x86::InstructionInfoFactory;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::readings::{Memo, MemoId, Read, Way};
use super::tally::Tally;
use super::tracks::{Track, TrackId};
use crate::addr::FileAddr;
use crate::diff::callees::{Callee, live_instruction};
use crate::diff::identity::{Key, Leaf, routine_key, variable_key};
use crate::diff::record::{Caller, LeafId, LineId, Record, RoutineId};
use crate::engine::effects::Address;
use crate::eval::memo::Inputs;
use crate::eval::shortcut::{Shortcut, register_inputs};
use crate::number::low_bits;
use crate::program::die::DieId;
use crate::program::function::Scope;
use crate::program::lines::View;
use crate::program::ops::{Expression, Op, OpKind};
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::query::Region;
use crate::report::Unchecked;
use crate::run::Site;
use crate::table::index_type;
use crate::x86::{self, Reg};

/// A variable at its home in memory is looked at only if it has no more leaves than this.
const MAX_LEAVES_AT_HOME: usize = 8;

index_type!(pub CopyId);
index_type!(pub LocalId);

/// A routine as one function of the target has it: the function's own, or an inlined copy.
pub struct RoutineCopy {
    pub key: Key,
    /// This is `None` if the reference never ran it.
    pub routine: Option<RoutineId>,
    /// For an inlined copy, the copy that it is in and the line that calls it.
    pub inlined_at: Option<(CopyId, Caller)>,
}

/// A local variable of one copy.
pub struct Local<'a> {
    pub variable: &'a Variable<'a>,
    pub scope: Scope<'a>,
    pub key: Key,
    leaves: Vec<(Leaf<'a>, Option<LeafId>)>,
    /// The tracks of its leaves in registers and spill slots, and at its home in memory.
    tracks: [Vec<Option<TrackId>>; 2],
    /// This counts the readings that have no track.
    pub tally: Tally,
    /// The readings that were not there, and those of the checked ones that were wrong.
    pub missing: u64,
    pub wrong: u64,
}

/// One variable that has a location at one stop.
pub struct Probe<'a> {
    pub point: Point<'a>,
    pub variable: &'a Variable<'a>,
    pub expression: &'a Expression<'a>,
    shortcut: Option<Shortcut>,
    /// The registers that it is computed from, if it depends on nothing else.
    registers: Option<Vec<Reg>>,
    pub is_constant: bool,
    pub tracks: SmallVec<TrackId, 1>,
    pub line: Option<LineId>,
    /// For a salvaged expression, the tracks of the variables that are in its registers.
    pub operands: SmallVec<TrackId, 2>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Nothing,
    Call { callee: Callee, caller: Caller, copy: CopyId },
    Return,
    Store(Address),
}

/// The readings at a site that can never be checked. They are counted from its hits at the end.
#[derive(Default)]
pub struct Skipped {
    pub hits: Cell<u64>,
    readings: Vec<(LocalId, Unchecked)>,
    /// There is one entry for each leaf that the reference has a value for, and the target no location.
    missing: Vec<LocalId>,
}

impl Skipped {
    pub fn is_empty(&self) -> bool {
        self.readings.is_empty() && self.missing.is_empty()
    }
}

pub struct SitePlan<'a> {
    /// Salvaged expressions come after their operands.
    pub probes: Vec<Probe<'a>>,
    pub reads: Vec<Read>,
    pub skipped: Rc<Skipped>,
    pub action: Action,
    /// Whether its frames are those of a caller while the instruction runs.
    pub is_call: bool,
}

pub struct Planner<'r, 'a> {
    record: &'r Record<'r>,
    counts_missing: bool,
    pub copies: PrimaryMap<CopyId, RoutineCopy>,
    copy_ids: FxHashMap<(DieId, usize), CopyId>,
    pub locals: PrimaryMap<LocalId, Local<'a>>,
    local_ids: FxHashMap<DieId, LocalId>,
    pub tracks: PrimaryMap<TrackId, Track<'r, 'a>>,
    pub skipped: Vec<Rc<Skipped>>,
    pub memos: PrimaryMap<MemoId, Memo>,
    /// By the expression's text, what it reads, and the tracks of its variable and its operands.
    memo_ids: FxHashMap<(String, Inputs, Vec<TrackId>), MemoId>,
}

/// The operations that give a leaf's first bit. There are none if the location leaves it out.
fn part_for<'e, 'a>(expression: &'e Expression<'a>, bit_offset: u64) -> &'e [Op<'a>] {
    let mut end = 0;
    for part in expression.ops.split_inclusive(|op| matches!(op.kind, OpKind::Piece { .. })) {
        let [ops @ .., Op { kind: OpKind::Piece { bits, .. }, .. }] = part else { return part };
        end += bits;
        if bit_offset < end {
            return ops;
        }
    }
    &[]
}

fn is_memory(part: &[Op<'_>]) -> bool {
    part.last().is_some_and(|last| !last.kind.gives_value() && !matches!(last.kind, OpKind::Register(_)))
}

/// Whether a location needs a register that a callee need not keep, so that no debugger can show it in a caller.
fn names_scratch_register(expression: &Expression<'_>) -> bool {
    expression.ops.iter().any(|op| match op.kind {
        OpKind::Register(reg) | OpKind::RegisterValue { reg, .. } | OpKind::TypedRegister(reg, _) => {
            !reg.is_callee_saved()
        }
        _ => false,
    })
}

impl<'r, 'a> Planner<'r, 'a> {
    pub fn new(record: &'r Record<'r>, counts_missing: bool) -> Self {
        Self {
            record,
            counts_missing,
            copies: PrimaryMap::new(),
            copy_ids: FxHashMap::default(),
            locals: PrimaryMap::new(),
            local_ids: FxHashMap::default(),
            tracks: PrimaryMap::new(),
            skipped: Vec::new(),
            memos: PrimaryMap::new(),
            memo_ids: FxHashMap::default(),
        }
    }

    pub fn plan(&mut self, site: &Site<'a>, region: &Region, has_volatiles: bool) -> SitePlan<'a> {
        let (mut probes, mut skipped) = (Vec::new(), Skipped::default());
        // Statements that left no code mostly share all their locations, and always those of outer frames.
        let mut seen: FxHashSet<(DieId, Option<*const Expression<'a>>, Option<u32>)> = FxHashSet::default();
        let instruction = site.code.module.program.instruction_at(site.code.address);
        let is_call = x86::is_call(&instruction);
        let mut frames: Vec<Point<'a>> = site.stops.iter().flat_map(|&stop| region.frames_at(stop)).collect();
        if is_call {
            // A debugger looks a caller's variables up at the last byte of its call.
            frames.extend(region.frames_at(Point { address: FileAddr(instruction.next_ip() - 1), ..site.point }));
        }
        for frame in frames {
            let first = probes.len();
            for variable in frame.locals().filter(|variable| !variable.is_static()) {
                let is_lost_in_call =
                    |expression| frame.address != site.code.address && names_scratch_register(expression);
                let expression = variable.location().at(frame.address, frame.view);
                let expression = expression.filter(|found| !found.ops.is_empty() && !is_lost_in_call(found));
                // Until the prologue ends, only a list says where things are.
                let is_placed = variable.location().is_list || !site.is_in_prologue;
                let identity = (variable.die.id(), expression.map(std::ptr::from_ref), frame.line.map(|at| at.line));
                if !is_placed || !(expression.is_some() || self.counts_missing) || !seen.insert(identity) {
                    continue;
                }
                if self.counts_missing {
                    self.note_missing(frame, variable, expression, &mut skipped);
                }
                if let Some(expression) = expression {
                    probes.extend(self.probe(site, frame, variable, expression, &mut skipped));
                }
            }
            self.link_operands(&mut probes[first..]);
        }
        // The plan that was made last may have been dropped after its one hit.
        if let Some(last) = self.skipped.pop_if(|last| Rc::strong_count(last) == 1) {
            self.count_skipped(&last);
        }
        let skipped = Rc::new(skipped);
        if !skipped.is_empty() {
            self.skipped.push(skipped.clone());
        }
        let mut reads = Vec::new();
        for (index, probe) in probes.iter().enumerate() {
            let at_last_view = probe.variable.location().at(probe.point.address, View::LAST);
            let is_before_last_view = at_last_view.is_none_or(|last| !std::ptr::eq(last, probe.expression));
            let ways = self.direct_ways(probe).unwrap_or_else(|| vec![self.evaluated_way(site, probe)]);
            reads.extend(ways.into_iter().map(|way| Read { probe: index as u32, is_before_last_view, way }));
        }
        SitePlan { probes, reads, skipped, is_call, action: self.action(site, has_volatiles) }
    }

    pub fn count_skipped(&mut self, skipped: &Skipped) {
        for &(local, reason) in &skipped.readings {
            self.locals[local].tally.add(Err(reason), skipped.hits.get());
        }
        for &local in &skipped.missing {
            self.locals[local].missing += skipped.hits.get();
        }
    }

    /// Notes the leaves that have no location at a stop, although they always have a value on its line.
    fn note_missing(
        &mut self,
        point: Point<'a>,
        variable: &'a Variable<'a>,
        expression: Option<&Expression<'a>>,
        skipped: &mut Skipped,
    ) {
        let copy = self.copy_of(point.scope);
        let routine = self.copies[copy].routine.map(|routine| &self.record.routines[routine]);
        let Some(unset) = routine.zip(point.line).and_then(|(routine, at)| routine.unset.get(&at.line)) else { return };
        let local = self.local(variable, point.scope, copy);
        // Which fields of an enum should be there depends on its tag.
        for (leaf, id) in self.locals[local].leaves.iter().filter(|(leaf, _)| leaf.guards.is_empty()) {
            let is_absent = expression.is_none_or(|expression| part_for(expression, leaf.bit_offset).is_empty());
            if is_absent && id.is_some_and(|id| !unset.on_arrival.contains(id)) {
                skipped.missing.push(local);
            }
        }
    }

    /// The ways to all of a probe's leaves, if none needs the interpreter.
    fn direct_ways(&self, probe: &Probe<'a>) -> Option<Vec<Way>> {
        let way = |&track: &TrackId| {
            let Leaf { bit_offset, width, ref guards, .. } = self.tracks[track].leaf;
            Some(match probe.shortcut? {
                _ if !guards.is_empty() || bit_offset % 8 != 0 => return None,
                Shortcut::Register(_) if bit_offset != 0 => return None,
                Shortcut::Register(reg) if reg.is_general() => {
                    Way::General { track, reg, mask: low_bits(width) as u64 }
                }
                shortcut @ Shortcut::Register(_) => Way::Direct { track, shortcut, width },
                Shortcut::InFrame { base, offset } => {
                    let shortcut = Shortcut::InFrame { base, offset: offset.wrapping_add_unsigned(bit_offset / 8) };
                    Way::Direct { track, shortcut, width }
                }
            })
        };
        probe.tracks.iter().map(way).collect()
    }

    fn evaluated_way(&mut self, site: &Site<'a>, probe: &Probe<'a>) -> Way {
        let Some(inputs) = Inputs::of(&site.code, probe.point.view, probe.expression) else { return Way::Evaluated };
        let key = (probe.expression.to_string(), inputs.clone(), [&probe.tracks[..], &probe.operands].concat());
        Way::Remembered(*self.memo_ids.entry(key).or_insert_with(|| self.memos.push(Memo::new(inputs))))
    }

    fn action(&mut self, site: &Site<'a>, has_volatiles: bool) -> Action {
        let instruction = live_instruction(&site.code);
        if let Some(callee) = Callee::of(&site.code) {
            let copy = self.copy_of(site.point.scope);
            let caller = Caller { routine: self.copies[copy].key, line: site.point.line.map_or(0, |at| at.line) };
            return Action::Call { callee, caller, copy };
        }
        let stores = || {
            InstructionInfoFactory::new().info(&instruction).used_memory().iter().any(|used| x86::writes(used.access()))
        };
        if x86::is_return(&instruction) {
            Action::Return
        } else if has_volatiles
            && stores()
            && !instruction.is_stack_instruction()
            && !instruction.is_string_instruction()
        {
            Address::of(&instruction).map_or(Action::Nothing, Action::Store)
        } else {
            Action::Nothing
        }
    }

    pub fn copy_of(&mut self, scope: Scope<'a>) -> CopyId {
        let scope = scope.routine_scope();
        if let Some(&known) = self.copy_ids.get(&scope.id()) {
            return known;
        }
        let key = routine_key(scope.routine());
        let inlined_at = scope.parent().map(|outer| {
            let (outer, line) = (self.copy_of(outer), scope.routine().called_at.map_or(0, |at| at.line));
            (outer, Caller { routine: self.copies[outer].key, line })
        });
        let id = self.copies.push(RoutineCopy { key, routine: self.record.routine_ids.get(&key).copied(), inlined_at });
        self.copy_ids.insert(scope.id(), id);
        id
    }

    fn local(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>, copy: CopyId) -> LocalId {
        *self.local_ids.entry(variable.die.id()).or_insert_with(|| {
            let key = variable_key(self.copies[copy].key, variable);
            let routine = self.copies[copy].routine.map(|routine| &self.record.routines[routine]);
            let id_of = |leaf: &Leaf<'a>| {
                routine?
                    .leaf_ids
                    .get(&leaf.key)
                    .copied()
                    .filter(|id| routine.is_some_and(|it| !it.leaves[*id].is_unreadable))
            };
            let leaves: Vec<_> =
                Leaf::all_of(variable, key).into_iter().map(|leaf| (leaf.clone(), id_of(&leaf))).collect();
            let tracks = [vec![None; leaves.len()], vec![None; leaves.len()]];
            self.locals.push(Local {
                variable,
                scope,
                key,
                leaves,
                tracks,
                tally: Tally::default(),
                missing: 0,
                wrong: 0,
            })
        })
    }

    fn probe(
        &mut self,
        site: &Site<'a>,
        point: Point<'a>,
        variable: &'a Variable<'a>,
        expression: &'a Expression<'a>,
        skipped: &mut Skipped,
    ) -> Option<Probe<'a>> {
        let copy = self.copy_of(point.scope);
        let id = self.local(variable, point.scope, copy);
        let mut skip = |reason| skipped.readings.push((id, reason));
        let Some(routine) = self.copies[copy].routine.map(|routine| &self.record.routines[routine]) else {
            skip(Unchecked::NoSuchCall);
            return None;
        };
        let local = &mut self.locals[id];
        let (is_list, is_scalar) = (variable.location().is_list, variable.ty().scalar.is_some());
        let is_exposed = local.leaves.iter().filter_map(|(_, id)| *id).any(|id| routine.leaves[id].is_exposed);
        let is_whole = !expression.ops.iter().any(|op| matches!(op.kind, OpKind::Piece { .. }));
        // In unoptimized code no store is late or left out, but a library's may be unknown to the reference.
        let may_lag = site.code.function.is_optimized() && (!is_list || (!is_scalar && is_whole));
        if local.leaves.is_empty()
            || (is_whole && is_memory(&expression.ops) && local.leaves.len() > MAX_LEAVES_AT_HOME)
        {
            if variable.ty().size != Some(0) {
                skip(if is_memory(&expression.ops) { Unchecked::InMemory } else { Unchecked::NotInReference });
            }
            return None;
        }
        let number = point.line.map_or(0, |at| at.line);
        let line = routine.line_ids.get(&number).copied();
        let is_opening = variable.is_parameter && !site.code.function.is_optimized() && point.is_on_opening_line();
        // On a line that has not run, which may be the wrong one, only what always has a value can be judged.
        let may_be_unset = |leaf: LeafId| match routine.unset.get(&number) {
            _ if !is_list && (point.is_before_declaration(variable) || is_opening) => true,
            // A list gives a variable a place only once it has a value, so the statement that sets it does not count.
            Some(unset) if is_list && !(is_exposed && is_memory(&expression.ops)) => unset.on_leaving.contains(leaf),
            Some(unset) => unset.on_arrival.contains(leaf),
            None => routine.leaves[leaf].is_ever_left_unset || !(is_list || variable.is_parameter),
        };
        let mut tracks = SmallVec::new();
        for (index, (leaf, leaf_id)) in local.leaves.iter().enumerate() {
            let part = part_for(expression, leaf.bit_offset);
            let is_at_home = is_memory(part) && (is_exposed || may_lag);
            match *leaf_id {
                _ if part.is_empty() => {}
                None => skip(Unchecked::NotInReference),
                Some(leaf_id) if may_be_unset(leaf_id) => skip(Unchecked::Unset),
                Some(_) if is_at_home && local.leaves.len() > MAX_LEAVES_AT_HOME => skip(Unchecked::InMemory),
                Some(leaf_id) => {
                    let new = || self.tracks.push(Track::new(id, copy, leaf.clone(), leaf_id, is_at_home));
                    tracks.push(*local.tracks[usize::from(is_at_home)][index].get_or_insert_with(new));
                }
            }
        }
        let shortcut = Shortcut::of(&site.code, point.view, expression, variable.ty().size.unwrap_or(u64::MAX));
        if tracks.is_empty() {
            return None;
        }
        let registers = register_inputs(expression);
        Some(Probe {
            point,
            variable,
            expression,
            shortcut,
            is_constant: registers.as_ref().is_some_and(Vec::is_empty),
            registers,
            tracks,
            line,
            operands: SmallVec::new(),
        })
    }

    /// Tells each salvaged expression of one frame which of the frame's other variables it is computed from.
    fn link_operands(&self, probes: &mut [Probe<'a>]) {
        let is_direct = |probe: &Probe<'a>| probe.shortcut.is_some() && probe.variable.ty().scalar.is_some();
        probes.sort_by_key(|probe| !is_direct(probe));
        let (direct, others) = probes.split_at_mut(probes.partition_point(is_direct));
        for probe in others.iter_mut().filter(|probe| probe.variable.ty().scalar.is_some()) {
            for input in probe.registers.iter().flatten() {
                let holder = direct.iter().find(|other| other.shortcut == Some(Shortcut::Register(*input)));
                probe.operands.extend(holder.map(|holder| holder.tracks[0]));
            }
        }
    }
}
