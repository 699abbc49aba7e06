//! A hunt's folder: a journal with a line for each finished seed, and a folder for each group of findings. A line is
//! written only once its groups are there, so a hunt that is killed loses at most the seeds that it was on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Error;

const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Clean,
    Wrong,
    #[default]
    CannotTell,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub seed: u64,
    pub outcome: Outcome,
    pub errors: usize,
    pub warnings: usize,
    pub checked: u64,
    pub unchecked: u64,
    pub groups: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Header {
    dwcheck_hunt: u32,
    compiler: String,
    generator: String,
}

pub struct Journal {
    folder: PathBuf,
    file: File,
}

impl Journal {
    /// Also gives the seeds that are finished.
    pub fn open(folder: &Path, compiler: &str, generator: &str) -> Result<(Self, BTreeMap<u64, Entry>), Error> {
        let path = folder.join("journal.jsonl");
        let unwritable = |error| Error::Request(format!("cannot write {}: {error}", path.display()));
        let header = Header { dwcheck_hunt: VERSION, compiler: compiler.into(), generator: generator.into() };
        std::fs::create_dir_all(folder).map_err(unwritable)?;
        if !path.exists() {
            crate::files::replace(
                &path,
                (serde_json::to_string(&header).map_err(std::io::Error::from)? + "\n").as_bytes(),
            )?;
        }
        let bytes = crate::files::read(&path)?;
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.trim_start_matches('\u{feff}').lines();
        match lines.next().and_then(|line| serde_json::from_str::<Header>(line).ok()) {
            Some(found) if found == header => {}
            Some(Header { dwcheck_hunt: VERSION, compiler, generator }) => {
                return Err(Error::Request(format!(
                    "{} holds a hunt with `{compiler}` and `{generator}`; name another folder with --out",
                    folder.display()
                )));
            }
            _ => return Err(Error::Request(format!("{} is not a journal that this dwcheck can read", path.display()))),
        }
        // A line that a kill has torn is left behind, and its seed is tried again.
        let done = lines
            .filter_map(|line| serde_json::from_str::<Entry>(line).ok())
            .map(|entry| (entry.seed, entry))
            .collect();
        let mut file = File::options().append(true).open(&path).map_err(unwritable)?;
        file.write_all(if text.ends_with('\n') { b"" } else { b"\n" }).map_err(unwritable)?;
        Ok((Self { folder: folder.into(), file }, done))
    }

    /// One write, so that shards can share the file.
    pub fn add(&self, entry: &Entry) -> Result<(), Error> {
        let line = serde_json::to_string(entry).map_err(std::io::Error::from)? + "\n";
        (&self.file).write_all(line.as_bytes()).map_err(|error| self.unwritable(error))
    }

    pub fn folder_of(&self, group: &str) -> PathBuf {
        self.folder.join(group)
    }

    /// The folder appears whole, or not at all. If another worker has made it first, that one stays.
    pub fn add_group(&self, group: &str, files: &[(&str, &str)]) -> Result<(), Error> {
        let write = || -> std::io::Result<()> {
            let draft = tempfile::Builder::new().prefix(".draft-").tempdir_in(&self.folder)?;
            files.iter().try_for_each(|(name, text)| std::fs::write(draft.path().join(name), text))?;
            std::fs::rename(draft.path(), self.folder_of(group))
                .or_else(|error| self.folder_of(group).metadata().map(drop).or(Err(error)))
        };
        write().map_err(|error| self.unwritable(error))
    }

    fn unwritable(&self, error: std::io::Error) -> Error {
        Error::Request(format!("cannot write in {}: {error}", self.folder.display()))
    }
}
