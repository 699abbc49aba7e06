//! Writing observed values into blank expectations. Nothing else in a file changes.

use std::collections::BTreeMap;
use std::path::Path;

use super::Origin;
use crate::error::Error;

/// Fills each blank with its text, and gives the number of files changed.
pub fn fill_blanks(fillings: &[(Origin, String)]) -> Result<usize, Error> {
    let mut by_file: BTreeMap<&Path, Vec<(usize, &str)>> = BTreeMap::new();
    for (origin, values) in fillings {
        by_file.entry(&origin.file).or_default().push((origin.span.end, values));
    }
    // Every file is prepared before any is written.
    let mut prepared = Vec::new();
    for (path, mut insertions) in by_file {
        let mut bytes = crate::files::read(path)?;
        insertions.sort_unstable();
        for (at, values) in insertions.into_iter().rev() {
            if bytes.get(at - 1) != Some(&b'=') {
                return Err(Error::Request(format!("{} changed during the run, and was not updated", path.display())));
            }
            // A string that the program made must not be able to end the comment that it goes into.
            bytes.splice(at..at, format!(" {}", values.replace("*/", "*\\x2f").replace("/*", "\\x2f*")).into_bytes());
        }
        prepared.push((path, bytes));
    }
    prepared.iter().try_for_each(|(path, bytes)| crate::files::replace(path, bytes)).map(|()| prepared.len())
}
