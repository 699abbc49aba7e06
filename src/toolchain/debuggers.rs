//! Asking gdb and lldb what they print at a finding's stop.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::{flags, limited};
use crate::finding::Finding;
use crate::program::Loader;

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

/// One opinion for each debugger that is installed. The program's standard input is empty.
pub fn ask(program: &Path, arguments: &[OsString], finding: &Finding, interrupt: Option<&AtomicBool>) -> Vec<Opinion> {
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
    let opinion = |Debugger { name, options, before_command, before_program, commands }| {
        let name = name?;
        let version = flags::version_of(&name)?;
        let mut command = Command::new(&name);
        command
            .args(options)
            .args(commands.iter().flat_map(|text| [before_command, text]))
            .arg(before_program)
            .arg(program)
            .args(arguments);
        let finished = limited::run(command.env("DEBUGINFOD_URLS", ""), TIME_LIMIT, interrupt).ok()?;
        let output = String::from_utf8_lossy(&finished.output);
        let printed = output
            .lines()
            .last()
            .filter(|line| line.starts_with("$1 = ") || line.contains(&format!(") {variable} = ")));
        let answer = match finished.succeeded {
            None => "(no answer in time)",
            _ => printed.or(finished.errors.lines().last()).unwrap_or("(nothing)"),
        };
        Some(Opinion { version, commands, answer: answer.into() })
    };
    [gdb, lldb].into_iter().filter_map(opinion).collect()
}
