//! `explore` on LLVM's IR: running a module's functions before and after a pipeline, and judging the records that it leaves.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::explore::Effort;
use super::{Settings, Workspace};
use crate::checks::cause::Cause;
use crate::checks::{Driver, Subjects};
use crate::compiler::harness::{Builds, CALL_NUMBER, Objects, Role, Runtime};
use crate::compiler::llvm::Llvm;
use crate::compiler::{self, tool};
use crate::error::Error;
use crate::explore::callable::Callable;
use crate::explore::{Call, Options, Player};
use crate::files;
use crate::ir::blame;
use crate::ir::judge::{self, Found, Judge, Log};
use crate::ir::rewrite::{self, Variable, variable_number};
use crate::ir::text::{Definition, Instruction, Module};
use crate::ir::{self, PREFIX, written_name};
use crate::limits::Limits;
use crate::number::Number;
use crate::program::Loader;
use crate::query::{self, Region};
use crate::report::{Blame, Explored, Finding, NotCalled, Purpose, Report, Unjudged};
use crate::tracee::{Input, Output};

/// Some tests are about passes that once ran without end, and a tool that does so is ended after this long.
const TOOL_TIME: Duration = Duration::from_secs(60);
/// The tools read each module from a file of this name.
const MODULE: &str = "module.ll";
const TRIPLE: &str = "-mtriple=x86_64-linux-gnu";
/// These make the code before the pass stop at a bad access, and tell which blocks it runs.
const SANITIZING: [&str; 7] = [
    "-passes=forceattrs,sancov-module,asan",
    "-force-attribute=sanitize_address",
    "-asan-use-after-return=never",
    "-sanitizer-coverage-level=3",
    "-sanitizer-coverage-trace-pc",
    "-sanitizer-coverage-trace-compares",
    "-sanitizer-coverage-prune-blocks=0",
];

#[derive(Debug, thiserror::Error)]
#[error("{} has no `RUN: opt` line with a pipeline; name one with --passes", .0.display())]
pub struct NoPipeline(PathBuf);

/// What serves any number of modules.
pub struct Toolkit {
    pub llvm: Llvm,
    runtime: Runtime,
    /// This takes the place of each test's own pipeline.
    passes: Option<String>,
}

/// A module before and after a pipeline.
struct Transformed {
    before: Module,
    after: Module,
    variables: Vec<Variable>,
}

/// The work on one module.
struct Job<'j> {
    toolkit: &'j Toolkit,
    objects: Objects,
    limits: Limits<'j>,
}

impl Toolkit {
    pub fn new(llvm: Llvm, passes: Option<String>, limits: Limits<'_>) -> Result<Self, Error> {
        if let Some(passes) = &passes {
            llvm.run("opt", &[&format!("-passes={passes}"), "-disable-output", "/dev/null"], Path::new("."), limits)?;
        }
        Ok(Self { llvm, runtime: Runtime::build(limits)?, passes })
    }

    /// The options of `opt` for a file with this text.
    pub fn pipeline(&self, path: &Path, text: &str) -> Result<Vec<String>, NoPipeline> {
        let given = self.passes.as_ref().map(|passes| vec![format!("-passes={passes}")]);
        given.or_else(|| ir::pipeline::of_test(text)).ok_or_else(|| NoPipeline(path.into()))
    }
}

