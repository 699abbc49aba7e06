//! GCC's guality tests: `gdb-test` directives as expectations, and the `dg-` options that say how a file is built.

use std::path::Path;

use super::Error;
use super::options::Options;
use super::selector::Selector;
use super::{Anchor, Expectation, Form, Origin, Value};
use crate::expr::Expr;
use crate::source::Source;

const MAX_NESTING: usize = 32;
const TRIPLET: &str = "x86_64-pc-linux-gnu";
const KEYWORDS: [(&str, bool); 12] = [
    ("lp64", true),
    ("int32plus", true),
    ("int32", true),
    ("int128", true),
    ("fpic", true),
    ("alloca", true),
    ("native", true),
    ("lto", true),
    ("c99_runtime", true),
    ("ia32", false),
    ("ilp32", false),
    ("x32", false),
];

/// One of DejaGnu's selectors. What depends on the machine alone is already decided.
#[derive(Clone, Debug)]
pub enum Condition {
    Fixed(bool),
    /// Some option matches this pattern.
    Option(glob::Pattern),
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

/// What a file's directives say about building it.
#[derive(Default)]
pub struct Recipe {
    options: Vec<(Condition, Vec<String>)>,
    pub other_sources: Vec<String>,
    requirements: Vec<Condition>,
}

/// Splits a Tcl list: quotes and braces group, and outside braces a backslash spares the next character.
fn words(text: &str) -> Result<Vec<String>, String> {
    let mut all = Vec::new();
    let mut chars = text.chars();
    while let Some(first) = chars.find(|c| !c.is_whitespace()) {
        let mut word = String::new();
        let mut depth = 1;
        let mut next = if matches!(first, '{' | '"') { chars.next() } else { Some(first) };
        loop {
            depth += i32::from(next == Some('{')) - i32::from(next == Some('}'));
            match (first, next) {
                ('{' | '"', None) => return Err(format!("a `{first}` is not closed")),
                ('{', Some('}')) if depth == 0 => break,
                ('"', Some('"')) | (_, None) => break,
                ('{', Some('\\')) => word.extend(next.into_iter().chain(chars.next())),
                (_, Some('\\')) => word.extend(chars.next()),
                (_, Some(c)) if c.is_whitespace() && !matches!(first, '{' | '"') => break,
                (_, Some(c)) => word.push(c),
            }
            next = chars.next();
        }
        all.push(word);
    }
    Ok(all)
}

fn pattern(text: &str) -> Result<glob::Pattern, String> {
    glob::Pattern::new(text).map_err(|error| format!("in `{text}`: {error}"))
}

impl Condition {
    pub fn holds(&self, options: &[String]) -> bool {
        match self {
            Self::Fixed(value) => *value,
            Self::Option(pattern) => options.iter().any(|option| pattern.matches(option)),
            Self::Not(inner) => !inner.holds(options),
            Self::All(parts) => parts.iter().all(|part| part.holds(options)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(options)),
        }
    }

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// Any of several groups of options, each of which must be there in full.
    fn of_options(groups: &[String]) -> Result<Self, String> {
        let all = |group: &String| {
            group
                .split_whitespace()
                .map(|option| pattern(option).map(Self::Option))
                .collect::<Result<_, _>>()
                .map(Self::All)
        };
        groups.iter().filter(|group| !group.is_empty()).map(all).collect::<Result<_, _>>().map(Self::Any)
    }

    fn of(parts: &[String], depth: usize) -> Result<Self, String> {
        let inner = |text: &String| Self::of(&words(text)?, depth + 1);
        let sides = |operator: &str| {
            parts.split(|part| part == operator).map(|side| Self::of(side, depth + 1)).collect::<Result<_, _>>()
        };
        match parts {
            _ if depth > MAX_NESTING => Err(format!("a selector is more than {MAX_NESTING} levels deep")),
            [] => Err("a selector is empty".into()),
            [first, rest @ ..] if first == "any-opts" => Self::of_options(rest),
            [first, rest @ ..] if first == "no-opts" => Self::of_options(rest).map(Self::not),
            _ if parts.iter().any(|part| part == "||") => sides("||").map(Self::Any),
            _ if parts.iter().any(|part| part == "&&") => sides("&&").map(Self::All),
            [first, rest @ ..] if first == "!" => Self::of(rest, depth + 1).map(Self::not),
            [word] if word.contains([' ', '{', '"']) => inner(word),
            [word] if word.matches('-').count() >= 2 => Ok(Self::Fixed(pattern(word)?.matches(TRIPLET))),
            [word] => {
                let known = KEYWORDS.iter().find(|(name, _)| name == word);
                known.map(|(_, value)| Self::Fixed(*value)).ok_or(format!("the selector `{word}` is not supported"))
            }
            several => several.iter().map(inner).collect::<Result<_, _>>().map(Self::Any),
        }
    }

