// SPDX-License-Identifier: GPL-2.0

//! Sending UDP datagrams, in batches whose headers the sender knows before it fills them.

use super::{
    datagrams::UDP_HEADER,
    egress,
    in6_addr,
    in_addr,
    is_ipv6,
    route::{
        Dst,
        Route, //
    },
    skb::{
        Extent,
        SkBuff, //
    },
    socket::Socket,
    Charge,
    Datagrams,
    FlowAddress,
    Interface,
    Net, //
};
use crate::{
    bindings,
    mm::span::{
        Span,
        SpanMut, //
    },
    sync::bh::BhDisabled, //
};
use core::ops::Range;
use kernel::{
    cpu::nr_cpu_ids,
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    sizes::{
        SZ_1G,
        SZ_64K, //
    },
    sync::rcu, //
};

const IPV4_HEADER: usize = 20;
const IPV6_HEADER: usize = 40;

/// Offsets in the UDP header.
const UDP_LENGTH: usize = 4;
const UDP_CHECKSUM: usize = 6;

/// The most payload that fits in one IP packet, and so in one batch.
const MAX_PAYLOAD: usize = u16::MAX as usize - IPV6_HEADER - UDP_HEADER;

/// `UDP_MAX_SEGMENTS`.
const MAX_SEGMENTS: usize = 128;

/// How much of a [`Charge`] can be for skbs that wait for a neighbour.
const UNRESOLVED_CHARGE: usize = SZ_64K;

/// A socket's charge is a `refcount_t`, which must not saturate.
const MAX_CHARGE: usize = SZ_1G;

/// Who may segment the GSO batches of a flow into datagrams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Segmentation {
    /// Each batch is one datagram, which has no UDP checksum.
    Never,
    /// Only the stack, which gives the datagrams consecutive IPv4 ids.
    InSoftware,
    /// A NIC too, which may assign the IPv4 ids differently.
    Anywhere,
}

/// Makes an IPv4 header, all but its length and checksum.
#[inline]
fn ipv4_header(address: &FlowAddress, id: u16, ttl: u8) -> [u32; IPV4_HEADER / 4] {
    const VERSION_AND_WORDS: u8 = 0x45;
    [
        u32::from_ne_bytes([VERSION_AND_WORDS, address.traffic_class, 0, 0]),
        ((u32::from(id) << 16) | bindings::IP_DF).to_be(),
        u32::from_ne_bytes([ttl, bindings::IPPROTO_UDP as u8, 0, 0]),
        in_addr(address.source),
        in_addr(address.destination),
    ]
}

/// Makes an IPv6 header, all but its length.
#[inline]
fn ipv6_header(address: &FlowAddress, hop_limit: u8) -> [u8; IPV6_HEADER] {
    const VERSION: u32 = 6 << 28;
    let mut header = [0; IPV6_HEADER];
    header[..4].copy_from_slice(&(VERSION | address.flow_info()).to_be_bytes());
    header[6..8].copy_from_slice(&[bindings::IPPROTO_UDP as u8, hop_limit]);
    header[8..24].copy_from_slice(&address.source.octets());
    header[24..].copy_from_slice(&address.destination.octets());
    header
}

/// The payloads of datagrams that will be sent together, in memory of their own.
///
/// # Invariants
///
/// - `skb` has no clone, and holds a reference to `route`, which is in `net`.
/// - Its data begins at the UDP header, and `ip_header_len` bytes of IP header come before that.
/// - After the UDP header it has written bytes, and then `room`, which ends at offset `part.end`.
/// - The bytes at the offsets `part` are contiguous, and end at `MAX_PAYLOAD` at the latest.
/// - Bottom halves are disabled during `'a`.
pub struct Batch<'a> {
    skb: SkBuff,
    route: &'a Dst,
    net: &'a Net,
    interface: &'a Interface,
    address: FlowAddress,
    charge: &'a Charge,
    ip_header_len: usize,
    room: Extent,
    part: Range<usize>,
    expected: usize,
}