impl Job<'_> {
    fn tool(&self, tool: &'static str, input: &str, options: &[impl AsRef<str>]) -> Result<String, Error> {
        let folder = self.objects.folder.path();
        std::fs::write(folder.join(MODULE), input).map_err(files::Error::writing(folder))?;
        let arguments: Vec<&str> = options.iter().map(AsRef::as_ref).chain([TRIPLE, MODULE]).collect();
        Ok(self.toolkit.llvm.run(tool, &arguments, folder, self.limits)?)
    }

    fn opt(&self, input: &str, options: &[impl AsRef<str>]) -> Result<Module, Error> {
        let options: Vec<&str> = options.iter().map(AsRef::as_ref).chain(["-S", "-o", "-"]).collect();
        Ok(Module::parse(&self.tool("opt", input, &options)?))
    }

    /// Has LLVM parse a test. What it objects to is told in the test's own names.
    fn read(&self, path: &Path, test: &str) -> Result<Module, Error> {
        let mut read = self.opt(&ir::for_this_machine(test), &["-passes="]);
        if let Err(Error::Compiler(compiler::Error::ToolFailed { messages, .. })) = &mut read {
            *messages = messages.replace(MODULE, &path.to_string_lossy()).replace(&format!("@{PREFIX}"), "@");
        }
        read
    }

    fn build(&self, role: Role, module: &Module, level: &str, callables: &[Callable]) -> Result<(), Error> {
        let object = self.objects.path(role).display().to_string();
        self.tool(
            "llc",
            &module.to_string(),
            &[level, "-filetype=obj", "-relocation-model=pic", "-dwarf-version=5", "-o", &object],
        )?;
        let symbols: Vec<&str> = callables.iter().map(|callable| callable.symbol.as_str()).collect();
        Ok(self.objects.link_stubbing(role, &symbols, PREFIX, &self.toolkit.runtime, self.limits)?)
    }

    fn transform(&self, chosen: &Module, pipeline: &[String]) -> Result<Transformed, Error> {
        // `debugify` leaves a module alone if it has any debug info, so that of a few functions has to go.
        let is_described = |own: &&Definition| own.header.contains("!dbg") && own.records().next().is_some();
        let has_debug_info = chosen.lines().any(|line| line.starts_with("!llvm.dbg.cu"))
            && 4 * chosen.definitions().filter(is_described).count() >= chosen.definitions().count();
        let mut before = if has_debug_info {
            chosen.clone()
        } else {
            self.opt(&chosen.to_string(), &["-strip-debug", "-passes=debugify"])?
        };
        ir::ask_for_full_dwarf5(&mut before);
        let variables = rewrite::number_variables(&mut before, !has_debug_info);
        let after = self.opt(&before.to_string(), pipeline)?;
        Ok(Transformed { before, after, variables })
    }

    /// Makes the calls of the player's script in a build that logs.
    fn log_of(&self, role: Role, player: &Player<'_>) -> Result<Log, Error> {
        Ok(Log::read(&tool::run(&mut self.objects.play(role, &player.script_path()), self.limits)?.output))
    }

    fn judge(
        &self,
        player: &Player<'_>,
        mut judge: Judge<'_>,
        settings: &Settings<'_>,
    ) -> Result<(Report, Vec<Found>), Error> {
        let arguments = Builds::playing(&player.script_path(), &[]);
        let mut playing = Settings {
            arguments: &arguments,
            input: Input::Nothing,
            output: Output::Discarded,
            draws_charts: false,
            ..settings.clone()
        };
        playing.run.input_number_at = Some(CALL_NUMBER);
        let (target, region, loader) = (self.objects.target(Role::Target), Region::default(), Loader::default());
        let (workspace, program) = (Workspace::new(&target, &playing), loader.open(&target.program)?);
        let mut driver = Driver::new(workspace.inputs(&region), Subjects::None);
        driver.add(&mut judge);
        let report = driver.run(program, workspace.launch(program), &playing.run)?;
        Ok((Report { ending: None, build_without_variables: None, ..report }, judge.found))
    }

    /// Drops the findings of calls that go by where things lie in memory, as a read far outside a global does. Those
    /// log other values in a build without the sanitizer.
    fn keep_repeatable(
        &self,
        player: &Player<'_>,
        (logging, log): (&Module, &Log),
        variables: &[Variable],
        found: &mut Vec<Found>,
    ) -> Result<(), Error> {
        self.build(Role::Reference, logging, "-O0", player.callables)?;
        let unlike = log.calls_unlike(&self.log_of(Role::Reference, player)?, |number| !variables[number].is_pointer());
        found.retain(|found| found.finding.place.input_number.is_some_and(|call| !unlike.contains(&call)));
        Ok(())
    }

    /// Tells whose fault each finding is, where that can be told.
    fn blames(
        &self,
        player: &Player<'_>,
        after: &Module,
        truth: &Log,
        found: &[Found],
    ) -> Result<Vec<Option<Blame>>, Error> {
        let (module, records) =
            rewrite::logging_operands(after, |variable| found.iter().any(|found| found.variable == variable));
        self.build(Role::Reference, &module, "-O0", player.callables)?;
        let operands = self.log_of(Role::Reference, player)?;
        let blame = |Found { variable, kind, finding }: &Found| {
            let call = finding.place.input_number?;
            let own = records.iter().enumerate().filter(|(_, record)| record.variable == *variable);
            let runs = own.flat_map(|(index, record)| {
                operands.values(call, index).chunks(record.widths.len().max(1)).map(move |run| (record, run))
            });
            let key = |value: u64| judge::key(Number::new(*kind, value.into()));
            blame::blame(runs, |value| truth.values(call, *variable).iter().any(|right| key(*right) == key(value)))
        };
        Ok(found.iter().map(blame).collect())
    }
}

