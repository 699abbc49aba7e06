//! `var` and `locs` as people use them.

use crate::support::{ROOT, Scratch, json, passes};

#[test]
fn the_readme_shows_what_its_first_command_prints() {
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let arguments = readme.lines().find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    let run = Scratch::new().shell(&format!("cd '{ROOT}'; dwcheck {arguments}")).exits(1);
    // Addresses depend on the linker and the C library.
    let address = regex::Regex::new("0x[0-9a-f]+").unwrap();
    let printed = address.replace_all(&run.stdout, "");
    let shown = readme.split("```text").nth(1).unwrap().split("```").next().unwrap();
    let mut printed = printed.lines();
    for line in address.replace_all(shown, "").lines().filter(|line| !line.is_empty()) {
        assert!(printed.any(|printed| printed == line), "{line}\n{run}");
    }
}

#[test]
fn c_values_and_expressions() {
    for flags in ["", "-gdwarf-2", "-gdwarf-4 -no-pie", "-static"] {
        passes("programs/values.c", &format!("cc -O0 {flags}"), 38);
    }
}

#[test]
fn rust_values_and_expressions() {
    passes("programs/values.rs", "rustc -C opt-level=0", 22);
}

#[test]
fn one_fault_is_one_finding_with_its_evidence() {
    let run = json("$F/compiled/less.s var c --expect 'a < b'").exits(1);
    let [finding] = &run.records("finding")[..] else { panic!("{run}") };
    let fields = ["rule", "variable", "function", "line", "call", "count", "expected", "actual", "readable"]
        .map(|name| finding[name].to_string().replace('"', ""));
    assert_eq!(fields, ["wrong-value", "c", "compare", "4", "2", "3", "0", "1", "rdi < rsi"]);
    assert_eq!(finding["operands"][0]["value"], u64::MAX.to_string());
}

#[test]
fn a_replacement_location_can_mend_a_variable() {
    let mended = "DW_OP_breg5 0, DW_OP_convert u64, DW_OP_breg4 0, DW_OP_convert u64, DW_OP_lt, DW_OP_stack_value";
    assert_eq!(
        json(&format!("$F/compiled/less.s var c --at less.c:4 --location '{mended}'")).exits(0).readings(),
        ["1", "0"]
    );
}

#[test]
fn the_timeline_has_every_change_and_folds_long_runs() {
    let scratch = Scratch::build("cc -O0 -g $F/bench/intloop.c");
    let counted: Vec<String> = (0..=500).map(|value| value.to_string()).collect();
    assert!(scratch.json("a.out var i -- 500").readings().ends_with(&counted[1..]));
    let folded = scratch.text("a.out var i -- 500").says("rows left out").says("i = 500 ");
    assert!(folded.stdout.lines().count() < 240);
    assert!(scratch.text("a.out var i --full -- 500").says("i = 333 ").stdout.lines().count() > 500);
    let every = scratch.json("a.out var i --in work --every-step -- 5");
    assert_eq!(every.summary()["steps"], every.readings().len());
}

#[test]
fn a_line_without_code_moves_on_and_says_so() {
    let scratch = Scratch::new();
    scratch.write("t.c", "int main(void) {\n int x = 1;\n\n x = 2;\n return 0; }");
    scratch.text("t.c var x --at t.c:3 --cc 'cc -O0'").exits(0).says("x = 1").says("the stops are at t.c:4");
}

#[test]
fn locs_charts_gaps_in_programs_objects_and_libraries() {
    let scratch = Scratch::build(
        "cc -c $F/compiled/clean-lsr-array-index.s -o a.o; cc a.o; cc -g -O2 -DLIBRARY -shared -fPIC $F/programs/library.c -o a.so",
    );
    for target in ["a.out", "a.o"] {
        let run = scratch
            .text(&format!("{target} locs i"))
            .exits(0)
            .says("i: int")
            .says("r14 / 12")
            .says("DW_OP_consts +12, DW_OP_div");
        assert!(run.stdout.lines().any(|line| line.starts_with("  .  0x")) && !run.stdout.contains("count"), "{run}");
    }
    scratch.text("a.so locs").exits(0).says("amount = rdi").says("global slot: int");
}

#[test]
fn names_from_a_binary_cannot_drive_the_terminal() {
    let scratch = Scratch::new();
    scratch.write("t.c", "int main(void) {\n char *s = \"\\33[2J\";\n#line 5 \"\\33[31m<&.c\"\n return !s; }");
    for command in ["var s --expect 0", "locs", "var s --expect 0 --format junit"] {
        let run = scratch.text(&format!("t.c {command} --cc 'cc -O0'")).says("[31m");
        assert!(!run.stdout.contains('\x1b'), "{run}");
    }
}
