// SPDX-License-Identifier: GPL-2.0

//! The responder: the state machine that executes the peer's requests.
//!
//! The driver runs it in these steps:
//!
//! 1. Pass each burst to [`Responder::receive`], and raise the events in its [`Outcome`]. After
//!    each, while an early packet is kept for [`Responder::position`], pass that in too. Drop the
//!    kept packets unless [`Responder::keeps_early_packets`].
//! 2. While [`Responder::peek`] offers a response, send it and call [`Responder::sent`].
//! 3. If [`Responder::is_failed`], move the QP to ERR, finish any
//!    [`Responder::unfinished_invalidation`], and then call [`Responder::flush`].
//! 4. Send the ACK or NAK from [`Responder::take_ack`].
//!
//! A responder that a request has failed still sends the earlier responses, and then its NAK. Only
//! `flush` and [`Responder::complete_failed_wqe`] complete a receive WQE in error, so an
//! application that polls an error CQE finds the QP already in ERR. The exception is an SRQ's WQE
//! that is too short for a UC or UD message.

mod execute;
mod failure;
mod pending_ack;
mod receive;
mod resources;

pub use self::resources::{
    PayloadSource,
    Resource, //
    ResponseBurst,
};

use self::{
    execute::Message,
    pending_ack::PendingAck,
    resources::Resources, //
};
use crate::{
    congestion::Throttle,
    Ack,
    AsyncEvent,
    Atomic,
    Burst,
    Event,
    Flush,
    Immediate,
    Mtu,
    PlaceError,
    Psn,
    Reth,
    RnrTimer,
    Service,
    Status, //
};
use core::ops::DerefMut;

/// The length of the GRH at the start of every UD receive buffer.
pub const GRH_LEN: u32 = 40;

/// How many PSNs ahead of the expected one a packet may be, and still be kept.
pub const MAX_EARLY: u32 = crate::requester::MAX_WINDOW;

/// The driver's side of a [`Responder`], apart from memory.
pub trait ReceiveQueue {
    /// Makes the next receive WQE the current one. Returns its capacity, or its status if
    /// malformed.
    ///
    /// `None` means that no WQE is posted. This is never called while there is a current WQE.
    fn take_receive(&mut self) -> Option<Result<u32, Status>>;

    /// Tells whether the WQEs come from an SRQ, so that other QPs may need one that is taken.
    fn is_shared(&self) -> bool;

    /// Completes the current receive WQE.
    fn complete(&mut self, completion: &Completion);

    /// Reports, once, that an incoming WRITE or READ has finished accessing local memory.
    ///
    /// `bytes` is its length, or `None` if it was rejected. A READ finishes when its response has
    /// been sent for the first time. A READ that was requested in parts finishes with its last
    /// part.
    fn served(&mut self, transfer: Transfer, bytes: Option<u32>);

    /// Adds `n` to a counter.
    fn count(&mut self, event: Event, n: u32);
}

/// A [`ReceiveQueue`] together with one burst's payload, and the memory that it may go to.
pub trait Sink: ReceiveQueue {
    /// Tells whether the rkey grants `right` to the whole range, which is never empty.
    fn check(&mut self, reth: &Reth, right: RemoteAccessKind) -> bool;

    /// Copies `length` bytes, never zero, from `offset` in the burst's payload to `target`.
    ///
    /// A failure may leave a partial copy. Unless the source was at fault, the same bytes are then
    /// offered again a packet at a time, to find the PSN that fails.
    fn place(&mut self, offset: u32, length: u32, target: Target) -> Result<(), PlaceError>;

    /// Buffers an early packet, whose payload is at `offset`. Returns whether there was room.
    ///
    /// The packet is due when [`Responder::position`] reaches `position`. The driver may drop it at
    /// any time.
    fn keep(&mut self, position: u64, packet: &Burst, offset: u32) -> bool;

    /// Tells whether the peer may begin another READ. Otherwise the request is invalid.
    ///
    /// By default, one beyond `max_dest_rd_atomic` just waits.
    fn may_begin_read(&self) -> bool {
        true
    }

    /// Learns that a READ has begun, which [`ReceiveQueue::served`] will end.
    fn begin_read(&mut self) {}

    /// Executes an atomic on an aligned word, if the rkey allows it, and returns the original
    /// value.
    fn atomic(&mut self, reth: &Reth, atomic: Atomic) -> Result<u64, PlaceError>;

    /// Executes a FLUSH, if the rkey allows it.
    fn flush(&mut self, reth: &Reth, flush: Flush) -> Result<(), PlaceError>;

    /// Invalidates a key, so that nothing uses it once this has succeeded.
    ///
    /// After [`PlaceError::Later`] the key may refuse new users already.
    fn invalidate(&mut self, rkey: u32) -> Result<(), PlaceError>;
}

