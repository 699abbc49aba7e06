//! The readers of guality's and Dexter's tests.

use crate::support::{Run, Scratch, text};

fn check(name: &str, source: &str, options: &str) -> Run {
    Scratch::new().write(name, source).json(&format!("{name} check {options}"))
}

fn results(run: &Run) -> String {
    run.records("test").iter().map(|test| text(&test["result"])).collect::<Vec<_>>().join(" ")
}

pub const GUALITY: &str = r#"/* { dg-do run { target { { i?86-*-* x86_64-*-* } && lp64 } } } */
/* { dg-options "-g -DSTART=4" } */
typedef struct { const long first; int rest[2]; } pair;
volatile pair both;
int (*const handler)(char *restrict, unsigned long);
int main(void) {
  int v[2] = {START, 5};
  for (int i = 0; i < 2; i++)
    v[0]++;  /* { dg-final { gdb-test . "v\[0\]" "4" } } */
  /* { dg-final { gdb-test . "v[0]" "v[1] + 1" } } */
  return 0; /* { dg-line last } */
}
/* { dg-final { gdb-test last "v[1]" "9" { xfail { no-opts "-O2" } } } } */
/* { dg-final { gdb-test g.c:9 "i" "1" { target { ! x86_64-*-* } } } } */
/* { dg-final { gdb-test .-6 "nothing" "1" } } */
/* { dg-final { gdb-test @main "type:both" "volatile struct { const long first; int rest[2]; }" } } */
/* { dg-final { gdb-test 9 "type:handler" "int (* const)(char * restrict, unsigned long)" } } */
/* { dg-final { gdb-test 9 "type:main" "int (void)" } } */
"#;

#[test]
fn each_directive_has_gdbs_verdict() {
    let run = check("g.c", GUALITY, "--cc 'gcc -O0'").exits(0);
    assert_eq!(results(&run), "PASS PASS XFAIL UNSUPPORTED UNSUPPORTED PASS PASS PASS", "{run}");
    assert_eq!(run.records("test")[0]["expectation"], "line 9 v[0] == 4");
    assert!(results(&check("g.c", GUALITY, "--cc 'gcc -O0' --every-stop").exits(1)).starts_with("FAIL PASS"));
    check("g.c", &GUALITY.replace("int (void)", "long (void)"), "--cc 'gcc -O0'")
        .exits(1)
        .says("has the type `int (void)`");
    check("g.c", &GUALITY.replace("lp64", "avx9"), "").exits(2).says("g.c:1: the selector `avx9` is not supported");
}

#[test]
fn a_bare_variable_must_be_there_and_a_computed_one_need_not() {
    let source = "int rand(void);\nint main(void) {\n  int gone = rand();\n  rand();\n  return rand() & 0;\n}\n\
        /* { dg-final { gdb-test 5 \"gone\" \"1\" } } */\n/* { dg-final { gdb-test 5 \"gone + 1\" \"2\" } } */\n";
    assert_eq!(results(&check("g.c", source, "--cc 'gcc -O2'").exits(1)), "FAIL UNSUPPORTED");
}

#[test]
fn a_suite_follows_the_build_directives() {
    let scratch = Scratch::new();
    let main = "/* { dg-additional-sources \"aux.inc.c\" } */\n/* { dg-skip-if \"\" { *-*-* } { \"*\" } { \"-O[01]\" } } */\n\
        int other(void);\nint main(void) {\n  volatile int x = other();\n  return x; /* { dg-final { gdb-test . x 3 } } */\n}\n";
    scratch.write("main.c", main).write("aux.inc.c", "/* { dg-do compile } */\nint other(void) { return 3; }\n");
    scratch
        .write("old.c", "#include \"guality.h\"\nint main() { GUALCHKVAL(1); }\n")
        .write("guality.h", "#define GUALCHKVAL(x)\n");
    let run = scratch.json("test . --cc 'gcc -O1' --cc 'gcc -O2'").exits(0);
    assert_eq!(results(&run), "UNSUPPORTED UNSUPPORTED PASS UNSUPPORTED UNSUPPORTED UNSUPPORTED", "{run}");
    scratch.json("old.c check").exits(2).says("starts gdb itself");
}

