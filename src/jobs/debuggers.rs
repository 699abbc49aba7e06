//! Asking gdb and lldb what they print at a finding's stop.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::compiler::{self, tool};
use crate::limits::Limits;
use crate::program::Loader;
use crate::report::Finding;

const TIME_LIMIT: Duration = Duration::from_secs(30);

pub struct Opinion {
    pub version: String,
    /// The commands to type, and what the last one printed.
    pub commands: Vec<String>,
    pub answer: String,
}

struct Debugger {
    name: Option<String>,
    options: &'static [&'static str],
    before_command: &'static str,
    before_program: &'static str,
    commands: Vec<String>,
}

/// The newest lldb on the path, since Debian installs only numbered ones.
fn find_lldb() -> Option<String> {
    let folders = std::env::var_os("PATH")?;
    let names = std::env::split_paths(&folders).filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let rank = |name: &str| if name == "lldb" { Some(u32::MAX) } else { name.strip_prefix("lldb-")?.parse().ok() };
    let ranked =
        names.filter_map(|entry| entry.file_name().into_string().ok()).filter_map(|name| Some((rank(&name)?, name)));
    ranked.max().map(|(_, name)| name)
}

/// Gives one opinion for each debugger that is installed. The program's standard input is empty.
pub fn ask(program: &Path, arguments: &[OsString], finding: &Finding, limits: Limits<'_>) -> Vec<Opinion> {
    let (place, loader) = (&finding.place, Loader::default());
    // A name comes from the binary, and goes into a debugger's command.
    let variable =
        place.variable.as_deref().filter(|name| name.chars().all(|c| c.is_alphanumeric() || "_.[]".contains(c)));
    let (Some(pc), Some(hit), Some(variable), Ok(opened)) = (place.pc, place.hit, variable, loader.open(program))
    else {
        return Vec::new();
    };
    let from_start = pc.0.wrapping_sub(opened.elf.entry().0) as i64;
    let (skipped, depth) = (hit - 1, place.inline_depth);
    let module = program.file_name().unwrap_or_default().to_string_lossy().replace('`', "");
    let gdb = Debugger {
        name: Some("gdb".into()),
        options: &["-q", "-nx", "-batch"],
        before_command: "-ex",
        before_program: "--args",
        commands: vec![
            "starti".into(),
            format!("with language c -- break *((char *) &_start + {from_start})"),
            format!("ignore 1 {skipped}"),
            "continue".into(),
            format!("frame {depth}"),
            format!("print {variable}"),
        ],
    };
    let lldb = Debugger {
        name: find_lldb(),
        options: &["--batch", "--no-lldbinit"],
        before_command: "-o",
        before_program: "--",
        commands: vec![
            format!("breakpoint set --shlib {module:?} --address {pc} --ignore-count {skipped}"),
            "run".into(),
            format!("frame select {depth}"),
            format!("frame variable {variable}"),
        ],
    };
    let limits = limits.with_timeout(TIME_LIMIT);
    [gdb, lldb].into_iter().filter_map(|debugger| debugger.ask(program, arguments, variable, limits)).collect()
}

impl Debugger {
    /// Gives `None` if it is not installed.
    fn ask(self, program: &Path, arguments: &[OsString], variable: &str, limits: Limits<'_>) -> Option<Opinion> {
        let name = self.name?;
        let version = tool::describe(&name, limits).ok()?.lines().next()?.to_owned();
        let mut command = Command::new(&name);
        command.env("DEBUGINFOD_URLS", "").args(self.options);
        for text in &self.commands {
            command.args([self.before_command, text]);
        }
        command.arg(self.before_program).arg(program).args(arguments);
        let answer = match tool::run(&mut command, limits) {
            Ok(finished) => {
                let output = String::from_utf8_lossy(&finished.output);
                let is_value = |line: &&str| line.starts_with("$1 = ") || line.contains(&format!(") {variable} = "));
                let printed = output.lines().last().filter(is_value);
                printed.or(finished.errors.lines().last()).unwrap_or("(nothing)").to_owned()
            }
            Err(compiler::Error::Timeout { .. }) => "(no answer in time)".into(),
            Err(_) => return None,
        };
        Some(Opinion { version, commands: self.commands, answer })
    }
}
