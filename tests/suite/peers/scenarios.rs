//! The programs of `fixtures/scenarios`, which carry their own commands and outcomes in comments:
//!
//!     SHELL: a command that must succeed, in which `$DWCHECK` is the tool
//!     ARGS:  dwcheck's arguments; `%s` is the file, and `%at` is its line that ends in HERE
//!     WANT:  exit N | exit not N | finding RULE[|RULE] [VARIABLE] [here] | no RULE | no error | reads VALUE
//!            | says TEXT | never says TEXT | matches REGEX
//!
//! A header is no scenario, and lies beside those of its folder.

use crate::support::{DWCHECK, Run, Scratch, fixture, root_variable};

fn meets(run: &Run, want: &str, here: usize) -> bool {
    let findings = run.records("finding");
    let says = |words: &[&str]| format!("{}{}", run.stdout, run.stderr).contains(&words.join(" "));
    match want.split_whitespace().collect::<Vec<_>>()[..] {
        ["exit", "not", status] => (0..=2).contains(&run.status) && run.status.to_string() != status,
        ["exit", status] => run.status.to_string() == status,
        ["finding", rules, ref variable @ ..] => findings.iter().any(|finding| {
            rules.split('|').any(|rule| finding["rule"] == rule)
                && variable.iter().all(|name| {
                    if *name == "here" { finding["line"] == here } else { root_variable(finding) == Some(name) }
                })
        }),
        ["no", "error"] => run.status == 0,
        ["no", rule] => run.status != 2 && !run.rules().contains(&rule.into()),
        ["reads", value] => run.readings().contains(&value.into()),
        ["says", ref words @ ..] => says(words),
        ["matches", ref words @ ..] => regex::Regex::new(&words.join(" ")).unwrap().is_match(&run.stdout),
        ["never", "says", ref words @ ..] => !says(words),
        _ => panic!("unknown outcome: {want}"),
    }
}

fn play(topic: &str, name: &str) {
    let source = std::fs::read_to_string(fixture(&format!("scenarios/{topic}/{name}"))).unwrap();
    let here = source.lines().position(|line| line.ends_with("HERE")).map_or(0, |index| index + 1);
    let scratch = Scratch::new();
    scratch.write(name, &source).shell(&format!("find $F/scenarios/{topic} -name '*.h' -exec cp -t . {{}} +")).exits(0);
    let (mut run, mut assertions) = (None, 0);
    for line in source.replace("%at", &format!("{name}:{here}")).lines() {
        if let Some((_, script)) = line.split_once("SHELL: ") {
            scratch.write("script", script.replace("%s", name));
            let done = scratch.shell(&format!("DWCHECK={DWCHECK} bash script"));
            assert_eq!(done.status, 0, "{name}: {script}: {done}");
            assertions += 1;
        } else if let Some((_, arguments)) = line.split_once("ARGS: ") {
            run = Some(scratch.json(&arguments.replace("%s", name)));
        } else if let Some((_, want)) = line.split_once("WANT: ") {
            let run = run.as_ref().unwrap();
            assert!(meets(run, want, here), "{name}: want `{want}`: {run}");
            assertions += 1;
        }
    }
    assert!(assertions > 0, "{name}");
}

fn play_all(topic: &str) {
    for entry in std::fs::read_dir(fixture(&format!("scenarios/{topic}"))).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if !name.ends_with(".h") {
            play(topic, &name);
        }
    }
}

#[test]
fn ordinary_programs_get_the_right_verdict() {
    play_all("verdicts");
}

#[test]
fn a_reference_is_trusted_only_where_it_can_be() {
    play_all("oracle");
}

#[test]
fn lines_frames_and_memory_are_judged() {
    play_all("beyond-locals");
}

#[test]
fn the_source_alone_finds_faults() {
    play_all("no-reference");
}

#[test]
fn made_up_inputs_find_faults_and_do_no_harm() {
    play_all("explore");
}

#[test]
fn children_and_build_trees_are_watched() {
    play_all("projects");
}

#[test]
fn a_pass_is_judged_and_named_with_its_records() {
    play_all("passes");
}

#[test]
fn the_prompt_and_dexters_scripts_keep_their_peers_habits() {
    play_all("by-hand");
}
