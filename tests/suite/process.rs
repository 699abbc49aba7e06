//! The program behaves as it does untraced, and nothing of it is left behind.

use crate::support::{Scratch, text};

const ENGINES: [&str; 2] = ["fast", "ptrace"];

#[test]
fn signals_faults_forks_and_generated_code() {
    let scratch = Scratch::build("cc -O0 -g -pthread $F/programs/process.c");
    for mode in ["thread", "alarm", "realtime", "trap", "fault", "fork", "shared", "generated", "affinity"] {
        let untraced = scratch.shell(&format!("./a.out {mode}")).exits(5);
        for engine in ENGINES {
            let stepped = scratch.json(&format!("a.out var --all --quiet --engine {engine} -- {mode}")).exits(0);
            assert_eq!(
                (&stepped.stderr, &stepped.summary()["program_exit"]),
                (&untraced.stdout, &5.into()),
                "{mode} {engine}"
            );
            assert_eq!(
                scratch.json(&format!("a.out var seen --at process.c:17 --engine {engine} -- {mode}")).readings(),
                if mode == "fork" { &["1", "2", "2", "3"][..] } else { &["1", "2", "3"] },
                "{mode} {engine}"
            );
        }
    }
}

#[test]
fn every_thread_is_observed_and_none_is_disturbed_even_after_exec() {
    let scratch = Scratch::build("cc -O0 -g -pthread $F/programs/threads.c");
    for (engine, arguments) in ENGINES.into_iter().flat_map(|engine| [(engine, ""), (engine, " -- exec")]) {
        let run = scratch
            .json(&format!("a.out var amount --at threads.c:14 --expect mine --engine {engine}{arguments}"))
            .exits(0)
            .says("total 250, shell 3");
        let seen: Vec<_> = run
            .records("observation")
            .iter()
            .map(|found| (found["thread"].as_u64().unwrap() - 3, text(&found["value"])))
            .collect();
        assert!(seen.len() == 100 && seen.iter().all(|(worker, value)| worker.to_string() == *value), "{run}");
    }
    scratch.json("a.out var --all --quiet").exits(0).says("total 250, shell 3");
}

#[test]
fn both_engines_give_the_same_records() {
    for build in
        ["cc -O0 -g $F/programs/parse.c", "cc -O2 -g $F/programs/sort.c", "cc -O2 -g -w $F/programs/mixed.c -lm"]
    {
        let scratch = Scratch::build(build);
        let [fast, ptrace] =
            ENGINES.map(|engine| scratch.json(&format!("a.out var --all --max-steps 3000 --engine {engine}")).stdout);
        assert!(fast.lines().count() > 200 && fast == ptrace, "{build}");
    }
}

#[test]
fn libraries_are_followed_through_dlopen_and_dlclose() {
    let scratch = Scratch::build(
        "cc -g -DLIBRARY -shared -fPIC $F/programs/library.c -o liblinked.so
         cc -g -DLIBRARY -shared -fPIC -Wl,-Bsymbolic $F/programs/library.c -o loaded.so
         cc -g $F/programs/library.c -L. -llinked -ldl -Wl,-rpath,'$ORIGIN'",
    );
    let readings = |subject: &str| {
        scratch.json(&format!("a.out var {subject} --at library.c:8 -- ./loaded.so")).exits(0).readings()
    };
    assert_eq!(readings("amount"), ["1", "100", "101"]);
    assert_eq!(readings("counter"), ["21", "110", "111"], "the executable has its own copy of the first");
    assert_eq!(readings("slot"), ["2", "101", "102"]);
    assert_eq!(scratch.json("a.out var slot --at library.c:6 -- ./loaded.so").readings(), ["1", "error", "error"]);
    assert_eq!(scratch.json("a.out var counter").readings(), ["10", "20", "21"]);
}

#[test]
fn an_instruction_that_a_signal_interrupts_is_observed_once() {
    let scratch = Scratch::new();
    scratch.write("t.c", "#include <signal.h>\n#include <sys/mman.h>\nint *page;\nvoid mend(int s) { mprotect(page, 4096, 3); }\n\
                          void store(int *p, int v) {\n *p = v; }\nvoid (*volatile call)(int *, int) = store;\n\
                          int main(void) { signal(SIGSEGV, mend); page = mmap(0, 4096, 0, 34, -1, 0); call(page, 1); call(page, 2); }");
    for engine in ENGINES {
        assert_eq!(scratch.json(&format!("t.c var v --at t.c:6 --engine {engine}")).readings(), ["1", "2"]);
    }
}

