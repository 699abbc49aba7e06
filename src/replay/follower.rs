//! Following one expression through the steps of a record, for `watch` and `history`.

use super::history::SpotId;
use super::moment::Moment;
use crate::eval::format::{State, Style, write_value};
use crate::expr::Expr;
use crate::expr::bind::Bound;
use crate::program::die::DieId;
use crate::program::stops::Point;
use crate::query::bind_outwards;
use crate::table::Table;

pub struct Follower<'a> {
    pub expr: Expr,
    /// What its names meant where it was typed. A namesake elsewhere is another variable.
    meaning: Vec<DieId>,
    pub is_local: bool,
    by_spot: Table<SpotId, Option<(Point<'a>, Bound<'a>)>>,
    /// The value at the last reading.
    pub text: String,
}

fn meaning_of(bound: &Bound<'_>) -> Vec<DieId> {
    bound.variables().iter().map(|(variable, _)| variable.origin.id()).collect()
}

impl<'a> Follower<'a> {
    pub fn new(expr: Expr, point: Point<'a>, bound: &Bound<'a>) -> Self {
        let is_local = bound.variables().iter().any(|(variable, _)| point.has_automatic(variable));
        Self { expr, meaning: meaning_of(bound), is_local, by_spot: Table::default(), text: String::new() }
    }

    pub fn forget_spots(&mut self) {
        self.by_spot = Table::default();
    }

    /// Reads the value into `text`. Gives `None` where the expression is out of scope.
    pub fn read(&mut self, moment: Moment<'_, 'a>) -> Option<State> {
        let (number, spot) = (moment.history.spot_id(), moment.history.spot());
        if self.by_spot.get(number).is_none() {
            let found = bind_outwards(&self.expr, spot.point.frames(), &spot.modules).ok();
            let is_wanted = |(_, bound): &(_, Bound<'a>)| meaning_of(bound) == self.meaning;
            let is_unplaced = self.is_local && spot.is_in_prologue;
            self.by_spot.insert(number, if is_unplaced { None } else { found.filter(is_wanted) });
        }
        let (point, bound) = self.by_spot.get(number)?.as_ref()?;
        self.text.clear();
        let level = moment.innermost(*point);
        let coverage =
            moment.read(&level, |frame| write_value(&mut self.text, frame, &bound.object(frame), Style::Human));
        Some(coverage.state())
    }
}
