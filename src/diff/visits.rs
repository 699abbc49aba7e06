//! The values that a variable has in the reference each time that it comes to a line.

use cranelift_entity::EntityRef;

use super::history::Time;
use super::identity::{Leaf, routine_key, variable_key};
use super::record::Record;
use crate::number::Number;
use crate::program::function::Routine;
use crate::program::variable::Variable;

/// The values at later visits are not given.
const MAX_VISITS: usize = 4096;

pub struct Visits<'r>(pub(super) &'r Record<'r>);

impl Visits<'_> {
    /// How many visits there were, and the values of a scalar at the first of them, where it had one to rely on.
    pub fn values<'a>(
        &self,
        routine: &Routine<'a>,
        variable: &Variable<'a>,
        line: u32,
    ) -> Option<(u64, Vec<Option<Number>>)> {
        let (record, key) = (self.0, routine_key(routine));
        let routine = *record.routine_ids.get(&key)?;
        let leaf = Leaf::all_of(variable, variable_key(key, variable)).pop()?;
        let known = &record.routines[routine];
        let (id, line) = (*known.leaf_ids.get(&leaf.key)?, known.line_ids.get(&line)?);
        let mut visits = Vec::new();
        for edge in record.edges_of(routine) {
            let history = edge.history(id)?;
            let is_doubtful = edge.distrust.or(history.distrust).is_some() || edge.kept_until != Time::MAX;
            if is_doubtful || edge.key.thread > 1 {
                return None;
            }
            visits.extend(edge.visits.get(line.index()).into_iter().flatten().map(|&time| (time, history)));
        }
        visits.sort_by_key(|(time, _)| *time);
        // In a recursion, the last change may be that of a call which has returned.
        let value = |&(time, history): &(Time, &super::history::History)| {
            if known.is_recursive { None } else { leaf.number_behind(history.value_at(time)?) }
        };
        Some((visits.len() as u64, visits.iter().take(MAX_VISITS).map(value).collect()))
    }
}
