//! Where the standard vectors and strings of C++ and Rust keep their contents.

use gimli::constants as dw;

use super::types::{Builtin, Flavor, Shape, Type};
use super::unit::Language;
use crate::number::Kind;

/// Members nest no deeper than this in any of the libraries.
const MAX_DEPTH: usize = 8;
/// clang only declares libstdc++'s string. Its ABI fixes the size, and the pointer and the length come first.
const GNU_STRING_SIZE: u64 = 32;
const GNU_BIT_ITERATOR_SIZE: u64 = 16;

#[derive(Clone, Copy)]
pub struct Container<'a> {
    pub element: &'a Type<'a>,
    pub layout: Layout,
    pub is_text: bool,
    pub language: Language,
    /// The size of the container itself.
    pub size: u64,
}

/// Each number is the offset of a word in the container.
#[derive(Clone, Copy)]
pub enum Layout {
    Counted {
        start: u64,
        length: u64,
    },
    Bounded {
        start: u64,
        end: u64,
    },
    /// libstdc++'s vector of bool has whole words up to `end`, and then some more bits.
    Bits {
        start: u64,
        end: u64,
        bits_at_end: u64,
    },
    CountedBits {
        start: u64,
        length: u64,
    },
    /// libc++ keeps a short string in the object itself, and the lowest bit tells a long one.
    ShortOrLong,
}

/// The offset and the type of the first member, at any depth, that has one of some names.
fn find<'a>(ty: &'a Type<'a>, names: &[&str], depth: usize) -> Option<(u64, &'a Type<'a>)> {
    let Shape::Record(record) = ty.shape() else { return None };
    for member in record.members.iter().filter(|member| member.locator.is_none() && depth < MAX_DEPTH) {
        let inner = member.ty.get();
        let is_it = names.contains(&&*member.name) && inner.scalar.is_some();
        if let Some((offset, found)) = if is_it { Some((0, inner)) } else { find(inner, names, depth + 1) } {
            return Some((offset.wrapping_add(member.bit_offset / 8), found));
        }
    }
    None
}

impl<'a> Container<'a> {
    /// `ty` has no typedefs or qualifiers.
    pub(super) fn of(ty: &'a Type<'a>) -> Option<Self> {
        let die = ty.die?;
        let (language, loader) = (die.unit.language, die.unit.program.loader);
        let template = ty.name().split('<').next()?;
        let is_standard = |library: &str| die.unit.index().qualifier(die).starts_with(library);
        let container = |element, layout, is_text| Some(Self { element, layout, is_text, language, size: ty.size? });
        let pointer = |names: &[&str]| match find(ty, names, 0)? {
            (offset, found) if let Shape::Pointer { target, .. } = found.shape() => Some((offset, target.get())),
            _ => None,
        };
        let offset_of = |names: &[&str]| Some(find(ty, names, 0)?.0);
        let byte = || loader.builtin(Builtin::Number(Kind::signed(8), Flavor::Char));
        let is_narrow_string = ty.name().starts_with("basic_string<char,");
        match (language, template) {
            (Language::Rust, "Vec" | "String") if is_standard("alloc::") => {
                let layout = Layout::Counted { start: pointer(&["pointer"])?.0, length: offset_of(&["len"])? };
                if template == "String" {
                    return container(loader.builtin(Builtin::Number(Kind::U8, Flavor::Plain)), layout, true);
                }
                // The pointer is to bytes, whatever the elements are.
                let parameters = die.read()?.children();
                let first = parameters.iter().find(|child| child.tag() == dw::DW_TAG_template_type_parameter)?;
                container(first.reference(dw::DW_AT_type)?.as_type(0), layout, false)
            }
            (Language::Cpp, "vector") if is_standard("std::") && ty.name().starts_with("vector<bool,") => {
                let layout = match offset_of(&["__begin_"]) {
                    Some(start) => Layout::CountedBits { start, length: offset_of(&["__size_"])? },
                    None => {
                        // The two iterators follow each other, and each has a pointer and a number of bits.
                        let (start, bits) = (offset_of(&["_M_p"])?, offset_of(&["_M_offset"])?);
                        Layout::Bits {
                            start,
                            end: start + GNU_BIT_ITERATOR_SIZE,
                            bits_at_end: bits + GNU_BIT_ITERATOR_SIZE,
                        }
                    }
                };
                container(loader.builtin(Builtin::Number(Kind::U8, Flavor::Bool)), layout, false)
            }
            (Language::Cpp, "vector") if is_standard("std::") => {
                let (start, element) = pointer(&["_M_start", "__begin_"])?;
                container(element, Layout::Bounded { start, end: offset_of(&["_M_finish", "__end_"])? }, false)
            }
            (Language::Cpp, "basic_string") if is_narrow_string && is_standard("std::__1::") => {
                Some(Self { element: byte(), layout: Layout::ShortOrLong, is_text: true, language, size: 24 })
            }
            (Language::Cpp, "basic_string") if is_narrow_string && is_standard("std::__cxx11::") => {
                let layout = Layout::Counted { start: 0, length: 8 };
                Some(Self { element: byte(), layout, is_text: true, language, size: GNU_STRING_SIZE })
            }
            (Language::Cpp, "basic_string" | "basic_string_view") if is_standard("std::") => {
                let (start, element) = pointer(&["_M_p", "_M_str", "__data_"])?;
                let length = offset_of(&["_M_string_length", "_M_len", "__size_"])?;
                container(element, Layout::Counted { start, length }, element.size == Some(1))
            }
            _ => None,
        }
    }
}
