//! Suggestions are assembled into a case, in place of its debug info, and gdb prints their values.

use dwcheck::internal::Assembled;

use crate::salvage::{suggestion_for, wrong_cases};
use crate::support::{Scratch, json, text};

/// One function over all code, with one variable. The types are three bytes each, from offset 29.
fn debug_info(expression: &str, encoding: u8, size: u8) -> String {
    let types = [
        ("u64", 7, 8),
        ("i64", 5, 8),
        ("u32", 7, 4),
        ("f64", 4, 8),
        ("i128", 5, 16),
        ("u128", 7, 16),
        ("own", encoding, size),
    ];
    let named = types.iter().enumerate().fold(expression.to_owned(), |text, (at, (name, ..))| {
        text.replace(&format!(" {name}"), &format!(" ({}) \"{name}\"", 29 + 3 * at))
    });
    let bytes = Assembled::parse(&named).unwrap().bytes;
    let listed = |bytes: &[u8]| bytes.iter().map(u8::to_string).collect::<Vec<_>>().join(", ");
    let types: Vec<u8> = types.iter().flat_map(|&(_, encoding, size)| [2, encoding, size]).collect();
    format!(
        ".section .debug_abbrev, \"\"\n.byte 1, 0x11, 1, 0x13, 0x0b, 0x11, 1, 0x12, 1, 0, 0\n\
         .byte 2, 0x24, 0, 0x3e, 0x0b, 0x0b, 0x0b, 0, 0\n.byte 3, 0x2e, 1, 3, 8, 0x11, 1, 0x12, 1, 0, 0\n\
         .byte 4, 0x34, 0, 3, 8, 0x49, 0x11, 2, 0x18, 0, 0, 0\n\
         .section .debug_info, \"\"\n.long 2f - 1f\n1: .short 4\n.long 0\n.byte 8, 1, 12\n.quad _start, _fini\n.byte {}\n\
         .byte 3\n.asciz \"all\"\n.quad _start, _fini\n.byte 4\n.asciz \"fixed\"\n.byte 47\n.uleb128 {}\n.byte {}, 0, 0\n2:\n",
        listed(&types),
        bytes.len(),
        listed(&bytes)
    )
}

#[test]
fn gdb_prints_the_right_values_from_suggestions() {
    let mut compared = 0;
    for case in wrong_cases() {
        let Some(expression) = suggestion_for(&case)
            .map(|it| text(&it["expression"]))
            .filter(|it| !it.contains("fbreg") && !it.contains("entry_value"))
        else {
            continue;
        };
        let scratch = Scratch::build(&format!("cc {0} -o own; cc -c {0} -o code.o; strip -g code.o", case.assembly()));
        let pc = text(&json(&format!("{} {}", case.assembly(), case.at_its_line())).records("observation")[0]["pc"]);
        let ty = text(&scratch.json(&format!("own locs {}", case.variable)).records("location")[0]["value_type"]);
        let size = [("long", 8), ("short", 2), ("_Bool", 1)]
            .iter()
            .find(|(name, _)| ty.contains(name))
            .map_or(4, |(_, size)| *size);
        scratch.write("info.s", debug_info(&expression, if ty.contains("unsigned") { 7 } else { 5 }, size));
        scratch.write("script", format!("starti\ndprintf *(0x555555554000 + {pc}),\"=%ld\\n\", fixed\ncontinue\n"));
        let run = scratch.shell("cc code.o info.s -Wa,--noexecstack && gdb -q -nx -batch -x script a.out");
        let printed: Vec<&str> = run.stdout.lines().filter_map(|line| line.strip_prefix('=')).collect();
        assert_eq!(printed, case.right, "{}: {expression}: {run}", case.file);
        compared += 1;
    }
    assert!(compared >= 22, "{compared}");
}
