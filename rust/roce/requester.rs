// SPDX-License-Identifier: GPL-2.0

//! The sending half of a reliable connection.
//!
//! One run of the send half goes like this:
//!
//! 1. Pass each acknowledgement that has arrived to [`Requester::acknowledge`].
//! 2. While [`Requester::peek`] offers a burst, send it and call [`Requester::sent`]. An answer to
//!    it goes to `acknowledge` after that.
//! 3. Call [`Requester::poll_timer`], and arrange the run that it asks for.
//! 4. If [`Requester::is_failed`], move the QP to ERR and then call [`Requester::flush`].
//!
//! Only `flush` completes a request in error, so whoever polls one finds the QP in ERR.

use crate::{
    Ack,
    AckTimeout,
    Burst,
    Event,
    Immediate,
    Mtu,
    Nak,
    Operation,
    Psn,
    Reth,
    RnrTimer,
    Status,
    Syndrome,
    MAX_MESSAGE, //
};

/// Every so many packets of a message, one asks for an acknowledgement and ends its burst.
pub const ACK_INTERVAL: u32 = 64;

/// The `rnr_retry` that never runs out.
const RNR_RETRY_FOR_EVER: u8 = 7;

/// What the transport needs to know of a send work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// What it does.
    pub verb: Verb,
    /// The message's length.
    pub length: u32,
    /// The immediate, if it has one.
    pub immediate: Option<Immediate>,
    /// It asks for a solicited event. A WRITE without an immediate cannot.
    pub solicited: bool,
}

/// The operation of a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// A SEND.
    Send,
    /// An RDMA WRITE.
    Write {
        /// The remote address.
        address: u64,
        /// The remote key.
        rkey: u32,
    },
}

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

    /// Tells what this host has done with the packets in flight. Asked only at a time-out.
    fn egress(&mut self) -> Egress;
}

/// How far unacknowledged packets have got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Egress {
    /// They have left this host, or it has no way to send them.
    #[default]
    Gone,
    /// Some still wait in one of its queues.
    Queued,
    /// A queue of this host had no room for some, and is busy sending others.
    Congested,
}

/// The attributes of a QP in RTS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The first PSN to send.
    pub psn: Psn,
    /// The path MTU.
    pub mtu: Mtu,
    /// How long to wait for an acknowledgement.
    pub timeout: AckTimeout,
    /// How often to retry after time-outs and sequence NAKs without progress.
    pub retry_count: u8,
    /// How often to retry after RNR NAKs without progress. 7 means for ever.
    pub rnr_retry: u8,
    /// The most unacknowledged packets, from 1 to [`Psn::HALF`].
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

/// When the timer needs the next run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Wake {
    /// It needs none. A run that comes anyway is harmless.
    Never,
    /// At once: it has expired, and there is something to send again or to flush.
    Now,
    /// At this time, or soon after.
    At(u64),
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

/// The one timer. Only [`Requester::poll_timer`] reads the clock, so it is what sets deadlines.
#[derive(Clone, Copy, Debug)]
enum Timer {
    Stopped,
    /// An acknowledgement is due by then.
    Ack(u64),
    /// An RNR wait is about to start.
    RnrStart(RnrTimer),
    /// Nothing may be sent until then.
    Rnr(u64),
}

/// The state of a QP's send half. It keeps nothing for each request.
///
/// # Invariants
///
/// In PSN order, `acked <= asked <= next <= frontier <= acked + config.window`.
#[derive(Clone, Debug)]
pub struct Requester {
    state: State,
    config: Config,
    /// The oldest packet that is not acknowledged.
    acked: Cursor,
    /// The end of the last burst since going back that asked for an acknowledgement.
    asked: Psn,
    /// The next packet to send.
    next: Cursor,
    /// The first PSN that was never sent.
    frontier: Psn,
    /// The first request that cannot be sent. The QP fails when it becomes the oldest.
    fault: Option<(u32, Status)>,
    timer: Timer,
    retries_left: u8,
    rnr_retries_left: u8,
    /// A sequence NAK for `acked` has been obeyed. A responder sends one, so another is a copy.
    went_back: bool,
    /// More than one packet would probably be dropped, so until there is progress only one is sent.
    probing: bool,
}

impl Requester {
    /// Makes the requester of a QP in RESET, whose first request will have this index.
    pub fn new(index: u32) -> Self {
        let config = Config {
            psn: Psn::default(),
            mtu: Mtu::MAX,
            timeout: AckTimeout::default(),
            retry_count: 0,
            rnr_retry: 0,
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
            fault: None,
            timer: Timer::Stopped,
            retries_left: config.retry_count,
            rnr_retries_left: config.rnr_retry,
            went_back: false,
            probing: false,
        }
    }

