// SPDX-License-Identifier: GPL-2.0

//! Sending what the responder owes: responses to READs, atomics and FLUSHes, and then its ACK.

use super::{
    cache::ResponseCache,
    qp_event,
    rq::{
        reth_range,
        RqView, //
    },
    RecvHalf,
    Responder,
    KEEP_NS, //
};
use crate::{
    base::Counter,
    mr::{
        AccessError,
        Buffer,
        BufferCursor, //
    },
    net::Endpoint,
    qp::{
        half::Budget,
        packets::{
            BurstError,
            PacketWriter, //
        },
        Qp,
        PACE_NS, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        barrier::{
            smp_mb,
            Full, //
        },
    },
};
use rdma::mr::Access;
use roce::{
    requester::ACK_INTERVAL,
    responder::{
        PayloadSource, //
        ResponseBurst,
    },
    Ack,
    Ecn,
    Response, //
};
use support::{
    sync::bh::BhDisabled,
    time, //
};

type SendResult = Result<(), BurstError>;

/// The responses and the ACK that a responder owes.
pub(crate) struct PendingResponses<'a> {
    responder: &'a mut Responder,
    queue: RqView<'a, ()>,
    cache: &'a mut ResponseCache,
}

impl PendingResponses<'_> {
    #[inline]
    pub(crate) fn are_owed(&self) -> bool {
        self.responder.owes_response()
    }

    /// Has `send` send up to `limit` packets of the next response.
    ///
    /// Returns false if that has to wait for a page.
    #[inline]
    pub(crate) fn send_next(
        &mut self,
        budget: &mut Budget,
        limit: u32,
        send: impl FnOnce(&ResponseBurst, &mut BufferCursor<'_>, &mut ResponseCache) -> SendResult,
    ) -> bool {
        let Some(answer) = self.responder.peek(limit.min(ACK_INTERVAL)) else {
            return true;
        };
        if (self.queue.qp.strict.as_ref()).is_some_and(|strict| strict.holds_up(&answer)) {
            return false;
        }
        let (source, length) = ([reth_range(&answer.source)], answer.source.length);
        budget.spend(length);
        if length != 0 {
            // A READ sees memory no older than earlier requests saw it, or left it.
            smp_mb(Full);
        }
        let (buffer, keys) = (Buffer::Keyed(&source), self.queue.keys());
        let result = send(
            &answer,
            &mut BufferCursor::new(buffer, keys, Access::REMOTE_READ, 0, length),
            self.cache,
        );

        let Err(BurstError { done, cause }) = result else {
            self.responder.sent(&mut self.queue, &answer);
            return true;
        };
        if let Some(part) = (done != 0).then(|| self.responder.peek(done)).flatten() {
            self.responder.sent(&mut self.queue, &part);
        }
        if let (AccessError::Denied, Some(rest)) = (cause, self.responder.peek(1)) {
            let event = self.responder.fault(&mut self.queue, &rest);
            if self.responder.is_failed() {
                self.queue.qp.fail(event.map(qp_event));
            }
        }
        cause == AccessError::Denied
    }

    /// Takes the one ACK or NAK for all bursts since the last, once no response is owed.
    #[inline(always)]
    pub(crate) fn take_ack(&mut self) -> Option<Ack> {
        let ack = self.responder.take_ack()?;
        if let Some((sent, _)) = Counter::of_nak(ack.syndrome) {
            self.queue.endpoint.count(sent, 1);
        }
        Some(ack)
    }

    /// Sends responses over UDP, with this ECN field, until none is left or something stops that.
    #[inline]
    fn send_all(
        &mut self,
        writer: &mut PacketWriter<'_>,
        ecn: Ecn,
        budget: &mut Budget,
    ) -> Result<(), Interruption> {
        let (qp, mut is_first) = (self.queue.qp, true);
        while self.are_owed() {
            // A flood of requests can use up the budget, so one response is sent in any case.
            if !core::mem::take(&mut is_first) && budget.is_spent() {
                return Err(Interruption::Budget);
            }
            if qp.cnp_pending.load(Relaxed) && qp.cnp_pending.xchg(false, Relaxed) {
                self.responder.handle_cnp();
            }
            let allowance = match writer.tx.is_full() {
                true => Err(time::monotonic_ns().saturating_add(PACE_NS)),
                false => self.responder.allowance(time::monotonic_ns),
            };
            let limit = allowance.map_err(Interruption::Until)?;
            let limit = limit.min(self.queue.endpoint.burst_limit());
            budget.has_sent = true;
            writer.tx.set_ecn(Some(ecn));
            let is_sent = self.send_next(budget, limit, |answer, payload, cache| {
                let copy = (answer.reading != PayloadSource::Memory)
                    .then(|| cache.first_reading(&qp.device.store_quota, answer, payload));
                let response = Response {
                    is_from_copy: matches!(copy, Some(Some(_))),
                    ..answer.response
                };
                match copy.flatten() {
                    Some(mut copy) => writer.response(&response, &mut copy),
                    None => writer.response(&response, payload),
                }
            });
            if !is_sent {
                return Err(Interruption::PageFault);
            }
        }
        Ok(())
    }
}

