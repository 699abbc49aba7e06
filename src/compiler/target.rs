//! A program to run: a file as it is, or a source that is built in a folder which goes when the target does.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Compiler, Error, Scratch, SourceKind, tool};
use crate::expect::guality::Recipe;
use crate::files;
use crate::limits::Limits;
use crate::source::{Source, Sources};
use crate::tracee::TwinTrees;

pub struct Target {
    /// The file as the user named it.
    pub path: PathBuf,
    /// The ELF file.
    pub program: PathBuf,
    /// Where its libraries are, if it stands in for a program of another tree.
    pub twin_trees: Option<TwinTrees>,
    build: Option<Build>,
}

struct Build {
    kind: SourceKind,
    /// The user's command with `-g`, and without the source's own options.
    compiler: Compiler,
    /// The options in the source's directives that were not passed on.
    refused_options: Vec<String>,
    /// What the compiler wrote to its standard error.
    messages: String,
    /// This is `None` if the program lies in another's folder.
    _folder: Option<Scratch>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Optimization {
    AsGiven,
    Off,
}

impl Target {
    /// Builds `path` if it is a source file.
    pub fn prepare(path: &Path, compiler: Option<&Compiler>, limits: Limits<'_>) -> Result<Self, Error> {
        match SourceKind::of_file(path) {
            Some(kind) => Self::build(path, kind, compiler, Optimization::AsGiven, limits),
            None if compiler.is_some() => Err(Error::NotASource(path.into())),
            None => Ok(Self::of_file(path, None)),
        }
    }

    pub fn of_file(path: &Path, twin_trees: Option<TwinTrees>) -> Self {
        Self { path: path.into(), program: path.into(), twin_trees, build: None }
    }

    /// Gives the target and its unoptimized build. That is made from `reference`, or without one from the target's
    /// source.
    pub fn with_reference(
        path: &Path,
        compiler: Option<&Compiler>,
        reference: Option<&Path>,
        limits: Limits<'_>,
    ) -> Result<(Self, Self), Error> {
        let reference_path = reference.unwrap_or(path);
        let Some(kind @ SourceKind::Compiled(_)) = SourceKind::of_file(reference_path) else {
            if reference.is_none() {
                files::require_file(path)?;
                return Err(Error::NoReference(path.into()));
            }
            return Ok((Self::prepare(path, compiler, limits)?, Self::prepare(reference_path, None, limits)?));
        };
        // When only the reference is a source, the compiler is for that alone.
        let own_compiler = if SourceKind::of_file(path).is_some() { compiler } else { None };
        std::thread::scope(|scope| {
            let reference = scope.spawn(|| Self::build(reference_path, kind, compiler, Optimization::Off, limits));
            let target = Self::prepare(path, own_compiler, limits)?;
            Ok((target, reference.join().expect("building does not panic")?))
        })
    }

    /// Stands for a program that has been linked from a source and more.
    pub(super) fn built(source: &Path, program: PathBuf, kind: SourceKind, compiler: Compiler) -> Self {
        let build = Build { kind, compiler, refused_options: Vec::new(), messages: String::new(), _folder: None };
        Self { path: source.into(), program, twin_trees: None, build: Some(build) }
    }

    pub fn can_be_built_unoptimized(&self) -> bool {
        self.build.as_ref().is_some_and(|build| matches!(build.kind, SourceKind::Compiled(_)))
    }

    pub fn unoptimized(source: &Path, compiler: Option<&Compiler>, limits: Limits<'_>) -> Result<Self, Error> {
        let kind = SourceKind::of_file(source).ok_or_else(|| Error::NoReference(source.into()))?;
        Self::build(source, kind, compiler, Optimization::Off, limits)
    }

