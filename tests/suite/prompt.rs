//! `debug` through a pipe.

use crate::support::{ROOT, Run, Scratch};

pub fn session(target: &str, commands: &str) -> Run {
    Scratch::new().write("commands", commands.replace("; ", "\n")).text(&format!("{target} < commands"))
}

fn journey(commands: &str) -> Run {
    session("$F/programs/journey.c debug --cc 'cc -O0'", commands)
}

fn lines_of_stops(run: &Run) -> Vec<u32> {
    let headings = run.stdout.lines().filter(|line| line.starts_with("step "));
    headings.map(|line| line.split(".c:").nth(1).unwrap().split(',').next().unwrap().parse().unwrap()).collect()
}

pub fn printed(run: &Run) -> Vec<&str> {
    run.stdout.lines().filter(|line| line.split_once(" = ").is_some_and(|(name, _)| !name.contains(' '))).collect()
}

#[test]
fn the_walk_through_goes_as_the_manual_says() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/debugging.md")).unwrap();
    let lines: Vec<&str> = page.split("```").nth(1).unwrap().lines().skip(2).collect();
    let commands: Vec<&str> = lines.iter().filter_map(|line| line.strip_prefix("(dwcheck) ")).collect();
    let run = session("$F/compiled/less.s debug", &commands.join("; ")).exits(0).says("right by construction");
    let mut said = run.stdout.lines();
    for line in lines.iter().filter(|line| !line.starts_with("(dwcheck)")) {
        assert!(said.any(|own| own == *line), "no `{line}` in {run}");
    }
    assert!(!run.stdout.contains("(dwcheck)"));
}

#[test]
fn going_back_by_lines_retraces_going_forwards() {
    let run = journey("b fill; r; n; n; n; n; n; rn; rn; rn; rn; rn; n 2; s; fin; reverse-finish; rs").exits(0);
    assert_eq!(lines_of_stops(&run), [13, 14, 15, 16, 14, 15, 14, 16, 15, 14, 13, 15, 9, 15, 13, 24], "{run}");
    run.says("* i = 1");
}

