// SPDX-License-Identifier: GPL-2.0

//! The send half of a QP. It runs the requester over the send queue, and takes its ACKs and
//! responses.

mod doorbell;
pub(super) mod sq;
mod transmit;

use self::{
    doorbell::DoorbellModerator,
    sq::SqView,
    transmit::TxContext, //
};
use super::{
    can_receive,
    half::{
        Budget,
        HalfOps, //
    },
    packets::PacketWriter,
    store::PacketStore,
    Qp,
    PACE_NS, //
};
use crate::{
    base::{
        trace,
        Alarm,
        Counter, //
    },
    mr::MrCache,
    net::{
        AddressPair,
        Endpoint,
        RxBatch, //
    },
    queue::{
        SendHeader,
        WqeCache, //
    },
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use rdma::qp::{
    Event,
    State,
    Type, //
};
use roce::{
    requester::{
        Config,
        Deferred,
        Wake, //
    },
    wire::Body,
    CnpLimiter,
    Ecn,
    Pkey,
    Requester,
    Response, //
};
use support::{
    mm::span::Span,
    sync::bh::BhDisabled,
    time, //
};

/// Each wait of the timer for the same WQE lasts at least this much longer than the last, up to a
/// limit. Otherwise endless retries, 10 µs apart, would let an idle process keep a CPU busy.
const BACKOFF_STEP_NS: u64 = 10_000;
const MAX_BACKOFF_NS: u64 = 1_000_000;

/// The doorbell of a longer WQE is postponed only for a process that sleeps. Several such WQEs
/// exceed a run's budget, and pass to a worker that would compete for a CPU with one that polls.
const MAX_POSTPONED_BYTES: u32 = 4096;

/// Why a half stopped with work left, and so what will run it again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    /// The run's budget is spent. The caller must arrange for another.
    Budget,
    /// A page is absent or a key is held. The half's [`MrWaiter`](crate::mr::MrWaiter) will wake
    /// it.
    Memory,
    /// A qdisc is full, or a peer on this device has stalled. The half's timer will expire soon.
    Pace,
}

/// The state of the send half.
pub(super) struct SendHalf {
    pub(super) requester: Requester,
    pub(super) wqes: WqeCache<SendHeader>,
    pub(super) endpoint: Endpoint,
    pub(super) qkey: u32,
    /// The user has asked for the SQ_DRAINED event.
    pub(super) notify_drained: bool,
    /// The peer, on the same device, has READ responses that this half has yet to fetch.
    pub(super) fetching: bool,
    mr_cache: MrCache,
    moderator: DoorbellModerator,
    /// READ and atomic responses that arrived out of order.
    early: PacketStore<Response>,
    /// Decides when CE marks on responses are answered with a CNP.
    cnp_limiter: CnpLimiter,
    alarm: Alarm,
    /// The index of the oldest WQE when the timer was last set, and the least wait while it stays
    /// the oldest.
    backoff: (u32, u64),
}

impl SendHalf {
    /// A half is too large for the stack, so this builds it in place.
    pub(super) fn new(wqes: WqeCache<SendHeader>, endpoint: Endpoint) -> impl Init<Self> {
        init!(Self {
            requester: Requester::new(wqes.oldest()),
            wqes,
            endpoint,
            qkey: 0,
            notify_drained: false,
            fetching: false,
            mr_cache: MrCache::default(),
            moderator: DoorbellModerator::new(),
            early: PacketStore::new(),
            cnp_limiter: CnpLimiter::default(),
            alarm: Alarm::default(),
            backoff: (0, 0),
        })
    }

    /// Discards every WQE, and the requester's state.
    pub(super) fn reset(&mut self, qp: &Qp) {
        qp.send.waiter.reset();
        self.wqes.discard(&qp.sq);
        if let Some(histogram) = qp.histogram() {
            histogram.restart(self.wqes.oldest());
        }
        self.requester = Requester::new(self.wqes.oldest());
        self.fetching = false;
        self.early.clear();
    }

    /// Numbers the packets of a drained QP anew.
    pub(super) fn restart(&mut self, config: Config) {
        self.requester.restart(config);
        // Positions begin again too, so a response that was never placed would match a new one.
        self.early.clear();
    }

