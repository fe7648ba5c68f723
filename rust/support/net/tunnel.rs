// SPDX-License-Identifier: GPL-2.0

//! UDP sockets that hand each skb to a function, instead of queueing it.
//!
//! C header: [`include/net/udp_tunnel.h`](srctree/include/net/udp_tunnel.h)

use super::{
    socket::{
        self,
        Socket, //
    },
    InterfaceIndex,
    Net, //
};
use crate::bindings;
use core::{
    mem::ManuallyDrop,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// What a [`TunnelSocket`] receives on, and what it calls.
#[derive(Clone, Copy)]
pub(super) struct Endpoint {
    pub(super) ipv6: bool,
    pub(super) port: u16,
    pub(super) receive: bindings::udp_tunnel_encap_rcv_t,
    /// Becomes the socket's user data.
    pub(super) data: *mut c_void,
}

/// A socket that is bound to a port on all addresses. It accepts a checksum of zero over IPv6 too.
///
/// # Invariants
///
/// `sk` is an owned tunnel socket for `endpoint`, which meets the requirements of [`Self::open`].
pub(super) struct TunnelSocket {
    sk: *mut bindings::sock,
    endpoint: Endpoint,
}

// SAFETY: Any thread may release a socket.
unsafe impl Send for TunnelSocket {}

impl TunnelSocket {
    /// # Safety
    ///
    /// This socket and those made from it must be dropped while the namespace is intact.
    /// `endpoint.receive` must be safe to call until a grace period after that.
    pub(super) unsafe fn open(net: &Net, endpoint: Endpoint) -> Result<Self> {
        let mut address = bindings::udp_port_cfg {
            family: socket::family(endpoint.ipv6),
            local_udp_port: endpoint.port.to_be(),
            ..Default::default()
        };
        address.set_ipv6_v6only(endpoint.ipv6.into());
        let mut raw = ptr::null_mut();
        // SAFETY: The namespace is intact, and the other two pointers are to locals.
        to_result(unsafe { bindings::udp_sock_create(net.as_raw(), &mut address, &mut raw) })?;
        // SAFETY: The socket is new, bound and ours. The rest holds by the safety requirements.
        unsafe {
            let sk = bindings::socket_sk(raw);
            // Sockets share a port only if they have the same owner, and no process is this one.
            bindings::sk_disown(sk);
            Ok(Self::start(sk, endpoint))
        }
    }

    /// Opens a socket like this for one VRF, whose packets this one does not receive.
    pub(super) fn open_in_vrf(&self, vrf: InterfaceIndex) -> Result<Self> {
        let Endpoint { ipv6, port, .. } = self.endpoint;
        // SAFETY: By the type invariant the namespace is intact while `self` lives.
        let new = Socket::open(unsafe { Net::from_raw(bindings::sock_net(self.sk)) }, ipv6)?;
        // SAFETY: The socket is new and unbound, so nobody else can see it.
        unsafe {
            bindings::sk_set_ipv6only(new.sk(), ipv6);
            bindings::sk_set_bound_dev_if(new.sk(), vrf.0);
            bindings::udp_set_no_check6_rx(new.sk(), true);
            bindings::sk_disown(new.sk());
        }

        // Sockets share a port only if both agree at the time of binding.
        let share = |on| {
            for sk in [self.sk, new.sk()] {
                // SAFETY: Both sockets are open, and the lock protects the flag.
                unsafe { socket::locked(sk, || bindings::sk_set_reuseport(sk, on)) };
            }
        };
        // The family and the port are where IPv4 has them, and the rest is zero.
        let mut address = bindings::sockaddr_in6 {
            sin6_family: socket::family(ipv6).into(),
            sin6_port: port.to_be(),
            ..Default::default()
        };
        let size = size_of_val(&address) as c_int;
        share(true);
        // SAFETY: The socket is open, and `address` has `size` bytes.
        let bound = unsafe { bindings::kernel_bind(new.as_raw(), (&raw mut address).cast(), size) };
        share(false);
        to_result(bound)?;
        // SAFETY: This gives up the bound socket. The endpoint is fit by the type invariant.
        Ok(unsafe { Self::start(ManuallyDrop::new(new).sk(), self.endpoint) })
    }

    /// # Safety
    ///
    /// The caller must give up `sk`, a bound UDP socket, and meet the requirements of `open`.
    unsafe fn start(sk: *mut bindings::sock, endpoint: Endpoint) -> Self {
        let mut tunnel = bindings::udp_tunnel_sock_cfg {
            sk_user_data: endpoint.data,
            encap_type: 1,
            encap_rcv: endpoint.receive,
            ..Default::default()
        };
        // SAFETY: By the safety requirements the socket is ours, and the handler is valid.
        unsafe {
            bindings::setup_udp_tunnel_sock(bindings::sock_net(sk), sk, &mut tunnel);
            // With conversion on, splitting a batch computes every checksum.
            bindings::inet_dec_convert_csum(sk);
            #[cfg(not(NO_UDP_ENCAP_ALLOW_GSO))]
            bindings::udp_encap_allow_gso(sk);
            #[cfg(not(NO_UDP_ENCAP_ENABLE_GRO))]
            bindings::udp_encap_enable_gro(sk);
        }
        // INVARIANT: The socket has just become a tunnel socket.
        Self { sk, endpoint }
    }
}

impl Drop for TunnelSocket {
    fn drop(&mut self) {
        // SAFETY: By the type invariant this owns the socket, and its namespace is intact.
        unsafe { bindings::udp_tunnel_sock_release(self.sk) };
    }
}
