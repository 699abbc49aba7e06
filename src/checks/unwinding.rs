//! Whether the call frame information leads back to the call as it was really made.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Check, Context, Error, Flow, GO_ON, NewModule, NewSite};
use crate::addr::FileAddr;
use crate::machine::Machine;
use crate::program::cfi::{RegisterRule, UnwindRow};
use crate::program::die::DieId;
use crate::program::function::Function;
use crate::report::{Evidence, Finding, Key, Level, Place, Rule};
use crate::run::{PerCall, Step};
use crate::x86::{self, Reg};

pub const WRONG_UNWIND: Rule = Rule {
    name: "wrong-unwind",
    level: Level::Error,
    summary: "The call frame information disagrees with the real stack",
    explanation: "\
        At some instruction, the call frame information does not lead to the stack pointer, the return address or a \
        saved register that the function was really called with. Backtraces, profilers and exceptions go wrong \
        there. Code whose rules say that it switches stacks or moves its return address is not judged.",
};

#[derive(Default)]
pub struct Unwinding {
    functions: FxHashMap<DieId, Option<Survey>>,
    /// Whether a call's function was since entered in its middle, as assembly does, so that the call is no longer known.
    is_lost: PerCall<bool>,
}

/// What one pass over a function's code shows.
struct Survey {
    /// A function that never returns need save nothing, so only the registers that it pushes count.
    saved: Vec<Reg>,
    return_addresses: FxHashSet<FileAddr>,
}

pub struct Plan {
    /// The registers that the caller must get back from the unwinder.
    saved: Vec<Reg>,
    /// Whether a call begins or goes on here when control comes from outside the function.
    is_a_way_in: bool,
    has_plain_caller: bool,
}

/// Gives `None` for a function that cannot be judged.
fn survey<'a>(function: &'a Function<'a>) -> Option<Survey> {
    // A function with `__builtin_eh_return` saves the two registers that carry an exception. It overwrites what it has
    // saved on purpose, in order to return into a handler.
    let rows = function.unit().program.call_frames().rows_around(function.entry);
    if rows.iter().any(|row| row.rule_for(Reg::RAX).is_some() && row.rule_for(Reg::RDX).is_some()) {
        return None;
    }
    let instructions = function.instructions();
    let pushed: Vec<Reg> = instructions.iter().filter_map(x86::pushed_register).collect();
    let calls = instructions.iter().filter(|instruction| x86::is_call(instruction));
    Some(Survey {
        saved: x86::abi::CALLEE_SAVED.into_iter().filter(|reg| pushed.contains(reg)).collect(),
        return_addresses: calls.map(|call| FileAddr(call.next_ip())).collect(),
    })
}

/// Code that switches stacks or pops its return address says so with rules of its own.
fn has_plain_caller(row: &UnwindRow<'_>) -> bool {
    matches!(row.rule_for(Reg::RIP), Some(RegisterRule::At(-8))) && row.rule_for(Reg::RSP).is_none()
}

/// A register of the caller that the unwinder gets wrong.
struct Mismatch {
    reg: Reg,
    unwound: u64,
    real: u64,
}

fn first_mismatch(step: &Step<'_, '_>, saved: &[Reg]) -> Option<Mismatch> {
    let on_entry = step.frame.on_entry?;
    let caller = step.frame.unwound().ok()?;
    let stack_pointer = Mismatch { reg: Reg::RSP, unwound: caller.word(Reg::RSP)?, real: step.call.frame };
    let others =
        saved.iter().filter_map(|&reg| Some(Mismatch { reg, unwound: caller.word(reg)?, real: on_entry.word(reg)? }));
    std::iter::once(stack_pointer).chain(others).find(|found| found.unwound != found.real)
}

impl Unwinding {
    pub fn functions_judged(&self) -> u64 {
        self.functions.values().flatten().count() as u64
    }
}

impl<'a> Check<'a> for Unwinding {
    type Plan = Plan;

    fn watch(&mut self, module: &mut NewModule<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<(), Error> {
        module.interest.on_entry(x86::abi::CALLEE_SAVED);
        context.inputs.region.watch_instructions(module.program, module.interest);
        Ok(())
    }

    fn plan(&mut self, new: &mut NewSite<'_, 'a>, _: &mut Context<'_, 'a>) -> Result<Option<Plan>, Error> {
        let code = &new.site.code;
        let survey = self.functions.entry(code.function.id()).or_insert_with(|| survey(code.function));
        Ok(survey.as_ref().map(|survey| Plan {
            saved: survey.saved.clone(),
            is_a_way_in: code.address == code.function.entry || survey.return_addresses.contains(&code.address),
            has_plain_caller: code.unwind.is_some_and(has_plain_caller),
        }))
    }

    fn observe(&mut self, step: &Step<'_, 'a>, plan: &Plan, context: &mut Context<'_, 'a>) -> Flow {
        let code = &step.site.code;
        let is_lost = self.is_lost.of(step);
        *is_lost |= !plan.is_a_way_in && !code.function.contains(code.module.bias.file(step.previous_pc));
        if *is_lost || !plan.has_plain_caller || step.call.serial == 0 {
            return GO_ON;
        }
        if let Some(Mismatch { reg, unwound, real }) = first_mismatch(step, &plan.saved)
            && !step.process_is_gone()
        {
            let sources = context.inputs.sources;
            context.collector.meet(WRONG_UNWIND, Key::Declaration(code.function.id()), || {
                let what = if reg == Reg::RSP {
                    "stack pointer, and with it the return address,".into()
                } else {
                    reg.to_string()
                };
                let message = format!("the call frame information gets the caller's {what} wrong");
                let evidence = Evidence::default().with_values(format!("{real:#x}"), format!("{unwound:#x}"));
                Finding::new(WRONG_UNWIND, message, Place::in_run(step, step.site.point.outermost(), sources))
                    .with(evidence)
            });
        }
        GO_ON
    }
}
