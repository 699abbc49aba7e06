//! Readings that the reference rules out. They become findings only at the end, when it is known whether the runs lined
//! up and whether a second reference run repeats the first.

use rustc_hash::FxHashMap;

use super::Judge;
use super::plan::FramePlan;
use super::reading::Reading;

use crate::checks::cause::Cause;
use crate::checks::evidence::evidence;
use crate::diff::identity::Key;
use crate::diff::record::Record;
use crate::eval::Marks;
use crate::eval::format::{Style, number_text};
use crate::expr::bind::Bound;
use crate::number::Number;
use crate::report::{Finding, Place, rules};
use crate::run::Step;

/// What makes two alarms the same.
type AlarmKind = (Key, usize, Test, Option<Excuse>, Option<Key>);

/// How many of the possible values a finding lists.
pub const MAX_LISTED: usize = 6;

/// In the order in which they are preferred for one variable, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Test {
    /// At an effect where the two runs line up.
    Exact,
    WithArguments,
    NeverHeld,
    NeverTogether,
    Constant,
}

/// Why a value that is ruled out may be nobody's fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Excuse {
    Memory,
    Recovered,
    Rounding,
    Diverged,
    SharedCode,
    Recursion,
    Overlap,
    MovedDown,
    MovedUp,
    IndirectStore,
}

impl Excuse {
    fn words(self) -> &'static str {
        match self {
            Self::Memory => "it is in memory, where a store may be late or left out, and a slot may be shared",
            Self::Recovered => "it rests on an entry value that no call site describes, so a debugger shows nothing",
            Self::Rounding => {
                "floating-point operations may be fused, reordered or folded, which changes the real value"
            }
            Self::Diverged => {
                "this code branches on addresses or on other threads, so the builds may take different paths"
            }
            Self::SharedCode => "no such call of the reference runs this line, so the code may be shared with another",
            Self::Recursion => "the function is recursive, and as a loop it may show parts of two calls at once",
            Self::Overlap => "the inlined function is called repeatedly, and two of its calls may overlap",
            Self::IndirectStore => "a callee assigns to it through a pointer, and that store may have been left out",
            Self::MovedDown => "the assignment has been moved, and still runs later",
            Self::MovedUp => "it is a value that the variable gets next, so the assignment may have been moved up",
        }
    }
}

/// What a reading was held against.
pub struct Case<'c> {
    pub test: Test,
    pub excuse: Option<Excuse>,
    /// The other readings that it was judged with.
    pub witnesses: &'c [Reading],
    /// The effect's series and the function called, for the exact test.
    pub series: Option<(Key, Option<Key>)>,
}

pub struct Alarm {
    pub test: Test,
    pub excuse: Option<Excuse>,
    pub series: Option<(Key, Option<Key>)>,
    pub variable: Key,
    /// In the record: the leaves that it rests on, and the routines that were under way with their lines.
    leaves: Vec<usize>,
    routines: Vec<(usize, u32)>,
    finding: Finding,
}

#[derive(Default)]
pub struct Alarms {
    pub all: Vec<Alarm>,
    by_kind: FxHashMap<AlarmKind, usize>,
}

impl Alarms {
    pub fn add(&mut self, alarm: Alarm) {
        let kind = (alarm.variable, alarm.leaves[0], alarm.test, alarm.excuse, alarm.series.map(|(series, _)| series));
        match *self.by_kind.entry(kind).or_insert(self.all.len()) {
            known if known < self.all.len() => self.all[known].finding.count += alarm.finding.count,
            _ => self.all.push(alarm),
        }
    }

    /// One finding for each variable, and the number of readings that turn out not to be judged after all.
    pub fn into_findings(self, record: &Record) -> (Vec<Finding>, u64) {
        let (mut best, mut withdrawn) = (FxHashMap::<Key, Alarm>::default(), 0);
        for mut alarm in self.all {
            if record.is_cut_short || alarm.leaves.iter().any(|&leaf| record.leaves[leaf].is_open) {
                withdrawn += if alarm.series.is_none() && alarm.excuse.is_none() { alarm.finding.count } else { 0 };
                continue;
            }
            let has_diverged =
                alarm.routines.iter().any(|&(routine, line)| record.routines[routine].may_diverge_at(line));
            alarm.excuse = alarm.excuse.or(has_diverged.then_some(Excuse::Diverged));
            let rank = |alarm: &Alarm| (alarm.excuse.is_some(), alarm.test, alarm.finding.place.step);
            if best.get(&alarm.variable).is_none_or(|known| rank(&alarm) < rank(known)) {
                best.insert(alarm.variable, alarm);
            }
        }
        let finding = |Alarm { excuse, finding, .. }: Alarm| match excuse {
            None => finding,
            Some(excuse) => Finding {
                rule: rules::SUSPECT_VALUE,
                level: rules::SUSPECT_VALUE.level,
                message: format!("{}; but {}", finding.message, excuse.words()),
                ..finding
            },
        };
        let mut findings: Vec<Finding> = best.into_values().map(finding).collect();
        findings.sort_by(|left, right| (left.place.step, &left.message).cmp(&(right.place.step, &right.message)));
        (findings, withdrawn)
    }
}

