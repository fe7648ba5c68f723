// SPDX-License-Identifier: GPL-2.0

//! Injecting faults into the packets that a QP sends.
//!
//! The same-device path makes no packets. So while a rule covers either of two QPs on one device,
//! they exchange packets, which loop back here without entering the network stack.

use super::{
    delay::{
        clone_skb,
        delay,
        DelayedPacket, //
    },
    rule::{
        Effect,
        Opcode,
        Site, //
    },
};
use crate::{
    base::{
        Counter,
        PacketSummary,
        Role, //
    },
    mr::{
        self,
        Payload, //
    },
    net::{
        AddressPair,
        Destination,
        Endpoint,
        Transmitter,
        TxError,
        TxPacket, //
    },
    qp::Qp, //
};
use kernel::prelude::*;
use roce::wire::Headers;
use support::{
    mm::span::Span,
    sync::bh::BhDisabled, //
};

/// A packet with a copy of its payload, so that it no longer depends on its sender's memory.
pub(super) struct OwnedPacket {
    pub(super) role: Role,
    destination: Destination,
    /// The addresses of the QP's connection when the packet was made.
    addresses: Option<AddressPair>,
    headers: Headers,
    payload: KVec<u8>,
}

/// Applies the rules to a packet, and returns whether its payload could be read.
#[cold]
pub(crate) fn transmit(
    qp: &Qp,
    tx: &mut Transmitter<'_>,
    packet: TxPacket<'_>,
    payload: &mut impl Payload,
) -> bool {
    // The copy comes first, so that the rules see a packet once, however long its pages take.
    let payload = match mr::copy_out(payload, packet.bytes) {
        Ok(payload) => payload,
        Err(error) if error == EFAULT => return tx.give_up(TxError::Unreadable),
        Err(error) => return tx.give_up(error.into()),
    };
    let packet = OwnedPacket {
        role: tx.endpoint.stats.role,
        destination: *packet.destination,
        addresses: tx.endpoint.addresses(),
        headers: *packet.headers,
        payload,
    };
    packet.apply_rules(qp, tx);
    true
}

impl OwnedPacket {
    fn apply_rules(self, qp: &Qp, tx: &mut Transmitter<'_>) {
        let endpoint = tx.endpoint;
        let opcodes = [
            Opcode::Kind(PacketSummary::from(&self.headers).kind),
            Opcode::Bth(self.headers.as_bytes().first().copied().unwrap_or_default()),
        ];
        let effect = (qp.device.injector).evaluate(Site::Tx, qp, endpoint.port(), &opcodes);
        let counter = match effect {
            None => return self.send(qp, tx, false),
            Some(Effect::Refuse) => Counter::TxDropFault,
            Some(Effect::Corrupt) => {
                self.send(qp, tx, true);
                Counter::FaultCorruptedPkts
            }
            Some(Effect::Duplicate) => {
                self.send(qp, tx, false);
                self.send(qp, tx, false);
                Counter::FaultDuplicatedPkts
            }
            Some(Effect::Delay { ns }) => delay(qp, DelayedPacket::Outgoing(self), ns)
                .map_or(Counter::TxDropFault, |()| Counter::FaultDelayedPkts),
        };
        endpoint.count(counter, 1);
    }

    /// Sends a packet that has been delayed, unless its path has changed or is down by now.
    pub(super) fn release(&self, qp: &Qp, endpoint: &Endpoint, bh: &BhDisabled) {
        if self.addresses != endpoint.addresses() {
            endpoint.count(Counter::TxDropNoRoute, 1);
        } else if qp.device.injector.is_flapping(endpoint.port()) {
            endpoint.count(Counter::TxDropFault, 1);
        } else {
            let mut tx = Transmitter::new(&qp.device.network, endpoint, bh);
            self.send(qp, &mut tx, false);
            tx.flush();
        }
    }

    fn send(&self, qp: &Qp, tx: &mut Transmitter<'_>, is_corrupt: bool) {
        let is_local = tx.is_local(&self.destination);
        if is_local {
            tx.flush();
        }
        let packet = TxPacket {
            destination: &self.destination,
            headers: &self.headers,
            bytes: 0..self.payload.len(),
            expected: 1,
            icrc_error: is_corrupt.into(),
        };
        match tx.try_add(&packet, &mut Span::from(&self.payload[..])) {
            Ok(()) if is_local => self.loop_back(qp, tx),
            Ok(()) => {}
            Err(error) => _ = tx.give_up(error),
        }
    }

    /// Has the packet, which is all that `tx` has, arrive from a timer. A call could nest deeply.
    fn loop_back(&self, qp: &Qp, tx: &mut Transmitter<'_>) {
        let queued = (tx.loop_back())
            .and_then(|datagram| clone_skb(qp, &datagram, datagram.bytes()))
            .and_then(|skb| delay(qp, DelayedPacket::Looped(skb), 0));
        match queued {
            Ok(()) => tx.endpoint.count_sent_locally(1, self.payload.len() as u32),
            Err(_) => tx.endpoint.count(Counter::TxDropNoMemory, 1),
        }
    }
}
