//! Entry values (DWARF 5, 2.5.1.7). They come from the caller's call site, as in a debugger; where that says nothing,
//! from the registers as they were recorded on entry.

use std::rc::Rc;

use super::frame::{Code, Frame, Position};
use super::{Absence, Failure, Marks};
use crate::machine::{Machine, RegisterBytes, register_bytes};
use crate::number::{Kind, Number};
use crate::program::calls::{Argument, CallSite};
use crate::program::die::Die;
use crate::program::lines::View;
use crate::program::ops::{Expression, Op, OpKind};
use crate::program::stops::Point;
use crate::x86::Reg;

/// How a function was reached from one return address.
pub(super) struct Caller<'a> {
    /// The call, then each tail call after it.
    calls: Vec<(Code<'a>, &'a CallSite<'a>)>,
}

/// Picks the expression to evaluate from a call site's argument.
type Choice<'c, 'a> = &'c dyn Fn(&'a Argument<'a>) -> Option<&'a Expression<'a>>;

fn is_passed_in(argument: &Argument<'_>, reg: Reg) -> bool {
    argument.location.as_ref().and_then(Expression::register) == Some(reg)
}

/// The value that an argument gives `reg`, if it is passed there.
fn value_in<'a>(argument: &'a Argument<'a>, reg: Reg) -> Option<&'a Expression<'a>> {
    if is_passed_in(argument, reg) { argument.value.as_ref() } else { None }
}

