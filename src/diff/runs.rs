//! Making the runs of a comparison. The reference's first run is real, and all others are given its world.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::record::Record;
use super::reference::{self, Recorder, Role};
use super::streams::{Captured, Difference};
use super::{Error, Setup};
use crate::limits::Limits;
use crate::program::Program;
use crate::report::{Report, Shortfall};
use crate::run;
use crate::tracee::world::{Log, Unreplayable, World};
use crate::tracee::{Exit, Launch, TwinTrees};

/// How a run has behaved, as seen from outside.
pub struct Behaviour {
    pub exit: Option<Exit>,
    output: Captured,
    has_had_children: bool,
}

impl Behaviour {
    /// Several processes may write their lines in any order.
    pub fn output_difference(&self, other: &Captured) -> std::io::Result<Option<Difference>> {
        if self.has_had_children && other.has_same_lines(&self.output)? {
            return Ok(None);
        }
        other.difference(&self.output)
    }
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
        Launch { program: program.path.clone(), output: output.output(), world, ..self.launch.clone() }
    }

    pub(super) fn in_tree(&self, twin_trees: Option<TwinTrees>) -> Self {
        Self { launch: Launch { twin_trees, ..self.launch.clone() }, ..self.clone() }
    }
}

type Run<'a> = (Record<'a>, Report, Behaviour);

fn run_once<'a>(
    program: &'a Program<'a>,
    setup: &Setup<'_>,
    options: reference::Options,
    world: World,
) -> Result<Run<'a>, Error> {
    let output = Captured::new()?;
    let launch = Launch { is_randomised: options.role == Role::Second, ..setup.launch(program, &output, world) };
    let mut recorder = Recorder::new(options, launch.twin_trees.as_ref().map(|trees| trees.given.clone()));
    let summary = run::run(program, launch, &setup.options, &mut recorder)?;
    let (has_had_children, report) = (summary.has_had_children, Report::of_run(summary));
    let behaviour = Behaviour { exit: report.program_exit(), output, has_had_children };
    Ok((recorder.finish(), report, behaviour))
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
    let beside = Setup { options: run::Options { limits, progress: None, ..setup.options }, ..setup.clone() };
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
    ) -> Result<Self, Error> {
        let options = reference::Options { role: Role::First, budget: setup.budget, rounds_loosely, keeps_every_visit };
        let earlier_run = setup.launch.world.log();
        let log = earlier_run.cloned().unwrap_or_default();
        let world = earlier_run.map_or(World::Recorded(log.clone()), World::after);
        let ((record, report, behaviour), second) = run_side_by_side(program, setup, options, (world, &log))?;
        let mut recording = Self {
            record,
            rounds_loosely,
            behaviour,
            repeats_exit: true,
            repeats_output: true,
            shortfalls: report.shortfalls,
            build_without_variables: report.build_without_variables,
            log,
        };
        if recording.behaviour.exit.is_some() {
            let (second, report, behaviour) = match second {
                Some(second) => second,
                None => {
                    run_once(program, setup, reference::Options { role: Role::Second, ..options }, recording.world())?
                }
            };
            recording.record.compare_with(&second);
            recording.repeats_exit = report.program_exit() == recording.behaviour.exit;
            recording.repeats_output = recording.behaviour.output_difference(&behaviour.output)?.is_none();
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
        World::after(&self.log)
    }
}
