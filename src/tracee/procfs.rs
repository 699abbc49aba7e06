//! What `/proc` tells about a process.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use nix::unistd::Pid;

#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    pub offset: u64,
    /// 0 for memory that no file backs.
    pub inode: u64,
    pub path: PathBuf,
}

fn read(pid: Pid, name: &str) -> Vec<u8> {
    // A process that has gone has nothing to tell, and its end is reported by `wait`.
    // These files state no size, and each small read would make the kernel write them anew.
    let mut bytes = Vec::with_capacity(8192);
    let _ = File::open(format!("/proc/{pid}/{name}")).and_then(|mut file| file.read_to_end(&mut bytes));
    bytes
}

fn read_text(pid: Pid, name: &str) -> String {
    String::from_utf8_lossy_owned(read(pid, name))
}

/// The mappings come in order of address.
pub fn mappings(tid: Pid) -> Vec<Mapping> {
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut text = || std::str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), flags, offset, _device, inode) =
            (text()?.split_once('-')?, text()?, text()?, text()?, text()?);
        Some(Mapping {
            range: hex(start)?..hex(end)?,
            is_readable: flags.contains('r'),
            is_writable: flags.contains('w'),
            is_executable: flags.contains('x'),
            is_shared: flags.contains('s'),
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    };
    read(tid, "maps").split(|byte| *byte == b'\n').filter_map(parse).collect()
}

/// The first and the last address of the dynamic loader, if the program has one.
pub(super) fn loader_extent(pid: Pid) -> Option<(u64, u64)> {
    let (base, all) = (auxiliary_value(pid, libc::AT_BASE)?, mappings(pid));
    let inode = all.iter().find(|mapping| mapping.range.start == base)?.inode;
    Some((base, all.iter().rfind(|mapping| mapping.inode == inode)?.range.end - 1))
}

pub fn auxiliary_value(pid: Pid, key: u64) -> Option<u64> {
    let words: Vec<u64> = read(pid, "auxv").as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    words.as_chunks().0.iter().find(|[found, _]| *found == key).map(|[_, value]| *value)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Caught,
    /// Ignored, or without a lasting effect on a traced process.
    Harmless,
    Fatal,
}

fn signal_set(status: &str, field: &str) -> u64 {
    status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix(field)?.trim(), 16).ok()).unwrap_or(0)
}

fn has_signal(status: &str, field: &str, signal: i32) -> bool {
    signal_set(status, field) >> (signal - 1) & 1 == 1
}

/// Whether a signal is pending that the thread does not block.
pub fn has_deliverable_signal(tid: Pid) -> bool {
    let status = read_text(tid, "status");
    (signal_set(&status, "SigPnd:") | signal_set(&status, "ShdPnd:")) & !signal_set(&status, "SigBlk:") != 0
}

/// Whether no `SIGCONT` is waiting for a process.
pub fn awaits_continuation(pid: Pid) -> bool {
    let status = read_text(pid, "status");
    !["ShdPnd:", "SigPnd:"].iter().any(|field| has_signal(&status, field, libc::SIGCONT))
}

/// Whether the process handles a signal of a CPU-time timer or limit, or has a POSIX timer on a CPU-time clock.
pub fn may_await_cpu_timer(tid: Pid) -> bool {
    let status = read_text(tid, "status");
    let timers = read_text(tid, "timers");
    // The kernel gives CPU-time clocks negative IDs.
    timers.contains("ClockID: -")
        || [libc::SIGVTALRM, libc::SIGPROF, libc::SIGXCPU]
            .into_iter()
            .any(|signal| has_signal(&status, "SigCgt:", signal))
}

pub fn disposition(tid: Pid, signal: i32) -> Disposition {
    let status = read_text(tid, "status");
    let is_in = |field| has_signal(&status, field, signal);
    match signal {
        _ if is_in("SigCgt:") => Disposition::Caught,
        libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH | libc::SIGSTOP..=libc::SIGTTOU => {
            Disposition::Harmless
        }
        _ if is_in("SigIgn:") => Disposition::Harmless,
        _ => Disposition::Fatal,
    }
}

/// Where the heap that `brk` grows begins.
pub fn heap_start(pid: Pid) -> Option<u64> {
    read_text(pid, "stat").rsplit_once(") ")?.1.split(' ').nth(44)?.parse().ok()
}

/// The process's arguments or its environment, from `cmdline` or `environ`.
pub(super) fn words(pid: Pid, name: &str) -> Vec<OsString> {
    let bytes = read(pid, name);
    let words = bytes.split_inclusive(|byte| *byte == 0);
    words.map(|word| OsStr::from_bytes(word.strip_suffix(b"\0").unwrap_or(word)).into()).collect()
}

pub(super) fn descriptors(pid: Pid) -> Vec<i32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Whether a descriptor is a pipe or a socket.
pub fn is_channel(pid: Pid, descriptor: i32) -> bool {
    let found = std::fs::metadata(format!("/proc/{pid}/fd/{descriptor}"));
    found.is_ok_and(|found| found.file_type().is_fifo() || found.file_type().is_socket())
}

/// The file that is the process's standard input and the offset in it, unless that is no regular file.
pub(super) fn input_file(pid: Pid) -> Option<(PathBuf, u64)> {
    let path = std::fs::read_link(format!("/proc/{pid}/fd/0")).ok().filter(|path| path.is_file())?;
    let details = read_text(pid, "fdinfo/0");
    Some((path, details.lines().next()?.strip_prefix("pos:")?.trim().parse().ok()?))
}

pub(super) fn folder(tid: Pid) -> PathBuf {
    std::fs::read_link(format!("/proc/{tid}/cwd")).unwrap_or_default()
}

pub fn executable(tid: Pid) -> PathBuf {
    std::fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default()
}
