//! `explore`: calling a source's functions with inputs of our own, and judging those calls as `diff` does.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::{Named, Settings, Workspace};
use crate::compiler::harness::{Builds, CALL_NUMBER, Linkage, Objects, Role, Runtime};
use crate::compiler::{Scratch, SourceKind, Target};
use crate::diff::LinesRun;
use crate::error::Error;
use crate::explore::callable::{Callable, Input};
use crate::explore::reproducer::{self, Subject};
use crate::explore::{self, Call, Options, Player};
use crate::files;
use crate::program::function::Function;
use crate::program::names::{is_named, without_arguments};
use crate::program::producer::allows_loose_rounding;
use crate::program::unit::Language;
use crate::program::{Loader, Program};
use crate::query::Region;
use crate::report::{Dropped, Explored, Finding, Level, Purpose, Report, Shortfall, Unchecked, Unjudged};
use crate::tracee;

/// The calls that show errors are made plainer in at most this many rounds.
const MAX_SHRINKINGS: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("this job compiles its target again, and {} is not a C, C++ or Rust source, nor LLVM's IR", .0.display())]
struct NotASource(PathBuf);

#[derive(Clone, Copy)]
pub struct Effort {
    pub seed: u64,
    pub calls: usize,
}

impl Effort {
    /// Where there are thousands of functions, each gets fewer calls.
    pub const FOR_MANY: Self = Self { seed: 1, calls: 40 };
}

impl Default for Effort {
    fn default() -> Self {
        Self { seed: 1, calls: 100 }
    }
}

/// A report, with what it takes to make the calls behind its findings again.
pub struct Exploration {
    pub report: Report,
    language: Language,
    callables: Vec<Callable>,
    /// The calls that were judged, and the one that shows each finding.
    calls: Vec<Call>,
    showing: Vec<Option<Call>>,
    stubs: String,
}

/// A source whose `main` makes a call that `explore` has found.
pub struct Reproducer {
    pub named: Named,
    pub text: String,
    _folder: Scratch,
}

/// Findings, each with the call in which it was first met.
type Shown = Vec<(Finding, Option<Call>)>;

/// Judges scripts of calls.
struct Bench<'b, 'a> {
    player: &'b Player<'b>,
    unoptimized: &'b Target,
    workspace: &'b Workspace<'b>,
    region: &'b Region,
    loader: &'a Loader<'a>,
    target: &'a Program<'a>,
}

#[derive(Default)]
struct Judged {
    /// Its findings are in `shown`.
    report: Report,
    shown: Shown,
    lines_run: LinesRun,
    /// The functions whose calls could not be compared.
    incomparable: Vec<usize>,
}

impl Bench<'_, '_> {
    /// Judges calls that are in order of function. A function that the builds disagree on does not spoil the others.
    fn judge(&self, calls: &[Call], judged: &mut Judged) -> Result<(), Error> {
        let (Some(first), Some(last)) = (calls.first(), calls.last()) else { return Ok(()) };
        self.player.write_script(calls)?;
        let mut reference = self.workspace.reference(self.unoptimized, self.loader)?;
        let mut report = reference.judge(self.target, self.workspace.inputs(self.region))?.report;
        self.workspace.settings.require_going()?;
        let is_cut_off =
            report.shortfalls.iter().any(|shortfall| matches!(shortfall, Shortfall::Cutoff(_) | Shortfall::Damage(_)));
        let has_parted = !report.shortfalls.is_empty()
            || report.program_exit() != Some(tracee::Exit::Code(0))
            || report.gaps.has(Unchecked::BuildsDiffer);
        if is_cut_off || !has_parted {
            for finding in std::mem::take(&mut report.findings) {
                let call = finding.place.input_number.and_then(|number| calls.get(number.checked_sub(1)? as usize));
                judged.shown.push((finding, call.cloned()));
            }
            judged.report.absorb(report);
            reference.add_lines_run(&mut judged.lines_run);
        } else if first.function == last.function {
            judged.incomparable.push(first.function);
        } else {
            let middle = first.function.midpoint(last.function);
            let (earlier, later) = calls.split_at(calls.partition_point(|call| call.function <= middle));
            self.judge(earlier, judged)?;
            self.judge(later, judged)?;
        }
        Ok(())
    }

