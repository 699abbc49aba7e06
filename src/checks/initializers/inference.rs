//! Turning a variable's initializer, or the argument of an inlined call, into a relation, where the source and the debug
//! info agree that this is sound.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::checks::passages::{Extent, Passages, require_plain};
use crate::eval::modules::Modules;
use crate::expr::Expr;
use crate::expr::bind::{Binder, Bound, Node};
use crate::number::Kind;
use crate::program::die::DieId;
use crate::program::function::{Function, Scope};
use crate::program::stops::Point;
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::report::Witness;
use crate::source::declaration::{Declaration, Objection, Value};

pub struct Inference<'a> {
    pub variable: &'a Variable<'a>,
    pub initializer: String,
    pub relation: Bound<'a>,
    /// Its floating-point operands, which `-ffast-math` lets a compiler take never to be NaN or infinite.
    pub floats: Vec<Bound<'a>>,
    extent: Extent<'a>,
}

#[derive(Default)]
pub(super) struct Inferences<'a> {
    declarations: FxHashMap<DieId, Result<Declaration, Objection>>,
    by_variable: FxHashMap<DieId, Result<Rc<Inference<'a>>, Objection>>,
}

impl<'a> Inference<'a> {
    pub fn witness(&self) -> Witness {
        if self.variable.is_parameter { Witness::Argument } else { Witness::Initializer }
    }

    pub fn holds_at(&self, stop: Point<'a>) -> bool {
        self.extent.contains(stop)
    }
}

/// Only GCC's location views, or no optimization at all, keep assignments in the source's order.
pub(super) fn may_reorder<'a>(function: &'a Function<'a>) -> bool {
    let producer = &function.unit().producer;
    let has_views = producer.is_gcc()
        && function.unit().is_optimized()
        && !producer.options().any(|option| option == "-gno-variable-location-views");
    function.is_optimized() && !has_views
}

/// The variable in the debug info that the source declares on a line, if nothing else could be meant by the expression
/// that gives `variable` its value at `point`.
fn find_operand<'a>(
    variable: &'a Variable<'a>,
    point: Point<'a>,
    name: &str,
    line: u32,
) -> Result<&'a Variable<'a>, Objection> {
    let line_of = |variable: &Variable<'a>| variable.declared_at.map(|at| at.line);
    let is_earlier = |local: &&Variable<'a>| {
        local.name == name && !std::ptr::eq(*local, variable) && line_of(local) <= point.line.map(|at| at.line)
    };
    match point.locals().filter(is_earlier).collect::<Vec<_>>()[..] {
        [first, ref rest @ ..]
            if line_of(first) == Some(line) && rest.iter().all(|other| line_of(other) != Some(line)) =>
        {
            require_plain(first, point.scope.routine().language).map(|()| first)
        }
        _ => Err(format!("the debug info does not describe `{name}` as the source declares it")),
    }
}

fn is_float(bound: &Bound<'_>) -> bool {
    bound.ty.scalar.is_some_and(Kind::is_float)
}

/// Even a conversion's rounding can be optimized away.
pub fn rounds_floats(node: &Bound<'_>) -> bool {
    match &node.node {
        Node::Arithmetic(..) => is_float(node),
        Node::Convert { operand, .. } => {
            let narrows = operand.ty.scalar != node.ty.scalar
                && operand.ty.scalar.map(Kind::bits) >= node.ty.scalar.map(Kind::bits);
            is_float(node) && narrows && !operand.variables().is_empty()
        }
        _ => false,
    }
}

impl<'a> Inferences<'a> {
    /// `scope` is the one that declares the variable.
    pub fn get(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        modules: &Modules<'a>,
        passages: &mut Passages<'_>,
    ) -> Result<Rc<Inference<'a>>, Objection> {
        if let Some(known) = self.by_variable.get(&variable.die.id()) {
            return known.clone();
        }
        let inference = self.infer(variable, scope, modules, passages).map(Rc::new);
        self.by_variable.insert(variable.die.id(), inference.clone());
        inference
    }

    /// Also gives the place of the expression, in the variable's own routine or in the one that calls it.
    fn declaration(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        passages: &mut Passages<'_>,
    ) -> Result<(Declaration, Point<'a>), Objection> {
        let own = Point { line: variable.declared_at, ..scope.somewhere() };
        if variable.is_parameter {
            let call = own.frames().nth(1).ok_or("it is a parameter, and has no initializer")?;
            let (passage, caller) = (passages.at(own.line, scope)?, passages.at(call.line, call.scope)?);
            let (own_name, caller_name) = (&scope.routine().name, &call.scope.routine().name);
            if passages.reader.may_recur(&passage, own_name) || passages.reader.may_recur(&caller, caller_name) {
                return Err("it is a parameter, in what may be a recursion that has become a loop".into());
            }
            return Ok((passages.reader.parameter(&passage, &variable.name, own_name, &caller)?, call));
        }
        let declaration = self.declarations.entry(variable.origin.id()).or_insert_with(|| {
            let passage = passages.at(own.line, scope)?;
            passages.reader.declaration(&passage, &variable.name)
        });
        Ok((declaration.clone()?, own))
    }

    fn infer(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        modules: &Modules<'a>,
        passages: &mut Passages<'_>,
    ) -> Result<Inference<'a>, Objection> {
        let language = scope.routine().language;
        require_plain(variable, language)?;
        let (Declaration { value, lines }, point) = self.declaration(variable, scope, passages)?;
        let Value { text: initializer, operands, changes_later } = value;
        if let Some(name) = changes_later
            // Where an argument and its parameter disagree in a loop, it is mostly the caller's counter that lags.
            && (may_reorder(scope.function) || variable.is_parameter)
        {
            return Err(format!("`{name}` changes after its scope, which optimized code may show early"));
        }
        let pinned = operands
            .iter()
            .map(|(name, line)| find_operand(variable, point, name, *line))
            .collect::<Result<Vec<_>, _>>()?;
        let binder = Binder { pinned: &pinned, ..Binder::new(point, modules) };
        let expr = Expr::parse(&initializer).map_err(|_| "its initializer is beyond dwcheck's expressions")?;
        let relation =
            binder.expr_as(&expr, variable.ty().scalar).and_then(|bound| binder.convert(bound, variable.ty()));
        let relation = relation.map_err(|error| error.to_string())?;
        // clang does not record -ffast-math. Rust has no such thing.
        let may_round_otherwise = language != Language::Rust
            && scope.function.is_optimized()
            && relation.nodes().into_iter().any(rounds_floats);
        if may_round_otherwise
            || (relation
                .nodes()
                .into_iter()
                .any(|node| is_float(node) && (rounds_floats(node) || matches!(node.node, Node::Constant(_))))
                && scope.function.rounds_loosely())
        {
            return Err("its initializer rounds floating-point values, which compilers may do in other ways".into());
        }
        let floats = pinned.iter().map(|operand| Bound::variable(operand)).filter(is_float).collect();
        let extent = passages.extent(variable, scope, lines);
        Ok(Inference { variable, initializer, relation, floats, extent })
    }
}
