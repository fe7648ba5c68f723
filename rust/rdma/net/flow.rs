// SPDX-License-Identifier: GPL-2.0

//! Sending UDP datagrams, in batches whose headers the sender knows before it fills them.

use super::{
    datagrams::UDP_HEADER,
    NamespaceId,
    NetDevice, //
};
use crate::{
    bh::BhDisabled,
    bindings,
    span::{
        Span,
        SpanMut, //
    },
};
use core::{
    mem::ManuallyDrop,
    net::SocketAddrV4, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
};

const IP_HEADER: usize = 20;

/// The most payload that fits in one IPv4 packet, and so in one batch.
const MAX_PAYLOAD: usize = u16::MAX as usize - IP_HEADER - UDP_HEADER;

/// `UDP_MAX_SEGMENTS`.
const MAX_SEGMENTS: usize = 128;

/// What goes into the headers of a flow.
#[derive(Clone, Copy)]
pub struct FlowAddress {
    /// The local address and port.
    pub source: SocketAddrV4,
    /// The remote address and port.
    pub destination: SocketAddrV4,
    /// The type of service.
    pub tos: u8,
    /// The time to live. Zero stands for the namespace's default.
    pub ttl: u8,
}

/// Datagrams to one destination. Dropping this may sleep, but never waits for them.
///
/// It keeps neither its interface nor its namespace. When either has gone, there is no route.
///
/// # Invariants
///
/// `raw` owns an open socket, and does not change.
pub struct Flow {
    raw: bindings::rdma_udp_flow,
    namespace: NamespaceId,
}

// SAFETY: Any thread may release a socket.
unsafe impl Send for Flow {}

// SAFETY: All that sending changes in the socket, its route and its charge, is updated atomically.
unsafe impl Sync for Flow {}

impl Flow {
    /// Opens a flow that leaves through `netdev`, or stays in this host. May sleep.
    pub fn open(netdev: &NetDevice, address: FlowAddress) -> Result<Self> {
        let net = netdev.namespace()?;
        let mut raw = bindings::rdma_udp_flow {
            sock: core::ptr::null_mut(),
            saddr: address.source.ip().to_bits().to_be(),
            daddr: address.destination.ip().to_bits().to_be(),
            // SAFETY: The netdev is valid.
            ifindex: unsafe { bindings::netdev_index(netdev.as_raw()) },
            sport: address.source.port(),
            dport: address.destination.port(),
            tos: address.tos,
            ttl: address.ttl,
        };
        // SAFETY: We hold a reference to the namespace.
        to_result(unsafe { bindings::udp_flow_open(&mut raw, net.as_raw()) })?;
        // INVARIANT: The helper has opened the socket.
        Ok(Self {
            raw,
            namespace: net.id(),
        })
    }

    /// Returns the namespace that it was opened in.
    #[inline]
    pub fn namespace_id(&self) -> NamespaceId {
        self.namespace
    }

    /// Begins a batch of about `size` bytes, whose datagrams get IPv4 ids from `id` upwards.
    ///
    /// Fails with `EHOSTUNREACH` if there is no route.
    pub fn batch<'a>(&'a self, _bh: &'a BhDisabled, id: u16, size: usize) -> Result<Batch<'a>> {
        // SAFETY: The flow is open by the type invariant.
        let skb = from_err_ptr(unsafe { bindings::udp_flow_begin(&self.raw, id, size) })?;
        // INVARIANT: The skb is new, and has no room yet.
        Ok(Batch {
            flow: self,
            skb,
            // SAFETY: The skb is valid.
            layout: unsafe { bindings::skb_udp_layout(skb) },
            room: bindings::rdma_extent::default(),
            len: 0,
            expected: size,
        })
    }

    /// Returns whether tracked batches still wait in this host, other than for address resolution.
    pub fn is_backlogged(&self) -> bool {
        // SAFETY: The flow is open by the type invariant.
        unsafe { bindings::udp_flow_backlogged(&self.raw) }
    }

    /// Returns whether anybody's packets wait in a qdisc that this flow's would go through.
    pub fn is_congested(&self) -> bool {
        // SAFETY: The flow is open by the type invariant.
        unsafe { bindings::udp_flow_congested(&self.raw) }
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        // SAFETY: This owns the socket. What is charged to it keeps the `struct sock` by itself.
        unsafe { bindings::sock_release(self.raw.sock) };
    }
}

