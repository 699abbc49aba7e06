//! The options of `opt` that a test's `RUN` line gives.

/// An option with one of these in its name is left out: it may read or write a file, print, or choose a machine.
const LEFT_OUT: [&str; 22] = [
    "load",
    "plugin",
    "output",
    "file",
    "path",
    "dir",
    "dump",
    "dot-",
    "view",
    "print",
    "debug",
    "stats",
    "time-",
    "remark",
    "verify",
    "mtriple",
    "mattr",
    "mcpu",
    "march",
    "data-layout",
    "summary",
    "profile",
];

/// The commands of a test's `RUN` lines, with those that are continued joined.
fn run_lines(test: &str) -> Vec<String> {
    let mut commands: Vec<String> = Vec::new();
    for (_, text) in
        test.lines().filter(|line| line.trim_start().starts_with(';')).filter_map(|line| line.split_once("RUN:"))
    {
        match commands.last_mut() {
            Some(last) if last.ends_with('\\') => *last = format!("{}{}", last.trim_end_matches('\\'), text.trim_end()),
            _ => commands.push(text.trim_end().into()),
        }
    }
    commands
}

fn options_of(command: &str) -> Option<Vec<String>> {
    let words = shlex::split(command)?;
    let mut words =
        words.iter().skip_while(|word| *word != "opt").skip(1).take_while(|word| !word.starts_with('|')).peekable();
    let mut options = Vec::new();
    while let Some(word) = words.next() {
        let (name, value) = word.trim_start_matches('-').split_once('=').unwrap_or((word.trim_start_matches('-'), ""));
        if ["passes", "p"].contains(&name) {
            let pipeline = if word.contains('=') { value } else { words.next()? };
            options.push(format!("-passes={pipeline}"));
        } else if word.starts_with('-')
            && !["", "S", "o", "f"].contains(&name)
            && !LEFT_OUT.iter().any(|part| name.contains(part))
            && !value.contains(['/', '%', '.'])
        {
            options.push(match words.next_if(|next| next.parse::<u64>().is_ok()) {
                Some(number) => format!("{word}={number}"),
                None => word.clone(),
            });
        }
    }
    if options.is_empty() { None } else { Some(options) }
}

/// The options of the first `RUN` line that runs `opt` with any.
pub fn of_test(test: &str) -> Option<Vec<String>> {
    run_lines(test).iter().find_map(|command| options_of(command))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_line_gives_its_passes_and_nothing_that_touches_a_file() {
        let test = "; RUN: llc < %s\r\n; RUN: opt < %s -passes 'sroa,loop(licm)' -load=x.so \\\r\n; RUN:  -unroll-count 4 -S -o %t -stats | FileCheck %s -v\r\n";
        assert_eq!(of_test(test).unwrap(), ["-passes=sroa,loop(licm)", "-unroll-count=4"]);
        assert_eq!(of_test("; RUN: opt -S < %s"), None);
    }
}
