//! Dexter's YAML scripts.

use std::path::Path;

use cranelift_entity::PrimaryMap;

use super::yaml::{Body, Yaml};
use super::{Check, Demand, Mistake, Node, NodeId, Route, Test, Then, Visiting, Wanted, parse_expr};
use crate::syntax::is_word_char;

struct Reader<'r> {
    labels: Vec<(&'r str, u32)>,
    nodes: PrimaryMap<NodeId, Node>,
    checks: Vec<Check>,
}

pub fn read(file: &Path, lines: &[String]) -> Result<Option<Test>, Mistake> {
    let labelled = (1..).zip(lines).filter_map(|(line, text)| Some((text.split_once("!dex_label ")?.1, line)));
    let labels: Vec<_> = labelled
        .filter_map(|(rest, line)| Some((rest.trim_start().split(|c| !is_word_char(c)).next()?, line)))
        .collect();
    let mut starts: Vec<usize> =
        (1..).zip(lines).filter(|(_, text)| text.trim_end() == "---").map(|(line, _)| line).collect();
    if starts.is_empty() && crate::source::language_of(file).is_none() {
        starts.push(0);
    }
    let block = |start: usize| {
        let text: Vec<&str> = lines[start..]
            .iter()
            .map(String::as_str)
            .take_while(|text| !text.starts_with("...") && text.trim_end() != "---")
            .collect();
        text.iter().any(|line| line.trim_start_matches([' ', '?']).starts_with("!where")).then(|| {
            let mut reader = Reader { labels: labels.clone(), nodes: PrimaryMap::new(), checks: Vec::new() };
            reader.body(&Yaml::parse(&text.join("\n"), start as u32)?, None)?;
            Ok(Test { file: file.into(), checks: reader.checks, route: Route::Script(reader.nodes), arguments: None })
        })
    };
    starts
        .into_iter()
        .filter_map(block)
        .reduce(|first, later| first.or_else(|mistake| later.map_err(|_: Mistake| mistake)))
        .transpose()
}

/// `NAME`, `NAME + 2` or `NAME - 1`.
fn with_offset(node: &Yaml) -> Result<(&str, i64), Mistake> {
    let text = node.text()?;
    let (name, offset) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let offset = if offset.is_empty() { Ok(0) } else { offset.replace(' ', "").parse() };
    offset
        .map(|offset| (name.trim(), offset))
        .or_else(|_| node.refuse(format!("`{text}` is not a name with an offset")))
}

/// A scalar as YAML 1.1 reads it and Python prints it. Python's `True` would match nothing, so `true` is kept.
fn printed(text: &str) -> String {
    let digits = text.replace('_', "");
    let hexadecimal = digits.strip_prefix("0x").and_then(|digits| u128::from_str_radix(digits, 16).ok());
    let is_float = text.contains('.') && !text.contains(['e', 'E']);
    let float = if is_float { digits.parse::<f64>().ok() } else { None };
    hexadecimal.map(|value| value.to_string()).or(float.map(|value| format!("{value:?}"))).unwrap_or(text.into())
}

fn floats(node: &Yaml) -> Result<Wanted, Mistake> {
    let mut values = node;
    let mut tolerance = 0.0;
    for (key, value) in node.pairs().unwrap_or_default() {
        match key.text()? {
            "values" => values = value,
            "range" => tolerance = value.number()?,
            other => return key.refuse(format!("`{other}` is not a key of !float")),
        }
    }
    let float = |item: &Yaml| {
        let parts: Result<Vec<f64>, _> = item.text()?.split("+-").map(|part| part.trim().parse()).collect();
        match parts.as_deref() {
            Ok(&[value]) => Ok(Wanted::Float(value, tolerance)),
            Ok(&[value, own]) => Ok(Wanted::Float(value, own)),
            _ => item.refuse("expected a number, as in `1.5` or `1.5 +- 0.1`"),
        }
    };
    values.items().iter().map(float).collect::<Result<_, _>>().map(Wanted::Several)
}