    /// The `target` and the `xfail` part of `{ target S xfail S }`.
    fn pair(text: Option<&String>) -> Result<(Self, Self), String> {
        let parts = words(text.map_or("", |text| text))?;
        let after = |keyword: &str, otherwise| match parts.iter().position(|part| part == keyword) {
            Some(at) => Self::of(
                parts[at + 1..].split(|part| part == "xfail" || part == "target").next().unwrap_or_default(),
                0,
            ),
            None => Ok(Self::Fixed(otherwise)),
        };
        Ok((after("target", true)?, after("xfail", false)?))
    }
}

/// Each `{ dg-NAME ... }`, as its line and its words.
fn directives(source: &Source) -> impl Iterator<Item = (u32, Result<Vec<String>, String>)> {
    let read = |(line, text): (u32, String)| {
        let start =
            text.match_indices('{').map(|(at, _)| at + 1).find(|at| text[*at..].trim_start().starts_with("dg-"))?;
        Some((
            line,
            text[start..].rsplit_once('}').ok_or("a `{` is not closed".into()).and_then(|(inside, _)| words(inside)),
        ))
    };
    (1..).map_while(|line| Some((line, source.line(line)?))).filter_map(read)
}

pub fn has_directives(source: &Source) -> bool {
    source.contains("gdb-test") && source.contains("dg-final")
}

/// Whether the test starts gdb itself, and has it write into the program.
pub fn starts_gdb(source: &Source) -> bool {
    source.contains("guality.h\"") && source.contains("GUALCHK")
}

/// A file of GCC's suite that checks no value in a way that we can: a helper, or a test of the compiler alone.
pub fn is_no_test(source: &Source) -> bool {
    source.contains("{ dg-do ") && !has_directives(source) && !source.contains("dwcheck:")
}

fn located(source: &Source, line: u32) -> impl Fn(String) -> Error {
    move |message| Error::Directive { path: source.path.clone(), line, message }
}

impl Recipe {
    /// The recipe is empty for a file that is no guality test.
    pub fn of(source: &Source) -> Result<Self, Error> {
        let mut recipe = Self::default();
        let is_test = has_directives(source);
        if !is_test && !starts_gdb(source) {
            return Ok(recipe);
        }
        for (line, parts) in directives(source) {
            parts.and_then(|parts| recipe.add(&parts)).map_err(located(source, line))?;
        }
        if is_test {
            let is_unoptimized = Condition::of_options(&["-O0".into()]).map_err(located(source, 1))?;
            recipe.options.push((is_unoptimized.not(), vec!["-DPREVENT_OPTIMIZATION".into()]));
        }
        Ok(recipe)
    }

    fn add(&mut self, parts: &[String]) -> Result<(), String> {
        let [name, first, rest @ ..] = parts else { return Ok(()) };
        match name.as_str() {
            "dg-options" | "dg-additional-options" => {
                self.options.push((Condition::pair(rest.first())?.0, words(first)?))
            }
            "dg-additional-sources" if first.contains('@') => {
                return Err("a source's name cannot have `@`, which GCC takes for a file of options".into());
            }
            "dg-additional-sources" => self.other_sources.extend(words(first)?),
            "dg-do" => self.requirements.extend([Condition::Fixed(first == "run"), Condition::pair(rest.first())?.0]),
            "dg-require-effective-target" => self.requirements.push(Condition::of(std::slice::from_ref(first), 0)?),
            "dg-skip-if" => {
                let options = |at: usize, otherwise: &str| {
                    Condition::of_options(&words(rest.get(at).map_or(otherwise, String::as_str))?)
                };
                let targets = Condition::of(rest.get(..1).unwrap_or_default(), 0)?;
                self.requirements.push(Condition::All(vec![targets, options(1, "*")?, options(2, "")?.not()]).not());
            }
            _ => {}
        }
        Ok(())
    }

