// SPDX-License-Identifier: GPL-2.0

//! Kernel UDP sockets, which do not keep their namespace from being destroyed.

use super::{
    InterfaceIndex,
    Namespace,
    Net,
    NetDevice, //
};
use crate::bindings;
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::rcu, //
};

/// A kernel UDP socket. Dropping it may sleep, but does not wait for the skbs charged to it.
///
/// # Invariants
///
/// `raw` is owned, and `sk` and `net` are its own. The socket keeps `net` allocated, not intact.
pub(super) struct Socket {
    raw: *mut bindings::socket,
    sk: *mut bindings::sock,
    net: *mut bindings::net,
}

// SAFETY: Any thread may release a socket.
unsafe impl Send for Socket {}

// SAFETY: All that sending changes in the socket, its route and its charge, is updated atomically.
unsafe impl Sync for Socket {}

/// Returns the address family of a version of IP.
pub(super) fn family(ipv6: bool) -> u8 {
    (if ipv6 {
        bindings::AF_INET6
    } else {
        bindings::AF_INET
    }) as u8
}

impl Socket {
    /// Opens an unbound socket. May sleep.
    pub(super) fn open(net: &Net, ipv6: bool) -> Result<Self> {
        const DGRAM: c_int = bindings::SOCK_DGRAM as c_int;
        let (net, mut raw) = (net.as_raw(), ptr::null_mut());
        // SAFETY: The namespace is intact, and `raw` is valid for writes.
        to_result(unsafe {
            bindings::sock_create_kern(net, family(ipv6).into(), DGRAM, 0, &mut raw)
        })?;
        // SAFETY: The socket was just created.
        let sk = unsafe { bindings::socket_sk(raw) };
        // INVARIANT: `sock_create_kern` takes a passive reference to the namespace.
        Ok(Self { raw, sk, net })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::socket {
        self.raw
    }

    #[inline]
    pub(super) fn sk(&self) -> *mut bindings::sock {
        self.sk
    }

    /// Returns the socket's namespace, unless that is being destroyed.
    #[inline]
    pub(super) fn net<'a>(&self, _rcu: &'a rcu::Guard) -> Option<&'a Net> {
        // SAFETY: `net` is allocated by the type invariant. Its teardown begins a grace period
        // after `check_net` turns false.
        unsafe { bindings::check_net(self.net).then(|| Net::from_raw(self.net)) }
    }

    /// Takes a reference to the socket's namespace, unless that is being destroyed.
    pub(super) fn namespace(&self) -> Result<Namespace> {
        // SAFETY: `net` is allocated by the type invariant.
        unsafe { Namespace::try_get(self.net) }.ok_or(ENODEV)
    }

    /// Finds a netdev in the socket's namespace.
    ///
    /// # Safety
    ///
    /// The caller must hold the RTNL during `'a`.
    pub(super) unsafe fn netdev<'a>(
        &self,
        index: InterfaceIndex,
    ) -> Option<(&'a Net, &'a NetDevice)> {
        // SAFETY: `net` is allocated by the type invariant.
        if !unsafe { bindings::check_net(self.net) } {
            return None;
        }
        // SAFETY: A namespace is intact until its netdevs are deleted, which takes the RTNL.
        unsafe {
            let netdev = NonNull::new(bindings::__dev_get_by_index(self.net, index.0))?;
            Some((
                Net::from_raw(self.net),
                NetDevice::from_raw(netdev.as_ptr()),
            ))
        }
    }

    /// Returns the memory that the skbs charged to the socket take, in bytes.
    #[inline]
    pub(super) fn charge(&self) -> usize {
        // SAFETY: The socket is open by the type invariant.
        unsafe { bindings::sk_wmem_alloc_get(self.sk) as usize }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: This owns the socket. Queued skbs keep the `struct sock` alive by themselves.
        unsafe { bindings::sock_release(self.raw) };
    }
}

/// Runs `f` with `sk` locked. May sleep.
///
/// # Safety
///
/// `sk` must be open during the call.
pub(super) unsafe fn locked<R>(sk: *mut bindings::sock, f: impl FnOnce() -> R) -> R {
    // SAFETY: By the safety requirements.
    unsafe { bindings::lock_sock(sk) };
    let result = f();
    // SAFETY: This task took the lock above.
    unsafe { bindings::release_sock(sk) };
    result
}
