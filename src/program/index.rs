//! One pass over a unit that notes where its functions, globals, types and namespaces are.

use std::sync::OnceLock;

use gimli::{AttributeValue, UnitOffset, constants as dw};
use rustc_hash::FxHashSet;

use super::die::{Die, Entry};
use super::function::Function;
use super::producer::Family;
use super::unit::Unit;
use super::variable::Variable;
use crate::addr::RangeMap;

/// A namespace or a record, whose name qualifies those inside it.
struct Container {
    start: UnitOffset,
    end: UnitOffset,
    parent: Option<usize>,
}

pub(super) struct Index<'a> {
    unit: &'a Unit<'a>,
    pub functions: Vec<Function<'a>>,
    pub functions_by_address: RangeMap<usize>,
    /// Records, enumerations, typedefs and base types.
    pub types: Vec<UnitOffset>,
    /// Partial units whose contents count as this unit's.
    pub imports: Vec<&'a Unit<'a>>,

    pub has_call_sites: bool,
    pub locals: usize,
    /// How many of them have location lists.
    pub listed_locals: usize,
    containers: Vec<Container>,
    /// The DIEs that have template parameters.
    instances: FxHashSet<UnitOffset>,
    global_dies: Vec<UnitOffset>,
    globals: OnceLock<Vec<Variable<'a>>>,
}

/// What a DIE's children are inside of.
#[derive(Clone, Copy, Default)]
struct Nesting {
    parent: Option<UnitOffset>,
    container: Option<usize>,
    opens_container: bool,
    in_function: bool,
}

impl<'a> Index<'a> {
    pub fn build(unit: &'a Unit<'a>) -> Self {
        let mut index = Self {
            unit,
            functions: Vec::new(),
            functions_by_address: std::iter::empty().collect(),
            types: Vec::new(),
            imports: Vec::new(),

            has_call_sites: false,
            locals: 0,
            listed_locals: 0,
            containers: Vec::new(),
            instances: FxHashSet::default(),
            global_dies: Vec::new(),
            globals: OnceLock::new(),
        };
        unit.checked("a DIE", index.scan());
        let ranges = index.functions.iter().enumerate();
        index.functions_by_address =
            ranges.flat_map(|(number, function)| function.ranges.iter().map(move |&range| (range, number))).collect();
        index
    }

    fn scan(&mut self) -> gimli::Result<()> {
        let unit = self.unit;
        let mut entries = unit.raw.entries_raw(None)?;
        let mut open: Vec<Nesting> = Vec::new();
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                if let Some(Nesting { container: Some(number), opens_container: true, .. }) = open.pop() {
                    self.containers[number].end = offset;
                }
                continue;
            };
            entries.skip_attributes(abbreviation.attributes())?;
            let form = |name| abbreviation.attributes().iter().find(|spec| spec.name() == name).map(|spec| spec.form());
            let read = || Die { unit, offset }.read();
            let mut nesting = Nesting { opens_container: false, ..open.last().copied().unwrap_or_default() };
            match abbreviation.tag() {
                dw::DW_TAG_subprogram => {
                    nesting.in_function = true;
                    // LLVM promises to describe all calls only where it optimizes.
                    self.has_call_sites |= !unit.producer.is_gcc()
                        && form(dw::DW_AT_call_all_calls).or(form(dw::DW_AT_GNU_all_call_sites)).is_some();
                    if form(dw::DW_AT_low_pc).or(form(dw::DW_AT_ranges)).is_some() {
                        self.functions.extend(read().and_then(|entry| Function::new(&entry)));
                    }
                }
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter | dw::DW_TAG_constant if nesting.in_function => {
                    self.locals += 1;
                    let lists = [dw::DW_FORM_sec_offset, dw::DW_FORM_loclistx, dw::DW_FORM_data4];
                    self.listed_locals +=
                        usize::from(form(dw::DW_AT_location).is_some_and(|form| lists.contains(&form)));
                }
                dw::DW_TAG_variable | dw::DW_TAG_constant => self.global_dies.push(offset),
                dw::DW_TAG_member if form(dw::DW_AT_const_value).is_some() => self.global_dies.push(offset),
                dw::DW_TAG_typedef | dw::DW_TAG_base_type => self.types.push(offset),
                dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site => self.has_call_sites = true,
                dw::DW_TAG_template_type_parameter
                | dw::DW_TAG_template_value_parameter
                | dw::DW_TAG_GNU_template_template_param
                | dw::DW_TAG_GNU_template_parameter_pack
                    if unit.producer.family == Some(Family::Clang) =>
                {
                    self.instances.extend(nesting.parent)
                }
                dw::DW_TAG_imported_unit => {
                    self.imports.extend(read().and_then(|entry| Some(entry.reference(dw::DW_AT_import)?.unit)));
                }
                tag @ (dw::DW_TAG_namespace
                | dw::DW_TAG_structure_type
                | dw::DW_TAG_class_type
                | dw::DW_TAG_union_type
                | dw::DW_TAG_enumeration_type) => {
                    if tag != dw::DW_TAG_namespace {
                        self.types.push(offset);
                    }
                    if abbreviation.has_children() {
                        let end = UnitOffset(usize::MAX);
                        self.containers.push(Container { start: offset, end, parent: nesting.container });
                        nesting =
                            Nesting { container: Some(self.containers.len() - 1), opens_container: true, ..nesting };
                    }
                }
                _ => {}
            }
            if abbreviation.has_children() {
                open.push(Nesting { parent: Some(offset), ..nesting });
            }
        }
        Ok(())
    }

    /// Only clang's units are searched, since no other compiler leaves the arguments out of a name.
    pub fn has_template_parameters(&self, die: Die<'a>) -> bool {
        self.instances.contains(&die.offset)
    }

    /// The variables outside functions that this unit defines.
    pub fn globals(&'a self) -> &'a [Variable<'a>] {
        self.globals.get_or_init(|| {
            let entries = self.global_dies.iter().filter_map(|&offset| Die { unit: self.unit, offset }.read());
            let is_defined = |entry: &Entry<'a>| !entry.flag(dw::DW_AT_declaration) || entry.has(dw::DW_AT_const_value);
            entries.filter(is_defined).map(Variable::new).collect()
        })
    }

    /// The names of the containers around a DIE, each followed by `::`.
    pub fn qualifier(&self, die: Die<'a>) -> String {
        let last = self.containers.partition_point(|container| container.start < die.offset).checked_sub(1);
        let outwards = std::iter::successors(last, |&number| self.containers[number].parent);
        let around = outwards.map(|number| &self.containers[number]).filter(|container| container.end > die.offset);
        let name = |container: &Container| {
            let entry = Die { unit: self.unit, offset: container.start }.read()?;
            let entry = entry.reference(dw::DW_AT_signature).and_then(Die::read).unwrap_or(entry);
            entry.lineage().name_with_arguments()
        };
        around.filter_map(name).fold(String::new(), |inner, name| format!("{name}::{inner}"))
    }
}

