// SPDX-License-Identifier: GPL-2.0

//! Membership of IP multicast groups.
//!
//! Memberships are held through sockets, because only a socket that leaves a group restores the
//! interface's source filter. A socket can be in only 20 groups by default, so each membership has
//! its own socket.

use super::{
    has_ipv6,
    in6_addr,
    in_addr,
    is_ipv6,
    socket::{
        self,
        Socket, //
    },
    with_rtnl,
    Interface,
    InterfaceIndex,
    NamespaceId,
    Net,
    NetDevice,
    Notifier,
    Watcher, //
};
use crate::bindings;
use core::net::Ipv6Addr;
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    }, //
};

/// # Invariants
///
/// `socket` is of the group's version of IP. It is dropped under the RTNL, no later than when its
/// interface leaves the namespace, and so before the namespace goes.
struct Joined {
    socket: Socket,
    netdev: *mut bindings::net_device,
    index: InterfaceIndex,
    group: Ipv6Addr,
}

// SAFETY: Any thread that holds the RTNL may release the socket, and `netdev` is only compared.
unsafe impl Send for Joined {}

impl Joined {
    /// # Safety
    ///
    /// The caller must hold the RTNL, and drop the result as the type invariant says.
    unsafe fn new(net: &Net, netdev: &NetDevice, group: Ipv6Addr, payer: &Payer) -> Result<Self> {
        let ipv6 = is_ipv6(group);
        if ipv6 && !has_ipv6() {
            return Err(EAFNOSUPPORT);
        }
        // INVARIANT: By the safety requirements.
        let joined = Self {
            socket: payer.pay_for(|| Socket::open(net, ipv6))?,
            netdev: netdev.as_raw(),
            index: netdev.index(),
            group,
        };
        joined
            .set_member(true)
            .map_err(|error| if error == ENOBUFS { ENOMEM } else { error })?;
        // IPv4 does not say when the interface's entry cannot be allocated.
        // SAFETY: We hold the RTNL, and joining succeeds only on a netdev that has IPv4.
        if !ipv6 && !unsafe { has_ipv4_group(netdev, group) } {
            return Err(ENOMEM);
        }
        Ok(joined)
    }

    fn set_member(&self, member: bool) -> Result {
        let (sk, index, group) = (self.socket.sk(), self.index.0, in6_addr(self.group));
        let mut request = bindings::ip_mreqn {
            imr_ifindex: index,
            ..Default::default()
        };
        request.imr_multiaddr.s_addr = in_addr(self.group);
        // SAFETY: By the type invariant the socket is open and of that family. The RTNL is held.
        to_result(unsafe {
            socket::locked(sk, || match (is_ipv6(self.group), member) {
                (true, true) => bindings::ipv6_sock_mc_join(sk, index, &group),
                (true, false) => bindings::ipv6_sock_mc_drop(sk, index, &group),
                (false, true) => bindings::ip_mc_join_group(sk, &mut request),
                (false, false) => bindings::ip_mc_leave_group(sk, &mut request),
            })
        })
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        // Releasing a socket that is still a member would take the RTNL.
        let _ = self.set_member(false);
    }
}

/// # Safety
///
/// The caller must hold the RTNL, and `netdev` must have IPv4.
unsafe fn has_ipv4_group(netdev: &NetDevice, group: Ipv6Addr) -> bool {
    // SAFETY: By the safety requirements the list exists, and the RTNL keeps its entries.
    unsafe {
        let mut entry = bindings::ip_mc_list_first(netdev.as_raw());
        while !entry.is_null() && bindings::ip_mc_list_group(entry) != in_addr(group) {
            entry = bindings::ip_mc_list_next(entry);
        }
        !entry.is_null()
    }
}

/// The membership that a [`Subscription`] owns.
enum Slot {
    Free,
    Joined(Joined),
    /// The interface has gone, or changed namespace.
    Ended,
}

struct List {
    slots: KVVec<Slot>,
    /// No slot before this one is free.
    first_free: usize,
}

impl List {
    fn insert(&mut self, joined: Joined) -> Result<usize> {
        let free = (self.first_free..self.slots.len())
            .find(|slot| matches!(self.slots[*slot], Slot::Free));
        let slot = free.unwrap_or(self.slots.len());
        match free {
            Some(slot) => self.slots[slot] = Slot::Joined(joined),
            None => self.slots.push(Slot::Joined(joined), GFP_KERNEL)?,
        }
        self.first_free = slot + 1;
        Ok(slot)
    }
}

