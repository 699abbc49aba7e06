//! The template arguments that `-gsimple-template-names` leaves out of names, put back from the parameters' DIEs.

use std::borrow::Cow;
use std::cell::Cell;

use gimli::constants as dw;

use super::declarator::Spelling;
use super::die::{Entry, Lineage};
use super::unit::Language;

/// Arguments that nest deeper than this are a cycle in damaged input.
const MAX_DEPTH: u32 = 64;
const MAX_NAME_LENGTH: usize = 1 << 16;

thread_local! {
    /// An argument is spelled with its own arguments, by way of code that knows nothing of this limit.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

impl<'a> Lineage<'a> {
    /// The name that tells one instance of a template from another, as in `Box<int>`.
    pub(super) fn name_with_arguments(&self) -> Option<Cow<'a, str>> {
        let name = self.name()?;
        if name.contains('<') {
            return Some(name);
        }
        let is_instance = |entry: &&Entry<'a>| {
            entry.unit.language == Language::Cpp && entry.unit.index().has_template_parameters(entry.die())
        };
        match self.entries().iter().find(is_instance) {
            Some(instance) => Some(format!("{name}<{}>", argument_list(instance)).into()),
            None => Some(name),
        }
    }
}

fn argument_list<'a>(instance: &Entry<'a>) -> &'a str {
    let lists = &instance.unit.template_arguments;
    let key = instance.die().offset.0;
    if let Some(known) = lists.get(&key) {
        return known;
    }
    if DEPTH.get() == MAX_DEPTH {
        return "...";
    }
    DEPTH.set(DEPTH.get() + 1);
    let mut list = arguments(instance).join(", ");
    DEPTH.set(DEPTH.get() - 1);
    if list.ends_with('>') {
        list.push(' ');
    }
    list.truncate(list.floor_char_boundary(MAX_NAME_LENGTH));
    lists.insert(key, list)
}

fn arguments(instance: &Entry<'_>) -> Vec<String> {
    let mut all = Vec::new();
    for child in instance.children() {
        if child.tag() == dw::DW_TAG_GNU_template_parameter_pack {
            all.extend(child.children().iter().filter_map(argument));
        } else {
            all.extend(argument(&child));
        }
    }
    all
}

fn argument(parameter: &Entry<'_>) -> Option<String> {
    match parameter.tag() {
        dw::DW_TAG_template_type_parameter => {
            Some(parameter.reference(dw::DW_AT_type).map_or("void".into(), |ty| ty.spelled(Spelling::Named)))
        }
        dw::DW_TAG_template_value_parameter => Some(parameter.integer(dw::DW_AT_const_value)?.to_string()),
        dw::DW_TAG_GNU_template_template_param => parameter.text(dw::DW_AT_GNU_template_name).map(Into::into),
        _ => None,
    }
}
