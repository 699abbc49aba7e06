//! A variable's debug records as LLVM has them when it has run only some of its passes.

use std::path::Path;

use super::var::Selection;
use super::{Workspace, salvage};
use crate::compiler::{self, Compiler, Emitted, Target};
use crate::error::Error;
use crate::ir::text::{Module, Record};
use crate::limits::Limits;
use crate::program::Loader;
use crate::program::names::{last_component, without_arguments};
use crate::report::{Culprit, Finding};
use crate::salvage::ranges::{Advice, Basis, Range};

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

/// The operations of an expression in LLVM's notation, without those that the back end adds or rewrites.
fn skeleton(expression: &str) -> Vec<&str> {
    let rewritten = ["DW_OP_LLVM_arg", "DW_OP_constu", "DW_OP_consts", "DW_OP_lit0", "DW_OP_and"];
    expression.split(", ").filter(|word| word.starts_with("DW_OP_") && !rewritten.contains(word)).collect()
}

/// A range's suggestion over a record's operands. The compiler's location there must be that very record, since only
/// then is it known which register holds which operand.
fn over_operands(range: &Range, record: &Record<'_>) -> Option<String> {
    let Advice::Suggestion { written, basis: Basis::Construction } = &range.advice else { return None };
    let (right, wrong) = (written.di_expression.as_ref()?, range.compiler.as_ref()?.di_expression.as_ref()?);
    let mut in_order_of_use: Vec<usize> = Vec::new();
    for rest in record.expression.split("DW_OP_LLVM_arg, ").skip(1) {
        let index = rest.split(',').next()?.parse().ok()?;
        if !in_order_of_use.contains(&index) {
            in_order_of_use.push(index);
        }
    }
    if in_order_of_use.is_empty() {
        in_order_of_use.push(0);
    }
    if skeleton(&wrong.expression) != skeleton(record.expression) || wrong.registers.len() != in_order_of_use.len() {
        return None;
    }
    let mut operands = Vec::new();
    for register in &right.registers {
        let position = wrong.registers.iter().position(|own| own == register)?;
        let (ty, value) = record.operands.get(in_order_of_use[position])?;
        operands.push(format!("{ty} {value}"));
    }
    Some(right.over(&operands))
}

/// What `salvage` would write in place of the one computed record that a pass has left.
pub fn suggestion(
    workspace: &Workspace<'_>,
    culprit: &Culprit,
    finding: &Finding,
    selection: &Selection,
) -> Result<Option<String>, Error> {
    let records = culprit.records_after.iter().filter_map(|line| Record::parse(line));
    let computed: Vec<Record<'_>> = records.filter(|record| record.expression.contains("DW_OP_stack_value")).collect();
    let ([record], Some(variable)) = (&computed[..], finding.root_variable()) else { return Ok(None) };
    let bad = Target::prepare(&workspace.target.path, Some(&culprit.bad.parse()?), workspace.settings.limits())?;
    let by_source = Selection::parse(&[variable.into()], &[], selection.request.region.clone())?;
    let selection = if selection.expectations.is_empty() { &by_source } else { selection };
    let loader = Loader::default();
    let (_, all) =
        salvage::suggest(&Workspace::new(&bad, &workspace.settings), loader.open(&bad.program)?, None, selection)?;
    let own = all.iter().filter(|salvaged| Some(&salvaged.function) == finding.place.function.as_ref());
    let mut wrong = own.flat_map(|salvaged| &salvaged.ranges).filter(|range| range.tally.wrong > 0);
    Ok(wrong.find_map(|range| over_operands(range, record)))
}
