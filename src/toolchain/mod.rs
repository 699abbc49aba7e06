//! Building a source file into a program, in a folder that goes when the program does, and the jobs that build many.

pub mod bisect;
mod debuggers;
pub mod dossier;
pub mod flags;
pub mod hunt;
pub mod journal;
mod limited;
mod passes;
pub mod reduce;
pub mod suite;
pub mod workers;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::error::Error;
use crate::expect::guality::Recipe;
use crate::program::unit::Language;
use crate::source::{Source, Sources, language_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    Compiled(Language),
    Assembly,
}

impl SourceKind {
    /// `None` for anything that cannot be built by itself, headers included.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "s" | "S" => Some(Self::Assembly),
            "h" | "hh" | "hpp" | "hxx" | "inl" | "inc" => None,
            _ => language_of(path).map(Self::Compiled),
        }
    }

    /// The same, unless the file is a program whatever its name.
    pub fn of_file(path: &Path) -> Option<Self> {
        Self::of(path).filter(|_| !crate::files::is_elf(path))
    }

    pub fn default_compiler(self) -> &'static str {
        match self {
            Self::Compiled(Language::C) => "cc -O2",
            Self::Compiled(Language::Cpp) => "c++ -O2",
            Self::Compiled(Language::Rust) => "rustc -C opt-level=2 --edition 2021",
            Self::Assembly => "cc",
        }
    }

    pub fn is_built_by(self, compiler: &str) -> bool {
        compiler.contains("rustc") == (self == Self::Compiled(Language::Rust))
    }
}

/// A program to run, and how it came to be.
pub struct Target {
    pub program: PathBuf,
    /// Empty unless we built it.
    pub command: Vec<String>,
    /// What the compiler wrote to its standard error.
    remarks: String,
    source: Option<PathBuf>,
    _folder: Option<TempDir>,
}

impl Target {
    /// Builds `path` if it is a source file.
    pub fn prepare(path: &Path, compiler: Option<&str>) -> Result<Self, Error> {
        match (SourceKind::of_file(path), compiler) {
            (Some(kind), _) => Self::build(path, kind, compiler.unwrap_or(kind.default_compiler())),
            (None, None) => Ok(Self {
                program: path.into(),
                command: Vec::new(),
                remarks: String::new(),
                source: None,
                _folder: None,
            }),
            (None, Some(_)) => {
                Err(Error::Request(format!("--cc builds source files, and {} is not one", path.display())))
            }
        }
    }

    /// The target and its unoptimized build: `reference` if that is given, which may be a source too.
    pub fn with_reference(
        path: &Path,
        compiler: Option<&str>,
        reference: Option<&Path>,
    ) -> Result<(Self, Self), Error> {
        let source = reference.unwrap_or(path);
        let kind = SourceKind::of_file(source).filter(|kind| *kind != SourceKind::Assembly);
        if reference.is_none() && kind.is_none() {
            crate::files::require_file(path)?;
            return Err(Error::Request(format!(
                "{} is not a source, so name its unoptimized build too, as in `dwcheck ./prog-O2 diff ./prog-O0`",
                path.display()
            )));
        }
        let own = compiler.filter(|_| SourceKind::of_file(path).is_some() || kind.is_none());
        let plain = kind.map(|kind| flags::unoptimized(compiler.unwrap_or(kind.default_compiler()))).transpose()?;
        std::thread::scope(|scope| {
            let reference = scope.spawn(|| Self::prepare(source, plain.as_deref()));
            Ok((Self::prepare(path, own)?, reference.join().expect("building does not panic")?))
        })
    }

