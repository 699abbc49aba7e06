//! `bisect`: naming the part of the compiler that makes a finding appear, by building with fewer optimizations.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::dossier::{Dossier, Reproduction};
use super::oracle::Oracle;
use super::var::Selection;
use super::{Named, Settings, Workspace, records};
use crate::compiler::passes::LlvmPasses;
use crate::compiler::{self, Compiler, Scratch, SourceKind, Target, passes};
use crate::error::Error;
use crate::program::Loader;
use crate::program::producer::Family;
use crate::query::{self, Region};
use crate::report::rules::NEVER_CHECKED;
use crate::report::{Culprit, Finding, Level, Outcome, Report, Rule, Shortfall, rules};
use crate::syntax::first_name;
use crate::tracee::Output;

/// The search gives up on a stretch of builds that cannot be told after this many of them.
const MAX_UNTOLD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Good,
    Bad,
    /// It could not be built or run, or it behaves differently.
    CannotTell,
}

/// This is told of each build, with the options that were added for it.
pub type Progress<'p> = &'p dyn Fn(&[String], Answer);

/// Why no pass is named.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoCulprit {
    #[error("`bisect` builds its target again and again, and {} is not a C, C++ or Rust source", .0.display())]
    NotASource(PathBuf),
    #[error("`{0}` is not clang, rustc or gcc, so its passes cannot be turned off")]
    UnknownCompiler(Compiler),
    #[error(transparent)]
    Compiler(Arc<compiler::Error>),
    #[error("the finding does not appear once LLVM is asked to count its passes")]
    GoneWhenCounted,
    #[error(
        "the finding appears between LLVM's passes {} ({}) and {} ({}), and the builds in between cannot be told",
        first.0, first.1, last.0, last.1
    )]
    Between { first: (usize, String), last: (usize, String) },
    #[error("the finding appears with no pass run, so it comes from the front end or from a pass that always runs")]
    NeverGood,
    #[error("no build without the finding was found: with LLVM's first passes alone, the builds cannot be told")]
    UntoldWhenLimited,
    #[error("no option and no single pass of GCC cures the finding, so it comes from a part that always runs")]
    NoCure,
    #[error("the job was interrupted")]
    Interrupted,
}

impl From<compiler::Error> for NoCulprit {
    fn from(error: compiler::Error) -> Self {
        Self::Compiler(Arc::new(error))
    }
}

pub struct Bisected {
    pub report: Report,
    /// This is `None` if nothing is wrong, or if no bug report was asked for.
    pub dossier: Option<Dossier>,
}

/// Takes the finding from the selection's expectations, or else from the source's, or else from `diff`.
pub fn run(
    named: &Named,
    settings: &Settings<'_>,
    selection: &Selection,
    rule: Option<Rule>,
    progress: Progress<'_>,
    gathers_dossier: bool,
) -> Result<Bisected, Error> {
    if !SourceKind::is_compiled(&named.path) {
        return Err(Error::refused(NoCulprit::NotASource(named.path.clone())));
    }
    let region = &selection.request.region;
    let name = selection.first_subject();
    let (target, unoptimized) = named.with_reference(None, settings.limits())?;
    let settings = Settings { output: Output::Discarded, draws_charts: false, ..settings.repeatable()? };
    let by_reference = Workspace::new(&target, &settings);
    // The reference judges initializers too, and then says more.
    let by_expectations = Workspace::new(&target, &Settings { skips_initializers: true, ..settings });
    let loader = Loader::default();

    let mut workspace = &by_expectations;
    let mut oracle = if selection.expectations.is_empty() { Oracle::Source } else { Oracle::Given(selection) };
    let mut report = oracle.judge_build(workspace, &target, region)?;
    if selection.expectations.is_empty() && first_fault(&report, name, rule).is_none() {
        workspace = &by_reference;
        oracle = Oracle::Reference(Box::new(workspace.reference(&unoptimized, &loader)?));
        report = oracle.judge_build(workspace, &target, region)?;
    }
    let Some(finding) = first_fault(&report, name, rule).cloned() else {
        let program = loader.open(&unoptimized.program)?;
        if let Some(root) = name.map(first_name)
            && !program.variable_names().contains(&root)
        {
            return Err(query::Error::unknown_variable(root, &[program]).into());
        }
        report.findings.retain(|finding| finding.rule == NEVER_CHECKED);
        report.tests.clear();
        return Ok(Bisected { report, dossier: None });
    };
    let mut culprit = Bisector::new(workspace, &mut oracle, region, progress).run(&finding)?;
    if let Ok(culprit) = &mut culprit {
        culprit.suggestion = records::suggestion(workspace, culprit, &finding, selection)?;
    }
    report = Report { findings: vec![finding.clone()], tests: Vec::new(), ..report };
    match &culprit {
        Ok(culprit) => report.culprits.push(culprit.clone()),
        Err(reason) => report.shortfalls.push(Shortfall::other(reason.clone())),
    }
    let reproduction = Reproduction { workspace, command: oracle.command(), region };
    let dossier = if gathers_dossier { Some(Dossier::gather(&reproduction, finding, culprit)?) } else { None };
    Ok(Bisected { report, dossier })
}

