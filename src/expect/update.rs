//! Writing observed values into blank expectations. Nothing else in a file changes.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Error, Origin};
use crate::files;
use crate::source::Source;

/// What is to be written into one blank expectation.
pub struct Filling {
    pub origin: Origin,
    pub values: String,
}

/// Fills each blank, and gives the number of files changed.
pub fn fill_blanks(fillings: &[Filling]) -> Result<usize, Error> {
    let mut by_file: BTreeMap<&Path, Vec<&Filling>> = BTreeMap::new();
    for filling in fillings {
        by_file.entry(&filling.origin.file).or_default().push(filling);
    }
    // Every file is prepared before any is written.
    let mut prepared = Vec::new();
    for (path, mut fillings) in by_file {
        if Source::read(path)?.md5() != fillings[0].origin.md5 {
            return Err(Error::ChangedDuringRun(path.into()));
        }
        let mut bytes = files::read(path)?;
        fillings.sort_by_key(|filling| std::cmp::Reverse(filling.origin.span.end));
        for Filling { origin, values } in fillings {
            // A string that the program made must not be able to end the comment that it goes into.
            let text = format!(" {}", values.replace("*/", "*\\x2f").replace("/*", "\\x2f*"));
            bytes.splice(origin.span.end..origin.span.end, text.into_bytes());
        }
        prepared.push((path, bytes));
    }
    for (path, bytes) in &prepared {
        files::replace(path, bytes)?;
    }
    Ok(prepared.len())
}
