//! Types as C declares them, in the two debuggers' spellings.

use gimli::constants as dw;

use super::die::{Die, Entry};
use super::types::{Flavor, Shape, Type};

const MAX_DEPTH: usize = 24;
/// Parameter lists can nest to give text of exponential length.
const MAX_LENGTH: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// As in gdb's `ptype`, the outer typedefs are resolved, and a record shows its members.
    Expanded,
    /// As in the members that `ptype` shows, a record has only its keyword and its name.
    Tagged,
    /// As in lldb, a type has only its name.
    Named,
}

fn base_name(name: &str) -> String {
    let words: Vec<&str> = name.split(' ').collect();
    let is_sized = words.iter().any(|word| ["long", "short"].contains(word));
    let (sign, rest): (Vec<&str>, Vec<&str>) = words.iter().partition(|word| **word == "unsigned");
    sign.into_iter().chain(rest.into_iter().filter(|word| !is_sized || *word != "int")).collect::<Vec<_>>().join(" ")
}

fn bracketed(inner: &str) -> String {
    if inner.starts_with(['*', '&']) || inner.contains("::*") { format!("({inner})") } else { inner.into() }
}

struct Speller {
    spelling: Spelling,
    room: usize,
}

impl Speller {
    fn part(&mut self, entry: &Entry<'_>, name: &str, depth: usize) -> String {
        let outer = self.spelling;
        self.spelling = if outer == Spelling::Named { outer } else { Spelling::Tagged };
        let text = self.spell(entry.clone().lineage().with(dw::DW_AT_type).and_then(target), name.into(), depth + 1);
        self.spelling = outer;
        text
    }

