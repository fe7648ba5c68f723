// SPDX-License-Identifier: GPL-2.0

//! Sending packets over UDP.
//!
//! Payload is copied into pages of the driver's own, and the ICRC is computed over the copy. So no
//! skb refers to registered memory. Packets share as few GSO batches as their sizes allow.

use super::{
    endpoint::Endpoint,
    is_multicast,
    route::Route,
    KernelCrc,
    Network, //
};
use crate::{
    base::Counter,
    mr::Payload, //
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use roce::{
    wire::{
        self,
        icrc,
        Headers,
        ICRC_LEN, //
    },
    Ecn,
    Qpn, //
};
use support::{
    net as udp,
    net::{
        Datagrams,
        FlowAddress,
        Segmentation, //
    },
    sync::bh::BhDisabled, //
};

/// Why a packet was not added to a batch.
pub(crate) enum TxError {
    /// Its payload could not be read, because a key has gone or a page is absent.
    Unreadable,
    /// There is no route or no memory.
    Dropped(Error),
}

impl From<Error> for TxError {
    fn from(error: Error) -> Self {
        Self::Dropped(error)
    }
}

/// Where a packet goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    /// To the peer of a connected QP.
    Peer,
    Datagram {
        gid_index: u16,
        address: FlowAddress,
    },
}

impl Destination {
    /// Returns the destination of a datagram from QP `source` to QP `qpn`.
    #[inline]
    pub(crate) fn datagram(route: &Route, source: Qpn, qpn: Qpn) -> Self {
        Self::Datagram {
            gid_index: route.av.sgid_index,
            address: route.flow_address(source.get(), qpn),
        }
    }
}

/// A packet to be sent, without its payload.
pub(crate) struct TxPacket<'a> {
    pub(crate) destination: &'a Destination,
    pub(crate) headers: &'a Headers,
    /// The range of the [`Payload`] that it carries.
    pub(crate) bytes: Range<usize>,
    /// About how many packets, from this one on, could share a batch. It sizes a new batch.
    pub(crate) expected: usize,
    /// Bits to invert in the ICRC. They are zero unless a fault is being injected.
    pub(crate) icrc_error: u32,
}

/// A GSO batch that is being filled.
struct TxBatch<'a> {
    skb: udp::Batch<'a>,
    destination: Destination,
    /// The packets that have been written whole.
    sizes: wire::Batch,
    payload_bytes: u32,
    prefix: icrc::Prefix,
}

impl TxBatch<'_> {
    /// Appends a packet with the IPv4 id `id`: its headers, payload, padding and ICRC.
    #[inline(always)]
    fn write(
        &mut self,
        id: u16,
        packet: &TxPacket<'_>,
        payload: &mut impl Payload,
    ) -> Result<(), TxError> {
        let (headers, mut bytes) = (packet.headers, packet.bytes.clone());
        (self.skb).append_array(headers.as_array(), headers.as_bytes().len())?;
        while !bytes.is_empty() {
            let span = payload.span(bytes.start, bytes.len());
            let span = span.ok_or(TxError::Unreadable)?;
            bytes.start = bytes.start.wrapping_add(span.len());
            self.skb.append(span)?;
        }
        if headers.pad() != 0 {
            self.skb.append_array(&[0; 3], headers.pad())?;
        }

        let (len, head) = (headers.packet_len(), headers.as_array().first_chunk());
        let crc = (self.prefix).begin::<KernelCrc>(id, len, *head.ok_or(EINVAL)?);
        let rest = len.wrapping_sub(icrc::HEAD_LEN + ICRC_LEN);
        let crc = self.skb.crc32_of_last(rest, crc)?;
        let icrc = icrc::finish(crc ^ packet.icrc_error);
        Ok(self.skb.append_array(&icrc, ICRC_LEN)?)
    }
}

/// Gathers the packets of one run of a half into batches. The run must end with [`Self::flush`].
pub(crate) struct Transmitter<'a> {
    network: &'a Network,
    pub(crate) endpoint: &'a Endpoint,
    bh: &'a BhDisabled,
    /// The ECN field to use in place of that in the connection's traffic class.
    ecn: Option<Ecn>,
    batch: Option<TxBatch<'a>>,
}

