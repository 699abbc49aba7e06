//! Which variables are never assigned again or only count, and which statements run at most once in a call.

use std::ops::RangeInclusive;

use tree_sitter::Node;

use super::uses::Use;
use super::{FUNCTIONS, Function, Functions, LOOPS, declaration_of, initializer, scope_of, sole_declaration};
use crate::source::declaration::{Binding, InnerLoop, Objection, Passage, Statement, Trend, refuse};
use crate::source::{ancestors, descendants, encloses, first_line, is_field, last_line};

/// Each of these can return a second time, which runs the statements after it again.
const RETURN_TWICE: [&str; 6] = ["setjmp", "_setjmp", "sigsetjmp", "__builtin_setjmp", "getcontext", "vfork"];

pub fn binding<'f>(
    passage: &Passage<'f>,
    on_line: &[Node<'f>],
    is_const: bool,
    functions: &mut Functions<'f>,
) -> Result<Binding, Objection> {
    let (name, statement, declarator) = sole_declaration(on_line)?;
    let function = Function::around(statement, passage, functions)?;
    let is_parameter = statement.kind().ends_with("parameter_declaration");

    // Which of two declarations a use means would depend on the preprocessor.
    if function.has_conditionals && function.declarations_of(name).len() > 1 {
        return refuse("its function has preprocessor directives");
    }
    let scope = scope_of(statement);
    let changes = if is_const { &[] } else { function.plain_changes(name)? };
    let is_set = is_parameter
        || (initializer(statement, declarator).is_some() && function.check_entrances(statement, scope).is_ok());
    let mut inner_loops = Vec::new();
    for node in descendants(scope).filter(|node| LOOPS.contains(&node.kind())) {
        let start = node.child_by_field_name("initializer");
        let follows = first_line(node) > last_line(statement) || start == Some(statement);
        let is_inside = |usage: Node<'f>| encloses(node, usage) && !start.is_some_and(|start| encloses(start, usage));
        let inside = changes.iter().map(|(usage, _)| *usage).filter(|usage| is_inside(*usage));
        if let Some(trend) = function.trend_of(inside)
            && follows
            && !function.may_be_entered_unseen(node)
        {
            inner_loops.push(InnerLoop { lines: first_line(node)..=last_line(node), trend });
        }
    }
    let first = if is_parameter { first_line(function.node) } else { last_line(statement) + 1 };
    Ok(Binding {
        declared_on: first_line(statement)..=last_line(statement),
        lines: first..=last_line(scope),
        may_repeat: !is_parameter && function.may_repeat(statement),
        trend: if is_set { function.trend_of(changes.iter().map(|(usage, _)| *usage)) } else { None },
        inner_loops,
        is_async: false,
    })
}

/// The lines that follow an initializer or a plain assignment in its own block, unless a jump can pass it.
pub fn lines_when_set<'f>(
    passage: &Passage<'f>,
    on_line: &[Node<'f>],
    functions: &mut Functions<'f>,
) -> Result<Vec<RangeInclusive<u32>>, Objection> {
    let (name, declaration, declarator) = sole_declaration(on_line)?;
    let function = Function::around(declaration, passage, functions)?;
    let mut statements = Vec::new();
    if initializer(declaration, declarator).is_some() {
        statements.push(declaration);
    } else if !function.has_conditionals {
        statements.extend(function.changes(name).iter().filter_map(|(usage, _)| assigning_statement(*usage)));
    }
    statements.retain(|statement| function.check_entrances(*statement, scope_of(*statement)).is_ok());
    Ok(statements.into_iter().map(|statement| last_line(statement) + 1..=last_line(scope_of(statement))).collect())
}

/// The statement of a block, or the start of a `for` loop, that is just an assignment to a name.
fn assigning_statement(name: Node<'_>) -> Option<Node<'_>> {
    let assignment = name.parent().filter(|parent| is_field(name, *parent, "left"))?;
    let statement = assignment.parent()?;
    if assignment.kind() != "assignment_expression" {
        None
    } else if is_field(assignment, statement, "initializer") {
        Some(assignment)
    } else if statement.kind() == "expression_statement" && statement.parent()?.kind() == "compound_statement" {
        Some(statement)
    } else {
        None
    }
}

/// Whether a line plainly calls a function, and does so at most once in each call of its own function.
pub fn calls_once<'f>(passage: &Passage<'f>, on_line: &[Node<'f>], functions: &mut Functions<'f>) -> bool {
    let is_called = |name: Node<'f>| {
        let call = ancestors(name).take(3).find(|outer| outer.kind() == "call_expression");
        call.and_then(|call| call.child(0)).is_some_and(|callee| callee.byte_range().contains(&name.start_byte()))
    };
    let runs_once = |name: &Node<'f>| {
        let function = Function::around(*name, passage, functions);
        is_called(*name) && function.is_ok_and(|function| !function.may_repeat(*name))
    };
    !on_line.is_empty() && on_line.iter().all(runs_once)
}

