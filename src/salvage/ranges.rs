//! From what was learnt at the stops to a suggestion for each range of addresses.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory};
use serde::Serialize;

use super::fit::Fitting;
use super::sample::{Sample, Source};
use super::{Case, Stop, llvm_text};
use crate::addr::FileAddr;
use crate::eval::frame::{Code, Frame, Position};
use crate::eval::object::Object;
use crate::eval::readable::readable;
use crate::eval::trial::Trial;
use crate::expr::compile::{Compiled, compile};
use crate::number::Number;
use crate::program::draft::Draft;
use crate::program::ops::{Expression, OpKind};
use crate::program::stops::Point;
use crate::x86::Reg;
use crate::x86::{general_register, writes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// It was compiled from a relation, and is right wherever the operands are.
    Construction,
    /// It was fitted to one run.
    Run,
    /// The compiler's own expression, without its no-ops.
    Simplification,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Written {
    pub expression: String,
    pub readable: String,
    pub size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub di_expression: Option<llvm_text::LlvmText>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Advice {
    Suggestion {
        #[serde(flatten)]
        written: Written,
        basis: Basis,
    },
    Unrecoverable {
        reason: String,
    },
}

/// How the stops of a range went.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct StopCounts {
    /// These three count what the compiler's expression gave.
    pub right: u64,
    pub wrong: u64,
    pub missing: u64,
    /// This counts the stops at which the suggestion is right.
    pub confirmed: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Range {
    pub low_pc: FileAddr,
    pub high_pc: FileAddr,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub compiler: Option<Written>,
    #[serde(flatten)]
    pub advice: Advice,
    #[serde(flatten)]
    pub tally: StopCounts,
}

impl Written {
    fn of(expression: &Expression<'_>) -> Self {
        Self {
            expression: expression.to_string(),
            readable: readable(expression),
            size: expression.size(),
            di_expression: llvm_text::of(expression),
        }
    }
}

impl StopCounts {
    pub fn add(&mut self, other: Self) {
        self.right += other.right;
        self.wrong += other.wrong;
        self.missing += other.missing;
        self.confirmed += other.confirmed;
    }

    pub fn note(&mut self, shown: Option<Number>, truth: Number) {
        match shown {
            Some(value) if value.same_as(truth) => self.right += 1,
            Some(_) => self.wrong += 1,
            None => self.missing += 1,
        }
    }
}

/// Whether an instruction may change what a formula reads.
fn clobbers(instruction: &Instruction, sources: &[Source]) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    let is_call = matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
    let mut written =
        info.used_registers().iter().filter(|used| writes(used.access())).map(|used| general_register(used.register()));
    let stores = info.used_memory().iter().any(|used| writes(used.access())) || instruction.is_stack_instruction();
    let is_lost = |source: &Source, changed: Option<Reg>| match *source {
        Source::Register(reg) => changed == Some(reg) || (changed.is_none() && reg.size() > Some(8)),
        Source::Slot(_) => changed == Some(Reg::RSP),
    };
    sources
        .iter()
        .any(|source| if let Source::Register(reg) = source { is_call && !reg.is_callee_saved() } else { stores })
        || written.any(|changed| sources.iter().any(|source| is_lost(source, changed)))
}

impl<'a> Case<'a> {
    fn own_at(&self, point: Point<'a>) -> Option<&'a Expression<'a>> {
        self.variable.location().at(point.address, point.view).filter(|found| !found.ops.is_empty())
    }

    /// A formula that has been run through the evaluator at every recorded stop, with what it reads.
    fn fit(&self, stop: &Stop<'a>, is_thorough: bool) -> Compiled<(Expression<'a>, Vec<Source>)> {
        let known: Vec<(&Sample, Number)> =
            stop.samples.iter().filter_map(|sampled| Some((&*sampled.sample, sampled.truth?))).collect();
        let formula = Fitting { stops: &known, module: stop.code.module, is_thorough }.run()?;
        let expression = formula.draft(known[0].1.kind()).finish();
        let trial = Trial::default();
        let kept = &stop.code.module.program.loader.location_of(expression.clone()).entries[0].expression;
        let gives = |sample: &Sample, code: &Code<'a>| {
            let frame = trial.frame_of(sample, sample.frame_base);
            // Only an address needs to know its module, and only a slot its frame base.
            let has_address = kept.ops.iter().any(|op| matches!(op.kind, OpKind::Address(_)));
            let frame = if has_address { Frame { position: Position::In(code), ..frame } } else { frame };
            Object::filling(&frame, self.variable.ty(), frame.locate(kept).ok()?).ok()?.number(&frame).ok()
        };
        if !known.iter().all(|(sample, truth)| gives(sample, &stop.code).is_some_and(|value| value.same_as(*truth))) {
            return Err("the formula that follows it overflows DWARF's 64 bits".into());
        }
        Ok((expression, formula.sources().collect()))
    }

    /// The compiler's expression, if it is right and can be shorter or writable.
    fn simplified(&self, point: Point<'a>) -> Option<Expression<'a>> {
        let own = self.own_at(point).filter(|own| !own.ops.iter().any(|op| matches!(op.kind, OpKind::Piece { .. })))?;
        let (_, ops) = own.ops.split_last().filter(|(last, _)| matches!(last.kind, OpKind::StackValue))?;
        let simpler = Draft::default().append(ops, 0).end_value(self.variable.ty().size?).finish();
        Some(simpler).filter(|simpler| simpler.ops.len() < own.ops.len())
    }

    /// The ranges from one statement's start to the next's. There are none where the compiler's location needs no help.
    fn statement(
        &self,
        point: Point<'a>,
        stop: Option<&Stop<'a>>,
        instructions: &[Instruction],
        is_thorough: bool,
    ) -> Vec<Range> {
        let mut tally = stop.map_or_default(|stop| stop.tally);
        let relation = self.relations.iter().find(|relation| relation.holds_at(point));
        let is_refuted = stop.is_some_and(|stop| stop.refuted > 0);
        let compiled = |point| {
            if is_refuted {
                return Err("its relation gives another value than the debug info's operands do".to_owned());
            }
            compile(&relation.ok_or("nothing says what it is there")?.bound, point)
        };
        let needs_help = tally.wrong + tally.missing > 0;
        let fitted = stop
            .filter(|stop| needs_help && compiled(point).is_err() && !stop.samples.is_empty())
            .map(|stop| self.fit(stop, is_thorough));
        if let Some((Ok(_), stop)) = fitted.as_ref().zip(stop) {
            tally.confirmed = stop.samples.iter().filter(|sample| sample.truth.is_some()).count() as u64;
        }
        let mut ranges = Vec::new();
        for (at, instruction) in instructions.iter().enumerate() {
            let here = if at == 0 {
                point
            } else {
                Point { line: point.line, ..point.function().point_at(FileAddr(instruction.ip())) }
            };
            let own = self.own_at(here);
            let is_a_place = own.and_then(|own| own.ops.last()).is_some_and(|last| !last.kind.gives_value());
            let simpler = if tally.wrong == 0 { self.simplified(here) } else { None };
            let found = match (&fitted, simpler) {
                (Some(Ok((_, sources))), _) if at > 0 && clobbers(&instructions[at - 1], sources) => break,
                (Some(Ok((expression, _))), _) => Ok((expression.clone(), Basis::Run)),
                _ if is_a_place && tally.wrong == 0 => continue,
                (_, Some(simpler)) if compiled(here).is_err() => Ok((simpler, Basis::Simplification)),
                (Some(Err(reason)), _) if relation.is_none() => Err(reason.to_owned()),
                _ => compiled(here).map(|expression| (expression, Basis::Construction)),
            };
            let advice = match found {
                Ok((expression, _)) if own.is_some_and(|own| own.to_string() == expression.to_string()) => continue,
                Ok((expression, basis)) => Advice::Suggestion { written: Written::of(&expression), basis },
                Err(reason) if needs_help && (own.is_none() || tally.wrong > 0) => Advice::Unrecoverable { reason },
                Err(_) => continue,
            };
            let tally = match (at, &advice) {
                (0, Advice::Suggestion { basis: Basis::Simplification, .. }) => {
                    StopCounts { confirmed: tally.right, ..tally }
                }
                (0, Advice::Suggestion { .. }) => tally,
                (0, _) => StopCounts { confirmed: 0, ..tally },
                _ => StopCounts::default(),
            };
            let (file, line) = point.line.map(|at| (at.file.name.clone(), at.line)).unzip();
            ranges.push(Range {
                low_pc: here.address,
                high_pc: FileAddr(instruction.next_ip()),
                file,
                line,
                compiler: own.map(Written::of),
                advice,
                tally,
            });
        }
        ranges
    }

    /// Gives the ranges in order of address, joined where they say the same. With `is_at_line`, only the stops that
    /// were watched have any.
    pub fn ranges(&self, is_at_line: bool, has_unreached: bool, is_thorough: bool) -> Vec<Range> {
        let (function, instructions) = (self.scope.function, self.scope.function.instructions());
        let mut starts: Vec<FileAddr> = function.stop_addresses().chain(self.stops.keys().copied()).collect();
        starts.sort_unstable();
        starts.dedup();
        let mut ranges: Vec<Range> = Vec::new();
        for (at, &start) in starts.iter().enumerate() {
            let stop = self.stops.get(&start);
            let in_scope = |frame: &Point<'a>| frame.scope.visible().any(|scope| scope == self.scope);
            let unreached = || {
                if is_at_line || !has_unreached {
                    return None;
                }
                function.stops_at(start).into_iter().flat_map(Point::frames).filter(in_scope).last()
            };
            let Some(point) = stop.map(|stop| stop.point).or_else(unreached) else { continue };
            let rest = &instructions[instructions.partition_point(|instruction| instruction.ip() < start.0)..];
            let is_own = |instruction: &&Instruction| {
                let address = FileAddr(instruction.ip());
                starts.get(at + 1).is_none_or(|next| address < *next)
                    && (address == start || self.scope.contains(address))
            };
            let own = &rest[..rest.iter().take_while(is_own).count()];
            for range in self.statement(point, stop, own, is_thorough) {
                match ranges.last_mut().filter(|last| {
                    (last.high_pc, &last.compiler, &last.advice) == (range.low_pc, &range.compiler, &range.advice)
                }) {
                    Some(last) => {
                        last.high_pc = range.high_pc;
                        last.tally.add(range.tally);
                    }
                    None => ranges.push(range),
                }
            }
        }
        if is_at_line {
            ranges.retain(|range| self.stops.keys().any(|address| (range.low_pc..range.high_pc).contains(address)));
        }
        ranges
    }
}
