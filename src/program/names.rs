//! Looking up functions, variables, types and enumerators by name.

use std::borrow::Cow;
use std::cell::RefCell;
use std::hash::BuildHasher;

use gimli::constants as dw;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Program;
use super::die::{Die, Entry};
use super::function::{Function, Routine, Scope};
use super::stops::Point;
use super::types::{Shape, Type};
use super::unit::{Language, Unit};
use super::variable::Variable;
use crate::number::Number;

const VARIABLE_TAGS: [gimli::DwTag; 4] =
    [dw::DW_TAG_variable, dw::DW_TAG_formal_parameter, dw::DW_TAG_constant, dw::DW_TAG_member];
const RECORD_TAGS: [gimli::DwTag; 3] = [dw::DW_TAG_structure_type, dw::DW_TAG_class_type, dw::DW_TAG_union_type];

/// `name` without template arguments: `ns::Map<int>::get<T>` gives `ns::Map::get`.
pub fn without_arguments(name: &str) -> String {
    let mut depth = 0usize;
    let outside = |c: &char| {
        let before = depth;
        depth = (depth + usize::from(*c == '<')).saturating_sub(usize::from(*c == '>'));
        before == 0 && depth == 0
    };
    name.chars().filter(outside).collect()
}

/// The part after the last `::` that is not inside template arguments.
pub fn last_component(name: &str) -> &str {
    let is_outside = |at: &usize| name[..*at].matches('<').count() == name[..*at].matches('>').count();
    name.rmatch_indices("::").map(|(at, _)| at).find(is_outside).map_or(name, |at| &name[at + 2..])
}

/// Whether `written` is `qualified`, or its last components. A leading `::` asks for all of it.
fn ends_with_path(qualified: &str, written: &str) -> bool {
    let written = written.trim_prefix("crate::");
    match written.strip_prefix("::") {
        Some(whole) => qualified == whole,
        None => qualified.strip_suffix(written).is_some_and(|before| before.is_empty() || before.ends_with("::")),
    }
}

/// Whether a user could mean a function of this qualified name.
pub fn is_named(qualified: &str, written: &str) -> bool {
    ends_with_path(qualified, written) || ends_with_path(&without_arguments(qualified), written)
}

impl Routine<'_> {
    pub fn is_named(&self, written: &str) -> bool {
        is_named(&self.name, written) || self.linkage_name.as_deref() == Some(written)
    }
}

impl<'a> Point<'a> {
    /// The locals and parameters in scope, innermost first, hidden ones included.
    pub fn locals(self) -> impl Iterator<Item = &'a Variable<'a>> {
        self.scope
            .visible()
            .flat_map(|scope| scope.variables().iter().rev())
            .filter(|variable| !variable.name.is_empty())
    }

    /// The local that a name means here. A block's range starts before its declarations do, so one that is declared
    /// further down does not yet hide an outer one.
    pub fn local(self, name: &str) -> Option<&'a Variable<'a>> {
        let is_later = |variable: &Variable<'a>| {
            self.line
                .zip(variable.declared_at)
                .is_some_and(|(here, declared)| declared.is_from(here) && declared != here)
        };
        let scopes = || self.scope.visible().take_while(|scope| !scope.declares_extern(name));
        let named = || {
            scopes()
                .flat_map(|scope| scope.variables().iter().rev())
                .filter(|variable| !name.is_empty() && variable.name == name)
        };
        named().find(|variable| !is_later(variable)).or_else(|| named().next())
    }
}

impl<'a> Program<'a> {
    /// The functions that may have a local with one of these names.
    pub fn functions_naming(&'a self, names: &[&str]) -> Vec<&'a Function<'a>> {
        let wanted = |name: &[u8]| names.iter().any(|wanted| wanted.as_bytes() == name);
        let declares = |scope: Scope<'a>| scope.variables().iter().any(|variable| wanted(variable.name.as_bytes()));
        self.gather(self.units(), |unit| {
            let functions = if unit.may_name(&VARIABLE_TAGS[..3], &wanted) { unit.functions() } else { &[] };
            functions.iter().filter(|function| function.scopes().any(declares))
        })
    }

