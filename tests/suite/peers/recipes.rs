//! The recipes in `docs/ci.md`, run as they are written there, and the report formats against their schemas.

use crate::support::{ROOT, Scratch};

/// The code block that starts with a comment naming `file`.
fn recipe(file: &str) -> String {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/ci.md")).unwrap();
    let blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1);
    blocks
        .into_iter()
        .find(|block| block.lines().take(2).any(|line| line.ends_with(&format!(" {file}"))))
        .unwrap()
        .into()
}

#[test]
fn lit_runs_the_documented_test() {
    let scratch = Scratch::new();
    scratch.write("lit.cfg.py", recipe("lit.cfg.py")).write("less.c", recipe("less.c"));
    scratch.shell("lit -v .").exits(0).says("Passed: 1");
    scratch
        .write("less.c", recipe("less.c").replace("long", "unsigned long"))
        .shell("lit -v .")
        .exits(1)
        .says("wrong-value");
}

#[test]
fn git_bisect_finds_the_commit_and_skips_those_that_do_not_build() {
    let scratch = Scratch::new();
    scratch
        .write("less.c", recipe("less.c").replace("long", "unsigned long"))
        .write("bisect-step", recipe("bisect-step"));
    let history = "git init -q repo; cd repo; git config user.name test; git config user.email test@example.org
        printf 'all:\\n\\tmkdir -p build/bin; cp compiler build/bin/clang\\n' > Makefile
        commit() { printf '#!/bin/sh\\nexec %s \"$@\" # %s\\n' $1 $2 > compiler; chmod +x compiler; git add Makefile compiler; git commit -qm $2; }
        commit gcc old; commit gcc good; commit false broken; commit gcc mended; commit clang-22 guilty
        git bisect start HEAD HEAD~4; git bisect run sh ../bisect-step; git log -1 --format='first bad: %s' refs/bisect/bad";
    scratch.shell(history).exits(0).says("first bad: guilty");
}

/// A project whose one test shows a fault of clang's, in both versions.
fn project() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("less.c", recipe("less.c").replace("long", "unsigned long"));
    scratch
}

#[test]
fn a_cmake_project_is_judged_before_and_after_and_in_shards() {
    let scratch = project();
    let tests = "add_executable(less less.c)\nenable_testing()\nadd_test(one less 1)\nadd_test(two less 2)\n";
    scratch.write("CMakeLists.txt", format!("cmake_minimum_required(VERSION 3.20)\nproject(less C)\n{tests}"));
    scratch
        .shell(&recipe("cmake-project"))
        .exits(0)
        .says("share right")
        .says("2 of 2 tests judged")
        .says("1 as before");
    scratch.shell(&recipe("shards")).exits(1);
    let summary = String::from_utf8(scratch.read("summary.md")).unwrap();
    assert!(summary.starts_with("### dwcheck: 1 error") && summary.contains("2 of 2 tests judged"), "{summary}");
}

#[test]
fn a_makefile_project_is_built_and_run_by_its_command() {
    let scratch = project();
    scratch.write("Makefile", "check: less\n\t./less\n").shell("mkdir project; mv less.c Makefile project").exits(0);
    scratch.shell(&recipe("make-project")).exits(1).says("error[wrong-value]").says("test: ./less");
}

#[test]
fn a_cargo_project_needs_one_command() {
    let scratch = Scratch::new();
    let library = "#[inline(never)]\npub fn halve(whole: i32) -> i32 {\n    let half = whole >> 1;\n    std::hint::black_box(whole)\n}\n\
                   #[test]\nfn negative() {\n    assert_eq!(halve(std::hint::black_box(-9)), -9);\n}\n";
    scratch
        .write("Cargo.toml", "[package]\nname = \"halve\"\nedition = \"2021\"\n[lib]\npath = \"lib.rs\"\n")
        .write("lib.rs", library);
    scratch.shell(&recipe("cargo-project")).exits(1).says("`half` reads").says("1 of 1 test judged");
    scratch.shell("dwcheck . diff --before-cc cargo").exits(0).says("1 as before");
}

#[test]
fn a_cargo_test_can_count_on_a_debug_assertion() {
    let scratch = Scratch::new();
    let library = "#[test]\n#[should_panic]\nfn refuses() {\n    let size = std::hint::black_box(0);\n    debug_assert!(size > 0);\n}\n";
    scratch
        .write("Cargo.toml", "[package]\nname = \"sizes\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n")
        .write("lib.rs", library);
    scratch.shell(&recipe("cargo-project")).says("1 of 1 test judged").says("the command exited with status 0");
}

#[test]
fn reports_validate_against_their_schemas() {
    let scratch = Scratch::new();
    scratch
        .write("é <&>.c", "int main(int n) {\n return n; // dwcheck: n = '<'; xfail n = 9; only(rustc) n = 1; n = 1\n}")
        .write("broken.c", "int");
    for command in ["test . $F/compiled --cc 'gcc -O0'", "$F/compiled/less.s var c"] {
        scratch.shell(&format!("dwcheck {command} --format junit > junit.xml || true; dwcheck {command} --format sarif > report.sarif || true")).exits(0);
        scratch
            .shell(&format!("'{ROOT}/scripts/peers/validate_reports.py' junit.xml report.sarif"))
            .exits(0)
            .says("both are valid");
    }
}

#[test]
fn a_dexter_test_runs_under_lit_with_the_documented_substitution() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/peer-tests.md")).unwrap();
    let change = page.split("```python").nth(1).unwrap().split("```").next().unwrap();
    let test = "// RUN: clang-22 -g %s -o %t\n// RUN: %dexter -w %dexter_lldb_args --binary %t -- %s | FileCheck-22 %s\n\
        int main(void) {\n  int x = 3;\n  return x; // !dex_label last\n}\n\
        // CHECK-DAG: seen_values: 1\n// CHECK-DAG: correct_step_coverage: 100.0%\n\
        /*\n---\n!where {lines: !label last}:\n  !value x: 3\n...\n*/\n";
    let scratch = Scratch::new();
    scratch
        .write("lit.cfg.py", recipe("lit.cfg.py") + change)
        .write("t.c", test)
        .shell("lit -v .")
        .exits(0)
        .says("Passed: 1");
    scratch.write("t.c", test.replace("x: 3", "x: 4")).shell("lit -v .").exits(1);
}
