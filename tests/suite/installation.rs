//! What comes with the binary: help, completions, a manual, and plain output.

use crate::support::{ROOT, Scratch};

#[test]
fn each_command_has_an_example_a_completion_and_a_section_of_the_manual() {
    let scratch = Scratch::new();
    let (help, page, script) =
        (scratch.text("--help").stdout, scratch.text("man").stdout, scratch.text("completions bash").stdout);
    let list = help.split("Find wrong values:\n").nth(1).unwrap().split("Target:").next().unwrap();
    let commands: Vec<&str> = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.len() >= 16, "{help}");
    for command in commands {
        scratch.text(&format!("{command} --help")).exits(0).says("Example");
        assert!(page.contains(&format!(".SH {}", command.to_uppercase())) && script.contains(command), "{command}");
    }
    scratch.write("script", script).shell("bash -n script").exits(0);
}

#[test]
fn no_color_is_heeded() {
    let output =
        |setting: &str| Scratch::new().shell(&format!("{setting} dwcheck $F/compiled/less.s check")).exits(1).stdout;
    assert!(output("CLICOLOR_FORCE=1").contains('\x1b') && !output("CLICOLOR_FORCE=1 NO_COLOR=1").contains('\x1b'));
}

#[test]
fn no_module_imports_from_a_later_group() {
    let root = std::fs::read_to_string(format!("{ROOT}/src/lib.rs")).unwrap();
    let groups: Vec<Vec<&str>> = root
        .split("\n\n")
        .map(|group| group.lines().filter_map(|line| line.strip_circumfix("mod ", ';')).collect())
        .collect();
    let rank = |name: &str| groups.iter().position(|group| group.contains(&name));
    let search = format!("cd {ROOT}/src; grep -roE --exclude lib.rs 'crate::([a-z0-9_]+|[{{][^}}]+)' .");
    let found = Scratch::new().shell(&search).exits(0).stdout;
    for line in found.lines() {
        let own = line[2..].split(['/', '.']).next().unwrap();
        for used in line.rsplit([':', '{']).next().unwrap().split(", ") {
            assert!(rank(used) <= rank(own), "{line}");
        }
    }
    assert!(found.lines().count() > 500);
}
