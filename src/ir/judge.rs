//! Judging the code after a pass: what a variable shows at a pinned record must be a value that it has in that call.

use iced_x86::Mnemonic;
use rustc_hash::{FxHashMap, FxHashSet};

use super::rewrite::{Variable, variable_number};
use super::text::scalar_width;
use crate::checks::cause::Cause;
use crate::checks::evidence::evidence;
use crate::checks::{self, Check, Context, Flow, GO_ON, NewModule, NewSite, unless_empty};
use crate::compiler::harness::{ARENA, ARENA_SIZE};
use crate::eval::object::Object;
use crate::expr::bind::Bound;
use crate::number::{Kind, Number};
use crate::program;
use crate::query::reading::Reading;
use crate::report::{Finding, Place, rules};
use crate::run::Step;

const MAX_LISTED: usize = 4;

/// What a run has logged, by the number of the call and the number that it was logged under.
#[derive(Default)]
pub struct Log(FxHashMap<(u64, usize), Vec<u64>>);

impl Log {
    /// The runtime writes three words for each value.
    pub fn read(bytes: &[u8]) -> Self {
        let (mut log, words) = (Self::default(), bytes.as_chunks::<8>().0);
        for [call, number, value] in words.as_chunks::<3>().0.iter().map(|entry| entry.map(u64::from_le_bytes)) {
            log.0.entry((call, number as usize)).or_default().push(value);
        }
        log
    }

    /// The calls in which another run has logged other values. `is_compared` picks the numbers that count.
    pub fn calls_unlike(&self, other: &Self, is_compared: impl Fn(usize) -> bool) -> FxHashSet<u64> {
        let differs = |&(call, number): &(u64, usize)| self.values(call, number) != other.values(call, number);
        self.0.keys().filter(|key| is_compared(key.1) && differs(key)).map(|(call, _)| *call).collect()
    }

    pub fn values(&self, call: u64, number: usize) -> &[u64] {
        self.0.get(&(call, number)).map_or(&[], Vec::as_slice)
    }
}

impl Variable {
    pub fn is_pointer(&self) -> bool {
        self.ty.as_deref() == Some("ptr")
    }

    /// Only the bits of its type in the IR count, and no more than the debug info's type has.
    pub fn kind(&self, shown_bits: u32) -> Option<Kind> {
        Some(match self.ty.as_deref()? {
            "float" if shown_bits == 32 => Kind::F32,
            "double" if shown_bits == 64 => Kind::F64,
            "float" | "double" => return None,
            "ptr" => Kind::Int { bits: shown_bits.min(64) as u8, signed: false },
            ty => Kind::Int { bits: scalar_width(ty)?.min(shown_bits) as u8, signed: ty != "i1" },
        })
    }
}

/// The first wrong value of a variable.
pub struct Found {
    pub variable: usize,
    pub kind: Kind,
    pub finding: Finding,
}

pub struct Judge<'j> {
    variables: &'j [Variable],
    log: &'j Log,
    pub found: Vec<Found>,
    /// The call that is running, and the [`key`] of each value that each variable has in it, if those are known.
    call: u64,
    possible: FxHashMap<usize, Option<FxHashSet<u128>>>,
}

/// What values are compared by. The sign of a zero counts, and the bits of a NaN do not.
pub fn key(value: Number) -> u128 {
    if value.is_nan() { u128::MAX } else { value.bits() }
}

pub struct Probe<'a> {
    variable: &'a program::variable::Variable<'a>,
    number: usize,
    kind: Kind,
}

