//! Each form of expectation, where it holds and where it must not.

use dwcheck::internal::Expectation;

use crate::support::{Scratch, json, passes};

#[track_caller]
fn judge(target: &str, expectation: &str, rules: &[&str]) {
    let run = json(&format!("{target} --expect='{expectation}'"));
    assert_eq!(run.rules(), rules, "{expectation}: {run}");
    assert_eq!(run.status, i32::from(!rules.is_empty()));
}

#[test]
fn forms_on_a_computed_value() {
    let llvm = |list: &str, operator: &str| {
        format!(
            "!{list}(i64 %a, i64 %b), !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_LLVM_arg, 1, DW_OP_{operator}, DW_OP_stack_value)"
        )
    };
    let first = "$F/compiled/clean-lt-i64.s var first --at clean-lt-i64.c:5";
    for holds in [
        "a < b",
        "= b > a",
        "?= a < b",
        "1, 0, 1, 0, a < b",
        &llvm("DIArgList", "lt"),
        &llvm("DIValueList", "lt"),
        "is available",
    ] {
        judge(first, holds, &[]);
    }
    for holds in [
        "has DW_OP_lt ... DW_OP_stack_value",
        "has DW_OP_breg5 RDI+0, DW_OP_breg, DW_OP_lt",
        "has DW_OP_convert u32",
        "xfail a > b",
        "only(gcc) 7",
    ] {
        judge(first, holds, &[]);
    }
    judge(
        first,
        "DBG_VALUE_LIST !1, !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_LLVM_arg, 1, DW_OP_lt, DW_OP_stack_value), $rdi, $rsi",
        &[],
    );
    for wrong in ["a > b", "1, 0, 1, 0, 0", "1, 0, 1, 0", &llvm("DIArgList", "ge"), "xfail(gcc, clang < 22) a > b"] {
        judge(first, wrong, &["wrong-value"]);
    }
    for wrong in
        ["has DW_OP_gt", "has DW_OP_lt, DW_OP_stack_value", "has DW_OP_breg5 RDI+8", "is writable", "is optimized-out"]
    {
        judge(first, wrong, &["wrong-location"]);
    }
    judge(first, "1, 0, 1, 0, 1, 0", &["never-checked"]);
    judge(first, "a / (b - b)", &["never-checked"]);
    judge(first, "xfail(clang >= 19 -O2) a < b", &["unexpected-pass"]);
    judge("$F/compiled/clean-lt-i64.s var a --at clean-lt-i64.c:5", "is writable", &[]);
}

#[test]
fn a_missing_value_fails_at_a_line_and_is_never_a_pass() {
    let half = "$F/compiled/clean-piece-half-described.s var 'ends[1]' --at clean-piece-half-described.c:5";
    judge(half, "to", &["missing-value"]);
    judge(half, "is available", &["missing-value"]);
    judge(half, "?= to", &["never-checked"]);
    judge(half, "is optimized-out", &[]);
    judge(half, "i32 %to, !DIExpression(DW_OP_LLVM_fragment, 0, 32)", &[]);
    judge(half, "i32 %from, !DIExpression(DW_OP_LLVM_fragment, 0, 32)", &["wrong-value"]);
    judge(
        "$F/compiled/clean-entry-value-no-call-site.s var ticket --at clean-entry-value-no-call-site.c:6",
        "is available",
        &["missing-value"],
    );
}

#[test]
fn recurrences_of_every_shape() {
    passes("programs/loops.c", "cc -O0", 10);
    for wrong in ["{0,+,2}", "{1,+,1}", "{0,+,1}<7>", "{0,+,1,+,1}"] {
        judge("$F/programs/loops.c var col --at loops.c:14 --cc 'cc -O0'", wrong, &["wrong-value"]);
    }
    judge("$F/programs/loops.c var col --cc 'cc -O0'", "{0,+,1}", &[]);
    judge("$F/compiled/clean-lsr-nested-tiles.s var col --at clean-lsr-nested-tiles.c:7", "{0,+,1}", &[]);
    judge("$F/compiled/lsr-narrow-derived-iv.s var mark --at lsr-narrow-derived-iv.c:7", "{100,+,9}", &["wrong-value"]);
}

#[test]
fn iterations_that_cannot_be_counted_are_neither_a_pass_nor_wrong() {
    for line in [6, 10] {
        let run = json(&format!("$F/compiled/unrolled.s var i --at unrolled.c:{line} --expect '?= {{0,+,1}}'"))
            .exits(1)
            .says("iterations cannot be counted");
        assert_eq!(run.rules(), ["never-checked"]);
    }
}

