//! What the source says of a variable's values. In any doubt, it says nothing.

use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tree_sitter::Node;

use super::mentions::Mentions;
use super::{Source, c_family, descendants, first_line, rust};
use crate::program::unit::Language;

/// A variable that keeps the value of an expression, as far as the source's syntax shows. The types are yet to be
/// checked against the debug info.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub value: Value,
    /// The lines after the declaration, to the end of its scope.
    pub lines: RangeInclusive<u32>,
}

/// An initializer or an argument that only computes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub text: String,
    /// The locals that it reads, each with the line of its declaration.
    pub operands: Vec<(String, u32)>,
    /// An operand that is assigned once the variable's scope has ended. Optimized code can show that early.
    pub changes_later: Option<String>,
}

/// How a variable can change. A counter moves by at most the given step at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    Steady,
    Rising(u32),
    Falling(u32),
}

impl Trend {
    /// What holds of two changes together, if anything does.
    pub(super) fn and(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Steady, either) | (either, Self::Steady) => Some(either),
            (Self::Rising(left), Self::Rising(right)) => Some(Self::Rising(left.max(right))),
            (Self::Falling(left), Self::Falling(right)) => Some(Self::Falling(left.max(right))),
            _ => None,
        }
    }
}

/// A loop in a variable's scope that does not run its declaration, and changes it in one way at most.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InnerLoop {
    pub lines: RangeInclusive<u32>,
    pub trend: Trend,
}

/// A variable that only the statements which name it can change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub declared_on: RangeInclusive<u32>,
    /// The lines on which it has its value.
    pub lines: RangeInclusive<u32>,
    /// Whether the declaration can run more than once in a call.
    pub may_repeat: bool,
    /// How it changes from its declaration on, if it is set there and anything can be said.
    pub trend: Option<Trend>,
    /// Outer loops come first.
    pub inner_loops: Vec<InnerLoop>,
    /// Whether its function can be suspended and resumed.
    pub is_async: bool,
}

/// `target = value`. Each local is given with the line of its declaration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub target: (String, u32),
    pub value: String,
    pub operands: Vec<(String, u32)>,
}

/// A line of a source, with what is needed to read it.
pub struct Passage<'s> {
    pub source: &'s Source,
    pub line: u32,
    pub language: Language,
    /// These are surely not macros.
    pub declared_names: Rc<FxHashSet<String>>,
}

/// Why nothing is inferred, in words that follow "because".
pub type Objection = String;

pub(super) fn refuse<T>(reason: impl Into<String>) -> Result<T, Objection> {
    Err(reason.into())
}

/// Reads declarations, and keeps what it learns of the functions around them.
#[derive(Default)]
pub struct Reader<'s> {
    functions: c_family::Functions<'s>,
    /// The key is the identity of a file's syntax tree.
    mentions: FxHashMap<usize, Mentions<'s>>,
}

impl<'s> Passage<'s> {
    /// The smallest node that has all of the line.
    fn node(&self) -> Result<Node<'s>, Objection> {
        let root = self.source.root(self.language);
        let (root, span) = root.zip(self.source.span_of_line(self.line)).ok_or("its line is not in the source")?;
        Ok(root.descendant_for_byte_range(span.start, span.end.saturating_sub(1).max(span.start)).unwrap_or(root))
    }

    /// The nodes that touch the line.
    fn nodes(&self) -> Result<Vec<Node<'s>>, Objection> {
        let mut found = vec![self.node()?];
        let mut next = 0;
        while let Some(&node) = found.get(next) {
            let touches = |child: &Node<'s>| (first_line(*child)..=super::last_line(*child)).contains(&self.line);
            found.extend(node.children(&mut node.walk()).filter(touches));
            next += 1;
        }
        Ok(found)
    }

    fn uses_of(&self, name: &str, kinds: &[&str]) -> Result<Vec<Node<'s>>, Objection> {
        let mut nodes = self.nodes()?;
        nodes.retain(|node| kinds.contains(&node.kind()) && self.source.text(*node) == name);
        Ok(nodes)
    }

    pub fn may_name_calling_convention(&self) -> bool {
        self.language != Language::Rust && self.source.macros().names_calling_convention
    }
}

impl<'s> Reader<'s> {
    /// The declaration of a variable that must equal its initializer for as long as it is in scope.
    pub fn declaration(&mut self, passage: &Passage<'s>, name: &str) -> Result<Declaration, Objection> {
        let on_line = passage.uses_of(name, &["identifier"])?;
        match passage.language {
            Language::Rust => rust::analyze(passage.source, &on_line),
            _ => c_family::analyze(passage, &on_line, &mut self.functions),
        }
    }

