//! `dwcheck TARGET debug`: a prompt that is also the observer of the run. While the program is alive, the prompt is
//! called from the step at which it stands.

mod commands;
mod frames;
mod input;
mod inspect;
mod interrupts;
mod judging;
mod moving;
mod points;
mod symbols;
mod values;

use std::ffi::OsString;
use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;

use crate::compiler::Target;
use crate::error::Error;
use crate::eval::modules::Modules;
use crate::expect::Expectation;
use crate::expr::bind::Bound;
use crate::files;
use crate::jobs::Settings;
use crate::limits::Limits;
use crate::program::{Loader, Program};
use crate::render::inert;
use crate::render::terminal::complain;
use crate::replay::history::History;
use crate::replay::moment::Live;
use crate::replay::{Goal, Motion, Reason, Replay};
use crate::run::{self, Edit, Ending, Interest, Observer, Options, Step};
use crate::source::Sources;
use crate::tracee::world::{Log, World};
use crate::tracee::{self, Launch, Output};
use input::Input;
use interrupts::Interrupts;
use judging::{Bookmark, Postponed};

/// What is to happen after a command.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Ask,
    /// The motion goes on in the live program.
    Resume,
    Start(Goal),
    Quit,
}

struct Prompt<'s, 'a> {
    settings: Settings<'s>,
    /// The most bytes that the record of a run may take.
    history_budget: usize,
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
    /// The depth of the selected frame.
    depth: usize,
    /// How many more times the motion is to be made.
    repeats: u64,
    /// The last number that was given to a breakpoint, a watch or a display.
    number: usize,
    displays: Vec<(usize, String)>,
    expectations: Vec<(Expectation, Option<String>)>,
    is_judged: bool,
    /// How the program meets the world, from its start until `run` asks for another run.
    world: Option<World>,
    /// While this is set, the program runs to its end unobserved.
    postponed: Option<Postponed<'a>>,
    /// While this is set, a replay is on its way back there.
    bookmark: Option<Bookmark<'a>>,
    /// The values that have been printed, each under the name that its `$` stands for.
    values: Vec<(String, Bound<'a>)>,
    /// The step at which the last motion began.
    departure: u64,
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

/// Why a command was not carried out. It is only ever shown to the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

fn refuse<T>(text: impl Into<String>) -> Result<T, Error> {
    Err(Error::refused(Refusal(text.into())))
}

pub fn run(
    target: &Target,
    reference: Option<&Target>,
    settings: Settings<'_>,
    history_megabytes: u32,
    scripts: &[PathBuf],
) -> Result<u8, Error> {
    let program = Loader::lasting().open(&target.program)?;
    run::require_runnable(program)?;
    let sources = target.sources(settings.source_map);
    let history_budget = (history_megabytes as usize) << 20;
    let interrupts = Interrupts::catch()?;
    let mut prompt = Prompt {
        settings: settings.clone(),
        history_budget,
        target,
        reference,
        sources: &sources,
        interrupts: &interrupts,
        programs: vec![program],
        arguments: settings.arguments.into(),
        program_input: None,
        input: Input::open(program)?,
        replay: Replay::new(history_budget),
        depth: 0,
        repeats: 0,
        number: 0,
        displays: Vec::new(),
        expectations: Vec::new(),
        is_judged: false,
        world: None,
        postponed: None,
        bookmark: None,
        values: Vec::new(),
        departure: 0,
        shown: Vec::new(),
        listed_until: None,
        told_first: 1,
        told_damage: Default::default(),
        leaving: None,
        has_failed: false,
    };
    for script in scripts.iter().rev() {
        prompt.input.insert_file(script)?;
    }
    loop {
        match prompt.leaving.take().map_or_else(|| prompt.read_commands(None), Ok)? {
            Next::Start(goal) => {
                let ran = prompt.run_program(goal);
                prompt.tolerate(ran)?;
            }
            // A script must not pass with a command that was not carried out.
            _ => {
                prompt.report_damage();
                return Ok(if prompt.has_failed && !prompt.input.is_terminal() { 2 } else { 0 });
            }
        }
    }
}

impl<'a> Prompt<'_, 'a> {
    fn read_commands(&mut self, live: Live<'_>) -> Result<Next, Error> {
        self.interrupts.note_running(false);
        self.replay.history.renew_credit();
        self.report_damage();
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

    fn report_damage(&mut self) {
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
    fn open_program_input(&self) -> Result<tracee::Input, Error> {
        let Some(path) = &self.program_input else { return Ok(tracee::Input::Nothing) };
        let file = std::fs::File::open(path).map_err(files::Error::reading(path))?;
        Ok(tracee::Input::Seekable(file.into(), 0))
    }

    /// A new run is recorded. Any other is the same run again, whose output has been shown.
    fn launch(&mut self) -> Result<Launch, Error> {
        let world = self.world.get_or_insert_with(|| World::Recorded(Log::with_input().into())).clone();
        let output = if let World::Recorded(_) = world { Output::Inherited } else { Output::Discarded };
        let shares_terminal = self.program_input.is_none() && self.input.is_terminal();
        let input = if shares_terminal { tracee::Input::default() } else { self.open_program_input()? };
        let (program, arguments) = (self.target.program.clone(), self.arguments.clone());
        Ok(Launch { program, arguments, input, output, world, is_spared_ctrl_c: true, ..Launch::default() })
    }

    fn run_program(&mut self, goal: Goal) -> Result<Next, Error> {
        let interrupts = self.interrupts;
        self.replay.history = History::new(self.history_budget);
        self.replay.point = None;
        self.told_first = 1;
        self.repeats = 0;
        if self.world.is_none() {
            self.replay.watches.retain(|watch| watch.frame.is_none());
        }
        for watch in &mut self.replay.watches {
            watch.restart();
        }
        let motion = Motion { goal, is_forward: true, from: None, call: Default::default() };
        self.replay.travel(motion, None, &interrupts.cancels);
        interrupts.note_running(true);
        let options = Options {
            limits: Limits { interrupt: Some(&interrupts.kills), ..Limits::default() },
            progress: Some(&|_, _| interrupts.tick()),
            ..self.settings.run
        };
        let outcome = self.launch().and_then(|launch| run::run(self.programs[0], launch, &options, self));
        self.bookmark = None;
        if let Some(World::Recorded(log)) = &self.world {
            log.close();
            // What was cut short has no end to replay, so the next command that judges makes a new run.
            let has_ended = outcome.as_ref().is_ok_and(|summary| matches!(summary.ending, Ending::Exited(_)));
            self.world = has_ended.then(|| World::after(log));
        }
        if let Some(Postponed { line, place }) = self.postponed.take()
            && self.world.is_some()
        {
            self.input.insert(line);
            self.bookmark = place;
            self.leaving = place.map(|place| Next::Start(Goal::Step(place.step)));
            return Ok(Next::Ask);
        }
        if self.leaving.is_some() {
            return Ok(Next::Ask);
        }
        let history = &self.replay.history;
        self.replay.point = (history.now > 0).then(|| history.spot().point);
        self.depth = 0;
        let ending = outcome?.ending;
        if let Ending::Cutoff(cutoff) = ending {
            complain(&cutoff.to_string());
        }
        self.report_dropped_steps()?;
        let ending = if let Ending::Exited(exit) = ending { exit.to_string() } else { "was ended".into() };
        say(format!("The program {ending}. Its record ends at step {}.", self.replay.history.last))
    }

    #[cold]
    fn halt(&mut self, reason: Reason, live: Live<'_>) -> Result<ControlFlow<()>, Error> {
        let next = match self.bookmark.take() {
            Some(Bookmark { point, depth, .. }) if point.address == self.replay.history.spot().point.address => {
                (self.replay.point, self.depth) = (Some(point), depth);
                Ok(Next::Ask)
            }
            // Threads may take other turns in a replay, and then it has come to another place.
            _ => self.arrive(reason, live),
        };
        let next = match self.tolerate(next)? {
            Next::Ask => self.read_commands(live)?,
            next => next,
        };
        self.interrupts.note_running(next == Next::Resume);
        if next == Next::Resume {
            return Ok(ControlFlow::Continue(()));
        }
        self.leaving = Some(next);
        Ok(ControlFlow::Break(()))
    }
}

impl<'a> Observer<'a> for Prompt<'_, 'a> {
    type Error = Error;
    const WANTS_ALL_WRITES: bool = true;

    fn watch(&mut self, program: &'a Program<'a>, _: &Modules<'a>, interest: &mut Interest<'a>) -> Result<(), Error> {
        interest.program(program);
        if !self.programs.iter().any(|known| std::ptr::eq(*known, program)) {
            self.programs.push(program);
            self.place_breakpoints_in(program);
        }
        Ok(())
    }

    fn forget_sites(&mut self) {
        self.replay.history.forget_sites();
    }

    fn edit(&mut self) -> Option<Edit> {
        self.postponed.as_ref().map(|_| Edit::Unwatch)
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<ControlFlow<()>, Error> {
        if self.postponed.is_some() {
            return Ok(ControlFlow::Continue(()));
        }
        self.replay.history.record(step);
        let live = Some(step.frame.machine);
        self.replay
            .look(live, &self.interrupts.cancels)
            .map_or(Ok(ControlFlow::Continue(())), |reason| self.halt(reason, live))
    }
}
