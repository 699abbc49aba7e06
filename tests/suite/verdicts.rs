//! No pass without a judgement, no harm to users' files, and reports that their readers accept.

use crate::support::{Scratch, json, text};

const CHECKED: &str =
    "volatile int sink;\nint main(void) {\n  int n = 3;\n  sink = n; // dwcheck: n = 3\n  return 0;\n}\n";

#[test]
fn a_job_that_judges_nothing_exits_2_in_every_format() {
    let scratch = Scratch::new();
    scratch.write("a.c", CHECKED).shell("cc -g1 -O2 a.c -o lines; cc -g a.c -o plain; cc -g1 a.c -o bare").exits(0);
    for job in ["lines diff plain", "plain diff bare", "lines lint", "lines lint --run"] {
        for format in ["text", "json", "junit", "sarif", "html"] {
            scratch.text(&format!("{job} --format {format}")).exits(2).says("-g1");
        }
    }
    scratch.text("plain var sink").exits(0).says("not checked");
}

#[test]
fn a_hunt_that_compares_nothing_exits_2() {
    let scratch = Scratch::new();
    scratch.text("hunt --generator 'echo broken {seed}' --cc cc --seeds 1..2").exits(2);
    scratch.write("mostly.sh", format!("[ $1 = 1 ] && cat <<'E' || echo broken\n{CHECKED}E\n"));
    scratch.text("hunt --generator 'sh mostly.sh {seed}' --cc cc --seeds 1..3 --out b").exits(2).says("2 of");
}

#[test]
fn a_journal_of_format_1_resumes() {
    let scratch = Scratch::build("cp -r $F/hunt-v1 dwcheck-hunt");
    scratch.write("make.sh", format!("echo $1 >> made; cat <<'E'\n{CHECKED}E\n"));
    scratch.shell("touch -d 2001-01-01 make.sh; touch dwcheck-hunt/*").exits(0);
    let run = scratch.json("hunt --generator 'sh make.sh {seed}' --cc 'cc -O1' --seeds 1..3").exits(0);
    assert_eq!((run.summary()["programs"].as_u64(), scratch.read("made")), (Some(3), b"3\n".to_vec()));
}

#[test]
fn a_suite_follows_linked_folders_once() {
    let scratch = Scratch::build("mkdir suite real; ln -s ../real suite/linked; ln -s ../suite real/back");
    scratch.write("real/a.c", CHECKED);
    assert_eq!(scratch.json("test suite --cc 'cc -O0'").exits(0).records("test").len(), 1);
}

#[test]
fn a_sources_own_level_does_not_reach_the_reference() {
    let scratch = Scratch::new();
    scratch.write("a.c", format!("/* {{ dg-options \"-O2 -g\" }} */\n{CHECKED}"));
    assert!(scratch.json("a.c diff --cc cc").exits(0).summary()["checked"] != 0);
}

#[test]
fn a_signal_ends_a_compiler_and_leaves_nothing() {
    let scratch = Scratch::new();
    scratch.write("a.c", CHECKED).write("slow", "#!/bin/sh\necho $$ > pid\nexec sleep 60\n");
    for job in ["a.c check --cc ./slow", "test a.c --cc ./slow", "hunt --generator './slow {seed}' --cc cc -j1"] {
        let script = format!(
            "chmod +x slow; mkdir -p tmp; rm -f pid; TMPDIR=$PWD/tmp dwcheck {job} & \
             until [ -s pid ]; do sleep 0.05; done; kill $!; wait $! || echo status $?; ls tmp; \
             while grep -qs '^State:.[^Z]' /proc/$(cat pid)/status; do sleep 0.05; done"
        );
        let run = scratch.shell(&format!("timeout 30 sh -ec \"{}\"", script.replace('$', "\\$"))).exits(0);
        assert!(run.stdout.ends_with("status 2\n"), "{job}: {run}");
    }
}

#[test]
fn values_are_compared_past_what_is_shown() {
    let scratch = Scratch::new();
    let source =
        "int main(void) {\n  char a[300] = {0}, b[300] = {0};\n  b[250] = LAST;\n  return 0; // dwcheck: a = b\n}\n";
    scratch.write("a.c", source);
    scratch.text("a.c check --cc 'cc -O0 -DLAST=0'").exits(0);
    scratch.text("a.c check --cc 'cc -O0 -DLAST=1'").exits(1).says("[250]");
}

#[test]
fn sarif_has_help_and_doubled_braces_and_no_known_findings() {
    let scratch = Scratch::new();
    let source =
        "struct p { int x; };\nint main(void) {\n  struct p s = {1};\n  return s.x - 1; // dwcheck: s = {x = 2}\n}\n";
    scratch.write("a.c", source);
    let sarif = |options: &str| -> serde_json::Value {
        let run = scratch.text(&format!("a.c check --cc 'cc -O0' --format sarif {options}"));
        serde_json::from_str::<serde_json::Value>(&run.stdout).unwrap()["runs"][0].take()
    };
    let run = sarif("");
    assert!(text(&run["results"][0]["message"]["text"]).contains("{{x = 1}}"), "{run}");
    assert!(run["tool"]["driver"]["rules"].as_array().unwrap().iter().all(|rule| rule["help"]["text"].is_string()));
    scratch.text("a.c check --cc 'cc -O0' --write-baseline known.json").exits(0);
    assert_eq!(sarif("--baseline known.json")["results"], serde_json::json!([]));
}

#[test]
fn junit_names_are_unique() {
    let scratch = Scratch::new();
    scratch.write("a.c", CHECKED.replace("n = 3\n", "n = 3; n = 3\n"));
    let report = scratch.text("a.c check --cc 'cc -O0' --format junit").exits(0).stdout;
    let names: Vec<&str> = report.split("<testcase ").skip(1).map(|case| case.split('>').next().unwrap()).collect();
    assert!(names.len() == 2 && names[0] != names[1], "{report}");
}

#[test]
fn salvage_is_offered_only_where_it_has_a_remedy() {
    let scratch = Scratch::new();
    scratch.text("$F/compiled/less.s var c --expect 'a < b'").exits(1).says("salvage");
    let listed = scratch.text("$F/compiled/less.s var c --at less.c:4 --expect '0, 0'").exits(1);
    assert!(!listed.stdout.contains("salvage"), "{listed}");
    assert!(!scratch.text("$F/compiled/less.s salvage c --expect 'a < b'").exits(0).stdout.contains("0 errors"));
}

#[test]
fn hits_are_counted_across_dlopen() {
    let scratch = Scratch::new();
    let source = "#include <dlfcn.h>\nint sink;\nvoid f(int n) {\n  sink = n; // dwcheck: n = 1\n}\n\
                  int main(void) { f(1); dlopen(\"./extra.so\", RTLD_NOW); f(1); f(2); }\n";
    scratch.write("a.c", source).write("extra.c", "int extra(void) { return 1; }");
    scratch.shell("cc -g -shared -fPIC extra.c -o extra.so; cc -g a.c -ldl -o a").exits(0);
    assert_eq!(scratch.json("a check").exits(1).records("finding")[0]["hit"], 3);
}

#[test]
fn epilogues_make_one_note() {
    let run = json("$F/programs/defects.s lint");
    let is_note = |finding: &serde_json::Value| finding["rule"] == "stale-stack-offset" && finding["level"] == "note";
    assert_eq!(run.records("finding").into_iter().filter(is_note).count(), 1);
}
