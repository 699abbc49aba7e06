//! Where an expectation stops in a module, and the mistakes in its names.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::discovery::all_files;
use super::progress::Progress;
use crate::checks::Inputs;
use crate::eval::modules::Modules;
use crate::expect::{self, Anchor, Expectation};
use crate::expr::Expr;
use crate::expr::bind::{BindError, Binder};
use crate::program::Program;
use crate::program::function::Scope;
use crate::program::stops::{FileStatements, Point};
use crate::query::{self, bind_outwards};
use crate::source::Sources;

/// Resolves the anchors of many expectations in one module.
pub(super) struct Anchors<'c, 'a> {
    program: &'a Program<'a>,
    inputs: Inputs<'c>,
    statements: FxHashMap<PathBuf, FileStatements<'a>>,
}

impl<'c, 'a> Anchors<'c, 'a> {
    pub fn new(program: &'a Program<'a>, inputs: Inputs<'c>) -> Self {
        Self { program, inputs, statements: FxHashMap::default() }
    }

    /// The stops at an expectation's anchor. It is marked as left out if they lie outside the region.
    pub fn stops_of(&mut self, progress: &mut Progress) -> Vec<Point<'a>> {
        let mut points = match progress.expectation.anchor.clone() {
            Anchor::Subject => Vec::new(),
            Anchor::Function(name) => {
                self.program.routines_named(&name).into_iter().filter_map(Scope::first_statement).collect()
            }
            Anchor::Line { file, line } => self.stops_on_line(&file, line, progress),
        };
        // gdb knows of no views, and stops in the instruction's own scope.
        if progress.expectation.is_guality {
            for point in &mut points {
                *point = Point { line: point.line, ..point.function().point_at(point.address) };
            }
        }
        points
    }

    fn stops_on_line(&mut self, file: &Path, mut line: u32, progress: &mut Progress) -> Vec<Point<'a>> {
        let Inputs { region, sources, build_command, .. } = self.inputs;
        let statements =
            self.statements.entry(file.into()).or_insert_with(|| statements_of(file, self.program, sources));
        if progress.expectation.is_guality {
            line = statements.first_line_from(line).unwrap_or(line);
        }
        let mut points = statements.breakpoints(line);
        let has_code = !points.is_empty();
        points.retain(|point| region.has_routine(point.scope));
        progress.is_left_out |= points.is_empty() && (has_code || region.function.is_some());
        // Even without code, an expectation for another compiler is no failure.
        if let Some(unit) = statements.unit()
            && !has_code
        {
            progress.applies_to(unit, build_command);
        }
        points
    }
}

/// A source that was named from somewhere else than the compiler named it is found by its file name.
fn statements_of<'a>(named: &Path, program: &'a Program<'a>, sources: &Sources) -> FileStatements<'a> {
    let statements = program.statements_of(named);
    if statements.unit().is_some() || !named.exists() {
        return statements;
    }
    let mut namesakes = all_files(program).into_iter().filter(|(file, _)| file.path.file_name() == named.file_name());
    match namesakes.find(|(file, _)| sources.get(file, program).is_none() || sources.leads_to(file, program, named)) {
        Some((file, _)) => program.statements_of(&file.path),
        None => statements,
    }
}

/// A name is a mistake if it means nothing anywhere in the routines of `points`, unless the source has it: the compiler
/// may have dropped it, which is for the run to report.
pub(super) fn first_mistake<'a>(
    expectation: &Expectation,
    points: &[Point<'a>],
    modules: &Modules<'a>,
    sources: &Sources,
) -> Option<expect::Error> {
    if expectation.is_guality {
        return None;
    }
    let first = *points.first()?;
    let mut expressions = vec![&expectation.subject];
    // An aggregate's value, such as `None`, may only look like a name.
    if !bind_outwards(&expectation.subject, first.frames(), modules).is_ok_and(|(_, bound)| bound.ty.scalar.is_none()) {
        expressions.extend(expectation.operands());
    }
    let is_known = |name: &&str| {
        is_bound_near(name, points, modules)
            || Binder::new(first, modules).is_type(name)
            || (expectation.origin.is_some() && source_mentions(name, first, sources))
    };
    let name = expressions.into_iter().flat_map(Expr::names).find(|name| !is_known(name))?;
    Some(expectation.mistake(Some(name), query::Error::not_in_scope(name, points).to_string()))
}

fn is_bound_near<'a>(name: &str, points: &[Point<'a>], modules: &Modules<'a>) -> bool {
    let Ok(expr) = Expr::parse(name) else { return false };
    let routines = points.iter().flat_map(|point| point.frames()).map(|frame| frame.scope.routine_scope());
    let mut places = points.iter().copied().chain(routines.flat_map(Scope::inwards).map(Scope::somewhere));
    places.any(|point| !matches!(Binder::new(point, modules).expr(&expr), Err(BindError::UnknownName(_))))
}

fn source_mentions(name: &str, point: Point<'_>, sources: &Sources) -> bool {
    let source = point.line.and_then(|line| sources.get(line.file, point.function().unit().program));
    source.is_some_and(|source| source.mentions(name, point.scope.routine().language))
}
