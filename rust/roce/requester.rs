// SPDX-License-Identifier: GPL-2.0

//! The sending half of a QP.
//!
//! One run of the send half goes like this:
//!
//! 1. Pass each answer that has arrived to [`Requester::acknowledge`] or [`Requester::respond`].
//! 2. While [`Requester::peek`] offers a burst, send it and call [`Requester::sent`]. An answer to
//!    it is passed in after that. If there is a [`Requester::local_request`] instead, carry it out,
//!    call [`Requester::executed`], and go on. If it has to wait, call [`Requester::stalled`].
//! 3. Call [`Requester::poll_timer`], and arrange the run that it asks for.
//! 4. If [`Requester::is_failed`], move the QP to ERR or SQE, finish any
//!    [`Requester::unfinished_local_request`], and then call [`Requester::flush`].
//!
//! Only `flush` completes a request in error, or [`Requester::complete_cause`] just before it, so
//! whoever polls one finds the QP in that state.

mod answers;
mod losses;
mod request;
mod timer;

pub use self::{
    answers::{
        Deferred,
        ResponseSink, //
    },
    request::{
        Request,
        Verb, //
    },
    timer::{
        Egress,
        Wake, //
    }, //
};

use self::{
    losses::Losses,
    timer::Timer, //
};
use crate::{
    AckTimeout,
    Burst,
    Event,
    Mtu,
    Psn,
    Service,
    Status, //
};

/// Every so many packets of a message, one asks for an acknowledgment and ends its burst.
pub const ACK_INTERVAL: u32 = 64;

/// The driver's side of a [`Requester`].
pub trait SendQueue {
    /// Returns the request with this free-running index, or the status of a bad one.
    ///
    /// `None` means that it is not posted, or cannot be read until older ones complete. Any other
    /// answer must stay the same until the request completes.
    fn request(&mut self, index: u32) -> Option<Result<Request, Status>>;

    /// Completes the oldest request, which [`SendQueue::request`] has returned.
    fn complete(&mut self, status: Status);

    /// Adds `n` to a counter.
    fn count(&mut self, event: Event, n: u32);

    /// Reads the clock. Only [`Requester::poll_timer`] asks, and only while a timer is needed.
    fn now(&mut self) -> u64;

    /// Tells what this host has done with the packets in flight. Asked only when an answer is late.
    ///
    /// [`Egress::Congested`] is told once for each refusal.
    fn egress(&mut self) -> Egress;
}

/// The attributes of a QP in RTS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The QP's service. Only RC uses the fields after `mtu`.
    pub service: Service,
    /// The first PSN to send.
    pub psn: Psn,
    /// The path MTU.
    pub mtu: Mtu,
    /// How long to wait for an acknowledgment.
    pub timeout: AckTimeout,
    /// How often to retry after time-outs and sequence NAKs without progress.
    pub retry_count: u8,
    /// How often to retry after RNR NAKs without progress. 7 means for ever.
    pub rnr_retry: u8,
    /// The most requests that wait for a [`Response`](crate::Response).
    pub max_rd_atomic: u8,
    /// The most unacknowledged packets, from 1 to [`Psn::HALF`]. A READ may end beyond it.
    pub window: u32,
}

/// A burst to send, and where its payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transmit {
    /// The request's index.
    pub index: u32,
    /// The offset of the burst's payload in the request's.
    pub offset: u32,
    /// The packets.
    pub burst: Burst,
}

/// A place in the stream of packets.
#[derive(Clone, Copy, Debug)]
struct Cursor {
    /// The request.
    index: u32,
    /// The packet within its message.
    packet: u32,
    psn: Psn,
}

