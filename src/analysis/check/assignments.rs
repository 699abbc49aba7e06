//! Whether variables in the frame have been set yet. Their locations hold from the start of their scope, garbage or
//! not, so an expectation over that scope has to wait for the first store.

use rustc_hash::FxHashMap;

use super::probe::Probe;
use crate::engine::Written;
use crate::eval::shortcut::Shortcut;
use crate::program::die::DieId;
use crate::run::{Site, Step};

/// A variable in the frame, at one site.
pub(super) struct Tracked {
    variable: DieId,
    shortcut: Shortcut,
    size: usize,
    /// Whether its scope starts here, which in a loop makes it a new variable.
    starts_scope: bool,
}

struct State {
    call: u64,
    first_bytes: Option<u128>,
    is_set: bool,
}

#[derive(Default)]
pub(super) struct Assignments(FxHashMap<(u64, DieId), State>);

impl Tracked {
    pub fn add<'a>(tracked: &mut Vec<Self>, site: &Site<'a>, probe: &Probe<'a>) {
        for (variable, location) in
            probe.variables().filter(|(variable, location)| !variable.is_parameter && !location.is_list)
        {
            let size = variable.ty().size.unwrap_or(1);
            let shortcut = location
                .at(site.point.address, site.point.view)
                .and_then(|found| Shortcut::of(&site.code, site.point.view, found, size));
            if let Some(shortcut @ Shortcut::InFrame { .. }) =
                shortcut.filter(|_| tracked.iter().all(|known| known.variable != variable.die.id()))
            {
                let scope = site.point.scope.declaring(variable);
                let starts_scope = scope
                    .and_then(|scope| scope.ranges().first())
                    .is_some_and(|range| range.start == site.code.address);
                tracked.push(Self { variable: variable.die.id(), shortcut, size: size as usize, starts_scope });
            }
        }
    }
}

impl Assignments {
    pub fn update(&mut self, step: &Step<'_, '_>, tracked: &Tracked) {
        let first_bytes = tracked.shortcut.read(step.machine(), tracked.size.clamp(1, 16));
        let fresh = State { call: step.call.serial, first_bytes, is_set: false };
        let state = self.0.entry((step.call.frame, tracked.variable)).or_insert(State { call: u64::MAX, ..fresh });
        if state.call != fresh.call || tracked.starts_scope || step.site.is_in_prologue {
            *state = fresh;
            return;
        }
        // A store by a callee is not seen, but what it changed is.
        let range =
            tracked.shortcut.address(step.machine()).map(|start| start..start.saturating_add(tracked.size as u64));
        let is_stored = *step.written != Written::Anything && range.is_some_and(|range| step.written.may_touch(&range));
        state.is_set |= is_stored || state.first_bytes != first_bytes;
    }

    pub fn are_set(&self, step: &Step<'_, '_>, probe: &Probe<'_>) -> bool {
        let is_unset = |variable| {
            self.0
                .get(&(step.call.frame, variable))
                .is_some_and(|state| state.call == step.call.serial && !state.is_set)
        };
        !probe.identities.iter().copied().any(is_unset)
    }
}
