// SPDX-License-Identifier: GPL-2.0

//! The command line. Comments on arguments are the text of `--help` and of the manual pages.

mod add;
mod clock;
mod counters;
mod del;
mod doctor;
mod export;
mod fault;
mod filter;
mod manual;
mod run;
mod set;
mod show;
mod top;

use anyhow::Result;
use std::process::ExitCode;

/// Manage and watch rox, the software RoCEv2 device
///
/// A table is for people, and its layout may change. In JSON and CSV, and in metrics, fields are
/// only ever added. The exit status is 0 for success, 1 for a failure and 2 for bad usage.
#[derive(clap::Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  rox add rox0 eth0
  rox counters rox0 tx_bytes rx_bytes --watch
  rox top
  rox run --strict -- ./program
  rox doctor ib_write_bw
  rox fault set rox0 drop --share 1%"
)]
pub struct Rox {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Add(add::Add),
    #[command(visible_alias = "delete")]
    Del(del::Del),
    Set(set::Set),
    Show(show::Show),
    Counters(counters::Counters),
    Top(top::Top),
    Run(run::Run),
    Clock(clock::Clock),
    Fault(fault::Fault),
    Export(export::Export),
    Doctor(doctor::Doctor),
    Completions(manual::Completions),
    Manual(manual::Manual),
}

impl Rox {
    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Run(it) => return it.run(),
            Command::Add(it) => it.run(),
            Command::Del(it) => it.run(),
            Command::Set(it) => it.run(),
            Command::Show(it) => it.run(),
            Command::Counters(it) => it.run(),
            Command::Top(it) => it.run(),
            Command::Clock(it) => it.run(),
            Command::Fault(it) => it.run(),
            Command::Export(it) => it.run(),
            Command::Doctor(it) => it.run(),
            Command::Completions(it) => it.run(),
            Command::Manual(it) => it.run(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{CommandFactory, Parser};

    fn check_examples(command: &clap::Command) {
        let help = command.get_after_help().map(ToString::to_string);
        let help = help.unwrap_or_default();
        let examples: Vec<_> = help.lines().filter(|it| it.starts_with("  rox ")).collect();
        assert!(!examples.is_empty(), "{command} has no example");
        for example in examples {
            let words = shlex::split(example.split(['|', '>']).next().unwrap()).unwrap();
            if let Err(error) = Rox::try_parse_from(words) {
                panic!("{example}: {error}");
            }
        }
        command.get_subcommands().for_each(check_examples);
    }

    #[test]
    fn each_command_has_examples_that_parse() {
        check_examples(&Rox::command());
    }
}
