//! Writing a program that makes some calls as `explore` has made them, with nothing of dwcheck's.
//!
//! It passes each argument as the machine does, so that it needs none of the source's types. It calls through a pointer
//! that the compiler cannot see through, so that the function is optimized as it was.

use std::fmt::Write;

use super::callable::{Callable, Domain, INTEGER_WORDS, Input, Word};
use crate::number::Kind;
use crate::program::unit::Language;

/// How the program gets the code under test.
#[derive(Clone, Copy)]
pub enum Subject<'s> {
    /// It includes the file of this name.
    File(&'s str),
    /// It starts with this text, which has no `main`.
    Text(&'s str),
}

#[derive(Clone, Copy)]
enum Class {
    Int,
    Long,
    Float,
    Double,
}

impl Class {
    fn name(self, language: Language) -> &'static str {
        let names =
            if language == Language::Rust { ["i32", "i64", "f32", "f64"] } else { ["int", "long", "float", "double"] };
        names[self as usize]
    }
}

/// The index of each argument word, with its class.
fn arguments(callable: &Callable) -> Vec<(u64, Class)> {
    let indexes = (0..callable.integer_words).chain(INTEGER_WORDS..INTEGER_WORDS + callable.float_words);
    let class = |index: u64| {
        let mut leaves = callable.leaves.iter().filter(|leaf| leaf.object == 0 && leaf.bit_offset / 64 == index);
        let is_narrow = leaves.all(|leaf| {
            leaf.bit_offset % 64 + u64::from(leaf.width) <= 32
                && !matches!(leaf.domain, Domain::Number(Kind::Float(format)) if format.bits() < 32)
        });
        match (index >= INTEGER_WORDS, is_narrow) {
            (false, true) => Class::Int,
            (false, false) => Class::Long,
            (true, true) => Class::Float,
            (true, false) => Class::Double,
        }
    };
    indexes.map(|index| (index, class(index))).collect()
}

fn literal(word: Word, class: Class, language: Language) -> String {
    let is_rust = language == Language::Rust;
    let bits = match word {
        Word::Bits(bits) => bits,
        Word::Object(object) if is_rust => return format!("object{object}.as_mut_ptr() as i64"),
        Word::Object(object) => return format!("(long)object{object}"),
        Word::Callback => return "(long)gives_zero".into(),
    };
    let float = if let Class::Float = class { f64::from(f32::from_bits(bits as u32)) } else { f64::from_bits(bits) };
    match class {
        Class::Int => (bits as i32).to_string(),
        Class::Long if is_rust || (bits as i64).unsigned_abs() < 1 << 31 => (bits as i64).to_string(),
        Class::Long => format!("(long){bits:#x}"),
        _ if float.is_finite() => format!("{float:?}"),
        _ if is_rust => format!("{}::from_bits({bits:#x})", class.name(language)),
        _ if float.is_nan() => "__builtin_nan(\"\")".into(),
        _ => format!("{}__builtin_inf()", if float < 0.0 { "-" } else { "" }),
    }
}

fn write_call(out: &mut String, callable: &Callable, input: &Input, language: Language) -> std::fmt::Result {
    let words = callable.words(input);
    // A backslash at the end of a comment would hide the next line.
    writeln!(out, "  {{ // {}.", callable.describe(input))?;
    for object in (1..callable.objects.len()).filter(|object| callable.reaches(input, *object)) {
        let count = callable.objects[object].size.div_ceil(8);
        match language {
            Language::Rust => writeln!(out, "    let object{object} = vec![0_i64; {count}].leak();")?,
            _ => writeln!(out, "    long *object{object} = (long *)__builtin_calloc({count}, 8);")?,
        }
    }
    for ((object, index), word) in words.range((1, 0)..) {
        writeln!(out, "    object{object}[{index}] = {};", literal(*word, Class::Long, language))?;
    }
    let passed = |(index, class)| literal(words.get(&(0, index)).copied().unwrap_or(Word::Bits(0)), class, language);
    writeln!(out, "    call({});\n  }}", arguments(callable).into_iter().map(passed).collect::<Vec<_>>().join(", "))
}

/// A program that calls one function with each of `inputs`. `stubs` is the assembly for what the source only declares.
pub fn program(subject: Subject<'_>, language: Language, stubs: &str, callable: &Callable, inputs: &[Input]) -> String {
    let types: Vec<&str> = arguments(callable).into_iter().map(|(_, class)| class.name(language)).collect();
    let (types, mut out) = (types.join(", "), String::new());
    let _ = match (subject, language) {
        (Subject::File(name), Language::Rust) => writeln!(out, "#[path = {name:?}]\nmod explored;"),
        (Subject::File(name), _) if callable.is_main() => return format!("#include \"{name}\"\n"),
        (Subject::File(name), _) => writeln!(out, "#define main unused_main\n#include \"{name}\"\n#undef main"),
        (Subject::Text(text), _) => writeln!(out, "{text}"),
    };
    for line in stubs.lines() {
        let _ = writeln!(out, "__asm__({line:?});");
    }
    if callable.leaves.iter().any(|leaf| matches!(leaf.domain, Domain::Callback)) {
        out += "static long gives_zero(void) { return 0; }\n";
    }
    let _ = match language {
        Language::Rust => {
            let path = callable.name.split_once("::").map_or(&*callable.name, |(_, path)| path);
            let address = format!("std::hint::black_box(explored::{path} as *const ())");
            writeln!(out, "\nfn main() {{\n  let call: fn({types}) = unsafe {{ std::mem::transmute({address}) }};")
        }
        _ => {
            let mut name = callable.name.as_str();
            if language == Language::Cpp {
                let _ = writeln!(out, "void explored() __asm__({:?});", callable.symbol);
                name = "explored";
            }
            let types = if types.is_empty() { "void" } else { &types };
            writeln!(out, "\nint main(void) {{\n  void (*volatile call)({types}) = (void (*)({types})){name};")
        }
    };
    for input in inputs {
        let _ = write_call(&mut out, callable, input, language);
    }
    out + if language == Language::Rust { "}\n" } else { "  return 0;\n}\n" }
}
