//! `lint`, `stats` and `explain`. Defects are made by editing what the compiler wrote for a correct program.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Run, Scratch, cases, fixture, json, text};

fn all_rules(run: &Run) -> BTreeSet<String> {
    run.records("finding").iter().map(|finding| text(&finding["rule"])).collect()
}

#[test]
fn each_static_rule_has_a_variable_that_breaks_it_and_one_that_does_not() {
    for target in ["$F/programs/defects.s", "defects.o"] {
        let run = Scratch::build("cc -c $F/programs/defects.s").json(&format!("{target} lint")).exits(1);
        let found: BTreeSet<(String, String)> = run
            .records("finding")
            .iter()
            .filter_map(|it| Some((it["variable"].as_str()?.into(), text(&it["rule"]))))
            .collect();
        let source = std::fs::read_to_string(fixture("programs/defects.s")).unwrap();
        let names = source.lines().filter_map(|line| line.strip_prefix("variable ")?.split(',').next());
        let broken = names
            .filter(|name| !name.starts_with("sound"))
            .map(|name| (name.into(), name.split("__").next().unwrap().replace('_', "-")));
        assert_eq!(found, broken.collect(), "{run}");
    }
}

#[test]
fn ill_formed_expressions_are_found_without_running() {
    let run = json("$F/conformance/conformance.s lint").exits(1);
    let expressions: Vec<Value> =
        serde_json::from_slice(&std::fs::read(fixture("conformance/conformance.json")).unwrap()).unwrap();
    for case in expressions.iter().filter(|case| case["value"] != "unspecified" && case["name"] != "v_deref_null") {
        let is_flagged = run
            .records("finding")
            .iter()
            .any(|it| it["variable"] == case["name"] && (it["level"] == "error" || it["rule"] == "mixed-types"));
        assert_eq!(is_flagged, case["value"] == "error", "{case}");
    }
}

#[test]
fn salvage_faults_are_known_by_their_shape_and_clean_cases_are_quiet() {
    for (file, rule) in [
        ("ashr-i32-negative", "missing-sign-extension"),
        ("div-i32-negative", "missing-sign-extension"),
        ("gcc-abs-no-sext", "missing-sign-extension"),
        ("cmp-u64-top-bit", "wrong-signedness"),
        ("rem-i64-negative", "wrong-signedness"),
        ("cmp-u32-high-const", "wide-constant"),
        ("inverted-flag-not", "invalid-bool"),
        ("entry-value-clobbered-register", "wrong-call-site-value"),
    ] {
        assert!(all_rules(&json(&format!("$F/compiled/{file}.s lint --run"))).contains(rule), "{file}");
    }
    for case in cases().iter().filter(|case| case.file.starts_with("clean-")) {
        let run = json(&format!("{} lint --run", case.assembly()));
        let about = |it: &&Value| {
            it["variable"] == *case.variable && it["level"] != "note" && it["rule"] != "stale-stack-offset"
        };
        assert_eq!(run.records("finding").iter().find(about), None, "{}", case.file);
    }
}

#[test]
fn wrong_unwind_tables_are_found_at_run_time() {
    let scratch = Scratch::build("cc -O2 -g -S $F/programs/parse.c -o sound.s");
    assert!(!all_rules(&scratch.json("sound.s lint --run")).contains("wrong-unwind"));
    for (edit, words) in
        [("s/cfi_def_cfa_offset 16/cfi_def_cfa_offset 24/", "stack pointer"), ("/cfi_offset 3,/d", "rbx")]
    {
        scratch.shell(&format!("sed '{edit}' sound.s > broken.s")).exits(0);
        scratch.text("broken.s lint").exits(0);
        scratch.text("broken.s lint --run").exits(1).says("wrong-unwind").says(words);
    }
}

#[test]
fn rules_are_allowed_denied_baselined_and_explained() {
    let scratch = Scratch::new();
    scratch.text("$F/compiled/less.s lint").exits(0).says("wrong-signedness");
    scratch.text("$F/compiled/less.s lint --deny wrong-signedness").exits(1);
    assert!(all_rules(&scratch.json("$F/compiled/less.s lint --allow wrong-signedness")).is_empty());
    scratch.text("$F/programs/defects.s lint --write-baseline known.json").exits(0);
    scratch.text("$F/programs/defects.s lint --baseline known.json").exits(0);
    scratch.text("explain clobered-register").exits(2).says("clobbered-register");
    for line in scratch.text("explain").exits(0).stdout.lines() {
        let page = scratch.text(&format!("explain {}", line.split(' ').next().unwrap())).exits(0).stdout;
        assert!(page.lines().nth(2).is_some_and(|text| text.len() > 40), "{page}");
    }
}

#[test]
fn coverage_is_counted_by_byte_and_by_line() {
    let run = json("$F/compiled/counters.s stats --in nested").exits(0);
    let cell = run.records("coverage").into_iter().find(|row| row["variable"] == "cell").unwrap();
    let figures = ["scope_bytes", "covered_bytes", "constant_bytes", "scope_lines", "covered_lines"]
        .map(|name| cell[name].as_u64().unwrap());
    assert_eq!(figures, [65, 16, 16, 4, 1], "{run}");
    assert_eq!(run.records("statistics")[0]["variables"], 4);
}

#[test]
fn what_got_worse_fails_past_the_threshold() {
    let scratch = Scratch::build("cc -O0 -g $F/programs/sort.c -o before; cc -O2 -g $F/programs/sort.c -o after");
    scratch.shell("dwcheck before stats --format json > before.json").exits(0);
    for baseline in ["before", "before.json"] {
        scratch
            .text(&format!("after stats --baseline {baseline}"))
            .exits(1)
            .says("the coverage of the program fell from 100.0%");
        assert!(
            all_rules(&scratch.json(&format!("after stats --baseline {baseline} --threshold 100")).exits(0))
                .contains("less-coverage")
        );
        assert!(all_rules(&scratch.json(&format!("before stats --baseline {baseline}")).exits(0)).is_empty());
    }
    scratch.shell("head -3 before.json > cut.json; dwcheck after stats --baseline cut.json").exits(2).says("cut short");
    scratch.text("after stats --baseline $F/stats-v1.json").exits(1);
}

#[test]
fn a_jump_into_the_middle_of_a_function_is_no_fault_of_its_unwind_table() {
    let scratch = Scratch::new();
    let function = |name: &str, body: &str| {
        format!(
            ".globl {name}\n.type {name}, @function\n{name}: .cfi_startproc\n{body}\n.cfi_endproc\n.size {name}, .-{name}\n"
        )
    };
    let assembly =
        function("whole", "nop\n1: nop\nnop\nret") + &function("part", "jmp 1b") + ".section .note.GNU-stack\n";
    scratch.write("a.s", assembly).write(
        "m.c",
        "void whole(void), part(void);\nvoid deeper(void) { part(); }\nint main(void) { whole(); deeper(); }",
    );
    let run = scratch.shell("cc -gdwarf-5 a.s m.c; dwcheck a.out lint --run --in whole --format json").exits(0);
    assert_eq!(run.summary()["steps"], 7);
}
