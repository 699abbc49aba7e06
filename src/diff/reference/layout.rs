//! Where an unoptimized function keeps its variables, and the places in its source that a run goes through.

use std::ops::Range;

use cranelift_entity::PrimaryMap;
use fixedbitset::FixedBitSet;
use iced_x86::{Instruction, Mnemonic, OpKind as OperandKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::diff::history::Time;
use crate::diff::identity::{Key, Leaf, key_of, routine_key, variable_key};
use crate::diff::record::{Caller, Counted, FrameObject, LeafId, LineId, Record, RoutineId};
use crate::eval::frame::Code;
use crate::eval::object::Object;
use crate::eval::shortcut::{Shortcut, register_inputs};
use crate::eval::trial::Trial;
use crate::program::flow::Flow;
use crate::program::function::Scope;
use crate::program::lines::View;
use crate::program::names::without_arguments;
use crate::program::ops::{Op, OpKind};
use crate::program::stops::Point;
use crate::program::types::Type;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::report::Place;
use crate::table::index_type;
use crate::x86::{self, Reg};

/// No more of a new frame is filled with garbage. Compilers put large arrays below the scalars.
const MAX_POISONED: u64 = 4096;

index_type!(pub PositionId);

/// The function's own routine, or one that is inlined into it even without optimization.
pub struct RoutineCopy {
    pub routine: RoutineId,
    pub key: Key,
    /// This is not used for the function's own routine.
    pub caller: Caller,
}

/// A leaf in the frame.
pub struct Slot<'a> {
    pub leaf: Leaf<'a>,
    pub id: LeafId,
    /// The index of its routine among the layout's copies.
    pub copy: usize,
    /// Its bytes and the start of its variable, as offsets from the base.
    pub bytes: Range<i64>,
    pub start: i64,
    pub variable: &'a Variable<'a>,
    /// The bytes of its variable, if that is an enum whose other leaves depend on this one.
    pub enclosing_enum: Option<Range<i64>>,
}

/// A leaf whose value the debug info states.
pub struct Constant {
    pub id: LeafId,
    pub copy: usize,
    pub value: u64,
}

/// One line of one scope.
pub struct Position<'a> {
    /// This is the same for it in every run.
    pub key: Key,
    point: Point<'a>,
    /// For each frame from the innermost on, the index of its copy and its line.
    pub lines: Vec<(usize, LineId)>,
    /// The indexes of the blocks around it.
    pub blocks: Vec<usize>,
    /// These are sets of slots.
    pub unset_on_arrival: FixedBitSet,
    pub unset_on_leaving: FixedBitSet,
    pub visits: u64,
    /// The start of the call that has come here last.
    pub last_call: Time,
    /// Whether the run has come to a stop of it, and not only to the middle of a statement.
    pub has_stopped: bool,
}

/// A scope whose variables have no value each time that it is entered.
pub struct Block<'a> {
    scope: Scope<'a>,
    pub slots: Vec<usize>,
}

pub struct Layout<'a> {
    pub root: Scope<'a>,
    pub flow: Flow,
    /// The function's own routine comes first.
    pub copies: Vec<RoutineCopy>,
    copy_scopes: Vec<Scope<'a>>,
    /// The register that offsets are from, as it is after the prologue.
    pub base: Reg,
    /// These come in order of offset.
    pub slots: Vec<Slot<'a>>,
    pub all_slots: FixedBitSet,
    pub return_type: Option<&'a Type<'a>>,
    /// The position of the function's first instruction, once that has been looked for.
    pub opening: Option<Option<PositionId>>,
    /// The slots that have values when the prologue is over.
    pub set_by_prologue: Vec<usize>,
    pub constants: Vec<Constant>,
    pub objects: Vec<FrameObject>,
    pub blocks: Vec<Block<'a>>,
    pub positions: PrimaryMap<PositionId, Position<'a>>,
    by_line: FxHashMap<u32, Vec<PositionId>>,
    /// How many bytes below the return address to fill with garbage.
    pub poisoned_size: u64,
}

/// The register and the offset of a variable that has one place in the frame.
fn place_in_frame(code: &Code<'_>, variable: &Variable<'_>) -> Option<(Reg, i64)> {
    if variable.location().is_list {
        return None;
    }
    let expression = variable.location().at(code.address, View::LAST)?;
    match (Shortcut::of(code, View::LAST, expression, u64::MAX), &expression.ops[..]) {
        (Some(Shortcut::InFrame { base, offset }), _) => Some((base, offset)),
        (_, [Op { kind: OpKind::RegisterValue { reg: Reg::RBP, offset }, .. }]) => Some((Reg::RBP, *offset)),
        _ => None,
    }
}

