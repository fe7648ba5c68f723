// SPDX-License-Identifier: GPL-2.0

//! A device's `faults` file, and the lines that it lists.

use crate::{
    device::Device,
    kernel::{debugfs::Debugfs, failure},
    name::Name,
    output::{column, Column, Value},
};
use anyhow::{anyhow, Result};
use rustix::io::Errno;
use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

/// A rule or a flap as the driver lists it.
pub struct Listed {
    pub device: Name,
    line: String,
}

impl Listed {
    pub fn get(&self, key: &str) -> Option<&str> {
        (self.line.split_whitespace()).find_map(|it| it.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    fn percent(&self) -> Option<Value> {
        let percent = self.get("share")?.strip_suffix('%')?;
        percent.parse().ok().map(Value::Percent)
    }

    fn time(&self, key: &str) -> Option<Value> {
        let time = humantime::parse_duration(self.get(key)?).ok()?;
        time.as_nanos().try_into().ok().map(Value::Nanoseconds)
    }
}

pub const COLUMNS: &[Column<Listed>] = &[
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
    column("time_ns", "TIME", |it| it.time("time").into()),
    column("seen", "SEEN", |it| it.number("seen").into()),
    column("hits", "HITS", |it| it.number("hits").into()),
    column("jitter_ns", "JITTER", |it| it.time("jitter").into()),
    column("left_ns", "LEFT", |it| it.time("left").into()),
    column("tag", "", |it| it.number("tag").into()),
];

/// A device's file of faults.
pub struct Faults {
    pub device: Device,
    file: PathBuf,
    debugfs: Debugfs,
}

impl Faults {
    pub fn open(device: Device) -> Result<Self> {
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

    pub fn list(&self) -> Result<Vec<Listed>> {
        let text = fs::read_to_string(&self.file).map_err(|error| self.explain(error))?;
        let listed = |line: &str| Listed {
            device: self.device.name.clone(),
            line: line.to_owned(),
        };
        Ok(text.lines().map(listed).collect())
    }

    pub fn ids(&self) -> Result<Vec<u64>> {
        Ok(self
            .list()?
            .iter()
            .filter_map(|it| it.number("id"))
            .collect())
    }

    pub fn write(&self, line: &str) -> Result<()> {
        self.hold(line).map(drop)
    }

    /// Writes lines through a file that it returns. Rules with `for=open` last as long as that.
    pub fn hold(&self, lines: &str) -> Result<fs::File> {
        let file = fs::File::options().write(true).open(&self.file);
        (file.and_then(|mut file| file.write_all(lines.as_bytes()).map(|()| file)))
            .map_err(|error| self.explain(error))
    }

    /// Keeps other runs of this program from changing faults, until the result is dropped.
    pub fn lock(&self) -> Result<fs::File> {
        self.debugfs.lock().map_err(|error| self.explain(error))
    }
}
