// SPDX-License-Identifier: GPL-2.0

//! The send half: the requester, between the send queue and either path.

mod queue;
mod run;

pub(super) use self::queue::Queue;

use self::run::Run;
use super::{
    doorbell::Moderator,
    half::{
        Arrival,
        Budget,
        Job, //
    },
    Qp, //
};
use crate::{
    memory::{
        Fault,
        Payload,
        Recent, //
    },
    path::{
        self,
        Outbound,
        Traffic,
        Wire, //
    },
    queue::{
        SendHeader,
        Window, //
    },
    trace, //
};
use rdma::{
    bh::BhDisabled,
    qp::{
        Event,
        State,
        Type, //
    },
    time, //
};
use roce::{
    requester::{
        Deferred,
        Wake, //
    },
    wire::Body,
    Burst,
    Requester, //
};

/// The most packets that a QP has unacknowledged.
pub(super) const PSN_WINDOW: u32 = 256;

/// Each wait for the same request lasts at least this much longer than the last, up to a limit.
/// Otherwise endless retries, 10 µs apart, would let an idle process keep a CPU busy.
const BACKOFF_STEP_NS: u64 = 10_000;
const MAX_BACKOFF_NS: u64 = 1_000_000;

/// Longer requests gain little from being gathered. They would exceed a run's budget, and pass to a
/// worker that has to compete for a CPU with the processes that poll.
const MAX_POSTPONED_BYTES: u32 = 4096;

/// Packets stopped at memory that could not be reached.
pub(super) struct Halt {
    /// How many had gone before that.
    pub(super) sent: u32,
    pub(super) fault: Fault,
}

impl Halt {
    pub(super) fn of(unreadable: path::Unreadable, payload: &impl Payload) -> Self {
        Self {
            sent: unreadable.sent,
            fault: payload.fault(),
        }
    }

    /// Returns how many packets and bytes of `burst` got through, with this result.
    #[inline]
    pub(super) fn progress(result: &Result<(), Self>, burst: &Burst) -> (u32, u32) {
        match result {
            Ok(()) => (burst.packet_count(), burst.length),
            Err(halt) => (halt.sent, burst.mtu.span(halt.sent)),
        }
    }
}

/// Why a half stopped with work left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    /// It must be run again.
    Budget,
    /// A pager will do that.
    Pager,
    /// The pace timer will.
    Pace,
}

pub(crate) struct Sender {
    pub(super) requester: Requester,
    pub(super) window: Window<SendHeader>,
    pub(super) wire: Wire,
    pub(super) qkey: u32,
    /// The user waits for the event that says that the queue has drained.
    pub(super) notify_drained: bool,
    /// The peer, on the same device, has responses for us to fetch.
    pub(super) fetching: bool,
    recent: Recent,
    moderator: Moderator,
    /// When the QP's timer was last set for.
    timer_ns: u64,
    /// The oldest request then, and the least wait for as long as it stays so.
    backoff: (u32, u64),
}

impl Sender {
    pub(super) fn new(window: Window<SendHeader>, wire: Wire) -> Self {
        Self {
            requester: Requester::new(window.oldest()),
            window,
            wire,
            qkey: 0,
            notify_drained: false,
            fetching: false,
            recent: Recent::default(),
            moderator: Moderator::new(),
            timer_ns: 0,
            backoff: (0, 0),
        }
    }

    /// Forgets every request, and all that the requester knew.
    pub(super) fn reset(&mut self, qp: &Qp) {
        qp.send_pager.reset();
        self.window.discard(&qp.sq);
        if let Some(histogram) = qp.timing() {
            histogram.restart(self.window.oldest());
        }
        self.requester = Requester::new(self.window.oldest());
        self.fetching = false;
    }

