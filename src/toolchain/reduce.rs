//! Shrinking a program with cvise, while it keeps its finding and gains no undefined behaviour.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::bisect::root_of;
use super::hunt::Hunt;
use super::{SourceKind, flags, limited};
use crate::error::Error;
use crate::finding::Finding;
use crate::program::unit::Language;

/// What no sanitizer sees at run time. GCC finds most uses of unset variables only when it optimizes.
const WARNINGS: &str = "-O1 -Werror=uninitialized -Werror=maybe-uninitialized -Werror=return-type -Werror=format";
const C_WARNINGS: &str =
    "-Werror=implicit -Werror=int-conversion -Werror=incompatible-pointer-types -Werror=strict-prototypes";
const SANITIZERS: &str = "-O0 -w -fsanitize=address,undefined -fno-sanitize-recover=all";

/// The script that tells cvise whether a candidate is still a case.
fn interestingness_test(hunt: &Hunt<'_>, finding: &Finding) -> Result<String, Error> {
    let words = flags::split(&hunt.compiler)?;
    let meaning = flags::join(
        words
            .iter()
            .map(String::as_str)
            .filter(|word| ["-I", "-D", "-std="].iter().any(|start| word.starts_with(start))),
    );
    let name = flags::join([hunt.name.as_str()]);
    let arguments: Vec<String> =
        hunt.arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let arguments = flags::join(arguments.iter().map(String::as_str));
    let defined = |gcc: &str, warnings: &str| {
        format!(
            "{gcc} {WARNINGS} {warnings} {meaning} -c {name} -o warned.o\n{gcc} {SANITIZERS} {meaning} {name} -o sanitized -lm\n\
             ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=1:exitcode=99 UBSAN_OPTIONS=exitcode=99 \
             timeout 10 ./sanitized {arguments} </dev/null >/dev/null || [ $? -lt 99 ]\n"
        )
    };
    let is_defined = match SourceKind::of(Path::new(&hunt.name)) {
        Some(SourceKind::Compiled(Language::C)) => defined("gcc", C_WARNINGS),
        Some(SourceKind::Compiled(Language::Cpp)) => defined("g++", ""),
        _ => format!("if grep -qw unsafe {name}; then exit 1; fi\n"),
    };
    let (own, steps) = (std::env::current_exe()?, hunt.options.max_steps.unwrap_or(u64::MAX).to_string());
    let diff = flags::join([
        &*own.to_string_lossy(),
        &hunt.name,
        "diff",
        "--cc",
        &hunt.compiler,
        "--format=json",
        "--timeout=20",
        "--max-steps",
        &steps,
        "--",
    ]);
    let variable = root_of(finding.place.variable.as_deref().unwrap_or_default());
    let pattern = flags::join([&*format!("\"rule\":\"{}\".*\"variable\":\"{variable}[\".[]", finding.rule.id())]);
    Ok(format!("#!/bin/sh -e\n{is_defined}{diff} {arguments} </dev/null | grep -q {pattern}\n"))
}

/// The smallest source that was reached in the time, or why there is none.
pub fn reduce(
    hunt: &Hunt<'_>,
    source: &Path,
    finding: &Finding,
    limit: Duration,
    jobs: usize,
) -> Result<Result<Vec<u8>, String>, Error> {
    let folder = super::temporary_folder()?;
    let (script, copy) = (folder.path().join("interesting.sh"), folder.path().join(&hunt.name));
    std::fs::write(&copy, crate::files::read(source)?)?;
    std::fs::write(&script, interestingness_test(hunt, finding)?)?;
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
    let run = |command: &mut Command| {
        limited::run(command.current_dir(folder.path()).env("TMPDIR", folder.path()), limit, hunt.options.interrupt)
    };
    let first = run(Command::new("sh").arg("-e").arg(&script))?;
    if first.succeeded != Some(true) {
        let said = first.errors.lines().find(|line| line.contains("error")).unwrap_or("the finding did not repeat");
        return Ok(Err(format!("it may have undefined behaviour: {said}")));
    }
    let finished = run(Command::new("cvise").args(["--tidy", "--n", &jobs.to_string()]).arg(&script).arg(&hunt.name))?;
    if finished.succeeded == Some(false) {
        return Ok(Err(format!("cvise failed: {}", finished.errors.trim_end())));
    }
    crate::files::read(&copy).map(Ok)
}