#[pin_data]
struct Memberships {
    /// This lock nests inside the RTNL.
    #[pin]
    list: Mutex<List>,
}

impl Watcher for Memberships {
    fn unregistering(&self, netdev: &NetDevice) {
        for slot in self.list.lock().slots.iter_mut() {
            if matches!(slot, Slot::Joined(joined) if joined.netdev == netdev.as_raw()) {
                *slot = Slot::Ended;
            }
        }
    }
}

/// The memory cgroup that pays for memberships, whichever task makes them.
///
/// # Invariants
///
/// The pointer is null or holds a reference.
pub struct Payer(*mut bindings::mem_cgroup);

// SAFETY: Any thread may charge a cgroup, or drop a reference to it.
unsafe impl Send for Payer {}

impl Payer {
    /// Returns the memory cgroup of the current task.
    pub fn current() -> Self {
        // INVARIANT: The helper takes the reference.
        // SAFETY: Has no preconditions.
        Self(unsafe { bindings::current_memcg_get() })
    }

    fn pay_for<R>(&self, f: impl FnOnce() -> R) -> R {
        // SAFETY: `self` keeps the cgroup alive until it is replaced below.
        let before = unsafe { bindings::set_active_memcg(self.0) };
        let result = f();
        // SAFETY: Whoever set the earlier cgroup still keeps it alive.
        unsafe { bindings::set_active_memcg(before) };
        result
    }
}

impl Drop for Payer {
    fn drop(&mut self) {
        // SAFETY: Gives up the reference of the type invariant, and the helper takes null.
        unsafe { bindings::mem_cgroup_put(self.0) };
    }
}

/// Joins groups on request. Dropping it may sleep, and takes the RTNL.
#[pin_data]
pub struct Multicast {
    #[pin]
    memberships: Notifier<Memberships>,
}

impl Multicast {
    /// Creates an instance that is in no group yet. May sleep.
    pub fn new() -> Result<Arc<Self>> {
        let multicast = try_pin_init!(Self {
            memberships <- Notifier::register(pin_init!(Memberships {
                list <- new_mutex!(List { slots: KVVec::new(), first_free: 0 }),
            })),
        });
        Arc::try_pin_init(multicast, GFP_KERNEL)
    }

    fn list(&self) -> &Mutex<List> {
        &self.memberships.watcher.list
    }

    /// Joins an IPv6 group, or an IPv4-mapped one. Takes the RTNL.
    pub fn join(
        self: &Arc<Self>,
        interface: &Interface,
        group: Ipv6Addr,
        payer: &Payer,
    ) -> Result<Subscription> {
        let (namespace, index) = (interface.namespace_id(), interface.index());
        let slot = with_rtnl(|| {
            // SAFETY: We hold the RTNL.
            let (net, netdev) = unsafe { interface.socket.netdev(index) }.ok_or(ENODEV)?;
            // SAFETY: We hold the RTNL. The interface is in the namespace, so `unregistering` is
            // still to come, and ends the membership.
            let joined = unsafe { Joined::new(net, netdev, group, payer) }?;
            self.list().lock().insert(joined)
        })?;
        Ok(Subscription {
            multicast: self.clone(),
            slot,
            interface: (namespace, index),
        })
    }
}

/// Keeps an interface in a group, until the interface is deleted or changes namespace.
///
/// Dropping this takes the RTNL.
pub struct Subscription {
    multicast: Arc<Multicast>,
    slot: usize,
    interface: (NamespaceId, InterfaceIndex),
}

impl Subscription {
    /// Returns whether the subscription was made for `interface`.
    pub fn is_on(&self, interface: &Interface) -> bool {
        self.interface == (interface.namespace_id(), interface.index())
    }

    /// Returns whether the interface has been deleted, or has changed namespace.
    pub fn has_ended(&self) -> bool {
        matches!(self.multicast.list().lock().slots[self.slot], Slot::Ended)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        with_rtnl(|| {
            let mut list = self.multicast.list().lock();
            list.slots[self.slot] = Slot::Free;
            list.first_free = list.first_free.min(self.slot);
        });
    }
}
