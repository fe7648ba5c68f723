// SPDX-License-Identifier: GPL-2.0

//! The IP addresses of interfaces, and notifiers for those that are added or removed.

use super::{
    has_ipv6,
    in6_addr,
    NetDevice, //
};
use crate::bindings;
use core::{
    iter,
    net::{
        Ipv4Addr,
        Ipv6Addr, //
    },
    ptr::NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        rcu,
        Arc, //
    },
    types::Opaque, //
};

/// The two ends of an IPv4 address, which differ on a point-to-point link.
pub struct Ipv4Address {
    /// The interface's own end.
    pub local: Ipv4Addr,
    /// The other end.
    pub remote: Ipv4Addr,
}

impl NetDevice {
    /// Yields the netdev's IPv4 addresses.
    pub fn ipv4_addresses<'a>(
        &self,
        _rcu: &'a rcu::Guard,
    ) -> impl Iterator<Item = Ipv4Address> + use<'a> {
        // SAFETY: The netdev is valid, and we hold the RCU read lock.
        let in_dev = NonNull::new(unsafe { bindings::in_dev_get_rcu(self.as_raw()) });
        let first = in_dev.and_then(|it| {
            // SAFETY: The RCU read lock keeps the `in_device`.
            NonNull::new(unsafe { bindings::in_dev_first_ifa_rcu(it.as_ptr()) })
        });
        let list = iter::successors(first, |it| {
            // SAFETY: The RCU read lock keeps each address during `'a`.
            NonNull::new(unsafe { bindings::ifa_next_rcu(it.as_ptr()) })
        });
        list.map(|it| {
            let it = it.as_ptr();
            // SAFETY: The RCU read lock keeps the address during `'a`, and its ends do not change.
            let (local, remote) = unsafe { (bindings::ifa_local(it), bindings::ifa_address(it)) };
            Ipv4Address {
                local: local.to_ne_bytes().into(),
                remote: remote.to_ne_bytes().into(),
            }
        })
    }

    /// Returns whether the netdev may have `address`. An IPv4 one may be at either end of a link.
    ///
    /// A kernel without IPv6 cannot tell that an IPv6 address has gone.
    pub fn may_have_address(&self, address: Ipv6Addr, rcu: &rcu::Guard) -> bool {
        if let Some(ipv4) = address.to_ipv4_mapped() {
            return (self.ipv4_addresses(rcu)).any(|it| it.local == ipv4 || it.remote == ipv4);
        }
        if !has_ipv6() {
            return true;
        }
        let (net, address) = (self.raw_net(rcu), in6_addr(address));
        // SAFETY: The netdev is valid, and the RCU read lock keeps its namespace.
        unsafe { bindings::ipv6_chk_addr_and_flags(net, &address, self.as_raw(), false, 1, 0) }
    }
}

/// What an [`AddressNotifier`] calls.
pub trait AddressWatcher: Send + Sync + 'static {
    /// Is called when `netdev` has gained or lost an address. It must not sleep.
    fn address_changed(&self, netdev: &NetDevice);
}

/// Watches the IPv6 or the IPv4 addresses of all namespaces.
///
/// # Invariants
///
/// `block` is registered for that version of IP, and calls `Self::call`.
#[repr(C)]
#[pin_data(PinnedDrop)]
pub struct AddressNotifier<W: AddressWatcher> {
    watcher: Arc<W>,
    ipv6: bool,
    #[pin]
    block: Opaque<bindings::notifier_block>,
}

// SAFETY: Any thread may unregister the block, and `W` is `Send` and `Sync`.
unsafe impl<W: AddressWatcher> Send for AddressNotifier<W> {}

// SAFETY: A shared reference gives access to nothing.
unsafe impl<W: AddressWatcher> Sync for AddressNotifier<W> {}

impl<W: AddressWatcher> AddressNotifier<W> {
    /// Registers `watcher` for one version of IP, until the result is dropped.
    pub fn register(watcher: Arc<W>, is_ipv6: bool) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            watcher,
            ipv6: is_ipv6,
            block <- Opaque::try_ffi_init(|slot: *mut bindings::notifier_block| {
                // SAFETY: `slot` is valid for writes, and stays in place until it is unregistered.
                to_result(unsafe {
                    slot.write(bindings::notifier_block {
                        notifier_call: Some(Self::call),
                        ..Default::default()
                    });
                    if is_ipv6 {
                        bindings::register_inet6addr_notifier(slot)
                    } else {
                        bindings::register_inetaddr_notifier(slot)
                    }
                })
            }),
        })
    }

    /// # Safety
    ///
    /// Must be called by the chain that the `block` of a `Self` is registered with.
    unsafe extern "C" fn call(
        block: *mut bindings::notifier_block,
        _event: c_ulong,
        address: *mut c_void,
    ) -> c_int {
        // SAFETY: The other fields are initialised while the block is registered. The chain passes
        // an address of its version of IP, which keeps its netdev valid.
        let (watcher, netdev) = unsafe {
            let this = kernel::container_of!(Opaque::cast_from(block), Self, block);
            let netdev = if (*this).ipv6 {
                bindings::inet6_ifaddr_dev(address.cast())
            } else {
                bindings::in_ifaddr_dev(address.cast())
            };
            (&(*this).watcher, NetDevice::from_raw(netdev))
        };
        watcher.address_changed(netdev);
        bindings::NOTIFY_DONE as c_int
    }
}

#[pinned_drop]
impl<W: AddressWatcher> PinnedDrop for AddressNotifier<W> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: `block` is registered by the type invariant. This waits for calls in progress.
        unsafe {
            if self.ipv6 {
                bindings::unregister_inet6addr_notifier(self.block.get())
            } else {
                bindings::unregister_inetaddr_notifier(self.block.get())
            }
        };
    }
}