fn frame_size(instructions: &[Instruction]) -> u64 {
    let (mut reserved, mut deepest) = (0, 0);
    for instruction in instructions {
        let is_constant = matches!(instruction.op1_kind(), OperandKind::Immediate8to64 | OperandKind::Immediate32to64);
        if instruction.mnemonic() == Mnemonic::Sub && instruction.op0_register() == Register::RSP && is_constant {
            reserved = reserved.max(instruction.immediate(1) as i64);
        }
        // A function that calls nothing uses the room below the stack pointer.
        if matches!(instruction.memory_base(), Register::RBP | Register::RSP) {
            deepest = deepest.max((instruction.memory_displacement64() as i64).saturating_neg());
        }
    }
    let pushed = instructions.iter().take(8).filter(|instruction| x86::pushed_register(instruction).is_some()).count();
    (8 * pushed as u64 + reserved.max(deepest) as u64).min(MAX_POISONED)
}

impl<'a> Layout<'a> {
    pub fn of(code: &Code<'a>, record: &mut Record<'_>) -> Self {
        let function = code.function;
        let body = Code::new(code.module, function, function.prologue_end());
        let instructions = function.instructions();
        let mut layout = Self {
            root: function.root(),
            flow: Flow::of(function),
            copies: Vec::new(),
            copy_scopes: Vec::new(),
            base: Reg::RSP,
            slots: Vec::new(),
            all_slots: FixedBitSet::new(),
            return_type: function.return_type(),
            opening: None,
            set_by_prologue: Vec::new(),
            constants: Vec::new(),
            objects: Vec::new(),
            blocks: Vec::new(),
            positions: PrimaryMap::new(),
            by_line: FxHashMap::default(),
            poisoned_size: frame_size(&instructions),
        };
        let mut keys = FxHashSet::default();
        for scope in function.scopes() {
            if scope.is_routine() {
                layout.add_copy(scope, record);
            }
            let copy = layout.copy_of(scope);
            for variable in scope.variables().iter().filter(|variable| !variable.is_static()) {
                // Two variables of one name on one line, as a macro makes them, cannot be told apart in the other build.
                let is_ambiguous = !keys.insert((copy, variable_key(layout.copies[copy].key, variable)));
                layout.add_variable(&body, variable, copy, is_ambiguous, record);
            }
        }
        layout.slots.sort_by_key(|slot| slot.bytes.start);
        layout.all_slots.grow(layout.slots.len());
        layout.all_slots.insert_range(..);
        layout.read_code(&instructions, record);
        layout.find_blocks();
        for stop in function.stop_addresses().flat_map(|address| function.stops_at(address)) {
            let routine = &mut record.routines[layout.copies[layout.copy_of(stop.scope)].routine];
            // The lines of the prologue and the epilogue run in every call, whichever an optimizer gives them.
            if let Some(at) = stop.line
                && stop.address >= function.prologue_end()
            {
                routine.statement_lines.insert(at.line);
                routine.line_id(at.line);
                if function.line_at(stop.address) != stop.line {
                    routine.lines_without_code.insert(at.line);
                }
            }
        }
        layout
    }

    fn add_copy(&mut self, scope: Scope<'a>, record: &mut Record<'_>) {
        let key = routine_key(scope.routine());
        let line = scope.routine().called_at.map_or(0, |at| at.line);
        let caller =
            scope.parent().map_or(Caller::default(), |outer| Caller { routine: routine_key(outer.routine()), line });
        self.copies.push(RoutineCopy { routine: record.routine_id(key), key, caller });
        self.copy_scopes.push(scope);
    }

    fn copy_of(&self, scope: Scope<'a>) -> usize {
        self.copy_scopes.iter().rposition(|known| *known == scope.routine_scope()).unwrap_or(0)
    }

