//! `dwcheck TARGET debug`: a prompt that is also the observer of the run. While the program is alive, the prompt is
//! called from the step at which it stands.

mod commands;
mod input;
mod inspect;
mod interrupts;
mod judging;
mod moving;
mod points;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::complain;
use super::diff::CompareOptions;
use super::options::source_mapping;
use crate::analysis::replay::history::History;
use crate::analysis::replay::moment::Live;
use crate::analysis::replay::{Goal, Journey, Reason, Replay};
use crate::engine::EngineKind;
use crate::error::Error;
use crate::eval::modules::Modules;
use crate::expect::Expectation;
use crate::expr::Expr;
use crate::finding::Report;
use crate::program::{Loader, Program};
use crate::render::inert;
use crate::run::{self, Interest, Observer, Options, Step};
use crate::source::Sources;
use crate::toolchain::Target;
use crate::tracee::Launch;
use input::Input;
use interrupts::Interrupts;

#[derive(clap::Parser)]
#[command(
    after_help = "Examples:\n  dwcheck ./a.out debug\n  dwcheck ./prog-O2 debug --reference ./prog-O0 -- input.txt\n  \
                        echo 'next-finding' | dwcheck ./a.out debug\n\n`help` at the prompt lists the commands."
)]
pub struct Arguments {
    /// The unoptimized build by which `next-finding` and `salvage` judge
    #[arg(long, value_name = "FILE")]
    reference: Option<PathBuf>,
    /// The most memory for the record of the run. Past it, the oldest steps are dropped
    #[arg(long, value_name = "MEGABYTES", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(2..))]
    history: u32,
    #[command(flatten)]
    comparing: CompareOptions,
    /// The command that builds a source target; -g is added [default: the language's compiler at -O2]
    #[arg(long, value_name = "COMMAND")]
    cc: Option<String>,
    /// Look for sources whose recorded paths start with FROM under TO
    #[arg(long, value_name = "FROM=TO", value_parser = source_mapping)]
    source_map: Vec<(PathBuf, PathBuf)>,
    /// Bring a system library into scope, by the start of its file name
    #[arg(long, value_name = "NAME")]
    library: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    engine: EngineKind,
    /// The program's own arguments
    #[arg(last = true, value_name = "PROGRAM ARGUMENTS")]
    arguments: Vec<OsString>,
}

/// What is to happen after a command.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Ask,
    /// The journey goes on in the live program.
    Resume,
    Start(Goal),
    Quit,
}

struct Prompt<'s, 'a> {
    settings: &'s Arguments,
    target: &'s Target,
    reference: Option<&'s Target>,
    sources: &'s Sources,
    interrupts: &'s Interrupts,
    /// The target, then the libraries that have been seen.
    programs: Vec<&'a Program<'a>>,
    arguments: Vec<OsString>,
    program_input: Option<PathBuf>,
    input: Input<'a>,
    replay: Replay<'a>,
    /// Of the selected frame.
    depth: usize,
    /// How many more times the journey is to be made.
    repeats: u64,
    /// The last that was given to a breakpoint, a watch or a display.
    number: usize,
    displays: Vec<(usize, String)>,
    expectations: Vec<(Expectation, Option<String>)>,
    is_judged: bool,
    /// The locals at the last stop, to tell what has changed.
    shown: Vec<(usize, String)>,
    listed_until: Option<u32>,
    told_first: u64,
    told_damage: std::collections::BTreeSet<String>,
    leaving: Option<Next>,
    has_failed: bool,
}

fn say(text: impl AsRef<str>) -> Result<Next, Error> {
    writeln!(anstream::stdout(), "{}", inert(text.as_ref()))?;
    Ok(Next::Ask)
}

fn refuse<T>(text: impl Into<String>) -> Result<T, Error> {
    Err(Error::Request(text.into()))
}

pub fn run(path: &Path, settings: Arguments) -> Result<u8, Error> {
    let (target, reference) = match &settings.reference {
        Some(named) => {
            Target::with_reference(path, settings.cc.as_deref(), Some(named)).map(|(own, plain)| (own, Some(plain)))?
        }
        None => (Target::prepare(path, settings.cc.as_deref())?, None),
    };
    let program = Loader::lasting().open(&target.program)?;
    if !program.elf.is_runnable() {
        return Err(Error::NotRunnable(program.path.clone()));
    }
    let sources = target.sources(&settings.source_map);
    let interrupts = Interrupts::catch()?;
    let (displays, expectations, shown) = Default::default();
    let mut prompt = Prompt {
        settings: &settings,
        target: &target,
        reference: reference.as_ref(),
        sources: &sources,
        interrupts: &interrupts,
        programs: vec![program],
        arguments: settings.arguments.clone(),
        program_input: None,
        input: Input::open(program)?,
        replay: Replay::new((settings.history as usize) << 20),
        depth: 0,
        repeats: 0,
        number: 0,
        displays,
        expectations,
        is_judged: false,
        shown,
        listed_until: None,
        told_first: 1,
        told_damage: Default::default(),
        leaving: None,
        has_failed: false,
    };
    loop {
        match prompt.leaving.take().map_or_else(|| prompt.converse(None), Ok)? {
            Next::Start(goal) => {
                let ran = prompt.run_program(goal);
                prompt.tolerate(ran)?;
            }
            // A script must not pass with a command that was not carried out.
            _ => {
                prompt.tell_of_damage();
                return Ok(if prompt.has_failed && !prompt.input.is_terminal() { 2 } else { 0 });
            }
        }
    }
}

