//! Line tables, with GCC's location views counted.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use gimli::LineInstruction;

use super::Slice;
use super::debug_files::path_of;
use super::unit::Unit;
use crate::addr::{AddrRange, FileAddr};

/// Which of the line-table rows at one address is meant. GCC numbers them, so that statements which left no code can
/// still have their own variable locations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct View(pub u32);

impl View {
    /// After every statement at the address: the state that a debugger without views shows.
    pub const LAST: Self = Self(u32::MAX);
}

#[derive(Debug)]
pub struct SourceFile {
    pub path: PathBuf,
    /// The path as text.
    pub name: String,
    pub md5: Option<[u8; 16]>,
}

impl SourceFile {
    /// Whether a user could mean this file by `path`: its last components, or a way to it from here.
    pub fn is_named(&self, path: &Path) -> bool {
        let same_file = || path.canonicalize().is_ok_and(|real| self.path.canonicalize().is_ok_and(|own| own == real));
        self.path.file_name() == path.file_name() && (self.path.ends_with(tidy(path)) || same_file())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SourceLine<'a> {
    pub file: &'a SourceFile,
    pub line: u32,
}

impl SourceLine<'_> {
    pub fn same_file(self, other: Self) -> bool {
        std::ptr::eq(self.file, other.file) || self.file.path == other.file.path
    }

    /// Whether this line is in the same file as `other`, and not above it.
    pub fn is_from(self, other: Self) -> bool {
        self.same_file(other) && self.line >= other.line
    }
}

impl PartialEq for SourceLine<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.line == other.line && self.same_file(*other)
    }
}

impl fmt::Display for SourceLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.path.file_name().unwrap_or_default().display(), self.line)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub address: FileAddr,
    pub view: View,
    file: u32,
    pub line: u32,
    pub column: u32,
    pub is_stmt: bool,
    pub prologue_end: bool,
    pub has_discriminator: bool,
}

#[derive(Default)]
pub struct LineTable {
    /// The files are indexed by DWARF's file numbers.
    files: Vec<Option<SourceFile>>,
    rows: OnceLock<Vec<Row>>,
}

fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

impl LineTable {
    /// Reads the file names only.
    pub(super) fn read<'a>(unit: &'a Unit<'a>) -> Self {
        let Some(header) = unit.raw.line_program.as_ref().map(|program| program.header()) else {
            return Self::default();
        };
        let path =
            |value| Some(path_of(unit.checked("a file name", unit.file.dwarf.attr_string(&unit.raw, value))?.slice()));
        let file = |entry: &gimli::FileEntry<Slice<'a>>| {
            // Folder 0 is the compilation folder itself.
            let is_compilation_folder = entry.directory_index() == 0 && unit.raw.comp_dir.is_some();
            let folder = if is_compilation_folder { None } else { entry.directory(header).and_then(path) };
            let path = tidy(&unit.folder().join(folder.unwrap_or(Path::new(""))).join(path(entry.path_name())?));
            let md5 = header.file_has_md5().then(|| *entry.md5()).filter(|sum| *sum != [0; 16]);
            Some(SourceFile { name: path.to_string_lossy().into_owned(), path, md5 })
        };
        let mut files = Vec::new();
        // Before DWARF 5, files are numbered from 1.
        if header.version() < 5 {
            files.push(None);
        }
        files.extend(header.file_names().iter().map(file));
        Self { files, rows: OnceLock::new() }
    }

    pub fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.files.iter().flatten()
    }

    pub(super) fn file(&self, number: u64) -> Option<&SourceFile> {
        self.files.get(usize::try_from(number).ok()?)?.as_ref()
    }

    /// Gives `None` for line 0, which marks code that belongs to no line.
    pub fn source_line(&self, row: &Row) -> Option<SourceLine<'_>> {
        if row.line == 0 {
            return None;
        }
        Some(SourceLine { file: self.file(row.file.into())?, line: row.line })
    }
}

impl<'a> Unit<'a> {
    /// Every row of live code, in order of address and then of view.
    pub fn rows(&'a self) -> &'a [Row] {
        self.lines().rows.get_or_init(|| self.read_rows())
    }

    pub(super) fn read_rows(&'a self) -> Vec<Row> {
        let mut rows = Vec::new();
        self.checked("the line table", read_rows(self.skeleton(), &mut rows));
        rows.sort_by_key(|row| row.address);
        rows.shrink_to_fit();
        rows
    }

    pub fn rows_in(&'a self, range: AddrRange) -> &'a [Row] {
        rows_in(self.rows(), range)
    }
}

/// The rows within a range. `rows` must be in order of address.
pub fn rows_in(rows: &[Row], range: AddrRange) -> &[Row] {
    let rows = &rows[rows.partition_point(|row| row.address < range.start)..];
    &rows[..rows.partition_point(|row| row.address < range.end)]
}

fn read_rows<'a>(unit: &'a Unit<'a>, rows: &mut Vec<Row>) -> gimli::Result<()> {
    let Some(mut program) = unit.raw.line_program.clone() else { return Ok(()) };
    let mut state = gimli::LineRow::new(program.header());
    let mut instructions = program.header().instructions();
    let mut view = 0;
    let mut sequence_start = rows.len();
    while let Some(instruction) = instructions.next_instruction(program.header())? {
        let before = state.address();
        let sets_address = matches!(instruction, LineInstruction::SetAddress(_));
        let keeps_view = matches!(instruction, LineInstruction::FixedAddPc(_));
        let emits = state.execute(instruction, &mut program)?;
        if sets_address || (state.address() != before && !keeps_view) {
            view = 0;
        }
        if !emits {
            continue;
        }
        if state.end_sequence() {
            // Rows at the end address cover no code, and a discarded function's sequence starts outside the code.
            let is_live = rows.get(sequence_start).is_some_and(|row| unit.program.elf.is_code(row.address));
            let covering = rows[sequence_start..].partition_point(|row| row.address.0 < state.address());
            rows.truncate(sequence_start + if is_live { covering } else { 0 });
            view = 0;
            sequence_start = rows.len();
        } else {
            rows.push(Row {
                address: FileAddr(state.address()),
                view: View(view),
                file: state.file_index() as u32,
                line: state.line().map_or(0, |line| line.get() as u32),
                column: match state.column() {
                    gimli::ColumnType::LeftEdge => 0,
                    gimli::ColumnType::Column(column) => column.get() as u32,
                },
                is_stmt: state.is_stmt(),
                prologue_end: state.prologue_end(),
                has_discriminator: state.discriminator() != 0,
            });
            view += 1;
        }
        state.reset(program.header());
    }
    Ok(())
}