/// The line of a test that defines a value of a function, or else that of the function.
fn line_of<'t>(test: &'t str, function: &str, value: &str) -> Option<(usize, &'t str)> {
    let (header, definition) = (format!("@{function}("), format!("%{value} = "));
    let lines =
        test.lines().enumerate().skip_while(|(_, line)| !(line.starts_with("define") && line.contains(&header)));
    let mut body = lines.take_while(|(_, line)| !line.starts_with('}'));
    let first = body.next()?;
    Some(body.find(|(_, line)| line.trim_start().starts_with(&definition)).unwrap_or(first))
}

/// Tells a finding in the terms of the test.
fn complete(
    finding: &mut Finding,
    variable: usize,
    call: &Call,
    transformed: &Transformed,
    callables: &[Callable],
    test: (&Path, &str),
) {
    let records = |module| ir::records_of(module, |_| true, |name| variable_number(name) == Some(variable));
    let (place, evidence) = (&mut finding.place, &mut finding.evidence);
    let function = place.function.as_deref().map_or_default(written_name);
    let line = line_of(test.1, &function, &transformed.variables[variable].name);
    evidence.input = Some(callables[call.function].describe(&call.input));
    (evidence.records_before, evidence.records_after) = (records(&transformed.before), records(&transformed.after));
    (place.function, place.file, place.pc) = (Some(function), Some(test.0.display().to_string()), None);
    (place.line, place.source) = line.map(|(index, text)| (index as u32 + 1, text.to_owned())).unzip();
    place.inlined_into = place.inlined_into.as_deref().map(written_name);
}

/// A report on a module none of whose functions was run.
fn nothing_run(explored: Vec<Explored>) -> Report {
    Report { purpose: Purpose::Judge(Unjudged::NoCall), explored, ..Report::default() }
}

/// The text of a module, which may be bitcode.
pub fn text_of(path: &Path, llvm: &Llvm, limits: Limits<'_>) -> Result<String, Error> {
    let bytes = files::read(path)?;
    if !bytes.starts_with(b"BC") {
        return Ok(files::text_of(path, &bytes)?.trim_start_matches('\u{feff}').into());
    }
    Ok(llvm.run("opt", &[Path::new("-S"), &std::path::absolute(path)?], Path::new("."), limits)?)
}

