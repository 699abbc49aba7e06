//! Findings as compiler diagnostics, and the closing summary.

use std::collections::BTreeMap;
use std::io::{self, Write};

use annotate_snippets::{AnnotationKind, Group, Origin, Renderer, Snippet};

use super::{Section, comparison, counted, inert, short_path};
use crate::compiler::tool;
use crate::eval::narrate::Narrated;
use crate::report::{Counts, Culprit, Finding, Level, Place, Report, Rule, TestRuns, Verdict, Witness};
use crate::run::Ending;

const MAX_OF_A_RULE: usize = 10;
const PAGE_WIDTH: usize = 100;

pub fn write(out: &mut dyn Write, section: &Section<'_>) -> io::Result<()> {
    let report = section.report;
    if let Some(totals) = comparison::totals(report) {
        totals.write_text(out)?;
    } else {
        super::lost::write(out, report)?;
        super::gaps::write(out, &report.gaps)?;
    }
    super::exploration::write(out, &report.explored)?;
    write_findings(out, report, section.folds)?;
    comparison::write_fixed(out, report)?;
    for table in comparison::movers(report) {
        table.write_text(out)?;
    }
    if let Some(name) = &section.report.worth_exploring {
        let hint = format!(
            "help: `{name}` may be wrong for other inputs than this run's; `dwcheck TARGET explore` looks for them"
        );
        writeln!(out, "{}", inert(&hint))?;
    }
    for culprit in &section.report.culprits {
        let unit = culprit.unit.as_ref().map_or_default(|unit| format!(" on {unit}"));
        let mut text = format!("The pass: {}{unit}\n  good: {}\n   bad: {}\n", culprit.pass, culprit.good, culprit.bad);
        text += &records_around(culprit);
        writeln!(out, "{}", inert(&text))?;
    }
    writeln!(out, "{}", summary(section))
}

/// A line for each of the variable's records before and after a pass.
pub fn records_around(culprit: &Culprit) -> String {
    let lines = |label: &str, records: &[String]| {
        records.iter().map(|record| format!("{label:>6}: {record}\n")).collect::<String>()
    };
    let lost =
        if culprit.records_after.is_empty() && !culprit.records_before.is_empty() { " after: no record\n" } else { "" };
    let right = lines("right", culprit.suggestion.as_slice());
    lines("before", &culprit.records_before) + &lines("after", &culprit.records_after) + lost + &right
}

pub fn summary(Section { report, unit, .. }: &Section<'_>) -> String {
    let Counts { steps, checked, unchecked, stops } = report.counts;
    let mut parts = Vec::from_iter(super::exploration::reach(&report.explored));
    if let Some(TestRuns { judged, not_judged, .. }) = report.test_runs {
        parts.push(format!("{judged} of {} judged", counted(judged + not_judged, "test")));
    }
    if report.ending.is_some() {
        parts.push(counted(steps, "step"));
    }
    if report.ending.is_some() || checked > 0 {
        parts.push(format!("{} checked", counted(checked, unit)));
    }
    if unchecked > 0 {
        parts.push(format!("{unchecked} unchecked ({}% judged)", 100 * checked / (checked + unchecked)));
    }
    if stops > 0 {
        parts.push(format!("{} lined up", counted(stops, "stop")));
    }
    let verdicts = [
        (Verdict::Pass, "passed"),
        (Verdict::Fail, "failed"),
        (Verdict::Xfail, "failed as known"),
        (Verdict::Xpass, "passed unexpectedly"),
        (Verdict::Unsupported, "left out"),
    ];
    for (verdict, words) in verdicts {
        let count = report.tests.iter().filter(|test| test.result == verdict).count();
        if count > 0 {
            parts.push(format!("{} {words}", counted(count, "expectation")));
        }
    }
    parts.extend([counted(report.count(Level::Error), "error"), counted(report.count(Level::Warning), "warning")]);
    if report.readings_before.is_some() {
        let known = report.findings.iter().filter(|finding| finding.known && finding.rule.level != Level::Note).count();
        parts.push(format!("{known} as before"));
    }
    parts.join(", ") + &ending(report) + &witnesses(report)
}

/// What has judged each of `var`'s subjects.
fn witnesses(report: &Report) -> String {
    let clause = |subject: &String| {
        let words: Vec<_> = report.witnesses.of(subject).map(Witness::words).collect();
        if words.is_empty() {
            format!("; nothing could judge `{}`", inert(subject))
        } else {
            format!("; `{}` was judged by {}", inert(subject), words.join(" and "))
        }
    };
    report.subjects.iter().map(clause).collect()
}

/// The last clause of a summary.
pub fn ending(report: &Report) -> String {
    match report.ending {
        None => String::new(),
        Some(Ending::Exited(exit)) if report.test_runs.is_some() => format!("; the command {exit}"),
        Some(Ending::Exited(exit)) => format!("; the program {exit}"),
        Some(Ending::ByObserver) => "; the test ended the program".into(),
        Some(Ending::Cutoff(_)) => "; the run is incomplete".into(),
    }
}

