// SPDX-License-Identifier: GPL-2.0

//! A device's settings, and the files through which people change them.

pub(crate) mod configfs;
pub(crate) mod debugfs;
mod fault_syntax;
mod faults;
mod parse;

use crate::telemetry::ClockSettings;
use kernel::sync::atomic::Atomic;

/// What a device is created with.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) clock: ClockSettings,
    pub(crate) write_imm: bool,
    same_device: bool,
    gso: bool,
    hardware_gso: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clock: ClockSettings::default(),
            write_imm: true,
            same_device: true,
            gso: true,
            hardware_gso: false,
        }
    }
}

/// The settings that can change while a device runs.
pub(crate) struct Switches {
    /// Traffic between two QPs of the device is copied directly.
    pub(crate) same_device: Atomic<bool>,
    /// Packets go through the stack in batches.
    pub(crate) gso: Atomic<bool>,
    /// They do so even where a network card may be what cuts them up.
    pub(crate) hardware_gso: Atomic<bool>,
}

impl Switches {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            same_device: Atomic::new(settings.same_device),
            gso: Atomic::new(settings.gso),
            hardware_gso: Atomic::new(settings.hardware_gso),
        }
    }
}
