//! Declarations in C and C++. A variable is taken to keep its value only if every use of its name is plainly a read.

pub(super) mod steadiness;
mod uses;

use std::ops::RangeInclusive;
use std::rc::Rc;

use elsa::FrozenMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tree_sitter::Node;

use super::declaration::{Declaration, Objection, Passage, Value, refuse};
use super::macros::Macros;
use super::{Source, ancestors, descendants, encloses, first_line, is_field, last_line};
use crate::number::Kind;
use crate::program::unit::Language;
use uses::Use;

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

/// A function, with what one pass over it shows. It is kept, so that many variables cost no more than their uses.
pub(super) struct Function<'f> {
    source: &'f Source,
    node: Node<'f>,
    language: Language,
    macros: &'f Macros,
    declared_names: Rc<FxHashSet<String>>,
    /// Every use of each name, whatever it means there.
    occurrences: FxHashMap<&'f str, Vec<Node<'f>>>,
    /// The declarations of each name in order, with their scopes.
    declarations: FxHashMap<&'f str, Vec<(Node<'f>, Node<'f>)>>,
    /// Labels and cases, by which a scope can be entered.
    entrances: Vec<Node<'f>>,
    has_jumps: bool,
    /// Whether it has `#if` or the like, whose branches are all read.
    has_conditionals: bool,
    /// The first use of each name that is or may be a macro, and whether we have not seen its definition.
    macros_used: Vec<(Node<'f>, bool)>,
    /// The uses that are not reads, kept by their declaration.
    changes: FrozenMap<usize, Vec<(Node<'f>, Use)>>,
}

/// The key is the identity of a function's syntax node.
pub(super) type Functions<'f> = FxHashMap<usize, Result<Function<'f>, Objection>>;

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
        if !is_wrapper && !is_field(declarator, parent, "declarator") {
            return None;
        }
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

/// Whether an expression may read memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Memory {
    Allowed,
    Refused,
}

/// Among the uses of a name on a line, the one that declares it, with its statement and its declarator.
fn sole_declaration<'f>(on_line: &[Node<'f>]) -> Result<(Node<'f>, Node<'f>, Node<'f>), Objection> {
    match on_line.iter().filter_map(|&name| Some((name, declaration_of(name)?))).collect::<Vec<_>>()[..] {
        [(name, (statement, declarator))] => Ok((name, statement, declarator)),
        _ => refuse("its line does not declare it exactly once"),
    }
}

pub(super) fn analyze<'f>(
    passage: &Passage<'f>,
    on_line: &[Node<'f>],
    functions: &mut Functions<'f>,
) -> Result<Declaration, Objection> {
    let (name, statement, declarator) = sole_declaration(on_line)?;
    let value = initializer(statement, declarator).ok_or("it has no initializer")?;
    let function = Function::around(statement, passage, functions)?;
    let scope = scope_of(statement);
    let value = function.value(value, statement, scope)?;
    function.check_entrances(statement, scope)?;
    function.check_steady(name, statement, scope)?;
    if value.operands.iter().any(|(operand, line)| operand == passage.source.text(name) && *line == first_line(name)) {
        return refuse("it is its own operand");
    }
    Ok(Declaration { value, lines: last_line(statement) + 1..=last_line(scope) })
}

/// What the one call of a function on a line passes at a position.
pub(super) fn argument<'f>(
    passage: &Passage<'f>,
    on_line: &[Node<'f>],
    position: usize,
    functions: &mut Functions<'f>,
) -> Result<Value, Objection> {
    let [callee] = *on_line else { return refuse("its caller's line does not name its function exactly once") };
    let call = callee.parent().filter(|call| is_field(callee, *call, "function")).ok_or("its call is not plain")?;
    let function = Function::around(call, passage, functions)?;
    let is_macro = |node: Node<'f>| function.macros.defines(passage.source.text(node));
    if descendants(call).chain(ancestors(call).filter_map(|outer| outer.child(0))).any(is_macro) {
        return refuse("its call has a macro");
    }
    let list = call.child_by_field_name("arguments").ok_or("its call is not plain")?;
    let argument = list.named_children(&mut list.walk()).filter(|node| !node.is_extra()).nth(position);
    function.value(argument.ok_or("it is not passed")?, call, call)
}