    /// Enters RTS. Does nothing if the requester has started or failed before.
    pub fn start(&mut self, mut config: Config) {
        if self.state == State::Idle {
            config.window = config.window.clamp(1, Psn::HALF);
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
        let Cursor { index, packet, psn } = self.next;
        let window = if self.probing { 1 } else { self.config.window };
        let room = window.saturating_sub(psn.since(self.acked.psn));
        if self.state != State::Running
            || matches!(self.timer, Timer::RnrStart(_) | Timer::Rnr(_))
            || self.fault.is_some_and(|(faulty, _)| faulty == index)
            || room.min(limit) == 0
        {
            return None;
        }
        let request = match queue.request(index)? {
            Ok(request) if request.length <= MAX_MESSAGE => request,
            bad => {
                self.stop_at(index, bad.err().unwrap_or(Status::LocalLength));
                return None;
            }
        };

        let message = self.message(&request);
        let rest = message.packet_count().wrapping_sub(packet);
        let to_ack = rest.min(ACK_INTERVAL.wrapping_sub(packet % ACK_INTERVAL));
        // A burst cut to fit the window draws an ACK that opens it by as little, and the cuts add
        // up until every burst is one packet. So wait for room, if an ACK is due to make some.
        if to_ack > room && self.asked != self.acked.psn {
            return None;
        }
        let to_ack = to_ack.min(room);
        let mut burst = message.slice(packet, to_ack.min(limit));
        burst.ack_request = to_ack <= limit;
        Some(Transmit {
            index,
            offset: self.config.mtu.span(packet),
            burst,
        })
    }

    /// Describes all the packets of `request`, which `next` is in.
    #[inline]
    fn message(&self, request: &Request) -> Burst {
        let length = request.length;
        let (operation, reth) = match request.verb {
            Verb::Send => (Operation::Send, Reth::default()),
            Verb::Write { address, rkey } => (
                Operation::Write,
                Reth {
                    address,
                    rkey,
                    length,
                },
            ),
        };
        let takes_receive = operation == Operation::Send || request.immediate.is_some();
        Burst {
            operation,
            psn: self.next.psn.minus(self.next.packet),
            length,
            mtu: self.config.mtu,
            first: true,
            last: true,
            solicited: request.solicited && takes_receive,
            ack_request: true,
            reth,
            immediate: request.immediate,
        }
    }

    /// Tells whether `transmit` still starts at the next packet to send.
    #[inline]
    fn is_next(&self, transmit: &Transmit) -> bool {
        self.state == State::Running && transmit.burst.psn == self.next.psn
    }

    /// Records that the burst from the last [`Requester::peek`] has left.
    ///
    /// Call this too for a burst that was dropped for want of a route or of memory: the timer
    /// then retries it, and gives up in the end.
    #[inline]
    pub fn sent(&mut self, queue: &mut impl SendQueue, transmit: &Transmit) {
        if !self.is_next(transmit) {
            return;
        }
        let packets = transmit.burst.packet_count();
        let repeated = self.frontier.since(self.next.psn).min(packets);
        if repeated != 0 {
            queue.count(Event::Retransmitted, repeated);
        }
        self.next.advance(packets, transmit.burst.last);
        if repeated < packets {
            self.frontier = self.next.psn;
        }
        if transmit.burst.ack_request {
            self.asked = self.next.psn;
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

    /// Handles an ACK or a NAK, and completes the requests that it acknowledges.
    pub fn acknowledge(&mut self, queue: &mut impl SendQueue, ack: &Ack) {
        let before = ack.psn.since(self.acked.psn);
        if self.state != State::Running || before >= self.frontier.since(self.acked.psn) {
            return queue.count(Event::UnexpectedAck, 1);
        }

        let executed = before.wrapping_add((ack.syndrome == Syndrome::Ack).into());
        if executed != 0 {
            self.retire(queue, executed);
            if self.state != State::Running {
                return;
            }
        }

        // Such a NAK answers a packet from before going back, so it has been obeyed already.
        let stale = executed == 0 && self.next.psn == self.acked.psn;
        let status = match ack.syndrome {
            Syndrome::Ack => return,
            Syndrome::Rnr(_) if stale => return queue.count(Event::UnexpectedAck, 1),
            Syndrome::Rnr(wait) => return self.wait_for_receive(queue, wait),
            Syndrome::Nak(Nak::Sequence) if stale || self.went_back => {
                return queue.count(Event::UnexpectedAck, 1)
            }
            Syndrome::Nak(Nak::Sequence) => {
                self.went_back = true;
                return self.retry(queue, Event::SequenceNak);
            }
            Syndrome::Nak(Nak::InvalidRequest) => Status::RemoteInvalidRequest,
            Syndrome::Nak(Nak::RemoteAccess) => Status::RemoteAccess,
            Syndrome::Nak(Nak::RemoteOperation) => Status::RemoteOperation,
        };
        self.state = State::Failed(status);
    }

    /// Moves `acked` on by that many sent packets.
    fn retire(&mut self, queue: &mut impl SendQueue, packets: u32) {
        let from = self.acked.psn;
        let mut left = packets;
        while left != 0 && self.state == State::Running {
            let Some(Ok(request)) = queue.request(self.acked.index) else {
                // The queue has changed its answer for a request that was sent.
                self.state = State::Failed(Status::LocalQpOperation);
                return;
            };
            let total = self.config.mtu.packets(request.length);
            let rest = total.saturating_sub(self.acked.packet);
            let step = left.min(rest);
            left = left.wrapping_sub(step);
            self.acked.advance(step, step == rest);
            if step == rest {
                queue.complete(Status::Success);
                self.fail_if_at_fault();
            }
        }

        // After going back, an acknowledgement can overtake what has been sent again.
        if self.next.psn.since(from) < packets {
            self.next = self.acked;
        }
        if self.asked.since(from) < packets {
            self.asked = self.acked.psn;
        }
        self.timer = Timer::Stopped;
        self.retries_left = self.config.retry_count;
        self.rnr_retries_left = self.config.rnr_retry;
        self.went_back = false;
        self.probing = false;
    }

    /// Sends everything again from the oldest unacknowledged packet.
    fn go_back(&mut self, timer: Timer) {
        self.next = self.acked;
        self.asked = self.acked.psn;
        self.timer = timer;
    }

    /// Goes back at the cost of a retry, or fails if none is left.
    fn retry(&mut self, queue: &mut impl SendQueue, cause: Event) {
        let Some(left) = self.retries_left.checked_sub(1) else {
            self.state = State::Failed(Status::RetryExceeded);
            return;
        };
        self.retries_left = left;
        queue.count(cause, 1);
        self.go_back(Timer::Stopped);
    }

    /// Obeys an RNR NAK.
    fn wait_for_receive(&mut self, queue: &mut impl SendQueue, wait: RnrTimer) {
        if self.config.rnr_retry != RNR_RETRY_FOR_EVER {
            let Some(left) = self.rnr_retries_left.checked_sub(1) else {
                self.state = State::Failed(Status::RnrRetryExceeded);
                return;
            };
            self.rnr_retries_left = left;
        }
        // The peer is alive. Without this, rare losses would add up during a long wait.
        self.retries_left = self.config.retry_count;
        queue.count(Event::RnrNak, 1);
        self.probing = true;
        self.go_back(Timer::RnrStart(wait));
    }

    /// Starts the timer or handles its expiry. Call this at the end of every run.
    ///
    /// The timer runs during an RNR wait, and while an acknowledgement has been asked for and has
    /// not come. At any other time this reads no clock.
    #[inline]
    pub fn poll_timer(&mut self, queue: &mut impl SendQueue) -> Wake {
        if self.state != State::Running {
            return Wake::Never;
        }
        match (self.timer, self.config.timeout.nanoseconds()) {
            (Timer::RnrStart(wait), _) => {
                let deadline = queue.now().saturating_add(wait.nanoseconds());
                self.timer = Timer::Rnr(deadline);
                Wake::At(deadline)
            }
            (Timer::Rnr(deadline), _) if queue.now() < deadline => Wake::At(deadline),
            (Timer::Rnr(_), _) => {
                self.timer = Timer::Stopped;
                Wake::Now
            }
            (_, Some(timeout)) if self.asked != self.acked.psn => self.await_ack(queue, timeout),
            _ => Wake::Never,
        }
    }

    /// Runs the timer for an acknowledgement.
    fn await_ack(&mut self, queue: &mut impl SendQueue, timeout: u64) -> Wake {
        let now = queue.now();
        if let Timer::Ack(deadline) = self.timer {
            if now < deadline {
                return Wake::At(deadline);
            }
            // A packet that has not left this host says nothing about the peer, and uses no retry.
            match queue.egress() {
                Egress::Queued => {}
                Egress::Congested => {
                    self.probing = true;
                    self.go_back(Timer::Stopped);
                    return Wake::Now;
                }
                Egress::Gone => {
                    self.retry(queue, Event::AckTimeout);
                    return Wake::Now;
                }
            }
        }
        let deadline = now.saturating_add(timeout);
        self.timer = Timer::Ack(deadline);
        Wake::At(deadline)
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

    /// Completes up to `limit` requests of a failed requester, and tells whether more may remain.
    ///
    /// The request that caused the failure gets its status, and the rest [`Status::Flushed`].
    #[must_use]
    pub fn flush(&mut self, queue: &mut impl SendQueue, limit: u32) -> bool {
        let State::Failed(status) = &mut self.state else {
            return false;
        };
        for _ in 0..limit {
            if queue.request(self.acked.index).is_none() {
                return false;
            }
            queue.complete(core::mem::replace(status, Status::Flushed));
            self.acked.index = self.acked.index.wrapping_add(1);
        }
        true
    }
}