impl<'a> Batch<'a> {
    /// Makes a routed skb with its IP and UDP headers, all but their lengths and checksums.
    #[inline]
    pub(super) fn begin(
        _bh: &'a BhDisabled,
        interface: &'a Interface,
        connected: Option<&Socket>,
        address: FlowAddress,
        charge: &'a Charge,
        id: u16,
        size: usize,
    ) -> Result<Self> {
        let rcu = rcu::read_lock();
        let net = interface.socket.net(&rcu).ok_or(EHOSTUNREACH)?;
        // SAFETY: A grace period also waits for bottom halves, which stay disabled during `'a`.
        let net: &'a Net = unsafe { Net::from_raw(net.as_raw()) };
        let route = Route::find(net, interface, connected, &address, &rcu).ok_or(EHOSTUNREACH)?;
        let ipv6 = is_ipv6(address.destination);
        let hop_limit = match address.hop_limit {
            0 => route.hop_limit(ipv6, net),
            limit => limit,
        };

        // What would need a high-order head goes into page fragments.
        let linear = if size <= PAGE_SIZE / 2 { size } else { 0 };
        let skb = SkBuff::new(route.headroom(&rcu) + IPV6_HEADER, UDP_HEADER + linear)?;
        let ip_header_len = if ipv6 { IPV6_HEADER } else { IPV4_HEADER };
        let udp_header = [address.source_port, address.destination_port, 0, 0].map(u16::to_be);
        let route = route.into_raw();
        // SAFETY: The skb is new, and has room for the UDP header and headroom for the IP header.
        // It takes over our reference to the route.
        let route = unsafe {
            bindings::skb_reset_transport_header(skb.as_raw());
            bindings::skb_set_network_header(skb.as_raw(), -(ip_header_len as c_int));
            let udp = bindings::skb_put(skb.as_raw(), UDP_HEADER as c_uint);
            udp.cast::<[u16; 4]>().write_unaligned(udp_header);
            let ip = udp.byte_sub(ip_header_len);
            if ipv6 {
                ip.cast::<[u8; IPV6_HEADER]>()
                    .write(ipv6_header(&address, hop_limit));
            } else {
                ip.cast::<[u32; IPV4_HEADER / 4]>()
                    .write_unaligned(ipv4_header(&address, id, hop_limit));
            }
            bindings::skb_dst_set(skb.as_raw(), route);
            Dst::from_raw(route)
        };
        // INVARIANT: The skb has its route and headers, and no room yet.
        Ok(Self {
            skb,
            route,
            net,
            interface,
            address,
            charge,
            ip_header_len,
            room: Extent::EMPTY,
            part: 0..0,
            expected: size,
        })
    }

    /// Returns the IP header, whose length and checksum are not yet set.
    #[inline]
    pub fn ip_header(&self) -> &[u8] {
        let len = self.ip_header_len;
        // SAFETY: The header is there by the type invariant, and is not written before sending.
        unsafe { core::slice::from_raw_parts(self.skb.data().sub(len), len) }
    }

    /// Returns whether the datagrams go over IPv6.
    #[inline]
    pub fn is_ipv6(&self) -> bool {
        self.ip_header_len == IPV6_HEADER
    }

    /// Returns the UDP header, whose length and checksum are not yet set.
    #[inline]
    pub fn udp_header(&self) -> &[u8; UDP_HEADER] {
        // SAFETY: The header is there by the type invariant, and is not written before sending.
        unsafe { &*self.skb.data().cast() }
    }

    /// Returns whether the batch may hold several datagrams, which an IPsec route does not allow.
    #[inline]
    pub fn can_be_segmented(&self) -> bool {
        !self.route.is_ipsec()
    }

    /// Returns how many bytes have been appended.
    #[inline]
    fn len(&self) -> usize {
        self.part.end - self.room.len
    }

    /// Replaces a room that is used up, for at least `len` more bytes if possible.
    fn grow(&mut self, len: usize) -> Result {
        let start = self.part.end;
        if len > MAX_PAYLOAD - start {
            return Err(EMSGSIZE);
        }
        // SAFETY: The skb has no clone, and `finish` trims what is not written.
        self.room = unsafe { self.skb.grow(self.expected.saturating_sub(start).max(len)) }?;
        // INVARIANT: The room follows the written bytes. If it is cut short, it is the last.
        self.room.len = self.room.len.min(MAX_PAYLOAD - start);
        self.part = start..start + self.room.len;
        Ok(())
    }

