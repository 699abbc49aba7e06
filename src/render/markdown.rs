//! A bug report that is ready to file.

use std::fmt::Write;

use super::inert;
use super::text::{narration_lines, records_around};
use crate::files::FileKind;
use crate::jobs::dossier::{Dossier, SourceText};

const TITLE: &str = "# Wrong debug info for ";
pub const FILE_KIND: FileKind =
    FileKind { name: "a bug report of dwcheck's", recognizes: |text| text.starts_with(TITLE) };

/// More backticks than the text has in a row, and at least so many.
fn fence_for(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(least, usize::max))
}

fn block(language: &str, text: &str) -> String {
    let fence = fence_for(text, 3);
    format!("{fence}{language}\n{}\n{fence}\n", inert(&text.replace("\r\n", "\n")).trim_end())
}

pub(super) fn code(text: &str) -> String {
    let (fence, space) = (fence_for(text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{space}{}{space}{fence}", inert(text).replace('\n', " "))
}

pub fn report(dossier: &Dossier) -> String {
    let Dossier { finding, sources, commands, compiler_version, culprit, opinions } = dossier;
    let (place, evidence) = (&finding.place, &finding.evidence);
    let [variable, function, file] =
        [&place.variable, &place.function, &place.file].map(|name| name.as_deref().unwrap_or("?"));
    let after = culprit.as_ref().map_or_default(|culprit| format!(" after {}", code(&culprit.pass)));
    let mut out = format!("{TITLE}{} in {}{after}\n\n", code(variable), code(function));
    out += &block("text", &format!("{}: {}", finding.rule.name, finding.message));
    let line = format!("{}:{}", file.rsplit('/').next().unwrap_or(file), place.line.unwrap_or(0));
    let stop = place.pc.zip(place.hit).map(|(pc, hit)| format!("{line}, at {pc}, hit {hit}"));
    let operands = evidence
        .operands
        .iter()
        .map(|operand| ("Operand", Some(format!("{} = {} (from {})", operand.name, operand.value, operand.location))));
    let facts = [
        ("Compiler", Some(compiler_version.clone())),
        ("Call", evidence.input.clone()),
        ("Stop", stop.or(Some(line))),
        ("Expected", evidence.expected.clone()),
        ("Shown", evidence.actual.clone()),
    ];
    out.push('\n');
    for (label, text) in facts.into_iter().chain(operands).filter_map(|(label, text)| Some((label, text?))) {
        let _ = writeln!(out, "- {label}: {}", code(&text));
    }
    let _ = write!(
        out,
        "\n## To reproduce\n\n{}\nChecked with dwcheck {}.\n",
        block("sh", &commands.join("\n")),
        env!("CARGO_PKG_VERSION")
    );
    if let Some(location) = &evidence.readable {
        let lines = [vec![location.clone(), String::new()], narration_lines(&evidence.narration)].concat();
        let _ = write!(
            out,
            "\n## The location\n\nEach operation, with the stack that it leaves:\n\n{}",
            block("text", &lines.join("\n"))
        );
        if let Some(cause) = &evidence.cause {
            let _ = writeln!(out, "\nLikely cause: {cause}.");
        }
        for note in &evidence.notes {
            let _ = writeln!(out, "\nNote: {}", code(note));
        }
    }
    let _ = match culprit {
        Ok(culprit) => {
            let unit = culprit.unit.as_ref().map_or_default(|unit| format!(" on {}", code(unit)));
            let both = format!("{}  # no finding\n{}  # the finding", culprit.good, culprit.bad);
            write!(
                out,
                "\n## The pass\n\nThe finding appears with {}{unit}:\n\n{}",
                code(&culprit.pass),
                block("sh", &both)
            )
        }
        Err(reason) => write!(out, "\n## The pass\n\nNone is named:\n\n{}", block("text", &reason.to_string())),
    };
    if let Some(records) = culprit.as_ref().ok().map(records_around).filter(|records| !records.is_empty()) {
        let _ = write!(out, "\nThe variable's records in those two builds:\n\n{}", block("llvm", &records));
    }
    if !opinions.is_empty() {
        out += "\n## In debuggers\n\nOne that prints the shown value reads the debug info as dwcheck does, so the fault is the compiler's.\n";
    }
    for opinion in opinions {
        let session = format!("{}\n=> {}", opinion.commands.join("\n"), opinion.answer);
        let _ = write!(out, "\n{}\n\n{}", code(&opinion.version), block("text", &session));
    }
    if !sources.is_empty() {
        out += "\n## Source\n";
    }
    for SourceText { name, text } in sources {
        let language = name
            .rsplit('.')
            .next()
            .filter(|extension| extension.chars().all(char::is_alphanumeric))
            .unwrap_or_default();
        let _ = write!(out, "\n{}:\n\n{}", code(name), block(language, text));
    }
    out
}
