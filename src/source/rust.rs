//! Declarations in Rust, where a binding without `mut` cannot change.

use std::ops::RangeInclusive;

use tree_sitter::Node;

use super::declaration::{Binding, Declaration, InnerLoop, Objection, Trend, Value, refuse};
use super::{Source, ancestors, descendants, encloses, first_line, is_field, last_line};

const LOOPS: [&str; 3] = ["for_expression", "while_expression", "loop_expression"];

/// The `let`, parameter or pattern that an identifier is bound by, if it is a binding.
fn binder_of(name: Node<'_>) -> Option<Node<'_>> {
    let mut child = name;
    ancestors(name).find(|&parent| {
        let binds = is_field(child, parent, "pattern")
            || parent.kind() == "closure_parameters"
            || parent.kind().ends_with("_pattern");
        child = parent;
        binds
    })
}

/// Whether an identifier is the whole pattern of a `let` or a parameter, and not `mut`.
fn is_immutable(name: Node<'_>) -> bool {
    name.parent().is_some_and(|parent| {
        let is_mut = parent.children(&mut parent.walk()).any(|child| child.kind() == "mutable_specifier");
        matches!(parent.kind(), "let_declaration" | "parameter") && is_field(name, parent, "pattern") && !is_mut
    })
}

/// Among the uses of a name on a line, the one that binds it.
fn sole_binding<'t>(on_line: &[Node<'t>]) -> Result<Node<'t>, Objection> {
    match on_line.iter().copied().filter(|node| binder_of(*node).is_some()).collect::<Vec<_>>()[..] {
        [name] => Ok(name),
        _ => refuse("its line does not declare it exactly once"),
    }
}

/// Refuses a function whose text may not be what was compiled.
fn function_around<'t>(source: &Source, inner: Node<'t>) -> Result<Node<'t>, Objection> {
    let function = ancestors(inner)
        .find(|node| matches!(node.kind(), "function_item" | "closure_expression"))
        .ok_or("it is not in a function")?;
    let is_inert = |attribute: Node<'_>| {
        ["inline", "no_mangle", "unsafe", "cold", "allow", "must_use", "test"]
            .iter()
            .any(|word| source.text(attribute)[2..].starts_with(word))
    };
    let outer = std::iter::successors(function.prev_sibling(), Node::prev_sibling)
        .take_while(|node| node.kind() == "attribute_item" || node.kind().ends_with("comment"));
    let is_rewritten =
        outer.chain(descendants(function)).any(|node| node.kind() == "attribute_item" && !is_inert(node));
    if function.has_error() || is_rewritten {
        return refuse("its function has attributes that may rewrite it, or could not be parsed");
    }
    Ok(function)
}

fn is_async(function: Node<'_>) -> bool {
    descendants(function).any(|node| matches!(node.kind(), "await_expression" | "async"))
}

fn is_in_loop(node: Node<'_>) -> bool {
    ancestors(node).any(|outer| LOOPS.contains(&outer.kind()))
}