    #[inline]
    fn split<'a>(&'a mut self, qp: &'a Qp) -> (&'a mut Requester, SqView<'a, ()>) {
        let (wqes, early) = (&mut self.wqes, &mut self.early);
        let queue = SqView::new(qp, &self.endpoint, wqes, early, &self.mr_cache);
        (&mut self.requester, queue)
    }

    /// Takes a doorbell, and returns whether the timer will run the half for it a little later.
    #[inline]
    pub(super) fn postpone(&mut self, qp: &Qp) -> bool {
        if self.wqes.last_length() > MAX_POSTPONED_BYTES && !qp.send_cq.is_waited_for() {
            return false;
        }
        let mut now_ns = 0;
        let clock = || {
            now_ns = time::monotonic_ns();
            now_ns
        };
        let Some(answer_ns) = self.moderator.ring(self.wqes.fetched(), clock) else {
            return false;
        };
        self.wqes.promise_run(&qp.sq);
        self.alarm.arm(&qp.send.timer, answer_ns, now_ns);
        true
    }

    /// Returns whether a run that sent packets must leave it to a later run to ask for doorbells.
    ///
    /// No doorbell began this run, so the process may be on another CPU. Across veth or loopback,
    /// packets sent from there could overtake those in this CPU's backlog. Only RC restores order.
    #[inline]
    fn must_defer_doorbell(&self, qp: &Qp) -> bool {
        qp.kind != Type::Rc && self.wqes.is_doorbell_off(&qp.sq)
    }

    /// Places the out-of-order responses whose turn has come.
    #[cold]
    fn place_early(&mut self, qp: &Qp, budget: &mut Budget) -> Result<(), Pause> {
        // A response that is in order is not stored, so the requester needs no store meanwhile.
        let mut early = core::mem::replace(&mut self.early, PacketStore::new());
        let mut result = Ok(());
        while let Some(packet) = early.seek(self.requester.position()) {
            if budget.is_spent() {
                result = Err(Pause::Budget);
                break;
            }
            budget.spend(packet.headers.length);
            let (requester, mut queue) = self.split(qp);
            let (position, payload) = (requester.position(), &mut Span::from(&packet.payload[..]));
            if requester
                .handle_response(&mut queue.with(payload), &packet.headers)
                .is_err()
            {
                result = Err(Pause::Memory);
            }
            if requester.position() == position {
                break;
            }
        }
        self.early = early;
        result
    }

    /// Sends what it can, and returns whether it must be run again.
    #[inline]
    fn transmit(&mut self, qp: &Qp, bh: &BhDisabled, budget: &mut Budget) -> bool {
        if !self.early.is_empty() {
            // Until they are placed, the requester would take them for lost.
            if let Err(pause) = self.place_early(qp, budget) {
                return pause == Pause::Budget;
            }
        }
        let (wqes, early) = (&mut self.wqes, &mut self.early);
        let mut context = TxContext {
            qp,
            bh,
            requester: &mut self.requester,
            queue: SqView::new(qp, &self.endpoint, wqes, early, &self.mr_cache),
            writer: PacketWriter::new(qp, &self.endpoint, bh),
            qkey: self.qkey,
            fetching: &mut self.fetching,
        };
        if self.cnp_limiter.take() {
            context.writer.cnp();
        }
        let pause = context.send_bursts(budget).err();
        context.writer.tx.flush();
        drop(context);
        if pause == Some(Pause::Pace) {
            let now_ns = time::monotonic_ns();
            (self.alarm).arm(&qp.send.timer, now_ns.saturating_add(PACE_NS), now_ns);
        }
        if qp.kind == Type::Rc {
            qp.counters.set_gauges(self.requester.gauges());
        } else if self.endpoint.take_blind_refusal() {
            self.requester.handle_tx_drop();
        }
        let waits_for_peer = !self.fetching && !qp.send.is_stalled();
        // Responses from the same-device path can have closed the gap before a stored one.
        let may_place = pause.is_none() && self.early.has(self.requester.position());
        (waits_for_peer && self.poll_timer(qp)) || pause == Some(Pause::Budget) || may_place
    }

    /// Flushes up to `limit` WQEs of a failed requester, and returns whether more may remain.
    pub(super) fn flush(&mut self, qp: &Qp, limit: u32) -> bool {
        let (requester, mut queue) = self.split(qp);
        if let Some(index) = requester.unfinished_local_request() {
            // If another CPU still holds its key, the flush stops there until the waiter wakes the
            // QP.
            let _ = queue.execute(requester, index);
        }
        requester.flush(&mut queue, limit)
    }

    /// Sets the timer for the requester's next deadline, and returns whether that has passed
    /// already.
    fn poll_timer(&mut self, qp: &Qp) -> bool {
        let (requester, mut queue) = self.split(qp);
        let wake = requester.poll_timer(&mut queue);
        let now_ns = queue.now_ns;
        match wake {
            Wake::At(deadline) => {
                let oldest = self.wqes.oldest();
                let least = if self.backoff.0 == oldest {
                    self.backoff.1
                } else {
                    0
                };
                let deadline = deadline.max(now_ns.saturating_add(least));
                if self.alarm.arm(&qp.send.timer, deadline, now_ns) {
                    let next = least.saturating_add(BACKOFF_STEP_NS);
                    self.backoff = (oldest, next.min(MAX_BACKOFF_NS));
                }
            }
            Wake::Promptly(time_ns) => {
                let now_ns = time::monotonic_ns();
                (self.alarm).arm(&qp.send.timer, time_ns.max(now_ns), now_ns);
            }
            Wake::Never | Wake::Now => {}
        }
        wake == Wake::Now
    }

    /// Slows both halves down, if the CNP is from the QP's peer.
    #[cold]
    fn take_cnp(&mut self, qp: &Qp, addresses: AddressPair, pkey: Pkey) {
        if !qp.admit(
            &self.endpoint,
            can_receive(qp.state()),
            (addresses, pkey),
            1,
        ) {
            return self.endpoint.count(Counter::RpCnpIgnored, 1);
        }
        self.endpoint.count_received(1, 0);
        self.endpoint.count(Counter::RpCnpHandled, 1);
        self.requester.handle_cnp();
        qp.cnp_pending.store(true, Relaxed);
    }

    #[cold]
    fn take_marks(&mut self, packets: u32) {
        self.endpoint
            .count(Counter::NpEcnMarkedRocePackets, packets);
        self.requester.handle_ce();
        self.cnp_limiter.handle_ce(time::monotonic_ns());
    }
}