/// The one-sided operations that [`ReceiveQueue::served`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// A WRITE, with or without an immediate.
    Write,
    /// A READ.
    Read,
}

/// The access that a request needs to a range of an MR or MW.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteAccessKind {
    /// Remote write.
    Write,
    /// Remote read.
    Read,
    /// Remote read, for a later part of a READ that the requester has split.
    ReadNextPart,
}

/// What a QP's access flags let its peer do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpAccess {
    /// WRITEs, atomic ones included.
    pub write: bool,
    /// READs.
    pub read: bool,
    /// Compare-and-swap and fetch-and-add.
    pub atomic: bool,
    /// FLUSHes for visibility.
    pub flush_global: bool,
    /// FLUSHes for persistence.
    pub flush_persistent: bool,
}

/// Where payload goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Into the current receive WQE's buffer, within its capacity.
    Receive {
        /// The offset in that buffer.
        offset: u32,
    },
    /// Into a range that [`Sink::check`] allowed. The rkey may have been invalidated since.
    Memory {
        /// The first byte's address.
        address: u64,
        /// The remote key.
        rkey: u32,
    },
}

/// The contents of a receive CQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The status. After an error, the other fields are those of an empty SEND.
    pub status: Status,
    /// The kind of message that consumed the WQE.
    pub kind: Kind,
    /// The message's length, including the GRH on UD.
    pub byte_len: u32,
    /// The message's immediate.
    pub immediate: Option<Immediate>,
    /// The key that the message invalidated.
    pub invalidated: Option<u32>,
    /// The sender asked for a solicited event.
    pub solicited: bool,
}

impl Completion {
    fn error(status: Status) -> Self {
        Self {
            status,
            kind: Kind::Send,
            byte_len: 0,
            immediate: None,
            invalidated: None,
            solicited: false,
        }
    }
}

/// The messages that consume a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A SEND, with or without an immediate.
    Send,
    /// A WRITE with immediate.
    Write,
}

/// The attributes of a QP in RTR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The QP's service.
    pub service: Service,
    /// The first PSN to expect.
    pub psn: Psn,
    /// The path MTU.
    pub mtu: Mtu,
    /// The wait that an RNR NAK asks for.
    pub min_rnr_timer: RnrTimer,
    /// What the peer may do.
    pub rights: QpAccess,
}

/// What the driver must act on after a burst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Outcome {
    /// This was the first request to arrive. A QP in RTR raises `IB_EVENT_COMM_EST`.
    pub first_request: bool,
    /// Only this many packets were handled, and the driver must offer the rest again.
    ///
    /// The cause is [`PlaceError::Later`], or that every responder resource still owes its
    /// response.
    pub stalled: Option<u32>,
    /// Placing failed with [`PlaceError::Source`]. The remaining packets count as never received.
    pub source_fault: bool,
    /// The event to raise, if the burst failed the responder and no CQE will report that.
    pub event: Option<AsyncEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The QP has not reached RTR.
    Idle,
    Running,
    /// The next receive WQE to complete gets this status.
    Failed(Status),
}

/// The state of a QP's responder. `S` holds [`Resource::count_for`] resources.
#[derive(Clone, Debug)]
pub struct Responder<S> {
    state: State,
    /// The attributes. `config.psn` advances, and is always the expected PSN.
    config: Config,
    msn: u32,
    /// How many PSNs have been executed. Unlike a PSN, this does not wrap.
    executed: u64,
    message: Option<Message>,
    /// The result of [`ReceiveQueue::take_receive`] for the current receive WQE.
    receive: Option<Result<u32, Status>>,
    /// The CQE of a SEND with invalidate that is fully placed, but waits for the rkey's last user.
    invalidating: Option<Completion>,
    /// The last PSN of the latest request that has a response.
    last_response: Option<Psn>,
    /// A split READ whose next part is expected: that part's address and rkey, and the bytes so
    /// far.
    read_so_far: Option<Reth>,
    /// Early packets are being kept.
    ///
    /// This is off before the first request, when they could be from an earlier connection, and
    /// after an RNR NAK, when they would only cause more RNR NAKs.
    keeps_early: bool,
    /// Limits the rate of responses. They are not acknowledged, so only CNPs can signal congestion.
    throttle: Throttle,
    /// The requester splits READs, so its congestion window limits responses and CNPs need not.
    peer_has_window: bool,
    pending_ack: PendingAck,
    resources: Resources<S>,
    /// A request has arrived.
    established: bool,
}

