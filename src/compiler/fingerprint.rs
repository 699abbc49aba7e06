//! Telling one build of a compiler from the next at the same path. A version says too little, since a developer's
//! rebuild keeps it, and so does the command's own file, which may be a script or a thin driver.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use md5::{Digest, Md5};

use super::{Compiler, Error, Scratch, SourceKind, tool};
use crate::files;
use crate::limits::Limits;

pub struct Fingerprint {
    /// A digest of the size and time of every file that takes part in a build.
    pub digest: String,
    /// When the newest of those files was written.
    pub modified: SystemTime,
}

impl Fingerprint {
    /// `other_words` are those of another command whose files count too.
    pub fn of(
        compiler: &Compiler,
        kind: SourceKind,
        other_words: &[String],
        limits: Limits<'_>,
    ) -> Result<Self, Error> {
        let mut names = loaded_by(compiler, kind, limits)?;
        names.extend(compiler.words.iter().chain(other_words).cloned());
        let mut digest = Md5::new();
        let mut newest = SystemTime::UNIX_EPOCH;
        for path in names.iter().filter_map(|name| find(name)).collect::<BTreeSet<_>>() {
            let Ok((size, modified)) = path.metadata().and_then(|found| Ok((found.len(), found.modified()?))) else {
                continue;
            };
            digest.update(format!("{} {size} {modified:?}\n", path.display()));
            newest = newest.max(modified);
        }
        Ok(Self { digest: hex::encode(digest.finalize()), modified: newest })
    }
}

/// Builds an empty program, and has the dynamic loader name every program and library that this starts.
fn loaded_by(compiler: &Compiler, kind: SourceKind, limits: Limits<'_>) -> Result<Vec<String>, Error> {
    let (name, text) =
        if kind == SourceKind::RUST { ("empty.rs", "fn main() {}\n") } else { ("empty.c", "int main(void) {}\n") };
    let scratch = Scratch::new()?;
    let source = scratch.path().join(name);
    std::fs::write(&source, text).map_err(files::Error::writing(&source))?;
    let mut command = compiler.command();
    command.arg(&source).arg("-o").arg(scratch.path().join("empty")).env("LD_DEBUG", "files");
    let finished = tool::run(&mut command, limits)?;
    let name_in = |line: &str| {
        let (_, name) = line.split_once("calling init: ").or(line.split_once("initialize program: "))?;
        Some(name.to_owned())
    };
    Ok(finished.errors.lines().filter_map(name_in).collect())
}

/// The file that a word names, as a program on the path or else as a path.
pub(super) fn find(name: &str) -> Option<PathBuf> {
    let mut candidates = Vec::new();
    if !name.contains('/') {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        candidates.extend(std::env::split_paths(&folders).map(|folder| folder.join(name)));
    }
    candidates.push(Path::new(name).into());
    candidates.into_iter().find(|path| path.is_file())?.canonicalize().ok()
}
