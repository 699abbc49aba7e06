//! A file of known findings, so that only new ones fail. Its keys hold no line or address, and so survive
//! edits and rebuilds.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::finding::{Finding, Level, Report, Rule};
use crate::syntax::without_whitespace;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    case: Option<String>,
    file: Option<String>,
    function: Option<String>,
    variable: Option<String>,
    rule: Rule,
    expectation: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Baseline {
    dwcheck_baseline: u32,
    /// A key stands here once for each finding that it excuses.
    #[serde(default)]
    findings: Vec<Key>,
    /// At the first of each run of equal keys, how many of them have been used.
    #[serde(skip)]
    used: Vec<usize>,
}

fn is_recorded(finding: &Finding) -> bool {
    finding.level != Level::Note || finding.rule == Rule::LostVariable
}

impl Key {
    fn of(finding: &Finding, case: &Option<String>) -> Self {
        let place = &finding.place;
        Self {
            case: case.clone(),
            file: place.file.as_ref().and_then(|path| path.rsplit('/').next()).map(Into::into),
            function: place.function.clone(),
            variable: place.variable.clone(),
            rule: finding.rule,
            expectation: finding.evidence.expectation.as_deref().map(without_whitespace),
        }
    }
}

impl Baseline {
    pub fn of<'r>(reports: impl IntoIterator<Item = &'r Report>) -> Self {
        let findings =
            reports.into_iter().flat_map(|report| report.findings.iter().map(|finding| (finding, &report.case)));
        let findings: Vec<Key> = findings
            .filter(|(finding, _)| is_recorded(finding))
            .map(|(finding, case)| Key::of(finding, case))
            .collect();
        Self::sorted(findings)
    }

    fn sorted(mut findings: Vec<Key>) -> Self {
        findings.sort();
        Self { dwcheck_baseline: VERSION, used: vec![0; findings.len()], findings }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            dwcheck_baseline: u32,
        }
        let bytes = crate::files::read(path)?;
        let text = crate::files::text_of(path, &bytes)?;
        let unreadable = |error| Error::Request(format!("{} is not a dwcheck baseline: {error}", path.display()));
        match serde_json::from_str::<Header>(text).map_err(unreadable)?.dwcheck_baseline {
            VERSION => serde_json::from_str(text).map(|stored: Self| Self::sorted(stored.findings)).map_err(unreadable),
            other => {
                Err(Error::Request(format!("{} is a baseline of version {other}; upgrade dwcheck", path.display())))
            }
        }
    }

    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(self).map_err(std::io::Error::from)? + "\n";
        crate::files::replace(path, text.as_bytes())
    }

    /// Lowers the findings that it knows to notes. Each key is used up by the finding that it excuses.
    pub fn excuse(&mut self, report: &mut Report) {
        for finding in report.findings.iter_mut().filter(|finding| is_recorded(finding)) {
            let key = Key::of(finding, &report.case);
            let first = self.findings.partition_point(|known| *known < key);
            if self.used.get(first).is_some_and(|used| self.findings.get(first + used) == Some(&key)) {
                self.used[first] += 1;
                finding.mark_known();
            }
        }
        report.settle_known_tests();
    }
}
