//! Agreement with gdb on where a line stops, and on what the variables are there.

use crate::support::{Scratch, text};

const BREAK_AT_EVERY_LINE: &str = "
for line in range(1, LAST):
    point = gdb.Breakpoint(f'SOURCE:{line}')
    print('line', line, *sorted(hex(place.address) for place in point.locations))
";

#[test]
fn lines_stop_where_gdb_puts_its_breakpoints() {
    for (source, last, compiler) in ["gcc -O0", "clang-22 -O0", "gcc -O2", "clang-22 -O2"]
        .into_iter()
        .flat_map(|compiler| [("parse.c", 74, compiler), ("sort.c", 88, compiler)])
    {
        let scratch = Scratch::build(&format!("{compiler} -g $F/programs/{source}"));
        scratch.write("lines.py", BREAK_AT_EVERY_LINE.replace("SOURCE", source).replace("LAST", &last.to_string()));
        let said = scratch.shell("gdb -q -nx -batch -x lines.py a.out").exits(0).stdout;
        let loader = dwcheck::internal::Loader::default();
        let program = loader.open(&scratch.path("a.out")).unwrap();
        let ours = (1..last).map(|line| {
            let mut addresses: Vec<String> = program
                .breakpoints(source.as_ref(), line)
                .unwrap()
                .iter()
                .map(|point| point.address.to_string())
                .collect();
            addresses.sort();
            format!("line {line} {}", addresses.join(" "))
        });
        let differences: Vec<_> = ours
            .zip(said.lines().filter(|line| line.starts_with("line ")))
            .filter(|(ours, theirs)| ours != theirs)
            .collect();
        assert!(differences.is_empty() && said.contains("line 70 0x"), "{source}, {compiler}: {differences:#?}");
    }
}

#[test]
fn values_at_a_line_are_those_that_gdb_prints() {
    for (compiler, variable, line) in
        [("gcc -O0", "lo", 27), ("clang-22 -O2", "hi", 27), ("gcc -O2", "n", 46), ("clang-22 -O1", "key", 66)]
    {
        let scratch = Scratch::build(&format!("{compiler} -g $F/programs/sort.c"));
        scratch.write(
            "commands",
            format!("break sort.c:{line}\ncommands\nsilent\noutput {variable}\necho =\\n\ncontinue\nend\nrun"),
        );
        let said =
            scratch.shell("gdb -q -nx -batch -x commands a.out").stdout.replace("<optimized out>", "optimized-out");
        let theirs: Vec<&str> = said.lines().filter_map(|line| line.strip_suffix('=')).collect();
        let ours = scratch.json(&format!("a.out var {variable} --at sort.c:{line}")).records("observation");
        let shown = |found: &serde_json::Value| {
            if found["marks"][0] == "recovered" {
                "optimized-out".into()
            } else {
                text(&found[if found["value"].is_null() { "state" } else { "value" }])
            }
        };
        assert!(theirs.len() > 5);
        assert_eq!(ours.iter().map(shown).collect::<Vec<_>>(), theirs, "{compiler}");
    }
}
