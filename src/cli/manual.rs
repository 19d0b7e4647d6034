//! Shell completions and the manual page, from the flags themselves.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::args::{Arguments, examples};

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "profile", &mut script);
    script
}

/// One page, with a section for each subcommand's own flags.
pub fn page() -> Result<Vec<u8>> {
    let command = Arguments::command().disable_help_subcommand(true);
    let (whole, mut page) = (Man::new(command.clone()), Vec::new());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    let usage = command.clone().render_usage().to_string();
    verbatim("SYNOPSIS", usage.trim_start_matches("Usage:").lines().map(str::trim)).to_writer(&mut page)?;
    verbatim("EXAMPLES", examples()).to_writer(&mut page)?;
    whole.render_options_section(&mut page)?;
    for subcommand in command.get_subcommands() {
        let is_shared = |flag: &clap::Arg| {
            command
                .get_arguments()
                .any(|shared| shared.get_id() == flag.get_id() && shared.get_help() == flag.get_help())
        };
        let own = subcommand.clone().mut_args(|flag| match is_shared(&flag) {
            true => flag.hide(true).help_heading(None),
            false => flag.help_heading(None),
        });
        let mut flags = Vec::new();
        Man::new(own.disable_help_flag(true)).render_options_section(&mut flags)?;
        let mut section = Roff::new();
        section.control("SH", [format!("PROFILE {}", subcommand.get_name().to_uppercase()).as_str()]);
        section.text([roman(subcommand.get_about().unwrap_or_default().to_string())]).to_writer(&mut page)?;
        page.extend(String::from_utf8_lossy(&flags).replace(".SH OPTIONS\n", "").bytes());
    }
    let status = "0 on success, 1 on failure, 2 for bad usage; or a launched command's own status.";
    Roff::new().control("SH", ["EXIT STATUS"]).text([roman(status)]).to_writer(&mut page)?;
    Ok(page)
}

fn verbatim<'a>(heading: &str, lines: impl Iterator<Item = &'a str>) -> Roff {
    let mut section = Roff::new();
    section.control("SH", [heading]).control("nf", []);
    lines.for_each(|line| _ = section.text([roman(line)]));
    section.control("fi", []);
    section
}
