// SPDX-License-Identifier: GPL-2.0

//! What belongs to the module and outlives its devices.

use crate::{
    config::{
        debugfs,
        Settings, //
    },
    device::Rox,
    limits,
    memory::Workers,
    path::{
        Addresses,
        Inbound,
        Members, //
    },
    qp::Qp,
    telemetry::{
        Catalogue,
        Pool, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    },
};
use rdma::{
    deferred,
    device::Device,
    driver::Registration,
    global::{
        Global,
        Published, //
    },
    link,
    net::{
        Multicast,
        NetDevice,
        Service, //
    },
    table::Table, //
};

static DRIVER: Global<Driver> = Global::empty();

/// What all devices use.
pub(crate) struct Common {
    /// One table for all devices, so that a packet finds its QP in one step.
    pub(crate) qps: Arc<Table<Qp>>,
    pub(crate) addresses: Addresses,
    pub(crate) members: Members,
    pub(crate) multicast: Arc<Multicast>,
    pub(crate) workqueue: Arc<deferred::Queue>,
    /// For work that takes the RTNL, whose holder may wait for reclaim too.
    pub(crate) links: Arc<deferred::Queue>,
    /// For page faults, which may wait for reclaim, and so for the QPs on `workqueue`.
    pub(crate) paging: Pin<KBox<Workers>>,
    pub(crate) pool: Arc<Pool>,
    /// Zero leaves it to each device.
    pub(crate) gids_per_port: u16,
    pub(crate) catalogue: Catalogue,
}

/// What it takes to add a device.
#[pin_data]
pub(crate) struct Driver {
    /// First, so that the devices go before all that they use.
    #[pin]
    registration: Registration<Rox>,
    pub(crate) udp: Arc<Service<Inbound>>,
    pub(crate) debugfs: debugfs::Root,
    pub(crate) common: Arc<Common>,
}

impl Driver {
    /// Sets the module's state up, until the result is dropped.
    pub(crate) fn start(counter_sets: u16, gids_per_port: u16) -> Result<Published<Self>> {
        if gids_per_port != 0 && !limits::GIDS_PER_PORT.contains(&gids_per_port) {
            let (least, most) = limits::GIDS_PER_PORT.into_inner();
            pr_err!("gids_per_port must be 0, or from {least} to {most}\n");
            return Err(EINVAL);
        }
        let common = Common {
            qps: Table::new(limits::QP_NUMBERS)?,
            addresses: Addresses::new()?,
            members: Members::new()?,
            multicast: Multicast::new()?,
            workqueue: deferred::Queue::new(c"rox")?,
            links: deferred::Queue::new(c"rox_links")?,
            paging: Workers::new()?,
            pool: Pool::new(counter_sets)?,
            gids_per_port,
            catalogue: Catalogue::new()?,
        };
        let common = Arc::new(common, GFP_KERNEL)?;
        let driver = try_pin_init!(Self {
            registration <- Registration::new(common.links.clone()),
            udp: Service::new(Inbound::new(common.clone()))?,
            debugfs: debugfs::Root::new(common.pool.clone())?,
            common,
        });
        DRIVER.publish(Arc::try_pin_init(driver, GFP_KERNEL)?)
    }

    /// Adds a device with a port on each of `netdevs`, or logs why it cannot.
    pub(crate) fn add_device(
        name: &CStr,
        netdevs: &[ARef<NetDevice>],
        settings: &Settings,
    ) -> Result<Device> {
        let driver = DRIVER.get().ok_or(ENODEV)?;
        let data = || Rox::new(&driver, netdevs, settings);
        let device = (driver.registration.add(name, netdevs, data))
            .map_err(|error| explain_refusal(name, error))?;
        if netdevs.iter().any(|netdev| netdev.is_vlan()) {
            pr_warn!("{name}: a port on a VLAN gets no addresses; use the interface beneath it\n");
        }
        Ok(device)
    }
}

/// Logs why a device was not added, and returns the error for its user.
fn explain_refusal(name: &CStr, error: Error) -> Error {
    let (cause, error) = match error {
        _ if error == EEXIST => ("an interface is a rox port already", error),
        // The core's choice reads as "Too many open files in system".
        _ if error == ENFILE => ("another RDMA device has that name", EEXIST),
        _ if error == EADDRINUSE => ("UDP port 4791 is taken, perhaps by rxe", error),
        _ if error == ENAMETOOLONG => ("the name is too long", error),
        _ if error == EINVAL => ("the name is not valid", error),
        _ => {
            pr_err!("{name}: not added: {error:?}\n");
            return error;
        }
    };
    pr_err!("{name}: not added: {cause}\n");
    error
}

impl link::Operations for Driver {
    const TYPE: &'static CStr = c"rox";

    fn add(name: &CStr, netdev: &NetDevice) -> Result {
        Self::add_device(name, &[netdev.into()], &Settings::default()).map(drop)
    }
}
