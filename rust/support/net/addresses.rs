// SPDX-License-Identifier: GPL-2.0

//! Notifiers for IP addresses that are added or removed.

use super::NetDevice;
use crate::bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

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
