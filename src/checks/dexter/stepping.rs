//! Where lldb would stop, given the instructions that the program runs.

use crate::program::function::Scope;
use crate::program::stops::Point;
use crate::run::{Call, Step};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Motion {
    #[default]
    Continue,
    In,
    Over,
    Out,
    End,
}

#[derive(Default)]
pub struct Stepper<'a> {
    motion: Motion,
    /// The frame that the motion started in, with the line that it has to leave.
    from: Option<(Point<'a>, Call)>,
}

/// lldb knows of no views: the last row at an address speaks for it.
fn starts_a_row(point: Point<'_>) -> bool {
    !point.function().unit().rows_in(crate::addr::AddrRange::sized(point.address.0, 1)).is_empty()
}

fn routine(point: Point<'_>) -> Scope<'_> {
    point.scope.routine_scope()
}

impl<'a> Stepper<'a> {
    pub fn start(&mut self, motion: Motion, point: Point<'a>, call: Call) {
        self.motion = motion;
        self.from = Some((point, call));
    }

    /// Whether stepping in goes on into an inlined call at the same address, and if so its frame.
    pub fn enters(&self, here: Point<'a>) -> Option<Point<'a>> {
        let (Motion::In, Some((from, _))) = (self.motion, self.from) else { return None };
        here.frames().take_while(|frame| routine(*frame) != routine(from)).last()
    }

    /// The frame that the motion ends in at this step, if it does.
    #[inline]
    pub fn arrives(&mut self, step: &Step<'_, 'a>) -> Option<Point<'a>> {
        let (from, call) = self.from?;
        if self.motion == Motion::Continue || call.thread != step.call.thread {
            return None;
        }
        let here = step.site.point;
        let has_line = |point: &Point<'a>| point.line.is_some_and(|at| at.line != 0);
        if step.call.frame > call.frame {
            return Some(here).filter(has_line);
        } else if step.call != call {
            let is_body = self.motion == Motion::In && !step.site.is_in_prologue;
            return if is_body && has_line(&here) { here.frames().last() } else { None };
        }
        // An inlined call that has just begun is not yet shown.
        let shared = here.frames().find(|frame| from.frames().any(|own| routine(own) == routine(*frame)))?;
        let is_inside = routine(shared) != routine(here);
        match self.motion {
            _ if routine(shared) != routine(from) => Some(shared).filter(has_line),
            Motion::Out => None,
            Motion::In if is_inside && shared.line == from.line => self.enters(here).filter(has_line),
            _ if shared.line == from.line || !has_line(&shared) => None,
            _ if starts_a_row(here) => Some(shared),
            _ => {
                // In the middle of another line, that line is stepped through too.
                self.from = Some((shared, call));
                None
            }
        }
    }
}
