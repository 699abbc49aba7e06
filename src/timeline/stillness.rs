//! Which subjects need no look at a step: a variable that stays in its stack slot changes only at a store.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;

use super::ShownId;
use crate::engine::Written;
use crate::eval::shortcut::Shortcut;
use crate::run::Step;
use crate::x86::Reg;

/// How a subject is shown, if nothing but a store can change that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Resting {
    /// The address of its location's text.
    pub location: usize,
    /// This is `None` where it has no location.
    pub slot: Option<Shortcut>,
}

/// The subjects of one site, in order.
pub struct Roster {
    subjects: Vec<(ShownId, Option<Resting>)>,
    /// For each roster that has come just before this one, the subjects that may differ from its.
    restless: RefCell<Vec<(Weak<Self>, Vec<usize>)>>,
}

impl Roster {
    pub fn new(subjects: Vec<(ShownId, Option<Resting>)>) -> Rc<Self> {
        Rc::new(Self { subjects, restless: RefCell::default() })
    }

    /// A subject that is shown twice at a site never rests.
    fn resting(&self) -> FxHashMap<ShownId, Option<Resting>> {
        let mut resting = FxHashMap::default();
        for &(shown, how) in &self.subjects {
            resting.entry(shown).and_modify(|known| *known = None).or_insert(how);
        }
        resting
    }

    #[cold]
    fn restless_after(&self, before: &Self) -> Vec<usize> {
        let (earlier, own) = (before.resting(), self.resting());
        let rests = |shown: &ShownId| own[shown].is_some() && earlier.get(shown) == Some(&own[shown]);
        (0..self.subjects.len()).filter(|index| !rests(&self.subjects[*index].0)).collect()
    }
}

/// What is known of the last step that was shown.
#[derive(Default)]
pub struct Stillness {
    roster: Option<Rc<Roster>>,
    /// Its number, its call, and the two registers that slots are found from.
    step: u64,
    frame: [u64; 3],
}

impl Stillness {
    /// Calls `look` with the index of each subject that may have changed since the last step.
    #[inline(always)]
    pub fn for_each_restless<E>(
        &mut self,
        step: &Step<'_, '_>,
        roster: &Rc<Roster>,
        mut look: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let frame = [step.call.serial, step.core()[Reg::RSP], step.core()[Reg::RBP]];
        let is_still = self.step + 1 == step.number
            && self.frame.iter().zip(frame).all(|(before, now)| *before == now)
            && matches!(step.written, Written::Range(range) if range.is_empty());
        (self.step, self.frame) = (step.number, frame);
        let (Some(before), true) = (self.roster.replace(roster.clone()), is_still) else {
            return (0..roster.subjects.len()).try_for_each(look);
        };
        let mut restless = roster.restless.borrow_mut();
        let known = restless.iter().position(|(other, _)| other.as_ptr() == Rc::as_ptr(&before));
        let position = known.unwrap_or_else(|| {
            restless.push((Rc::downgrade(&before), roster.restless_after(&before)));
            restless.len() - 1
        });
        restless[position].1.iter().try_for_each(|index| look(*index))
    }
}
