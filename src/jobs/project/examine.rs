//! Running each recorded test again under a job's checks, and making one report of them all.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Project;
use crate::compiler::tool;
use crate::error::Error;
use crate::jobs::Settings;
use crate::jobs::workers::{self, Share};
use crate::report::{Finding, Place, Purpose, Report, Shortfall, TestRuns, Union, Unjudged, rules};
use crate::run::recording::{self, Recording, Test};
use crate::run::{self, Cutoff, Ending};
use crate::tracee::world::{Unreplayable, World};
use crate::tracee::{Exit, Output};

/// A test that is run again may wait for a program that is no longer there. It is given up once it has been idle for
/// this long, and for twice its own time besides.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// The most that is kept of what all the tests have read. Later tests really run again.
const MAX_RECORDED: usize = 1 << 30;
const MAX_NAME_LENGTH: usize = 300;

pub enum Status<'s> {
    Running {
        command: &'s str,
        folder: &'s Path,
    },
    /// The command has failed in the tree of another build.
    Failed {
        folder: &'s Path,
        errors: &'s str,
    },
    Examined(Examined<'s>),
}

pub struct Examined<'e> {
    pub name: &'e str,
    /// This counts from 1.
    pub number: usize,
    pub tests: usize,
    pub duration: Duration,
    pub fate: Fate,
    /// Those that an earlier build has too are not counted.
    pub errors_so_far: usize,
}

#[derive(Clone, Copy)]
pub enum Fate {
    Clean,
    Wrong,
    NotJudged,
    /// It lacks the function or the line that the job is limited to.
    PassedOver,
}

pub type Progress<'p> = &'p dyn Fn(Status<'_>);

/// The reports on the target and on an earlier build.
type Reports = (Report, Option<Report>);

#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("another program ends it, or sends it a signal, and that does not happen again")]
    Signalled,
    #[error("it {first} in the test suite, and {again} when it is run again")]
    EndsOtherwise { first: Exit, again: Exit },
}

#[derive(Debug, thiserror::Error)]
#[error("`{command}` {exit}, and had started no program that lies in {}", root.display())]
struct NoTests {
    command: String,
    exit: Exit,
    root: std::path::PathBuf,
}

/// What the tests that have been examined add up to.
#[derive(Default)]
struct Sum {
    after: Union,
    before: Union,
    runs: TestRuns,
    /// The first test's objection to a name in `--in` or `--at`. It counts only if no test has that name.
    unknown_name: Option<Error>,
}

