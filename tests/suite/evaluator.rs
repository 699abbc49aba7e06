//! The evaluator, on hand-built DWARF and on invented machines.

use dwcheck::internal::{Assembled, Kind, Number, Setting, evaluate};

use crate::support::{Scratch, cases, fixture, json, reading, text};

#[test]
fn every_operator_conforms() {
    let answers: Vec<serde_json::Value> =
        serde_json::from_slice(&std::fs::read(fixture("conformance/conformance.json")).unwrap()).unwrap();
    let shown: Vec<String> = answers.iter().map(|case| format!("'{}'", text(&case["show"]))).collect();
    let run = json(&format!("$F/conformance/conformance.s var {} --at conformance.c:3", shown.join(" ")));
    let (observations, findings) = (run.records("observation"), run.records("finding"));
    assert_eq!(observations.len(), 203);
    for (case, observation) in answers.iter().zip(&observations) {
        let is_flagged =
            findings.iter().any(|finding| finding["variable"] == case["name"] && finding["level"] != "note");
        let wanted = text(case.get("convention").unwrap_or(&case["value"]));
        match wanted.as_str() {
            "error" => assert!(is_flagged, "{case} {observation}"),
            // No call site describes it, so it is what the register held on entry.
            _ if case["name"] == "v_entry_unknown" => {
                assert_eq!((reading(observation), &observation["marks"][0]), ("0".into(), &"recovered".into()))
            }
            _ => assert!(
                reading(observation) == wanted && is_flagged == (case["name"] == "v_piece_too_many"),
                "{case} {observation}"
            ),
        }
    }
}

fn value(expression: &str, arguments: &[(&str, Kind, i128)]) -> String {
    let arguments = arguments.iter().map(|&(name, kind, value)| (name.into(), Some(kind), value.to_string())).collect();
    evaluate(expression, &Setting { arguments, ..Setting::default() }).unwrap().0.value.unwrap()
}

#[test]
fn llvm_comparisons_follow_their_operands_types_at_every_boundary() {
    type Predicate = fn(&i128, &i128) -> bool;
    let operators: [(&str, Predicate); 6] =
        [("eq", i128::eq), ("ne", i128::ne), ("lt", i128::lt), ("le", i128::le), ("gt", i128::gt), ("ge", i128::ge)];
    for (bits, signed) in [8, 16, 32, 64].into_iter().flat_map(|bits| [(bits, true), (bits, false)]) {
        let (kind, top) = (Kind::Int { bits, signed }, 1i128 << (bits - 1));
        let edges =
            if signed { [-top, 1 - top, -1, 0, 1, top - 1] } else { [0, 1, top - 1, top, top + 1, 2 * top - 1] };
        for ((name, holds), (a, b)) in
            operators.iter().flat_map(|operator| edges.iter().flat_map(move |a| edges.map(|b| (operator, (*a, b)))))
        {
            let constant = format!("DW_OP_const{}, {}", if signed { 's' } else { 'u' }, b as u64);
            for second in ["DW_OP_LLVM_arg, 1", &constant] {
                let expression = format!(
                    "!DIArgList(a, b), !DIExpression(DW_OP_LLVM_arg, 0, {second}, DW_OP_{name}, DW_OP_stack_value)"
                );
                assert_eq!(
                    value(&expression, &[("a", kind, a), ("b", kind, b)]),
                    u8::from(holds(&a, &b)).to_string(),
                    "{kind} {a} {b} {expression}"
                );
            }
        }
    }
}

#[test]
fn a_chain_of_twenty_comparisons_joined_by_conversions() {
    let mut random = fastrand::Rng::with_seed(20);
    for _ in 0..200 {
        let start = random.i32(-2..3);
        let (mut operations, mut expected) = (String::new(), start);
        for _ in 0..20 {
            let (constant, is_less, extends_sign) = (random.i32(-1..2), random.bool(), random.bool());
            let (name, encoding) =
                (if is_less { "lt" } else { "ne" }, if extends_sign { "signed" } else { "unsigned" });
            operations += &format!(
                "DW_OP_consts, {constant}, DW_OP_{name}, DW_OP_LLVM_convert, 1, DW_ATE_{encoding}, DW_OP_LLVM_convert, 32, DW_ATE_signed, "
            );
            expected = i32::from(if is_less { expected < constant } else { expected != constant })
                * if extends_sign { -1 } else { 1 };
        }
        assert_eq!(
            value(&format!("i32 %a, !DIExpression({operations}DW_OP_stack_value)"), &[("a", Kind::I32, start.into())]),
            expected.to_string()
        );
    }
}

