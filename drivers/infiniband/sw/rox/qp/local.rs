// SPDX-License-Identifier: GPL-2.0

//! The same-device path: one copy from MR to MR, with no skb and no CRC.
//!
//! The send half locks the receive half of the destination QP, runs its responder, and takes the
//! ACK or the responses itself. So no burst that refers to memory is ever queued. What is left of a
//! long READ, the send half fetches in its next run.
//!
//! The peer's page faults go to the peer's own workers, so that a fault that never ends harms only
//! their owner's connections. Those workers do not wake the sender. It retries by its timer, or
//! sends a datagram by UDP instead.

use super::{
    half::Budget,
    packets::BurstError,
    requester::{
        sq::SqView,
        Pause, //
    },
    responder::{
        execute::Delivery,
        RecvHalf, //
    },
    Qp, //
};
use crate::{
    base::trace,
    mr::{
        AccessError,
        Payload, //
    },
    net::{
        AddressPair,
        Endpoint, //
    },
};
use kernel::sync::Arc;
use rdma::qp::State;
use roce::{
    requester::Deferred,
    Qpn,
    Requester, //
};
use support::{
    sync::bh::BhDisabled,
    xarray::Hold, //
};

/// The QP that a packet for this device would reach.
pub(super) enum LocalPeer<'a> {
    Here(Hold<'a, Qp>),
    /// Its number belongs to another device, so the packet has to go by UDP.
    Elsewhere,
    Missing,
}

impl<'a> LocalPeer<'a> {
    /// Finds QP `qpn` at the remote one of `addresses`, which are both this device's.
    #[inline]
    pub(super) fn find(qp: &'a Qp, bh: &BhDisabled, addresses: AddressPair, qpn: Qpn) -> Self {
        match qp.device.demux.find(bh, addresses.reversed(), qpn) {
            Some(peer) if Arc::ptr_eq(&peer.device, &qp.device) => Self::Here(peer),
            Some(_) => Self::Elsewhere,
            None => Self::Missing,
        }
    }
}

/// The receive half of a peer on this device, locked by the sender.
pub(super) struct LocalResponder<'a> {
    peer: &'a Qp,
    half: &'a mut RecvHalf,
    /// The peer has been found to be connected to the sender, which the locks keep true.
    is_paired: bool,
}

impl LocalResponder<'_> {
    /// Calls `borrow` with the peer's receive half, unless another CPU holds that.
    #[inline]
    pub(super) fn with<R>(
        peer: &Qp,
        bh: &BhDisabled,
        borrow: impl FnOnce(&mut LocalResponder<'_>) -> R,
    ) -> Option<R> {
        (peer.recv).try_with(peer, bh, |half| {
            borrow(&mut LocalResponder {
                peer,
                half,
                is_paired: false,
            })
        })
    }

    #[inline]
    pub(super) fn owes_responses(&self) -> bool {
        self.half.responder.owes_response()
    }

    #[inline]
    pub(super) fn can_delay_answer(&self) -> bool {
        self.half.responder.can_delay_answer()
            || (self.peer.strict.is_some() && !self.half.responder.owes_nak())
    }

    /// Has the peer execute a burst that `endpoint` sends.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        endpoint: &Endpoint,
        delivery: &Delivery<'_>,
        payload: &mut impl Payload,
    ) -> Result<(), BurstError> {
        trace::transmit(&endpoint.stats, || delivery.burst.into());
        let executed = self.half.execute(self.peer, delivery, payload);
        if self.half.has_early_packets() {
            // Only a run of the peer executes those, or lets them expire.
            self.peer.defer();
        }
        let (packets, bytes) = BurstError::progress(&executed, delivery.burst);
        endpoint.count_sent_locally(packets, bytes);
        executed
    }

    /// Returns whether the peer's responses are for `qp`, and if so leaves them for it to fetch.
    #[inline]
    fn pair_with(&mut self, qp: &Qp, endpoint: &Endpoint) -> bool {
        if self.half.endpoint.addresses() != endpoint.addresses().map(AddressPair::reversed) {
            return false;
        }
        self.half.is_fetched_from =
            self.half.endpoint.remote_qpn().map(Qpn::get) == Some(qp.number);
        if !self.half.is_fetched_from {
            self.peer.defer();
        }
        self.half.is_fetched_from
    }

    /// Gives `requester` the peer's responses and its ACK. If some are left, returns why.
    #[inline]
    pub(super) fn fetch_responses(
        &mut self,
        requester: &mut Requester,
        queue: &mut SqView<'_, ()>,
        budget: &mut Budget,
    ) -> Option<Pause> {
        let (qp, endpoint, peer) = (queue.qp, queue.endpoint, self.peer);
        self.is_paired = self.is_paired || self.pair_with(qp, endpoint);
        if !self.is_paired {
            return None;
        }

        let (mut pending, peer_endpoint) = self.half.pending_responses(peer);
        while pending.are_owed() {
            if budget.is_spent() || qp.state() == State::Error {
                return Some(Pause::Budget);
            }
            let sent = pending.send_next(budget, u32::MAX, |answer, payload, _| {
                let response = &answer.response;
                trace::transmit(&peer_endpoint.stats, || response.into());
                trace::receive(&endpoint.stats, || response.into());
                let cause = match requester.handle_response(&mut queue.with(payload), response) {
                    Ok(()) => {
                        peer_endpoint.count_sent_locally(response.packet_count(), response.length);
                        endpoint.count_received(response.packet_count(), response.length);
                        return Ok(());
                    }
                    Err(Deferred::Source) => AccessError::Denied,
                    Err(Deferred::Later) => AccessError::Retry,
                };
                Err(BurstError { done: 0, cause })
            });
            if !sent {
                return Some(Pause::Pace);
            }
        }
        if let Some(ack) = pending.take_ack() {
            trace::transmit(&peer_endpoint.stats, || (&ack).into());
            trace::receive(&endpoint.stats, || (&ack).into());
            peer_endpoint.count_sent_locally(1, 0);
            endpoint.count_received(1, 0);
            queue.handle_ack(requester, &ack);
        }
        None
    }
}
