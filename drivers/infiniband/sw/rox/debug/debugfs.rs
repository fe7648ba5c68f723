// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs: run-time switches, faults, and how counter sets are allocated.

use super::{
    faults::Faults,
    parse, //
};
use crate::{
    base::{
        CounterPool,
        Switches, //
    },
    qp::Device, //
};
use kernel::{
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};
use support::debugfs::{
    Dir,
    File,
    Value, //
};

struct FreeSets(Arc<CounterPool>);

#[vtable]
impl Value for FreeSets {
    fn get(&self) -> u64 {
        self.0.free_count() as u64
    }
}

struct Constant(u64);

#[vtable]
impl Value for Constant {
    fn get(&self) -> u64 {
        self.0
    }
}

type Select = fn(&Switches) -> &Atomic<bool>;

struct Switch {
    device: Arc<Device>,
    name: &'static CStr,
    select: Select,
}

#[vtable]
impl Value for Switch {
    fn get(&self) -> u64 {
        (self.select)(&self.device.network.switches)
            .load(Relaxed)
            .into()
    }

    fn set(&self, text: &[u8]) -> Result {
        let on = parse::boolean(self.name.to_str()?, text)?;
        (self.select)(&self.device.network.switches).store(on, Relaxed);
        Ok(())
    }
}

/// The module's directory.
pub(crate) struct DebugRoot {
    pub(crate) devices: Arc<Dir>,
    _free_sets: File<FreeSets>,
}

impl DebugRoot {
    pub(crate) fn new(pool: Arc<CounterPool>) -> Result<Self> {
        let root = Dir::new(c"rdma_rox", None)?;
        Ok(Self {
            devices: Dir::new(c"devices", Some(&root))?,
            _free_sets: File::new(c"free_counter_sets", &root, FreeSets(pool))?,
        })
    }
}

/// A device's directory.
pub(crate) struct DeviceDir {
    _switches: KVec<File<Switch>>,
    _ports: KVec<File<Constant>>,
    _index: File<Constant>,
    _faults: File<Faults>,
}

/// Renaming a device does not rename its directory, and devices in two namespaces can share a
/// name. A number then tells the directories apart.
fn unused_name(parent: &Dir, name: &CStr) -> Result<CString> {
    let mut candidate = CString::try_from(name)?;
    for suffix in 2..=u32::MAX {
        if !parent.contains(&candidate) {
            break;
        }
        candidate = CString::try_from_fmt(fmt!("{name}.{suffix}"))?;
    }
    Ok(candidate)
}

impl DeviceDir {
    pub(crate) fn new(
        parent: &Arc<Dir>,
        name: &CStr,
        device: &Arc<Device>,
        registered: rdma::device::Device,
    ) -> Result<Self> {
        const SWITCHES: [(&CStr, Select); 3] = [
            (c"same_device", |switches| &switches.same_device),
            (c"gso", |switches| &switches.gso),
            (c"hardware_gso", |switches| &switches.hardware_gso),
        ];

        let dir = Dir::new(&unused_name(parent, name)?, Some(parent))?;
        let mut switches = KVec::new();
        for (name, select) in SWITCHES {
            let switch = Switch {
                device: device.clone(),
                name,
                select,
            };
            switches.push(File::new(name, &dir, switch)?, GFP_KERNEL)?;
        }

        let ports_dir = Dir::new(c"ports", Some(&dir))?;
        let mut ports = KVec::new();
        for port in device.ports().all() {
            let number = CString::try_from_fmt(fmt!("{}", port.number))?;
            let dir = Dir::new(&number, Some(&ports_dir))?;
            let allocated = device.ports().owns_counter_set(port);
            for (name, value) in [
                (c"counter_set", port.counters.index().into()),
                (c"counter_set_allocated", allocated.into()),
            ] {
                ports.push(File::new(name, &dir, Constant(value))?, GFP_KERNEL)?;
            }
        }
        Ok(Self {
            _switches: switches,
            _ports: ports,
            _index: File::new(c"index", &dir, Constant(registered.index().into()))?,
            _faults: File::new(c"faults", &dir, Faults::new(device, registered)?)?,
        })
    }
}
