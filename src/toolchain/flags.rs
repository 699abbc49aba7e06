//! Deriving one compiler command from another.

use std::process::Command;

use crate::error::Error;

pub fn split(command: &str) -> Result<Vec<String>, Error> {
    shlex::split(command)
        .filter(|words| !words.is_empty())
        .ok_or_else(|| Error::Request(format!("`{command}` is not a command")))
}

pub fn join<'w>(words: impl IntoIterator<Item = &'w str>) -> String {
    // Only a zero byte cannot be quoted, and no argument has one.
    let plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=+,./:".contains(c));
    let quoted = |word: &'w str| if plain(word) { word.into() } else { shlex::try_quote(word).unwrap_or_default() };
    words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// The same command with nothing optimized, and with the same meaning for the source.
pub fn unoptimized(command: &str) -> Result<String, Error> {
    let words = split(command)?;
    let mut kept: Vec<&str> = Vec::new();
    for word in &words {
        let option = word.trim_start_matches("-C").trim_start_matches("--codegen=");
        if ["-O", "-flto", "opt-level=", "lto"].iter().any(|start| option.starts_with(start)) {
            kept.pop_if(|before| ["-C", "--codegen"].contains(before));
        } else {
            kept.push(word);
        }
    }
    if command.contains("rustc") {
        kept.push("-Copt-level=0");
        kept.extend((!command.contains("debug-assertions")).then_some("-Cdebug-assertions=off"));
    } else {
        kept.push("-O0");
        kept.extend(words.iter().any(|word| word == "-Os" || word == "-Oz").then_some("-D__OPTIMIZE_SIZE__"));
    }
    Ok(join(kept))
}

pub fn require_installed(command: &str) -> Result<(), Error> {
    let program = &split(command)?[0];
    Command::new(program)
        .arg("--version")
        .output()
        .map(drop)
        .map_err(|error| Error::Request(super::limited::not_started(program, &error)))
}

/// The first line that a program prints for `--version`.
pub fn version_of(program: &str) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok().filter(|output| output.status.success())?;
    String::from_utf8_lossy(&output.stdout).lines().next().map(Into::into)
}
