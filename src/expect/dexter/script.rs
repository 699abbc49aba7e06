//! Dexter's YAML scripts.

use std::ops::Range;
use std::path::{Path, PathBuf};

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;

use super::labels::{Labels, Whereabouts};
use super::yaml::{Body, Yaml};
use super::{Aspect, Check, Demand, Mistake, Node, NodeId, Route, Test, Then, Visiting, Wanted, parse_expr};
use crate::source::Source;
use crate::syntax::is_word_char;

/// A script as it is written, with all that is needed to read it again once it is changed.
#[derive(Clone, Debug)]
pub struct Script {
    pub yaml: Yaml,
    /// The bytes of its file that it takes up, with its closing `...`, and that file's checksum.
    pub span: Range<usize>,
    pub md5: u128,
    pub line_end: &'static str,
    /// The folder that its `file:` keys start from.
    root: PathBuf,
    /// The files of the functions that it names, for those that are not in its own.
    function_files: FxHashMap<String, PathBuf>,
}

struct Reader<'r> {
    file: &'r Path,
    script: &'r Script,
    labels: Labels,
    nodes: PrimaryMap<NodeId, Node>,
    checks: Vec<Check>,
}

fn add_function_files(body: &Yaml, whereabouts: Whereabouts<'_>, files: &mut FxHashMap<String, PathBuf>) {
    for (key, value) in body.pairs().unwrap_or_default().iter().filter(|(key, _)| key.is_state()) {
        if let Some(Ok(name)) = key.get("function").map(Yaml::text)
            && let Some(file) = (whereabouts.file_of_function)(name)
        {
            files.insert(name.into(), file);
        }
        add_function_files(value, whereabouts, files);
    }
}

impl Script {
    /// `block` has the indexes of the script's lines.
    fn new(
        source: &Source,
        lines: &[String],
        block: Range<usize>,
        whereabouts: Whereabouts<'_>,
    ) -> Result<Self, Mistake> {
        let yaml = Yaml::parse(&lines[block.clone()].join("\n"), block.start as u32)?;
        let mut function_files = FxHashMap::default();
        add_function_files(&yaml, whereabouts, &mut function_files);
        let is_closed = lines.get(block.end).is_some_and(|text| text.starts_with("..."));
        let span_of = |line: usize| source.span_of_line(line as u32).unwrap_or_default();
        Ok(Self {
            yaml,
            span: span_of(block.start + 1).start..span_of(block.end + usize::from(is_closed)).end,
            md5: source.md5(),
            line_end: source.line_end(),
            root: whereabouts.root.or(source.path.parent()).unwrap_or(Path::new("")).into(),
            function_files,
        })
    }

    pub fn into_test(self, file: &Path) -> Result<Test, Mistake> {
        let mut reader =
            Reader { file, script: &self, labels: Labels::default(), nodes: PrimaryMap::new(), checks: Vec::new() };
        reader.body(&self.yaml, None, file)?;
        let Reader { nodes, checks, .. } = reader;
        Ok(Test { file: file.into(), checks, route: Route::Script(nodes), arguments: None, script: Some(self) })
    }
}

/// The first of a file's YAML documents that is a valid script. If none is, the first one's mistake is told.
pub fn read(source: &Source, lines: &[String], whereabouts: Whereabouts<'_>) -> Result<Option<Test>, Mistake> {
    let mut starts: Vec<usize> = (1..).zip(lines).filter(|(_, text)| *text == "---").map(|(line, _)| line).collect();
    if starts.is_empty() && crate::source::language_of(&source.path).is_none() {
        starts.push(0);
    }
    let mut first_mistake = None;
    for start in starts {
        let end = start + lines[start..].iter().take_while(|text| !text.starts_with("...") && *text != "---").count();
        if lines[start..end].iter().any(|line| line.trim_start_matches([' ', '?']).starts_with("!where")) {
            match Script::new(source, lines, start..end, whereabouts).and_then(|script| script.into_test(&source.path))
            {
                Ok(test) => return Ok(Some(test)),
                Err(mistake) => first_mistake = first_mistake.or(Some(mistake)),
            }
        }
    }
    first_mistake.map_or(Ok(None), Err)
}

/// `NAME`, `NAME + 2` or `NAME - 1`.
fn with_offset(node: &Yaml) -> Result<(&str, i64), Mistake> {
    let text = node.text()?;
    let (name, offset) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let offset = if offset.is_empty() { Ok(0) } else { offset.replace(' ', "").parse() };
    let name = name.trim();
    match offset {
        Ok(offset) if name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_word_char) => {
            Ok((name, offset))
        }
        _ => node.refuse(format!("`{text}` is not a name with an offset")),
    }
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

fn wanted(node: &Yaml) -> Result<Wanted, Mistake> {
    let child = |(key, value): &(Yaml, Yaml)| Ok((key.text()?.into(), wanted(value)?));
    match (node.tag.as_str(), &node.body) {
        ("address", _) => with_offset(node).map(|(name, offset)| Wanted::Address(name.into(), offset)),
        ("float", _) => floats(node),
        _ if node.is_blank() => node.refuse("only a whole value can be left to be filled in"),
        ("", Body::Scalar(text, is_plain)) => Ok(Wanted::Text(if *is_plain { printed(text) } else { text.clone() })),
        ("", Body::List(items)) => items.iter().map(wanted).collect::<Result<_, _>>().map(Wanted::Several),
        ("", Body::Map(pairs)) => pairs.iter().map(child).collect::<Result<_, _>>().map(Wanted::Children),
        (tag, _) => node.refuse(format!("!{tag} is not supported as a value")),
    }
}

