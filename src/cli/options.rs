//! The options that several commands share, and the parsers of their values.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use super::Usage;
use crate::catalog::{RULES, rule_named};
use crate::compiler::Compiler;
use crate::compiler::llvm::Llvm;
use crate::engine::EngineKind;
use crate::error::Error;
use crate::jobs::Named;
use crate::jobs::merge::{Job, Shard};
use crate::jobs::transform::Toolkit;
use crate::jobs::workers::Share;
use crate::limits::Limits;
use crate::query::Region;
use crate::render::{self, Format};
use crate::report::Rule;
use crate::syntax::did_you_mean;

pub fn pair<'t>(text: &'t str, form: &str) -> Result<(&'t str, &'t str), String> {
    text.split_once('=').ok_or(format!("expected {form}"))
}

fn source_mapping(text: &str) -> Result<(PathBuf, PathBuf), String> {
    pair(text, "FROM=TO").map(|(from, to)| (from.into(), to.into()))
}

pub fn rule(text: &str) -> Result<Rule, String> {
    rule_named(text)
        .ok_or_else(|| format!("there is no such rule{}", did_you_mean(text, RULES.iter().map(|rule| rule.name))))
}

fn file_and_line(text: &str) -> Result<(PathBuf, u32), String> {
    if let Some((file, line)) = text.rsplit_once(':')
        && let Ok(line @ 1..) = line.parse()
        && !file.is_empty()
    {
        return Ok((file.into(), line));
    }
    Err("expected FILE:LINE, as in main.c:12".into())
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds".into())
}

fn shard(text: &str) -> Result<(u64, u64), String> {
    if let Some((index, count)) = text.split_once('/')
        && let (Ok(index), Ok(count)) = (index.parse(), count.parse())
        && (1..=count).contains(&index)
    {
        return Ok((index, count));
    }
    Err("expected I/N with I from 1 to N, as in 2/4".into())
}

#[derive(Args)]
pub struct BuildOptions {
    /// The command that builds a source target; -g is added [default: the language's compiler at -O2]
    #[arg(long, value_name = "COMMAND")]
    cc: Option<Compiler>,
}

impl BuildOptions {
    pub fn named(&self, path: &Path) -> Named {
        Named { path: path.into(), compiler: self.cc.clone() }
    }
}

#[derive(Args)]
pub struct TargetOptions {
    /// Only this function, its inlined copies included
    #[arg(long = "in", value_name = "FUNCTION")]
    function: Option<String>,
    /// Only the stops that gdb's `break FILE:LINE` would make
    #[arg(long, value_name = "FILE:LINE", value_parser = file_and_line)]
    at: Option<(PathBuf, u32)>,
    #[command(flatten)]
    build: BuildOptions,
}

impl TargetOptions {
    pub fn named(&self, path: &Path) -> Named {
        self.build.named(path)
    }

    pub fn region(&self) -> Region {
        Region { function: self.function.clone(), line: self.at.clone() }
    }

    /// The region, for a command that cannot be limited to a line.
    pub fn whole_functions(&self) -> Result<Region, Error> {
        if self.at.is_some() { Err(Error::refused(Usage::NoLine)) } else { Ok(self.region()) }
    }
}

#[derive(Args)]
pub struct ProjectOptions {
    /// Compile the source as this compile_commands.json does, or the one in this folder
    #[arg(long, value_name = "FILE", conflicts_with = "cc")]
    compile_commands: Option<PathBuf>,
}

impl ProjectOptions {
    pub fn apply(&self, named: Named) -> Result<Named, Error> {
        let Some(database) = &self.compile_commands else { return Ok(named) };
        Ok(Named { compiler: Some(Compiler::from_database(database, &named.path)?), ..named })
    }

    pub fn is_given(&self) -> bool {
        self.compile_commands.is_some()
    }
}