#[test]
fn over_a_whole_scope_a_variable_is_judged_only_once_it_is_set() {
    let scratch = Scratch::new();
    scratch.write("t.c", "int sink;\nvoid f(int a, int b) {\n int c;\n sink = 0;\n c = a - b;\n sink = 1;\n for (int i = 0; i < 3; i++) {\n\
                          int d =\n a + i;\n sink = d;\n }\n}\nint main(void) { f(1, 2); f(50, 2); }");
    for (subject, right) in [("c", "a - b"), ("d", "a + i")] {
        scratch.json(&format!("t.c var {subject} --cc 'cc -O0' --expect '{right}'")).exits(0);
        scratch.json(&format!("t.c var {subject} --cc 'cc -O0' --expect '{right} + 1'")).exits(1).says("wrong-value");
    }
}

#[test]
fn a_mistyped_expectation_is_an_error_with_a_caret() {
    let scratch = Scratch::new();
    for (comment, message) in [
        ("dwcheck: x = 1 +", "t.c:3: expected an expression, found the end\n  x = 1 +\n         ^"),
        ("dwcheck: x == 1", "expected `=`, found `==`"),
        ("dwcheck: x is avilable", "did you mean `available`"),
        ("dwcheck: x has DW_OP_lte", "not a DWARF operation"),
        ("dwcheck: x = {0,+,}", "expected an expression"),
        ("dwcheck: xfail(clnag) x = 1", "did you mean `clang`"),
        ("dwcheck: x = y", "no variable named `y`"),
        ("dwcheck: x.y = 1", "has no members"),
        ("dwcheck x = 1", "expected `dwcheck:`"),
        ("dwchek: x = 1", "expected `dwcheck:`"),
    ] {
        scratch.write("t.c", format!("int main(void) {{\n int x = 1;\n return x; // {comment}\n}}"));
        scratch.text("t.c check --cc 'cc -O0'").exits(2).says(message).says("^");
    }
}

#[test]
fn only_comments_hold_expectations_and_one_that_is_not_reached_fails() {
    let scratch = Scratch::new();
    scratch.write("t.c", "int main(int n) {\n char *s = \"// dwcheck: n = 9\"; /* dwcheck is the tool */\n if (n > 5)\n  n++; // dwcheck: n = 6\n}");
    assert_eq!(scratch.json("t.c check --cc 'cc -O0'").exits(1).rules(), ["never-checked"]);
}

#[test]
fn the_parser_survives_shuffled_tokens() {
    let tokens: Vec<&str> = "c = ?= has is xfail only ( ) { } [ ] , + - < > <7> ... 1 0x 1.5e ' \" \\ é a :: as sizeof !DIArgList( !DIExpression( DW_OP_lt DW_OP_LLVM_arg DBG_VALUE $rdi % ;".split(' ').collect();
    let mut random = fastrand::Rng::with_seed(5);
    let mut sentence = || {
        (0..random.usize(..8)).fold(["", "c = "][random.usize(..2)].to_string(), |text, _| {
            text + tokens[random.usize(..tokens.len())] + ["", " "][random.usize(..2)]
        })
    };
    let messages = (0..30_000).filter_map(|_| Expectation::parse(&sentence()).err()).map(|error| error.to_string());
    assert!(messages.filter(|message| message.contains('^')).count() > 20_000);
    assert!(Expectation::parse(&format!("c = {}1", "(".repeat(100_000))).unwrap_err().message.contains("levels deep"));
    assert!(Expectation::parse(&format!("c = 1{}", "+1".repeat(100_000))).unwrap_err().message.contains("levels deep"));
}

#[test]
fn a_recurrence_finds_its_own_loop() {
    judge("$F/programs/loops.c var row --cc 'cc -O0'", "{0,+,1}", &[]);
    let scratch = Scratch::new();
    scratch.write(
        "t.c",
        "int sink;\nint main(void) {\n for (int k = 0; k < 2; k++)\n  for (int i = 0; i < 9; i++) {\n   if (i == 3) {\n\
                          sink = i; // dwcheck: i = {0,+,1}\n    break; }\n   sink = 0;\n  }\n}",
    );
    assert_eq!(scratch.json("t.c var i --cc 'cc -O0'").exits(0).summary()["checked"], 2);
}

#[test]
fn not_being_able_to_tell_is_no_known_failure() {
    judge("$F/compiled/less.s var c --at less.c:4", "xfail {0,+,1}", &["never-checked"]);
}
