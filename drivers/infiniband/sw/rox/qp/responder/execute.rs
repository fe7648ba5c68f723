// SPDX-License-Identifier: GPL-2.0

//! Executing requests, whichever path they came by.

use super::{
    datagram::WithGrh,
    qp_event,
    RecvHalf,
    KEEP_NS, //
};
use crate::{
    base::Counter,
    mr::{
        AccessError,
        Payload, //
    },
    net::{
        is_multicast,
        AddressPair, //
    },
    qp::{
        can_receive,
        half::Budget,
        packets::BurstError,
        store::PacketStore,
        Qp, //
    },
};
use kernel::prelude::*;
use rdma::qp::{
    Event,
    State, //
};
use roce::{
    responder::Outcome,
    wire::Grh,
    Burst,
    Deth,
    Operation,
    Pkey, //
};
use support::{
    mm::span::Span,
    time, //
};

/// A burst of requests, or a datagram, that has reached its QP.
pub(crate) struct Delivery<'a> {
    pub(crate) addresses: AddressPair,
    pub(crate) pkey: Pkey,
    pub(crate) burst: &'a Burst,
    pub(crate) datagram: Option<(Grh, Deth)>,
}

impl RecvHalf {
    /// Checks, counts and executes a burst.
    #[inline(always)]
    pub(crate) fn execute(
        &mut self,
        qp: &Qp,
        delivery: &Delivery<'_>,
        payload: &mut impl Payload,
    ) -> Result<(), BurstError> {
        let (addresses, burst) = (delivery.addresses, delivery.burst);
        let (state, packets) = (qp.state(), burst.packet_count());
        let is_ready = can_receive(state);
        if burst.service != qp.service() {
            qp.count_drop(addresses, Counter::RxDropOpcode, packets);
            return Ok(());
        }

        let outcome = if let Some((grh, deth)) = &delivery.datagram {
            let Some(network) = self.admit_datagram(qp, is_ready, delivery, *deth, payload) else {
                return Ok(());
            };
            let mut payload = WithGrh::new(grh, *deth, burst, payload);
            let (responder, mut queue) = self.split(qp, &mut payload);
            queue.origin = Some((deth.source.get(), network));
            queue.receive(responder, burst)
        } else if qp.admit(
            &self.endpoint,
            is_ready,
            (addresses, delivery.pkey),
            packets,
        ) {
            let (responder, mut queue) = self.split(qp, payload);
            let outcome = queue.receive(responder, burst);
            if outcome.first_request && state == State::Rtr {
                qp.events.raise(Event::Established);
            }
            outcome
        } else {
            return Ok(());
        };

        self.conclude(qp, &outcome);
        let error = |done, cause| Err(BurstError { done, cause });
        let result = match outcome.stalled {
            Some(done) => error(done, AccessError::Retry),
            None if outcome.source_fault => error(0, AccessError::Denied),
            None => Ok(()),
        };
        let (packets, bytes) = BurstError::progress(&result, burst);
        self.endpoint.count_received(packets, bytes);
        if delivery.datagram.is_some() && is_multicast(addresses.local) {
            self.endpoint.count(Counter::RxMulticastPkts, packets);
        }
        result
    }

    /// Moves the QP to ERR if a request has failed the responder.
    #[inline(always)]
    fn conclude(&mut self, qp: &Qp, outcome: &Outcome) {
        if self.responder.is_failed() {
            let (responder, mut queue) = self.split(qp, ());
            let cause = outcome.event.map(qp_event);
            qp.fail_with(cause, || responder.complete_failed_wqe(&mut queue));
        }
        if outcome.stalled.is_none() {
            self.mr_cache.forget_outcome();
        }
    }

    /// Executes the out-of-order requests whose turn has come.
    ///
    /// Returns whether the budget stopped that.
    #[cold]
    pub(super) fn execute_early(&mut self, qp: &Qp, budget: &mut Budget) -> bool {
        // A packet that is in order is not stored, so the responder needs no store meanwhile.
        let mut early = core::mem::replace(&mut self.early, PacketStore::new());
        let mut is_unfinished = false;
        while let Some(packet) = early.seek(self.responder.position()) {
            let (burst, position) = (&packet.headers, self.responder.position());
            is_unfinished = budget.is_spent();
            self.waits_for_responses |=
                !is_unfinished && self.overtakes_read(burst) && qp.strict.is_none();
            if is_unfinished || self.waits_for_responses {
                break;
            }
            budget.spend(burst.length);
            let payload = &mut Span::from(&packet.payload[..]);
            let (responder, mut queue) = self.split(qp, payload);
            let outcome = queue.execute(responder, burst);
            self.conclude(qp, &outcome);
            if self.responder.position() == position {
                self.waits_for_responses =
                    outcome.stalled.is_some() && self.responder.owes_response();
                break;
            }
        }

        let (position, now_ns) = (self.responder.position(), time::monotonic_ns());
        let gap = self.gap.filter(|(old, _)| *old == position);
        let (_, since_ns) = *self.gap.insert(gap.unwrap_or((position, now_ns)));
        let deadline_ns = since_ns.saturating_add(KEEP_NS);
        if early.is_empty() || now_ns >= deadline_ns || !self.responder.keeps_early_packets() {
            self.gap = None;
            return false;
        }
        self.early = early;
        self.alarm.arm(&qp.recv.timer, deadline_ns, now_ns);
        is_unfinished
    }

    /// Returns whether executing `burst` now could change what an earlier READ returns.
    ///
    /// The verbs allow that without a fence, but neither the same-device path nor rxe does it.
    #[inline]
    pub(super) fn overtakes_read(&mut self, burst: &Burst) -> bool {
        let is_read = burst.operation == Operation::Read;
        self.is_reading = is_read || (self.is_reading && self.responder.owes_response());
        let duplicates = self.responder.expected_psn().since(burst.psn);
        self.is_reading && !is_read && duplicates < burst.packet_count()
    }
}
