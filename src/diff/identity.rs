//! Keys for routines, variables and their scalar parts that are the same in two builds of one source. Things that
//! share a key pool their values, which can hide a fault but never make one.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use crate::eval::frame::Frame;
use crate::eval::storage::Storage;
use crate::number::{Kind, Number};
use crate::program::function::Routine;
use crate::program::names::without_arguments;
use crate::program::types::{Member, Record, Shape, Type};
use crate::program::unit::Language;
use crate::program::variable::Variable;

/// A variable with more parts than this stays in memory in any build, and is not judged.
pub const MAX_LEAVES: usize = 64;
/// Only this many of the parts of a global or a pointee are read.
const MAX_FIRST_LEAVES: usize = 16;
const MAX_DEPTH: usize = 16;

pub type Key = u64;

pub fn key_of(parts: impl Hash) -> Key {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(parts)
}

/// A quick key for two numbers in order.
#[inline]
pub fn mix(left: u64, right: u64) -> Key {
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        (product >> 64) as u64 ^ product as u64
    };
    fold(fold(left ^ 0x243f_6a88_85a3_08d3, 0x9e37_79b9_7f4a_7c15) ^ right, 0xd6e8_feb8_6659_fd93)
}

/// The last two parts of a routine's name, as in `vector::push_back`. Compilers spell template arguments and the types in
/// operators' names in their own ways, so those are left out.
pub fn short_name(routine: &Routine<'_>) -> String {
    let name = without_arguments(routine.name.split("operator").next().unwrap_or_default());
    name.rmatch_indices("::").nth(1).map_or(&name[..], |(at, _)| &name[at + 2..]).into()
}

pub fn routine_key(routine: &Routine<'_>) -> Key {
    let (name, place) = (short_name(routine), routine.declared_at.map(|at| (at.file.path.file_name(), at.line)));
    if routine.language != Language::Cpp {
        key_of((name, place))
    } else if routine.name.contains("operator()") {
        // Lambdas have no name to be told apart by.
        key_of(place)
    } else {
        // For a member that is defined outside its class, GCC and clang give different places.
        key_of((name, routine.name.split_once("operator").and_then(|(_, rest)| rest.get(..2))))
    }
}

pub fn is_pointer(ty: &Type<'_>) -> bool {
    matches!(ty.shape(), Shape::Pointer { .. })
}

pub fn variable_key(routine: Key, variable: &Variable<'_>) -> Key {
    // clang gives `this` no line, and GCC does not always give a parameter its own.
    let line = if variable.is_parameter { None } else { variable.declared_at.map(|at| at.line) };
    key_of((routine, &variable.name, line))
}

/// A Rust enum's field has a meaning only while the tag selects its variant.
#[derive(Clone)]
pub struct Guard {
    pub bit_offset: u64,
    pub width: u32,
    pub tags: Vec<u128>,
    /// This is false for the variant that takes all tags but those.
    pub is_among: bool,
}

impl Guard {
    pub fn admits(&self, tag: u128) -> bool {
        self.tags.contains(&tag) == self.is_among
    }
}

/// One number or pointer inside a variable.
#[derive(Clone)]
pub struct Leaf<'a> {
    pub key: Key,
    /// The path starts with the variable's name.
    pub path: String,
    pub ty: &'a Type<'a>,
    pub kind: Kind,
    pub bit_offset: u64,
    pub width: u32,
    pub is_pointer: bool,
    pub is_in_union: bool,
    pub guards: Vec<Guard>,
}

impl<'a> Leaf<'a> {
    /// Gives none for a variable that has too many.
    pub fn all_of(variable: &Variable<'a>, key: Key) -> Vec<Self> {
        let flattener = Flattener::of(variable.ty(), variable.name.to_string(), key, MAX_LEAVES + 1);
        if flattener.is_full() { Vec::new() } else { flattener.leaves }
    }

    pub fn first_of(ty: &'a Type<'a>, name: String, key: Key) -> Vec<Self> {
        Flattener::of(ty, name, key, MAX_FIRST_LEAVES).leaves
    }

    /// Gives `None` if some bit is missing, or if the leaf is in a variant that its enum does not hold.
    pub fn read(&self, frame: &Frame<'_, 'a>, storage: &Storage<'a>) -> Option<u128> {
        let bits_at = |offset, width| {
            Some(storage.bits(frame, offset, width)).filter(|bits| bits.failure.is_none()).map(|bits| bits.value)
        };
        let is_active =
            self.guards.iter().all(|guard| bits_at(guard.bit_offset, guard.width).is_some_and(|tag| guard.admits(tag)));
        if is_active { bits_at(self.bit_offset, self.width) } else { None }
    }

    /// What a history holds for some bits. All NaNs are one value, and so are both zeros.
    #[inline]
    pub fn fingerprint(&self, bits: u128) -> u64 {
        match self.kind.is_float().then(|| Number::new(self.kind, bits)) {
            Some(float) if float.is_nan() => u64::MAX,
            Some(float) if float.is_zero() => 0,
            _ if self.width > 64 => mix((bits >> 64) as u64, bits as u64),
            _ => bits as u64,
        }
    }

