//! Initializers in C and C++. A variable is taken to keep its value only if every use of its name is plainly a read.

use tree_sitter::Node;

use super::declaration::{Declaration, Doubt, doubt};
use super::macros::Macros;
use super::{Source, ancestors, descendants, encloses, first_line, is_field, last_line};
use crate::number::Kind;
use crate::program::unit::Language;

const LOOPS: [&str; 4] = ["for_statement", "for_range_loop", "while_statement", "do_statement"];
const BLOCKS: [&str; 7] = [
    "compound_statement",
    "for_statement",
    "for_range_loop",
    "while_statement",
    "if_statement",
    "switch_statement",
    "catch_clause",
];
const FUNCTIONS: [&str; 2] = ["function_definition", "lambda_expression"];
/// The system's functions and macros that are common in tests, and only read their arguments.
const READERS: [&str; 8] = ["printf", "fprintf", "snprintf", "dprintf", "putchar", "assert", "__builtin_expect", "abs"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Read,
    Assignment,
    /// Anything that could change it then or later: its address, a reference, a macro, assembly.
    Escape,
}

struct Function<'f> {
    source: &'f Source,
    node: Node<'f>,
    language: Language,
    macros: &'f Macros,
    is_function: &'f dyn Fn(&str) -> bool,
}

/// The declaration or parameter that an identifier declares, and the declarator that is its whole part of it.
fn declaration_of(name: Node<'_>) -> Option<(Node<'_>, Node<'_>)> {
    let mut declarator = name;
    for parent in ancestors(name) {
        let is_wrapper = matches!(
            parent.kind(),
            "reference_declarator"
                | "parenthesized_declarator"
                | "structured_binding_declarator"
                | "attributed_declarator"
        );
        (is_wrapper || is_field(declarator, parent, "declarator")).then_some(())?;
        if !parent.kind().ends_with("_declarator") {
            return Some((parent, declarator));
        }
        declarator = parent;
    }
    None
}