impl Project {
    /// `job` judges one of the project's programs, with settings that repeat one of its runs.
    pub(super) fn examine(
        &self,
        settings: &Settings<'_>,
        share: Share,
        progress: Progress<'_>,
        job: impl Fn(&Path, &Settings<'_>) -> Result<Reports, Error> + Sync,
    ) -> Result<Report, Error> {
        progress(Status::Running { command: &self.command, folder: &self.root });
        let quietly = run::Options { progress: None, ..settings.run };
        let Recording { tests, ending, has_survivors } =
            recording::record(self.launch(settings), &quietly, MAX_RECORDED, &|path| self.has(path))?;
        let exit = match ending {
            Ending::Exited(exit) => exit,
            Ending::Cutoff(cutoff) => return Err(Error::refused(cutoff)),
            Ending::ByObserver => unreachable!("a recording has no observer"),
        };
        if tests.is_empty() {
            return Err(Error::refused(NoTests { command: self.command.clone(), exit, root: self.root.clone() }));
        }
        let (tests, digest) = self.share_of(tests, share);

        // A test that really runs again has its effects again, and two such could get in each other's way.
        let turn = std::sync::Mutex::new(());
        let work = |test: &Test| {
            let is_replayed = test.log.as_ref().is_some_and(|log| log.unreplayable().is_none());
            let _turn = (!is_replayed).then(|| turn.lock());
            let start = Instant::now();
            (self.name_of(test), run_again(test, settings, &job), start.elapsed())
        };
        let (mut sum, mut number) = (Sum::default(), 0);
        let due = tests.iter().take_while(|_| !settings.limits().is_interrupted());
        workers::run_in_order(due, share.jobs.min(tests.len()), work, |(name, result, duration)| {
            number += 1;
            let fate = sum.add(&name, result);
            let errors_so_far = sum.before.count_new_errors(sum.after.findings());
            progress(Status::Examined(Examined {
                name: &name,
                number,
                tests: tests.len(),
                duration,
                fate,
                errors_so_far,
            }));
            Ok(())
        })?;
        sum.runs.digest = digest;
        let mut report = self.conclude(sum, exit, settings, share)?;
        let mut warn = |message: String| {
            report.findings.push(Finding::new(rules::TEST_NOT_JUDGED, message, Place::default()));
            report.is_partial = true;
        };
        if exit != Exit::Code(0) {
            warn(format!("`{}` {exit}, and may not have run all the tests", self.command));
        }
        if has_survivors {
            warn(format!("`{}` left a process running, and no test that this starts later is judged", self.command));
        }
        Ok(report)
    }

    /// Gives a shard's tests in order, and a digest of all the tests. Each shard runs the command for itself, so tests
    /// that differ only in their input or in paths outside the tree, such as temporary ones, stay together.
    fn share_of(&self, mut tests: Vec<Test>, share: Share) -> (Vec<Test>, u32) {
        let identity = |test: &Test| {
            let invocation = &test.invocation;
            let paths = [&invocation.executable, &invocation.folder].map(AsRef::as_ref).into_iter();
            let mut identity = String::new();
            for word in paths.chain(invocation.arguments.iter().map(Path::new)) {
                let word = word.to_string_lossy().replace(&*self.root.to_string_lossy(), ".");
                identity += if word.starts_with('/') { "/" } else { word.split("=/").next().unwrap_or_default() };
                identity.push('\0');
            }
            identity
        };
        tests.sort_by(|left, right| left.invocation.cmp(&right.invocation));
        let mut groups: BTreeMap<String, Vec<Test>> = BTreeMap::new();
        for test in tests {
            groups.entry(identity(&test)).or_default().push(test);
        }
        let digest = crc32fast::hash(groups.keys().cloned().collect::<String>().as_bytes());
        let own = groups.into_values().zip(1..).filter(|(_, number)| share.has(*number));
        (own.flat_map(|(group, _)| group).collect(), digest)
    }

    fn conclude(&self, sum: Sum, exit: Exit, settings: &Settings<'_>, share: Share) -> Result<Report, Error> {
        let Sum { after, before, runs, unknown_name } = sum;
        if let (Some(error), 0, 1) = (unknown_name, runs.judged, share.shards) {
            return Err(error);
        }
        let mut report = after.finish();
        if settings.limits().is_interrupted() {
            report.shortfalls = vec![Shortfall::Cutoff(Cutoff::Interrupted)];
        }
        if self.before.is_some() {
            report.set_against(before.finish());
        }
        if share.shards > 1 {
            // A shard may well judge nothing, and `merge` objects if none has.
            report.purpose = Purpose::Show;
        } else if runs.judged == 0 {
            report.purpose = Purpose::Judge(Unjudged::NoTest);
        }
        if self.programs.is_some() {
            for finding in &mut report.findings {
                let file = finding.place.file.as_deref().map(Path::new);
                finding.place.dependency = file.is_some_and(|file| file.is_absolute() && !file.starts_with(&self.root));
            }
        }
        report.is_partial |= share.shards > 1 || runs.not_judged > 0;
        (report.test_runs, report.ending) = (Some(runs), Some(Ending::Exited(exit)));
        Ok(report)
    }

    /// A command that starts the test from the root.
    fn name_of(&self, test: &Test) -> String {
        let invocation = &test.invocation;
        let program = match invocation.executable.strip_prefix(&invocation.folder) {
            Ok(relative) => Path::new(".").join(relative),
            Err(_) => invocation.executable.clone(),
        };
        let words = [program.as_os_str()].into_iter().chain(invocation.arguments.iter().map(AsRef::as_ref));
        let mut name = tool::join(words.map(|word| word.to_string_lossy()));
        if invocation.folder != self.root {
            name = format!("cd {} && {name}", tool::join([self.shorten(&invocation.folder).to_string_lossy()]));
        }
        if name.len() > MAX_NAME_LENGTH {
            name.replace_range(name.floor_char_boundary(MAX_NAME_LENGTH).., "...");
        }
        name
    }
}

fn run_again(
    test: &Test,
    settings: &Settings<'_>,
    job: impl Fn(&Path, &Settings<'_>) -> Result<Reports, Error>,
) -> Result<Reports, Error> {
    let was_killed = matches!(test.exit, Some(Exit::Signal(libc::SIGKILL)));
    if was_killed || test.log.as_ref().is_some_and(|log| log.unreplayable() == Some(Unreplayable::IsSignalled)) {
        return Err(Error::refused(Obstacle::Signalled));
    }
    // A program that the test starts is a test of its own.
    let idle_limit = Some(IDLE_LIMIT + 2 * test.duration);
    let settings = Settings {
        run: run::Options { progress: None, follows_only_target: true, idle_limit, ..settings.run },
        arguments: &test.invocation.arguments,
        input: test.invocation.input(),
        output: Output::Discarded,
        repeats: Some(test.invocation.clone()),
        world: test.log.as_ref().map_or(World::Real, World::after),
        ..settings.clone()
    };
    let (mut report, before) = job(&test.invocation.executable, &settings)?;
    if let (Some(first), Some(again)) = (test.exit, report.program_exit())
        && first != again
    {
        report.shortfalls.push(Shortfall::other(Obstacle::EndsOtherwise { first, again }));
    }
    Ok((report, before))
}

impl Sum {
    fn add(&mut self, name: &str, result: Result<Reports, Error>) -> Fate {
        let (mut after, mut before) = match result {
            Ok(reports) => reports,
            Err(error) if error.is_unknown_name() => {
                self.unknown_name.get_or_insert(error);
                return Fate::PassedOver;
            }
            Err(error) => (Report { shortfalls: vec![Shortfall::other(error)], ..Report::default() }, None),
        };
        for finding in &mut after.findings {
            finding.evidence.test = Some(name.into());
        }
        let mut shortfalls = std::mem::take(&mut after.shortfalls);
        if let Some(before) = &mut before {
            shortfalls.append(&mut before.shortfalls);
        }
        let lack = after.build_without_variables.clone().map(|path| Unjudged::NoVariables(path).to_string());
        let reason = shortfalls.first().map(ToString::to_string).or(lack);
        if let Some(reason) = &reason {
            // Where one build could not be judged, the other's findings would all seem new, or fixed.
            if before.take().is_some() {
                after = Report::default();
            }
            let message = format!("the test `{name}` was not judged to its end: {reason}");
            after.findings.push(Finding::new(rules::TEST_NOT_JUDGED, message, Place::default()));
            // A limit that the user has set, and damaged debug info, leave the whole job incomplete.
            after.shortfalls.extend(shortfalls.into_iter().filter(Shortfall::spoils_all_tests));
            self.runs.not_judged += 1;
        } else {
            self.runs.judged += 1;
        }
        self.before.add(before.unwrap_or_default());
        let is_wrong = self.before.count_new_errors(&after.findings) > 0;
        self.after.add(after);
        match reason {
            _ if is_wrong => Fate::Wrong,
            Some(_) => Fate::NotJudged,
            None => Fate::Clean,
        }
    }
}
