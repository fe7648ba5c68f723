// SPDX-License-Identifier: GPL-2.0

//! Sending over UDP.
//!
//! Payload is copied into pages of our own and the ICRC computed over the copy, so no skb refers to
//! registered memory. Packets are gathered into as few GSO batches as their sizes allow.

use super::{
    Connection,
    KernelCrc,
    Unreadable,
    Wire,
    PKEY, //
};
use crate::{
    device::Device,
    memory::Payload,
    telemetry::Counter, //
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use rdma::{
    bh::BhDisabled,
    net::{
        self,
        Segmentation, //
    },
    span::Span, //
};
use roce::{
    wire::{
        self,
        icrc,
        Headers, //
    },
    Ack,
    Burst, //
};

/// Why a packet was not added.
enum Failure {
    Unreadable,
    Dropped(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Dropped(error)
    }
}

/// A batch that is being filled.
struct Filling<'a> {
    batch: net::Batch<'a>,
    /// The packets that have been written whole.
    sizes: wire::Batch,
    payload_bytes: u32,
    prefix: icrc::Prefix,
}

impl Filling<'_> {
    #[inline]
    fn write(
        &mut self,
        id: u16,
        headers: &Headers,
        payload: &mut impl Payload,
        mut bytes: Range<usize>,
    ) -> Result<(), Failure> {
        let head = headers.as_bytes();
        let mut crc = (self.prefix).begin::<KernelCrc>(id, headers.packet_len(), head);
        self.batch.append(head.into(), |_| {})?;

        while !bytes.is_empty() {
            let span = payload
                .span(bytes.start, bytes.len())
                .ok_or(Failure::Unreadable)?;
            bytes.start = bytes.start.wrapping_add(span.len());
            self.batch.append(span, |copy| crc = copy.crc32(crc))?;
        }
        let pad = Span::from(&[0; 3][..]).take(headers.pad());
        self.batch.append(pad, |copy| crc = copy.crc32(crc))?;
        Ok((self.batch).append(icrc::finish(crc).as_slice().into(), |_| {})?)
    }
}

/// The packets that one half sends in one run. Dropping this sends the last of them.
pub(crate) struct Outbound<'a> {
    device: &'a Device,
    wire: &'a Wire,
    bh: &'a BhDisabled,
    /// They count as the QP's backlog while they wait in this host.
    tracked: bool,
    filling: Option<Filling<'a>>,
}

impl<'a> Outbound<'a> {
    #[inline]
    pub(crate) fn new(
        device: &'a Device,
        wire: &'a Wire,
        bh: &'a BhDisabled,
        tracked: bool,
    ) -> Self {
        Self {
            device,
            wire,
            bh,
            tracked,
            filling: None,
        }
    }

    /// Sends an acknowledgement. It is not tracked: that it waits says nothing about our requests.
    pub(crate) fn send_ack(device: &Device, wire: &Wire, bh: &BhDisabled, ack: &Ack) {
        if let Some(connection) = &wire.connection {
            let headers = ack.emit(connection.remote_qpn, PKEY);
            let mut this = Outbound::new(device, wire, bh, false);
            let _ = this.add(connection, &headers, &mut (), 0..0, 1);
        }
    }

    /// Adds the packets of a burst. Those that this host drops are counted, and as good as lost.
    pub(crate) fn send_burst(
        &mut self,
        burst: &Burst,
        payload: &mut impl Payload,
    ) -> Result<(), Unreadable> {
        let Some(connection) = &self.wire.connection else {
            return Ok(());
        };
        let mut left = burst.packet_count() as usize;
        for (offset, packet) in burst.packets() {
            let headers = packet.emit(connection.remote_qpn, PKEY);
            let bytes = offset as usize..offset.wrapping_add(packet.length) as usize;
            // A WRITE's first packet is longer than the next, which therefore ends the batch.
            let is_long = packet.first && packet.operation == roce::Operation::Write;
            let expected = if is_long { left.min(2) } else { left };
            self.add(connection, &headers, payload, bytes, expected)?;
            left = left.wrapping_sub(1);
        }
        Ok(())
    }

