//! Running dwcheck and compilers in scratch folders.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub const DWCHECK: &str = env!("CARGO_BIN_EXE_dwcheck");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn fixture(name: &str) -> String {
    format!("{ROOT}/fixtures/{name}")
}

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit {}\n{}\n{}", self.status, self.stdout, self.stderr)
    }
}

impl Run {
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let all =
            self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("{self}")));
        all.filter(|record| record["type"] == kind).collect()
    }

    pub fn summary(&self) -> Value {
        self.records("summary").pop().unwrap_or_else(|| panic!("no summary: {self}"))
    }

    /// Each observation's value, or its state if it has none.
    pub fn readings(&self) -> Vec<String> {
        self.records("observation").iter().map(reading).collect()
    }

    /// The rules of the errors and warnings.
    pub fn rules(&self) -> Vec<String> {
        self.records("finding")
            .iter()
            .filter(|finding| finding["level"] != "note")
            .map(|finding| text(&finding["rule"]))
            .collect()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stdout.contains(words) || self.stderr.contains(words), "no `{words}` in: {self}");
        self
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

/// The variable that a finding's path, such as `s.len`, starts from.
pub fn root_variable(finding: &Value) -> Option<&str> {
    finding["variable"].as_str()?.trim_start_matches('*').split(['.', '[', '-']).next()
}

pub fn reading(observation: &Value) -> String {
    text(&observation[if observation["state"] == "value" { "value" } else { "state" }])
        .replace("partial", "optimized-out")
}

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Runs a shell command, in which `$F` is the fixtures' folder and `dwcheck` is on the path.
    pub fn shell(&self, script: &str) -> Run {
        let path = format!("{}:{}", Path::new(DWCHECK).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(self.0.path())
            .env("F", fixture(""))
            .env("PATH", path)
            .stdin(Stdio::null());
        let output = command.output().unwrap();
        let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Run { status: output.status.code().unwrap_or(-1), stdout: lossy(&output.stdout), stderr: lossy(&output.stderr) }
    }

    #[track_caller]
    pub fn build(script: &str) -> Self {
        let scratch = Self::new();
        scratch.shell(script).exits(0);
        scratch
    }

    pub fn text(&self, arguments: &str) -> Run {
        self.shell(&format!("exec dwcheck {arguments}"))
    }

    pub fn json(&self, arguments: &str) -> Run {
        let (own, programs) = arguments.split_once(" -- ").unwrap_or((arguments, ""));
        self.text(&format!("{own} --format json {} {programs}", if programs.is_empty() { "" } else { "--" }))
    }
}

pub fn json(arguments: &str) -> Run {
    Scratch::new().json(arguments)
}

pub struct Case {
    pub file: String,
    #[cfg_attr(not(feature = "peers"), expect(dead_code, reason = "only the tests against peers compile a case"))]
    pub compiler: String,
    pub variable: String,
    pub line: String,
    pub right: Vec<String>,
    pub dwarf_gives: Vec<String>,
}

impl Case {
    pub fn assembly(&self) -> String {
        format!("$F/compiled/{}.s", self.file.split('.').next().unwrap())
    }

    pub fn at_its_line(&self) -> String {
        format!("var '{}' --at {}:{}", self.variable, self.file, self.line)
    }
}

pub fn cases() -> Vec<Case> {
    let table = std::fs::read_to_string(fixture("cases/cases.tsv")).unwrap();
    let list = |text: &str| text.split(',').map(Into::into).collect();
    let case = |row: &str| {
        let [file, compiler, variable, line, right, gives] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        Case {
            file: file.into(),
            compiler: compiler.into(),
            variable: variable.into(),
            line: line.into(),
            right: list(right),
            dwarf_gives: list(gives),
        }
    };
    table.lines().skip(1).map(case).collect()
}

/// Every expectation in a fixture holds, and there are at least this many.
#[track_caller]
pub fn passes(fixture: &str, compiler: &str, expectations: usize) {
    let run = json(&format!("$F/{fixture} check --cc '{compiler}'")).exits(0);
    let tests = run.records("test");
    assert!(tests.len() >= expectations && tests.iter().all(|test| test["result"] == "PASS"), "{run}");
}
