//! The command that a project compiles one of its files with, from its `compile_commands.json`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Compiler, Error, tool};
use crate::files;

/// These are followed by a path, in the same word or in the next.
const PATH_OPTIONS: [&str; 7] = ["-I", "-L", "-iquote", "-isystem", "-idirafter", "-include", "-imacros"];
/// These only say what is written, and where. The first four are followed by a name.
const OUTPUT_OPTIONS: [&str; 8] = ["-o", "-MF", "-MT", "-MQ", "-c", "-MD", "-MMD", "-MP"];

#[derive(Deserialize)]
struct Entry {
    directory: PathBuf,
    file: PathBuf,
    arguments: Option<Vec<String>>,
    command: Option<String>,
}

/// A command's words, with the relative paths in its options taken to start at `folder`.
fn rooted(words: &[String], folder: &Path) -> Vec<String> {
    let root = |path: &str| folder.join(path).to_string_lossy().into_owned();
    let (mut kept, mut words) = (Vec::new(), words.iter());
    while let Some(word) = words.next() {
        match PATH_OPTIONS.iter().find_map(|option| Some((option, word.strip_prefix(option)?))) {
            Some((option, "")) => kept.extend([option.to_string(), root(words.next().map_or("", String::as_str))]),
            Some((option, path)) if !path.starts_with('-') => kept.push(format!("{option}{}", root(path))),
            _ if kept.is_empty() && word.contains('/') => kept.push(root(word)),
            _ => kept.push(word.clone()),
        }
    }
    kept
}

impl Compiler {
    /// `database` is the file, or the folder that has it.
    pub fn from_database(database: &Path, source: &Path) -> Result<Self, Error> {
        let path = if database.is_dir() { database.join("compile_commands.json") } else { database.into() };
        let bytes = files::read(&path)?;
        let text = files::text_of(&path, &bytes)?.trim_start_matches('\u{feff}');
        let entries: Vec<Entry> =
            serde_json::from_str(text).map_err(|source| Error::BadDatabase { path: path.clone(), source })?;
        let real = source.canonicalize().map_err(files::Error::reading(source))?;
        let is_source = |folder: &Path, name: &Path| folder.join(name).canonicalize().is_ok_and(|own| own == real);
        let entry = entries.into_iter().find(|entry| is_source(&entry.directory, &entry.file));
        let entry = entry.ok_or_else(|| Error::NotInDatabase { path, file: source.into() })?;
        let words = entry.arguments.map_or_else(|| tool::split(&entry.command.unwrap_or_default()), Ok)?;
        let (mut kept, mut words) = (Vec::new(), words.into_iter());
        while let Some(word) = words.next() {
            if OUTPUT_OPTIONS[..4].contains(&word.as_str()) {
                words.next();
            } else if !OUTPUT_OPTIONS.contains(&word.as_str()) && !is_source(&entry.directory, Path::new(&word)) {
                kept.push(word);
            }
        }
        tool::join(rooted(&kept, &entry.directory)).parse()
    }

    /// The same command, for a copy of a source that is compiled in another folder.
    pub fn as_from_another_folder(&self, source: &Path) -> Result<Self, Error> {
        let here = std::env::current_dir().map_err(Error::Scratch)?;
        let compiler = Self::of_words(rooted(&self.words, &here));
        if super::SourceKind::of_name(source) == Some(super::SourceKind::RUST) {
            return Ok(compiler);
        }
        Ok(compiler.with(&[format!("-I{}", here.join(source).with_file_name("").display())]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_command_loses_its_output_and_keeps_its_headers() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().display();
        std::fs::write(folder.path().join("a.c"), "").unwrap();
        let entry = serde_json::json!([{ "directory": folder.path(), "file": "a.c", "command": "cc -Iinc -I /usr -DX=\"a b\" -MD -MF a.d -o a.o -c a.c" }]);
        std::fs::write(folder.path().join("compile_commands.json"), entry.to_string()).unwrap();
        let compiler = Compiler::from_database(folder.path(), &folder.path().join("a.c")).unwrap();
        assert_eq!(compiler.words(), ["cc", &format!("-I{root}/inc"), "-I", "/usr", "-DX=a b"]);
    }
}
