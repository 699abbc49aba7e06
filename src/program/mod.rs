//! One ELF file and its debug info, decoded on first use. Nothing here knows about a running process.
//!
//! Everything borrows from a [`Loader`], so that functions, variables and types can point at each other.

pub mod arguments;
pub mod assemble;
pub mod calls;
pub mod census;
pub mod cfi;
pub mod containers;
mod damage;
mod debug_files;
pub mod declarator;
pub mod die;
pub mod disasm;
pub mod draft;
pub mod elf;
pub mod flow;
pub mod function;
mod index;
pub mod lines;
pub mod location;
pub mod loops;
pub mod names;
mod op_text;
pub mod ops;
pub mod passing;
pub mod producer;
pub mod registers;
pub mod slots;
pub mod stops;
mod templates;
mod type_entries;
pub mod types;
pub mod unit;
pub mod variable;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use elsa::sync::{FrozenMap, FrozenVec};
use rayon::prelude::*;

use crate::addr::{FileAddr, RangeMap};
use cfi::CallFrames;
use elf::{Bytes, Elf};
use function::Function;
use location::Location;
use types::{ArrayBound, Builtin, Extent, Shape, Type};
use unit::{DebugFile, Unit};
use variable::Variable;

pub type Slice<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// With less debug info than this, starting threads costs more than they save.
const PARALLEL_SIZE: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    #[error("{} is a directory or a device; name an ELF file or a source file", .0.display())]
    NotAFile(PathBuf),
    #[error("{} is empty, not an ELF file; build it again", .0.display())]
    Empty(PathBuf),
    #[error("{} is not an ELF file; name a compiled program, or a C, C++, Rust or assembly source", .0.display())]
    NotElf(PathBuf),
    #[error("{} is built for {found}, and dwcheck reads only 64-bit x86-64; build it for that", path.display())]
    Architecture { path: PathBuf, found: String },
    #[error("{} is a truncated or damaged ELF file ({reason}); build or copy it again", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error("{} has no debug info{detail}; build it with -g and do not strip it", path.display())]
    NoDebugInfo { path: PathBuf, detail: String },
}

/// Owns the bytes of every file that has been opened, and everything decoded from them.
#[derive(Default)]
pub struct Loader<'a> {
    bytes: FrozenVec<Box<Bytes>>,
    debug_files: FrozenVec<Box<DebugFile<'a>>>,
    programs: FrozenMap<PathBuf, Box<Program<'a>>>,
    locations: FrozenVec<Box<Location<'a>>>,
    arrays: FrozenVec<Box<Type<'a>>>,
    builtins: FrozenMap<Builtin, Box<Type<'a>>>,
}

impl<'a> Loader<'a> {
    /// Makes a loader that is never freed, for a command that reads a whole program and then ends.
    pub fn lasting() -> &'a Self {
        Box::leak(Box::default())
    }

    /// Opens an ELF file, or finds it open already. Its debug info is not touched.
    pub fn open(&'a self, path: &Path) -> Result<&'a Program<'a>, Error> {
        let real_path = path.canonicalize().map_err(|source| Error::Read { path: path.into(), source })?;
        if let Some(program) = self.programs.get(&real_path) {
            return Ok(program);
        }
        let program = Program {
            loader: self,
            path: path.into(),
            real_path: real_path.clone(),
            elf: Elf::open(self, path)?,
            debug: OnceLock::new(),
            units: OnceLock::new(),
            units_by_address: OnceLock::new(),
            frames: OnceLock::new(),
            globals: FrozenMap::new(),
            units_by_type_name: OnceLock::new(),
            undefined_types: FrozenMap::new(),
            damage: Mutex::default(),
        };
        Ok(self.programs.insert(real_path, Box::new(program)))
    }

    pub fn builtin(&'a self, builtin: Builtin) -> &'a Type<'a> {
        self.builtins.get(&builtin).unwrap_or_else(|| self.builtins.insert(builtin, Box::new(builtin.into())))
    }

    /// An array type that is in no debug info.
    pub fn array_of(&'a self, element: &'a Type<'a>, length: u64) -> &'a Type<'a> {
        let extent = Extent { first_index: 0, bound: ArrayBound::Constant(length), is_count: true };
        let size = element.size.map(|size| size.saturating_mul(length));
        self.arrays.push_get(Box::new(Type::unnamed(size, None, Shape::Array { element, extent })))
    }

    /// Gives an expression that came from elsewhere the lifetime of those in the files.
    pub fn location_of(&'a self, expression: ops::Expression<'a>) -> &'a Location<'a> {
        self.locations.push_get(Box::new(Location::single(expression)))
    }

    fn keep(&'a self, bytes: Bytes) -> &'a [u8] {
        self.bytes.push_get(Box::new(bytes)).as_slice()
    }
}

