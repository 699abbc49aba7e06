//! `stats`: how much of each variable's scope has a location. The totals are counted as llvm-dwarfdump counts them.

pub mod changes;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::addr::AddrRange;
use crate::program::census::{Class, Counter, Local, Named, Surroundings};
use crate::program::names::is_named;
use crate::program::unit::Unit;
use crate::program::{Program, lines};
use crate::query::Region;

#[derive(Debug, thiserror::Error)]
#[error("{} is neither a binary nor the result of `stats --format json`: {flaw}", path.display())]
pub struct Error {
    path: PathBuf,
    flaw: Flaw,
}

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error(transparent)]
    Json(serde_json::Error),
    #[error("it has no `statistics` record")]
    NoStatistics,
    #[error("it is cut short")]
    CutShort,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    pub variables: u64,
    pub variables_with_location: u64,
    pub scope_bytes: u64,
    pub covered_bytes: u64,
    /// These three are parts of the covered bytes.
    pub entry_value_bytes: u64,
    pub salvaged_bytes: u64,
    pub constant_bytes: u64,
    /// The lines that have a statement in scope, and those of them at which there is a location.
    pub scope_lines: u64,
    pub covered_lines: u64,
}

/// A unit, a function in it, or a variable of that. Inlined copies count together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub unit: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable: Option<Arc<str>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub figures: Figures,
}

/// The buckets are for no coverage, for up to each tenth, and for all.
pub type Histogram = [u64; 12];

#[derive(Debug, Default)]
pub struct Coverage {
    pub total: Figures,
    /// This counts the copies of locals and parameters by the share of their scope that is covered.
    pub histogram: Histogram,
    /// Those with the most bytes uncovered come first.
    pub rows: Vec<Row>,
}

impl Figures {
    fn add(&mut self, other: &Self) {
        self.variables += other.variables;
        self.variables_with_location += other.variables_with_location;
        self.scope_bytes += other.scope_bytes;
        self.covered_bytes += other.covered_bytes;
        self.entry_value_bytes += other.entry_value_bytes;
        self.salvaged_bytes += other.salvaged_bytes;
        self.constant_bytes += other.constant_bytes;
        self.scope_lines += other.scope_lines;
        self.covered_lines += other.covered_lines;
    }

    /// Gives a percentage, or `None` for what has no scope.
    pub fn coverage(&self) -> Option<f64> {
        share(self.covered_bytes, self.scope_bytes)
    }
}

pub fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| 100.0 * part as f64 / whole as f64)
}

impl Subject {
    /// 0 for a unit, 1 for a function and 2 for a variable.
    pub fn depth(&self) -> usize {
        usize::from(self.function.is_some()) + usize::from(self.variable.is_some())
    }
}

type ByName<'a> = FxHashMap<&'a [u8], Figures>;

/// What is counted in one unit.
struct Census<'c, 'a> {
    unit: &'a Unit<'a>,
    region: &'c Region,
    /// These are read when the first local is met.
    rows: OnceCell<Vec<lines::Row>>,
    /// The statements of the last scope, in order of line.
    stops: (usize, Vec<lines::Row>),
    /// By routine: its name unless it is outside the region, and its variables.
    routines: FxHashMap<u64, (Option<String>, ByName<'a>)>,
    /// The copies of routines, and the variables that any copy has.
    copies: Vec<u64>,
    declared: Vec<(u64, u64)>,
    coverage: Coverage,
}

impl<'a> Counter<'a> for Census<'_, 'a> {
    fn routine(&mut self, named: Named<'a>) {
        self.copies.push(named.key);
    }