    fn build(
        source: &Path,
        kind: SourceKind,
        compiler: Option<&Compiler>,
        optimization: Optimization,
        limits: Limits<'_>,
    ) -> Result<Self, Error> {
        let given = compiler.cloned().unwrap_or_else(|| Compiler::default_for(kind));
        // Assembly brings its own debug info, to which the assembler must add nothing.
        let compiler = if kind == SourceKind::Assembly { given.clone() } else { given.with_debug_info() };
        let recipe = Recipe::of(&Source::read(source)?)?;
        let options = recipe.options(compiler.words());
        let mut whole = compiler.with(&options.passed);
        if optimization == Optimization::Off {
            whole = whole.unoptimized(kind);
        }
        let folder = Scratch::new()?;
        let program = folder.path().join("a.out");
        let mut command = Command::new(&whole.words[0]);
        command.args(recipe.other_sources.iter().map(|name| as_operand(&source.with_file_name(name))));
        let finished = tool::run(command.args(build_arguments(&whole, kind, source, &program)), limits)?;
        if !finished.succeeded {
            let compiler = if optimization == Optimization::Off { whole } else { given };
            return Err(Error::Rejected { compiler, path: source.into(), messages: finished.errors });
        }
        let build = Build {
            kind,
            compiler,
            refused_options: options.refused,
            messages: finished.errors,
            _folder: Some(folder),
        };
        Ok(Self { path: source.into(), program, twin_trees: None, build: Some(build) })
    }

    /// The command that built it, if we did.
    pub fn compiler(&self) -> Option<&Compiler> {
        self.build.as_ref().map(|build| &build.compiler)
    }

    /// The words of that command, or none.
    pub fn command(&self) -> &[String] {
        self.compiler().map_or(&[], Compiler::words)
    }

    pub fn refused_options(&self) -> &[String] {
        self.build.as_ref().map_or(&[], |build| &build.refused_options)
    }

    pub(super) fn compiler_messages(&self) -> &str {
        self.build.as_ref().map_or("", |build| &build.messages)
    }

    /// The whole command that builds it from a source of this name.
    pub fn build_line(&self, name: &str) -> Option<String> {
        let Build { compiler, kind, .. } = self.build.as_ref()?;
        let arguments = build_arguments(compiler, *kind, Path::new(name), Path::new("a.out"));
        let arguments = arguments.iter().map(|argument| argument.to_string_lossy());
        Some(tool::join(std::iter::once(compiler.words[0].as_str().into()).chain(arguments)))
    }

    /// Its sources, which are looked for under the user's `source_map` first.
    pub fn sources(&self, source_map: &[(PathBuf, PathBuf)]) -> Sources {
        let mut source_map = source_map.to_vec();
        // Relative paths in an assembly file's debug info are taken to start at that file.
        if self.build.as_ref().is_some_and(|build| build.kind == SourceKind::Assembly) {
            source_map.push((PathBuf::new(), self.path.with_file_name("")));
        }
        Sources::new(source_map)
    }
}

/// A path in a form that a compiler cannot take for an option or for a file of options.
pub(super) fn as_operand(path: &Path) -> OsString {
    let is_ambiguous = path.to_string_lossy().starts_with(['-', '@']);
    if is_ambiguous { Path::new(".").join(path).into() } else { path.into() }
}

/// What follows the compiler's name.
fn build_arguments(compiler: &Compiler, kind: SourceKind, source: &Path, program: &Path) -> Vec<OsString> {
    let names_crate = compiler.words.iter().any(|word| word.starts_with("--crate-name")) || is_crate_name(source);
    let added = if kind == SourceKind::RUST && !names_crate { &["--crate-name", "main"] } else { kind.libraries() };
    // Libraries must follow the file that needs them.
    let (libraries, options): (Vec<&String>, Vec<&String>) =
        compiler.words[1..].iter().partition(|word| is_library(word));
    let mut arguments: Vec<OsString> = options.into_iter().map(Into::into).collect();
    arguments.extend([as_operand(source), "-o".into(), program.into()]);
    arguments.extend(libraries.into_iter().map(Into::into));
    arguments.extend(added.iter().map(Into::into));
    arguments
}

pub(super) fn is_library(word: &str) -> bool {
    word.starts_with("-l") && word.len() > 2
}

pub(super) fn is_crate_name(source: &Path) -> bool {
    let stem = source.file_stem().and_then(|stem| stem.to_str());
    stem.is_some_and(|stem| stem.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)))
}