    /// Every copy of the functions of this name, inlined or not.
    pub fn routines_named(&'a self, written: &str) -> Vec<Scope<'a>> {
        let short = without_arguments(last_component(written));
        let wanted =
            |name: &[u8]| name.starts_with(short.as_bytes()) || written.starts_with("_Z") || written.starts_with("_R");
        self.gather(self.units(), |unit| {
            let tags = [dw::DW_TAG_subprogram, dw::DW_TAG_inlined_subroutine];
            let functions = if unit.may_name(&tags, &wanted) { unit.functions() } else { &[] };
            functions
                .iter()
                .flat_map(Function::scopes)
                .filter(|scope| scope.is_routine() && scope.routine().is_named(written))
        })
    }

    /// The variables outside functions that `written` could name.
    pub fn globals_named(&'a self, written: &str) -> &'a [&'a Variable<'a>] {
        self.globals.get(written).unwrap_or_else(|| {
            let short = last_component(written).as_bytes();
            let may_name = |unit: &'a Unit<'a>| unit.may_name(&VARIABLE_TAGS, &|name| name == short);
            let found =
                self.gather(self.units(), |unit| if may_name(unit) { unit.globals_named(written) } else { Vec::new() });
            self.globals.insert(written.into(), found)
        })
    }

    /// The names of all variables, for spelling hints.
    pub fn variable_names(&'a self) -> Vec<&'a str> {
        let variables = self.gather(self.units(), |unit| {
            unit.functions().iter().flat_map(Function::scopes).flat_map(Scope::variables).chain(unit.globals())
        });
        variables.into_iter().map(|variable| &*variable.name).collect()
    }

    /// A type of this name, from `near` if it has one.
    pub fn type_named(&'a self, written: &str, near: &'a Unit<'a>) -> Option<&'a Type<'a>> {
        self.definitions(written, near).next().map(|entry| entry.die().as_type(0))
    }

    /// The index is made on one core, since it is first wanted in the midst of work on all.
    fn units_by_type_name(&'a self) -> &'a FxHashMap<Option<u64>, Vec<&'a Unit<'a>>> {
        let tags =
            [&RECORD_TAGS[..], &[dw::DW_TAG_typedef, dw::DW_TAG_enumeration_type, dw::DW_TAG_base_type]].concat();
        self.units_by_type_name.get_or_init(|| {
            let mut index: FxHashMap<_, Vec<_>> = FxHashMap::default();
            for &unit in self.units() {
                let keys = RefCell::new(FxHashSet::default());
                let is_damaged = unit.visit_names(&tags, true, &|name| {
                    keys.borrow_mut().insert(name.map(|name| FxBuildHasher.hash_one(name)));
                    false
                });
                for key in keys.into_inner() {
                    index.entry(key).or_default().push(unit);
                }
                if is_damaged {
                    index.entry(None).or_default().push(unit);
                }
            }
            index
        })
    }

    /// The definitions of the types that `written` could name, those of `near` first.
    fn definitions(&'a self, written: &str, near: &'a Unit<'a>) -> impl Iterator<Item = Entry<'a>> {
        let short = last_component(written);
        // With `-gsimple-template-names`, a DIE's own name stops before the arguments.
        let stem = short.split('<').next().unwrap_or(short);
        let is_wanted = move |entry: &Entry<'a>| {
            let lineage = entry.clone().lineage();
            lineage.name().is_some_and(|name| name == short || name == stem)
                && !entry.flag(dw::DW_AT_declaration)
                && lineage.qualified_name().is_some_and(|name| ends_with_path(&name, written))
        };
        let mut keys = [short, stem].map(|name| Some(FxBuildHasher.hash_one(name.as_bytes()))).to_vec();
        keys.dedup();
        keys.push(None);
        let others = keys.into_iter().filter_map(|key| self.units_by_type_name().get(&key)).flatten().copied();
        let units = std::iter::once(near).chain(others).chain(near.full().file.type_units(self));
        units.flat_map(Unit::type_dies).filter_map(Die::read).filter(is_wanted)
    }
}

impl<'a> Unit<'a> {
    /// This unit and the partial units that it imports.
    fn with_imports(&'a self) -> Vec<&'a Self> {
        let mut units = vec![self.full()];
        let mut next = 0;
        while let Some(unit) = units.get(next) {
            for &import in &unit.index().imports {
                if !units.iter().any(|known| std::ptr::eq(*known, import)) {
                    units.push(import);
                }
            }
            next += 1;
        }
        units
    }

    /// The functions, variables and enumerators that this unit declares or defines.
    pub fn declared_names(&'a self) -> Vec<String> {
        let names = std::cell::RefCell::new(Vec::new());
        self.visit_names(
            &[dw::DW_TAG_subprogram, dw::DW_TAG_enumerator, dw::DW_TAG_variable, dw::DW_TAG_member],
            false,
            &|name| {
                names.borrow_mut().extend(name.map(|name| String::from_utf8_lossy(name).into_owned()));
                false
            },
        );
        names.into_inner()
    }

    pub fn globals(&'a self) -> &'a [Variable<'a>] {
        self.index().globals()
    }

    pub fn globals_named(&'a self, written: &str) -> Vec<&'a Variable<'a>> {
        let short = last_component(written);
        let globals = self.with_imports().into_iter().flat_map(Unit::globals);
        globals.filter(|global| global.name == short && ends_with_path(&global.qualified_name(), written)).collect()
    }

    fn type_dies(&'a self) -> impl Iterator<Item = Die<'a>> {
        self.with_imports()
            .into_iter()
            .flat_map(|unit| unit.index().types.iter().map(move |&offset| Die { unit, offset }))
    }

    /// An enumerator of this unit, written with or without its enumeration's name.
    pub fn enumerator(&'a self, written: &str) -> Option<(&'a Type<'a>, Number)> {
        let short = last_component(written);
        let entries = self
            .type_dies()
            .chain(self.full().file.type_units(self.program).flat_map(Unit::type_dies))
            .filter_map(Die::read);
        entries.filter(|entry| entry.tag() == dw::DW_TAG_enumeration_type).find_map(|entry| {
            let ty = entry.die().as_type(0);
            let Shape::Enumeration(values) = ty.shape() else { return None };
            let (_, value) = values.iter().find(|(name, _)| name == short)?;
            let qualifiers = [format!("{ty}::"), entry.unit.index().qualifier(entry.die())];
            let is_meant = qualifiers.iter().any(|qualifier| ends_with_path(&format!("{qualifier}{short}"), written));
            is_meant.then_some((ty, *value))
        })
    }
}

/// The definition of a record that one unit only declares.
pub(super) fn definition_of<'a>(declaration: &Entry<'a>) -> Option<Die<'a>> {
    let name = format!("::{}", declaration.clone().lineage().qualified_name()?);
    let is_like = |entry: &Entry<'a>| RECORD_TAGS.contains(&entry.tag()) || entry.tag() == declaration.tag();
    let program = declaration.unit.program;
    // What one unit finds nowhere, no other will.
    if program.undefined_types.get(&name).is_some() {
        return None;
    }
    let mut definitions = program.definitions(&name, declaration.unit).filter(is_like);
    let mut found = definitions.next();
    // C has no rule of one definition, so two files may give one name to different records.
    if let Some(first) = &found
        && declaration.unit.language == Language::C
        && definitions.any(|other| size_and_members(&other) != size_and_members(first))
    {
        found = None;
    }
    drop(definitions);
    if found.is_none()
        && RECORD_TAGS.contains(&declaration.tag())
        && declaration.unit.full().file.type_units(program).next().is_none()
    {
        program.undefined_types.insert(name, Box::new(()));
    }
    found.map(|entry| entry.die())
}

fn size_and_members<'a>(record: &Entry<'a>) -> (Option<u64>, Vec<Cow<'a, str>>) {
    let names = record.children().iter().filter_map(|member| member.text(dw::DW_AT_name)).collect();
    (record.number(dw::DW_AT_byte_size), names)
}