    /// Replaces each error with the same one in the plainest call that shows it.
    fn shrink(&self, shown: &mut Shown, options: Options) -> Result<(), Error> {
        let mut open: Vec<usize> = (0..shown.len()).filter(|index| shown[*index].0.level == Level::Error).collect();
        for round in 0..MAX_SHRINKINGS {
            let calls: Vec<Call> = open.iter().filter_map(|index| shown[*index].1.clone()).collect();
            if calls.is_empty() {
                break;
            }
            let mut judged = Judged::default();
            self.judge(
                &self.player.with_plainer(&calls, Options { seed: options.seed + round as u64, ..options })?,
                &mut judged,
            )?;
            let oddness = |call: &Option<Call>| {
                call.as_ref().map_or(u64::MAX, |call| self.player.callables[call.function].oddness(&call.input))
            };
            open.retain(|index| {
                let (finding, call) = &mut shown[*index];
                let better = judged
                    .shown
                    .iter()
                    .find(|(other, its_call)| other.is_same_fault(finding) && oddness(its_call) < oddness(call));
                if let Some((other, its_call)) = better {
                    (*finding, *call) = (Finding { count: finding.count, ..other.clone() }, its_call.clone());
                }
                better.is_some()
            });
        }
        Ok(())
    }
}

fn is_own<'a>(function: &'a Function<'a>) -> bool {
    function.root().routine().declared_at.is_some_and(|at| at.file.is_of_project(function.unit()))
}

fn lines_of<'a>(function: &'a Function<'a>) -> BTreeSet<u32> {
    let stops = function.stop_addresses().filter(|address| *address >= function.prologue_end());
    stops.filter_map(|address| Some(function.point_at(address).outermost().line?.line)).collect()
}

pub fn language_of(named: &Named) -> Result<Language, Error> {
    match SourceKind::of_file(&named.path) {
        Some(SourceKind::Compiled(language)) => Ok(language),
        _ => {
            files::require_file(&named.path)?;
            Err(Error::refused(NotASource(named.path.clone())))
        }
    }
}

pub fn run(named: &Named, settings: &Settings<'_>, region: &Region, effort: Effort) -> Result<Exploration, Error> {
    let (language, limits) = (language_of(named)?, settings.limits());
    std::thread::scope(|scope| {
        let runtime = scope.spawn(|| Runtime::build(limits));
        let objects = Objects::compile(&named.path, language, named.compiler.as_ref(), limits)?;
        of_objects(objects, language, &runtime.join().expect("building does not panic")?, settings, region, effort)
    })
}

