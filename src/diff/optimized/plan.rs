//! What is to be read and compared at one instruction of the optimized build, worked out once.

use std::rc::Rc;

use iced_x86::FlowControl;
use rustc_hash::FxHashMap;

use crate::diff::effects::{MAX_FRAMES, callee_symbol, live_instruction, output_effect};
use crate::diff::identity::{Key, Leaf, routine_key, variable_key};
use crate::diff::record::Record;
use crate::engine::effects::Address;
use crate::eval::shortcut::{Shortcut, register_inputs};
use crate::program::die::DieId;
use crate::program::ops::{Expression, OpKind};
use crate::program::stops::Point;
use crate::program::variable::Variable;
use crate::query::Region;
use crate::run::Site;
use crate::x86::Reg;
use crate::x86::branch_target;
use crate::x86::writes;

/// A variable of one copy of a routine, with its counterpart in the reference.
pub struct Matched<'a> {
    pub variable: &'a Variable<'a>,
    pub key: Key,
    /// Numbers the matched variables.
    pub id: usize,
    /// Each with its number in the record.
    pub leaves: Vec<(Leaf<'a>, usize)>,
}

/// A variable that has a location here.
#[derive(Clone)]
pub struct Shown<'a> {
    pub matched: Rc<Matched<'a>>,
    pub expression: &'a Expression<'a>,
    pub shortcut: Option<Shortcut>,
    /// The registers that it reads, if it reads nothing else.
    pub inputs: Option<Vec<Reg>>,
}

impl Shown<'_> {
    /// Whether it is a salvaged expression over registers.
    pub fn is_computed(&self) -> bool {
        matches!(self.expression.ops.last().map(|op| &op.kind), Some(OpKind::StackValue))
            && self.inputs.as_ref().is_some_and(|inputs| !inputs.is_empty())
    }
}

pub struct FramePlan<'a> {
    pub point: Point<'a>,
    pub key: Key,
    /// In the record.
    pub routine: Option<usize>,
    pub line: u32,
    /// Empty outside the region, and where the frame before has the same ones.
    pub shown: Vec<Shown<'a>>,
    /// Whether `shown` is to be judged, and not only to tell which call this is.
    pub is_judged: bool,
}

/// The frames at one stop or effect, innermost first.
pub struct Frames<'a> {
    pub all: Vec<FramePlan<'a>>,
    /// Whether the reference made each of these calls too.
    pub is_known: bool,
    /// Whether one call of the physical function can run the innermost frame's more than once, by frame.
    pub repeats: Vec<bool>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Nothing,
    /// A call, or a jump that may be one: with its key if it writes output, and the routine if it names one.
    Calls(Option<Key>, Option<Key>),
    Stores(Address),
}

pub struct SitePlan<'a> {
    pub stops: Vec<Frames<'a>>,
    pub action: Action,
    /// The frames at the action, and whether its statement starts here.
    pub at_action: std::cell::OnceCell<(Rc<Frames<'a>>, bool)>,
    pub routine: Key,
}

pub fn action_of(site: &Site<'_>) -> Action {
    let instruction = live_instruction(&site.code);
    let mut factory = iced_x86::InstructionInfoFactory::new();
    let stores = factory.info(&instruction).used_memory().iter().any(|used| writes(used.access()));
    let (program, symbol) = (site.code.module.program, callee_symbol(&site.code));
    let callee =
        branch_target(&instruction).and_then(|target| program.function_at(target).filter(|it| it.entry == target));
    let named =
        Action::Calls(symbol.and_then(output_effect), callee.map(|callee| routine_key(callee.root().routine())));
    match instruction.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch => named,
        FlowControl::UnconditionalBranch if symbol.is_some() => named,
        FlowControl::ConditionalBranch if symbol.is_some() => Action::Calls(None, None),
        _ if stores && !instruction.is_stack_instruction() && !instruction.is_string_instruction() => {
            Address::of(&instruction).map_or(Action::Nothing, Action::Stores)
        }
        _ => Action::Nothing,
    }
}

#[derive(Default)]
pub struct Planner<'a> {
    matched: FxHashMap<DieId, Rc<Matched<'a>>>,
}

