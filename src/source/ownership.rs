//! Which sources are the program's own. A binary also has units of libraries that were built elsewhere, such as the C
//! library's start files, and a missing source of theirs is no loss.

use std::path::{Component, Path};

use super::Sources;
use crate::program::Program;
use crate::program::lines::SourceFile;
use crate::program::unit::Unit;

/// A source file, with a unit that names it.
pub type FileOfUnit<'a> = (&'a SourceFile, &'a Unit<'a>);

/// The compiled files of a module that are not here.
#[derive(Default)]
pub struct Missing<'a> {
    pub own: Vec<FileOfUnit<'a>>,
    pub of_libraries: Vec<FileOfUnit<'a>>,
}

/// Leaves out names such as `<artificial>`, which compilers give to units that are not from a file.
pub fn compiled_files<'a>(program: &'a Program<'a>) -> impl Iterator<Item = FileOfUnit<'a>> {
    let all = program.units().iter().filter_map(|&unit| Some((unit.main_file()?, unit)));
    all.filter(|(file, _)| !file.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"<")))
}

impl Sources {
    /// A missing source is the program's own if it has `main`, if its folder is here, or if it was compiled in or
    /// below the same folder as one of the program's own.
    pub fn missing<'a>(&self, program: &'a Program<'a>) -> Missing<'a> {
        let main = program.elf.symbol("main").and_then(|address| program.function_at(address));
        let is_plainly_own = |&(file, unit): &FileOfUnit<'a>| {
            self.get(file, program).is_some()
                || main.is_some_and(|main| main.unit().is_part_of(unit))
                || self.candidates(file, program).any(|path| has_folder(&path))
        };
        let (plainly_own, others): (Vec<_>, Vec<_>) = compiled_files(program).partition(is_plainly_own);
        let mut own_builds: Vec<_> =
            plainly_own.iter().map(|(_, unit)| (unit.folder(), unit.producer_text())).collect();
        own_builds.sort_unstable();
        own_builds.dedup();
        let is_of_own_build = |(_, unit): &FileOfUnit<'a>| {
            own_builds.iter().any(|&(folder, producer)| match folder.parent() {
                Some(_) if folder.is_absolute() => unit.folder().starts_with(folder),
                // Distributions record `.` as the folder of every build.
                _ => unit.folder() == folder && unit.producer_text() == producer,
            })
        };
        let (mut own, of_libraries): (Vec<_>, Vec<_>) = others.into_iter().partition(is_of_own_build);
        own.extend(plainly_own.into_iter().filter(|(file, _)| self.get(file, program).is_none()));
        Missing { own, of_libraries }
    }
}

fn has_folder(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.as_os_str().is_empty() || folder.is_dir())
}

impl SourceFile {
    /// Whether the file belongs to the same project as the one that a unit compiles. A header of the system, or of a
    /// library, shares no more than the root with that file and with the folder of the build.
    pub fn is_of_project<'a>(&self, unit: &'a Unit<'a>) -> bool {
        let Some(own) = top_folder(&self.path) else { return true };
        let compiled = unit.main_file().and_then(|file| top_folder(&file.path));
        compiled == Some(own) || top_folder(unit.folder()) == Some(own)
    }
}

/// The first folder below the root, or `None` for a relative path.
fn top_folder(path: &Path) -> Option<Component<'_>> {
    if path.is_absolute() { path.components().nth(1) } else { None }
}
