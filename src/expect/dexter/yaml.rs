//! YAML as a tree that keeps order, tags and repeated keys.

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::Mistake;

const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug)]
pub struct Yaml {
    pub line: u32,
    /// The tag has no `!`, and is empty if the node has none.
    pub tag: String,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    /// The text, and whether it is written without quotes.
    Scalar(String, bool),
    List(Vec<Yaml>),
    Map(Vec<(Yaml, Yaml)>),
}

impl Yaml {
    /// `lines_before` is the number of the file's lines that come before `text`.
    pub fn parse(text: &str, lines_before: u32) -> Result<Self, Mistake> {
        let mut open: Vec<(Self, Vec<Self>)> = Vec::new();
        for event in Parser::new_from_str(text) {
            let (event, span) =
                event.map_err(|error| (lines_before + error.marker().line() as u32, error.info().to_string()))?;
            let line = lines_before + span.start.line() as u32;
            let node = |tag: Option<std::borrow::Cow<'_, saphyr_parser::Tag>>, body| Self {
                line,
                tag: tag.map_or_default(|tag| tag.suffix.clone()),
                body,
            };
            let finished = match event {
                _ if open.len() > MAX_DEPTH => {
                    return Err((line, format!("the script is more than {MAX_DEPTH} levels deep")));
                }
                Event::Alias(_) => return Err((line, "aliases are not supported".into())),
                Event::Scalar(text, style, _, tag) => node(tag, Body::Scalar(text.into(), style == ScalarStyle::Plain)),
                Event::SequenceStart(_, tag) => {
                    open.push((node(tag, Body::List(Vec::new())), Vec::new()));
                    continue;
                }
                Event::MappingStart(_, tag) => {
                    open.push((node(tag, Body::Map(Vec::new())), Vec::new()));
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    let Some((node, children)) = open.pop() else { continue };
                    let mut children = children.into_iter();
                    let body = match node.body {
                        Body::Map(_) => {
                            Body::Map(std::iter::from_fn(|| children.next().zip(children.next())).collect())
                        }
                        _ => Body::List(children.collect()),
                    };
                    Self { body, ..node }
                }
                _ => continue,
            };
            match open.last_mut() {
                Some((_, siblings)) => siblings.push(finished),
                None => return Ok(finished),
            }
        }
        Err((lines_before + 1, "the script is empty".into()))
    }

    pub fn string(line: u32, text: &str) -> Self {
        Self { line, tag: String::new(), body: Body::Scalar(text.into(), false) }
    }

    pub fn line_number(line: u32, number: u32) -> Self {
        Self { line, tag: String::new(), body: Body::Scalar(number.to_string(), true) }
    }

    pub fn list(line: u32, items: Vec<Self>) -> Self {
        Self { line, tag: String::new(), body: Body::List(items) }
    }

    pub fn map(line: u32, pairs: Vec<(Self, Self)>) -> Self {
        Self { line, tag: String::new(), body: Body::Map(pairs) }
    }

    pub fn tagged(self, tag: &str) -> Self {
        Self { tag: tag.into(), ..self }
    }

    pub fn is_blank(&self) -> bool {
        self.tag.is_empty()
            && matches!(&self.body, Body::Scalar(text, true) if ["", "~", "null"].contains(&text.as_str()))
    }

    /// Whether it is a `!where` or an `!and`.
    pub fn is_state(&self) -> bool {
        self.tag == "where" || self.tag == "and"
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.pairs().ok()?.iter().find(|(key, _)| key.text() == Ok(name)).map(|(_, value)| value)
    }

    pub fn refuse<T>(&self, message: impl Into<String>) -> Result<T, Mistake> {
        Err((self.line, message.into()))
    }

    pub fn text(&self) -> Result<&str, Mistake> {
        if let Body::Scalar(text, _) = &self.body { Ok(text) } else { self.refuse("expected a single value") }
    }

    pub fn number<T: std::str::FromStr>(&self) -> Result<T, Mistake> {
        self.text()?.parse().or_else(|_| self.refuse(format!("`{}` is not a fitting number", self.text()?)))
    }

    pub fn pairs(&self) -> Result<&[(Self, Self)], Mistake> {
        if let Body::Map(pairs) = &self.body { Ok(pairs) } else { self.refuse("expected a mapping") }
    }

    /// A list's items, or else itself.
    pub fn items(&self) -> &[Self] {
        if let Body::List(items) = &self.body { items } else { std::slice::from_ref(self) }
    }
}