    fn build(source: &Path, kind: SourceKind, compiler: &str) -> Result<Self, Error> {
        crate::files::require_file(source)?;
        let mut words = flags::split(compiler)?;
        let sets_level =
            |word: &String| ["-g", "-g0", "-g1", "-g2", "-g3"].contains(&word.as_str()) || word.contains("debuginfo=");
        // Assembly brings its own debug info, to which the assembler must add nothing.
        if kind != SourceKind::Assembly && !words.iter().any(sets_level) {
            words.push("-g".into());
        }
        let folder = temporary_folder()?;
        let program = folder.path().join("a.out");
        let recipe = Recipe::of(&Source::read(source)?)?;
        let others = recipe.other_sources.iter().map(|name| Path::new(".").join(source.with_file_name(name)));
        let arguments = build_arguments(&[words.clone(), recipe.options(&words)].concat(), source, &program);
        let output = Command::new(&words[0]).args(others).args(arguments).stdin(Stdio::null()).output();
        let output = output.map_err(|error| {
            Error::Request(limited::not_started(&words[0], &error) + ", or name another compiler with --cc")
        })?;
        let remarks = String::from_utf8_lossy(&output.stderr).into_owned();
        if !output.status.success() {
            return Err(Error::Request(format!(
                "`{compiler}` could not build {}:\n{}",
                source.display(),
                remarks.trim_end()
            )));
        }
        Ok(Self { program, command: words, remarks, source: Some(source.into()), _folder: Some(folder) })
    }

    /// The command that built it, if we did.
    pub fn compiler(&self) -> Option<String> {
        self.source.as_ref().map(|_| flags::join(self.command.iter().map(String::as_str)))
    }

    /// The whole command that builds it from a source of this name.
    fn build_line(&self, name: &str) -> Option<String> {
        let arguments =
            build_arguments(self.source.as_ref().map(|_| &self.command)?, Path::new(name), Path::new("a.out"));
        Some(flags::join(
            self.command.first().map(String::as_str).into_iter().chain(arguments.iter().filter_map(|it| it.to_str())),
        ))
    }

    /// Its sources, looked for under the user's remappings first.
    pub fn sources(&self, remappings: &[(PathBuf, PathBuf)]) -> Sources {
        Sources::new(remappings.iter().cloned().chain(self.source_remapping()).collect())
    }

    /// Relative paths in an assembly file's debug info are taken to start at that file.
    fn source_remapping(&self) -> Option<(PathBuf, PathBuf)> {
        let assembly = self.source.as_ref().filter(|source| SourceKind::of(source) == Some(SourceKind::Assembly))?;
        Some((PathBuf::new(), assembly.parent()?.into()))
    }
}

fn temporary_folder() -> Result<TempDir, Error> {
    let folder = tempfile::Builder::new().prefix("dwcheck-").tempdir();
    folder.map_err(|error| Error::Request(format!("cannot make a temporary folder: {error}")))
}

/// What follows the compiler's name.
fn build_arguments(words: &[String], source: &Path, program: &Path) -> Vec<OsString> {
    let names_crate = words.iter().any(|word| word.starts_with("--crate-name")) || is_crate_name(source);
    let extra: &[&str] = match SourceKind::of(source) {
        Some(SourceKind::Compiled(Language::Rust)) if names_crate => &[],
        Some(SourceKind::Compiled(Language::Rust)) => &["--crate-name", "main"],
        Some(SourceKind::Compiled(Language::Cpp)) => &["-lstdc++", "-lm", "-pthread"],
        _ => &["-lm", "-pthread"],
    };
    // Libraries must follow the file that needs them, and a name that starts with `-` is not an option.
    let (libraries, options): (Vec<_>, Vec<_>) = words[1..]
        .iter()
        .map(OsString::from)
        .partition(|word| word.as_encoded_bytes().starts_with(b"-l") && word.len() > 2);
    let named = if source.to_string_lossy().starts_with('-') { Path::new(".").join(source) } else { source.into() };
    [options, vec![named.into(), "-o".into(), program.into()], libraries, extra.iter().map(Into::into).collect()]
        .concat()
}

fn is_crate_name(source: &Path) -> bool {
    source
        .file_stem()
        .and_then(|stem| stem.to_str())
        .is_some_and(|stem| stem.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)))
}
