//! Tests against live compilers, debuggers and validators.

mod builds;
mod diff;
mod gdb;
mod page;
mod prompt;
mod recipes;
mod salvage;
mod scenarios;
mod terminal;

use dwcheck::internal::Features;

use crate::initializers::is_not_tempted;
use crate::lock_step::in_lock_step;
use crate::support::{cases, json, passes};

#[test]
fn cpp_values_and_exceptions() {
    for compiler in
        ["g++", "clang++-22", "g++ -gdwarf-4 -fdebug-types-section", "clang++-22 -fdebug-types-section", "g++ -flto"]
    {
        passes("programs/values.cpp", &format!("{compiler} -O0"), 15);
    }
}

#[test]
fn c_values_from_clang() {
    passes("programs/values.c", "clang-22 -O0", 38);
    passes("programs/loops.c", "clang-22 -O0", 10);
}

#[test]
fn c_and_cpp_that_would_raise_false_alarms() {
    for level in ["-O0", "-O2"] {
        is_not_tempted("tempting.c", &format!("clang-22 {level}"));
        is_not_tempted("tempting.cpp", &format!("clang++-22 {level}"));
        is_not_tempted("tempting.cpp", &format!("g++ {level}"));
    }
}

#[test]
fn cpp_code_in_lock_step() {
    in_lock_step("clang++-22 -O2 $F/programs/values.cpp", Features::detect(), 0.01);
}

#[test]
fn every_case_is_right_without_optimization() {
    let tests = json("test $F/cases --cc 'clang-22 -O0'").exits(0).records("test");
    assert!(tests.len() == 60 && tests.iter().all(|test| test["result"] == "PASS"));
}

#[test]
fn every_case_is_judged_alike_from_its_live_compiler() {
    for case in cases() {
        json(&format!("test $F/cases/{} --cc '{}'", case.file, case.compiler)).exits(0);
    }
}
