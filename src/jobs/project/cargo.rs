//! Building a cargo project's tests with and without optimization, and pairing them.
//!
//! All builds share one folder, so that the paths which cargo compiles into a test are the same in each.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{Progress, Project, Refusal, Request, Status, Twin};
use crate::compiler::{self, Compiler, Scratch, tool};
use crate::error::Error;
use crate::files;
use crate::jobs::Settings;

const MANIFEST: &str = "Cargo.toml";
const BUILD_FOLDER: &str = "target/dwcheck";
const OPTIMIZED: &str = "3";
const UNOPTIMIZED: &str = "0";

/// One line of what cargo says about a build.
#[derive(Deserialize)]
struct Message {
    package_id: Option<String>,
    target: Option<CrateTarget>,
    profile: Option<Profile>,
    executable: Option<PathBuf>,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct CrateTarget {
    name: String,
    kind: Vec<String>,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Profile {
    test: bool,
}

/// The file names of two builds differ in their hashes, so programs are paired by this.
type Role = (Option<String>, Option<CrateTarget>, Option<Profile>);

pub(super) fn is_manifest(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name == MANIFEST)
}

/// The project's folder, if the path is that or its manifest.
pub(super) fn project_at(path: &Path) -> Option<PathBuf> {
    let folder = if is_manifest(path) { Path::new(".").join(path).with_file_name("") } else { path.into() };
    if folder.join(MANIFEST).is_file() { Some(folder) } else { None }
}

/// Debug assertions and overflow checks stay as the project has them, since its tests may count on their panics.
fn environment(root: &Path, level: &str) -> Vec<(&'static str, OsString)> {
    let settings = [
        ("CARGO_PROFILE_TEST_OPT_LEVEL", level),
        ("CARGO_PROFILE_TEST_DEBUG", "2"),
        ("CARGO_PROFILE_TEST_STRIP", "none"),
        ("CARGO_PROFILE_TEST_SPLIT_DEBUGINFO", "off"),
        ("CARGO_INCREMENTAL", "0"),
        // The tests then take the same turns in every run.
        ("RUST_TEST_THREADS", "1"),
    ];
    let mut all: Vec<_> = settings.into_iter().map(|(name, value)| (name, value.into())).collect();
    all.push(("CARGO_TARGET_DIR", root.join(BUILD_FOLDER).into()));
    all
}

/// The user's `cargo` command may have a toolchain or `--config`, and the user's arguments select the tests.
fn test_command(cargo: &Compiler, arguments: &[OsString]) -> (Vec<String>, Vec<String>) {
    let mut words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let for_tests = words.split_off(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let selectors = ["--lib", "--bin", "--test", "--example", "--bench", "--all-targets"];
    // Doc tests are built as they run, and leave nothing to compare.
    if !words.iter().any(|word| selectors.iter().any(|selector| word.starts_with(selector))) {
        words.push("--tests".into());
    }
    ([cargo.words(), &["test".into()], &words].concat(), for_tests)
}

struct Builder<'b> {
    root: &'b Path,
    settings: &'b Settings<'b>,
    progress: Progress<'b>,
}

impl Builder<'_> {
    fn build(&self, cargo: &Compiler, level: &str) -> Result<FxHashMap<Role, PathBuf>, Error> {
        let (words, _) = test_command(cargo, self.settings.arguments);
        let shown = format!("{} --no-run, at opt-level {level}", tool::join(&words));
        (self.progress)(Status::Running { command: &shown, folder: self.root });
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(["--no-run", "--message-format=json-render-diagnostics"]);
        command.envs(environment(self.root, level)).current_dir(self.root);
        let finished = tool::run(&mut command, self.settings.limits())?;
        if !finished.succeeded {
            let (compiler, path) = (cargo.clone(), self.root.into());
            return Err(compiler::Error::Rejected { compiler, path, messages: finished.errors }.into());
        }
        let mut programs = FxHashMap::default();
        // A procedural macro may print lines of its own.
        for line in finished.output.split(|byte| *byte == b'\n') {
            if let Ok(Message { package_id, target, profile, executable: Some(path) }) = serde_json::from_slice(line) {
                programs
                    .insert((package_id, target, profile), path.canonicalize().map_err(files::Error::reading(&path))?);
            }
        }
        Ok(programs)
    }

    /// The next build may write over this one's programs, so they are copied.
    fn build_copies(&self, cargo: &Compiler, level: &str, folder: &Path) -> Result<FxHashMap<Role, PathBuf>, Error> {
        let mut programs = self.build(cargo, level)?;
        for (number, path) in programs.values_mut().enumerate() {
            let copy = folder.join(format!("{level}-{number}"));
            std::fs::copy(&*path, &copy).map_err(files::Error::writing(&copy))?;
            *path = copy;
        }
        Ok(programs)
    }
}

pub(super) fn build(
    root: PathBuf,
    cargo: Option<&Compiler>,
    request: Request<'_>,
    settings: &Settings<'_>,
    progress: Progress<'_>,
) -> Result<Project, Error> {
    if request.before.is_some() {
        return Err(Error::refused(Refusal::CargoBefore));
    }
    let cargo = cargo.cloned().map_or_else(|| "cargo".parse(), Ok)?;
    let (builder, copies) = (Builder { root: &root, settings, progress }, Scratch::new()?);
    // Each build is judged by a reference from the target's own compiler.
    let reference =
        request.is_compared.then(|| builder.build_copies(&cargo, UNOPTIMIZED, copies.path())).transpose()?;
    let before =
        request.before_compiler.map(|earlier| builder.build_copies(earlier, OPTIMIZED, copies.path())).transpose()?;
    let programs = builder.build(&cargo, OPTIMIZED)?;
    let twin = |mut other: FxHashMap<Role, PathBuf>| {
        Twin::Copies(programs.iter().filter_map(|(role, own)| Some((own.clone(), other.remove(role)?))).collect())
    };
    let (words, for_tests) = test_command(&cargo, settings.arguments);
    let usual = tool::join([words, vec!["--no-fail-fast".into()], for_tests].concat());
    let mut own: Vec<PathBuf> = programs.values().cloned().collect();
    own.sort();
    Ok(Project {
        command: request.command.map_or(usual, Into::into),
        environment: environment(&root, OPTIMIZED),
        reference: reference.map(twin),
        before: before.map(twin),
        programs: Some(own),
        root,
        _copies: Some(copies),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_select_the_tests_and_doc_tests_are_left_out() {
        let command = |arguments: &[&str]| {
            let arguments: Vec<OsString> = arguments.iter().map(Into::into).collect();
            let (words, for_tests) = test_command(&"cargo +beta".parse().unwrap(), &arguments);
            (words.join(" "), for_tests.join(" "))
        };
        assert_eq!(command(&[]), ("cargo +beta test --tests".into(), String::new()));
        assert_eq!(
            command(&["--lib", "--", "--skip", "slow"]),
            ("cargo +beta test --lib".into(), "-- --skip slow".into())
        );
    }
}
