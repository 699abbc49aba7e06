//! The prompt on C++, under both compilers.

use crate::prompt::{printed, session};

#[test]
fn finish_follows_the_calling_convention() {
    let returns = [
        ("packed", "{c = 97 'a', i = 3}"),
        ("wide", "{x = 3.5}"),
        ("mixed", "{i = 3, d = 0.5}"),
        ("large", "{a = 1, b = 2, c = 3}"),
        ("derived", "{<Base> = {a = 3}, f = 2.0}"),
        ("copied", "{a = 3}"),
        ("holder", "{inner = {a = 3}}"),
        ("four", "{1.0, 2.0, 3.0, 4.0}"),
        ("bits", "{false, true, false, true}"),
    ];
    let breakpoints: String = returns.iter().map(|(function, _)| format!("tb {function}; ")).collect();
    for compiler in ["g++", "clang++-22"] {
        let commands =
            format!("{breakpoints}r; {}b 31; c; p many[69]; p many[68]; p many.size()", "fin; c; ".repeat(8) + "fin; ");
        let run = session(&format!("$F/programs/returns.cpp debug --cc '{compiler} -O0'"), &commands).exits(0);
        let shown = run.stdout.lines().filter_map(|line| line.strip_prefix("Value returned is ")?.split_once(" = "));
        assert_eq!(shown.map(|(_, value)| value).collect::<Vec<_>>(), returns.map(|(_, value)| value), "{run}");
        assert_eq!(printed(&run), ["many[69] = true", "many[68] = false", "many.size() = 70"]);
    }
}
