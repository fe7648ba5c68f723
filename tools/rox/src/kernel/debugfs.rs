// SPDX-License-Identifier: GPL-2.0

//! Switches, counter sets and faults, which only root can see.

use super::mount::ModuleDir;
use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub struct Debugfs(ModuleDir);

pub fn read_number(file: impl AsRef<Path>) -> io::Result<u64> {
    (fs::read_to_string(file)?.trim().parse()).map_err(io::Error::other)
}

impl Debugfs {
    pub fn open() -> io::Result<Self> {
        ModuleDir::open("debugfs", "/sys/kernel/debug").map(Self)
    }

    pub fn free_counter_sets(&self) -> io::Result<u64> {
        read_number(self.0.path.join("free_counter_sets"))
    }

    /// Finds a device's directory, which keeps the name that the device was made with.
    pub fn device(&self, index: u32) -> io::Result<PathBuf> {
        for entry in fs::read_dir(self.0.path.join("devices"))? {
            let directory = entry?.path();
            if read_number(directory.join("index")).is_ok_and(|it| it == u64::from(index)) {
                return Ok(directory);
            }
        }
        Err(io::Error::other("the device has no directory in debugfs"))
    }

    pub fn lock(&self) -> io::Result<fs::File> {
        self.0.lock()
    }
}