impl<'a> Planner<'a> {
    pub fn matched(&self) -> impl Iterator<Item = &Matched<'a>> {
        self.matched.values().map(|matched| &**matched)
    }

    pub fn stops(&mut self, site: &Site<'a>, record: &Record, region: &Region) -> Vec<Frames<'a>> {
        let mut stops: Vec<Frames<'a>> = Vec::new();
        for &stop in &site.stops {
            let mut frames = self.frames(site, stop, record, region);
            // Statements that left no code mostly share all their locations, and always those of outer frames.
            for frame in &mut frames.all {
                let is_same = |other: &FramePlan<'a>| {
                    (other.point.scope, other.line, other.shown.len())
                        == (frame.point.scope, frame.line, frame.shown.len())
                        && other
                            .shown
                            .iter()
                            .zip(&frame.shown)
                            .all(|(it, own)| std::ptr::eq(it.expression, own.expression))
                };
                frame.is_judged &= !stops.iter().flat_map(|earlier| &earlier.all).any(is_same);
            }
            stops.push(frames);
        }
        stops
    }

    /// An effect is seen from its own statement's view, if that starts here.
    pub fn at_action(&mut self, site: &Site<'a>, record: &Record, region: &Region) -> (Rc<Frames<'a>>, bool) {
        let is_own = |stop: &&Point<'a>| stop.line == site.point.line && stop.scope == site.point.scope;
        let stop = site.stops.iter().rfind(is_own);
        let mut frames = self.frames(site, stop.copied().unwrap_or(site.point), record, region);
        frames.all.iter_mut().skip(MAX_FRAMES).for_each(|frame| frame.is_judged = false);
        (Rc::new(frames), stop.is_some())
    }

    fn frames(&mut self, site: &Site<'a>, point: Point<'a>, record: &Record, region: &Region) -> Frames<'a> {
        let plan = |frame: Point<'a>| {
            let key = routine_key(frame.scope.routine());
            // Until the prologue ends, only a list says where things are.
            let is_placed =
                |local: &&Variable<'a>| !local.is_static() && (local.location().is_list || !site.is_in_prologue);
            FramePlan {
                point: frame,
                key,
                routine: record.routine_numbers.get(&key).copied(),
                line: frame.line.map_or(0, |at| at.line),
                shown: frame
                    .locals()
                    .filter(is_placed)
                    .filter_map(|local| self.shown(site, frame, key, local, record))
                    .collect(),
                is_judged: region.frames_at(point).any(|inside| inside.scope == frame.scope),
            }
        };
        let all: Vec<FramePlan<'a>> = point.frames().map(plan).collect();
        let edges: Vec<Option<bool>> =
            all.windows(2).map(|pair| record.edges.get(&(pair[1].key, pair[0].key)).copied()).collect();
        let repeats = (0..all.len()).map(|frame| edges[frame..].iter().any(|edge| *edge != Some(false))).collect();
        Frames { is_known: edges.iter().all(Option::is_some), repeats, all }
    }

    fn shown(
        &mut self,
        site: &Site<'a>,
        point: Point<'a>,
        routine: Key,
        variable: &'a Variable<'a>,
        record: &Record,
    ) -> Option<Shown<'a>> {
        let expression = variable.location().at(point.address, point.view).filter(|found| !found.ops.is_empty())?;
        let id = self.matched.len();
        let matched = self.matched.entry(variable.die.id()).or_insert_with(|| {
            let key = variable_key(routine, variable);
            let numbered = |leaf: Leaf<'a>| record.leaf_numbers.get(&leaf.key).map(|&number| (leaf, number));
            Rc::new(Matched {
                variable,
                key,
                id,
                leaves: Leaf::all_of(variable, key).into_iter().filter_map(numbered).collect(),
            })
        });
        let size = variable.ty().size.unwrap_or(u64::MAX);
        let shortcut =
            Shortcut::of(&site.code, point.view, expression, size).filter(|_| variable.ty().scalar.is_some());
        Some(Shown { matched: matched.clone(), expression, shortcut, inputs: register_inputs(expression) })
    }
}
