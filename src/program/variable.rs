//! Variables and parameters, with what they inherit from their abstract origins.

use std::borrow::Cow;
use std::sync::OnceLock;

use gimli::constants as dw;

use super::die::{Die, Entry};
use super::lines::SourceLine;
use super::location::Location;
use super::ops::{Expression, OpKind};
use super::types::{Type, TypeRef};

pub struct Variable<'a> {
    pub die: Die<'a>,
    /// The DIE of the declaration, which all copies of an inlined function share.
    pub origin: Die<'a>,
    /// The name is empty for a variable that has none.
    pub name: Cow<'a, str>,
    pub declared_at: Option<SourceLine<'a>>,
    pub is_parameter: bool,
    pub is_artificial: bool,
    pub is_external: bool,
    ty: TypeRef<'a>,
    location: OnceLock<Location<'a>>,
}

impl<'a> Variable<'a> {
    pub(super) fn new(entry: Entry<'a>) -> Self {
        let lineage = entry.lineage();
        Self {
            die: lineage.own().die(),
            origin: lineage.root().die(),
            name: lineage.name().unwrap_or_default(),
            declared_at: lineage.declared_at(),
            is_parameter: lineage.own().tag() == dw::DW_TAG_formal_parameter,
            is_artificial: lineage.flag(dw::DW_AT_artificial),
            is_external: lineage.flag(dw::DW_AT_external),
            ty: TypeRef::of(lineage.with(dw::DW_AT_type).unwrap_or(lineage.own())),
            location: OnceLock::new(),
        }
    }

    #[inline]
    pub fn ty(&self) -> &'a Type<'a> {
        self.ty.get()
    }

    pub fn location(&self) -> &Location<'a> {
        self.location.get_or_init(|| {
            let Some(lineage) = self.die.read().map(Entry::lineage) else { return Location::default() };
            match lineage
                .entries()
                .iter()
                .find(|entry| entry.has(dw::DW_AT_location) || entry.has(dw::DW_AT_const_value))
            {
                Some(entry) if entry.has(dw::DW_AT_location) => Location::read(entry, dw::DW_AT_location),
                Some(entry) => Location::constant(entry),
                None => Location::default(),
            }
        })
    }

    /// Whether the source has this variable, and the compiler has not added it for its own use.
    pub fn is_from_source(&self) -> bool {
        (!self.is_artificial || self.name == "this") && !self.name.starts_with("__PRETTY")
    }

    pub fn qualified_name(&self) -> String {
        self.origin.unit.index().qualifier(self.origin) + &self.name
    }

    /// Whether `expression`, the variable's location, is that of a thread-local that the linker has discarded. Such a
    /// one is left at offset 0, where a live one can be too, so only the symbol table tells them apart.
    #[inline]
    pub fn is_discarded_thread_local(&self, expression: &Expression<'a>) -> bool {
        expression.thread_local_offset() == Some(0) && !self.die.unit.program.elf.may_start_tls_with(&self.name)
    }

    /// Whether a global has a location that the linker has not discarded.
    pub fn has_storage(&self) -> bool {
        let is_discarded = |expression: &Expression<'a>| match expression.ops.first().map(|op| &op.kind) {
            Some(&OpKind::Address(address)) => self.die.unit.program.elf.is_tombstone(address),
            _ => self.is_discarded_thread_local(expression),
        };
        self.location().entries.iter().any(|entry| !is_discarded(&entry.expression))
    }

    /// Whether the variable outlives calls: it has one fixed or thread-local address.
    pub fn is_static(&self) -> bool {
        let is_fixed = |expression: &Expression<'a>| {
            matches!(expression.ops.last().map(|op| &op.kind), Some(OpKind::Address(_) | OpKind::ThreadLocal))
        };
        !self.location().is_list && self.location().entries.iter().any(|entry| is_fixed(&entry.expression))
    }
}

impl<'a> Die<'a> {
    /// This DIE as a variable, for the operations and array bounds that refer to one.
    pub fn variable(self) -> Option<&'a Variable<'a>> {
        let known = &self.unit.referenced_variables;
        known.get(&self.offset.0).or_else(|| Some(known.insert(self.offset.0, Box::new(Variable::new(self.read()?)))))
    }
}
