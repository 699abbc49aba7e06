//! Source types. Members and pointer targets are read on first use, which is also what lets types be recursive.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use gimli::constants as dw;

use super::Loader;
use super::containers::Container;
use super::die::{Die, Entry};
use super::ops::Expression;
use crate::number::{Kind, Number};

/// Chains of typedefs, qualifiers and arrays are far shorter; a longer one is a cycle.
pub(super) const MAX_DEPTH: usize = 100;

/// What a number stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavor {
    Plain,
    Bool,
    Char,
}

/// A type that needs no debug info.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    Void,
    /// Stands for a type that is damaged or beyond us.
    Unknown,
    Number(Kind, Flavor),
}

pub struct Type<'a> {
    name: Option<Cow<'a, str>>,
    pub(super) die: Option<Die<'a>>,
    /// This is `None` if the size is unknown, or known only at run time.
    pub size: Option<u64>,
    /// This is set for the types whose values are one number: integers, floats, enumerations and pointers.
    pub scalar: Option<Kind>,
    shape: Shape<'a>,
    pointer: OnceLock<Box<Type<'a>>>,
    container: OnceLock<Option<Box<Container<'a>>>>,
}

pub enum Shape<'a> {
    Void,
    /// Its values cannot be read. The words follow "dwcheck cannot evaluate".
    Unsupported(&'static str),
    Function,
    Number(Flavor),
    Complex(Kind),
    Enumeration(Vec<(Cow<'a, str>, Number)>),
    Pointer {
        target: TypeRef<'a>,
        is_reference: bool,
    },
    Array {
        element: &'a Type<'a>,
        extent: Extent<'a>,
    },
    Record(Record<'a>),
    /// A typedef or a qualifier. [`Type::shape`] looks through these.
    Alias {
        target: &'a Type<'a>,
        qualifier: Option<&'static str>,
    },
}

/// The indexes of an array.
pub struct Extent<'a> {
    pub first_index: i64,
    pub bound: ArrayBound<'a>,
    /// Whether the bound is the number of elements, and not the last index.
    pub is_count: bool,
}

pub enum ArrayBound<'a> {
    Unknown,
    Constant(u64),
    Expression(Expression<'a>),
    Variable(Die<'a>),
}

#[derive(Default)]
pub struct Record<'a> {
    pub is_union: bool,
    pub members: Vec<Member<'a>>,
    /// For a Rust enum, the member that tells which variant it holds.
    pub discriminant: Option<Member<'a>>,
    pub variants: Vec<Variant<'a>>,
}

pub struct Variant<'a> {
    /// The discriminant that selects it. One variant may have none, and takes all other values.
    pub tag: Option<u128>,
    pub member: Member<'a>,
}

pub struct Member<'a> {
    /// The name is empty for a base class and for an anonymous struct or union.
    pub name: Cow<'a, str>,
    pub ty: TypeRef<'a>,
    pub bit_offset: u64,
    /// Only a bitfield has this.
    pub bit_size: Option<u32>,
    /// A virtual base class has this, to compute its address from the object's.
    pub locator: Option<Expression<'a>>,
    pub is_base: bool,
}

pub struct TypeRef<'a> {
    source: Option<(&'a Loader<'a>, Option<Die<'a>>)>,
    resolved: OnceLock<&'a Type<'a>>,
}

impl<'a> TypeRef<'a> {
    /// The type of a DIE.
    pub(super) fn of(entry: &Entry<'a>) -> Self {
        Self { source: Some((entry.unit.program.loader, entry.reference(dw::DW_AT_type))), resolved: OnceLock::new() }
    }

    #[inline]
    pub fn get(&self) -> &'a Type<'a> {
        self.resolved.get_or_init(|| {
            let (loader, die) = self.source.expect("a reference without a source is made resolved");
            die.map_or_else(|| loader.builtin(Builtin::Void), |die| die.as_type(0))
        })
    }
}

impl From<Builtin> for Type<'_> {
    fn from(builtin: Builtin) -> Self {
        let (name, scalar, shape) = match builtin {
            Builtin::Void => ("void".into(), None, Shape::Void),
            Builtin::Unknown => ("<unknown type>".into(), None, Shape::Unsupported("a value of a damaged type")),
            Builtin::Number(kind, Flavor::Bool) => ("bool".into(), Some(kind), Shape::Number(Flavor::Bool)),
            Builtin::Number(kind, flavor) => (kind.to_string().into(), Some(kind), Shape::Number(flavor)),
        };
        Self { name: Some(name), ..Self::unnamed(scalar.map(|kind| kind.size() as u64), scalar, shape) }
    }
}

