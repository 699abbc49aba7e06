//! The part of Python that Dexter's commands are written in: calls whose arguments are literals and sums.

use crate::syntax::{Scanner, SyntaxError};

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Integer(i128),
    Float(f64),
    Text(String),
    /// `True`, `False` or `None`.
    Word(&'static str),
    Address(String, i64),
    List(Vec<Literal>),
    Map(Vec<(String, Literal)>),
}

#[derive(Default)]
pub struct Arguments {
    pub plain: Vec<Literal>,
    pub named: Vec<(String, Literal)>,
}

pub struct Parser<'p> {
    pub labels: &'p [(String, u32)],
}

impl Literal {
    /// The text that Python's `str` gives.
    pub fn text(&self) -> String {
        match self {
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Text(text) | Self::Address(text, _) => text.clone(),
            Self::Word(word) => (*word).into(),
            Self::List(_) | Self::Map(_) => String::new(),
        }
    }

    pub fn number<T: TryFrom<i128>>(&self) -> Result<T, String> {
        let number = if let Self::Integer(value) = self { T::try_from(*value).ok() } else { None };
        number.ok_or(format!("`{}` is not a whole number in the range that is needed there", self.text()))
    }
}

impl Arguments {
    pub fn take(&mut self, name: &str) -> Option<Literal> {
        self.named
            .extract_if(.., |(own, _)| own == name)
            .last()
            .map(|(_, value)| value)
            .filter(|value| *value != Literal::Word("None"))
    }

    pub fn number<T: TryFrom<i128>>(&mut self, name: &str) -> Result<Option<T>, String> {
        self.take(name).map(|value| value.number()).transpose()
    }
}

fn unescaped(text: &str) -> String {
    let mut plain = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let escaped = if c == '\\' { chars.next() } else { None };
        match escaped {
            None => plain.push(c),
            Some(c @ ('\\' | '\'' | '"')) => plain.push(c),
            Some('n') => plain.push('\n'),
            Some('t') => plain.push('\t'),
            Some(other) => plain.extend(['\\', other]),
        }
    }
    plain
}

/// Items with commas between them, up to `close`.
fn items(
    scanner: &mut Scanner<'_>,
    close: &str,
    mut item: impl FnMut(&mut Scanner<'_>) -> Result<(), SyntaxError>,
) -> Result<(), SyntaxError> {
    while !scanner.eat(close) {
        scanner.nested(&mut item)?;
        if !scanner.eat(",") {
            return scanner.require(close);
        }
    }
    Ok(())
}

impl Parser<'_> {
    pub fn arguments(&self, scanner: &mut Scanner<'_>) -> Result<Arguments, SyntaxError> {
        let mut all = Arguments::default();
        scanner.require("(")?;
        items(scanner, ")", |scanner| {
            let mut ahead = scanner.clone();
            if let Some(name) = ahead.word()
                && ahead.eat("=")
            {
                *scanner = ahead;
                all.named.push((name.into(), self.sum(scanner)?));
            } else {
                all.plain.push(self.sum(scanner)?);
            }
            Ok(())
        })?;
        Ok(all)
    }

    fn sum(&self, scanner: &mut Scanner<'_>) -> Result<Literal, SyntaxError> {
        let mut value = self.term(scanner)?;
        while let Literal::Integer(sum) = &mut value
            && scanner.rest().starts_with(['+', '-'])
        {
            let missing = scanner.expected("a whole number");
            *sum = sum.saturating_add(self.term(scanner)?.number().map_err(|_| missing)?);
        }
        Ok(value)
    }

    fn term(&self, scanner: &mut Scanner<'_>) -> Result<Literal, SyntaxError> {
        let (start, missing) = (scanner.offset(), scanner.expected("a literal"));
        if let Some(text) = scanner.quoted('\'').or_else(|| scanner.quoted('"')) {
            return Ok(Literal::Text(unescaped(text)));
        } else if let Some(word) = ["True", "False", "None"].into_iter().find(|word| scanner.eat(word)) {
            return Ok(Literal::Word(word));
        } else if let Some(sign) = ["-", "+"].into_iter().find(|sign| scanner.eat(sign)) {
            return match scanner.nested(|scanner| self.term(scanner))? {
                Literal::Integer(value) if sign == "-" => Ok(Literal::Integer(value.saturating_neg())),
                Literal::Float(value) if sign == "-" => Ok(Literal::Float(-value)),
                value => Ok(value),
            };
        } else if scanner.eat("[") {
            let mut all = Vec::new();
            return items(scanner, "]", |scanner| self.sum(scanner).map(|item| all.push(item)))
                .map(|()| Literal::List(all));
        } else if scanner.eat("{") {
            let mut all = Vec::new();
            let pair = |scanner: &mut Scanner<'_>| {
                let key = self.term(scanner)?.text();
                scanner.require(":").and_then(|()| self.sum(scanner)).map(|value| all.push((key, value)))
            };
            return items(scanner, "}", pair).map(|()| Literal::Map(all));
        } else if let Some(function) = ["ref", "address"].into_iter().find(|name| scanner.eat(name)) {
            let mut arguments = scanner.nested(|scanner| self.arguments(scanner))?;
            let name = arguments.plain.first().map_or_default(Literal::text);
            let offset = arguments.plain.get(1).cloned().or(arguments.take("offset"));
            let offset = offset.map_or(Ok(0), |offset| offset.number());
            let line =
                self.labels.iter().find(|(own, _)| *own == name).map(|(_, line)| Literal::Integer((*line).into()));
            let found = if function == "ref" {
                line.ok_or(format!("no earlier label is named `{name}`"))
            } else {
                offset.map(|offset| Literal::Address(name, offset))
            };
            return found.map_err(|message| scanner.error_at(scanner.since(start), message));
        }
        if scanner.take_while(|c| c.is_ascii_alphanumeric() || c == '.').ends_with(['e', 'E'])
            && !scanner.since(start).starts_with("0x")
            && scanner.eat("-")
        {
            scanner.take_while(|c| c.is_ascii_digit());
        }
        let text = scanner.since(start);
        let integer = text.strip_prefix("0x").map_or(text.parse(), |digits| i128::from_str_radix(digits, 16));
        integer.ok().map(Literal::Integer).or(text.parse().ok().map(Literal::Float)).ok_or(missing)
    }
}