    /// The same for a parameter of C's function `callee`, which must equal its argument on the line `call`.
    pub fn parameter(
        &mut self,
        passage: &Passage<'s>,
        name: &str,
        callee: &str,
        call: &Passage<'s>,
    ) -> Result<Declaration, Objection> {
        if [passage.language, call.language] != [Language::C; 2] {
            return refuse("it is a parameter, and has no initializer");
        }
        let on_line = passage.uses_of(name, &["identifier"])?;
        let (position, lines) = c_family::steady_parameter(passage, &on_line, &mut self.functions)?;
        let value = c_family::argument(call, &call.uses_of(callee, &["identifier"])?, position, &mut self.functions)?;
        Ok(Declaration { value, lines })
    }

    /// `is_const` says that the variable's type forbids any change.
    pub fn binding(&mut self, passage: &Passage<'s>, name: &str, is_const: bool) -> Result<Binding, Objection> {
        let on_line = passage.uses_of(name, &["identifier"])?;
        match passage.language {
            Language::Rust => rust::binding(passage.source, &on_line),
            _ => c_family::steadiness::binding(passage, &on_line, is_const, &mut self.functions),
        }
    }

    /// The lines on which a local has surely been given a value.
    pub fn lines_when_set(&mut self, passage: &Passage<'s>, name: &str) -> Vec<RangeInclusive<u32>> {
        let on_line = passage.uses_of(name, &["identifier"]).unwrap_or_default();
        let lines = match passage.language {
            Language::Rust => rust::lines_when_set(&on_line).map(|lines| vec![lines]),
            _ => c_family::steadiness::lines_when_set(passage, &on_line, &mut self.functions),
        };
        lines.unwrap_or_default()
    }

    /// Whether the line calls `callee`, and is reached at most once in each call of its own function.
    pub fn calls_once(&mut self, passage: &Passage<'s>, callee: &str) -> bool {
        let on_line = passage.uses_of(callee, &["identifier", "field_identifier"]).unwrap_or_default();
        match passage.language {
            Language::Rust => rust::calls_once(passage.source, &on_line),
            _ => c_family::steadiness::calls_once(passage, &on_line, &mut self.functions),
        }
    }

    /// Whether a function of the passage's file may reach `to` without a real call, directly or through others of that
    /// file. Gives `None` if the function is not found.
    pub fn may_lead_to(
        &mut self,
        passage: &Passage<'s>,
        from: &str,
        to: &str,
        real_calls: impl Fn(&str, u32) -> usize,
    ) -> Option<bool> {
        let source = passage.source;
        let root = source.root(passage.language)?;
        let reached =
            self.mentions.entry(root.id()).or_insert_with(|| Mentions::of(source, root)).reach(from, real_calls)?;
        let may_hide = |name: &&str| passage.language != Language::Rust && source.macros().may_expand_to(name, &[to]);
        Some(reached.contains(to) || reached.iter().any(may_hide))
    }

    pub fn may_recur(&mut self, passage: &Passage<'s>, function: &str) -> bool {
        self.may_lead_to(passage, function, function, |_, _| 0) != Some(false)
    }

    /// The assignment or initialization that a line of C or C++ holds, with nothing else but comments.
    pub fn assignment(&mut self, passage: &Passage<'s>) -> Option<Statement> {
        let nodes = passage.nodes().ok()?;
        let is_statement = |node: &&Node<'s>| matches!(node.kind(), "declaration" | "expression_statement");
        let statement = *nodes.iter().find(is_statement)?;
        let is_other_token =
            |node: &Node<'s>| node.child_count() == 0 && node.kind() != "comment" && !super::encloses(statement, *node);
        if first_line(statement) != super::last_line(statement) || nodes.iter().any(is_other_token) {
            return None;
        }
        c_family::steadiness::assignment(passage, statement, &mut self.functions)
    }
}

impl Source {
    /// A node's tokens, without the comments among them.
    pub(super) fn code(&self, node: Node<'_>) -> String {
        let mut text = String::new();
        let mut next = node.start_byte();
        for comment in descendants(node).filter(|inner| inner.kind().ends_with("comment")) {
            text += &String::from_utf8_lossy(&self.bytes[next.min(comment.start_byte())..comment.start_byte()]);
            next = comment.end_byte();
        }
        text += &String::from_utf8_lossy(&self.bytes[next..node.end_byte()]);
        text.lines().map(str::trim).collect::<Vec<_>>().join(" ")
    }

    /// Every use of a name below a node, whatever it means there.
    pub(super) fn occurrences<'t>(&'t self, within: Node<'t>, name: &'t str) -> impl Iterator<Item = Node<'t>> {
        let is_name =
            |node: &Node<'t>| matches!(node.kind(), "identifier" | "type_identifier" | "shorthand_field_identifier");
        descendants(within).filter(move |node| is_name(node) && self.text(*node) == name)
    }
}
