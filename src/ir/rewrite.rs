//! The three forms in which a module is run: logging its variables before the pass, with its records pinned after the
//! pass, and logging those records' operands.

use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::{FxHashMap, FxHashSet};

use super::definedness::{DECLARATIONS, Uses, Writer};
use super::text::{Definition, Instruction, Item, Module, Record, names_in, scalar_width, typed, variable_in};

/// A variable is known through every form by a number, which its name in the debug info starts with.
pub struct Variable {
    pub name: String,
    /// The type of its values before the pass. It has none if not all of those can be logged.
    pub ty: Option<String>,
}

/// The number of a variable, from its name in the debug info.
pub fn variable_number(name: &str) -> Option<usize> {
    name.split_once(':')?.0.parse().ok()
}

/// The variables' numbers by those of their metadata.
pub fn variable_numbers(module: &Module) -> FxHashMap<&str, usize> {
    module.variables().filter_map(|(node, name)| Some((node, variable_number(name)?))).collect()
}

/// The type of a stack slot that only plain loads and stores of that type use.
fn plain_slot_type<'d>(definition: &'d Definition, slot: &str) -> Option<&'d str> {
    let ty = definition.instructions().find(|it| it.opcode == "alloca" && it.result == Some(slot))?.operand(0);
    let is_plain = |user: Instruction<'_>| match user.opcode {
        "load" | "store" => {
            typed(user.operand(1)).1 == slot && typed(user.operand(0)).0 == ty && typed(user.operand(0)).1 != slot
        }
        _ => user.rest.contains("@llvm.lifetime"),
    };
    let mut users = definition.instructions().filter(|it| names_in(it.rest, '%').any(|name| name == &slot[1..]));
    users.all(is_plain).then_some(ty)
}

/// Numbers the variables. Those that `debugify` has made get the names of their values.
pub fn number_variables(module: &mut Module, is_debugified: bool) -> Vec<Variable> {
    let mut variables: Vec<Variable> = Vec::new();
    let mut by_node = FxHashMap::default();
    for (node, name) in module.variables() {
        by_node.insert(node.to_owned(), variables.len());
        variables.push(Variable { name: name.into(), ty: None });
    }
    let mut are_unknown = FxHashSet::default();
    for definition in module.definitions() {
        for record in definition.records() {
            let (Some(&number), &[(ty, value)]) = (by_node.get(record.variable), &record.operands[..]) else {
                are_unknown.extend(by_node.get(record.variable).copied());
                continue;
            };
            let ty = match record.kind {
                "value" if !["poison", "undef"].contains(&value) => Some(ty),
                "declare" => plain_slot_type(definition, value),
                _ => None,
            };
            let variable = &mut variables[number];
            let ty = ty.filter(|ty| record.expression.is_empty() && scalar_width(ty).is_some_and(|width| width <= 64));
            if ty.is_none() || variable.ty.as_deref().is_some_and(|known| Some(known) != ty) {
                are_unknown.insert(number);
            }
            variable.ty = ty.map(Into::into);
            if is_debugified {
                variable.name = value.trim_start_matches('%').trim_matches('"').into();
            }
        }
    }
    are_unknown.into_iter().for_each(|number| variables[number].ty = None);
    for item in &mut module.0 {
        if let Item::Line(line) = item
            && let Some((node, name)) = variable_in(line)
        {
            *line = line.replacen(&format!("(name: \"{name}\""), &format!("(name: \"{}:\"", by_node[node]), 1);
        }
    }
    variables
}

fn log(writer: &mut Writer, number: usize, (ty, value): (&str, &str)) {
    let (ty, value) = match ty {
        "ptr" => ("i64", writer.value(format!("ptrtoint ptr {value} to i64"))),
        "float" => ("i32", writer.value(format!("bitcast float {value} to i32"))),
        "double" => ("i64", writer.value(format!("bitcast double {value} to i64"))),
        _ => (ty, value.into()),
    };
    let word = if ty == "i64" { value } else { writer.value(format!("zext {ty} {value} to i64")) };
    writer.call("log", format!("i64 {number}, i64 {word}"));
}

/// The module as it was before the pass, which logs each value of each variable and stops at what is undefined.
pub fn logging_variables(before: &Module, variables: &[Variable]) -> Module {
    let (numbers, mut module) = (variable_numbers(before), before.clone());
    let has_stack_slots = before.definitions().any(|definition| definition.has("alloca"));
    let known =
        |record: &Record<'_>| numbers.get(record.variable).copied().filter(|number| variables[*number].ty.is_some());
    for definition in module.definitions_mut() {
        let mut writer = Writer::default();
        let uses = Uses::of(definition, has_stack_slots);
        let declared: Vec<(&str, usize)> = definition
            .records()
            .filter(|record| record.kind == "declare")
            .filter_map(|record| Some((record.operands[0].1, known(&record)?)))
            .collect();
        for line in &definition.lines {
            if let Some(record) = Record::parse(line) {
                if let ("value", Some(number)) = (record.kind, known(&record)) {
                    log(&mut writer, number, record.operands[0]);
                }
                continue;
            }
            writer.add_tested(line, definition, uses);
            if let Some(store) = Instruction::parse(line).filter(|instruction| instruction.opcode == "store") {
                for (_, number) in declared.iter().filter(|(slot, _)| *slot == typed(store.operand(1)).1) {
                    log(&mut writer, *number, typed(store.operand(0)));
                }
            }
        }
        definition.lines = writer.lines;
    }
    module.0.push(Item::Line(DECLARATIONS.into()));
    module
}

