//! A program with all the processes that descend from it, and whose turn it is among those.
//!
//! Every descendant is traced, since any may execute a program that is to be watched. One that is not watched stops
//! only when it forks, executes or gets a signal.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::{Error, Exit, Launch, Pid, STOP_LIMIT, Tracee, kill_process};

/// A process that has work keeps the turn for this long, since a change of process empties caches.
const SLICE: Duration = Duration::from_millis(10);
const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// Processes that outlive the program are followed for at most this long.
const AFTERLIFE: Duration = Duration::from_secs(10);
/// They are let go sooner once they have all been quiet for this long, if one is watched and if none is.
const QUIET_WATCHED: Duration = Duration::from_secs(2);
const QUIET_UNWATCHED: Duration = Duration::from_millis(100);

/// This differs from that of every other process of the run, even if the kernel's ID is used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProcessId(pub(super) u32);

impl ProcessId {
    pub const FIRST: Self = Self(0);
}

pub enum Event {
    /// A watched process has a child with a copy of its memory.
    Copied { parent: ProcessId, child: ProcessId },
    /// A new thread goes on in the calls of another, as after `fork` and `vfork`.
    Forked { parent: u32, child: u32 },
    /// The files are those that the process had mapped at its end, if the launch has asked for them.
    Ended { process: ProcessId, exit: Exit, files: Vec<PathBuf> },
}

/// How many processes were still running when the run ended.
#[derive(Clone, Copy, Default)]
pub struct Survivors {
    pub watched: usize,
    pub unwatched: usize,
}

pub struct Family {
    /// The processes other than the current one, which the caller holds.
    others: VecDeque<Tracee>,
    first_pid: Pid,
    slice_started: Instant,
    last_work: Instant,
    /// What has happened since the caller last emptied this, in order.
    pub events: Vec<Event>,
    /// How and when the program itself has ended.
    ending: Option<(Exit, Instant)>,
    /// Whether we ended it because it had stopped, and stayed so.
    pub was_left_stopped: bool,
    pub survivors: Survivors,
}

impl Family {
    /// Starts the program, stopped before its first instruction.
    pub fn start(launch: Launch) -> Result<(Self, Tracee), Error> {
        let first = Tracee::start(launch)?;
        let family = Self {
            others: VecDeque::new(),
            first_pid: first.pid,
            slice_started: Instant::now(),
            last_work: Instant::now(),
            events: Vec::new(),
            ending: None,
            was_left_stopped: false,
            survivors: Survivors::default(),
        };
        Ok((family, first))
    }

    pub fn exit(&self) -> Option<Exit> {
        self.ending.map(|(exit, _)| exit)
    }

    /// Makes `current` the process of the next thread to step, and gives that thread with its number. Gives `None` at
    /// the end of the run.
    pub fn next_turn(&mut self, current: &mut Tracee) -> Result<Option<(Pid, Option<u32>)>, Error> {
        current.pinning.release();
        loop {
            self.take_news(current);
            match self.ending {
                // A limit or Ctrl-C ends all the processes at once.
                Some((Exit::Signal(libc::SIGKILL | libc::SIGINT), _)) => return Ok(None),
                Some((_, ended_at)) if self.is_over(current, ended_at) => {
                    return self.give_up_survivors(current).map(|()| None);
                }
                _ => {}
            }
            if !self.choose(current)? {
                self.wait(current)?;
                continue;
            }
            let turn = current.next_turn()?;
            self.last_work = Instant::now();
            if turn.is_some() {
                self.take_news(current);
                current.memory.catch_up();
                return Ok(turn);
            }
        }
    }

    fn take_news(&mut self, current: &mut Tracee) {
        self.events.append(&mut current.events);
        self.others.extend(current.newborns.drain(..));
        if current.id == ProcessId::FIRST
            && self.ending.is_none()
            && let Some(exit) = current.exit
        {
            self.ending = Some((exit, Instant::now()));
        }
    }

    fn living<'f>(&'f self, current: &'f Tracee) -> impl Iterator<Item = &'f Tracee> {
        self.others.iter().chain([current]).filter(|process| process.exit.is_none())
    }

    fn is_over(&self, current: &Tracee, ended_at: Instant) -> bool {
        let has_watched = self.living(current).any(|process| process.is_watched);
        let quiet_limit = if has_watched { QUIET_WATCHED } else { QUIET_UNWATCHED };
        let is_quiet = self.last_work.elapsed() > quiet_limit && !self.living(current).any(Tracee::has_work);
        self.living(current).next().is_none() || is_quiet || ended_at.elapsed() > AFTERLIFE
    }

    /// Makes a process that has work the current one. Gives false if none has.
    fn choose(&mut self, current: &mut Tracee) -> Result<bool, Error> {
        current.notice_continuation();
        if current.has_work() && (self.others.is_empty() || self.slice_started.elapsed() < SLICE) {
            return Ok(true);
        }
        if !self.others.is_empty() {
            current.kin.mail.gather()?;
        }
        for process in &mut self.others {
            process.notice_continuation();
        }
        self.slice_started = Instant::now();
        let position = self.others.iter().position(Tracee::has_work);
        let Some(next) = position.and_then(|position| self.others.remove(position)) else {
            return Ok(current.has_work());
        };
        let last = std::mem::replace(current, next);
        if last.exit.is_none() {
            self.others.push_back(last);
        }
        current.news.mappings_may_differ = true;
        Ok(true)
    }

    /// No status tells that a stopped process has been continued, or that a time is up, so those are polled for.
    fn wait(&mut self, current: &Tracee) -> Result<(), Error> {
        if self.ending.is_none() && self.living(current).all(|process| process.stopped_since.is_none()) {
            return Ok(current.kin.mail.await_more()?);
        }
        let is_left_stopped =
            |process: &Tracee| process.stopped_since.is_some_and(|since| since.elapsed() > STOP_LIMIT);
        if self.living(current).any(|process| process.id == ProcessId::FIRST && is_left_stopped(process)) {
            self.was_left_stopped = true;
            kill_process(self.first_pid);
        }
        std::thread::sleep(POLL_INTERVAL);
        Ok(current.kin.mail.gather()?)
    }

    /// A program that has ended by itself may leave children, as it would untraced. One that has crashed leaves none.
    fn give_up_survivors(&mut self, current: &mut Tracee) -> Result<(), Error> {
        loop {
            if current.exit.is_none() && !current.threads.is_empty() {
                self.survivors.watched += usize::from(current.is_watched);
                self.survivors.unwatched += usize::from(!current.is_watched);
                if let Some(Exit::Code(_)) = self.exit() {
                    current.let_go()?;
                }
            }
            self.take_news(current);
            let Some(next) = self.others.pop_front() else { return Ok(()) };
            *current = next;
        }
    }
}
