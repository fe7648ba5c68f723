// SPDX-License-Identifier: GPL-2.0

//! All devices of one driver.

use crate::{
    bindings,
    device::{
        Device,
        Driver, //
    },
    net::{
        self,
        NetDevice, //
    },
};
use core::marker::PhantomData;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        aref::ARef,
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

struct Remover<T>(PhantomData<T>);

impl<T: Driver> net::Watcher for Remover<T> {
    fn unregistering(&self, netdev: &NetDevice) {
        if let Some(device) = Attached::find::<T>(netdev) {
            // SAFETY: The device is registered. Removal takes the RTNL, so it has to be queued.
            unsafe { bindings::ib_unregister_device_queued(device.0) };
        }
    }
}

/// Lets a driver add devices, and removes each when one of its netdevs goes or changes namespace.
///
/// Dropping this removes all that are left.
#[pin_data(PinnedDrop)]
pub struct Registration<T: Driver> {
    #[pin]
    notifier: net::Notifier<Remover<T>>,
    /// Keeps two new devices from taking the same netdev.
    #[pin]
    adding: Mutex<()>,
}

impl<T: Driver> Registration<T> {
    /// Makes one. A module must drop it before it exits.
    pub fn new() -> impl PinInit<Self, Error> {
        // Dropping this removes every device with the id, which no hardware driver would survive.
        const_assert!(T::ID > bindings::RDMA_DRIVER_IONIC);
        try_pin_init!(Self {
            notifier <- net::Notifier::register(Remover(PhantomData)),
            adding <- new_mutex!(()),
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
        unsafe { Device::register(name, netdevs, data()?) }
    }
}

#[pinned_drop]
impl<T: Driver> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: Nothing is adding a device any more. This also waits for queued removals.
        unsafe { bindings::ib_unregister_driver(T::ID) };
    }
}