/// The position of a parameter that is never assigned, and the lines of its function.
pub(super) fn steady_parameter<'f>(
    passage: &Passage<'f>,
    on_line: &[Node<'f>],
    functions: &mut Functions<'f>,
) -> Result<(usize, RangeInclusive<u32>), Objection> {
    let (name, declaration, _) = sole_declaration(on_line)?;
    let function = Function::around(declaration, passage, functions)?;
    function.check_steady(name, declaration, function.node)?;
    let earlier: Vec<_> = std::iter::successors(declaration.prev_named_sibling(), Node::prev_named_sibling).collect();
    let is_hidden = |node: &Node<'f>| node.has_error() || node.child_by_field_name("declarator").is_none();
    let parameters = || earlier.iter().filter(|node| !node.is_extra());
    if declaration.kind() != "parameter_declaration" || function.has_conditionals || parameters().any(is_hidden) {
        return refuse("its position among the parameters is not plain");
    }
    Ok((parameters().count(), first_line(function.node)..=last_line(function.node)))
}

/// The expression in `= a`, `(a)` or `{a}`.
fn initializer<'t>(statement: Node<'t>, declarator: Node<'t>) -> Option<Node<'t>> {
    if statement.kind() != "declaration" {
        return None;
    }
    let value = declarator.child_by_field_name("value")?;
    match value.kind() {
        "argument_list" | "initializer_list" if value.named_child_count() == 1 => value.named_child(0),
        "argument_list" | "initializer_list" => None,
        _ => Some(value),
    }
}

/// Whether what was parsed as a function may be a statement of another: a loop that a macro opens, or an `else if` that a
/// directive has parted from its `if`. Within a block, only a class holds definitions.
fn may_be_statement(source: &Source, node: Node<'_>) -> bool {
    let holder = ancestors(node).find(|outer| matches!(outer.kind(), "compound_statement" | "field_declaration_list"));
    let is_in_block = holder.is_some_and(|holder| holder.kind() == "compound_statement");
    let is_else = node.child_by_field_name("type").is_some_and(|word| source.text(word) == "else");
    node.kind() == "function_definition" && (is_in_block || is_else)
}

impl<'f> Function<'f> {
    fn around<'k>(inner: Node<'f>, passage: &Passage<'f>, known: &'k mut Functions<'f>) -> Result<&'k Self, Objection> {
        let node = ancestors(inner).find(|node| FUNCTIONS.contains(&node.kind())).ok_or("it is not in a function")?;
        Ok(known.entry(node.id()).or_insert_with(|| Self::read(passage, node)).as_ref()?)
    }

    /// Refuses a function whose text may not be what was compiled.
    fn read(passage: &Passage<'f>, node: Node<'f>) -> Result<Self, Objection> {
        let is_broken = node.child_by_field_name("body").is_none_or(|body| body.has_error());
        if is_broken || may_be_statement(passage.source, node) {
            return refuse("its function could not be parsed");
        }
        let mut function = Self {
            source: passage.source,
            node,
            language: passage.language,
            macros: passage.source.macros(),
            declared_names: passage.declared_names.clone(),
            occurrences: FxHashMap::default(),
            declarations: FxHashMap::default(),
            entrances: Vec::new(),
            has_jumps: false,
            has_conditionals: false,
            macros_used: Vec::new(),
            changes: FrozenMap::new(),
        };
        for inner in descendants(node) {
            match inner.kind() {
                "preproc_if" | "preproc_ifdef" | "preproc_elif" | "preproc_else" | "preproc_defined" => {
                    function.has_conditionals = true;
                }
                kind if kind.starts_with("preproc") => return refuse("its function has preprocessor directives"),
                "co_await_expression" | "co_yield_statement" | "co_return_statement" => {
                    return refuse("it is in a coroutine");
                }
                "labeled_statement" | "case_statement" => function.entrances.push(inner),
                "goto_statement" => function.has_jumps = true,
                "identifier" | "type_identifier" => function.note_name(inner),
                _ => {}
            }
        }
        Ok(function)
    }

