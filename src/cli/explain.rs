//! `dwcheck explain`

use std::io::Write;

use super::options::rule;
use super::styled_output;
use crate::error::Error;
use crate::finding::Rule;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck explain\n  dwcheck explain clobbered-register")]
pub struct Arguments {
    /// [default: list them all]
    #[arg(value_parser = rule)]
    rule: Option<Rule>,
}

pub fn run(arguments: Arguments) -> Result<u8, Error> {
    let mut out = styled_output();
    let level = |rule: Rule| format!("{:?}", rule.level()).to_lowercase();
    match arguments.rule {
        Some(rule) => writeln!(out, "{} ({}): {}.\n\n{}", rule.id(), level(rule), rule.meaning(), rule.page())?,
        None => Rule::ALL
            .iter()
            .try_for_each(|&rule| writeln!(out, "{:26}{:9}{}", rule.id(), level(rule), rule.meaning()))?,
    }
    Ok(out.flush().map(|()| 0)?)
}
