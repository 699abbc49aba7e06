//! Making the runs of a comparison. The reference's first run is real, and all others are given its world.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::record::Record;
use super::reference::{self, Recorder, Role};
use super::streams::Captured;
use super::{Error, Setup};
use crate::limits::Limits;
use crate::program::Program;
use crate::report::{Report, Shortfall};
use crate::run;
use crate::tracee::world::{Log, Unreplayable, World};
use crate::tracee::{Exit, Launch};

/// How a run has behaved, as seen from outside.
pub struct Behaviour {
    pub exit: Option<Exit>,
    pub output: Captured,
}

/// What the two runs of a reference have shown.
pub struct Recording<'a> {
    pub record: Record<'a>,
    pub rounds_loosely: bool,
    pub behaviour: Behaviour,
    /// Whether the second run ended as the first did, and whether it wrote the same.
    pub repeats_exit: bool,
    pub repeats_output: bool,
    pub shortfalls: Vec<Shortfall>,
    pub build_without_variables: Option<PathBuf>,
    log: Arc<Log>,
}

impl Setup<'_> {
    pub(super) fn launch(&self, program: &Program<'_>, output: &Captured, world: World) -> Launch {
        Launch {
            program: program.path.clone(),
            name: Some(self.name.into()),
            arguments: self.arguments.into(),
            input: self.input.clone(),
            output: output.output(),
            world,
            ..Launch::default()
        }
    }
}

type Run<'a> = (Record<'a>, Report, Captured);

fn run_once<'a>(
    program: &'a Program<'a>,
    setup: &Setup<'_>,
    options: reference::Options,
    world: World,
) -> Result<Run<'a>, Error> {
    let output = Captured::new()?;
    let launch = Launch { is_randomised: options.role == Role::Second, ..setup.launch(program, &output, world) };
    let mut recorder = Recorder::new(options);
    let summary = run::run(program, launch, setup.options, &mut recorder)?;
    Ok((recorder.finish(), Report::of_run(summary), output))
}

/// Makes the first run, and beside it the second, which waits for each answer from outside until the first has had it.
/// There is no second run if the first is cut short or cannot be replayed.
fn run_side_by_side<'a>(
    program: &'a Program<'a>,
    setup: &Setup<'_>,
    options: reference::Options,
    (world, log): (World, &Arc<Log>),
) -> Result<(Run<'a>, Option<Run<'a>>), Error> {
    const TICK: Duration = Duration::from_millis(50);
    let is_abandoned = AtomicBool::new(false);
    let limits = Limits { interrupt: Some(&is_abandoned), ..setup.options.limits };
    let beside = Setup { options: &run::Options { limits, progress: None, ..*setup.options }, ..*setup };
    let (sender, receiver) = channel();
    std::thread::scope(|scope| {
        if log.unreplayable().is_none() {
            let options = reference::Options { role: Role::Second, ..options };
            // The receiver outlives this thread, so sending cannot fail.
            scope.spawn(move || drop(sender.send(run_once(program, &beside, options, World::Replayed(log.clone())))));
        } else {
            drop(sender);
        }
        let first = run_once(program, setup, options, world);
        log.close();
        let is_wanted =
            log.unreplayable().is_none() && first.as_ref().is_ok_and(|(_, report, _)| report.program_exit().is_some());
        loop {
            is_abandoned.store(!is_wanted || setup.options.limits.is_interrupted(), Ordering::Relaxed);
            match receiver.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                Ok(second) if is_wanted => return Ok((first?, Some(second?))),
                _ => return Ok((first?, None)),
            }
        }
    })
}

impl<'a> Recording<'a> {
    pub fn make(
        program: &'a Program<'a>,
        setup: &Setup<'_>,
        rounds_loosely: bool,
        keeps_every_visit: bool,
        earlier_run: Option<Arc<Log>>,
    ) -> Result<Self, Error> {
        let options = reference::Options { role: Role::First, budget: setup.budget, rounds_loosely, keeps_every_visit };
        let world = earlier_run.as_ref().map(later_world);
        let log = earlier_run.unwrap_or_default();
        let world = world.unwrap_or(World::Recorded(log.clone()));
        let ((record, report, output), second) = run_side_by_side(program, setup, options, (world, &log))?;
        let mut recording = Self {
            record,
            rounds_loosely,
            behaviour: Behaviour { exit: report.program_exit(), output },
            repeats_exit: true,
            repeats_output: true,
            shortfalls: report.shortfalls,
            build_without_variables: report.build_without_variables,
            log,
        };
        if recording.behaviour.exit.is_some() {
            let (second, report, output) = match second {
                Some(second) => second,
                None => run_once(program, setup, reference::Options { role: Role::Second, ..options }, World::Real)?,
            };
            recording.record.compare_with(&second);
            recording.repeats_exit = report.program_exit() == recording.behaviour.exit;
            recording.repeats_output = output.difference(&recording.behaviour.output)?.is_none();
            if report.program_exit().is_none() {
                recording.shortfalls = report.shortfalls;
                recording.behaviour.exit = None;
            }
        }
        Ok(recording)
    }

    pub fn unreplayable(&self) -> Option<Unreplayable> {
        self.log.unreplayable()
    }

    /// The world for a later run.
    pub fn world(&self) -> World {
        later_world(&self.log)
    }
}

fn later_world(log: &Arc<Log>) -> World {
    if log.unreplayable().is_some() { World::Real } else { World::Replayed(log.clone()) }
}