#[derive(Args)]
pub struct LlvmOptions {
    /// For LLVM's IR, the pipeline to give `opt` [default: that of the file's `RUN: opt` line]
    #[arg(long, value_name = "PIPELINE")]
    passes: Option<String>,
    /// The folder of LLVM's tools, or a build tree [default: beside --cc, or else the newest on the path]
    #[arg(long, value_name = "DIR")]
    llvm: Option<PathBuf>,
}

impl LlvmOptions {
    pub fn toolkit(&self, compiler: Option<&Compiler>, limits: Limits<'_>) -> Result<Toolkit, Error> {
        Toolkit::new(Llvm::find(self.llvm.as_deref(), compiler)?, self.passes.clone(), limits)
    }
}

#[derive(Args)]
pub struct ShareOptions {
    /// Run only the Ith of N equal shares of the work, counting from 1
    #[arg(long, value_name = "I/N", value_parser = shard, default_value = "1/1")]
    shard: (u64, u64),
    /// How many programs to work on at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl ShareOptions {
    /// A shard's JSON starts by saying which it is, so that `merge` can tell if one is missing.
    pub fn announce(&self, job: Job, is_json: bool) -> Result<Share, Error> {
        let share = self.share();
        if is_json && share.shards > 1 {
            let fields = Shard { job, shard: share.shard, shards: share.shards };
            render::json::write_record(&mut std::io::stdout(), "shard", fields)?;
        }
        Ok(share)
    }

    pub fn share(&self) -> Share {
        let jobs = self.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        Share { shard: self.shard.0, shards: self.shard.1, jobs }
    }
}

#[derive(Args)]
pub struct CompareOptions {
    /// The most memory for what the reference shows. Past it, variables go unchecked
    #[arg(long, value_name = "MEGABYTES", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..))]
    memory: u32,
}

impl CompareOptions {
    pub fn bytes(&self) -> usize {
        (self.memory as usize) << 20
    }
}

/// How the program is run and its sources are found.
#[derive(Args)]
pub struct ProgramOptions {
    /// Look for sources whose recorded paths start with FROM under TO
    #[arg(long, value_name = "FROM=TO", value_parser = source_mapping)]
    pub source_map: Vec<(PathBuf, PathBuf)>,
    /// Bring a system library into scope, by the start of its file name
    #[arg(long, value_name = "NAME")]
    pub library: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    pub engine: EngineKind,
    /// The program's own arguments
    #[arg(last = true, value_name = "PROGRAM ARGUMENTS")]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct ReportOptions {
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Drop this rule's findings
    #[arg(long, value_name = "RULE", value_parser = rule, value_delimiter = ',')]
    pub allow: Vec<Rule>,
    /// Make this rule's findings errors
    #[arg(long, value_name = "RULE", value_parser = rule, value_delimiter = ',')]
    pub deny: Vec<Rule>,
    /// Let the findings in this file pass, so that only new ones fail, and name those that are fixed
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Write this run's findings to a baseline file, and let them pass
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    pub write_baseline: Option<PathBuf>,
}

/// This stands in for [`ReportOptions`] in a command that has no findings.
#[derive(Args)]
pub struct ListingOptions {
    #[arg(long, value_enum, default_value_t)]
    pub format: ListingFormat,
}

#[derive(Args)]
pub struct RunOptions<R: Args = ReportOptions> {
    #[command(flatten)]
    pub report: R,
    /// Leave out observations and progress
    #[arg(long, short)]
    pub quiet: bool,
    /// Do not judge variables by their source: initializers, assignments, arguments and earlier values
    #[arg(long)]
    pub no_initializers: bool,
    /// End the run, as incomplete, after this many watched instructions
    #[arg(long, value_name = "N")]
    pub max_steps: Option<u64>,
    /// End a run or a build, as incomplete, after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub program: ProgramOptions,
}

/// The formats of the commands that have no findings to put into JUnit or SARIF.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ListingFormat {
    #[default]
    Text,
    /// One object a line
    Json,
}
