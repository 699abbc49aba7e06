//! The temporary folders and the tools that are alive, so that a signal can end dwcheck at once and leave neither.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

use super::Error;
use crate::tracee::kill_group;

pub(super) struct Leftovers {
    folders: Vec<PathBuf>,
    /// The leaders of the tools' process groups.
    pub tools: Vec<u32>,
}

static LEFTOVERS: Mutex<Leftovers> = Mutex::new(Leftovers { folders: Vec::new(), tools: Vec::new() });

pub(super) fn leftovers() -> MutexGuard<'static, Leftovers> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Kills every tool and removes every folder. No thread can make another before `exit` has ended the process.
pub fn clean_up_and(exit: impl FnOnce()) {
    let leftovers = leftovers();
    for &tool in &leftovers.tools {
        kill_group(tool);
    }
    for folder in &leftovers.folders {
        // Nothing more can be done about a folder that stays.
        let _ = std::fs::remove_dir_all(folder);
    }
    exit();
}

/// A temporary folder, which goes when it is dropped.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Result<Self, Error> {
        let mut leftovers = leftovers();
        let folder = tempfile::Builder::new().prefix("dwcheck-").tempdir().map_err(Error::Scratch)?;
        leftovers.folders.push(folder.path().into());
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut leftovers = leftovers();
        let _ = std::fs::remove_dir_all(self.path());
        leftovers.folders.retain(|folder| folder != self.path());
    }
}
