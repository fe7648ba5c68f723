// SPDX-License-Identifier: GPL-2.0

//! `rox fault`.

mod doubt;
mod file;
mod rule;

pub use self::{
    file::{Faults, Listed, COLUMNS},
    rule::Rule,
};

use crate::{
    device::Device,
    name::Name,
    output::{Format, Output},
    parse,
};
use anyhow::{ensure, Result};

/// Set, list and clear faults
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox fault set rox0 drop --share 1%
  rox fault list
  rox fault clear rox0")]
pub struct Fault {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Set(Set),
    List(List),
    Clear(Clear),
}

/// Set a fault, and print its rule
///
/// A rule strikes all that it matches, unless --nth, --share or --count say otherwise. A flap or
/// a fatal event happens at once, and leaves no rule.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox fault set rox0 drop --share 1% --seed 7
  rox fault set rox0 drop --qp 17 --opcode write --nth 3
  rox fault set rox0 delay --direction rx --time 5ms --jitter 2ms --for 30s
  rox fault set rox0 flap --port 2 --time 3s")]
struct Set {
    /// The device
    device: Name,

    #[command(flatten)]
    rule: Rule,

    #[command(flatten)]
    output: Output,
}

/// List the flaps and the rules, with how much each rule has matched and struck
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox fault list rox0 --json")]
struct List {
    /// The devices [default: all]
    #[arg(value_name = "DEVICE")]
    devices: Vec<Name>,

    #[command(flatten)]
    output: Output,
}

/// Remove rules
///
/// Without an ID, this removes all, and ends any flap.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox fault clear rox0
  rox fault clear rox0 2 3")]
struct Clear {
    /// The device
    device: Name,

    /// The rules [default: all]
    #[arg(value_name = "ID", value_delimiter = ',')]
    #[arg(value_parser = parse::number::<u64>(0..=u64::MAX))]
    ids: Vec<u64>,
}

impl Set {
    fn run(self) -> Result<()> {
        let line = self.rule.to_line()?;
        let device = Device::named(&self.device)?;
        self.rule
            .port
            .map_or(Ok(()), |it| device.require_port(it))?;
        let faults = Faults::open(device)?;

        // The driver does not say which id it gave, so this looks for the rule that is new.
        let _lock = faults.lock()?;
        let earlier = faults.ids()?;
        faults.write(&line)?;
        let mut rules = faults.list()?;
        rules.retain(|rule| rule.number("id").is_some_and(|id| !earlier.contains(&id)));
        doubt::voice(&faults.device, &rules, doubt::When::Set);

        let mut printer = self.output.printer();
        if printer.format == Format::Table && !self.rule.kind.is_rule() {
            return Ok(());
        }
        printer.print("faults", COLUMNS, &rules)
    }
}

impl List {
    fn run(self) -> Result<()> {
        let mut rules = Vec::new();
        for device in Device::select(&self.devices)? {
            let faults = Faults::open(device)?;
            let listed = faults.list()?;
            doubt::voice(&faults.device, &listed, doubt::When::Listed);
            rules.extend(listed);
        }
        self.output.printer().print("faults", COLUMNS, &rules)
    }
}

impl Clear {
    fn run(self) -> Result<()> {
        let faults = Faults::open(Device::named(&self.device)?)?;
        if self.ids.is_empty() {
            return faults.write("clear");
        }
        let mut present = faults.ids()?;
        for id in &self.ids {
            ensure!(
                present.contains(id),
                "{} has no rule {id}; see \"rox fault list\"",
                faults.device.name
            );
        }
        present.retain(|id| self.ids.contains(id));
        (present.iter()).try_for_each(|id| faults.write(&format!("clear {id}")))
    }
}

impl Fault {
    pub fn run(self) -> Result<()> {
        match self.action {
            Action::Set(it) => it.run(),
            Action::List(it) => it.run(),
            Action::Clear(it) => it.run(),
        }
    }
}
