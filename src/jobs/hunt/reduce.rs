//! Shrinking each group's program.

use std::time::Duration;

use super::Event;
use super::case::Examiner;
use crate::error::Error;
use crate::files;
use crate::jobs::reduce::{Judging, Reducer};

/// Shrinks a group's case, and writes a report on the result beside the first. Gives `None` if there is nothing to do.
pub(super) fn reduce_group<'g>(
    examiner: &Examiner<'_>,
    group: &'g str,
    time: Duration,
    jobs: usize,
) -> Result<Option<Event<'g>>, Error> {
    let folder = examiner.journal.folder_of(group);
    let report_path = folder.join("reduced.md");
    if report_path.exists() {
        return Ok(None);
    }
    let case = folder.join(&examiner.file_name);
    let (_, errors) = examiner.examine(&case, |_| true, |_| false)?;
    let Some(own) = errors.iter().find(|error| error.group == group) else { return Ok(None) };
    let reducer = Reducer { time, jobs, limits: examiner.settings.limits() };
    let source = match reducer.source(&case, &examiner.compiler, Judging::Diff(&[]), &own.finding)? {
        Ok(source) => source,
        Err(reason) => return Ok(Some(Event::NotReduced { group, reason })),
    };
    let reduced = folder.join(examiner.file_name.replacen("case", "reduced", 1));
    files::replace(&reduced, source.as_bytes())?;
    // The smaller program's fault may have another shape, and so another group.
    let (_, errors) = examiner.examine(&reduced, |_| true, |_| true)?;
    let best = errors.iter().find(|error| error.group == group).or(errors.first());
    if let Some(dossier) = best.and_then(|error| error.dossier.as_ref()) {
        files::replace(&report_path, (examiner.report_of)(dossier).as_bytes())?;
    }
    Ok(Some(Event::Reduced { group, bytes: source.len() }))
}