/// The block or function to whose end a declaration is in scope.
fn scope_of(declaration: Node<'_>) -> Node<'_> {
    ancestors(declaration)
        .find(|node| BLOCKS.contains(&node.kind()) || FUNCTIONS.contains(&node.kind()))
        .unwrap_or(declaration)
}

fn is_builtin(source: &Source, ty: Node<'_>) -> bool {
    matches!(ty.kind(), "primitive_type" | "sized_type_specifier")
        || source.text(ty).strip_prefix("std::").is_some_and(|name| name.ends_with("_t") && Kind::named(name).is_some())
}

fn has_plain_type(source: &Source, declaration: Node<'_>) -> bool {
    let is_plain =
        |ty: Node<'_>| is_builtin(source, ty) || ty.named_child(0).is_some_and(|inner| inner.kind() == "auto");
    declaration.child_by_field_name("type").is_some_and(is_plain)
}

fn has_reference(node: Node<'_>) -> bool {
    descendants(node).any(|inner| inner.kind().ends_with("reference_declarator"))
}

pub(super) fn analyze(
    source: &Source,
    on_line: &[Node<'_>],
    language: Language,
    is_function: &dyn Fn(&str) -> bool,
) -> Result<Declaration, Doubt> {
    let [(name, (statement, declarator))] =
        on_line.iter().filter_map(|&name| Some((name, declaration_of(name)?))).collect::<Vec<_>>()[..]
    else {
        return doubt("its line does not declare it exactly once");
    };
    let value = initializer(statement, declarator).ok_or("it has no initializer")?;
    let node = ancestors(statement).find(|node| FUNCTIONS.contains(&node.kind())).ok_or("it is not in a function")?;
    let macros = source.macros.get_or_init(|| Macros::of(&source.path, &source.bytes));
    let function = Function { source, node, language, macros, is_function };
    let operands = function.operands(value)?;
    let scope = scope_of(statement);
    function.check_straightforward(statement, scope)?;
    let mut changes_later = None;
    let mut declared_at = Vec::new();
    for operand in operands {
        let own = function
            .resolve(operand)
            .filter(|own| *own != name)
            .ok_or_else(|| format!("`{}` is not a local variable", source.text(operand)))?;
        declared_at.push((source.text(own).to_string(), first_line(own)));
        if function.check_steady(own, statement, scope)? {
            changes_later = Some(source.text(own).into());
        }
    }
    function.check_steady(name, statement, scope)?;
    let lines = last_line(statement) + 1..=last_line(scope);
    Ok(Declaration { initializer: source.code(value), operands: declared_at, lines, changes_later })
}

/// The expression in `= a`, `(a)` or `{a}`.
fn initializer<'t>(statement: Node<'t>, declarator: Node<'t>) -> Option<Node<'t>> {
    let value = declarator.child_by_field_name("value").filter(|_| statement.kind() == "declaration")?;
    match value.kind() {
        "argument_list" | "initializer_list" => value.named_child(0).filter(|_| value.named_child_count() == 1),
        _ => Some(value),
    }
}

impl<'f> Function<'f> {
    /// The identifiers of an initializer that only computes.
    fn operands(&self, value: Node<'f>) -> Result<Vec<Node<'f>>, Doubt> {
        let is_cast_name = |node: Node<'f>| self.source.text(node) == "static_cast";
        let mut operands = Vec::new();
        for node in descendants(value) {
            match node.kind() {
                _ if self.macros.defines(self.source.text(node)) => return doubt("its initializer has a macro"),
                _ if !node.is_named() || is_cast_name(node) => {}
                "identifier" => operands.push(node),
                "call_expression" | "template_function"
                    if node.child(0).is_some_and(|first| self.source.text(first).starts_with("static_cast")) => {}
                "binary_expression"
                | "unary_expression"
                | "parenthesized_expression"
                | "conditional_expression"
                | "cast_expression" => {}
                "type_descriptor"
                | "primitive_type"
                | "sized_type_specifier"
                | "type_qualifier"
                | "abstract_pointer_declarator" => {}
                "type_identifier" if self.is_plain_type_name(node) => {}
                // Whether it is negative depends on an option that clang does not record.
                "escape_sequence" if self.source.text(node).len() > 3 => {
                    return doubt("its initializer has a character whose sign is not known");
                }
                "number_literal" | "char_literal" | "character" | "escape_sequence" | "true" | "false" | "null"
                | "comment" => {}
                "template_argument_list" | "argument_list" => {}
                "sizeof_expression" if node.child_by_field_name("type").is_some() => {}
                "call_expression" => return doubt("its initializer has a call or a macro"),
                "pointer_expression" | "subscript_expression" | "field_expression" => {
                    return doubt("its initializer reads memory or takes an address");
                }
                _ => return doubt("its initializer is not plain arithmetic"),
            }
        }
        Ok(operands)
    }

    /// Whether a type's name can mean only one type in the unit: it is no local typedef, member or template parameter.
    fn is_plain_type_name(&self, name: Node<'f>) -> bool {
        let is_defined_here = |node: Node<'f>| declaration_of(node).is_some();
        self.language == Language::C && !self.source.occurrences(self.node, self.source.text(name)).any(is_defined_here)
    }

    /// The declaration that a name means where it is used.
    fn resolve(&self, usage: Node<'f>) -> Option<Node<'f>> {
        let earlier = self
            .source
            .occurrences(self.node, self.source.text(usage))
            .take_while(|node| node.start_byte() <= usage.start_byte());
        earlier
            .filter(|node| declaration_of(*node).is_some_and(|(declaration, _)| encloses(scope_of(declaration), usage)))
            .last()
    }

    /// Refuses a function whose text may not be what was compiled, and a scope that can be entered past `statement`.
    fn check_straightforward(&self, statement: Node<'f>, scope: Node<'f>) -> Result<(), Doubt> {
        if self.node.child_by_field_name("body").is_none_or(|body| body.has_error()) {
            return doubt("its function could not be parsed");
        }
        for node in descendants(self.node) {
            let is_after = encloses(scope, node) && node.start_byte() > statement.start_byte();
            let is_outer_case = || {
                ancestors(node)
                    .find(|outer| outer.kind() == "switch_statement")
                    .is_none_or(|switch| encloses(switch, statement))
            };
            match node.kind() {
                kind if kind.starts_with("preproc") => return doubt("its function has preprocessor directives"),
                "co_await_expression" | "co_yield_statement" | "co_return_statement" => {
                    return doubt("it is in a coroutine");
                }
                "labeled_statement" if is_after => return doubt("a `goto` can enter its scope"),
                "case_statement" if is_after && is_outer_case() => return doubt("a `case` enters its scope"),
                _ => {}
            }
        }
        Ok(())
    }

    /// Refuses a variable that may be unset, or may change in `scope` after `statement`. True if it is assigned at
    /// some time after that scope.
    fn check_steady(&self, declared: Node<'f>, statement: Node<'f>, scope: Node<'f>) -> Result<bool, Doubt> {
        let name = self.source.text(declared);
        let (declaration, declarator) = declaration_of(declared).ok_or("it is not declared")?;
        let is_set =
            declaration.kind().ends_with("parameter_declaration") || initializer(declaration, declarator).is_some();
        let is_static = descendants(declaration)
            .any(|node| matches!(node.kind(), "static" | "extern" | "thread_local" | "_Thread_local" | "__thread"));
        if !is_set || is_static {
            return doubt(format!("`{name}` is static, or has no initializer"));
        }
        self.check_macros(name)?;
        let in_loop =
            |node: Node<'f>| ancestors(statement).any(|outer| LOOPS.contains(&outer.kind()) && encloses(outer, node));
        let has_jumps = descendants(self.node).any(|node| node.kind() == "goto_statement");
        // The parser takes `archive & a;` and `__real__ a = 1;` for declarations.
        let is_doubtful = |other: &Node<'f>| {
            *other != declared && declaration_of(*other).is_some_and(|(found, _)| !has_plain_type(self.source, found))
        };
        if let Some(other) = self.source.occurrences(scope_of(declaration), name).find(is_doubtful) {
            return doubt(format!("`{name}` may be changed on line {}", first_line(other)));
        }
        let mut changes_later = false;
        for usage in self.source.occurrences(scope_of(declaration), name).filter(|node| declaration_of(*node).is_none())
        {
            let usage_kind = self.classify(usage);
            if usage_kind == Use::Read || self.resolve(usage).is_some_and(|meant| meant != declared) {
                continue;
            }
            let is_deferred = ancestors(usage).find(|outer| FUNCTIONS.contains(&outer.kind())) != Some(self.node);
            let is_after = usage.start_byte() > statement.start_byte();
            if usage_kind == Use::Escape || is_deferred || (is_after && encloses(scope, usage)) {
                return doubt(format!("`{name}` may be changed on line {}", first_line(usage)));
            }
            changes_later |= is_after || in_loop(usage) || has_jumps;
        }
        Ok(changes_later)
    }

    /// Refuses if a macro that the function uses could name a variable without being passed it.
    fn check_macros(&self, variable: &str) -> Result<(), Doubt> {
        for node in descendants(self.node).filter(|node| matches!(node.kind(), "identifier" | "type_identifier")) {
            let name = self.source.text(node);
            let parent = node.parent().map_or("", |parent| parent.kind());
            let is_unknown =
                || !self.macros.defines(name) && !self.is_known_function(name) && self.resolve(node).is_none();
            // One from a header that we lack, or from the command line, could do anything.
            let may_be_unseen = parent == "expression_statement"
                || (parent == "call_expression"
                    && (self.macros.missing_header.is_some() || name == name.to_uppercase()));
            if self.macros.may_touch(name, variable) || (may_be_unseen && is_unknown()) {
                return doubt(format!(
                    "`{name}` on line {} may be a macro that changes `{variable}`",
                    first_line(node)
                ));
            }
        }
        Ok(())
    }

    fn is_known_function(&self, name: &str) -> bool {
        !self.macros.defines(name) && (READERS.contains(&name) || (self.is_function)(name))
    }

    fn classify(&self, usage: Node<'f>) -> Use {
        // A macro may do anything with any part of its arguments.
        let is_macro_call = |node: Node<'f>| {
            node.kind() == "call_expression"
                && node.child(0).is_some_and(|callee| self.macros.defines(self.source.text(callee)))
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
                    // Libraries' streams and archives take their right operand by reference; the program's own may take any.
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
            return callee.kind() != "identifier" || self.is_known_function(name) || self.resolve(callee).is_some();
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
