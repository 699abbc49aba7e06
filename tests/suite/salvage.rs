//! `salvage`: its suggestions are put in place of the compiler's, and must give the right values.

use serde_json::Value;

use crate::support::{Case, Scratch, cases, json, text};

/// The relation is in the case's comment, and the reference is its source.
pub fn suggestion_for(case: &Case) -> Option<Value> {
    let by_run = case.file.ends_with(".c") && !["bitint", "clobbered"].iter().any(|word| case.file.contains(word));
    let reference = if by_run { format!("--reference $F/cases/{}", case.file) } else { String::new() };
    let run =
        json(&format!("{} salvage {} --at {}:{} {reference}", case.assembly(), case.variable, case.file, case.line));
    run.records("suggestion").into_iter().next()
}

pub fn wrong_cases() -> impl Iterator<Item = Case> {
    cases().into_iter().filter(|case| !case.file.starts_with("clean-") && case.right != case.dwarf_gives)
}

#[test]
fn wrong_values_in_the_corpus_are_repaired() {
    let mut unrepaired = Vec::new();
    for case in wrong_cases() {
        let Some(suggestion) = suggestion_for(&case) else {
            unrepaired.push(case.file);
            continue;
        };
        let run = json(&format!(
            "{} {} --location '{}'",
            case.assembly(),
            case.at_its_line(),
            text(&suggestion["expression"])
        ));
        assert_eq!(run.readings(), case.right, "{}: {suggestion}", case.file);
    }
    assert!(unrepaired.len() <= 9, "{unrepaired:?}");
}

#[test]
fn a_suggestion_is_shown_in_three_forms_with_its_evidence() {
    let scratch = Scratch::new();
    let run =
        scratch.text("$F/compiled/less.s salvage c").exits(0).says("compiler: rdi < rsi").says("wrong at 3 stops");
    run.says("right by construction, and confirmed on 6 stops");
    let suggestion = json("$F/compiled/less.s salvage c --at less.c:4").records("suggestion").remove(0);
    for form in ["expression", "di_expression"] {
        let run = json(&format!("eval '{}' --reg rdi=-1 --reg rsi=2", text(&suggestion[form])));
        assert_eq!(run.records("evaluation")[0]["value"], "0", "{run}");
    }
    scratch.text("$F/compiled/less.s var c").exits(1).says("salvage c");
}

#[test]
fn counters_are_recovered_from_a_reference_a_recurrence_or_a_list() {
    let counters = "$F/compiled/counters.s salvage";
    for (variable, line) in [("ahead", 8), ("scaled", 13), ("place", 18), ("triangle", 23), ("cell", 29), ("level", 34)]
    {
        let run = json(&format!(
            "{counters} {variable} --at counters.c:{line} --reference $F/programs/counters.c --no-initializers"
        ))
        .exits(0);
        let suggestion = run.records("suggestion").pop().unwrap_or_else(|| panic!("{variable}: {run}"));
        assert!(
            suggestion["basis"] == "run" && suggestion["right"] == 0 && suggestion["confirmed"].as_u64() > Some(20),
            "{run}"
        );
        // Other arguments make other loops, which a formula that only memorized the run would get wrong.
        let at = format!("var {variable} --at counters.c:{line}");
        let fixed =
            json(&format!("$F/compiled/counters.s {at} --location '{}' -- a b", text(&suggestion["expression"])));
        assert_eq!(
            fixed.readings(),
            json(&format!("$F/programs/counters.c {at} --cc cc -- a b")).readings(),
            "{suggestion}"
        );
    }
    let by_recurrence = json(&format!("{counters} scaled --at counters.c:13 --expect '{{11,+,12}}'")).exits(0);
    assert_eq!(by_recurrence.records("suggestion").len(), 1, "{by_recurrence}");
    let by_list = json(
        "$F/compiled/lsr-narrow-derived-iv.s salvage mark --at lsr-narrow-derived-iv.c:7 --expect '100, 109, 118, 127, 136'",
    );
    assert_eq!(by_list.records("suggestion")[0]["confirmed"], 5);
}

#[test]
fn no_ops_are_removed() {
    let run = json("$F/compiled/counters.s salvage both --no-initializers --reference $F/programs/counters.c").exits(0);
    let simpler = run
        .records("suggestion")
        .into_iter()
        .find(|it| it["basis"] == "simplification")
        .unwrap_or_else(|| panic!("{run}"));
    assert!(simpler["size"].as_u64() < simpler["compiler"]["size"].as_u64(), "{run}");
}

#[test]
fn what_cannot_be_recovered_says_why_and_the_rest_is_ranked() {
    let scratch = Scratch::new();
    scratch
        .text("$F/compiled/stale-block-removed.s salvage hops --reference $F/cases/stale-block-removed.c")
        .says("too few different values");
    scratch.write(
        "dead.c",
        "int rand(void);\nint main(void) {\n  int a = rand();\n  int c = a + 1;\n  rand();\n  return 0;\n}\n",
    );
    scratch.text("dead.c salvage c --cc 'cc -O2 -fno-var-tracking'").says("operand `a` is optimized out");
    scratch.text("$F/compiled/counters.s salvage cell").exits(2).says("--reference");
    let ranked =
        json("$F/compiled/counters.s salvage --reference $F/programs/counters.c").exits(0).records("opportunity");
    let gains: Vec<u64> = ranked.iter().map(|it| it["gain"].as_u64().unwrap()).collect();
    assert!(gains.len() >= 4 && gains.is_sorted_by(|left, right| left >= right), "{ranked:?}");
}

