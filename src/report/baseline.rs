//! A file of known findings, so that only new ones fail. Its keys hold no line or address, and so survive edits and
//! rebuilds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Finding, Fixed, Level, Report};
use crate::files::{self, FileKind};
use crate::syntax::without_whitespace;

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] files::Error),
    #[error("{} is not a dwcheck baseline: {source}", path.display())]
    NotABaseline { path: PathBuf, source: serde_json::Error },
    #[error("{} is a baseline of version {version}; upgrade dwcheck", path.display())]
    Newer { path: PathBuf, version: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    case: Option<String>,
    file: Option<String>,
    function: Option<String>,
    variable: Option<String>,
    rule: String,
    expectation: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    dwcheck_baseline: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    dwcheck_baseline: u32,
    /// A key stands here once for each finding that it excuses.
    #[serde(default)]
    findings: Vec<Key>,
}

/// For each key, how many more findings it excuses.
#[derive(Debug, Default)]
pub struct Baseline(BTreeMap<Key, usize>);

fn is_recorded(finding: &Finding) -> bool {
    finding.level != Level::Note || finding.is_common_loss()
}

impl Key {
    fn of(finding: &Finding, case: &Option<String>) -> Self {
        let place = &finding.place;
        Self {
            case: case.clone(),
            file: place.file_name().map(Into::into),
            function: place.function.clone(),
            variable: place.variable.clone(),
            rule: finding.rule.name.into(),
            expectation: finding.evidence.expectation.as_deref().map(without_whitespace),
        }
    }
}

impl Baseline {
    pub const FILE_KIND: FileKind =
        FileKind { name: "a baseline", recognizes: |text| serde_json::from_str::<Header>(text).is_ok() };

    pub fn of<'r>(reports: impl IntoIterator<Item = &'r Report>) -> Self {
        let mut baseline = Self::default();
        for report in reports {
            for finding in report.findings.iter().filter(|finding| is_recorded(finding)) {
                baseline.add(Key::of(finding, &report.case));
            }
        }
        baseline
    }

    fn add(&mut self, key: Key) {
        *self.0.entry(key).or_default() += 1;
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = files::read(path)?;
        let text = files::text_of(path, &bytes)?;
        let unreadable = |source| Error::NotABaseline { path: path.into(), source };
        let version = serde_json::from_str::<Header>(text).map_err(unreadable)?.dwcheck_baseline;
        if version != VERSION {
            return Err(Error::Newer { path: path.into(), version });
        }
        let mut baseline = Self::default();
        for key in serde_json::from_str::<Stored>(text).map_err(unreadable)?.findings {
            baseline.add(key);
        }
        Ok(baseline)
    }

    pub fn to_json(&self) -> String {
        let findings = self.0.iter().flat_map(|(key, count)| std::iter::repeat_n(key.clone(), *count)).collect();
        let stored = Stored { dwcheck_baseline: VERSION, findings };
        serde_json::to_string_pretty(&stored).expect("strings and numbers can be written") + "\n"
    }

    /// The findings of a case that it knows and has not been shown. One is fixed only if none with its key is left.
    pub fn unused(&self, report: &Report) -> Vec<Fixed> {
        let present: BTreeSet<Key> = report.findings.iter().map(|finding| Key::of(finding, &report.case)).collect();
        let gone = self.0.keys().filter(|key| key.case == report.case && !present.contains(key)).cloned();
        gone.map(|Key { rule, function, variable, file, .. }| Fixed { rule, function, variable, file }).collect()
    }

    /// Lowers the findings that it knows to notes. Each key is used up by the finding that it excuses.
    pub fn excuse(&mut self, report: &mut Report) {
        for finding in report.findings.iter_mut().filter(|finding| is_recorded(finding)) {
            if let Some(left @ 1..) = self.0.get_mut(&Key::of(finding, &report.case)) {
                *left -= 1;
                finding.mark_known();
            }
        }
        report.settle_known_tests();
    }
}
