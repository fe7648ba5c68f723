// SPDX-License-Identifier: GPL-2.0

//! Routes for UDP flows.

use super::{
    has_ipv6,
    in6_addr,
    in_addr,
    is_ipv6,
    socket::Socket,
    FlowAddress,
    Interface,
    Net,
    NetDevice, //
};
use crate::bindings;
use core::{
    mem::ManuallyDrop,
    net::Ipv6Addr,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    error::from_err_ptr,
    sync::rcu,
    types::Opaque, //
};

/// A route, of either version of IP.
#[repr(transparent)]
pub(super) struct Dst(Opaque<bindings::dst_entry>);

impl Dst {
    /// # Safety
    ///
    /// Somebody must hold a reference to `raw` during `'a`.
    #[inline]
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::dst_entry) -> &'a Self {
        // SAFETY: By the safety requirements, and the type is transparent.
        unsafe { &*raw.cast() }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::dst_entry {
        self.0.get()
    }

    /// Returns the interface that the route leads out by.
    #[inline]
    pub(super) fn netdev<'a>(&self, _rcu: &'a rcu::Guard) -> &'a NetDevice {
        // SAFETY: A route always has a netdev, which is freed a grace period after it is replaced.
        unsafe { NetDevice::from_raw(bindings::dst_dev_rcu(self.as_raw())) }
    }

    /// Returns the room that the headers beneath IP need.
    #[inline]
    pub(super) fn headroom(&self, rcu: &rcu::Guard) -> usize {
        // SAFETY: The route and its netdev are valid.
        let (link, tunnel) = unsafe {
            (
                bindings::netdev_reserved_space(self.netdev(rcu).as_raw()),
                (*self.as_raw()).header_len,
            )
        };
        link as usize + usize::from(tunnel)
    }

    /// The proof of an intact namespace is needed, because this may read a sysctl.
    #[inline]
    pub(super) fn mtu(&self, _net: &Net) -> usize {
        // SAFETY: The route is valid, and its namespace is intact.
        unsafe { bindings::dst_mtu(self.as_raw()) as usize }
    }

    /// Returns the default hop limit, or time to live.
    pub(super) fn hop_limit(&self, ipv6: bool, _net: &Net) -> u8 {
        // SAFETY: The route is valid, and its namespace is intact. Both calls only read a metric,
        // or a setting of the route's netdev.
        let limit = unsafe {
            if ipv6 {
                bindings::ip6_dst_hoplimit(self.as_raw())
            } else {
                bindings::ip4_dst_hoplimit(self.as_raw())
            }
        };
        limit as u8
    }

    #[inline]
    pub(super) fn is_ipsec(&self) -> bool {
        // SAFETY: The route is valid.
        unsafe { bindings::dst_has_xfrm(self.as_raw()) }
    }

    /// Returns whether the route is detached from its namespace when that is destroyed. An IPsec
    /// bundle or a black hole is not.
    fn can_outlive_namespace(&self) -> bool {
        let dst = self.as_raw();
        // SAFETY: The route is valid, and others change only `obsolete`, with `WRITE_ONCE`.
        let (obsolete, flags) =
            unsafe { ((&raw const (*dst).obsolete).read_volatile(), (*dst).flags) };
        i32::from(obsolete) == bindings::DST_OBSOLETE_FORCE_CHK
            && u32::from(flags) & bindings::DST_XFRM_QUEUE == 0
            && !self.is_ipsec()
    }

    /// Returns whether the link address of the next hop to `destination` is known.
    pub(super) fn is_resolved(&self, destination: Ipv6Addr, _net: &Net) -> bool {
        // An IPv4 address comes first. The route reads as much of the key as its version of IP has.
        let key = in6_addr(if is_ipv6(destination) {
            destination
        } else {
            Ipv6Addr::from_bits(destination.to_bits() << 96)
        });
        // SAFETY: The route is valid, its namespace is intact, and `key` fits any address.
        let neighbour =
            unsafe { bindings::dst_neigh_lookup(self.as_raw(), ptr::from_ref(&key).cast()) };
        if neighbour.is_null() {
            return false;
        }
        // SAFETY: The lookup took a reference, which this gives up.
        unsafe {
            let is_valid = bindings::neigh_is_valid(neighbour);
            bindings::neigh_release(neighbour);
            is_valid
        }
    }
}

/// A reference to a route. An IPv6 route points into its namespace, and must not outlive it.
///
/// # Invariants
///
/// The pointer holds a reference, and the route's namespace is intact during `'a`.
pub(super) struct Route<'a>(&'a Dst);

impl<'a> Route<'a> {
    /// Finds the route of a flow out of `interface`, whose namespace is `net`.
    ///
    /// `connected` is a socket of this flow alone, in that namespace. It caches an IPv4 route.
    #[inline]
    pub(super) fn find(
        net: &'a Net,
        interface: &Interface,
        connected: Option<&Socket>,
        address: &FlowAddress,
        rcu: &rcu::Guard,
    ) -> Option<Self> {
        if is_ipv6(address.destination) {
            return Self::find_ipv6(net, interface, connected.is_some(), address, rcu);
        }
        let cached = connected.and_then(|socket| {
            // SAFETY: The socket is open. `sk_dst_check` returns null or takes a reference.
            unsafe { Self::own(bindings::sk_dst_check(socket.sk(), 0)) }
        });
        cached.or_else(|| Self::find_ipv4(net, interface, connected, address, rcu))
    }

