//! How far what lldb would print matches what a test wants.

use rustc_hash::FxHashMap;

use super::lldb::LldbStop;
use crate::expect::dexter::{Aspect, Wanted};
use crate::expr::Expr;
use crate::report::Printed;
use crate::syntax::without_whitespace;

/// The addresses that a test has given names to.
#[derive(Clone)]
pub struct Addresses {
    pub known: FxHashMap<String, u64>,
    /// In a script, a name gets its address from the first pointer that it is chosen for.
    are_bound_by_use: bool,
}

impl Addresses {
    pub fn new(are_bound_by_use: bool) -> Self {
        Self { known: FxHashMap::default(), are_bound_by_use }
    }
}

/// One wanted value, and the names of the children that lead to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Leaf {
    pub path: Vec<String>,
    pub label: String,
}

impl Leaf {
    fn new(path: &[&str], wanted: &Wanted) -> Self {
        Self { path: path.iter().map(|name| name.to_string()).collect(), label: wanted.label() }
    }
}

impl Wanted {
    pub fn leaves(&self) -> Vec<Leaf> {
        self.leaves_under(&[])
    }

    fn leaves_under(&self, path: &[&str]) -> Vec<Leaf> {
        match self {
            Self::Several(items) => items.iter().flat_map(|item| item.leaves_under(path)).collect(),
            Self::Children(children) => {
                children.iter().flat_map(|(name, child)| child.leaves_under(&[path, &[name]].concat())).collect()
            }
            leaf => vec![Leaf::new(path, leaf)],
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Blank => "a value".into(),
            Self::Text(text) => text.clone(),
            Self::Float(value, _) => value.to_string(),
            Self::Address(name, offset) => format!("address {name}{offset:+}"),
            Self::Several(items) => items.iter().map(Self::label).collect::<Vec<_>>().join(" or "),
            Self::Children(children) => {
                let children: Vec<_> =
                    children.iter().map(|(name, child)| format!("{name}: {}", child.label())).collect();
                format!("{{{}}}", children.join(", "))
            }
        }
    }
}

pub fn address_in(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?.split(' ').next()?, 16).ok()
}

/// The first value that is not as it is wanted.
pub struct Mismatch {
    pub wanted: Leaf,
    pub printed: Printed,
}

pub struct Match {
    /// How much of it matches, from 0 to 1.
    pub share: f64,
    pub leaves: Vec<Leaf>,
    pub mismatch: Option<Mismatch>,
}

pub struct Matcher<'m, 's, 'a> {
    pub stop: &'m LldbStop<'s, 'a>,
    pub depth: usize,
    pub expr: &'m Expr,
    pub aspect: Aspect,
}

impl Matcher<'_, '_, '_> {
    pub fn read(&self, path: &[&str]) -> Printed {
        self.stop.read(self.depth, self.expr, path, self.aspect)
    }

    /// `printed` is the value that `path` leads to.
    pub fn compare(&self, wanted: &Wanted, path: &[&str], printed: &Printed, addresses: &mut Addresses) -> Match {
        let holds = match (wanted, printed) {
            (Wanted::Several(items), _) => match self.best(items, path, printed, addresses) {
                Some(best) => return best,
                None => false,
            },
            (Wanted::Children(children), _) => return self.children(children, path, addresses),
            (Wanted::Text(own), Printed::Text(text)) if self.aspect == Aspect::Type => {
                without_whitespace(text) == without_whitespace(own)
            }
            (Wanted::Text(own), Printed::Text(text)) => text == own,
            (Wanted::Float(own, tolerance), Printed::Text(text)) => {
                text.parse().is_ok_and(|shown: f64| (shown - own).abs() <= *tolerance)
            }
            (Wanted::Address(name, offset), Printed::Text(text)) => address_in(text).is_some_and(|address| {
                let base = address.wrapping_sub(*offset as u64);
                if addresses.are_bound_by_use {
                    addresses.known.entry(name.clone()).or_insert(base);
                }
                addresses.known.get(name) == Some(&base)
            }),
            _ => false,
        };
        let leaf = Leaf::new(path, wanted);
        if holds {
            Match { share: 1.0, leaves: vec![leaf], mismatch: None }
        } else {
            Match {
                share: 0.0,
                leaves: Vec::new(),
                mismatch: Some(Mismatch { wanted: leaf, printed: printed.clone() }),
            }
        }
    }

    fn children(&self, children: &[(String, Wanted)], path: &[&str], addresses: &mut Addresses) -> Match {
        let mut whole = Match { share: 0.0, leaves: Vec::new(), mismatch: None };
        for (name, child) in children {
            let path = [path, &[name]].concat();
            let part = self.compare(child, &path, &self.read(&path), addresses);
            whole.share += part.share;
            whole.leaves.extend(part.leaves);
            whole.mismatch = whole.mismatch.or(part.mismatch);
        }
        Match { share: whole.share / children.len().max(1) as f64, ..whole }
    }

    /// The first of the alternatives that match best, if any matches at all. Only that one binds addresses.
    fn best(&self, items: &[Wanted], path: &[&str], printed: &Printed, addresses: &mut Addresses) -> Option<Match> {
        let mut best: Option<(Match, Addresses)> = None;
        for item in items {
            let mut bound = addresses.clone();
            let tried = self.compare(item, path, printed, &mut bound);
            match &mut best {
                Some((known, _)) if known.mismatch.is_none() && addresses.are_bound_by_use => break,
                // Two declared names can have one address, and then both are seen.
                Some((known, _)) if known.mismatch.is_none() => known.leaves.extend(tried.leaves),
                Some((known, _)) if known.share >= tried.share => {}
                _ if tried.share > 0.0 => best = Some((tried, bound)),
                _ => {}
            }
        }
        let (best, bound) = best?;
        *addresses = bound;
        Some(best)
    }
}