/// A program of several sources, as the one in which its fault lies. The others are objects in its command.
pub struct Isolated {
    pub named: Named,
    /// The path of each object, with that of its source.
    objects: Vec<(String, String)>,
    _folder: Scratch,
}

impl Isolated {
    /// Puts the sources in the objects' places, since the commands are to be run when those are gone.
    pub fn name_sources(&self, bisected: &mut Bisected) {
        let mut culprits: Vec<&mut Culprit> = bisected.report.culprits.iter_mut().collect();
        let mut commands: Vec<&mut String> = Vec::new();
        if let Some(dossier) = &mut bisected.dossier {
            culprits.extend(dossier.culprit.as_mut().ok());
            commands.extend(&mut dossier.commands);
        }
        commands.extend(culprits.into_iter().flat_map(|culprit| [&mut culprit.good, &mut culprit.bad]));
        for command in commands {
            for (object, source) in &self.objects {
                *command = command.replace(object, source);
            }
        }
    }
}

/// Finds the source with the fault among `named` and `others`. Only that one's passes are then counted.
pub fn isolate(
    named: &Named,
    others: &[PathBuf],
    settings: &Settings<'_>,
    selection: &Selection,
    rule: Option<Rule>,
) -> Result<Isolated, Error> {
    let (compiler, region) = (named.compiler_or_default()?, &selection.request.region);
    let words: Vec<_> = others.iter().map(|path| Path::new(".").join(path).to_string_lossy().into_owned()).collect();
    let whole = Named { path: named.path.clone(), compiler: Some(compiler.with(&words)) };
    let report = super::compare::run(&whole, Default::default(), settings, region, None)?.report;
    let name = selection.first_subject();
    let file = first_fault(&report, name, rule).and_then(|finding| finding.place.file.as_ref()).map(Path::new);
    let mut sources: Vec<&PathBuf> = std::iter::once(&named.path).chain(others).collect();
    let own =
        sources.iter().position(|path| file.is_some_and(|file| file.canonicalize().ok() == path.canonicalize().ok()));
    let (path, folder) = (sources.remove(own.unwrap_or(0)).clone(), Scratch::new()?);
    let mut objects = Vec::new();
    for (number, source) in sources.into_iter().enumerate() {
        let object = folder.path().join(format!("{number}.o"));
        compiler.compile(source, &object, settings.limits())?;
        objects.push((object.to_string_lossy().into_owned(), source.to_string_lossy().into_owned()));
    }
    let compiler = compiler.with(&Vec::from_iter(objects.iter().map(|(object, _)| object)));
    Ok(Isolated { named: Named { path, compiler: Some(compiler) }, objects, _folder: folder })
}

/// The finding to look into: the first of a `rule`, or without one the first error about a variable, or else the first
/// warning.
pub fn first_fault<'r>(report: &'r Report, name: Option<&str>, rule: Option<Rule>) -> Option<&'r Finding> {
    let is_about = |finding: &&Finding| match (finding.place.variable.as_deref(), name) {
        (Some(own), Some(name)) => own == name || first_name(own) == name,
        (own, _) => own.is_some() || (rule.is_some() && name.is_none()),
    };
    let is_fault =
        |it: &&Finding| rule.map_or(it.level != Level::Note && it.rule != NEVER_CHECKED, |rule| it.rule == rule);
    let faults = report.findings.iter().filter(is_fault);
    faults.filter(is_about).min_by_key(|finding| finding.level)
}

/// What the findings of another build say about the one that is `wanted`.
fn answer(findings: &[Finding], wanted: &Finding) -> Answer {
    let is_about = |found: &&Finding| {
        found.root_variable() == wanted.root_variable()
            && (wanted.place.variable.is_some() || found.place.line == wanted.place.line)
            && (found.place.function == wanted.place.function || found.place.function.is_none())
    };
    let related: Vec<&Finding> = findings.iter().filter(is_about).collect();
    let has = |rule| related.iter().any(|found| found.rule == rule);
    // A value that is missing tells no lie.
    let is_untold = related.iter().any(|found| found.rule == NEVER_CHECKED && !found.evidence.is_optimized_out);
    if has(wanted.rule) || (wanted.rule == rules::SUSPECT_VALUE && has(rules::WRONG_VALUE)) {
        Answer::Bad
    } else if is_untold && !has(rules::MISSING_VALUE) {
        Answer::CannotTell
    } else {
        Answer::Good
    }
}

