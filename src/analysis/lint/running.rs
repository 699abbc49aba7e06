//! `lint --run`: what one run shows by itself to be wrong.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::addr::FileAddr;
use crate::analysis::BySite;
use crate::analysis::check::{Checker, Plan, Settings, place_of};
use crate::analysis::explain::evidence;
use crate::analysis::watchlist::{CodeKey, Region, Subject, code_key};
use crate::arch::Reg;
use crate::engine::Written;
use crate::engine::effects::general_register;
use crate::error::Error;
use crate::eval::Marks;
use crate::eval::modules::Modules;
use crate::eval::storage::{Place, Storage};
use crate::expr::bind::Bound;
use crate::finding::{Finding, Report, Rule};
use crate::machine::Machine;
use crate::program::Program;
use crate::program::cfi::RegisterRule;
use crate::program::die::DieId;
use crate::program::stops::Point;
use crate::program::types::Flavor;
use crate::program::variable::Variable;
use crate::run::{self, Interest, Observer, Options, Step};
use crate::tracee::Launch;

const SAVED: [Reg; 6] = [Reg::RBX, Reg::RBP, Reg(12), Reg(13), Reg(14), Reg(15)];

struct SitePlan<'a> {
    checks: Option<Plan<'a>>,
    /// Each with whether a statement starts here.
    truths: Vec<(&'a Variable<'a>, Point<'a>, bool)>,
    /// The registers that the caller must get back from the unwinder.
    saved: Option<Vec<Reg>>,
    /// Whether a call begins or goes on here, when control comes from outside.
    is_a_way_in: bool,
}

struct Watcher<'j, 'a> {
    checker: Checker<'j, 'a>,
    settings: Settings<'j>,
    region: &'j Region,
    programs: Vec<&'a Program<'a>>,
    plans: BySite<SitePlan<'a>>,
    /// By function. One that never returns need save nothing, so only what it pushes counts.
    pushed: FxHashMap<DieId, Vec<Reg>>,
    returns: FxHashSet<CodeKey>,
    /// The calls whose function was since entered in its middle, as assembly does, so that they are no longer known.
    lost_calls: FxHashSet<u64>,
    findings: FxHashMap<(DieId, Rule), Finding>,
}

/// Adds to the report of the static rules.
pub fn run<'a>(
    program: &'a Program<'a>,
    launch: Launch,
    options: &Options<'_>,
    settings: Settings<'_>,
    region: &Region,
    fixed: Report,
) -> Result<Report, Error> {
    let (programs, plans, pushed, returns, lost_calls, findings) = Default::default();
    let checker = Checker::for_locals(Settings { infers: false, ..settings }, region);
    let mut watcher = Watcher { checker, settings, region, programs, plans, pushed, returns, lost_calls, findings };
    let mut report = Report::of_run(&run::run(program, launch, options, &mut watcher)?, options);
    watcher.checker.finish(&mut report);
    report.findings.extend(watcher.findings.into_values());
    report.findings.sort_by_key(|finding| finding.place.step);
    // A fault that both see is told as the run saw it, with its values.
    let subject = |it: &Finding| (it.rule, it.place.function.clone(), it.place.variable.clone());
    let seen: FxHashSet<_> = report.findings.iter().map(subject).collect();
    report.findings.extend(fixed.findings.into_iter().filter(|finding| !seen.contains(&subject(finding))));
    Ok(Report { checked: fixed.checked, unchecked: fixed.unchecked, ..report })
}

/// Whether a function saves the two registers that carry an exception, as one with `__builtin_eh_return` does. It
/// overwrites what it has saved, in order to return into a handler.
fn installs_handlers<'a>(function: &'a crate::program::function::Function<'a>) -> bool {
    let saves = |row: &crate::program::cfi::UnwindRow<'a>, reg| row.registers.iter().any(|(saved, _)| *saved == reg);
    let rows = function.unit().program.call_frames().rows_around(function.entry);
    rows.iter().any(|row| saves(row, Reg::RAX) && saves(row, Reg::RDX))
}

