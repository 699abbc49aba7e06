//! `diff`, `bisect` and `hunt`, with the system's compiler and with stored assembly.

use crate::support::{Run, Scratch, cases, fixture, json, root_variable, text};

fn findings_about(run: &Run, variable: &str) -> Vec<String> {
    let is_about = |finding: &serde_json::Value| {
        finding["level"] != "note"
            && root_variable(finding) == root_variable(&serde_json::json!({ "variable": variable }))
    };
    run.records("finding").iter().filter(|finding| is_about(finding)).map(|finding| text(&finding["rule"])).collect()
}

#[test]
fn the_corpus_is_told_apart_without_expectations_or_initializers() {
    // The reference is built here, where there may be no C++ compiler and no `_BitInt`.
    for case in cases().iter().filter(|case| case.file.ends_with(".c") && !case.file.contains("bitint")) {
        // One case takes the frame pointer for itself.
        let flags = if case.file.contains("clobbered") { "-fomit-frame-pointer" } else { "" };
        let run = json(&format!("{} diff $F/cases/{} --no-initializers --cc 'cc {flags}'", case.assembly(), case.file));
        let rules = findings_about(&run, &case.variable);
        let expected = match case.file.trim_end_matches(".c") {
            name if name.starts_with("clean-") => {
                assert!(run.status != 2 && !rules.contains(&"wrong-value".into()), "{name}: {run}");
                continue;
            }
            "entry-value-clobbered-register" => "wrong-call-site-value",
            "spilled-double-deref" => "malformed-location",
            "cmp-i16-less-than-zero" | "widen-then-scale" => "mixed-types",
            "gcc-loop-promoted-sum" => "suspect-value",
            // Its stale value is shown only before the next effect, where a store may rightly be late.
            "gcc-stale-dead-store" => {
                assert!(run.status == 0 && run.summary()["unchecked"] != 0, "{run}");
                continue;
            }
            _ => "wrong-value",
        };
        assert!(rules.contains(&expected.into()), "{}: {run}", case.file);
    }
}

pub fn traps_are_quiet(compiler: &str) {
    let traps = std::fs::read_dir(fixture("traps")).unwrap().map(|entry| entry.unwrap().path());
    let runs = traps.map(|path| json(&format!("{} diff --cc '{compiler}'", path.display())));
    let runs = runs.inspect(|run| assert!(run.status == 0, "{run}"));
    assert!(runs.filter(|run| run.summary()["checked"] != 0).count() >= 20);
}

#[test]
fn no_trap_raises_an_error() {
    traps_are_quiet("cc -O2");
    traps_are_quiet("cc -O3 -no-pie -fno-pie -ffast-math");
}

#[test]
fn a_finding_says_what_the_reference_had() {
    let run = json("$F/compiled/stale-block-removed.s diff $F/cases/stale-block-removed.c").exits(1);
    let finding = &run.records("finding")[0];
    assert_eq!([&finding["expected"], &finding["actual"]], ["4", "1"]);
    assert_eq!([&finding["line"], &finding["call"], &finding["hit"]], [9, 2, 2]);
}

#[test]
fn most_readings_of_ordinary_programs_are_judged() {
    for target in ["sort.c", "parse.c"] {
        let summary = json(&format!("$F/programs/{target} diff")).exits(0).summary();
        let [checked, unchecked] = ["checked", "unchecked"].map(|name| summary[name].as_u64().unwrap());
        assert!(checked > 3 * unchecked, "{target}: {summary}");
    }
}

const AREA: &str = r#"
struct point { int x; long y[2]; };
__attribute__((noipa)) long area(struct point *from) {
  struct point p = *from;
  return p.x * p.y[0] + p.y[1];
}
int main(void) { struct point p = {3, {5, 8}}; return area(&p) != 23; }
"#;

#[test]
fn members_and_elements_are_judged_one_by_one() {
    let scratch = Scratch::new();
    scratch.write("area.c", AREA);
    // The second build's variable really has another element, which it does not use.
    scratch.write("other.c", AREA.replace("p.y[1];", "8;").replace("{5, 8}", "{5, 9}"));
    scratch.shell("cc -g area.c -o plain; mv other.c area.c; cc -g area.c -o other").exits(0);
    let run = scratch.json("other diff plain").exits(1);
    let variables: Vec<String> = run.records("finding").iter().map(|finding| text(&finding["variable"])).collect();
    assert_eq!((variables, run.rules()), (vec!["p.y[1]".into()], vec!["wrong-value".into()]), "{run}");
}

const SUM: &str = r#"#include <stdio.h>
int main(void) { long sum = 0; int next;
  while (scanf("%d", &next) == 1) sum += next * FACTOR;
  printf("sum %ld\n", sum); return STATUS; }
"#;

