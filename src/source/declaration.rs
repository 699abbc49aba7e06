//! Whether a variable must equal its initializer for as long as it is in scope. In any doubt, it need not.

use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::FxHashSet;
use tree_sitter::Node;

use super::{Source, c_family, descendants, first_line, rust};
use crate::program::unit::Language;

/// A declaration whose initializer keeps its value, as far as the source's syntax shows. The types are yet to be
/// checked against the debug info.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub initializer: String,
    /// The locals that it reads, each with the line of its declaration.
    pub operands: Vec<(String, u32)>,
    /// The lines after the declaration, to the end of its scope.
    pub lines: RangeInclusive<u32>,
    /// An operand that is assigned once the variable's scope has ended. Optimized code can show that early.
    pub changes_later: Option<String>,
}

/// Why nothing is inferred, in words that follow "because".
pub type Objection = String;

pub(super) fn refuse<T>(reason: impl Into<String>) -> Result<T, Objection> {
    Err(reason.into())
}

/// Reads declarations, and keeps what it learns of the functions around them.
#[derive(Default)]
pub struct Reader<'s>(c_family::Functions<'s>);

impl<'s> Reader<'s> {
    /// `declared_names` are names that are surely not macros.
    pub fn read(
        &mut self,
        source: &'s Source,
        name: &str,
        line: u32,
        language: Language,
        declared_names: Rc<FxHashSet<String>>,
    ) -> Result<Declaration, Objection> {
        let (root, span) =
            source.root(language).zip(source.span_of_line(line)).ok_or("its line is not in the source")?;
        let around =
            root.descendant_for_byte_range(span.start, span.end.saturating_sub(1).max(span.start)).unwrap_or(root);
        let on_line = named_on_line(source, around, name, line);
        match language {
            Language::Rust => rust::analyze(source, &on_line),
            _ => c_family::analyze(source, &on_line, language, &mut self.0, declared_names),
        }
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

fn named_on_line<'t>(source: &'t Source, within: Node<'t>, name: &str, line: u32) -> Vec<Node<'t>> {
    let mut found = Vec::new();
    let mut pending = vec![within];
    while let Some(node) = pending.pop() {
        if node.kind() == "identifier" && source.text(node) == name {
            found.push(node);
        }
        pending.extend(
            node.children(&mut node.walk())
                .filter(|child| (first_line(*child)..=super::last_line(*child)).contains(&line)),
        );
    }
    found
}
