//! The files with debug info that are mapped into one process.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::entry::Caller;
use crate::addr::{Bias, FileAddr};

use super::thread_locals::TlsLayout;
use crate::machine::Machine;
use crate::program::Program;

#[derive(Clone, Copy)]
pub struct Module<'a> {
    pub program: &'a Program<'a>,
    pub bias: Bias,
    pub tls_layout: TlsLayout,
}

/// The key is the return address and the callee's entry.
type Callers<'a> = FxHashMap<(u64, u64), Option<Rc<Caller<'a>>>>;

#[derive(Default)]
pub struct Modules<'a> {
    /// Each module comes with the addresses of its code.
    loaded: Vec<(Range<u64>, Module<'a>)>,

    pub(super) callers: RefCell<Callers<'a>>,
}

impl<'a> Modules<'a> {
    pub fn replace(&mut self, loaded: Vec<(Range<u64>, Module<'a>)>) {
        *self = Self { loaded, ..Self::default() };
    }

    pub fn loaded(&self) -> &[(Range<u64>, Module<'a>)] {
        &self.loaded
    }

    pub fn programs(&self) -> impl Iterator<Item = &'a Program<'a>> {
        self.loaded.iter().map(|(_, module)| module.program)
    }

    pub fn at(&self, code: u64) -> Option<Module<'a>> {
        self.loaded.iter().find(|(range, _)| range.contains(&code)).map(|(_, module)| *module)
    }

    pub fn of(&self, program: &'a Program<'a>) -> Option<Module<'a>> {
        self.loaded.iter().map(|(_, module)| *module).find(|module| std::ptr::eq(module.program, program))
    }
}

impl Module<'_> {
    pub(super) fn slot(self, machine: &dyn Machine, slot: FileAddr) -> Option<u64> {
        machine.load(self.bias.live(slot), 8).map(|value| value as u64)
    }
}

impl PartialEq for Module<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.program, other.program) && self.bias == other.bias
    }
}
