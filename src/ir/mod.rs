//! LLVM's IR as a target: preparing a module so that the debug values which a pass leaves can be held against the values
//! before it. `docs/ir.md` gives the rules.

pub mod blame;
mod choice;
mod definedness;
pub mod judge;
pub mod pipeline;
pub mod rewrite;
pub mod text;

use std::path::Path;

pub use choice::{callable_of, choose};
use text::{Item, Module, Record, with_prefixed_globals};

/// Every global's name gets this before it, so that none is taken for a function of the C library or of the runtime.
pub const PREFIX: &str = "ir.";

pub fn is_ir(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "ll" || extension == "bc")
}

/// A function's name as the user wrote it.
pub fn written_name(name: &str) -> String {
    name.trim_matches('"').replacen(PREFIX, "", 1)
}

/// These promises are true of the calls that a compiler has seen, and need not be of ours. No pass needs them to run.
const WITHDRAWN: [(&str, &str); 4] =
    [("!tbaa", "!unused.tbaa"), ("!llvm.access.group", "!unused.group"), (" nocapture", ""), (" captures(none)", "")];

/// Takes out of a module's text all that ties it to one machine or to its own callers, and renames its globals. Each line
/// keeps its number.
pub fn for_this_machine(text: &str) -> String {
    let is_dropped =
        |line: &str| ["target ", "module asm", "source_filename", ";"].iter().any(|it| line.starts_with(it));
    let mut kept = String::new();
    for line in text.lines() {
        if line.starts_with("attributes ") {
            kept += &line.replace("\"target-", "\"unused-target-").replace("\"tune-cpu", "\"unused-tune-cpu");
        } else if !is_dropped(line) {
            kept +=
                &WITHDRAWN.iter().fold(with_prefixed_globals(line, PREFIX), |line, (from, to)| line.replace(from, to));
        }
        kept.push('\n');
    }
    kept
}

/// Makes the back end describe variables, and in DWARF 5, which alone has typed operations.
pub fn ask_for_full_dwarf5(module: &mut Module) {
    for item in &mut module.0 {
        if let Item::Line(line) = item
            && line.starts_with('!')
        {
            *line = line
                .replace("!\"Dwarf Version\"", "!\"Unused Version\"")
                .replace("!\"CodeView\"", "!\"Unused Format\"")
                .replace("emissionKind: NoDebug", "emissionKind: FullDebug")
                .replace("emissionKind: LineTablesOnly", "emissionKind: FullDebug");
        }
    }
}

/// The text of the records in a function, or in any, whose variables have a name that `is_it`.
pub fn records_of(module: &Module, function: impl Fn(&str) -> bool, is_it: impl Fn(&str) -> bool) -> Vec<String> {
    let nodes: Vec<&str> = module.variables().filter(|(_, name)| is_it(name)).map(|(node, _)| node).collect();
    let lines =
        module.definitions().filter(|definition| function(definition.name())).flat_map(|definition| &definition.lines);
    let own = lines.filter(|line| Record::parse(line).is_some_and(|record| nodes.contains(&record.variable)));
    own.map(|line| line.trim().replace(&format!("@{PREFIX}"), "@")).collect()
}