/// In each of these, `home` is the file that labels are looked for in.
impl Reader<'_> {
    fn line(&mut self, node: &Yaml, home: &Path) -> Result<u32, Mistake> {
        if node.tag != "label" {
            return node.number();
        }
        let (name, offset) = with_offset(node)?;
        match self.labels.line_of(name, home) {
            Ok(Some(line)) => Ok(line.saturating_add_signed(offset as i32)),
            Ok(None) => node.refuse(format!("no line is labelled `{name}` in {}", home.display())),
            Err(error) => node.refuse(format!("the label `{name}` cannot be looked for: {error}")),
        }
    }

    /// Also gives the file of the node's labels.
    fn state(&mut self, key: &Yaml, parent: Option<NodeId>, outer_home: &Path) -> Result<(Node, PathBuf), Mistake> {
        let mut node = Node { parent, is_where: key.tag == "where", ..Node::default() };
        for (name, value) in key.pairs()? {
            match name.text()? {
                "function" => node.function = Some(value.text()?.into()),
                "file" => node.file = Some(value.text()?.into()),
                "lines" => {}
                "conditions" => {
                    node.condition = Some(parse_expr(value.text()?).or_else(|message| value.refuse(message))?)
                }
                "after_hit_count" => node.after_hits = value.number()?,
                "for_hit_count" => node.for_hits = Some(value.number()?),
                "at_frame_idx" if !node.is_where => node.frame = Some(value.number()?),
                other => return name.refuse(format!("`{other}` is not a key of !{}", key.tag)),
            }
        }
        let mut outer_nodes = std::iter::successors(parent, |id| self.nodes[*id].parent).map(|id| &self.nodes[id]);
        if (node.is_where || node.frame.is_some()) && outer_nodes.any(|outer| outer.frame.is_some()) {
            return key.refuse("a node with `at_frame_idx` can hold neither !where nor another such node");
        }
        let home = match (&node.file, &node.function) {
            (Some(file), _) if !self.file.ends_with(file) => self.script.root.join(file),
            (None, Some(name)) if self.script.function_files.contains_key(name) => {
                self.script.function_files[name].clone()
            }
            (None, None) if !node.is_where => outer_home.into(),
            _ => self.file.into(),
        };
        if let Some(lines) = key.get("lines") {
            node.lines = Some(match lines.items() {
                [first, last] if lines.tag == "range" => self.line(first, &home)?..=self.line(last, &home)?,
                _ => self.line(lines, &home)?..=self.line(lines, &home)?,
            });
        }
        Ok((node, home))
    }

    fn demand(&mut self, key: &Yaml, value: &Yaml, home: &Path) -> Result<Demand, Mistake> {
        let aspect = if key.tag.starts_with(Aspect::Type.tag()) { Aspect::Type } else { Aspect::Value };
        Ok(match key.tag.as_str() {
            "value" | "type" => Demand::Watch {
                expr: parse_expr(key.text()?).or_else(|message| key.refuse(message))?,
                wanted: if value.is_blank() { Wanted::Blank } else { wanted(value)? },
                aspect,
                is_ordered: false,
            },
            "value/all" | "type/all" if value.is_blank() => Demand::Everything { scope: key.text()?.into(), aspect },
            "value/all" | "type/all" => return key.refuse(format!("!{} takes no expected value", key.tag)),
            "step" => {
                let kind = match key.text()? {
                    "exactly" => Visiting::Exactly,
                    "at_least" => Visiting::AtLeast,
                    "never" => Visiting::Never,
                    other => return key.refuse(format!("`!step {other}` is not supported")),
                };
                let items = if value.is_blank() { &[] } else { value.items() };
                Demand::Visits(kind, items.iter().map(|item| self.line(item, home)).collect::<Result<_, _>>()?)
            }
            tag => return key.refuse(format!("the node !{tag} is not supported")),
        })
    }

    fn body(&mut self, body: &Yaml, parent: Option<NodeId>, home: &Path) -> Result<(), Mistake> {
        if let (Some(parent), "then") = (parent, body.tag.as_str()) {
            self.nodes[parent].then = Some(match body.text()? {
                "finish" => Then::Finish,
                "step_out" => Then::StepOut,
                other => return body.refuse(format!("`!then {other}` is not supported")),
            });
            return Ok(());
        }
        for (key, value) in body.pairs()? {
            match parent {
                None if key.tag != "where" => return key.refuse("a script's outermost nodes must be !where"),
                Some(parent) if !key.is_state() => {
                    let demand = self.demand(key, value, home)?;
                    let text = format!("!{} {}", key.tag, key.text()?);
                    self.nodes[parent].checks.push(self.checks.len());
                    self.checks.push(Check {
                        line: key.line,
                        text,
                        lines: 1..=u32::MAX,
                        demand,
                        is_blank: value.is_blank(),
                    });
                }
                _ => {
                    let (node, home) = self.state(key, parent, home)?;
                    let node = self.nodes.push(node);
                    self.body(value, Some(node), &home)?;
                }
            }
        }
        Ok(())
    }
}
