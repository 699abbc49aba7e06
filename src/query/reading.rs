//! The one way to read a value for judgement. What exempts a value is decided here, and not by each check.

use crate::eval::format::{Style, write_value};
use crate::eval::frame::Frame;
use crate::eval::{Absence, Failure, Marks};
use crate::expr::bind::Bound;
use crate::program::lines::View;
use crate::program::location::Location;
use crate::run::Step;

/// What the debug info gives for something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading<T> {
    Shown(T),
    /// The value rests on an entry value that no call site describes. We know it, and no debugger shows it.
    Recovered(T),
    Unavailable(Absence),
    CannotTell(Doubt),
}

/// Why a reading says nothing about the debug info's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error(transparent)]
    Failed(Failure),
    #[error("it is marked as not yet initialized")]
    Uninitialized,
    #[error("GCC has put the statement before a label, and the run came by a jump")]
    Bypassed,
    #[error("the program was killed")]
    ProcessGone,
}

impl<T> Reading<T> {
    #[inline]
    pub fn of(frame: &Frame<'_, '_>, read: impl FnOnce() -> Result<T, Failure>) -> Self {
        Self::with_marks(frame, read).0
    }

    /// Also gives what the value rests on.
    #[inline]
    pub fn with_marks(frame: &Frame<'_, '_>, read: impl FnOnce() -> Result<T, Failure>) -> (Self, Marks) {
        let (result, marks) = frame.marking(read);
        let reading = match result {
            Ok(_) if marks.contains(Marks::UNINITIALIZED) => Self::CannotTell(Doubt::Uninitialized),
            Ok(value) if marks.contains(Marks::RECOVERED) => Self::Recovered(value),
            Ok(value) => Self::Shown(value),
            Err(Failure::Unavailable(absence)) => Self::Unavailable(absence),
            Err(failure) => Self::CannotTell(Doubt::Failed(failure)),
        };
        (reading, marks)
    }

    /// The reading without what only dwcheck can recover.
    pub fn without_recovered(self) -> Self {
        if let Self::Recovered(_) = self { Self::Unavailable(Absence::NoEntryValue) } else { self }
    }

    #[inline]
    pub fn value(self) -> Option<T> {
        match self {
            Self::Shown(value) | Self::Recovered(value) => Some(value),
            Self::Unavailable(_) | Self::CannotTell(_) => None,
        }
    }
}

/// Why a value that has been read through these locations at a view, and looks wrong, cannot be held against them.
pub fn excuse<'l, 'a: 'l>(
    step: &Step<'_, 'a>,
    view: View,
    locations: impl IntoIterator<Item = &'l Location<'a>>,
) -> Option<Doubt> {
    if step.process_is_gone() {
        Some(Doubt::ProcessGone)
    } else if locations.into_iter().any(|location| step.may_have_bypassed(location, view)) {
        Some(Doubt::Bypassed)
    } else {
        None
    }
}

/// The same, for all the variables in some expressions.
pub fn excuse_expressions<'a>(step: &Step<'_, 'a>, view: View, expressions: &[&Bound<'a>]) -> Option<Doubt> {
    excuse(step, view, expressions.iter().flat_map(|bound| bound.variables()).map(|(_, location)| location))
}

/// A value as it is shown to people, or the reason why there is none.
pub fn value_text<'a>(frame: &Frame<'_, 'a>, bound: &Bound<'a>, style: Style) -> String {
    let mut text = String::new();
    write_value(&mut text, frame, &bound.object(frame), style);
    text
}
