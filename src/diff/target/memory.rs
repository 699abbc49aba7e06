//! Judging globals and pointees at the moments at which the reference has kept them.
//!
//! Memory that differs may only have had a store moved or left out. It is the debug info that is wrong if the right value
//! is there, at the address of the variable's symbol or at the offset that the reference gives the member.

use super::Judge;
use super::doubts::Premises;
use super::pointers::Likeness;
use crate::checks::evidence::evidence;
use crate::diff::identity::{Leaf, key_of};
use crate::diff::memory::{Kept, Moment, Shown};
use crate::eval::format::{Style, number_text};
use crate::eval::storage::{Place as Storing, Storage};
use crate::expr::bind::Bound;
use crate::report::{Finding, Place, Unchecked, rules};
use crate::run::Step;

impl<'a> Judge<'_, 'a> {
    #[cold]
    pub(super) fn judge_memory(&mut self, step: &Step<'_, 'a>, moment: Moment, premises: Premises) {
        let Some(snapshot) = self.record.snapshots.get(&moment) else { return };
        if self.inputs.region.frames_at(step.site.point).next().is_none() {
            return;
        }
        let mut reader = std::mem::take(&mut self.memory_reader);
        reader.read(step, moment, |shown| {
            let Some(kept) = snapshot.get(&shown.leaf.key) else { return };
            let verdict = match self.likeness(&shown, shown.bits, kept) {
                Likeness::Same => Ok(()),
                Likeness::CannotTell => Err(Unchecked::VaguePointer),
                Likeness::Different => self.doubt_memory(step, &shown, kept, moment, premises),
            };
            self.memory_tally.add(verdict, 1);
        });
        self.memory_reader = reader;
    }

    fn likeness(&self, shown: &Shown<'_, 'a>, bits: u128, kept: &Kept) -> Likeness {
        let stack = &self.thread.stack;
        if shown.leaf.is_pointer {
            self.pointers.compare(
                &self.pointers.translate(bits as u64, stack, shown.point.scope.routine().language),
                stack,
                kept.value,
            )
        } else if shown.leaf.fingerprint(bits) == kept.value {
            Likeness::Same
        } else {
            Likeness::Different
        }
    }

    /// What the debug info has got wrong, if the right value is where it should have said.
    fn misdescription(&self, step: &Step<'_, 'a>, shown: &Shown<'_, 'a>, kept: &Kept) -> Option<String> {
        let (leaf, Storage::Whole(Storing::Memory(address))) = (shown.leaf, shown.storage) else { return None };
        let as_in_reference = Leaf { bit_offset: kept.bit_offset, width: kept.width, ..leaf.clone() };
        let is_right_at = |address: u64| {
            let bits = as_in_reference.read(&step.frame, &Storage::Whole(Storing::Memory(address)));
            bits.is_some_and(|bits| self.likeness(shown, bits, kept) == Likeness::Same)
        };
        if (leaf.bit_offset, leaf.width) != (kept.bit_offset, kept.width) && is_right_at(*address) {
            return Some(format!(
                "the debug info gives it {} bits at bit {}, and it has {} at bit {}",
                leaf.width, leaf.bit_offset, kept.width, kept.bit_offset
            ));
        }
        let starts = if shown.is_pointee { &[] } else { self.pointers.own.starts_of(key_of(&*shown.variable.name)) };
        let is_misplaced = !starts.contains(address)
            && self.pointers.own.is_in_image(*address)
            && starts.iter().copied().any(is_right_at);
        // A static of a function, or of a namespace, may have a namesake that owns the plain symbol.
        let owns_symbol = shown.variable.qualified_name() == shown.variable.name
            && shown.point.locals().all(|local| !std::ptr::eq(local, shown.variable));
        (is_misplaced && owns_symbol).then(|| "its address is not that of its symbol".into())
    }

    fn doubt_memory(
        &mut self,
        step: &Step<'_, 'a>,
        shown: &Shown<'_, 'a>,
        kept: &Kept,
        moment: Moment,
        premises: Premises,
    ) -> Result<(), Unchecked> {
        let (rule, why, verdict) = match self.misdescription(step, shown, kept) {
            Some(flaw) => (rules::WRONG_VALUE, flaw, Ok(())),
            // Stores that nothing reads again are left out all the time, and a user stops at an effect more than elsewhere.
            None if !matches!(moment, Moment::Effect { .. })
                || (self.traits.rounds_loosely && shown.leaf.kind.is_float()) =>
            {
                return Err(Unchecked::InMemory);
            }
            None => {
                (rules::SUSPECT_VALUE, "but a store may have been moved or left out".into(), Err(Unchecked::InMemory))
            }
        };
        let (leaf, sources) = (shown.leaf, self.inputs.sources);
        let premises = Premises { same_heap: leaf.is_pointer, ..premises };
        self.doubts.suspect(rule, key_of(shown.variable.origin.id()), step, premises, || {
            let text = |value| number_text(leaf.ty, value, Style::Machine);
            let mut evidence = evidence(&step.frame, &Bound::variable(shown.variable), &[]);
            let actual = text(leaf.number(shown.bits));
            evidence.expected = leaf.number_behind(kept.value).map(text);
            let message = format!(
                "`{}` reads {actual}, where the reference has {}; {why}",
                leaf.path,
                evidence.expected.as_deref().unwrap_or("another value")
            );
            evidence.actual = Some(actual);
            Finding::new(rule, message, Place::in_run(step, shown.point, sources).of_variable(&leaf.path))
                .with(evidence)
        });
        verdict
    }
}
