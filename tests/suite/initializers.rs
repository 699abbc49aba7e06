//! Checking variables against their own initializers, and refusing to where that could raise a false alarm.

use crate::support::{Scratch, json};

/// Nothing is inferred for any `c` in a fixture.
#[track_caller]
pub fn is_not_tempted(fixture: &str, compiler: &str) {
    let run = json(&format!("$F/programs/{fixture} var c --cc '{compiler}'")).exits(0);
    assert!(!run.records("judged")[0]["by"].as_array().unwrap().contains(&"initializer".into()), "{run}");
}

#[test]
fn a_wrong_comparison_is_caught_with_no_expectation() {
    for command in ["var c", "var c --at less.c:5", "var --all", "check"] {
        assert_eq!(
            json(&format!("$F/compiled/less.s {command}")).exits(1).says("its initializer `a < b` is 0").rules(),
            ["wrong-value"]
        );
    }
    json("$F/compiled/less.s var c --no-initializers").exits(0);
}

#[test]
fn c_and_rust_that_would_raise_false_alarms() {
    for level in [0, 2] {
        is_not_tempted("tempting.c", &format!("cc -O{level}"));
        is_not_tempted("tempting.rs", &format!("rustc -C opt-level={level}"));
    }
}

#[test]
fn shadowed_operands_are_the_ones_that_the_declaration_saw() {
    let scratch = Scratch::new();
    scratch.write(
        "t.c",
        "int sink;\nint main(int a) {\n int c = a + 1;\n {\n  int a = 50;\n  sink = a++;\n }\n return 0; }",
    );
    scratch.write("t.rs", "fn main() {\n let a = std::hint::black_box(200u8);\n let a = a / 2;\n let c = (a as i32) << 2;\n let a = 7;\n std::hint::black_box(a);\n std::hint::black_box(c);\n}");
    for (source, compiler) in [("t.c", "cc -O0"), ("t.rs", "rustc -C opt-level=0")] {
        assert!(
            scratch.json(&format!("{source} var c --cc '{compiler}'")).exits(0).summary()["checked"].as_u64().unwrap()
                >= 2
        );
    }
}

#[test]
fn fast_math_and_signed_overflow_are_not_judged() {
    let scratch = Scratch::new();
    scratch.write("t.c", "volatile double in = 1e300, out; volatile int top = 2147483647;\nint main(void) {\n double a = in; int n = top;\n\
                          double c = a * a / a;\n int more = n + 1 > n;\n out = c + more;\n out = a + n;\n}");
    let run = scratch.json("t.c var c more --cc 'cc -O2 -ffast-math'").exits(0);
    assert_eq!(run.records("judged")[0]["by"], serde_json::json!(["earlier-value"]), "{run}");
}

#[test]
fn a_source_that_is_missing_or_changed_is_not_used() {
    let scratch = Scratch::build("mkdir compiled programs; cc $F/compiled/less.s -o compiled/a.out");
    scratch.json("compiled/a.out var c").exits(0).says("less.c was not found");
    scratch.json("compiled/a.out var c --source-map ..=$F").exits(1);
    scratch.shell("sed 's/a < b/a > b/' $F/programs/less.c > programs/less.c").exits(0);
    scratch.json("compiled/a.out var c").exits(0).says("differs from the file that was compiled");
    scratch.json("compiled/a.out check").exits(2).says("nothing was checked");
    scratch
        .shell("cc -O0 -gdwarf-4 -g programs/less.c; touch -d '1 minute ago' a.out; cp $F/programs/less.c programs")
        .exits(0);
    scratch.json("a.out var c").exits(0).says("newer than the program");
}

#[test]
fn a_later_line_that_runs_without_the_declaration_is_not_judged() {
    let scratch = Scratch::new();
    scratch.write("t.c", "int sink;\nvoid f(int a) {\n if (a)\n  return;\n int c = a + 77;\n sink = c;\n}\nint main(void) { f(1); f(0); }");
    scratch.write(
        "t.rs",
        "fn f(a: i32) {\n let c = a + 1;\n std::hint::black_box(c);\n let k = 3;\n}\nfn main() { f(41); }",
    );
    for (source, compiler) in [("t.c", "cc -O0"), ("t.rs", "rustc -C opt-level=0")] {
        assert_ne!(scratch.json(&format!("{source} var c --cc '{compiler}'")).exits(0).summary()["checked"], 0);
    }
}

#[test]
fn a_flag_that_is_stuck_in_a_loop_is_wrong() {
    let scratch = Scratch::new();
    scratch.write(
        "t.c",
        "int sink;\nint main(void) {\n for (int n = 0; n < 6; n++) {\n  int c = n & 1;\n  sink = c;\n }\n}",
    );
    assert_eq!(
        scratch.json("t.c var c --cc 'cc -O0' --location 'lit0, stack_value'").exits(1).rules(),
        ["wrong-value"]
    );
}
