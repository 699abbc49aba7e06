//! Compilers: which one a command runs, how it builds a source, and how its passes are turned off. Nothing here runs or
//! judges the program that is built.

mod database;
mod fingerprint;
pub mod harness;
mod leftovers;
pub mod llvm;
pub mod passes;
mod target;
pub mod tool;

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub use fingerprint::Fingerprint;
pub use leftovers::{Scratch, clean_up_and};
pub use target::Target;

use crate::limits::Limits;
use crate::program::producer::Family;
use crate::program::unit::Language;
use crate::source::language_of;
use crate::{expect, files};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not a command")]
    NotACommand(String),
    #[error("cannot run {program}: {source}; install it (on Debian, `apt install {}`)", tool::package_of(program))]
    NotStarted { program: String, source: std::io::Error },
    #[error("{program} hit the time limit of {} s (--timeout)", limit.as_secs_f64())]
    Timeout { program: String, limit: Duration },
    #[error("the job was interrupted")]
    Interrupted,
    #[error("`{compiler}` could not build {}:\n{}", path.display(), messages.trim_end())]
    Rejected { compiler: Compiler, path: PathBuf, messages: String },
    #[error("--cc builds source files, and {} is not one", .0.display())]
    NotASource(PathBuf),
    #[error(
        "{} is not a source, so name its unoptimized build too, as in `dwcheck ./prog-O2 diff ./prog-O0`",
        .0.display()
    )]
    NoReference(PathBuf),
    #[error(
        "LLVM's `opt` is not {0}; install LLVM 19 or later (on Debian, `apt install llvm-22`), or name its folder with --llvm"
    )]
    NoLlvm(String),
    #[error("{} is not a compilation database: {source}", path.display())]
    BadDatabase { path: PathBuf, source: serde_json::Error },
    #[error("{} has no command for {}", path.display(), file.display())]
    NotInDatabase { path: PathBuf, file: PathBuf },
    #[error("{tool} failed:\n{messages}")]
    ToolFailed { tool: &'static str, messages: String },
    #[error("the compiler did not write an ELF object file")]
    NoObjectFile,
    #[error("cannot make a temporary folder or file: {0}")]
    Scratch(std::io::Error),
    #[error(transparent)]
    File(#[from] files::Error),
    #[error(transparent)]
    Directive(#[from] expect::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    Compiled(Language),
    Assembly,
}

impl SourceKind {
    pub const RUST: Self = Self::Compiled(Language::Rust);

    /// Goes by the name alone, and gives `None` for anything that cannot be built by itself, headers included.
    pub fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "s" | "S" => Some(Self::Assembly),
            "h" | "hh" | "hpp" | "hxx" | "inl" | "inc" => None,
            _ => language_of(path).map(Self::Compiled),
        }
    }

    /// The same, except that an ELF file is no source whatever its name.
    pub fn of_file(path: &Path) -> Option<Self> {
        if files::is_elf(path) { None } else { Self::of_name(path) }
    }

    /// What its programs are linked with.
    fn libraries(self) -> &'static [&'static str] {
        match self {
            Self::Compiled(Language::Rust) => &[],
            Self::Compiled(Language::Cpp) => &["-lstdc++", "-lm", "-pthread"],
            _ => &["-lm", "-pthread"],
        }
    }

    /// Whether a file is a source that can be built again at another level of optimization.
    pub fn is_compiled(path: &Path) -> bool {
        matches!(Self::of_file(path), Some(Self::Compiled(_)))
    }
}

/// What a compiler that is built on LLVM can write in place of a program.
#[derive(Clone, Copy)]
pub enum Emitted {
    Ir,
    Assembly,
}

/// A command that builds a source, such as `clang-22 -O2`.
#[derive(Clone, Debug)]
pub struct Compiler {
    /// The command as the user wrote it, which baselines and journals record.
    text: String,
    words: Vec<String>,
}

