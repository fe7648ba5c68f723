// SPDX-License-Identifier: GPL-2.0

//! The directories from which devices are made.

use super::mount::ModuleDir;
use crate::name::Name;
use std::{fs, io};

pub struct Configfs(ModuleDir);

impl Configfs {
    pub fn open() -> io::Result<Self> {
        ModuleDir::open("configfs", "/sys/kernel/config").map(Self)
    }

    /// Makes a device, or leaves nothing behind.
    pub fn add(&self, name: &Name, settings: &[(&str, Vec<u8>)]) -> io::Result<()> {
        self.remove_unused(name)?;
        let directory = self.0.path.join(name.as_os_str());
        fs::create_dir(&directory)?;
        (settings.iter())
            .try_for_each(|(file, value)| fs::write(directory.join(file), value))
            .and_then(|()| fs::write(directory.join("enable"), "1"))
            .or_else(|error| fs::remove_dir(&directory).and(Err(error)))
    }

    pub fn is_enabled(&self, name: &Name) -> Option<bool> {
        // Only a plain name may become part of a path.
        if name.as_bytes().contains(&b'/') {
            return None;
        }
        let enable = fs::read(self.0.path.join(name.as_os_str()).join("enable")).ok()?;
        Some(enable.trim_ascii() == b"1")
    }

    /// Removes a directory that has outlived its device, and returns whether there was one.
    pub fn remove_unused(&self, name: &Name) -> io::Result<bool> {
        let is_unused = self.is_enabled(name) == Some(false);
        if is_unused {
            fs::remove_dir(self.0.path.join(name.as_os_str()))?;
        }
        Ok(is_unused)
    }

    /// Until a device is enabled, its directory looks unused. So hold this to add or remove one.
    pub fn lock(&self) -> io::Result<fs::File> {
        self.0.lock()
    }
}
