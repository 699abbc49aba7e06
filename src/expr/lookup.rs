//! What a name means at a place: a local, a member of `this`, a global, an enumerator or a type.

use super::ast::TypeName;
use super::bind::{BindError, BindResult, Binder, Bound, Node};
use crate::number::Kind;
use crate::program::stops::Point;
use crate::program::types::{Builtin, Flavor, Type};
use crate::program::variable::Variable;

impl<'a> Binder<'_, 'a> {
    pub fn variable(&self, variable: &'a Variable<'a>) -> Bound<'a> {
        match self.replacement {
            Some((replaced, location)) if std::ptr::eq(replaced, variable) => {
                Bound { ty: variable.ty(), node: Node::Variable(variable, location) }
            }
            _ => Bound::variable(variable),
        }
    }

    pub(super) fn name(&self, name: &str) -> BindResult<'a> {
        if let Some((_, value)) = self.given.iter().find(|(own, _)| own == name) {
            return Ok(value.clone());
        }
        if let Some(local) =
            self.pinned.iter().copied().find(|pinned| pinned.name == name).or_else(|| self.point.local(name))
        {
            return Ok(self.variable(local));
        }
        if let Some(member) = self.member_of_this(name) {
            return Ok(member);
        }
        if let Some(outer) = self.of_enclosing_function(name) {
            return Ok(outer);
        }
        if let Some(global) = self.global(name)? {
            return Ok(self.variable(global));
        }
        let units = [self.point.scope.routine().origin.unit, self.point.function().unit()];
        let (ty, value) = units
            .into_iter()
            .find_map(|unit| unit.enumerator(name))
            .ok_or_else(|| BindError::UnknownName(name.into()))?;
        Ok(Bound { ty, node: Node::Constant(value) })
    }

    fn of_enclosing_function(&self, name: &str) -> Option<Bound<'a>> {
        let function = self.point.function();
        let scope = function.enclosing()?;
        let variable = Point { scope, line: None, ..self.point }.local(name)?;
        let link = function.unit().program.loader.location_of(function.static_link()?);
        Some(Bound { ty: variable.ty(), node: Node::Enclosing(scope, variable, link) })
    }

    /// This also finds what a lambda captures, which compilers describe as members of its `this`.
    fn member_of_this(&self, name: &str) -> Option<Bound<'a>> {
        let this = self.variable(self.point.local("this").or_else(|| self.point.local("__closure"))?);
        let outer = || self.member(self.member(this.clone(), "this").ok()?, name).ok();
        self.member(this.clone(), name).ok().or_else(outer)
    }

    /// The global that the source would mean: the one in the nearest namespace, from this unit before any other.
    pub fn global(&self, name: &str) -> Result<Option<&'a Variable<'a>>, BindError> {
        let (unit, routine) = (self.point.function().unit(), self.point.scope.routine());
        let mut candidates = unit.globals_named(name);
        if candidates.is_empty() {
            candidates.extend(unit.program.globals_named(name));
            let others = self.modules.programs().filter(|program| !std::ptr::eq(*program, unit.program));
            candidates
                .extend(others.flat_map(|program| program.globals_named(name)).filter(|global| global.is_external));
        }
        let rank = |global: &'a Variable<'a>| {
            let qualified = global.qualified_name();
            let namespace = qualified.strip_suffix(name.trim_start_matches("::")).unwrap_or_default();
            let nearness = routine.name.starts_with(namespace).then_some(namespace.len());
            // LTO puts the statics of many source files in one unit.
            let is_own = std::ptr::eq(global.origin.unit, routine.origin.unit);
            (nearness, is_own, global.is_external, global.has_storage())
        };
        let Some(best) = candidates.iter().copied().map(rank).max() else { return Ok(None) };
        candidates.retain(|global| rank(global) == best);
        let first = candidates[0];
        let is_same = |other: &&'a Variable<'a>| {
            other.qualified_name() == first.qualified_name()
                && (first.is_external || other.declared_at == first.declared_at)
        };
        match candidates.iter().find(|other| !is_same(other)) {
            None => Ok(Some(first)),
            Some(other) => {
                let describe = |global: &Variable<'a>| {
                    format!(
                        "`{}`{}",
                        global.qualified_name(),
                        global.declared_at.map_or_default(|at| format!(" at {at}"))
                    )
                };
                let choices = format!("{} or {}", describe(first), describe(other));
                Err(BindError::Invalid(format!(
                    "`{name}` could be {choices}; qualify it, or choose a function with --in"
                )))
            }
        }
    }

    pub(super) fn type_named(&self, written: &TypeName) -> Result<&'a Type<'a>, BindError> {
        let (name, unit) = (written.name.as_str(), self.point.scope.routine().origin.unit);
        let declared = || unit.program.type_named(name, unit);
        let is_keyword = !name.contains(|c: char| c.is_ascii_digit()) && !name.ends_with("_t");
        let base = match (name, Kind::named(name).filter(|kind| *kind != Kind::Generic)) {
            ("void", _) => unit.program.loader.builtin(Builtin::Void),
            ("bool" | "_Bool", _) => self.builtin(Kind::U8, Flavor::Bool),
            // The program's own type knows its sign, and in Rust its width.
            ("char", Some(kind)) => declared().unwrap_or_else(|| self.builtin(kind, Flavor::Char)),
            (_, Some(kind)) if is_keyword => {
                self.builtin(kind, if name.contains("char") { Flavor::Char } else { Flavor::Plain })
            }
            (_, Some(kind)) => self.builtin(kind, Flavor::Plain),
            (_, None) => {
                declared().ok_or_else(|| BindError::Invalid(format!("the debug info has no type named `{name}`")))?
            }
        };
        Ok((0..written.pointers).fold(base, |ty, _| ty.pointer_to()))
    }
}
