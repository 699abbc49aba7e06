//! Real compilers' output, as committed assembly, against its known answers.

use crate::support::{Case, Scratch, cases, json, passes, text};

#[test]
fn every_case_reads_as_its_dwarf_says_with_both_engines() {
    for case in cases() {
        let scratch = Scratch::build(&format!("cc {}", case.assembly()));
        for engine in ["fast", "ptrace"] {
            let run = scratch.json(&format!("a.out {} --engine {engine}", case.at_its_line()));
            assert_eq!(run.readings(), case.dwarf_gives, "{}: {run}", case.file);
        }
    }
}

#[test]
fn the_cases_are_judged_as_their_comments_say() {
    let files: Vec<String> = cases().iter().map(Case::assembly).collect();
    let run = json(&format!("test {}", files.join(" "))).exits(0);
    let results: Vec<String> = run.records("test").iter().map(|test| text(&test["result"])).collect();
    let count = |result| results.iter().filter(|found| *found == result).count();
    assert_eq!((count("PASS"), count("XFAIL"), results.len()), (23, 37, 60));
}

#[test]
fn the_right_values_pass_as_a_list_only_where_the_dwarf_gives_them() {
    for case in cases().into_iter().filter(|case| case.file != "spilled-double-deref.c") {
        let run = json(&format!("{} {} --expect '{},'", case.assembly(), case.at_its_line(), case.right.join(", ")));
        assert_eq!(run.status, i32::from(case.right != case.dwarf_gives), "{}: {run}", case.file);
    }
}

#[test]
fn known_causes_are_named() {
    for (name, cause) in [
        ("cmp-u64-top-bit", "comparison or division is signed"),
        ("div-i32-negative", "not sign-extended"),
        ("ashr-i32-negative", "not sign-extended"),
        ("rem-i64-negative", "DW_OP_mod on untyped values is unsigned"),
        ("inverted-flag-not", "read as one bit"),
        ("cmp-u32-high-const", "sign-extended constant"),
        ("average-carry-kept", "not cut to 32 bits"),
    ] {
        let findings = json(&format!("$F/compiled/{name}.s check")).records("finding");
        assert!(text(&findings[0]["cause"]).contains(cause), "{name}: {findings:?}");
    }
    assert!(json("$F/compiled/demanded-add-dropped.s check").records("finding")[0].get("cause").is_none());
}

#[test]
fn statements_at_one_address_are_told_apart_by_their_views() {
    passes("compiled/views.s", "cc", 4);
}

#[test]
fn entry_values_follow_tail_calls_and_are_not_fooled_by_cycles() {
    passes("compiled/tail-calls.s", "cc", 3);
}