impl<'a> Transmitter<'a> {
    #[inline]
    pub(crate) fn new(network: &'a Network, endpoint: &'a Endpoint, bh: &'a BhDisabled) -> Self {
        Self {
            network,
            endpoint,
            bh,
            ecn: None,
            batch: None,
        }
    }

    /// Gives the packets that follow this ECN field, or with `None` that of the traffic class.
    #[inline]
    pub(crate) fn set_ecn(&mut self, ecn: Option<Ecn>) {
        if core::mem::replace(&mut self.ecn, ecn) != ecn {
            self.flush();
        }
    }

    /// Returns whether so much waits in this host that a sender without a window should pause.
    #[inline]
    pub(crate) fn is_full(&mut self) -> bool {
        let gathered = self.batch.as_ref().map_or(0, |it| it.sizes.segments());
        if gathered >= self.endpoint.burst_limit() as usize {
            self.flush();
        }
        (self.endpoint.backpressure).is_full(self.endpoint.charged())
    }

    /// Returns whether packets for `destination` would take the same-device path.
    #[inline(always)]
    pub(crate) fn is_local(&self, destination: &Destination) -> bool {
        self.network.switches.same_device.load(Relaxed)
            && match destination {
                Destination::Peer => self.endpoint.is_local(self.network),
                Destination::Datagram { gid_index, address } => {
                    self.is_local_datagram(*gid_index, address)
                }
            }
    }

    #[inline(never)]
    fn is_local_datagram(&self, gid_index: u16, address: &FlowAddress) -> bool {
        let source = (self.network.gids).at(self.endpoint.port(), gid_index, self.bh);
        source.is_some_and(|it| self.network.is_local(it.towards(address.destination)))
    }

    /// Adds a packet, and returns whether its payload could be read.
    ///
    /// A packet that this host drops is counted, and is then as good as lost on the wire.
    #[inline(always)]
    pub(crate) fn add(&mut self, packet: &TxPacket<'_>, payload: &mut impl Payload) -> bool {
        let added = self.try_add(packet, payload);
        added.map_or_else(|error| self.give_up(error), |()| true)
    }

    /// Counts a packet that was not added, and returns whether its payload could be read.
    #[cold]
    pub(crate) fn give_up(&mut self, error: TxError) -> bool {
        // The batch may end in part of a packet, which nothing can follow.
        self.flush();
        match error {
            TxError::Unreadable => return false,
            TxError::Dropped(error) if error == EHOSTUNREACH => {
                self.endpoint.count(Counter::TxDropNoRoute, 1)
            }
            TxError::Dropped(_) => self.endpoint.count(Counter::TxDropNoMemory, 1),
        }
        true
    }

    /// Adds a packet. After an error, the caller must call [`Self::give_up`].
    #[inline(always)]
    pub(crate) fn try_add(
        &mut self,
        packet: &TxPacket<'_>,
        payload: &mut impl Payload,
    ) -> Result<(), TxError> {
        let len = packet.headers.packet_len();
        let grown = |batch: &TxBatch<'_>| {
            let mut sizes = batch.sizes;
            (batch.destination == *packet.destination && sizes.push(len)).then_some(sizes)
        };
        let sizes = match self.batch.as_ref().and_then(grown) {
            Some(sizes) => sizes,
            None => {
                self.flush();
                grown(self.begin(packet.destination, len, packet.expected)?).ok_or(EMSGSIZE)?
            }
        };
        let batch = self.batch.as_mut().ok_or(ENOMEM)?;

