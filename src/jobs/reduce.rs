//! Shrinking a case while it keeps its finding and gains no undefined behaviour: a source with cvise, and IR with
//! llvm-reduce.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::records::is_home_of;
use crate::compiler::llvm::Llvm;
use crate::compiler::{self, Compiler, Emitted, Scratch, SourceKind, tool};
use crate::error::Error;
use crate::files;
use crate::ir::text::{Definition, Module};
use crate::limits::Limits;
use crate::program::unit::Language;
use crate::report::{Culprit, Finding};

/// These catch what no sanitizer sees at run time. GCC finds most uses of unset variables only when it optimizes.
const WARNINGS: &str = "-O1 -Werror=uninitialized -Werror=maybe-uninitialized -Werror=return-type -Werror=format";
const C_WARNINGS: &str =
    "-Werror=implicit -Werror=int-conversion -Werror=incompatible-pointer-types -Werror=strict-prototypes";
const SANITIZERS: &str = "-O0 -w -fsanitize=address,undefined -fno-sanitize-recover=all";
/// The other reductions bring in poison or vectors, or only cost time.
const IR_REDUCTIONS: &str = "--delta-passes=functions,function-bodies,global-variables,basic-blocks,instructions,arguments,\
    operands-to-args,attributes,metadata,instruction-flags";

#[derive(Debug, thiserror::Error)]
pub enum NotReduced {
    #[error("the case was not reduced, since it may have undefined behaviour: {0}")]
    Rejected(String),
    #[error("the reducer failed: {}", .0.trim_end())]
    ReducerFailed(String),
    #[error("the pass alone does not show the fault when `explore` runs its IR")]
    NotInIr,
    #[error("a lit test needs the pass of LLVM that is at fault, and none was named")]
    NoPass,
}

/// The smallest text that was reached in the time, or why there is none.
pub type Reduced = Result<String, NotReduced>;

#[derive(Clone, Copy)]
pub struct Reducer<'r> {
    pub time: Duration,
    pub jobs: usize,
    pub limits: Limits<'r>,
}

/// The command by which a candidate is judged.
#[derive(Clone, Copy)]
pub enum Judging<'j> {
    /// The program is given these arguments.
    Diff(&'j [String]),
    Explore,
}

/// The lines of a script that fail if the candidate may have undefined behaviour.
fn test_of_definedness(name: &str, compiler: &Compiler, arguments: &[String]) -> String {
    let (gcc, warnings) = match SourceKind::of_name(Path::new(name)) {
        Some(SourceKind::Compiled(Language::C)) => ("gcc", C_WARNINGS),
        Some(SourceKind::Compiled(Language::Cpp)) => ("g++", ""),
        _ => return format!("if grep -qw unsafe {}; then exit 1; fi\n", tool::join([name])),
    };
    let changes_meaning = |word: &&String| ["-I", "-D", "-std="].iter().any(|start| word.starts_with(start));
    let (meaning, name, arguments) =
        (tool::join(compiler.words().iter().filter(changes_meaning)), tool::join([name]), tool::join(arguments));
    format!(
        "{gcc} {WARNINGS} {warnings} {meaning} -c {name} -o warned.o\n\
         {gcc} {SANITIZERS} {meaning} {name} -o sanitized -lm\n\
         ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=1:exitcode=99 UBSAN_OPTIONS=exitcode=99 \
         timeout 10 ./sanitized {arguments} </dev/null >/dev/null || [ $? -lt 99 ]\n"
    )
}

fn own_path() -> Result<String, Error> {
    Ok(std::env::current_exe()?.to_string_lossy().into_owned())
}

/// A folder with a candidate, and the script that tells whether it is still a case.
struct Trial {
    folder: Scratch,
    script: PathBuf,
    candidate: PathBuf,
}

