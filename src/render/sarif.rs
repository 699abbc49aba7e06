//! SARIF 2.1.0, as code-scanning services read it.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Section, short_path};
use crate::finding::{Finding, Rule};

fn uri(file: &str) -> String {
    let path = short_path(file);
    let escape = |byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(byte) {
            char::from(*byte).into()
        } else {
            format!("%{byte:02X}")
        }
    };
    let escaped: String = path.as_os_str().as_encoded_bytes().iter().map(escape).collect();
    if path.is_absolute() { format!("file://{escaped}") } else { escaped }
}

fn result(section: &Section<'_>, finding: &Finding) -> Value {
    let place = &finding.place;
    let target = section.target.to_string_lossy();
    let mut location =
        json!({ "physicalLocation": { "artifactLocation": { "uri": uri(place.file.as_deref().unwrap_or(&target)) } } });
    if let Some(line) = place.line {
        location["physicalLocation"]["region"] = json!({ "startLine": line });
    }
    if let Some(function) = &place.function {
        location["logicalLocations"] = json!([{ "fullyQualifiedName": function, "kind": "function" }]);
    }
    let details = [
        section.compiler.map(|compiler| format!("Built with {compiler}.")),
        finding.evidence.cause.as_ref().map(|cause| format!("Cause: {cause}.")),
    ];
    let text: Vec<String> =
        std::iter::once(format!("{}.", finding.message)).chain(details.into_iter().flatten()).collect();
    // SARIF reads brackets as a link.
    let text = text.join(" ").replace('\\', "\\\\").replace("](", "\\](");
    json!({
        "ruleId": finding.rule,
        "ruleIndex": finding.rule as usize,
        "level": finding.level,
        "message": { "text": text },
        "locations": [location],
        "occurrenceCount": finding.count,
        "suppressions": if finding.known { json!([{ "kind": "external" }]) } else { json!([]) },
        "properties": finding.evidence,
    })
}

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    let rule = |rule: &Rule| json!({ "id": rule, "shortDescription": { "text": rule.meaning() }, "defaultConfiguration": { "level": rule.level() } });
    let results =
        sections.iter().flat_map(|section| section.report.findings.iter().map(move |finding| result(section, finding)));
    let shortfalls = sections
        .iter()
        .flat_map(|section| section.report.shortfalls.iter().map(|reason| format!("{}: {reason}", section.name())));
    let notifications: Vec<Value> =
        shortfalls.map(|text| json!({ "level": "error", "message": { "text": text } })).collect();
    let log = json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "dwcheck", "version": env!("CARGO_PKG_VERSION"), "rules": Rule::ALL.iter().map(rule).collect::<Vec<_>>() } },
            "invocations": [{ "executionSuccessful": notifications.is_empty(), "toolExecutionNotifications": notifications }],
            "results": results.collect::<Vec<_>>(),
        }],
    });
    serde_json::to_writer_pretty(&mut *out, &log)?;
    out.write_all(b"\n")
}
