//! The files with debug info that are mapped into one process.

use std::cell::RefCell;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::entry::Caller;
use crate::addr::{Bias, FileAddr};

use super::thread_locals::TlsLayout;
use crate::machine::Machine;
use crate::program::{Loader, Program};

#[derive(Clone, Copy)]
pub struct Module<'a> {
    pub program: &'a Program<'a>,
    pub bias: Bias,
    pub tls_layout: TlsLayout,
}

/// A part of a file that is mapped as code.
#[derive(Clone)]
pub struct CodeMapping {
    pub range: Range<u64>,
    pub path: PathBuf,
    pub offset: u64,
}

impl CodeMapping {
    /// Gives `None` unless the file is an ELF file.
    pub fn module<'a>(&self, loader: &'a Loader<'a>, tls_layout: TlsLayout) -> Option<Module<'a>> {
        let program = loader.open(&self.path).ok()?;
        let bias = Bias(self.range.start.wrapping_sub(program.elf.address_of_code_page(self.offset)?.0));
        Some(Module { program, bias, tls_layout })
    }
}

/// The key is the return address and the callee's entry.
type Callers<'a> = FxHashMap<(u64, u64), Option<Rc<Caller<'a>>>>;

#[derive(Clone, Default)]
pub struct Modules<'a> {
    /// Each module comes with the addresses of its code.
    loaded: Vec<(Range<u64>, Module<'a>)>,

    /// The code of the other files, which are opened only if a backtrace leads through them.
    others: Vec<CodeMapping>,
    pub(super) callers: RefCell<Callers<'a>>,
}

impl<'a> Modules<'a> {
    pub fn replace(&mut self, loaded: Vec<(Range<u64>, Module<'a>)>, others: Vec<CodeMapping>) {
        *self = Self { loaded, others, ..Self::default() };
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

    /// The same, for a file that is not in scope too.
    pub fn any_at(&self, code: u64) -> Option<Module<'a>> {
        let mapping = || self.others.iter().find(|mapping| mapping.range.contains(&code));
        self.at(code).or_else(|| mapping()?.module(self.programs().next()?.loader, TlsLayout::Unknown))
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
