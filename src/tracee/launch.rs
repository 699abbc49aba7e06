//! Starting a program under ptrace: the same way every time, unless its addresses are to be randomised.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use nix::unistd::Pid;

use super::memory::Memory;
use super::world::World;
use super::{Error, Input, TwinTrees, procfs, sys};

/// Where the program's standard output goes. Its standard error stays ours unless it is told otherwise.
#[derive(Clone, Debug, Default)]
pub enum Output {
    #[default]
    Inherited,
    ToStderr,
    /// Both streams go nowhere.
    Discarded,
    /// Standard output and standard error go to these files.
    Captured(Arc<[File; 2]>),
}

/// How another process has started a program.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Invocation {
    pub executable: PathBuf,
    pub arguments: Vec<OsString>,
    pub folder: PathBuf,
    /// What the program was told that it is called.
    pub name: OsString,
    /// Each entry is `NAME=VALUE`.
    environment: Vec<OsString>,
    input_file: Option<(PathBuf, u64)>,
}

impl Invocation {
    /// The process must not have run since it executed the program.
    pub fn of(pid: Pid) -> Self {
        let mut words = procfs::words(pid, "cmdline").into_iter();
        Self {
            executable: procfs::executable(pid),
            name: words.next().unwrap_or_default(),
            arguments: words.collect(),
            folder: procfs::folder(pid),
            environment: procfs::words(pid, "environ"),
            input_file: procfs::input_file(pid),
        }
    }

    /// Its standard input, if that was a file that is still there.
    pub fn input(&self) -> Input {
        let reopen = |(path, offset): &(PathBuf, u64)| Some(Input::Seekable(Arc::new(File::open(path).ok()?), *offset));
        self.input_file.as_ref().and_then(reopen).unwrap_or(Input::Nothing)
    }

    fn repeat_in(&self, command: &mut Command) {
        command.arg0(&self.name).env_clear();
        for entry in self.environment.iter().map(|entry| entry.as_bytes()) {
            if let Some(equals) = entry.iter().position(|byte| *byte == b'=') {
                command.env(OsStr::from_bytes(&entry[..equals]), OsStr::from_bytes(&entry[equals + 1..]));
            }
        }
        // A test may remove the folder that it ran in, which a replay does not need.
        if let Some(folder) = self.folder.ancestors().find(|folder| folder.is_dir()) {
            command.current_dir(folder);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub program: PathBuf,
    /// The build that the program stands in for. It is told that this is its name, and is given itself if it
    /// executes that.
    pub stands_for: Option<PathBuf>,
    /// It gets the name, the folder and the environment of this, and `program` must then be an absolute path.
    pub repeats: Option<Arc<Invocation>>,
    pub twin_trees: Option<TwinTrees>,
    /// It runs in this folder, if not in ours.
    pub folder: Option<PathBuf>,
    /// These are added to our own environment.
    pub environment: Vec<(&'static str, OsString)>,

    pub arguments: Vec<OsString>,
    pub input: Input,
    pub output: Output,
    pub world: World,
    /// Whether addresses are randomised and threads take shorter turns, to show what depends on either.
    pub is_randomised: bool,
    /// Whether the terminal's Ctrl-C is ours alone.
    pub is_spared_ctrl_c: bool,
    pub notes_files_at_exit: bool,
}

impl Launch {
    /// LeakSanitizer traces the program at its end, and fails it if that is already being done.
    pub fn turn_off_leak_checks(&mut self) {
        let mut options = std::env::var_os("LSAN_OPTIONS").unwrap_or_default();
        options.push(":detect_leaks=0");
        self.environment.push(("LSAN_OPTIONS", options));
    }

    fn command(&self) -> std::io::Result<Command> {
        // A bare name would be looked for on the PATH.
        let mut command = Command::new(PathBuf::from(".").join(&self.program));
        command.arg0(self.stands_for.as_ref().unwrap_or(&self.program)).args(&self.arguments).stdin(self.input.open()?);
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        if let Some(invocation) = &self.repeats {
            invocation.repeat_in(&mut command);
        }
        command.envs(self.environment.iter().cloned());
        match &self.output {
            Output::Inherited => &mut command,
            Output::ToStderr => command.stdout(std::io::stderr()),
            Output::Discarded => command.stdout(Stdio::null()).stderr(Stdio::null()),
            Output::Captured(files) => command.stdout(files[0].try_clone()?).stderr(files[1].try_clone()?),
        };
        sys::trace_child(&mut command, self.is_randomised);
        Ok(command)
    }

    pub(super) fn spawn(&self) -> Result<Pid, Error> {
        match self.command().and_then(|mut command| command.spawn()) {
            Ok(child) => Ok(Pid::from_raw(child.id() as i32)),
            Err(error) if error.raw_os_error() == Some(sys::TRACING_REFUSED as i32) => Err(Error::Forbidden),
            Err(source) => {
                let hint = match source.kind() {
                    std::io::ErrorKind::PermissionDenied => "; make it executable with chmod +x",
                    std::io::ErrorKind::NotFound => "; the dynamic loader that it names is not installed",
                    _ => "",
                };
                Err(Error::Start { path: self.program.clone(), source, hint })
            }
        }
    }
}

/// Takes the vDSO out of a new image's auxiliary vector, so that the C library asks the kernel for the time.
pub(super) fn hide_vdso(memory: &Memory) {
    let Ok(regs) = nix::sys::ptrace::getregs(memory.tid()) else { return };
    // The count of arguments comes first, and then two lists that each end in a null pointer.
    let mut at = regs.rsp + 8;
    for _ in 0..2 {
        while memory.word(at).is_some_and(|pointer| pointer != 0) {
            at += 8;
        }
        at += 8;
    }
    while let Some(key) = memory.word(at).filter(|key| *key != libc::AT_NULL) {
        if key == libc::AT_SYSINFO_EHDR {
            memory.write(&[(at, &libc::AT_IGNORE.to_le_bytes())]);
        }
        at += 16;
    }
}

/// Opens the memory of a new image, and fixes the random bytes that seed its stack protector.
pub(super) fn adopt_image(pid: Pid) -> Result<Memory, Error> {
    let memory = Memory::open(pid).map_err(Error::Memory)?;
    let random = procfs::auxiliary_value(pid, libc::AT_RANDOM).ok_or(Error::Forbidden)?;
    memory.word(random).ok_or(Error::Forbidden)?;
    memory.write(&[(random, b"dwcheck's canary")]);
    Ok(memory)
}