    fn note_name(&mut self, node: Node<'f>) {
        let name = self.source.text(node);
        self.occurrences.entry(name).or_default().push(node);
        if let Some((declaration, _)) = declaration_of(node) {
            self.declarations.entry(name).or_default().push((node, scope_of(declaration)));
        }
        // One from a header that we lack, or from the command line, could do anything.
        let may_be_unseen = match node.parent().map_or("", |parent| parent.kind()) {
            "expression_statement" => true,
            "call_expression" => self.macros.missing_header.is_some() || name == name.to_uppercase(),
            _ => false,
        };
        let may_be_unseen_value = || {
            node.kind() == "identifier"
                && node.parent().is_some_and(|parent| {
                    !parent.kind().ends_with("declarator") || !is_field(node, parent, "declarator")
                })
                && node.parent().is_some_and(|parent| !matches!(parent.kind(), "qualified_identifier" | "attribute"))
                && (self.macros.missing_header.is_some() || name == name.to_uppercase())
                && !name.starts_with("__")
                && !self.macros.is_system_macro(name)
        };
        let is_condition = ancestors(node).any(|outer| {
            let condition = outer.child_by_field_name("condition").or(outer.child_by_field_name("name"));
            outer.kind().starts_with("preproc") && condition.is_some_and(|condition| encloses(condition, node))
        });
        if is_condition {
            return;
        }
        let is_defined = self.macros.defines(name);
        let is_unseen = !is_defined
            && !self.is_declared(name)
            && self.resolve(node).is_none()
            && (may_be_unseen || may_be_unseen_value());
        if (is_defined || is_unseen) && self.macros_used.iter().all(|(known, _)| self.source.text(*known) != name) {
            self.macros_used.push((node, is_unseen));
        }
    }

    fn declarations_of(&self, name: Node<'f>) -> &[(Node<'f>, Node<'f>)] {
        self.declarations.get(self.source.text(name)).map_or(&[], Vec::as_slice)
    }

    /// Refuses an expression in `statement` whose value may change before the end of `scope`.
    fn value(&self, expression: Node<'f>, statement: Node<'f>, scope: Node<'f>) -> Result<Value, Objection> {
        if self.has_conditionals {
            return refuse("its function has preprocessor directives");
        }
        let mut value = Value { text: self.source.code(expression), operands: Vec::new(), changes_later: None };
        for operand in self.operands(expression, Memory::Refused)? {
            let name = self.source.text(operand);
            let declared = self.resolve(operand).ok_or_else(|| format!("`{name}` is not a local variable"))?;
            value.operands.push((name.into(), first_line(declared)));
            if self.check_steady(declared, statement, scope)? {
                value.changes_later = Some(name.into());
            }
        }
        Ok(value)
    }

    /// The identifiers of an initializer that only computes.
    fn operands(&self, value: Node<'f>, memory: Memory) -> Result<Vec<Node<'f>>, Objection> {
        let is_cast_name = |node: Node<'f>| self.source.text(node) == "static_cast";
        let mut operands = Vec::new();
        for node in descendants(value) {
            match node.kind() {
                _ if self.macros.defines(self.source.text(node)) => return refuse("its initializer has a macro"),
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
                    return refuse("its initializer has a character whose sign is not known");
                }
                "number_literal" | "char_literal" | "character" | "escape_sequence" | "true" | "false" | "null"
                | "comment" => {}
                "template_argument_list" | "argument_list" => {}
                "sizeof_expression" if node.child_by_field_name("type").is_some() => {}
                "call_expression" => return refuse("its initializer has a call or a macro"),
                "pointer_expression"
                | "subscript_expression"
                | "subscript_argument_list"
                | "field_expression"
                | "field_identifier"
                    if memory == Memory::Allowed => {}
                "pointer_expression" | "subscript_expression" | "field_expression" => {
                    return refuse("its initializer reads memory or takes an address");
                }
                _ => return refuse("its initializer is not plain arithmetic"),
            }
        }
        Ok(operands)
    }

    /// Whether a type's name can mean only one type in the unit: it is no local typedef, member or template parameter.
    fn is_plain_type_name(&self, name: Node<'f>) -> bool {
        self.language == Language::C && self.declarations_of(name).is_empty()
    }

