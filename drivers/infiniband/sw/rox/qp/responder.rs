// SPDX-License-Identifier: GPL-2.0

//! The receive half of a QP. It runs the responder over the receive queue and the QP's memory.

mod cache;
mod datagram;
pub(super) mod execute;
pub(super) mod respond;
mod rq;
mod strict;

use self::{
    cache::ResponseCache,
    execute::Delivery,
    rq::RqView, //
};
use super::{
    half::{
        Budget,
        HalfOps, //
    },
    packets::BurstError,
    store::PacketStore,
    Qp, //
};
use crate::{
    base::{
        Alarm,
        Counter, //
    },
    mr::{
        AccessError,
        MrCache, //
    },
    net::{
        Endpoint,
        RxBatch, //
    },
    queue::{
        RecvHeader,
        WorkQueue,
        WqeCache, //
    },
};
use core::ops::Range;
use kernel::prelude::*;
use rdma::qp::{
    Event,
    State, //
};
use roce::{
    responder::Resource,
    wire::{
        Body,
        Grh, //
    },
    AsyncEvent,
    Burst,
    CnpLimiter, //
    Ecn,
};
use support::{
    sync::bh::BhDisabled,
    time, //
};

/// How long stored packets are kept without being used, since the peer may be dead.
const KEEP_NS: u64 = 2_000_000_000;

type Responder = roce::Responder<KVec<Resource>>;

/// The state of the receive half.
pub(super) struct RecvHalf {
    pub(super) responder: Responder,
    wqes: WqeCache<RecvHeader>,
    mr_cache: MrCache,
    pub(super) endpoint: Endpoint,
    pub(super) qkey: u32,
    /// The latest request came by the same-device path, so its sender fetches the responses.
    pub(super) is_fetched_from: bool,
    /// A READ has been executed since the last time that no response was owed.
    is_reading: bool,
    /// A request has stalled until the responses before it have been sent.
    waits_for_responses: bool,
    /// The LAST_WQE_REACHED event has been raised.
    has_left_srq: bool,
    /// Requests that arrived out of order.
    early: PacketStore<Burst>,
    /// The position of the packet that those wait for, and since when they have.
    gap: Option<(u64, u64)>,
    responses: ResponseCache,
    /// Decides when CE marks on requests are answered with a CNP.
    cnp_limiter: CnpLimiter,
    /// The latest request was ECN-capable. Its sender obeys marks, so responses may get them.
    is_ecn_capable: bool,
    alarm: Alarm,
}

fn qp_event(event: AsyncEvent) -> Event {
    match event {
        AsyncEvent::Fatal => Event::Fatal,
        AsyncEvent::InvalidRequest => Event::RequestError,
        AsyncEvent::AccessError => Event::AccessError,
    }
}

impl RecvHalf {
    /// A half is too large for the stack, so this builds it in place.
    pub(super) fn new(wqes: WqeCache<RecvHeader>, endpoint: Endpoint) -> impl Init<Self> {
        init!(Self {
            responder: Responder::new(KVec::new()),
            wqes,
            mr_cache: MrCache::default(),
            endpoint,
            qkey: 0,
            is_fetched_from: false,
            is_reading: false,
            waits_for_responses: false,
            has_left_srq: false,
            early: PacketStore::new(),
            gap: None,
            responses: ResponseCache::new(),
            cnp_limiter: CnpLimiter::default(),
            is_ecn_capable: false,
            alarm: Alarm::default(),
        })
    }

    /// Discards every WQE, and the responder's state.
    pub(super) fn reset(&mut self, qp: &Qp) {
        qp.recv.waiter.reset();
        self.wqes.discard(&qp.rq);
        self.responder = Responder::new(KVec::new());
        (self.has_left_srq, self.gap) = (false, None);
        self.early.clear();
        self.responses = ResponseCache::new();
    }

    #[inline]
    pub(super) fn has_early_packets(&self) -> bool {
        !self.early.is_empty()
    }