    fn add_variable(
        &mut self,
        body: &Code<'a>,
        variable: &'a Variable<'a>,
        copy: usize,
        is_ambiguous: bool,
        record: &mut Record<'_>,
    ) {
        let key = variable_key(self.copies[copy].key, variable);
        let routine = &mut record.routines[self.copies[copy].routine];
        let size = variable.ty().size.unwrap_or(0);
        let place = place_in_frame(body, variable).filter(|(base, _)| self.objects.is_empty() || *base == self.base);
        if let Some((base, offset)) = place {
            self.base = base;
            self.objects.push(FrameObject { offset, size, key });
        }
        let trial = Trial::default();
        let frame = trial.frame();
        let stated = variable.location().entries.first().filter(|entry| {
            !variable.location().is_list && register_inputs(&entry.expression).is_some_and(|inputs| inputs.is_empty())
        });
        let constant =
            stated.and_then(|entry| Object::filling(&frame, variable.ty(), frame.locate(&entry.expression).ok()?).ok());
        let leaves = Leaf::all_of(variable, key);
        let is_enum = leaves.iter().any(|leaf| !leaf.guards.is_empty());
        for leaf in leaves {
            let id = routine.leaf_id(leaf.key);
            let bits = constant.as_ref().map(|object| object.storage.bits(&frame, leaf.bit_offset, leaf.width));
            routine.leaves[id].is_unreadable |= is_ambiguous;
            if let Some((_, start)) = place {
                let first = start.wrapping_add((leaf.bit_offset / 8) as i64);
                let length = (leaf.bit_offset % 8 + u64::from(leaf.width)).div_ceil(8).min(16);
                let enclosing_enum = is_enum.then(|| start..start.wrapping_add_unsigned(size));
                self.slots.push(Slot {
                    leaf,
                    id,
                    copy,
                    bytes: first..first.wrapping_add_unsigned(length),
                    start,
                    variable,
                    enclosing_enum,
                });
            } else if let Some(bits) = bits.filter(|bits| bits.failure.is_none() && !leaf.is_pointer) {
                self.constants.push(Constant { id, copy, value: leaf.fingerprint(bits.value) });
            } else {
                routine.leaves[id].is_unreadable = true;
            }
        }
    }

    /// Finds the variables whose addresses are taken, and those that the prologue stores to.
    fn read_code(&mut self, instructions: &[Instruction], record: &mut Record<'_>) {
        let function = self.root.function;
        let is_argument = |slot: &Slot<'a>| slot.variable.is_parameter && slot.copy == 0;
        let mut set: Vec<usize> = (0..self.slots.len()).filter(|&slot| is_argument(&self.slots[slot])).collect();
        for instruction in instructions {
            // `mov rdi, rsp` is how the address of the lowest variable is taken.
            let copies_base = instruction.mnemonic() == Mnemonic::Mov
                && x86::general_register(instruction.op1_register()) == Some(Reg::RSP);
            let offset = match x86::general_register(instruction.memory_base()) {
                Some(base) if base == self.base => instruction.memory_displacement64() as i64,
                _ if copies_base && self.base == Reg::RSP => 0,
                _ => continue,
            };
            if instruction.mnemonic() == Mnemonic::Lea || copies_base {
                let Some(object) = self.object_at(offset) else { continue };
                for slot in
                    &self.slots[self.slots_near(object.offset..object.offset.wrapping_add_unsigned(object.size))]
                {
                    record.routines[self.copies[slot.copy].routine].leaves[slot.id].is_exposed |=
                        slot.start == object.offset;
                }
            } else if instruction.op0_kind() == OperandKind::Memory
                && (function.entry.0..function.prologue_end().0).contains(&instruction.ip())
            {
                set.extend(self.slots_near(offset..offset.wrapping_add(instruction.memory_size().size() as i64)));
            }
        }
        set.sort_unstable();
        set.dedup();
        self.set_by_prologue = set;
    }

    /// In Rust a variable's block starts after it is set.
    fn find_blocks(&mut self) {
        let mut by_variable: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for (index, slot) in self.slots.iter().enumerate().filter(|(_, slot)| !slot.variable.is_parameter) {
            by_variable.entry(slot.variable.die.id()).or_default().push(index);
        }
        for scope in self.root.inwards().skip(1).filter(|scope| scope.routine().language != Language::Rust) {
            let slots: Vec<usize> = scope
                .variables()
                .iter()
                .filter_map(|variable| by_variable.remove(&variable.die.id()))
                .flatten()
                .collect();
            if !slots.is_empty() {
                self.blocks.push(Block { scope, slots });
            }
        }
    }

    pub fn object_at(&self, offset: i64) -> Option<FrameObject> {
        self.objects.iter().copied().find(|object| (offset.wrapping_sub(object.offset) as u64) < object.size)
    }

    /// A run of slots that has all those with some of these bytes. In a union, it can have others too.
    #[inline]
    pub fn slots_near(&self, bytes: Range<i64>) -> Range<usize> {
        let end = self.slots.partition_point(|slot| slot.bytes.start < bytes.end);
        let mut start = self.slots[..end].partition_point(|slot| slot.bytes.start.saturating_add(16) <= bytes.start);
        while start < end && self.slots[start].bytes.end <= bytes.start {
            start += 1;
        }
        start..end
    }

