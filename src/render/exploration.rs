//! What `explore` has reached, and what it has not.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{counted, inert};
use crate::report::{Dropped, Explored};

const MAX_FUNCTIONS: usize = 10;

pub fn write(out: &mut dyn Write, functions: &[Explored]) -> io::Result<()> {
    let mut dropped: BTreeMap<Dropped, u64> = BTreeMap::new();
    for (reason, count) in functions.iter().flat_map(|function| &function.dropped) {
        *dropped.entry(*reason).or_default() += count;
    }
    if !dropped.is_empty() {
        writeln!(out, "Calls that were dropped, because each:")?;
        for (reason, count) in dropped {
            writeln!(out, "{count:>10}  {}", reason.words())?;
        }
        writeln!(out)?;
    }
    write_not_run(out, functions)?;
    let mut unfinished: Vec<&Explored> =
        functions.iter().filter(|function| !function.unreached_lines.is_empty()).collect();
    unfinished.sort_by_key(|function| std::cmp::Reverse(function.unreached_lines.len()));
    if unfinished.is_empty() {
        return Ok(());
    }
    writeln!(out, "Lines that were not reached, in {}:", counted(unfinished.len(), "function"))?;
    for function in unfinished.iter().take(MAX_FUNCTIONS) {
        let Explored { function: name, lines, unreached_lines, .. } = function;
        let row = format!(
            "{:>10}  of {lines} in {name}, from line {}: {}",
            unreached_lines.len(),
            unreached_lines[0],
            function.obstacle()
        );
        writeln!(out, "{}", inert(&row))?;
    }
    if unfinished.len() > MAX_FUNCTIONS {
        writeln!(out, "--format json has all.")?;
    }
    writeln!(out)
}

/// Counts the functions of IR that were not run, by reason. Those have no lines.
pub fn write_not_run(out: &mut dyn Write, functions: &[Explored]) -> io::Result<()> {
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    for function in functions.iter().filter(|function| function.lines == 0 && !function.is_reached()) {
        *counts.entry(function.obstacle()).or_default() += 1;
    }
    if counts.is_empty() {
        return Ok(());
    }
    writeln!(out, "Functions that were not run, because:")?;
    for (obstacle, count) in counts {
        writeln!(out, "{count:>10}  {obstacle}")?;
    }
    writeln!(out)
}

/// The first part of the summary, if anything was explored.
pub fn reach(functions: &[Explored]) -> Option<String> {
    let sum = |count: fn(&Explored) -> u64| functions.iter().map(count).sum::<u64>();
    let (calls, lines) = (sum(|function| function.calls), sum(|function| function.lines));
    let reached_lines = lines - sum(|function| function.unreached_lines.len() as u64);
    let (reached, all) = (sum(|function| function.is_reached().into()), counted(functions.len(), "function"));
    let of_lines =
        if lines > 0 { format!(" and {reached_lines} of {}", counted(lines, "line")) } else { String::new() };
    (!functions.is_empty()).then(|| format!("{} reached {reached} of {all}{of_lines}", counted(calls, "call")))
}
