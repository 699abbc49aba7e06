//! A hunt's progress and its groups.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anstyle::AnsiColor;
use serde_json::json;

use super::suite::write_line;
use super::{counted, json};
use crate::toolchain::journal::{Entry, Outcome};

pub fn write_entry(out: &mut dyn Write, entry: &Entry, is_json: bool) -> io::Result<()> {
    if is_json {
        return json::write_record(out, "program", entry);
    }
    let (word, color) = [("CLEAN", AnsiColor::Green), ("WRONG", AnsiColor::Red), ("CANNOT TELL", AnsiColor::Yellow)]
        [entry.outcome as usize];
    let detail =
        entry.reason.as_ref().and_then(|reason| reason.lines().next()).map_or(entry.groups.join(", "), Into::into);
    write_line(out, word, color, format!("seed {}  {detail}", entry.seed).trim_end())
}

#[derive(Default)]
pub struct Totals {
    /// Each with its seeds.
    pub groups: BTreeMap<String, Vec<u64>>,
    sum: Entry,
    /// By outcome.
    programs: [usize; 3],
    per_hour: u64,
}

impl Totals {
    /// `resumed` of the entries are from earlier runs.
    pub fn of<'e>(entries: impl Iterator<Item = &'e Entry>, resumed: usize, elapsed: Duration) -> Self {
        let mut totals = Self::default();
        for entry in entries {
            let sum = &mut totals.sum;
            (sum.errors, sum.warnings) = (sum.errors + entry.errors, sum.warnings + entry.warnings);
            (sum.checked, sum.unchecked) = (sum.checked + entry.checked, sum.unchecked + entry.unchecked);
            totals.programs[entry.outcome as usize] += 1;
            entry.groups.iter().for_each(|group| totals.groups.entry(group.clone()).or_default().push(entry.seed));
        }
        totals.per_hour =
            ((totals.programs.iter().sum::<usize>() - resumed) as f64 * 3600.0 / elapsed.as_secs_f64()) as u64;
        totals
    }

    pub fn write(&self, out: &mut dyn Write, folder: &Path, is_json: bool, is_complete: bool) -> io::Result<()> {
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|(_, seeds)| std::cmp::Reverse(seeds.len()));
        for (name, seeds) in groups {
            let folder = folder.join(name).display().to_string();
            match is_json {
                true => json::write_record(out, "group", json!({ "name": name, "folder": folder, "seeds": seeds }))?,
                false => write_line(out, &counted(seeds.len(), "seed"), AnsiColor::Red, &folder)?,
            }
        }
        let (Entry { errors, warnings, checked, unchecked, .. }, [clean, wrong, untold]) = (&self.sum, self.programs);
        let programs = clean + wrong + untold;
        if is_json {
            let summary = json!({
                "schema": json::SCHEMA, "steps": 0, "checked": checked, "unchecked": unchecked, "errors": errors, "warnings": warnings,
                "complete": is_complete, "program_exit": null, "programs": programs, "programs_per_hour": self.per_hour,
            });
            return json::write_record(out, "summary", summary);
        }
        let text = format!(
            "{}: {clean} clean, {wrong} wrong, {untold} could not be told; {} in {}; {} programs an hour",
            counted(programs, "program"),
            counted(*errors, "error"),
            counted(self.groups.len(), "group"),
            self.per_hour
        );
        write_line(
            out,
            "Summary",
            if self.programs[Outcome::Wrong as usize] > 0 { AnsiColor::Red } else { AnsiColor::Green },
            &text,
        )
    }
}