    pub fn number(&self, bits: u128) -> Number {
        match self.kind {
            Kind::Int { signed, .. } => {
                Number::new(Kind::Int { bits: self.width as u8, signed }, bits).convert(self.kind)
            }
            kind => Number::new(kind, bits),
        }
    }

    /// The number behind a fingerprint, where that can be told.
    pub fn number_behind(&self, fingerprint: u64) -> Option<Number> {
        (self.width <= 64 && !self.is_pointer).then(|| self.number(fingerprint.into()))
    }
}

struct Flattener<'a> {
    variable: Key,
    max_leaves: usize,
    leaves: Vec<Leaf<'a>>,
    guards: Vec<Guard>,
    /// How many unions lie around the part that is being visited.
    unions: usize,
    /// This counts the types that have been visited, since an array can be huge and have no leaves.
    effort: usize,
}

impl<'a> Flattener<'a> {
    fn of(ty: &'a Type<'a>, name: String, variable: Key, max_leaves: usize) -> Self {
        let mut flattener = Self { variable, max_leaves, leaves: Vec::new(), guards: Vec::new(), unions: 0, effort: 0 };
        flattener.visit(ty, name, 0, None, 0);
        flattener
    }

    fn is_full(&self) -> bool {
        self.leaves.len() == self.max_leaves || self.effort > 8 * MAX_LEAVES
    }

    fn visit(&mut self, ty: &'a Type<'a>, path: String, bit_offset: u64, bit_size: Option<u32>, depth: usize) {
        self.effort += 1;
        match (ty.shape(), ty.scalar) {
            _ if self.is_full() || depth > MAX_DEPTH => {}
            // Any address will do for something that has no size.
            (Shape::Pointer { target, .. }, _)
                if target.get().size == Some(0) && matches!(target.get().shape(), Shape::Record(_)) => {}
            (_, Some(kind)) => {
                let width = bit_size.unwrap_or(kind.bits());
                self.leaves.push(Leaf {
                    // A member's offset and size are left out, since they are among what may be wrong.
                    key: key_of((
                        self.variable,
                        &path,
                        self.leaves.iter().filter(|other| other.path == path).count(),
                        is_pointer(ty),
                    )),
                    path,
                    ty,
                    kind,
                    bit_offset,
                    width,
                    is_pointer: is_pointer(ty),
                    is_in_union: self.unions > 0,
                    guards: self.guards.clone(),
                });
            }
            (Shape::Array { element, extent }, _) => {
                let (length, size) = extent.constant().zip(element.size).unwrap_or_default();
                for index in 0..length.min(MAX_LEAVES as u64 + 1) {
                    let offset = bit_offset.wrapping_add(index.wrapping_mul(size).wrapping_mul(8));
                    if !self.is_full() {
                        self.visit(element, format!("{path}[{index}]"), offset, None, depth + 1);
                    }
                }
            }
            (Shape::Record(record), _) => {
                self.unions += usize::from(record.is_union);
                for member in &record.members {
                    self.member(member, &path, bit_offset, depth);
                }
                self.variants(record, &path, bit_offset, depth);
                self.unions -= usize::from(record.is_union);
            }
            _ => {}
        }
    }

    fn member(&mut self, member: &'a Member<'a>, path: &str, bit_offset: u64, depth: usize) {
        let name = member.name.strip_prefix("__").filter(|rest| rest.parse::<u32>().is_ok()).unwrap_or(&member.name);
        let path = if name.is_empty() { path.into() } else { format!("{path}.{name}") };
        if member.locator.is_none() {
            self.visit(member.ty.get(), path, bit_offset.wrapping_add(member.bit_offset), member.bit_size, depth + 1);
        }
    }

    fn variants(&mut self, record: &'a Record<'a>, path: &str, bit_offset: u64, depth: usize) {
        let Some((tag, kind)) = record.discriminant.as_ref().and_then(|tag| Some((tag, tag.ty.get().scalar?))) else {
            return;
        };
        let listed = |value: &Option<u128>| value.map(|value| Number::new(kind, value).bits());
        let all: Vec<u128> = record.variants.iter().filter_map(|variant| listed(&variant.tag)).collect();
        let guard = |tags, is_among| Guard {
            bit_offset: bit_offset.wrapping_add(tag.bit_offset),
            width: kind.bits(),
            tags,
            is_among,
        };
        // Where the tag is a niche in a field, its other values are that field's.
        let has_niche = all.len() < record.variants.len();
        let outer_guards = self.guards.len();
        if has_niche {
            self.guards.push(guard(all.clone(), true));
        }
        self.member(tag, path, bit_offset, depth);
        self.guards.truncate(outer_guards);
        for crate::program::types::Variant { tag: value, member: variant } in &record.variants {
            self.guards.push(listed(value).map_or_else(|| guard(all.clone(), false), |own| guard(vec![own], true)));
            self.member(variant, path, bit_offset, depth);
            self.guards.pop();
        }
    }
}
