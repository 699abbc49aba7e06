//! `debug` through a pipe.

use crate::support::{ROOT, Run, Scratch};

fn session(target: &str, commands: &str) -> Run {
    Scratch::new().write("commands", commands.replace("; ", "\n")).text(&format!("{target} < commands"))
}

fn journey(commands: &str) -> Run {
    session("$F/programs/journey.c debug --cc 'cc -O0'", commands)
}

fn lines_of_stops(run: &Run) -> Vec<u32> {
    let headings = run.stdout.lines().filter(|line| line.starts_with("step "));
    headings.map(|line| line.split(".c:").nth(1).unwrap().split(',').next().unwrap().parse().unwrap()).collect()
}

fn printed(run: &Run) -> Vec<&str> {
    run.stdout.lines().filter(|line| line.split_once(" = ").is_some_and(|(name, _)| !name.contains(' '))).collect()
}

#[test]
fn the_walk_through_goes_as_the_manual_says() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/debugging.md")).unwrap();
    let lines: Vec<&str> = page.split("```").nth(1).unwrap().lines().skip(2).collect();
    let commands: Vec<&str> = lines.iter().filter_map(|line| line.strip_prefix("(dwcheck) ")).collect();
    let run = session("$F/compiled/less.s debug", &commands.join("; ")).exits(0).says("right by construction");
    let mut said = run.stdout.lines();
    for line in lines.iter().filter(|line| !line.starts_with("(dwcheck)")) {
        assert!(said.any(|own| own == *line), "no `{line}` in {run}");
    }
    assert!(!run.stdout.contains("(dwcheck)"));
}

#[test]
fn going_back_by_lines_retraces_going_forwards() {
    let run = journey("b fill; r; n; n; n; n; n; rn; rn; rn; rn; rn; n 2; s; fin; reverse-finish; rs").exits(0);
    assert_eq!(lines_of_stops(&run), [13, 14, 15, 16, 14, 15, 14, 16, 15, 14, 13, 15, 9, 15, 13, 24], "{run}");
    run.says("* i = 1");
}

#[test]
fn the_past_is_there_across_library_calls_and_after_the_end() {
    let run =
        journey("b 16; r; c; c; c; rc; p p->name; rc; p *p; p/x i; up; p words[1][0]; p big[4000000]; x/2xb &total")
            .exits(0);
    let wanted =
        [r#"p->name = "n1""#, r#"*p = {id = 0, weight = 0.0, name = "n0"}"#, "i = 0x1", "words[1][0] = 116 't'"];
    assert_eq!(printed(&run)[..4], wanted, "{run}");
    run.says("exited with status 0").says("is not in the record").says(":\t0x02\t0x00");
}

#[test]
fn every_step_reads_the_same_from_the_record_as_it_did_live() {
    for source in ["programs/journey.c", "bench/floats.c", "bench/recursion.c"] {
        let look = |step: &u32| format!("goto {step}; info registers; info locals; info args; bt 3; ");
        let steps: Vec<u32> = (1..90).collect();
        let forwards: String = steps.iter().map(look).collect();
        let target = format!("$F/{source} debug --cc 'cc -O2'");
        let run = session(&target, &format!("{forwards}goto 200000; help; {forwards}")).exits(0);
        let (live, rest) = run.stdout.split_once("run [ARGUMENTS]").unwrap();
        // The program's own output comes once, and a pointer to nothing is unreadable in other words.
        let values = |text: &str| -> Vec<String> {
            let is_ours =
                |line: &&str| line.starts_with(['r', '#']) || (line.contains(" = ") && !line.starts_with(' '));
            text.lines().filter(is_ours).map(|line| line.replace("is not in the record", "cannot be read")).collect()
        };
        assert!(values(live).len() > 1500);
        assert_eq!(values(live), values(rest.split_once("and leave").unwrap().1), "{source}");
    }
}

#[test]
fn watches_conditions_displays_and_histories() {
    let run = journey("b 16 if i == 1; r; display sum; watch total; c; rc; d; tb 18; c; history sum; bt; info locals")
        .exits(0);
    assert_eq!(run.stdout.matches("Watch 3: total changes from 2 to 6").count(), 2, "{run}");
    let history =
        run.stdout.lines().filter(|line| line.starts_with("  step ")).map(|line| line.rsplit(' ').next().unwrap());
    assert!(history.collect::<Vec<_>>().ends_with(&["0.0", "1.0", "3.0"]), "{run}");
    run.says("2: sum = 1.0").says("#1  main (argc=1,").says("\nsum = 3.0");
}

#[test]
fn the_oldest_steps_are_dropped_with_a_word() {
    let run = session("$F/bench/intloop.c debug --cc 'cc -O0' --history 2 -- 100000", "goto 500000; goto 5; rc; p n");
    run.exits(2)
        .says("were dropped, to keep the record within 2 MB")
        .says("the record starts at step")
        .says("n = 100000");
}

#[test]
fn a_reference_and_an_expectation_lead_to_findings() {
    session("$F/compiled/less.s debug", "expect c = a < b; next-finding; p a")
        .exits(0)
        .says("a = 18446744073709551615");
    let target = "$F/compiled/gcc-loop-counter-stuck.s debug --reference $F/cases/gcc-loop-counter-stuck.c";
    session(target, "next-finding").exits(0).says("error[wrong-value]").says("\nstep ");
    session("$F/compiled/clean-gcc-entry-value-arith.s debug", "r; goto 1; next-finding").says("step 1:");
}

#[test]
fn a_mistake_ends_only_its_command() {
    let run = journey("p total; contineu; re; start; p totl; x/q p; goto x; b nowhere.c:3; print; p argc").exits(2);
    for words in [
        "has not been run",
        "`continue`",
        "could be any of",
        "`total`",
        "neither a format",
        "not a number",
        "waits for a library",
        "usage: print",
        "argc = 1",
    ] {
        assert!(run.to_string().contains(words), "no `{words}` in {run}");
    }
}
