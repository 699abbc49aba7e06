//! Asking a compiler which optimizations it runs, and how to turn them off.

use std::path::Path;
use std::process::Command;

use super::{Target, flags};
use crate::error::Error;

/// Past the limit LLVM would select instructions the fast way, which drops salvaged values and so takes the blame.
const SLOW_SELECTION: &str = "-fast-isel=false";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Clang,
    Rustc,
    Gcc,
}

impl Family {
    pub fn of(compiler: &str) -> Result<Self, Error> {
        let said = ask(compiler, &["--version"])?;
        let families = [("clang", Self::Clang), ("rustc", Self::Rustc), ("Free Software Foundation", Self::Gcc)];
        let found = families.into_iter().find(|(mark, _)| said.contains(mark)).map(|(_, family)| family);
        found.ok_or_else(|| {
            Error::Request(format!("`{compiler}` is not clang, rustc or gcc, so its passes cannot be turned off"))
        })
    }

    /// The options that make LLVM run only its first passes. With -1 it lists them all.
    pub fn limit(self, count: i64) -> Vec<String> {
        match self {
            // Passes are counted across codegen units, so several would race.
            Self::Rustc => vec![
                "-Ccodegen-units=1".into(),
                format!("-Cllvm-args={SLOW_SELECTION}"),
                format!("-Cllvm-args=-opt-bisect-limit={count}"),
            ],
            _ => vec!["-mllvm".into(), SLOW_SELECTION.into(), "-mllvm".into(), format!("-opt-bisect-limit={count}")],
        }
    }
}

fn ask(compiler: &str, options: &[&str]) -> Result<String, Error> {
    let words = flags::split(compiler)?;
    let output = Command::new(&words[0]).args(&words[1..]).args(options).env("LC_ALL", "C").output();
    let output = output.map_err(|error| Error::Request(super::limited::not_started(&words[0], &error)))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Each pass in order, with what it runs on.
pub fn of_llvm(source: &Path, compiler: &str) -> Result<Vec<(String, String)>, Error> {
    let pass = |line: &str| {
        let (_, rest) = line.strip_prefix("BISECT: running pass (")?.split_once(") ")?;
        let (name, unit) = rest.split_once(" on ").unwrap_or((rest, ""));
        let unit = unit.strip_prefix("function (").and_then(|name| name.strip_suffix(')')).unwrap_or(unit);
        Some((name.into(), addr2line::demangle_auto(unit.into(), None).into_owned()))
    };
    Ok(Target::prepare(source, Some(compiler))?.remarks.lines().filter_map(pass).collect())
}

/// The options that turn off what GCC's level has turned on. Those that only take debug info away cure nothing.
pub fn gcc_switches(compiler: &str) -> Result<Vec<String>, Error> {
    let switch = |line: &str| {
        let name = line.strip_suffix("[enabled]")?.trim().strip_prefix("-f")?;
        let is_optimization = ["var-tracking", "unwind", "exceptions", "no-", "math", "zeros", "rtti", "="]
            .iter()
            .all(|part| !name.contains(part));
        is_optimization.then(|| format!("-fno-{name}"))
    };
    let mut switches: Vec<String> = ask(compiler, &["-Q", "--help=optimizers"])?.lines().filter_map(switch).collect();
    // The last that a finding needs is named. A general clean-up is needed by nearly all, and says least.
    switches.sort_by_key(|name| {
        !["inline", "dce", "dse", "copy-prop", "ccp", "ipa-", "loop-optimize", "expensive"]
            .iter()
            .any(|part| name.contains(part))
    });
    Ok(switches)
}

/// The passes that `-fdisable-` can name.
pub fn of_gcc(source: &Path, compiler: &str) -> Result<Vec<String>, Error> {
    let pass = |line: &str| {
        let (name, state) = line.split_once(':')?;
        let is_named = ["tree-", "rtl-", "ipa-"].iter().any(|kind| name.trim().starts_with(kind));
        (is_named && state.trim() == "ON" && !name.contains("vartrack")).then(|| name.trim().into())
    };
    Ok(Target::prepare(source, Some(&format!("{compiler} -fdump-passes")))?.remarks.lines().filter_map(pass).collect())
}
