// SPDX-License-Identifier: GPL-2.0

//! All devices of one driver.

use crate::{
    bindings,
    device::{
        self,
        Device,
        Driver,
        Guids, //
    },
    net::{
        self,
        NetDevice,
        Watcher, //
    },
    port::LinkState, //
};
use core::marker::PhantomData;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        aref::ARef,
        Arc,
        Mutex, //
    },
};

/// A registered device of `T` that has a netdev. Its removal waits for this.
struct Attached(*mut bindings::ib_device);

impl Attached {
    fn find<T: Driver>(netdev: &NetDevice) -> Option<Self> {
        // SAFETY: The netdev is valid.
        let device = unsafe { bindings::ib_device_get_by_netdev(netdev.as_raw(), T::ID) };
        (!device.is_null()).then(|| Self(device))
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // SAFETY: Gives up the reference that `find` took.
        unsafe { bindings::ib_device_put(self.0) };
    }
}

/// Makes the devices of `T` follow their netdevs.
struct Follower<T>(PhantomData<T>);

impl<T: Driver> Watcher for Follower<T> {
    fn unregistering(&self, netdev: &NetDevice) {
        if let Some(device) = Attached::find::<T>(netdev) {
            // SAFETY: The device is registered. Removal takes the RTNL, so it has to be queued.
            unsafe { bindings::ib_unregister_device_queued(device.0) };
        }
    }

    fn changed(&self, netdev: &NetDevice) {
        let Some(device) = Attached::find::<T>(netdev) else {
            return;
        };
        let mut port = 0;
        // SAFETY: The netdev is valid, and `device` is a registered device of `T`.
        unsafe {
            if bindings::ib_query_netdev_port(device.0, netdev.as_raw(), &mut port) == 0 {
                device::data::<T>(device.0).link_changed(port, LinkState::of(netdev));
            }
            // The core leaves out bonds, and all but one of the devices on a netdev. This reports
            // only a change, so the others do not get their event twice.
            bindings::ib_dispatch_port_state_event(device.0, netdev.as_raw());
        }
    }
}

/// Lets a driver add devices, and removes each when one of its netdevs goes or changes namespace.
///
/// Dropping this removes all that are left.
#[pin_data(PinnedDrop)]
pub struct Registration<T: Driver> {
    #[pin]
    notifier: net::Notifier<Follower<T>>,
    /// Keeps two new devices from taking the same netdev.
    #[pin]
    adding: Mutex<()>,
    guids: Arc<Guids>,
}

impl<T: Driver> Registration<T> {
    /// Makes one. A module must drop it before it exits.
    pub fn new() -> impl PinInit<Self, Error> {
        // Dropping this removes every device with the id, which no hardware driver would survive.
        const_assert!(T::ID > bindings::RDMA_DRIVER_IONIC);
        try_pin_init!(Self {
            notifier <- net::Notifier::register(Follower(PhantomData)),
            adding <- new_mutex!(()),
            guids: Guids::new()?,
        })
    }

    /// Adds a device with a port for each of `netdevs`. May sleep.
    ///
    /// Fails with `EEXIST` if this driver already has a port on one of them, and with `ENFILE` if
    /// the name is taken. `data` is called only if the netdevs are free.
    pub fn add(
        &self,
        name: &CStr,
        netdevs: &[ARef<NetDevice>],
        data: impl FnOnce() -> Result<T>,
    ) -> Result<Device> {
        let _adding = self.adding.lock();
        if netdevs.iter().any(|it| Attached::find::<T>(it).is_some()) {
            return Err(EEXIST);
        }
        // SAFETY: Dropping `self` removes the device.
        let device = unsafe { Device::register(name, netdevs, &self.guids, data()?) }?;

        // The notifier could not find the device until now.
        net::with_rtnl(|| {
            let follower = Follower::<T>(PhantomData);
            for netdev in netdevs {
                // SAFETY: The netdev is valid, and we hold the RTNL.
                if unsafe { bindings::netdev_is_registered(netdev.as_raw()) } {
                    follower.changed(netdev);
                } else {
                    follower.unregistering(netdev);
                }
            }
        });
        Ok(device)
    }
}

#[pinned_drop]
impl<T: Driver> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: Nothing is adding a device any more. This also waits for queued removals.
        unsafe { bindings::ib_unregister_driver(T::ID) };
    }
}
