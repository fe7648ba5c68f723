// SPDX-License-Identifier: GPL-2.0

//! Finding rox devices.

use crate::{
    kernel::{self, failure, netlink, verbs},
    name::Name,
};
use anyhow::{bail, ensure, Context, Result};
use std::{fs, ops::RangeInclusive, path::PathBuf};

pub use netlink::Link as Device;

/// Returns the RDMA devices of all drivers.
pub fn links() -> Result<Vec<netlink::Link>> {
    netlink::links().map_err(|error| failure("list the RDMA devices", error))
}

/// Joins the names of things, for a message.
pub fn list(things: impl IntoIterator<Item = impl ToString>) -> String {
    let names: Vec<_> = things.into_iter().map(|it| it.to_string()).collect();
    names.join(", ")
}

impl Device {
    /// Returns the rox devices, in the order of their names.
    pub fn all() -> Result<Vec<Self>> {
        let ours = verbs::rox_devices().map_err(|error| failure("list the RDMA devices", error))?;
        let mut devices = links()?;
        devices.retain(|it| ours.contains(&it.index));
        devices.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(devices)
    }

    pub fn named(name: &Name) -> Result<Self> {
        kernel::require_module()?;
        let devices = Self::all()?;
        if let Some(device) = name.find_in(&devices, |it| &it.name) {
            return Ok(device.clone());
        }
        let remedy = match &devices[..] {
            [] => "make one with \"rox add NAME INTERFACE\"".to_owned(),
            _ => format!("choose from {}", list(devices.iter().map(|it| &it.name))),
        };
        if name.find_in(&links()?, |it| &it.name).is_some() {
            bail!("{name} is not a rox device, or has no file in /dev/infiniband; {remedy}");
        }
        bail!("there is no device \"{name}\"; {remedy}")
    }

    pub fn with_index(index: u32) -> Result<Self> {
        let device = links()?.into_iter().find(|it| it.index == index);
        device.with_context(|| format!("device {index} is not in this network namespace"))
    }

    /// Returns the devices with these names, once each, or all if there are no names.
    pub fn select(names: &[Name]) -> Result<Vec<Self>> {
        kernel::require_module()?;
        if names.is_empty() {
            return Self::all();
        }
        let mut devices = Vec::<Self>::new();
        for name in names {
            let device = Self::named(name)?;
            if devices.iter().all(|it| it.index != device.index) {
                devices.push(device);
            }
        }
        Ok(devices)
    }

    /// As [`Self::select`], for a command that can do nothing without a device.
    pub fn select_some(names: &[Name]) -> Result<Vec<Self>> {
        let devices = Self::select(names)?;
        ensure!(
            !devices.is_empty(),
            "there is no rox device; make one with \"rox add NAME INTERFACE\""
        );
        Ok(devices)
    }

    pub fn open(&self) -> Result<verbs::Context> {
        verbs::Context::open(self.index)
            .map_err(|error| failure(format_args!("open {}", self.name), error))
    }

    /// Tells a removal, which can make any call fail, from other failures.
    pub fn is_gone(&self) -> bool {
        netlink::links().is_ok_and(|links| links.iter().all(|it| it.index != self.index))
    }

    pub fn follow_renaming(&mut self) -> Result<()> {
        if let Some(link) = links()?.into_iter().find(|it| it.index == self.index) {
            *self = link;
        }
        Ok(())
    }

    pub fn ports(&self) -> RangeInclusive<u32> {
        1..=self.port_count
    }

    pub fn require_port(&self, port: u32) -> Result<()> {
        ensure!(
            self.ports().contains(&port),
            "{} has no port {port}; choose from {}",
            self.name,
            list(self.ports())
        );
        Ok(())
    }

    pub fn sysfs(&self, file: &str) -> PathBuf {
        (PathBuf::from("/sys/class/infiniband").join(self.name.as_os_str())).join(file)
    }

    /// Returns each port's interface, if it can be known from this namespace.
    pub fn interfaces(&self) -> Result<Vec<Option<Name>>> {
        let here = netlink::interfaces(self.index)?;
        let interface = |port| {
            if let Some((_, name)) = here.iter().find(|(number, _)| *number == port) {
                return Some(name.clone());
            }
            // A port's first GID is that of its own interface.
            let name = fs::read(self.sysfs(&format!("ports/{port}/gid_attrs/ndevs/0"))).ok()?;
            Some(name.trim_ascii().into())
        };
        Ok(self.ports().map(interface).collect())
    }

    /// Goes by the clock's name, because some namespaces see no link from the device to its clock.
    pub fn ptp_clock(&self) -> Option<Name> {
        let name = format!("rox.{:016x}", self.guid);
        let entry = fs::read_dir("/sys/class/ptp")
            .ok()?
            .flatten()
            .find(|entry| {
                fs::read_to_string(entry.path().join("clock_name"))
                    .is_ok_and(|it| it.trim() == name)
            })?;
        let path = PathBuf::from("/dev").join(entry.file_name());
        Some(path.into_os_string().into())
    }
}