impl<S: DerefMut<Target = [Resource]>> Responder<S> {
    /// Makes the responder of a QP in RESET.
    pub fn new(resources: S) -> Self {
        Self {
            state: State::Idle,
            config: Config {
                service: Service::Rc,
                psn: Psn::default(),
                mtu: Mtu::MAX,
                min_rnr_timer: RnrTimer::default(),
                rights: QpAccess::default(),
            },
            msn: 0,
            executed: 0,
            message: None,
            receive: None,
            invalidating: None,
            last_response: None,
            read_so_far: None,
            keeps_early: false,
            throttle: Throttle::new(Mtu::MAX),
            peer_has_window: false,
            pending_ack: PendingAck::default(),
            resources: Resources::new(resources),
            established: false,
        }
    }

    /// Enters RTR. Later calls update only `min_rnr_timer` and `rights`.
    pub fn configure(&mut self, config: Config) {
        if self.state == State::Idle {
            self.state = State::Running;
            self.config = config;
            self.throttle = Throttle::new(config.mtu);
        }
        self.config.min_rnr_timer = config.min_rnr_timer;
        self.config.rights = config.rights;
    }

    /// Tells whether no response is owed and no invalidation is in progress.
    pub fn is_drained(&self) -> bool {
        !self.resources.owes() && self.invalidating.is_none()
    }

    /// Restarts with a new PSN or MTU. Does nothing unless [`Responder::is_drained`].
    ///
    /// If this interrupts a SEND, the next message reuses its receive WQE. The position jumps past
    /// any kept packets, so that they are never executed.
    pub fn restart(&mut self, psn: Psn, mtu: Mtu) {
        if self.is_running() && self.is_drained() {
            (self.config.psn, self.config.mtu) = (psn, mtu);
            (self.message, self.pending_ack) = (None, PendingAck::default());
            (self.read_so_far, self.keeps_early) = (None, false);
            self.executed = self.executed.wrapping_add(MAX_EARLY.into());
            self.throttle = Throttle::new(mtu);
            self.resources.clear();
        }
    }

    /// Changes `max_dest_rd_atomic`. The latest requests that fit are remembered.
    pub fn set_resources(&mut self, resources: S) {
        self.resources.move_to(resources);
    }

    /// Returns the PSN that is expected next.
    #[inline]
    pub fn expected_psn(&self) -> Psn {
        self.config.psn
    }

    /// Returns the position of the packet that is expected next.
    #[inline]
    pub fn position(&self) -> u64 {
        self.executed
    }

    /// Tells whether the packets that have been kept are still wanted.
    #[inline]
    pub fn keeps_early_packets(&self) -> bool {
        self.keeps_early && self.is_running()
    }

    /// Tells whether the responder has started and has not failed. If not, it ignores bursts.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// Tells whether [`Responder::peek`] has a response to offer.
    #[inline]
    pub fn owes_response(&self) -> bool {
        self.resources.owes()
    }

    /// Tells whether the driver may receive more before it answers. One ACK can cover many bursts,
    /// but a response or a NAK must be sent first.
    #[inline]
    pub fn can_delay_answer(&self) -> bool {
        !self.resources.owes() && !self.pending_ack.is_nak()
    }

    /// Tells whether a NAK has yet to be sent.
    pub fn owes_nak(&self) -> bool {
        self.pending_ack.is_nak()
    }

    /// Returns the next response, of at most `limit` packets, which must not be zero.
    ///
    /// It is offered again until [`Responder::sent`] or [`Responder::fault`] is called.
    #[inline]
    pub fn peek(&mut self, limit: u32) -> Option<ResponseBurst> {
        self.resources.peek(self.config.mtu, limit)
    }

    /// Returns the position before which the driver may free its copies of responses.
    pub fn copies_wanted_from(&mut self) -> u64 {
        self.resources.oldest_position()
    }

    /// Returns how many response packets may be sent now or, as the error, when to try again.
    #[inline]
    pub fn allowance(&mut self, clock: impl FnOnce() -> u64) -> Result<u32, u64> {
        self.throttle.allowance(clock)
    }

    /// Slows responses down for a CNP.
    pub fn handle_cnp(&mut self) {
        if !self.peer_has_window {
            self.throttle.cut();
        }
    }

    /// Records that the response from the last [`Responder::peek`] was sent.
    #[inline(always)]
    pub fn sent(&mut self, queue: &mut impl ReceiveQueue, answer: &ResponseBurst) {
        self.throttle.sent(answer.response.packet_count());
        self.pending_ack.acknowledged_before(answer.response.psn);
        if let Some(bytes) = self.resources.sent(answer) {
            queue.served(Transfer::Read, Some(bytes));
        }
    }

    /// Takes the coalesced ACK or NAK, unless a response must be sent first.
    #[inline]
    pub fn take_ack(&mut self) -> Option<Ack> {
        if self.resources.owes() {
            return None;
        }
        self.pending_ack.take(self.config.psn, self.msn)
    }
}