impl<'j, 'a> Judge<'j> {
    pub fn new(variables: &'j [Variable], log: &'j Log) -> Self {
        Self { variables, log, found: Vec::new(), call: 0, possible: FxHashMap::default() }
    }

    /// Gives `None` if a variable's values are not known, or are addresses that each build has its own of.
    fn is_possible(&mut self, probe: &Probe<'a>, actual: Number) -> Option<bool> {
        let possible = self.possible.entry(probe.number).or_insert_with(|| {
            let values = self.log.values(self.call, probe.number);
            let is_own_address = |value: &u64| *value != 0 && !(ARENA..ARENA + ARENA_SIZE).contains(value);
            let is_pointer = self.variables[probe.number].is_pointer();
            if values.is_empty() || (is_pointer && values.iter().any(is_own_address)) {
                return None;
            }
            Some(values.iter().map(|value| key(Number::new(probe.kind, (*value).into()))).collect())
        });
        Some(possible.as_ref()?.contains(&key(actual)))
    }

    #[cold]
    fn describe(&self, step: &Step<'_, 'a>, probe: &Probe<'a>, actual: Number) -> Finding {
        let values = self.log.values(self.call, probe.number);
        let mut possible: Vec<Number> = values.iter().map(|value| Number::new(probe.kind, (*value).into())).collect();
        let (name, subject) = (&self.variables[probe.number].name, Bound::variable(probe.variable));
        let mut evidence = evidence(&step.frame, &subject, &[]);
        possible.dedup();
        if let (&[only], Some(kind)) = (&possible[..], subject.ty.scalar)
            && probe.kind.bits() > 1
        {
            let expected = Number::new(kind, only.bits());
            Cause::name_in(
                Cause::ALL.into_iter().find(|cause| cause.fits(&step.frame, &subject, None, expected)),
                &mut evidence,
            );
        }
        let mut listed: Vec<String> = possible.iter().take(MAX_LISTED).map(Number::to_string).collect();
        if possible.len() > MAX_LISTED {
            listed.push("...".into());
        }
        let expected = listed.join(", ");
        let message = format!(
            "`{name}` reads {actual} after the pass, and before it is {}{expected}",
            if possible.len() > 1 { "one of " } else { "" }
        );
        let (input_number, at) = (step.input_number(), Place::at(step.site.point).of_variable(name));
        let place = Place { input_number, step: Some(step.number), ..at };
        Finding::new(rules::WRONG_VALUE, message, place).with(evidence.with_values(expected, actual.to_string()))
    }
}

impl<'a> Check<'a> for Judge<'_> {
    type Plan = Vec<Probe<'a>>;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<(), checks::Error> {
        module.interest.program(module.program);
        Ok(())
    }

    fn plan(
        &mut self,
        new: &mut NewSite<'_, 'a>,
        _: &mut Context<'_, 'a>,
    ) -> Result<Option<Self::Plan>, checks::Error> {
        let (code, point) = (&new.site.code, new.site.point);
        let instruction = code.module.program.instruction_at(code.address);
        if instruction.mnemonic() != Mnemonic::Nop || instruction.len() > 1 {
            return Ok(None);
        }
        let probe = |variable: &'a program::variable::Variable<'a>| {
            let location = variable.location();
            if location.at(point.address, point.view).is_none() || (!location.is_list && is_in_memory(variable)) {
                return None;
            }
            let number = variable_number(&variable.name)?;
            Some(Probe { variable, number, kind: self.variables.get(number)?.kind(variable.ty().scalar?.bits())? })
        };
        unless_empty(point.locals().filter_map(probe).collect())
    }

    fn observe(&mut self, step: &Step<'_, 'a>, probes: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow {
        let (frame, call) = (&step.frame, step.input_number().unwrap_or(0));
        if std::mem::replace(&mut self.call, call) != call {
            self.possible.clear();
        }
        for probe in probes {
            let read = || Object::of_variable(frame, probe.variable, probe.variable.location())?.number(frame);
            let Some(shown) = Reading::of(frame, read).without_recovered().value() else { continue };
            let actual = Number::new(probe.kind, shown.bits());
            let Some(is_possible) = self.is_possible(probe, actual) else {
                context.collector.counts.unchecked += 1;
                continue;
            };
            context.collector.counts.checked += 1;
            if is_possible {
                continue;
            }
            match self.found.iter_mut().find(|found| found.variable == probe.number) {
                Some(found) => found.finding.count += 1,
                None => {
                    let finding = self.describe(step, probe, actual);
                    self.found.push(Found { variable: probe.number, kind: probe.kind, finding });
                }
            }
        }
        GO_ON
    }
}

/// Whether a variable still has its one stack slot, which may not have been stored to yet.
fn is_in_memory(variable: &program::variable::Variable<'_>) -> bool {
    let mut expressions = variable.location().entries.iter().map(|entry| &entry.expression);
    expressions.any(|expression| {
        expression.register().is_none() && !expression.ops.last().is_some_and(|op| op.kind.gives_value())
    })
}