#[test]
fn the_past_is_there_across_library_calls_and_after_the_end() {
    let run =
        journey("b 16; r; c; c; c; rc; p p->name; rc; p *p; p/x i; up; p words[1][0]; p big[4000000]; x/2xb &total")
            .exits(0);
    let wanted =
        [r#"p->name = "n1""#, r#"*p = {id = 0, weight = 0.0, name = "n0"}"#, "i = 0x1", "words[1][0] = 116 't'"];
    assert_eq!(printed(&run)[..4], wanted, "{run}");
    run.says("exited with status 0").says("is not in the record").says(":\t0x02\t0x00");
}

#[test]
fn every_step_reads_the_same_from_the_record_as_it_did_live() {
    for source in ["programs/journey.c", "bench/floats.c", "bench/recursion.c"] {
        let look = |step: &u32| format!("goto {step}; info registers; info locals; info args; bt 3; ");
        let steps: Vec<u32> = (1..90).collect();
        let forwards: String = steps.iter().map(look).collect();
        let target = format!("$F/{source} debug --cc 'cc -O2'");
        let run = session(&target, &format!("{forwards}goto 200000; help; {forwards}")).exits(0);
        let (live, rest) = run.stdout.split_once("run [ARGUMENTS]").unwrap();
        // The program's own output comes once, and a pointer to nothing is unreadable in other words.
        let values = |text: &str| -> Vec<String> {
            let is_ours =
                |line: &&str| line.starts_with(['r', '#']) || (line.contains(" = ") && !line.starts_with(' '));
            text.lines().filter(is_ours).map(|line| line.replace("is not in the record", "cannot be read")).collect()
        };
        assert!(values(live).len() > 1500);
        assert_eq!(values(live), values(rest.split_once("and leave").unwrap().1), "{source}");
    }
}

#[test]
fn watches_conditions_displays_and_histories() {
    let run = journey("b 16 if i == 1; r; display sum; watch total; c; rc; d; tb 18; c; history sum; bt; info locals")
        .exits(0);
    assert_eq!(run.stdout.matches("Watch 3: total changes from 2 to 6").count(), 2, "{run}");
    let history =
        run.stdout.lines().filter(|line| line.starts_with("  step ")).map(|line| line.rsplit(' ').next().unwrap());
    assert!(history.collect::<Vec<_>>().ends_with(&["0.0", "1.0", "3.0"]), "{run}");
    run.says("2: sum = 1.0").says("#1  main (argc=1,").says("\nsum = 3.0");
}

#[test]
fn the_oldest_steps_are_dropped_with_a_word() {
    let run = session("$F/bench/intloop.c debug --cc 'cc -O0' --history 2 -- 100000", "goto 500000; goto 5; rc; p n");
    run.exits(2)
        .says("were dropped, to keep the record within 2 MB")
        .says("the record starts at step")
        .says("n = 100000");
}

#[test]
fn a_reference_and_an_expectation_lead_to_findings() {
    session("$F/compiled/less.s debug", "expect c = a < b; next-finding; p a")
        .exits(0)
        .says("a = 18446744073709551615");
    let target = "$F/compiled/gcc-loop-counter-stuck.s debug --reference $F/cases/gcc-loop-counter-stuck.c";
    session(target, "next-finding").exits(0).says("error[wrong-value]").says("\nstep ");
    session("$F/compiled/clean-gcc-entry-value-arith.s debug", "r; goto 1; next-finding").says("step 1:");
}

#[test]
fn a_mistake_ends_only_its_command() {
    let run = journey("p total; contineu; re; start; p totl; x/q p; goto x; b nowhere.c:3; print; p argc").exits(2);
    for words in [
        "has not been run",
        "`continue`",
        "could be any of",
        "`total`",
        "neither a format",
        "not a number",
        "waits for a library",
        "usage: print",
        "argc = 1",
    ] {
        assert!(run.to_string().contains(words), "no `{words}` in {run}");
    }
}

#[test]
fn finish_shows_the_value_and_earlier_values_can_be_used() {
    let run = journey("b twice; r; c; fin; d; fin; p $1 + 1; p/t 5; p *words@2; p -+5").exits(0);
    run.says("Value returned is $1 = 2")
        .says("Value returned is $2 = 3")
        .says("$1 + 1 = 3")
        .says("5 = 101")
        .says("\"two\"}");
}

#[test]
fn breakpoints_can_be_turned_off_and_given_conditions_and_counts() {
    let values = |commands: &str| printed(&journey(&format!("b 16; {commands}; p i")).exits(0)).join(" ");
    assert_eq!(values("condition 1 i == 2; r"), "i = 2");
    assert_eq!(values("ignore 1 1; r"), "i = 1");
    assert_eq!(values("b twice if v == 1; disable 1; r; enable 1; c"), "i = 1");
    assert_eq!(lines_of_stops(&journey("tb 16; r; until; until; until 19; advance 27").exits(0)), [16, 14, 18, 19, 24]);
}

#[test]
fn types_scopes_lines_and_frames_are_described() {
    let run = journey("b 16; r; ptype *p; whatis p->name; info address sum; info scope fill; info line; info frame; info threads; bt full; x/2i $pc")
        .exits(0);
    run.says("type = struct item {\n    int id;\n    double weight;\n    char name[8];\n}")
        .says("type = char [8]")
        .says("`sum`, of type double, is [frame")
        .says("Line journey.c:16 starts at")
        .says("return address: 0x")
        .says("* 1   fill at journey.c:16")
        .says("        big = 0x")
        .says("=> 0x");
}

#[test]
fn a_library_function_can_be_a_breakpoint() {
    assert_eq!(lines_of_stops(&journey("b snprintf; b printf; r; c; c; c").exits(0)), [16, 16, 16, 25]);
}

#[test]
fn a_backtrace_goes_through_the_c_library_and_shows_tail_calls() {
    let source = "#include <stdlib.h>\nvolatile int sink;\n\
        __attribute__((noinline)) int leaf(int n) { sink = n; return n; }\n\
        __attribute__((noinline)) int middle(int n) { return leaf(n + 1); }\n\
        static int order(const void *a, const void *b) { return middle(*(int *)a) - *(int *)b; }\n\
        int main(void) { int v[] = {2, 1}; qsort(v, 2, sizeof *v, order); return sink = 0; }\n";
    let scratch = Scratch::new();
    scratch.write("t.c", source).write("commands", "b leaf\nr\nbt\n");
    let run = scratch.text("t.c debug --cc 'cc -O2' -x commands").exits(0);
    let frames: Vec<&str> =
        run.stdout.lines().filter(|line| line.starts_with('#') || line.contains("tail call")).collect();
    let position = |name: &str| frames.iter().position(|frame| frame.contains(name)).unwrap_or_else(|| panic!("{run}"));
    assert!(["leaf", "middle", "order", "qsort", "main"].map(position).is_sorted(), "{run}");
}

#[test]
fn rusts_vectors_and_strings_are_their_contents() {
    let scratch = Scratch::new();
    let source =
        "fn main() {\n  let (v, s) = (vec![1u32, 2, 3], String::from(\"hé\"));\n  println!(\"{v:?}{s}\");\n}\n";
    scratch.write("r.rs", source).write("commands", "b 3\nr\np v\np v[1]\np v.len()\np s\n");
    let run = scratch.text("r.rs debug --cc 'rustc -C opt-level=0' < commands").exits(0);
    assert_eq!(printed(&run), ["v = [1, 2, 3]", "v[1] = 2", "v.len() = 3", "s = \"hé\""]);
    scratch.text("r.rs var v --at r.rs:3 --expect '[1, 2, 3]' --cc 'rustc -C opt-level=0'").exits(0);
    scratch.text("r.rs var 'v[2]' --at r.rs:3 --expect 4 --cc 'rustc -C opt-level=0'").exits(1);
}

#[test]
fn judging_is_of_the_run_on_the_screen() {
    let source = "#include <stdio.h>\n#include <unistd.h>\nint main(void) {\n  int pid = getpid();\n  \
        FILE *log = fopen(\"log\", \"a\");\n  fputc('x', log);\n  return fclose(log) + (pid < 0);\n}\n";
    let scratch = Scratch::new();
    scratch.write("t.c", source).write("commands", "b 7\nr\np pid\nexpect pid = 0\nnext-finding\nc\n");
    let run = scratch.text("t.c debug --cc 'cc -O0' < commands");
    let pid = printed(&run)[0].strip_prefix("pid = ").unwrap().to_string();
    run.says(&format!("`pid` reads {pid}"));
    assert_eq!(scratch.shell("cat log").stdout, "x");
}

#[test]
fn a_breakpoint_stops_in_its_own_function_when_that_begins_with_an_inlined_call() {
    let source = "static inline __attribute__((always_inline)) int one(void) { volatile int n = 1; return n; }\n\
        int f(int a) {\n  return one() + a;\n}\nint main(void) { return f(2) - 3; }\n";
    let scratch = Scratch::new();
    scratch.write("t.c", source).write("commands", "b f\nr\np a\nfinish\nfinish\n");
    scratch.text("t.c debug --cc 'cc -O0' < commands").says("a = 2").says("$2 = 3").says("outermost frame");
}

#[test]
fn an_address_in_the_process_is_a_place_and_types_have_their_names_in_c() {
    let run = journey(
        "b 16; r; d 1-1; b *$pc; c; p i; info line *$pc; p $sp; p twice; whatis i + 1L; whatis &p->name; bt -1",
    );
    let run = run.exits(0).says("Breakpoint 2\n").says("i = 1").says("Line journey.c:16").says("$sp = 0x7ff");
    run.says("`twice` is a function").says("type = long\n").says("type = char (*)[8]").says("main (");
}

#[test]
fn next_finding_goes_back_to_a_finding_that_the_run_has_passed() {
    let run = journey("b 19; r; expect sum = 0; next-finding").exits(0);
    assert!(run.says("goes back to the first").says("error[wrong-value]").stdout.contains("The whole run has 1"));
}