impl Trial {
    fn new(name: &str, text: &[u8], test: &str) -> Result<Self, Error> {
        let folder = Scratch::new()?;
        let (script, candidate) = (folder.path().join("interesting.sh"), folder.path().join(name));
        files::replace(&candidate, text)?;
        files::replace(&script, format!("#!/bin/sh -e\n{test}").as_bytes())?;
        std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).map_err(files::Error::writing(&script))?;
        Ok(Self { folder, script, candidate })
    }

    fn first_test(&self, limits: Limits<'_>) -> Result<tool::Finished, Error> {
        Ok(tool::run(
            Command::new("sh").arg("-e").args([&self.script, &self.candidate]).current_dir(self.folder.path()),
            limits,
        )?)
    }

    /// Runs a reducer that keeps the best so far in the candidate's file.
    fn reduce(&self, reducer: &mut Command, limits: Limits<'_>) -> Result<Reduced, Error> {
        match tool::run(reducer.current_dir(self.folder.path()), limits) {
            Ok(finished) if !finished.succeeded => Ok(Err(NotReduced::ReducerFailed(finished.errors))),
            Ok(_) | Err(compiler::Error::Timeout { .. }) => {
                Ok(Ok(String::from_utf8_lossy_owned(files::read(&self.candidate)?)))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Reducer<'_> {
    pub fn source(
        &self,
        source: &Path,
        compiler: &Compiler,
        judging: Judging<'_>,
        finding: &Finding,
    ) -> Result<Reduced, Error> {
        let name = source.file_name().unwrap_or_default().to_string_lossy();
        let compiler = compiler.as_from_another_folder(source)?;
        let steps = format!("--max-steps={}", self.limits.max_steps.unwrap_or(u64::MAX));
        let (command, guard, arguments) = match judging {
            Judging::Diff(arguments) => ("diff", test_of_definedness(&name, &compiler, arguments), arguments),
            Judging::Explore => ("explore", String::new(), &[][..]),
        };
        let words = [
            &own_path()?,
            &*name,
            command,
            "--cc",
            &compiler.to_string(),
            "--format=json",
            "--timeout=20",
            &steps,
            "--",
        ];
        let judge = tool::join(words.into_iter().chain(arguments.iter().map(String::as_str)));
        let variable = finding.root_variable().map_or_default(|name| format!(".*\"variable\":\"{name}[\".[-]"));
        let pattern = tool::join([format!("\"rule\":\"{}\"{variable}", finding.rule.name)]);
        let trial =
            Trial::new(&name, &files::read(source)?, &format!("{guard}{judge} </dev/null | grep -q {pattern}\n"))?;
        let first = trial.first_test(self.limits)?;
        if !first.succeeded {
            let said = first.errors.lines().find(|line| line.contains("error")).unwrap_or("the finding did not repeat");
            return Ok(Err(NotReduced::Rejected(said.into())));
        }
        let mut cvise = Command::new("cvise");
        cvise.args(["--tidy", "--n", &self.jobs.to_string()]).arg(&trial.script).arg(&*name);
        trial.reduce(&mut cvise, self.limits.with_timeout(self.time))
    }

    /// Gives a lit test of the IR that a source has become just before the pass that is at fault.
    pub fn source_to_ir(
        &self,
        llvm: &Llvm,
        source: &Path,
        finding: &Finding,
        culprit: Option<&Culprit>,
    ) -> Result<Reduced, Error> {
        let Some(culprit) = culprit.filter(|culprit| culprit.unit.is_some()) else {
            return Ok(Err(NotReduced::NoPass));
        };
        let text = culprit.good.parse::<Compiler>()?.emit(source, Emitted::Ir, self.limits)?;
        let module = Module::parse(&text);
        let Some(function) = module.definitions().map(Definition::name).find(|symbol| is_home_of(finding, symbol))
        else {
            return Ok(Err(NotReduced::NotInIr));
        };
        self.ir(llvm, &text, function.trim_matches('"'), &[format!("-passes={}", culprit.pass)])
    }

    /// Gives a lit test of one function that `explore` fails. `pipeline` has the options of `opt`.
    pub fn ir(&self, llvm: &Llvm, module: &str, function: &str, pipeline: &[String]) -> Result<Reduced, Error> {
        let folder = Scratch::new()?;
        files::replace(&folder.path().join("whole.ll"), module.as_bytes())?;
        let extracted = llvm.run(
            "llvm-extract",
            &[&format!("--func={function}"), "--recursive", "-S", "whole.ll"],
            folder.path(),
            self.limits,
        )?;
        files::replace(&folder.path().join("part.ll"), extracted.as_bytes())?;
        let stripped = llvm.run("opt", &["-strip-debug", "-S", "part.ll"], folder.path(), self.limits)?;
        let run_line = format!("; RUN: opt {} -enable-debugify -S < %s", tool::join(pipeline));
        let judge = tool::join([
            &own_path()?,
            "test.ll",
            "explore",
            "--calls=20",
            "--format=json",
            "--llvm",
            &llvm.folder().to_string_lossy(),
        ]);
        let test = format!(
            "folder=$(mktemp -d)\n{{ echo {}; cat \"$1\"; }} > \"$folder/test.ll\"\ncd \"$folder\"\n{judge} | grep -q '\"rule\":\"wrong-value\"'\n",
            tool::join([&run_line])
        );
        // Without its own debug info a test is far shorter, and mostly fails as well.
        for text in [stripped, extracted] {
            let trial = Trial::new("case.ll", text.as_bytes(), &test)?;
            if !trial.first_test(self.limits)?.succeeded {
                continue;
            }
            let mut reducer = Command::new(llvm.path("llvm-reduce"));
            reducer
                .args(["--in-place", "--max-pass-iterations=2", IR_REDUCTIONS, "--test"])
                .arg(&trial.script)
                .arg("case.ll");
            return Ok(trial
                .reduce(&mut reducer, self.limits.with_timeout(self.time))?
                .map(|reduced| lit_test(&run_line, &reduced)));
        }
        Ok(Err(NotReduced::NotInIr))
    }
}

fn lit_test(run_line: &str, module: &str) -> String {
    let is_noise = |line: &&str| {
        line.starts_with("; ModuleID") || line.starts_with("source_filename") || line.starts_with("; Function Attrs")
    };
    let body = module.lines().filter(|line| !is_noise(line)).collect::<Vec<_>>().join("\n");
    format!(
        "{run_line}\n; RUN: dwcheck %s explore\n; The first line prints the records, and the second fails while one is wrong.\n\n{}\n",
        body.trim()
    )
}
