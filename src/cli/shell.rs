//! `dwcheck completions` and `dwcheck man`

use std::io::Write;

use clap::CommandFactory;

use super::Cli;
use crate::error::Error;
use crate::render::terminal::plain_output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dwcheck completions bash > ~/.local/share/bash-completion/completions/dwcheck")]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dwcheck man > ~/.local/share/man/man1/dwcheck.1")]
pub struct Manual {}

fn emit(bytes: &[u8]) -> Result<u8, Error> {
    let mut out = plain_output()?;
    Ok(out.write_all(bytes).and_then(|()| out.flush()).map(|()| 0)?)
}

pub fn completions(arguments: Completions) -> Result<u8, Error> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Cli::command(), "dwcheck", &mut script);
    emit(&script)
}

/// One page, with a section for each command.
pub fn manual() -> Result<u8, Error> {
    let (mut page, whole) = (Vec::new(), Cli::command().disable_help_subcommand(true));
    let man = clap_mangen::Man::new(whole.clone());
    man.render_title(&mut page).and_then(|()| man.render_name_section(&mut page))?;
    for (title, mut command) in [("SYNOPSIS".into(), whole.clone())]
        .into_iter()
        .chain(whole.get_subcommands().map(|it| (it.get_name().to_uppercase(), it.clone())))
    {
        let help = command.render_help().to_string();
        page.extend(
            clap_mangen::roff::Roff::new()
                .control("SH", [&*title])
                .control("nf", [])
                .text([clap_mangen::roff::roman(help)])
                .to_roff()
                .bytes(),
        );
    }
    emit(&page)
}