/// Searches the counts below `steps`, with which the build is bad. Gives the last count with which it is good and the
/// next that can be told, or `None` if it is never good.
fn boundary(
    steps: usize,
    mut test: impl FnMut(usize) -> Result<Answer, NoCulprit>,
) -> Result<Option<(usize, usize)>, NoCulprit> {
    let mut good = None;
    let mut bad = steps;
    let mut untold = Vec::new();
    while untold.len() < MAX_UNTOLD {
        let low = good.map_or(0, |good| good + 1);
        // Builds that cannot be told come in runs, so each next try is as far as can be from those.
        let distance = |count: &usize| untold.iter().chain([&low, &bad]).map(|other| other.abs_diff(*count)).min();
        let Some(count) = (low..bad).filter(|count| !untold.contains(count)).max_by_key(distance) else { break };
        match test(count)? {
            Answer::Good => good = Some(count),
            Answer::Bad => bad = count,
            Answer::CannotTell => untold.push(count),
        }
    }
    Ok(good.map(|good| (good, bad)))
}

pub(super) struct Bisector<'b, 'o, 'a> {
    workspace: &'b Workspace<'b>,
    oracle: &'b mut Oracle<'o, 'a>,
    region: &'b Region,
    progress: Progress<'b>,
    /// The findings of each build by its added options, so that several searches can share builds. There are none for a
    /// build that could not be judged.
    builds: FxHashMap<Vec<String>, Option<Vec<Finding>>>,
}

impl<'b, 'o, 'a> Bisector<'b, 'o, 'a> {
    pub fn new(
        workspace: &'b Workspace<'b>,
        oracle: &'b mut Oracle<'o, 'a>,
        region: &'b Region,
        progress: Progress<'b>,
    ) -> Self {
        Self { workspace, oracle, region, progress, builds: FxHashMap::default() }
    }

    /// Fails only if the job was interrupted.
    pub fn run(&mut self, wanted: &Finding) -> Result<Result<Culprit, NoCulprit>, Error> {
        let culprit = self.search(wanted);
        self.workspace.settings.require_going()?;
        Ok(culprit)
    }

    fn search(&mut self, wanted: &Finding) -> Result<Culprit, NoCulprit> {
        let target = self.workspace.target;
        let (Some(compiler), true) = (target.compiler(), SourceKind::is_compiled(&target.path)) else {
            return Err(NoCulprit::NotASource(target.path.clone()));
        };
        match compiler.family(self.workspace.settings.limits())? {
            Some(Family::Gcc) => self.search_gcc(compiler, wanted),
            Some(family) => self.search_llvm(compiler, family, wanted),
            None => Err(NoCulprit::UnknownCompiler(compiler.clone())),
        }
    }

    fn judge(&mut self, compiler: &Compiler) -> Option<Vec<Finding>> {
        let build =
            Target::prepare(&self.workspace.target.path, Some(compiler), self.workspace.settings.limits()).ok()?;
        let report = self.oracle.judge_build(self.workspace, &build, self.region).ok()?;
        (report.outcome() != Outcome::Incomplete).then_some(report.findings)
    }

    fn test(&mut self, compiler: &Compiler, options: &[String], wanted: &Finding) -> Result<Answer, NoCulprit> {
        if !self.builds.contains_key(options) {
            let findings = self.judge(&compiler.with(options));
            self.builds.insert(options.into(), findings);
        }
        if self.workspace.settings.limits().is_interrupted() {
            return Err(NoCulprit::Interrupted);
        }
        let answer = self.builds[options].as_ref().map_or(Answer::CannotTell, |findings| answer(findings, wanted));
        (self.progress)(options, answer);
        Ok(answer)
    }

