//! Running a test command natively, and recording each start of a program that is to be examined afterwards.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::watchdog::Watchdog;
use super::{Cutoff, Ending, Error, Options};
use crate::tracee::world::Log;
use crate::tracee::{Event, Exit, Family, Invocation, Launch, ProcessId, Tracee};

/// One process that the command has started.
pub struct Test {
    pub invocation: Arc<Invocation>,
    /// This is `None` for another's program that has only turned out to load one of the wanted libraries.
    pub log: Option<Arc<Log>>,
    /// This is `None` if it has executed another program, or has outlived the command.
    pub exit: Option<Exit>,
    pub duration: Duration,
}

pub struct Recording {
    pub tests: Vec<Test>,
    pub ending: Ending,
    /// Whether a process has outlived the command, and may have started tests since.
    pub has_survivors: bool,
}

struct Recorder<'r> {
    is_wanted: &'r dyn Fn(&Path) -> bool,
    running: FxHashMap<ProcessId, (Test, Instant)>,
    finished: Vec<Test>,
    /// How many more bytes the logs may take.
    budget: usize,
}

/// Runs a command. A process is recorded if `is_wanted` holds for its executable, and is listed too if that holds for
/// one of its libraries. Once the logs take `budget` bytes, later ones are discarded.
pub fn record(
    mut launch: Launch,
    options: &Options<'_>,
    budget: usize,
    is_wanted: &dyn Fn(&Path) -> bool,
) -> Result<Recording, Error> {
    launch.notes_files_at_exit = true;
    launch.turn_off_leak_checks();
    let (mut family, mut current) = Family::start(launch)?;
    let mut recorder = Recorder { is_wanted, running: FxHashMap::default(), finished: Vec::new(), budget };
    let watchdog = Watchdog::new(options, current.pid());
    watchdog.guard(|| {
        loop {
            let turn = family.next_turn(&mut current)?;
            for event in family.events.drain(..) {
                if let Event::Ended { process, exit, files } = event {
                    recorder.finish(process, Some(exit), &files);
                }
            }
            match turn {
                None => return Ok::<_, Error>(()),
                Some(_) if current.news.has_new_image => recorder.start(&mut current)?,
                Some((tid, _)) => current.release(tid),
            }
        }
    })?;
    for process in Vec::from_iter(recorder.running.keys().copied()) {
        recorder.finish(process, None, &[]);
    }
    let ending = match (watchdog.verdict(), family.exit()) {
        (Some(cutoff), _) => Ending::Cutoff(cutoff),
        _ if options.limits.is_interrupted() => Ending::Cutoff(Cutoff::Interrupted),
        (None, Some(exit)) if !family.was_left_stopped => Ending::Exited(exit),
        _ => Ending::Cutoff(Cutoff::Stopped),
    };
    Ok(Recording { tests: recorder.finished, ending, has_survivors: family.survivors.unwatched > 0 })
}

impl Recorder<'_> {
    fn start(&mut self, process: &mut Tracee) -> Result<(), Error> {
        process.news.has_new_image = false;
        self.finish(process.id, None, &[]);
        let invocation = Arc::new(Invocation::of(process.pid()));
        let mut test = Test { invocation, log: None, exit: None, duration: Duration::ZERO };
        if (self.is_wanted)(&test.invocation.executable) {
            process.record(test.log.insert(Arc::default()).clone())?;
        } else {
            process.leave_alone();
        }
        self.running.insert(process.id, (test, Instant::now()));
        Ok(())
    }

    fn finish(&mut self, process: ProcessId, exit: Option<Exit>, files: &[PathBuf]) {
        let Some((test, start)) = self.running.remove(&process) else { return };
        if let Some(log) = &test.log {
            log.close();
            match self.budget.checked_sub(log.size()) {
                Some(left) if log.unreplayable().is_none() => self.budget = left,
                _ => log.discard(),
            }
        } else if !files.iter().any(|file| (self.is_wanted)(file)) {
            return;
        }
        self.finished.push(Test { exit, duration: start.elapsed(), ..test });
    }
}
