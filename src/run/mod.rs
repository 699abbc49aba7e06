//! The one stepping loop. It runs the program natively to the code that an [`Observer`] cares about, and hands the
//! observer each instruction there. Limits, signals, libraries and the call stack are its business alone.

mod images;
mod interruptions;
mod libraries;
pub mod recording;
mod sites;
mod stack;
mod step;
mod stepper;
mod watchdog;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

pub use sites::{BySite, Interest, Site, SiteId};
pub use stack::{Call, PerCall, Transition};
pub use step::Step;
use stepper::Stepper;
use watchdog::Watchdog;

use crate::engine::{Engine, EngineKind};
use crate::eval::modules::Modules;
use crate::limits::Limits;
use crate::program::{self, Program};
use crate::tracee::{self, Exit, Launch, STOP_LIMIT};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is a library or an object file and cannot be run; name a program that uses it", .0.display())]
    NotRunnable(PathBuf),
    #[error(transparent)]
    Program(#[from] program::Error),
    #[error(transparent)]
    Tracee(#[from] tracee::Error),
}

pub trait Observer<'a> {
    type Error: From<Error>;
    /// Whether [`Step::all_written`] is wanted.
    const WANTS_ALL_WRITES: bool = false;

    /// Adds what it wants to see of a module that has been loaded for the first time.
    fn watch(
        &mut self,
        program: &'a Program<'a>,
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) -> Result<(), Self::Error>;

    /// A module has come or gone. Names may mean something else now, and sites are numbered anew.
    fn forget_sites(&mut self) {}

    /// A new thread, in a child process, goes on in the calls that another has under way.
    fn fork(&mut self, _parent: u32, _child: u32) {}

    /// No more modules can come, or the run has ended. This is the time to object to names that were not found.
    fn all_loaded(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Sees one watched instruction before it runs. A `Break` ends the run, and kills the program.
    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<ControlFlow<()>, Self::Error>;

    /// A change to make to the program before the instruction that has just been observed.
    #[inline(always)]
    fn edit(&mut self) -> Option<Edit> {
        None
    }

    /// The program is about to run by itself, and may write where the observer does.
    fn pause(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// What an observer wants changed before the instruction runs.
pub enum Edit {
    /// This instruction need not be shown again, nor counted, and the program may run it by itself.
    Unwatch,
    /// From now on this instruction is counted and not shown, unless a call, a return or an indirect jump leads to it.
    Skip,
    Fill {
        range: std::ops::Range<u64>,
        byte: u8,
    },
    Register(crate::x86::Reg, u64),
}

#[derive(Clone, Copy, Default)]
pub struct Options<'o> {
    pub engine: EngineKind,
    pub limits: Limits<'o>,
    /// System libraries to bring into scope, by the starts of their file names.
    pub libraries: &'o [String],
    /// Whether the user's other programs run unwatched, even if they have debug info.
    pub follows_only_target: bool,
    /// The run is ended once it has taken no step for this long.
    pub idle_limit: Option<Duration>,
    /// The address of a word in which the program counts its inputs, if it does.
    pub input_number_at: Option<u64>,
    /// This is called from another thread, a few times a second, with the time and the steps so far.
    pub progress: Option<&'o (dyn Fn(Duration, u64) + Sync)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(Exit),
    ByObserver,
    Cutoff(Cutoff),
}

impl Ending {
    /// Whether the run went as far as it was meant to, so that what it did not reach is not reached at all.
    pub fn is_complete(self) -> bool {
        !matches!(self, Self::Cutoff(_))
    }
}

/// Why a run ended before the program had done its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cutoff {
    #[error("the run hit the limit of {0} steps (--max-steps)")]
    StepLimit(u64),
    #[error("the run hit the time limit of {} s (--timeout)", .0.as_secs_f64())]
    Timeout(Duration),
    #[error("the program did nothing for {} s, and seems to wait for another", .0.as_secs())]
    Blocked(Duration),
    #[error("the run was interrupted")]
    Interrupted,
    #[error("the program stopped itself, and nothing continued it in {} s", STOP_LIMIT.as_secs())]
    Stopped,
    #[error("the program {0} before it reached its entry point; the dynamic loader may have failed to start it")]
    NeverStarted(Exit),
}

pub struct Summary {
    pub steps: u64,
    pub ending: Ending,
    pub has_had_children: bool,
    /// How many watched children were still running some time after the program had ended.
    pub survivors: usize,
    /// Debug info that could not be read, and so was not observed.
    pub damage: Vec<String>,
    /// The target's path, if no module in scope describes any variable.
    pub target_without_variables: Option<PathBuf>,
}

pub fn require_runnable(program: &Program<'_>) -> Result<(), Error> {
    if program.elf.is_runnable() { Ok(()) } else { Err(Error::NotRunnable(program.path.clone())) }
}

pub fn run<'a, O: Observer<'a>>(
    program: &'a Program<'a>,
    mut launch: Launch,
    options: &Options<'_>,
    observer: &mut O,
) -> Result<Summary, O::Error> {
    require_runnable(program)?;
    if program.elf.mentions_symbol("__asan_init") || program.elf.mentions_symbol("__lsan_init") {
        launch.turn_off_leak_checks();
    }
    let stands_for = launch.stands_for.clone();
    let engine = Engine::start(launch, options.engine).map_err(Error::from)?;
    let watchdog = Watchdog::new(options, engine.tracee.pid());
    let mut stepper = Stepper::new(engine, program, stands_for, options);
    let mut ending = watchdog.guard(|| {
        loop {
            if let ControlFlow::Break(ending) = stepper.take_turn(observer)? {
                return Ok::<_, O::Error>(ending);
            }
            // The watchdog cannot kill a program that has ended and left children.
            if let Some(cutoff) = watchdog.verdict() {
                return Ok(Ending::Cutoff(cutoff));
            }
            watchdog.note_steps(stepper.steps);
            observer.pause()?;
        }
    })?;
    if let Some(cutoff) = watchdog.verdict() {
        ending = Ending::Cutoff(cutoff);
    } else if options.limits.is_interrupted() && ending != Ending::ByObserver {
        // Ctrl-C reaches the program too, and may end it before the watchdog looks.
        ending = Ending::Cutoff(Cutoff::Interrupted);
    }
    if matches!(ending, Ending::Exited(_)) {
        stepper.libraries.settle(observer)?;
    }
    Ok(Summary {
        steps: stepper.steps,
        ending,
        has_had_children: stepper.engine.tracee.has_relatives(),
        survivors: stepper.engine.family.survivors.watched,
        damage: stepper.libraries.damage(),
        target_without_variables: stepper.libraries.lack_variables().then(|| program.path.clone()),
    })
}