pub(super) fn of_objects(
    objects: Objects,
    language: Language,
    runtime: &Runtime,
    settings: &Settings<'_>,
    region: &Region,
    effort: Effort,
) -> Result<Exploration, Error> {
    let loader = Loader::default();
    let (object, linkage) =
        (loader.open(&objects.path(Role::Reference))?, Linkage::of(&objects.path(Role::Reference))?);
    region.verify_function(&[object])?;
    let (mut callables, mut functions) = (Vec::new(), Vec::new());
    for function in object.functions() {
        let callable = explore::callable_of(function, &linkage);
        if callable.is_ok() || is_own(function) {
            let index = callable.map(|callable| callables.push(callable)).map(|()| callables.len() - 1);
            functions.push((function, index));
        }
    }
    let symbols: Vec<&str> = callables.iter().map(|callable| callable.symbol.as_str()).collect();
    let builds = objects.link(&symbols, runtime, settings.limits())?;
    let (target, reference) = (loader.open(&builds.target.program)?, loader.open(&builds.reference.program)?);
    explore::add_constants(&mut callables, target);

    let player = Player {
        objects: &builds.objects,
        compared: &[Role::Reference, Role::Target],
        callables: &callables,
        arguments: settings.arguments,
        limits: settings.limits(),
    };
    let options = Options {
        seed: effort.seed,
        calls: effort.calls,
        keeps_floats_finite: allows_loose_rounding(builds.objects.compiler.words()),
    };
    // A function that cannot be called by itself may be reached through any other.
    let is_asked_for =
        |callable: &Callable| region.function.as_ref().is_some_and(|name| is_named(&callable.name, name));
    let is_wanted = |index: usize| is_asked_for(&callables[index]) || !callables.iter().any(is_asked_for);
    let (mut calls, mut drops) = player.search(player.seeds(reference)?, options, is_wanted)?;

    let arguments = Builds::playing(&player.script_path(), settings.arguments);
    let mut playing = Settings { arguments: &arguments, input: tracee::Input::Nothing, ..settings.clone() };
    playing.run.input_number_at = Some(CALL_NUMBER);
    let workspace = Workspace::new(&builds.target, &playing);
    let bench = Bench {
        player: &player,
        unoptimized: &builds.reference,
        workspace: &workspace,
        region,
        loader: &loader,
        target,
    };
    let mut judged = Judged::default();
    bench.judge(&calls, &mut judged)?;
    for call in calls.extract_if(.., |call| judged.incomparable.contains(&call.function)) {
        *drops[call.function].entry(Dropped::BuildsDisagree).or_default() += 1;
    }
    bench.shrink(&mut judged.shown, options)?;

    let mut report = Report { purpose: Purpose::Judge(Unjudged::NoCall), ..judged.report };
    let mut counts: FxHashMap<usize, u64> = FxHashMap::default();
    calls.iter().for_each(|call| *counts.entry(call.function).or_default() += 1);
    for (function, index) in functions.into_iter().filter(|(function, _)| region.has_routine(function.root())) {
        let (routine, lines) = (function.root().routine(), lines_of(function));
        report.explored.push(Explored {
            function: without_arguments(&routine.name),
            not_called: index.err(),
            calls: index.map_or(0, |index| counts.get(&index).copied().unwrap_or(0)),
            dropped: index.map_or_default(|index| std::mem::take(&mut drops[index])),
            lines: lines.len() as u64,
            unreached_lines: lines.into_iter().filter(|line| !judged.lines_run.has(routine, *line)).collect(),
        });
    }
    let mut showing = Vec::new();
    for (mut finding, call) in judged.shown {
        // Variables of one name in one function have been shrunk to the same call.
        let is_same = |known: &&mut Finding| {
            known.is_same_fault(&finding) && known.place.pc == finding.place.pc && known.place.pc.is_some()
        };
        if let Some(known) = report.findings.iter_mut().find(is_same) {
            known.count += finding.count;
            continue;
        }
        finding.evidence.input = call.as_ref().map(|call| callables[call.function].describe(&call.input));
        // These count within a script that is gone.
        (finding.place.call, finding.place.hit) = (None, None);
        if let Some(arguments) = &mut finding.evidence.salvage_arguments {
            arguments.push("--explore".into());
        }
        report.findings.push(finding);
        showing.push(call);
    }
    workspace.complete(&mut report, target);
    let stubs = builds.stubs.clone();
    Ok(Exploration { report, language, callables, calls, showing, stubs })
}

impl Exploration {
    /// A program that makes the call which shows one of the report's findings, and up to `more` others of its function.
    pub fn program(&self, finding: &Finding, subject: Subject<'_>, more: usize) -> Option<String> {
        let index = self.report.findings.iter().position(|own| own == finding)?;
        let call = self.showing.get(index)?.as_ref()?;
        let others = self.calls.iter().filter(|other| other.function == call.function && other.input != call.input);
        let inputs: Vec<Input> =
            std::iter::once(call).chain(others.take(more)).map(|call| call.input.clone()).collect();
        Some(reproducer::program(subject, self.language, &self.stubs, &self.callables[call.function], &inputs))
    }

    /// Writes such a program, so that other jobs can take it as their target.
    pub fn reproducer(&self, source: &Named, finding: &Finding, more: usize) -> Result<Option<Reproducer>, Error> {
        let real = source.path.canonicalize().map_err(files::Error::reading(&source.path))?;
        let name = real.file_name().unwrap_or_default().to_string_lossy();
        let programs = [&*real.to_string_lossy(), &*name].map(|name| self.program(finding, Subject::File(name), more));
        let [Some(built), Some(text)] = programs else { return Ok(None) };
        let folder = Scratch::new()?;
        let path = folder.path().join(Path::new("explored").with_extension(real.extension().unwrap_or_default()));
        std::fs::write(&path, built).map_err(files::Error::writing(&path))?;
        let compiler = source.compiler_or_default()?;
        Ok(Some(Reproducer { named: Named { path, compiler: Some(compiler) }, text, _folder: folder }))
    }
}
