// SPDX-License-Identifier: GPL-2.0

//! `rox add`.

use super::set::Switches;
use crate::{
    device::{self, Device},
    kernel::{self, cards, configfs::Configfs, failure},
    name::Name,
    note, parse,
};
use anyhow::{anyhow, bail, ensure, Result};
use rustix::io::Errno;
use std::{io, os::unix::net::UnixDatagram, time::Duration};

const MOST_PORTS: usize = 8;
const LONGEST_NAME: usize = 63;
const SHORTEST_WRAP: Duration = Duration::from_secs(4);

/// Make a device, with a port on each interface
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox add rox0 eth0
  rox add rox1 eth1 eth2 --gso off
  rox add rox2 eth3 --clock-khz 156250 --clock-bits 48 --clock-wrap-in 10s")]
pub struct Add {
    /// The new device's name
    name: Name,

    /// One to eight interfaces of this network namespace
    #[arg(required = true, value_name = "INTERFACE")]
    interfaces: Vec<String>,

    #[command(flatten)]
    clock: Clock,

    /// Let QPs post a WRITE with immediate [default: on]
    #[arg(long, value_name = "on|off", value_parser = parse::switch(), hide_possible_values = true)]
    write_imm: Option<bool>,

    #[command(flatten)]
    switches: Switches,
}

#[derive(clap::Args)]
struct Clock {
    /// The core clock's rate
    #[arg(long = "clock-khz", default_value_t = 1_000_000)]
    #[arg(value_parser = parse::number::<u64>(1_000..=4_000_000))]
    khz: u64,

    /// Its width
    #[arg(long = "clock-bits", default_value_t = 64, value_parser = parse::number::<u64>(32..=64))]
    bits: u64,

    /// Its first value
    #[arg(long = "clock-start", value_name = "TICKS", default_value_t = 0)]
    #[arg(value_parser = parse::number::<u64>(0..=u64::MAX))]
    start: u64,

    /// Start it so that it wraps after this long, such as 10s
    #[arg(long = "clock-wrap-in", value_name = "TIME", conflicts_with = "start")]
    #[arg(value_parser = parse::duration(Duration::from_millis(1)..=Duration::from_secs(31_557_600)))]
    wrap_in: Option<Duration>,
}

impl Clock {
    fn ticks_in(&self, time: Duration) -> u128 {
        time.as_nanos() * u128::from(self.khz) / 1_000_000
    }

    fn first_value(&self) -> Result<u64> {
        let (bits, period) = (self.bits, 1u128 << self.bits);
        ensure!(
            self.ticks_in(SHORTEST_WRAP) < period,
            "this clock would wrap in under {SHORTEST_WRAP:?}; raise --clock-bits or lower --clock-khz"
        );
        let Some(time) = self.wrap_in else {
            ensure!(
                u128::from(self.start) < period,
                "--clock-start does not fit in {bits} bits; lower it or raise --clock-bits"
            );
            return Ok(self.start);
        };
        match period.checked_sub(self.ticks_in(time)) {
            Some(start) => Ok(start.try_into()?),
            None => bail!(
                "this clock wraps sooner than that; raise --clock-bits or lower --clock-wrap-in"
            ),
        }
    }
}

fn check_name(name: &Name) -> Result<()> {
    let bytes = name.as_bytes();
    ensure!(
        !matches!(bytes, b"" | b"." | b"..")
            && bytes.len() <= LONGEST_NAME
            && !bytes.iter().any(|it| b"/%".contains(it)),
        "\"{name}\" cannot name a device; use 1 to {LONGEST_NAME} bytes, without / or %"
    );
    ensure!(
        device::links()?.iter().all(|it| it.name != *name),
        "there is an RDMA device {name} already; choose another name, or delete that one"
    );
    Ok(())
}

fn split_interfaces(arguments: &[String]) -> Result<Vec<Name>> {
    let mut interfaces = Vec::new();
    for word in (arguments.iter()).flat_map(|it| it.split(|c: char| c == ',' || c.is_whitespace()))
    {
        let name = Name::from(word.as_bytes());
        ensure!(
            !interfaces.contains(&name),
            "{name} is named twice; give each port its own interface"
        );
        interfaces.extend((!word.is_empty()).then_some(name));
    }
    ensure!(
        (1..=MOST_PORTS).contains(&interfaces.len()),
        "a device has 1 to {MOST_PORTS} ports; name an interface for each"
    );
    Ok(interfaces)
}

