//! The first page of `--help`, with the commands grouped by what a user has come to do.

const GROUPS: [(&str, &[&str]); 5] = [
    ("Find wrong values", &["diff", "explore", "check", "var", "lint", "hunt"]),
    ("Find the cause", &["debug", "bisect", "salvage", "locs", "eval", "explain"]),
    ("Measure coverage", &["stats"]),
    ("Run suites", &["test", "dexter", "merge"]),
    ("Set up a shell", &["completions", "man"]),
];

/// clap has only one heading for all subcommands, so the list is made here from their own summaries.
pub fn grouped(command: clap::Command) -> clap::Command {
    let (heading, literal) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut list = String::new();
    for (title, names) in GROUPS {
        list += &format!("{heading}{title}:{heading:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(clap::Command::get_about).cloned().unwrap_or_default();
            list += &format!("  {literal}{name:<12}{literal:#} {about}\n");
        }
        list += "\n";
    }
    let arguments =
        format!("{heading}Target:{heading:#}\n{{positionals}}\n\n{heading}Options:{heading:#}\n{{options}}");
    command.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{arguments}{{after-help}}"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let command = crate::cli::Cli::command();
        let mut known: Vec<&str> = command.get_subcommands().map(clap::Command::get_name).collect();
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        known.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(known, grouped);
    }
}