impl<'a> Prompt<'_, 'a> {
    fn converse(&mut self, live: Live<'_>) -> Result<Next, Error> {
        self.interrupts.note_running(false);
        self.replay.history.rest();
        self.tell_of_damage();
        while let Some(line) = self.input.line()? {
            self.interrupts.note_running(false);
            let next = self.execute(&line, live);
            match self.tolerate(next)? {
                Next::Ask => {}
                next => return Ok(next),
            }
        }
        Ok(Next::Quit)
    }

    fn tell_of_damage(&mut self) {
        for damage in self.programs.iter().flat_map(|program| program.damage()) {
            if self.told_damage.insert(damage.clone()) {
                complain(&damage);
                self.has_failed = true;
            }
        }
    }

    /// A mistake ends only its command.
    fn tolerate(&mut self, result: Result<Next, Error>) -> Result<Next, Error> {
        result.or_else(|error| {
            if matches!(error, Error::Output(_)) {
                return Err(error);
            }
            complain(&error.to_string());
            self.has_failed = true;
            Ok(Next::Ask)
        })
    }

    /// The program must not read the commands that are piped to us.
    fn open_program_input(&self) -> Result<std::fs::File, Error> {
        let path = self.program_input.as_deref().unwrap_or(Path::new("/dev/null"));
        std::fs::File::open(path).or_else(|error| refuse(format!("cannot read {}: {error}", path.display())))
    }

    fn launch(&self) -> Result<Launch, Error> {
        let input = (self.program_input.is_some() || !self.input.is_terminal()).then(|| self.open_program_input());
        let (program, arguments) = (self.target.program.clone(), self.arguments.clone());
        Ok(Launch { program, arguments, input: input.transpose()?, is_spared_ctrl_c: true, ..Launch::default() })
    }

    fn run_program(&mut self, goal: Goal) -> Result<Next, Error> {
        let (settings, interrupts) = (self.settings, self.interrupts);
        (self.replay.history, self.replay.point) = (History::new((settings.history as usize) << 20), None);
        (self.told_first, self.repeats) = (1, 0);
        self.replay.watches.retain(|watch| watch.frame.is_none());
        self.replay.watches.iter_mut().for_each(|watch| watch.restart());
        let journey = Journey { goal, is_forward: true, from: None, call: Default::default() };
        self.replay.travel(journey, None, &interrupts.cancels);
        interrupts.note_running(true);
        let options = Options {
            engine: settings.engine,
            libraries: &settings.library,
            interrupt: Some(&interrupts.kills),
            progress: Some(&|_, _| interrupts.tick()),
            ..Options::default()
        };
        let outcome = run::run(self.programs[0], self.launch()?, &options, self);
        if self.leaving.is_some() {
            return Ok(Next::Ask);
        }
        let history = &self.replay.history;
        (self.replay.point, self.depth) = ((history.now > 0).then(|| history.spot().point), 0);
        let report = Report::of_run(&outcome?, &options);
        let damage: Vec<String> = self.programs.iter().flat_map(|program| program.damage()).collect();
        report.shortfalls.iter().filter(|reason| !damage.contains(reason)).for_each(|reason| complain(reason));
        self.tell_of_dropping()?;
        let ending = report.program_exit.map_or("was ended".into(), |exit| exit.to_string());
        say(format!("The program {ending}. Its record ends at step {}.", self.replay.history.last))
    }

    fn parse(&self, text: &str, live: Live<'_>) -> Result<Expr, Error> {
        Ok(Expr::parse(&self.with_registers(text, live)?)?)
    }

    #[cold]
    fn halt(&mut self, reason: Reason, live: Live<'_>) -> Result<(), Error> {
        let next = self.arrive(reason, live);
        let next = match self.tolerate(next)? {
            Next::Ask => self.converse(live)?,
            next => next,
        };
        self.interrupts.note_running(next == Next::Resume);
        self.leaving = Some(next).filter(|next| *next != Next::Resume);
        self.leaving.map_or(Ok(()), |_| Err(Error::Interrupted))
    }
}

impl<'a> Observer<'a> for Prompt<'_, 'a> {
    const WANTS_ALL_WRITES: bool = true;

    fn watch(&mut self, program: &'a Program<'a>, _: &Modules<'a>, interest: &mut Interest<'a>) -> Result<(), Error> {
        program.functions().into_iter().for_each(|function| interest.function(function));
        if !self.programs.iter().any(|known| std::ptr::eq(*known, program)) {
            self.programs.push(program);
            self.place_breakpoints_in(program);
        }
        Ok(())
    }

    fn forget_sites(&mut self) {
        self.replay.history.forget_sites();
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<(), Error> {
        self.replay.history.record(step);
        let live = Some(step.frame.machine);
        self.replay.look(live, &self.interrupts.cancels).map_or(Ok(()), |reason| self.halt(reason, live))
    }
}
