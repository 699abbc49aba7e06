//! Running another tool so that it cannot outlast a time limit or Ctrl-C, nor leave children behind.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::tracee::kill_group;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Finished {
    /// `None` if it had to be stopped.
    pub succeeded: Option<bool>,
    pub output: Vec<u8>,
    pub errors: String,
}

/// The Debian package that has a tool.
fn package_of(program: &str) -> &str {
    match program.rsplit('/').next().unwrap_or(program) {
        "cc" => "gcc",
        "c++" => "g++",
        name => name.strip_prefix("clang++").map_or(name, |_| "clang"),
    }
}

pub fn not_started(program: &str, error: &std::io::Error) -> String {
    format!("cannot run {program}: {error}; install it (on Debian, `apt install {}`)", package_of(program))
}

pub fn run(command: &mut Command, limit: Duration, interrupt: Option<&AtomicBool>) -> Result<Finished, Error> {
    let [mut output, mut errors] = [tempfile::tempfile()?, tempfile::tempfile()?];
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?).process_group(0);
    let program = command.get_program().to_string_lossy().into_owned();
    let (mut child, start) =
        (command.spawn().map_err(|error| Error::Request(not_started(&program, &error)))?, Instant::now());
    let succeeded = loop {
        match child.try_wait()? {
            Some(status) => break Some(status.success()),
            None if start.elapsed() > limit || interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed)) => {
                kill_group(child.id());
                child.wait()?;
                break None;
            }
            None => std::thread::sleep(POLL_INTERVAL),
        }
    };
    let [output, errors] = [&mut output, &mut errors].map(|file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
    });
    Ok(Finished { succeeded, output: output?, errors: String::from_utf8_lossy(&errors?).into_owned() })
}
