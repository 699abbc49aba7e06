//! The grammar of one expectation: `[xfail(...)] [only(...)] SUBJECT FORM`.

use super::llvm::DebugValue;
use super::pattern::Pattern;
use super::selector::Selector;
use super::{Anchor, Expectation, Form, Property, Value};
use crate::expr::Expr;
use crate::syntax::{Scanner, SyntaxError, did_you_mean, is_word_char, split_top_level, top_level};

const PROPERTIES: [(&str, Property); 3] = [
    ("available", Property::Available),
    (Value::OPTIMIZED_OUT, Property::OptimizedOut),
    ("writable", Property::Writable),
];

impl Expectation {
    /// Reads an expectation that names its subject, as in a comment or a file.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        Self::read(text, None)
    }

    /// Reads what follows `--expect`, where the subject is given and `=` may be left out.
    pub fn parse_for(subject: &Expr, text: &str) -> Result<Self, SyntaxError> {
        Self::read(text, Some(subject))
    }

    fn read(text: &str, given: Option<&Expr>) -> Result<Self, SyntaxError> {
        let scanner = &mut Scanner::new(text);
        let mut xfail = modifier(scanner, "xfail")?;
        let only = modifier(scanner, "only")?;
        if xfail.is_none() {
            xfail = modifier(scanner, "xfail")?;
        }
        let subject = match given {
            Some(subject) => subject.clone(),
            None => {
                let written = scanner.take(subject_length(scanner.rest()));
                Expr::parse_within(scanner, written)?
            }
        };
        let is_optional = scanner.eat("?=");
        let is_keyword =
            |scanner: &mut Scanner<'_>, word| !is_optional && starts_keyword(scanner.rest(), word) && scanner.eat(word);
        let (form, joint, rest) = if is_keyword(scanner, "has") {
            let rest = scanner.rest();
            (Form::Has(Pattern::read(scanner)?), "has", rest)
        } else if is_keyword(scanner, "is") {
            (Form::Is(property(scanner)?), "is", scanner.rest())
        } else if scanner.rest().starts_with("==") {
            return Err(scanner.error_at(&scanner.rest()[..2], "expected `=`, found `==`".into()));
        } else if is_optional || scanner.eat("=") || given.is_some() {
            (values(scanner, given.is_none())?, if is_optional { "?=" } else { "=" }, scanner.rest())
        } else {
            return Err(scanner.expected("`=`, `?=`, `has` or `is`"));
        };
        let text = format!("{} {joint} {}", subject.text, rest).trim_end().into();
        Ok(Self {
            subject,
            form,
            text,
            is_optional,
            is_guality: false,
            xfail,
            only,
            anchor: Anchor::Subject,
            origin: None,
        })
    }
}

/// A word that a further word follows, which no expression starts with.
fn starts_keyword(text: &str, word: &str) -> bool {
    let after = text.strip_prefix(word).filter(|after| after.is_empty() || after.starts_with(char::is_whitespace));
    after
        .map(str::trim_start)
        .is_some_and(|after| after.starts_with(|c| is_word_char(c) || c == '.') && !after.starts_with("as "))
}

fn modifier(scanner: &mut Scanner<'_>, word: &str) -> Result<Option<Selector>, SyntaxError> {
    let mut ahead = scanner.clone();
    if !ahead.eat(word) {
        return Ok(None);
    }
    let is_variable =
        ahead.rest().is_empty() || ahead.rest().starts_with(['<', '>', '+', '/', '%', '|', '^', '.', '[', ',']);
    let selector = if ahead.rest().starts_with('(') {
        Selector::read(&mut ahead)?
    } else if word == "xfail" && !is_variable {
        Selector::default()
    } else {
        return Ok(None);
    };
    *scanner = ahead;
    Ok(Some(selector))
}

fn subject_length(text: &str) -> usize {
    let starts_form = |&(at, c): &(usize, char)| match c {
        '?' => text[at..].starts_with("?="),
        '=' => !text[..at].ends_with(['<', '>', '!', '=']) && !text[at..].starts_with("=="),
        _ => c.is_whitespace() && ["has", "is"].iter().any(|word| Scanner::new(&text[at..]).eat(word)),
    };
    // With no form at all, an `==` was probably meant to be it.
    top_level(text).find(starts_form).map(|(at, _)| at).or(text.find("==")).unwrap_or(text.len())
}

fn property(scanner: &Scanner<'_>) -> Result<Property, SyntaxError> {
    let written = scanner.rest().trim_end();
    PROPERTIES.iter().find(|(name, _)| *name == written).map(|(_, property)| *property).ok_or_else(|| {
        let hint = did_you_mean(written, PROPERTIES.map(|(name, _)| name));
        scanner.error_at(written, format!("expected `available`, `optimized-out` or `writable`{hint}"))
    })
}

fn values(scanner: &Scanner<'_>, may_be_blank: bool) -> Result<Form, SyntaxError> {
    if scanner.rest().is_empty() && may_be_blank {
        return Ok(Form::Blank);
    }
    if DebugValue::is_written_in(scanner.rest()) {
        return DebugValue::read(scanner, scanner.rest()).map(Form::Llvm);
    }
    let mut parts = split_top_level(scanner.rest(), ',');
    // A comma at the end makes a list of one.
    let is_list = parts.len() > 1;
    parts.pop_if(|last| is_list && last.is_empty());
    let mut values = parts.into_iter().map(|part| value(scanner, part)).collect::<Result<Vec<_>, _>>()?;
    Ok(if is_list { Form::List(values) } else { Form::Relation(values.remove(0)) })
}

fn value(scanner: &Scanner<'_>, text: &str) -> Result<Value, SyntaxError> {
    let expr = match Expr::parse_within(scanner, text) {
        _ if [Value::OPTIMIZED_OUT, "NaN", "inf", "-inf"].contains(&text) => None,
        Err(_) if is_printed_value(text) => None,
        parsed => Some(parsed?),
    };
    Ok(Value { text: text.into(), expr })
}

/// Whether text has the shape of a string, an aggregate or a Rust variant as dwcheck prints them.
fn is_printed_value(text: &str) -> bool {
    let name = text.find(|c| !is_word_char(c)).unwrap_or(text.len());
    let is_variant = text.starts_with(char::is_uppercase);
    let body = if is_variant || text.starts_with("0x") { text[name..].trim_start() } else { text };
    let is_enclosed = [("\"", "\""), ("\"", "\"..."), ("{", "}"), ("[", "]"), ("(", ")")]
        .iter()
        .any(|(open, close)| body.len() > 1 && body.starts_with(open) && body.ends_with(close));
    let is_one_part = body.starts_with('"') || top_level(body).count() == 1;
    let is_recurrence =
        body.starts_with('{') && body.split(',').nth(1).is_some_and(|second| second.trim().starts_with(['+', '*']));
    let is_grouping = body.starts_with('(') && !is_variant && !body.contains(',');
    is_enclosed && is_one_part && !is_recurrence && !is_grouping
}
