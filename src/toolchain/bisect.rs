//! Naming the part of the compiler that makes a finding appear, by building with fewer and fewer optimizations.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::{Target, flags, passes};
use crate::analysis::check::IS_OPTIMIZED_OUT;
use crate::error::Error;
use crate::finding::{Culprit, Finding, Level, Report, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Good,
    Bad,
    /// It could not be built or run, or it behaves differently.
    CannotTell,
}

/// Judges one build of the source.
pub type Judge<'j> = dyn FnMut(&Target) -> Result<Report, Error> + 'j;

pub struct Bisector<'b, 'j> {
    source: &'b Path,
    compiler: &'b str,
    judge: &'b mut Judge<'j>,
    /// Told of each build.
    progress: &'b mut dyn FnMut(&str, Answer) -> Result<(), Error>,
    /// By added options, so that several findings can share builds. `None` for cannot-tell.
    findings: FxHashMap<Vec<String>, Option<Vec<Finding>>>,
}

/// The variable that a path such as `s.len` starts from.
pub fn root_of(path: &str) -> &str {
    path.split(|c: char| !c.is_alphanumeric() && c != '_').find(|part| !part.is_empty()).unwrap_or(path)
}

/// The finding to look into: the first error about a variable, or else the first warning.
pub fn subject<'r>(report: &'r Report, name: Option<&str>) -> Option<&'r Finding> {
    let is_about = |finding: &&Finding| {
        finding.place.variable.as_deref().is_some_and(|own| name.is_none_or(|name| own == name || root_of(own) == name))
    };
    let faults = report.findings.iter().filter(|it| it.level != Level::Note && it.rule != Rule::NeverChecked);
    faults.filter(is_about).min_by_key(|finding| finding.level)
}

impl<'b, 'j> Bisector<'b, 'j> {
    pub fn new(
        source: &'b Path,
        compiler: &'b str,
        judge: &'b mut Judge<'j>,
        progress: &'b mut dyn FnMut(&str, Answer) -> Result<(), Error>,
    ) -> Self {
        Self { source, compiler, judge, progress, findings: FxHashMap::default() }
    }

    fn command(&self, options: &[String]) -> String {
        format!("{} {}", self.compiler, flags::join(options.iter().map(String::as_str))).trim_end().into()
    }

    fn test(&mut self, options: &[String], wanted: &Finding) -> Result<Answer, Error> {
        if !self.findings.contains_key(options) {
            let report =
                Target::prepare(self.source, Some(&self.command(options))).and_then(|target| (self.judge)(&target));
            let findings = report.ok().filter(|report| report.shortfalls.is_empty()).map(|report| report.findings);
            self.findings.insert(options.into(), findings);
        }
        let variable = |finding: &Finding| finding.place.variable.as_deref().map(|path| root_of(path).to_owned());
        let is_about = |found: &&Finding| {
            variable(found) == variable(wanted)
                && (found.place.function == wanted.place.function || found.place.function.is_none())
        };
        let is_same = |found: &Finding| {
            found.rule == wanted.rule || (found.rule, wanted.rule) == (Rule::WrongValue, Rule::SuspectValue)
        };
        let has = |test: &dyn Fn(&Finding) -> bool| self.findings[options].iter().flatten().filter(is_about).any(test);
        // A value that is missing tells no lie.
        let is_untold = has(&|it| it.rule == Rule::NeverChecked && !it.message.ends_with(IS_OPTIMIZED_OUT))
            && !has(&|it| it.rule == Rule::MissingValue);
        let answer = match () {
            () if has(&is_same) => Answer::Bad,
            () if is_untold || self.findings[options].is_none() => Answer::CannotTell,
            () => Answer::Good,
        };
        (self.progress)(&summary(options), answer).map(|()| answer)
    }