    /// Appends `data`.
    #[inline]
    pub fn append(&mut self, mut data: Span<'_>) -> Result {
        while !data.is_empty() {
            if self.room.len == 0 {
                self.grow(data.len())?;
            }
            // SAFETY: The room is part of the skb, and ours alone.
            let count = unsafe { SpanMut::from_raw(self.room.start, self.room.len) }.write(data);
            // INVARIANT: These bytes move from the room to the written ones.
            self.room = self.room.skip(count);
            data = data.skip(count);
        }
        Ok(())
    }

    /// Appends the first `len` of `bytes`. For a few bytes this is cheaper than [`Self::append`].
    #[inline]
    pub fn append_array<const N: usize>(&mut self, bytes: &[u8; N], len: usize) -> Result {
        if N > self.room.len {
            return self.append(Span::from(&bytes[..]).take(len));
        }
        // SAFETY: The room is part of the skb, is ours alone, and has at least `N` bytes.
        unsafe { self.room.start.cast::<[u8; N]>().write(*bytes) };
        // INVARIANT: These bytes move from the room to the written ones.
        self.room = self.room.skip(len.min(N));
        Ok(())
    }

    /// Continues an IEEE CRC-32 over the last `len` bytes appended, which nobody else can change.
    #[inline]
    pub fn crc32_of_last(&self, len: usize, mut crc: u32) -> Result<u32> {
        let end = self.len();
        let mut at = end.checked_sub(len).ok_or(EINVAL)?;
        while at < self.part.start {
            let piece = self.skb.piece(UDP_HEADER + at);
            let earlier = piece.and_then(|it| it.at(UDP_HEADER + at)).ok_or(EINVAL)?;
            let count = earlier.len.min(self.part.start - at);
            // SAFETY: These bytes of the skb have been written, and it outlives the call.
            crc = unsafe { Span::from_raw(earlier.start, count) }.crc32(crc);
            at += count;
        }
        let count = end - at;
        // SAFETY: `at` is within `part`, so by the type invariant these written bytes lie just
        // before the room.
        Ok(unsafe { Span::from_raw(self.room.start.wrapping_sub(count), count) }.crc32(crc))
    }

    #[inline]
    fn udp_header_mut(&mut self) -> &mut [u8; UDP_HEADER] {
        // SAFETY: By the type invariant the header is there, and no clone shares it.
        unsafe { &mut *self.skb.data().cast() }
    }

    /// Keeps `len` bytes of payload, which must be at most those written.
    #[inline]
    fn finish(&mut self, len: usize) -> Result {
        let udp_len = (UDP_HEADER + len) as u16;
        self.udp_header_mut()[UDP_LENGTH..UDP_CHECKSUM].copy_from_slice(&udp_len.to_be_bytes());
        self.skb.trim(udp_len)
    }

