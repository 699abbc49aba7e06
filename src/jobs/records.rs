//! A variable's debug records as LLVM has them when it has run only some of its passes.

use std::path::Path;

use crate::compiler::{self, Compiler, Emitted};
use crate::ir::text::{Module, Record};
use crate::limits::Limits;
use crate::program::names::{last_component, without_arguments};
use crate::report::Finding;

const MAX_RECORDS: usize = 8;

/// Tells whether a function of the IR is the one that a finding's code is in.
pub fn is_home_of(finding: &Finding, symbol: &str) -> bool {
    let Some(home) = finding.place.inlined_into.as_ref().or(finding.place.function.as_ref()) else { return false };
    let name = without_arguments(&compiler::passes::demangled(symbol.trim_matches('"')));
    last_component(name.split('(').next().unwrap_or_default()) == last_component(&without_arguments(home))
}

/// The `#dbg_value` records of a finding's variable. They are looked for in every function if its own has none, as
/// before it is inlined.
pub fn in_ir(
    source: &Path,
    compiler: &Compiler,
    finding: &Finding,
    limits: Limits<'_>,
) -> Result<Vec<String>, compiler::Error> {
    let module = Module::parse(&compiler.emit(source, Emitted::Ir, limits)?);
    let is_it = |name: &str| finding.root_variable() == Some(name);
    let mut records = crate::ir::records_of(&module, |symbol| is_home_of(finding, symbol), is_it);
    if records.is_empty() {
        records = crate::ir::records_of(&module, |_| true, is_it);
    }
    records.truncate(MAX_RECORDS);
    Ok(records)
}

/// Whether some record gives its variable a value.
pub fn gives_a_value(records: &[String]) -> bool {
    let has_value =
        |record: Record<'_>| record.operands.iter().all(|(_, value)| !["poison", "undef", ""].contains(value));
    records.iter().filter_map(|line| Record::parse(line)).any(has_value)
}

/// The variable's `DBG_VALUE` instructions, which LLVM prints as comments in the assembly.
fn in_machine_code(
    source: &Path,
    compiler: &Compiler,
    finding: &Finding,
    limits: Limits<'_>,
) -> Result<Vec<String>, compiler::Error> {
    let function = without_arguments(finding.place.function.as_deref().unwrap_or_default());
    let name = format!("{}:{} <- ", last_component(&function), finding.root_variable().unwrap_or_default());
    let assembly = compiler.emit(source, Emitted::Assembly, limits)?;
    let comments = assembly.lines().filter_map(|line| line.trim().strip_prefix("#DEBUG_VALUE: "));
    let mut records: Vec<String> =
        comments.filter(|text| text.starts_with(&name)).map(|text| format!("DBG_VALUE {text}")).collect();
    records.dedup();
    records.truncate(MAX_RECORDS);
    Ok(records)
}

/// The records in the last good build and in the first bad one. There are none unless they differ.
pub fn around_pass(
    source: &Path,
    builds: [&Compiler; 2],
    finding: &Finding,
    limits: Limits<'_>,
) -> Result<[Vec<String>; 2], compiler::Error> {
    for look in [in_ir, in_machine_code] {
        let (before, after) = (look(source, builds[0], finding, limits)?, look(source, builds[1], finding, limits)?);
        // Only the numbers of metadata may have moved.
        let gist = |records: &[String]| {
            records
                .concat()
                .split('!')
                .map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()))
                .collect::<String>()
        };
        if gist(&before) != gist(&after) {
            return Ok([before, after]);
        }
    }
    Ok(Default::default())
}
