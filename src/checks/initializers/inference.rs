//! Turning a variable's initializer into a relation, where the source and the debug info agree that this is sound.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::eval::modules::Modules;
use crate::expr::Expr;
use crate::expr::bind::{Binder, Bound, Node};
use crate::number::Kind;
use crate::program::die::DieId;
use crate::program::flow::Flow;
use crate::program::function::{Function, Scope};
use crate::program::ops::OpKind;
use crate::program::stops::Point;
use crate::program::types::Shape;
use crate::program::unit::{Language, Unit};
use crate::program::variable::Variable;
use crate::source::Sources;
use crate::source::declaration::{Declaration, Objection, Reader};

pub struct Inference<'a> {
    pub variable: &'a Variable<'a>,
    pub initializer: String,
    pub relation: Bound<'a>,
    /// Its floating-point operands, which `-ffast-math` lets a compiler take never to be NaN or infinite.
    pub floats: Vec<Bound<'a>>,
    lines: std::ops::RangeInclusive<u32>,
    /// For a variable that has its place before it is set: the flow, and the instructions that surely come after that.
    set_at: Option<(Rc<Flow>, FixedBitSet)>,
}

pub(super) struct Inferences<'s, 'a> {
    sources: &'s Sources,
    reader: Reader<'s>,
    declarations: FxHashMap<DieId, Result<Declaration, Objection>>,
    by_variable: FxHashMap<DieId, Result<Rc<Inference<'a>>, Objection>>,
    names_by_unit: FxHashMap<usize, Rc<FxHashSet<String>>>,
    flows: FxHashMap<DieId, Rc<Flow>>,
}

impl<'a> Inference<'a> {
    pub fn holds_at(&self, stop: Point<'a>) -> bool {
        let is_below = stop
            .line
            .zip(self.variable.declared_at)
            .is_some_and(|(here, declared)| here.same_file(declared) && self.lines.contains(&here.line));
        is_below
            && self.set_at.as_ref().is_none_or(|(flow, is_set)| {
                flow.node_at(stop.address).is_some_and(|node| is_set.contains(node.index()))
            })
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

fn require_plain(variable: &Variable<'_>, language: Language) -> Result<(), Objection> {
    let is_plain = match variable.ty().shape() {
        Shape::Number(_) => true,
        Shape::Pointer { is_reference, .. } => !is_reference && language != Language::Rust,
        // In C++ its operators can be overloaded.
        Shape::Enumeration(_) => language == Language::C,
        _ => false,
    };
    if ["volatile", "_Atomic"].iter().any(|word| variable.ty().has_qualifier(word)) {
        return Err(format!("`{}` is volatile or atomic", variable.name));
    }
    if !is_plain {
        return Err(format!("`{}` is not a plain number or pointer", variable.name));
    }
    Ok(())
}

/// The variable in the debug info that the source declares on a line, if nothing else could be meant.
fn find_operand<'a>(
    variable: &'a Variable<'a>,
    point: Point<'a>,
    name: &str,
    line: u32,
) -> Result<&'a Variable<'a>, Objection> {
    let line_of = |variable: &Variable<'a>| variable.declared_at.map(|at| at.line);
    let is_earlier = |local: &&Variable<'a>| {
        local.name == name && !std::ptr::eq(*local, variable) && line_of(local) <= line_of(variable)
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
fn rounds(node: &Bound<'_>) -> bool {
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

/// Names that the debug info or the symbol tables have, and which are therefore not macros.
fn declared_names<'a>(unit: &'a Unit<'a>, origin: &'a Unit<'a>) -> FxHashSet<String> {
    let symbols = unit.program.elf.function_names().map(Into::into);
    unit.declared_names().into_iter().chain(origin.declared_names()).chain(symbols).collect()
}

impl<'s, 'a> Inferences<'s, 'a> {
    pub fn new(sources: &'s Sources) -> Self {
        Self {
            sources,
            reader: Reader::default(),
            declarations: FxHashMap::default(),
            by_variable: FxHashMap::default(),
            names_by_unit: FxHashMap::default(),
            flows: FxHashMap::default(),
        }
    }

    /// `scope` is the one that declares the variable.
    pub fn get(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        modules: &Modules<'a>,
    ) -> Result<Rc<Inference<'a>>, Objection> {
        if let Some(known) = self.by_variable.get(&variable.die.id()) {
            return known.clone();
        }
        let inference = self.infer(variable, scope, modules).map(Rc::new);
        self.by_variable.insert(variable.die.id(), inference.clone());
        inference
    }

    fn declaration(&mut self, variable: &'a Variable<'a>, scope: Scope<'a>) -> Result<Declaration, Objection> {
        let (routine, unit) = (scope.routine(), scope.function.unit());
        let read = || {
            let declared = variable
                .declared_at
                .filter(|at| at.file.is_of_project(variable.origin.unit))
                .ok_or("it is not declared in the program's own source")?;
            let source = self.sources.verified(declared.file, unit.program).map_err(|reason| reason.to_string())?;
            let names = self
                .names_by_unit
                .entry(std::ptr::from_ref(unit).addr())
                .or_insert_with(|| declared_names(unit, routine.origin.unit).into());
            self.reader.read(source, &variable.name, declared.line, routine.language, names.clone())
        };
        self.declarations.entry(variable.origin.id()).or_insert_with(read).clone()
    }

    fn infer(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        modules: &Modules<'a>,
    ) -> Result<Inference<'a>, Objection> {
        let (language, point) = (scope.routine().language, scope.somewhere());
        if variable.is_parameter {
            return Err("it is a parameter, and has no initializer".into());
        }
        require_plain(variable, language)?;
        let Declaration { initializer, operands, lines, changes_later } = self.declaration(variable, scope)?;
        if let Some(name) = changes_later
            && may_reorder(scope.function)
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
        let may_round_otherwise =
            language != Language::Rust && scope.function.is_optimized() && relation.nodes().into_iter().any(rounds);
        if may_round_otherwise
            || (relation
                .nodes()
                .into_iter()
                .any(|node| is_float(node) && (rounds(node) || matches!(node.node, Node::Constant(_))))
                && scope.function.rounds_loosely())
        {
            return Err("its initializer rounds floating-point values, which compilers may do in other ways".into());
        }
        let floats = pinned.iter().map(|operand| Bound::variable(operand)).filter(is_float).collect();
        let set_at = self.find_where_set(variable, scope, *lines.start());
        Ok(Inference { variable, initializer, relation, floats, lines, set_at })
    }

    /// A later line can run without the declaration: a closing brace after an early `return`, or a hoisted store. That
    /// matters where the location does not itself say when the variable is set.
    fn find_where_set(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        line_after: u32,
    ) -> Option<(Rc<Flow>, FixedBitSet)> {
        let (function, location, declared) = (scope.function, variable.location(), variable.declared_at?);
        let mut last_ops = location.entries.iter().filter_map(|entry| entry.expression.ops.last());
        let is_a_place = last_ops.any(|op| match op.kind {
            OpKind::Register(_) => !function.is_optimized(),
            _ => !op.kind.gives_value(),
        });
        if !is_a_place || location.is_list {
            return None;
        }
        let flow = self.flows.entry(function.id()).or_insert_with(|| Rc::new(Flow::of(function))).clone();
        let declares =
            |node| function.line_at(flow.address(node)).is_some_and(|at| at.is_from(declared) && at.line < line_after);
        let mut is_set = flow.reach(flow.roots(), |_| false);
        is_set.difference_with(&flow.reach(flow.roots(), declares));
        Some((flow, is_set))
    }
}