/// How the call frame information differs from the call as it was really made.
fn unwinding_fault(step: &Step<'_, '_>, saved: &[Reg]) -> Option<(String, u64, u64)> {
    let (row, on_entry, unwound) = (step.site.code.unwind?, step.frame.on_entry?, step.frame.unwound().ok()?);
    let rule = |reg: Reg| row.registers.iter().find(|(own, _)| *own == reg).map(|(_, rule)| rule);
    // Code that switches stacks or pops its return address says so with rules of its own, and has no plain caller.
    (step.call.serial != 0 && matches!(rule(Reg::RIP), Some(RegisterRule::At(-8))) && rule(Reg::RSP).is_none())
        .then_some(())?;
    let (frame, real) = (unwound.word(Reg::RSP)?, step.call.frame);
    let differs = |&reg: &Reg| {
        Some((format!("the caller's {reg}"), unwound.word(reg)?, on_entry.word(reg)?))
            .filter(|(_, said, real)| said != real)
    };
    if frame != real {
        Some(("the caller's stack pointer, and with it the return address,".into(), frame, real))
    } else {
        saved.iter().find_map(differs)
    }
}

impl<'a> Watcher<'_, 'a> {
    #[cold]
    fn plan(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        let (site, function) = (step.site, step.site.code.function);
        let subjects =
            site.stops.iter().flat_map(|&stop| self.region.frames_at(stop)).flat_map(Subject::locals_of).collect();
        let mut checks = self.checker.plan(site, step.frame.modules, subjects, &[])?;
        // A call site's value must hold from the callee's first instruction to its last.
        let is_last =
            site.code.module.program.instruction_at(site.code.address).flow_control() == iced_x86::FlowControl::Return;
        if site.code.address == function.entry || is_last {
            checks.get_or_insert_default().add_arguments(site.point);
        }
        let points =
            site.stops.iter().map(|stop| (*stop, true)).chain([(site.point, false)]).filter(|_| !site.is_in_prologue);
        let frames =
            points.flat_map(|(point, is_stop)| self.region.frames_at(point).map(move |frame| (frame, is_stop)));
        let locals = frames.flat_map(|(frame, is_stop)| frame.locals().map(move |local| (local, frame, is_stop)));
        let truths = locals.filter(|(local, ..)| local.ty().flavor() == Flavor::Bool).collect();
        let pushed = self.pushed.entry(function.die.id()).or_insert_with(|| {
            let instructions = function.instructions();
            let calls = instructions.iter().filter(|it| it.is_call_near() || it.is_call_near_indirect());
            self.returns.extend(calls.map(|call| code_key(function, FileAddr(call.next_ip()))));
            let pushes = instructions.into_iter().filter(|it| it.code() == iced_x86::Code::Push_r64);
            pushes.filter_map(|it| general_register(it.op0_register())).collect()
        });
        let saved = SAVED.into_iter().filter(|reg| pushed.contains(reg)).collect();
        let saved = Some(saved).filter(|_| !installs_handlers(function));
        let is_a_way_in =
            site.code.address == function.entry || self.returns.contains(&code_key(function, site.code.address));
        self.plans.insert(site.id, SitePlan { checks, truths, saved, is_a_way_in });
        Ok(())
    }
}

