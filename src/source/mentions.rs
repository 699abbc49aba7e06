//! Which functions of a file can lead to which, as far as their names show. A name stands for all that have it.

use rustc_hash::{FxHashMap, FxHashSet};
use tree_sitter::Node;

use super::{Source, descendants, first_line};

/// The names in the body of each function, each with its line.
pub(super) struct Mentions<'s>(FxHashMap<&'s str, Vec<(&'s str, u32)>>);

fn is_name(node: &Node<'_>) -> bool {
    matches!(node.kind(), "identifier" | "field_identifier")
}

impl<'s> Mentions<'s> {
    pub fn of(source: &'s Source, root: Node<'s>) -> Self {
        let mut mentions: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for function in descendants(root).filter(|node| matches!(node.kind(), "function_definition" | "function_item"))
        {
            let head = function.child_by_field_name("declarator").or(function.child_by_field_name("name"));
            let name = head.and_then(|head| descendants(head).find(is_name));
            if let Some((name, body)) = name.zip(function.child_by_field_name("body")) {
                let names = descendants(body).filter(is_name).map(|node| (source.text(node), first_line(node)));
                mentions.entry(source.text(name)).or_default().extend(names);
            }
        }
        Self(mentions)
    }

    /// The names that a function can lead to, or `None` if the file does not plainly define it. `real_calls` counts the
    /// calls of a name that the machine makes on a line. A line's mentions lead nowhere if they are all such calls.
    pub fn reach(&self, from: &str, real_calls: impl Fn(&str, u32) -> usize) -> Option<FxHashSet<&'s str>> {
        let mut reached = FxHashSet::default();
        let mut pending = vec![self.0.get(from)?];
        while let Some(body) = pending.pop() {
            for on_line in body.chunk_by(|left, right| left.1 == right.1) {
                for &(name, line) in on_line {
                    let count = on_line.iter().filter(|(other, _)| *other == name).count();
                    if real_calls(name, line) < count && reached.insert(name) {
                        pending.extend(self.0.get(name));
                    }
                }
            }
        }
        Some(reached)
    }
}
