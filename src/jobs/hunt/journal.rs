//! A hunt's folder: a journal with a line for each finished seed, and a folder for each group of findings. A line is
//! written only once its groups are there, so a hunt that is killed loses at most the seeds that it was on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::compiler::{Compiler, Fingerprint};
use crate::error::Error;
use crate::files;

const VERSION: u32 = 1;
const FILE_NAME: &str = "journal.jsonl";
const MAX_REASON_LINES: usize = 3;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{} holds a hunt with `{compiler}` and `{generator}`; name another folder with --out", folder.display())]
    OtherHunt { folder: PathBuf, compiler: String, generator: String },
    #[error("{} is not a journal that this dwcheck can read", .0.display())]
    Unreadable(PathBuf),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Clean,
    Wrong,
    #[default]
    CannotTell,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub seed: u64,
    pub outcome: Verdict,
    pub errors: usize,
    pub warnings: usize,
    pub checked: u64,
    pub unchecked: u64,
    pub groups: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Entry {
    pub fn untold(seed: u64, reason: &str) -> Self {
        let reason = reason.lines().take(MAX_REASON_LINES).collect::<Vec<_>>().join("\n");
        Self { seed, reason: Some(reason), ..Self::default() }
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Header {
    dwcheck_hunt: u32,
    compiler: String,
    generator: String,
}

/// A later line for a seed replaces an earlier one.
#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(flatten)]
    entry: Entry,
    /// The digest of the compiler's build that gave the verdict. A line may lack it.
    #[serde(default)]
    toolchain: Option<String>,
}

pub struct Journal {
    folder: PathBuf,
    file: File,
    toolchain: String,
}

fn json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("strings and numbers can be written") + "\n"
}

fn header_of(text: &str) -> Option<Header> {
    serde_json::from_str(text.trim_start_matches('\u{feff}').lines().next()?).ok()
}

impl Journal {
    /// The generator of the hunt that is in a folder, if there is one.
    pub fn generator_in(folder: &Path) -> Option<String> {
        Some(header_of(&String::from_utf8_lossy(&files::read(&folder.join(FILE_NAME)).ok()?))?.generator)
    }

    /// Also gives the seeds that this build of the compiler has finished.
    pub fn open(
        folder: &Path,
        compiler: &Compiler,
        generator: &str,
        fingerprint: Fingerprint,
    ) -> Result<(Self, BTreeMap<u64, Entry>), Error> {
        let path = folder.join(FILE_NAME);
        let header = Header { dwcheck_hunt: VERSION, compiler: compiler.to_string(), generator: generator.into() };
        std::fs::create_dir_all(folder).map_err(files::Error::writing(folder))?;
        if !path.exists() {
            files::replace(&path, json_line(&header).as_bytes())?;
        }
        let bytes = files::read(&path)?;
        let text = String::from_utf8_lossy(&bytes);
        match header_of(&text) {
            Some(found) if found == header => {}
            Some(Header { dwcheck_hunt: VERSION, compiler, generator }) => {
                return Err(Error::refused(Refusal::OtherHunt { folder: folder.into(), compiler, generator }));
            }
            _ => return Err(Error::refused(Refusal::Unreadable(path))),
        }
        // A line that a kill has torn is left behind, and its seed is tried again.
        let lines = text.lines().skip(1).filter_map(|line| serde_json::from_str::<Line>(line).ok());
        let latest: BTreeMap<u64, Line> = lines.map(|line| (line.entry.seed, line)).collect();

        let written_at = path.metadata().and_then(|found| found.modified()).map_err(files::Error::reading(&path))?;
        let file = File::options().append(true).open(&path).map_err(files::Error::writing(&path))?;
        let journal = Self { folder: folder.into(), file, toolchain: fingerprint.digest };
        if !text.ends_with('\n') {
            journal.append("\n")?;
        }
        let mut finished = BTreeMap::new();
        for (seed, mut line) in latest {
            // A line without a digest is this build's if the compiler is older than the journal. That is settled now,
            // before the journal is written to. Such a line may also call a program clean in which nothing was compared.
            if line.toolchain.is_none() {
                let was_compared = line.entry.outcome != Verdict::Clean || line.entry.checked > 0;
                let is_valid = fingerprint.modified <= written_at && was_compared;
                line.toolchain = Some(if is_valid { journal.toolchain.clone() } else { String::new() });
                journal.append(&json_line(&line))?;
            }
            if line.toolchain.as_ref() == Some(&journal.toolchain) {
                finished.insert(seed, line.entry);
            }
        }
        Ok((journal, finished))
    }

    pub fn add(&self, entry: &Entry) -> Result<(), files::Error> {
        self.append(&json_line(&Line { entry: entry.clone(), toolchain: Some(self.toolchain.clone()) }))
    }

    /// Makes one write, so that shards can share the file.
    fn append(&self, text: &str) -> Result<(), files::Error> {
        (&self.file).write_all(text.as_bytes()).map_err(files::Error::writing(&self.folder))
    }

    pub fn folder_of(&self, group: &str) -> PathBuf {
        self.folder.join(group)
    }

    /// The folder appears whole, or not at all. If another worker has made it first, that one stays.
    pub fn add_group(&self, group: &str, contents: &[(&str, &str)]) -> Result<(), files::Error> {
        let folder = self.folder_of(group);
        let write = || -> std::io::Result<()> {
            let draft = tempfile::Builder::new().prefix(".draft-").tempdir_in(&self.folder)?;
            for (name, text) in contents {
                std::fs::write(draft.path().join(name), text)?;
            }
            match std::fs::rename(draft.path(), &folder) {
                Err(_) if folder.is_dir() => Ok(()),
                result => result,
            }
        };
        write().map_err(files::Error::writing(&folder))
    }
}