/// What would cut a batch into its datagrams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Segmentation {
    /// Nothing can, on this route. A batch must be one datagram.
    Unsupported,
    /// The stack, which counts the IPv4 ids up.
    Software,
    /// Perhaps a network card, which may number them differently.
    Card,
}

/// The payloads of datagrams that will be sent together, in memory of their own.
///
/// # Invariants
///
/// - `skb` is owned, comes from `udp_flow_begin` for `flow`, and is described by `layout`.
/// - After the UDP header it has `len` written bytes, at most `MAX_PAYLOAD`, and then `room`.
/// - Bottom halves are disabled during `'a`.
pub struct Batch<'a> {
    flow: &'a Flow,
    skb: *mut bindings::sk_buff,
    layout: bindings::rdma_udp_layout,
    room: bindings::rdma_extent,
    len: usize,
    expected: usize,
}

impl Batch<'_> {
    /// Returns the IPv4 header, whose length and checksum are not yet set.
    #[inline]
    pub fn ip_header(&self) -> &[u8; IP_HEADER] {
        // SAFETY: The header is in the skb's head, and is not written before sending.
        unsafe { &*self.layout.ip_header.cast() }
    }

    /// Returns the UDP header, whose length and checksum are not yet set.
    #[inline]
    pub fn udp_header(&self) -> &[u8; UDP_HEADER] {
        // SAFETY: As in `ip_header`.
        unsafe { &*self.layout.udp_header.cast() }
    }

    /// Returns what would cut this batch up.
    pub fn segmentation(&self) -> Segmentation {
        // SAFETY: The skb is valid and has its route.
        match unsafe { bindings::udp_segmentation(self.skb) } {
            bindings::RDMA_UDP_SEGMENT_IN_SOFTWARE => Segmentation::Software,
            bindings::RDMA_UDP_SEGMENT_MAYBE_IN_CARD => Segmentation::Card,
            _ => Segmentation::Unsupported,
        }
    }

    /// Copies `data` to the end, and shows `copied` the copy, which nobody else can change.
    #[inline]
    pub fn append(&mut self, mut data: Span<'_>, mut copied: impl FnMut(Span<'_>)) -> Result {
        if data.len() > MAX_PAYLOAD - self.len {
            return Err(EMSGSIZE);
        }
        while !data.is_empty() {
            if self.room.len == 0 {
                let wanted = self.expected.saturating_sub(self.len).max(data.len());
                // SAFETY: The skb is ours, and all that it had is written.
                self.room = unsafe { bindings::skb_grow(self.skb, wanted) };
                if self.room.len == 0 {
                    return Err(ENOMEM);
                }
            }
            let start = self.room.start;
            // SAFETY: The room is part of the skb, and ours alone.
            let count = unsafe { SpanMut::from_raw(start, self.room.len) }.write(data);
            // INVARIANT: These bytes move from the room to the written ones.
            self.room.start = start.wrapping_add(count);
            self.room.len -= count;
            self.len += count;
            // SAFETY: They were just written, and the skb outlives the call.
            copied(unsafe { Span::from_raw(start, count) });
            data = data.skip(count);
        }
        Ok(())
    }

    /// Sends the first `len` bytes as datagrams of `size` bytes, of which the last may be shorter.
    ///
    /// A lone datagram has no UDP checksum. A `tracked` batch counts for [`Flow::is_backlogged`].
    /// An error means that this host dropped some or all of it, and `ENOBUFS` that a queue was
    /// full. Interrupts must be enabled.
    pub fn send(self, len: usize, size: usize, tracked: bool) -> Result {
        if len > self.len || size == 0 || len.div_ceil(size) > MAX_SEGMENTS {
            return Err(EINVAL);
        }
        let this = ManuallyDrop::new(self);
        // Neither is above `MAX_PAYLOAD`.
        let (len, size) = (len as u16, size.min(len) as u16);
        // SAFETY: The helper takes the skb, and trims it to bytes that are written.
        to_result(unsafe { bindings::udp_flow_send(&this.flow.raw, this.skb, len, size, tracked) })
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        // SAFETY: This owns the skb by the type invariant.
        unsafe { bindings::consume_skb(self.skb) };
    }
}
