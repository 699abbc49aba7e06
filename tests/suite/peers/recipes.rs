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
