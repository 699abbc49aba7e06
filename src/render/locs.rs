//! Location lists beside the disassembly, with a chart of each variable's ranges and gaps.

use std::io::{self, Write};

use serde_json::json;

use super::{inert, json};
use crate::addr::{AddrRange, FileAddr};
use crate::eval::readable::readable;
use crate::jobs::locs::{Availability, Listing, Local};
use crate::program::function::Function;
use crate::program::location::LocationEntry;
use crate::program::variable::Variable;

const CHART_WIDTH: usize = 40;
/// One column beside the code for each of the first variables.
const COLUMNS: &[u8] = b"abcdefghijklmnopqrstuvwxyz";

fn symbol(availability: Availability<'_>, located: char) -> char {
    match availability {
        Availability::OutOfScope => ' ',
        Availability::Gap => '.',
        Availability::At(_) => located,
    }
}

fn range_text(entry: &LocationEntry<'_>, is_list: bool) -> String {
    let view = |view: crate::program::lines::View| if view.0 == 0 { String::new() } else { format!(" v{}", view.0) };
    match entry.range {
        AddrRange::EVERYWHERE => (if is_list { "elsewhere" } else { "everywhere" }).into(),
        range => format!("[{}{}, {}{})", range.start, view(entry.views.0), range.end, view(entry.views.1)),
    }
}

fn write_entries(out: &mut dyn Write, variable: &Variable<'_>) -> io::Result<()> {
    let location = variable.location();
    if location.entries.is_empty() {
        return writeln!(out, "      no location");
    }
    for entry in &location.entries {
        let line = format!(
            "      {:<24} {:<24} {}",
            range_text(entry, location.is_list),
            readable(&entry.expression),
            entry.expression
        );
        writeln!(out, "{}", inert(&line))?;
    }
    Ok(())
}

fn write_variable<'a>(out: &mut dyn Write, column: char, local: Local<'a>, addresses: &[FileAddr]) -> io::Result<()> {
    let cell = |part: &[FileAddr]| {
        let has = |wanted: char| part.iter().any(|address| symbol(local.availability(*address), '#') == wanted);
        match (has('#'), has('.')) {
            (true, true) => '+',
            (true, false) => '#',
            (false, true) => '.',
            (false, false) => ' ',
        }
    };
    let chart: String = addresses.chunks(addresses.len().div_ceil(CHART_WIDTH).max(1)).map(cell).collect();
    let (covered, all) = local.coverage();
    let share = covered
        .saturating_mul(100)
        .checked_div(all)
        .map_or("no code in its scope".into(), |share| format!("{share}% of its scope"));
    let routine = local.scope.routine_scope();
    let inlined =
        (routine != local.scope.function.root()).then(|| format!(", inlined from {}", routine.routine().name));
    let title = format!("{}: {}{}", local.variable.name, local.variable.ty(), inlined.unwrap_or_default());
    writeln!(out, "  {column} {:<32} |{chart}| {share}", inert(&title))?;
    write_entries(out, local.variable)
}

fn write_function<'a>(out: &mut dyn Write, function: &'a Function<'a>, locals: &[Local<'a>]) -> io::Result<()> {
    let ranges: Vec<String> = function.ranges.iter().map(AddrRange::to_string).collect();
    let declared = function.root().routine().declared_at.map_or_default(|at| format!("  {at}"));
    writeln!(out, "{}  {}", inert(&format!("{}{declared}", function.name())), ranges.join(" "))?;
    let addresses: Vec<FileAddr> =
        function.instructions().iter().map(|instruction| FileAddr(instruction.ip())).collect();
    for (number, local) in locals.iter().enumerate() {
        write_variable(out, COLUMNS.get(number).map_or(' ', |letter| char::from(*letter)), *local, &addresses)?;
    }
    let charted = &locals[..locals.len().min(COLUMNS.len())];
    writeln!(out, "\n  {}", COLUMNS[..charted.len()].escape_ascii())?;
    let mut last_line = None;
    let mut last_locations = vec![(std::ptr::null(), String::new()); locals.len()];
    for &address in &addresses {
        let mut changes = Vec::new();
        for (local, (last, text)) in locals.iter().zip(&mut last_locations) {
            let now =
                if let Availability::At(expression) = local.availability(address) { Some(expression) } else { None };
            let identity = now.map_or(std::ptr::null(), std::ptr::from_ref);
            if identity != *last {
                *last = identity;
                let before = std::mem::replace(text, now.map_or_default(readable));
                if before != *text && now.is_some() {
                    changes.push(format!("{} = {text}", local.variable.name));
                }
            }
        }
        let gutter: String = charted.iter().map(|local| symbol(local.availability(address), '|')).collect();
        let mut shown = String::new();
        if let Some(line) = function.line_at(address)
            && last_line != Some(line)
        {
            last_line = Some(line);
            shown = line.to_string();
        }
        let row = format!(
            "  {gutter}  {address:<8}  {shown:<20}  {:<40}  {}",
            function.unit().program.disassemble(address),
            changes.join(", ")
        );
        writeln!(out, "{}", inert(row.trim_end()))?;
    }
    writeln!(out)
}

pub fn write_text(out: &mut dyn Write, listing: &Listing<'_>) -> io::Result<()> {
    for (function, locals) in &listing.functions {
        write_function(out, function, locals)?;
    }
    for global in &listing.globals {
        writeln!(out, "{}", inert(&format!("global {}: {}", global.qualified_name(), global.ty())))?;
        write_entries(out, global)?;
    }
    Ok(())
}

pub fn write_json(out: &mut dyn Write, listing: &Listing<'_>) -> io::Result<()> {
    let locals = listing.functions.iter().flat_map(|(_, locals)| locals).map(|local| (local.variable, Some(*local)));
    for (variable, local) in locals.chain(listing.globals.iter().map(|global| (*global, None))) {
        let entry = |entry: &LocationEntry<'_>| {
            let range = Some(entry.range).filter(|range| *range != AddrRange::EVERYWHERE);
            json!({
                "low_pc": range.map(|range| range.start), "high_pc": range.map(|range| range.end),
                "views": [entry.views.0.0, entry.views.1.0],
                "expression": entry.expression.to_string(), "readable": readable(&entry.expression),
            })
        };
        let coverage = local.map(Local::coverage);
        let record = json!({
            "variable": variable.name, "value_type": variable.ty().to_string(),
            "function": local.map(|local| &local.scope.routine().name),
            "file": variable.declared_at.map(|at| &at.file.name), "line": variable.declared_at.map(|at| at.line),
            "covered_bytes": coverage.map(|bytes| bytes.0), "scope_bytes": coverage.map(|bytes| bytes.1),
            "entries": variable.location().entries.iter().map(entry).collect::<Vec<_>>(),
        });
        json::write_record(out, "location", record)?;
    }
    Ok(())
}