impl HalfOps for SendHalf {
    fn receive(&mut self, qp: &Qp, batch: &mut RxBatch<'_>) -> Option<Range<usize>> {
        let (addresses, ecn) = (batch.addresses, Ecn::of(batch.datagrams.traffic_class()));
        batch.for_each_burst(|packet, payload| {
            if packet.body == Body::Cnp {
                trace::receive(&self.endpoint.stats, || (&packet.body).into());
                self.take_cnp(qp, addresses, packet.pkey);
                return None;
            }
            let (requester, mut queue) = self.split(qp);
            let endpoint = queue.endpoint;
            let ready = qp.kind == Type::Rc && matches!(qp.state(), State::Rts | State::Sqd);
            let packets = packet.packet_count();
            if !qp.admit(endpoint, ready, (addresses, packet.pkey), packets) {
                return None;
            }
            trace::receive(&endpoint.stats, || (&packet.body).into());
            match &packet.body {
                Body::Ack(ack) => queue.handle_ack(requester, ack),
                Body::Response(response) => {
                    if requester.handle_response(&mut queue.with(payload), response)
                        == Err(Deferred::Later)
                    {
                        return Some(0);
                    }
                    if ecn == Ecn::Ce {
                        self.take_marks(packets);
                    }
                }
                Body::Request(_) | Body::Datagram(..) | Body::Cnp => {}
            }
            self.endpoint
                .count_received(packets, packet.payload_len as u32);
            None
        })
    }

    fn advance(&mut self, qp: &Qp, bh: &BhDisabled, budget: &mut Budget) -> bool {
        qp.time_posts();
        let mut unfinished = false;
        match qp.state() {
            State::Error => self.requester.fail(),
            _ => unfinished = self.transmit(qp, bh, budget),
        }
        if self.requester.is_failed() {
            self.early.clear();
            let (requester, mut queue) = self.split(qp);
            qp.fail_sending(|| requester.complete_failed_wqe(&mut queue));
            unfinished = qp.may_flush() && self.flush(qp, budget.spend_on_flush());
        } else if self.notify_drained && self.requester.is_drained() {
            self.notify_drained = false;
            qp.events.raise(Event::Drained);
        }
        if budget.has_sent && !unfinished && self.must_defer_doorbell(qp) {
            let now_ns = time::monotonic_ns();
            self.alarm.arm(&qp.send.timer, now_ns, now_ns);
            return false;
        }
        self.wqes.update_doorbell(&qp.sq) || unfinished
    }

    #[inline]
    fn release_keys(&mut self) {
        self.mr_cache.clear();
    }
}