impl std::str::FromStr for Compiler {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(Self { text: text.into(), words: tool::split(text)? })
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Compiler {
    fn of_words(words: Vec<String>) -> Self {
        Self { text: tool::join(&words), words }
    }

    pub fn default_for(kind: SourceKind) -> Self {
        let text = match kind {
            SourceKind::Compiled(Language::C) => "cc -O2",
            SourceKind::Compiled(Language::Cpp) => "c++ -O2",
            SourceKind::Compiled(Language::Rust) => "rustc -C opt-level=2 --edition 2021",
            SourceKind::Assembly => "cc",
        };
        Self::of_words(text.split(' ').map(Into::into).collect())
    }

    /// The program, and then its options.
    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// The same command with more options at its end.
    pub fn with<S: AsRef<str>>(&self, options: &[S]) -> Self {
        if options.is_empty() {
            return self.clone();
        }
        let words = self.words.iter().cloned().chain(options.iter().map(|option| option.as_ref().into()));
        Self { text: format!("{} {}", self.text, tool::join(options)), words: words.collect() }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    /// What the compiler prints, in English, when it is given these options and no source.
    fn ask(&self, options: &[&str], limits: Limits<'_>) -> Result<String, Error> {
        let finished = tool::run(self.command().args(options).env("LC_ALL", "C"), limits)?;
        Ok(String::from_utf8_lossy_owned(finished.output))
    }

    /// Runs the command with more arguments, and gives its output. A failure is told as that of building `source`.
    fn invoke(&self, arguments: &[OsString], source: &Path, limits: Limits<'_>) -> Result<Vec<u8>, Error> {
        let finished = tool::run(self.command().args(arguments), limits)?;
        if !finished.succeeded {
            return Err(Error::Rejected { compiler: self.clone(), path: source.into(), messages: finished.errors });
        }
        Ok(finished.output)
    }

    pub fn emit(&self, source: &Path, emitted: Emitted, limits: Limits<'_>) -> Result<String, Error> {
        let options: &[&str] = match (SourceKind::of_name(source) == Some(SourceKind::RUST), emitted) {
            (false, Emitted::Ir) => &["-S", "-emit-llvm", "-fno-discard-value-names"],
            (false, Emitted::Assembly) => &["-S"],
            (true, Emitted::Ir) => &["--emit=llvm-ir"],
            (true, Emitted::Assembly) => &["--emit=asm"],
        };
        let output =
            self.with(options).invoke(&[target::as_operand(source), "-o".into(), "-".into()], source, limits)?;
        Ok(String::from_utf8_lossy_owned(output))
    }

    /// Compiles a source, with debug info, into an object file.
    pub fn compile(&self, source: &Path, object: &Path, limits: Limits<'_>) -> Result<(), Error> {
        let arguments = ["-c".into(), target::as_operand(source), "-o".into(), object.into()];
        self.with_debug_info().invoke(&arguments, source, limits).map(drop)
    }

    /// Asks the compiler what it is, since its name and its folder prove nothing.
    pub fn family(&self, limits: Limits<'_>) -> Result<Option<Family>, Error> {
        Ok(Family::of_description(&self.ask(&["--version"], limits)?))
    }

    pub fn version(&self, limits: Limits<'_>) -> Result<Option<String>, Error> {
        Ok(self.ask(&["--version"], limits)?.lines().next().map(Into::into))
    }

    fn with_debug_info(&self) -> Self {
        let sets_level =
            |word: &String| ["-g", "-g0", "-g1", "-g2", "-g3"].contains(&word.as_str()) || word.contains("debuginfo=");
        if self.words.iter().any(sets_level) { self.clone() } else { self.with(&["-g"]) }
    }

    /// The same command with nothing optimized, and with the same meaning for the source.
    fn unoptimized(&self, kind: SourceKind) -> Self {
        let mut kept = vec![self.words[0].clone()];
        for word in &self.words[1..] {
            let option = word.trim_start_matches("-C").trim_start_matches("--codegen=");
            let is_of_rustc =
                kind == SourceKind::RUST && (option.starts_with("opt-level=") || option.starts_with("lto"));
            if is_of_rustc || word.starts_with("-O") || word.starts_with("-flto") {
                kept.pop_if(|before| before == "-C" || before == "--codegen");
            } else {
                kept.push(word.clone());
            }
        }
        if kind == SourceKind::RUST {
            kept.push("-Copt-level=0".into());
            if !self.words.iter().any(|word| word.contains("debug-assertions")) {
                kept.push("-Cdebug-assertions=off".into());
            }
        } else {
            kept.push("-O0".into());
            if self.words.iter().any(|word| word == "-Os" || word == "-Oz") {
                kept.push("-D__OPTIMIZE_SIZE__".into());
            }
        }
        Self::of_words(kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unoptimized(command: &str, kind: SourceKind) -> String {
        command.parse::<Compiler>().unwrap().unoptimized(kind).to_string()
    }

    #[test]
    fn a_reference_keeps_the_meaning_and_loses_the_optimization() {
        let c = SourceKind::Compiled(Language::C);
        assert_eq!(unoptimized("lto/rustc/gcc -O3 -flto -DX=1", c), "lto/rustc/gcc -DX=1 -O0");
        assert_eq!(unoptimized("clang -Os", c), "clang -O0 -D__OPTIMIZE_SIZE__");
        assert_eq!(
            unoptimized("rustc -C opt-level=3 -Clto --edition 2021", SourceKind::RUST),
            "rustc --edition 2021 -Copt-level=0 -Cdebug-assertions=off"
        );
    }
}