impl<'a> Type<'a> {
    pub(super) fn named(self, name: Option<Cow<'a, str>>, die: Die<'a>) -> Self {
        Self { name, die: Some(die), ..self }
    }

    pub(super) fn unnamed(size: Option<u64>, scalar: Option<Kind>, shape: Shape<'a>) -> Self {
        Self { name: None, die: None, size, scalar, shape, pointer: OnceLock::new(), container: OnceLock::new() }
    }

    fn aliases(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(
            Some(self),
            |ty| if let Shape::Alias { target, .. } = ty.shape { Some(target) } else { None },
        )
    }

    /// The type without typedefs and qualifiers.
    #[inline]
    pub fn plain(&self) -> &Self {
        self.aliases().last().unwrap_or(self)
    }

    #[inline]
    pub fn shape(&self) -> &Shape<'a> {
        &self.plain().shape
    }

    /// The type's own name, without its namespaces.
    pub fn name(&self) -> &str {
        self.plain().name.as_deref().unwrap_or_default()
    }

    pub fn can_change_unseen(&'a self) -> bool {
        self.has_qualifier("volatile") || self.has_qualifier("_Atomic")
    }

    pub fn has_qualifier(&self, wanted: &str) -> bool {
        self.aliases().any(|ty| matches!(ty.shape, Shape::Alias { qualifier: Some(found), .. } if found == wanted))
    }

    pub fn flavor(&self) -> Flavor {
        if let Shape::Number(flavor) = self.shape() { *flavor } else { Flavor::Plain }
    }

    pub fn pointer_to(&'a self) -> &'a Self {
        self.pointer.get_or_init(|| {
            let target = TypeRef { source: None, resolved: OnceLock::from(self) };
            Box::new(Self::unnamed(Some(8), Some(Kind::U64), Shape::Pointer { target, is_reference: false }))
        })
    }

    /// Where its contents are, if it is a standard vector or string.
    pub fn container(&'a self) -> Option<&'a Container<'a>> {
        let plain = self.plain();
        if !matches!(plain.shape, Shape::Record(_) | Shape::Unsupported(_)) {
            return None;
        }
        plain.container.get_or_init(|| Container::of(plain).map(Box::new)).as_deref()
    }

    /// The pointer and the length of a Rust slice or `str`.
    pub fn slice_parts(&self) -> Option<(&Member<'a>, &Member<'a>)> {
        match self.shape() {
            Shape::Record(Record { members, .. }) => match &members[..] {
                [pointer, length] if pointer.name == "data_ptr" && length.name == "length" => Some((pointer, length)),
                _ => None,
            },
            _ => None,
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        match (&self.name, &self.shape) {
            _ if depth > MAX_DEPTH => f.write_str("..."),
            (Some(name), Shape::Number(_) | Shape::Pointer { .. }) => f.write_str(name),
            (Some(name), _) => {
                write!(f, "{}{name}", self.die.map_or_default(|die| die.unit.index().qualifier(die)))
            }
            (_, Shape::Alias { target, qualifier }) => {
                if let Some(qualifier) = qualifier {
                    write!(f, "{qualifier} ")?;
                }
                target.write(f, depth + 1)
            }
            (_, Shape::Pointer { target, is_reference }) => {
                target.get().write(f, depth + 1)?;
                f.write_str(if *is_reference { " &" } else { " *" })
            }
            (_, Shape::Array { .. }) => {
                let mut ty = self;
                let mut lengths = String::new();
                while let Shape::Array { element, extent } = &ty.shape {
                    lengths += &extent.constant().map_or("[]".into(), |count| format!("[{count}]"));
                    ty = element;
                }
                ty.write(f, depth + 1)?;
                f.write_str(&lengths)
            }
            (_, Shape::Function) => f.write_str("function"),
            _ => f.write_str("<unnamed type>"),
        }
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

impl Extent<'_> {
    /// The number of elements when the bound has this value. A last index before the first leaves none.
    pub fn length_for(&self, bound: u64) -> u64 {
        let length =
            if self.is_count { bound as i64 } else { (bound as i64).wrapping_sub(self.first_index).wrapping_add(1) };
        length.max(0) as u64
    }

    pub fn constant(&self) -> Option<u64> {
        if let ArrayBound::Constant(bound) = self.bound { Some(self.length_for(bound)) } else { None }
    }
}
