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
pub struct Witnesses(BTreeMap<String, BTreeSet<Witness>>);

impl Witnesses {
    pub fn add(&mut self, name: &str, witness: Witness) {
        self.0.entry(name.into()).or_default().insert(witness);
    }

    pub fn of(&self, name: &str) -> impl Iterator<Item = Witness> {
        self.0.get(name).into_iter().flatten().copied()
    }

    pub fn has_any(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }
}
