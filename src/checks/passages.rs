//! Where the debug info and the source meet: the text that a variable or a line was compiled from.

use std::ops::RangeInclusive;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::expect;
use crate::program::die::DieId;
use crate::program::flow::Flow;
use crate::program::function::{Function, Scope};
use crate::program::lines::SourceLine;
use crate::program::ops::OpKind;
use crate::program::stops::Point;
use crate::program::types::Shape;
use crate::program::unit::{Language, Unit};
use crate::program::variable::Variable;
use crate::source::Sources;
use crate::source::declaration::{Objection, Passage, Reader};

/// What is known of the sources of a run. Its checks share this, so that a function is read once.
pub struct Passages<'s> {
    pub reader: Reader<'s>,
    sources: &'s Sources,
    names_by_unit: FxHashMap<usize, Rc<FxHashSet<String>>>,
    flows: FxHashMap<DieId, Rc<Flow>>,
}

/// The stops at which a variable has surely been given its first value.
pub struct Extent<'a> {
    declared_at: Option<SourceLine<'a>>,
    lines: RangeInclusive<u32>,
    /// For a variable that has its place before it is set: the flow, and the instructions that surely come after that.
    set_at: Option<(Rc<Flow>, FixedBitSet)>,
}

impl<'a> Extent<'a> {
    /// A coroutine is resumed in the middle, so its flow does not show what has run before.
    pub fn resumable(self) -> Self {
        Self { set_at: None, ..self }
    }

    pub fn contains(&self, stop: Point<'a>) -> bool {
        let is_below = stop
            .line
            .zip(self.declared_at)
            .is_some_and(|(here, declared)| here.same_file(declared) && self.lines.contains(&here.line));
        is_below
            && self.set_at.as_ref().is_none_or(|(flow, is_set)| {
                flow.node_at(stop.address).is_some_and(|node| is_set.contains(node.index()))
            })
    }
}

/// Refuses a variable that can change unseen, or whose operators may not be the language's own.
pub fn require_plain(variable: &Variable<'_>, language: Language) -> Result<(), Objection> {
    let is_plain = match variable.ty().shape() {
        Shape::Number(_) => true,
        Shape::Pointer { is_reference, .. } => !is_reference && language != Language::Rust,
        // In C++ its operators can be overloaded.
        Shape::Enumeration(_) => language == Language::C,
        _ => false,
    };
    if variable.ty().can_change_unseen() {
        return Err(format!("`{}` is volatile or atomic", variable.name));
    }
    if !is_plain {
        return Err(format!("`{}` is not a plain number or pointer", variable.name));
    }
    Ok(())
}

/// Whether a unit's source is searched for what it says of variables. The verdict on a test of guality or Dexter is
/// that of its own directives alone.
pub fn is_searched<'a>(unit: &'a Unit<'a>, sources: &Sources) -> bool {
    let source = |file| sources.get(file, unit.program);
    !unit.main_file().and_then(source).is_some_and(expect::is_peer_test)
        && unit.lines().files().any(|file| file.is_of_project(unit) && source(file).is_some())
}

/// Names that the debug info or the symbol tables have, and which are therefore not macros.
fn declared_names<'a>(unit: &'a Unit<'a>, origin: &'a Unit<'a>) -> FxHashSet<String> {
    let symbols = unit.program.elf.function_names().map(Into::into);
    unit.declared_names().into_iter().chain(origin.declared_names()).chain(symbols).collect()
}

impl<'s> Passages<'s> {
    pub fn new(sources: &'s Sources) -> Self {
        Self { reader: Reader::default(), sources, names_by_unit: FxHashMap::default(), flows: FxHashMap::default() }
    }

    /// A line of the routine that `scope` is in, if it has not changed since it was compiled. The libraries of C++
    /// and Rust are left out, since their headers cost much to read and say little without a compiler.
    pub fn at<'a>(&mut self, line: Option<SourceLine<'a>>, scope: Scope<'a>) -> Result<Passage<'s>, Objection> {
        let (routine, unit) = (scope.routine(), scope.function.unit());
        let line = line
            .filter(|at| routine.language == Language::C || at.file.is_of_project(routine.origin.unit))
            .ok_or("it is not declared in the program's own source")?;
        let source = self.sources.verified(line.file, unit.program).map_err(|reason| reason.to_string())?;
        let names = self
            .names_by_unit
            .entry(std::ptr::from_ref(unit).addr())
            .or_insert_with(|| declared_names(unit, routine.origin.unit).into());
        Ok(Passage { source, line: line.line, language: routine.language, declared_names: names.clone() })
    }

    pub fn flow<'a>(&mut self, function: &'a Function<'a>) -> Rc<Flow> {
        self.flows.entry(function.id()).or_insert_with(|| Rc::new(Flow::of(function))).clone()
    }

    /// `lines` are those that follow the declaration, and `scope` is the one that has it.
    pub fn extent<'a>(
        &mut self,
        variable: &'a Variable<'a>,
        scope: Scope<'a>,
        lines: RangeInclusive<u32>,
    ) -> Extent<'a> {
        let set_at = self.find_where_set(variable, scope.function, *lines.start());
        Extent { declared_at: variable.declared_at, lines, set_at }
    }

    /// A later line can run without the declaration: a closing brace after an early `return`, or a hoisted store. That
    /// matters where the location does not itself say when the variable is set.
    fn find_where_set<'a>(
        &mut self,
        variable: &'a Variable<'a>,
        function: &'a Function<'a>,
        line_after: u32,
    ) -> Option<(Rc<Flow>, FixedBitSet)> {
        let (location, declared) = (variable.location(), variable.declared_at?);
        let mut last_ops = location.entries.iter().filter_map(|entry| entry.expression.ops.last());
        let is_a_place = last_ops.any(|op| match op.kind {
            OpKind::Register(_) => !function.is_optimized(),
            _ => !op.kind.gives_value(),
        });
        let is_set_in_prologue = variable.is_parameter && !function.is_optimized();
        if !is_a_place || location.is_list || is_set_in_prologue {
            return None;
        }
        let flow = self.flow(function);
        let declares =
            |node| function.line_at(flow.address(node)).is_some_and(|at| at.is_from(declared) && at.line < line_after);
        let mut is_set = flow.reach(flow.roots(), |_| false);
        is_set.difference_with(&flow.reach(flow.roots(), declares));
        Some((flow, is_set))
    }
}