fn sum_builds() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("sum.c", SUM);
    let build = |name, flags| format!("cc -g sum.c {flags} -o {name}");
    let builds = [
        build("plain", "-DFACTOR=1 -DSTATUS=0"),
        build("fast", "-O2 -DFACTOR=1 -DSTATUS=0"),
        build("doubles", "-O2 -DFACTOR=2 -DSTATUS=0"),
        build("fails", "-O2 -DFACTOR=1 -DSTATUS=3"),
    ];
    scratch.shell(&builds.join("\n")).exits(0);
    scratch
}

#[test]
fn both_runs_read_the_same_input_and_output_is_shown_once() {
    let scratch = sum_builds();
    for script in ["seq 5000 | dwcheck fast diff plain", "seq 5000 > in; dwcheck fast diff plain < in"] {
        let run = scratch.shell(script).exits(0);
        assert_eq!(run.stdout.matches("sum 12502500").count(), 1, "{run}");
    }
    // A pipe that stays open does not hold up a program that never reads it.
    scratch.shell("mkfifo idle; dwcheck $F/programs/sort.c diff 0<>idle").exits(0);
}

#[test]
fn builds_that_differ_are_not_judged() {
    let scratch = sum_builds();
    let run = scratch
        .shell("seq 3 | dwcheck doubles diff plain --format json")
        .exits(2)
        .says("standard output differs at line 1");
    assert!(run.records("finding").is_empty() && run.summary()["checked"] == 0);
    scratch.text("fails diff plain").exits(2).says("exited with status 3");
    scratch.text("fast diff $F/programs/sort.c").exits(2).says("not the same program");
    scratch.text("plain diff fast").exits(2).says("is optimized");
    scratch.text("fast diff").exits(2).says("name its unoptimized build");
    scratch.text("$F/traps/truncated_reference.c diff --max-steps 3000").exits(2).says("nothing was judged");
    scratch.write("quiet.c", "volatile int port; int main(void) { int level = LEVEL; port = level; }");
    scratch
        .shell("cc -g -DLEVEL=1 quiet.c -o one; cc -g -O2 -DLEVEL=2 quiet.c -o two; dwcheck two diff one")
        .exits(2)
        .says("volatile `port`");
}

#[test]
fn past_the_budget_variables_go_unchecked() {
    let run = json("$F/bench/intloop.c diff --memory 1 -- 300000").exits(0).says("did not fit into 1 MB");
    assert!(run.summary()["unchecked"].as_u64() > Some(100_000), "{run}");
}

#[test]
fn lost_variables_come_worst_first_and_a_baseline_leaves_the_new_ones() {
    let scratch = Scratch::new();
    let source = "extern int rand(void);\nint seed = 3;\nint main(void) {\n int early = rand();\n rand();\n volatile int kept = 3; srand(kept + seed);\n int late = rand();\n rand();\n return 0;\n}\n";
    scratch.write("lost.c", source);
    let lost = |options: &str| -> Vec<String> {
        let run = scratch.json(&format!("lost.c diff --cc 'cc -O2 -fno-var-tracking' {options}")).exits(0);
        run.records("finding")
            .iter()
            .filter(|it| it["rule"] == "lost-variable")
            .map(|it| text(&it["variable"]))
            .collect()
    };
    assert_eq!(lost(""), ["early", "late"]);
    assert!(lost("--write-baseline known.json").is_empty());
    scratch.write("lost.c", source.replace("return 0;", "int fresh = rand();\n rand();\n return 0;"));
    assert_eq!(lost("--baseline known.json"), ["fresh"]);
}

#[test]
fn bisect_and_hunt_name_what_they_need() {
    let scratch = Scratch::new();
    scratch.text("$F/compiled/less.s bisect c").exits(2).says("not a C, C++ or Rust source");
    scratch.text("$F/programs/sort.c bisect pivot").exits(0).says("no pass to name");
    scratch.text("$F/programs/sort.c bisect pivto").exits(2).says("pivot");
    scratch.text("hunt --generator 'absent-tool {seed}'").exits(2).says("apt install absent-tool");
    scratch.text("hunt --generator 'false {seed}' --out b").exits(2).says("printed no program");
    scratch.text("hunt --generator true").exits(2).says("{seed}");
}

#[test]
fn a_hunt_is_shared_out_and_resumed() {
    let scratch = Scratch::new();
    scratch.write(
        "make.sh",
        "echo $1 >> made; echo \"volatile int v; int main(void) { for (int i = 0; i < $1; i++) v = i; }\"",
    );
    let hunt = |options: &str| {
        scratch.json(&format!("hunt --generator 'sh make.sh {{seed}}' --cc 'cc -O1' -j1 {options}")).exits(0)
    };
    assert_eq!(hunt("--seeds 1..5 --shard 1/2").summary()["programs"], 3);
    // A kill can tear the journal's last line.
    scratch.shell("printf '{\"seed\":2,\"outc' >> dwcheck-hunt/journal.jsonl").exits(0);
    assert_eq!(hunt("--seeds 5").summary()["programs"], 5);
    assert_eq!(scratch.read("made"), b"1\n3\n5\n2\n4\n");
    scratch.text("hunt --generator 'sh make.sh {seed}' --cc 'cc -O2'").exits(2).says("name another folder");
}