    /// The declaration that a name means where it is used.
    fn resolve(&self, usage: Node<'f>) -> Option<Node<'f>> {
        let is_visible = |(declared, scope): &&(Node<'f>, Node<'f>)| {
            declared.start_byte() <= usage.start_byte() && encloses(*scope, usage)
        };
        self.declarations_of(usage).iter().rfind(is_visible).map(|(declared, _)| *declared)
    }

    /// Refuses a scope that can be entered past `statement`.
    fn check_entrances(&self, statement: Node<'f>, scope: Node<'f>) -> Result<(), Objection> {
        for &node in
            self.entrances.iter().filter(|node| encloses(scope, **node) && node.start_byte() > statement.start_byte())
        {
            let switch = ancestors(node).find(|outer| outer.kind() == "switch_statement");
            let is_of_inner_switch =
                node.kind() == "case_statement" && switch.is_some_and(|switch| !encloses(switch, statement));
            if !is_of_inner_switch {
                return refuse("a `goto` or a `case` can enter its scope");
            }
        }
        Ok(())
    }

    /// The uses of a variable that may change it.
    fn changes(&self, declared: Node<'f>) -> &[(Node<'f>, Use)] {
        self.changes.get(&declared.id()).unwrap_or_else(|| {
            let mut changes = Vec::new();
            for &usage in &self.occurrences[self.source.text(declared)] {
                if let Some((found, _)) = declaration_of(usage) {
                    // The parser takes `archive & a;` and `__real__ a = 1;` for declarations.
                    if usage.start_byte() > declared.start_byte() && !has_plain_type(self.source, found) {
                        changes.push((usage, Use::Escape));
                    }
                } else if self.resolve(usage) == Some(declared) {
                    let kind = self.classify(usage);
                    if kind != Use::Read {
                        changes.push((usage, kind));
                    }
                }
            }
            self.changes.insert(declared.id(), changes)
        })
    }

    /// Refuses a variable that may be unset, or may change in `scope` after `statement`. Tells whether it is assigned
    /// at some time after that scope.
    fn check_steady(&self, declared: Node<'f>, statement: Node<'f>, scope: Node<'f>) -> Result<bool, Objection> {
        let name = self.source.text(declared);
        let (declaration, declarator) = declaration_of(declared).ok_or("it is not declared")?;
        let is_set =
            declaration.kind().ends_with("parameter_declaration") || initializer(declaration, declarator).is_some();
        let is_static = descendants(declaration)
            .any(|node| matches!(node.kind(), "static" | "extern" | "thread_local" | "_Thread_local" | "__thread"));
        if !is_set || is_static {
            return refuse(format!("`{name}` is static, or has no initializer"));
        }
        self.check_macros(name)?;
        let in_loop =
            |node: Node<'f>| ancestors(statement).any(|outer| LOOPS.contains(&outer.kind()) && encloses(outer, node));
        let mut changes_later = false;
        for &(usage, usage_kind) in self.changes(declared) {
            let is_after = usage.start_byte() > statement.start_byte();
            if usage_kind == Use::Escape || self.is_deferred(usage) || (is_after && encloses(scope, usage)) {
                return refuse(format!("`{name}` may be changed on line {}", first_line(usage)));
            }
            changes_later |= is_after || in_loop(usage) || self.has_jumps;
        }
        Ok(changes_later)
    }

    /// Refuses a variable that a macro may change without being passed it.
    fn check_macros(&self, name: &str) -> Result<(), Objection> {
        let may_change =
            |(node, is_unseen): &&(Node<'f>, bool)| *is_unseen || self.macros.may_touch(self.source.text(*node), name);
        let Some((node, _)) = self.macros_used.iter().find(may_change) else { return Ok(()) };
        refuse(format!(
            "`{}` on line {} may be a macro that changes `{name}`",
            self.source.text(*node),
            first_line(*node)
        ))
    }

    /// Whether a use is in a lambda or a nested function, which may run at any time.
    fn is_deferred(&self, usage: Node<'f>) -> bool {
        ancestors(usage).find(|outer| FUNCTIONS.contains(&outer.kind())) != Some(self.node)
    }

    /// Whether a name is that of a macro which can change none of its arguments. In C++ it could bind a reference.
    fn is_reading_macro(&self, name: &str) -> bool {
        self.language == Language::C && self.macros.only_reads(name)
    }

    fn is_declared(&self, name: &str) -> bool {
        !self.macros.defines(name) && (READERS.contains(&name) || self.declared_names.contains(name))
    }
}