impl Cursor {
    /// Moves on by `packets`, which end the message if `last`.
    #[inline]
    fn advance(&mut self, packets: u32, last: bool) {
        self.psn = self.psn.plus(packets);
        if last {
            self.index = self.index.wrapping_add(1);
            self.packet = 0;
        } else {
            self.packet = self.packet.wrapping_add(packets);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The QP has not reached RTS.
    Idle,
    Running,
    /// The oldest request will complete with this status.
    Failed(Status),
}

/// The state of a QP's send half. It keeps nothing for each request.
///
/// # Invariants
///
/// - In PSN order, `acked <= asked <= next <= frontier <= acked + Psn::HALF`.
/// - `acked` is never at a local request that has been carried out.
#[derive(Clone, Debug)]
pub struct Requester {
    state: State,
    config: Config,
    /// The oldest packet that is not acknowledged.
    acked: Cursor,
    /// The end of the last burst since going back that asked for an acknowledgment.
    asked: Psn,
    /// The next packet to send.
    next: Cursor,
    /// The first PSN that was never sent.
    frontier: Psn,
    /// The first request that was never begun.
    fresh: u32,
    /// The requests from `acked` to `next` that wait for a response.
    responses_due: u8,
    /// `next` is at a local request, whose turn has come.
    local_due: bool,
    /// `fresh` is a local request that has had to wait, and may have had part of its effect.
    local_stalled: bool,
    /// The QP is in SQD.
    draining: bool,
    /// The first request that cannot be sent. The QP fails when it becomes the oldest.
    fault: Option<(u32, Status)>,
    /// The packet that a fatal NAK named. The QP fails when its request becomes the oldest.
    refusal: Option<(Psn, Status)>,
    timer: Timer,
    losses: Losses,
    retries_left: u8,
    rnr_retries_left: u8,
    /// A loss at `acked` has been acted on, so further signs of it are stale.
    went_back: bool,
    /// More than one packet would probably be dropped, so until there is progress only one is sent.
    probing: bool,
}

impl Requester {
    /// Makes the requester of a QP in RESET, whose first request will have this index.
    pub fn new(index: u32) -> Self {
        let config = Config {
            service: Service::Rc,
            psn: Psn::default(),
            mtu: Mtu::MAX,
            timeout: AckTimeout::default(),
            retry_count: 0,
            rnr_retry: 0,
            max_rd_atomic: 0,
            window: 1,
        };
        Self::with(State::Idle, index, config)
    }

    fn with(state: State, index: u32, config: Config) -> Self {
        let psn = config.psn;
        let start = Cursor {
            index,
            packet: 0,
            psn,
        };
        Self {
            state,
            config,
            acked: start,
            asked: psn,
            next: start,
            frontier: psn,
            fresh: index,
            responses_due: 0,
            local_due: false,
            local_stalled: false,
            draining: false,
            fault: None,
            refusal: None,
            timer: Timer::Stopped,
            losses: Losses::new(config.window),
            retries_left: config.retry_count,
            rnr_retries_left: config.rnr_retry,
            went_back: false,
            probing: false,
        }
    }

    /// Enters RTS. Does nothing if the requester has started or failed before.
    pub fn start(&mut self, mut config: Config) {
        if self.state == State::Idle {
            config.window = match config.service {
                Service::Rc => config.window.clamp(1, Psn::HALF),
                _ => Psn::HALF,
            };
            *self = Self::with(State::Running, self.acked.index, config);
        }
    }

    /// Goes on with another PSN or MTU. Does nothing unless [`Requester::is_drained`].
    pub fn restart(&mut self, config: Config) {
        if self.is_drained() {
            self.state = State::Idle;
            self.start(config);
        }
    }

    /// Takes over the time-out, the retry counts and `max_rd_atomic`.
    pub fn reconfigure(&mut self, new: Config) {
        if (new.retry_count, new.rnr_retry) != (self.config.retry_count, self.config.rnr_retry) {
            self.retries_left = new.retry_count;
            self.rnr_retries_left = new.rnr_retry;
        }
        self.config = Config {
            timeout: new.timeout,
            retry_count: new.retry_count,
            rnr_retry: new.rnr_retry,
            max_rd_atomic: new.max_rd_atomic,
            ..self.config
        };
    }

    /// Enters or leaves SQD, in which requests that have begun go on and no other begins.
    pub fn set_draining(&mut self, draining: bool) {
        self.draining = draining;
        self.local_due = false;
    }

    /// Tells whether every request that has begun has completed, and none has failed.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.acked.index == self.fresh && !self.local_stalled && !self.is_failed()
    }

    /// Returns from SQE to RTS, with the first request that [`Requester::flush`] has not completed.
    pub fn recover(&mut self) {
        if self.is_failed() && self.config.service != Service::Rc {
            let config = Config {
                psn: self.frontier,
                ..self.config
            };
            *self = Self::with(State::Running, self.acked.index, config);
        }
    }

    /// Returns the first PSN that has never been sent.
    #[inline]
    pub fn next_psn(&self) -> Psn {
        self.frontier
    }

    /// Returns the next burst, of at most `limit` packets, if one may be sent now.
    ///
    /// It is offered again until [`Requester::sent`] or [`Requester::fault`] is called. Finding a
    /// bad request may fail the requester.
    #[inline]
    pub fn peek(&mut self, queue: &mut impl SendQueue, limit: u32) -> Option<Transmit> {
        let window = if self.probing {
            1
        } else {
            self.losses.window()
        };
        let in_flight = self.next.psn.since(self.acked.psn);
        let room = window.saturating_sub(in_flight);
        self.local_due = false;
        if self.state != State::Running
            || matches!(self.timer, Timer::RnrStart(_) | Timer::Rnr(_))
            || room.min(limit) == 0
        {
            return None;
        }
        let request = self.next_request(queue)?;
        let Cursor { index, packet, psn } = self.next;
        let rest = request.rest(&self.config, psn, packet)?;

        if request.fence && self.responses_due != 0 {
            return None;
        }
        let burst = if rest.operation.has_response() {
            let fits = rest.psn_count(rest.mtu) <= Psn::HALF.wrapping_sub(in_flight);
            (fits && self.responses_due < self.config.max_rd_atomic.max(1)).then_some(rest)?
        } else {
            let to_ack = ACK_INTERVAL.wrapping_sub(packet % ACK_INTERVAL);
            let to_ack = to_ack.min(rest.packet_count());
            // A burst cut to fit the window draws an ACK that opens it by as little, and the cuts
            // add up until every burst is one packet. So wait for room, if an ACK is due.
            if to_ack > room && self.asked != self.acked.psn {
                return None;
            }
            let to_ack = to_ack.min(room);
            Burst {
                ack_request: rest.ack_request && to_ack <= limit,
                ..rest.slice(0, to_ack.min(limit))
            }
        };
        Some(Transmit {
            index,
            offset: self.config.mtu.span(packet),
            burst,
        })
    }

    /// Returns the request at `next`, if that is good and has something to send.
    #[inline]
    fn next_request(&mut self, queue: &mut impl SendQueue) -> Option<Request> {
        loop {
            let index = self.next.index;
            if self.fault.is_some_and(|(faulty, _)| faulty == index)
                || (self.draining && index == self.fresh && !self.local_stalled)
            {
                return None;
            }
            match queue.request(index)?.and_then(|it| it.check(&self.config)) {
                Err(status) => {
                    self.stop_at(index, status);
                    return None;
                }
                Ok(request) if request.verb != Verb::Local => return Some(request),
                Ok(request) if index == self.fresh => {
                    self.local_due = !request.fence || index == self.acked.index;
                    return None;
                }
                // It was carried out before going back.
                Ok(_) => self.next.advance(0, true),
            }
        }
    }

    /// Returns the index of the [`Verb::Local`] request at which [`Requester::peek`] just stopped.
    #[inline]
    pub fn local_request(&self) -> Option<u32> {
        self.local_due.then_some(self.next.index)
    }

    /// Records that that request waits for its key's last user. It is offered again, even in SQD.
    pub fn stalled(&mut self) {
        self.local_stalled |= self.local_due;
    }

    /// Returns the index of a local request that was stalled when the requester failed.
    ///
    /// Its key may refuse new users already, and that cannot be taken back. So it is not flushed
    /// until the driver has finished it, and has called [`Requester::executed`].
    #[inline]
    pub fn unfinished_local_request(&self) -> Option<u32> {
        (self.local_stalled && self.is_failed()).then_some(self.fresh)
    }

    /// Records how a local request ended. It completes once all earlier ones have.
    pub fn executed(&mut self, queue: &mut impl SendQueue, result: Result<(), Status>) {
        let was_due = core::mem::take(&mut self.local_due);
        if self.unfinished_local_request().is_some() {
            self.local_stalled = false;
            self.fresh = self.fresh.wrapping_add(result.is_ok().into());
        }
        if !was_due || self.state != State::Running {
            return;
        }
        self.local_stalled = false;
        if let Err(status) = result {
            return self.stop_at(self.next.index, status);
        }
        self.next.advance(0, true);
        self.fresh = self.next.index;
        self.retire_local(queue);
    }

    /// Tells whether `transmit` still starts at the next packet to send.
    #[inline]
    fn is_next(&self, transmit: &Transmit) -> bool {
        self.state == State::Running && transmit.burst.psn == self.next.psn
    }

    /// Records that the burst from the last [`Requester::peek`] has left, or a slice of its start.
    ///
    /// Call this too for a burst that was dropped for want of a route or of memory: the timer
    /// then retries it, and gives up in the end. On an unreliable service, this completes it.
    #[inline]
    pub fn sent(&mut self, queue: &mut impl SendQueue, transmit: &Transmit) {
        if !self.is_next(transmit) {
            return;
        }
        let burst = &transmit.burst;
        let psns = burst.psn_count(self.config.mtu);
        let repeated = self.frontier.since(self.next.psn).min(psns);
        if repeated != 0 {
            queue.count(Event::Retransmitted, repeated.min(burst.packet_count()));
        }
        if transmit.index == self.fresh {
            self.fresh = self.fresh.wrapping_add(1);
        }
        self.next.advance(psns, burst.last);
        if repeated < psns {
            self.frontier = self.next.psn;
        }
        if burst.operation.has_response() {
            self.responses_due = self.responses_due.wrapping_add(1);
        }
        if burst.ack_request {
            self.asked = self.next.psn;
        }
        if self.config.service != Service::Rc {
            self.retire(queue, psns);
        }
    }

    /// Records that the payload of the burst from the last [`Requester::peek`] cannot be read.
    ///
    /// Its request fails with `status`, once all earlier ones have completed.
    pub fn fault(&mut self, transmit: &Transmit, status: Status) {
        if self.is_next(transmit) {
            // Its first packets may have left, and the answer to them may be the only one to come.
            if self.frontier.since(self.next.psn) < transmit.burst.packet_count() {
                self.frontier = transmit.burst.end();
            }
            self.stop_at(transmit.index, status);
        }
    }

    /// Sends nothing from request `index` on, and fails when that is the oldest.
    fn stop_at(&mut self, index: u32, status: Status) {
        self.fault = Some((index, status));
        self.fail_if_at_fault();
    }

    #[inline]
    fn fail_if_at_fault(&mut self) {
        match self.fault {
            Some((index, status)) if index == self.acked.index => {
                self.state = State::Failed(status)
            }
            _ => {}
        }
    }

    /// Fails the requester from outside, in any state. An earlier failure keeps its status.
    pub fn fail(&mut self) {
        if !self.is_failed() {
            self.state = State::Failed(Status::Flushed);
        }
    }

    /// Tells whether the requester has failed. All that is left then is [`Requester::flush`].
    #[inline]
    pub fn is_failed(&self) -> bool {
        matches!(self.state, State::Failed(_))
    }

    /// Completes the request that has caused a failure, if one has, and no other.
    #[cold]
    pub fn complete_cause(&mut self, queue: &mut impl SendQueue) {
        if matches!(self.state, State::Failed(status) if status != Status::Flushed) {
            let _ = self.flush(queue, 1);
        }
    }

    /// Completes up to `limit` requests of a failed requester, and tells whether more may remain.
    ///
    /// The request that caused the failure gets its status, and the rest [`Status::Flushed`]. But a
    /// local request that has been carried out succeeds, since its key has changed.
    #[must_use]
    pub fn flush(&mut self, queue: &mut impl SendQueue, limit: u32) -> bool {
        let State::Failed(status) = &mut self.state else {
            return false;
        };
        for _ in 0..limit {
            let has_begun = self.acked.index != self.fresh;
            let request = queue.request(self.acked.index);
            let Some(request) = request.filter(|_| has_begun || !self.local_stalled) else {
                return false;
            };
            queue.complete(match request {
                Ok(it) if has_begun && it.verb == Verb::Local => Status::Success,
                _ => core::mem::replace(status, Status::Flushed),
            });
            self.acked.index = self.acked.index.wrapping_add(1);
            if !has_begun {
                self.fresh = self.acked.index;
            }
        }
        true
    }
}
