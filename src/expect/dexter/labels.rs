//! The lines that `!dex_label` names, in whichever file a script's node is about.

use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::files;
use crate::source::Source;
use crate::syntax::is_word_char;

/// Where the files that a script speaks of are.
#[derive(Clone, Copy)]
pub struct Whereabouts<'w> {
    /// A node's `file:` is relative to this, or else to the script's own folder.
    pub root: Option<&'w Path>,
    pub file_of_function: &'w dyn Fn(&str) -> Option<PathBuf>,
}

#[derive(Default)]
pub struct Labels {
    by_file: FxHashMap<PathBuf, FxHashMap<String, u32>>,
}

fn labels_in(source: &Source) -> FxHashMap<String, u32> {
    let mut labels = FxHashMap::default();
    for (line, text) in (1..).map_while(|line| Some((line, source.line(line)?))) {
        if let Some((_, rest)) = text.split_once("!dex_label ") {
            let name: String = rest.trim_start().chars().take_while(|c| is_word_char(*c)).collect();
            labels.entry(name).or_insert(line);
        }
    }
    labels
}

impl Labels {
    pub fn line_of(&mut self, name: &str, file: &Path) -> Result<Option<u32>, files::Error> {
        let labels = match self.by_file.entry(file.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(labels_in(&Source::read(file)?)),
        };
        Ok(labels.get(name).copied())
    }
}
