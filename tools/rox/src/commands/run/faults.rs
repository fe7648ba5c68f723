// SPDX-License-Identifier: GPL-2.0

//! Faults that strike one program: the driver matches them by the tag that its QPs are made with.

use crate::{
    commands::fault::{Faults, Listed, Rule},
    device::Device,
    kernel::{self, debugfs::Debugfs, failure},
    note,
};
use anyhow::{Context, Result};
use std::{collections::BTreeMap, fs::File};

pub fn parse(text: &str) -> Result<Rule, String> {
    let rule = Rule::parse(text)?;
    if !rule.kind.is_rule() {
        return Err("that strikes a whole device; use \"rox fault set\"".to_owned());
    }
    Ok(rule)
}

pub struct AimedFaults {
    /// The rules, as the driver takes them.
    lines: String,
    tag: u64,
    /// Each device on which the program has made a QP, unless its rules could not be set. They
    /// last while the file is open.
    devices: BTreeMap<u32, Option<(Faults, File)>>,
}

impl AimedFaults {
    pub fn new(rules: &[Rule], tag: u64) -> Result<Self> {
        let mut lines = String::new();
        for rule in rules {
            lines += &format!("{} tag={tag} for=open\n", rule.to_line()?);
        }
        if !rules.is_empty() {
            kernel::require_module()?;
            Debugfs::open().map_err(|error| failure("inject faults", error))?;
        }
        Ok(Self {
            lines,
            tag,
            devices: BTreeMap::new(),
        })
    }

    pub fn environment(&self) -> Option<(&'static str, String)> {
        (!self.lines.is_empty()).then(|| ("ROX_FAULT_TAG", self.tag.to_string()))
    }

    /// Gives a device the rules, unless it has them. The program may have made it only just now.
    pub fn aim_at(&mut self, index: u32) {
        if self.lines.is_empty() || self.devices.contains_key(&index) {
            return;
        }
        let set = || -> Result<_> {
            let faults = Faults::open(Device::with_index(index)?)?;
            let lock = faults.lock()?;
            let file = faults.hold(&self.lines)?;
            drop(lock);
            Ok((faults, file))
        };
        let set = set().context("the program runs without its faults");
        let set = set.inspect_err(|error| note(format_args!("{error:#}")));
        self.devices.insert(index, set.ok());
    }

    /// Clears the rules. Returns them as they last were, and whether every device had them.
    pub fn finish(self) -> (Vec<Listed>, bool) {
        // A device that has been removed has none to list.
        let listed = (self.devices.values().flatten()).flat_map(|(faults, _)| faults.list());
        let ours = listed
            .flatten()
            .filter(|it| it.number("tag") == Some(self.tag));
        (ours.collect(), self.devices.values().all(Option::is_some))
    }
}