    fn variable(&mut self, around: &Surroundings<'a>, local: Local<'_, 'a>) {
        let mut figures =
            Figures { variables: 1, variables_with_location: local.entries.is_some().into(), ..Figures::default() };
        let Some((routine, die)) = around.routine else {
            if self.region.function.is_none() {
                self.coverage.total.add(&figures);
            }
            return;
        };
        let name = || {
            Some(die.routine_name(routine))
                .filter(|own| self.region.function.as_ref().is_none_or(|wanted| is_named(own, wanted)))
        };
        let (Some(_), variables) = self.routines.entry(routine.key).or_insert_with(|| (name(), FxHashMap::default()))
        else {
            return;
        };
        self.declared.push((routine.key, local.key));
        let entries = local.entries.unwrap_or_default();
        for &(range, _, class) in entries {
            let inside = || around.ranges.iter().filter_map(|own| own.overlap(range)).map(AddrRange::size).sum();
            let bytes = if range == AddrRange::EVERYWHERE { around.size } else { inside() };
            figures.covered_bytes += bytes;
            match class {
                Class::EntryValue => figures.entry_value_bytes += bytes,
                Class::Salvaged => figures.salvaged_bytes += bytes,
                Class::Constant => figures.constant_bytes += bytes,
                Class::Place => {}
            }
        }
        figures.scope_bytes = around.size;
        figures.covered_bytes = figures.covered_bytes.min(around.size);
        if std::mem::replace(&mut self.stops.0, around.offset) != around.offset {
            let rows = self.rows.get_or_init(|| self.unit.statement_rows());
            self.stops.1.clear();
            self.stops.1.extend(around.ranges.iter().flat_map(|range| lines::rows_in(rows, *range)));
            self.stops.1.sort_by_key(|row| row.line);
        }
        // Lists are in order of address, unless a function is in several parts.
        let is_in_order = entries.is_sorted_by_key(|(range, views, _)| (range.end, views.1));
        let covers = |row: &lines::Row| {
            let at = entries.partition_point(|(range, views, _)| (range.end, views.1) <= (row.address, row.view));
            let near = if !is_in_order { entries } else { &entries[at..entries.len().min(at + 1)] };
            near.iter().any(|(range, views, _)| {
                ((range.start, views.0)..(range.end, views.1)).contains(&(row.address, row.view))
            })
        };
        for line in self.stops.1.chunk_by(|left, right| left.line == right.line) {
            figures.scope_lines += 1;
            figures.covered_lines += u64::from(line.iter().any(covers));
        }
        if let Some(percent) = figures.coverage() {
            self.coverage.histogram[if percent == 0.0 { 0 } else { 1 + (percent / 10.0) as usize }] += 1;
        }
        variables.entry(local.named.name).or_default().add(&figures);
    }
}

impl<'c, 'a> Census<'c, 'a> {
    fn of(unit: &'a Unit<'a>, region: &'c Region) -> Self {
        let (rows, stops, routines, copies, declared, coverage) = Default::default();
        let mut census = Self { unit, region, rows, stops, routines, copies, declared, coverage };
        unit.census(&mut census);
        (census.rows, census.stops) = Default::default();
        let unit: Arc<str> = unit.short_name().into();
        let row =
            |function, variable, figures| Row { subject: Subject { unit: unit.clone(), function, variable }, figures };
        let Coverage { total, rows, .. } = &mut census.coverage;
        for (name, variables) in std::mem::take(&mut census.routines).into_values() {
            let (Some(function), mut sum) = (name.map(Arc::<str>::from), Figures::default()) else { continue };
            for (variable, figures) in variables {
                sum.add(&figures);
                rows.push(row(Some(function.clone()), Some(String::from_utf8_lossy(variable).into()), figures));
            }
            total.add(&sum);
            rows.push(row(Some(function), None, sum));
        }
        if total.variables > 0 {
            rows.push(row(None, None, *total));
        }
        census
    }
}

impl Coverage {
    /// A unit that is linked into several of the programs counts once.
    pub fn of<'a>(programs: &[&'a Program<'a>], region: &Region) -> Self {
        let identity = |unit: &'a Unit<'a>| {
            let size: u64 = unit.ranges().into_iter().map(AddrRange::size).sum();
            (unit.folder().join(unit.short_name()), size)
        };
        let (mut whole, mut seen) = (Self::default(), FxHashSet::default());
        for (number, program) in programs.iter().enumerate() {
            let mut units = program.units().to_vec();
            if number > 0 {
                units.retain(|unit| !seen.contains(&identity(unit)));
            }
            if number + 1 < programs.len() {
                seen.extend(units.iter().map(|unit| identity(unit)));
            }
            whole.add_program(program.gather(&units, |unit| [Census::of(unit, region)]));
        }
        let uncovered = |row: &Row| row.figures.scope_bytes - row.figures.covered_bytes;
        whole.rows.sort_unstable_by(|left, right| {
            uncovered(right).cmp(&uncovered(left)).then_with(|| left.subject.cmp(&right.subject))
        });
        whole
    }

    fn add_program(&mut self, parts: Vec<Census<'_, '_>>) {
        self.rows.reserve(parts.iter().map(|part| part.coverage.rows.len()).sum());
        let (mut copies, mut declared, mut present) = (FxHashMap::<u64, u64>::default(), FxHashSet::default(), 0);
        for part in parts {
            self.total.add(&part.coverage.total);
            for (all, own) in self.histogram.iter_mut().zip(part.coverage.histogram) {
                *all += own;
            }
            self.rows.extend(part.coverage.rows);
            for routine in part.copies {
                *copies.entry(routine).or_default() += 1;
            }
            present += part.declared.len() as u64;
            declared.extend(part.declared);
        }
        // Every copy of a routine should have each variable that any has.
        self.total.variables =
            self.total.variables - present + declared.iter().map(|(routine, _)| copies[routine]).sum::<u64>();
    }

    /// Reads the result of an earlier `stats --format json`.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let error = |flaw| Error { path: path.into(), flaw };
        #[derive(Deserialize)]
        #[serde(tag = "type", rename_all = "lowercase")]
        enum Record {
            Statistics(Figures),
            Coverage(Row),
            Summary {
                complete: bool,
            },
            #[serde(other)]
            Other,
        }
        let (mut total, mut rows, mut is_complete) = (None, Vec::new(), false);
        for record in serde_json::Deserializer::from_str(text).into_iter() {
            match record.map_err(|cause| error(Flaw::Json(cause)))? {
                Record::Statistics(figures) => total = Some(figures),
                Record::Coverage(row) => rows.push(row),
                Record::Summary { complete } => is_complete = complete,
                Record::Other => {}
            }
        }
        match total {
            None => Err(error(Flaw::NoStatistics)),
            Some(_) if !is_complete => Err(error(Flaw::CutShort)),
            Some(total) => Ok(Self { total, rows, histogram: Histogram::default() }),
        }
    }
}
