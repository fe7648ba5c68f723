// SPDX-License-Identifier: GPL-2.0

//! `rox fault`.

mod rule;

use crate::{
    device::Device,
    kernel::{debugfs::Debugfs, failure},
    name::Name,
    output::{column, Column, Format, Output, Value},
    parse,
};
use anyhow::{anyhow, ensure, Result};
use rule::Rule;
use rustix::io::Errno;
use std::{fs, io, path::PathBuf};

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
  rox fault set rox0 delay --direction rx --time 5ms --count 100
  rox fault set rox0 flap --port 2 --time 3s")]
struct Set {
    /// The device
    device: Name,

    #[command(flatten)]
    rule: Rule,

    #[command(flatten)]
    output: Output,
}

/// List the rules, with how much each has matched and struck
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

/// A rule as the driver lists it.
struct Listed {
    device: Name,
    line: String,
}

impl Listed {
    fn get(&self, key: &str) -> Option<&str> {
        (self.line.split_whitespace()).find_map(|it| it.strip_prefix(key)?.strip_prefix('='))
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    fn percent(&self) -> Option<Value> {
        let percent = self.get("share")?.strip_suffix('%')?;
        percent.parse().ok().map(Value::Percent)
    }

    fn time(&self) -> Option<Value> {
        let time = humantime::parse_duration(self.get("time")?).ok()?;
        time.as_nanos().try_into().ok().map(Value::Nanoseconds)
    }
}

const COLUMNS: &[Column<Listed>] = &[
    column("device", "DEVICE", |it| (&it.device).into()),
    column("id", "ID", |it| it.number("id").into()),
    column("fault", "FAULT", |it| it.get("fault").into()),
    column("direction", "DIRECTION", |it| it.get("direction").into()),
    column("qp", "QP", |it| it.number("qp").into()),
    column("port", "PORT", |it| it.number("port").into()),
    column("opcode", "OPCODE", |it| it.get("opcode").into()),
    column("nth", "NTH", |it| it.number("nth").into()),
    column("share_percent", "SHARE", |it| it.percent().into()),
    column("seed", "SEED", |it| it.number("seed").into()),
    column("count", "COUNT", |it| it.number("count").into()),
    column("time_ns", "TIME", |it| it.time().into()),
    column("seen", "SEEN", |it| it.number("seen").into()),
    column("hits", "HITS", |it| it.number("hits").into()),
];

/// A device's file of faults.
struct Faults {
    device: Device,
    file: PathBuf,
    debugfs: Debugfs,
}

impl Faults {
    fn open(device: Device) -> Result<Self> {
        let found = Debugfs::open().and_then(|it| Ok((it.device(device.index)?, it)));
        let (directory, debugfs) = found
            .map_err(|error| failure(format_args!("reach the faults of {}", device.name), error))?;
        Ok(Self {
            device,
            file: directory.join("faults"),
            debugfs,
        })
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        let name = &self.device.name;
        match Errno::from_io_error(&error) {
            Some(Errno::NOSPC) => {
                anyhow!("{name} has as many rules as it can; remove some with \"rox fault clear\"")
            }
            Some(Errno::INVAL | Errno::RANGE) => {
                anyhow!("the driver refused this fault; \"dmesg\" shows why")
            }
            _ => failure(format_args!("reach the faults of {name}"), error),
        }
    }

    fn list(&self) -> Result<Vec<Listed>> {
        let text = fs::read_to_string(&self.file).map_err(|error| self.explain(error))?;
        let listed = |line: &str| Listed {
            device: self.device.name.clone(),
            line: line.to_owned(),
        };
        Ok(text.lines().map(listed).collect())
    }

    fn ids(&self) -> Result<Vec<u64>> {
        Ok(self
            .list()?
            .iter()
            .filter_map(|it| it.number("id"))
            .collect())
    }

    fn write(&self, line: &str) -> Result<()> {
        fs::write(&self.file, format!("{line}\n")).map_err(|error| self.explain(error))
    }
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
        let _lock = faults.debugfs.lock().map_err(|it| faults.explain(it))?;
        let earlier = faults.ids()?;
        faults.write(&line)?;
        let mut rules = faults.list()?;
        rules.retain(|rule| rule.number("id").is_some_and(|id| !earlier.contains(&id)));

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
            rules.extend(Faults::open(device)?.list()?);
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