#[test]
fn typed_arithmetic_agrees_with_the_processor() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut edgy = || [0, 1, -1, i32::MIN, i32::MAX, random.i32(..), random.i32(-40..40)][random.usize(..7)];
    for _ in 0..500 {
        let (a, b) = (edgy(), edgy());
        let shift = u32::try_from(b).ok().filter(|count| *count < 32);
        for (name, expected) in [
            ("plus", Some(a.wrapping_add(b))),
            ("mul", Some(a.wrapping_mul(b))),
            ("div", (b != 0).then(|| a.wrapping_div(b))),
            ("mod", (b != 0).then(|| a.wrapping_rem(b))),
            ("shl", Some(shift.map_or(0, |count| a << count))),
            ("shr", Some(shift.map_or(0, |count| (a as u32 >> count) as i32))),
            ("shra", Some(a >> shift.unwrap_or(31))),
        ] {
            let expression = format!("consts {a}, convert i32, consts {b}, convert i32, {name}, stack_value");
            assert_eq!(
                evaluate(&expression, &Setting::default()).unwrap().0.value,
                expected.map(|value| value.to_string()),
                "{expression}"
            );
        }
    }
}

#[test]
fn floats_print_as_text_that_reads_back() {
    let mut random = fastrand::Rng::with_seed(2);
    for name in ["f16", "f32", "f64", "f80", "f128"] {
        let kind = Kind::named(name).unwrap();
        // The x87 format has an explicit integer bit.
        for value in (0..100).map(|_| Number::new(kind, random.u128(..) | u128::from(name == "f80") << 63)) {
            assert!(Number::parse(kind, &value.to_string()).unwrap().same_as(value), "{name} {value}");
        }
    }
}

#[test]
fn printed_locations_read_back_unchanged() {
    let scratch = Scratch::new();
    let listed = cases()
        .into_iter()
        .flat_map(|case| scratch.json(&format!("{} locs", case.assembly())).exits(0).records("location"));
    let texts: Vec<String> = listed
        .flat_map(|record| record["entries"].as_array().unwrap().clone())
        .map(|entry| text(&entry["expression"]))
        .collect();
    let stands_alone = |text: &&String| {
        !["DW_AT_", "addrx", "implicit_pointer", "parameter_ref"].iter().any(|word| text.contains(word))
    };
    assert!(texts.iter().filter(stands_alone).count() > 300);
    for text in texts.iter().filter(stands_alone) {
        assert_eq!(&Assembled::parse(text).unwrap().decode(None).to_string(), text);
    }
}

#[test]
fn random_bytes_never_panic_or_hang() {
    let mut random = fastrand::Rng::with_seed(3);
    let evaluated = (0..5_000).filter(|_| {
        let byte = |_| [random.u8(0x08..0x40), random.u8(0x90..0xaa), random.u8(..)][random.usize(..3)];
        evaluate(&hex::encode((0..12).map(byte).collect::<Vec<_>>()), &Setting::default()).is_ok()
    });
    assert!(evaluated.count() > 1_000);
}

#[test]
fn eval_narrates_text_bytes_and_mir() {
    let scratch = Scratch::new();
    for expression in [
        "DW_OP_breg5 0, DW_OP_lit3, DW_OP_lt, DW_OP_stack_value",
        "DW_OP_breg5 RDI+0, DW_OP_lit3, DW_OP_lt, DW_OP_stack_value",
        "75 00 33 2d 9f",
    ] {
        scratch
            .text(&format!("eval '{expression}' --reg rdi=-1"))
            .exits(0)
            .says("rdi < 3")
            .says("[0xffffffffffffffff (-1), 3]")
            .says("the value 1");
    }
    let result =
        |arguments: &str| text(&scratch.json(&format!("eval {arguments}")).exits(0).records("evaluation")[0]["value"]);
    assert_eq!(
        result(
            "'DBG_VALUE $rsp, 0, !\"x\", !DIExpression(DW_OP_plus_uconst, 8), debug-location !9' --reg rsp=16 --mem 24=77"
        ),
        "77"
    );
    assert_eq!(result("'DBG_VALUE $edi, $noreg, !12, !DIExpression()' --reg rdi=0x100000005"), "5");
    assert_eq!(
        result(
            "'DBG_VALUE_LIST !12, !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_LLVM_arg, 1, DW_OP_minus, DW_OP_stack_value), $rdi, 3' --reg rdi=1"
        ),
        "-2"
    );
    assert_eq!(
        result(
            "'#dbg_value(!DIArgList(i8 %a), !2, !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_plus_uconst, 1, DW_OP_stack_value), !3)' --arg a=127"
        ),
        "-128"
    );
    assert_eq!(result("'DW_OP_entry_value(DW_OP_reg5 RDI), DW_OP_stack_value' --entry-reg rdi=9"), "9");
    assert_eq!(result("'lit0, stack_value, piece 16'"), "0");
    scratch.text("eval 'lit1, plus'").exits(1).says("malformed-location");
    scratch.text("eval 'DW_OP_breg0 0'").exits(2).says("--reg rax=");
    scratch.text("eval 'DW_OP_lit1, DW_OP_pls'").exits(2).says("did you mean `DW_OP_plus`");
    scratch.text("eval 'DW_OP_skip -3'").exits(2).says("loops");
}
