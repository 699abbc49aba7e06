//! Which compilers an expectation is for: `(clang >= 19 -O2, !gcc)`.

use std::cmp::Ordering;

use super::guality::{Condition, with_level};
use crate::program::producer::Family;
use crate::program::unit::Unit;
use crate::syntax::{Scanner, SyntaxError, did_you_mean};

const COMPARISONS: [(&str, &[Ordering]); 5] = [
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
    ("", &[Ordering::Equal]),
];

/// What built a unit.
#[derive(Clone, Debug, Default)]
pub struct Build {
    family: Option<Family>,
    version: Vec<u32>,
    /// The flags come from the command that built the unit, or from GCC's record of that.
    flags: Vec<String>,
    is_optimized: bool,
}

#[derive(Clone, Debug)]
pub struct Choice {
    is_negated: bool,
    family: Option<Family>,
    version: Option<(&'static [Ordering], Vec<u32>)>,
    flags: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Selector {
    /// The selector holds if any choice does, or if there is none.
    Choices(Vec<Choice>),
    Dejagnu(Condition),
}

impl Default for Selector {
    fn default() -> Self {
        Self::Choices(Vec::new())
    }
}

fn version(text: &str) -> Vec<u32> {
    text.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse().ok()).collect()
}

impl Build {
    pub fn of<'a>(unit: &'a Unit<'a>, command: &[String]) -> Self {
        let producer = &unit.producer;
        Self {
            family: producer.family,
            version: version(producer.version()),
            flags: producer.options().map(Into::into).chain(command.iter().cloned()).collect(),
            is_optimized: unit.is_optimized(),
        }
    }

    fn has_flag(&self, flag: &str) -> bool {
        match self.flags.iter().rfind(|known| known.starts_with("-O")) {
            _ if !flag.starts_with("-O") => self.flags.iter().any(|known| known == flag),
            Some(level) => level == flag,
            // With no record of the level, all that shows is whether there was one.
            None => self.is_optimized != (flag == "-O0"),
        }
    }
}

impl Selector {
    pub(super) fn read(scanner: &mut Scanner<'_>) -> Result<Self, SyntaxError> {
        scanner.require("(")?;
        let mut choices = vec![Choice::read(scanner)?];
        while scanner.eat(",") {
            choices.push(Choice::read(scanner)?);
        }
        scanner.require(")").map(|()| Self::Choices(choices))
    }

    pub fn matches(&self, build: &Build) -> bool {
        match self {
            Self::Choices(choices) => choices.is_empty() || choices.iter().any(|choice| choice.matches(build)),
            Self::Dejagnu(condition) => {
                let mut flags = build.flags.clone();
                // Only GCC records its level. A level that is known comes later, and so overrides this guess.
                if build.is_optimized && build.family != Some(Family::Gcc) {
                    flags.insert(0, "-O2".into());
                }
                condition.holds(&with_level(&flags))
            }
        }
    }
}

impl Choice {
    fn read(scanner: &mut Scanner<'_>) -> Result<Self, SyntaxError> {
        let mut choice = Self { is_negated: scanner.eat("!"), family: None, version: None, flags: Vec::new() };
        if !scanner.rest().starts_with('-') {
            let name = scanner.word().ok_or_else(|| scanner.expected("clang, gcc, rustc or a compiler option"))?;
            let unknown = || {
                scanner.error_at(
                    name,
                    format!("expected clang, gcc or rustc{}", did_you_mean(name, Family::ALL.map(Family::name))),
                )
            };
            choice.family = Some(Family::ALL.into_iter().find(|family| family.name() == name).ok_or_else(unknown)?);
        }
        let is_version = |text: &str| text.trim_prefix('-').starts_with(|c: char| c.is_ascii_digit());
        if is_version(scanner.rest()) || scanner.rest().starts_with(['<', '>']) {
            let orders =
                COMPARISONS.iter().find(|(symbol, _)| scanner.eat(symbol)).map_or(&[][..], |(_, orders)| orders);
            if !is_version(scanner.rest()) {
                return Err(scanner.expected("a version"));
            }
            scanner.eat("-");
            choice.version = Some((orders, version(scanner.take_while(|c| c.is_ascii_digit() || c == '.'))));
        }
        while scanner.rest().starts_with('-') {
            choice.flags.push(scanner.take_while(|c| !c.is_whitespace() && c != ',' && c != ')').into());
        }
        Ok(choice)
    }

    fn matches(&self, build: &Build) -> bool {
        let has_version = |(orders, wanted): &(&[Ordering], Vec<u32>)| {
            orders.contains(&build.version.iter().take(wanted.len()).cmp(wanted))
        };
        let fits = self.family.is_none_or(|family| Some(family) == build.family)
            && self.version.as_ref().is_none_or(has_version)
            && self.flags.iter().all(|flag| build.has_flag(flag));
        fits != self.is_negated
    }
}
