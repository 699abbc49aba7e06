//! The same values however a program was built and its debug info packed.

use crate::support::Scratch;

const RECIPES: [&str; 22] = [
    "clang-22 -gdwarf-4 $S",
    "clang-22 -gdwarf64 $S",
    "clang-22 -static $S",
    "clang-22 -fno-pie -no-pie $S",
    "clang-22 -gz=zlib $S",
    "clang-22 -fuse-ld=lld -ffunction-sections -Wl,--gc-sections $S",
    "clang-22 -fuse-ld=lld -flto $S",
    "clang-22 $S; llvm-objcopy-22 --compress-debug-sections=zstd a.out",
    "clang-22 -gsplit-dwarf -c $S -o a.o; clang-22 a.o",
    "clang-22 -gsplit-dwarf -c $S -o a.o; clang-22 a.o; llvm-dwp-22 -e a.out -o a.out.dwp; rm a.dwo",
    "clang-22 $S; objcopy --only-keep-debug a.out a.debug; objcopy -S --add-gnu-debuglink=a.debug a.out",
    "gcc -Wl,--build-id=none $S; mkdir .debug; objcopy --only-keep-debug a.out .debug/a; objcopy -S --add-gnu-debuglink=.debug/a a.out",
    "gcc $S; cp a.out b.out; dwz -m common.debug a.out b.out",
    "gcc $S; cp a.out b.out; dwz --dwarf-5 -m common.debug a.out b.out",
    "gcc -gdwarf-2 $S",
    "gcc -gdwarf-3 -gz=zlib-gnu $S",
    "gcc -static-pie $S",
    "gcc -flto $S",
    "gcc -gsplit-dwarf -c $S -o a.o; gcc a.o",
    "gcc -gdwarf-4 -gsplit-dwarf -c $S -o a.o; gcc a.o",
    "gcc -fno-asynchronous-unwind-tables $S",
    "gcc -shared -fPIC -Dmain=entry $S -o libcase.so; echo 'int entry(void); int main(void) { return entry(); }' > m.c; gcc m.c -L. -lcase -Wl,-rpath,'$ORIGIN'",
];

#[test]
fn an_entry_value_reads_the_same_in_every_build() {
    for recipe in RECIPES {
        let scratch = Scratch::build(&recipe.replace("$S", "-w -O2 -g $F/cases/clean-entry-value-no-call-site.c"));
        let run = scratch.json("a.out var ticket --at clean-entry-value-no-call-site.c:6");
        assert_eq!(run.readings(), ["41", "-7"], "{recipe}: {run}");
    }
}

#[test]
fn gcc_location_views_in_split_units() {
    for version in [4, 5] {
        let scratch =
            Scratch::build(&format!("gcc -O2 -g -gdwarf-{version} -gsplit-dwarf -c $F/programs/views.c; gcc views.o"));
        assert_eq!(scratch.json("a.out check --no-initializers").exits(0).summary()["checked"], 4);
    }
}

#[test]
fn split_type_units_in_dwo_and_dwp_files() {
    let split = "clang++-22 -g -gsplit-dwarf -fdebug-types-section -c $F/programs/values.cpp -o a.o; clang++-22 a.o";
    for packing in ["", "; llvm-dwp-22 -e a.out -o a.out.dwp; rm a.dwo"] {
        Scratch::build(&format!("{split}{packing}")).json("a.out check").exits(0);
    }
    Scratch::build(&format!("{split}; rm a.dwo")).text("a.out var five").exits(2).says("a.dwo is missing");
}

#[test]
fn a_system_library_is_found_by_build_id_when_it_is_asked_for() {
    let scratch = Scratch::new();
    scratch
        .write(
            "t.c",
            "#include <stdlib.h>\nint main(void) { void *volatile p = malloc(1234); p = malloc(-1);\n return 0; }",
        )
        .shell("gcc -g t.c")
        .exits(0);
    scratch.text("a.out var bytes --in __libc_malloc").exits(2);
    assert_eq!(scratch.json("a.out var bytes --in __libc_malloc --library libc.so").readings()[0], "1234");
    assert_eq!(scratch.json("a.out var errno --at t.c:3 --library libc.so").readings(), ["12"]);
}
