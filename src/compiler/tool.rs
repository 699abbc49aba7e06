//! Running a compiler, a generator or a debugger so that it cannot outlast its limits, nor leave anything behind.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::leftovers::leftovers;
use super::{Error, Scratch};
use crate::limits::Limits;
use crate::tracee::kill_group;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub struct Finished {
    pub succeeded: bool,
    pub output: Vec<u8>,
    pub errors: String,
}

/// Runs a tool with no input, and with a temporary folder of its own as `TMPDIR`.
pub fn run(command: &mut Command, limits: Limits<'_>) -> Result<Finished, Error> {
    let scratch = Scratch::new()?;
    let program = command.get_program().to_string_lossy().into_owned();
    let mut output = tempfile::tempfile().map_err(Error::Scratch)?;
    let mut errors = tempfile::tempfile().map_err(Error::Scratch)?;
    command.env("TMPDIR", scratch.path()).stdin(Stdio::null()).process_group(0);
    let failed = |source| Error::NotStarted { program: program.clone(), source };
    command.stdout(output.try_clone().map_err(failed)?).stderr(errors.try_clone().map_err(failed)?);
    let mut child = spawn(command).map_err(failed)?;
    let ending = wait(&mut child, limits);
    leftovers().tools.retain(|tool| *tool != child.id());
    let succeeded = match ending.map_err(failed)? {
        Some(succeeded) => succeeded,
        None if limits.is_interrupted() => return Err(Error::Interrupted),
        None => return Err(Error::Timeout { program, limit: limits.timeout.unwrap_or_default() }),
    };
    let errors = String::from_utf8_lossy_owned(contents(&mut errors).map_err(failed)?);
    Ok(Finished { succeeded, output: contents(&mut output).map_err(failed)?, errors })
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    let mut leftovers = leftovers();
    let child = command.spawn()?;
    leftovers.tools.push(child.id());
    Ok(child)
}

/// Tells whether the child succeeded, or gives `None` if it had to be killed.
fn wait(child: &mut Child, limits: Limits<'_>) -> io::Result<Option<bool>> {
    let start = Instant::now();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status.success()));
        }
        if limits.is_interrupted() || limits.timeout.is_some_and(|limit| start.elapsed() > limit) {
            kill_group(child.id());
            child.wait()?;
            return Ok(None);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn contents(file: &mut File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// All that a program prints for `--version`.
pub fn describe(program: &str, limits: Limits<'_>) -> Result<String, Error> {
    let finished = run(Command::new(program).arg("--version"), limits)?;
    Ok(String::from_utf8_lossy_owned(finished.output))
}

/// The Debian package that has a tool.
pub(super) fn package_of(program: &str) -> &str {
    match program.rsplit('/').next().unwrap_or(program) {
        "cc" => "gcc",
        "c++" => "g++",
        name if name.starts_with("clang++") => "clang",
        name => name,
    }
}

/// Splits a command as a shell would.
pub fn split(command: &str) -> Result<Vec<String>, Error> {
    match shlex::split(command) {
        Some(words) if !words.is_empty() => Ok(words),
        _ => Err(Error::NotACommand(command.into())),
    }
}

/// Joins words into a command that a shell would split into them again.
pub fn join<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let quote = |word: S| {
        let word = word.as_ref();
        let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=+,./:".contains(c));
        // Only a zero byte cannot be quoted, and no argument has one.
        if is_plain { word.to_owned() } else { shlex::try_quote(word).unwrap_or_default().into_owned() }
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}
