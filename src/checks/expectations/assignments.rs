//! Whether variables in the frame have been set yet. Their locations hold from the start of their scope, garbage or
//! not, so an expectation over that scope has to wait for the first store.

use rustc_hash::FxHashMap;

use super::probe::Probe;
use crate::engine::Written;
use crate::eval::shortcut::Shortcut;
use crate::program::die::DieId;
use crate::run::{PerCall, Site, Step};

/// A variable in the frame, at one site.
pub(super) struct FrameVariable {
    id: DieId,
    shortcut: Shortcut,
    size: u64,
    /// Whether its scope starts here, which in a loop makes it a new variable.
    starts_scope: bool,
}

struct State {
    first_bytes: Option<u128>,
    is_set: bool,
}

#[derive(Default)]
pub(super) struct Assignments(PerCall<FxHashMap<DieId, State>>);

impl FrameVariable {
    /// Adds those of a probe's variables that have one place in the frame.
    pub fn add<'a>(all: &mut Vec<Self>, site: &Site<'a>, probe: &Probe<'a>) {
        let point = site.point;
        for (variable, location) in probe.variables() {
            let id = variable.die.id();
            if variable.is_parameter || location.is_list || all.iter().any(|known| known.id == id) {
                continue;
            }
            let size = variable.ty().size.unwrap_or(1);
            let Some(expression) = location.at(point.address, point.view) else { continue };
            if let Some(shortcut @ Shortcut::InFrame { .. }) = Shortcut::of(&site.code, point.view, expression, size) {
                let first_range = point.scope.declaring(variable).and_then(|scope| scope.ranges().first());
                let starts_scope = first_range.is_some_and(|range| range.start == point.address);
                all.push(Self { id, shortcut, size, starts_scope });
            }
        }
    }
}

impl Assignments {
    pub fn update(&mut self, step: &Step<'_, '_>, variable: &FrameVariable) {
        let first_bytes = variable.shortcut.read(step.machine(), variable.size.clamp(1, 16) as usize);
        let states = self.0.of(step);
        match states.get_mut(&variable.id) {
            Some(state) if !variable.starts_scope && !step.site.is_in_prologue => {
                let range =
                    variable.shortcut.address(step.machine()).map(|start| start..start.saturating_add(variable.size));
                let is_stored =
                    *step.written != Written::Anything && range.is_some_and(|range| step.written.may_touch(&range));
                // A store by a callee is not seen, but what it changed is.
                state.is_set |= is_stored || state.first_bytes != first_bytes;
            }
            _ => {
                states.insert(variable.id, State { first_bytes, is_set: false });
            }
        }
    }

    /// A variable that is not in the frame counts as set.
    pub fn are_set(&self, step: &Step<'_, '_>, variables: &[DieId]) -> bool {
        let Some(states) = self.0.get(step) else { return true };
        variables.iter().filter_map(|id| states.get(id)).all(|state| state.is_set)
    }
}
