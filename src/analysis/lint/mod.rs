//! `lint`: the defects that need no reference. Each file here is one group of rules, with one line in [`RULES`].

mod clobbers;
mod expressions;
mod paths;
mod ranges;
pub mod running;
mod shapes;
mod stack_offsets;
mod waste;

use std::cell::OnceCell;

use iced_x86::Instruction;
use rustc_hash::FxHashMap;

use super::watchlist::Region;
use crate::addr::{AddrRange, FileAddr};
use crate::error::Error;
use crate::eval::readable::readable;
use crate::eval::trial::Trial;
use crate::finding::{Finding, Place, Report, Rule};
use crate::program::Program;
use crate::program::die::DieId;
use crate::program::function::{Function, Scope};
use crate::program::location::LocationEntry;
use crate::program::unit::Unit;
use crate::program::variable::Variable;

/// Each is called for every entry of every variable's location.
const RULES: [for<'a> fn(&Entry<'_, 'a>, &mut Linter<'a>); 6] =
    [expressions::check, ranges::check, clobbers::check, stack_offsets::check, shapes::check, waste::check];

/// A function, with what several rules need of it.
pub struct Code<'a> {
    pub function: &'a Function<'a>,
    instructions: OnceCell<Vec<Instruction>>,
}

/// One entry of a variable's location.
pub struct Entry<'e, 'a> {
    pub variable: &'a Variable<'a>,
    pub entry: &'a LocationEntry<'a>,
    /// `None` for a global.
    pub home: Option<(&'e Code<'a>, Scope<'a>)>,
}

/// The findings of one unit.
#[derive(Default)]
pub struct Linter<'a> {
    trial: Trial<'a>,
    writes: clobbers::Writes,
    findings: Vec<Finding>,
    /// By declaration, so that inlined copies count together.
    numbers: FxHashMap<(DieId, Rule), usize>,
    /// The functions in whose epilogues a location keeps its offset from the stack pointer.
    stale_epilogues: rustc_hash::FxHashSet<FileAddr>,
    checked: u64,
    unchecked: u64,
}

impl Code<'_> {
    pub fn instructions(&self) -> &[Instruction] {
        self.instructions.get_or_init(|| self.function.instructions())
    }

    /// Those that start in a range.
    pub fn instructions_in(&self, range: AddrRange) -> &[Instruction] {
        let rest = &self.instructions()[self.instructions().partition_point(|it| it.ip() < range.start.0)..];
        &rest[..rest.partition_point(|it| it.ip() < range.end.0)]
    }
}

impl Entry<'_, '_> {
    /// Where it is in force: its range, within its scope.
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
}

impl<'a> Linter<'a> {
    /// Counts a finding, and describes it if it is the first of its rule for its subject.
    fn add(&mut self, subject: DieId, rule: Rule, describe: impl FnOnce() -> Finding) {
        match *self.numbers.entry((subject, rule)).or_insert(self.findings.len()) {
            known if known < self.findings.len() => self.findings[known].count += 1,
            _ => self.findings.push(describe()),
        }
    }

    /// `what` follows the words "the location of `x`".
    pub fn report(&mut self, entry: &Entry<'_, 'a>, rule: Rule, at: Option<FileAddr>, what: impl FnOnce() -> String) {
        self.report_for(entry.variable.origin.id(), entry, rule, at, what)
    }

    pub fn report_for(
        &mut self,
        subject: DieId,
        entry: &Entry<'_, 'a>,
        rule: Rule,
        at: Option<FileAddr>,
        what: impl FnOnce() -> String,
    ) {
        self.add(subject, rule, || {
            let Entry { variable, entry: LocationEntry { expression, .. }, home } = entry;
            let place = Place {
                function: home.map(|(_, scope)| scope.routine().name.clone()),
                variable: Some(variable.name.to_string()),
                file: variable.declared_at.map(|at| at.file.name.clone()),
                line: variable.declared_at.map(|at| at.line),
                pc: at.or(entry.start()),
                ..Place::default()
            };
            let mut finding = Finding::new(rule, format!("the location of `{}` {}", variable.name, what()), place);
            (finding.evidence.location, finding.evidence.readable) =
                (Some(expression.to_string()), Some(readable(expression)));
            finding
        });
    }

    fn variable(&mut self, variable: &'a Variable<'a>, home: Option<(&Code<'a>, Scope<'a>)>) {
        for entry in &variable.location().entries {
            RULES.iter().for_each(|check| check(&Entry { variable, entry, home }, self));
        }
    }

    fn unit(mut self, unit: &'a Unit<'a>, region: &Region) -> (Report, usize) {
        unit.globals().iter().filter(|_| region.function.is_none()).for_each(|global| self.variable(global, None));
        for function in unit.functions() {
            let code = Code { function, instructions: OnceCell::new() };
            for scope in function.scopes().filter(|scope| region.has_routine(*scope)) {
                scope.variables().iter().for_each(|variable| self.variable(variable, Some((&code, scope))));
            }
            if region.has_routine(function.root()) {
                expressions::check_calls(function, &mut self);
            }
        }
        let report =
            Report { findings: self.findings, checked: self.checked, unchecked: self.unchecked, ..Report::default() };
        (report, self.stale_epilogues.len())
    }
}

/// The static rules. Readings are expressions here.
pub fn run<'a>(program: &'a Program<'a>, region: &Region) -> Result<Report, Error> {
    program.require_debug_info()?;
    region.verify_function(&[program])?;
    let mut report = Report { is_static: true, ..Report::default() };
    let mut stale_epilogues = 0;
    for (part, epilogues) in program.gather(program.units(), |unit| [Linter::default().unit(unit, region)]) {
        stale_epilogues += epilogues as u64;
        report.findings.extend(part.findings);
        (report.checked, report.unchecked) = (report.checked + part.checked, report.unchecked + part.unchecked);
    }
    if stale_epilogues > 0 {
        let message = format!(
            "locations keep their offsets from rsp while the epilogue moves that, in {stale_epilogues} of the functions"
        );
        let finding = Finding::new(Rule::StaleStackOffset, message, Place::default());
        report.findings.push(Finding { level: crate::finding::Level::Note, count: stale_epilogues, ..finding });
    }
    report.shortfalls = program.damage();
    Ok(report)
}