impl<'a> Judge<'_, 'a> {
    /// The excuse that a reading has whichever test it fails.
    pub(super) fn general_excuse(&self, thread: usize, readings: &[&Reading]) -> Option<Excuse> {
        let any = |test: &dyn Fn(&Reading) -> bool| readings.iter().any(|reading| test(reading));
        let excuses = [
            (any(&|reading| reading.is_in_memory), Excuse::Memory),
            (any(&|reading| reading.marks.contains(Marks::RECOVERED)), Excuse::Recovered),
            (any(&|reading| self.record.leaves[reading.number].is_rounded), Excuse::Rounding),
            (self.threads[thread].stack.last().is_some_and(|top| top.follows_divergence), Excuse::Diverged),
        ];
        excuses.into_iter().find(|(applies, _)| *applies).map(|(_, excuse)| excuse)
    }

    /// Counts a failure of a kind that has been described already. False if it is the first.
    pub(super) fn count_again(&mut self, plan: &FramePlan<'a>, reading: &Reading, case: &Case<'_>) -> bool {
        let series = case.series.map(|(series, _)| series);
        let kind = (plan.shown[reading.shown].matched.key, reading.number, case.test, case.excuse, series);
        self.alarms.by_kind.get(&kind).map(|&known| self.alarms.all[known].finding.count += 1).is_some()
    }

    /// `possible` are some of the values that it could have.
    #[cold]
    pub(super) fn describe(
        &self,
        step: &Step<'_, 'a>,
        plan: &FramePlan<'a>,
        reading: &Reading,
        case: &Case<'_>,
        possible: &[u64],
    ) -> Alarm {
        let (frame, leaf, matched) =
            (step.frame.at_view(plan.point.view), plan.leaf_of(reading), &plan.shown[reading.shown].matched);
        let text = |reading: &Reading| {
            let leaf = plan.leaf_of(reading);
            number_text(leaf.ty, leaf.number(reading.bits), Style::Machine)
        };
        let numbers: Vec<Number> = possible.iter().filter_map(|&value| leaf.number_behind(value)).collect();
        let mut listed: Vec<String> =
            numbers.iter().take(MAX_LISTED).map(|&value| number_text(leaf.ty, value, Style::Machine)).collect();
        listed.extend((numbers.len() > MAX_LISTED).then(|| "...".into()));
        let expected = Some(listed.join(", ")).filter(|_| !listed.is_empty());
        let others = case.witnesses.iter().map(|other| format!("{} = {}", plan.leaf_of(other).path, text(other)));
        let (others, routine) = (others.collect::<Vec<_>>().join(", "), &plan.point.scope.routine().name);
        let reason = match (case.test, &expected) {
            (Test::Exact, Some(expected)) => format!("where the reference has {expected}"),
            (Test::Exact, None) => "where the reference has another value".into(),
            (Test::WithArguments, _) => format!("which it never is in a call of {routine} with {others}"),
            (Test::NeverHeld, _) if leaf.is_pointer => "where it never points in the reference".into(),
            (Test::NeverHeld, _) => "which it never is in the reference".into(),
            (Test::NeverTogether, _) => format!("which it never is in the reference while {others}"),
            (Test::Constant, _) => "but it read otherwise earlier in this call, and nothing assigns to it".into(),
        };
        let (subject, actual) = (Bound::variable(matched.variable), text(reading));
        let operands: Vec<Bound<'a>> =
            case.witnesses.iter().map(|it| Bound::variable(plan.shown[it.shown].matched.variable)).collect();
        let mut evidence = evidence(&frame, &subject, &operands.iter().collect::<Vec<_>>());
        // A cause that only turns one truth value into the other explains nothing.
        if let [only] = numbers[..]
            && reading.bits > 1
        {
            evidence.cause = Cause::ALL
                .iter()
                .find(|cause| cause.fits(&frame, &subject, None, only))
                .map(|cause| cause.description());
        }
        let message = format!("`{}` reads {actual}, {reason}", leaf.path);
        (evidence.expected, evidence.actual) = (expected, Some(actual));
        let place = Place::in_run(step, plan.point, self.inputs.sources).of_variable(&leaf.path);
        let stack = &self.threads[step.call.thread as usize].stack;
        let callers = stack.iter().rev().skip(1).flat_map(|call| &call.calling).flat_map(|frames| &frames.all);
        let inlined = plan.point.frames().filter_map(|frame| Some((self.number_of(frame)?, frame.line?.line)));
        let mut routines: Vec<_> =
            callers.filter_map(|frame| Some((frame.routine?, frame.line))).chain(inlined).collect();
        routines.sort_unstable();
        routines.dedup();
        Alarm {
            test: case.test,
            excuse: case.excuse,
            series: case.series,
            variable: matched.key,
            leaves: std::iter::once(reading).chain(case.witnesses).map(|reading| reading.number).collect(),
            routines,
            finding: Finding { evidence, ..Finding::new(rules::WRONG_VALUE, message, place) },
        }
    }
}
