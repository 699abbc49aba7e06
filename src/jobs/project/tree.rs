//! The programs and libraries that lie in a build tree.

use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::files;
use crate::program::Loader;

/// These hold what a build system has compiled to try the compiler out, and a version control system's own files.
const PASSED_OVER: [&str; 4] = ["CMakeFiles", "meson-private", "incremental", ".git"];

#[derive(Debug, thiserror::Error)]
#[error("{} has no x86-64 program or shared library with debug info; build it with -g", .0.display())]
struct NoBinaries(PathBuf);

/// Lists those that have debug info, in order of path. Links are not followed, so each is listed once.
pub fn binaries_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut found = Vec::new();
    let is_entered =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !PASSED_OVER.iter().any(|name| entry.file_name() == *name);
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_entered) {
        let entry = entry.map_err(|error| files::Error::Read {
            path: error.path().unwrap_or(folder).into(),
            source: error.into(),
        })?;
        if entry.file_type().is_file() && files::is_elf(entry.path()) && is_linked_with_debug_info(entry.path()) {
            found.push(entry.into_path());
        }
    }
    if found.is_empty() { Err(Error::refused(NoBinaries(folder.into()))) } else { Ok(found) }
}

fn is_linked_with_debug_info(path: &Path) -> bool {
    let loader = Loader::default();
    loader.open(path).is_ok_and(|program| !program.elf.is_object_file() && program.require_debug_info().is_ok())
}
