//! Following one expression through the steps of a record, for `watch` and `history`.

use super::moment::Moment;
use crate::analysis::BySite;
use crate::analysis::watchlist::bind_outwards;
use crate::eval::format::{State, Style, write_value};
use crate::expr::Expr;
use crate::expr::bind::Bound;
use crate::program::die::DieId;
use crate::program::stops::Point;

pub struct Follower<'a> {
    pub expr: Expr,
    /// What its names meant where it was typed. A namesake elsewhere is another variable.
    meaning: Vec<DieId>,
    pub is_local: bool,
    by_spot: BySite<Option<(Point<'a>, Bound<'a>)>>,
    /// As of the last reading.
    pub text: String,
}

fn meaning_of(bound: &Bound<'_>) -> Vec<DieId> {
    bound.variables().iter().map(|(variable, _)| variable.origin.id()).collect()
}

impl<'a> Follower<'a> {
    pub fn new(expr: Expr, point: Point<'a>, bound: &Bound<'a>) -> Self {
        let is_local = bound.variables().iter().any(|(variable, _)| point.has_automatic(variable));
        Self { expr, meaning: meaning_of(bound), is_local, by_spot: BySite::default(), text: String::new() }
    }

    pub fn forget_spots(&mut self) {
        self.by_spot = BySite::default();
    }

    /// `None` where it is out of scope.
    pub fn read(&mut self, moment: Moment<'_, 'a>) -> Option<State> {
        let (number, spot) = (moment.history.spot_number(), moment.history.spot());
        if self.by_spot.get(number).is_none() {
            let found = bind_outwards(&self.expr, spot.point.frames(), &spot.modules).ok();
            let is_it = |(_, bound): &(_, Bound<'a>)| meaning_of(bound) == self.meaning;
            self.by_spot.insert(number, found.filter(is_it).filter(|_| !(self.is_local && spot.is_in_prologue)));
        }
        let (point, bound) = self.by_spot.get(number)?.as_ref()?;
        self.text.clear();
        let level = moment.innermost(*point);
        Some(
            moment.read(&level, |frame| write_value(&mut self.text, frame, &bound.object(frame), Style::Human)).state(),
        )
    }
}