/// The statement that a line holds alone, if it gives a local the value of an expression without effects.
pub fn assignment<'f>(passage: &Passage<'f>, statement: Node<'f>, functions: &mut Functions<'f>) -> Option<Statement> {
    let function = Function::around(statement, passage, functions).ok()?;
    let (name, value) = match statement.kind() {
        "declaration" => {
            let mut cursor = statement.walk();
            let [declarator] = statement.children_by_field_name("declarator", &mut cursor).collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let name =
                descendants(declarator).find(|node| node.kind() == "identifier" && declaration_of(*node).is_some())?;
            (name, initializer(statement, declarator)?)
        }
        "expression_statement" => {
            let assignment = statement.named_child(0).filter(|node| node.kind() == "assignment_expression")?;
            if assignment.child_by_field_name("operator")?.kind() != "=" {
                return None;
            }
            (assignment.child_by_field_name("left")?, assignment.child_by_field_name("right")?)
        }
        _ => return None,
    };
    let source = passage.source;
    let local = |usage: Node<'f>| Some((source.text(usage).to_string(), first_line(function.resolve(usage)?)));
    let has_macro = descendants(statement).any(|node| function.macros.defines(source.text(node)));
    if has_macro || function.has_conditionals || name.kind() != "identifier" {
        return None;
    }
    let operands =
        function.operands(value, super::Memory::Allowed).ok()?.into_iter().map(local).collect::<Option<_>>()?;
    Some(Statement { target: local(name)?, value: source.code(value), operands })
}

impl<'f> Function<'f> {
    /// The assignments to a variable, if nothing else can change it.
    fn plain_changes(&self, declared: Node<'f>) -> Result<&[(Node<'f>, Use)], Objection> {
        self.check_macros(self.source.text(declared))?;
        let changes = self.changes(declared);
        if changes.iter().any(|(usage, kind)| *kind == Use::Escape || self.is_deferred(*usage)) {
            return refuse("it may be changed through a pointer, a reference or a macro");
        }
        Ok(changes)
    }

    fn trend_of(&self, mut assigned: impl Iterator<Item = Node<'f>>) -> Option<Trend> {
        assigned.try_fold(Trend::Steady, |trend, usage| {
            let change = usage.parent()?;
            let step = || self.source.text(change.child_by_field_name("right")?).parse().ok();
            trend.and(match change.child_by_field_name("operator")?.kind() {
                "++" => Trend::Rising(1),
                "--" => Trend::Falling(1),
                "+=" => Trend::Rising(step()?),
                "-=" => Trend::Falling(step()?),
                _ => return None,
            })
        })
    }

    /// Whether a loop can be started again by code that may leave no instruction of its own: a jump, an endless loop
    /// around it, or another loop on its line.
    fn may_be_entered_unseen(&self, inner: Node<'f>) -> bool {
        let may_leave_nothing = |outer: Node<'f>| {
            let condition = outer.child_by_field_name("condition");
            let is_endless = condition.is_none_or(|it| descendants(it).all(|node| node.kind() != "identifier"));
            is_endless
                || first_line(outer) == first_line(inner)
                || last_line(outer) == last_line(inner) && outer.kind() == "do_statement"
        };
        let follows_label =
            |label: &Node<'f>| label.kind() == "labeled_statement" && label.start_byte() < inner.end_byte();
        self.entrances.iter().any(follows_label)
            || ancestors(inner).filter(|outer| LOOPS.contains(&outer.kind())).any(may_leave_nothing)
    }

    fn may_repeat(&self, node: Node<'f>) -> bool {
        let is_macro_call = |outer: Node<'f>| {
            outer.kind() == "call_expression"
                && outer.child(0).is_some_and(|callee| self.macros.defines(self.source.text(callee)))
        };
        // A macro that opens a loop is parsed as a type if an assignment follows it.
        let is_after_loop_macro = |outer: Node<'f>| {
            let word = outer.child_by_field_name("type");
            word.is_some_and(|word| self.macros.may_expand_to(self.source.text(word), &["for", "while"]))
        };
        let repeats =
            |outer: Node<'f>| LOOPS.contains(&outer.kind()) && outer.child_by_field_name("initializer") != Some(node);
        let is_in_loop = ancestors(node)
            .take_while(|outer| !FUNCTIONS.contains(&outer.kind()))
            .any(|outer| repeats(outer) || is_macro_call(outer) || is_after_loop_macro(outer));
        let is_after_label = self
            .entrances
            .iter()
            .any(|label| label.kind() == "labeled_statement" && label.start_byte() <= node.start_byte());
        let returns_twice = RETURN_TWICE.iter().any(|name| self.occurrences.contains_key(name));
        let hides_a_jump = |(used, is_unseen): &(Node<'f>, bool)| {
            let may_name = |word: &&str| self.macros.may_touch(self.source.text(*used), word);
            *is_unseen || RETURN_TWICE.iter().chain(&["goto"]).any(may_name)
        };
        is_in_loop || is_after_label || returns_twice || self.macros_used.iter().any(hides_a_jump)
    }
}