pub(super) fn binding(source: &Source, on_line: &[Node<'_>]) -> Result<Binding, Objection> {
    let name = sole_binding(on_line)?;
    if !is_immutable(name) {
        return refuse("it is `mut`, or is bound by a pattern");
    }
    let statement = name.parent().unwrap_or(name);
    let function = function_around(source, statement)?;
    let is_parameter = statement.kind() == "parameter";
    if !is_parameter && statement.child_by_field_name("value").is_none() {
        return refuse("it has no initializer");
    }
    let scope = if is_parameter { function } else { statement.parent().unwrap_or(statement) };
    let first = if is_parameter { first_line(function) } else { last_line(statement) + 1 };
    let is_later_loop = |node: &Node<'_>| LOOPS.contains(&node.kind()) && first_line(*node) > last_line(statement);
    let inner_loop = |node| InnerLoop { lines: first_line(node)..=last_line(node), trend: Trend::Steady };
    Ok(Binding {
        trend: Some(Trend::Steady),
        declared_on: first_line(statement)..=last_line(statement),
        lines: first..=last_line(scope),
        may_repeat: is_in_loop(statement),
        inner_loops: descendants(scope).filter(is_later_loop).map(inner_loop).collect(),
        is_async: is_async(function),
    })
}

/// Only a `let` without a value leaves a binding unset.
pub(super) fn lines_when_set(on_line: &[Node<'_>]) -> Result<RangeInclusive<u32>, Objection> {
    let name = sole_binding(on_line)?;
    let statement = ancestors(name).find(|outer| !outer.kind().ends_with("_pattern")).ok_or("it is not bound")?;
    if statement.kind() == "let_declaration" && statement.child_by_field_name("value").is_none() {
        return refuse("it has no initializer");
    }
    Ok(last_line(name) + 1..=u32::MAX)
}

/// Whether a line plainly calls a function, and does so at most once in each call of its own function. The arguments of
/// a macro are not parsed, so a call among them is none.
pub(super) fn calls_once(source: &Source, on_line: &[Node<'_>]) -> bool {
    let runs_once = |name: &Node<'_>| {
        ancestors(*name).take(3).any(|outer| outer.kind() == "call_expression")
            && !is_in_loop(*name)
            && function_around(source, *name).is_ok_and(|function| !is_async(function))
    };
    !on_line.is_empty() && on_line.iter().all(runs_once)
}

pub(super) fn analyze(source: &Source, on_line: &[Node<'_>]) -> Result<Declaration, Objection> {
    let name = sole_binding(on_line)?;
    let statement = name.parent().filter(|parent| parent.kind() == "let_declaration").ok_or("it has no initializer")?;
    let value = statement.child_by_field_name("value").ok_or("it has no initializer")?;
    if !is_immutable(name) {
        return refuse("it is `mut`");
    }
    let function = function_around(source, statement)?;
    if is_async(function) {
        return refuse("its function is async");
    }
    let mut operands = Vec::new();
    for node in descendants(value).filter(Node::is_named) {
        match node.kind() {
            "identifier" => {
                operands.push((source.text(node).into(), first_line(binding_of(source, node, function, statement)?)))
            }
            "unary_expression" if source.text(node).starts_with('*') => return refuse("its initializer reads memory"),
            "binary_expression"
            | "unary_expression"
            | "parenthesized_expression"
            | "type_cast_expression"
            | "primitive_type" => {}
            "if_expression" | "else_clause" | "block" | "expression_statement" | "line_comment" | "block_comment" => {}
            "integer_literal" | "float_literal" | "boolean_literal" | "char_literal" => {}
            "call_expression" => return refuse("its initializer has a call"),
            "macro_invocation" => return refuse("its initializer has a macro"),
            _ => return refuse("its initializer reads memory, or is not plain arithmetic"),
        }
    }
    let end = last_line(statement.parent().unwrap_or(statement));
    let value = Value { text: source.code(value), operands, changes_later: None };
    Ok(Declaration { value, lines: last_line(statement) + 1..=end })
}

/// The immutable binding that a name in `statement`'s initializer means.
fn binding_of<'t>(
    source: &'t Source,
    name: Node<'t>,
    function: Node<'t>,
    statement: Node<'t>,
) -> Result<Node<'t>, Objection> {
    let text = source.text(name);
    let earlier = source.occurrences(function, text).take_while(|node| node.start_byte() < statement.start_byte());
    let is_visible = |node: &Node<'t>| match binder_of(*node) {
        Some(binder) if binder.kind() == "let_declaration" => {
            !encloses(binder, statement) && binder.parent().is_some_and(|block| encloses(block, statement))
        }
        // Any other pattern is taken to be visible, and then refused.
        Some(binder) => ancestors(binder)
            .find(|outer| matches!(outer.kind(), "block" | "function_item" | "closure_expression"))
            .is_some_and(|outer| encloses(outer, statement)),
        None => false,
    };
    match earlier.filter(is_visible).last() {
        Some(binding) if is_immutable(binding) => Ok(binding),
        Some(_) => refuse(format!("`{text}` is `mut`, or is bound by a pattern")),
        None => refuse(format!("`{text}` is not a local variable")),
    }
}