    /// # Safety
    ///
    /// `raw` must be null, or the caller must give up a reference to it. Its namespace must be
    /// intact during `'a`.
    #[inline]
    unsafe fn own(raw: *mut bindings::dst_entry) -> Option<Self> {
        // INVARIANT: By the safety requirements.
        // SAFETY: The result holds the reference, and lends the route for no longer than it lives.
        NonNull::new(raw).map(|raw| Self(unsafe { Dst::from_raw(raw.as_ptr()) }))
    }

    fn find_ipv4(
        net: &'a Net,
        interface: &Interface,
        connected: Option<&Socket>,
        address: &FlowAddress,
        rcu: &rcu::Guard,
    ) -> Option<Self> {
        let netdev = net.netdev(interface.index(), rcu)?;
        let (net, destination) = (net.as_raw(), in_addr(address.destination));
        // SAFETY: The namespace is intact, and the netdev is valid.
        let kind = unsafe { bindings::inet_addr_type_dev_table(net, netdev.as_raw(), destination) };
        // With the netdev named, the lookup would miss local addresses of the VRF's other netdevs.
        let out = if kind == bindings::RTN_LOCAL {
            netdev.vrf()
        } else {
            Some(interface.index())
        };

        let mut key = bindings::flowi4::default();
        let sk = connected.unwrap_or(&interface.socket).sk();
        // SAFETY: The namespace is intact, the socket is open, and `key` is a local.
        let table = from_err_ptr(unsafe {
            bindings::flowi4_init_udp(
                &mut key,
                out.map_or(0, |index| index.0),
                address.traffic_class,
                destination,
                in_addr(address.source),
                address.destination_port.to_be(),
                address.source_port.to_be(),
                bindings::sock_net_uid(net, ptr::null()),
            );
            bindings::ip_route_output_flow(net, &mut key, sk)
        })
        .ok()?;
        // SAFETY: The lookup took a reference to a route in `net`.
        let (route, kind) = unsafe { (Self::own(&raw mut (*table).dst)?, (*table).rt_type) };
        if u32::from(kind) == bindings::RTN_BROADCAST {
            return None;
        }
        // The socket can outlive its namespace.
        if connected.is_some() && route.can_outlive_namespace() {
            // SAFETY: The socket is open, and takes over the new reference.
            unsafe { bindings::sk_dst_set(sk, bindings::dst_clone(route.as_raw())) };
        }
        Some(route)
    }

    fn find_ipv6(
        net: &'a Net,
        interface: &Interface,
        connected: bool,
        address: &FlowAddress,
        rcu: &rcu::Guard,
    ) -> Option<Self> {
        if !has_ipv6() {
            return None;
        }
        let mut key = bindings::flowi6 {
            saddr: in6_addr(address.source),
            daddr: in6_addr(address.destination),
            flowlabel: address.flow_info().to_be(),
            ..Default::default()
        };
        key.uli.ports.sport = address.source_port.to_be();
        key.uli.ports.dport = address.destination_port.to_be();
        key.__fl_common.flowic_oif = interface.index().0;
        key.__fl_common.flowic_proto = bindings::IPPROTO_UDP as u8;
        // SAFETY: The namespace is intact, and the socket may be null.
        key.__fl_common.flowic_uid = unsafe { bindings::sock_net_uid(net.as_raw(), ptr::null()) };

        // Unlike IPv4's, this lookup accepts a source address that has been deleted.
        if connected {
            let netdev = net
                .netdev(interface.index(), rcu)
                .map_or(ptr::null_mut(), NetDevice::as_raw);
            let (net, banned) = (net.as_raw(), bindings::IFA_F_TENTATIVE);
            // SAFETY: The namespace is intact, and the netdev is null or valid.
            if !unsafe {
                bindings::ipv6_chk_addr_and_flags(net, &key.saddr, netdev, true, 0, banned)
            } {
                return None;
            }
        }
        // SAFETY: The namespace is intact. The lookup takes a reference to a route in it.
        unsafe {
            Self::own(from_err_ptr(bindings::ip6_dst_lookup_flow(net.as_raw(), &mut key)).ok()?)
        }
    }

    /// Gives the reference to the caller.
    #[inline]
    pub(super) fn into_raw(self) -> *mut bindings::dst_entry {
        ManuallyDrop::new(self).as_raw()
    }
}

impl core::ops::Deref for Route<'_> {
    type Target = Dst;

    #[inline]
    fn deref(&self) -> &Dst {
        self.0
    }
}

impl Drop for Route<'_> {
    fn drop(&mut self) {
        // SAFETY: Gives up the reference of the type invariant.
        unsafe { bindings::dst_release(self.as_raw()) };
    }
}
