//! Dexter's older format: `Dex*(...)` commands anywhere in a file.

use std::path::Path;

use super::python::{Arguments, Literal, Parser};
use super::{Aspect, Check, Demand, FrameState, Limit, Lines, Mistake, Route, Test, Visiting, Wanted, parse_expr};
use crate::syntax::{Scanner, is_word_char};

const EVERY_LINE: Lines = 1..=u32::MAX;
const SUPPORTED: &str = "ExpectWatchValue ExpectWatchType ExpectProgramState ExpectStepOrder Unreachable Label \
                         DeclareAddress LimitSteps FinishTest CommandLine Watch";
const UNSUPPORTED: &str = "ExpectStepKind StepFunction Continue DeclareFile";
const PROPERTIES: [&str; 5] = ["value", "type_name", "could_evaluate", "is_optimized_away", "is_irretrievable"];

#[derive(Default)]
struct Reader {
    labels: Vec<(String, u32)>,
    checks: Vec<Check>,
    limits: Vec<Limit>,
    /// Each rank with its line, and where the first is written.
    order: Vec<(i64, u32)>,
    arguments: Option<Vec<String>>,
}

pub fn read(file: &Path, lines: &[String]) -> Result<Option<Test>, Mistake> {
    let text = lines.join("\n");
    let mut reader = Reader::default();
    let mut done = 0;
    // `line` is the number of the line that holds the offset `counted`.
    let mut line = 1;
    let mut counted = 0;
    for (start, _) in text.match_indices("Dex") {
        let name = text[start + 3..].split(|c| !is_word_char(c)).next().unwrap_or_default();
        let rest = &text[start + 3 + name.len()..];
        let is_among = |names: &str| names.split(' ').any(|known| known == name);
        if start < done
            || text[..start].ends_with('\\')
            || !rest.starts_with('(')
            || !(is_among(SUPPORTED) || is_among(UNSUPPORTED))
        {
            continue;
        }
        line += text[counted..start].matches('\n').count() as u32;
        counted = start;
        let mut scanner = Scanner::new(rest);
        let arguments = Parser { labels: &reader.labels }.arguments(&mut scanner);
        let arguments = arguments.map_err(|error| (line, format!("in Dex{name}, {}", error.message)))?;
        done = text.len() - rest.len() + scanner.since(0).len();
        let written = text[start..done].split_whitespace().collect::<Vec<_>>().join(" ");
        reader.command(name, arguments, line, written).map_err(|message| (line, format!("in Dex{name}, {message}")))?;
    }
    reader.order.sort_by_key(|(rank, _)| *rank);
    if let Some(&(_, line)) = reader.order.first() {
        let demand = Demand::Visits(Visiting::Exactly, reader.order.iter().map(|(_, line)| *line).collect());
        reader.checks.push(Check {
            line,
            text: "DexExpectStepOrder".into(),
            lines: EVERY_LINE,
            demand,
            is_blank: false,
        });
    }
    let Reader { checks, limits, arguments, .. } = reader;
    Ok((!checks.is_empty()).then(|| Test {
        file: file.into(),
        checks,
        route: Route::Commands(limits),
        arguments,
        script: None,
    }))
}

fn lines_of(arguments: &mut Arguments, otherwise: Lines) -> Result<Lines, String> {
    let (from, to) = (arguments.number("from_line")?, arguments.number("to_line")?);
    Ok(match arguments.number("on_line")? {
        Some(line) => line..=line,
        None if from.or(to).is_none() => otherwise,
        None => from.unwrap_or(1)..=to.unwrap_or(u32::MAX),
    })
}

fn entries(literal: Literal) -> Result<Arguments, String> {
    if let Literal::Map(named) = literal {
        Ok(Arguments { named, plain: Vec::new() })
    } else {
        Err("expected a map".into())
    }
}

fn finish(arguments: &Arguments) -> Result<(), String> {
    arguments.named.first().map_or(Ok(()), |(name, _)| Err(format!("`{name}` is not supported")))
}