    /// The options that the directives add to a command.
    pub fn options(&self, command: &[String]) -> Options {
        let given = with_level(command);
        let applying = self.options.iter().filter(|(condition, _)| condition.holds(&given));
        Options::sort(applying.flat_map(|(_, options)| options.clone()))
    }

    pub fn is_skipped(&self, command: &[String]) -> bool {
        !self.requirements.iter().all(|requirement| requirement.holds(&with_level(command)))
    }
}

/// Options with the one optimization level that counts, which is `-O0` if none is given.
pub fn with_level(options: &[String]) -> Vec<String> {
    let (levels, others): (Vec<String>, _) = options.iter().cloned().partition(|option| option.starts_with("-O"));
    [others, vec![levels.last().map_or("-O0", |level| level).into()]].concat()
}

/// `file` is the name that the program's debug info knows the source by.
pub fn expectations(source: &Source, file: &Path) -> Result<Vec<Expectation>, Error> {
    let recipe = Recipe::of(source)?;
    let mut found = Vec::new();
    let all: Vec<_> = directives(source).filter_map(|(line, parts)| Some((line, parts.ok()?))).collect();
    let line_named = |name: &str| all.iter().find(|(_, parts)| parts[..] == ["dg-line", name]).map(|(line, _)| *line);
    for (line, parts) in all.iter().filter(|(_, parts)| parts.len() > 1 && parts[0] == "dg-final") {
        let read = |parts: Vec<String>| {
            let [place, subject, expected, selector @ ..] = &parts[1..] else {
                return Err("expected `gdb-test WHERE EXPR EXPECTED`".to_string());
            };
            let at = |file: &Path, line: u32| (Anchor::Line { file: file.into(), line }, line.to_string());
            let offset =
                place.strip_prefix('.').and_then(|rest| if rest.is_empty() { Some(0) } else { rest.parse().ok() });
            let number = offset
                .map(|offset| line.saturating_add_signed(offset))
                .or(place.parse().ok())
                .or_else(|| line_named(place));
            let elsewhere =
                place.rsplit_once(':').and_then(|(name, line)| Some(at(Path::new(name), line.parse().ok()?).0));
            let (anchor, shown) = match (place.strip_prefix('@'), number, elsewhere) {
                (Some(function), ..) => (Anchor::Function(function.into()), function.into()),
                (_, Some(number), _) => at(file, number),
                (.., Some(anchor)) => (anchor, place.clone()),
                _ => return Err(format!("`{place}` is not a line, FILE:LINE or @FUNCTION")),
            };
            let parse = |text: &str| Expr::parse(text).map_err(|error| error.to_string());
            let (expr, form) = match subject.strip_prefix("type:") {
                Some(expr) => (parse(expr)?, Form::Type(expected.clone())),
                None => {
                    (parse(subject)?, Form::Relation(Value { text: expected.clone(), expr: Some(parse(expected)?) }))
                }
            };
            let (target, xfail) = Condition::pair(selector.first())?;
            let only = Condition::All(recipe.requirements.iter().cloned().chain([target]).collect());
            Ok(Expectation {
                subject: expr,
                form,
                text: format!("line {shown} {subject} == {expected}"),
                is_optional: false,
                is_guality: true,
                xfail: Some(Selector::Dejagnu(xfail)),
                only: Some(Selector::Dejagnu(only)),
                anchor,
                origin: Some(Origin { file: source.path.clone(), line: *line, span: 0..0, md5: source.md5() }),
            })
        };
        let parts = words(&parts[1]).map_err(located(source, *line))?;
        if parts.first().is_some_and(|name| name == "gdb-test") {
            found.push(read(parts).map_err(located(source, *line))?);
        }
    }
    Ok(found)
}