const TYPES: [&str; 12] = [
    "signed char",
    "unsigned char",
    "short",
    "unsigned short",
    "int",
    "unsigned",
    "long",
    "unsigned long",
    "__int128",
    "unsigned __int128",
    "float",
    "double",
];

fn random_expression(random: &mut fastrand::Rng, types: &[&str; 3], depth: u32, is_integer: bool) -> String {
    let is_float = |name: &str| TYPES[10..].contains(&name);
    let mut operand = |is_integer| random_expression(&mut random.fork(), types, depth - 1, is_integer);
    if depth == 0 {
        let at = random.usize(..4);
        return match types.get(at) {
            None => random.choice(["1", "7", "(-3)", "255u", "0x80000000u", "5000000000"]).unwrap().into(),
            Some(name) if is_integer && is_float(name) => format!("({} > 0)", ["a", "b", "d"][at]),
            Some(_) => ["a", "b", "d"][at].into(),
        };
    }
    let (left, right, whole, other) = (operand(is_integer), operand(is_integer), operand(true), operand(true));
    match random.u8(..9) {
        0 | 1 => format!("({left} {} {right})", random.choice(["+", "-", "*", "/"]).unwrap()),
        2 => format!("({whole} {} {other})", random.choice(["%", "&", "|", "^", "&&", "||"]).unwrap()),
        3 => format!("({whole} {} ({other} & 31))", random.choice(["<<", ">>"]).unwrap()),
        4 | 5 => format!("({left} {} {right})", random.choice(["<", "<=", ">", ">=", "==", "!="]).unwrap()),
        6 => format!("({whole} ? {left} : {right})"),
        7 => format!("(({}){left})", random.choice(&TYPES[..if is_integer { 10 } else { 12 }]).unwrap()),
        _ => format!("({}{whole})", random.choice(["-", "~", "!"]).unwrap()),
    }
}

/// Each suggestion is run beside the source evaluator at every stop. The callers leave garbage above narrow arguments.
#[test]
fn random_relations_compile_to_expressions_that_agree_with_the_source() {
    let (mut random, mut source, mut calls) = (fastrand::Rng::with_seed(6), String::new(), String::new());
    const FUNCTIONS: usize = 300;
    for number in 0..FUNCTIONS {
        let types: [&str; 3] = std::array::from_fn(|_| *random.choice(&TYPES).unwrap());
        let (result, depth) = (random.choice(&TYPES).unwrap(), random.u32(1..4));
        let relation = random_expression(&mut random, &types, depth, false);
        let [a, b, d] = types;
        source += &format!("__attribute__((noipa)) void f{number}({a} a, {b} b, {d} d) {{\n  {result} c;\n");
        source +=
            &format!("  __asm__ volatile(\"nop\" : : \"X\"(a), \"X\"(b), \"X\"(d)); // dwcheck: c = {relation}\n}}\n");
        let passed = types.map(|name| if TYPES[..6].contains(&name) { "long" } else { name });
        let value = |name: &str, index: &str| match TYPES.iter().position(|known| *known == name).unwrap() {
            at @ ..6 => format!(
                "(long)(edge[{index}] >> (128 - {0}) & ((1ul << {0}) - 1) | 0xa5a5a5a5a5a5a5a5ul << {0})",
                8 << (at / 2)
            ),
            6 | 7 => format!("edge[{index}] >> 64"),
            8 | 9 => format!("edge[{index}]"),
            _ => format!("real[{index}]"),
        };
        let arguments = [value(a, "i % 7"), value(b, "i / 7"), value(d, "(i + i / 7) % 7")].join(", ");
        calls += &format!("    ((void (*)({}))hide(f{number}))({arguments});\n", passed.join(", "));
    }
    source += "#define TOP ((unsigned __int128)1 << 127)\n";
    source += "unsigned __int128 edge[] = {0, -1, TOP, TOP - 1, TOP >> 7, TOP / 3, 5 | TOP >> 63};\n";
    source += "double real[] = {0, -1, 1e30, 0.1, 2147483648.0, -2.5, __builtin_nan(\"\")};\n";
    source += "__attribute__((noipa)) void *hide(void *function) { return function; }\n";
    source += &format!(
        "__attribute__((optimize(0))) int main(void) {{\n  for (int i = 0; i < 49; i++) {{\n{calls}  }}\n}}\n"
    );
    let scratch = Scratch::new();
    scratch.write("random.c", source).shell("cc -O1 -g -w random.c").exits(0);
    let run = scratch.json("a.out salvage c").exits(0);
    assert_eq!(run.records("unrecoverable"), [] as [Value; 0]);
    let suggestions = run.records("suggestion");
    assert!(suggestions.iter().all(|it| it["basis"] == "construction" && it["confirmed"] == it["missing"]), "{run}");
    assert!(suggestions.iter().filter(|it| it["confirmed"] != 0).count() > FUNCTIONS * 9 / 10, "{run}");
}
