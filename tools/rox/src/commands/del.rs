// SPDX-License-Identifier: GPL-2.0

//! `rox del`.

use crate::{
    device::Device,
    kernel::{self, configfs::Configfs, debugfs::Debugfs, failure, netlink},
    name::Name,
};
use anyhow::Result;
use std::{io, path::Path};

/// Remove devices, however they were made
///
/// This does not wait for programs, which get IBV_EVENT_DEVICE_FATAL.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rox del rox0 rox1")]
pub struct Del {
    /// The devices
    #[arg(required = true, value_name = "DEVICE")]
    devices: Vec<Name>,
}

/// Returns the names that a device may have been made with. Its directory in debugfs has kept
/// that one, perhaps with a suffix.
fn first_names(device: &Device) -> Vec<Name> {
    let Ok(directory) = Debugfs::open().and_then(|it| it.device(device.index)) else {
        return vec![device.name.clone()];
    };
    let names = [Path::file_name, Path::file_stem].map(|part| part(&directory));
    (names.into_iter().flatten().map(|it| it.to_owned().into())).collect()
}

fn remove(device: &Device, configfs: Option<&Configfs>) -> io::Result<()> {
    let mut directories = first_names(device);
    directories.retain(|name| configfs.and_then(|it| it.is_enabled(name)) == Some(true));
    netlink::delete_link(device.index)?;
    // Of those that had a device, only this one's has none now.
    for (name, configfs) in directories.iter().zip(configfs.iter().cycle()) {
        configfs.remove_unused(name)?;
    }
    Ok(())
}

impl Del {
    pub fn run(self) -> Result<()> {
        kernel::require_module()?;
        // Netlink may allow what configfs does not.
        let configfs = Configfs::open().ok();
        let _lock = configfs.as_ref().map(Configfs::lock);

        // A mistaken name must not leave the job half done.
        let (mut devices, mut unused) = (Vec::<Device>::new(), Vec::new());
        for name in &self.devices {
            match (Device::named(name), &configfs) {
                (Ok(device), _) if devices.iter().any(|it| it.index == device.index) => {}
                (Ok(device), _) => devices.push(device),
                (Err(_), Some(it)) if it.is_enabled(name) == Some(false) => unused.push((it, name)),
                (Err(error), _) => return Err(error),
            }
        }

        let failed = |name: &Name, error| failure(format_args!("remove {name}"), error);
        for (configfs, name) in unused {
            (configfs.remove_unused(name)).map_err(|error| failed(name, error))?;
        }
        for device in devices {
            remove(&device, configfs.as_ref()).map_err(|error| failed(&device.name, error))?;
        }
        Ok(())
    }
}
