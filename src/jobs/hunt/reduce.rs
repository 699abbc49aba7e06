//! Shrinking a group's program with cvise, while it keeps its finding and gains no undefined behaviour.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::Event;
use super::case::Examiner;
use crate::compiler::{self, Scratch, SourceKind, tool};
use crate::error::Error;
use crate::files;
use crate::program::unit::Language;
use crate::report::Finding;

/// These catch what no sanitizer sees at run time. GCC finds most uses of unset variables only when it optimizes.
const WARNINGS: &str = "-O1 -Werror=uninitialized -Werror=maybe-uninitialized -Werror=return-type -Werror=format";
const C_WARNINGS: &str =
    "-Werror=implicit -Werror=int-conversion -Werror=incompatible-pointer-types -Werror=strict-prototypes";
const SANITIZERS: &str = "-O0 -w -fsanitize=address,undefined -fno-sanitize-recover=all";

#[derive(Debug, thiserror::Error)]
pub enum NotReduced {
    #[error("it may have undefined behaviour: {0}")]
    Rejected(String),
    #[error("cvise failed: {}", .0.trim_end())]
    CviseFailed(String),
}

/// Shrinks a group's case, and writes a report on the result beside the first. Gives `None` if there is nothing to do.
pub(super) fn reduce_group<'g>(
    examiner: &Examiner<'_>,
    group: &'g str,
    time: Duration,
    jobs: usize,
) -> Result<Option<Event<'g>>, Error> {
    let folder = examiner.journal.folder_of(group);
    let report_path = folder.join("reduced.md");
    if report_path.exists() {
        return Ok(None);
    }
    let case = folder.join(&examiner.file_name);
    let (_, errors) = examiner.examine(&case, |_| true, |_| false)?;
    let Some(own) = errors.iter().find(|error| error.group == group) else { return Ok(None) };
    let source = match reduce(examiner, &case, &own.finding, time, jobs)? {
        Ok(source) => source,
        Err(reason) => return Ok(Some(Event::NotReduced { group, reason })),
    };
    let reduced = folder.join(examiner.file_name.replacen("case", "reduced", 1));
    files::replace(&reduced, &source)?;
    // The smaller program's fault may have another shape, and so another group.
    let (_, errors) = examiner.examine(&reduced, |_| true, |_| true)?;
    let best = errors.iter().find(|error| error.group == group).or(errors.first());
    if let Some(dossier) = best.and_then(|error| error.dossier.as_ref()) {
        files::replace(&report_path, (examiner.report_of)(dossier).as_bytes())?;
    }
    Ok(Some(Event::Reduced { group, bytes: source.len() }))
}

/// The lines of a script that fail if the candidate may have undefined behaviour.
fn test_of_definedness(examiner: &Examiner<'_>) -> String {
    let name = tool::join([&examiner.file_name]);
    let (gcc, warnings) = match SourceKind::of_name(Path::new(&examiner.file_name)) {
        Some(SourceKind::Compiled(Language::C)) => ("gcc", C_WARNINGS),
        Some(SourceKind::Compiled(Language::Cpp)) => ("g++", ""),
        _ => return format!("if grep -qw unsafe {name}; then exit 1; fi\n"),
    };
    let changes_meaning = |word: &&String| ["-I", "-D", "-std="].iter().any(|start| word.starts_with(start));
    let meaning = tool::join(examiner.compiler.words().iter().filter(changes_meaning));
    format!(
        "{gcc} {WARNINGS} {warnings} {meaning} -c {name} -o warned.o\n\
         {gcc} {SANITIZERS} {meaning} {name} -o sanitized -lm\n\
         ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=1:exitcode=99 UBSAN_OPTIONS=exitcode=99 \
         timeout 10 ./sanitized </dev/null >/dev/null || [ $? -lt 99 ]\n"
    )
}

/// The script that tells cvise whether a candidate is still a case.
fn interestingness_test(examiner: &Examiner<'_>, finding: &Finding) -> Result<String, Error> {
    let dwcheck = std::env::current_exe()?.to_string_lossy().into_owned();
    let steps = format!("--max-steps={}", examiner.settings.limits().max_steps.unwrap_or(u64::MAX));
    let compiler = examiner.compiler.to_string();
    let diff =
        tool::join([&dwcheck, &examiner.file_name, "diff", "--cc", &compiler, "--format=json", "--timeout=20", &steps]);
    let variable = finding.root_variable().unwrap_or_default();
    let pattern = tool::join([format!("\"rule\":\"{}\".*\"variable\":\"{variable}[\".[]", finding.rule.name)]);
    Ok(format!("#!/bin/sh -e\n{}{diff} </dev/null | grep -q {pattern}\n", test_of_definedness(examiner)))
}

/// Gives the smallest source that was reached in the time.
fn reduce(
    examiner: &Examiner<'_>,
    source: &Path,
    finding: &Finding,
    time: Duration,
    jobs: usize,
) -> Result<Result<Vec<u8>, NotReduced>, Error> {
    let folder = Scratch::new()?;
    let script = folder.path().join("interesting.sh");
    let copy = folder.path().join(&examiner.file_name);
    files::replace(&copy, &files::read(source)?)?;
    files::replace(&script, interestingness_test(examiner, finding)?.as_bytes())?;
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).map_err(files::Error::writing(&script))?;
    let limits = examiner.settings.limits();
    let first = tool::run(Command::new("sh").arg("-e").arg(&script).current_dir(folder.path()), limits)?;
    if !first.succeeded {
        let said = first.errors.lines().find(|line| line.contains("error")).unwrap_or("the finding did not repeat");
        return Ok(Err(NotReduced::Rejected(said.into())));
    }
    let mut cvise = Command::new("cvise");
    cvise.args(["--tidy", "--n", &jobs.to_string()]).arg(&script).arg(&examiner.file_name).current_dir(folder.path());
    match tool::run(&mut cvise, limits.with_timeout(time)) {
        Ok(finished) if !finished.succeeded => Ok(Err(NotReduced::CviseFailed(finished.errors))),
        Ok(_) | Err(compiler::Error::Timeout { .. }) => Ok(Ok(files::read(&copy)?)),
        Err(error) => Err(error.into()),
    }
}
