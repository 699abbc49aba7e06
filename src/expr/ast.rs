//! Expressions as they were written, before any name is looked up.

use crate::number::{Arithmetic, Comparison, Kind};

#[derive(Clone, Debug, PartialEq)]
pub struct TypeName {
    pub name: String,
    pub pointers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Plus,
    Negate,
    Complement,
    /// This is logical in C, and in Rust also the complement.
    Not,
    Deref,
    AddressOf,
    SizeOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `>>` is `Shr` here; the operand's sign decides when it is bound.
    Arithmetic(Arithmetic),
    Compare(Comparison),
    And,
    Or,
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    /// `kind` is what C makes of it. Without a suffix, Rust takes the type from the other operand.
    Integer {
        value: u128,
        kind: Kind,
        has_suffix: bool,
    },
    Float {
        digits: String,
        kind: Kind,
        has_suffix: bool,
    },
    Char(u32),
    Bool(bool),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ast {
    Name(String),
    Literal(Literal),
    Unary(Unary, Box<Ast>),
    Binary(Binary, Box<[Ast; 2]>),
    Conditional(Box<[Ast; 3]>),
    /// `.` and `->` alike.
    Member(Box<Ast>, String),
    Index(Box<[Ast; 2]>),
    Cast(TypeName, Box<Ast>),
    SizeOfType(TypeName),
    /// `{start,+,stride,+,...}`, over the loop at a line or else the innermost one.
    Recurrence {
        terms: Vec<Ast>,
        line: Option<u32>,
    },
}

impl Ast {
    pub fn children(&self) -> &[Ast] {
        match self {
            Self::Name(_) | Self::Literal(_) | Self::SizeOfType(_) => &[],
            Self::Unary(_, inner) | Self::Member(inner, _) | Self::Cast(_, inner) => std::slice::from_ref(inner),
            Self::Binary(_, pair) | Self::Index(pair) => &pair[..],
            Self::Conditional(parts) => &parts[..],
            Self::Recurrence { terms, .. } => terms,
        }
    }

    /// This node and all below it, parents first.
    pub fn nodes(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        Box::new(std::iter::once(self).chain(self.children().iter().flat_map(Self::nodes)))
    }

    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for node in self.nodes() {
            if let Self::Name(name) = node
                && !names.contains(&name.as_str())
            {
                names.push(name.as_str());
            }
        }
        names
    }
}
