//! One seed of the built-in generator: exploring its functions, and making a case of each error that may be news.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::case::{Examiner, Sorted};
use crate::compiler::harness::{Objects, Runtime};
use crate::error::Error;
use crate::explore::generator::{self, PRELUDE};
use crate::explore::reproducer::Subject;
use crate::files;
use crate::jobs::explore::{self, Effort};
use crate::program::unit::Language;
use crate::query::Region;
use crate::report::{Finding, Level, Report};

/// Naming a pass takes longer than exploring a whole file, so only this many of its functions get that.
const MAX_CASES: usize = 4;
/// Errors of a known cause are looked into this often, and then at the powers of two.
const FIRST_LOOKS: u64 = 4;

pub(super) struct OwnGenerator {
    runtime: Runtime,
    /// How often each cause or shape has been met.
    met: Mutex<FxHashMap<String, u64>>,
}

impl OwnGenerator {
    pub fn new(runtime: Runtime) -> Self {
        Self { runtime, met: Mutex::default() }
    }

    /// The errors to look into, the rarest kinds first.
    fn news<'r>(&self, report: &'r Report) -> Vec<&'r Finding> {
        let mut met = self.met.lock().unwrap_or_else(PoisonError::into_inner);
        let mut ranked = Vec::new();
        for finding in report.findings.iter().filter(|finding| finding.level == Level::Error) {
            let count = met.entry(finding.evidence.kind_of_fault()).or_default();
            *count += 1;
            if finding.evidence.cause_name.is_none() || *count <= FIRST_LOOKS || count.is_power_of_two() {
                ranked.push((*count, finding));
            }
        }
        ranked.sort_by_key(|(count, _)| *count);
        ranked.into_iter().map(|(_, finding)| finding).take(MAX_CASES).collect()
    }

    /// Gives the report on the whole file, and the sorted errors of the cases.
    pub fn examine(
        &self,
        examiner: &Examiner<'_>,
        seed: u64,
        source: &Path,
        wants_dossier: &dyn Fn(&str) -> bool,
    ) -> Result<(Report, Vec<Sorted>), Error> {
        let write = |text: &str| std::fs::write(source, text).map_err(files::Error::writing(source));
        let (units, settings) = (generator::units(seed), examiner.settings);
        write(&units.iter().fold(PRELUDE.to_owned(), |text, unit| text + &unit.text))?;
        let objects = Objects::compile(source, Language::C, Some(&examiner.compiler), settings.limits())?;
        let effort = Effort { seed, ..Effort::FOR_MANY };
        let exploration =
            explore::of_objects(objects, Language::C, &self.runtime, settings, &Region::default(), effort)?;
        let mut sorted = Vec::new();
        for finding in self.news(&exploration.report) {
            let unit =
                units.iter().find(|unit| finding.place.function.as_ref().is_some_and(|name| unit.has_function(name)));
            let text = unit.map(|unit| format!("{PRELUDE}{}", unit.text));
            if let Some(case) = text.and_then(|text| exploration.program(finding, Subject::Text(&text), 0)) {
                write(&case)?;
                sorted.extend(examiner.examine(source, |other| other.is_same_fault(finding), wants_dossier)?.1);
            }
        }
        Ok((exploration.report, sorted))
    }
}