pub fn run(
    path: &Path,
    toolkit: &Toolkit,
    settings: &Settings<'_>,
    region: &Region,
    effort: Effort,
) -> Result<Report, Error> {
    let limits = settings.limits().with_timeout(settings.limits().timeout.unwrap_or(TOOL_TIME));
    let test = text_of(path, &toolkit.llvm, limits)?;
    let pipeline = toolkit.pipeline(path, &test).map_err(Error::refused)?;
    let job = Job { toolkit, objects: Objects::of_ir(path)?, limits };
    let mut chosen = job.read(path, &test)?;
    let is_wanted = |name: &str| region.function.as_ref().is_none_or(|wanted| *wanted == written_name(name));
    let (mut callables, mut explored) = (Vec::new(), Vec::new());
    for (name, verdict) in ir::choose(&mut chosen).into_iter().filter(|(name, _)| is_wanted(name)) {
        let definition =
            verdict.and_then(|()| chosen.definitions().find(|own| own.name() == name).ok_or(NotCalled::Signature));
        let callable = definition.and_then(|definition| ir::callable_of(definition, &written_name(&name)));
        explored.push(Explored {
            function: written_name(&name),
            not_called: callable.as_ref().err().copied(),
            ..Explored::default()
        });
        callables.extend(callable);
    }
    if let (Some(name), true) = (&region.function, explored.is_empty()) {
        return Err(query::Error::UnknownFunction { name: name.clone(), hint: String::new() }.into());
    } else if callables.is_empty() {
        return Ok(nothing_run(explored));
    }
    let transformed = job.transform(&chosen, &pipeline)?;
    job.build(Role::Target, &rewrite::pinned(&transformed.after), "-O2", &callables)?;
    let logging = rewrite::logging_variables(&transformed.before, &transformed.variables);
    let sanitized = job.opt(&logging.to_string(), &[&SANITIZING[..], &["-strip-debug"]].concat())?;
    job.build(Role::Sanitized, &sanitized, "-O0", &callables)?;

    let player =
        Player { objects: &job.objects, compared: &[Role::Target], callables: &callables, arguments: &[], limits };
    let options = Options { seed: effort.seed, calls: effort.calls, keeps_floats_finite: false };
    let (calls, mut drops) = player.search(vec![Vec::new(); callables.len()], options, |_| true)?;
    for (index, function) in explored.iter_mut().filter(|function| function.not_called.is_none()).enumerate() {
        function.calls = calls.iter().filter(|call| call.function == index).count() as u64;
        function.dropped = std::mem::take(&mut drops[index]);
    }
    let log = job.log_of(Role::Sanitized, &player)?;
    let (mut report, mut found) = job.judge(&player, Judge::new(&transformed.variables, &log), settings)?;
    // Only a function with a global or a stack slot has an address that is not the same in every build.
    let has_own_addresses =
        |it: Instruction<'_>| it.opcode == "alloca" || (it.opcode != "call" && it.rest.contains('@'));
    if !found.is_empty() && chosen.definitions().flat_map(Definition::instructions).any(has_own_addresses) {
        job.keep_repeatable(&player, (&logging, &log), &transformed.variables, &mut found)?;
    }
    let blames = if found.is_empty() { Ok(Vec::new()) } else { job.blames(&player, &transformed.after, &log, &found) };
    let mut blames = match blames {
        Err(Error::Compiler(compiler::Error::ToolFailed { .. })) => Vec::new(),
        blames => blames?,
    }
    .into_iter();
    for Found { variable, mut finding, .. } in found {
        let Some(call) = finding.place.input_number.and_then(|number| calls.get(number.checked_sub(1)? as usize))
        else {
            continue;
        };
        complete(&mut finding, variable, call, &transformed, &callables, (path, &test));
        finding.evidence.blame = blames.next().flatten();
        if finding.evidence.blame == Some(Blame::Pass) {
            // No reading of the expression is right, so a cause that fits it does so by chance.
            Cause::name_in(None, &mut finding.evidence);
        }
        finding.evidence.pipeline = Some(pipeline.join(" "));
        report.findings.push(finding);
    }
    Ok(Report { purpose: Purpose::Judge(Unjudged::NoCall), explored, ..report })
}
