//! Output formats. They read reports and records, and decide nothing.

pub mod bisect;
mod comparison;
pub mod coverage;
pub mod dexter;
pub mod digest;
pub mod evaluation;
mod exploration;
mod gaps;
pub mod html;
pub mod hunt;
pub mod json;
pub mod junit;
pub mod locs;
mod lost;
pub mod markdown;
pub mod project;
pub mod salvage;
pub mod sarif;
pub mod stop;
pub mod suite;
mod table;
pub mod terminal;
pub mod text;
pub mod timeline;

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use crate::compiler::Compiler;
use crate::jobs::suite::Finished;
use crate::report::{Outcome, Report};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object a line
    Json,
    Junit,
    Sarif,
    /// One self-contained page
    Html,
    /// A summary for a pull request or a job's page
    Markdown,
    /// The score or the metrics of a Dexter test
    Dexter,
}

/// A report with what it is about: one for `var` and `check`, and one for each case of `test`.
pub struct Section<'r> {
    pub target: &'r Path,
    /// Only a case of a suite has one.
    pub compiler: Option<&'r Compiler>,
    pub report: &'r Report,
    pub duration: Duration,
    /// What the report's counts are of.
    pub unit: &'static str,
    /// Whether text shows only the first few findings of each rule.
    pub folds: bool,
}

impl<'r> Section<'r> {
    pub fn new(target: &'r Path, report: &'r Report, duration: Duration) -> Self {
        Self { target, compiler: None, report, duration, unit: "reading", folds: false }
    }

    /// The same for a job that judges location expressions, of which real programs have very many.
    pub fn of_expressions(self, folds: bool) -> Self {
        Self { folds, unit: "expression", ..self }
    }

    pub fn of_case(Finished { case, report, duration }: &'r Finished) -> Self {
        Self { compiler: Some(&case.compiler), ..Self::new(&case.source, report, *duration) }
    }

    /// Why the job could not be done. A case of a suite in which nothing is judged is only skipped.
    fn complaints(&self) -> Vec<String> {
        let conclusion = self.report.conclusion();
        if self.compiler.is_some() && conclusion.outcome == Outcome::NothingJudged {
            Vec::new()
        } else {
            conclusion.reasons
        }
    }

    fn name(&self) -> String {
        format!("{}{}", self.target.display(), self.compiler.map_or_default(|compiler| format!(" ({compiler})")))
    }
}

impl Format {
    pub fn write(self, out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
        match self {
            Self::Text => {
                for section in sections {
                    text::write(out, section)?;
                }
                Ok(())
            }
            Self::Json => json::write(out, sections),
            Self::Junit => junit::write(out, sections),
            Self::Sarif => sarif::write(out, sections),
            Self::Markdown => digest::write(out, sections, &[]),
            Self::Dexter => dexter::write(out, sections),
            Self::Html => html::write(out, sections, None),
        }
    }
}

/// Text from a program or a user, with nothing left in it that a terminal would obey, or that XML forbids.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_active(c) { c.escape_default().to_string() } else { c.into() })
        .collect::<String>()
        .into()
}

/// A path as short as the current folder lets it be.
fn short_path(path: &str) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in Path::new(path).components() {
        if part != Component::ParentDir || !(tidy.file_name().is_some() && tidy.pop()) {
            tidy.push(part);
        }
    }
    let here = std::env::current_dir().unwrap_or_default();
    tidy.strip_prefix(here).map_or(tidy.clone(), Into::into)
}

/// Puts a count before a noun, as in `1 step` and `2 steps`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
