//! A hunt's progress and its groups.

use std::io::{self, Write};
use std::path::Path;

use anstyle::AnsiColor;
use serde_json::json;

use super::suite::write_line;
use super::table::Table;
use super::{counted, digest, json};
use crate::jobs::hunt::Totals;
use crate::jobs::hunt::journal::{Entry, Verdict};

pub fn write_entry(out: &mut dyn Write, entry: &Entry, is_json: bool) -> io::Result<()> {
    if is_json {
        return json::write_record(out, "program", entry);
    }
    let (word, color) = match entry.outcome {
        Verdict::Clean => ("CLEAN", AnsiColor::Green),
        Verdict::Wrong => ("WRONG", AnsiColor::Red),
        Verdict::CannotTell => ("CANNOT TELL", AnsiColor::Yellow),
    };
    let detail =
        entry.reason.as_ref().and_then(|reason| reason.lines().next()).map_or(entry.groups.join(", "), Into::into);
    write_line(out, word, color, format!("seed {}  {detail}", entry.seed).trim_end())
}

pub fn write_markdown(out: &mut dyn Write, totals: &Totals) -> io::Result<()> {
    writeln!(out, "### dwcheck: {}\n", in_words(totals))?;
    let mut table = Table::new(&["group", "seeds", "first seed"]);
    for (name, seeds) in largest_first(totals) {
        table.rows.push(vec![name.clone(), seeds.len().to_string(), seeds.first().unwrap_or(&0).to_string()]);
    }
    if table.rows.is_empty() { Ok(()) } else { digest::write_table(out, &table) }
}

fn largest_first(totals: &Totals) -> Vec<(&String, &Vec<u64>)> {
    let mut groups: Vec<_> = totals.groups.iter().collect();
    groups.sort_by_key(|(_, seeds)| std::cmp::Reverse(seeds.len()));
    groups
}

fn in_words(totals: &Totals) -> String {
    let Totals { errors, clean, wrong, untold, programs_per_hour, .. } = totals;
    format!(
        "{}: {clean} clean, {wrong} wrong, {untold} could not be told; {} in {}; {programs_per_hour} programs an hour",
        counted(totals.programs(), "program"),
        counted(*errors, "error"),
        counted(totals.groups.len(), "group"),
    )
}

pub fn write_totals(out: &mut dyn Write, totals: &Totals, folder: &Path, is_json: bool) -> io::Result<()> {
    for (name, seeds) in largest_first(totals) {
        let folder = folder.join(name).display().to_string();
        if is_json {
            json::write_record(out, "group", json!({ "name": name, "folder": folder, "seeds": seeds }))?;
        } else {
            write_line(out, &counted(seeds.len(), "seed"), AnsiColor::Red, &folder)?;
        }
    }
    let Totals { counts, errors, warnings, clean, wrong, untold, programs_per_hour, .. } = totals;
    if is_json {
        let mut summary = json::summary(*counts, *errors, *warnings, totals.conclusion().reasons.is_empty(), None);
        summary["programs"] = json!(totals.programs());
        summary["clean"] = json!(clean);
        summary["wrong"] = json!(wrong);
        summary["untold"] = json!(untold);
        summary["programs_per_hour"] = json!(programs_per_hour);
        return json::write_record(out, "summary", summary);
    }
    write_line(out, "Summary", if *wrong > 0 { AnsiColor::Red } else { AnsiColor::Green }, &in_words(totals))
}
