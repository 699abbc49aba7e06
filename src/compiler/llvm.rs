//! Finding and running LLVM's own tools.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::fingerprint::find;
use super::{Compiler, Error, tool};
use crate::limits::Limits;

/// IR has had debug records since the first of these versions.
const VERSIONS: std::ops::RangeInclusive<u32> = 19..=40;

/// Where the tools of one LLVM are: a folder, and what follows each name.
#[derive(Clone, Debug)]
pub struct Llvm {
    folder: PathBuf,
    suffix: String,
}

impl Llvm {
    /// Looks in `folder` if one is given, then beside a compiler, and then for the newest on the path.
    pub fn find(folder: Option<&Path>, compiler: Option<&Compiler>) -> Result<Self, Error> {
        let suffixes = || std::iter::once(String::new()).chain(VERSIONS.rev().map(|version| format!("-{version}")));
        let in_folder = |folder: &Path| {
            let suffix = suffixes().find(|suffix| folder.join(format!("opt{suffix}")).is_file())?;
            Some(Self { folder: folder.canonicalize().ok()?, suffix })
        };
        if let Some(folder) = folder {
            return in_folder(folder)
                .or_else(|| in_folder(&folder.join("bin")))
                .ok_or_else(|| Error::NoLlvm(format!("in {}", folder.display())));
        }
        let beside = |program: &str| in_folder(find(program)?.parent()?);
        let newest = || {
            VERSIONS.rev().map(|version| format!("opt-{version}")).chain(["opt".into()]).find_map(|name| beside(&name))
        };
        let of_clang = compiler
            .map(|compiler| &compiler.words[0])
            .filter(|program| program.contains("clang") || program.contains("opt"));
        of_clang.and_then(|program| beside(program)).or_else(newest).ok_or_else(|| Error::NoLlvm("on the path".into()))
    }

    pub fn path(&self, tool: &str) -> PathBuf {
        self.folder.join(format!("{tool}{}", self.suffix))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Runs a tool in a folder, and gives what it prints.
    pub fn run<S: AsRef<OsStr>>(
        &self,
        tool: &'static str,
        arguments: &[S],
        folder: &Path,
        limits: Limits<'_>,
    ) -> Result<String, Error> {
        const MAX_LINES: usize = 4;
        let mut command = Command::new(self.path(tool));
        let finished =
            tool::run(command.args(arguments).current_dir(folder).env("LLVM_DISABLE_SYMBOLIZATION", "1"), limits)?;
        if !finished.succeeded {
            return Err(Error::ToolFailed {
                tool,
                messages: finished.errors.lines().take(MAX_LINES).collect::<Vec<_>>().join("\n"),
            });
        }
        Ok(String::from_utf8_lossy_owned(finished.output))
    }
}
