//! `dwcheck explain`

use std::io::Write;

use super::options::rule;
use crate::catalog::RULES;
use crate::error::Error;
use crate::render::terminal::styled_output;
use crate::render::text;
use crate::report::Rule;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwcheck explain\n  dwcheck explain clobbered-register")]
pub struct Arguments {
    /// [default: list them all]
    #[arg(value_parser = rule)]
    rule: Option<Rule>,
}

pub fn run(arguments: Arguments) -> Result<u8, Error> {
    let mut out = styled_output();
    match arguments.rule {
        Some(rule) => text::write_explanation(&mut out, rule)?,
        None => text::write_rules(&mut out, RULES)?,
    }
    out.flush()?;
    Ok(0)
}