    #[inline]
    fn split<'a>(&'a mut self, qp: &'a Qp) -> (&'a mut Requester, Queue<'a, ()>) {
        let queue = Queue::new(qp, &self.wire, &mut self.window, &self.recent);
        (&mut self.requester, queue)
    }

    /// Takes a doorbell, and returns whether it has arranged to answer that later.
    #[inline]
    pub(super) fn postpone(&mut self, qp: &Qp) -> bool {
        if self.window.last_length() > MAX_POSTPONED_BYTES {
            return false;
        }
        let mut now_ns = 0;
        let clock = || {
            now_ns = time::monotonic_ns();
            now_ns
        };
        let Some(answer_ns) = self.moderator.ring(self.window.fetched(), clock) else {
            return false;
        };
        self.window.promise_run(&qp.sq);
        self.wake_by(qp, answer_ns, now_ns);
        true
    }

    /// Returns whether a run that sent packets must leave it to the next to ask for a doorbell.
    ///
    /// No doorbell began this one, so the process may be on another CPU. Across veth or loopback,
    /// its next packets could overtake those in this CPU's backlog, which only RC would put right.
    #[inline]
    fn must_settle(&self, qp: &Qp) -> bool {
        qp.kind != Type::Rc && self.window.is_doorbell_off(&qp.sq)
    }

    /// Sends what it can, and returns whether it must be run again.
    #[inline]
    fn transmit(&mut self, qp: &Qp, bh: &BhDisabled, budget: &mut Budget) -> bool {
        let pause = Run {
            qp,
            bh,
            requester: &mut self.requester,
            queue: Queue::new(qp, &self.wire, &mut self.window, &self.recent),
            udp: Outbound::new(qp, &self.wire, bh, Traffic::Requests),
            qkey: self.qkey,
            fetching: &mut self.fetching,
        }
        .transmit(budget)
        .err();
        if pause == Some(Pause::Pace) {
            qp.pace();
        }
        let waits_for_peer = !self.fetching && !qp.send.is_stalled();
        (waits_for_peer && self.keep_time(qp)) || pause == Some(Pause::Budget)
    }

    /// Completes the requests of a failed requester, and returns whether more may remain.
    pub(super) fn flush(&mut self, qp: &Qp, limit: u32) -> bool {
        let (requester, mut queue) = self.split(qp);
        if let Some(index) = requester.unfinished_local_request() {
            // If its key is still in use, the flush stops there, and the pager runs the QP again.
            let _ = queue.execute(requester, index);
        }
        requester.flush(&mut queue, limit)
    }

    /// Has the QP run no later than `deadline`, and returns whether that took setting the timer.
    #[inline]
    fn wake_by(&mut self, qp: &Qp, deadline: u64, now_ns: u64) -> bool {
        // Deadlines mostly move later. An early run is cheaper than resetting the timer each time.
        let is_needed = self.timer_ns <= now_ns || deadline < self.timer_ns;
        if is_needed {
            self.timer_ns = deadline;
            qp.timer.start(deadline);
        }
        is_needed
    }

    /// Lets the requester's timer run, and returns whether it has expired.
    fn keep_time(&mut self, qp: &Qp) -> bool {
        let (requester, mut queue) = self.split(qp);
        let wake = requester.poll_timer(&mut queue);
        let now_ns = queue.now_ns;
        if let Wake::At(deadline) = wake {
            let oldest = self.window.oldest();
            let least = if self.backoff.0 == oldest {
                self.backoff.1
            } else {
                0
            };
            if self.wake_by(qp, deadline.max(now_ns.saturating_add(least)), now_ns) {
                let next = least.saturating_add(BACKOFF_STEP_NS);
                self.backoff = (oldest, next.min(MAX_BACKOFF_NS));
            }
        }
        wake == Wake::Now
    }
}

impl Job for Sender {
    fn take(&mut self, qp: &Qp, arrival: &Arrival<'_>) -> Option<usize> {
        let ends = arrival.ends;
        let (requester, mut queue) = self.split(qp);
        let wire = queue.wire;
        path::for_each_burst(arrival, |packet, payload| {
            let ready = qp.kind == Type::Rc && matches!(qp.state(), State::Rts | State::Sqd);
            let packets = packet.packet_count();
            if !wire.admit(qp, ready, ends, packet.pkey, packets) {
                return None;
            }
            trace::receive(&wire.meter, || (&packet.body).into());
            match &packet.body {
                Body::Ack(ack) => queue.acknowledge(requester, ack),
                Body::Response(response) => {
                    if requester.respond(&mut queue.with(payload), response) == Err(Deferred::Later)
                    {
                        return Some(0);
                    }
                }
                Body::Request(_) | Body::Datagram(..) => {}
            }
            wire.count_received(packets, packet.payload_len as u32);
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
            let (requester, mut queue) = self.split(qp);
            qp.fail_sending(|| requester.complete_cause(&mut queue));
            unfinished = qp.may_flush() && self.flush(qp, budget.take_steps());
        } else if self.notify_drained && self.requester.is_drained() {
            self.notify_drained = false;
            qp.events.raise(Event::Drained);
        }
        if budget.on_wire && !unfinished && self.must_settle(qp) {
            let now_ns = time::monotonic_ns();
            self.wake_by(qp, now_ns, now_ns);
            return false;
        }
        self.window.rest(&qp.sq) || unfinished
    }

    #[inline]
    fn let_go(&mut self) {
        self.recent.clear();
    }
}
