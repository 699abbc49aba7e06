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

/// LLVM's passes, in the order in which they run on a source.
pub struct LlvmPasses {
    family: Family,
    pub all: Vec<LlvmPass>,
    /// Under link-time optimization, those from this index on run in the linker, which counts them anew.
    first_of_linker: Option<usize>,
}

/// A function named `f` would be taken for the mangled name of a type.
pub fn demangled(name: &str) -> String {
    if name.starts_with('_') { addr2line::demangle_auto(name.into(), None).into_owned() } else { name.into() }
}

/// The options that make LLVM run only so many passes, in the compiler and in the linker. With -1 it runs and lists all.
fn limit_options(family: Family, in_compiler: i64, in_linker: Option<i64>) -> Vec<String> {
    let limit = |count: i64| format!("-opt-bisect-limit={count}");
    if family == Family::Rustc {
        // Passes are counted across codegen units, so several would race.
        return vec![
            "-Ccodegen-units=1".into(),
            format!("-Cllvm-args={SLOW_SELECTION}"),
            format!("-Cllvm-args={}", limit(in_compiler)),
        ];
    }
    let mut options = vec!["-mllvm".into(), SLOW_SELECTION.into(), "-mllvm".into(), limit(in_compiler)];
    options.extend(
        in_linker
            .map(|count| format!("-Wl,-plugin-opt=jobs=1,-plugin-opt={SLOW_SELECTION},-plugin-opt={}", limit(count))),
    );
    options
}

impl LlvmPasses {
    pub fn of(source: &Path, compiler: &Compiler, family: Family, limits: Limits<'_>) -> Result<Self, Error> {
        let has_lto = compiler.words.iter().any(|word| word.starts_with("-flto"));
        let options = limit_options(family, -1, has_lto.then_some(-1));
        let target = Target::prepare(source, Some(&compiler.with(&options)), limits)?;
        let (mut all, mut first_of_linker, mut function) = (Vec::new(), None, String::new());
        for line in target.compiler_messages().lines() {
            let Some((number, rest)) =
                line.strip_prefix("BISECT: running pass (").and_then(|rest| rest.split_once(") "))
            else {
                continue;
            };
            if has_lto && number == "1" && !all.is_empty() {
                first_of_linker = Some(all.len());
            }
            let (name, unit) = rest.split_once(" on ").unwrap_or((rest, ""));
            let unit = unit.strip_circumfix("function (", ')').unwrap_or(unit);
            let unit = match unit.rsplit_once(" in function ") {
                Some((_, own)) => format!("a loop of {}", demangled(own)),
                None if unit == "loop" => format!("a loop of {function}"),
                None => {
                    function = demangled(unit.trim_matches(['(', ')']));
                    function.clone()
                }
            };
            all.push(LlvmPass { name: name.into(), unit });
        }
        Ok(Self { family, all, first_of_linker })
    }

    /// The options that make LLVM run only the first `count` of them.
    pub fn only_first(&self, count: usize) -> Vec<String> {
        let in_linker = self.first_of_linker.map(|first| count.saturating_sub(first) as i64);
        limit_options(self.family, count.min(self.first_of_linker.unwrap_or(count)) as i64, in_linker)
    }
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
