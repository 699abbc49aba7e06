//! Whether one use of a variable's name can change the variable.

use tree_sitter::Node;

use super::{Function, READERS, declaration_of, has_plain_type, is_builtin};
use crate::program::unit::Language;
use crate::source::{ancestors, descendants, is_field};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    Assignment,
    /// Anything that could change it then or later: its address, a reference, a macro, assembly.
    Escape,
}

fn has_reference(node: Node<'_>) -> bool {
    descendants(node).any(|inner| inner.kind().ends_with("reference_declarator"))
}

impl<'f> Function<'f> {
    pub(super) fn classify(&self, usage: Node<'f>) -> Use {
        // A macro may do anything with any part of its arguments.
        let is_macro_call = |node: Node<'f>| {
            node.kind() == "call_expression"
                && node
                    .child(0)
                    .map(|callee| self.source.text(callee))
                    .is_some_and(|name| self.macros.defines(name) && !self.is_reading_macro(name))
        };
        if ancestors(usage).any(|node| is_macro_call(node) || node.kind() == "gnu_asm_output_operand") {
            return Use::Escape;
        }
        let is_cpp = self.language == Language::Cpp;
        let read_if = |condition: bool| if condition { Use::Read } else { Use::Escape };
        let mut child = usage;
        for parent in ancestors(usage) {
            let is = |field| is_field(child, parent, field);
            let operator = parent.child_by_field_name("operator").map_or("", |operator| operator.kind());
            return match parent.kind() {
                "conditional_expression" if is("condition") => Use::Read,
                // These can give the variable itself, and not its value.
                "parenthesized_expression" | "conditional_expression" | "comma_expression" => {
                    child = parent;
                    continue;
                }
                "update_expression" | "assignment_expression" if !is("right") => {
                    let is_discarded = parent.parent().is_some_and(|outer| {
                        matches!(outer.kind(), "expression_statement" | "for_statement" | "comma_expression")
                    });
                    if is_cpp && !is_discarded { Use::Escape } else { Use::Assignment }
                }
                "assignment_expression" | "binary_expression" if is_cpp => {
                    let other = parent.child_by_field_name(if is("left") { "right" } else { "left" });
                    // Libraries' streams and archives take their right operand by reference; the program's own may take
                    // any.
                    let may_be_overloaded =
                        self.macros.overloads_operators || (is("right") && [">>", "&", "%"].contains(&operator));
                    read_if(!may_be_overloaded || other.is_some_and(|other| self.is_number(other)))
                }
                "subscript_argument_list" => read_if(!self.macros.overloads_operators),
                "assignment_expression"
                | "binary_expression"
                | "unary_expression"
                | "sizeof_expression"
                | "subscript_expression" => Use::Read,
                "expression_statement"
                | "condition_clause"
                | "if_statement"
                | "while_statement"
                | "do_statement"
                | "for_statement"
                | "switch_statement" => Use::Read,
                "array_declarator" | "gnu_asm_input_operand" => Use::Read,
                "pointer_expression" => read_if(operator == "*"),
                "field_expression" => read_if(operator == "->"),
                "return_statement" => read_if(
                    !is_cpp
                        || !ancestors(parent)
                            .take_while(|outer| *outer != self.node)
                            .any(|outer| outer.kind() == "lambda_expression"),
                ),
                "cast_expression" => read_if(
                    !is_cpp
                        || parent
                            .child_by_field_name("type")
                            .is_some_and(|ty| has_plain_type(self.source, ty) && !has_reference(ty)),
                ),
                "init_declarator" => read_if(
                    !is_cpp
                        || (parent.parent().is_some_and(|outer| has_plain_type(self.source, outer))
                            && !has_reference(parent)),
                ),
                "initializer_list" | "initializer_pair" => read_if(!is_cpp),
                "argument_list" => read_if(parent.prev_sibling().is_some_and(|callee| self.takes_values(callee))),
                _ => Use::Escape,
            };
        }
        Use::Escape
    }

    /// Whether an expression is plainly of a built-in type, so that no operator on it is overloaded.
    fn is_number(&self, expression: Node<'f>) -> bool {
        let is_plain = |name| {
            self.resolve(name).and_then(declaration_of).is_some_and(|(declaration, _)| {
                declaration.child_by_field_name("type").is_some_and(|ty| is_builtin(self.source, ty))
            })
        };
        descendants(expression).filter(Node::is_named).all(|node| match node.kind() {
            "identifier" => is_plain(node),
            kind => {
                matches!(kind, "number_literal" | "binary_expression" | "unary_expression" | "parenthesized_expression")
            }
        })
    }

    /// Whether a callee is a function that takes its arguments by value.
    fn takes_values(&self, callee: Node<'f>) -> bool {
        let name = self.source.text(callee);
        if self.language == Language::C || READERS.contains(&name) {
            return callee.kind() != "identifier"
                || self.is_declared(name)
                || self.is_reading_macro(name)
                || self.resolve(callee).is_some();
        }
        if name.starts_with("static_cast") {
            return !has_reference(callee) && descendants(callee).all(|node| node.kind() != "type_identifier");
        }
        // In a class, the name may be that of an inherited member.
        let is_member = |outer: Node<'f>| {
            outer.kind() == "field_declaration_list"
                || outer
                    .child_by_field_name("declarator")
                    .is_some_and(|head| descendants(head).take(3).any(|part| part.kind() == "qualified_identifier"))
        };
        if ancestors(callee)
            .filter(|outer| ["function_definition", "field_declaration_list"].contains(&outer.kind()))
            .any(is_member)
        {
            return false;
        }
        let root = ancestors(self.node).last().unwrap_or(self.node);
        let declarators = self
            .source
            .occurrences(root, name)
            .filter_map(|node| node.parent().filter(|parent| parent.kind() == "function_declarator"));
        let parameters: Vec<Node<'f>> =
            declarators.flat_map(descendants).filter(|node| node.kind().ends_with("parameter_declaration")).collect();
        let is_by_value = |parameter: &Node<'f>| has_plain_type(self.source, *parameter) && !has_reference(*parameter);
        callee.kind() == "identifier"
            && self.resolve(callee).is_none()
            && !parameters.is_empty()
            && parameters.iter().all(is_by_value)
    }
}