    /// A count of steps with which the build is good, and the next that can be told, with which it is bad. `None` if it
    /// is not good with none.
    fn boundary(
        &mut self,
        steps: usize,
        options: impl Fn(usize) -> Vec<String>,
        wanted: &Finding,
    ) -> Result<Option<(usize, usize)>, Error> {
        let (mut good, mut bad, mut untold) = (None, steps, Vec::new());
        loop {
            let low = good.map_or(0, |good| good + 1);
            let open = (low..bad).filter(|count| !untold.contains(count));
            // Builds that cannot be told come in runs, so each next try is further from those.
            let distance = |count: &usize| untold.iter().chain([&low, &bad]).map(|other| other.abs_diff(*count)).min();
            let Some(count) = open.max_by_key(distance).filter(|_| untold.len() < 32) else {
                return Ok(good.map(|good| (good, bad)));
            };
            match self.test(&options(count), wanted)? {
                Answer::Good => good = Some(count),
                Answer::Bad => bad = count,
                Answer::CannotTell => untold.push(count),
            }
        }
    }

    fn culprit(&self, wanted: &Finding, pass: String, unit: Option<String>, [good, bad]: [&[String]; 2]) -> Culprit {
        let (function, variable) = (wanted.place.function.clone(), wanted.place.variable.clone());
        Culprit { pass, function, variable, unit, good: self.command(good), bad: self.command(bad) }
    }

    /// Fails, with the reason, if no pass can be named.
    pub fn run(&mut self, wanted: &Finding) -> Result<Culprit, Error> {
        match passes::Family::of(self.compiler)? {
            passes::Family::Gcc => self.in_gcc(wanted),
            family => self.in_llvm(family, wanted),
        }
    }

    fn in_llvm(&mut self, family: passes::Family, wanted: &Finding) -> Result<Culprit, Error> {
        let limited = |count: usize| family.limit(count as i64);
        let passes = passes::of_llvm(self.source, &self.command(&family.limit(-1)))?;
        if self.test(&limited(passes.len()), wanted)? != Answer::Bad {
            return Err(Error::Request("the finding does not appear once LLVM is asked to count its passes".into()));
        }
        match self.boundary(passes.len(), limited, wanted)? {
            Some((good, bad)) if good + 1 == bad => {
                let (pass, unit) = passes[good].clone();
                Ok(self.culprit(wanted, pass, Some(unit), [&limited(good), &limited(bad)]))
            }
            Some((good, bad)) => Err(Error::Request(format!(
                "the finding appears between LLVM's passes {} ({}) and {bad} ({}), and the builds in between cannot be told",
                good + 1, passes[good].0, passes[bad - 1].0
            ))),
            None => Err(Error::Request("no build without the finding was found, so it comes from the front end or from a pass that always runs".into())),
        }
    }

    /// Each round turns off one more option that the finding needs, until that cures it.
    fn in_gcc(&mut self, wanted: &Finding) -> Result<Culprit, Error> {
        let (mut candidates, mut off) = (passes::gcc_switches(self.compiler)?, Vec::new());
        while let Some((good, bad)) =
            self.boundary(candidates.len(), |count| [&off, &candidates[count..]].concat(), wanted)?
        {
            off.extend(candidates.drain(good..).take(bad - good));
            let newest = off[off.len() - 1..].to_vec();
            for tried in [newest, off.clone()] {
                if self.test(&tried, wanted)? == Answer::Good && self.test(&[], wanted)? == Answer::Bad {
                    let names: Vec<String> = tried.iter().map(|option| option.replacen("-fno-", "-f", 1)).collect();
                    return Ok(self.culprit(wanted, names.join(" "), None, [&tried, &[]]));
                }
            }
        }
        // The earliest that cures it may only be clearing the way for a later one.
        for pass in passes::of_gcc(self.source, self.compiler)?.into_iter().rev() {
            let option = [format!("-fdisable-{pass}")];
            if self.test(&option, wanted)? == Answer::Good && self.test(&[], wanted)? == Answer::Bad {
                return Ok(self.culprit(wanted, pass, None, [&option, &[]]));
            }
        }
        Err(Error::Request(
            "no option and no single pass of GCC cures the finding, so it comes from a part that always runs".into(),
        ))
    }
}

fn summary(options: &[String]) -> String {
    match options {
        [] => "as given".into(),
        [first, .., _] if first.starts_with("-fno-") && options.len() > 2 => {
            format!("{first} and {} more", options.len() - 1)
        }
        [.., last] if last.contains("bisect") => last.trim_start_matches("-Cllvm-args=").into(),
        _ => options.join(" "),
    }
}
