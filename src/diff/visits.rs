//! The values that a variable has in the reference each time that it comes to a line.

use super::identity::{Leaf, routine_key, variable_key};
use super::record::Record;
use crate::number::Number;
use crate::program::function::Routine;
use crate::program::variable::Variable;

pub struct Visits<'r>(pub(super) &'r Record);

impl Visits<'_> {
    /// How many visits there were, and the values of a scalar at the first of them, where it had one to rely on.
    pub fn values<'a>(
        &self,
        routine: &Routine<'a>,
        variable: &Variable<'a>,
        line: u32,
    ) -> Option<(u64, Vec<Option<Number>>)> {
        let (record, key) = (self.0, routine_key(routine));
        let leaf = Leaf::all_of(variable, variable_key(key, variable)).pop()?;
        let known = Some(&record.leaves[*record.leaf_numbers.get(&leaf.key)?]).filter(|known| !known.is_open)?;
        let visits = record.visits.get(&(known.routine, line)).filter(|visits| !visits.is_threaded)?;
        let value = |time, call| leaf.number_behind(known.log[known.in_force(time, call)?].value?);
        Some((visits.count, visits.moments.iter().map(|moment| value(moment.time, moment.call)).collect()))
    }
}
