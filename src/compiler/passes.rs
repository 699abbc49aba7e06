//! Asking a compiler which optimizations it runs, and how to turn them off.

use std::path::Path;

use super::{Compiler, Error, Target};
use crate::limits::Limits;
use crate::program::producer::Family;

/// Past the limit LLVM would select instructions the fast way, which drops salvaged values and so takes the blame.
const SLOW_SELECTION: &str = "-fast-isel=false";

/// One run of one of LLVM's passes.
#[derive(Clone)]
pub struct LlvmPass {
    pub name: String,
    /// The function, loop or module that it runs on.
    pub unit: String,
}

/// The options that make LLVM run only its first `count` passes. With `None` it runs and lists them all.
pub fn llvm_limit(family: Family, count: Option<usize>) -> Vec<String> {
    let limit = format!("-opt-bisect-limit={}", count.map_or(-1, |count| count as i64));
    if family == Family::Rustc {
        // Passes are counted across codegen units, so several would race.
        return vec![
            "-Ccodegen-units=1".into(),
            format!("-Cllvm-args={SLOW_SELECTION}"),
            format!("-Cllvm-args={limit}"),
        ];
    }
    vec!["-mllvm".into(), SLOW_SELECTION.into(), "-mllvm".into(), limit]
}

/// LLVM's passes, in the order in which they run on a source.
pub fn of_llvm(source: &Path, compiler: &Compiler, family: Family, limits: Limits<'_>) -> Result<Vec<LlvmPass>, Error> {
    let pass = |line: &str| {
        let (_, rest) = line.strip_prefix("BISECT: running pass (")?.split_once(") ")?;
        let (name, unit) = rest.split_once(" on ").unwrap_or((rest, ""));
        let unit = unit.strip_prefix("function (").and_then(|name| name.strip_suffix(')')).unwrap_or(unit);
        Some(LlvmPass { name: name.into(), unit: addr2line::demangle_auto(unit.into(), None).into_owned() })
    };
    let target = Target::prepare(source, Some(&compiler.with(&llvm_limit(family, None))), limits)?;
    Ok(target.compiler_messages().lines().filter_map(pass).collect())
}

/// The optimizations that GCC's level has turned on, by their names after `-f`. General clean-ups come first.
pub fn gcc_switches(compiler: &Compiler, limits: Limits<'_>) -> Result<Vec<String>, Error> {
    // These change the program's meaning, or only take debug info away, and so cure nothing.
    const NO_OPTIMIZATIONS: [&str; 8] = ["var-tracking", "unwind", "exceptions", "no-", "math", "zeros", "rtti", "="];
    const CLEAN_UPS: [&str; 8] = ["inline", "dce", "dse", "copy-prop", "ccp", "ipa-", "loop-optimize", "expensive"];
    let mut switches = Vec::new();
    for line in compiler.ask(&["-Q", "--help=optimizers"], limits)?.lines() {
        if let Some(name) = line.strip_suffix("[enabled]").and_then(|name| name.trim().strip_prefix("-f"))
            && !NO_OPTIMIZATIONS.iter().any(|part| name.contains(part))
        {
            switches.push(name.to_owned());
        }
    }
    // The last that a finding needs is named. A general clean-up is needed by nearly all, and says least.
    switches.sort_by_key(|name| !CLEAN_UPS.iter().any(|part| name.contains(part)));
    Ok(switches)
}

/// The passes that `-fdisable-` can name.
pub fn of_gcc(source: &Path, compiler: &Compiler, limits: Limits<'_>) -> Result<Vec<String>, Error> {
    let target = Target::prepare(source, Some(&compiler.with(&["-fdump-passes"])), limits)?;
    let mut passes = Vec::new();
    for (name, state) in target.compiler_messages().lines().filter_map(|line| line.split_once(':')) {
        let name = name.trim();
        let can_be_named = ["tree-", "rtl-", "ipa-"].iter().any(|kind| name.starts_with(kind));
        if can_be_named && state.trim() == "ON" && !name.contains("vartrack") {
            passes.push(name.to_owned());
        }
    }
    Ok(passes)
}
