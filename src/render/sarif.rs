//! SARIF 2.1.0, as code-scanning services read it.

use std::fmt::Write as _;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Section, short_path};
use crate::catalog::RULES;
use crate::report::{Finding, Rule};

fn uri(file: &str) -> String {
    let path = short_path(file);
    let mut uri = String::from(if path.is_absolute() { "file://" } else { "" });
    for &byte in path.as_os_str().as_encoded_bytes() {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            uri.push(byte.into());
        } else {
            let _ = write!(uri, "%{byte:02X}");
        }
    }
    uri
}

/// In a message, braces mark a placeholder (3.11.5) and brackets a link (3.11.6).
fn message(text: &str) -> Value {
    json!({ "text": text.replace('{', "{{").replace('}', "}}").replace('\\', "\\\\").replace("](", "\\](") })
}

fn rule(rule: &Rule) -> Value {
    json!({
        "id": rule.name,
        "shortDescription": message(rule.summary),
        "fullDescription": message(rule.explanation.split("\n\n").next().unwrap_or_default()),
        "help": { "text": rule.explanation, "markdown": rule.explanation },
        "defaultConfiguration": { "level": rule.level },
    })
}

fn result(section: &Section<'_>, finding: &Finding) -> Value {
    let place = &finding.place;
    let target = section.target.to_string_lossy();
    let mut location =
        json!({ "physicalLocation": { "artifactLocation": { "uri": uri(place.file.as_deref().unwrap_or(&target)) } } });
    if let Some(line @ 1..) = place.line {
        location["physicalLocation"]["region"] = json!({ "startLine": line });
    }
    if let Some(function) = &place.function {
        location["logicalLocations"] = json!([{ "fullyQualifiedName": function, "kind": "function" }]);
    }
    let mut text = format!("{}.", finding.message);
    if let Some(compiler) = section.compiler {
        text += &format!(" Built with {compiler}.");
    }
    if let Some(cause) = &finding.evidence.cause {
        text += &format!(" Cause: {cause}.");
    }
    json!({
        "ruleId": finding.rule,
        "ruleIndex": RULES.iter().position(|rule| *rule == finding.rule),
        "level": finding.level,
        "message": message(&text),
        "locations": [location],
        "occurrenceCount": finding.count,
        "properties": finding.evidence,
    })
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    let mut results = Vec::new();
    let mut notifications = Vec::new();
    for section in sections {
        // GitHub ignores `suppressions`, and would raise an alert for each known finding.
        let news = section.report.findings.iter().filter(|finding| !finding.known);
        results.extend(news.map(|finding| result(section, finding)));
        for reason in section.complaints() {
            notifications
                .push(json!({ "level": "error", "message": message(&format!("{}: {reason}", section.name())) }));
        }
    }
    let driver = json!({ "name": "dwcheck", "version": env!("CARGO_PKG_VERSION"), "rules": RULES.iter().map(rule).collect::<Vec<_>>() });
    let invocation =
        json!({ "executionSuccessful": notifications.is_empty(), "toolExecutionNotifications": notifications });
    let log = json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{ "tool": { "driver": driver }, "invocations": [invocation], "results": results }],
    });
    serde_json::to_writer_pretty(&mut *out, &log)?;
    out.write_all(b"\n")
}
