// SPDX-License-Identifier: GPL-2.0

//! A device and its ports.

use crate::{
    abi,
    config::{
        debugfs,
        Settings,
        Switches, //
    },
    driver::{
        Common,
        Driver, //
    },
    limits,
    memory::Region,
    path::Inbound,
    telemetry::{
        self,
        ClockPage,
        CoreClock,
        Counter,
        CounterSet,
        Link, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        Arc,
        SetOnce, //
    },
};
use rdma::{
    debugfs::Dir,
    net::{
        Listener,
        NetDevice, //
    },
    port::{
        CounterName,
        GidEntry, //
    },
    table::Table, //
};

/// A port, as far as its traffic is concerned.
#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) number: u8,
    pub(crate) counters: Arc<CounterSet>,
}

impl Port {
    /// Adds to a counter, in any context.
    #[inline]
    pub(crate) fn count(&self, counter: Counter, amount: u32) {
        self.counters.add(counter, amount);
    }
}

/// What a device's objects need of it.
#[pin_data]
pub(crate) struct Device {
    pub(crate) common: Arc<Common>,
    pub(crate) ports: KVec<Port>,
    pub(crate) regions: Arc<Table<Region>>,
    pub(crate) clock: CoreClock,
    #[pin]
    pub(crate) clock_page: ClockPage,
    pub(crate) switches: Switches,
    /// The `enum rox_qp_caps` of its QPs.
    pub(crate) qp_caps: u32,
}

impl Device {
    /// Finds a port by its number, which counts from one.
    pub(crate) fn port(&self, number: u32) -> Option<&Port> {
        self.ports.get(number.checked_sub(1)? as usize)
    }
}

fn make_ports(common: &Common, netdevs: &[ARef<NetDevice>]) -> Result<KVec<Port>> {
    let mut ports = KVec::<Port>::with_capacity(netdevs.len(), GFP_KERNEL)?;
    for (number, netdev) in (1..=u8::MAX).zip(netdevs) {
        let first = netdevs.first().zip(ports.first());
        let link = Link {
            ethernet: netdev.is_ethernet(),
            bonded_with: first
                .filter(|(first, _)| netdev.shares_bond_with(first))
                .map(|(_, port)| &port.counters),
        };
        let counters = common.pool.set_for(link)?;
        ports.push(Port { number, counters }, GFP_KERNEL)?;
    }
    Ok(ports)
}

/// A device as the RDMA core knows it.
pub(crate) struct Rox {
    debugfs: SetOnce<debugfs::DeviceDir>,
    debugfs_parent: Arc<Dir>,
    _listeners: KVec<Listener<Inbound>>,
    pub(crate) device: Arc<Device>,
}

impl Rox {
    pub(crate) fn new(
        driver: &Driver,
        netdevs: &[ARef<NetDevice>],
        settings: &Settings,
    ) -> Result<Self> {
        let mut listeners = KVec::new();
        for netdev in netdevs {
            listeners.push(driver.udp.listen(netdev)?, GFP_KERNEL)?;
        }
        let device = try_pin_init!(Device {
            common: driver.common.clone(),
            ports: make_ports(&driver.common, netdevs)?,
            regions: Table::new(limits::KEY_INDICES)?,
            clock: CoreClock::start(settings.clock),
            clock_page <- ClockPage::new(),
            switches: Switches::new(settings),
            qp_caps: if settings.write_imm {
                abi::ROX_QP_CAP_WRITE_IMM
            } else {
                0
            },
        });
        Ok(Self {
            debugfs: SetOnce::new(),
            debugfs_parent: driver.debugfs.devices.clone(),
            _listeners: listeners,
            device: Arc::try_pin_init(device, GFP_KERNEL)?,
        })
    }
}

impl rdma::port::Ports for Rox {
    const GIDS_PER_PORT: u16 = limits::GIDS_PER_PORT;
    const MAX_MESSAGE_SIZE: u32 = roce::MAX_MESSAGE;
    const PORT_COUNTERS: &'static [CounterName] = telemetry::COUNTER_NAMES;

    fn enable(&self, name: &CStr) -> Result {
        if self.debugfs.as_ref().is_none() {
            let dir = debugfs::DeviceDir::new(&self.debugfs_parent, name, &self.device)?;
            self.debugfs.populate(dir);
        }
        Ok(())
    }

    fn add_gid(&self, entry: &GidEntry) -> Result {
        self.device.common.addresses.add(&self.device, entry)
    }

    fn del_gid(&self, entry: &GidEntry) {
        self.device.common.addresses.remove(&self.device, entry);
    }

    fn port_counter(&self, port: u32, index: usize) -> u64 {
        self.device
            .port(port)
            .and_then(|port| port.counters.read(index))
            .unwrap_or(0)
    }
}