/// For each line of a function, whether it is a record whose operands have all been computed when it is reached.
fn dominated_records(definition: &Definition) -> Vec<bool> {
    let (mut blocks, mut homes, mut block_of) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
    let mut graph = DiGraph::<(), ()>::new();
    let mut current = graph.add_node(());
    for (index, line) in definition.lines.iter().enumerate() {
        if !line.starts_with(' ')
            && let Some((label, _)) = line.split_once(':')
        {
            current = if index == 0 { current } else { graph.add_node(()) };
            blocks.insert(label, current);
        }
        homes.extend(Instruction::parse(line).and_then(|instruction| instruction.result).map(|name| (name, index)));
        block_of.push(current);
    }
    for (line, block) in definition.lines.iter().zip(&block_of) {
        let targets = line.split("label ").skip(1).filter_map(|rest| blocks.get(names_in(rest, '%').next()?));
        graph.extend_with_edges(targets.map(|target| (*block, *target)));
    }
    let dominators = simple_fast(&graph, NodeIndex::new(0));
    let is_dominated = |(index, line): (usize, &String)| {
        let is_computed = |(_, value): &(&str, &str)| match homes.get(value) {
            None => true,
            Some(&home) if block_of[home] == block_of[index] => home < index,
            Some(&home) => {
                dominators.dominators(block_of[index]).is_some_and(|mut all| all.any(|block| block == block_of[home]))
            }
        };
        Record::parse(line).is_some_and(|record| record.kind == "value" && record.operands.iter().all(is_computed))
    };
    definition.lines.iter().enumerate().map(is_dominated).collect()
}

/// Gives each run of records an instruction to stop at, and keeps their operands alive until then. Otherwise the back end
/// would drop many, and salvage others with faults of its own.
pub fn pinned(after: &Module) -> Module {
    let mut module = after.clone();
    for definition in module.definitions_mut() {
        let (mut lines, mut operands, mut location) = (Vec::new(), Vec::new(), None);
        for (line, is_dominated) in definition.lines.iter().zip(dominated_records(definition)) {
            if let Some(record) = Record::parse(line) {
                location = Some(record.location);
                let is_kept =
                    |(ty, value): &(&str, &str)| is_dominated && value.starts_with('%') && scalar_width(ty).is_some();
                operands.extend(record.operands.into_iter().filter(is_kept));
            } else if let Some(location) = location.take() {
                lines.push(format!("  call void asm sideeffect \"nop\", \"\"(), !dbg {location}"));
                lines.extend(
                    operands
                        .drain(..)
                        .map(|(ty, value)| format!("  call void (...) @llvm.fake.use({ty} {value}), !dbg {location}")),
                );
            }
            lines.push(line.clone());
        }
        definition.lines = lines;
    }
    module
}

/// A record after the pass whose operands are logged, all under its index among these.
pub struct Logged {
    pub variable: usize,
    pub widths: Vec<u32>,
    pub expression: String,
}

/// The module as it is after the pass, which logs the operands of the records of some variables.
pub fn logging_operands(after: &Module, is_wanted: impl Fn(usize) -> bool) -> (Module, Vec<Logged>) {
    let (numbers, mut module, mut logged) = (variable_numbers(after), after.clone(), Vec::new());
    let width = |(ty, value): &(&str, &str)| {
        scalar_width(ty).filter(|width| *width <= 64 && !["poison", "undef"].contains(value))
    };
    for definition in module.definitions_mut() {
        let mut writer = Writer::default();
        for (line, is_dominated) in definition.lines.iter().zip(dominated_records(definition)) {
            let Some(record) = Record::parse(line) else {
                writer.lines.push(line.clone());
                continue;
            };
            let variable = numbers.get(record.variable).copied().filter(|number| is_dominated && is_wanted(*number));
            if let (Some(variable), Some(widths)) = (variable, record.operands.iter().map(width).collect()) {
                record.operands.iter().for_each(|operand| log(&mut writer, logged.len(), *operand));
                logged.push(Logged { variable, widths, expression: record.expression.into() });
            }
        }
        definition.lines = writer.lines;
    }
    module.0.push(Item::Line(DECLARATIONS.into()));
    (module, logged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operand_is_pinned_only_where_it_has_been_computed() {
        let record = |value: &str| format!("    #dbg_value(i8 {value}, !1, !DIExpression(), !2)");
        let [early, late] = [record("%early"), record("%late")];
        let text = format!(
            "define void @f(i1 %c) {{\n  %early = add i8 1, 1\n{late}\n  br i1 %c, label %a, label %b\n\
             a:\n  %late = add i8 2, 2\n{late}\n  br label %b\nb:\n{early}\n{late}\n  ret void\n}}\n"
        );
        let pinned = pinned(&Module::parse(&text)).to_string();
        assert_eq!(["nop", "use(i8 %early)", "use(i8 %late)"].map(|part| pinned.matches(part).count()), [3, 1, 1]);
    }
}
