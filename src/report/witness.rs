//! What a variable's values were held against.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Witness {
    Expectation,
    Initializer,
    Assignment,
    Argument,
    EarlierValue,
    Reference,
}

impl Witness {
    /// The words that follow "judged by".
    pub fn words(self) -> &'static str {
        match self {
            Self::Expectation => "its expectation",
            Self::Initializer => "its initializer",
            Self::Assignment => "what was assigned to it",
            Self::Argument => "what the caller passed",
            Self::EarlierValue => "its value in another place",
            Self::Reference => "the reference",
        }
    }
}

/// The witnesses of each variable or expression, by its name.
#[derive(Clone, Debug, Default)]
pub struct Witnesses {
    by_name: BTreeMap<String, BTreeSet<Witness>>,
    /// How many readings of each variable a reference has checked.
    compared: BTreeMap<String, u64>,
}

impl Witnesses {
    pub fn add(&mut self, name: &str, witness: Witness) {
        self.by_name.entry(name.into()).or_default().insert(witness);
    }

    pub fn add_compared(&mut self, name: &str, readings: u64) {
        if readings > 0 {
            self.add(name, Witness::Reference);
            *self.compared.entry(name.into()).or_default() += readings;
        }
    }

    pub fn compared(&self, name: &str) -> u64 {
        self.compared.get(name).copied().unwrap_or(0)
    }

    pub fn of(&self, name: &str) -> impl Iterator<Item = Witness> {
        self.by_name.get(name).into_iter().flatten().copied()
    }

    pub fn has_any(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }
}
