//! Our standard output and standard error.

use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{counted, inert};

const CLEAR_LINE: &str = "\r\x1b[K";

static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

/// Standard output, with colours only where they are wanted.
pub fn styled_output() -> impl Write {
    BufWriter::new(anstream::stdout())
}

/// Standard output for what has no colours, and may be very large.
pub fn plain_output() -> io::Result<BufWriter<std::fs::File>> {
    // `Stdout` would search everything for line ends.
    Ok(BufWriter::with_capacity(1 << 16, io::stdout().as_fd().try_clone_to_owned()?.into()))
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn remark(message: &str) {
    clear_progress();
    let _ = writeln!(io::stderr(), "{}", inert(message));
}

pub fn complain(message: &str) {
    clear_progress();
    let style = anstyle::AnsiColor::Red.on_default().bold();
    let _ = writeln!(anstream::stderr(), "{style}error{style:#}: {}", inert(message));
}

/// A run that takes a while says how far it is. Whatever is written next overwrites this.
pub fn show_progress(elapsed: Duration, steps: u64) {
    if elapsed.as_secs() >= 1 {
        SHOWS_PROGRESS.store(true, Ordering::Relaxed);
        let _ = write!(io::stderr(), "{CLEAR_LINE}{} in {} s\r", counted(steps, "step"), elapsed.as_secs());
    }
}

pub fn clear_progress() {
    if SHOWS_PROGRESS.swap(false, Ordering::Relaxed) {
        let _ = write!(io::stderr(), "{CLEAR_LINE}");
    }
}