/// If it `folds`, only the first few of each rule are shown. Known findings are left out then, and against an earlier
/// build.
pub fn write_findings(out: &mut dyn Write, report: &Report, folds: bool) -> io::Result<()> {
    let hides_known = folds || report.readings_before.is_some();
    let is_shown = |finding: &&Finding| !(finding.is_common_loss() || (hides_known && finding.known));
    let mut findings: Vec<&Finding> = report.findings.iter().filter(is_shown).collect();
    // A project's own come first. Of each kind the gravest come last, where they stay on the screen.
    findings.sort_by_key(|finding| (finding.place.dependency, std::cmp::Reverse(finding.level)));
    let mut counts: BTreeMap<(Level, &str), usize> = BTreeMap::new();
    for finding in findings {
        let count = counts.entry((finding.level, finding.rule.name)).or_default();
        *count += 1;
        if !folds || *count <= MAX_OF_A_RULE {
            writeln!(out, "{}\n", diagnostic(finding, &Renderer::styled()))?;
        }
    }
    if folds && counts.values().any(|count| *count > MAX_OF_A_RULE) {
        writeln!(out, "The first {MAX_OF_A_RULE} of each rule are shown; --format json has all:")?;
        for ((_, rule), count) in counts {
            writeln!(out, "{count:>10}  {rule}")?;
        }
    }
    Ok(())
}

pub fn write_rules(out: &mut dyn Write, rules: &[Rule]) -> io::Result<()> {
    for rule in rules {
        writeln!(out, "{:26}{:9}{}", rule.name, rule.level.name(), rule.summary)?;
    }
    Ok(())
}

pub fn write_explanation(out: &mut dyn Write, rule: Rule) -> io::Result<()> {
    writeln!(
        out,
        "{} ({}): {}.\n\n{}",
        rule.name,
        rule.level.name(),
        rule.summary,
        textwrap::fill(rule.explanation, PAGE_WIDTH)
    )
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

/// In which call and how often a finding was met.
pub(super) fn circumstances(place: &Place, count: u64) -> Option<String> {
    let function = place.function.as_deref()?;
    let mut text = match (place.call, &place.inlined_into) {
        (Some(call), Some(outer)) => format!("in {function}, inlined into call {call} of {outer}"),
        (Some(call), None) => format!("in call {call} of {function}"),
        (None, _) => format!("in {function}"),
    };
    if place.child {
        text += " in a child process";
    } else if let Some(thread @ 2..) = place.thread {
        text += &format!(" on thread {thread}");
    }
    if let Some(pc) = place.pc {
        text += &format!(", at {pc}");
    }
    if count > 1 {
        text +=
            &format!(", and at {}", counted(count - 1, if place.step.is_some() { "more stop" } else { "more place" }));
    }
    Some(text)
}

/// The labelled lines under a diagnostic.
pub(super) fn details(finding: &Finding) -> Vec<(&'static str, String)> {
    let evidence = &finding.evidence;
    let mut details = Vec::new();
    details.extend(evidence.test.iter().map(|test| match evidence.other_tests {
        0 => ("test", test.clone()),
        others => ("test", format!("{test}  (and {others} more)")),
    }));
    details.extend(evidence.input.clone().map(|call| ("input", call)));
    details.extend(evidence.expected.clone().map(|value| ("expected", value)));
    details.extend(evidence.actual.clone().map(|value| ("actual", value)));
    for operand in &evidence.operands {
        let from = if operand.location.is_empty() { String::new() } else { format!("  (from {})", operand.location) };
        details.push(("operand", format!("{} = {}{from}", operand.name, operand.value)));
    }
    if let Some(readable) = &evidence.readable {
        details.push(("location", [vec![readable.clone()], narration_lines(&evidence.narration)].concat().join("\n")));
    }
    if evidence.narration.is_empty() {
        details.extend(evidence.location.clone().map(|text| ("operations", text)));
    }
    if !evidence.records_before.is_empty() {
        details.push(("before", evidence.records_before.join("\n")));
        details.push((
            "after",
            if evidence.records_after.is_empty() { "no record".into() } else { evidence.records_after.join("\n") },
        ));
    }
    details.extend(evidence.blame.map(|blame| ("at fault", blame.words().into())));
    details.extend(evidence.cause.clone().map(|cause| ("cause", cause)));
    details.extend(evidence.notes.iter().map(|note| ("note", note.clone())));
    if let Some(arguments) = &evidence.salvage_arguments {
        details.push((
            "help",
            format!("`dwcheck TARGET salvage {}` writes an expression that is right", tool::join(arguments)),
        ));
    }
    details
}

pub fn diagnostic(finding: &Finding, renderer: &Renderer) -> String {
    use annotate_snippets::Level as Style;
    let style = match finding.level {
        Level::Error => Style::ERROR,
        Level::Warning => Style::WARNING,
        Level::Note => Style::NOTE,
    };
    let title = format!("{}{}", if finding.known { "known: " } else { "" }, inert(&finding.message));
    let mut group = Group::with_title(style.primary_title(title).id(finding.rule.name));
    let place = &finding.place;
    let path = place.file.as_deref().map(|file| inert(&short_path(file).to_string_lossy()).into_owned());
    let circumstances = circumstances(place, finding.count);
    let mut lines = details(finding);
    match (path, place.line, &place.source) {
        (Some(path), Some(line), Some(source)) if !finding.known => {
            let source = inert(source).into_owned();
            let comment = source.find("// dwcheck").or(source.find("/* dwcheck"));
            let code = comment.map_or(source.as_str(), |at| source[..at].trim_end());
            let span = code.len() - code.trim_start().len()..code.len();
            let label = inert(&circumstances.unwrap_or_default()).into_owned();
            let snippet = Snippet::source(source).path(path).line_start(line as usize);
            group = group.element(snippet.annotation(AnnotationKind::Primary.span(span).label(label)));
        }
        (path, line, _) => {
            if let Some(origin) = path.map(Origin::path) {
                group = group.element(if let Some(line) = line { origin.line(line as usize) } else { origin });
            }
            if let Some(text) = circumstances {
                lines.insert(0, ("where", text));
            }
        }
    }
    if !finding.known {
        group = group.elements(
            lines.into_iter().map(|(name, text)| Style::NOTE.with_name(name).message(inert(&text).into_owned())),
        );
    }
    renderer.render(&[group])
}
