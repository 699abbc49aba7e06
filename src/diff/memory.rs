//! What a debugger shows besides locals: globals, statics, and what pointers point to. There is too much of it to read
//! at every stop, so both runs read it at a few moments that they share.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::identity::{Key, Leaf, key_of, routine_key, variable_key};
use super::record::EdgeKey;
use crate::eval::object::Object;
use crate::eval::storage::{Place, Storage};
use crate::program::die::DieId;
use crate::program::stops::Point;
use crate::program::types::Shape;
use crate::program::variable::Variable;
use crate::query::reading::Reading;
use crate::run::Step;

/// Only this many of a program's globals are read.
const MAX_GLOBALS: usize = 1024;
/// Every one of a thread's first effects is a moment, and after those only the powers of two.
const FIRST_EFFECTS: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Moment {
    /// A thread, which has had this many effects, is about to have another.
    Effect { thread: u32, count: u32 },
    /// The first call on an edge has begun.
    Entry(EdgeKey),
    /// The outermost call is about to return.
    End,
}

/// One leaf as the reference had it at a moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kept {
    pub value: u64,
    pub stable: u64,
    pub bit_offset: u64,
    pub width: u32,
}

pub type Snapshot = FxHashMap<Key, Kept>;

/// One leaf as the debug info shows it now.
pub struct Shown<'s, 'a> {
    /// The global, or the pointer that leads to the leaf.
    pub variable: &'a Variable<'a>,
    pub is_pointee: bool,
    pub point: Point<'a>,
    pub leaf: &'s Leaf<'a>,
    pub storage: &'s Storage<'a>,
    pub bits: u128,
}

#[derive(Default)]
pub struct MemoryReader<'a> {
    leaves: FxHashMap<DieId, Rc<[Leaf<'a>]>>,
}

impl Moment {
    pub fn of_effect(thread: u32, count: u32) -> Option<Self> {
        (count < FIRST_EFFECTS || count.is_power_of_two()).then_some(Self::Effect { thread, count })
    }
}

impl<'a> MemoryReader<'a> {
    pub fn read(&mut self, step: &Step<'_, 'a>, moment: Moment, mut visit: impl FnMut(Shown<'_, 'a>)) {
        let here = step.site.point;
        // At an entry, only the function's own frame is sure to be in both builds.
        let frames: Vec<Point<'a>> = match moment {
            Moment::Entry(_) => vec![Point { scope: here.function().root(), ..here.outermost() }],
            _ => vec![here],
        };
        for point in frames {
            let routine = routine_key(point.scope.routine());
            for variable in point.locals() {
                let is_placed = variable.location().is_list || !step.site.is_in_prologue;
                if variable.is_static() {
                    self.read_variable(step, point, variable, variable_key(routine, variable), &mut visit);
                } else if is_placed
                    && moment != Moment::End
                    && (variable.is_parameter || !matches!(moment, Moment::Entry(_)))
                {
                    self.read_pointee(step, point, variable, variable_key(routine, variable), &mut visit);
                }
            }
        }
        if matches!(moment, Moment::Entry(_)) {
            return;
        }
        let units =
            step.frame.modules.programs().filter(|program| here.is_in(program)).flat_map(|program| program.units());
        for variable in
            units.flat_map(|unit| unit.globals()).filter(|variable| variable.has_storage()).take(MAX_GLOBALS)
        {
            if let Some(at) = variable.declared_at
                && !variable.name.is_empty()
            {
                // Each unit has its own copy of a header's static, and each instance of a template its own members.
                let unit =
                    if variable.is_external { String::new() } else { variable.die.unit.short_name().to_string() };
                let key = key_of((variable.qualified_name(), unit, at.file.path.file_name(), at.line));
                self.read_variable(step, here, variable, key, &mut visit);
            }
        }
    }

    fn read_variable(
        &mut self,
        step: &Step<'_, 'a>,
        point: Point<'a>,
        variable: &'a Variable<'a>,
        key: Key,
        visit: &mut impl FnMut(Shown<'_, 'a>),
    ) {
        let frame = &step.frame;
        let Some(object) = Reading::of(frame, || Object::of_variable(frame, variable, variable.location())).value()
        else {
            return;
        };
        let leaves = self
            .leaves
            .entry(variable.die.id())
            .or_insert_with(|| Leaf::first_of(variable.ty(), variable.name.to_string(), key).into());
        show(step, leaves, &object.storage, |leaf, storage, bits| {
            visit(Shown { variable, is_pointee: false, point, leaf, storage, bits })
        });
    }

    fn read_pointee(
        &mut self,
        step: &Step<'_, 'a>,
        point: Point<'a>,
        variable: &'a Variable<'a>,
        key: Key,
        visit: &mut impl FnMut(Shown<'_, 'a>),
    ) {
        let (Shape::Pointer { target, .. }, frame) = (variable.ty().shape(), &step.frame) else { return };
        let pointer = Reading::of(frame, || Object::of_variable(frame, variable, variable.location())?.number(frame));
        let Some(address) = pointer.without_recovered().value() else { return };
        let leaves = self.leaves.entry(variable.die.id()).or_insert_with(|| {
            let mut leaves = Leaf::first_of(target.get(), String::new(), key_of((key, "pointee")));
            for leaf in &mut leaves {
                leaf.path = match leaf.path.strip_prefix('.') {
                    Some(member) => format!("{}->{member}", variable.name),
                    None if leaf.path.is_empty() => format!("*{}", variable.name),
                    None => format!("{}[0]{}", variable.name, leaf.path),
                };
            }
            leaves.into()
        });
        let storage = Storage::Whole(Place::Memory(address.bits() as u64));
        show(step, leaves, &storage, |leaf, storage, bits| {
            visit(Shown { variable, is_pointee: true, point, leaf, storage, bits })
        });
    }
}

/// Which member of a union was last stored is not known here, so unions are left out.
fn show<'a>(
    step: &Step<'_, 'a>,
    leaves: &[Leaf<'a>],
    storage: &Storage<'a>,
    mut visit: impl FnMut(&Leaf<'a>, &Storage<'a>, u128),
) {
    for leaf in leaves.iter().filter(|leaf| !leaf.is_in_union) {
        if let Some(bits) = leaf.read(&step.frame, storage) {
            visit(leaf, storage, bits);
        }
    }
}