        let id = self.endpoint.next_id.get();
        batch.write(id, packet, payload)?;
        batch.sizes = sizes;
        batch.payload_bytes = (batch.payload_bytes).wrapping_add(packet.bytes.len() as u32);
        // The ICRC covers the id, so it counts up just as segmentation will number the packets.
        self.endpoint.next_id.set(id.wrapping_add(1));
        Ok(())
    }

    /// Routes and allocates an skb with room for about `size` bytes.
    #[inline]
    fn allocate(&self, destination: &Destination, size: usize) -> Result<udp::Batch<'a>> {
        let (endpoint, id) = (self.endpoint, self.endpoint.next_id.get());
        let Destination::Datagram { gid_index, address } = destination else {
            let peer = endpoint.peer().ok_or(EHOSTUNREACH)?;
            let flow = peer.flow(endpoint.stats.role);
            let class = match (self.ecn, flow.traffic_class()) {
                (Some(Ecn::Ect0), class) if Ecn::of(class) == Ecn::Ect1 => class,
                (ecn, class) => ecn.map_or(class, |it| it.within(class)),
            };
            return flow.batch(self.bh, class, id, size);
        };
        // The GID can have changed since the route was made.
        let source = (self.network.gids).at(endpoint.port(), *gid_index, self.bh);
        let source = source.filter(|it| it.gid == address.source);
        let charge = (endpoint.connection.as_ref()).and_then(|it| it.datagrams.as_ref());
        let (source, charge) = source.zip(charge).ok_or(EHOSTUNREACH)?;
        source.interface.batch(self.bh, address, charge, id, size)
    }

    /// Begins a batch of about `expected` packets of `len` bytes.
    fn begin(
        &mut self,
        destination: &Destination,
        len: usize,
        expected: usize,
    ) -> Result<&TxBatch<'a>> {
        let size = len.saturating_mul(expected.min(self.endpoint.batch_limit.get()));
        let skb = self.allocate(destination, size)?;

        let gso = self.network.switches.gso.load(Relaxed) && skb.can_be_segmented();
        let limit = if gso { wire::Batch::MAX_SEGMENTS } else { 1 };
        self.endpoint.batch_limit.set(limit);
        Ok(self.batch.insert(TxBatch {
            prefix: icrc::Prefix::new(skb.ip_header(), skb.udp_header()).ok_or(EINVAL)?,
            skb,
            destination: *destination,
            sizes: wire::Batch::new(limit),
            payload_bytes: 0,
        }))
    }

    /// Sends all that has been added.
    #[inline]
    pub(crate) fn flush(&mut self) {
        if self.batch.is_some() {
            self.send_batch();
        }
    }

    fn send_batch(&mut self) {
        let Some(TxBatch {
            skb,
            destination,
            sizes,
            payload_bytes,
            ..
        }) = self.batch.take()
        else {
            return;
        };
        if sizes.segments() == 0 {
            return;
        }
        let packets = sizes.segments() as u32;
        self.endpoint.count_sent(packets, payload_bytes);
        if matches!(destination, Destination::Datagram { address, .. }
            if is_multicast(address.destination))
        {
            self.endpoint.count(Counter::TxMulticastPkts, packets);
        }
        let switches = &self.network.switches;
        // A card cannot spoil the ICRC over IPv6, which has no id for it to number.
        let is_safe_in_card = skb.is_ipv6() || switches.hardware_gso.load(Relaxed);
        let segmentation = match (switches.gso.load(Relaxed), is_safe_in_card) {
            (false, _) if packets == 1 => Segmentation::Never,
            (_, true) => Segmentation::Anywhere,
            _ => Segmentation::InSoftware,
        };
        let endpoint = self.endpoint;
        let is_watched = !endpoint.has_window && packets > 1;
        let charged = || if is_watched { endpoint.charged() } else { 0 };
        let before = charged();
        if let Err(error) = skb.send(sizes.bytes(), sizes.segment_size(), segmentation) {
            self.count_refusal(error, packets);
        }
        (endpoint.backpressure).sent(sizes.bytes(), (before, charged()));
    }

    #[cold]
    fn count_refusal(&self, error: Error, packets: u32) {
        let endpoint = self.endpoint;
        if error == EMSGSIZE {
            return endpoint.count(Counter::TxDropTooBig, packets);
        }
        endpoint.count(Counter::TxDropStack, packets);
        if error == ENOBUFS {
            endpoint.refused.set(true);
            if !endpoint.has_window {
                endpoint.backpressure.refused(endpoint.charged());
            }
        }
    }

    /// Takes the one packet that has been added, as if it had been received, without sending it.
    pub(crate) fn loop_back(&mut self) -> Result<Datagrams> {
        self.batch.take().ok_or(ENOENT)?.skb.loop_back()
    }
}