impl<'a> Frame<'_, 'a> {
    pub(super) fn entry_value(&self, inner: &'a Expression<'a>) -> Result<Number, Failure> {
        if let [
            Op { kind: OpKind::RegisterValue { reg, offset: 0 }, .. },
            Op { kind: OpKind::Deref { size, ty, .. }, .. },
        ] = &inner.ops[..]
        {
            let data =
                self.passed(&|argument| if is_passed_in(argument, *reg) { argument.data_value.as_ref() } else { None });
            let loaded =
                Number::new(Kind::unsigned(8 * (*size).clamp(1, 16)), data.ok_or(Absence::NoEntryValue)?.bits());
            return Ok(Number::new(ty.as_ref().map_or(Kind::Generic, |ty| ty.kind), loaded.bits()));
        }
        let needs_frame = inner.ops.iter().any(|op| matches!(op.kind, OpKind::FrameOffset(_) | OpKind::CallFrameCfa));
        let code = match self.code() {
            Some(code) if needs_frame => Some(Code::new(code.module, code.function, code.function.entry)),
            _ => None,
        };
        let position = code.as_ref().map_or(self.position, Position::In);
        let on_entry = Frame { machine: &OnEntry(*self), position, ..*self };
        on_entry.compute(inner, None).map_err(|failure| match failure {
            Failure::Unavailable(_) | Failure::Unreadable(_) => Absence::NoEntryValue.into(),
            other => other,
        })
    }

    /// The value of a parameter that was optimized out of the call.
    pub(super) fn parameter_value(&self, parameter: Die<'a>) -> Result<Number, Failure> {
        let origin = |die: Die<'a>| die.variable().map(|variable| variable.origin);
        let is_for_parameter =
            |argument: &Argument<'a>| argument.parameter.is_some_and(|own| origin(own) == origin(parameter));
        let value = self.passed(&|argument| if is_for_parameter(argument) { argument.value.as_ref() } else { None });
        Ok(value.ok_or(Absence::NoEntryValue)?)
    }

    /// What the call site says was passed in a register.
    pub fn passed_in(&self, reg: Reg) -> Option<Number> {
        self.passed(&|argument| value_in(argument, reg))
    }

    /// The caller's side of an entry value, in words.
    pub fn describe_passing(&self, reg: Reg) -> Option<String> {
        let caller = self.caller(self.code()?, self.unwound().ok()?.return_address().ok()?)?;
        let (code, site) = caller.calls.last()?;
        let value = site.details().arguments.iter().find(|argument| is_passed_in(argument, reg))?.value.as_ref()?;
        let line = code.function.line_at(code.address).map_or_default(|line| format!(" ({line})"));
        Some(format!("the call in {} at {}{line} gives {reg} as {value}", code.function.name(), site.address()?))
    }

    /// The jumps that have led from the caller's call to this function, the last first.
    pub fn tail_calls(&self) -> Vec<Point<'a>> {
        let caller = || self.caller(self.code()?, self.unwound().ok()?.return_address().ok()?);
        let Some(caller) = caller() else { return Vec::new() };
        caller.calls[1..].iter().rev().map(|(code, _)| code.function.point_at(code.address)).collect()
    }

    fn passed(&self, choose: Choice<'_, 'a>) -> Option<Number> {
        let (code, unwound) = (self.code()?, self.unwound().ok()?);
        let caller = self.caller(code, unwound.return_address().ok()?)?;
        let (first_code, first_call) = &caller.calls[0];
        let frame =
            Frame { machine: &unwound, position: Position::In(first_code), view: View::LAST, on_entry: None, ..*self };
        if first_call.details().callee.is_none() {
            let target = frame.marking(|| frame.compute(first_call.details().target.as_ref()?, None).ok()).0?;
            if target.bits() != code.module.bias.live(code.function.entry).into() {
                return None;
            }
        }
        // What the caller's expression rests on is a matter for the caller's debug info.
        let value = frame.marking(|| passed_through(&frame, &caller.calls, choose)).0?;
        self.mark(Marks::FROM_CALL_SITE);
        Some(value)
    }

    fn caller(&self, callee: &Code<'a>, return_address: u64) -> Option<Rc<Caller<'a>>> {
        let key = (return_address, callee.module.bias.live(callee.function.entry));
        self.modules
            .callers
            .borrow_mut()
            .entry(key)
            .or_insert_with(|| self.find_caller(callee, return_address).map(Rc::new))
            .clone()
    }

    fn find_caller(&self, callee: &Code<'a>, return_address: u64) -> Option<Caller<'a>> {
        let module = self.modules.at(return_address)?;
        let after = module.bias.file(return_address);
        // A return address may lie past the end of the caller, or in its next scope.
        let inside = after.plus(u64::MAX);
        let unit = callee.function.unit();
        let nearby = if std::ptr::eq(unit.program, module.program) { unit.function_at(inside) } else { None };
        let function = nearby.or_else(|| module.program.function_at(inside))?;
        let site = function.call_returning_to(after)?;
        let first = match &site.details().callee {
            Some(named) => callee.function.first_callee(named)?,
            None => callee.function,
        };
        let mut calls = vec![(Code::new(module, function, inside), site)];
        for (function, site) in callee.function.only_way_from(first)? {
            let module = self.modules.of(function.unit().program)?;
            calls.push((Code { module, function, address: site.address()?, unwind: None }, site));
        }
        Some(Caller { calls })
    }
}

/// Evaluates an argument of the last call. `caller` is the frame of the first.
fn passed_through<'a>(
    caller: &Frame<'_, 'a>,
    calls: &[(Code<'a>, &'a CallSite<'a>)],
    choose: Choice<'_, 'a>,
) -> Option<Number> {
    let ((code, site), earlier) = calls.split_last()?;
    let expression = site.details().arguments.iter().find_map(choose)?;
    if earlier.is_empty() {
        return caller.compute(expression, None).ok();
    }
    // The frame of a tail call is gone; only constants and its own entry values are left.
    let on_entry = TailCalled { caller: *caller, calls: earlier };
    let gone = TailCalled { calls: &[], ..on_entry };
    Frame { machine: &gone, position: Position::In(code), on_entry: Some(&on_entry), ..*caller }
        .compute(expression, None)
        .ok()
}

fn bytes_of(value: Number) -> RegisterBytes {
    register_bytes(&value.bits().to_le_bytes())
}

/// The registers on entry to a frame's function. Memory has changed since, so none is readable.
struct OnEntry<'f, 'a>(Frame<'f, 'a>);

impl Machine for OnEntry<'_, '_> {
    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        self.0.passed_in(reg).map(bytes_of).or_else(|| {
            let recorded = self.0.on_entry?.register(reg)?;
            if self.0.code().is_some() {
                self.0.mark(Marks::RECOVERED);
            }
            Some(recorded)
        })
    }

    fn read(&self, _: u64, _: &mut [u8]) -> Option<()> {
        None
    }
}

/// The registers that a chain of calls passes.
#[derive(Clone, Copy)]
struct TailCalled<'f, 'a> {
    caller: Frame<'f, 'a>,
    calls: &'f [(Code<'a>, &'a CallSite<'a>)],
}

impl Machine for TailCalled<'_, '_> {
    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        passed_through(&self.caller, self.calls, &|argument| value_in(argument, reg)).map(bytes_of)
    }

    fn read(&self, _: u64, _: &mut [u8]) -> Option<()> {
        None
    }
}