pub const PROGRAM: &str = "struct point { int x; float y; };
int twice(int n) {
  return n * 2; // DexLabel('body') !dex_label body
}
int main(void) {
  struct point p = {1, 0.1f}, *q = &p; char c = 'x';
  for (int i = 0; i < 3; i++)
    p.x = twice(p.x); // DexLabel('loop') !dex_label loop
  if (!q)
    return 1; // DexLabel('never')
  return 0; // DexLabel('end') !dex_label end
}
";

fn dexter(test: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("t.c", format!("{PROGRAM}/*\n{test}\n*/\n")).shell("cc -g t.c").exits(0);
    scratch
}

#[test]
fn commands_pass_and_fail_with_dexters_score() {
    let right = "DexExpectWatchValue('n', 1, 2, '4', on_line=ref('body'))
        DexExpectWatchValue('p.y', '0.100000001', from_line=ref('loop'), to_line=ref('end') - 1)
        DexExpectWatchValue('p.y', 0.1, float_range=0.001, on_line=ref('end'))
        DexExpectWatchValue('c', \"'x'\", on_line=ref('end'))
        DexExpectWatchType('q', 'point *', on_line=ref('end'))
        DexDeclareAddress('A', '&p', on_line=ref('end')) DexExpectWatchValue('&q->y', address('A', 4), on_line=ref('end'))
        DexUnreachable(on_line=ref('never')) \\DexUnreachable(on_line=3)
        DexExpectStepOrder(1, 2, 3, on_line=3) DexExpectStepOrder(4, on_line=11)
        DexExpectProgramState({'frames': [{'location': {'lineno': 3}},
            {'function': 'main', 'watches': {'i': '2', 'p.x == 4': {'is_optimized_away': False}}}]}, times=1)";
    dexter(right)
        .text("dexter --fail-lt 1.0 -w -v --debugger lldb-dap --binary a.out -- t.c")
        .exits(0)
        .says("t.c: (1.0000)");
    assert_eq!(dexter(right).json("a.out check").exits(0).records("test").len(), 10);
    for (wrong, score, rule) in [
        ("DexExpectWatchValue('n', 1, 2, 5, on_line=3)", "0.3810", "wrong-value"),
        ("DexExpectWatchValue('n', 2, 1, 4, on_line=3)", "0.7143", "wrong-steps"),
        ("DexExpectWatchValue('m', 1, on_line=3)", "0.2857", "missing-value"),
        ("DexExpectWatchValue('c', 1, on_line=10)", "0.1429", "never-checked"),
        ("DexUnreachable(from_line=2, to_line=4)", "0.0000", "wrong-steps"),
    ] {
        let scratch = dexter(wrong);
        assert_eq!(scratch.json("a.out check").exits(1).rules(), [rule]);
        scratch.text("a.out check --format dexter").exits(1).says(score);
        scratch.text("dexter --fail-lt 1 --binary a.out t.c").exits(2);
    }
    dexter("DexLimitSteps('n', 2, on_line=3) DexExpectWatchValue('n', 2)").json("a.out check").exits(0);
    dexter("DexFinishTest(on_line=3, hit_count=1) DexExpectWatchValue('n', 1, 2, on_line=3)")
        .json("a.out check")
        .exits(0);
}

#[test]
fn scripts_give_dexters_metrics() {
    let script = "---
!where {function: main}:
  !and {lines: !label end}:
    !value p: {x: 0x8, y: !float 0.1 +- 0.001}
    !value q: !address P
    !value '&p.y': !address P + 4
    !type c: char
  !and {lines: !range [!label loop, !label loop + 3], conditions: q != 0}:
    !step exactly: [8, 8, 8, 8, 8, 8, 9, 11]
  !where {function: twice, after_hit_count: 1}:
    !value n: [4, 2]
    !and {at_frame_idx: 1}:
      !value i: [1, 2]
...";
    let run = dexter(script).text("a.out check --format dexter").exits(0);
    let metrics = [
        "total_watched_steps: 12",
        "partial_step_correctness: 12.0",
        "correct_step_coverage: 100.0% (12/12)",
        "seen_values: 8",
        "seen_types: 1",
        "correct_line_score: 100.0% (8/8)",
    ];
    assert!(metrics.iter().all(|line| run.stdout.lines().any(|own| own == *line)), "{run}");
    let wrong = dexter(&script.replace("0x8", "7"));
    wrong.text("a.out check").exits(1).says("`(p).x` reads 8, where 7 is expected");
    wrong
        .text("dexter --binary a.out -- t.c")
        .exits(0)
        .says("partial_step_correctness: 11.5")
        .says("missing_values: 1");
    let ending =
        "---\n!where {lines: !label body}:\n  !value n: [1, 2]\n  !and {conditions: n == 2}: !then finish\n...";
    dexter(ending).text("a.out check --format dexter").exits(0).says("total_watched_steps: 2");
}

#[test]
fn an_address_is_bound_only_by_the_alternative_that_is_chosen() {
    let script = "---
!where {lines: !label end}:
  !value q: [{x: 7, y: !address P}, !address Q, !address P]
  !value '&p.y': !address P
...";
    dexter(script).text("a.out check --format dexter").says("correct_steps: 2\n");
}

#[test]
fn what_a_null_pointer_points_to_has_a_type_and_a_static_is_no_local() {
    let scratch = Scratch::new();
    let script = "/*\n---\n!where {lines: 3}:\n  ? !type/all Locals\n...\n*/\n";
    scratch
        .write("t.c", format!("int main(void) {{\n  static int count; int *none = 0;\n  return count;\n}}\n{script}"));
    scratch.text("t.c check --update --cc 'cc -O0'").exits(0);
    scratch.shell("cat t.c").says("\n: !type 'none':\n    '*none': int\n...");
}

#[test]
fn missing_and_unexpected_lines_are_counted_once_each() {
    let script = "---\n!where {function: twice}:\n  !step exactly: [1, 1, 1]\n...";
    dexter(script).text("a.out check --format dexter").says("missing_lines: 1\n").says("unexpected_lines: 2\n");
}

#[test]
fn labels_are_looked_for_in_the_file_of_their_node() {
    let scratch = dexter("");
    let script = "!where {file: t.c, lines: !label body}:\n  !value n: [1, 2, 4]\n\
                  !where {function: main}:\n  !and {lines: !label end}:\n    !value c: \"'x'\"\n";
    scratch.shell("mkdir scripts").exits(0);
    scratch.write("scripts/t.dex", script);
    scratch.text("dexter --binary a.out --source-root-dir . scripts/t.dex").exits(0).says("100.0% (4/4)");
    scratch.text("dexter --binary a.out scripts/t.dex").exits(2).says("the label `body` cannot be looked for");
}

const BLANKS: &str = "---
!where {function: twice}:
  !and {lines: !label body}:
    ? !value n
    ? !step exactly
!where {lines: !label end}:
  ? !type c
  ? !value/all Locals
...";

const FILLED: &str = "---
? !where {function: twice}
: ? !and {lines: !label 'body'}
  : !value 'n':
    - '1'
    - '2'
    - '4'
    !step 'exactly':
    - 3
    - 3
    - 3
? !where {lines: !label 'end'}
: !type 'c': char
  !value 'c': '''x'''
  !value 'p':
    x: '8'
    y: '0.100000001'
  !value 'q':
    x: '8'
    y: '0.100000001'
...";

#[test]
fn blanks_are_filled_in_a_copy_or_in_place_and_are_no_pass_until_then() {
    let (scratch, filled) = (dexter(BLANKS), format!("{PROGRAM}/*\n{FILLED}\n*/\n"));
    let run = scratch.text("dexter --binary a.out --results-directory out t.c").exits(0);
    run.says("Rewrote script to add 6 expected values.").says("100.0% (7/7)");
    assert_eq!(scratch.shell("cat out/t.c").stdout, filled);
    scratch.shell("cat out/t.c.json out/summary.csv").says("\"correct_steps\":7").says("\"t.c\",nan,");
    scratch.text("a.out check t.c").exits(2).says("`!value n` is blank");
    scratch.text("a.out check t.c --update").exits(0).says("filled in 6 expectations");
    assert_eq!(scratch.shell("cat t.c").stdout, filled);
    scratch.text("t.c check --cc 'cc -O0'").exits(0);
}

#[test]
fn blanks_are_judged_by_the_run_that_has_filled_them() {
    let scratch = Scratch::new();
    scratch.write(
        "t.c",
        "#include <stdio.h>\n#include <unistd.h>\nint main(void) {\n  \
         int pid = getpid(), key = getchar();\n  FILE *log = fopen(\"log\", \"a\");\n  fputs(\"ran\", log);\n  \
         return fclose(log);\n}\n/*\n---\n!where {lines: 6}:\n  ? !value pid\n  ? !value key\n...\n*/\n",
    );
    scratch.shell("cc -g t.c && echo x | dwcheck dexter --binary a.out t.c").exits(0).says("100.0% (2/2)");
    assert_eq!(scratch.shell("cat log").stdout, "ran");
}

#[test]
fn a_filled_script_keeps_the_line_ends_of_its_file() {
    let scratch = Scratch::new();
    let with_crlf = |script: &str| format!("{PROGRAM}/*\n{script}\n*/\n").replace('\n', "\r\n");
    scratch.write("t.c", with_crlf(BLANKS)).text("t.c check --update --cc 'cc -O0'").exits(0);
    assert_eq!(scratch.shell("cat t.c").stdout, with_crlf(FILLED));
}

#[test]
fn a_script_and_its_stops_can_be_shown_without_judging() {
    let scratch = dexter(BLANKS);
    scratch.text("dexter --binary t.c --skip-run t.c").exits(0).says(": !type 'c': null");
    let run = scratch.text("dexter --binary a.out --skip-evaluate t.c").exits(0);
    run.says("t.c(3:12)").says("\"n\": (int) 4").says("Locals: [c, p, q]");
}

#[test]
fn what_is_not_supported_is_named() {
    for (test, words) in [
        ("DexExpectStepKind('FUNC', 2)", "t.c:14: in DexExpectStepKind, the command is not supported"),
        ("DexExpectWatchValue('n', __import__('os').system('touch ran'))", "expected a literal"),
        ("DexExpectWatchValue('n', 1, on_line=ref('later'))", "no earlier label is named `later`"),
        ("DexExpectWatchValue('n', 1, online=3)", "`online` is not supported"),
        ("---\n!where {function: main}:\n  !value/all Locals: 1\n...", "t.c:16: !value/all takes no expected value"),
        ("---\n!where {line: 3}:\n  !value n: 1\n...", "`line` is not a key of !where"),
        ("---\n!where {lines: !label nil}:\n  !value n: 1\n...", "no line is labelled `nil`"),
    ] {
        dexter(test).text("a.out check").exits(2).says(words);
    }
}

#[test]
fn an_inner_extern_hides_a_local_and_a_nested_function_sees_its_parents() {
    let source = "int i = 24;
        int outer(int depth) {
          int i = 42, sum = depth;
          int inner(int again) { return again ? inner(0) : // dwcheck: sum = depth + 1
            sum + depth; }
          sum++;
          { extern int i;
            i += 0; } // dwcheck: i = 24
          return depth ? outer(depth - 1) + inner(1) : i; // dwcheck: i = 42
        }
        int main(void) { return !outer(2); }";
    assert_eq!(results(&check("n.c", source, "--cc 'gcc -O0'").exits(0)), "PASS PASS PASS");
}