fn wanted(expr: &str, node: &Yaml) -> Result<Wanted, Mistake> {
    let child = |(key, value): &(Yaml, Yaml)| {
        let name = key.text()?;
        let text = match name.chars().next() {
            Some('*') => format!("*({expr})"),
            Some('&') => format!("*&({expr})"),
            Some('[') => format!("({expr}){name}"),
            _ => format!("({expr}).{name}"),
        };
        Ok((parse_expr(&text).or_else(|message| key.refuse(message))?, wanted(&text, value)?))
    };
    match (node.tag.as_str(), &node.body) {
        ("address", _) => with_offset(node).map(|(name, offset)| Wanted::Address(name.into(), offset)),
        ("float", _) => floats(node),
        ("", Body::Scalar(text, true)) if ["", "~", "null"].contains(&text.as_str()) => {
            node.refuse("a value that is left to be filled in is not supported")
        }
        ("", Body::Scalar(text, is_plain)) => Ok(Wanted::Text(if *is_plain { printed(text) } else { text.clone() })),
        ("", Body::List(items)) => {
            items.iter().map(|item| wanted(expr, item)).collect::<Result<_, _>>().map(Wanted::Several)
        }
        ("", Body::Map(pairs)) => pairs.iter().map(child).collect::<Result<_, _>>().map(Wanted::Children),
        (tag, _) => node.refuse(format!("!{tag} is not supported as a value")),
    }
}

impl Reader<'_> {
    fn line(&self, node: &Yaml) -> Result<u32, Mistake> {
        if node.tag != "label" {
            return node.number();
        }
        let (name, offset) = with_offset(node)?;
        let line =
            self.labels.iter().find(|(own, _)| *own == name).map(|(_, line)| line.saturating_add_signed(offset as i32));
        line.map_or_else(|| node.refuse(format!("no line is labelled `{name}`")), Ok)
    }

    fn state(&self, key: &Yaml, parent: Option<NodeId>) -> Result<Node, Mistake> {
        let mut node = Node { parent, is_where: key.tag == "where", ..Node::default() };
        for (name, value) in key.pairs()? {
            match (name.text()?, value.items()) {
                ("function", _) => node.function = Some(value.text()?.into()),
                ("file", _) => node.file = Some(value.text()?.into()),
                ("lines", [first, last]) if value.tag == "range" => {
                    node.lines = Some(self.line(first)?..=self.line(last)?)
                }
                ("lines", _) => node.lines = Some(self.line(value)?..=self.line(value)?),
                ("conditions", _) => {
                    node.condition = Some(parse_expr(value.text()?).or_else(|message| value.refuse(message))?)
                }
                ("after_hit_count", _) => node.after_hits = value.number()?,
                ("for_hit_count", _) => node.for_hits = Some(value.number()?),
                ("at_frame_idx", _) if !node.is_where => node.frame = Some(value.number()?),
                (other, _) => return name.refuse(format!("`{other}` is not a key of !{}", key.tag)),
            }
        }
        Ok(node)
    }

    fn body(&mut self, body: &Yaml, parent: Option<NodeId>) -> Result<(), Mistake> {
        if let (Some(parent), "then") = (parent, body.tag.as_str()) {
            self.nodes[parent].then = Some(match body.text()? {
                "finish" => Then::Finish,
                "step_out" => Then::StepOut,
                other => return body.refuse(format!("`!then {other}` is not supported")),
            });
            return Ok(());
        }
        for (key, value) in body.pairs()? {
            let (demand, parent) = match (key.tag.as_str(), parent) {
                ("where", _) | ("and", Some(_)) => {
                    let node = self.nodes.push(self.state(key, parent)?);
                    self.body(value, Some(node))?;
                    continue;
                }
                (_, None) => return key.refuse("a script's outermost nodes must be !where"),
                (tag @ ("value" | "type"), Some(parent)) => {
                    let expr = parse_expr(key.text()?).or_else(|message| key.refuse(message))?;
                    let wanted = wanted(&expr.text, value)?;
                    (Demand::Watch { wanted, expr, is_type: tag == "type", is_ordered: false }, parent)
                }
                ("step", Some(parent)) => {
                    let kind = match key.text()? {
                        "exactly" => Visiting::Exactly,
                        "at_least" => Visiting::AtLeast,
                        "never" => Visiting::Never,
                        other => return key.refuse(format!("`!step {other}` is not supported")),
                    };
                    let lines = value.items().iter().map(|item| self.line(item)).collect::<Result<_, _>>()?;
                    (Demand::Visits(kind, lines), parent)
                }
                (tag, _) => return key.refuse(format!("the node !{tag} is not supported")),
            };
            self.nodes[parent].checks.push(self.checks.len());
            self.checks.push(Check {
                line: key.line,
                text: format!("!{} {}", key.tag, key.text()?),
                lines: 1..=u32::MAX,
                demand,
            });
        }
        Ok(())
    }
}