impl<'a> Unit<'a> {
    /// Whether a DIE with one of `tags` here may have a name that `wanted` accepts. It builds nothing, so it is the
    /// cheap way to pass over most units of a large program.
    pub(super) fn may_name(&'a self, tags: &[gimli::DwTag], wanted: &dyn Fn(&[u8]) -> bool) -> bool {
        self.visit_names(tags, false, &|name| name.is_none_or(wanted))
    }

    /// Visits the names of the DIEs with one of `tags` until `stops` says so. `None` is a name kept in another unit,
    /// or with `wants_definitions`, in a declaration.
    pub(super) fn visit_names(
        &'a self,
        tags: &[gimli::DwTag],
        wants_definitions: bool,
        stops: &dyn Fn(Option<&[u8]>) -> bool,
    ) -> bool {
        let unit = self.full();
        let scan = || -> gimli::Result<bool> {
            let mut entries = unit.raw.entries_raw(None)?;
            while !entries.is_empty() {
                let Some(abbreviation) = entries.read_abbreviation()? else { continue };
                let mut rest = abbreviation.attributes();
                let names = [dw::DW_AT_name, dw::DW_AT_abstract_origin, dw::DW_AT_specification];
                if tags.contains(&abbreviation.tag())
                    && !(wants_definitions && rest.iter().any(|spec| spec.name() == dw::DW_AT_declaration))
                    && let Some(at) = rest.iter().position(|spec| names.contains(&spec.name()))
                {
                    entries.skip_attributes(&rest[..at])?;
                    match entries.read_attribute(rest[at])?.raw_value() {
                        AttributeValue::UnitRef(_) if wants_definitions && stops(None) => return Ok(true),
                        AttributeValue::UnitRef(_) => {}
                        AttributeValue::DebugInfoRef(_) | AttributeValue::DebugInfoRefSup(_) if stops(None) => {
                            return Ok(true);
                        }
                        AttributeValue::DebugInfoRef(_) | AttributeValue::DebugInfoRefSup(_) => {}
                        name if stops(Some(unit.file.dwarf.attr_string(&unit.raw, name)?.slice())) => return Ok(true),
                        _ => {}
                    }
                    rest = &rest[at + 1..];
                }
                entries.skip_attributes(rest)?;
            }
            Ok(false)
        };
        scan().unwrap_or(true)
    }
}
