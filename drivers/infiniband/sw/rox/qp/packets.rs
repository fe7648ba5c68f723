// SPDX-License-Identifier: GPL-2.0

//! Cutting a QP's bursts, responses and ACKs into packets for the network layer.

use super::{
    inject,
    Qp, //
};
use crate::{
    base::{
        trace,
        Counter, //
    },
    mr::{
        AccessError,
        Payload, //
    },
    net::{
        Destination,
        Endpoint,
        Route,
        Transmitter,
        TxPacket,
        PKEY, //
    },
};
use core::ops::Range;
use kernel::prelude::*;
use roce::{
    wire::Headers,
    Ack,
    Burst,
    Deth,
    Ecn,
    Qpn,
    Response, //
};
use support::sync::bh::BhDisabled;

/// Why a burst was sent or executed only in part.
pub(super) struct BurstError {
    /// How many of its packets are done.
    pub(super) done: u32,
    /// Why the memory of the next one could not be accessed.
    pub(super) cause: AccessError,
}

impl BurstError {
    /// Returns how many packets and bytes of `burst` are done, given this result.
    #[inline]
    pub(super) fn progress(result: &Result<(), Self>, burst: &Burst) -> (u32, u32) {
        match result {
            Ok(()) => (burst.packet_count(), burst.length),
            Err(error) => (error.done, burst.mtu.span(error.done)),
        }
    }
}

/// Sends the packets of one run of a half. The run must end by flushing `tx`.
pub(super) struct PacketWriter<'a> {
    qp: &'a Qp,
    pub(super) tx: Transmitter<'a>,
}

impl<'a> PacketWriter<'a> {
    #[inline]
    pub(super) fn new(qp: &'a Qp, endpoint: &'a Endpoint, bh: &'a BhDisabled) -> Self {
        let tx = Transmitter::new(&qp.device.network, endpoint, bh);
        Self { qp, tx }
    }

    #[cold]
    pub(super) fn cnp(&mut self) {
        if let Some(qpn) = self.tx.endpoint.remote_qpn() {
            self.tx.endpoint.count(Counter::NpCnpSent, 1);
            // A queue that marks packets would drop one that is not ECN-capable.
            self.tx.set_ecn(Some(Ecn::Ect0));
            self.add(
                &Destination::Peer,
                &Headers::cnp(qpn, PKEY),
                &mut (),
                0..0,
                1,
            );
            self.tx.set_ecn(None);
        }
    }

    pub(super) fn ack(&mut self, ack: &Ack) {
        if let Some(qpn) = self.tx.endpoint.remote_qpn() {
            self.add(&Destination::Peer, &ack.emit(qpn, PKEY), &mut (), 0..0, 1);
        }
    }

    /// Adds the request packets of a connected QP's burst.
    pub(super) fn burst(
        &mut self,
        burst: &Burst,
        payload: &mut impl Payload,
    ) -> Result<(), BurstError> {
        let Some(qpn) = self.tx.endpoint.remote_qpn() else {
            return Ok(());
        };
        let packets = (burst.packets()).map(|(offset, it)| (it.emit(qpn, PKEY), offset, it.length));
        let has_reth = burst.first && burst.operation == roce::Operation::Write;
        self.add_all(packets, burst.packet_count(), has_reth, payload)
    }

    /// Adds the packets of a READ, atomic or FLUSH response.
    pub(super) fn response(
        &mut self,
        response: &Response,
        payload: &mut impl Payload,
    ) -> Result<(), BurstError> {
        let Some(qpn) = self.tx.endpoint.remote_qpn() else {
            return Ok(());
        };
        let packets =
            (response.packets()).map(|(offset, it)| (it.emit(qpn, PKEY), offset, it.length));
        self.add_all(packets, response.packet_count(), response.first, payload)
    }

    /// Adds a datagram for QP `qpn`. It is one packet, whatever the burst's MTU.
    pub(super) fn datagram(
        &mut self,
        route: &Route,
        qpn: Qpn,
        deth: Deth,
        burst: &Burst,
        payload: &mut impl Payload,
    ) -> Result<(), BurstError> {
        let destination = Destination::datagram(route, deth.source, qpn);
        let headers = burst.emit_datagram(qpn, PKEY, deth);
        if self.add(&destination, &headers, payload, 0..burst.length as usize, 1) {
            return Ok(());
        }
        let cause = payload.error();
        Err(BurstError { done: 0, cause })
    }

    /// Adds `count` packets for the peer, each as its headers and its payload's offset and length.
    #[inline(always)]
    fn add_all(
        &mut self,
        packets: impl Iterator<Item = (Headers, u32, u32)>,
        count: u32,
        first_is_longer: bool,
        payload: &mut impl Payload,
    ) -> Result<(), BurstError> {
        for (done, (headers, offset, length)) in (0..count).zip(packets) {
            let bytes = offset as usize..offset.wrapping_add(length) as usize;
            let left = count.wrapping_sub(done) as usize;
            // Only the last packet of a GSO batch can be shorter than the first.
            let is_longer = first_is_longer && done == 0;
            let expected = if is_longer { left.min(2) } else { left };
            if !self.add(&Destination::Peer, &headers, payload, bytes, expected) {
                let cause = payload.error();
                return Err(BurstError { done, cause });
            }
        }
        Ok(())
    }

    /// Adds one packet, and returns whether its payload could be read.
    #[inline(always)]
    fn add(
        &mut self,
        destination: &Destination,
        headers: &Headers,
        payload: &mut impl Payload,
        bytes: Range<usize>,
        expected: usize,
    ) -> bool {
        trace::transmit(&self.tx.endpoint.stats, || headers.into());
        let packet = TxPacket {
            destination,
            headers,
            bytes,
            expected,
            icrc_error: 0,
        };
        if inject::intercepts_tx(self.qp, &self.tx, destination) {
            return inject::transmit::transmit(self.qp, &mut self.tx, packet, payload);
        }
        self.tx.add(&packet, payload)
    }
}
