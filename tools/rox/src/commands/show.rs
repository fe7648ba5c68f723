// SPDX-License-Identifier: GPL-2.0

//! `rox show`.

use super::set::Switches;
use crate::{
    device::Device,
    kernel::{
        debugfs::{read_number, Debugfs},
        failure,
        verbs::{self, ClockPage, Gid},
    },
    name::Name,
    output::{self, column, record, Column, Format, Output, Value},
};
use anyhow::{Context, Result};

/// Show devices, with their settings, ports and counter sets
///
/// Only root sees the switches and the counter sets.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox show
  rox show rox0 --json | jq -r '.devices[0].ports[0].state'")]
pub struct Show {
    /// The devices [default: all]
    #[arg(value_name = "DEVICE")]
    devices: Vec<Name>,

    #[command(flatten)]
    output: Output,
}

struct Description {
    device: Device,
    clock: ClockPage,
    write_imm: bool,
    switches: [Option<bool>; Switches::FILES.len()],
    ports: Vec<Port>,
}

struct Port {
    number: u32,
    interface: Option<Name>,
    attributes: verbs::Port,
    counter_set: Option<u64>,
    is_set_allocated: Option<bool>,
    gids: Vec<Gid>,
}

fn guid_text(guid: u64) -> String {
    let groups = [48, 32, 16, 0].map(|shift| format!("{:04x}", (guid >> shift) as u16));
    groups.join(":")
}

const DEVICE: &[Column<Description>] = &[
    column("device", "", |it| (&it.device.name).into()),
    column("index", "index", |it| it.device.index.into()),
    column("guid", "GUID", |it| guid_text(it.device.guid).into()),
    column("clock_khz", "clock-khz", |it| it.clock.khz.into()),
    column("clock_bits", "clock-bits", |it| it.clock.bits().into()),
    column("clock_start", "clock-start", |it| it.clock.start.into()),
    column("ptp_clock", "PTP clock", |it| {
        it.device.ptp_clock().as_ref().into()
    }),
    column("write_imm", "write-imm", |it| it.write_imm.into()),
    column("same_device", "same-device", |it| it.switches[0].into()),
    column("gso", "gso", |it| it.switches[1].into()),
    column("hardware_gso", "hardware-gso", |it| it.switches[2].into()),
];

const PORT: &[Column<Port>] = &[
    column("port", "", |it| it.number.into()),
    column("interface", "interface", |it| it.interface.as_ref().into()),
    column("state", "state", |it| it.attributes.state.as_str().into()),
    column("mtu", "MTU", |it| it.attributes.mtu.into()),
    column("counter_set", "", |it| it.counter_set.into()),
    column("counter_set_allocated", "", |it| it.is_set_allocated.into()),
];

const GID: &[Column<Gid>] = &[
    column("index", "", |it| it.index.into()),
    column("address", "", |it| it.address.to_string().into()),
];

fn describe(device: &Device, debugfs: Option<&Debugfs>) -> Result<Description> {
    let context = device.open()?;
    let directory = debugfs.and_then(|it| it.device(device.index).ok());
    let number = |file: &str| read_number(directory.as_ref()?.join(file)).ok();
    let switch = |file: &str| number(file).map(|it| it != 0);

    let mut ports = Vec::new();
    for (port, interface) in device.ports().zip(device.interfaces()?) {
        ports.push(Port {
            number: port,
            interface,
            attributes: context.port(port)?,
            counter_set: number(&format!("ports/{port}/counter_set")),
            is_set_allocated: switch(&format!("ports/{port}/counter_set_allocated")),
            gids: context.gids(port)?,
        });
    }
    Ok(Description {
        device: device.clone(),
        clock: context.clock_page()?,
        write_imm: context.has_write_imm()?,
        switches: Switches::FILES.map(switch),
        ports,
    })
}

impl Port {
    fn counter_set_text(&self) -> String {
        match (self.counter_set, self.is_set_allocated) {
            (None, _) => Value::Missing.to_string(),
            (Some(0), _) => "the port's default".to_owned(),
            (Some(set), Some(true)) => format!("{set}, from the pool"),
            (Some(set), _) => format!("{set}, shared with port 1"),
        }
    }

    fn to_json(&self) -> output::Record {
        let gids = self.gids.iter().map(|it| record(GID, it)).collect();
        [record(PORT, self), vec![("gids", Value::Records(gids))]].concat()
    }
}

impl Description {
    fn to_text(&self) -> String {
        let mut lines = output::fields(DEVICE, self, "  ");
        for port in &self.ports {
            lines.push(vec![format!("  port {}", port.number)]);
            lines.extend(output::fields(PORT, port, "    "));
            lines.push(vec!["    counter set".to_owned(), port.counter_set_text()]);
            for gid in &port.gids {
                lines.push(vec![
                    format!("    GID {}", gid.index),
                    gid.address.to_string(),
                ]);
            }
        }
        format!("{}\n{}", self.device.name, output::align(lines, |_| false))
    }

    fn to_json(&self) -> output::Record {
        let ports = self.ports.iter().map(Port::to_json).collect();
        [record(DEVICE, self), vec![("ports", Value::Records(ports))]].concat()
    }
}

impl Show {
    pub fn run(self) -> Result<()> {
        let devices = Device::select(&self.devices)?;
        let (debugfs, free_sets) = Debugfs::open()
            .and_then(|debugfs| debugfs.free_counter_sets().map(|free| (debugfs, free)))
            .map_err(|error| crate::note(failure("read the switches and counter sets", error)))
            .ok()
            .unzip();

        let mut all = Vec::new();
        for device in &devices {
            match describe(device, debugfs.as_ref()) {
                Err(_) if self.devices.is_empty() && device.is_gone() => {}
                description => {
                    all.push(description.with_context(|| format!("cannot show {}", device.name))?)
                }
            }
        }

        match self.output.chosen().unwrap_or_default() {
            Format::Table => {
                let mut blocks: Vec<_> = all.iter().map(Description::to_text).collect();
                if blocks.is_empty() {
                    blocks.push("There is no rox device. \"rox add\" makes one.\n".to_owned());
                }
                blocks.extend(free_sets.map(|it| format!("Free counter sets: {it}\n")));
                output::print(blocks.join("\n"))
            }
            Format::Json => output::print(output::json(vec![
                (
                    "devices",
                    Value::Records(all.iter().map(Description::to_json).collect()),
                ),
                ("free_counter_sets", free_sets.into()),
            ])?),
            Format::Csv => {
                let keys = (DEVICE.iter().map(|it| it.key)).chain(PORT.iter().map(|it| it.key));
                let rows = all.iter().flat_map(|device| {
                    (device.ports.iter())
                        .map(|port| [record(DEVICE, device), record(PORT, port)].concat())
                });
                output::print(output::csv(Some(keys), rows)?)
            }
        }
    }
}