fn frame_state(literal: Literal) -> Result<FrameState, String> {
    let mut parts = entries(literal)?;
    let nothing = || Literal::Map(Vec::new());
    // Dexter accepts these two, and does not compare them.
    parts.named.retain(|(name, _)| name != "function" && name != "is_inlined");
    let mut place = entries(parts.take("location").unwrap_or_else(nothing))?;
    let path = place.take("path").map(|path| path.text());
    let mut state =
        FrameState { path, line: place.number("lineno")?, column: place.number("column")?, watches: Vec::new() };
    for (expr, wanted) in entries(parts.take("watches").unwrap_or_else(nothing))?.named {
        for (property, value) in if let Literal::Map(pairs) = wanted { pairs } else { vec![("value".into(), wanted)] } {
            if !PROPERTIES.contains(&&*property) {
                return Err(format!("`{property}` is not supported"));
            }
            state.watches.push((parse_expr(&expr)?, property, value.text()));
        }
    }
    finish(&place).and(finish(&parts)).map(|()| state)
}

impl Reader {
    fn command(&mut self, name: &str, mut arguments: Arguments, line: u32, text: String) -> Result<(), String> {
        let plain = std::mem::take(&mut arguments.plain);
        let operand = |at: usize| plain.get(at).ok_or("an argument is missing");
        let is_on_own_line = matches!(name, "Unreachable" | "Label" | "ExpectStepOrder");
        let lines = lines_of(&mut arguments, if is_on_own_line { line..=line } else { EVERY_LINE })?;
        let mut add = |demand| {
            self.checks.push(Check { line, text: text.clone(), lines: lines.clone(), demand, is_blank: false })
        };
        match name {
            "ExpectWatchValue" | "ExpectWatchType" => {
                let tolerance = arguments.take("float_range").and_then(|range| range.text().parse().ok());
                let wanted = |value: &Literal| match (value, tolerance.zip(value.text().parse().ok())) {
                    (Literal::Address(name, offset), _) => Wanted::Address(name.clone(), *offset),
                    (_, Some((tolerance, number))) => Wanted::Float(number, tolerance),
                    _ => Wanted::Text(value.text()),
                };
                add(Demand::Watch {
                    expr: parse_expr(&operand(1).and(operand(0))?.text())?,
                    aspect: if name.ends_with("Type") { Aspect::Type } else { Aspect::Value },
                    wanted: Wanted::Several(plain[1..].iter().map(wanted).collect()),
                    is_ordered: arguments.take("require_in_order") != Some(Literal::Word("False")),
                })
            }
            "ExpectProgramState" => {
                let Some(Literal::List(frames)) = entries(operand(0)?.clone())?.take("frames") else {
                    return Err("expected a list of `frames`".into());
                };
                let times = arguments.number::<i64>("times")?.and_then(|times| times.try_into().ok());
                add(Demand::Stack(frames.into_iter().map(frame_state).collect::<Result<_, _>>()?, times))
            }
            "Unreachable" => add(Demand::Unreachable),
            "DeclareAddress" => {
                let skips = arguments.number("hit_count")?.unwrap_or(0);
                add(Demand::Declares { name: operand(0)?.text(), expr: parse_expr(&operand(1)?.text())?, skips })
            }
            "ExpectStepOrder" => {
                for rank in &plain {
                    self.order.push((rank.number()?, *lines.start()));
                }
            }
            "Label" => match operand(0)?.text() {
                label if self.labels.iter().any(|(own, _)| *own == label) => {
                    return Err(format!("`{label}` names two lines"));
                }
                label => self.labels.push((label, *lines.start())),
            },
            "LimitSteps" | "FinishTest" => {
                let tests: Vec<_> =
                    plain.iter().skip(1).map(|value| format!("({}) == ({})", plain[0].text(), value.text())).collect();
                let condition = (!tests.is_empty()).then(|| parse_expr(&tests.join(" || "))).transpose()?;
                let hits = arguments.number::<u64>("hit_count")?;
                let finishes = name == "FinishTest";
                let hits = if finishes { Some(hits.unwrap_or(0).saturating_add(1)) } else { hits };
                self.limits.push(Limit { lines, condition, hits, finishes });
            }
            "CommandLine" => {
                let Literal::List(words) = operand(0)? else { return Err("expected a list".into()) };
                self.arguments = Some(words.iter().map(Literal::text).collect());
            }
            "Watch" => {}
            _ => return Err("the command is not supported".into()),
        }
        finish(&arguments)
    }
}
