//! Unusable input gets status 2 and a message with the cause and the cure.

use object::{Object, ObjectSection};

use crate::fuzz::setting;
use crate::support::Scratch;

#[test]
fn each_refusal_names_its_cause() {
    let scratch = Scratch::build(
        "cc $F/compiled/less.s; cc -c $F/compiled/less.s; cc -s $F/compiled/less.s -o stripped; cp a.out locked; chmod -x locked",
    );
    let image = scratch.read("a.out");
    scratch
        .write("empty", "")
        .write("script", "#!/bin/sh\n")
        .write("cut", &image[..image.len() / 2])
        .write("arm", [&image[..18], &[183, 0], &image[20..]].concat());
    for (arguments, cause) in [
        ("absent var c", "No such file"),
        ("empty var c", "is empty"),
        ("script var c", "not an ELF file"),
        ("cut var c", "truncated"),
        ("arm var c", "Aarch64"),
        (". var c", "directory"),
        ("stripped var c", "build it with -g"),
        ("stripped locs", "build it with -g"),
        ("locked var c", "chmod +x"),
        ("less.o var c", "cannot be run"),
        ("a.out var snik", "did you mean `sink`"),
        ("a.out var c --in compaer", "did you mean `compare`"),
        ("a.out var c --at les.c:4", "did you mean `less.c`"),
        ("a.out var c --at less.c:400", "no code at or after line 400"),
        ("a.out var c --at less.c:8", "no variable named `c` is in scope"),
        ("a.out var 'c['", "expected an expression"),
        ("a.out var '*c'", "not an array or a pointer"),
        ("a.out var c --expect 'a < z'", "no variable named `z`"),
        ("a.out var c --cc gcc", "--cc builds source files"),
        ("$F/programs/less.c var c --cc no-such-compiler", "cannot run no-such-compiler"),
        ("var c", "name the program before the command"),
        ("a.out locs >/dev/full", "No space left"),
    ] {
        scratch.text(arguments).exits(2).says(cause);
    }
}

#[test]
fn forbidden_ptrace_is_explained() {
    let scratch = Scratch::new();
    scratch.write("deny.c", "#include <errno.h>\n#include <linux/filter.h>\n#include <linux/seccomp.h>\n#include <sys/prctl.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n\
        int main(int n, char **v) { struct sock_filter rules[] = { BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),\n\
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW) }; struct sock_fprog filter = { 4, rules };\n\
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter); execvp(v[1], v + 1); }");
    scratch.shell("cc deny.c -o deny; ./deny dwcheck $F/compiled/less.s var c").exits(2).says("--cap-add=SYS_PTRACE");
}

#[test]
fn damaged_debug_info_never_panics_or_hangs() {
    let scratch = Scratch::build("cc -O2 -g $F/programs/parse.c -o good; cp good a.out");
    let image = scratch.read("good");
    let file = object::File::parse(&*image).unwrap();
    let is_debug = |name: &str| name.starts_with(".debug_");
    let sections: Vec<(u64, u64)> = file
        .sections()
        .filter(|section| section.name().is_ok_and(is_debug))
        .filter_map(|section| section.file_range())
        .collect();
    let mut random = fastrand::Rng::with_seed(setting("DWCHECK_SEED", 6));
    for round in 0..setting("DWCHECK_MUTATIONS", 150) as usize {
        let mut damaged = image.clone();
        for _ in 0..random.usize(1..5) {
            let (start, size) = sections[random.usize(..sections.len())];
            damaged[(start + random.u64(..size)) as usize] = [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)];
        }
        // Another thread's child could still hold a file that we wrote ourselves open, and it would then not start.
        let run = scratch.write("damaged", damaged).shell(&format!(
            "cat damaged > a.out; timeout 60 dwcheck a.out {} --format json",
            ["var --all", "locs", "lint --run", "stats", "diff $F/programs/parse.c --cc cc"][round % 9 % 5]
        ));
        assert!(
            if run.status == 2 {
                run.stderr.contains("error: ")
            } else {
                run.status < 2 && run.summary()["complete"] == true
            },
            "round {round}: exit {} {}",
            run.status,
            run.stderr
        );
    }
}

#[test]
fn a_compression_bomb_is_refused_before_it_is_inflated() {
    let scratch = Scratch::build("cc -g -gz=zlib $F/programs/parse.c");
    let mut image = scratch.read("a.out");
    let (start, _) =
        object::File::parse(&*image).unwrap().section_by_name(".debug_info").unwrap().file_range().unwrap();
    image[start as usize + 8..][..8].copy_from_slice(&(1_u64 << 30).to_le_bytes());
    scratch.write("bomb", image).text("bomb stats").exits(2).says("times its size");
}

#[test]
fn a_damaged_unit_hides_no_other_and_is_never_passed_over() {
    let scratch = Scratch::new();
    scratch
        .write("a.c", "int first(int x) { return x; }")
        .write("b.c", "int main(void) {\n  int y = 3;\n  return y - 3;\n}");
    scratch.shell("cc -g a.c b.c").exits(0);
    let mut image = scratch.read("a.out");
    let (start, _) =
        object::File::parse(&*image).unwrap().section_by_name(".debug_info").unwrap().file_range().unwrap();
    image[start as usize + 12] = 0x7f;
    scratch.write("damaged", image).shell("cat damaged > a.out").exits(0);
    for (command, shown) in
        [("var y", "= 3"), ("locs", "y"), ("stats", "b.c"), ("lint", "checked"), ("debug < commands", "y = 3")]
    {
        scratch
            .write("commands", "b b.c:3\nr\np y\n")
            .text(&format!("a.out {command}"))
            .exits(2)
            .says(shown)
            .says("error: ");
    }
}
