// SPDX-License-Identifier: GPL-2.0

//! Choosing ports and QPs.

use crate::{
    device::{self, Device},
    kernel::netlink::Qp,
    parse,
};
use anyhow::Result;

#[derive(Clone, Copy, PartialEq)]
enum QpChoice {
    All,
    Number(u32),
}

fn qp_choice(text: &str) -> Result<QpChoice, String> {
    if parse::normalized(text) == "all" {
        return Ok(QpChoice::All);
    }
    (parse::qp_number(text).map(QpChoice::Number)).map_err(|remedy| remedy + ", or \"all\"")
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Filter {
    /// Only these ports, or their QPs
    #[arg(short, long, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = parse::positive::<u32>())]
    port: Vec<u32>,

    /// The QPs with these numbers, or "all"
    #[arg(short, long, value_name = "N", value_delimiter = ',', value_parser = qp_choice)]
    qp: Vec<QpChoice>,

    /// The QPs of these processes
    #[arg(long, value_delimiter = ',', value_parser = parse::positive::<u32>())]
    pid: Vec<u32>,
}

impl Filter {
    pub fn names_qps(&self) -> bool {
        !self.qp.is_empty() || !self.pid.is_empty()
    }

    pub fn has_port(&self, port: u32) -> bool {
        self.port.is_empty() || self.port.contains(&port)
    }

    pub fn has_qp(&self, qp: &Qp) -> bool {
        let is_chosen = |it: &QpChoice| [QpChoice::All, QpChoice::Number(qp.number)].contains(it);
        (self.port.is_empty() || qp.port.is_some_and(|it| self.port.contains(&it)))
            && (self.qp.is_empty() || self.qp.iter().any(is_chosen))
            && (self.pid.is_empty() || qp.pid.is_some_and(|it| self.pid.contains(&it)))
    }

    /// Fails if a port was named that none of `devices` has.
    pub fn require_ports(&self, devices: &[Device]) -> Result<()> {
        let Some(largest) = devices.iter().max_by_key(|it| it.port_count) else {
            return Ok(());
        };
        self.port
            .iter()
            .try_for_each(|it| largest.require_port(*it))
    }

    /// Fails if a QP or a process was named that is not among those found.
    pub fn require_qps(&self, devices: &[Device], found: &[&Qp]) -> Result<()> {
        let devices = device::list(devices.iter().map(|it| &it.name));
        let remedy = "\"rox top\" lists the QPs";
        for choice in &self.qp {
            if let QpChoice::Number(number) = choice {
                anyhow::ensure!(
                    found.iter().any(|it| it.number == *number),
                    "there is no such QP {number} on {devices}; {remedy}"
                );
            }
        }
        for pid in &self.pid {
            anyhow::ensure!(
                found.iter().any(|it| it.pid == Some(*pid)),
                "process {pid} has no such QP on {devices}; {remedy}"
            );
        }
        Ok(())
    }
}
