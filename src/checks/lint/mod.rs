//! The defects that show without running the program. Each file here is one group of rules, with one line in [`CHECKS`].

pub mod clobbers;
mod expressions;
mod paths;
pub mod ranges;
pub mod shapes;
pub mod stack_offsets;
pub mod waste;

use std::cell::OnceCell;

use iced_x86::Instruction;
use rustc_hash::FxHashSet;

use super::Error;
use crate::addr::{AddrRange, FileAddr};
use crate::eval::trial::Trial;
use crate::program::Program;
use crate::program::function::{Function, Scope};
use crate::program::location::LocationEntry;
use crate::program::registers::Writes;
use crate::program::unit::Unit;
use crate::program::variable::Variable;
use crate::query::Region;
use crate::report::chart::Home;
use crate::report::{Collector, Evidence, Finding, Key, Place, Purpose, Report, Rule, Shortfall, Unjudged};

/// Each is called for every entry of every variable's location.
const CHECKS: [for<'a> fn(&Entry<'_, 'a>, &mut Linter<'a>); 6] =
    [expressions::check, ranges::check, clobbers::check, stack_offsets::check, shapes::check, waste::check];

/// A function's instructions, which are decoded if some rule asks for them.
pub struct Listing<'a> {
    pub function: &'a Function<'a>,
    instructions: OnceCell<Vec<Instruction>>,
}

/// One entry of a variable's location.
pub struct Entry<'e, 'a> {
    pub variable: &'a Variable<'a>,
    pub entry: &'a LocationEntry<'a>,
    /// The function and the scope of a local. A global has none.
    pub home: Option<(&'e Listing<'a>, Scope<'a>)>,
}

/// What the rules share while they go through one unit. Units are linted in parallel.
#[derive(Default)]
pub struct Linter<'a> {
    trial: Trial<'a>,
    writes: Writes,
    collector: Collector,
    /// The functions in whose epilogues a location keeps its offset from the stack pointer.
    stale_epilogues: FxHashSet<FileAddr>,
}

impl Listing<'_> {
    pub fn instructions(&self) -> &[Instruction] {
        self.instructions.get_or_init(|| self.function.instructions())
    }

    /// The instructions that start in a range.
    pub fn instructions_in(&self, range: AddrRange) -> &[Instruction] {
        let rest = &self.instructions()[self.instructions().partition_point(|it| it.ip() < range.start.0)..];
        &rest[..rest.partition_point(|it| it.ip() < range.end.0)]
    }
}

impl Entry<'_, '_> {
    /// The parts of its range that lie within its scope.
    pub fn ranges(&self) -> impl Iterator<Item = AddrRange> {
        self.home.iter().flat_map(|(_, scope)| scope.ranges()).filter_map(|range| range.overlap(self.entry.range))
    }

    fn start(&self) -> Option<FileAddr> {
        if self.entry.range == AddrRange::EVERYWHERE {
            self.ranges().next().map(|range| range.start)
        } else {
            Some(self.entry.range.start)
        }
    }

    /// `what` follows the words "the location of `x`".
    fn finding(&self, rule: Rule, at: Option<FileAddr>, what: String) -> Finding {
        let variable = self.variable;
        let place = Place {
            function: self.home.map(|(_, scope)| scope.routine().name.clone()),
            variable: Some(variable.name.to_string()),
            file: variable.declared_at.map(|at| at.file.name.clone()),
            line: variable.declared_at.map(|at| at.line),
            pc: at.or(self.start()),
            home: self.home.map(|(_, scope)| Home::of(scope.function)),
            ..Place::default()
        };
        Finding::new(rule, format!("the location of `{}` {what}", variable.name), place)
            .with(Evidence::of_location(&self.entry.expression))
    }
}

impl<'a> Linter<'a> {
    /// Counts a fault of an entry's variable. `what` follows the words "the location of `x`".
    pub fn report(&mut self, entry: &Entry<'_, 'a>, rule: Rule, at: Option<FileAddr>, what: impl FnOnce() -> String) {
        self.collector.meet(rule, Key::of_variable(entry.variable), || entry.finding(rule, at, what()));
    }

    fn lint_variable(&mut self, variable: &'a Variable<'a>, home: Option<(&Listing<'a>, Scope<'a>)>) {
        for entry in &variable.location().entries {
            for check in CHECKS {
                check(&Entry { variable, entry, home }, self);
            }
        }
    }

    fn lint_unit(&mut self, unit: &'a Unit<'a>, region: &Region) {
        if region.function.is_none() {
            for global in unit.globals() {
                self.lint_variable(global, None);
            }
        }
        for function in unit.functions() {
            let listing = Listing { function, instructions: OnceCell::new() };
            for scope in function.scopes().filter(|scope| region.has_routine(*scope)) {
                for variable in scope.variables() {
                    self.lint_variable(variable, Some((&listing, scope)));
                }
            }
            if region.has_routine(function.root()) {
                expressions::check_calls(function, self);
            }
        }
    }
}

/// The first of the project's own variables whose expression has the shape of a known fault.
pub fn first_suspect_shape<'a>(program: &'a Program<'a>, region: &Region) -> Option<String> {
    let is_own = |unit: &&&'a Unit<'a>| unit.main_file().is_some_and(|file| file.is_of_project(unit));
    let mut linter = Linter::default();
    for function in program.units().iter().filter(is_own).flat_map(|unit| unit.functions()) {
        let listing = Listing { function, instructions: OnceCell::new() };
        for scope in function.scopes().filter(|scope| region.has_routine(*scope)) {
            for variable in scope
                .variables()
                .iter()
                .filter(|it| it.declared_at.is_some_and(|at| at.file.is_of_project(function.unit())))
            {
                for entry in &variable.location().entries {
                    shapes::check(&Entry { variable, entry, home: Some((&listing, scope)) }, &mut linter);
                }
            }
        }
    }
    let mut report = Report::default();
    linter.collector.add_to(&mut report);
    report.findings.into_iter().next()?.place.variable
}

/// What is counted as checked here is expressions, and not readings.
pub fn run<'a>(program: &'a Program<'a>, region: &Region) -> Result<Report, Error> {
    program.require_debug_info()?;
    region.verify_function(&[program])?;
    let lint = |unit: &&'a Unit<'a>| {
        let mut linter = Linter::default();
        linter.lint_unit(unit, region);
        let mut part = Report::default();
        linter.collector.add_to(&mut part);
        [(part, linter.stale_epilogues.len())]
    };
    let mut report =
        Report { purpose: Purpose::Judge(Unjudged::NoLocations), is_partial: !region.is_whole(), ..Report::default() };
    let mut stale_epilogues = 0;
    for (part, epilogues) in program.gather(program.units(), lint) {
        stale_epilogues += epilogues;
        report.findings.extend(part.findings);
        report.counts += part.counts;
    }
    if stale_epilogues > 0 {
        report.findings.push(stack_offsets::note_on_epilogues(stale_epilogues));
    }
    if !program.describes_variables() {
        report.build_without_variables = Some(program.path.clone());
    }
    report.shortfalls = program.damage().into_iter().map(Shortfall::Damage).collect();
    Ok(report)
}
