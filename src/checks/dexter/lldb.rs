//! A stop as lldb would present it to Dexter: its frames, its scopes, and the values in them.

use super::wording::{children, printed, text_of};
use crate::eval::Failure;
use crate::eval::frame::Frame;
use crate::eval::object::Object;
use crate::eval::stack::StackFrame;
use crate::expect::dexter::Aspect;
use crate::expr::Expr;
use crate::expr::bind::{Binder, Bound};
use crate::program::declarator::Spelling;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::report::{Printed, ValueTree};
use crate::run::Step;

/// A tree stops after this many levels, since pointers can lead anywhere.
const MAX_TREE_DEPTH: usize = 16;
/// It has no more than this many values.
const MAX_TREE_SIZE: usize = 10_000;

pub struct LldbStop<'s, 'a> {
    pub step: &'s Step<'s, 'a>,
    /// The innermost frame comes first.
    pub levels: Vec<StackFrame<'a>>,
}

struct TreeMaker<'t, 'a> {
    frame: &'t Frame<'t, 'a>,
    /// The address and the type of each value that the next one is reached through.
    ancestors: Vec<(Option<u64>, String)>,
    room: usize,
}

impl<'a> TreeMaker<'_, 'a> {
    fn tree(&mut self, name: String, object: Result<Object<'a>, Failure>) -> ValueTree {
        self.room = self.room.saturating_sub(1);
        let type_name = object.as_ref().map_or_default(|object| object.ty.spelled(Spelling::Named));
        let printed = printed(self.frame, || text_of(self.frame, object.clone()?));
        let mut tree = ValueTree { name, type_name, printed, children: Vec::new() };
        let (Ok(object), Printed::Text(_)) = (object, &tree.printed) else { return tree };
        let identity = (object.address().ok(), tree.type_name.clone());
        if self.ancestors.len() < MAX_TREE_DEPTH && !self.ancestors.contains(&identity) {
            self.ancestors.push(identity);
            for (name, child) in children(self.frame, &object, &tree.name).into_iter().take(self.room) {
                tree.children.push(self.tree(name, child));
            }
            self.ancestors.pop();
        }
        tree
    }
}

/// Follows the names of children down from a value. Any name with a `*` in front is what a pointer points to.
fn descendant<'a>(frame: &Frame<'_, 'a>, root: Object<'a>, path: &[&str]) -> Result<Object<'a>, Failure> {
    let mut object = root;
    for wanted in path {
        let is_it =
            |name: &str| name == *wanted || ["*", "&"].iter().any(|sign| name == *sign && wanted.starts_with(sign));
        let child = children(frame, &object, "").into_iter().find(|(name, _)| is_it(name));
        object = child.ok_or(Failure::Unsupported("a child that the value does not have"))?.1?;
    }
    Ok(object)
}

impl<'a> LldbStop<'_, 'a> {
    pub fn line(&self, depth: usize) -> u32 {
        self.levels[depth].point.line.map_or(0, |at| at.line)
    }

    pub fn is_in(&self, depth: usize, file: &std::path::Path) -> bool {
        self.levels[depth].point.line.is_some_and(|at| at.file.is_named(file))
    }

    pub fn bind(&self, depth: usize, expr: &Expr) -> Option<Bound<'a>> {
        Binder::new(self.levels.get(depth)?.point, self.step.frame.modules).expr(expr).ok()
    }

    /// The value or the type of an expression, or of the descendant of it that `path` names.
    pub fn read(&self, depth: usize, expr: &Expr, path: &[&str], aspect: Aspect) -> Printed {
        let Some(bound) = self.bind(depth, expr).map(Bound::with_reference) else { return Printed::NotEvaluable };
        self.levels[depth].read(&self.step.frame, |frame| {
            printed(frame, || {
                let object = descendant(frame, bound.object(frame)?, path)?;
                let ty = object.ty;
                // A child has its type even where a null pointer leads to it.
                let text =
                    if aspect == Aspect::Type && !path.is_empty() { String::new() } else { text_of(frame, object)? };
                Ok(if aspect == Aspect::Type { ty.spelled(Spelling::Named) } else { text })
            })
        })
    }

    pub fn holds(&self, depth: usize, condition: &Expr) -> bool {
        let value = |bound: Bound<'a>| self.levels[depth].read(&self.step.frame, |frame| bound.number(frame));
        self.bind(depth, condition).is_some_and(|bound| value(bound).is_ok_and(|value| !value.is_zero()))
    }

    pub fn tree(&self, depth: usize, expr: &Expr) -> ValueTree {
        let bound = self.bind(depth, expr).map(Bound::with_reference).ok_or(Failure::Unsupported("this expression"));
        self.levels[depth].read(&self.step.frame, |frame| {
            let mut maker = TreeMaker { frame, ancestors: Vec::new(), room: MAX_TREE_SIZE };
            maker.tree(expr.text.clone(), bound.and_then(|bound| bound.object(frame)))
        })
    }

    /// The variables of one of the debugger's scopes that are declared above the frame's line, sorted by name.
    pub fn variables(&self, depth: usize, scope: &str) -> Vec<Expr> {
        let point = self.levels[depth].point;
        let is_declared = |variable: &&Variable<'a>| variable.declared_at.is_none_or(|at| at.line < self.line(depth));
        let global = |variable: &Variable<'a>| match variable.qualified_name() {
            name if !name.contains("::") && variable.is_external && point.scope.routine().language == Language::Cpp => {
                format!("::{name}")
            }
            name => name.to_string(),
        };
        let mut names: Vec<String> = match scope {
            "Locals" => {
                let automatic = point.locals().filter(|variable| !variable.is_static());
                automatic.filter(is_declared).map(|variable| variable.name.to_string()).collect()
            }
            "Globals" => point.function().unit().globals().iter().filter(is_declared).map(global).collect(),
            _ => Vec::new(),
        };
        names.sort();
        names.dedup();
        names.iter().filter_map(|name| Expr::parse(name).ok()).collect()
    }
}
