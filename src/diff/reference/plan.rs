//! What the recorder works out once for each instruction, and which instructions it need not be shown.
//!
//! Most stores end a statement. So a store is taken in at the next instruction, which has to be shown in any case.

use std::cell::{Cell, OnceCell};

use super::Recorder;
use super::action::{Action, Store};
use super::layout::{Layout, PositionId};
use crate::diff::addresses::AddressSpace;
use crate::diff::identity::{Key, key_of, routine_key};
use crate::diff::record::{Caller, LayoutId};
use crate::eval::frame::Code;
use crate::program::flow::{Flow, Node};
use crate::run::Step;
use crate::x86::Reg;

/// The bytes of its own frame that a store last went to, and the first and the last slot there.
pub type LastSlots = Cell<((i64, i64), usize, usize)>;

pub struct Plan<'a> {
    pub layout: LayoutId,
    pub position: Option<PositionId>,
    /// The store that falls through to this instruction.
    pub store_before: Option<StoreBefore>,
    pub action: Action,
    /// Whether there is nothing to do, unless a call, a return or an indirect jump has led here.
    pub is_quiet: bool,
    /// Whether the program is at a fixed address, where addresses look like ordinary numbers.
    pub has_low_addresses: bool,
    pub last_slots: LastSlots,
    /// The symbol that it calls, if any.
    pub symbol: Option<&'a str>,
    pub caller: Caller,
    /// This stands for its place in the source, to the column.
    pub expression: Key,
    pub feeds_assertion: OnceCell<bool>,
}

pub struct StoreBefore {
    pub pc: u64,
    pub store: Store,
    pub last_slots: LastSlots,
}

fn no_slots() -> LastSlots {
    Cell::new(((i64::MIN, i64::MIN), 0, 0))
}

impl<'a> Recorder<'a> {
    #[cold]
    pub(super) fn plan(&mut self, step: &Step<'_, 'a>) -> Plan<'a> {
        if !self.knows_addresses {
            self.knows_addresses = true;
            self.record.addresses = AddressSpace::of(step.frame.modules, step.heap_start().unwrap_or(u64::MAX / 2));
            self.volatiles.locate(step.frame.modules);
            if let Some(tree) = &self.tree {
                self.tree_paths = self.record.addresses.strings_with(tree.as_os_str().as_encoded_bytes());
            }
        }
        let (code, point) = (&step.site.code, step.site.point);
        let new = || self.layouts.push(Layout::of(code, &mut self.record));
        let layout = *self.layout_ids.entry(code.function.id()).or_insert_with(new);
        let position =
            if step.site.is_in_prologue { None } else { self.layouts[layout].position(point, &mut self.record) };
        if let Some(position) = position {
            self.layouts[layout].positions[position].has_stopped |= !step.site.stops.is_empty();
        }
        let caller = Caller { routine: routine_key(point.scope.routine()), line: point.line.map_or(0, |at| at.line) };
        let mut plan = Plan {
            layout,
            position,
            store_before: None,
            action: Action::of(code, self.options.rounds_loosely),
            is_quiet: false,
            has_low_addresses: code.module.bias.0 == 0,
            last_slots: no_slots(),
            symbol: code.module.program.callee_symbol(&code.module.program.instruction_at(code.address)),
            caller,
            expression: key_of((caller, point.column())),
            feeds_assertion: OnceCell::new(),
        };
        if matches!(plan.action, Action::Call(_)) {
            *self.record.call_sites.entry(caller).or_default() += 1;
        }
        let flow = &self.layouts[layout].flow;
        if let Some(node) = flow.node_at(code.address) {
            self.plan_with_neighbours(&mut plan, code, flow, node);
        }
        plan
    }

    fn plan_with_neighbours(&self, plan: &mut Plan<'a>, code: &Code<'a>, flow: &Flow, node: Node) {
        let (function, has_low_addresses) = (code.function, plan.has_low_addresses);
        let action_at = |node: Node| {
            let action = Action::of(&Code::new(code.module, function, flow.address(node)), self.options.rounds_loosely);
            action.without_idle_looks(flow, node, has_low_addresses)
        };
        let place_of = |node: Node| {
            let point = function.point_at(flow.address(node));
            (point.scope, point.line, (function.entry..function.prologue_end()).contains(&point.address))
        };
        plan.action = match action_at(node) {
            Action::Store(store) if self.can_wait(&store) && flow.successors(node).next().is_some() => Action::Nothing,
            action => action,
        };
        plan.is_quiet = matches!(plan.action, Action::Nothing);
        for before in flow.predecessors(node) {
            let action = action_at(before);
            if let Action::Store(store) = action
                && self.can_wait(&store)
            {
                let pc = code.module.bias.live(flow.address(before));
                plan.store_before = Some(StoreBefore { pc, store, last_slots: no_slots() });
            }
            let has_aftermath = matches!(
                action,
                Action::Store(_) | Action::StringStore { .. } | Action::Atomic { .. } | Action::Call(_)
            );
            plan.is_quiet &= !has_aftermath && place_of(before) == place_of(node);
        }
    }

    /// A store to a volatile variable is an effect, and memory is compared as it is before that.
    fn can_wait(&self, store: &Store) -> bool {
        store.keeps_registers && (self.volatiles.is_empty() || [Reg::RBP, Reg::RSP].contains(&store.address.base))
    }
}