#[test]
fn input_output_arguments_and_a_crash_pass_through() {
    let scratch = Scratch::new();
    scratch.write("t.c", "#include <stdio.h>\nint main(int n, char **v) {\n int got = getchar();\n printf(\"%s\\n\", v[1]); fflush(0);\n return *(int *)0; }");
    scratch
        .shell("echo A | dwcheck t.c var got --at t.c:4 --cc 'cc -O0' -- 'two words'")
        .exits(0)
        .says("got = 65")
        .says("two words\n")
        .says("killed by SIGSEGV");
}

#[test]
fn a_limit_or_an_interrupt_reports_so_far_and_leaves_no_process() {
    let scratch = Scratch::new();
    scratch.write("t.c", "#include <stdio.h>\n#include <unistd.h>\nint main(void) {\n int child = fork();\n if (!child) for (;;) pause();\n\
                          FILE *f = fopen(\"new\", \"w\"); fprintf(f, \"%d %d\", getpid(), child); fclose(f); rename(\"new\", \"pids\");\n\
                          for (volatile int n = 0;;) n = 1; }");
    scratch.shell("cc -g t.c").exits(0);
    let interrupt = "& until [ -e pids ]; do sleep 0.05; done; kill -TERM $!; wait $!";
    for (ending, reason) in
        [("--max-steps 500", "--max-steps"), ("--timeout 2", "time limit"), (interrupt, "interrupted")]
    {
        let run =
            scratch.shell(&format!("rm -f pids; dwcheck a.out var child --format json {ending}")).exits(2).says(reason);
        assert!(run.summary()["complete"] == false && !run.readings().is_empty(), "{run}");
        for pid in String::from_utf8(scratch.read("pids")).unwrap().split(' ') {
            let is_alive =
                || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
            assert!(
                (0..500).any(|_| !is_alive() || {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                    false
                }),
                "{ending}"
            );
        }
    }
}

#[test]
fn a_cold_line_in_a_hot_function_is_still_reached() {
    let scratch = Scratch::new();
    scratch.write("t.c", "int sink;\nvoid hot(int n) {\n if (n % 30000 == 1)\n  sink = n;\n}\nint main(void) { for (int i = 0; i < 70000; i++) hot(i); }");
    let run = scratch.json("t.c var n --at t.c:4 --cc 'cc -O0'").exits(0);
    assert_eq!(run.readings(), ["1", "30001", "60001"]);
    assert_eq!(
        run.records("observation").iter().map(|found| found["call"].as_u64()).collect::<Vec<_>>(),
        [Some(2), None, None]
    );
}

#[test]
fn a_program_that_stops_itself_waits_to_be_continued() {
    let scratch = Scratch::new();
    scratch.write("t.c", "#include <signal.h>\n#include <stdio.h>\n#include <unistd.h>\nint main(void) {\n int me = getpid();\n\
                          if (!fork()) { usleep(200000); dprintf(1, \"woken, \"); while (!kill(me, SIGCONT)) usleep(9999); _exit(0); }\n\
                          raise(SIGSTOP);\n puts(\"then on\"); }");
    scratch.json("t.c var me --quiet --cc 'cc -O0'").exits(0).says("woken, then on");
}

#[test]
fn signals_around_system_calls_arrive_as_they_do_untraced() {
    let scratch = Scratch::build("cc -O0 -g -pthread $F/programs/kernel.c");
    for mode in ["raise", "ignored", "inherit", "exit"] {
        let untraced = scratch.shell(&format!("./a.out {mode}")).exits(0).says("ok").stdout;
        for _ in 0..5 {
            assert_eq!(scratch.json(&format!("a.out var --all --quiet -- {mode}")).exits(0).stderr, untraced, "{mode}");
        }
    }
}

#[test]
fn a_library_that_is_loaded_again_uses_each_expected_value_once() {
    let scratch = Scratch::build(
        "cc -g -DLIBRARY -shared -fPIC $F/programs/library.c -o liblinked.so; cp liblinked.so loaded.so
         cc $F/programs/library.c -L. -llinked -ldl -Wl,-rpath,'$ORIGIN'",
    );
    scratch.write("expected", "library.c:8: amount = 1, 100, 101").json("a.out check expected -- ./loaded.so").exits(0);
}