/// Why responses are left unsent.
enum Interruption {
    Budget,
    PageFault,
    /// Congestion control or a full qdisc allows no more before this time.
    Until(u64),
}

impl RecvHalf {
    #[inline]
    pub(crate) fn pending_responses<'a>(
        &'a mut self,
        qp: &'a Qp,
    ) -> (PendingResponses<'a>, &'a Endpoint) {
        let (responder, queue, cache) = self.split_with_cache(qp, ());
        let endpoint = queue.endpoint;
        let pending = PendingResponses {
            responder,
            queue,
            cache,
        };
        (pending, endpoint)
    }

    /// Sends what the responder owes over UDP, and returns whether the half must be run again.
    ///
    /// While `is_catching_up` with stored requests, it holds back the ACK, which the peer would
    /// take for a sign of another gap.
    #[inline]
    pub(super) fn respond(
        &mut self,
        qp: &Qp,
        bh: &BhDisabled,
        budget: &mut Budget,
        is_catching_up: bool,
    ) -> bool {
        let owes_cnp = self.cnp_limiter.take();
        let ecn = if self.is_ecn_capable {
            Ecn::Ect0
        } else {
            Ecn::NotEct
        };
        let (mut pending, endpoint) = self.pending_responses(qp);
        let mut writer = PacketWriter::new(qp, endpoint, bh);
        if owes_cnp {
            writer.cnp();
        }
        let result = pending.send_all(&mut writer, ecn, budget);
        if result.is_ok() && !is_catching_up {
            if let Some(ack) = pending.take_ack() {
                writer.ack(&ack);
            }
        }
        writer.tx.flush();
        drop(writer);
        match result {
            Ok(()) => core::mem::take(&mut self.waits_for_responses) || is_catching_up,
            Err(Interruption::Budget) => true,
            Err(Interruption::PageFault) => false,
            Err(Interruption::Until(time_ns)) => {
                let now_ns = time::monotonic_ns();
                (self.alarm).arm(&qp.recv.timer, time_ns.max(now_ns), now_ns);
                false
            }
        }
    }

    /// Drops the cached responses that cannot be asked for again, or have not been for long.
    #[cold]
    pub(super) fn prune_responses(&mut self, qp: &Qp) {
        let (cache, now_ns) = (&mut self.responses, time::monotonic_ns());
        let deadline_ns = cache.used_ns.saturating_add(KEEP_NS);
        if now_ns >= deadline_ns {
            return cache.packets.clear();
        }
        cache.packets.seek(self.responder.copies_wanted_from());
        self.alarm.arm(&qp.recv.timer, deadline_ns, now_ns);
    }
}
