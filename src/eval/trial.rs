//! Evaluating with no program at hand, to learn what does not depend on one: an expression's types and its faults.

use super::frame::{Frame, Ledger, Position};
use super::modules::Modules;
use crate::machine::{Machine, RegisterBytes};
use crate::program::lines::View;
use crate::x86::Reg;

/// Every register and every byte has some value other than zero.
struct AnyMachine;

impl Machine for AnyMachine {
    fn register(&self, _: Reg) -> Option<RegisterBytes> {
        Some([0x41; _])
    }

    fn read(&self, _: u64, buffer: &mut [u8]) -> Option<()> {
        buffer.fill(0x41);
        Some(())
    }
}

#[derive(Default)]
pub struct Trial<'a> {
    modules: Modules<'a>,
    ledger: Ledger,
}

impl<'a> Trial<'a> {
    pub fn frame(&self) -> Frame<'_, 'a> {
        Frame { on_entry: Some(&AnyMachine), ..self.frame_of(&AnyMachine, Some(0x1000)) }
    }

    /// A frame of some other machine, which has this frame base.
    pub fn frame_of<'f>(&'f self, machine: &'f dyn Machine, frame_base: Option<u64>) -> Frame<'f, 'a> {
        let position = Position::Detached { frame_base };
        Frame { machine, modules: &self.modules, position, view: View::LAST, on_entry: None, ledger: &self.ledger }
    }
}
