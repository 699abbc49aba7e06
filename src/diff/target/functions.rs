//! What is worked out once for each function of the target: its real arguments and result, and its frame.

use std::cell::RefCell;

use rustc_hash::FxHashSet;

use super::plan::{CopyId, Planner};
use crate::diff::identity::{Key, Leaf, is_pointer, routine_key, variable_key};
use crate::diff::record::{FrameObject, LeafId, Record};
use crate::eval::frame::Code;
use crate::eval::shortcut::Shortcut;
use crate::program::arguments::register_arguments;
use crate::program::cfi::CfaRule;
use crate::program::lines::View;
use crate::program::types::Type;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::x86::Reg;

/// The frame is taken to have been made by one of a function's first statements.
const MAX_TRIED: usize = 32;

/// An integer or a pointer that the machine really passes or returns in a register.
#[derive(Clone, Copy)]
pub struct Passed {
    pub reg: Reg,
    pub width: u32,
    pub is_pointer: bool,
}

pub struct Argument {
    pub name: String,
    pub passed: Passed,
    pub leaf: LeafId,
}

pub struct FunctionPlan {
    pub name: String,
    pub copy: CopyId,
    pub language: Language,
    pub keeps_its_signature: bool,
    pub is_external: bool,
    pub is_marked_uncallable: bool,
    /// Those whose registers the calling convention and the debug info agree on.
    pub arguments: Vec<Argument>,
    pub result: Option<Passed>,
    /// The variables in its frame, by their offsets from the frame address.
    pub objects: RefCell<Vec<FrameObject>>,
    /// The variables that it has more than one copy of.
    pub repeated: FxHashSet<Key>,
    /// The variables of which some copy has no known place in the frame.
    unplaced: FxHashSet<Key>,
}

impl Passed {
    fn of(ty: &Type<'_>, reg: Reg) -> Option<Self> {
        let kind = ty.scalar.filter(|kind| !kind.is_float() && kind.bits() <= 64)?;
        Some(Self { reg, width: kind.bits(), is_pointer: is_pointer(ty) })
    }
}

/// The places that a variable has in the frame, as offsets from the frame address.
fn offsets_in_frame<'a>(code: &Code<'a>, variable: &'a Variable<'a>) -> impl Iterator<Item = i64> {
    variable.location().entries.iter().filter_map(|entry| {
        let offset_at = |address| {
            let there = Code::new(code.module, code.function, address);
            match (Shortcut::of(&there, View::LAST, &entry.expression, u64::MAX)?, &there.unwind?.cfa) {
                (Shortcut::InFrame { base, offset }, &CfaRule::Register { reg, offset: size }) if base == reg => {
                    Some(offset - size)
                }
                _ => None,
            }
        };
        if variable.location().is_list {
            return offset_at(entry.range.start);
        }
        // A frame base that is the stack pointer is right only once the function has made its frame.
        code.function.stop_addresses().take(MAX_TRIED).filter_map(offset_at).min()
    })
}

impl FunctionPlan {
    pub fn of<'a>(code: &Code<'a>, planner: &mut Planner<'_, 'a>, record: &Record<'_>) -> Self {
        let (function, root) = (code.function, code.function.root());
        let mut plan = Self {
            name: function.name().into(),
            copy: planner.copy_of(root),
            language: root.routine().language,
            keeps_its_signature: function.keeps_its_signature(),
            is_external: function.is_external(),
            is_marked_uncallable: function.is_marked_uncallable(),
            arguments: Vec::new(),
            result: function.return_type().and_then(|ty| Passed::of(ty, Reg::RAX)),
            objects: RefCell::default(),
            repeated: FxHashSet::default(),
            unplaced: FxHashSet::default(),
        };
        plan.find_arguments(code, record);
        let (objects, mut seen) = (plan.objects.get_mut(), FxHashSet::default());
        for scope in function.scopes() {
            let routine = routine_key(scope.routine());
            for variable in scope.variables().iter().filter(|variable| !variable.is_static()) {
                let (key, size) = (variable_key(routine, variable), variable.ty().size.unwrap_or(0));
                if !seen.insert(key) {
                    plan.repeated.insert(key);
                }
                let first = objects.len();
                for object in offsets_in_frame(code, variable).map(|offset| FrameObject { offset, size, key }) {
                    if !objects[first..].contains(&object) {
                        objects.push(object);
                    }
                }
                if objects.len() == first {
                    plan.unplaced.insert(key);
                }
            }
        }
        plan
    }

    fn find_arguments(&mut self, code: &Code<'_>, record: &Record<'_>) {
        let (function, key) = (code.function, routine_key(code.function.root().routine()));
        let Some(routine) = record.routine_ids.get(&key).map(|&id| &record.routines[id]) else { return };
        for (variable, reg) in register_arguments(function) {
            let leaf = Leaf::all_of(variable, variable_key(key, variable)).pop();
            let leaf = leaf.and_then(|leaf| routine.leaf_ids.get(&leaf.key).copied());
            if let Some((leaf, passed)) = leaf.zip(Passed::of(variable.ty(), reg))
                && !routine.leaves[leaf].is_unreadable
            {
                self.arguments.push(Argument { name: variable.name.to_string(), passed, leaf });
            }
        }
    }

    /// Whether it is known where every copy of a variable is in the frame.
    pub fn places(&self, key: Key) -> bool {
        self.objects.borrow().iter().any(|object| object.key == key) && !self.unplaced.contains(&key)
    }
}
