//! Findings as compiler diagnostics, and the closing summary.

use std::collections::BTreeMap;
use std::io::{self, Write};

use annotate_snippets::{AnnotationKind, Group, Origin, Renderer, Snippet};

use super::{counted, inert, short_path};
use crate::eval::narrate::Narrated;
use crate::finding::{Finding, Level, Place, Report, Rule, Verdict};

const MAX_OF_A_RULE: usize = 10;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    super::lost::write(out, report)?;
    write_findings(out, report)?;
    for culprit in &report.culprits {
        let unit = culprit.unit.as_ref().map(|unit| format!(" on {unit}")).unwrap_or_default();
        let text = format!("The pass: {}{unit}\n  good: {}\n   bad: {}\n", culprit.pass, culprit.good, culprit.bad);
        writeln!(out, "{}", inert(&text))?;
    }
    writeln!(out, "{}", summary(report))
}

pub fn summary(report: &Report) -> String {
    let noun = if report.is_static || report.folds { "expression" } else { "reading" };
    let mut parts: Vec<String> = (!report.is_static).then(|| counted(report.steps, "step")).into_iter().collect();
    parts.extend(
        (!report.is_static || report.checked > 0).then(|| format!("{} checked", counted(report.checked, noun))),
    );
    parts.extend((report.unchecked > 0).then(|| {
        format!(
            "{} unchecked ({}% judged)",
            report.unchecked,
            100 * report.checked / (report.checked + report.unchecked)
        )
    }));
    let verdicts = [
        (Verdict::Pass, "passed"),
        (Verdict::Fail, "failed"),
        (Verdict::Xfail, "failed as known"),
        (Verdict::Xpass, "passed unexpectedly"),
        (Verdict::Unsupported, "left out"),
    ];
    for (verdict, words) in verdicts {
        let count = report.tests.iter().filter(|test| test.result == verdict).count();
        parts.extend((count > 0).then(|| format!("{} {words}", counted(count, "expectation"))));
    }
    parts.extend([counted(report.count(Level::Error), "error"), counted(report.count(Level::Warning), "warning")]);
    let ending = report.program_exit.map_or("; the run is incomplete".into(), |exit| format!("; the program {exit}"));
    format!("{}{}", parts.join(", "), if report.is_static { "" } else { &ending })
}

pub fn write_findings(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let mut findings: Vec<&Finding> = report.findings.iter().filter(|it| it.rule != Rule::LostVariable).collect();
    // The gravest come last, where they stay on the screen.
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    let mut counts: BTreeMap<Rule, usize> = BTreeMap::new();
    for finding in findings.into_iter().filter(|finding| !(report.folds && finding.known)) {
        let count = counts.entry(finding.rule).and_modify(|count| *count += 1).or_insert(1);
        if !report.folds || *count <= MAX_OF_A_RULE {
            writeln!(out, "{}\n", diagnostic(finding, &Renderer::styled()))?;
        }
    }
    if report.folds && counts.values().any(|count| *count > MAX_OF_A_RULE) {
        writeln!(out, "The first {MAX_OF_A_RULE} of each rule are shown; --format json has all:")?;
        counts.iter().try_for_each(|(rule, count)| writeln!(out, "{count:>10}  {}", rule.id()))?;
    }
    Ok(())
}

/// Each operation, with the stack that it leaves.
pub fn narration_lines(narration: &[Narrated]) -> Vec<String> {
    let width = narration.iter().map(|line| line.operation.chars().count()).max().unwrap_or(0).min(48);
    let line = |step: &Narrated| match &step.failure {
        Some(failure) => format!("{:width$}  fails: {failure}", step.operation),
        None => format!("{:width$}  [{}]", step.operation, step.stack.join(", ")),
    };
    narration.iter().map(line).collect()
}

fn occasion(place: &Place, count: u64) -> String {
    let function = place.function.as_deref().unwrap_or_default();
    let mut text = match (place.call, &place.inlined_into) {
        (Some(call), Some(outer)) => format!("in {function}, inlined into call {call} of {outer}"),
        (Some(call), None) => format!("in call {call} of {function}"),
        (None, _) if function.is_empty() => return String::new(),
        (None, _) => format!("in {function}"),
    };
    text += &place.thread.filter(|thread| *thread > 1).map(|thread| format!(" on thread {thread}")).unwrap_or_default();
    text += &place.pc.map(|pc| format!(", at {pc}")).unwrap_or_default();
    if count > 1 {
        format!("{text}, and at {}", counted(count - 1, if place.step.is_some() { "more stop" } else { "more place" }))
    } else {
        text
    }
}

pub fn diagnostic(finding: &Finding, renderer: &Renderer) -> String {
    use annotate_snippets::Level as Style;
    let style = [Style::ERROR, Style::WARNING, Style::NOTE][finding.level as usize].clone();
    let title = format!("{}{}", if finding.known { "known: " } else { "" }, inert(&finding.message));
    let mut group = Group::with_title(style.primary_title(title).id(finding.rule.id()));
    let (place, evidence) = (&finding.place, &finding.evidence);
    let path = place.file.as_deref().map(|file| inert(&short_path(file).to_string_lossy()).into_owned());
    let mut notes = Vec::new();
    match (path, place.line, &place.source) {
        (Some(path), Some(line), Some(source)) if !finding.known => {
            let source = inert(source).into_owned();
            let code = source
                .find("// dwcheck")
                .or(source.find("/* dwcheck"))
                .map_or(source.as_str(), |at| source[..at].trim_end());
            let span = code.len() - code.trim_start().len()..code.len();
            let label = inert(&occasion(place, finding.count)).into_owned();
            group = group.element(
                Snippet::source(source)
                    .path(path)
                    .line_start(line as usize)
                    .annotation(AnnotationKind::Primary.span(span).label(label)),
            );
        }
        (path, line, _) => {
            group = group.elements(
                path.map(|path| line.into_iter().fold(Origin::path(path), |origin, line| origin.line(line as usize))),
            );
            notes.extend(Some(("where", occasion(place, finding.count))).filter(|(_, text)| !text.is_empty()));
        }
    }
    notes.extend(evidence.expected.clone().map(|value| ("expected", value)));
    notes.extend(evidence.actual.clone().map(|value| ("actual", value)));
    for operand in &evidence.operands {
        let location = Some(&operand.location).filter(|text| !text.is_empty()).map(|text| format!("  (from {text})"));
        notes.push(("operand", format!("{} = {}{}", operand.name, operand.value, location.unwrap_or_default())));
    }
    if let Some(readable) = &evidence.readable {
        notes.push((
            "location",
            std::iter::once(readable.clone())
                .chain(narration_lines(&evidence.narration))
                .collect::<Vec<_>>()
                .join("\n"),
        ));
    }
    notes.extend(evidence.location.clone().filter(|_| evidence.narration.is_empty()).map(|text| ("operations", text)));
    notes.extend(evidence.cause.clone().map(|cause| ("cause", cause)));
    notes.extend(evidence.notes.iter().map(|note| ("note", note.clone())));
    let is_a_name = |name: &&String| finding.rule == Rule::WrongValue && name.chars().all(crate::syntax::is_word_char);
    notes.extend(
        place
            .variable
            .iter()
            .find(is_a_name)
            .map(|name| ("help", format!("`dwcheck TARGET salvage {name}` writes an expression that is right"))),
    );
    let messages = notes
        .into_iter()
        .filter(|_| !finding.known)
        .map(|(name, text)| Style::NOTE.with_name(name).message(inert(&text).into_owned()));
    renderer.render(&[group.elements(messages)])
}
