// SPDX-License-Identifier: GPL-2.0

//! `rox completions` and `rox manual`, which are made from the command line's definition.

use super::Rox;
use crate::{name::Name, output, parse};
use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::{
    roff::{roman, Roff},
    Man,
};
use std::{fs, io, path::Path};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox completions bash >~/.local/share/bash-completion/completions/rox")]
pub struct Completions {
    /// The shell
    #[arg(value_parser = parse::word::<Shell>())]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Rox::command(), "rox", &mut script);
        output::print(script)
    }
}

/// Write the manual pages
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox manual ~/.local/share/man/man1")]
pub struct Manual {
    /// Where to put rox.1, and a page for each command
    #[arg(value_hint = clap::ValueHint::DirPath)]
    directory: Name,
}

fn write_pages(command: &clap::Command, directory: &Path) -> io::Result<()> {
    // clap_mangen would run the examples together, as one paragraph.
    let examples = command.get_after_help().map(ToString::to_string);
    let man = Man::new(command.clone().after_help(None::<&str>))
        .source(concat!("rox ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;

    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.unwrap_or_default().lines().skip(1) {
        roff.text([roman(line.trim_start())]);
    }
    roff.control("fi", []).control("SH", ["SEE ALSO"]);
    roff.text([roman("rox(1), roxdv(7), rdma(8)")]);
    roff.to_writer(&mut page)?;

    fs::write(directory.join(man.get_filename()), page)?;
    (command.get_subcommands()).try_for_each(|it| write_pages(it, directory))
}

impl Manual {
    pub fn run(self) -> Result<()> {
        let mut command = Rox::command().disable_help_subcommand(true);
        command.build();
        let directory = Path::new(self.directory.as_os_str());
        fs::create_dir_all(directory)
            .and_then(|()| write_pages(&command, directory))
            .with_context(|| format!("cannot write to {}", self.directory))
    }
}