    fn search_llvm(&mut self, compiler: &Compiler, family: Family, wanted: &Finding) -> Result<Culprit, NoCulprit> {
        let (source, limits) = (&self.workspace.target.path, self.workspace.settings.limits());
        let listed = LlvmPasses::of(source, compiler, family, limits)?;
        let (passes, limited) = (&listed.all, |count: usize| listed.only_first(count));
        if self.test(compiler, &limited(passes.len()), wanted)? != Answer::Bad {
            return Err(NoCulprit::GoneWhenCounted);
        }
        let found = boundary(passes.len(), |count| self.test(compiler, &limited(count), wanted))?;
        let Some((mut good, mut bad)) = found else {
            let is_bad_at_once = self.test(compiler, &limited(0), wanted)? == Answer::Bad;
            return Err(if is_bad_at_once { NoCulprit::NeverGood } else { NoCulprit::UntoldWhenLimited });
        };
        // The back end drops a value that nothing uses, so a build lacks it long before any pass has lost its record.
        if [rules::MISSING_VALUE, rules::LOST_VARIABLE].contains(&wanted.rule) {
            let has_record = |count: usize| {
                let records = records::in_ir(source, &compiler.with(&limited(count)), wanted, limits)?;
                Ok(if count <= good || records::gives_a_value(&records) { Answer::Good } else { Answer::Bad })
            };
            if has_record(passes.len())? == Answer::Bad {
                (good, bad) = boundary(passes.len(), has_record)?.unwrap_or((good, bad));
            }
        }
        if good + 1 < bad {
            let numbered = |number: usize| (number, passes[number - 1].name.clone());
            return Err(NoCulprit::Between { first: numbered(good + 1), last: numbered(bad) });
        }
        let pass = passes[good].clone();
        let builds = [good, bad].map(|count| compiler.with(&limited(count)));
        let [records_before, records_after] =
            records::around_pass(source, builds.each_ref(), wanted, limits).unwrap_or_default();
        let [good, bad] = builds;
        Ok(Culprit { unit: Some(pass.unit), records_before, records_after, ..culprit(wanted, pass.name, good, bad) })
    }

    /// Each round turns off one more option that the finding needs, until that cures it.
    fn search_gcc(&mut self, compiler: &Compiler, wanted: &Finding) -> Result<Culprit, NoCulprit> {
        let limits = self.workspace.settings.limits();
        let turned_off = |names: &[String]| names.iter().map(|name| format!("-fno-{name}")).collect::<Vec<_>>();
        let mut candidates = passes::gcc_switches(compiler, limits)?;
        let mut needed = Vec::new();
        loop {
            let with_first = |count: usize| turned_off(&[&needed, &candidates[count..]].concat());
            let found = boundary(candidates.len(), |count| self.test(compiler, &with_first(count), wanted))?;
            let Some((good, bad)) = found else { break };
            needed.extend(candidates.drain(good..).take(bad - good));
            for names in [&needed[needed.len() - 1..], &needed] {
                if self.cures(compiler, &turned_off(names), wanted)? {
                    let pass = names.iter().map(|name| format!("-f{name}")).collect::<Vec<_>>().join(" ");
                    return Ok(culprit(wanted, pass, compiler.with(&turned_off(names)), compiler.clone()));
                }
            }
        }
        // There are hundreds of passes, and few cure anything.
        self.progress = &|_, _| {};
        // The earliest that cures it may only be clearing the way for a later one.
        for pass in passes::of_gcc(&self.workspace.target.path, compiler, limits)?.into_iter().rev() {
            let option = [format!("-fdisable-{pass}")];
            if self.cures(compiler, &option, wanted)? {
                return Ok(culprit(wanted, pass, compiler.with(&option), compiler.clone()));
            }
        }
        Err(NoCulprit::NoCure)
    }

    fn cures(&mut self, compiler: &Compiler, options: &[String], wanted: &Finding) -> Result<bool, NoCulprit> {
        Ok(self.test(compiler, options, wanted)? == Answer::Good && self.test(compiler, &[], wanted)? == Answer::Bad)
    }
}

fn culprit(finding: &Finding, pass: String, good: Compiler, bad: Compiler) -> Culprit {
    let place = finding.place.clone();
    Culprit {
        pass,
        function: place.function,
        variable: place.variable,
        unit: None,
        good: good.to_string(),
        bad: bad.to_string(),
        records_before: Vec::new(),
        records_after: Vec::new(),
        suggestion: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is the answer for one count: good, bad, or cannot tell.
    fn search(answers: &str) -> Option<(usize, usize)> {
        let test = |count: usize| match answers.as_bytes()[count] {
            b'g' => Ok(Answer::Good),
            b'b' => Ok(Answer::Bad),
            _ => Ok(Answer::CannotTell),
        };
        boundary(answers.len(), test).unwrap()
    }

    #[test]
    fn the_boundary_is_found_around_builds_that_cannot_be_told() {
        assert_eq!(search("gggggbbb"), Some((4, 5)));
        assert_eq!(search("g???gb??b"), Some((4, 5)));
        assert_eq!(search("gg???bb"), Some((1, 5)));
        assert_eq!(search("??bbb"), None);
    }
}
