//! A variable or an expression, bound to what its names mean at one place.

use super::SubjectId;
use crate::eval::modules::Modules;
use crate::expr::Expr;
use crate::expr::bind::{BindError, Binder, Bound, Node};
use crate::program::location::Location;
use crate::program::stops::Point;
use crate::program::variable::Variable;

/// One thing to show or judge at one place.
#[derive(Clone)]
pub struct Subject<'a> {
    /// Which of the request's expressions it is, if it is one.
    pub id: Option<SubjectId>,
    pub name: String,
    pub point: Point<'a>,
    /// This is `None` at a named line where the debug info has it out of scope.
    pub bound: Option<Bound<'a>>,
    /// The location that `--location` puts in place of a variable's own.
    pub replacement: Option<(&'a Variable<'a>, &'a Location<'a>)>,
}

impl<'a> Subject<'a> {
    pub fn local(variable: &'a Variable<'a>, point: Point<'a>) -> Self {
        let bound = Some(Bound::variable(variable));
        Self { id: None, name: variable.name.to_string(), point, bound, replacement: None }
    }

    pub fn locals_of(point: Point<'a>) -> impl Iterator<Item = Self> {
        point.locals().map(move |local| Self::local(local, point))
    }

    /// Binds an expression in the innermost of `frames` that knows its names. If none does, it stays unbound at `point`.
    pub fn bind(expr: &Expr, point: Point<'a>, frames: impl Iterator<Item = Point<'a>>, modules: &Modules<'a>) -> Self {
        let (point, bound) = match bind_outwards(expr, frames, modules) {
            Ok((frame, bound)) => (frame, Some(bound)),
            Err(_) => (point, None),
        };
        Self { id: None, name: expr.text.clone(), point, bound, replacement: None }
    }

    /// The variable, if the subject is just that.
    pub fn variable(&self) -> Option<&'a Variable<'a>> {
        if let Node::Variable(variable, _) = self.bound.as_ref()?.node { Some(variable) } else { None }
    }

    /// The first variable that it names, as `s` in `s.len`.
    pub fn first_variable(&self) -> Option<&'a Variable<'a>> {
        Some(self.bound.as_ref()?.variables().first()?.0)
    }
}

/// Binds in the innermost frame that knows the names.
pub fn bind_outwards<'a>(
    expr: &Expr,
    frames: impl Iterator<Item = Point<'a>>,
    modules: &Modules<'a>,
) -> Result<(Point<'a>, Bound<'a>), BindError> {
    let names = expr.names();
    // An inlined function's global must not hide a local of the function that it is inlined into.
    let (with_locals, others): (Vec<_>, Vec<_>) =
        frames.partition(|frame| names.iter().any(|name| frame.local(name).is_some()));
    let mut first_failure = None;
    for frame in with_locals.into_iter().chain(others) {
        match Binder::new(frame, modules).expr(expr) {
            Ok(bound) => return Ok((frame, bound)),
            Err(error) => first_failure = first_failure.or(Some(error)),
        }
    }
    Err(first_failure.unwrap_or_else(|| BindError::UnknownName(names.first().copied().unwrap_or_default().into())))
}
