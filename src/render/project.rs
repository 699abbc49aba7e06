//! How far a project's tests have come, a line at a time.

use std::io::stderr;

use anstream::AutoStream;
use anstyle::AnsiColor;

use super::suite::write_line;
use super::{counted, short_path};
use crate::jobs::project::{Examined, Fate, Status};

/// Nothing can be said about a failure to write to standard error.
pub fn show(status: Status<'_>) {
    let place = |folder: &std::path::Path| std::path::Path::new(".").join(short_path(&folder.to_string_lossy()));
    let (word, color, text) = match status {
        Status::Running { command, folder } => {
            ("Running", AnsiColor::Green, format!("{command}, in {}", place(folder).display()))
        }
        Status::Failed { folder, errors } => {
            let last = errors.lines().last().unwrap_or_default();
            ("Warning", AnsiColor::Yellow, format!("the command failed in {}: {last}", place(folder).display()))
        }
        Status::Examined(Examined { name, number, tests, duration, fate, errors_so_far }) => {
            let (word, color) = match fate {
                Fate::Clean => ("CLEAN", AnsiColor::Green),
                Fate::Wrong => ("WRONG", AnsiColor::Red),
                Fate::NotJudged => ("CANNOT TELL", AnsiColor::Yellow),
                Fate::PassedOver => ("SKIP", AnsiColor::Yellow),
            };
            let (seconds, width, so_far) =
                (duration.as_secs_f64(), tests.to_string().len(), counted(errors_so_far, "error"));
            (word, color, format!("[{seconds:>8.3}s] ({number:>width$}/{tests}, {so_far} so far) {name}"))
        }
    };
    let _ = write_line(&mut AutoStream::auto(stderr()), word, color, &text);
}