    /// Chooses the socket that pays, so that skbs for a dead neighbour cannot use up `charge`.
    #[inline]
    fn payer(&self) -> Option<&'a Socket> {
        let charged = self.charge.bytes();
        if charged < UNRESOLVED_CHARGE || self.route.is_resolved(self.address.destination, self.net)
        {
            return (charged <= MAX_CHARGE).then_some(&self.charge.0);
        }
        Some(&self.interface.socket).filter(|socket| socket.charge() <= MAX_CHARGE)
    }

    fn request_gso(&mut self, size: usize, count: usize, segmentation: Segmentation) {
        // The route does not show which NIC a batch reaches, beyond a veth, a bridge or a tunnel.
        // But a netdev gets a GSO skb unsegmented only if it supports all of the skb's GSO types.
        // `SKB_GSO_TCP_ACCECN` is in `NETIF_F_GSO_SOFTWARE`, no NIC has it, and only TCP's
        // segmentation looks at it. So it forces segmentation in software.
        let kind = match segmentation {
            Segmentation::Anywhere => bindings::SKB_GSO_UDP_L4,
            _ => bindings::SKB_GSO_UDP_L4 | bindings::SKB_GSO_TCP_ACCECN,
        };
        let shinfo = self.skb.shinfo();
        // SAFETY: By the type invariant no clone shares this.
        unsafe {
            (*shinfo).gso_type = kind as c_uint;
            (*shinfo).gso_size = size as u16;
            (*shinfo).gso_segs = count as u16;
        }
    }

    /// Leaves the UDP checksum to the netdev, which expects that of the pseudo-header in its place.
    #[inline]
    fn offload_checksum(&mut self) {
        let FlowAddress {
            source,
            destination,
            ..
        } = self.address;
        let len = self.skb.len() as c_int;
        // SAFETY: The skb is ours, and begins with the UDP header. The addresses are temporaries.
        let sum = unsafe {
            bindings::skb_partial_csum_set(self.skb.as_raw(), 0, UDP_CHECKSUM as u16);
            if is_ipv6(destination) {
                bindings::udp_v6_check(len, &in6_addr(source), &in6_addr(destination))
            } else {
                bindings::udp_v4_check(len, in_addr(source), in_addr(destination))
            }
        };
        self.udp_header_mut()[UDP_CHECKSUM..].copy_from_slice(&(!sum).to_ne_bytes());
    }

    /// Sends the first `len` bytes as datagrams of `size` bytes, of which the last may be shorter.
    ///
    /// An error means that this host dropped some or all of the batch: `ENOBUFS` that a queue was
    /// full, and `EMSGSIZE` that `size` exceeds the path's MTU. Interrupts must be enabled.
    pub fn send(mut self, len: usize, size: usize, segmentation: Segmentation) -> Result {
        if len > self.len() || size == 0 || len.div_ceil(size) > MAX_SEGMENTS {
            return Err(EINVAL);
        }
        let rcu = rcu::read_lock();
        self.finish(len)?;
        if self.ip_header_len + UDP_HEADER + size.min(len) > self.route.mtu(self.net) {
            self.skb.discard(bindings::SKB_DROP_REASON_PKT_TOO_BIG);
            return Err(EMSGSIZE);
        }
        let Some(payer) = self.payer() else {
            self.skb.discard(bindings::SKB_DROP_REASON_NOMEM);
            return Err(ENOBUFS);
        };
        if len > size {
            self.request_gso(size, len.div_ceil(size), segmentation);
        }
        // GRO lets a datagram without a checksum overtake those with one.
        if len > size || segmentation != Segmentation::Never {
            self.offload_checksum();
        }

        let Self {
            mut skb,
            route,
            net,
            address,
            ..
        } = self;
        // Timers and responses send from any CPU, but a flow must keep to one TX queue.
        let cpu = u32::from(address.source_port)
            .checked_rem(nr_cpu_ids())
            .unwrap_or(0);
        // SAFETY: The skb is ours, and has the IP header in its headroom. The socket is open.
        unsafe {
            bindings::skb_set_owner_w(skb.as_raw(), payer.sk());
            bindings::skb_set_sender_cpu(skb.as_raw(), cpu);
            bindings::skb_push(skb.as_raw(), self.ip_header_len as c_uint);
        }
        // SAFETY: `route` is that of the skb, which is sent below, under `rcu`.
        if let Err(error) = unsafe { egress::prepare(&mut skb, route, net, &address, &rcu) } {
            skb.discard(bindings::SKB_DROP_REASON_NOT_SPECIFIED);
            return Err(error);
        }
        // SAFETY: The stack takes the skb, which is routed and begins with its IP header. The
        // namespace is intact, and the socket is open.
        to_result(unsafe {
            let status = if is_ipv6(address.destination) {
                bindings::ip6_local_out(net.as_raw(), skb.into_raw())
            } else {
                bindings::ip_local_out(net.as_raw(), self.interface.socket.sk(), skb.into_raw())
            };
            if status > 0 {
                bindings::net_xmit_errno(status)
            } else {
                status
            }
        })
    }

    /// Turns the batch into one datagram, as if received on the flow's own interface.
    ///
    /// The stack never sees it, and its IP header has no length or checksum.
    pub fn loop_back(mut self) -> Result<Datagrams> {
        self.finish(self.len())?;
        let Self {
            mut skb, interface, ..
        } = self;
        skb.drop_route();
        // SAFETY: By the type invariant the data begins at the UDP header, after the IP header.
        Ok(unsafe { Datagrams::from_received(skb, interface.namespace_id(), interface.index()) })
    }
}