/// The rule that a `bool` breaks, if any. A register or a slot may hold one that nothing has set, so that is no certain
/// fault; and a slot is looked at only when one byte has just been stored there.
fn truth_fault<'a>(
    step: &Step<'_, 'a>,
    variable: &'a Variable<'a>,
    point: Point<'a>,
    is_stop: bool,
) -> Option<(Rule, u128)> {
    let frame = step.frame.at_view(point.view);
    (is_stop || matches!(step.written, Written::Range(range) if range.end - range.start == 1)).then_some(())?;
    let (object, marks) = frame.marking(|| Bound::variable(variable).object(&frame));
    let object = object.ok().filter(|_| !marks.intersects(Marks::UNINITIALIZED | Marks::RECOVERED))?;
    let value = Some(object.number(&frame).ok()?.bits())
        .filter(|value| *value > 1 && !step.may_have_bypassed(variable.location(), point.view))?;
    match object.storage {
        Storage::Whole(Place::Memory(address)) => {
            (*step.written == Written::Range(address..address + 1)).then_some((Rule::SuspectValue, value))
        }
        Storage::Whole(Place::Register(_)) if !variable.is_parameter => is_stop.then_some((Rule::SuspectValue, value)),
        _ => is_stop.then_some((Rule::InvalidBool, value)),
    }
}

impl<'a> Observer<'a> for Watcher<'_, 'a> {
    fn watch(&mut self, program: &'a Program<'a>, _: &Modules<'a>, interest: &mut Interest<'a>) -> Result<(), Error> {
        self.programs.push(program);
        let passed = [Reg::RDI, Reg::RSI, Reg::RDX, Reg::RCX, Reg(8), Reg(9)]
            .into_iter()
            .chain((0..8).map(|at| Reg(Reg::XMM0.0 + at)));
        interest.on_entry(SAVED.into_iter().chain(passed));
        match &self.region.function {
            Some(name) => program.routines_named(name).into_iter().for_each(|routine| interest.scope(routine)),
            None => program.functions().into_iter().for_each(|function| interest.function(function)),
        }
        Ok(())
    }

    fn forget_sites(&mut self) {
        self.plans = BySite::default();
    }

    fn all_loaded(&mut self) -> Result<(), Error> {
        self.region.verify(&self.programs)
    }

    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        if self.plans.get(step.site.id).is_none() {
            self.plan(step)?;
        }
        let Some(SitePlan { checks, truths, saved, is_a_way_in }) = self.plans.get(step.site.id) else { return Ok(()) };
        if !is_a_way_in && !step.site.code.function.contains(step.site.code.module.bias.file(step.previous_pc)) {
            self.lost_calls.insert(step.call.serial);
        }
        let is_telling = |_: &_| !self.lost_calls.contains(&step.call.serial) && !step.process_is_gone();
        checks.iter().for_each(|checks| self.checker.observe(step, checks));
        let sources = self.settings.sources;
        let mut add = |key, describe: &dyn Fn() -> Finding| {
            _ = self.findings.entry(key).and_modify(|known| known.count += 1).or_insert_with(describe)
        };
        if let Some((what, said, real)) =
            saved.as_ref().and_then(|saved| unwinding_fault(step, saved)).filter(is_telling)
        {
            add((step.site.code.function.die.id(), Rule::WrongUnwind), &|| {
                let point = step.site.point.frames().last().unwrap_or(step.site.point);
                let place = crate::finding::Place { variable: None, ..place_of(step, point, "", sources) };
                let mut finding =
                    Finding::new(Rule::WrongUnwind, format!("the call frame information gets {what} wrong"), place);
                (finding.evidence.expected, finding.evidence.actual) =
                    (Some(format!("{real:#x}")), Some(format!("{said:#x}")));
                finding
            });
        }
        for &(variable, point, is_stop) in truths {
            let Some((rule, value)) = truth_fault(step, variable, point, is_stop) else { continue };
            add((variable.origin.id(), rule), &|| {
                let doubt = if rule == Rule::SuspectValue { "; but it may not have been set yet" } else { "" };
                let message = format!("the truth value `{}` reads {value}{doubt}", variable.name);
                let mut evidence = evidence(&step.frame.at_view(point.view), &Bound::variable(variable), &[]);
                evidence.actual = Some(value.to_string());
                Finding { evidence, ..Finding::new(rule, message, place_of(step, point, &variable.name, sources)) }
            });
        }
        Ok(())
    }
}
