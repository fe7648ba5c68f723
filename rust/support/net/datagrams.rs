// SPDX-License-Identifier: GPL-2.0

//! Received UDP datagrams.

use super::{
    skb::{
        Extent,
        Piece,
        SkBuff, //
    },
    InterfaceIndex,
    NamespaceId, //
};
use crate::{
    bindings,
    mm::span::Span, //
};
use core::{
    cell::Cell,
    net::{
        Ipv4Addr,
        Ipv6Addr, //
    },
    ops::Range, //
};

pub(super) const UDP_HEADER: usize = 8;

/// The payloads of one or more datagrams between the same addresses and ports, end to end.
///
/// There are several if the stack did not have to split a GSO or GRO batch. They then share one
/// pair of headers, whose lengths and IPv4 id describe the batch.
///
/// # Invariants
///
/// The data of `skb` begins at the UDP header, in its linear part. `ip_header` is in its headroom,
/// and ends there. `last` is empty, or a piece of `skb`.
pub struct Datagrams {
    pub(super) skb: SkBuff,
    ip_header: *const [u8],
    segment_size: usize,
    namespace: NamespaceId,
    interface: InterfaceIndex,
    pub(super) bytes: Range<usize>,
    /// What [`Self::span`] last had to search for. Most calls are for that piece or the next.
    last: Cell<Piece>,
}

impl Datagrams {
    /// # Safety
    ///
    /// The data of `skb` must begin at a UDP header in its linear part, after its network header.
    #[inline]
    pub(super) unsafe fn from_received(
        skb: SkBuff,
        namespace: NamespaceId,
        interface: InterfaceIndex,
    ) -> Self {
        // SAFETY: The skb is valid.
        let start = unsafe { bindings::skb_network_header(skb.as_raw()) };
        // INVARIANT: By the safety requirements.
        Self {
            ip_header: core::ptr::slice_from_raw_parts(start, skb.data().addr() - start.addr()),
            segment_size: skb.udp_gso_size().unwrap_or(skb.len()),
            namespace,
            interface,
            bytes: 0..skb.len().saturating_sub(UDP_HEADER),
            last: Cell::new(Piece::EMPTY),
            skb,
        }
    }

    /// Returns the namespace that the datagrams arrived in.
    #[inline]
    pub fn namespace_id(&self) -> NamespaceId {
        self.namespace
    }

    /// Returns the interface that the datagrams arrived by.
    #[inline]
    pub fn interface(&self) -> InterfaceIndex {
        self.interface
    }

    /// Returns where the payloads lie: all that arrived, or what was put into a [`Backlog`].
    ///
    /// [`Backlog`]: super::Backlog
    #[inline]
    pub fn bytes(&self) -> Range<usize> {
        self.bytes.clone()
    }

    /// Returns the IP header, with its options or extension headers.
    #[inline]
    pub fn ip_header(&self) -> &[u8] {
        // SAFETY: The header is in the skb's own head, which nobody writes while it is shared.
        unsafe { &*self.ip_header }
    }

    #[inline]
    fn ip_field<const N: usize>(&self, offset: usize) -> [u8; N] {
        let field = self.ip_header().get(offset..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; N])
    }

    #[inline]
    fn is_ipv6(&self) -> bool {
        self.ip_field::<1>(0)[0] >> 4 == 6
    }

    /// Returns the IPv4 id of the first datagram that arrived. IPv6 has none.
    #[inline]
    pub fn id(&self) -> Option<u16> {
        (!self.is_ipv6()).then(|| u16::from_be_bytes(self.ip_field(4)))
    }

    /// Returns the traffic class, or type of service. GRO merges no packets that differ in it.
    #[inline]
    pub fn traffic_class(&self) -> u8 {
        let start = u16::from_be_bytes(self.ip_field(0));
        (if self.is_ipv6() { start >> 4 } else { start }) as u8
    }

    /// Returns the source and the destination address.
    #[inline]
    pub fn addresses(&self) -> (Ipv6Addr, Ipv6Addr) {
        let ipv4 = |offset| Ipv4Addr::from(self.ip_field::<4>(offset)).to_ipv6_mapped();
        let ipv6 = |offset| Ipv6Addr::from(self.ip_field::<16>(offset));
        if self.is_ipv6() {
            (ipv6(8), ipv6(24))
        } else {
            (ipv4(12), ipv4(16))
        }
    }

    /// Returns the UDP header.
    #[inline]
    pub fn udp_header(&self) -> &[u8; UDP_HEADER] {
        // SAFETY: The header is in the skb's own head, which nobody writes while it is shared.
        unsafe { &*self.skb.data().cast() }
    }

    /// Returns the size of each datagram's payload. The last may be shorter.
    #[inline]
    pub fn segment_size(&self) -> usize {
        self.segment_size.max(1)
    }

    /// Splits `bytes`, which must begin at a datagram, into datagrams. An empty range yields one
    /// empty datagram.
    #[inline]
    pub fn split(&self, bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let size = self.segment_size();
        let Range { start, end } = bytes;
        (start..end.max(start + 1))
            .step_by(size)
            .map(move |start| start..end.min(start + size))
    }

    fn search(&self, offset: usize) -> Option<Extent> {
        let mut piece = self.last.get();
        // SAFETY: The piece is empty or the skb's, which nothing changes while `self` lives.
        if !unsafe { piece.seek(offset) } {
            piece = self.skb.piece(offset)?;
        }
        // INVARIANT: The piece is the skb's.
        self.last.set(piece);
        piece.at(offset)
    }

    /// Returns a span of 1 to `max` bytes at `offset`, unless `offset` is past the end.
    #[inline]
    pub fn span(&self, offset: usize, max: usize) -> Option<Span<'_>> {
        let offset = offset.checked_add(UDP_HEADER)?;
        let extent = self.last.get().at(offset).or_else(|| self.search(offset))?;
        let len = extent.len.min(max);
        // SAFETY: The extent is part of the skb, which lives as long as `self`.
        (len != 0).then(|| unsafe { Span::from_raw(extent.start, len) })
    }
}
