//! Fuzz targets for the parsers that are ours, driven by seeded mutations of valid text. `DWCHECK_MUTATIONS` makes them
//! run longer, and `DWCHECK_SEED` elsewhere.

use std::path::Path;

use dwcheck::internal::{
    Assembled, Baseline, Coverage, DebugValue, Expectation, Expr, Source, Test, Whereabouts, from_file,
};

use crate::peer_formats::{GUALITY, PROGRAM};
use crate::support::{Scratch, fixture};

const SPLINTERS: [&str; 30] = [
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    "\"",
    "'",
    "\\",
    ",",
    ":",
    "-",
    "!",
    "*",
    "\n",
    " ",
    "é",
    "\u{feff}",
    "\r",
    "0x",
    "0",
    "-1",
    "4294967295",
    "99999999999999999999999999999999999999999",
    "1e999",
    "((((((((",
    "&a ",
    "*a",
    "---\n",
    "\0",
];

pub fn setting(name: &str, otherwise: u64) -> u64 {
    std::env::var(name).map_or(otherwise, |text| text.parse().unwrap())
}

/// `accepts` must not panic or hang. It must take each sample, and refuse some mutations.
fn fuzz(samples: &[&str], accepts: impl Fn(&str) -> bool) {
    assert!(samples.iter().all(|sample| accepts(sample)));
    let (mut random, mut refused) = (fastrand::Rng::with_seed(setting("DWCHECK_SEED", 1)), 0);
    for _ in 0..10 * setting("DWCHECK_MUTATIONS", 150) {
        let mut text: Vec<char> = random.choice(samples).unwrap().chars().collect();
        for _ in 0..random.usize(1..5) {
            let start = random.usize(..=text.len());
            let span = start..text.len().min(start + random.usize(..12));
            let new: Vec<char> = match random.u8(..8) {
                0 => text[span.clone()].repeat(random.usize(2..300)),
                1 | 2 => Vec::new(),
                3 => random.choice(samples).unwrap().chars().skip(random.usize(..40)).take(15).collect(),
                _ => random.choice(SPLINTERS).unwrap().chars().collect(),
            };
            text.splice(if random.bool() { span } else { start..start }, new);
        }
        let text = String::from_iter(text);
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| accepts(&text)));
        refused += u64::from(!result.unwrap_or_else(|_| panic!("on {text:?}")));
    }
    assert!(refused > 0);
}

fn fuzz_file(name: &str, samples: &[&str], accepts: impl Fn(&Path) -> bool) {
    let scratch = Scratch::new();
    fuzz(samples, |text| accepts(&scratch.write(name, text).path(name)));
}

/// The message is written too, since it cuts the text at the mistake.
fn is_ok<T>(result: Result<T, impl ToString>) -> bool {
    result.map_err(|error| error.to_string()).is_ok()
}

#[test]
fn expressions() {
    let samples = [
        "(unsigned char)p->a[i + 1].b >> 2 < -'x' ? 1.5e3f : sizeof(struct s *)",
        "x.0 as u8 & 0b1_u8 | ns::y",
        "{0,+,{1,+,n}}",
    ];
    fuzz(&samples, |text| is_ok(Expr::parse(text)));
}

#[test]
fn expectations() {
    let samples = [
        "xfail(clang >= 19 -O2, !gcc) c ?= a < b",
        "i = 1, 2, optimized-out",
        "s = {a = 1, b = \"x\"}",
        "c is writable",
        "c has DW_OP_breg5 RDI+0, DW_OP_stack_value",
    ];
    fuzz(&samples, |text| is_ok(Expectation::parse(text)));
    fuzz_file("e.dwcheck", &["# a\na.c:3: c = a < b; d = 1\n"], |path| is_ok(from_file(path)));
    fuzz_file("e.c", &["int x; // dwcheck: x = 1; y = 2\n/* dwcheck: z = 3 */\nint z;\n"], |path| {
        is_ok(from_file(path))
    });
}

#[test]
fn dwarf_and_llvm_text() {
    let dwarf = [
        "DW_OP_entry_value(DW_OP_reg5 RDI), DW_OP_const1s -3, DW_OP_bra +1, DW_OP_nop, DW_OP_stack_value, DW_OP_piece 0x4",
    ];
    fuzz(&dwarf, |text| is_ok(Assembled::parse(text).map(|parsed| parsed.decode(None).to_string())));
    let llvm = [
        "DBG_VALUE_LIST !9, !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_LLVM_convert, 32, DW_ATE_signed, DW_OP_stack_value, DW_OP_LLVM_fragment, 0, 32), $edi",
    ];
    fuzz(&llvm, |text| is_ok(DebugValue::parse(text).map(|parsed| parsed.expression().to_string())));
}

#[test]
fn guality() {
    fuzz_file("g.c", &[GUALITY], |path| is_ok(from_file(path)));
}

#[test]
fn dexter() {
    let commands =
        "DexExpectWatchValue('n', -1.5e-3, address('A', 4), from_line=ref('body') + 1) DexLimitSteps('n', 2, on_line=3)
        DexExpectProgramState({'frames': [{'watches': {'n': {'value': \"1\"}}}]}, times=1) DexExpectStepOrder(1, 2)";
    let script = "---\n!where {lines: !range [!label body - 1, 9]}:\n  !value p: {x: [0x8], '*': !float 1 +- 2}\n  !and {for_hit_count: 1}: !then finish\n  !step never: [3]\n...";
    let samples = [commands, script].map(|test| format!("{}\n{test}", PROGRAM.lines().nth(2).unwrap()));
    fuzz_file("t.c", &samples.each_ref().map(String::as_str), |path| {
        let nowhere = Whereabouts { root: None, file_of_function: &|_| None };
        is_ok(Test::read(&Source::read(path).unwrap(), nowhere))
    });
}

#[test]
fn stored_results() {
    let stored = |name| std::fs::read_to_string(fixture(name)).unwrap();
    fuzz_file("b.json", &[&stored("baseline-v1.json")], |path| is_ok(Baseline::read(path)));
    fuzz(&[&stored("stats-v1.json")], |text| {
        Coverage::parse("stats.json".as_ref(), text).map(|it| it.changes_since(&it).all.len()).is_ok()
    });
}
