//! Writing observed values into blank expectations. Nothing else in a file changes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{Error, Origin};
use crate::files;
use crate::source::Source;

/// What is to be written into one place of a file.
pub struct Filling {
    pub file: PathBuf,
    /// This is the checksum of the file that `span` is true of.
    pub md5: u128,
    /// The bytes that the text replaces.
    pub span: Range<usize>,
    pub text: String,
    pub expectations: usize,
}

/// A string that the program made must not be able to end the comment that it goes into.
pub(super) fn fit_for_comment(quoted: &str) -> String {
    quoted.replace("*/", "*\\x2f").replace("/*", "\\x2f*")
}

impl Filling {
    pub fn after(origin: &Origin, values: &str) -> Self {
        Self {
            file: origin.file.clone(),
            md5: origin.md5,
            span: origin.span.end..origin.span.end,
            text: format!(" {}", fit_for_comment(values)),
            expectations: 1,
        }
    }
}

/// What a file holds once its blanks are filled.
pub fn filled(path: &Path, mut fillings: Vec<&Filling>) -> Result<Vec<u8>, Error> {
    let md5 = Source::read(path)?.md5();
    if fillings.iter().any(|filling| filling.md5 != md5) {
        return Err(Error::ChangedDuringRun(path.into()));
    }
    let mut bytes = files::read(path)?;
    fillings.sort_by_key(|filling| std::cmp::Reverse(filling.span.end));
    for filling in fillings {
        bytes.splice(filling.span.clone(), filling.text.bytes());
    }
    Ok(bytes)
}

/// Fills each blank, and gives the number of files changed.
pub fn fill_blanks(fillings: &[Filling]) -> Result<usize, Error> {
    let mut by_file: BTreeMap<&Path, Vec<&Filling>> = BTreeMap::new();
    for filling in fillings {
        by_file.entry(&filling.file).or_default().push(filling);
    }
    // Every file is prepared before any is written.
    let mut prepared = Vec::new();
    for (path, fillings) in by_file {
        prepared.push((path, filled(path, fillings)?));
    }
    for (path, bytes) in &prepared {
        files::replace(path, bytes)?;
    }
    Ok(prepared.len())
}
