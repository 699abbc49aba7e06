//! `diff`, `bisect` and `hunt` with live compilers.

use crate::diff::traps_are_quiet;
use crate::support::{Scratch, json, text};

#[test]
fn no_trap_raises_an_error_with_clang() {
    traps_are_quiet("clang-22 -O2");
    traps_are_quiet("clang-22 -O3 -mfma");
}

#[test]
fn faults_that_only_a_comparison_shows() {
    for (file, compiler, variable, rule) in [
        ("found/clang_true_is_255.c", "clang-22", "wanted", "wrong-value"),
        ("found/clang_unrolled_counter.c", "clang-22", "i", "wrong-value"),
        ("found/loop_comparison.c", "clang-22", "is_below", "wrong-value"),
        ("programs/tempting.cpp", "g++", "a", "suspect-value"),
        ("found/less.rs", "rustc", "below", "wrong-value"),
    ] {
        let level = if compiler == "rustc" { "-O" } else { "-O2" };
        let run = json(&format!("$F/{file} diff --cc '{compiler} {level}' --no-initializers"));
        assert!(
            run.records("finding").iter().any(|it| it["variable"] == variable && it["rule"] == rule),
            "{file}: {run}"
        );
    }
}

#[test]
fn bisect_names_the_pass_and_both_sides_of_it() {
    for (arguments, pass) in [
        ("cases/lsr-count-down-wraps.c bisect credit --cc 'clang-22 -O2'", "Loop Strength Reduction"),
        ("programs/less.c bisect c --expect 'a < b' --cc 'clang-22 -O2'", "instcombine"),
        ("found/clang_unrolled_counter.c bisect --cc 'clang-22 -O2'", "Loop Strength Reduction"),
        ("cases/gcc-ivopts-count-down.c bisect t --cc 'gcc -O2'", "-fivopts"),
    ] {
        let culprit = json(&format!("$F/{arguments}")).exits(1).records("culprit").remove(0);
        assert_eq!(culprit["pass"], pass, "{arguments}");
        let file = arguments.split(' ').next().unwrap();
        for (side, status) in [("good", 0), ("bad", 1)] {
            json(&format!("$F/{file} diff --cc '{}'", text(&culprit[side]))).exits(status);
        }
    }
    assert_eq!(json("$F/found/less.rs bisect below").exits(1).records("culprit").len(), 1);
}

#[test]
fn a_report_has_all_that_a_bug_needs() {
    let scratch = Scratch::new();
    scratch.text("$F/programs/less.c diff --cc 'clang-22 -O2' --report bug.md").exits(1);
    let report = String::from_utf8(scratch.read("bug.md")).unwrap();
    for part in [
        "after `instcombine`",
        "clang version 22",
        "- Expected: `0`",
        "DW_OP_lt",
        "=> $1 = 1",
        "=> (int) c = ",
        "int c = a < b;",
    ] {
        assert!(report.contains(part), "no `{part}` in {report}");
    }
    let commands = report.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    scratch.shell(&format!("cp $F/programs/less.c .\n{commands}")).exits(1).says("wrong-value");
}

#[test]
fn a_hunt_needs_no_generator_and_resumes() {
    let scratch = Scratch::new();
    let run = scratch.json("hunt --cc 'clang-22 -O2' --seeds 1").exits(1);
    assert!(run.records("group").len() > 1, "{run}");
    let again = scratch.json("hunt --cc 'clang-22 -O2' --seeds 1").exits(1);
    assert_eq!(again.records("group"), run.records("group"));
}

#[test]
fn a_hunt_groups_and_reduces() {
    let scratch = Scratch::new();
    scratch.write("make.sh", "echo \"int unused$1(void) { return $1; }\"; cat $F/found/clang_true_is_255.c");
    let run = scratch.json("hunt --generator 'sh make.sh {seed}' --cc 'clang-22 -O2' --seeds 3 --reduce 20").exits(1);
    let [group] = &run.records("group")[..] else { panic!("{run}") };
    assert_eq!(group["seeds"], serde_json::json!([1, 2, 3]));
    let read = |name| String::from_utf8(scratch.read(&format!("{}/{name}", text(&group["folder"])))).unwrap();
    assert!(read("report.md").contains("`wanted`") && read("reduced.md").contains("`wanted`"));
    assert!(read("reduced.c").len() < read("case.c").len());
    assert!(
        scratch.json("hunt --generator csmith --cc 'gcc -O1' --seeds 6..6 --out csmith").summary()["checked"].as_u64()
            > Some(1000)
    );
}
