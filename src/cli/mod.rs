//! The command line: `dwcheck TARGET COMMAND`, and the commands that have no target. Each command's file parses its
//! options, calls one job and renders the result.

mod bisect;
mod check;
mod debug;
mod dexter;
mod diff;
mod eval;
mod explain;
mod explore;
mod help;
mod hunt;
mod lint;
mod locs;
mod merge;
mod options;
mod project;
mod reduce;
mod salvage;
mod session;
mod shell;
mod signals;
mod stats;
mod test;
mod var;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::error::Error;
use crate::render::terminal::complain;

#[derive(Debug, thiserror::Error)]
enum Usage {
    #[error("this command takes no target before it")]
    NeedlessTarget,
    #[error("name the program before the command, as in `dwcheck ./a.out var c`")]
    NoTarget,
    #[error("name a command after the target, such as var, check, diff or lint; --help lists them")]
    NoCommand,
    #[error("this command takes --in, and not --at")]
    NoLine,
    #[error("for LLVM's IR, --reduce writes a lit test, whose name must end in .ll; and there is no --report")]
    OnlyLitTest,
    #[error("--command and --shard are for a build tree, so name the folder that the programs are in")]
    NoFolder,
    #[error(
        "--report, --reduce and --update take one program; the `test` line of a finding says which, and how to run it"
    )]
    NeedsOneProgram,
    #[error("a hunt's report is text, JSON or Markdown")]
    HuntFormat,
}

/// Tells you when debug info lies
#[derive(Parser)]
#[command(
    name = "dwcheck",
    version,
    subcommand_precedence_over_arg = true,
    arg_required_else_help = true,
    override_usage = "dwcheck TARGET COMMAND [OPTIONS] [-- PROGRAM ARGUMENTS]\n       dwcheck eval|test|merge|hunt|explain|dexter|completions|man [OPTIONS]",
    after_help = "Examples:\n  dwcheck prog.c diff --cc 'clang-22 -O2'\n  dwcheck ./a.out var c --expect 'a < b'\n  \
                  dwcheck build-O2 diff build-O0 --command ctest\n\n\
                  `dwcheck COMMAND --help` has a command's options.\n\
                  Exit status: 0 if nothing is wrong, 1 if something is, 2 if the job could not be done."
)]
struct Cli {
    /// An x86-64 ELF file; a C, C++, Rust or assembly source to build; a .ll file; or the folder of a build tree or a cargo project
    target: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the target, show each value as it changes, and check it
    Var(var::Arguments),
    /// Show location lists beside the disassembly, without running
    Locs(locs::Arguments),
    /// Run the target, and check every expectation and initializer in its sources
    Check(check::Arguments),
    /// Find wrong values by comparison with an unoptimized build
    Diff(diff::Arguments),
    /// Call a source's functions with inputs that show wrong values
    Explore(explore::Arguments),
    /// Name the compiler pass that makes a value wrong
    Bisect(bisect::Arguments),
    /// Write the expression that the compiler should have emitted
    Salvage(salvage::Arguments),
    /// Find ill-formed debug info in any binary; with --run, wrong unwinding too
    Lint(lint::Arguments),
    /// Measure the coverage of variables, and how it has changed
    Stats(stats::Arguments),
    /// Step forwards and backwards at a gdb-like prompt; a target alone starts it too
    Debug(debug::Arguments),
    /// Say what a rule means
    Explain(explain::Arguments),
    /// Generate programs, and find wrong values in them
    Hunt(hunt::Arguments),
    /// Narrate one DWARF or LLVM expression
    Eval(eval::Arguments),
    /// Run one of LLVM's Dexter tests, with Dexter's own options and exit status
    Dexter(dexter::Arguments),
    /// Build and check a suite of sources
    Test(test::Arguments),
    /// Make one report from the JSON reports of a job's shards
    Merge(merge::Arguments),
    /// Write a shell's completion script
    Completions(shell::Completions),
    /// Write the man page
    Man(shell::Manual),
}

/// Runs the command line, and gives the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let matches = help::grouped(Cli::command()).get_matches_from(arguments);
    run(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())).unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no telling.
        if !error.is_broken_pipe() {
            complain(&error.to_string());
        }
        2
    })
}

fn run(Cli { target, command }: Cli) -> Result<u8, Error> {
    signals::catch()?;
    match (command, target) {
        (Some(Command::Var(arguments)), Some(target)) => var::run(&target, arguments),
        (Some(Command::Locs(arguments)), Some(target)) => locs::run(&target, arguments),
        (Some(Command::Check(arguments)), Some(target)) => check::run(&target, arguments),
        (Some(Command::Diff(arguments)), Some(target)) => diff::run(&target, arguments),
        (Some(Command::Explore(arguments)), Some(target)) => explore::run(&target, arguments),
        (Some(Command::Bisect(arguments)), Some(target)) => bisect::run(&target, arguments),
        (Some(Command::Salvage(arguments)), Some(target)) => salvage::run(&target, arguments),
        (Some(Command::Lint(arguments)), Some(target)) => lint::run(&target, arguments),
        (Some(Command::Stats(arguments)), Some(target)) => stats::run(&target, arguments),
        (Some(Command::Debug(arguments)), Some(target)) => debug::run(&target, arguments),
        (None, Some(target)) if std::io::stdin().is_terminal() => {
            debug::run(&target, debug::Arguments::parse_from(["debug"]))
        }
        (Some(Command::Explain(arguments)), None) => explain::run(arguments),
        (Some(Command::Dexter(arguments)), None) => dexter::run(arguments),
        (Some(Command::Hunt(arguments)), None) => hunt::run(arguments),
        (Some(Command::Eval(arguments)), None) => eval::run(arguments),
        (Some(Command::Test(arguments)), None) => test::run(arguments),
        (Some(Command::Merge(arguments)), None) => merge::run(arguments),
        (Some(Command::Completions(arguments)), None) => shell::completions(arguments),
        (Some(Command::Man(_)), None) => shell::manual(),
        (Some(_), Some(_)) => Err(Error::refused(Usage::NeedlessTarget)),
        (Some(_), None) => Err(Error::refused(Usage::NoTarget)),
        (None, _) => Err(Error::refused(Usage::NoCommand)),
    }
}