    /// `inner` is the declarator so far.
    fn spell(&mut self, mut entry: Option<Entry<'_>>, mut inner: String, depth: usize) -> String {
        let mut qualifiers = std::collections::BTreeMap::new();
        for depth in depth..MAX_DEPTH {
            self.room = self.room.saturating_sub(1);
            let own: String = qualifiers.values().map(|word| format!("{word} ")).collect();
            let (Some(found), 1..) = (entry, self.room) else {
                return format!("{own}void {inner}").trim().into();
            };
            match found.tag() {
                dw::DW_TAG_const_type => _ = qualifiers.insert(0, "const"),
                dw::DW_TAG_volatile_type => _ = qualifiers.insert(1, "volatile"),
                dw::DW_TAG_restrict_type => _ = qualifiers.insert(2, "restrict"),
                dw::DW_TAG_atomic_type => _ = qualifiers.insert(3, "_Atomic"),
                dw::DW_TAG_typedef if self.spelling == Spelling::Expanded => {}
                tag @ (dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type) => {
                    let sign = match tag {
                        dw::DW_TAG_pointer_type => "*",
                        dw::DW_TAG_reference_type => "&",
                        _ => "&&",
                    };
                    inner = format!("{sign}{}{own}{inner}", if own.is_empty() { "" } else { " " }).trim_end().into();
                    qualifiers.clear();
                }
                dw::DW_TAG_ptr_to_member_type => {
                    let class = found.reference(dw::DW_AT_containing_type).and_then(Die::read);
                    let class = class.and_then(|class| class.lineage().qualified_name()).unwrap_or_default();
                    inner = format!("{class}::*{inner}");
                }
                dw::DW_TAG_array_type => {
                    let length = |range: &Entry<'_>| {
                        super::type_entries::read_extent(range)?.constant().map(|count| count.to_string())
                    };
                    let lengths = found
                        .children()
                        .iter()
                        .map(|range| format!("[{}]", length(range).unwrap_or_default()))
                        .collect::<String>();
                    inner = bracketed(&inner) + &lengths;
                }
                dw::DW_TAG_subroutine_type | dw::DW_TAG_subprogram => {
                    let parameter = |child: &Entry<'_>| match child.tag() {
                        dw::DW_TAG_formal_parameter => Some(self.part(child, "", depth)),
                        dw::DW_TAG_unspecified_parameters => Some("...".into()),
                        _ => None,
                    };
                    let list = found.children().iter().filter_map(parameter).collect::<Vec<_>>().join(", ");
                    inner = format!(
                        "{}({})",
                        bracketed(&inner),
                        if list.is_empty() && self.spelling != Spelling::Named { "void" } else { &list }
                    );
                }
                _ if self.spelling == Spelling::Named && inner.starts_with('[') => {
                    return format!("{own}{}{inner}", self.specifier(&found, depth));
                }
                _ => return format!("{own}{} {inner}", self.specifier(&found, depth)).trim().into(),
            }
            entry = found.lineage().with(dw::DW_AT_type).and_then(target);
        }
        "...".into()
    }

    fn specifier(&mut self, entry: &Entry<'_>, depth: usize) -> String {
        let name = entry.clone().lineage().qualified_name().unwrap_or_default();
        let keyword = match entry.tag() {
            dw::DW_TAG_base_type => return base_name(&name),
            _ if self.spelling == Spelling::Named => return name,
            dw::DW_TAG_structure_type => "struct",
            dw::DW_TAG_class_type => "class",
            dw::DW_TAG_union_type => "union",
            dw::DW_TAG_enumeration_type => "enum",
            _ => return name,
        };
        let head = format!("{keyword} {name}").trim_end().to_string();
        let children = entry.children();
        let name_of = |child: &Entry<'_>| child.text(dw::DW_AT_name).unwrap_or_default().to_string();
        if self.spelling == Spelling::Tagged {
            return if name.is_empty() { format!("{head} {{...}}") } else { head };
        } else if keyword == "enum" {
            return format!("{head} {{{}}}", children.iter().map(name_of).collect::<Vec<_>>().join(", "));
        }
        let member = |child: &Entry<'_>| {
            let width = child.number(dw::DW_AT_bit_size).map_or_default(|bits| format!(" : {bits}"));
            format!("{}{width}; ", self.part(child, &name_of(child), depth))
        };
        let base = |child: &Entry<'_>| {
            let access = match child.number(dw::DW_AT_accessibility).map(|code| gimli::DwAccess(code as u8)) {
                Some(dw::DW_ACCESS_protected) => "protected",
                Some(dw::DW_ACCESS_private) => "private",
                None if entry.tag() == dw::DW_TAG_class_type => "private",
                _ => "public",
            };
            Some(format!("{access} {}", target(child)?.lineage().qualified_name()?))
        };
        let bases: Vec<_> =
            children.iter().filter(|child| child.tag() == dw::DW_TAG_inheritance).filter_map(base).collect();
        let bases = if bases.is_empty() { String::new() } else { format!(" : {}", bases.join(", ")) };
        format!(
            "{head}{bases} {{ {}}}",
            children.iter().filter(|child| child.tag() == dw::DW_TAG_member).map(member).collect::<String>()
        )
    }
}

fn target<'a>(entry: &Entry<'a>) -> Option<Entry<'a>> {
    entry.reference(dw::DW_AT_type)?.read()
}

impl Type<'_> {
    pub fn spelled(&self, spelling: Spelling) -> String {
        self.spelled_around(String::new(), spelling)
    }

    /// The types that expressions make have no DIE.
    fn spelled_around(&self, inner: String, spelling: Spelling) -> String {
        let name = match (self.die, self.shape(), self.scalar) {
            (Some(die), ..) => return Speller { spelling, room: MAX_LENGTH }.spell(die.read(), inner, 0),
            (_, Shape::Pointer { target, .. }, _) => return target.get().spelled_around(format!("*{inner}"), spelling),
            (_, Shape::Array { element, extent }, _) => {
                let length = extent.constant().map_or_default(|count| count.to_string());
                return element.spelled_around(format!("{}[{length}]", bracketed(&inner)), spelling);
            }
            (_, Shape::Number(Flavor::Plain | Flavor::Char), Some(kind)) => kind.c_name(),
            _ => self.to_string(),
        };
        format!("{name} {inner}").trim_end().into()
    }
}

impl Die<'_> {
    /// Spells the type or the function that this DIE describes.
    pub fn spelled(self, spelling: Spelling) -> String {
        Speller { spelling, room: MAX_LENGTH }.spell(self.read(), String::new(), 0)
    }
}