    /// Gives `None` for code that belongs to no line.
    pub fn position(&mut self, point: Point<'a>, record: &mut Record<'_>) -> Option<PositionId> {
        let line = point.line?.line;
        let is_it = |id: &&PositionId| self.positions[**id].point.scope == point.scope;
        if let Some(&known) = self.by_line.get(&line).and_then(|known| known.iter().find(is_it)) {
            return Some(known);
        }
        let mut lines = Vec::new();
        for frame in point.frames() {
            let copy = self.copy_of(frame.scope);
            lines.push((copy, record.routines[self.copies[copy].routine].line_id(frame.line.map_or(0, |at| at.line))));
        }
        let is_around = |block: &usize| point.scope.outwards().any(|outer| outer == self.blocks[*block].scope);
        let blocks = (0..self.blocks.len()).filter(is_around).collect();
        let none = FixedBitSet::with_capacity(self.slots.len());
        let id = self.positions.push(Position {
            point,
            key: key_of((line, self.copies[lines[0].0].key)),
            lines,
            blocks,
            unset_on_arrival: none.clone(),
            unset_on_leaving: none,
            visits: 0,
            last_call: 0,
            has_stopped: false,
        });
        self.by_line.entry(line).or_default().push(id);
        Some(id)
    }

    /// Adds what the positions have gathered to the record.
    pub fn finish(&self, record: &mut Record<'_>) {
        let mut by_variable: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for (index, slot) in self.slots.iter().enumerate() {
            by_variable.entry(slot.variable.die.id()).or_default().push(index);
        }
        for position in self.positions.values().filter(|position| position.visits > 0) {
            for (frame, &(copy, _)) in position.point.frames().zip(&position.lines) {
                let (key, line) = (self.copies[copy].key, frame.line.map_or(0, |at| at.line));
                let unset = record.routines[self.copies[copy].routine].unset.entry(line).or_default();
                let own = |slots: &FixedBitSet| -> Vec<LeafId> {
                    slots
                        .ones()
                        .map(|slot| &self.slots[slot])
                        .filter(|slot| slot.copy == copy)
                        .map(|slot| slot.id)
                        .collect()
                };
                unset.on_arrival.extend(own(&position.unset_on_arrival));
                unset.on_leaving.extend(own(&position.unset_on_leaving));
                for variable in frame.locals() {
                    let routine = &mut record.routines[self.copies[copy].routine];
                    let slots = by_variable.get(&variable.die.id()).map_or(&[][..], Vec::as_slice);
                    routine
                        .visible
                        .entry(line)
                        .or_default()
                        .push((variable_key(key, variable), key_of(&variable.name)));
                    if variable.declared_at.is_none_or(|at| at.line <= line) {
                        for &slot in slots.iter().filter(|slot| position.unset_on_leaving.contains(**slot)) {
                            routine.leaves[self.slots[slot].id].is_ever_left_unset = true;
                        }
                    }
                    if !variable.is_artificial && slots.iter().any(|&slot| !position.unset_on_arrival.contains(slot)) {
                        count_stops(record, frame, variable, variable_key(key, variable), position.visits);
                    }
                }
            }
            self.count_visits(position, record);
        }
    }

    /// Counts the visits to one of the project's own lines, unless it only opens or closes its function.
    fn count_visits(&self, position: &Position<'a>, record: &mut Record<'_>) {
        let (point, function) = (position.point, self.root.function);
        let Some(at) = point.line.filter(|at| at.file.is_of_project(function.unit())) else { return };
        let copy = &self.copies[position.lines[0].0];
        let statements = &record.routines[copy.routine].statement_lines;
        let is_bracket = function.line_at(function.entry) == Some(at)
            || (function.unit().producer.is_gcc() || self.return_type.is_none())
                && statements.iter().max() == Some(&at.line);
        if position.has_stopped && !is_bracket {
            let place = || Place {
                function: Some(without_arguments(&point.scope.routine().name)),
                file: Some(at.file.name.clone()),
                line: Some(at.line),
                ..Place::default()
            };
            let line = Caller { routine: copy.key, line: at.line };
            record.lines.entry(line).or_insert_with(|| Counted { place: place(), stops: 0 }).stops += position.visits;
        }
    }
}

/// Counts the stops at which one of the project's own variables has a value.
fn count_stops<'a>(record: &mut Record<'_>, frame: Point<'a>, variable: &Variable<'a>, key: Key, stops: u64) {
    let Some(declared) = variable.declared_at.filter(|at| at.file.is_of_project(variable.die.unit)) else { return };
    let new = || {
        let place = Place {
            // Compilers spell template arguments in their own ways.
            function: Some(without_arguments(&frame.scope.routine().name)),
            variable: Some(variable.name.to_string()),
            file: Some(declared.file.name.clone()),
            line: Some(declared.line),
            ..Place::default()
        };
        Counted { place, stops: 0 }
    };
    record.variables.entry(key).or_insert_with(new).stops += stops;
}