    /// Borrows the responder, and separately the view that it needs to handle `payload`.
    #[inline]
    fn split<'a, P>(&'a mut self, qp: &'a Qp, payload: P) -> (&'a mut Responder, RqView<'a, P>) {
        let (responder, queue, _) = self.split_with_cache(qp, payload);
        (responder, queue)
    }

    #[inline]
    fn split_with_cache<'a, P>(
        &'a mut self,
        qp: &'a Qp,
        payload: P,
    ) -> (&'a mut Responder, RqView<'a, P>, &'a mut ResponseCache) {
        let queue = RqView {
            qp,
            endpoint: &self.endpoint,
            wqes: &mut self.wqes,
            early: &mut self.early,
            mr_cache: &self.mr_cache,
            payload,
            request: None,
            origin: None,
            denied: false,
        };
        (&mut self.responder, queue, &mut self.responses)
    }

    /// Records the ECN field of request packets from the peer.
    #[inline]
    fn take_ecn(&mut self, ecn: Ecn, packets: u32) {
        self.is_ecn_capable = ecn != Ecn::NotEct;
        if ecn == Ecn::Ce {
            (self.endpoint).count(Counter::NpEcnMarkedRocePackets, packets);
            self.cnp_limiter.handle_ce(time::monotonic_ns());
        }
    }

    /// Flushes the receive WQEs of a QP in ERR, and returns whether more may remain.
    fn flush(&mut self, qp: &Qp, budget: &mut Budget) -> bool {
        let (responder, mut queue) = self.split(qp, ());
        if let Some(rkey) = responder.unfinished_invalidation() {
            match queue.invalidate_key(rkey) {
                // The waiter runs the QP again.
                Err(AccessError::Retry) => return false,
                result => responder.invalidated(&mut queue, result.is_ok()),
            }
        }
        let is_unfinished = responder.flush(&mut queue, budget.spend_on_flush());
        if !is_unfinished
            && matches!(qp.rq, WorkQueue::Shared(..))
            && !core::mem::replace(&mut self.has_left_srq, true)
        {
            qp.events.raise(Event::LastRequest);
        }
        is_unfinished
    }
}

impl HalfOps for RecvHalf {
    fn receive(&mut self, qp: &Qp, batch: &mut RxBatch<'_>) -> Option<Range<usize>> {
        let (datagrams, addresses) = (batch.datagrams, batch.addresses);
        let ecn = Ecn::of(datagrams.traffic_class());
        let is_from_peer = self.endpoint.addresses() == Some(addresses);
        let obeys_ecn = is_from_peer && self.responder.is_running();
        let stalled = batch.for_each_burst(|packet, payload| {
            let (burst, datagram) = match &packet.body {
                Body::Request(burst) => (burst, None),
                Body::Datagram(burst, deth) => {
                    (burst, Some((Grh::parse(datagrams.ip_header())?, *deth)))
                }
                Body::Ack(_) | Body::Response(_) | Body::Cnp => return None,
            };
            if self.overtakes_read(burst) && qp.strict.is_none() {
                return Some(0);
            }
            let delivery = Delivery {
                addresses,
                pkey: packet.pkey,
                burst,
                datagram,
            };
            let result = self.execute(qp, &delivery, payload);
            if obeys_ecn {
                self.take_ecn(ecn, BurstError::progress(&result, burst).0);
            }
            // The ICRC check has read the payload. If it is unreadable now, it counts as lost.
            let error = result.err()?;
            (error.cause == AccessError::Retry).then_some(error.done)
        });
        self.is_fetched_from &= !is_from_peer;
        self.waits_for_responses = stalled.is_some() && self.responder.owes_response();
        stalled
    }

    fn advance(&mut self, qp: &Qp, bh: &BhDisabled, budget: &mut Budget) -> bool {
        let has_failed = qp.state() == State::Error;
        if has_failed {
            self.responder.fail();
        }
        let is_catching_up = !self.early.is_empty() && self.execute_early(qp, budget);
        let is_unfinished = match self.is_fetched_from {
            true => is_catching_up,
            false => self.respond(qp, bh, budget, is_catching_up),
        };
        if !self.responses.packets.is_empty() {
            self.prune_responses(qp);
        }
        (has_failed && qp.may_flush() && self.flush(qp, budget)) || is_unfinished
    }

    #[inline]
    fn release_keys(&mut self) {
        self.mr_cache.clear();
    }
}
