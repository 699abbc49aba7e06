//! `check` and `test` as a CI job uses them.

use crate::support::{Scratch, text};

const COUNTING: &str =
    "int sink;\nint main(void) {\n for (int i = 0; i < 3; i++)\n  sink = i; // dwcheck: i = VALUES\n return 0; }\n";

#[test]
fn update_fills_blanks_and_changes_nothing_else() {
    let scratch = Scratch::new();
    let source = |first: &str, second: &str| {
        let line = format!(" for (int i = 0; i < 2; i++)\r\n\tp.x = i; /* dwcheck: i ={first}; p ={second} */\r\n");
        [
            b"\xef\xbb\xbf/* caf\xe9 */ struct { int x; char s[4]; } p = {7, \"*/\"};\r\nint main(void) {\r\n",
            line.as_bytes(),
            b"}",
        ]
        .concat()
    };
    scratch.write("t.c", source("", "")).text("t.c check --cc 'cc -O0'").exits(1).says("is blank");
    scratch.text("t.c check --cc 'cc -O0' --update").exits(0).says("filled in 2 expectations");
    assert_eq!(scratch.read("t.c"), source(" 0, 1", r#" {x = 7, s = "*\x2f"}, {x = 0, s = "*\x2f"}"#));
    assert_eq!(scratch.json("t.c check --cc 'cc -O0'").exits(0).summary()["checked"], 4);
}

#[test]
fn a_lone_carriage_return_ends_a_line_of_c() {
    let scratch = Scratch::new();
    let source = |values: &str| COUNTING.replace(" VALUES", values).replace('\n', "\r");
    scratch.write("t.c", source("")).text("t.c check --cc 'cc -O0' --update").exits(0);
    assert_eq!(scratch.read("t.c"), source(" 0, 1, 2").as_bytes());
    assert_eq!(scratch.json("t.c check --cc 'cc -O0'").exits(0).summary()["checked"], 3);
}

#[test]
fn expectation_files_as_people_save_them() {
    let scratch = Scratch::build("cc $F/compiled/less.s");
    scratch.write("plain", "less.c:4: a = 1, 18446744073709551615\nless.c:5: b = 2\n");
    scratch.write("saved", "\u{feff}# café\r\n\r\n\tless.c : 4 :\ta = 1, 18446744073709551615 \r\nless.c:5: b = 2");
    scratch.write("returns", "# old\rless.c:4: a = 1, 18446744073709551615\rless.c:5: b = 2\r");
    for file in ["plain", "saved", "returns"] {
        assert_eq!(scratch.json(&format!("a.out check {file}")).exits(0).summary()["checked"], 4);
    }
    scratch.write("wide", b"\xff\xfel\0e\0").text("a.out check wide").exits(2).says("UTF-8");
    scratch.write("unplaced", "c = 1\n").text("a.out check unplaced").exits(2).says("expected `FILE:LINE:`");
}

#[test]
fn a_baseline_survives_moved_lines_and_lets_new_findings_fail() {
    let scratch = Scratch::new();
    let source = COUNTING.replace("VALUES", "7");
    scratch.write("t.c", &source).text("t.c check --cc 'cc -O0' --write-baseline known.json").exits(0);
    scratch.write("t.c", format!("int other(void) {{ return 1; }}\n\n{source}"));
    assert_eq!(
        scratch.json("t.c check --cc 'cc -O0' --baseline known.json").exits(0).records("test")[0]["result"],
        "XFAIL"
    );
    scratch
        .write("t.c", source.replace("i = 7", "i = 7; sink = 9"))
        .text("t.c check --cc 'cc -O0' --baseline known.json")
        .exits(1)
        .says("1 error");
    scratch
        .write("known.json", "{\"dwcheck_baseline\": 99}")
        .text("t.c check --baseline known.json")
        .exits(2)
        .says("version 99");
}

#[test]
fn a_baseline_of_version_1_opens() {
    Scratch::new().text("$F/compiled/less.s check --baseline $F/baseline-v1.json").exits(0).says("known:");
}

#[test]
fn a_suite_runs_each_compiler_and_splits_into_shards() {
    let scratch = Scratch::new();
    scratch
        .write("good.c", COUNTING.replace("VALUES", "0, 1, 2"))
        .write("bad.c", COUNTING.replace("VALUES", "0, 1, 3"))
        .write("empty.c", "int main(void) {}");
    let suite = "test . --cc 'cc -O0' --cc 'cc -O0 -gdwarf-4'";
    scratch.text(suite).exits(1).says("6 tests run: 2 passed, 2 failed, 2 had nothing to check");
    let shards = (1..=4).flat_map(|shard| scratch.json(&format!("{suite} --shard {shard}/4")).records("test"));
    let mut seen: Vec<String> =
        shards.map(|test| format!("{} {}", text(&test["target"]), text(&test["result"]))).collect();
    seen.sort();
    assert_eq!(seen, ["./bad.c FAIL", "./bad.c FAIL", "./good.c PASS", "./good.c PASS"]);
    let junit = scratch.text(&format!("{suite} --format junit")).exits(1).stdout;
    assert_eq!(["<testcase ", "<failure ", "<skipped "].map(|element| junit.matches(element).count()), [6, 2, 2]);
    let sarif: serde_json::Value =
        serde_json::from_str(&scratch.text(&format!("{suite} --format sarif")).stdout).unwrap();
    assert_eq!(
        sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"],
        serde_json::json!({"artifactLocation": {"uri": "bad.c"}, "region": {"startLine": 4}})
    );
    scratch.text("test empty.c").exits(2).says("nothing was checked");
    scratch.write("broken.c", "int").text(suite).exits(2).says("could not build");
}

#[test]
fn a_thousand_expectations_cost_one_run() {
    let scratch = Scratch::new();
    let body: String = (0..1000).map(|value| format!(" x++; // dwcheck: x = {value}\n")).collect();
    scratch.write("t.c", format!("#include <stdio.h>\nint main(void) {{\n int x = 0;\n{body} puts(\"ran\"); }}"));
    let run = scratch.json("t.c check --cc 'cc -O0'").exits(0);
    assert_eq!(
        (run.stderr.as_str(), run.records("test").len(), &run.summary()["checked"]),
        ("ran\n", 1000, &1000.into())
    );
}

#[test]
fn the_shards_of_a_suite_merge_into_the_whole_report() {
    let scratch = Scratch::build("mkdir tests; cp $F/compiled/less.s $F/programs/sort.c tests; ln -s $F/programs .");
    let whole = scratch.json("test tests").exits(1);
    scratch.shell("for n in 1 2; do dwcheck test tests --shard $n/2 --format json > $n.json || true; done").exits(0);
    let merged = scratch.json("merge 2.json 1.json").exits(1);
    assert_eq!((merged.records("finding"), merged.summary()), (whole.records("finding"), whole.summary()));
    scratch.text("merge 1.json 2.json --write-baseline known.json").exits(0);
    scratch.text("test tests --baseline known.json").exits(0);
    scratch.text("merge 1.json 1.json").exits(2).says("does not fit");
    scratch.shell("head -1 1.json > cut.json; dwcheck merge cut.json").exits(2).says("did not finish");
}

#[test]
fn a_failing_command_is_a_warning_and_fixes_nothing() {
    let scratch =
        Scratch::build("mkdir tree; cc $F/compiled/less.s -o tree/less; cc -g $F/programs/sort.c -o tree/sort");
    let check = |rest: &str| scratch.json(&format!("tree check --source-map =$F/compiled {rest}"));
    check("--command './sort; ./less' --write-baseline known.json").exits(0);
    assert_eq!(check("--command ./sort --baseline known.json").exits(0).records("fixed").len(), 1);
    let failing = check("--command './sort && false && ./less' --baseline known.json").exits(0);
    assert!(failing.records("fixed").is_empty() && failing.rules() == ["test-not-judged"], "{failing}");
}