fn is_missing(interface: &Name) -> bool {
    let name = interface.as_os_str().to_string_lossy();
    UnixDatagram::unbound()
        .is_ok_and(|socket| rustix::net::netdevice::name_to_index(socket, &name).is_err())
}

/// Returns one of `interfaces` that is a port, and its device.
fn find_port(interfaces: &[Name]) -> Option<(Name, Name)> {
    Device::all().ok()?.into_iter().find_map(|device| {
        let mut ports = device.interfaces().ok()?.into_iter().flatten();
        Some((ports.find(|it| interfaces.contains(it))?, device.name))
    })
}

/// The driver gives only an error number, and writes the cause to the kernel's log.
fn explain(name: &Name, interfaces: &[Name], error: io::Error) -> anyhow::Error {
    match Errno::from_io_error(&error) {
        Some(Errno::NODEV) => {
            let missing = interfaces.iter().find(|it| is_missing(it));
            let missing = missing.map_or_else(|| device::list(interfaces), Name::to_string);
            anyhow!("there is no interface {missing} in this namespace; \"ip link\" lists them")
        }
        Some(Errno::EXIST) => match find_port(interfaces) {
            Some((interface, device)) => {
                anyhow!("{interface} is a port of {device} already; use that device, or delete it")
            }
            None => {
                anyhow!("a device in another namespace has that name or interface; choose others")
            }
        },
        Some(Errno::ADDRINUSE) => anyhow!(
            "UDP port 4791 is taken, perhaps by rxe; remove its devices, or use another namespace"
        ),
        _ => failure(format_args!("add {name}"), error),
    }
}

fn warn_of_card(interface: &Name) {
    if let Some(card) = cards::roce_card(interface) {
        note(format_args!(
            "{interface} is on the RoCE card {card}, which may keep UDP port 4791 for itself; \
             if nothing arrives, use {card}, or turn its enable_roce off with devlink"
        ));
    }
}

impl Add {
    pub fn run(self) -> Result<()> {
        let name = self.name.trimmed();
        let interfaces = split_interfaces(&self.interfaces)?;
        let numbers = [
            ("clock_khz", self.clock.khz),
            ("clock_bits", self.clock.bits),
            ("clock_start", self.clock.first_value()?),
        ];
        let mut settings: Vec<_> = (numbers.into_iter())
            .chain(self.write_imm.map(|on| ("write_imm", on.into())))
            .chain(self.switches.given())
            .map(|(file, value)| (file, value.to_string().into_bytes()))
            .collect();
        settings.push(("netdevs", self.interfaces.join(" ").into_bytes()));

        kernel::require_module()?;
        let failed = |error| failure(format_args!("add {name}"), error);
        let configfs = Configfs::open().map_err(failed)?;
        let _lock = configfs.lock().map_err(failed)?;
        check_name(&name)?;
        ensure!(
            configfs.is_enabled(&name) != Some(true),
            "a device that was made as {name} has been renamed or moved; choose another name"
        );
        (configfs.add(&name, &settings)).map_err(|error| explain(&name, &interfaces, error))?;
        interfaces.iter().for_each(warn_of_card);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_value(khz: u64, bits: u64, start: u64, wrap_in_s: Option<u64>) -> Option<u64> {
        let wrap_in = wrap_in_s.map(Duration::from_secs);
        let clock = Clock {
            khz,
            bits,
            start,
            wrap_in,
        };
        clock.first_value().ok()
    }

    #[test]
    fn a_clock_starts_short_of_its_wrap() {
        assert_eq!(
            first_value(156_250, 48, 0, Some(10)),
            Some((1 << 48) - 1_562_500_000)
        );
        assert_eq!(first_value(1_000, 64, 0, Some(1)), Some(u64::MAX - 999_999));
    }

    #[test]
    fn impossible_clocks_are_refused() {
        assert_eq!(first_value(1_000_000, 32, 7, None), Some(7));
        assert_eq!(first_value(2_000_000, 32, 0, None), None);
        assert_eq!(first_value(1_000_000, 32, 1 << 32, None), None);
        assert_eq!(first_value(1_000_000, 32, 0, Some(5)), None);
    }
}