/// An executable, a shared library or an object file.
pub struct Program<'a> {
    pub loader: &'a Loader<'a>,
    /// The path as the user named it.
    pub path: PathBuf,
    pub real_path: PathBuf,
    pub elf: Elf<'a>,
    debug: OnceLock<Result<debug_files::Debug<'a>, String>>,
    units: OnceLock<Vec<&'a Unit<'a>>>,
    units_by_address: OnceLock<RangeMap<&'a Unit<'a>>>,
    frames: OnceLock<CallFrames<'a>>,
    globals: FrozenMap<String, Vec<&'a Variable<'a>>>,
    /// The key is the name's hash. Under `None` are the units that keep some names elsewhere.
    units_by_type_name: OnceLock<rustc_hash::FxHashMap<Option<u64>, Vec<&'a Unit<'a>>>>,
    undefined_types: FrozenMap<String, Box<()>>,
    damage: Mutex<BTreeSet<String>>,
}

impl<'a> Program<'a> {
    fn debug(&'a self) -> Result<&'a debug_files::Debug<'a>, &'a String> {
        self.debug.get_or_init(|| debug_files::find(self)).as_ref()
    }

    pub fn require_debug_info(&'a self) -> Result<(), Error> {
        self.debug().map(drop).map_err(|detail| Error::NoDebugInfo { path: self.path.clone(), detail: detail.clone() })
    }

    /// The compilation units, with only their root DIEs read.
    pub fn units(&'a self) -> &'a [&'a Unit<'a>] {
        self.units.get_or_init(|| {
            let Ok(debug) = self.debug() else { return Vec::new() };
            let numbers: Vec<usize> = debug.file.code_units().collect();
            self.gather(&numbers, |&number| debug.file.unit(self, number))
        })
    }

    /// Maps `items` in order, on all cores when the program is large.
    pub fn gather<T: Sync, I: IntoIterator<Item: Send>>(
        &'a self,
        items: &[T],
        each: impl Fn(&T) -> I + Sync + Send,
    ) -> Vec<I::Item> {
        if self.debug().is_ok_and(|debug| debug.file.size() > PARALLEL_SIZE) {
            items.par_iter().flat_map_iter(each).collect()
        } else {
            items.iter().flat_map(each).collect()
        }
    }

    /// Every function that has code. Their bodies are still read on first use.
    pub fn functions(&'a self) -> Vec<&'a Function<'a>> {
        self.gather(self.units(), |unit| unit.functions())
    }

    pub fn function_at(&'a self, address: FileAddr) -> Option<&'a Function<'a>> {
        let units = self.units_by_address.get_or_init(|| {
            let ranges = |&unit: &&'a Unit<'a>| unit.ranges().into_iter().map(move |range| (range, unit));
            self.gather(self.units(), ranges).into_iter().collect()
        });
        units.find(address)?.function_at(address)
    }

    /// Assemblers are left out, unless there is nothing else.
    pub fn producers(&'a self) -> std::collections::BTreeSet<String> {
        let has_compiled = self.units().iter().any(|unit| !unit.is_assembly());
        let units = self.units().iter().filter(|unit| !has_compiled || !unit.is_assembly());
        units.map(|unit| unit.producer_text()).filter(|text| !text.is_empty()).map(Into::into).collect()
    }

    /// Whether the build has more than `-g1`. Assembly units have no variables at any level, and so do not count.
    pub fn describes_variables(&'a self) -> bool {
        let mut compiled = self.units().iter().filter(|unit| !unit.is_assembly()).peekable();
        compiled.peek().is_none() || compiled.any(|unit| unit.describes_variables())
    }

    pub fn call_frames(&'a self) -> &'a CallFrames<'a> {
        self.frames.get_or_init(|| CallFrames::new(self))
    }

    /// The demangled name of the ELF symbol that starts at an address.
    pub fn symbol_at(&'a self, address: FileAddr) -> Option<String> {
        let name = self.elf.symbol_at(address).or_else(|| self.debug().ok()?.separate.as_ref()?.symbol_at(address))?;
        Some(addr2line::demangle_auto(name.into(), None).into_owned())
    }

    /// The demangled name of the function that an address is in, by the ELF symbols.
    pub fn symbol_around(&'a self, address: FileAddr) -> Option<String> {
        let name =
            self.elf.symbol_around(address).or_else(|| self.debug().ok()?.separate.as_ref()?.symbol_around(address))?;
        Some(addr2line::demangle_auto(name.into(), None).into_owned())
    }

    /// What could not be read so far. A result that left any of it out is incomplete.
    pub fn damage(&self) -> Vec<String> {
        self.damage.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    fn note_damage(&self, what: String) {
        self.damage.lock().unwrap_or_else(PoisonError::into_inner).insert(format!("{}: {what}", self.path.display()));
    }
}