    /// Adds one packet, of about `expected` that could share a batch.
    #[inline]
    fn add(
        &mut self,
        connection: &'a Connection,
        headers: &Headers,
        payload: &mut impl Payload,
        bytes: Range<usize>,
        expected: usize,
    ) -> Result<(), Unreadable> {
        let Err(failure) = self.try_add(connection, headers, payload, bytes, expected) else {
            return Ok(());
        };
        // The batch may end in part of a packet, which nothing can follow.
        self.flush();
        match failure {
            Failure::Unreadable => return Err(Unreadable),
            Failure::Dropped(error) if error == EHOSTUNREACH => {
                self.wire.port.count(Counter::TxDropNoRoute, 1)
            }
            Failure::Dropped(_) => self.wire.port.count(Counter::TxDropNoMemory, 1),
        }
        Ok(())
    }

    #[inline]
    fn try_add(
        &mut self,
        connection: &'a Connection,
        headers: &Headers,
        payload: &mut impl Payload,
        bytes: Range<usize>,
        expected: usize,
    ) -> Result<(), Failure> {
        let len = headers.packet_len();
        let grown = |filling: &Filling<'_>| {
            let mut sizes = filling.sizes;
            sizes.push(len).then_some(sizes)
        };
        if self.filling.as_ref().and_then(grown).is_none() {
            self.flush();
            self.filling = Some(self.begin(connection, len, expected)?);
        }
        let filling = self.filling.as_mut().ok_or(ENOMEM)?;
        let sizes = grown(filling).ok_or(EMSGSIZE)?;

        let id = self.wire.next_id.get();
        let payload_bytes = bytes.len() as u32;
        filling.write(id, headers, payload, bytes)?;
        filling.sizes = sizes;
        filling.payload_bytes = filling.payload_bytes.wrapping_add(payload_bytes);
        // The ICRC covers the id, so it counts up just as segmentation will number the packets.
        self.wire.next_id.set(id.wrapping_add(1));
        Ok(())
    }

    fn begin(
        &self,
        connection: &'a Connection,
        len: usize,
        expected: usize,
    ) -> Result<Filling<'a>> {
        let wire = self.wire;
        let size = len.saturating_mul(expected.min(wire.batch_limit.get()));
        let batch = (connection.flow).batch(self.bh, wire.next_id.get(), size)?;

        let switches = &self.device.switches;
        let gso = switches.gso.load(Relaxed)
            && match batch.segmentation() {
                Segmentation::Software => true,
                Segmentation::Card => switches.hardware_gso.load(Relaxed),
                Segmentation::Unsupported => false,
            };
        let limit = if gso { wire::Batch::MAX_SEGMENTS } else { 1 };
        wire.batch_limit.set(limit);
        Ok(Filling {
            prefix: icrc::Prefix::new(batch.ip_header(), batch.udp_header()).ok_or(EINVAL)?,
            batch,
            sizes: wire::Batch::new(limit),
            payload_bytes: 0,
        })
    }

    fn flush(&mut self) {
        let Some(filling) = self.filling.take().filter(|it| it.sizes.segments() != 0) else {
            return;
        };
        let sizes = filling.sizes;
        let packets = sizes.segments() as u32;
        self.wire.count_sent(packets, filling.payload_bytes);
        let sent = (filling.batch).send(sizes.bytes(), sizes.segment_size(), self.tracked);
        if sent == Err(ENOBUFS) {
            self.wire.refused.set(true);
        }
        if sent.is_err() {
            self.wire.port.count(Counter::TxDropStack, packets);
        }
    }
}

impl Drop for Outbound<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.filling.is_some() {
            self.flush();
        }
    }
}
